"""Reading a process that must not be stopped.

A stop makes a half-done write return early, and programs that write without a buffer never send the rest.
"""

import select
import socket
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from debugtool.linux import procfs
from debugtool.linux.arch import HOST, Registers

NOTE = "it was not stopped, since that would have cut a write short; its native stacks may end early"


def _sleeping_threads(pid: int) -> Iterator[tuple[int, str | None, list[int]]]:
    """Each with its system call, and that call's six arguments followed by the stack pointer and program counter."""
    with suppress(OSError):
        for tid in procfs.thread_ids(pid):
            with suppress(OSError, ValueError):
                number, *words = procfs.read(pid, f"task/{tid}/syscall").split()
                yield tid, HOST.syscalls.get(int(number)), [int(word, 16) for word in words]


class Transfers:
    """The kernel names the system call only of a thread that sleeps, and a write wakes whenever there is room."""

    def __init__(self, pid: int) -> None:
        self._pid = pid
        # For the threads last found in a write: how many they had finished before it.
        self._writers: dict[int, str] = {}

    def is_under_way(self) -> bool:
        """Never raises."""
        asleep = {tid: name for tid, name, words in _sleeping_threads(self._pid) if _can_end_early(name, words)}
        writers = {tid: count for tid, count in self._writers.items() if self._writes_finished(tid) == count}
        for tid, name in asleep.items():
            # Sends are not counted.
            if name in ("write", "writev") and (count := self._writes_finished(tid)):
                writers[tid] = count
        self._writers = writers
        return bool(asleep or writers)

    def _writes_finished(self, tid: int) -> str | None:
        with suppress(OSError):
            return procfs.fields(self._pid, f"task/{tid}/io").get("syscw")
        return None


def _can_end_early(name: str | None, words: list[int]) -> bool:
    return (
        name in ("writev", "sendmsg")
        or (name in ("write", "sendto") and words[2] > select.PIPE_BUF)
        or (name == "recvfrom" and bool(words[3] & socket.MSG_WAITALL))
    )


@contextmanager
def left_running(pid: int) -> Iterator[dict[int, Registers]]:
    """In place of a pause: the two registers that the kernel tells of each thread that sleeps."""
    yield {tid: {HOST.sp: words[-2], HOST.pc: words[-1]} for tid, _, words in _sleeping_threads(pid)}
