"""What the tasks of one job share: small files in their common folder.

Nothing is locked. A file has one writer, or is created exclusively, which is atomic on NFS 3 and later. Readers list
folders and open files, since NFS answers a bare `stat` from its cache.

A mounted object store may lack that exclusive creation, and atomic renaming.
"""

import os
import platform
import re
import shutil
import time
from contextlib import suppress
from pathlib import Path
from typing import TypeVar

import msgspec

from debugtool.bounded import bounded
from debugtool.errors import DbgrunError
from debugtool.lazy_regex import lazy_regex
from debugtool.model import store

# The section with a `Registration` for each task. Folders that killed jobs left behind have it under this name.
REGISTERED = "seats"
_MOST_BYTES = 16 << 20
_PART = lazy_regex(r"part\.(?P<job>[\w-]+)\.(?P<task>\d+)\..*json")

T = TypeVar("T")


class Registration(msgspec.Struct):
    """A task that has joined."""

    host: str
    pid: int
    # If the host falls silent, these tell which connections of the others lead to it.
    addresses: list[str] = []


def names_in(folder: Path) -> list[str]:
    with suppress(OSError):
        return [name for name in bounded(lambda: os.listdir(folder)) if not name.startswith(".")]
    return []


def parts_in(folder: Path) -> dict[str, list[tuple[int, str]]]:
    """Returns, for each job that has used the folder, its tasks' numbers with the file names of their stored runs."""
    jobs: dict[str, list[tuple[int, str]]] = {}
    for match in filter(None, map(_PART.fullmatch, names_in(folder))):
        jobs.setdefault(match["job"], []).append((int(match["task"]), match[0]))
    return {job: sorted(parts) for job, parts in jobs.items()}


def _create(file: Path, data: bytes) -> bool:
    try:
        descriptor = os.open(file, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600)
    except FileExistsError:
        return False
    try:
        with open(descriptor, "wb") as stream:
            stream.write(data)
    except OSError:
        file.unlink()  # or the others would wait for a task that does not know that it has won
        raise
    return True


def _content(file: Path) -> bytes:
    with store.open_regular(file) as stream:
        return stream.read(_MOST_BYTES)


class SharedFolder:
    def __init__(self, folder: Path, job: str) -> None:
        self.folder, self.job = folder, job
        self.path = folder / f"tasks.{job}"

    def make(self) -> None:
        def make() -> None:
            self.folder.mkdir(parents=True, exist_ok=True)
            self.path.mkdir(mode=0o700, exist_ok=True)

        bounded(make)

    def part_file(self, task: int) -> Path:
        # The host keeps names apart when folders that were never shared are copied into one.
        host = re.sub(r"[^\w.-]", "_", platform.node())
        return self.folder / f"part.{self.job}.{task}.{host}.json"

    def parts(self) -> list[tuple[int, str]]:
        """Returns the tasks' numbers with the paths of their parts, as text, since thousands of `Path`s are slow."""
        folder = os.path.join(self.folder, "")
        return [(task, folder + name) for task, name in parts_in(self.folder).get(self.job, [])]

    def names(self, section: str) -> list[str]:
        return names_in(self.path / section)

    def tasks(self, section: str) -> set[int]:
        return {int(name) for name in self.names(section) if name.isdecimal()}

    def claim(self, section: str, name: str | int, content: object = None) -> bool:
        """Creates the file, and returns True for exactly one of the tasks that try."""
        return bounded(lambda: _create(self._new_file(section, name), msgspec.json.encode(content)))

    def release(self, section: str, name: str) -> bool:
        """Deletes the file, and returns True for exactly one of the tasks that try."""
        try:
            bounded((self.path / section / name).unlink)
        except FileNotFoundError:
            return False
        return True

    def write(self, section: str, name: str | int, content: object = None) -> None:
        bounded(lambda: store.write_private(self._new_file(section, name), msgspec.json.encode(content)))

    def _new_file(self, section: str, name: str | int) -> Path:
        (self.path / section).mkdir(mode=0o700, exist_ok=True)
        return self.path / section / str(name)

    def read(self, section: str, name: str | int, kind: type[T]) -> T | None:
        with suppress(OSError, DbgrunError, ValueError, RecursionError, msgspec.DecodeError):
            return msgspec.json.decode(bounded(lambda: _content(self.path / section / str(name))), type=kind)
        return None

    def clear(self, section: str, files: int) -> None:
        bounded(lambda: shutil.rmtree(self.path / section, ignore_errors=True), files)

    def touch(self) -> None:
        bounded(lambda: os.utime(self.path))

    def idle_for(self) -> float:
        """Returns the seconds since a task last touched the folder, on the file system's clock."""
        probe = self.folder / f".probe.{platform.node()}.{os.getpid()}"
        probe.touch()
        try:
            names_in(self.path)
            return probe.stat().st_mtime - self.path.stat().st_mtime
        finally:
            probe.unlink()

    @property
    def is_closed(self) -> bool:
        """Returns whether run.json is final. Some of the parts may then be gone."""
        return "closed" in self.names("state")

    def remove(self) -> None:
        self.write("state", "closed")
        for _, file in self.parts():
            Path(file).unlink(missing_ok=True)
        # A task that comes very late must find the shared folder whole or not at all.
        gone = self.folder / f".gone.{time.time_ns()}"
        with suppress(OSError):
            self.path.rename(gone)
        shutil.rmtree(gone, ignore_errors=True)
