"""One stack from two: each native call of the interpreter loop is replaced by its run of Python frames."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from msgspec.structs import replace

from debugtool.lazy_regex import lazy_regex
from debugtool.model import Frame, Frames, Merge, Value

_LOOP = lazy_regex(r"_PyEval_EvalFrameDefault($|\.)|_TAIL_CALL_")
_LONGEST_CYCLE = 48
_FOLD_FROM = 32
_MOST_FRAMES = 4000


class Merged(NamedTuple):
    merge: Merge
    frames: list[Frame]
    note: str | None = None


def is_interpreter_loop(frame: Frame) -> bool:
    return frame.kind == "native" and bool(_LOOP.match(frame.function or ""))


def loop_positions(native: Sequence[Frame]) -> list[int]:
    loops = {frame for frame in set(native) if is_interpreter_loop(frame)}
    positions = [position for position, frame in enumerate(native) if frame in loops]
    # A tail-calling interpreter can show its opcode handler and the loop that started it. They are one call.
    handlers = {position for position in positions if (native[position].function or "").startswith("_TAIL_CALL_")}
    return [position for position in positions if position - 1 not in handlers]


def split_runs(python: Sequence[tuple[Frame, bool]]) -> list[list[Frame]]:
    """Returns the Python frames in runs, one for each call of the interpreter loop.

    `python` pairs each frame, innermost first, with whether the loop was entered for it.
    """
    runs: list[list[Frame]] = [[]]
    for frame, entry in python:
        runs[-1].append(frame)
        if entry:
            runs.append([])
    return [run for run in runs if run]


def merge(
    native: Sequence[Frame],
    loops: list[int],
    runs: list[list[Frame]],
    *,
    native_complete: bool,
    same_moment: bool = True,
) -> Merged:
    """Returns the native stack with the Python runs in place of the loop's frames.

    `same_moment` is false for the frames of a traceback, which can lack some from anywhere in the stack.
    """
    if len(loops) == len(runs):
        return Merged("exact" if native_complete or not runs else "approximate", _replace(native, loops, runs))
    if same_moment and native_complete and runs and len(loops) == len(runs) + 1:
        note = "one interpreter call has no Python frame; taken to be the innermost, which was starting or ending"
        return Merged("approximate", _replace(native, loops[1:], runs), note)
    if not native_complete and loops and len(loops) < len(runs):
        rest = [frame for run in runs[len(loops) :] for frame in run]
        return Merged("approximate", _replace(native, loops, runs) + rest)
    counts = f"{len(loops)} native calls of the interpreter do not match {len(runs)} runs of Python frames"
    return Merged("unmerged", [*native, *(frame for run in runs for frame in run)], counts if loops and runs else None)


def _replace(native: Sequence[Frame], loops: list[int], runs: list[list[Frame]]) -> list[Frame]:
    by_position = dict(zip(loops, runs, strict=False))
    return [frame for position, call in enumerate(native) for frame in by_position.get(position, (call,))]


def fold_recursion(frames: list[Frame]) -> tuple[Frames, str | None]:
    """Returns the frames with each long recursion kept once, with its count, and a note if an irregular one had to be
    cut as well.
    """
    folded: list[Frame] = []
    position = 0
    while position < len(frames):
        span, repeat = _cycle_at(frames, position)
        folded.append(replace(frames[position], span=span, repeat=repeat) if repeat > 1 else frames[position])
        folded += frames[position + 1 : position + span]
        position += span * repeat
    if len(folded) <= _MOST_FRAMES:
        return Frames(folded), None
    half = _MOST_FRAMES // 2
    note = f"{len(folded) - _MOST_FRAMES:,} frames from the middle of this stack are left out"
    return Frames(folded[:half] + folded[-half:]), note


def _cycle_at(frames: list[Frame], start: int) -> tuple[int, int]:
    first = frames[start]
    for span, frame in enumerate(frames[start + 1 : start + 1 + _LONGEST_CYCLE], 1):
        if frame is first:
            cycle, repeat = frames[start : start + span], 1
            while frames[start + span * repeat : start + span * (repeat + 1)] == cycle:
                repeat += 1
            if repeat > 2 and span * repeat >= _FOLD_FROM:
                return span, repeat
    return 1, 1


class StackValues:
    """Keeps values with their frames while one stack is merged and folded, which changes the frames' positions.

    Call `attach` for each frame that has values, and `placed_in` once the stack is complete.
    """

    def __init__(self) -> None:
        self._by_identity: dict[int, tuple[Frame, Sequence[Value]]] = {}

    def attach(self, frame: Frame, values: Sequence[Value]) -> Frame:
        """Returns an equal frame to use in its place. The `frame` of these values is ignored."""
        if not values:
            return frame
        # The calls of a recursion share one object, and each has its own values.
        own = replace(frame)
        self._by_identity[id(own)] = own, values
        return own

    def placed_in(self, frames: Iterable[Frame]) -> tuple[Value, ...]:
        """Returns the values of those frames that are still there, with their positions."""
        return tuple(
            replace(value, frame=position)
            for position, frame in enumerate(frames if self._by_identity else ())
            if id(frame) in self._by_identity
            for value in self._by_identity[id(frame)][1]
        )
