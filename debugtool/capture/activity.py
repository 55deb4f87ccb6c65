"""Signs of life over time: which threads wake, move and do I/O. Sampling never stops the process."""

import time
from collections.abc import Hashable
from contextlib import suppress
from dataclasses import dataclass
from typing import Literal, NamedTuple

from debugtool.analysis.loops import loop_at
from debugtool.capture import procfs
from debugtool.capture.pyspy import PythonThread
from debugtool.model import Loop
from debugtool.symbols.source import absolute, is_user_file, source_lines

# More than any heartbeat, log line or polled flag file moves between two samples.
_BULK_BYTES = 64 << 10
_BULK_GROWTH = 4 << 20
_WAKEUP_BYTES = 8
_BUSY_SHARE = 0.05
_WORKING_SHARE = 0.3
_SWITCHES_PER_PAUSE = 8


class _Counters(NamedTuple):
    switches: int
    cpu: float
    read: int
    written: int
    writes: int


@dataclass
class _History:
    counters: _Counters
    woke: float = 0.0
    moved: float = 0.0
    share: float = 0.0


class Motion(NamedTuple):
    kind: Literal["stuck", "spinning", "moving"]
    busy: bool


def position(thread: PythonThread, directory: str, started: float | None) -> tuple[Hashable, Loop | None]:
    """Where a thread is, and in what kind of loop. All the lines of a loop that only waits are one place."""
    steps: list[tuple[str, str, int]] = []
    kind = None
    paths = [absolute(frame.file, directory) for frame in thread.frames]
    innermost_own = next((depth for depth, path in enumerate(paths) if is_user_file(path)), None)
    for depth, frame in reversed(list(enumerate(thread.frames))):
        path = paths[depth]
        loop = loop_at("".join(source_lines(path, started)), frame.line) if is_user_file(path) else None
        if loop and (loop.kind == "sleeping" or (loop.kind == "polling" and depth == innermost_own)):
            return (*steps, (frame.function, frame.file, loop.first)), loop.kind
        kind = (loop.kind if loop.kind == "bounded" else None) if loop else kind
        steps.append((frame.function, frame.file, frame.line))
    return tuple(steps), kind


def _counters(pid: int, tid: int) -> _Counters:
    status, io = procfs.fields(pid, f"task/{tid}/status"), {}
    with suppress(FileNotFoundError):  # a kernel without I/O accounting
        io = procfs.fields(pid, f"task/{tid}/io")
    switches = int(status["voluntary_ctxt_switches"]) + int(status["nonvoluntary_ctxt_switches"])
    return _Counters(
        switches, procfs.stat(pid, tid).cpu, *(int(io.get(name, 0)) for name in ("rchar", "wchar", "syscw"))
    )


class Activity:
    """Times are those of `time.monotonic`."""

    def __init__(self, pid: int, started: float) -> None:
        self._pid, self._started = pid, started
        self._threads: dict[int, _History] = {}
        self._places: dict[int, tuple[Hashable, float]] = {}
        self._resident = 0
        self._pauses = 0
        self.samples = 0
        self.sampled_at = 0.0
        # When the main thread last changed its line or wrote something; when any thread last moved real data.
        self.moved_at = self.worked_at = time.monotonic()

    def note_pause(self) -> None:
        """Being stopped wakes every thread, which is no sign of life."""
        self._pauses += 1

    def note_progress(self) -> None:
        self.moved_at = self.worked_at = time.monotonic()

    def main_has_run(self) -> bool:
        history = self._threads.get(self._pid)
        return history is None or history.counters != _counters(self._pid, self._pid)

    def sample(self, python: list[PythonThread] | None, directory: str) -> None:
        now = time.monotonic()
        threads = {}
        for tid in procfs.thread_ids(self._pid):
            with suppress(OSError, KeyError):
                threads[tid] = self._update(tid, now)
        self._threads, self._pauses = threads, 0
        resident = procfs.stat(self._pid).resident
        if abs(resident - self._resident) > _BULK_GROWTH:
            self._resident, self.worked_at = resident, now
        if python is not None:
            self._update_places(python, directory, now)
        if self._pid in threads:
            self.moved_at = max(self.moved_at, threads[self._pid].moved)
        self.samples += 1
        self.sampled_at = now

    def _update(self, tid: int, now: float) -> _History:
        after = _counters(self._pid, tid)
        history = self._threads.get(tid)
        if history is None:
            return _History(after, woke=now, moved=now)
        switches, cpu, read, written, writes = (new - old for new, old in zip(after, history.counters, strict=True))
        history.counters, history.share = after, cpu / max(now - self.sampled_at, 0.2)
        if switches > self._pauses * _SWITCHES_PER_PAUSE or cpu > 0.015:
            history.woke = now
        if read + written > _BULK_BYTES:
            history.moved = self.worked_at = now
        elif written != writes * _WAKEUP_BYTES:  # event loops wake each other with 8-byte writes
            history.moved = now
        return history

    def _update_places(self, python: list[PythonThread], directory: str, now: float) -> None:
        places = {}
        main = main_python_thread(self._pid, python)
        for thread in python:
            place, loop = position(thread, directory, self._started)
            history = self._threads.get(self._pid if thread is main else thread.tid or 0)
            # A loop that sleeps and still burns a processor is doing work in its condition.
            works = loop == "sleeping" and history is not None and history.share > _WORKING_SHARE
            before = self._places.get(thread.pthread)
            places[thread.pthread] = before if before and before[0] == place and not works else (place, now)
        self._places = places
        if main:
            self.moved_at = max(self.moved_at, places[main.pthread][1])

    def motion(self, tid: int, pthread: int | None, since: float) -> Motion | None:
        history = self._threads.get(tid)
        if history is None or self.samples < 2:
            return None
        moved = max(history.moved, self._places.get(pthread or 0, (None, 0.0))[1])
        kind: Literal["stuck", "spinning", "moving"] = "spinning" if history.woke > since else "stuck"
        return Motion("moving" if moved > since else kind, history.share > _BUSY_SHARE)


def main_python_thread(pid: int, python: list[PythonThread]) -> PythonThread | None:
    named = (thread for thread in python if thread.tid == pid or thread.name == "MainThread")
    # Where nothing names it, the main thread is the oldest, which py-spy lists last.
    return next(named, python[-1] if python else None)
