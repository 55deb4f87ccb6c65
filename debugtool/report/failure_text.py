"""One process's failure, in a sentence or two."""

from itertools import takewhile

from debugtool.diagnosis.native import in_extension, in_interpreter
from debugtool.diagnosis.phrases import named, own_site, site
from debugtool.knowledge.chain import says_the_same
from debugtool.knowledge.devices import is_by_watchdog, is_over_own_collective
from debugtool.knowledge.glue import is_telling, python_site, telling_frame, user_frame
from debugtool.knowledge.last_words import place_of_panic, reason_in
from debugtool.knowledge.names import base_name, short_function
from debugtool.knowledge.threads import with_earlier, working_threads
from debugtool.knowledge.words import duration, headline, shorten, size
from debugtool.lazy_regex import lazy_regex
from debugtool.model import Failure, Frame, Frames, MissingFunction, Process, PythonException, Throw
from debugtool.report.signals import detail_of
from debugtool.report.verdict_devices import fault_sentences, last_error, watchdog_sentence

_NOTABLE_GROWTH = 32 << 20
_ABORT_DEPTH = 12
_MOST_MISSING = 6
_LONGEST_REASON = 300
_FATAL_ERROR = lazy_regex(r"_?Py_Fatal|fatal_error")
# By a function on the way to abort; the first that fits.
_ABORT_REASONS = {
    "__cxa_pure_virtual": "a pure virtual method was called",
    "std::thread::~thread": "a std::thread was destroyed without being joined",
    **dict.fromkeys(("Py_FatalError", "_Py_FatalErrorFunc", "_Py_FatalErrorFormat"), "a fatal Python error"),
    "std::terminate": "terminate called",
}
# The last words say these better. The others say more than the C++ runtime's own words do.
_VAGUE_REASONS = ("a fatal Python error", "terminate called")


def describe_failure(process: Process, failure: Failure, *, kernel_caveat: str = "") -> list[str]:
    """Returns the sentences on a failure, of which the first follows `rank 1 failed: `.

    `kernel_caveat` ends the sentence on where a GPU kernel's fault was noticed.
    """
    if failure.kind == "killed":
        return _killed(process, failure)
    if failure.debugger and not failure.debugger.had_input:
        return _forgotten_breakpoint(failure, failure.debugger.opened_at)
    if sentences := fault_sentences(process, failure, kernel_caveat):
        return sentences
    if is_by_watchdog(failure):
        words = [] if is_over_own_collective(failure) else _words(failure)
        return [watchdog_sentence(failure), *(last_error(failure) or words)]
    if failure.throw and failure.signal:
        ending = f"terminate called, {failure.signal}"
        if failure.exceptions:
            return [*_exception(process, failure), f"{_carried(process, failure.throw)}: {ending}"]
        opening = f"{_thrown(failure.throw)}, which nothing caught: {ending}"
        return [opening, *_throw_sentences(failure.throw, None), *_words(failure)]
    if failure.kind == "crash":
        return _crash(process, failure)
    if failure.exceptions:
        panicked = [f"the panic was at {place}"] if (place := place_of_panic(failure.last_words)) else []
        return [*_exception(process, failure), *panicked, *last_error(failure)]
    if failure.test:
        return [headline(failure.message or "") or "its error was not kept, as too many tests failed"]
    place = site(failure.thread.frames) if failure.thread else ""
    without_status = "it exited" if process.ended else "it is exiting"
    ending = without_status if process.status is None else f"exit status {process.status}"
    if reason := reason_in(failure.last_words):
        return [_with_words(ending, reason), *([f"exited{place}"] if place else [])]
    if failure.missing_functions:
        return _missing_functions(ending, failure.missing_functions)
    sentences = [ending + place, *_words(failure)]
    if failure.message:
        sentences[0] += f', with the message "{headline(failure.message)}"'
    if failure.throw:
        sentences += [f"its last C++ exception was {_thrown(failure.throw)}", *_throw_site(failure.throw, None)]
    return sentences


def _missing_functions(ending: str, missing: list[MissingFunction]) -> list[str]:
    """Returns the sentence on a call of an undefined symbol.

    Nothing but the loader's own line on standard error says which of several was called.
    """
    names = [f"{each.symbol} in {base_name(each.library)}" for each in reversed(missing)]
    more = f", and {len(names) - _MOST_MISSING} more" if names[_MOST_MISSING:] else ""
    which = f"one of these undefined symbols: {', '.join(names[:_MOST_MISSING])}{more}"
    return [
        f"{ending} from the dynamic loader, at a call of {which if names[1:] else f'the undefined symbol {names[0]}'}"
    ]


def _forgotten_breakpoint(failure: Failure, opened_at: Frame | None) -> list[str]:
    # A worker's BdbQuit comes as text, and tells only where pdb had stopped.
    stopped = user_frame(failure.exceptions[-1].frames) if failure.exceptions else None
    place = f" in {named(opened_at)}" if opened_at else f" just before {named(stopped)}" if stopped else ""
    ending = " with BdbQuit" if failure.exceptions else ""
    return [f"a breakpoint(){place} started pdb, which had no terminal to read from and quit{ending}"]


def _with_words(ending: str, reason: str) -> str:
    return f'{ending}, with the last words "{shorten(reason, _LONGEST_REASON)}"'


def _words(failure: Failure) -> list[str]:
    """Returns the sentence that quotes last words which name no fault, or which something else explains better."""
    text = reason_in(failure.last_words) or " ".join((failure.last_words or "").split())
    return [f'just before, it printed "{shorten(text, _LONGEST_REASON)}"'] if text else []


def _carried(process: Process, carrier: Throw) -> str:
    thread = carrier.thrown
    caller = telling_frame(thread.frames) if thread else None
    if thread is None or caller is None or caller.kind == "python":
        return "C++ had called that, and did not catch it"
    is_native = thread.tid != process.pid and all(frame.kind == "native" for frame in thread.frames)
    return f"{named(caller)} had called that{' on a C++ thread' * is_native}, and nothing there caught it"


def _thrown(throw: Throw) -> str:
    return (
        f'{throw.type} "{headline(throw.message or "")}"' if throw.message not in (None, "", throw.type) else throw.type
    )


def raised(exception: PythonException) -> str:
    message = headline(exception.message)
    return f"{exception.type}: {message}" if message else exception.type


def _exception(process: Process, failure: Failure) -> list[str]:
    first, *rest = failure.exceptions
    # A pool raises its worker's exception again, from a line of its own that tells nothing.
    # C++ does the same with a callback's, under another type.
    passed_on = [each.relation for each in rest] == ["quoted"] and bool(rest[0].type == first.type or first.throw)
    last = rest[0] if passed_on else first
    carrier = next((exception for exception in failure.exceptions if exception.throw), None)
    if last.throw:
        seen_as = last.type if says_the_same(last.throw, last) else raised(last)
        sentences = [
            f"{_thrown(last.throw)}, seen in Python as {seen_as}",
            *_throw_sentences(last.throw, python_site(last.frames)),
        ]
    else:
        sentences = [raised(last), *([f"raised{site(last.frames)}"] if last.frames else [])]
        root = carrier or failure.exceptions[-1]
        # A throw that only repeats a callback's exception is not where that began.
        if root.throw and not (passed_on and f"{last.type}: " in (root.throw.message or "")):
            sentences += [f"it began as {_thrown(root.throw)}", *_throw_sentences(root.throw, python_site(root.frames))]
        elif root is not last and not passed_on:
            sentences.append(f"it began as {raised(root)}{own_site(root.frames)}")
    if passed_on:
        as_type = f" as {first.type}" if first.type != last.type else ""
        sentences.append(f"it was passed on, and raised again{as_type}{own_site(first.frames)}")
    if failure.handled:
        ending = "exited" if process.status is None else f"exited with status {process.status}"
        sentences.append(f"the exception was caught, and the process then {ending}")
    return sentences


def _throw_sentences(throw: Throw, reached: Frame | None) -> list[str]:
    first = with_earlier(throw)[-1]
    earlier = ", ".join([f"that was while handling {_thrown(first)}", *_throw_site(first, None, with_caller=False)])
    sentences = [*_throw_site(throw, reached), *([earlier] if first is not throw else [])]
    if throw.alternative:
        sentences.append(f"or else in {named(throw.alternative)}, which threw the same just before")
    return sentences


def _throw_site(throw: Throw, reached: Frame | None, *, with_caller: bool = True) -> list[str]:
    if throw.thrown is None:
        return [f"its throw was not seen; rethrown{site(throw.rethrown.frames)}"] if throw.rethrown else []
    frames = throw.thrown.frames
    inner = telling_frame(frames)
    has_python = any(frame.kind == "python" for frame in frames)
    if (has_python and with_caller) or inner is None:
        return [f"thrown{site(frames)}"]
    elsewhere = not has_python and (throw.rethrown is None or throw.rethrown.tid != throw.thrown.tid)
    # A library that exports only some of its functions, as libmxnet does, still names a caller.
    caller = telling_frame(frame for frame in frames if frame.function and frame.library == inner.library)
    place = f"{named(inner)} under {named(caller)}" if caller and not inner.function else named(inner)
    sentence = f"thrown in {place}{' on a C++ thread' if elsewhere and throw.thrown.merge == 'exact' else ''}"
    return [f"{sentence}, reached Python in {named(reached)}" if reached else sentence]


def _abort_reason(failure: Failure) -> str | None:
    frames = failure.thread.frames if failure.thread and failure.signal == "SIGABRT" else ()
    names = {short_function(frame.function or "") for frame in frames[:_ABORT_DEPTH]}
    return next((reason for name, reason in _ABORT_REASONS.items() if name in names), None)


def _crash(process: Process, failure: Failure) -> list[str]:
    reason = headline(detail_of(failure) or "") or _abort_reason(failure)
    sentences = [f"{failure.signal}, {reason}" if reason else str(failure.signal)]
    if failure.sanitizer and reason and failure.signal is None:
        return [reason, *([f"reported{site(failure.thread.frames)}"] if failure.thread else [])]
    told, afterwards = reason_in(failure.last_words), []
    if told and reason in (None, *_VAGUE_REASONS):
        sentences = [_with_words(str(failure.signal), told)]
    elif reason not in _ABORT_REASONS.values():
        afterwards = _words(failure)
    if failure.thread is None:
        return [*sentences, "where is not known, since its stack could not be read"]
    frames = failure.thread.frames
    names = {frame.function for frame in frames}
    has_python = any(frame.kind == "python" for frame in frames)
    where = site(frames) or (f" in {named(next(filter(in_extension, frames), frames[0]))}" if frames else "")
    where += _inside_interpreter(failure, frames)
    if "Py_FinalizeEx" in names:
        where += ", while the interpreter was shutting down"
    elif names & {"exit", "__run_exit_handlers"} and not has_python:
        where += ", at exit, after the interpreter had shut down"
    elif failure.thread.tid != process.pid:
        main = process.main_thread
        caller = None if has_python or main is None else python_site(main.frames)
        where += f", on thread {failure.thread.tid}" + (
            f" while the main thread was in {named(caller)}" if caller else ""
        )
    # The explanation of a memory bug names the same place.
    is_told = failure.memory_bug is not None and where == site(frames)
    sentences += afterwards if is_told else [f"crashed{where}", *afterwards]
    if failure.handled:
        sentences.append(f"a signal handler took it, and exited with status {process.status}")
    return sentences


def _inside_interpreter(failure: Failure, frames: Frames) -> str:
    """Returns the C function that crashed, where that is the interpreter's and so is never named as the site."""
    inner = list(takewhile(lambda frame: not is_telling(frame), frames))
    is_fatal_error = any(_FATAL_ERROR.match(frame.function or "") for frame in inner)
    # Otherwise the signal came from outside, or the program asked for it, as with `os.abort`.
    if not (failure.trap or failure.message or is_fatal_error) or len(inner) == len(frames):
        return ""
    if not inner and frames[0].kind == "python" and failure.trap and failure.thread and failure.thread.merge == "exact":
        return ", inside the interpreter's _PyEval_EvalFrameDefault"  # the merge has put Python's frames in its place
    own = (each for each in inner if in_interpreter(each) and not _FATAL_ERROR.match(each.function or ""))
    frame = next(own, None)
    if frame is None:
        return ""
    if frame.function is None:
        return ", inside an unnamed function of the interpreter"
    return f", inside the interpreter's {short_function(frame.function)}"


def _killed(process: Process, failure: Failure) -> list[str]:
    cause = (
        f"killed by {failure.signal}" if failure.signal else "it vanished without a word, as after SIGKILL or a crash"
    )
    detail = detail_of(failure)
    sentences = [f"{cause}, {detail}" if detail else cause]
    main = failure.thread or next(iter(working_threads(process)), None)
    if main and main.frames:
        before = failure.time - (process.captured or failure.time)
        seen = f"last seen{f' {before:.1f} s before' if before >= 0.05 else ''}{own_site(main.frames)}"
        sentences.append(f"it raised the signal{site(main.frames)}" if failure.thread else seen)
    if memory := process.memory:
        if memory.last - memory.first > _NOTABLE_GROWTH:
            growth = f"from {size(memory.first)} to {size(memory.last)}"
            sentences.append(f"its memory grew {growth} in its last {duration(max(round(memory.seconds, 0), 1))}")
        elif failure.signal in ("SIGKILL", None):
            # The process's own section gives both figures, so any growth that shows in them must not be denied.
            has_grown = memory.last > memory.first and size(memory.last) != size(memory.first)
            trend = f"had grown by only {size(memory.last - memory.first)}, to" if has_grown else "was not growing, at"
            sentences.append(f"its memory {trend} {size(memory.last)}")
    return sentences
