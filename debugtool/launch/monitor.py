"""The background watch over a running job: samples, hangs, the time limit, and what is said about them."""

import threading
import time
from collections.abc import Callable
from typing import TYPE_CHECKING

from debugtool.launch.sampler import Sampler
from debugtool.launch.supervisor import Supervisor
from debugtool.messages import say

if TYPE_CHECKING:
    from debugtool.analysis.progress import Assessment
    from debugtool.findings import Findings
    from debugtool.launch.watchdog import Watchdog
    from debugtool.model import Run

_TICK = 0.25
# A scheduler follows SIGTERM with SIGKILL, which dbgrun does not survive.
_SAVE_AFTER_SIGNAL = 3.0
_SAMPLES_BEFORE_LIMIT = 3.0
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
        # The hang that has been reported, and since when the job has been still.
        self.hang: tuple[Run, float] | None = None
        # Set when the job is to be ended, with the run that says why.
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
        if self.verdict_to_end:
            return
        if self.paused.is_set():
            for member in self._supervisor.roster.live:
                member.activity.note_progress()
            return
        self._sampler.tick()
        for addition in self._supervisor.additions:
            addition.tick()
        self._save_after_termination()
        self._check_time_limit()
        if (
            self.hang
            and self._supervisor.still_since() != self.hang[1]
            and not self._supervisor.termination
            and self._supervisor.principals
        ):
            self.hang = None
            self._on_moving_again()
        if self.verdict_to_end or self.hang:
            return
        if 0 < self._options.hang_after <= time.monotonic() - self._supervisor.still_since():
            self._check_for_hang()

    def _on_moving_again(self) -> None:
        self.withdraw()
        say(MOVING_AGAIN)

    @property
    def _time_left(self) -> float:
        return (self._options.timeout or float("inf")) - (time.monotonic() - self._started)

    def _check_time_limit(self) -> None:
        left = self._time_left
        if left < _SAMPLES_BEFORE_LIMIT:
            for member in self._supervisor.roster.live:
                if left <= 0 or time.monotonic() - member.activity.sampled_at > 0.7:
                    self._sampler.sample(member)
        if left <= 0:
            self._on_time_limit()

    def _on_time_limit(self) -> None:
        from debugtool.launch.watchdog import look_closely

        self.verdict_to_end = look_closely(self._supervisor, "timeout", self._supervisor.still_since())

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
        from debugtool.analysis.verdict import judge
        from debugtool.launch.watchdog import Watchdog

        self._watchdog = self._watchdog or Watchdog(self._supervisor, self._sampler)
        since = self._supervisor.still_since()
        found = self._watchdog.check()
        if found and not self._stopping.is_set():
            run, assessment = found
            if assessment.state == "blocked":
                self._on_hang(judge(run), since)
            elif assessment.state == "undecided":
                self._on_suspicion(run, assessment)

    def _on_hang(self, run: "Run", since: float) -> None:
        if self._options.on_hang == "kill":
            self.verdict_to_end = run
            return
        self.hang = run, since
        self.findings.publish(run)
        say("the job is left running; --on-hang kill would end it")
        if culprit := self._supervisor.roster.get(run.verdict.culprits[0].pid if run.verdict.culprits else 0):
            self._supervisor.on_failure(culprit)

    def _on_suspicion(self, run: "Run", assessment: "Assessment") -> None:
        if not self._suspected:
            self._suspected = True
            look = f"`dbgrun attach {self._supervisor.job.pid}` shows more"
            say(f"no progress seen for {run.stalled:.0f} s, but {assessment.reason}; the job is left alone, and {look}")
