"""The native calls in which a thread waits, found without its registers.

The kernel tells the stack pointer of a thread that sleeps. MPI and device drivers spin instead. The part of such a
thread's stack that keeps changing is where it runs, and the frames above that part are its callers.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from itertools import dropwhile, takewhile
from typing import NamedTuple

from debugtool.knowledge.frameworks import KNOWN, openmp
from debugtool.knowledge.glue import in_system_library
from debugtool.knowledge.names import base_name
from debugtool.lazy_regex import lazy_regex
from debugtool.model import Frame
from debugtool.observe.capture.snapshot import RawThread
from debugtool.observe.merge import loop_positions
from debugtool.observe.symbols.unwind import NativeCall, Unwinder
from debugtool.target.binary.code import CodeMap, CodeRegion
from debugtool.target.binary.demangle import demangle
from debugtool.target.binary.elf import ElfFile
from debugtool.target.linux import procfs
from debugtool.target.linux.arch import HOST, Registers

# OpenMP is left out, since its callers are also on the stack of a thread that computes.
_SPINNING = lazy_regex("|".join(library for library in KNOWN.transport_libraries if library != openmp.LIBRARY))
_MOST_CALLS = 80
_STACK_BYTES = 64 << 10
# A chain of return addresses that passes this many of the interpreter's functions is no accident.
_INTERPRETER_CALLS = 4
_SCANNED_WORDS, _MOST_STARTS, _SAVED_REGISTERS = 1024, 6, 8
_BLOCK, _MOST_BLOCKS = 512, 4
_MOST_SLOTS = 16


class CodeAddress(NamedTuple):
    elf: ElfFile
    offset: int
    function_start: int


# Innermost first.
NativeStack = tuple[CodeAddress, ...]


class Spin(NamedTuple):
    """A call in which a thread was seen to spin. It is in there again whenever its stack has these return addresses."""

    stack: NativeStack
    start: int
    # Each as its distance in words from `start`, and its value.
    returns: tuple[tuple[int, int], ...]

    def is_under_way(self, memory: procfs.Memory) -> bool:
        words = memory.words(self.start, self.returns[-1][0] + 1)
        return all(words[index] == value for index, value in self.returns)


def can_spin(code: CodeRegion | None) -> bool:
    return bool(code and _SPINNING.match(base_name(code.path)))


def spin_in(calls: list[NativeCall]) -> Spin | None:
    """Returns the spin that these calls show, or None unless they end in a library that spins."""
    inner = list(takewhile(lambda call: not _in_interpreter(call), calls))
    innermost = next(dropwhile(_in_system, inner), None)
    if not (innermost and can_spin(innermost.code)):
        return None
    entry = max(depth for depth, call in enumerate(inner) if can_spin(call.code))
    slots = sorted({(call.registers[HOST.sp] - 8, call.address + 1) for call in calls[entry + 1 : len(inner) + 1]})
    first = slots[0][0]
    return Spin(_places(calls[entry:]), first, tuple(((slot - first) // 8, value) for slot, value in slots))


class NativeStacks:
    """Unwinds and names native stacks for all the processes of a job, which share their libraries' tables."""

    def __init__(self) -> None:
        self._unwinder = Unwinder()
        self._frames: dict[CodeAddress, Frame] = {}

    def of_sleeper(self, memory: procfs.Memory, code: CodeMap, sp: int, pc: int) -> NativeStack:
        thread = RawThread(0, None, {}, sp, memory.read(sp, _STACK_BYTES))
        starts = [{HOST.sp: sp, HOST.pc: pc}]
        return _places(self._first_chain(thread, code, starts) or self._chain_above(thread, code, sp))

    def where_it_runs(self, code: CodeMap, start: int, before: bytes, after: bytes) -> list[NativeCall]:
        """Returns the calls of a running thread, from two copies of its stack.

        The list is empty if no change between the copies shows them.
        """
        thread = RawThread(0, None, {}, start, after)
        # The first changes may be those of its thread-local variables, which lie above its stack.
        chains = (self._chain_above(thread, code, start + offset) for offset in _highest_changes(before, after))
        return next(filter(None, chains), [])

    def where_it_may_spin(self, code: CodeMap, start: int, stack: bytes) -> list[NativeCall]:
        """Returns the outermost whole chain of calls into a library that spins, for a loop so tight that it writes
        nothing.

        Calls that have returned can leave such a chain behind, so this counts only where nothing else is ever seen.
        """
        thread, regions = RawThread(0, None, {}, start, stack), [*filter(can_spin, code.regions)]
        low, high = regions[0].start, regions[-1].end
        words = memoryview(stack)[: len(stack) // 8 * 8].cast("Q")
        slots = [at for at, word in enumerate(words) if low <= word < high and can_spin(code.at(word))]
        starts = (_possible_returns(thread, code, start + 8 * at, 1) for at in reversed(slots[-_MOST_SLOTS:]))
        # A slot may hold a pointer to a function, and the chain above that one is only its caller's.
        return next(filter(spin_in, (self._first_chain(thread, code, each) for each in starts)), [])

    def _chain_above(self, thread: RawThread, code: CodeMap, address: int) -> list[NativeCall]:
        return self._first_chain(thread, code, _possible_returns(thread, code, address, _MOST_STARTS))

    def _first_chain(self, thread: RawThread, code: CodeMap, starts: Iterable[Registers]) -> list[NativeCall]:
        for registers in starts:
            calls = self._unwinder.unwind(thread._replace(registers=registers), code, _MOST_CALLS).calls
            if sum(map(_in_interpreter, calls)) >= _INTERPRETER_CALLS:
                return calls
        return []

    def name(self, stacks: set[NativeStack]) -> None:
        """All at once, since each library's symbols are searched in one pass."""
        wanted: dict[ElfFile, list[CodeAddress]] = defaultdict(list)
        for place in {place for stack in stacks for place in stack} - self._frames.keys():
            wanted[place.elf].append(place)
        for elf, places in wanted.items():
            names = elf.function_names({place.offset: place.function_start for place in places})
            for place in places:
                name = demangle(names[place.offset]) if place.offset in names else None
                self._frames[place] = Frame("native", name, None, None, elf.path, place.offset)

    def frames(self, stack: NativeStack) -> list[Frame]:
        """Returns the frames inside the innermost Python frame, for a stack that has been passed to `name`."""
        frames = [self._frames[place] for place in stack]
        return frames[: next(iter(loop_positions(frames)), None)]


def _in_interpreter(call: NativeCall) -> bool:
    return bool(call.code and call.code.elf and call.code.elf.is_interpreter)


def _in_system(call: NativeCall) -> bool:
    return in_system_library(Frame("native", None, None, None, call.code.path if call.code else None))


def _places(calls: list[NativeCall]) -> NativeStack:
    """Returns the code addresses of these calls, up to the first few of the interpreter's functions, which tell a wait
    for a lock from one for the GIL.
    """
    first = next((depth for depth, call in enumerate(calls) if _in_interpreter(call)), 0)
    return tuple(
        CodeAddress(call.code.elf, call.offset, call.row.start if call.row else call.offset)
        for call in calls[: first + _INTERPRETER_CALLS]
        if call.code and call.code.elf and not call.code.is_recorder
    )


def _highest_changes(before: bytes, after: bytes) -> list[int]:
    """Returns the offset of the last word that differs, in each of the highest blocks that have one."""
    found: list[int] = []
    for block in range((min(len(before), len(after)) - 1) // _BLOCK * _BLOCK, -1, -_BLOCK):
        if before[block : block + _BLOCK] != after[block : block + _BLOCK] and len(found) < _MOST_BLOCKS:
            words = range(block + _BLOCK - 8, block - 1, -8)
            found.append(next(at for at in words if before[at : at + 8] != after[at : at + 8]))
    return found


def _possible_returns(thread: RawThread, code: CodeMap, address: int, most: int) -> Iterator[Registers]:
    """Yields the registers after a return through each of the first words from `address` up that point at code."""
    stack, base = thread.stack, thread.stack_start
    words = memoryview(stack)[: len(stack) // 8 * 8].cast("Q")
    first, starts = (address - base) // 8, 0
    for index in range(first, min(first + _SCANNED_WORDS, len(words))):
        slot = base + 8 * index
        # A call leaves the stack aligned to 16 bytes above its return address.
        if slot % 16 and code.at(words[index]):
            registers = {HOST.sp: slot + 8, HOST.pc: words[index] - 1}
            yield registers
            # A caller that keeps a frame pointer needs it, and its callee saves it among its first registers.
            for saved in reversed(words[max(index - _SAVED_REGISTERS, 0) : index]):
                if slot < saved < base + len(stack):
                    yield registers | {"rbp": saved}
            if (starts := starts + 1) == most:
                return
