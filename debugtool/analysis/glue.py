"""Which frames only carry a call from one place to another, and which one a person would name as the site."""

import re
from collections.abc import Iterable
from functools import lru_cache

from debugtool.analysis.names import base_name, short_function
from debugtool.model import Frame

INTERPRETER = "interpreter"
THREAD_START = "thread start"
CPP_RUNTIME = "C++ runtime"
HOOK = "dbgrun"
SIGNAL_TRAMPOLINE = "<signal handler called>"


def _any_of(*patterns: str) -> re.Pattern[str]:
    return re.compile("|".join(patterns))


# Matched at the start of a native frame's short name. The first row that fits wins.
_NATIVE_NAMES = {
    THREAD_START: _any_of(
        r"(?:_start|_*clone3?|__GI_+clone3?|start_thread|thread_start|__libc_start_\w+)$",
        r"(?:execute_native_thread_routine|thread_run|pythread_wrapper|t_bootstrap)$",
        r"std::thread::_(?:State_impl|Invoker)",
    ),
    INTERPRETER: _any_of(r"_?Py(?!Init_)[A-Z][A-Za-z]*_\w+$", r"_?Py_\w+$", r"_TAIL_CALL_"),
    "pybind11": _any_of(r"pybind11::", r"pybind11_", r"torch::detail::wrap_pybind_function"),
    "nanobind": _any_of(r"nanobind::"),
    "Cython": _any_of(r"__Pyx_"),
    "ffi": _any_of(r"ffi_(?:call|closure)", r"(?:_ctypes_callproc|_call_function_pointer|PyCFuncPtr_call)$"),
    "dispatcher": _any_of(
        r"c10::(?:impl::|Dispatcher::|KernelFunction::|BoxedKernel::|(?:Typed)?OperatorHandle|callUnboxed)",
        r"c10::(?:function_ref<|guts::)",
        r"at::(?:_ops::|redispatch::|wrapper_)",
        r"torch::(?:ADInplaceOrView::|autograd::VariableType::|autograd::\w*[aA]utogradNotImplementedFallback)",
        r"torch::autograd::TypeError_to_NotImplemented_",
    ),
    CPP_RUNTIME: _any_of(
        r"__cxa_(?!finalize|guard)",
        r"__cxxabiv1::|__gnu_cxx::|__gxx_personality|_Unwind_|__gthread_",
        r"std::(?:__cxx11::|__1::)?_(?!_cxx11::|_1::)",
        r"std::.*::_[MS]_",
        r"std::(?:function<|allocator|rethrow_exception|call_once|once_flag::|async<)",
        r"(?:__GI_)?_*pthread_once(?:_slow)?$|__once_proxy",
    ),
}

# Matched against the whole base name of a native frame's library.
_NATIVE_LIBRARIES = {
    INTERPRETER: _any_of(r"(?:lib)?python[\d.]*[dmt]*(?:\.so[\d.]*)?"),
    "ffi": _any_of(r"libffi[-.].*"),
}

_HOOK_FILES = _any_of(r"/_dbgrun_hook/", r"/debugtool/launch/hook/")
# Kind, end of the file's path, function. The user's own Python frames are never glue.
_PYTHON_GLUE = [
    (kind, re.compile(file), re.compile(function))
    for kind, file, function in [
        ("importlib", r"importlib[./](?:_bootstrap\w*|__init__)(?:\.py|>)$", r".*"),
        ("runpy", r"\brunpy(?:\.py|>)$", r".*"),
        (THREAD_START, r"/threading\.py$", r"_bootstrap|_bootstrap_inner|run"),
        ("multiprocessing", r"/multiprocessing/(?:popen_\w+|context|forkserver)\.py$", r"(?!wait|poll).*"),
        ("multiprocessing", r"/multiprocessing/(?:process|spawn)\.py$", r"_bootstrap|run|start|_main|spawn_main|_wrap"),
        ("nn.Module", r"/torch/nn/modules/module\.py$", r"_call_impl|_wrapped_call_impl|inner"),
        ("test runner", r"/(?:pluggy|_pytest)/(?:\w+/)?\w+\.py$|/unittest/(?:main|runner|suite)\.py$", r".*"),
        ("test runner", r"/unittest/case\.py$", r"run|__call__|_callTestMethod"),
        ("decorator", r"", r"_?wrap(?:per|ped)(?:_fn|_func)?|inner|decorate_(?:context|autocast)|decorated"),
    ]
]

# Frames that deliver a failure or carry out a wait on behalf of their caller. They are shown, but are not the site.
_MESSENGER_NAMES = _any_of(
    re.escape(SIGNAL_TRAMPOLINE),
    r"std::|operator (?:new|delete)",
    r"(?:__GI_)?_*(?:raise|abort|assert_fail\w*|pthread_kill\w*|syscall|stack_chk_fail)$",
    r"c10::(?:detail::torch(?:CheckFail|InternalAssertFail)|ThrowEnforce|Error::|detail::throw|throwNull)",
    r"c10::(?:cuda::c10_cuda_check_implementation|(?:Fatal)?MessageLogger::)",
    r"(?:google|absl::\w+)::(?:LogMessage|Fail)|dmlc::LogMessageFatal|mindspore::LogWriter::",
    r"boost::throw_exception|faulthandler_",
)
# Glue that says what the thread is doing, so it is shown all the same.
_LANDMARK_NAMES = _any_of(
    r"(?:Py_FinalizeEx|Py_Exit|_?Py_FatalError\w*|atexit_callfuncs|gc_collect_main|take_gil|PyGILState_Ensure)$",
    r"pybind11::gil_scoped_(?:acquire::gil|release::~)",
)
# Communication and device libraries. They poll, so each sample finds a waiting thread somewhere else inside them.
_TRANSPORT_LIBRARIES = _any_of(
    r"lib(?:mpi|open-pal|open-rte|pmix|mca_|event|uc[cmpst]\b|fabric|ibverbs|mlx|psm|[gi]?omp|[nrh]ccl|cuda|amdhip)",
    r"mca_",
)
_TRANSPORT_NAMES = _any_of(r"gloo::", r"nccl[A-Z]", r"P?MPI_", r"opal_|ompi_")
_SYSTEM_LIBRARIES = _any_of(
    r"(?:lib(?:c|m|dl|rt|pthread|stdc\+\+|c\+\+|c\+\+abi|gcc_s|unwind)|ld|linux-vdso)[-.].*", r"\[vdso\]"
)


@lru_cache(maxsize=65_536)
def glue_kind(frame: Frame) -> str | None:
    """The machinery that this frame belongs to, or None if it is worth a line of its own."""
    if frame.kind == "python":
        # In an editable install the hook lies outside site-packages, like the user's code.
        if _HOOK_FILES.search(frame.file or ""):
            return HOOK
        return None if frame.user else _python_glue(frame.file or "", frame.function or "")
    name = short_function(frame.function or "")
    library = base_name(frame.library or "")
    by_name = (kind for kind, pattern in _NATIVE_NAMES.items() if pattern.match(name))
    by_library = (kind for kind, pattern in _NATIVE_LIBRARIES.items() if pattern.fullmatch(library))
    return next(by_name, None) or next(by_library, None)


def _python_glue(file: str, qualified_name: str) -> str | None:
    function = qualified_name.rpartition(".")[2]
    return next((kind for kind, files, names in _PYTHON_GLUE if names.fullmatch(function) and files.search(file)), None)


def in_system_library(frame: Frame) -> bool:
    """In the C library, the C++ runtime or the loader."""
    return bool(_SYSTEM_LIBRARIES.fullmatch(base_name(frame.library or "")))


def in_transport(frame: Frame) -> bool:
    """Inside MPI, gloo, NCCL, OpenMP or a device's driver."""
    return frame.kind == "native" and bool(
        _TRANSPORT_LIBRARIES.match(base_name(frame.library or ""))
        or _TRANSPORT_NAMES.match(short_function(frame.function or ""))
    )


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
    """The innermost frame that a person would name as the site. In a stripped library its function is None."""
    outward = iter(frames)
    site = next(filter(is_telling, outward), None)
    caller = next(outward, None) if site and site.function is None else None
    # MindSpore's logger throws through a handler in another library.
    if caller and "mindspore::LogWriter::" in (caller.function or ""):
        return telling_frame(outward) or site
    return site
