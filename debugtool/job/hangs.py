"""Noticing that a job has stopped making progress."""

import math
from collections.abc import Callable, Iterable
from functools import partial

from debugtool.analysis.actors import Actor
from debugtool.analysis.findings import Progress
from debugtool.analysis.suite_diagnosis import assess_job
from debugtool.job.assemble import assemble
from debugtool.job.captures import Captures
from debugtool.job.process import JobProcess
from debugtool.job.sampler import Sampler
from debugtool.job.spinning import confirm_spinners
from debugtool.job.state import JobState
from debugtool.model import Run

_LONGEST_PROBE = 30.0
_FEWEST_SAMPLES = 3


class HangDetector:
    """Each look stops the job for a moment. So one is taken only when somebody has waited long, and the threads that
    the last look found them waiting for have stopped moving too."""

    def __init__(
        self, state: JobState, captures: Captures, sampler: Sampler, borrow_gdb: Callable[[JobProcess], None]
    ) -> None:
        self._state, self._captures, self._sampler, self._borrow_gdb = state, captures, sampler, borrow_gdb
        self._hang_after = state.options.hang_after
        self._looked_at = self._next_look = self._waiting_since = 0.0
        # By process and thread id: those that the job waited for at the last look, and those of them that moved.
        self._awaited: list[tuple[int, int]] = []
        self._moving: list[tuple[int, int]] = []

    def is_due(self) -> bool:
        now, since = self._state.loop.now(), self._state.waiting_since()
        if not self._hang_after or now - since < self._hang_after:
            return False
        if since != self._waiting_since:
            return now - self._looked_at >= self._hang_after
        if (quiet_at := self._last_move(self._moving) + self._hang_after) > self._looked_at:
            return now >= quiet_at
        return now >= self._next_look

    def has_moved_again(self) -> bool:
        """Whether anything that the job waited for has made progress since the last look."""
        return self._last_move(self._awaited) > self._looked_at

    def _last_move(self, threads: Iterable[tuple[int, int]]) -> float:
        state, times = self._state, []
        for pid, tid in threads:
            process = state.table.get(pid)
            activity = process.activity if process else state.programs.activities.get(pid)
            times.append((activity and activity.progress_time(tid)) or -math.inf)
        return max(times, default=-math.inf)

    def look(self) -> tuple[Run, Progress] | None:
        """The run and what to make of it, if somebody in the job has waited long enough for that."""
        state = self._state
        if any(each.activity.samples < _FEWEST_SAMPLES for each in state.principals):
            return None
        for process in state.table.live:
            self._sampler.sample(process)
        self._sampler.sample_programs()
        now, since = self._state.loop.now(), state.waiting_since()
        if now - since < self._hang_after:
            return None
        self._looked_at, self._waiting_since, self._moving = now, since, []
        # Set first, so that a fault in the analysis does not have the job stopped at every tick.
        self._next_look = now + max(self._hang_after, (now - since) / 2)
        self._captures.look()
        run = assemble(state, "hang", now - self._hang_after)
        progress = assess_job(run)
        self._awaited, self._moving = _ids(progress.awaited), _ids(progress.moving)
        if progress.state == "blocked":
            wait = partial(self._captures.wait_until, self.has_moved_again, min(self._hang_after, _LONGEST_PROBE))
            progress = confirm_spinners(progress, state.table, self._borrow_gdb, wait)
        self._next_look += self._state.loop.now() - now
        run.stalled = max(self._state.loop.now() - max(self._last_move(self._awaited), since), self._hang_after)
        # A runner's stack goes with its test, and a runner without one is among nobody's awaited.
        has_moved = state.suite.moved_at > now or (progress.reason != "logging" and self.has_moved_again())
        return run, Progress("progress") if has_moved else progress


def _ids(actors: Iterable[Actor]) -> list[tuple[int, int]]:
    """Any thread of a program stands for it."""
    return [
        (actor.process.pid, thread.tid)
        for actor in actors
        for thread in (actor.process.threads if actor.process.program else [actor.thread])
        if thread and thread.tid
    ]
