"""What a sleeping thread's system call tells: the file, the time-out, the thread that it waits for."""

import os
import time
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from debugtool.capture import procfs
from debugtool.capture.arch import HOST

_ON_A_DESCRIPTOR = {"read", "readv", "pread", "write", "writev", "pwrite", "recvfrom", "recvmsg", "fsync"}
_FUTEX_WAIT, _FUTEX_WAIT_BITSET, _FUTEX_REALTIME = 0, 9, 256
_CONTENDED_MUTEX = 2
_TIMER_ABSTIME = 1
STANDARD_INPUT = "standard input"
# In place of a system call, for the threads of a process that a signal has stopped.
STOPPED = "stopped"


class Syscall(NamedTuple):
    name: str
    file: str | None = None
    seconds_left: float | None = None
    blocked_by: int | None = None
    lock_holder: int | None = None


def current_syscall(pid: int, tid: int, tids: list[int], memory: procfs.Memory) -> Syscall | None:
    try:
        number, *words = procfs.read(pid, f"task/{tid}/syscall").split()
        name = HOST.syscalls[int(number)]
    except (OSError, ValueError, KeyError):
        return None
    arguments = [int(word, 16) for word in words]
    # A timed wait that a tracer interrupted goes on under another number, with its arguments still in place.
    if name == "restart_syscall" and arguments[1] & 0x7F == _FUTEX_WAIT_BITSET and arguments[0] > 0xFFFF:
        name = "futex"
    if name == "futex":
        return _futex(arguments, tids, memory)
    if name in ("flock", "fcntl"):
        return Syscall(name, file=_file(pid, arguments[0]), lock_holder=_lock_holder(pid, arguments[0]))
    if name in _ON_A_DESCRIPTOR:
        return Syscall(name, file=_file(pid, arguments[0]))
    # Python 3.10 and older sleep by selecting on nothing.
    if name in ("select", "pselect") and arguments[0] == 0:
        return Syscall("nanosleep", seconds_left=_time_out(name, arguments, memory))
    if name in ("select", "pselect") and arguments[0] == 1:
        return Syscall(name, file=_file(pid, 0))
    return Syscall(name, seconds_left=_time_out(name, arguments, memory))


def _file(pid: int, descriptor: int) -> str | None:
    with suppress(OSError):
        target = os.readlink(f"/proc/{pid}/fd/{descriptor}")
        return STANDARD_INPUT if descriptor == 0 else procfs.printable(target)
    return None


def _lock_holder(pid: int, descriptor: int) -> int | None:
    """The one other process that the kernel lists with a lock on that file."""
    with suppress(OSError, ValueError):
        file = os.stat(f"/proc/{pid}/fd/{descriptor}")
        name = f"{os.major(file.st_dev):02x}:{os.minor(file.st_dev):02x}:{file.st_ino}"
        rows = map(str.split, Path("/proc/locks").read_text().splitlines())
        # Rows of waiters have one more column, an arrow.
        (holder,) = {int(row[4]) for row in rows if row[5:6] == [name]} - {pid}
        return holder if holder > 0 else None
    return None


def _futex(arguments: list[int], tids: list[int], memory: procfs.Memory) -> Syscall:
    address, operation, value, deadline = arguments[:4]
    blocked_by = None
    if value in tids and value > _CONTENDED_MUTEX:
        blocked_by = value  # pthread_join waits for the kernel to clear the word that holds the thread's id
    elif operation & 0x7F == _FUTEX_WAIT and value == _CONTENDED_MUTEX:
        owner = memory.word(address + 8) & 0xFFFFFFFF
        blocked_by = owner if owner in tids else None
    left = None
    if deadline and operation & 0x7F == _FUTEX_WAIT_BITSET:
        clock = time.CLOCK_REALTIME if operation & _FUTEX_REALTIME else time.CLOCK_MONOTONIC
        left = _timespec(memory, deadline) - time.clock_gettime(clock)
    return Syscall("futex", seconds_left=left, blocked_by=blocked_by)


def _time_out(name: str, arguments: list[int], memory: procfs.Memory) -> float | None:
    if name == "clock_nanosleep":
        absolute = arguments[1] & _TIMER_ABSTIME and arguments[0] in (time.CLOCK_REALTIME, time.CLOCK_MONOTONIC)
        return _timespec(memory, arguments[2]) - (time.clock_gettime(arguments[0]) if absolute else 0)
    if name in ("select", "pselect") and arguments[4]:
        return _timespec(memory, arguments[4])
    if name in ("poll", "epoll_wait", "epoll_pwait"):
        milliseconds = arguments[2 if name == "poll" else 3] & 0xFFFFFFFF
        return milliseconds / 1000 if milliseconds < 2**31 else None
    return None


def _timespec(memory: procfs.Memory, address: int) -> float:
    seconds, nanoseconds = memory.words(address, 2)
    return seconds + nanoseconds / 1e9
