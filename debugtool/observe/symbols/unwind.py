"""From one thread's registers and stack bytes to its chain of calls.

Code without unwind information ends a stack, unless a JIT compiler generated it and it keeps frame pointers.
"""

import operator
import re
import struct
from collections.abc import Callable
from contextlib import suppress
from typing import NamedTuple

from debugtool.lazy_regex import lazy_regex
from debugtool.observe.capture.snapshot import RawThread
from debugtool.target.binary.cfi import Reader, Rule, UnwindRow, UnwindTable
from debugtool.target.binary.code import CodeMap, CodeRegion
from debugtool.target.binary.elf import ElfFile
from debugtool.target.linux.arch import HOST, Registers

_WORD = 2**64 - 1
_MAX_FRAMES = 2_000_000
_CONSTANTS = {0x08: "<B", 0x09: "<b", 0x0A: "<H", 0x0B: "<h", 0x0C: "<I", 0x0D: "<i", 0x0E: "<Q", 0x0F: "<q"}
_BINARY: dict[int, Callable[[int, int], int]] = {
    0x1A: operator.and_,
    0x1C: operator.sub,
    0x1E: operator.mul,
    0x21: operator.or_,
    0x22: operator.add,
    0x24: operator.lshift,
    0x25: operator.rshift,
    0x2A: operator.ge,
}

# x86-64's calls: to an offset, and through a register or memory with each length of operand.
_CALL = lazy_regex(
    rb"(?:\xe8....|\xff(?:[\x10-\x17\xd0-\xd7]|[\x14\x50-\x57].|\x54..|[\x15\x90-\x97]....|[\x14\x94].....))\Z",
    re.DOTALL,
)
_LONGEST_CALL = 7
# sub $SIZE, %rsp
_MAKES_ROOM = lazy_regex(rb"\x48(?:\x83\xec(.)|\x81\xec(....))", re.DOTALL)
_LONGEST_PROLOGUE, _MOST_PUSHED = 64, 12
_RETURNS_FROM_SIGNAL = b"\x48\xc7\xc0\x0f\0\0\0\x0f\x05"  # mov $15, %rax; syscall
# How GCC says that a function which realigns its stack has saved rbp where rbp points.
_RBP, _AT_RBP = 6, Rule("at_expression", 0, b"\x76\0")

# aarch64's kernel gives its signal trampoline no unwind information. It saves the registers in DWARF's order.
_SAVED_REGISTERS = {number: Rule("at", 312 + 8 * number) for number in range(33)}
_SIGNAL_ROW = UnwindRow(31, 0, b"", _SAVED_REGISTERS, return_register=32, signal_frame=True, split_off=False)


class NativeCall(NamedTuple):
    """A place in the code. A recursion passes the same one many times."""

    # Inside the call instruction, so that it lies in the caller's function and line.
    address: int
    code: CodeRegion | None
    row: UnwindRow | None
    # As they were the first time that the stack passed here.
    registers: Registers
    # In generated code: the name that its compiler published.
    published_name: str | None = None

    @property
    def offset(self) -> int:
        return self.address - (self.code.bias if self.code else 0)


class Unwound(NamedTuple):
    calls: list[NativeCall]
    # Why it did not reach the thread's first function.
    cut_short: str | None
    # A frame pointer led past other return addresses. They are left-overs, unless the code did not keep that pointer.
    may_skip: bool = False


class Unwinder:
    def __init__(self) -> None:
        self._tables: dict[ElfFile, UnwindTable] = {}

    def _locate(self, address: int, code_map: CodeMap, registers: Registers) -> NativeCall:
        code = code_map.at(address)
        if code is None or code.elf is None:
            generated = code_map.generated
            row = generated.rows.get(address) or _row_of_plain_frame(generated.frame_sizes.get(address))
            return NativeCall(address, code, row, registers, generated.names.get(address))
        if HOST.signal_return and _is_signal_return(code.elf, address - code.bias):
            return NativeCall(address, code, _SIGNAL_ROW, registers)
        if code.elf not in self._tables:
            self._tables[code.elf] = UnwindTable(code.elf)
        return NativeCall(address, code, self._tables[code.elf].row(address - code.bias), registers)

    def unwind(self, thread: RawThread, code_map: CodeMap, limit: int = _MAX_FRAMES) -> Unwound:
        if thread.return_addresses:
            return self._recorded(thread.return_addresses, code_map)
        if not thread.registers:
            return Unwound([], "the thread could not be stopped")
        unwound = self._follow(thread, code_map, limit)
        if not any(region.is_generated for region in code_map.regions):
            return unwound
        guessed = {call.address: call for call in unwound.calls[:-1] if call.code and call.row is None}
        doubtful = (guessed[address] for address in guessed.keys() - code_map.generated.with_frame_pointer)
        return unwound._replace(may_skip=any(_passes_a_call(call, thread, code_map) for call in doubtful))

    def _recorded(self, return_addresses: tuple[int, ...], code_map: CodeMap) -> Unwound:
        calls = [self._locate(address - 1, code_map, {}) for address in return_addresses]
        # A thread's first function says that it has no return address.
        last = calls[-1].row
        rule = last and last.rules.get(last.return_register)
        return Unwound(calls, None if rule and rule.how == "undefined" else "its outer calls were not recorded")

    def _follow(self, thread: RawThread, code_map: CodeMap, limit: int) -> Unwound:
        calls: list[NativeCall] = []
        seen: dict[int, NativeCall] = {}
        registers, interrupted = thread.registers, True
        while len(calls) < limit:
            address = registers[HOST.pc] - (0 if interrupted else 1)
            if address not in seen:
                seen[address] = self._locate(address, code_map, registers)
            call = seen[address]
            if call.code is None and not interrupted:
                return Unwound(calls, "a return address points at no code, so the stack is damaged")
            calls.append(call)
            try:
                if call.code is None:
                    caller = _undo_wild_call(registers, thread)
                elif call.row:
                    caller = _step(call.row, _with_frame_pointer(call, registers, thread, code_map), thread)
                elif not (call.code.is_generated and (caller := _by_frame_pointer(registers, thread, code_map))):
                    return Unwound(calls, _why_no_table(call.code))
            except (LookupError, struct.error):
                return Unwound(calls, "the rest of the stack was not in the captured memory")
            if not caller.get(HOST.pc) and not (call.row and call.row.signal_frame):
                return Unwound(calls, None)
            # An interrupted function may have no frame yet, and a signal handler may have a stack of its own.
            must_rise, interrupted = not interrupted, bool(call.row and call.row.signal_frame)
            if must_rise and not interrupted and caller[HOST.sp] <= registers[HOST.sp]:
                return Unwound(calls, "a frame does not lie above its callee, so the stack is damaged")
            registers = caller
        return Unwound(calls, f"it has more than {limit:,} frames")


def _is_signal_return(elf: ElfFile, offset: int) -> bool:
    """Returns whether the offset is in the vDSO's signal trampoline: a return address less one, or the first
    instruction itself.
    """
    return elf.path == "[vdso]" and HOST.signal_return in elf.read_at(offset, len(HOST.signal_return) + 1)


def _why_no_table(code: CodeRegion) -> str:
    if code.elf:
        return "a function has no unwind information"
    if code.is_generated:
        return "it reaches generated code that has no unwind table and keeps no frame pointer"
    return "a library on it was deleted or cannot be read"


def _row_of_plain_frame(size: int | None) -> UnwindRow | None:
    """Returns an unwind row for x86-64 code that saves no register, such as the trampolines of `python -X perf`."""
    stack_pointer, return_address = HOST.dwarf.index(HOST.sp), HOST.dwarf.index(HOST.pc)
    if size is None or HOST.link:
        return None
    return UnwindRow(stack_pointer, size + 8, b"", {return_address: Rule("at", -8)}, return_address, False, False)


def _with_frame_pointer(call: NativeCall, registers: Registers, thread: RawThread, code_map: CodeMap) -> Registers:
    """Returns the registers with rbp, where that can be worked out.

    A thread that was not stopped has no rbp. Where a frame needs that, its function's prologue tells its size.
    """
    row, elf = call.row, call.code and call.code.elf
    if "rbp" in registers or HOST.link or not (row and elf and row.cfa_register == _RBP) or row.split_off:
        return registers
    saved = max((-rule.number for rule in row.rules.values() if rule.how == "at"), default=16) - 16
    room = _MAKES_ROOM.search(elf.read_at(row.start, min(_LONGEST_PROLOGUE, call.offset - row.start)))
    lowest = registers[HOST.sp] + saved + (int.from_bytes(room[1] or room[2], "little") if room else 0)
    # Arguments of the call that it is making may have been pushed too.
    for base in range(lowest, lowest + 8 * _MOST_PUSHED, 8):
        if base % 16 == 0 and _follows_a_call(_load(thread, base + 8), code_map):
            return registers | {"rbp": base}
    return registers


def _by_frame_pointer(registers: Registers, thread: RawThread, code_map: CodeMap) -> Registers:
    """Returns the caller's registers, or none unless the frame pointer leads to a return address.

    On aarch64 it does not tell where the caller's stack ends.
    """
    base = registers.get("rbp", 0)
    with suppress(LookupError):
        if base >= registers[HOST.sp] and base % 8 == 0 and _follows_a_call(_load(thread, base + 8), code_map):
            return {"rbp": _load(thread, base), HOST.pc: _load(thread, base + 8), HOST.sp: base + 16}
    return {}


def _follows_a_call(address: int, code_map: CodeMap) -> bool:
    code = code_map.at(address)
    if code is None or code.elf is None:
        return code is not None
    before = code.elf.read_at(address - code.bias - _LONGEST_CALL, _LONGEST_CALL + len(_RETURNS_FROM_SIGNAL))
    return bool(_CALL.search(before[:_LONGEST_CALL])) or before.endswith(_RETURNS_FROM_SIGNAL)


def _passes_a_call(call: NativeCall, thread: RawThread, code_map: CodeMap) -> bool:
    with suppress(LookupError):
        slots = range(call.registers[HOST.sp], call.registers["rbp"], 8)
        return any(_follows_a_call(_load(thread, slot), code_map) for slot in slots)
    return True


def _load(thread: RawThread, address: int) -> int:
    at = address - thread.stack_start
    if 0 <= at <= len(thread.stack) - 8:
        return int.from_bytes(thread.stack[at : at + 8], "little")
    for start, stack in thread.other_stacks:
        if 0 <= address - start <= len(stack) - 8:
            return int.from_bytes(stack[address - start : address - start + 8], "little")
    raise LookupError(address)


def _undo_wild_call(registers: Registers, thread: RawThread) -> Registers:
    """Returns the caller's registers.

    After a call through a bad pointer nothing has run yet, so the return address is where the call left it.
    """
    if HOST.link:
        return registers | {HOST.pc: registers[HOST.link]}
    return registers | {HOST.pc: _load(thread, registers[HOST.sp]), HOST.sp: registers[HOST.sp] + 8}


def _step(row: UnwindRow, registers: Registers, thread: RawThread) -> Registers:
    if row.cfa_expression:
        cfa = _evaluate(row.cfa_expression, [], registers, thread)
    else:
        cfa = registers[HOST.dwarf[row.cfa_register]] + row.cfa_offset
    caller = {name: registers[name] for name in HOST.preserved if name in registers}
    caller[HOST.sp] = cfa
    # Such a function keeps its rules for its last instructions, though it has restored its caller's registers by then.
    is_leaving = row.rules.get(_RBP) == _AT_RBP and not row.cfa_expression
    is_leaving = is_leaving and not registers[HOST.sp] <= registers[HOST.dwarf[_RBP]] < cfa
    for number, rule in row.rules.items():
        if number >= len(HOST.dwarf) or (is_leaving and rule.how == "at_expression"):
            continue
        name = HOST.dwarf[number]
        if rule.how == "at":
            caller[name] = _load(thread, cfa + rule.number)
        elif rule.how == "undefined":
            caller.pop(name, None)
        elif rule.how == "offset":
            caller[name] = cfa + rule.number
        elif rule.how == "register":
            caller[name] = registers[HOST.dwarf[rule.number]]
        else:
            value = _evaluate(rule.expression, [cfa], registers, thread)
            caller[name] = _load(thread, value) if rule.how == "at_expression" else value
    caller[HOST.pc] = caller.get(HOST.dwarf[row.return_register], 0) & HOST.address_mask
    return caller


def _evaluate(expression: bytes, stack: list[int], registers: Registers, thread: RawThread) -> int:
    """Returns the value of a DWARF expression.

    Only the operations of signal trampolines, PLT entries and realigned stacks are known.
    """
    code = Reader(expression)
    while code:
        operation = code.byte()
        if 0x30 <= operation <= 0x4F:
            stack.append(operation - 0x30)
        elif 0x70 <= operation <= 0x8F:
            stack.append(registers[HOST.dwarf[operation - 0x70]] + code.signed())
        elif operation in _CONSTANTS:
            stack.append(code.fixed(_CONSTANTS[operation]))
        elif operation == 0x06:
            stack.append(_load(thread, stack.pop()))
        elif operation == 0x13:
            stack.pop()
        elif operation == 0x23:
            stack.append(stack.pop() + code.unsigned())
        else:
            right = stack.pop()
            stack.append(int(_BINARY[operation](stack.pop(), right)) & _WORD)
    return stack[-1]
