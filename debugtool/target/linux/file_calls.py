"""The threads of a process that sleep in a call on a file, each with its path and mount. No such file is touched."""

import os
from collections.abc import Iterator
from contextlib import suppress
from functools import cached_property
from typing import NamedTuple

from debugtool.lazy_regex import lazy_regex
from debugtool.target.linux import procfs
from debugtool.target.linux.arch import HOST
from debugtool.target.linux.mounts import MountEntry, mount_with, mounts_of

PAGE_FAULT = "a page fault"
_NO_SYSCALL, _AT_WORKING_DIRECTORY = -1, 2**32 - 100
# A named pipe may lie on any mount, and has nothing to do with its server.
_ON_A_PIPE = lazy_regex(r"pipe|fifo|wait_for_partner")
_NO_STORAGE = lazy_regex(r"proc|sysfs|devtmpfs|devpts|tmpfs|ramfs|cgroup2?|debugfs|tracefs|mqueue|hugetlbfs")
_MOST_LINKS = 16


class FileCall(NamedTuple):
    tid: int
    name: str
    path: str | None
    mount: MountEntry
    kernel_function: str | None
    # How often the thread has left a processor. While that stays the same, it has not woken.
    switches: int


class FileCalls:
    def __init__(self, pid: int) -> None:
        self._pid = pid

    def __iter__(self) -> Iterator[FileCall]:
        """Yields the call of each thread that sleeps on a file. Never raises."""
        with suppress(OSError):
            for tid in procfs.thread_ids(self._pid):
                with suppress(OSError, ValueError, KeyError):
                    if call := self._of_thread(tid):
                        yield call

    @cached_property
    def _mounts(self) -> list[MountEntry]:
        return mounts_of(self._pid)

    def _of_thread(self, tid: int) -> FileCall | None:
        number, *words = procfs.read(self._pid, f"task/{tid}/syscall").split()
        if int(number) != _NO_SYSCALL and int(number) not in HOST.file_calls:
            return None
        state, function = procfs.stat(self._pid, tid).state, procfs.read(self._pid, f"task/{tid}/wchan")
        if state not in "DSI" or _ON_A_PIPE.search(function):
            return None
        name, path, mount = self._subject(int(number), [int(word, 16) for word in words])
        # A disk is waited for in state D. The clients of servers also sleep in states that a signal can end.
        if mount is None or _NO_STORAGE.fullmatch(mount.type) or not (state == "D" or mount.has_a_server):
            return None
        status = procfs.fields(self._pid, f"task/{tid}/status")
        switches = int(status["voluntary_ctxt_switches"]) + int(status["nonvoluntary_ctxt_switches"])
        return FileCall(tid, name, path, mount, None if function == "0" else function, switches)

    def _subject(self, number: int, arguments: list[int]) -> tuple[str, str | None, MountEntry | None]:
        """Returns the call's name, and the path and mount of its file."""
        if number == _NO_SYSCALL:
            return PAGE_FAULT, *self._mapped_file()
        name, form = HOST.file_calls[number]
        descriptor, path = arguments[0] % 2**32, "" if form == "fd" else self._text_at(arguments[form == "at"])
        start = self._open_file(descriptor) if form != "path" and descriptor != _AT_WORKING_DIRECTORY else None
        path = os.path.join(os.readlink(f"/proc/{self._pid}/cwd") if start is None else start, path)
        if not path.startswith("/"):
            return name, None, None
        path = self._without_links(path)
        return name, path, mount_with(path, self._mounts)

    def _open_file(self, descriptor: int) -> str:
        """Returns the file's path, which is empty for a pipe or socket, and for a detached mount."""
        mount_id = procfs.fields(self._pid, f"fdinfo/{descriptor}")["mnt_id"]
        is_in_tree = f"\n{mount_id} " in "\n" + procfs.read(self._pid, "mountinfo")
        return os.readlink(f"/proc/{self._pid}/fd/{descriptor}") if is_in_tree else ""

    def _text_at(self, address: int) -> str:
        with procfs.Memory(self._pid) as memory:
            return memory.text(address)

    def _without_links(self, path: str) -> str:
        """Returns the absolute path with its symbolic links followed, up to the first mount that has a server."""
        resolved, rest, links = "/", path.split("/"), 0
        while rest:
            candidate = os.path.normpath(os.path.join(resolved, rest.pop(0)))
            mount = mount_with(candidate, self._mounts)
            if links == _MOST_LINKS or (mount and mount.has_a_server):
                return os.path.normpath(os.path.join(candidate, *rest))
            try:
                target = os.readlink(f"/proc/{self._pid}/root{candidate}")
            except OSError:
                resolved = candidate
                continue
            resolved, rest, links = "/" if target.startswith("/") else resolved, target.split("/") + rest, links + 1
        return resolved

    def _mapped_file(self) -> tuple[str | None, MountEntry | None]:
        """Returns the path and mount behind a page fault.

        The kernel does not tell the address of a fault, so a file or a mount is named only if it is the only one.
        """
        paths = {mapping.path for mapping in procfs.mappings(self._pid) if mapping.path.startswith("/")}
        served = {path: mount for path in paths if (mount := mount_with(path, self._mounts)) and mount.has_a_server}
        if len(set(served.values())) != 1:
            return None, None
        path, mount = next(iter(served.items()))
        return path if len(served) == 1 else None, mount
