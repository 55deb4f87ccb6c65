"""A short name for a failure that is the same each time it happens, so that duplicates can be counted.

It leaves out whatever differs between runs, hosts, modes and builds of Python: numbers, paths and quoted values in
messages, line numbers, the frames of the interpreter and its standard library, and the classes of methods, which only
Python 3.11 and later record.
"""

import hashlib
import re
from collections.abc import Iterable
from itertools import islice, takewhile

from debugtool.diagnosis.explanation import Explanation
from debugtool.knowledge.frameworks import KNOWN
from debugtool.knowledge.glue import is_telling, telling_frame
from debugtool.knowledge.group import leading_thread
from debugtool.knowledge.libraries import is_platform, stem_of
from debugtool.knowledge.names import base_name, entry_of, short_function
from debugtool.knowledge.tasks import call_of, focused_tasks
from debugtool.knowledge.waits import communicates, name_without_file
from debugtool.knowledge.words import headline
from debugtool.lazy_regex import lazy_regex
from debugtool.model import Failure, Frame, Frames, Process, PythonException, Run, Thread, Throw, VerdictKind

_DIGITS = 10
_TEST_CALLERS = lazy_regex("|".join(KNOWN.test_callers))
_PYTHON_CALLERS = 4
_MESSAGE_WORDS = 8
# A polling loop is in one of these at one sample and between them at the next.
_PASSING_WAITS = ("sleep", "poll")
# glibc's last words before it aborts. One damaged heap trips different checks from run to run, so those are one kind.
_ABORTS = {
    "assert": lazy_regex(r"^(?!.*malloc\.c).*Assertion .* failed"),
    "stack": lazy_regex(r"stack smashing|buffer overflow"),
    "heap": lazy_regex(r"free|alloc|chunk|corrupt"),
}
_STANDARD_LIBRARY = lazy_regex(r"/lib(?:64)?/python[\d.t]+/(?!(?:site|dist)-packages/)|^<frozen ")
# From Python 3.12 these have no frame.
_COMPREHENSIONS = ("<listcomp>", "<dictcomp>", "<setcomp>")
_QUOTED = lazy_regex(r"""(?<!\w)'[^']*'|"[^"]*"|`[^`]*`""")
_BRACKETED = lazy_regex(r"\[[^\]]*\]|\{[^}]*\}")
# A word stands alone. One that touches a digit, a slash or a dot inside it is an id, a path or a host.
_WORD = lazy_regex(r"(?<![^\s(])[A-Za-z][A-Za-z_']*(?=[.,:;!?)]*(?:\s|$))")
_UNITS = lazy_regex(r"(?i)\d\s*(?:[kmgt]i?b|bytes?|ms|s|seconds?|minutes?)\b")
# The name that these quote is from the program's code, and is what tells two of them apart.
_ABOUT_A_NAME = ("ModuleNotFoundError", "ImportError", "AttributeError", "NameError", "UnboundLocalError")
# Each release of Python may word these anew.
_BY_THE_INTERPRETER = (
    *("TypeError", "ValueError", "KeyError", "IndexError", "ZeroDivisionError", "OverflowError", "AssertionError"),
    *("StopIteration", "MemoryError"),
)


def signature_of(
    kind: VerdictKind, pattern: str | None, culprits: list[Process], run: Run, explanations: Iterable[Explanation] = ()
) -> str | None:
    if kind == "ok":
        return None
    processes = culprits or [process for process in run.processes if process.role in ("rank", "main")]
    if identity := next(filter(None, (explanation.identity for explanation in explanations)), None):
        traits = [*identity, *map(_program, processes[:1])]
    else:
        # Who else waits for a dead worker depends on the size of its pool, and on the requests that were under way.
        dead = [process for process in processes if pattern == "dead_worker" and _own_failure(process, hung=True)]
        traits = sorted({" ".join(_traits(process, hung=kind == "hang")) for process in dead or processes})
    # A failure has its own stack, and its pattern depends on how much could still be read of the other ranks.
    text = "\n".join([kind, (pattern or "") * (kind == "hang"), *traits])
    return hashlib.sha256(text.encode(errors="replace")).hexdigest()[:_DIGITS]


def _program(process: Process) -> str:
    """Returns the name of its script or module, for a failure whose stack does not show whose it is."""
    entry = entry_of(process.command)
    return re.sub(r"\d+", "", base_name(entry.word)) if entry else ""


def _own_failure(process: Process, *, hung: bool) -> Failure | None:
    """Returns its failure, but not one left by whoever ended a hung job, which says nothing about the hang."""
    failure = process.failure
    return None if failure and hung and (failure.consequence or failure.kind == "killed") else failure


def _traits(process: Process, *, hung: bool) -> list[str]:
    if failure := _own_failure(process, hung=hung):
        return [*_failure_traits(failure), *_whereabouts(process, failure)]
    for task in focused_tasks(process)[:1]:
        return [_last_part(task.error.type) if task.error else call_of(task) or "", *_python_callers(task.frames)]
    thread = leading_thread(process)
    if thread is None:
        return []
    # Every script has a `<module>`, and a server that is all library code has no function of the user's at all.
    is_anybodys = set(_own_functions(thread)) <= {"<module>"}
    return [*_waiting_traits(thread), *[_program(process)] * is_anybodys]


def _failure_traits(failure: Failure) -> list[str]:
    traits = [failure.kind, failure.signal or "", "out of memory" * failure.out_of_memory]
    traits += [failure.sanitizer.tool, re.sub(r"\d|:.*", "", failure.sanitizer.finding)] if failure.sanitizer else []
    if failure.signal == "SIGABRT":
        traits += islice((kind for kind, words in _ABORTS.items() if words.search(failure.message or "")), 1)
    elif failure.kind == "exit":
        traits += _words_of(failure.message or "")
    for exception in failure.exceptions:
        traits += _exception_traits(exception)
    traits += _throw_traits(failure.throw)
    # A killed process was only last seen somewhere.
    if failure.thread and failure.kind != "killed" and not failure.exceptions:
        frames = failure.thread.frames
        # Inside the interpreter, the names depend on its build, so the line that called it stands for them.
        traits += [*(_native_site(frames) or [_statement(frames)]), *_python_callers(frames)]
    return traits


def _whereabouts(process: Process, failure: Failure) -> list[str]:
    """Returns the collective that the program waited for, if the failure has no Python frame, as on gloo's thread."""
    frames = failure.thread.frames if failure.thread and failure.kind != "killed" else ()
    if failure.exceptions or any(frame.kind == "python" for frame in frames):
        return []
    if failure.test:  # the program is the test runner, or one of its workers
        return [failure.test.partition("[")[0].rpartition("::")[2]]
    main = process.main_thread
    is_waiting = main and failure.kind != "killed" and communicates(main)
    return [_program(process), *(_waiting_traits(main) if main and is_waiting else ())]


def _exception_traits(exception: PythonException) -> list[str]:
    kind, frames = _last_part(exception.type), exception.frames
    if kind == "RecursionError":  # it strikes at any frame of the cycle
        return [kind, *sorted({_name(frame) for frame in _cycle(frames) or frames if frame.user})]
    return [kind, *_gist(exception), *_python_callers(frames), *_throw_traits(exception.throw)]


def _gist(exception: PythonException) -> list[str]:
    """Returns what tells this error from others of its type in the same function."""
    kind, message = _last_part(exception.type), exception.message
    innermost = next((frame for frame in exception.frames if frame.kind == "python"), None)
    source = (innermost.source or "").strip() if innermost else ""
    is_raised_here = bool(re.search(r"(?:^|[:;] ?)raise ", source))
    if kind in _ABOUT_A_NAME and (names := re.findall(r"'([\w.]+)'", message.partition(". Did you mean")[0])):
        return names[-1:] if kind == "AttributeError" else names[:1]
    is_pythons = innermost is not None and (not is_raised_here or _is_pythons_own(innermost))
    if kind in _BY_THE_INTERPRETER and source and is_pythons and not exception.throw:
        return [_statement(exception.frames)]
    words = _words_of(message)
    # Where the line spells the message out, a word that it lacks is a value.
    return (is_raised_here and [word for word in words if re.search(rf"""["'].*\b{word}\b""", source)]) or words


def _words_of(message: str) -> list[str]:
    text = _UNITS.sub(" ", _BRACKETED.sub(" ", _QUOTED.sub(" ", headline(message))))
    return _WORD.findall(text)[:_MESSAGE_WORDS]


def _statement(frames: Frames) -> str:
    """Returns the source of the innermost line outside the standard library, without its spaces and numbers."""
    lines = (frame.source or "" for frame in frames if frame.kind == "python" and not _is_pythons_own(frame))
    return re.sub(r"#.*|[\s\d]", "", next(lines, ""))


def _throw_traits(throw: Throw | None) -> list[str]:
    if throw is None:
        return []
    return [throw.type, *(_native_site(throw.thrown.frames) if throw.thrown else [])]


def _cycle(frames: Frames) -> list[Frame]:
    """Returns the frames that a runaway recursion repeats."""
    start = next((index for index, frame in enumerate(frames) if frame.repeat > 100), None)
    return [] if start is None else list(frames[start : start + frames[start].span])


def _native_site(frames: Frames) -> list[str]:
    # A stack overflow strikes at any frame of its cycle, or in a leaf that the cycle calls.
    if cycle := _cycle(frames):
        return sorted({_name(member) for member in cycle if is_telling(member) and not _is_pythons_own(member)})
    site = telling_frame(frame for frame in frames if not _is_pythons_own(frame))
    return [_name(site)] if site and site.kind == "native" else []


def _is_pythons_own(frame: Frame) -> bool:
    if frame.kind == "native":
        return is_platform(frame.library or "")
    return not frame.user and bool(_STANDARD_LIBRARY.search(frame.file or ""))


def _python_callers(frames: Frames) -> list[str]:
    """Returns the innermost few, and the user's innermost function if a library's frames fill those."""
    own = takewhile(lambda frame: not _TEST_CALLERS.search(frame.file or ""), frames)
    callers = [frame for frame in own if _is_lasting_call(frame) and is_telling(frame) and not _is_pythons_own(frame)]
    first_of_user = islice((frame for frame in callers if frame.user), 1)
    return [_name(frame) for frame in (*callers[:_PYTHON_CALLERS], *first_of_user)]


def _is_lasting_call(frame: Frame) -> bool:
    return frame.kind == "python" and _name(frame) not in _COMPREHENSIONS


def _own_functions(thread: Thread) -> list[str]:
    return [_name(frame) for frame in thread.frames if frame.user and _is_lasting_call(frame)]


def _waiting_traits(thread: Thread) -> list[str]:
    own = _own_functions(thread)
    if thread.wait and thread.wait.kind not in _PASSING_WAITS:
        return [name_without_file(thread.wait, thread), *(own[:_PYTHON_CALLERS] or _python_callers(thread.frames))]
    return own[-1:] if thread.motion == "moving" and thread.loop in (None, "bounded") else own[:_PYTHON_CALLERS]


def _last_part(name: str) -> str:
    return name.rpartition(".")[2]


def _name(frame: Frame) -> str:
    if frame.function is None:
        return stem_of(frame.library or "")
    return _last_part(frame.function) if frame.kind == "python" else short_function(frame.function)
