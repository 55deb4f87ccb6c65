"""Comparing ranks that are all inside some collective: by their sequence numbers, and then by a clear majority."""

from collections import defaultdict
from collections.abc import Hashable
from functools import lru_cache
from typing import Literal, NamedTuple

import msgspec

from debugtool.analysis.actors import Actor
from debugtool.analysis.family import grouped
from debugtool.analysis.glue import is_telling, own_frames, user_lines
from debugtool.model import Frame, Frames


class Vote(NamedTuple):
    odd: list[Actor]
    by: Literal["at_exit", "behind", "outvoted"]


@lru_cache(maxsize=16_384)
def python_path(frames: Frames) -> tuple[Frame, ...]:
    """The Python frames that say where a thread is, outermost first."""
    return tuple(frame for frame in reversed([*own_frames(frames)]) if frame.kind == "python" and is_telling(frame))


@lru_cache(maxsize=16_384)
def _lines(frames: Frames) -> tuple[int, int]:
    own, every = user_lines(frames), python_path(frames)
    return hash(tuple((each.function, each.line) for each in own)), hash(
        tuple((each.function, each.line) for each in every)
    )


def own_place_of(actor: Actor) -> Hashable:
    """The call, and the user's lines that led to it."""
    return actor.thread and (actor.wait, _lines(actor.thread.frames)[0])


def place_of(actor: Actor) -> Hashable:
    """The call, and all the Python lines that led to it: ranks on one line of the user's can part in a framework."""
    return actor.thread and (actor.wait, _lines(actor.thread.frames))


def operation_of(actor: Actor) -> Hashable:
    return msgspec.json.encode([(each.group, each.sequence, each.operation, each.sizes) for each in actor.in_flight])


def step_of(actor: Actor) -> Hashable:
    """Ranks on one line can still be at different steps, or send different sizes."""
    return place_of(actor), operation_of(actor)


def are_in_several_groups(actors: list[Actor]) -> bool:
    return len({entry.group for actor in actors for entry in actor.in_flight}) > 1


def vote(actors: list[Actor]) -> Vote | None:
    at_exit = [actor for actor in actors if actor.wait and actor.wait.kind == "finalize"]
    if 0 < len(at_exit) < len(actors):
        return Vote(at_exit, "at_exit")
    if behind := _lagging(actors):
        return Vote(behind, "behind")
    # A rank may well come to the same operation by other lines, so the recorder is asked first.
    for key in (operation_of, step_of) if all(actor.in_flight for actor in actors) else (step_of,):
        if odd := outvoted(grouped(actors, key)):
            return Vote(odd, "outvoted")
    return None


def outvoted(groups: list[list[Actor]]) -> list[Actor]:
    """Takes the largest group first."""
    rest = [actor for group in groups[1:] for actor in group]
    return rest if groups and len(groups[0]) > max(len(rest), 1) else []


def _lagging(actors: list[Actor]) -> list[Actor]:
    """Ranks that have not reached a collective which others are in, unless those others keep them waiting in turn."""
    furthest: dict[str, int] = defaultdict(int)
    for entry in (entry for actor in actors for entry in actor.in_flight):
        furthest[entry.group] = max(furthest[entry.group], entry.sequence)
    if len(furthest) != 1:
        return []
    return [actor for actor in actors if any(each.sequence < furthest.get(each.group, 0) for each in actor.recorded)]
