"""Who is at the other end of a thread's lock, pipe or socket, where that is none of the captured processes."""

import os
from collections.abc import Collection, Iterable
from contextlib import suppress
from functools import cache
from typing import Literal

from debugtool.lazy_regex import lazy_regex
from debugtool.model import Outsider
from debugtool.target.linux import procfs
from debugtool.target.linux.descriptors import Channel, End
from debugtool.target.linux.open_files import OpenFiles, is_shared_between_hosts, open_files_of, shared_mappings_of

_NO_FILE = lazy_regex(r"pipe:|socket:|anon_inode:\[(eventfd|eventpoll|signalfd|pidfd)")
_TERMINAL = lazy_regex(r"/dev/(tty|pts/|ptmx|console)")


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
        files = open_files_of(pid)
        path = next((files[each] for each in descriptors if not _NO_FILE.match(files.get(each, "pipe:"))), None)
        if path is None or _TERMINAL.match(path):
            return Outsider("terminal") if path else None
        # To ask the file system what kind of file it is would block where that is what the thread waits for.
        with suppress(OSError):
            if "pipe" in procfs.read(pid, f"task/{tid}/wchan") and (pids := self._open_files.with_file(path)):
                # dbgrun has the job's standard input open too, and never writes to it.
                return _outsider("pipe", [each for each in pids if each != os.getpid()])
        return Outsider("file")

    def behind_library(self, watched: list[Channel], *, may_serve: bool, may_retry: bool) -> Outsider | None:
        """Returns the outsider behind the channels that a process's native threads wait on.

        With `may_serve`, the process may be a server that has no client yet. With `may_retry`, it may be a client whose
        server is not up yet.
        """
        connections = [each for each in watched if each.address or (each.far_end and "socket" in each.far_end.inode)]
        if not connections and (may_retry or (may_serve and any(each.listens for each in watched))):
            return Outsider("socket")
        return self.across(connections)

    def sharing_memory(self, pid: int, address: int | None = None) -> Outsider | None:
        """Returns an outsider that can write to the process's memory at this address, or anywhere if none is given."""
        writable = (each for each in self._shared_mappings(pid) if "w" in each.permissions)
        shared = (each for each in writable if address is None or each.start <= address < each.end)
        pids = [other for each in shared for other in self._open_files.with_mapping(each) if other != os.getpid()]
        return _outsider("memory", pids) if pids else None

    def behind_mapped_files(self, pid: int) -> Outsider | None:
        """Returns an unknown outsider if the process maps a file that has a name, by which anybody can write to it."""
        is_named = any(not each.path.endswith(" (deleted)") for each in self._shared_mappings(pid))
        return Outsider("memory") if is_named else None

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


def _outsider(
    through: Literal["lock", "pipe", "socket", "memory"], pids: list[int], address: str | None = None
) -> Outsider:
    for pid in pids:
        with suppress(OSError):
            return Outsider(through, pid, procfs.printable(procfs.stat(pid).name), address)
    return Outsider(through, address=address)
