"""The message of a C++ exception object in another process. what() is never called there: it could do anything."""

import re
from collections.abc import Callable, Iterable
from functools import partial
from typing import NamedTuple

from debugtool.lazy_regex import lazy_regex
from debugtool.target.binary.code import CodeRegion
from debugtool.target.binary.elf import PT_TLS, ElfFile
from debugtool.target.linux import procfs
from debugtool.target.linux.arch import HOST, X86_64, Registers

# Exceptions of these classes keep a pointer to their message right after the vtable pointer.
_MESSAGE_BASES = {"St11logic_error", "St13runtime_error", "N3c105ErrorE"}
_DEEPEST_HIERARCHY = 12
_WHAT_SLOT = 16  # after the two destructors
_ENTRY = rb"(?:\xf3\x0f\x1e\xfa)?(?:\x55\x48\x89\xe5(?:\x48\x83\xec\x10)?\x48\x89\x7d\xf8)?"
# The whole x86-64 code of a what() that returns a literal, a member, or (not optimized) a member's c_str().
_RETURNS_LITERAL = lazy_regex(_ENTRY + rb"\x48\x8d\x05(....)\x5d?\xc3", re.DOTALL)
_RETURNS_MEMBER = lazy_regex(
    _ENTRY + rb"(?:(?:\x48\x8b\x47|\x48\x8b\x45\xf8\x48\x8b\x40)(.)\x5d?\xc3"
    rb"|\x48\x8b\x45\xf8\x48\x83\xc0(.)\x48\x89\xc7\xe8....\xc9\xc3)",
    re.DOTALL,
)
_STRING_SIZE = 8  # where std::string keeps its length, after its pointer
# libstdc++'s header before a thrown object. One that `std::rethrow_exception` made points to the object instead.
_HEADER_SIZE, _HANDLERS_IN_HEADER, _STAMP_IN_HEADER = 112, 40, 80
_OWN_STAMP, _RETHROWN_STAMP = b"\0++CCUNG", b"\1++CCUNG"
# The x86-64 code of __cxa_get_globals: it passes the id of its library to __tls_get_addr, and may add an offset.
_FINDS_GLOBALS = lazy_regex(
    rb"\x48\x8d\x3d(....)(?:\x66\x66\x48\xe8|\x66\x48\xff\x15|\xe8|\xff\x15)...."
    rb"(?:\x48\x83\xc4\x08|[\x58-\x5f])?(?:(?:\x48\x05|\x48\x8d\x80)(....))?(?:\x48\x83\xc4\x08|[\x58-\x5f])?\xc3",
    re.DOTALL,
)
_UNCAUGHT_IN_GLOBALS = 8
_MOST_MODULES = 1024
_MOST_LOCAL_BYTES = 1 << 16


class ExceptionClass(NamedTuple):
    mangled_name: str
    # Takes an object's address. Gives None unless the class's layout, or the whole of its what(), is known.
    message_of: Callable[[int], str | None]


def read_class(memory: procfs.Memory, type_info: int) -> ExceptionClass:
    return ExceptionClass(memory.text(memory.word(type_info + 8), 512), _message_reader(memory, type_info))


def type_of(memory: procfs.Memory, address: int) -> int:
    """Returns the `type_info` of a thrown object."""
    return memory.word(address - _HEADER_SIZE)


def exception_in_hand(memory: procfs.Memory, registers: Registers, runtimes: Iterable[ElfFile]) -> int | None:
    """Returns the object that a thread is handling. One of these libraries keeps it in a thread-local variable.

    On the stack, ones that were dealt with look just the same.
    """
    sizes = [part.size_in_memory for elf in runtimes for part in elf.segments if part.type == PT_TLS]
    count = min(max(sizes, default=0), _MOST_LOCAL_BYTES) // 8
    # glibc lists each library's block of such variables in a table, which has its length before it.
    table = memory.word(registers.get(HOST.thread_pointer, 0) + (8 if HOST is X86_64 else 0))
    blocks = filter(None, memory.words(table + 16, 2 * min(memory.word(table - 16), _MOST_MODULES))[::2])
    words = sorted((at, word) for block in blocks for at, word in enumerate(memory.words(block, count)) if word)
    for _, header in words:
        stamp = memory.read(header + _STAMP_IN_HEADER, 8)
        if stamp in (_OWN_STAMP, _RETHROWN_STAMP) and memory.word(header + _HANDLERS_IN_HEADER) & 0xFFFFFFFF:
            return header + _HEADER_SIZE if stamp == _OWN_STAMP else memory.word(header)
    return None


def uncaught_exceptions(memory: procfs.Memory, registers: Registers, runtime: CodeRegion | None) -> int | None:
    """Returns what `std::uncaught_exceptions()` of this C++ runtime would return on a stopped thread, if that can be
    read.
    """
    elf = runtime.elf if runtime and HOST is X86_64 else None
    offset = elf and (elf.address_of("__cxa_get_globals") or elf.address_of("__cxa_get_globals", ".symtab"))
    if not (runtime and offset and (match := _FINDS_GLOBALS.search(memory.read(runtime.bias + offset, 48)))):
        return None
    argument = runtime.bias + offset + match.end(1) + int.from_bytes(match[1], "little", signed=True)
    module, start = memory.words(argument, 2)
    table = memory.word(registers.get(HOST.thread_pointer, 0) + 8)
    block = memory.word(table + 16 * module) if module <= memory.word(table - 16) else 0
    if block in (0, 2**64 - 1):
        return 0  # glibc allocates a library's variables at their first use, so this thread has never thrown
    start += int.from_bytes(match[2] or b"", "little", signed=True)
    return int.from_bytes(memory.read(block + start + _UNCAUGHT_IN_GLOBALS, 4), "little")


def _message_reader(memory: procfs.Memory, type_info: int) -> Callable[[int], str | None]:
    for _ in range(_DEEPEST_HIERARCHY):
        vtable, name, first, second = memory.words(type_info, 4)
        mangled = memory.text(name, 64)
        if mangled in _MESSAGE_BASES:
            return lambda address: memory.text(memory.word(address + 8))
        if mangled == "St9exception" and HOST is X86_64:
            return partial(_read_what, memory)
        kind = memory.text(memory.word(memory.word(vtable - 8) + 8), 64)
        if "__si_class_type_info" in kind:
            type_info = first
        elif "__vmi_class_type_info" in kind and memory.word(type_info + 32) >> 8 == 0:
            type_info = second
        else:
            break
    return lambda address: None


def _read_what(memory: procfs.Memory, address: int) -> str | None:
    function = memory.word(memory.word(address) + _WHAT_SLOT)
    code = memory.read(function, 48)
    if match := _RETURNS_LITERAL.match(code):
        return memory.text(function + match.end(1) + int.from_bytes(match[1], "little", signed=True))
    if match := _RETURNS_MEMBER.match(code):
        member = address + (match[1] or match[2])[0]
        size = len(memory.read(memory.word(member), 4096).partition(b"\0")[0])
        # The function that it calls is taken for c_str() only if the member really is a string of that length.
        if match[1] or size == memory.word(member + _STRING_SIZE):
            return memory.text(memory.word(member))
    return None
