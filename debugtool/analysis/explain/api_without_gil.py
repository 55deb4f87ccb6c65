"""Native code called Python's C API on a thread that does not hold the GIL."""

from collections.abc import Sequence

from debugtool.diagnosis.explanation import Culprit, Explanation, Precedence
from debugtool.diagnosis.native import (
    api_call,
    context_of,
    crash_of,
    frames_of,
    function_names,
    in_interpreter,
    is_overflow,
    is_shutting_down,
    native_calls,
)
from debugtool.diagnosis.phrases import named
from debugtool.knowledge.glue import glue_kind, in_system_library
from debugtool.knowledge.names import short_function
from debugtool.knowledge.words import thread_name
from debugtool.lazy_regex import lazy_regex
from debugtool.model import Failure, Frame

# These may be called without the GIL, and the first few wait for it.
_NEEDS_NO_GIL = lazy_regex(
    r"PyGILState_Ensure|PyEval_(Restore|Acquire)|take_gil|PyThread_|PyMem_Raw|Py_(IsInit|AddPending)|_?PyMutex_"
    r"|_?PyTraceMalloc_|PyOS_|_?Py_Fatal|PyThreadState_(New|Delete|Swap)|PyGILState_(Check|GetThis)"
)
# A thread that has just given the GIL up is still inside these.
_RELEASES_GIL = lazy_regex(r"PyGILState_Release|PyEval_(Save|Release)|PyThreadState_|drop_gil")
_TAKE_THE_GIL = "take the GIL around that call, with py::gil_scoped_acquire, PyGILState_Ensure or Cython's `with gil`"


def explain(culprit: Culprit) -> Explanation | None:
    """Returns an explanation that names the call, if the crashed thread is in it, or if another thread
    is while the crashed one has the GIL.
    """
    failure = crash_of(culprit)
    holds_gil = context_of(failure).holds_gil
    if failure is None or culprit.failed is None or failure.thread is None or holds_gil is None or is_overflow(failure):
        return None
    threads = culprit.failed.process.threads
    if is_shutting_down(failure.thread) or is_shutting_down(culprit.failed.process.main_thread):
        return None
    if not holds_gil:
        frames = failure.thread.frames
        # The interpreter releases the GIL only around calls of other code, so it may be running a callback without it.
        is_interpreting = bool(frames) and (frames[0].kind == "python" or in_interpreter(frames[0]))
        call = _unlocked_call([each for each in frames if each.kind == "native"] if is_interpreting else frames)
        return call and _explanation(failure, *call, "")
    for other in (thread for thread in threads if thread.tid != failure.thread.tid and not thread.syscall):
        if (call := _unlocked_call(other.frames)) and call[0].function and not _RELEASES_GIL.match(call[0].function):
            return _explanation(failure, *call, f" on {thread_name(other)}")
    return None


def _unlocked_call(frames: Sequence[Frame]) -> tuple[Frame, Frame] | None:
    call = api_call(frames)
    names = function_names(native_calls(frames))
    if call is None or _NEEDS_NO_GIL.match(short_function(call[0].function or "")) or "take_gil" in names:
        return None
    return call


def _explanation(failure: Failure, function: Frame, caller: Frame, place: str) -> Explanation:
    called = short_function(function.function) if function.function else "a function"
    foreign = None if place else context_of(failure).foreign_call
    who = (foreign and foreign.name) or "ctypes" if glue_kind(caller) == "ffi" else named(caller)
    return Explanation(
        cause="code",
        sentence=f"{who} called {called} of Python's C API{place} without holding the GIL",
        next_step="load the library with ctypes.PyDLL, since CDLL releases the GIL" if foreign else _TAKE_THE_GIL,
        # The interpreter itself releases the GIL around some of its calls of libc.
        is_inferred=bool(place) or bool(failure.trap and any(map(in_system_library, frames_of(failure)[:1]))),
        precedence=Precedence.RUNTIME,
    )
