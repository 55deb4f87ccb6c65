"""Noticing that a job has stopped making progress."""

import time

from debugtool.analysis.family import communicating_thread
from debugtool.analysis.glue import in_transport
from debugtool.analysis.progress import Assessment, assess
from debugtool.capture.gdb import GdbError
from debugtool.capture.snapshot import CaptureError
from debugtool.launch.assemble import assemble
from debugtool.launch.breakpoints import Site
from debugtool.launch.member import Member
from debugtool.launch.sampler import Sampler
from debugtool.launch.supervisor import Supervisor
from debugtool.model import Frame, Run, Trigger
from debugtool.symbols.unwind import Unwinder

_LONGEST_PROBE = 30.0
_CAPTURE_LIMIT = 60.0


def look_closely(supervisor: Supervisor, trigger: Trigger, since: float | None) -> Run:
    """Capture the whole job now. Threads' motion is judged over the samples after `since`."""
    supervisor.holds.capture_all(afresh=True, limit=_CAPTURE_LIMIT)
    supervisor.holds.for_each(supervisor.roster.live, Member.read_recorder, _CAPTURE_LIMIT)
    return assemble(supervisor, trigger, since)


class Watchdog:
    def __init__(self, supervisor: Supervisor, sampler: Sampler) -> None:
        self._supervisor, self._sampler = supervisor, sampler
        self._hang_after = supervisor.options.hang_after
        self._next_look = 0.0

    def check(self) -> tuple[Run, Assessment] | None:
        """The run and what to make of it, if the job has stood still long enough to be worth stopping."""
        supervisor, now = self._supervisor, time.monotonic()
        since = supervisor.still_since()
        if (
            not self._hang_after
            or now < self._next_look
            or now - since < self._hang_after
            or supervisor.tracing.suspended
        ):
            return None
        if any(member.activity.samples < 3 for member in supervisor.principals):
            return None
        for member in supervisor.roster.live:
            self._sampler.sample(member)
        if supervisor.still_since() != since:
            return None
        run = look_closely(supervisor, "hang", max(since, now - self._hang_after))
        assessment = assess(run)
        if assessment.state == "blocked":
            assessment = self._confirm_spinners(run, since)
        if supervisor.still_since() != since:
            assessment = Assessment("progress")
        # Each look stops the job for a moment, so a long quiet spell gets ever fewer.
        self._next_look = time.monotonic() + max(self._hang_after, (now - since) / 2)
        run.stalled = time.monotonic() - since
        return run, assessment

    def _confirm_spinners(self, run: Run, since: float) -> Assessment:
        """A tight loop of collectives looks just like one that never returns. A breakpoint tells them apart."""
        supervisor = self._supervisor
        spinners = [
            (member, thread.tid)
            for process in run.processes
            if (member := supervisor.roster.get(process.pid))
            and (thread := communicating_thread(process))
            and thread.motion == "spinning"
            and thread.tid
        ]
        borrowed = [member for member, _ in spinners if not member.is_traced]
        try:
            for member in borrowed:
                supervisor.trace(member, even_if_off=True)
            if not all(_watch_return(member, tid) for member, tid in spinners):
                return Assessment(
                    "undecided", "a rank spins in a call, and gdb could not check whether that call returns"
                )
            if spinners:
                supervisor.holds.wait_until(
                    lambda: supervisor.still_since() != since, min(self._hang_after, _LONGEST_PROBE)
                )
            return Assessment("blocked")
        finally:
            for member, _ in spinners:
                _stop_watching(member)
            for member in borrowed:
                supervisor.tracing.release(member)


def _watch_return(member: Member, tid: int) -> bool:
    """Break where the thread comes back from the call that it spins in."""
    inferior, snapshot = member.inferior, member.snapshot
    if inferior is None or inferior.gone or snapshot is None:
        return False
    thread = next(thread for thread in snapshot.threads if thread.tid == tid)
    calls = Unwinder().unwind(thread, snapshot.code).calls
    depth = next(
        (depth for depth, call in enumerate(calls) if call.code and call.code.elf and call.code.elf.is_interpreter),
        len(calls),
    )
    paths = [call.code.path if call.code else "" for call in calls[:depth]]
    # A loop in the user's own native code never comes back to Python, but does come back from MPI.
    transport = [depth for depth, path in enumerate(paths) if in_transport(Frame("native", None, None, None, path))]
    caller = transport[-1] + 1 if transport else depth
    if not 0 < caller < len(calls):
        return False
    address = calls[caller].address + 1
    member.watched_returns[tid] = address
    try:
        with inferior.paused():
            inferior.insert({address: Site("return")})
    except (CaptureError, GdbError, OSError):
        return False
    member.activity.note_pause()
    return True


def _stop_watching(member: Member) -> None:
    while member.watched_returns and member.inferior:
        member.inferior.remove(member.watched_returns.popitem()[1])
