"""Letting a thread go on after a ptrace stop as if it had never been stopped.

The kernel takes a stop for a signal. Most system calls are then restarted unseen, but some fail with EINTR, and a
transfer that is half done returns its short count. A tracer sees that result before the thread does, and can undo it.
Only x86-64 keeps the number and the arguments of such a call in the registers.

If dbgrun is killed while it has a transfer finished in this way, the call returns the count of its last part.
"""

import errno
import os
import signal
import socket
from contextlib import suppress
from typing import NamedTuple

from debugtool.target.linux import procfs
from debugtool.target.linux.arch import HOST, X86_64, Registers

_READ, _WRITE, _CLOSE, _WRITEV, _SENDFILE, _GETRANDOM = 0, 1, 3, 20, 40, 318
_SENDTO, _RECVFROM, _SENDMSG, _RECVMSG = 44, 45, 46, 47
# The registers for a buffer's address and size, where they are not the usual two. sendfile keeps its place itself.
_BUFFER_REGISTERS = {_SENDFILE: (None, "r10"), _GETRANDOM: ("rdi", "rsi")}
# A read of these is short only if it was interrupted.
_ENDLESS_FILES = ("/dev/urandom", "/dev/random", "/dev/zero")
_WORD = 2**64
_NO_CALL = _WORD - 1
# With this result the kernel makes the call again, unless a signal handler runs, which then sees EINTR as usual.
_RESTART_UNLESS_HANDLED = 514
# With this one it has a timed wait go on through restart_syscall.
_RESTART_BY_ANOTHER_CALL = 516
_SYSCALL_SIZE = 2
_MOST_PARTS = 1024
# The kernel moves no more than this in one call, so such a count is short with or without a stop.
_LARGEST_TRANSFER = 0x7FFFF000
_IGNORED_BY_DEFAULT = (signal.SIGCHLD, signal.SIGWINCH, signal.SIGURG, signal.SIGCONT)
# The results of a call that was woken before it had moved anything.
_WOKEN = (-errno.EINTR, -512, -513, -_RESTART_UNLESS_HANDLED, -_RESTART_BY_ANOTHER_CALL)


def result_in(registers: Registers) -> int:
    return registers["rax"] - (_WORD if registers["rax"] >= _WORD // 2 else 0)


def restarted(registers: Registers) -> Registers | None:
    """Returns the registers with which a call that the stop made fail is made again, if this is one."""
    # `close` has closed the descriptor even when it fails.
    if HOST is not X86_64 or registers["orig_rax"] in (_NO_CALL, _CLOSE) or result_in(registers) != -errno.EINTR:
        return None
    return registers | {"rax": _WORD - _RESTART_UNLESS_HANDLED}


def begun_anew(registers: Registers) -> Registers | None:
    """Returns the registers with which a timed wait starts over, if it would have gone on through restart_syscall.

    A seccomp allow-list may lack that call.
    """
    if HOST is not X86_64 or registers["orig_rax"] == _NO_CALL or result_in(registers) != -_RESTART_BY_ANOTHER_CALL:
        return None
    return registers | {"rax": _WORD - _RESTART_UNLESS_HANDLED}


def is_ignored(pid: int, number: int) -> bool:
    """Returns whether the kernel would have dropped this signal, had the process not been traced."""
    has_handler = procfs.signal_in(pid, "SigCgt", number)
    return procfs.signal_in(pid, "SigIgn", number) or (number in _IGNORED_BY_DEFAULT and not has_handler)


class _Buffer(NamedTuple):
    address: int
    size: int


class Transfer:
    """A blocking write, send or receive that a stop has cut short. The thread itself makes calls for the rest."""

    def __init__(self, registers: Registers, call: Registers, buffers: list[_Buffer]) -> None:
        """`call` has the number and the arguments that stay the same in each of those calls."""
        self._registers, self._call, self._buffers = registers, call, buffers
        self._done = result_in(registers)
        self._has_failed = False

    @classmethod
    def cut_short(cls, pid: int, registers: Registers) -> "Transfer | None":
        """Returns the transfer that the stop has cut short, if any. Never raises."""
        with suppress(OSError, KeyError):
            if HOST is X86_64 and 0 < result_in(registers) < _LARGEST_TRANSFER and (parts := _parts(pid, registers)):
                transfer = cls(registers, *parts)
                return transfer if not transfer.is_over and _blocks(pid, registers) else None
        return None

    @property
    def is_over(self) -> bool:
        return self._has_failed or self._done >= sum(buffer.size for buffer in self._buffers)

    def at_return(self) -> Registers:
        """Returns the registers with which the job's own call returns all that has been moved so far."""
        return self._registers | {"rax": self._done}

    def at_next_call(self) -> Registers:
        skipped, buffers = self._done, iter(self._buffers)
        while skipped >= (buffer := next(buffers)).size:
            skipped -= buffer.size
        address, size = _BUFFER_REGISTERS.get(self._call["rax"], ("rsi", "rdx"))
        rest = {size: buffer.size - skipped} | ({address: buffer.address + skipped} if address else {})
        again = {"rip": self._registers["rip"] - _SYSCALL_SIZE, "orig_rax": _NO_CALL}
        return self._registers | self._call | rest | again

    def add(self, result: int) -> None:
        """An error is left for the job's next call to meet, as the kernel does after part of a transfer."""
        self._done += max(result, 0)
        self._has_failed = result <= 0 and result not in _WOKEN


def _blocks(pid: int, registers: Registers) -> bool:
    if registers["orig_rax"] == _GETRANDOM:
        return True
    return not int(procfs.fields(pid, f"fdinfo/{registers['rdi'] % 2**32}")["flags"], 8) & os.O_NONBLOCK


def _parts(pid: int, registers: Registers) -> tuple[Registers, list[_Buffer]] | None:
    """Returns the call that moves one buffer and all the buffers, if this call does not return before it is done."""
    number, second, third = registers["orig_rax"], registers["rsi"], registers["rdx"]
    flags = (third if number in (_SENDMSG, _RECVMSG) else registers["r10"]) % 2**32
    is_endless = number == _READ and os.readlink(f"/proc/{pid}/fd/{registers['rdi'] % 2**32}") in _ENDLESS_FILES
    if is_endless or number in (_WRITE, _SENDFILE, _GETRANDOM):
        address, size = _BUFFER_REGISTERS.get(number, ("rsi", "rdx"))
        return {"rax": number}, [_Buffer(registers[address] if address else 0, registers[size])]
    if number == _WRITEV:
        return {"rax": _WRITE}, _vector(pid, second, third)
    sends = number in (_SENDTO, _SENDMSG)
    waits_for_all = number in (_RECVFROM, _RECVMSG) and flags & socket.MSG_WAITALL and not flags & socket.MSG_PEEK
    if not (sends or waits_for_all) or flags & socket.MSG_DONTWAIT:
        return None
    # A datagram that is shorter than the buffer is whole.
    if waits_for_all and not _is_stream(pid, registers["rdi"] % 2**32):
        return None
    call = {"rax": _SENDTO if sends else _RECVFROM, "r10": flags | socket.MSG_NOSIGNAL * sends, "r8": 0, "r9": 0}
    if number in (_SENDTO, _RECVFROM):
        return call, [_Buffer(second, third)]
    with procfs.Memory(pid) as memory:
        return call, _vector(pid, *memory.words(second + 16, 2))


def _vector(pid: int, address: int, count: int) -> list[_Buffer]:
    with procfs.Memory(pid) as memory:
        words = memory.words(address, 2 * min(count % 2**32, _MOST_PARTS))
    return [*map(_Buffer, words[::2], words[1::2])]


def _is_stream(pid: int, descriptor: int) -> bool:
    link = f"/proc/{pid}/fd/{descriptor}"
    protocol = os.getxattr(link, "system.sockprotoname").rstrip(b"\0")
    if protocol != b"UNIX":
        return protocol in (b"TCP", b"TCPv6", b"UNIX-STREAM")
    # Before Linux 5.15, Unix sockets of every type had this name.
    inode = os.readlink(link).removeprefix("socket:[").removesuffix("]")
    rows = map(str.split, procfs.read(pid, "net/unix").splitlines())
    return any(row[6] == inode and int(row[4], 16) == socket.SOCK_STREAM for row in rows)
