"""The periodic look at a running job, kept to a small share of one processor."""

import os
import time
from contextlib import suppress
from weakref import WeakKeyDictionary

from debugtool.capture import procfs
from debugtool.launch.member import Member
from debugtool.launch.supervisor import Supervisor

_SAMPLES_PER_HANG = 8
_FIRST_SAMPLE = 2.5
# 'Last seen' is at most this old for a rank.
_RANK_INTERVAL = 5.0
_SHARE = 0.01
_GROWTH = 64 << 20


class Sampler:
    def __init__(self, supervisor: Supervisor) -> None:
        self._supervisor = supervisor
        self._cost = 0.02
        self._sampled_size: WeakKeyDictionary[Member, int] = WeakKeyDictionary()
        self._other_programs: WeakKeyDictionary[Member, list[object]] = WeakKeyDictionary()

    def tick(self) -> None:
        members = self._supervisor.roster.live
        for member in members:
            member.sample_usage()
            if self._is_due(member, len(members)):
                self.sample(member)

    def sample(self, member: Member) -> None:
        before = sum(os.times()[:4])
        member.sample()
        self._cost += (min(sum(os.times()[:4]) - before, 0.1) - self._cost) / 4
        self._sampled_size[member] = member.memory[-1][1] if member.memory else 0
        if member.refresh_identity():
            self._supervisor.roster.place()
        if self._other_program_works(member):
            member.activity.note_progress()

    def _is_due(self, member: Member, count: int) -> bool:
        since = time.monotonic() - (member.activity.sampled_at or member.activity.moved_at)
        hang_after = self._supervisor.options.hang_after or float("inf")
        if since >= max(hang_after / _SAMPLES_PER_HANG, 0.2):
            return True
        if member.placement.role not in ("rank", "main"):
            return since >= max(6 * _RANK_INTERVAL, count * self._cost / _SHARE)
        if member.activity.samples == 0:
            return since >= _FIRST_SAMPLE
        # A process that is filling memory is the one most likely to be killed without warning.
        size = member.memory[-1][1] if member.memory else 0
        grown = size - self._sampled_size.get(member, 0) > max(_GROWTH, size // 8)
        # A sample just after it has gone quiet dates the start of a hang that a signal ends before --hang-after.
        went_quiet = member.activity.sampled_at < member.computed_at < time.monotonic() - 1
        return since >= (0.5 if grown else 2.0 if went_quiet else _RANK_INTERVAL)

    def _other_program_works(self, member: Member) -> bool:
        """A compiler or a copy that the process has started is the job's progress too."""
        roster = self._supervisor.roster
        counters: list[object] = []
        for child in procfs.children(member.pid):
            family = procfs.with_descendants([child])
            if not any(map(roster.get, family)):
                for pid in family:
                    with suppress(OSError, KeyError):
                        io = procfs.fields(pid, "io")
                        counters.append((pid, procfs.stat(pid).cpu, io["rchar"], io["wchar"]))
        before, self._other_programs[member] = self._other_programs.get(member, []), counters
        return counters != before
