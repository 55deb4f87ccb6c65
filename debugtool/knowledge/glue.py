"""Which frames only carry a call from one place to another, and which one a person would name as the site."""

import re
from collections.abc import Iterable, Iterator, Sequence
from functools import lru_cache
from itertools import takewhile

from debugtool.knowledge.frameworks import KNOWN
from debugtool.knowledge.frameworks.facts import NOTEBOOK_KERNEL
from debugtool.knowledge.libraries import SANITIZER_RUNTIME
from debugtool.knowledge.names import base_name, short_function
from debugtool.lazy_regex import lazy_regex
from debugtool.model import Frame, Frames

INTERPRETER = "interpreter"
THREAD_START = "thread start"
CPP_RUNTIME = "C++ runtime"
HOOK = "dbgrun"
SIGNAL_TRAMPOLINE = "<signal handler called>"
# Cython adds frames with such files to a traceback, though the interpreter never ran them.
COMPILED_SOURCES = (".pyx", ".pxi", ".pxd", ".c", ".cpp")


def _any_of(*patterns: str) -> re.Pattern[str]:
    return lazy_regex("|".join(patterns))


_THREAD_STARTS = _any_of(
    r"(?:_start|_*clone3?|__GI_+clone3?|start_thread|thread_start|__libc_start_\w+)$",
    r"(?:execute_native_thread_routine|thread_run|pythread_wrapper|t_bootstrap)$",
    r"std::thread::_(?:State_impl|Invoker)",
)
_RUNTIME_INTERNALS = _any_of(
    r"__cxa_(?!finalize|guard)",
    r"__cxxabiv1::|__gnu_cxx::|__gxx_personality|_Unwind_|__gthread_",
    r"std::(?:__cxx11::|__1::)?_(?!_cxx11::|_1::)",
    r"std::.*::_[MS]_",
    r"std::(?:function<|allocator|rethrow_exception|call_once|once_flag::|async<)",
    r"(?:__GI_)?_*pthread_once(?:_slow)?$|__once_proxy",
)
# Matched at the start of a native frame's short name. The first row that fits wins.
_NATIVE_NAMES = [
    (THREAD_START, _THREAD_STARTS),
    (INTERPRETER, _any_of(r"_?Py(?!Init_)[A-Z][A-Za-z]*_\w+$", r"_?Py_\w+$", r"_TAIL_CALL_")),
    *((kind, lazy_regex(pattern)) for kind, pattern in KNOWN.native_glue),
    (CPP_RUNTIME, _RUNTIME_INTERNALS),
]

# Matched against the whole base name of a native frame's library.
_NATIVE_LIBRARIES = {
    INTERPRETER: _any_of(r"(?:lib)?python[\d.]*[dmt]*(?:\.so[\d.]*)?"),
    "ffi": _any_of(r"libffi[-.].*"),
    "sanitizer": _any_of(SANITIZER_RUNTIME),
}

_BELOW_FRAMEWORKS = _any_of(r"/torch/", r"/lib(?:64)?/python[\d.t]+/(?!(?:site|dist)-packages/)", r"^<")
_HOOK_FILES = _any_of(r"/_dbgrun_hook/", r"/debugtool/(?:agent|events|launch)/hook/")
# The user's own Python frames are never glue.
_PYTHON_GLUE = [(kind, lazy_regex(file), lazy_regex(function)) for kind, file, function in KNOWN.python_glue]

# Frames that deliver a failure or carry out a wait on behalf of their caller. They are shown, but are not the site.
_MESSENGER_NAMES = _any_of(
    re.escape(SIGNAL_TRAMPOLINE),
    r"std::|operator (?:new|delete)",
    r"(?:__GI_)?_*(?:raise|abort|assert_fail\w*|pthread_kill\w*|syscall|stack_chk_fail)$",
    r"faulthandler_",
    *KNOWN.messengers,
)
# Glue that says what the thread is doing, so it is shown all the same.
_LANDMARK_NAMES = _any_of(
    r"(?:Py_FinalizeEx|Py_Exit|_?Py_FatalError\w*|atexit_callfuncs|gc_collect_main|take_gil|PyGILState_Ensure)$",
    r"pybind11::gil_scoped_(?:acquire::gil|release::~)",
)
_TRANSPORT_LIBRARIES = _any_of(*KNOWN.transport_libraries)
_TRANSPORT_NAMES = _any_of(*KNOWN.transport_functions)
_SYSTEM_LIBRARIES = _any_of(
    r"(?:lib(?:c|m|dl|rt|pthread|stdc\+\+|c\+\+|c\+\+abi|gcc_s|unwind)|ld|linux-vdso)[-.].*", r"\[vdso\]"
)


@lru_cache(maxsize=65_536)
def glue_kind(frame: Frame) -> str | None:
    """Returns the machinery that this frame belongs to, or None if it is worth a line of its own."""
    if frame.kind == "python":
        # In an editable install the hook lies outside site-packages, like the user's code.
        if _HOOK_FILES.search(frame.file or ""):
            return HOOK
        return None if frame.user else _python_glue(frame.file or "", frame.function or "")
    name = short_function(frame.function or "")
    library = base_name(frame.library or "")
    by_name = (kind for kind, pattern in _NATIVE_NAMES if pattern.match(name))
    by_library = (kind for kind, pattern in _NATIVE_LIBRARIES.items() if pattern.fullmatch(library))
    return next(by_name, None) or next(by_library, None)


def _python_glue(file: str, qualified_name: str) -> str | None:
    function = qualified_name.rpartition(".")[2]
    return next((kind for kind, files, names in _PYTHON_GLUE if names.fullmatch(function) and files.search(file)), None)


def in_a_kernel(frames: Sequence[Frame]) -> bool:
    """Returns whether a notebook's kernel has a part in this stack."""
    return any(glue_kind(frame) == NOTEBOOK_KERNEL for frame in frames)


def runs_a_cell(frames: Sequence[Frame]) -> bool:
    return any(frame.user and frame.kind == "python" for frame in frames) and in_a_kernel(frames)


def in_system_library(frame: Frame) -> bool:
    """Returns whether the frame is in the C library, the C++ runtime or the loader."""
    return bool(_SYSTEM_LIBRARIES.fullmatch(base_name(frame.library or "")))


@lru_cache(maxsize=65_536)
def in_transport(frame: Frame) -> bool:
    """Returns whether the frame is inside MPI, gloo, NCCL, OpenMP or a device's driver."""
    return frame.kind == "native" and bool(
        _TRANSPORT_LIBRARIES.match(base_name(frame.library or ""))
        or _TRANSPORT_NAMES.match(short_function(frame.function or ""))
    )


def in_framework(frame: Frame) -> bool:
    """Returns whether it is a Python frame of a library above torch, such as a trainer's."""
    return frame.kind == "python" and not (frame.user or _BELOW_FRAMEWORKS.search(frame.file or "<"))


def own_frames(frames: Sequence[Frame]) -> Iterator[Frame]:
    """Returns the frames without those that a forked multiprocessing child still has from its parent."""
    return takewhile(lambda frame: not (frame.function or "").endswith("_bootstrap"), frames)


def innermost_native_call(frames: Sequence[Frame]) -> Iterator[Frame]:
    """Returns the native frames inside the interpreter's innermost call, also where the two stacks
    could not be merged.
    """
    return takewhile(lambda frame: frame.kind == "native" and glue_kind(frame) != INTERPRETER, frames)


def user_frame(frames: Sequence[Frame]) -> Frame | None:
    """Returns the innermost line that the user wrote."""
    return _user_frame(frames) if isinstance(frames, Frames) else _user_frame.__wrapped__(frames)


@lru_cache(maxsize=16_384)
def _user_frame(frames: Sequence[Frame]) -> Frame | None:
    return next((frame for frame in own_frames(frames) if frame.user), None)


@lru_cache(maxsize=16_384)
def user_lines(frames: Frames) -> tuple[Frame, ...]:
    """Returns the user's Python frames, innermost first."""
    return tuple(frame for frame in own_frames(frames) if frame.user and frame.kind == "python")


def is_landmark(frame: Frame) -> bool:
    return frame.kind == "native" and bool(_LANDMARK_NAMES.match(short_function(frame.function or "")))


@lru_cache(maxsize=65_536)
def is_telling(frame: Frame) -> bool:
    if glue_kind(frame):
        return False
    return frame.kind == "python" or not (
        in_system_library(frame) or _MESSENGER_NAMES.match(short_function(frame.function or ""))
    )


def telling_frame(frames: Iterable[Frame]) -> Frame | None:
    """Returns the innermost frame that a person would name as the site. In a stripped library its function is None."""
    outward = iter(frames)
    site = next(filter(is_telling, outward), None)
    caller = next(outward, None) if site and site.function is None else None
    # MindSpore's logger throws through a handler in another library.
    if caller and "mindspore::LogWriter::" in (caller.function or ""):
        return telling_frame(outward) or site
    return site


def python_site(frames: Sequence[Frame]) -> Frame | None:
    """Returns the innermost Python line that the user wrote, or else the most telling one."""
    python = [frame for frame in frames if frame.kind == "python"]
    return user_frame(python) or telling_frame(python)
