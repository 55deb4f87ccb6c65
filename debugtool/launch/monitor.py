"""The background watch over a running job: samples, hangs, the time limit, and what is said about them."""

import threading
import time
from collections.abc import Callable
from typing import TYPE_CHECKING

from debugtool.launch.sampler import Sampler
from debugtool.launch.supervisor import Supervisor
from debugtool.messages import say

if TYPE_CHECKING:
    from debugtool.analysis.findings import Progress
    from debugtool.findings import Findings
    from debugtool.launch.watchdog import Watchdog
    from debugtool.model import Run

_TICK = 0.25
# A scheduler follows SIGTERM with SIGKILL, which dbgrun does not survive.
_SAVE_AFTER_SIGNAL = 3.0
_SAMPLES_BEFORE_LIMIT = 3.0
# The first of those samples also shows moves from long before, so motion is judged by the later ones.
_LAST_SAMPLES = 2.0
MOVING_AGAIN = "the job is moving again, so the report of a hang is withdrawn"


class Monitor:
    def __init__(self, supervisor: Supervisor) -> None:
        self._supervisor, self._options = supervisor, supervisor.options
        self._sampler = Sampler(supervisor)
        self._started = time.monotonic()
        self._stopping = threading.Event()
        self._watchdog: Watchdog | None = None
        self._findings: Findings | None = None
        self._saved_termination: object = None
        self._suspected = False
        # The hang that has been reported.
        self.hang: Run | None = None
        # Set when the job is to be ended, with the run that says why if one could be made.
        self.must_end = False
        self.verdict_to_end: Run | None = None
        self.paused = threading.Event()
        self._threads: list[threading.Thread] = []
        self._add_thread(self._census, 0.05, _TICK)
        self._add_thread(self._watch, _TICK, _TICK)

    @property
    def findings(self) -> "Findings":
        from debugtool.findings import Findings

        options = self._options
        self._findings = self._findings or Findings(options.out, all_frames=options.all_frames, redact=options.redact)
        return self._findings

    @property
    def watchdog(self) -> "Watchdog":
        from debugtool.launch.watchdog import Watchdog

        self._watchdog = self._watchdog or Watchdog(self._supervisor, self._sampler)
        return self._watchdog

    def end_job(self, run: "Run | None") -> None:
        self.verdict_to_end, self.must_end = run, True

    def start(self) -> None:
        for thread in self._threads:
            thread.start()

    def stop(self) -> None:
        self._stopping.set()
        for thread in filter(threading.Thread.is_alive, self._threads):
            thread.join()

    def withdraw(self) -> None:
        if self._findings:
            self._findings.withdraw()

    def _add_thread(self, step: Callable[[], None], at_first: float, later: float) -> None:
        self._threads.append(threading.Thread(target=self._repeat, args=(step, at_first, later), daemon=True))

    def _repeat(self, step: Callable[[], None], at_first: float, later: float) -> None:
        warned = False
        while not self._stopping.wait(at_first if time.monotonic() - self._started < 10 else later):
            try:
                step()
            except Exception as error:
                if not warned:
                    say(f"warning: internal error while watching the job, which goes on: {error!r}")
                warned = True

    def _census(self) -> None:
        self._supervisor.check_members()
        self._supervisor.find_unannounced()

    def _watch(self) -> None:
        if self.must_end:
            return
        if self.paused.is_set():
            for member in self._supervisor.roster.live:
                member.activity.note_progress()
            return
        try:
            self._sampler.tick()
            for addition in self._supervisor.additions:
                addition.tick()
            self._save_after_termination()
        finally:
            self._check_time_limit()
        supervisor = self._supervisor
        if self.hang and not supervisor.termination and supervisor.principals and self.watchdog.has_moved_again():
            self.hang = None
            self._on_moving_again()
        if self.must_end or self.hang:
            return
        if 0 < self._options.hang_after <= time.monotonic() - supervisor.waiting_since():
            self._check_for_hang()

    def _on_moving_again(self) -> None:
        self.withdraw()
        say(MOVING_AGAIN)

    @property
    def time_left(self) -> float:
        return (self._options.timeout or float("inf")) - (time.monotonic() - self._started)

    def _check_time_limit(self) -> None:
        left = self.time_left
        try:
            if left < _SAMPLES_BEFORE_LIMIT:
                for member in self._supervisor.roster.live:
                    if left <= 0 or time.monotonic() - member.activity.sampled_at > 0.7:
                        self._sampler.sample(member)
                self._sampler.sample_programs()
        finally:
            if left <= 0:
                self._on_time_limit()

    def _on_time_limit(self) -> None:
        run = None
        try:
            run = self._look_at_time_limit()
        except Exception as error:
            say(f"warning: the job has reached its time limit, and no report could be made, after {error!r}")
        self.end_job(run)

    def _look_at_time_limit(self) -> "Run":
        from debugtool.launch.watchdog import look_closely

        return look_closely(self._supervisor, "timeout", time.monotonic() - _LAST_SAMPLES)

    def _save_after_termination(self) -> None:
        termination = self._supervisor.termination
        if (
            termination
            and termination is not self._saved_termination
            and time.time() - termination.time > _SAVE_AFTER_SIGNAL
        ):
            from debugtool.launch.assemble import assemble

            self._saved_termination = termination
            self.findings.save(assemble(self._supervisor, "signal", termination.still_since))

    def _check_for_hang(self) -> None:
        from debugtool.diagnosis import judge

        found = self.watchdog.look() if self.watchdog.is_due() else None
        if found and not self._stopping.is_set():
            run, progress = found
            if progress.state == "blocked":
                self._on_hang(judge(run))
            elif progress.state == "undecided":
                self._on_suspicion(run, progress)

    def _on_hang(self, run: "Run") -> None:
        if self._options.on_hang == "kill":
            self.end_job(run)
            return
        self.hang = run
        self.findings.publish(run)
        say("the job is left running; --on-hang kill would end it")
        if culprit := self._supervisor.roster.get(run.verdict.culprits[0].pid if run.verdict.culprits else 0):
            self._supervisor.on_failure(culprit)

    def _on_suspicion(self, run: "Run", progress: "Progress") -> None:
        from debugtool.render.verdict import suspicion

        if not self._suspected:
            self._suspected = True
            look = f"`dbgrun attach {self._supervisor.job.pid}` shows more"
            say(f"{suspicion(run, progress)}; the job is left alone, and {look}")
