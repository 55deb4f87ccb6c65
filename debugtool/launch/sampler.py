"""The periodic look at a running job, kept to a small share of one processor."""

import os
import time
from weakref import WeakKeyDictionary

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
        self._programs_sampled_at = time.monotonic()

    def tick(self) -> None:
        members = self._supervisor.roster.live
        for member in members:
            member.sample_usage()
            if self._is_due(member, len(members)):
                self.sample(member)
        if time.monotonic() - self._programs_sampled_at >= self._hang_interval:
            self.sample_programs()

    def sample_programs(self) -> None:
        self._programs_sampled_at = time.monotonic()
        self._supervisor.programs.sample(self._supervisor.program_pids())

    @property
    def _hang_interval(self) -> float:
        return max((self._supervisor.options.hang_after or float("inf")) / _SAMPLES_PER_HANG, 0.2)

    def sample(self, member: Member) -> None:
        before = sum(os.times()[:4])
        member.sample()
        self._cost += (min(sum(os.times()[:4]) - before, 0.1) - self._cost) / 4
        self._sampled_size[member] = member.memory[-1][1] if member.memory else 0
        if member.refresh_identity():
            self._supervisor.roster.place()

    def _is_due(self, member: Member, count: int) -> bool:
        since = time.monotonic() - (member.activity.sampled_at or member.activity.moved_at)
        if since >= self._hang_interval:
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
