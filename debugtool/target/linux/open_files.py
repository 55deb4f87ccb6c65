"""Which processes of this host have a file, pipe or socket open or locked. Nothing here raises."""

import os
import re
import stat
import time
from collections import defaultdict
from collections.abc import Collection, Iterator
from contextlib import suppress
from functools import cached_property
from itertools import islice
from typing import NamedTuple

from debugtool.lazy_regex import lazy_regex
from debugtool.target.linux import procfs
from debugtool.target.linux.descriptors import End
from debugtool.target.linux.mounts import mount_with, mounts_of

# A busy host has millions of open files, and a report is worth more than a name that is missing from it.
# This is processor time, since a host that is short of that must still get through a few hundred processes.
_LONGEST_SEARCH = 1.0
_SHARED_MAPPING = lazy_regex(r"\S+ ...s \S+ \S+ \d+ +/(?!dev/(?!shm/)|\[aio\]|.*/gconv-modules\.cache$)")
_LOCK_LINE = lazy_regex(r"^lock:.* (?:POSIX|FLOCK|OFDLCK) +\w+ +(READ|WRITE) +(-?\d+) ", re.MULTILINE)


class OpenFiles:
    """The open files of all processes but `ignored`, as far as this user may see them. Read once, at first use."""

    def __init__(self, ignored: Collection[int]) -> None:
        self._ignored = ignored

    def _pids_in_time(self) -> Iterator[int]:
        deadline = time.thread_time() + _LONGEST_SEARCH
        pids = {int(name) for name in os.listdir("/proc") if name.isdecimal()}.difference(self._ignored)
        # The newest come first: a shell that has started a reader often keeps a copy of its descriptor.
        return (pid for pid in sorted(pids, reverse=True) if time.thread_time() < deadline)

    @cached_property
    def _descriptors(self) -> dict[str, list[tuple[int, int]]]:
        found: dict[str, list[tuple[int, int]]] = defaultdict(list)
        for pid in self._pids_in_time():
            for descriptor, target in open_files_of(pid).items():
                found[target].append((pid, descriptor))
        return found

    @cached_property
    def _mappers(self) -> dict[tuple[str, str], list[int]]:
        found: dict[tuple[str, str], list[int]] = defaultdict(list)
        for pid in self._pids_in_time():
            for mapping in shared_mappings_of(pid):
                found[mapping.file_id].append(pid)
        return found

    def with_mapping(self, mapping: procfs.Mapping) -> list[int]:
        """Returns the processes that share this memory, or have its file open."""
        return [*self._mappers.get(mapping.file_id, ()), *self.with_file(mapping.path)]

    def with_file(self, path: str) -> list[int]:
        return [pid for pid, _ in self._descriptors.get(path, ())]

    def with_end(self, end: End) -> list[int]:
        pids = []
        for pid, descriptor in self._descriptors.get(end.inode, ()):
            with suppress(OSError):
                # The link's own permissions are the descriptor's access mode.
                if os.lstat(f"/proc/{pid}/fd/{descriptor}").st_mode & (stat.S_IWUSR if end.writes else stat.S_IRUSR):
                    pids.append(pid)
        return pids


def open_files_of(pid: int, most: int | None = None) -> dict[int, str]:
    """Returns what each of its descriptors leads to, or each of the `most` with the lowest numbers."""
    found = {}
    with suppress(OSError), os.scandir(f"/proc/{pid}/fd") as links:
        for link in islice(links, most):
            with suppress(OSError):
                found[int(link.name)] = os.readlink(link.path)
    return found


def shared_mappings_of(pid: int) -> list[procfs.Mapping]:
    """Returns its shared mappings of files and named shared memory. Devices and libc's own cache are left out."""
    with suppress(OSError):
        # A process that waits for storage may hold the lock on its mappings, and reading them would wait too.
        lines = procfs.read(pid, "maps").split("\n") if procfs.stat(pid).state != "D" else ()
        return [procfs.parse_mapping(line) for line in lines if _SHARED_MAPPING.match(line)]
    return []


class HeldLock(NamedTuple):
    path: str
    is_exclusive: bool
    # 0 for a process that has ended. None for an OFD lock, of which the kernel does not tell.
    taken_by: int | None


def locks_held_by(pid: int, most_descriptors: int) -> list[HeldLock]:
    """Returns one entry for each file that it has locked, also through a descriptor that it has inherited."""
    locks: dict[str, HeldLock] = {}
    for descriptor, path in open_files_of(pid, most_descriptors).items():
        with suppress(OSError):
            info = procfs.read(pid, f"fdinfo/{descriptor}") if path.startswith("/") else ""
            for access, taker in _LOCK_LINE.findall(info):
                if path not in locks or access == "WRITE":
                    locks[path] = HeldLock(path, access == "WRITE", None if taker == "-1" else int(taker))
    return list(locks.values())


def processes_with_locks() -> list[int]:
    """Returns the pids that the kernel lists as having taken a lock, the newest first."""
    with suppress(OSError):
        takers = re.findall(r"(?:READ|WRITE) +([1-9]\d*) ", procfs.read_file("/proc/locks"))
        return sorted(set(map(int, takers)), reverse=True)
    return []


def file_locks(path: str) -> dict[int, bool]:
    """Returns the pids that took a lock on that file, each with whether one is exclusive.

    An OFD lock has the pid -1.
    """
    locks: dict[int, bool] = defaultdict(bool)
    with suppress(OSError, ValueError):
        file = os.stat(path)
        name = f"{os.major(file.st_dev):02x}:{os.minor(file.st_dev):02x}:{file.st_ino}"
        for row in map(str.split, procfs.read_file("/proc/locks").splitlines()):
            if row[5:6] == [name]:  # rows of waiters have one more column, an arrow
                locks[int(row[4])] |= row[3] == "WRITE"
    return dict(locks)


def file_lock_holder(path: str) -> int | None:
    """Returns the one process that the kernel lists with a lock on that file."""
    holders = list(file_locks(path))
    return holders[0] if len(holders) == 1 and holders[0] > 0 else None


def is_shared_between_hosts(pid: int, path: str) -> bool:
    """Returns whether the path is on a network file system, for that process."""
    mount = mount_with(path, mounts_of(pid))
    return mount is not None and mount.is_shared_between_hosts
