"""Files, lines, inlined frames and variables, from one gdb that reads each library's debug information once.

gdb gets a tiny core file in which every call of interest is the top frame of a thread of its own.
"""

import ast
import os
import re
import struct
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Literal, NamedTuple, TypeVar

from debugtool.lazy_regex import lazy_regex
from debugtool.observe.capture.heap import joined
from debugtool.observe.capture.snapshot import RawThread
from debugtool.observe.symbols.sources import SymbolSources
from debugtool.observe.symbols.unwind import NativeCall
from debugtool.target.binary.elf import PT_LOAD, ElfFile
from debugtool.target.gdb import SCRIPTS, Gdb, GdbError, Payload, wait_for
from debugtool.target.linux.arch import HOST
from debugtool.target.linux.raw_calls import memfd_create

_TIME_LIMIT = 60.0
_TIME_FOR_VARIABLES = 5.0
_WRITABLE = 2
_Answer = TypeVar("_Answer")
_INLINE_DEPTH = 40
_LIBRARY_SPACING = 1 << 36
_SCALAR = lazy_regex(r"-?\d+(\.\d+)?(e[-+]\d+)?|0x0|[A-Za-z_][\w:]*")
# Registers that a call does not preserve are filled with this, so that an argument read from one can be dropped.
_LOST = b"\xa5" * 8
_LOST_VALUES = {
    str(int.from_bytes(_LOST[:size], "little", signed=signed)) for size in (1, 2, 4, 8) for signed in (False, True)
}


class SourceFrame(NamedTuple):
    function: str | None
    file: str | None
    line: int | None
    arguments: tuple[tuple[str, str], ...]


class VariableRequest(NamedTuple):
    call: NativeCall
    # Which of the functions that are inlined there, from the innermost.
    depth: int
    shows_strings: bool
    # The strings among its arguments are shown in any case.
    shows_key: bool = False
    with_locals: bool = True
    # Expressions such as `options.name`, each with whether its strings are shown in any case.
    paths: tuple[tuple[str, bool], ...] = ()


class Variable(NamedTuple):
    name: str
    scope: Literal["argument", "local", "path"]
    # Where it is declared.
    line: int
    # For each tensor it has the address of the `c10::TensorImpl`, between two null characters.
    text: str
    length: int | None
    has_contents: bool


class DebugInfo:
    def __init__(self, sources: SymbolSources) -> None:
        self._sources = sources
        self._links: tempfile.TemporaryDirectory[str] | None = None
        self._gdb: Gdb | None = None
        self._biases: dict[ElfFile, int] = {}
        self._time_left = _TIME_LIMIT
        self._knows_variables: bool | None = None
        self.problem: str | None = None
        self.notes: list[str] = []

    def close(self) -> None:
        if self._gdb:
            self._gdb.kill()
        if self._links:
            self._links.cleanup()

    def describe(self, thread: RawThread, calls: list[NativeCall]) -> dict[int, list[SourceFrame]]:
        """Returns for each call's address the functions inlined there, innermost first, and then the one that holds
        them.
        """
        return self._within_time(lambda: self._describe(thread, calls), "file or line", {}) if calls else {}

    def variables(self, thread: RawThread, requests: list[VariableRequest]) -> list[list[Variable]]:
        """Returns a list for each request, or none at all, as from a gdb that has no Python."""
        return self._within_time(lambda: self._variables(thread, requests), "values", []) if requests else []

    def _within_time(self, ask: Callable[[], _Answer], subject: str, otherwise: _Answer) -> _Answer:
        if self.problem:
            return otherwise
        started = time.monotonic()
        try:
            return ask()
        except (GdbError, OSError) as error:
            self.problem = f"some native frames have no {subject}: {error}"
            return otherwise
        finally:
            self._time_left -= time.monotonic() - started

    @contextmanager
    def _core(self, thread: RawThread, calls: list[NativeCall]) -> Iterator[tuple[Gdb, list[int]]]:
        """Yields gdb with a thread for each call, whose ids count from 1, and the calls' addresses there."""
        gdb = self._gdb = self._gdb or Gdb("symbols.gdb")
        addresses = [self._load(gdb, call) + call.offset for call in calls]
        with open(memfd_create("core"), "wb") as core:
            core.write(_core_file(thread, calls, addresses))
            core.flush()
            gdb.console(f"core-file /proc/{os.getpid()}/fd/{core.fileno()}", timeout=self._time_left)
            yield gdb, addresses
            gdb.console("core-file")

    def _describe(self, thread: RawThread, calls: list[NativeCall]) -> dict[int, list[SourceFrame]]:
        with self._core(thread._replace(heap=None), calls) as (gdb, addresses):
            threads = gdb.call("-thread-info", self._time_left)["threads"]
            numbers = {int(re.findall(r"\d+", entry["target-id"])[-1]): entry["id"] for entry in threads}
            return {
                call.address: self._frames(gdb, numbers[position], address)
                for position, (call, address) in enumerate(zip(calls, addresses, strict=True), 1)
            }

    def _variables(self, thread: RawThread, requests: list[VariableRequest]) -> list[list[Variable]]:
        if not self._has_script():
            return []
        calls = [request.call for request in requests]
        wanted = [request._asdict() | {"call": position} for position, request in enumerate(requests, 1)]
        with self._core(thread, calls) as (gdb, _), open(memfd_create("variables")) as answer:
            path, segments = f"/proc/{os.getpid()}/fd/{answer.fileno()}", sorted(set(self._segments(calls)))
            arguments = path, segments, wanted, _TIME_FOR_VARIABLES
            gdb.console(f"python write_variables(*{arguments!a})", timeout=self._time_left)
            return [[Variable(*fields) for fields in each] for each in ast.literal_eval(answer.read())]

    def _has_script(self) -> bool:
        if self._gdb and self._knows_variables is None:
            try:
                self._gdb.console(f"source {SCRIPTS}/values.py")
                self._gdb.console("python write_variables")
                self._knows_variables = True
            except GdbError:
                self._knows_variables = False
                self.notes.append("C++ variables other than numbers among the arguments need a gdb with Python 3")
        return bool(self._knows_variables)

    def _segments(self, calls: list[NativeCall]) -> Iterator[tuple[int, int, int, bool, str, int]]:
        """Yields the fields of `Segment` in values.py."""
        for code in filter(None, (call.code for call in calls)):
            assert code.elf
            for part in code.elf.segments:
                if part.type == PT_LOAD:
                    starts = code.bias + part.address, self._biases[code.elf] + part.address
                    yield *starts, part.size_in_memory, bool(part.flags & _WRITABLE), _path_of(code.elf), part.offset

    def _load(self, gdb: Gdb, call: NativeCall) -> int:
        """Returns the bias of the call's library in gdb, which loads it at first use.

        Every library gets one address for good, wherever each process had it.
        """
        assert call.code and call.code.elf
        elf = call.code.elf
        if elf not in self._biases:
            self._biases[elf] = (len(self._biases) + 1) * _LIBRARY_SPACING
            if self._sources:
                self._point_to_debug_files(gdb, elf)
            gdb.console(f"add-symbol-file {_path_of(elf)} -o {self._biases[elf]:#x}", timeout=self._time_left)
        return self._biases[elf]

    def _point_to_debug_files(self, gdb: Gdb, elf: ElfFile) -> None:
        """gdb takes a debug file only from a folder in which it is named by its build id."""
        if self._links is None:
            self._links = tempfile.TemporaryDirectory(prefix="dbgrun-")
            gdb.console(f"set debug-file-directory {self._links.name}:/usr/lib/debug")
        shared = self._sources.debug_files([elf.debug_file.shared_debug_id]).values()
        for file in filter(None, [elf.separate_debug_file, *shared]):
            link = Path(self._links.name, ".build-id", file.build_id[:2], f"{file.build_id[2:]}.debug")
            link.parent.mkdir(parents=True, exist_ok=True)
            with suppress(FileExistsError):
                link.symlink_to(os.path.abspath(file.path))

    def _frames(self, gdb: Gdb, thread: str, address: int) -> list[SourceFrame]:
        stack = gdb.call(f"-stack-list-frames --thread {thread} 0 {_INLINE_DEPTH}", self._time_left)["stack"]
        frames = [frame for frame in stack if int(frame["addr"], 16) == address]
        reply = gdb.send(f"-stack-list-arguments --thread {thread} --simple-values 0 {len(frames) - 1}")
        try:
            arguments = [_scalars(entry["args"]) for entry in wait_for(reply, self._time_left)["stack-args"]]
        except GdbError:
            arguments = [()] * len(frames)
        return [
            SourceFrame(
                None if frame.get("func", "??") == "??" else frame["func"],
                frame.get("fullname", frame.get("file")),
                int(frame["line"]) if "line" in frame else None,
                values,
            )
            for frame, values in zip(frames, arguments, strict=False)
        ]


def _path_of(elf: ElfFile) -> str:
    """Returns a path to the very file that the process had loaded, though that may have been replaced."""
    return f"/proc/{os.getpid()}/fd/{elf.descriptor}"


def _scalars(arguments: list[Payload]) -> tuple[tuple[str, str], ...]:
    pairs = ((argument["name"], argument.get("value", "").partition(" '")[0]) for argument in arguments)
    return tuple(
        (name, value)
        for name, value in pairs
        if _SCALAR.fullmatch(value) and value not in _LOST_VALUES and not name.startswith(("__in_chrg", "__closure"))
    )


def _core_file(thread: RawThread, calls: list[NativeCall], addresses: list[int]) -> bytes:
    notes = b""
    for position, (call, address) in enumerate(zip(calls, addresses, strict=True), 1):
        known = call.registers | {HOST.pc: address}
        registers = b"".join(
            struct.pack("<Q", known.get(name, 0)) if name in known or name not in HOST.dwarf else _LOST
            for name in HOST.prstatus
        )
        status = struct.pack("<32xI76x", position) + registers + bytes(8)
        notes += struct.pack("<III8s", 5, len(status), 1, b"CORE") + status
    # On aarch64 gdb takes code that it cannot read for a stub without a frame, and then misreads every argument.
    code = [(address, bytes(4)) for address in addresses]
    memory = [(thread.stack_start, thread.stack), *thread.other_stacks, *code, *joined(thread.heap or ())]
    count = 1 + len(memory)
    header = struct.pack("<16sHHIQQQIHHH6x", b"\x7fELF\2\1\1", 4, HOST.elf_machine, 1, 0, 64, 0, 0, 64, 56, count)
    at = 64 + count * 56
    segments = [struct.pack("<IIQQQQQQ", 4, 0, at, 0, 0, len(notes), 0, 4)]
    at += len(notes)
    for start, data in memory:
        segments.append(struct.pack("<IIQQQQQQ", 1, 6, at, start, 0, len(data), len(data), 1))
        at += len(data)
    return b"".join([header, *segments, notes, *(data for _, data in memory)])
