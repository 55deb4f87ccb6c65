"""torch's Flight Recorder: turning it on, and answering dbgrun's requests for its entries.

That of torchcomms is read only from its dump files.
"""

from __future__ import annotations

import _signal  # type: ignore[import-not-found]
import _socket
import _thread
import os
import sys

from . import link

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

_SIZES = ("TORCH_NCCL_TRACE_BUFFER_SIZE", "TORCH_FR_BUFFER_SIZE")
_ON_BY_DEFAULT_SINCE = (2, 10)
_DUMPS = ("_dump_fr_trace", "_dump_nccl_trace", "_dump_xccl_trace")
# From torch 2.15 on, each backend has a recorder under its own name, which need not be the name that the job asked for.
_BACKENDS = ("gloo", "nccl2", "nccl-lazy", "xccl2")
# Calling a private C++ function whose result has changed its type would crash the job. The mangled name does not tell.
_NATIVE_DUMPS_TESTED_WITH = ((2, 11), (2, 13), (2, 15), (2, 16))
# For each recorder: its library, and the functions that dump it without the GIL, the best first.
_NATIVE_DUMPS = (
    ("libtorch_cpu.so", ("18dump_fr_trace_json{}Ebb",)),
    ("libtorch_cuda.so", ("20dump_nccl_trace_json{}Ebb", "15dump_nccl_trace{}Ebbb")),
    ("libtorch_hip.so", ("20dump_nccl_trace_json{}Ebb", "15dump_nccl_trace{}Ebbb")),
)
# The mark that each ABI of std::string leaves in such a name, and that string's destructor.
_ABIS = (("B5cxx11", "_ZNSt7__cxx1112basic_stringIcSt11char_traitsIcESaIcEED1Ev"), ("", "_ZNSsD1Ev"))
# It takes the backend's name. The releases that have it are built only for the newer ABI.
_NATIVE_DUMP_BY_BACKEND = "_ZN4c10d18dump_fr_trace_jsonEbbRKNSt7__cxx1112basic_stringIcSt11char_traitsIcESaIcEEE"
_WORDS_OF_DUMP = 4
_MOST_FRAMES = 64
# Of the entries that are over, only the newest keep their frames.
_RECENT_ENTRIES = 256
# For how many seconds a rank waits for the thread that serves the dumps.
_LONGEST_START = 2.0


def _release() -> tuple[int, ...]:
    return tuple(int(part) for part in sys.modules["torch"].__version__.split(".")[:2])


def turn_on() -> None:
    """Not through os.environ, so that the job's own code sees no difference, and can still choose otherwise."""
    torch = sys.modules["torch"]
    has_recorder = hasattr(getattr(torch._C, "_distributed_c10d", None), "_dump_nccl_trace")
    if has_recorder and _release() < _ON_BY_DEFAULT_SINCE and not any(name in os.environ for name in _SIZES):
        os.putenv(_SIZES[0], "2000")


def _without_lazy_imports(dump: Callable[[], bytes]) -> bytes:
    """Returns the result of `dump`, with torch's lazy imports turned off for this thread.

    To name frames, torch looks at `torch._inductor`, and would take seconds to import that into the job.
    """
    namespace, own_thread = vars(sys.modules["torch"]), _thread.get_native_id()
    import_lazily = namespace.get("__getattr__")
    if import_lazily is None:
        return dump()

    def import_for_the_job_only(name: str) -> Any:
        if _thread.get_native_id() == own_thread:
            raise AttributeError(name)
        return import_lazily(name)

    namespace["__getattr__"] = import_for_the_job_only
    try:
        return dump()
    finally:
        namespace["__getattr__"] = import_lazily


def _backends() -> list[str]:
    """Returns the names under which a recorder may be kept. A group's configuration reads `cpu:gloo,cuda:nccl`."""
    world = sys.modules["torch.distributed.distributed_c10d"]._world
    configurations = list(getattr(world, "pg_backend_config", {}).values())
    configured = [part.rpartition(":")[2] for text in configurations for part in text.split(",")]
    return list(dict.fromkeys([*_BACKENDS, *configured]))


def _python_dumps() -> list[Callable[[], bytes]]:
    """Returns a function for each recorder, which pickles it."""
    from functools import partial

    native = sys.modules["torch"]._C._distributed_c10d
    dumps = {name: getattr(native, name) for name in _DUMPS if hasattr(native, name)}
    # pybind11 gives a function's parameters only in its docstring.
    if _DUMPS[0] in dumps and "backend:" in (dumps[_DUMPS[0]].__doc__ or ""):
        by_backend = dumps.pop(_DUMPS[0])
        dumps.update({name: partial(by_backend, backend=name) for name in _backends()})
    return list(dumps.values())


def _is_telling(frame: dict[str, Any]) -> bool:
    """Returns whether a frame is worth keeping: one outside torch, or `batch_isend_irecv`.

    Newer backends record the parts of a batch as if they were separate, so only their caller tells.
    """
    return "/torch/" not in frame["filename"] or frame["name"] == "batch_isend_irecv"


def _dumps_with_lines() -> list[bytes]:
    import json
    import pickle

    world = sys.modules["torch.distributed.distributed_c10d"]._world
    # A group that this rank is not in is listed as a number.
    named = ((getattr(group, "group_name", None), ranks) for group, ranks in list(world.pg_group_ranks.items()))
    groups = {str(name): {"ranks": list(ranks)} for name, ranks in named if name}
    dumps = []
    for make in _python_dumps():
        dump = pickle.loads(_without_lazy_imports(make))
        entries, status = dump.get("entries", []), dump.get("pg_status", {})
        for age, entry in enumerate(reversed(entries)):
            is_over = entry.get("retired") and ("gloo:" in entry["profiling_name"] or entry["state"] == "completed")
            frames = () if is_over and age >= _RECENT_ENTRIES else entry.get("frames", ())
            entry["frames"] = [frame for frame in frames if _is_telling(frame)][:_MOST_FRAMES]
        dumps.append(json.dumps({"entries": entries, "pg_config": groups, "pg_status": status}).encode())
    return dumps


def _addresses(library: str, *symbols: str) -> list[int]:
    """Returns the symbols' addresses if the library is loaded and has them all, and otherwise nothing."""
    import ctypes

    try:
        loaded = ctypes.CDLL(library, os.RTLD_NOLOAD)
        return [ctypes.cast(loaded[symbol], ctypes.c_void_p).value or 0 for symbol in symbols]
    except (OSError, AttributeError):
        return []


def _native_dump(library: str, names: tuple[str, ...]) -> list[int]:
    """Returns the words of a `struct dump` of the recorder's, or nothing."""
    for name in names:
        for is_old, (mark, destructor) in enumerate(_ABIS):
            if addresses := _addresses(library, f"_ZN4c10d{name.format(mark)}", destructor):
                return [*addresses, is_old, 0]
    return []


def _way_to_wait(connection: Any, before_waiting: Callable[[], None]) -> Callable[[], bytes]:
    """Returns a function that waits for dbgrun's next request.

    The recorder library, if loaded, answers `!` itself, and only other requests come back to Python.
    """
    if not link.has_recorder or _release() not in _NATIVE_DUMPS_TESTED_WITH:
        before_waiting()
        return lambda: connection.recv(1)
    import ctypes

    class String(ctypes.Structure):
        _fields_ = (("data", ctypes.c_char_p), ("size", ctypes.c_size_t), ("rest", ctypes.c_size_t * 2))

    serve = ctypes.CDLL(None).dbgrun_serve_dumps
    unnamed = [word for library, names in _NATIVE_DUMPS for word in _native_dump(library, names)]
    by_backend = _addresses("libtorch_cpu.so", _NATIVE_DUMP_BY_BACKEND, _ABIS[0][1])

    def wait() -> bytes:
        names = [String(name, len(name)) for name in map(str.encode, _backends() if by_backend else ())]
        words = unnamed + [word for name in names for word in (*by_backend, 0, ctypes.addressof(name))]
        dumps = (ctypes.c_size_t * len(words))(*words)
        before_waiting()
        return bytes([serve(connection.fileno(), dumps, ctypes.c_size_t(len(words) // _WORDS_OF_DUMP))]).strip(b"\0")

    return wait


def _answer(request: bytes) -> bytes:
    try:
        dumps = _dumps_with_lines() if request == b"?" else []
    except Exception:
        dumps = []  # as after a fault on the device
    return b"".join(len(dump).to_bytes(8, sys.byteorder) + dump for dump in [*dumps, b""])


def start_serving() -> None:
    """The recorder can be read only from inside, and the main thread may never run Python again.

    It may not even give up the GIL again, which the new thread needs in order to reach its wait.
    """
    starting = _thread.allocate_lock()
    starting.acquire()
    _thread.start_new_thread(_serve, (lambda: starting.release() if starting.locked() else None,))
    starting.acquire(timeout=_LONGEST_START)


def _serve(let_caller_go: Callable[[], None]) -> None:
    try:
        _signal.pthread_sigmask(_signal.SIG_BLOCK, _signal.valid_signals())
        connection = link.connect()
        try:
            connection.settimeout(None)
            next_request = _way_to_wait(connection, let_caller_go)
            link.send(connection, {"event": "recorder", "tid": _thread.get_native_id()})
            while request := next_request():
                connection.sendall(_answer(request), _socket.MSG_NOSIGNAL)
        finally:
            connection.close()
    except Exception:
        let_caller_go()  # the report goes without the recorder
