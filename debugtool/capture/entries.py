"""Which Python frames the interpreter loop was entered for, on Python 3.13 and later.

py-spy reports this, and up to 3.12 a traceback shows it. Later tracebacks do not, so for a throw at which py-spy is
rationed it is read from the interpreter's chain of frames, with the offsets that the interpreter publishes.
"""

from typing import NamedTuple

from debugtool.capture import procfs
from debugtool.capture.code import Code, CodeMap

_COOKIE = int.from_bytes(b"xdebugpy", "little")
# For each minor version, the word of _Py_DebugOffsets at which the offsets of a thread's state start, and then a frame's.
_TABLES = {13: (19, 28), 14: (22, 31)}
_INTERPRETERS_HEAD, _THREADS_HEAD = 5, 9
_OWNED_BY_C = 3
_MOST_LINKS = 5000


class _Offsets(NamedTuple):
    next_thread: int
    current_frame: int
    tid: int
    previous: int
    executable: int
    owner: int


def entry_flags(memory: procfs.Memory, code: CodeMap, tid: int) -> tuple[bool, ...]:
    """One flag for each frame of a stopped thread, innermost first. Nothing for other versions."""
    for region in code.regions:
        if region.elf and region.elf.is_interpreter and (runtime := region.elf.address_of("_PyRuntime")):
            words = memory.words(region.bias + runtime, 40)
            tables = _TABLES.get(words[1] >> 16 & 0xFF)
            if words[0] != _COOKIE or tables is None:
                break
            state, frame = words[tables[0] :], words[tables[1] :]
            offsets = _Offsets(state[2], state[4], state[6], frame[1], frame[2], frame[5])
            interpreter = memory.word(region.bias + runtime + words[_INTERPRETERS_HEAD])
            thread = memory.word(interpreter + words[_THREADS_HEAD])
            return _flags(memory, region, offsets, _current_frame(memory, offsets, thread, tid))
    return ()


def _current_frame(memory: procfs.Memory, offsets: _Offsets, thread: int, tid: int) -> int:
    for _ in range(_MOST_LINKS):
        if not thread:
            break
        if memory.word(thread + offsets.tid) == tid:
            return memory.word(thread + offsets.current_frame)
        thread = memory.word(thread + offsets.next_thread)
    return 0


def _flags(memory: procfs.Memory, interpreter: Code, offsets: _Offsets, frame: int) -> tuple[bool, ...]:
    assert interpreter.elf
    built_in = range(interpreter.start, interpreter.bias + max(s.address + s.size for s in interpreter.elf.segments))
    flags: list[bool] = []
    for _ in range(_MOST_LINKS):
        data = memory.read(frame, offsets.owner + 1) if frame else b""
        if len(data) <= offsets.owner:
            return tuple(flags)
        if data[offsets.owner] >= _OWNED_BY_C:
            flags[-1:] = [True] if flags else []
        # The frame under a specialized call of __init__ runs code that is part of the interpreter's own file.
        elif _pointer(data, offsets.executable) not in built_in:
            flags.append(False)
        frame = _pointer(data, offsets.previous)
    return ()


def _pointer(data: bytes, offset: int) -> int:
    return int.from_bytes(data[offset : offset + 8], "little")
