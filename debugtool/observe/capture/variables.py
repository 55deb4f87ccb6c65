"""The few local variables that say what a thread waits for. Only what they name is kept, never their other values."""

import re
from collections.abc import Iterator, Sequence
from itertools import takewhile

from debugtool.knowledge.frameworks import KNOWN
from debugtool.lazy_regex import lazy_regex
from debugtool.observe.capture.ownership import is_user_file
from debugtool.observe.capture.source import absolute, source_lines
from debugtool.target.cpython.frames import PythonFrame, PythonThread

_IMPORTLIB = "importlib._bootstrap>"
_IMPORTING = ("_find_and_load", "_find_and_load_unlocked", "_lock_unlock_module")
_TELLING_CALLS = [call for call in KNOWN.calls if call.file and (call.peer or call.subject)]
_SEND_OR_RECEIVE = lazy_regex(r"(?i:send|recv)\(")


def _is(frame: PythonFrame, file: str, *functions: str) -> bool:
    return frame.file.endswith(file) and frame.function.rpartition(".")[2] in functions


def library_frames(thread: PythonThread, directory: str) -> list[PythonFrame]:
    """Returns the thread's innermost frames, up to the first of the user's."""
    return _inside_libraries(thread.frames, directory)


def _inside_libraries(frames: Sequence[PythonFrame], directory: str) -> list[PythonFrame]:
    return list(takewhile(lambda frame: not is_user_file(absolute(frame.file, directory)), frames))


def are_worth_reading(threads: Sequence[PythonThread], directory: str) -> bool:
    """Returns whether any thread is in a call whose variables say what it waits for."""
    return any(_names_its_wait(frames, directory) for frames in {thread.frames for thread in threads} if frames)


def _names_its_wait(frames: Sequence[PythonFrame], directory: str) -> bool:
    inner = _inside_libraries(frames, directory)
    if any(_is(frame, "/threading.py", "join") or _is(frame, _IMPORTLIB, "acquire") for frame in inner[:2]):
        return True
    for frame in inner:
        name = frame.function.rpartition(".")[2]
        if any(re.search(call.file, frame.file) and re.fullmatch(call.function, name) for call in _TELLING_CALLS):
            return True
    lines = [] if inner else source_lines(absolute(frames[0].file, directory), None)
    return bool(_SEND_OR_RECEIVE.search("".join(lines[frames[0].line - 1 : frames[0].line])))


def telling_frames(frames: Sequence[PythonFrame], directory: str) -> Iterator[int]:
    """Returns the indices of the frames whose variables say what a thread waits for, or that others wait for it."""
    if frames:
        yield 0
        if _names_its_wait(frames, directory):
            yield from range(len(_inside_libraries(frames, directory)))
    for index, frame in enumerate(frames):
        if _is(frame, "/threading.py", "join", "_bootstrap") or _is(frame, _IMPORTLIB, *_IMPORTING):
            yield index


def awaited_thread(thread: PythonThread, threads: Sequence[PythonThread]) -> PythonThread | None:
    """Returns the thread that it joins, or that is importing the module which it wants."""
    if joined := _variable(thread.frames[:2], "/threading.py", "self", "join"):
        running = (
            other for other in threads if _variable(other.frames, "/threading.py", "self", "_bootstrap") == joined
        )
        return next(running, None)
    if any(_is(frame, _IMPORTLIB, "acquire") for frame in thread.frames[:2]):
        module = _variable(thread.frames, _IMPORTLIB, "name", "_find_and_load", "_lock_unlock_module")
        for other in threads:
            loading = (frame for frame in other.frames if _is(frame, _IMPORTLIB, "_find_and_load_unlocked"))
            if other is not thread and any(("name", module) in frame.locals for frame in loading):
                return other
    return None


def _variable(frames: Sequence[PythonFrame], file: str, name: str, *functions: str) -> str | None:
    """Returns the variable as text, which for an object is its class and address."""
    return next((dict(frame.locals).get(name) for frame in frames if _is(frame, file, *functions)), None)
