"""The few parts of a 64-bit ELF file that tracing and unwinding need.

A traced process stands still while each library that it loads is looked at here, and libtorch has 600,000 symbols.
So the tables are read in bulk, not as one object for each entry.
"""

import os
import re
import struct
import weakref
import zlib
from bisect import bisect_left
from collections.abc import Iterator, Mapping
from contextlib import suppress
from functools import cached_property
from typing import NamedTuple

from debugtool.lazy_regex import lazy_regex
from debugtool.target.linux.raw_calls import memfd_create

PT_LOAD = 1
PT_NOTE = 4
PT_TLS = 7
PT_GNU_EH_FRAME = 0x6474E550
_SYMBOL = struct.Struct("<IBBHQQ")
_FUNCTION_TYPES = (2, 10)
_INTERPRETER = lazy_regex(r"(lib)?python[\d.]*[dmt]*(-dbg)?(\.so[\d.]*)?")
_RUNTIMES = ("libc.so", "libc-2", "libpthread", "ld-linux", "ld-2", "libstdc++", "libgcc_s", "libffi", "[vdso]")
_EXTENSION_SUFFIX = lazy_regex(rb"\.cpython-3(\d+[a-z]*)[-.]")
_BUILD_ID_NOTE = lazy_regex(rb"\x04\0\0\0(.)\0\0\0\x03\0\0\0GNU\0", re.DOTALL)
_MOST_NOTE_BYTES = 4096
_MOST_UNPACKED_BYTES = 256 << 20
_CHUNK = 1 << 22
_NOBITS = 8
_DT_NEEDED = 1
_SYMBOLS_AT_ONCE = 16_384
_BLOCKS_SEARCHED = 4  # a function is looked for in the 64 KB block of an address, and in those before it


class Section(NamedTuple):
    offset: int
    size: int
    link: int


class Segment(NamedTuple):
    type: int
    flags: int
    offset: int
    address: int
    size: int
    size_in_memory: int


class ElfFile:
    """It keeps its file open, so a library that is deleted or replaced later still gives the right names."""

    def __init__(self, path: str, descriptor: int) -> None:
        self.path = path
        self.descriptor = descriptor
        # Not `__del__`, during which another thread could still take this object from a weak cache.
        weakref.finalize(self, os.close, descriptor).atexit = False
        self._size = os.fstat(descriptor).st_size
        self._found: dict[str, int | None] = {}
        header = self.read(0, 64)
        if len(header) < 64 or not header.startswith(b"\x7fELF\x02\x01"):
            raise ValueError(f"{path} is not a 64-bit little-endian ELF file")
        self._segments_at, self._sections_at = struct.unpack_from("<QQ", header, 32)
        self._segment_count, _, self._section_count, self._names_index = struct.unpack_from("<HHHH", header, 56)

    def read(self, offset: int, size: int) -> bytes:
        # Not mmap: a library that is overwritten in place would end dbgrun with SIGBUS.
        size = min(size, self._size - offset)
        return os.pread(self.descriptor, size, offset) if size > 0 else b""

    def _table(self, layout: str, offset: int, count: int) -> list[tuple[int, ...]]:
        size = struct.calcsize(layout) * count
        data = self.read(offset, size)
        return list(struct.iter_unpack(layout, data)) if len(data) == size else []

    @cached_property
    def segments(self) -> list[Segment]:
        return [Segment(*row) for row in self._table("<IIQQ8xQQ8x", self._segments_at, self._segment_count)]

    @cached_property
    def _section_rows(self) -> list[tuple[int, ...]]:
        return self._table("<II16xQQI20x", self._sections_at, self._section_count)

    @cached_property
    def sections(self) -> dict[str, Section]:
        if self._names_index >= len(self._section_rows):
            return {}
        names = self.read(*self._section_rows[self._names_index][2:4])
        return {_string(names, row[0]): Section(*row[2:]) for row in self._section_rows if row[1] != _NOBITS}

    def contents(self, name: str) -> bytes:
        """Returns the bytes of a section, or none if it has no such section."""
        section = self.sections.get(name)
        return self.read(section.offset, section.size) if section else b""

    def _entries(self, name: str, size: int) -> memoryview:
        """Returns the whole entries of a section. A file that is being overwritten can end inside an entry."""
        data = self.contents(name)
        return memoryview(data)[: len(data) - len(data) % size]

    def _linked(self, section: Section) -> Section:
        rows = self._section_rows
        return Section(*rows[section.link][2:]) if section.link < len(rows) else Section(0, 0, 0)

    def _linked_string(self, section: Section, offset: int) -> str:
        return _string(self.read(self._linked(section).offset + offset, 16384), 0)

    def read_at(self, address: int, size: int) -> bytes:
        for segment in self.segments:
            if segment.type == PT_LOAD and 0 <= address - segment.address < segment.size:
                return self.read(segment.offset + address - segment.address, size)
        return b""

    def bias(self, start: int, file_offset: int) -> int | None:
        """Returns what the loader added to this file's addresses, given one executable mapping of it."""
        for segment in self.segments:
            if segment.type == PT_LOAD and segment.flags & 1 and file_offset < segment.offset + segment.size:
                return start - file_offset + segment.offset - segment.address
        return None

    @cached_property
    def needed(self) -> list[str]:
        entries = struct.iter_unpack("<qQ", self._entries(".dynamic", 16))
        return [self._linked_string(self.sections[".dynamic"], value) for tag, value in entries if tag == _DT_NEEDED]

    @cached_property
    def registers_unwind_tables(self) -> bool:
        """Returns whether the library calls `__register_frame`, as a JIT compiler does."""
        return b"\0__register_frame\0" in self.contents(".dynstr")

    @property
    def links_only_by_c(self) -> bool:
        """Returns whether the library offers and uses no function of C++ or of Python.

        `_ZG` names are weak ones that libstdc++ brings along.
        """
        return not re.search(rb"\0(?:_Z(?!G)|_?Py)", self.contents(".dynstr"))

    @cached_property
    def build_id(self) -> str:
        """Returns the build id, or an empty string.

        The first page of a library, which is all that a core has of it, lists no sections.
        """
        notes = (
            self.read(each.offset, min(each.size, _MOST_NOTE_BYTES)) for each in self.segments if each.type == PT_NOTE
        )
        data = self.contents(".note.gnu.build-id") or b"".join(notes)
        match = _BUILD_ID_NOTE.search(data)
        return data[match.end() : match.end() + match[1][0]].hex() if match else ""

    @property
    def has_debug_sections(self) -> bool:
        return ".symtab" in self.sections or ".debug_info" in self.sections

    @cached_property
    def separate_debug_file(self) -> "ElfFile | None":
        """Returns the debug file that gdb would find for this very build. Assign one that was found elsewhere."""
        build_id, folder = self.build_id, os.path.dirname(self.path)
        paths = [f"/usr/lib/debug/.build-id/{build_id[:2]}/{build_id[2:]}.debug"] if build_id else []
        link = self.contents(".gnu_debuglink")
        if name := _string(link, 0):
            paths += [f"{place}/{name}" for place in (folder, f"{folder}/.debug", f"/usr/lib/debug{folder}")]
        for candidate in filter(None, map(open_elf, paths)):
            is_same_build = candidate.build_id == build_id if build_id else candidate._checksum() == link[-4:]
            if is_same_build and candidate.has_debug_sections:
                return candidate
        return None

    def _checksum(self) -> bytes:
        checksum = 0
        for offset in range(0, self._size, _CHUNK):
            checksum = zlib.crc32(self.read(offset, _CHUNK), checksum)
        return checksum.to_bytes(4, "little")

    @property
    def debug_file(self) -> "ElfFile":
        """Returns the file that holds its debug information, which may be itself."""
        return self.separate_debug_file or self

    @property
    def shared_debug_id(self) -> str:
        """Returns the build id of the file into which `dwz` has moved what this debug file has in common
        with others.
        """
        return self.contents(".gnu_debugaltlink").partition(b"\0")[2].hex()

    @cached_property
    def _packed_symbols(self) -> "ElfFile | None":
        """Returns the MiniDebugInfo, if any.

        Fedora and RHEL keep the names that `strip` removes in a compressed ELF file inside the library.
        """
        if packed := self.contents(".gnu_debugdata"):
            with suppress(ImportError):  # Python can be built without it
                import lzma

                with suppress(lzma.LZMAError, ValueError):
                    return elf_in_memory(self.path, lzma.LZMADecompressor().decompress(packed, _MOST_UNPACKED_BYTES))
        return None

    @cached_property
    def is_interpreter(self) -> bool:
        return bool(_INTERPRETER.fullmatch(os.path.basename(self.path)))

    @cached_property
    def python_abi(self) -> str | None:
        """Returns an interpreter's version and build flags, as in `3.13t`. A copy or a link may have any file name.

        They come from the suffix that it expects of extension modules.
        """
        match = _EXTENSION_SUFFIX.search(self.contents(".rodata"))
        return match and f"3.{match[1].decode()}"

    @property
    def has_lines(self) -> bool:
        return ".debug_line" in self.debug_file.sections

    @cached_property
    def is_runtime(self) -> bool:
        """Returns whether this is the interpreter, or the runtime of C or C++. Their frames are folded away."""
        return self.is_interpreter or "/lib-dynload/" in self.path or os.path.basename(self.path).startswith(_RUNTIMES)

    def probe(self, provider: str, name: str) -> tuple[int, str] | None:
        """Returns the address of a SystemTap probe, and where its arguments are. Probes survive `strip`."""
        notes = self.contents(".note.stapsdt")
        label = f"{provider}\0{name}\0".encode()
        at = notes.find(label)
        return (
            (int.from_bytes(notes[at - 24 : at - 16], "little"), _string(notes, at + len(label))) if at >= 24 else None
        )

    def address_of(self, name: str, table: str = ".dynsym") -> int | None:
        """Returns where this file defines the symbol."""
        key = table + name
        if key not in self._found:
            self._found[key] = self._search(name.encode() + b"\0", table)
        return self._found[key]

    def symbol_names(self) -> bytes:
        """Returns the mangled names of its symbols, and those of its source files, each ended by a null byte."""
        return self.debug_file.contents(".strtab") or self.contents(".dynstr")

    def _search(self, name: bytes, table: str) -> int | None:
        if table not in self.sections:
            return None
        strings = self.read(*self._linked(self.sections[table])[:2])
        symbols = self.contents(table)
        at = -1
        while (at := strings.find(name, at + 1)) >= 0:
            row = -1
            while (row := symbols.find(at.to_bytes(4, "little"), row + 1)) >= 0:
                if row % _SYMBOL.size == 0 and row + _SYMBOL.size <= len(symbols):
                    _, _, _, section, value, _ = _SYMBOL.unpack_from(symbols, row)
                    if section:
                        return int(value)
        return None

    def function_names(self, addresses: Mapping[int, int]) -> dict[int, str]:
        """Returns the mangled name of the function around each address.

        The nearest name is no answer, so sizes must fit. Functions written in assembly may have no size, so each
        address comes with its start in the unwind table.
        """
        if source := next((elf for elf in (self.debug_file, self) if ".symtab" in elf.sections), None):
            return source._names_in(".symtab", addresses)
        names = self._names_in(".dynsym", addresses)
        if len(names) < len(addresses) and self._packed_symbols:
            return self._packed_symbols._names_in(".symtab", addresses) | names
        return names

    def _names_in(self, table: str, addresses: Mapping[int, int]) -> dict[int, str]:
        wanted = sorted(addresses)
        by_start: dict[int, list[int]] = {}
        for address in wanted:
            by_start.setdefault(addresses[address], []).append(address)
        near = {((address >> 16) - step) & 0xFFFF for address in wanted for step in range(_BLOCKS_SEARCHED)}
        aliases: dict[int, list[tuple[bool, str]]] = {}
        for name_at, info, _, section, start, size in self._symbols_in_blocks(table, near):
            if section and info & 15 in _FUNCTION_TYPES:
                inside = wanted[bisect_left(wanted, start) : bisect_left(wanted, start + size)]
                for address in inside if size else by_start.get(start, ()):
                    name = self._linked_string(self.sections[table], name_at).partition("@")[0]
                    aliases.setdefault(address, []).append((info >> 4 == 0, name))
        return {address: min(names, key=_alias_order)[1] for address, names in aliases.items()}

    def _symbols_in_blocks(self, table: str, blocks: set[int]) -> Iterator[tuple[int, ...]]:
        """Yields those whose start has one of these in bits 16 to 31.

        A library of torch has hundreds of thousands, so they are sifted with no Python code for each, in pieces that
        stay in the processor's cache.
        """
        section, step = self.sections.get(table), _SYMBOL.size
        if section is None:
            return
        sieves = [bytes(map({block >> shift & 255 for block in blocks}.__contains__, range(256))) for shift in (0, 8)]
        for offset in range(0, section.size, _SYMBOLS_AT_ONCE * step):
            data = self.read(section.offset + offset, min(_SYMBOLS_AT_ONCE * step, section.size - offset))
            if not data:
                return  # a damaged file can claim any size
            end = len(data) - len(data) % step
            low, high = (int.from_bytes(data[10 + at : end : step].translate(sieves[at]), "little") for at in (0, 1))
            passed, index = (low & high).to_bytes(end // step, "little"), -1
            while (index := passed.find(1, index + 1)) >= 0:
                if int.from_bytes(data[index * step + 10 : index * step + 12], "little") in blocks:
                    yield _SYMBOL.unpack_from(data, index * step)


def open_elf(path: str) -> ElfFile | None:
    """Returns None for anything but a regular file of that kind."""
    with suppress(OSError, ValueError):
        return ElfFile(path, os.open(path, os.O_RDONLY)) if os.path.isfile(path) else None
    return None


def elf_in_memory(path: str, content: bytes) -> ElfFile:
    descriptor = memfd_create("elf")
    os.write(descriptor, content)
    return ElfFile(path, descriptor)


def _alias_order(alias: tuple[bool, str]) -> tuple[bool, int, int, str]:
    """Returns a sort key that puts the best name first.

    Of several names for one function, people know the exported, plain one: `MPI_Bcast`, not `PMPI_Bcast`.
    """
    is_local, name = alias
    return is_local, len(name) - len(name.lstrip("_")), len(name), name


def _string(table: bytes, offset: int) -> str:
    end = table.find(b"\0", offset)
    return table[offset : end if end >= 0 else None].decode(errors="backslashreplace")
