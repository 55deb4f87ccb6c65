"""What each rank's samples say: the share of its time that it waits for other ranks, and where the rest goes."""

import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import NamedTuple

from debugtool.knowledge.frameworks import KNOWN
from debugtool.knowledge.frameworks.python import SOME_COLLECTIVE
from debugtool.knowledge.glue import in_transport, is_telling, own_frames, user_lines
from debugtool.knowledge.waits import COMMUNICATION, is_waiting_module, recognise_wait
from debugtool.lazy_regex import lazy_regex
from debugtool.model import Frame, Frames, Process, Profile, SampledStack, Thread, Track, Wait

# A function is named if it has this much of the excess of the best one, which is often just its caller.
_MOST_OF = 0.6
_NOISE = 0.05
_SHARED_OBJECTS = lazy_regex("|".join(call.file for call in KNOWN.primitives if call.scope == "family"))


class StackShare(NamedTuple):
    """The share of a track's samples that one stack has."""

    stack: SampledStack
    share: float
    wait: Wait | None
    is_for_peers: bool = False


class Excess(NamedTuple):
    """A function in which some ranks spend more of their time than the others."""

    # Its line with the most of that.
    frame: Frame
    share: float
    # None where there are no others.
    usual_share: float | None
    # What they wait in for most of that time, and the commonest stack there.
    wait: Wait | None
    stack: SampledStack


@dataclass
class RankTime:
    process: Process
    profile: Profile
    # That of the thread which takes part in the job's steps.
    track: Track
    # In the order of the track's stacks.
    spent: list[StackShare]

    @cached_property
    def samples(self) -> int:
        return sum(stack.count for stack in self.track.stacks)

    @cached_property
    def waiting(self) -> float:
        return sum(each.share for each in self.spent if each.is_for_peers)

    @cached_property
    def timeline(self) -> dict[int, StackShare]:
        """By moment."""
        first, stride = self.profile.first_moment, self.profile.stride
        return {
            first + step * stride: self.spent[position]
            for step, position in enumerate(self.track.timeline)
            if 0 <= position < len(self.spent)
        }

    @property
    def starvation(self) -> float:
        """The share of the time in which it was ready to run that it had no processor."""
        ready = self.track.running + self.track.queued
        return self.track.queued / ready if ready > 0 else 0.0


def rank_times(processes: Iterable[Process]) -> list[RankTime]:
    """Returns how each sampled rank spent its time or, where there is none, how the other sampled processes did."""
    sampled = [(each, each.profile) for each in processes if each.profile and any(map(_count, each.profile.tracks))]
    sampled = [pair for pair in sampled if pair[0].role == "rank"] or sampled
    ranks = {(process.host, process.pid) for process, _ in sampled}
    options = [
        [
            RankTime(process, profile, track, _with_peers(track, process, profile, ranks))
            for track in profile.tracks
            if track.owner != "workers" and _count(track)
        ]
        for process, profile in sampled
    ]
    # The thread that both waits and works. One that only listens for peers, or only joins another, does not.
    waiting: dict[str | None, float] = defaultdict(float)
    working: dict[str | None, float] = defaultdict(float)
    for option in (option for each in options for option in each):
        weight = option.samples / max(option.profile.seconds * option.profile.rate, 1)
        waiting[option.track.function] += weight * option.waiting
        working[option.track.function] += weight * (1 - option.waiting)

    def fitness(option: RankTime) -> tuple[float, bool]:
        function = option.track.function
        return round(min(waiting[function], working[function]) / len(options), 2), option.track.owner == "main"

    return [max(each, key=fitness) for each in options if each]


def _count(track: Track) -> int:
    return max(sum(stack.count for stack in track.stacks), 0)


def spent_in(track: Track) -> list[StackShare]:
    total, is_main = _count(track) or 1, track.owner != "threads"
    return [
        StackShare(stack, stack.count / total, _wait(stack.frames, stack.syscall, stack.syscall_file, is_main))
        for stack in track.stacks
    ]


@lru_cache(maxsize=16_384)
def _wait(frames: Frames, syscall: str | None, file: str | None, is_main: bool) -> Wait | None:
    wait = recognise_wait(Thread(None, None, "unmerged", frames, syscall=syscall, syscall_file=file), is_main=is_main)
    native = [frame for frame in frames if frame.kind == "native"]
    if wait is None and native and in_transport(native[0]):
        return Wait("collective", SOME_COLLECTIVE)
    # The thread that would tell whether such a computation is in a collective is not sampled.
    is_relayed = any(re.search(relay.front, frame.function or "") for relay in KNOWN.relays for frame in native)
    return Wait("device", wait.call) if wait and is_relayed and wait.kind not in COMMUNICATION else wait


def _with_peers(track: Track, process: Process, profile: Profile, ranks: set[tuple[str, int]]) -> list[StackShare]:
    # Without workers, only other ranks can be behind a queue, lock or barrier that processes share.
    is_childless = len(ranks) > 1 and all(each.owner != "workers" for each in profile.tracks)

    def is_for_peers(each: StackShare) -> bool:
        if each.wait is None:
            return False
        is_shared = is_childless and each.stack.syscall is not None and _is_in_shared_object(each.stack.frames)
        reads_a_peer = any((process.host, pid) in ranks for pid in each.stack.awaits)
        return each.wait.kind in COMMUNICATION or is_shared or reads_a_peer

    return [each._replace(is_for_peers=is_for_peers(each)) for each in spent_in(track)]


@lru_cache(maxsize=4096)
def _is_in_shared_object(frames: Frames) -> bool:
    files = [frame.file or "" for frame in frames if frame.kind == "python"][:2]
    return bool(files) and is_waiting_module(files[0]) and any(map(_SHARED_OBJECTS.search, files))


@lru_cache(maxsize=16_384)
def lines_of(frames: Frames) -> tuple[Frame, ...]:
    """Returns the lines by which a person would say where a thread is, innermost first."""
    return user_lines(frames) or tuple(
        each for each in own_frames(frames) if each.kind == "python" and is_telling(each)
    )


def _function(frame: Frame) -> tuple[str | None, str | None]:
    return frame.function, frame.file


def _shares(groups: Sequence[list[StackShare]]) -> tuple[dict[object, float], dict[object, float]]:
    """Returns the mean share of each function and of each line, with all that they call, and their
    depths summed by share.
    """
    by_stack: dict[Frames, float] = defaultdict(float)
    for each in (each for group in groups for each in group):
        by_stack[each.stack.frames] += each.share / len(groups)
    shares: dict[object, float] = defaultdict(float)
    depths: dict[object, float] = defaultdict(float)
    for frames, share in by_stack.items():
        lines = lines_of(frames)
        for function, depth in {_function(line): depth for depth, line in enumerate(reversed(lines))}.items():
            shares[function] += share
            depths[function] += share * depth
        for line in set(lines):
            shares[line] += share
    return shares, depths


def excess_of(own: Sequence[list[StackShare]], usual: Sequence[list[StackShare]]) -> Excess | None:
    """Returns the function or line in which `own` exceed `usual` most. Both arguments have one list for each rank.

    All ranks make the same steps, so the same work has the same share of the time in each.
    """
    (shares, depths), (usual_shares, _) = _shares(own), _shares(usual)
    excess = {key: share - usual_shares.get(key, 0.0) for key, share in shares.items() if share > 0}
    worst_lines = {_function(key): key for key in sorted(excess, key=excess.__getitem__) if isinstance(key, Frame)}

    def measure(function: tuple[str | None, str | None]) -> object:
        """Returns the key by which to compare this function: itself, or its worst line.

        A script's top level, a training loop or a thread's function has all of the time, so only a line tells.
        """
        line = worst_lines[function]
        is_shared = usual_shares.get(function, 0.0) > 2 * _NOISE and excess[line] >= _MOST_OF * excess[function]
        return line if is_shared or line.function == "<module>" else function

    keys = {function: measure(function) for function in worst_lines}
    best = max((excess[key] for key in keys.values()), default=0.0)
    if best <= 0:
        return None
    fitting = [function for function, key in keys.items() if excess[key] >= _MOST_OF * best]
    # A helper that all ranks spend time in says less than a caller of it that only these do.
    rarest = min(usual_shares.get(keys[function], 0.0) for function in fitting)
    fitting = [function for function in fitting if usual_shares.get(keys[function], 0.0) <= 2 * rarest + _NOISE]
    function = max(fitting, key=lambda function: depths[function] / shares[function])
    line, key = worst_lines[function], keys[function]
    there = [each for group in own for each in group if line in lines_of(each.stack.frames)]
    waits: dict[Wait | None, float] = defaultdict(float)
    for each in there:
        waits[each.wait] += each.share
    wait = max(waits, key=waits.__getitem__)
    commonest = max((each for each in there if each.wait == wait), key=lambda each: each.stack.count)
    usual_share = usual_shares.get(key, 0.0) if usual else None
    return Excess(
        line, shares[key], usual_share, wait if 2 * waits[wait] > sum(waits.values()) else None, commonest.stack
    )


def commonest_lines(ranks: Sequence[RankTime]) -> list[tuple[Frame | None, Wait | None, float]]:
    """Returns the innermost lines of these ranks, each with its wait and its mean share, the largest first."""
    shares: dict[tuple[Frame | None, Wait | None], float] = defaultdict(float)
    for each in (each for rank in ranks for each in rank.spent):
        shares[next(iter(lines_of(each.stack.frames)), None), each.wait] += each.share / len(ranks)
    return sorted(((*key, share) for key, share in shares.items()), key=lambda row: -row[2])
