"""What a sleeping thread's system call tells: its files, its time-out, and whom it waits for."""

import errno
import os
import re
import select
import struct
import time
from contextlib import suppress
from typing import NamedTuple

from debugtool.lazy_regex import lazy_regex
from debugtool.target.linux import procfs
from debugtool.target.linux.arch import HOST, Registers
from debugtool.target.linux.descriptors import Channel, channels
from debugtool.target.linux.open_files import file_lock_holder

_READS = {"read", "readv", "pread", "recvfrom", "recvmsg", "recvmmsg", "accept", "accept4"}
_WRITES = {"write", "writev", "pwrite", "sendto", "sendmsg", "sendfile", "fsync"}
_FUTEX_WAIT, _FUTEX_WAIT_BITSET, _FUTEX_PRIVATE, _FUTEX_REALTIME = 0, 9, 128, 256
_ALL_BITS = 0xFFFFFFFF
_MOST_DESCRIPTORS = 256
_CONTENDED_MUTEX = 2
_TIMER_ABSTIME = 1
_INTERRUPTED = (-4, -512, -513, -514, -516)  # EINTR, and the kernel's own ERESTART codes
_ARGUMENTS = ("rdi", "rsi", "rdx", "r10", "r8", "r9")
_SYSCALL, _LOADS_NUMBER, _CODE_BEFORE = b"\x0f\x05", lazy_regex(rb"\xb8(.[\0\1])\0\0", re.DOTALL), 48
STANDARD_INPUT = "standard input"
# In place of a system call, for the threads of a process that a signal has stopped.
STOPPED = "stopped"


class Syscall(NamedTuple):
    name: str
    file: str | None = None
    seconds_left: float | None = None
    blocked_by: int | None = None
    lock_holder: int | None = None
    # The word that a futex waits on, and the pthread that owns the RLock behind it.
    futex: int | None = None
    owner: int | None = None
    # The children whose end it waits for.
    children: tuple[int, ...] = ()
    # Each descriptor that it waits on, with whether it waits to write.
    descriptors: tuple[tuple[int, bool], ...] = ()
    channels: tuple[Channel, ...] = ()


def current_syscall(pid: int, tid: int, tids: list[int], memory: procfs.Memory) -> Syscall | None:
    try:
        number, *words = procfs.read(pid, f"task/{tid}/syscall").split()
        name = HOST.syscalls[int(number)]
    except (OSError, ValueError, KeyError):
        return None
    return _describe(pid, name, [int(word, 16) for word in words], tids, memory)


def interrupted_syscall(pid: int, saved: Registers, tids: list[int], memory: procfs.Memory) -> Syscall | None:
    """Returns the call that a signal has broken off, from the registers that were saved for its handler on x86-64."""
    if "rax" not in saved:
        return None
    arguments, pc = [saved[register] for register in _ARGUMENTS], saved[HOST.pc]
    name = None
    if memory.read(pc, 2) == _SYSCALL:  # it is to be made again
        name = HOST.syscalls.get(saved["rax"])
    elif saved["rax"] - 2**64 == -errno.EINTR and (code := memory.read(pc - _CODE_BEFORE, _CODE_BEFORE)).endswith(
        _SYSCALL
    ):
        # The result has taken the place of the call's number, which libc loads just before. Its newest versions do not.
        numbers = _LOADS_NUMBER.findall(code)
        name = HOST.syscalls.get(int.from_bytes(numbers[-1], "little")) if numbers else None
    return _describe(pid, name, arguments, tids, memory) if name else None


def _describe(pid: int, name: str, arguments: list[int], tids: list[int], memory: procfs.Memory) -> Syscall:
    if name == "restart_syscall":
        name = _restarted(arguments)
    if name == "futex":
        return _futex(arguments, tids, memory)
    if name in ("flock", "fcntl"):
        holder = file_lock_holder(f"/proc/{pid}/fd/{arguments[0]}")
        return Syscall(name, file=_file(pid, arguments[0]), lock_holder=holder)
    if name in _READS | _WRITES:
        return Syscall(name, file=_file(pid, arguments[0]), descriptors=((arguments[0], name in _WRITES),))
    if name in ("wait4", "waitid"):
        children, named = procfs.children(pid), arguments[name == "waitid"] & _ALL_BITS
        return Syscall(name, children=(named,) if named in children else tuple(children))
    # Python 3.10 and older sleep by selecting on nothing.
    if name in ("select", "pselect") and arguments[0] == 0:
        return Syscall("nanosleep", seconds_left=_time_out(name, arguments, memory))
    file = _file(pid, 0) if name in ("select", "pselect") and arguments[0] == 1 else None
    return Syscall(name, file, _time_out(name, arguments, memory), descriptors=_polled(pid, name, arguments, memory))


def syscall_in_core(registers: Registers, tids: list[int], memory: procfs.Memory) -> Syscall | None:
    """Returns the system call that a core's thread was in.

    The registers tell the call and whom it waits for, but not its files, nor how much of a time-out was left.
    """
    name = HOST.syscalls.get(registers.get("orig_rax", -1))  # only x86-64 keeps the call's number in a core
    # A call that slept was broken off, to be made again or to fail.
    if name is None or registers["rax"] - 2**64 not in _INTERRUPTED:
        return None
    arguments = [registers[register] for register in _ARGUMENTS]
    name = _restarted(arguments) if name == "restart_syscall" else name
    if name == "futex":
        return _futex(arguments, tids, memory)._replace(seconds_left=None)
    if name in ("select", "pselect") and arguments[0] == 0:
        return Syscall("nanosleep")
    return Syscall(name, STANDARD_INPUT if name in _READS and arguments[0] == 0 else None)


def with_channels(pid: int, syscall: Syscall) -> Syscall:
    return syscall._replace(channels=tuple(channels(pid, syscall.descriptors)))


def _restarted(arguments: list[int]) -> str:
    """Returns the name of the call behind `restart_syscall`.

    A timed wait that a tracer interrupted goes on under another number, with its arguments still in place.
    """
    first, second, third = arguments[:3]
    if second == _FUTEX_WAIT | _FUTEX_PRIVATE or (
        second & 0x7F == _FUTEX_WAIT_BITSET and arguments[5] & _ALL_BITS == _ALL_BITS
    ):
        return "futex"
    if first < 16 and third > _ALL_BITS and third >> 32 != _ALL_BITS:
        return "clock_nanosleep"
    return "nanosleep" if first and not 0 < second <= 0xFFFF else "poll"


def _polled(pid: int, name: str, arguments: list[int], memory: procfs.Memory) -> tuple[tuple[int, bool], ...]:
    watched: list[tuple[int, int]] = []
    if name in ("poll", "ppoll"):
        data = memory.read(arguments[0], 8 * min(arguments[1], _MOST_DESCRIPTORS))
        watched += struct.iter_unpack("<ih2x", data[: len(data) // 8 * 8])
    elif name in ("select", "pselect"):
        count = min(arguments[0], 1024)
        for address, events in ((arguments[1], select.POLLIN), (arguments[2], select.POLLOUT)):
            bits = int.from_bytes(memory.read(address, (count + 7) // 8), "little") if address else 0
            watched += ((descriptor, events) for descriptor in range(count) if bits >> descriptor & 1)
    elif name in ("epoll_wait", "epoll_pwait", "epoll_pwait2"):
        with suppress(OSError):
            rows = re.findall(r"^tfd: *(\d+) events: *(\w+)", procfs.read(pid, f"fdinfo/{arguments[0]}"), re.MULTILINE)
            watched += ((int(descriptor), int(events, 16)) for descriptor, events in rows)
    return tuple((descriptor, not events & select.POLLIN) for descriptor, events in watched[:_MOST_DESCRIPTORS])


def _file(pid: int, descriptor: int) -> str | None:
    with suppress(OSError):
        target = os.readlink(f"/proc/{pid}/fd/{descriptor}")
        return STANDARD_INPUT if descriptor == 0 else procfs.printable(target)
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
    elif deadline and operation & 0x7F == _FUTEX_WAIT:
        left = _timespec(memory, deadline)
    return Syscall("futex", seconds_left=left, blocked_by=blocked_by, futex=address)


def _time_out(name: str, arguments: list[int], memory: procfs.Memory) -> float | None:
    if name == "clock_nanosleep":
        absolute = arguments[1] & _TIMER_ABSTIME and arguments[0] in (time.CLOCK_REALTIME, time.CLOCK_MONOTONIC)
        return _timespec(memory, arguments[2]) - (time.clock_gettime(arguments[0]) if absolute else 0)
    position = {"nanosleep": 0, "ppoll": 2, "sigtimedwait": 2, "epoll_pwait2": 3, "select": 4, "pselect": 4}.get(name)
    if position is not None and arguments[position]:
        return _timespec(memory, arguments[position])
    if name in ("poll", "epoll_wait", "epoll_pwait"):
        milliseconds = arguments[2 if name == "poll" else 3] & 0xFFFFFFFF
        return milliseconds / 1000 if milliseconds < 2**31 else None
    return None


def _timespec(memory: procfs.Memory, address: int) -> float:
    seconds, nanoseconds = memory.words(address, 2)
    return seconds + nanoseconds / 1e9
