"""Which C++ throw became a failure. Neither the first nor the last is right: most are caught, and some only carry.

A throw is joined to its rethrows by the object's address, and to the Python exception by thread, Python line and
message. With a hidden, statically linked C++ runtime and an inlined destructor, a throw that the destructor caught
cannot be told from the real one, so both are named.
"""

import re
from collections.abc import Iterable, Sequence
from difflib import SequenceMatcher
from itertools import takewhile
from typing import NamedTuple

from debugtool.knowledge.frameworks.rust import OTHER_THREADS_PANIC, PANIC
from debugtool.knowledge.glue import COMPILED_SOURCES, telling_frame
from debugtool.knowledge.waits import unqualified
from debugtool.lazy_regex import lazy_regex
from debugtool.model import Frame, Frames, PythonException, Throw

# They carry a Python exception through C++, or end an iteration.
_CARRIERS = lazy_regex(r".*(error_already_set|python_error|stop_iteration|next_overload|forced_unwind)$")
# What binding libraries make of exceptions whose message dbgrun cannot read.
_TRANSLATIONS = {"MemoryError": ("std::bad_alloc", "std::bad_array_new_length"), "TypeError": ("std::bad_cast",)}
_MISUSES = {"TypeError", "AttributeError", "NameError", "UnboundLocalError", "KeyboardInterrupt"}
_RAISED_BY_THE_INTERPRETER = _MISUSES | {
    *("KeyError", "IndexError", "ValueError", "ZeroDivisionError", "AssertionError"),
    *("RecursionError", "MemoryError", "ImportError"),
}
# dmlc puts the time and place before a message, and MXNet moves them when it hands the message to Python.
_LOG_PREFIX = lazy_regex(r"^\[\d\d:\d\d:\d\d\] \S+:\d+: ")
_TELLING_LENGTH = 8
_JUST_BEFORE = 1.0
_MOST_WRAPPINGS = 8


class ThrowEvent(NamedTuple):
    tid: int
    time: float
    # The innermost Python function and line of that thread, where they could be read.
    python: tuple[str, int] | None


class ThrowFacts(NamedTuple):
    type: str
    message: str | None
    # The throw and its rethrows, oldest first.
    events: Sequence[ThrowEvent]
    # Thrown in a worker process, which can only pass on its text.
    remote: bool = False
    # False for one that was made and stored without a throw, or whose throw is no longer kept.
    was_thrown: bool = True
    # The indexes of the throw in whose handler it was thrown, and of the panic that it only carries on.
    handled: int | None = None
    resumes: int | None = None
    # It was thrown under a destructor. Unless that ends the process, the destructor has most likely caught it.
    in_destructor: bool = False


class ExceptionFacts(NamedTuple):
    type: str
    message: str
    frames: Frames
    by_statement: bool
    tid: int
    time: float
    # Known only from the text of its traceback.
    quoted: bool = False


def is_carrier(type_name: str) -> bool:
    return bool(_CARRIERS.match(type_name))


def _first_line(message: str | None) -> str:
    return (message or "").strip().partition("\n")[0]


def _newest_first(throws: Sequence[ThrowFacts]) -> list[int]:
    """Returns the indexes of the throws that are no mere carriers, the newest first.

    Throws under destructors come last, since they happen after the throw that unwinds those destructors.
    """
    real = (index for index, throw in enumerate(throws) if not is_carrier(throw.type))
    return sorted(real, key=lambda index: (throws[index].in_destructor, -throws[index].events[-1].time))


def is_in_destructor(frames: Iterable[Frame]) -> bool:
    """Returns whether a destructor is on the stack.

    One that only calls Python, which then calls the thrower, does not count.
    """
    names = takewhile(lambda name: not name.startswith("_PyEval_"), (frame.function or "" for frame in frames))
    return any("::~" in name for name in names)


def lookalike_of(index: int, throws: Sequence[ThrowFacts]) -> int | None:
    """Returns the throw just before this one, if it had the same words and came in the same call from Python."""
    throw, start = throws[index], throws[index].events[0]
    for other in _earlier(index, throws):
        last = throws[other].events[-1]
        if last.tid == start.tid:
            is_alike = (throws[other].type, throws[other].message) == (throw.type, throw.message)
            return other if is_alike and last.python == start.python and start.time - last.time < _JUST_BEFORE else None
    return None


def throw_behind(exception: ExceptionFacts, throws: Sequence[ThrowFacts]) -> int | None:
    """Returns the index of the throw that Python turned into this exception."""
    frames = (frame for frame in exception.frames if not (frame.file or "").endswith(COMPILED_SOURCES))
    place = next(((unqualified(frame.function), frame.line) for frame in frames), None)
    is_last_here = True
    # "shard 3 failed" is no rewording of "shard 4 failed" where that very text was thrown too.
    verbatim = any(_first_line(throw.message) == _first_line(exception.message) for throw in throws)
    for index in _newest_first(throws):
        throw, text = throws[index], _LOG_PREFIX.sub("", _first_line(throws[index].message))
        here = [] if throw.remote else [event for event in throw.events if event.tid == exception.tid]
        places = {event.python for event in here if event.python}
        quoted = bool(text) and text in exception.message
        if place in places and not exception.by_statement:
            if (
                quoted
                or (not verbatim and _reworded(text, exception.message))
                or (not text and is_last_here and _may_become(throw, exception))
            ):
                return index
        elif here and not places and not exception.by_statement:
            recent = is_last_here and exception.time - throw.events[-1].time < _JUST_BEFORE
            if quoted or (not text and recent and _may_become(throw, exception)):
                return index
        elif (
            not here and place in _places(throw) and (exception.quoted if throw.remote else not exception.by_statement)
        ):
            if quoted or (not text and not verbatim and _may_become(throw, exception)):
                return index
        elif quoted and len(text) >= _TELLING_LENGTH:
            passed_on = exception.by_statement if throw.remote else not here and place in _places(throw)
            # A C API catches the exception and keeps its text, which the library's Python side then raises.
            by_library = exception.by_statement and not any(frame.user for frame in exception.frames[:1])
            if passed_on or (here and is_last_here and by_library):
                return index
        is_last_here = is_last_here and not here
    return None if exception.by_statement else _turned_by_hand(exception, place, throws)


def _turned_by_hand(exception: ExceptionFacts, place: object, throws: Sequence[ThrowFacts]) -> int | None:
    """Returns the throw whose handler set a Python error in its own words, and threw the carrier of such errors."""
    last = _last_on(exception.tid, throws)
    if last is None or not is_carrier(throws[last].type) or place is None or throws[last].events[0].python != place:
        return None
    # An earlier round of a loop may have done so on the same line, before the interpreter raised an error of its own.
    is_recent = exception.time - throws[last].events[-1].time < _JUST_BEFORE
    return handled_behind(last, throws) if is_recent and exception.type not in _MISUSES else None


def _last_on(tid: int, throws: Sequence[ThrowFacts], *, with_destructors: bool = False) -> int | None:
    def lateness(index: int) -> tuple[bool, float]:
        return with_destructors or not throws[index].in_destructor, throws[index].events[-1].time

    own = (index for index, throw in enumerate(throws) if throw.events[-1].tid == tid and not throw.remote)
    return max(own, key=lateness, default=None)


def _places(throw: ThrowFacts) -> set[tuple[str, int] | None]:
    """Returns the Python lines under which the exception was thrown or rethrown.

    Python hands an exception from thread to thread with its traceback, as a Future does.
    """
    return {event.python for event in throw.events if event.python}


def says_the_same(throw: Throw, exception: PythonException) -> bool:
    text = _LOG_PREFIX.sub("", _first_line(throw.message))
    return bool(text) and (text in exception.message or _reworded(text, exception.message))


def _reworded(text: str, message: str) -> bool:
    """Returns whether the two texts are nearly the same.

    torch replaces C++ type names in a message on its way to Python.
    """
    return bool(text) and SequenceMatcher(None, text[:200], _first_line(message)[:200]).ratio() > 0.8


def _may_become(throw: ThrowFacts, exception: ExceptionFacts) -> bool:
    if exception.type in _RAISED_BY_THE_INTERPRETER:
        return throw.type in _TRANSLATIONS.get(exception.type, ())
    return True


def first_throw(index: int, throws: Sequence[ThrowFacts], in_python: str = "") -> int:
    """Returns the throw whose words this one repeats, through any number of others, or else itself.

    `in_python` is the message that it had there, which can hold more of a long one than was copied at the throw.
    """
    for _ in range(_MOST_WRAPPINGS):
        origin = _wrapped_origin(index, throws, f"{throws[index].message or ''}\n{in_python}")
        if origin is None:
            break
        index = origin
    return index


def handled_behind(index: int, throws: Sequence[ThrowFacts]) -> int | None:
    """Returns the throw that was being handled when this one was thrown.

    One that only carries a Python exception is passed.
    """
    outer, inner = throws[index], throws[index].handled
    if outer.type == PANIC and OTHER_THREADS_PANIC in (outer.message or ""):
        joined = (other for other in _earlier(index, throws) if throws[other].events[0].tid != outer.events[0].tid)
        return next((other for other in joined if throws[other].type == PANIC), None)
    while inner is not None and is_carrier(throws[inner].type):
        inner = throws[inner].handled
    return inner


def _earlier(index: int, throws: Sequence[ThrowFacts]) -> list[int]:
    start = throws[index].events[0].time
    own = (other for other in _newest_first(throws) if other != index and not throws[other].remote)
    return [other for other in own if throws[other].events[0].time <= start]


def _wrapped_origin(index: int, throws: Sequence[ThrowFacts], message: str) -> int | None:
    outer, start = throws[index], throws[index].events[0]
    if outer.resumes is not None:
        return outer.resumes
    handled = handled_behind(index, throws)
    if handled is not None:
        return handled if _quotes(message, throws[handled]) else None
    is_last_here = True
    for other in _earlier(index, throws):
        inner = throws[other]
        last, adds = inner.events[-1], _first_line(inner.message) != _first_line(outer.message)
        is_copy = not outer.was_thrown and inner.message == outer.message
        if last.tid != start.tid:
            # A thread that fails leaves its words in a future, or in a variable, for another to throw.
            fits = adds or is_copy
        else:
            is_near = is_last_here and 0 <= start.time - last.time < _JUST_BEFORE
            fits = is_near and (adds or inner.events[0].tid != start.tid or is_copy)
            is_last_here = False
        if fits and _quotes(message, inner):
            return other
    return None


def _quotes(message: str, inner: ThrowFacts) -> bool:
    """Returns whether the message repeats the inner throw's text.

    A text as short as `map::at` could be there by chance, unless it is the whole end of a line.
    """
    text = _first_line(inner.message)
    if len(text) >= _TELLING_LENGTH:
        return bool(re.search(rf"{re.escape(text)}(?!\w)", message))
    return bool(text and re.search(rf"(^|: ){re.escape(text)}$", message, re.MULTILINE))


def is_terminating(frames: Frames) -> bool:
    """Returns whether this stack, which aborted, came there by way of std::terminate."""
    names = " ".join(frame.function or "" for frame in frames[:40])
    return bool(re.search(r"terminate|__gxx_personality|__cxa_(re)?throw|rethrow_exception", names))


def unhandled_throw(frames: Frames, tid: int, when: float, throws: Sequence[ThrowFacts]) -> int | None:
    """Returns the throw that made the runtime call std::terminate, given the stack that aborted."""
    if not is_terminating(frames):
        return None
    names = " ".join(frame.function or "" for frame in frames[:40])
    still_throwing = re.search(r"__cxa_(re)?throw|rethrow_exception|__gxx_personality|_Unwind_|call_terminate", names)
    # An exception that tries to leave a destructor ends the process right there. Debug information also credits an
    # inlined destructor with the call after it, which resumes the unwinding of the outer exception.
    is_still_there = is_in_destructor(frame for frame in frames if not frame.inlined) or "__cxa_throw" in names
    last = _last_on(tid, throws, with_destructors=is_still_there)
    if last is None:
        return None
    # Without an exception in flight, terminate has other causes, such as a std::thread that was never joined.
    site = telling_frame(frames)
    in_thread_destructor = "std::thread::~thread" in names or (site is not None and "::~" in (site.function or ""))
    soon = when - throws[last].events[-1].time < 0.25 and not in_thread_destructor
    return last if still_throwing or soon else None


def last_throw(throws: Sequence[ThrowFacts], since: float) -> int | None:
    """Returns the newest throw after `since`, for a process that exited without showing its Python exception."""
    return next((index for index in _newest_first(throws) if throws[index].events[-1].time > since), None)
