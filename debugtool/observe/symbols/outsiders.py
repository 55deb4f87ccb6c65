"""Who is at the other end of a thread's lock, pipe or socket, where that is none of the captured processes."""

import os
from collections.abc import Collection, Iterable
from contextlib import suppress
from functools import cache
from typing import Literal, NamedTuple

from debugtool.lazy_regex import lazy_regex
from debugtool.model import Outsider
from debugtool.observe.capture.snapshot import Snapshot
from debugtool.target.linux import procfs
from debugtool.target.linux.descriptors import Channel, End, channels
from debugtool.target.linux.open_files import OpenFiles, is_shared_between_hosts, open_files_of, shared_mappings_of

_NO_FILE = lazy_regex(r"pipe:|socket:|anon_inode:\[(eventfd|eventpoll|signalfd|pidfd)")
_PIDFD = lazy_regex(r"anon_inode:\[pidfd|pidfd:")
_TERMINAL = lazy_regex(r"/dev/(tty|pts/|ptmx|console)")


class NativeWatch(NamedTuple):
    """What the threads of a process's native libraries wait on."""

    channels: list[Channel]
    # One of them also has a timer, as for its next attempt to connect.
    has_timer: bool


def watched_by_native_threads(snapshot: Snapshot) -> NativeWatch:
    natives = [each.syscall for each in snapshot.threads if each.syscall and not snapshot.python_thread(each)]
    watched = channels(snapshot.pid, [descriptor for syscall in natives for descriptor in syscall.descriptors])
    return NativeWatch(watched, any(each.descriptors and each.seconds_left is not None for each in natives))


class Outsiders:
    """Finds the processes outside the job that its threads wait for.

    `pids` are the job's captured processes, and `ends` the ends of pipes and sockets that those hold.
    """

    def __init__(self, pids: Collection[int], ends: Collection[End | None]) -> None:
        self._pids, self._ends, self._open_files = pids, ends, OpenFiles(pids)
        # A process can have thousands of threads that ask.
        self._shared_mappings = cache(shared_mappings_of)

    def across(self, channels: Iterable[Channel]) -> Outsider | None:
        """Returns the outsider at the far end of one of these channels.

        A thread sleeps on a pipe only while its other end is open, so somebody has it, even if nobody is found.
        """
        for channel in (each for each in channels if not each.listens):
            end = channel.far_end
            pids = self._open_files.with_end(end) if end else []
            others = [pid for pid in pids if pid != os.getpid()]
            if others or not (pids or end in self._ends):
                return _outsider("pipe" if end and end.inode.startswith("pipe") else "socket", others, channel.address)
        return None

    def behind_files(self, pid: int, tid: int, descriptors: Iterable[int]) -> Outsider | None:
        """Returns the outsider behind the descriptors that a thread waits on.

        Pipes, sockets and what threads wake each other with are left out.
        """
        files, descriptors = open_files_of(pid), list(descriptors)
        if awaited := [other for each in descriptors if (other := self._behind_pidfd(pid, each, files.get(each, "")))]:
            return _outsider("process", awaited)
        path = next((files[each] for each in descriptors if not _NO_FILE.match(files.get(each, "pipe:"))), None)
        if path is None or _TERMINAL.match(path):
            return Outsider("terminal") if path else None
        # To ask the file system what kind of file it is would block where that is what the thread waits for.
        with suppress(OSError):
            if "pipe" in procfs.read(pid, f"task/{tid}/wchan") and (pids := self._open_files.with_file(path)):
                # dbgrun has the job's standard input open too, and never writes to it.
                return _outsider("pipe", [each for each in pids if each != os.getpid()])
        return Outsider("file")

    def _behind_pidfd(self, pid: int, descriptor: int, file: str) -> int | None:
        """Returns the process that the descriptor stands for, unless that is the job's or the waiter's own child."""
        with suppress(OSError, KeyError):
            if _PIDFD.match(file):
                other = int(procfs.fields(pid, f"fdinfo/{descriptor}")["Pid"])
                return None if other in self._pids or procfs.stat(other).parent == pid else other
        return None

    def behind_library(self, watch: NativeWatch, *, on_eventfd: bool) -> Outsider | None:
        """Returns the outsider behind the channels that a process's native threads wait on.

        A caller that waits `on_eventfd` may be a server that has no client yet, or a client whose server is not up yet.
        """
        sockets = (each for each in watch.channels if each.address or (each.far_end and "socket" in each.far_end.inode))
        if connections := list(sockets):
            return self.across(connections)
        is_open = watch.has_timer or any(each.listens for each in watch.channels)
        return Outsider("socket") if on_eventfd and is_open else None

    def sharing_memory(self, pid: int, address: int | None = None) -> Outsider | None:
        """Returns an outsider that can write to the process's memory at this address, or anywhere if none is given."""
        writable = (each for each in self._shared_mappings(pid) if "w" in each.permissions)
        shared = [each for each in writable if address is None or each.start <= address < each.end]
        pids = [other for each in shared for other in self._open_files.with_mapping(each) if other != os.getpid()]
        return _outsider("memory", pids) if pids or (address and any(map(_has_a_name, shared))) else None

    def behind_mapped_files(self, pid: int) -> Outsider | None:
        """Returns an unknown outsider if the process maps a file that has a name, by which anybody can write to it."""
        return Outsider("memory") if any(map(_has_a_name, self._shared_mappings(pid))) else None

    def among_lock_holders(self, holders: Collection[int]) -> Outsider | None:
        """Returns the outsider among the holders of a kernel lock.

        The kernel does not list a holder in another container or host.
        """
        others = [pid for pid in holders if pid not in self._pids]
        return _outsider("lock", others) if others or not holders else None

    def behind_lock_file(self, pid: int, path: str) -> Outsider | None:
        """Returns the outsider that holds a lock which is only a file's existence.

        The holder keeps the file open, and nobody keeps a stale one.
        """
        pids = self._open_files.with_file(os.path.realpath(path))
        return _outsider("lock", pids) if pids or is_shared_between_hosts(pid, os.path.realpath(path)) else None


def _has_a_name(mapping: procfs.Mapping) -> bool:
    """Returns whether another program could open what is mapped. Python's pools give their semaphores random names."""
    if not mapping.path.startswith("/dev/shm/sem."):
        return not mapping.path.endswith(" (deleted)")
    # libc makes a semaphore under a temporary name, which is the one that its mapping shows.
    with suppress(OSError), os.scandir("/dev/shm") as entries:
        names = [each.name for each in entries if str(each.inode()) == mapping.file_id[1]]
        return any(not name.startswith(("sem.mp-", "sem.loky-")) for name in names)
    return False


def _outsider(
    through: Literal["lock", "pipe", "socket", "memory", "process"], pids: list[int], address: str | None = None
) -> Outsider:
    for pid in pids:
        with suppress(OSError):
            return Outsider(through, pid, procfs.printable(procfs.stat(pid).name), address)
    return Outsider(through, address=address)
