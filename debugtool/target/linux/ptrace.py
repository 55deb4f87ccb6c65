"""Stopping an untraced process for a moment, to read its registers.

PTRACE_SEIZE sends no signal and writes no breakpoint, so if dbgrun dies here the kernel lets the process go.
"""

import atexit
import ctypes
import os
import signal
import struct
import threading
import time
from collections.abc import Iterator
from concurrent.futures import Future
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, field
from weakref import WeakValueDictionary

from debugtool.messages import say
from debugtool.target.linux import procfs
from debugtool.target.linux.arch import HOST, Registers
from debugtool.target.linux.permissions import explain_refusal, has_own_seccomp_filter
from debugtool.target.linux.resumption import Transfer, begun_anew, is_ignored, restarted, result_in
from debugtool.target.linux.sleepers import sleeper

_DETACH, _SYSCALL, _SEIZE, _INTERRUPT = 17, 24, 0x4206, 0x4207
_GETSIGINFO, _GETREGSET, _SETREGSET = 0x4202, 0x4204, 0x4205
_NT_PRSTATUS, _NT_ARM_TLS = 1, 0x401
# With this option, a stop at a system call has a code of its own, and leaves no SIGTRAP behind if dbgrun dies.
_TRACESYSGOOD = 1
_EVENT_STOP, _SYSCALL_STOP = 128, signal.SIGTRAP | 0x80
_STOP_WAIT = 0.5
# A transfer that takes longer than this is finished in the background.
_TRANSFER_WAIT = 1.0
_SHORTEST_POLL, _LONGEST_POLL = 0.0002, 0.02

_libc = ctypes.CDLL(None, use_errno=True)
_libc.ptrace.argtypes = [ctypes.c_long, ctypes.c_long, ctypes.c_void_p, ctypes.c_void_p]
_unfinished: dict[threading.Thread, "_Pause"] = {}


def _ptrace(request: int, tid: int, address: object = None, data: object = None) -> None:
    """Raises ProcessLookupError also for a thread that has not stopped yet."""
    if _libc.ptrace(request, tid, address, data) == -1:
        number = ctypes.get_errno()
        raise OSError(number, os.strerror(number))


def _exchange_registers(request: int, tid: int, kind: int, words: list[int]) -> list[int]:
    values = (ctypes.c_uint64 * len(words))(*words)
    _ptrace(request, tid, kind, (ctypes.c_size_t * 2)(ctypes.addressof(values), ctypes.sizeof(values)))
    return list(values)


def _registers(tid: int) -> Registers:
    values = _exchange_registers(_GETREGSET, tid, _NT_PRSTATUS, [0] * len(HOST.prstatus))
    registers = dict(zip(HOST.prstatus, values, strict=True))
    if HOST.thread_pointer not in registers:
        registers[HOST.thread_pointer] = _exchange_registers(_GETREGSET, tid, _NT_ARM_TLS, [0])[0]
    return registers


def _set_registers(tid: int, registers: Registers) -> None:
    _exchange_registers(_SETREGSET, tid, _NT_PRSTATUS, [registers[name] for name in HOST.prstatus])


def _why_stopped(tid: int) -> tuple[int, bool]:
    """Returns the signal that the thread was about to get, or 0, and whether it is at a system call."""
    info = ctypes.create_string_buffer(128)
    _ptrace(_GETSIGINFO, tid, None, info)
    number, _, code = struct.unpack_from("iii", info.raw)
    is_at_call = (number, code) == (signal.SIGTRAP, _SYSCALL_STOP)
    return 0 if is_at_call or code >> 8 == _EVENT_STOP else number, is_at_call


def _state(pid: int, tid: int) -> str:
    with suppress(OSError):
        return procfs.stat(pid, tid).state
    return "X"


def _has_exited(pid: int, tid: int) -> bool:
    return _state(pid, tid) in "ZX"


class _Pause:
    """All its methods belong on one thread. There is no waitpid here: it would take the exit status of a child of
    dbgrun, and it cannot time out on state D."""

    def __init__(self, pid: int, is_doomed: bool) -> None:
        self.pid = pid
        # Whatever a stop does to a process that is about to die, or that is stopped already, does not count.
        self._is_careful = not is_doomed and procfs.stat(pid).state != "T"
        self._is_sandboxed = has_own_seccomp_filter(pid)
        self._seized: list[int] = []
        self._transfers: dict[int, Transfer] = {}
        # Those of the transfers whose thread is inside a call that dbgrun has made it make.
        self._in_call: set[int] = set()
        self.must_give_up = False
        # A thread that has not stopped cannot be detached from. Only the end of the thread that seized it lets it go.
        self.has_own_thread = True

    def stop(self) -> dict[int, Registers]:
        found, waiting = {}, []
        for tid in procfs.thread_ids(self.pid):
            asleep = sleeper(self.pid, tid) if self._is_careful else None
            is_left_asleep = asleep and (asleep.is_in_transfer or asleep.would_lose_its_deadline)
            is_left_asleep = is_left_asleep or (asleep and self._is_sandboxed and asleep.would_go_on_by_another_call)
            # One that is left asleep is seized too: while any thread is traced, a signal that is ignored can wake it.
            may_stay_seized = self.has_own_thread or not (is_left_asleep or _state(self.pid, tid) == "D")
            if may_stay_seized and self._seize(tid) and not is_left_asleep:
                _libc.ptrace(_INTERRUPT, tid, None, None)
                waiting.append(tid)
            elif asleep:
                found[tid] = asleep.registers
        deadline = time.monotonic() + _STOP_WAIT
        while waiting and time.monotonic() < deadline:
            for tid in list(waiting):
                try:
                    found[tid] = _registers(tid)
                    waiting.remove(tid)
                    self._restart_call(tid, found[tid])  # at once, since dbgrun may be killed
                except ProcessLookupError:
                    if tid in waiting and _has_exited(self.pid, tid):
                        waiting.remove(tid)
            time.sleep(0.0005 if waiting else 0)
        return found

    def _seize(self, tid: int) -> bool:
        try:
            _ptrace(_SEIZE, tid, None, _TRACESYSGOOD)
        except ProcessLookupError:
            return False
        except OSError as error:
            if self._seized or procfs.stat(self.pid, tid).state == "Z":
                return False
            raise explain_refusal(self.pid, error) from error
        self._seized.append(tid)
        return True

    def _restart_call(self, tid: int, registers: Registers) -> None:
        again = restarted(registers) if self._is_careful else None
        # A careful pause stops a sandboxed thread in a timed wait only if that has just begun, so no time is lost.
        if again := again or (begun_anew(registers) if self._is_sandboxed else None):
            _set_registers(tid, again)

    def release(self) -> None:
        """Returns once no transfer is left. The kernel lets go of threads that never stopped when this one ends."""
        delay = _SHORTEST_POLL
        while True:
            for tid in list(self._seized):
                try:
                    self._go_on(tid)
                    delay = _SHORTEST_POLL
                except OSError:
                    if _has_exited(self.pid, tid):
                        self._seized.remove(tid)
                        self._transfers.pop(tid, None)
                    elif tid in self._transfers and self.must_give_up:
                        _libc.ptrace(_INTERRUPT, tid, None, None)
            if not (self._transfers if self.has_own_thread else self._seized):
                return
            time.sleep(delay := min(2 * delay, _LONGEST_POLL))

    def _go_on(self, tid: int) -> None:
        """Takes a stopped thread one step on: into or out of a call for the rest of its transfer, or out of ptrace."""
        number, is_at_call = _why_stopped(tid)
        # Only a careful pause restarts calls and has transfers.
        registers = _registers(tid) if self._is_careful else {}
        transfer = self._transfers.get(tid)
        if transfer is None and self._is_careful:
            self._restart_call(tid, registers)
            transfer = Transfer.cut_short(self.pid, registers)
        if transfer and is_at_call and tid not in self._in_call:
            self._in_call.add(tid)
            _ptrace(_SYSCALL, tid)
            return
        if transfer and is_at_call:
            self._in_call.remove(tid)
            transfer.add(result_in(registers))
        # A signal of the job's own ends the transfer where it stands, as it would have without dbgrun.
        if transfer and not (transfer.is_over or self.must_give_up or (number and not is_ignored(self.pid, number))):
            self._transfers[tid] = transfer
            _set_registers(tid, transfer.at_next_call())
            _ptrace(_SYSCALL, tid)
            return
        if transfer:
            _set_registers(tid, transfer.at_return())
        _ptrace(_DETACH, tid, None, number)
        self._seized.remove(tid)
        self._transfers.pop(tid, None)


def _hold(pause: _Pause, result: "Future[dict[int, Registers]]", done: threading.Event) -> None:
    try:
        result.set_result(pause.stop())
        done.wait()
    except Exception as error:
        result.set_exception(error)
    finally:
        pause.release()
        _unfinished.pop(threading.current_thread(), None)


@dataclass(eq=False, repr=False)
class _SharedPause:
    """A thread can have one tracer, so those of dbgrun's threads that want a process stopped at once share a pause."""

    lock: threading.Lock = field(default_factory=threading.Lock)
    held: ExitStack = field(default_factory=ExitStack)
    registers: dict[int, Registers] = field(default_factory=dict)
    users: int = 0


_shared: WeakValueDictionary[int, _SharedPause] = WeakValueDictionary()
_shared_lock = threading.Lock()


@contextmanager
def paused(pid: int, *, is_doomed: bool = False) -> Iterator[dict[int, Registers]]:
    """Yields the registers of each thread that stopped. The threads run on when the last such block ends.

    A thread that a stop would harm sleeps on, and has only its stack pointer and program counter here.
    """
    with _shared_lock:
        shared = _shared.setdefault(pid, _SharedPause())
    with ExitStack() as own:
        with shared.lock:
            if shared.users:
                registers, is_shared = shared.registers, True
            else:
                registers, is_shared = own.enter_context(_paused_anew(pid, is_doomed))
                if is_shared:
                    shared.registers, shared.held = registers, own.pop_all()
            if is_shared:
                shared.users += 1
                own.callback(_leave, shared)
        yield dict(registers)


def _leave(shared: _SharedPause) -> None:
    with shared.lock:
        shared.users -= 1
        if not shared.users:
            shared.held.close()


@contextmanager
def _paused_anew(pid: int, is_doomed: bool) -> Iterator[tuple[dict[int, Registers], bool]]:
    """Yields the registers, and whether another thread than the caller's can end the pause."""
    pause, done = _Pause(pid, is_doomed), threading.Event()
    result: Future[dict[int, Registers]] = Future()
    holder = threading.Thread(target=_hold, args=(pause, result, done), daemon=True)
    _unfinished[holder] = pause
    try:
        holder.start()
    except RuntimeError:  # the limit on processes is reached
        del _unfinished[holder]
        pause.has_own_thread = False
    if not pause.has_own_thread:
        try:
            yield pause.stop(), False
        finally:
            pause.release()
        return
    try:
        yield result.result(), True
    finally:
        done.set()
        holder.join(_TRANSFER_WAIT)


@atexit.register
def finish_transfers() -> None:
    """Waits for the transfers that a pause has cut into. Were dbgrun to end first, they would return a wrong count."""
    for holder, pause in list(_unfinished.items()):
        holder.join(_TRANSFER_WAIT)
        if holder.is_alive():
            say(f"waiting for a write or send of pid {pause.pid} to end; Ctrl-C has it return a short count now")
            before = {number: signal.signal(number, _give_up) for number in (signal.SIGINT, signal.SIGTERM)}
            holder.join()
            for number, handler in before.items():
                with suppress(TypeError):
                    signal.signal(number, handler)


def _give_up(*_: object) -> None:
    for pause in list(_unfinished.values()):
        pause.must_give_up = True
