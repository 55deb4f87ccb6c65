"""The loader's own exit, which libc's `exit` has no part in. `--catch-throw` sets a breakpoint there."""

from itertools import pairwise

from debugtool.lazy_regex import lazy_regex
from debugtool.target.binary.cfi import UnwindTable
from debugtool.target.binary.code import CodeMap, CodeRegion
from debugtool.target.linux import procfs
from debugtool.target.linux.arch import HOST, X86_64

# It puts the number of exit_group in a register, and makes a system call, with a `hlt` for the case that this returns.
_LOADS_NUMBER = lazy_regex(rb"[\xb8-\xbf]\xe7\0\0\0")
_SYSTEM_CALL, _HALT = b"\x0f\x05", b"\xf4"
_LONGEST_EXIT = 128
# The stack around the one that called `_exit`, in which the list of the message's parts lay.
_WORDS_AROUND = 1024
_LONGEST_PART = 8192


def is_loader(region: CodeRegion) -> bool:
    return region.path.rpartition("/")[2].startswith("ld-")


def exit_of(loader: CodeRegion) -> int | None:
    """Returns the address of the loader's `_exit`, which has no name in the file."""
    if HOST is not X86_64 or loader.elf is None:
        return None
    elf, start, table = loader.elf, loader.start - loader.bias, UnwindTable(loader.elf)
    code = elf.read_at(start, loader.end - loader.start)
    rows = filter(None, (table.row(start + match.start()) for match in _LOADS_NUMBER.finditer(code)))
    small = {row.start: elf.read_at(row.start, row.size) for row in rows if row.size <= _LONGEST_EXIT}
    found = [start for start, body in small.items() if _SYSTEM_CALL in body and _HALT in body]
    return loader.bias + found[0] if len(found) == 1 else None


def fatal_message(memory: procfs.Memory, code: CodeMap, sp: int) -> str | None:
    """Returns the message that the loader printed before it exited.

    The loader writes it as a list of addresses and lengths, whose last part is the end of a format. That lies in the
    loader's own file or, in some versions, in libc's.
    """
    owners = [(each.elf, each.bias) for each in code.regions if each.elf and (is_loader(each) or "/libc" in each.path)]
    words = memory.words(sp - 8 * _WORDS_AROUND // 2, 2 * _WORDS_AROUND)
    messages = []
    for last, (address, size) in enumerate(pairwise(words)):
        if 0 < size < _LONGEST_PART and any(
            elf.read_at(address - bias + size - 1, 2) == b"\n\0" for elf, bias in owners
        ):
            parts: list[bytes] = []
            for at in range(last, -1, -2):
                part = memory.read(words[at], words[at + 1]) if words[at + 1] < _LONGEST_PART else b""
                if len(part) != words[at + 1] or b"\0" in part or not words[at] or (parts and b"\n" in part):
                    break
                parts.insert(0, part)
                # It starts with the program's name and the kind of error. Whatever lies before those is chance.
                if parts[1:2] == [b": "] and b"".join(parts[2:3]).endswith(b" error"):
                    break
            messages.append(b"".join(parts))
    return max(messages, key=len, default=b"").decode(errors="backslashreplace").strip() or None
