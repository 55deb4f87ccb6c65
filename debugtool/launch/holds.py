"""Capturing the whole job while the process that has failed waits, before its launcher kills the rest."""

import threading
import time
from collections.abc import Callable

from debugtool.launch.member import Incident, Member
from debugtool.launch.roster import Roster

_HOLD_LIMIT = 10.0
# How long a rank that only lost its peer waits for that peer to say why.
_VICTIM_HOLD = 4.0
# Failures this close together are one event, and the first look at each process is the telling one.
_EPISODE = 30.0
_AT_ONCE = 8


class Holds:
    def __init__(self, roster: Roster, with_locals: bool, capture_programs: Callable[[], None]) -> None:
        self._roster, self._with_locals, self._capture_programs = roster, with_locals, capture_programs
        self._slots = threading.Semaphore(_AT_ONCE)
        self._episode_start = 0.0
        # Set by a second Ctrl-C, and when the job has ended.
        self.impatient = threading.Event()

    def wait_until(self, done: Callable[[], bool], seconds: float) -> None:
        deadline = time.monotonic() + seconds
        while not done() and time.monotonic() < deadline and not self.impatient.wait(0.01):
            pass

    def for_each(self, members: list[Member], work: Callable[[Member], None], seconds: float) -> None:
        """In parallel. Work that is not done in time goes on, but nobody waits for it."""

        def run(member: Member) -> None:
            with self._slots:
                work(member)

        workers = [threading.Thread(target=run, args=(member,), daemon=True) for member in members]
        for worker in workers:
            worker.start()
        self.wait_until(lambda: not any(worker.is_alive() for worker in workers), seconds)

    def forget(self) -> None:
        """What was captured turned out to be no failure."""
        self._episode_start = 0.0

    def capture_all(self, *, afresh: bool = False, limit: float = _HOLD_LIMIT) -> None:
        now = time.time()
        if afresh or now - self._episode_start > _EPISODE:
            self._episode_start = now
            self._capture_programs()
        since = self._episode_start
        members = sorted(self._roster.live, key=lambda member: member.placement.role != "rank")
        self.for_each(members, lambda member: self._capture(member, since), limit)
        self._roster.place()
        if afresh:
            self.forget()

    def _capture(self, member: Member, since: float) -> None:
        with member.capturing:
            # A look at a process that waits at its fatal signal is the last word on it.
            if member.snapshot is None or (member.snapshot.time < since and not member.snapshot.held):
                member.refresh_identity()
                member.capture(with_locals=self._with_locals)

    def hold(self, member: Member, incident: Incident) -> None:
        """Returns when the failing process may go on."""
        if not member.is_essential or incident.meaning == "quit":
            return
        self.capture_all()
        if _tells_of_mismatch(incident):
            # Only then: the read runs Python in every rank, which could change how a damaged one dies.
            self.for_each(self._roster.live, Member.read_recorder, 3.0)
        if member.placement.role == "rank" and _is_victim(incident):
            self.wait_until(self._cause_is_known, _VICTIM_HOLD)

    def _cause_is_known(self) -> bool:
        ranks = [member for member in self._roster.everyone if member.placement.role == "rank"]
        incidents = [rank.incident for rank in ranks if rank.incident and rank.incident.time > time.time() - _EPISODE]
        all_heard = all(rank.incident or rank.ended for rank in ranks)
        return all_heard or not all(map(_is_victim, incidents))


def _is_victim(incident: Incident) -> bool:
    return incident.meaning in ("peer", "timeout")


def _tells_of_mismatch(incident: Incident) -> bool:
    from debugtool.analysis.errors import meaning_of_text

    thrown = (meaning_of_text("", throw.message or "") for throw in incident.throws.throws)
    return "mismatch" in (incident.meaning, *thrown)
