"""What ended the process of a core: the signal as it first arrived, and the C++ exception that nothing caught."""

import signal
from typing import NamedTuple

from msgspec.structs import replace

from debugtool.knowledge.chain import is_carrier, is_terminating
from debugtool.knowledge.last_words import add_last_words
from debugtool.lazy_regex import lazy_regex
from debugtool.model import Failure, Frames, PythonException, SignalSender, Thread, Throw, Trap
from debugtool.observe.capture import faults
from debugtool.observe.capture.exceptions import exception_in_hand, read_class, type_of
from debugtool.observe.capture.source import python_frame
from debugtool.observe.core.file import Core
from debugtool.observe.core.libraries import CoreLibraries
from debugtool.observe.events.channel import Message
from debugtool.observe.events.words import words_at_signal
from debugtool.observe.merge import fold_recursion
from debugtool.observe.symbols.unwind import NativeCall
from debugtool.target.binary.code import CodeMap
from debugtool.target.binary.demangle import demangle_type
from debugtool.target.cpython.exceptions import carried_exceptions
from debugtool.target.cpython.frames import PythonFrame
from debugtool.target.linux.arch import HOST, X86_64, Registers

_FAULTS = (signal.SIGSEGV, signal.SIGBUS, signal.SIGFPE, signal.SIGILL, signal.SIGABRT, signal.SIGTRAP, signal.SIGSYS)
# What gcore records for a process that was only paused.
_NO_SIGNAL = (0, signal.SIGSTOP)

# x86-64 saves the processor's account of a fault with the registers, also for a handler that did not ask for it.
_FLAGS_IN_CONTEXT, _INFO_AFTER_CONTEXT = 176, 304
_RESUMES_A_FAULT = 1 << 16
_PAGE_FAULT = 14
# By trap number: the signal and its code.
_TRAPS = {0: (signal.SIGFPE, 1), 6: (signal.SIGILL, 2), 13: (signal.SIGSEGV, 0x80), 19: (signal.SIGFPE, 0)}

_THROWS = lazy_regex(r"__cxa_throw$")
_RETHROWS = lazy_regex(r"__cxa_rethrow$|std::rethrow_exception")


class FatalSignal(NamedTuple):
    """A fatal signal, and where its thread was."""

    signal: int
    registers: Registers
    trap: Trap | None = None
    sent_by: SignalSender | None = None
    # What glibc said as it aborted.
    message: str | None = None


def original_signal(core: Core, code: CodeMap, calls: list[NativeCall]) -> FatalSignal | None:
    """Returns the fatal signal as it first arrived, or None for a core of a paused process.

    `calls` are the first thread's. A handler, such as faulthandler's, raises the signal anew from its own frames.
    """
    thread, info = core.threads[0], core.signal_info
    number, registers = thread.signal, thread.registers
    if number in _NO_SIGNAL:
        return None
    if info is None:
        return FatalSignal(number, registers)
    if info.code > 0:
        return _trap(core, number, info.code, info.address, registers)
    if info.sender != core.pid:
        return FatalSignal(number, registers, sent_by=SignalSender("process", info.sender) if info.sender else None)
    handled = [(call, calls[at]) for at, call in enumerate(calls[:-1], 1) if call.row and call.row.signal_frame]
    for trampoline, interrupted in reversed(handled):
        if fault := _fault_behind(core, trampoline.registers[HOST.sp], registers | interrupted.registers):
            return fault
    if number == signal.SIGABRT:
        is_echo = handled and _returns_from_raising(handled[0][1], calls[0])
        registers = registers | (handled[0][1].registers if is_echo else {})
        return FatalSignal(number, registers, message=faults.abort_message(core, code))
    if handled and _returns_from_raising(handled[0][1], calls[0]):
        registers = registers | handled[0][1].registers
    elif handled or registers.get("eflags", 0) & _RESUMES_A_FAULT:
        return FatalSignal(number, registers, sent_by=SignalSender("handler"))
    return FatalSignal(number, registers, sent_by=SignalSender("itself"))


def _returns_from_raising(interrupted: NativeCall, innermost: NativeCall) -> bool:
    """Returns whether the handler was entered at the very instruction at which its own signal arrived."""
    return interrupted.address == innermost.address


def _trap(core: Core, number: int, code: int, address: int, registers: Registers) -> FatalSignal:
    sp, pc = registers[HOST.sp], registers[HOST.pc]
    trap = faults.read_trap(number, code, address, sp, pc, core.mappings) if number in _FAULTS else None
    return FatalSignal(number, registers, trap)


def _fault_behind(core: Core, context: int, registers: Registers) -> FatalSignal | None:
    flags, _, error, trap, _, address = core.words(context + _FLAGS_IN_CONTEXT, 6)
    if HOST is not X86_64 or not flags & _RESUMES_A_FAULT:
        return None
    if trap in _TRAPS:
        return _trap(core, *_TRAPS[trap], 0, registers)
    # A page fault can be either of two signals. The kernel writes which only for a handler that has asked.
    told, _, told_address = core.words(context + _INFO_AFTER_CONTEXT, 3)
    numbers = [core.threads[0].signal, *([told & 0xFFFFFFFF] if told_address == address else ())]
    number = next((number for number in numbers if number in (signal.SIGSEGV, signal.SIGBUS)), None)
    if trap != _PAGE_FAULT or number is None:
        return None
    is_mapped = error & 1 or any(mapping.start <= address < mapping.end for mapping in core.mappings())
    return _trap(core, number, 2 if is_mapped else 1, address, registers)


def failure_of(
    core: Core, libraries: CoreLibraries, fatal: FatalSignal, thread: Thread | None, calls: list[NativeCall]
) -> Failure:
    name = faults.signal_name(fatal.signal)
    failure = Failure("crash" if fatal.signal in _FAULTS else "killed", core.time, name, thread=thread, prompted=False)
    failure.trap, failure.sent_by, failure.message = fatal.trap, fatal.sent_by, fatal.message
    is_uncaught = fatal.signal == signal.SIGABRT and thread is not None and is_terminating(thread.frames)
    runtimes = {call.code.elf for call in calls[:16] if call.code and call.code.elf}
    if thread and is_uncaught and (address := exception_in_hand(core, fatal.registers, runtimes)):
        thrown = read_class(libraries, type_of(core, address))
        failure.kind = "exception"
        failure.throw = Throw(demangle_type(thrown.mangled_name), thrown.message_of(address), *_sites(thread))
        if is_carrier(failure.throw.type):
            failure.exceptions = [_exception(entry) for entry in carried_exceptions(libraries, libraries.code, address)]
    if failure.kind != "killed" and not (fatal.sent_by and fatal.sent_by.kind == "process"):
        tid = core.threads[0].tid
        add_last_words(failure, words_at_signal(libraries, libraries.code, tid, core.time, fatal.signal))
    return failure


def _exception(entry: Message) -> PythonException:
    frames = [python_frame(PythonFrame(*frame), "/", None) for frame in entry["frames"]]
    return PythonException(entry["type"], entry["message"], fold_recursion(frames)[0], entry["relation"])


def _sites(thread: Thread) -> tuple[Thread | None, Thread | None]:
    """Returns the throw or the rethrow, if the stack was not unwound.

    `terminate` itself rethrows to get the message.
    """
    for index, frame in reversed([*enumerate(thread.frames[:40])]):
        is_first = _THROWS.match(frame.function or "")
        if is_first or _RETHROWS.match(frame.function or ""):
            site = Thread(thread.tid, thread.name, thread.merge, Frames(thread.frames[index:]), thread.note)
            site.values = tuple(
                replace(each, frame=each.frame - index) for each in thread.values if each.frame >= index
            )
            return (site, None) if is_first else (None, site)
    return None, None
