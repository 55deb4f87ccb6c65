"""What a JIT compiler has published about the code that it generated: unwind tables and names."""

import io
import os
import re
from collections.abc import Collection, Iterable, Iterator
from contextlib import suppress
from typing import NamedTuple

from debugtool.lazy_regex import lazy_regex
from debugtool.target.binary.cfi import RegisteredTable
from debugtool.target.binary.code import CodeMap, CodeRegion, GeneratedCode
from debugtool.target.linux import procfs

_MOST_OBJECTS = 50_000
_MOST_OBJECT_BYTES = 256 << 20
_MOST_TABLE_BYTES = 16 << 20
_SCANNED_STACK_BYTES = 1 << 20
_MOST_VARIABLE_BYTES = 1 << 16
_TREE_NODE_WORDS, _TREE_DEPTH = 32, 8
_COMMON_ENTRY = lazy_regex(rb"....\0\0\0\0[\x01\x03][z\0]", re.DOTALL)
_POPS_AND_RETURNS = lazy_regex(rb"\x48\x83\xc4([\0-\x7f])\xc3")  # add $N, %rsp; ret
_SETS_FRAME_POINTER = lazy_regex(rb"(?:\xf3\x0f\x1e\xfa)?\x55\x48\x89\xe5")  # endbr64; push %rbp; mov %rsp, %rbp
_PERF_MAP_LINE = lazy_regex(r"(?:0x)?([0-9a-fA-F]+) (?:0x)?([0-9a-fA-F]+) (.+)")


class _Function(NamedTuple):
    start: int
    size: int
    name: str


def addresses_in_generated_code(code: CodeMap, stacks: Iterable[bytes], registers: Iterable[int]) -> set[int]:
    """Returns the words of these stacks and registers that point there.

    Some are left-overs, and no return addresses.
    """
    regions = [region for region in code.regions if region.is_generated]
    if not regions:
        return set()
    words = set(registers)
    for stack in stacks:
        words.update(memoryview(stack)[: min(len(stack), _SCANNED_STACK_BYTES) // 8 * 8].cast("Q"))
    first, last = regions[0].start, regions[-1].end
    return {word for word in words if first <= word < last and (region := code.at(word)) and region.is_generated}


def read_generated(memory: procfs.Memory, code: CodeMap, wanted: Collection[int], perf_map: str = "") -> GeneratedCode:
    """Returns the unwind rows and names that JIT compilers have published for these addresses.

    A return address can lie just past its function, so the byte before each is looked up too.
    """
    addresses = sorted({address - step for address in wanted for step in (0, 1)})
    functions = list(_perf_map_functions(perf_map))
    tables: set[int] = set()
    for library in {region.elf: region for region in code.regions if region.elf}.values():
        if os.path.basename(library.path).startswith("libgcc_s"):
            tables.update(_registered_with_libgcc(memory, library))
        for image in _objects_for_debuggers(memory, library):
            named, table = _read_object(image, addresses)
            functions += named
            tables.update(table)
    rows = (RegisteredTable(address, _table_bytes(memory, address)) for address in tables)
    # Code may have been replaced, and then the last word on an address counts.
    around = {address: each for each in functions for address in addresses if 0 <= address - each.start < each.size}
    return GeneratedCode(
        rows={address: row for table in rows for address in addresses if (row := table.row(address))},
        names={address: function.name for address, function in around.items()},
        with_frame_pointer={at for at, function in around.items() if _has_set_frame_pointer(memory, function, at)},
        frame_sizes={at - 1: match[1][0] for at in wanted if (match := _POPS_AND_RETURNS.match(memory.read(at, 5)))},
    )


def _has_set_frame_pointer(memory: procfs.Memory, function: _Function, address: int) -> bool:
    match = _SETS_FRAME_POINTER.match(memory.read(function.start, 8))
    return match is not None and address >= function.start + match.end()


def perf_map_of(pid: int) -> str:
    """Returns the file in which the process names its code for `perf`, unless an earlier one with its pid left it."""
    with suppress(OSError, KeyError):
        path = f"/proc/{pid}/root/tmp/perf-{procfs.fields(pid, 'status')['NSpid'].split()[-1]}.map"
        if os.path.isfile(path) and os.stat(path).st_mtime >= procfs.start_time(pid) - 1:
            return path
    return ""


def _perf_map_functions(path: str) -> Iterator[_Function]:
    with suppress(OSError), open(path, errors="backslashreplace") as file:
        for match in filter(None, map(_PERF_MAP_LINE.match, file.readlines(_MOST_OBJECT_BYTES))):
            yield _Function(int(match[1], 16), int(match[2], 16), match[3].strip())


def _objects_for_debuggers(memory: procfs.Memory, library: CodeRegion) -> Iterator[bytes]:
    """Yields the object files on the list of gdb's JIT interface. LLVM's libraries do not export its head."""
    assert library.elf
    head = library.elf.address_of("__jit_debug_descriptor")
    if head is None and library.elf.registers_unwind_tables:
        head = library.elf.address_of("__jit_debug_descriptor", ".symtab")
    entry, room = memory.word(library.bias + head + 16) if head else 0, _MOST_OBJECT_BYTES
    for _ in range(_MOST_OBJECTS):
        entry, _, start, size = memory.words(entry, 4)
        if not size or (room := room - size) < 0:
            return
        yield memory.read(start, size)


def _read_object(image: bytes, addresses: list[int]) -> tuple[list[_Function], list[int]]:
    """Returns the object file's functions and the address of its unwind table, if it holds one of these addresses."""
    from elftools.common.exceptions import ELFError
    from elftools.elf.elffile import ELFFile
    from elftools.elf.sections import SymbolTableSection

    with suppress(ELFError, LookupError, ValueError, OverflowError):
        elf = ELFFile(io.BytesIO(image))
        sections = list(elf.iter_sections())
        if any(0 <= address - section["sh_addr"] < section["sh_size"] for section in sections for address in addresses):
            # The compiler has written into each section's header where it put that section.
            origins = [section["sh_addr"] if elf["e_type"] == "ET_REL" else 0 for section in sections]
            functions = [
                _Function(origins[symbol["st_shndx"]] + symbol["st_value"], symbol["st_size"], symbol.name)
                for section in sections
                if isinstance(section, SymbolTableSection)
                for symbol in section.iter_symbols()
                if symbol["st_info"]["type"] == "STT_FUNC" and isinstance(symbol["st_shndx"], int)
            ]
            return functions, [section["sh_addr"] for section in sections if section.name == ".eh_frame"]
    return [], []


def _registered_with_libgcc(memory: procfs.Memory, library: CodeRegion) -> Iterator[int]:
    """Yields the tables given to `__register_frame`.

    libgcc is stripped, so each of its few variables is tried as the root.
    """
    assert library.elf
    seen: set[int] = set()
    for segment in library.elf.segments:
        count = min(segment.size_in_memory, _MOST_VARIABLE_BYTES) // 8 + 1 if segment.flags & 2 else 0
        for root in set(memory.words(library.bias + segment.address // 8 * 8, count)):
            for record in (root, *_tree_leaves(memory, root, _TREE_DEPTH)):
                # Up to GCC 12 the records form lists.
                while record not in seen and len(seen) < _MOST_OBJECTS:
                    seen.add(record)
                    _, _, _, table, flags, record = memory.words(record, 6)
                    table = memory.word(table) if flags & 1 else table  # once sorted, it has an index in front
                    if not _COMMON_ENTRY.match(memory.read(table, 10)):
                        break
                    yield table


def _tree_leaves(memory: procfs.Memory, node: int, depth: int) -> Iterator[int]:
    """Yields the records in libgcc's B-tree, from GCC 13 on.

    A node has a lock, a count, a kind, and 15 children or 10 ranges with records.
    """
    _, header, *entries = memory.words(node, _TREE_NODE_WORDS)
    is_leaf, count = divmod(header, 1 << 32)
    if is_leaf == 1 and count <= 10:
        yield from entries[2::3][:count]
    elif is_leaf == 0 and count <= 15 and depth and entries[: 2 * count : 2] == sorted({*entries[: 2 * count : 2]}):
        for child in entries[1::2][:count]:
            yield from _tree_leaves(memory, child, depth - 1)


def _table_bytes(memory: procfs.Memory, address: int) -> bytes:
    """Returns the unwind table at this address. Each entry starts with its length, and a zero ends the table."""
    end = 0
    while end < _MOST_TABLE_BYTES and (size := int.from_bytes(memory.read(address + end, 4), "little")):
        end += 4 + size
    return memory.read(address, min(end, _MOST_TABLE_BYTES))
