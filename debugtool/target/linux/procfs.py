"""Reading /proc. A process can end at any moment, so every reader may raise OSError unless it says otherwise."""

import os
import struct
import time
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import partial
from typing import NamedTuple

_PAGE = os.sysconf("SC_PAGE_SIZE")
_TICKS = os.sysconf("SC_CLK_TCK")
_FORKED_WITHOUT_EXEC = 0x40
_AT_ENTRY = 9
_READ_SIZE = 1 << 16
_LIMIT_NAMES = {
    "Max open files": "RLIMIT_NOFILE",
    "Max processes": "RLIMIT_NPROC",
    "Max address space": "RLIMIT_AS",
    "Max data size": "RLIMIT_DATA",
    "Max stack size": "RLIMIT_STACK",
    "Max file size": "RLIMIT_FSIZE",
}
_LIMIT_NAME_WIDTH = 26


class Stat(NamedTuple):
    name: str
    state: str
    parent: int
    forked: bool
    cpu: float
    # Seconds after boot. With the pid, it tells a process from a later one that reuses the number.
    start: float
    resident: int
    wait_status: int
    has_terminal: bool
    # Where its first stack starts. 0 for a process that may not be read.
    stack: int
    # The size of its address space.
    reserved: int = 0


class Mapping(NamedTuple):
    start: int
    end: int
    permissions: str
    offset: int
    file_id: tuple[str, str]
    path: str


def read(pid: int, name: str) -> str:
    return read_file(f"/proc/{pid}/{name}")


def read_file(path: str | os.PathLike[str]) -> str:
    # Thousands of these are read in a run, and `open` takes twice as long.
    descriptor = os.open(path, os.O_RDONLY)
    try:
        return os.fsdecode(b"".join(iter(partial(os.read, descriptor, _READ_SIZE), b"")))
    finally:
        os.close(descriptor)


def printable(text: str) -> str:
    """Returns the text with undecodable bytes escaped.

    Paths and names may hold bytes that are not UTF-8, which JSON cannot store.
    """
    return text.encode(errors="backslashreplace").decode()


def stat(pid: int, tid: int | None = None) -> Stat:
    head, _, tail = read(pid, "stat" if tid is None else f"task/{tid}/stat").rpartition(") ")
    fields = tail.split()
    if not fields:
        raise ProcessLookupError(pid)
    return Stat(
        name=printable(head.partition("(")[2]),
        state=fields[0],
        parent=int(fields[1]),
        forked=bool(int(fields[6]) & _FORKED_WITHOUT_EXEC),
        cpu=(int(fields[11]) + int(fields[12])) / _TICKS,
        start=int(fields[19]) / _TICKS,
        resident=int(fields[21]) * _PAGE,
        wait_status=int(fields[49]),
        has_terminal=fields[4] != "0",
        stack=int(fields[25]),
        reserved=int(fields[20]),
    )


def start_time(pid: int) -> float:
    """Returns when the process started, on the wall clock."""
    return time.time() - time.clock_gettime(time.CLOCK_BOOTTIME) + stat(pid).start


def fields(pid: int, name: str) -> dict[str, str]:
    """Returns the values in a file of `key: value` lines, such as `status` or `io`."""
    pairs = (line.partition(":") for line in read(pid, name).split("\n"))
    return {key: value.strip() for key, _, value in pairs}


def host_memory() -> dict[str, int]:
    """Returns the sizes in /proc/meminfo, in bytes."""
    rows = (line.partition(":") for line in read_file("/proc/meminfo").splitlines())
    return {name: int(value.split()[0]) << 10 for name, _, value in rows}


def signal_in(pid: int, mask: str, number: int) -> bool:
    return bool(int(fields(pid, "status")[mask], 16) >> (number - 1) & 1)


def is_running(pid: int, start: float | None = None) -> bool:
    """Returns whether the process exists, is no zombie, and is the one that started at `start`. Never raises."""
    try:
        now = stat(pid)
        return start in (None, now.start) and (now.state not in "ZX" or len(thread_ids(pid)) > 1)
    except OSError:
        return False


def is_ending(pid: int) -> bool:
    """Returns whether the process is gone, or has given up its memory on the way out. Never raises."""
    try:
        return stat(pid).reserved == 0
    except OSError:
        return True


def is_in_other_pid_namespace(pid: int) -> bool:
    return len(fields(pid, "status").get("NSpid", "").split()) > 1


def thread_ids(pid: int) -> list[int]:
    return sorted(int(name) for name in os.listdir(f"/proc/{pid}/task"))


def command(pid: int) -> list[str]:
    return [printable(word) for word in read(pid, "cmdline").removesuffix("\0").split("\0")]


def initial_environment(pid: int) -> dict[str, str]:
    pairs = (entry.partition("=") for entry in read(pid, "environ").split("\0"))
    return {name: value for name, equals, value in pairs if name and equals}


def entry_point(pid: int) -> int:
    values: dict[int, int] = dict(struct.iter_unpack("<QQ", os.fsencode(read(pid, "auxv"))))
    return values.get(_AT_ENTRY, 0)


def output_files(pid: int, sizes: tuple[int, int] | None = None) -> dict[str, int]:
    """Returns the regular files behind its standard output and error, each with its present size or the one given."""
    files = {}
    for index, link in enumerate((f"/proc/{pid}/fd/1", f"/proc/{pid}/fd/2")):
        with suppress(OSError):
            if os.path.isfile(link):
                files[os.readlink(link)] = sizes[index] if sizes else os.path.getsize(link)
    return files


def children(pid: int, tid: int | None = None) -> list[int]:
    """Returns the children of one thread, or of all. Never raises."""
    found: list[int] = []
    with suppress(OSError):
        for thread in thread_ids(pid) if tid is None else [tid]:
            with suppress(OSError):
                found += map(int, read(pid, f"task/{thread}/children").split())
    return found


def with_descendants(pids: list[int]) -> list[int]:
    """Returns these pids and all their descendants, parents before their children. Never raises."""
    family = list(pids)
    for pid in family:
        family += children(pid)
    return list(dict.fromkeys(family))


def ancestors(pid: int) -> Iterator[int]:
    """Yields the pids of the process's ancestors, from the parent upwards. Never raises."""
    line, dead_ends = [pid], set()
    while line:
        parent = 0
        with suppress(OSError):
            parent = stat(line[-1]).parent
        if not parent:
            # It is the top, or has just ended, and then its child has a new parent.
            dead_ends.add(line.pop())
        elif parent in dead_ends:
            return
        else:
            line.append(parent)
            yield parent


def last_pid() -> int | None:
    """Returns the id that the newest process or thread got, if the kernel tells. Never raises."""
    with suppress(OSError, ValueError), open("/proc/sys/kernel/ns_last_pid", "rb", buffering=0) as file:
        return int(file.read(32))
    return None


def mappings(pid: int) -> list[Mapping]:
    return [parse_mapping(line) for line in read(pid, "maps").split("\n")[:-1]]


def code_lines(pid: int) -> list[str]:
    """Returns the lines of `maps` for executable memory."""
    return [line for line in read(pid, "maps").split("\n")[:-1] if " r-x" in line or " rwx" in line]


def parse_mapping(line: str) -> Mapping:
    span, permissions, offset, device, inode, *path = line.split(None, 5)
    start, end = span.split("-")
    return Mapping(int(start, 16), int(end, 16), permissions, int(offset, 16), (device, inode), "".join(path))


class Memory:
    """Another process's memory. What is not mapped reads as fewer bytes, or none."""

    def __init__(self, pid: int, *, writable: bool = False) -> None:
        self._descriptor = os.open(f"/proc/{pid}/mem", os.O_RDWR if writable else os.O_RDONLY)

    def __enter__(self) -> "Memory":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        os.close(self._descriptor)

    def read(self, address: int, size: int) -> bytes:
        try:
            return os.pread(self._descriptor, size, address)
        except (OSError, OverflowError):
            return b""

    def write(self, address: int, data: bytes) -> None:
        os.pwrite(self._descriptor, data, address)

    def word(self, address: int) -> int:
        return int.from_bytes(self.read(address, 8), "little")

    def words(self, address: int, count: int) -> tuple[int, ...]:
        return struct.unpack(f"<{count}Q", self.read(address, 8 * count).ljust(8 * count, b"\0"))

    def text(self, address: int, limit: int = 4096) -> str:
        return _text(self.read(address, limit))

    def texts(self, addresses: Iterable[int], limit: int) -> Iterator[str]:
        """Yields the C string at each address. They mostly lie side by side, so one read serves many."""
        start, block = 0, b""
        for address in addresses:
            if not start <= address <= start + len(block) - limit:
                start, block = address, self.read(address, _PAGE + limit)
            yield _text(block[address - start : address - start + limit])


def _text(data: bytes) -> str:
    return data.partition(b"\0")[0].decode(errors="backslashreplace")


class Rlimit(NamedTuple):
    soft: int
    # None where there is no limit.
    hard: int | None


def rlimits_of(pid: int) -> dict[str, Rlimit]:
    """Returns the limits that are set, by names such as `RLIMIT_NOFILE`. Unlike prlimit, /proc tells any user."""
    limits = {}
    for line in read(pid, "limits").splitlines():
        if name := _LIMIT_NAMES.get(line[:_LIMIT_NAME_WIDTH].rstrip()):
            soft, hard = line[_LIMIT_NAME_WIDTH:].split()[:2]
            if soft.isdecimal():
                limits[name] = Rlimit(int(soft), int(hard) if hard.isdecimal() else None)
    return limits
