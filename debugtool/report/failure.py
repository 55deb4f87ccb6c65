"""A failure as blocks: its messages, and the fewest stacks that show where it happened."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import replace

from debugtool.diagnosis.phrases import named
from debugtool.knowledge.devices import is_by_watchdog
from debugtool.knowledge.glue import is_telling, telling_frame
from debugtool.knowledge.last_words import place_of_panic, reason_in
from debugtool.knowledge.names import short_function
from debugtool.knowledge.values import Holder, moved_to
from debugtool.knowledge.words import counted, message_lines, some_lines, thread_name
from debugtool.lazy_regex import lazy_regex
from debugtool.model import Failure, Frame, Frames, MemoryBug, PythonException, Thread, Throw
from debugtool.report.blocks import Block, Ending, Quote, Remark, Stack
from debugtool.report.signals import detail_of
from debugtool.report.stack import thread_stack

_MESSAGE_LINES = 12
_LONGEST_CHAIN = 12
_QUOTED_TRACEBACK = lazy_regex(r"\s?(Original )?Traceback \(most recent call last\):\n.*|\n\nAt:\n.*", re.DOTALL)
_RELATIONS = {
    "cause": "Caused by ",
    "context": "While handling ",
    "member": "In that group: ",
    "quoted": "Passed on as text: ",
    None: "",
}


def failure_phrase(failure: Failure) -> str:
    """Returns a phrase such as `raised KeyError` or `crashed with SIGSEGV`."""
    if failure.debugger and not failure.exceptions:
        return "was ended by pdb"
    if failure.kind == "exception":
        error = failure.exceptions[0] if failure.exceptions else failure.throw
        return f"raised {error.type.rpartition('.')[2] if error else 'an exception'}"
    if failure.kind == "crash":
        return f"crashed with {failure.signal}" if failure.signal else "crashed"
    if failure.kind == "killed":
        return f"killed by {failure.signal}" if failure.signal else "killed"
    return "exited"


def failure_message(failure: Failure) -> str | None:
    error = failure.exceptions[0] if failure.exceptions else failure.throw
    return error.message if error else detail_of(failure) or reason_in(failure.last_words)


def failure_blocks(failure: Failure) -> list[Block]:
    blocks: list[Block] = []
    if detail := detail_of(failure):
        blocks += _message(": ".join(filter(None, [failure.signal, detail])))
    if failure.exceptions and (place := place_of_panic(failure.last_words)):
        blocks.append(Remark(f"Rust panicked at {place}"))
    elif failure.last_words:
        title = "Its last words:" if reason_in(failure.last_words) and not detail else "Just before, it printed:"
        blocks += [Remark(title), Quote(some_lines(failure.last_words, _MESSAGE_LINES))]
    if is_by_watchdog(failure):
        blocks += (
            _message(f"Uncaught {_error_text(failure.throw)}".partition("\nException raised")[0])
            if failure.throw
            else []
        )
        return [*blocks, Remark("The watchdog aborted from a thread of its own, whose stack is left out.", "quiet")]
    blocks += exception_blocks(failure.exceptions)
    if throw := failure.throw:
        text = f"C++ carried it on as {throw.type}, which nothing caught" if failure.exceptions else None
        blocks += [*_message(text or f"Uncaught {_error_text(throw)}"), *_throw_blocks(throw)]
    thread = failure.thread
    if thread and not is_shown(thread.frames, blocks) and not _only_terminates(thread, failure.throw):
        if failure.kind == "crash":
            blocks.append(thread_stack(f"Crashed on {thread_name(thread)}", thread, "crashed"))
        elif failure.kind == "exit":
            blocks.append(thread_stack(f"Exited on {thread_name(thread)}", thread, "exited"))
        else:
            blocks.append(thread_stack(f"Last seen on {thread_name(thread)}", thread))
    elif thread:
        blocks = _with_values_of(thread, blocks)
    blocks += _history_of_block(failure.memory_bug) if failure.memory_bug else []
    if failure.handled:
        what = "The exception" if failure.exceptions else "This"
        blocks.append(Remark(f"{what} was caught, and the process then exited.", "quiet"))
    return blocks


def _only_terminates(thread: Thread, throw: Throw | None) -> bool:
    """Returns whether this stack is the throw's or the rethrow's again, with some of it unwound."""
    functions = {function for function, _ in _calls(thread.frames)}
    earlier = (each for each in ((throw.thrown, throw.rethrown) if throw else ()) if each and each.tid == thread.tid)
    return any(functions <= {function for function, _ in _calls(each.frames)} for each in earlier)


def _history_of_block(bug: MemoryBug) -> list[Block]:
    """Returns the backtraces of its free and its allocation, the latest first."""
    is_mapping = bug.kind == "use_after_unmap"
    noun = "memory" if is_mapping else "block"
    endings: tuple[Ending, Ending] = ("unmapped", "mapped") if is_mapping else ("freed", "allocated")
    return [
        thread_stack(f"The {noun} was {ending} on {thread_name(thread)}", thread, ending)
        for ending, thread in zip(endings, (bug.released, bug.allocated), strict=True)
        if thread
    ]


def exception_blocks(exceptions: list[PythonException], opening: str = "") -> list[Block]:
    blocks: list[Block] = []
    for position, exception in enumerate(exceptions):
        # The root cause is the last of a chain, so it is the middle that goes.
        if _LONGEST_CHAIN <= position < len(exceptions) - 1:
            if position == _LONGEST_CHAIN:
                blocks.append(Remark(f"... {counted(len(exceptions) - 1 - position, 'more exception')}", "quiet"))
            continue
        lead = _RELATIONS[exception.relation] or opening
        throw = exception.throw
        own = list(_throw_blocks(throw)) if throw else []
        if [following.relation for following in exceptions[position + 1 :][:1]] == ["quoted"]:
            # The traceback in its message follows as a stack.
            blocks += _message(lead + _QUOTED_TRACEBACK.sub("", _error_text(exception)))
        elif throw is None:
            blocks += _message(lead + _error_text(exception))
        elif not throw.message or exception.message.strip() == throw.message.strip():
            blocks += _message(f"{lead}{throw.type}, seen in Python as {_error_text(exception)}")
        else:
            blocks += _message(lead + _error_text(throw)) + _message(f"Seen in Python as {_error_text(exception)}")
        blocks += _with_values_of(exception, own) if is_shown(exception.frames, own) else own
        if exception.frames and not is_shown(exception.frames, own):
            ending: Ending | None = None if throw else "raised"
            blocks.append(Stack("Python traceback", exception.frames, ending, values=exception.values))
    return blocks


def caught_blocks(throw: Throw) -> list[Block]:
    return [*_message(_error_text(throw)), *_throw_blocks(throw)]


def is_shown(frames: Frames, blocks: Iterable[Block]) -> bool:
    """Returns whether one of these stacks already holds every frame that matters."""
    wanted = _calls(frames)
    return any(wanted <= _calls(block.frames) for block in blocks if isinstance(block, Stack))


def _with_values_of(holder: Holder, blocks: list[Block]) -> list[Block]:
    """Returns the blocks, with these values in the first stack that has the same Python calls as their own."""
    python = _calls(frame for frame in holder.frames if frame.kind == "python")
    for position, block in enumerate(blocks if holder.values else ()):
        if isinstance(block, Stack) and python <= _calls(block.frames):
            with_own = {value.frame for value in block.values}
            moved = (value for value in moved_to(block.frames, holder) if value.frame not in with_own)
            return [*blocks[:position], replace(block, values=(*block.values, *moved)), *blocks[position + 1 :]]
    return blocks


def _calls(frames: Iterable[Frame]) -> set[tuple[str | None, int | None]]:
    return {(frame.function and short_function(frame.function), frame.line) for frame in frames if is_telling(frame)}


def _throw_blocks(throw: Throw) -> Iterator[Block]:
    if throw.thrown:
        yield thread_stack(f"Thrown on {thread_name(throw.thrown)}", throw.thrown, "thrown")
    else:
        yield Remark("The place of the throw was not captured.", "quiet")
    if rethrown := throw.rethrown:
        if not _is_in_same_call(rethrown, throw.thrown):
            yield thread_stack(f"Rethrown on {thread_name(rethrown)}", rethrown, "rethrown")
        elif (site := telling_frame(rethrown.frames)) and site.user and site.kind == "native":
            yield Remark(f"It was rethrown in {named(site)}, on the same thread.", "quiet")
    if throw.earlier:
        yield from _message(f"It was thrown while handling {_error_text(throw.earlier)}")
        yield from _throw_blocks(throw.earlier)


def _is_in_same_call(later: Thread, thrown: Thread | None) -> bool:
    """Returns whether it is the thread of the throw, and has no Python line that the throw's stack lacks."""
    if thrown is None or thrown.tid != later.tid:
        return False
    return _calls(frame for frame in later.frames if frame.kind == "python") <= _calls(thrown.frames)


def _error_text(error: PythonException | Throw) -> str:
    return f"{error.type}: {error.message}" if error.message else error.type


def _message(text: str) -> list[Block]:
    first, *others = message_lines(text, _MESSAGE_LINES)
    return [Remark(first, "error"), Quote(others)] if others else [Remark(first, "error")]
