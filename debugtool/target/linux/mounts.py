"""A process's mounts, and the space that is left on them. Nothing here raises, or waits long for a stalled mount."""

import os
import select
import subprocess
import sys
import threading
from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import cache, partial
from typing import NamedTuple, TypeVar

from debugtool.bounded import bounded
from debugtool.lazy_regex import lazy_regex
from debugtool.target.linux import own_children, procfs

_SHARED_BETWEEN_HOSTS = lazy_regex(r"nfs4?|cifs|smb3|lustre|gpfs|beegfs|ceph|wekafs|panfs|9p|virtiofs|fuse\..+")
# The kernel answers for these from its own counters, with no server and no device to wait for.
_LOCAL = lazy_regex(r"tmpfs|devtmpfs|hugetlbfs|overlay|ext[234]|xfs|btrfs|f2fs|zfs|vfat")
_ESCAPE = lazy_regex(r"\\([0-7]{3})")
_PATIENCE, _PATIENCE_FOR_A_FILE = 1.0, 5.0
_PRINT_STATVFS = "import os, sys; print(*os.statvfs(sys.argv[1]))"

T = TypeVar("T")


class MountEntry(NamedTuple):
    point: str
    # The type of its file system, such as `ext4` or `fuse.sshfs`.
    type: str
    # A device, or a server's export.
    source: str
    is_read_only: bool

    @property
    def is_local(self) -> bool:
        return bool(_LOCAL.fullmatch(self.type))

    @property
    def is_shared_between_hosts(self) -> bool:
        return bool(_SHARED_BETWEEN_HOSTS.fullmatch(self.type))

    @property
    def has_a_server(self) -> bool:
        """Returns whether another machine or a process answers this mount's calls, so that even a `stat` can block for
        ever.
        """
        return self.is_shared_between_hosts or self.type in ("fuse", "fuseblk", "autofs")


class FileSystemSpace(NamedTuple):
    """In bytes. `free` leaves out the blocks that are kept for root. Some file systems count no inodes, and give 0."""

    size: int
    free: int
    inodes: int
    free_inodes: int


def mounts_of(pid: int) -> list[MountEntry]:
    """Returns the mounts that this process sees, each after those that it covers."""
    with suppress(OSError, ValueError):
        rows = (line.split(" ") for line in procfs.read(pid, "mounts").split("\n")[:-1])
        return [
            MountEntry(_unescaped(point), kind, _unescaped(source), "ro" in options.split(","))
            for source, point, kind, options, *_ in rows
        ]
    return []


def _unescaped(text: str) -> str:
    return _ESCAPE.sub(lambda match: chr(int(match[1], 8)), text)


def mount_with(path: str, mounts: Iterable[MountEntry]) -> MountEntry | None:
    """Returns the mount that has this absolute path. No file is looked at, so symbolic links are not followed."""
    above = [mount for mount in mounts if f"{path}/".startswith(mount.point.rstrip("/") + "/")]
    return max(reversed(above), key=lambda mount: len(mount.point), default=None)


def is_on_a_server(path: str) -> bool:
    with suppress(OSError):
        return _own_mounts().with_server(path) is not None
    return False


def exists(path: str) -> bool:
    """For a file of the job's. Returns False where its server does not answer."""
    return unless_stalled(path, partial(os.path.exists, path), False)


def status_of(path: str) -> os.stat_result | None:
    """For a file of the job's. Returns None where it is missing or its server does not answer."""
    return unless_stalled(path, partial(os.stat, path), None)


def unless_stalled(path: str, work: Callable[[], T], otherwise: T) -> T:
    """Returns what `work` does with a file of the job's, or `otherwise` if that fails or its server does not answer."""
    try:
        mount = _own_mounts().with_server(path)
        return bounded(work, place=mount.point, patience=_PATIENCE_FOR_A_FILE) if mount else work()
    except (OSError, ValueError):
        return otherwise


class _OwnMounts:
    """dbgrun's own. They are read again only when the kernel tells of a change."""

    def __init__(self) -> None:
        self._lock, self._changes = threading.Lock(), select.poll()
        self._changes.register(os.open("/proc/self/mounts", os.O_RDONLY), select.POLLPRI)
        self._served = self._read()

    @staticmethod
    def _read() -> list[MountEntry]:
        return [mount for mount in mounts_of(os.getpid()) if mount.has_a_server]

    def with_server(self, path: str) -> MountEntry | None:
        with self._lock:
            if self._changes.poll(0):
                self._served = self._read()
        return mount_with(path, self._served)


_own_mounts = cache(_OwnMounts)


def free_space(pid: int, mount: MountEntry) -> FileSystemSpace | None:
    """Returns None if that mount of the process has no size, cannot be read, or does not answer within a second."""
    path = f"/proc/{pid}/root{mount.point}"
    with suppress(OSError, ValueError):
        read = partial(os.statvfs if mount.is_local else _statvfs_in_child, path)
        numbers = bounded(read, place=mount.point, patience=2 * _PATIENCE)
        if numbers.f_blocks:
            unit = numbers.f_frsize
            return FileSystemSpace(numbers.f_blocks * unit, numbers.f_bavail * unit, numbers.f_files, numbers.f_favail)
    return None


def _statvfs_in_child(path: str) -> os.statvfs_result:
    """Returns the result of `statvfs`, called in a child process.

    Not even SIGKILL ends a wait for a FUSE server that has taken the request, so a thread could outlast dbgrun.
    """
    command, nothing = [sys.executable, "-I", "-S", "-c", _PRINT_STATVFS, path], subprocess.DEVNULL
    child = subprocess.Popen(command, stdin=nothing, stdout=subprocess.PIPE, stderr=nothing, cwd="/")
    own_children.claim(child.pid)
    assert child.stdout
    with child.stdout:
        if not select.select([child.stdout], [], [], _PATIENCE)[0]:
            child.kill()
            raise TimeoutError(path)
        numbers = tuple(map(int, child.stdout.read().split()))
    if child.wait() or not numbers:
        raise OSError(f"cannot read {path}")
    return os.statvfs_result(numbers)
