"""Stopping an untraced process for a moment, to read its registers.

PTRACE_SEIZE sends no signal and writes no breakpoint, so if dbgrun dies here the kernel undoes everything.
"""

import ctypes
import os
import struct
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager

from debugtool.errors import CaptureError
from debugtool.lean.future import Future
from debugtool.linux import procfs
from debugtool.linux.arch import HOST, Registers
from debugtool.linux.permissions import explain_refusal

_DETACH, _GETSIGINFO, _GETREGSET, _SEIZE, _INTERRUPT = 17, 0x4202, 0x4204, 0x4206, 0x4207
_NT_PRSTATUS, _NT_ARM_TLS = 1, 0x401
_EVENT_STOP = 128
_STOP_WAIT = 0.5

_libc = ctypes.CDLL(None, use_errno=True)
_libc.ptrace.argtypes = [ctypes.c_long, ctypes.c_long, ctypes.c_void_p, ctypes.c_void_p]


def _ptrace(request: int, tid: int, address: object = None, data: object = None) -> None:
    if _libc.ptrace(request, tid, address, data) == -1:
        number = ctypes.get_errno()
        raise OSError(number, os.strerror(number))


def _register_set(tid: int, kind: int, count: int) -> list[int]:
    values = (ctypes.c_uint64 * count)()
    _ptrace(_GETREGSET, tid, kind, (ctypes.c_size_t * 2)(ctypes.addressof(values), ctypes.sizeof(values)))
    return list(values)


def _registers(tid: int) -> Registers:
    registers = dict(zip(HOST.prstatus, _register_set(tid, _NT_PRSTATUS, len(HOST.prstatus)), strict=True))
    if HOST.thread_pointer not in registers:
        registers[HOST.thread_pointer] = _register_set(tid, _NT_ARM_TLS, 1)[0]
    return registers


def _release(tid: int) -> None:
    """Detach, handing back the signal if the thread stopped for one of its own."""
    try:
        info = ctypes.create_string_buffer(128)
        _ptrace(_GETSIGINFO, tid, None, info)
        number, _, code = struct.unpack_from("iii", info.raw)
        _ptrace(_DETACH, tid, None, 0 if code >> 8 == _EVENT_STOP else number)
    except OSError:
        pass  # it has ended or never stopped; the kernel detaches it when the tracing thread ends


def _seize(pid: int) -> list[int]:
    seized: list[int] = []
    for tid in procfs.thread_ids(pid):
        try:
            _ptrace(_SEIZE, tid)
        except ProcessLookupError:
            continue
        except OSError as error:
            if seized or procfs.stat(pid, tid).state == "Z":
                continue
            raise CaptureError(explain_refusal(pid, error)) from error
        seized.append(tid)
    return seized


def _hold(pid: int, result: "Future[dict[int, Registers]]", done: threading.Event) -> None:
    seized: list[int] = []
    try:
        seized = _seize(pid)
        stopped: dict[int, Registers] = {}
        waiting = list(seized)
        for tid in seized:
            _libc.ptrace(_INTERRUPT, tid, None, None)
        deadline = time.monotonic() + _STOP_WAIT
        # No waitpid: it would take the exit status of a child of dbgrun, and it cannot time out on state D.
        while waiting and time.monotonic() < deadline:
            for tid in list(waiting):
                try:
                    stopped[tid] = _registers(tid)
                    waiting.remove(tid)
                except ProcessLookupError:
                    if _has_exited(pid, tid):
                        waiting.remove(tid)
            time.sleep(0.0005 if waiting else 0)
        result.set_result(stopped)
        done.wait()
    except Exception as error:
        result.set_exception(error)
    finally:
        for tid in seized:
            _release(tid)


def _has_exited(pid: int, tid: int) -> bool:
    try:
        return procfs.stat(pid, tid).state in "ZX"
    except OSError:
        return True


@contextmanager
def paused(pid: int) -> Iterator[dict[int, Registers]]:
    """The registers of each thread that stopped. The threads run on when the block ends."""
    result: Future[dict[int, Registers]] = Future()
    done = threading.Event()
    # A thread in state D cannot be detached from. Only the end of the thread that seized it lets it go.
    holder = threading.Thread(target=_hold, args=(pid, result, done), daemon=True)
    holder.start()
    try:
        yield result.result()
    finally:
        done.set()
        holder.join()
