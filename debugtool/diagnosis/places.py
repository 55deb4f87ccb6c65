"""Where actors are and how they failed, in forms by which they can be compared and grouped."""

from collections.abc import Hashable
from functools import lru_cache

from debugtool.diagnosis.actors import Actor
from debugtool.knowledge.collectives import arguments_of
from debugtool.knowledge.family import grouped
from debugtool.knowledge.frameworks import KNOWN
from debugtool.knowledge.glue import is_telling, own_frames, python_site, telling_frame, user_lines
from debugtool.knowledge.threads import needs_of
from debugtool.lazy_regex import lazy_regex
from debugtool.model import Frame, Frames, ProcessGroup

_PORT = lazy_regex(r"[0-9]{1,5}")


@lru_cache(maxsize=16_384)
def python_path(frames: Frames) -> tuple[Frame, ...]:
    """Returns the Python frames that say where a thread is, outermost first."""
    return tuple(frame for frame in reversed([*own_frames(frames)]) if frame.kind == "python" and is_telling(frame))


@lru_cache(maxsize=16_384)
def _lines(frames: Frames) -> tuple[int, int]:
    own, every = user_lines(frames), python_path(frames)
    return hash(tuple((each.function, each.line) for each in own)), hash(
        tuple((each.function, each.line) for each in every)
    )


def own_place_of(actor: Actor) -> Hashable:
    """Returns a key for the actor's call and the user's lines above it, or for the collective that its device is at."""
    if actor.queued:
        return operation_of(actor)
    return actor.thread and (actor.wait, _lines(actor.calling_frames)[0])


def place_of(actor: Actor) -> Hashable:
    """Returns a key for the call and all Python lines above it.

    Ranks on one line of the user's can part in a framework.
    """
    return actor.thread and (actor.wait, _lines(actor.calling_frames))


def operation_of(actor: Actor) -> Hashable:
    """Returns a key for the actor's unfinished collectives: their groups, sequence numbers and arguments."""
    return tuple([(each.group, each.sequence, arguments_of(each)) for each in actor.in_flight])


def by_step(actors: list[Actor]) -> list[list[Actor]]:
    """Returns the actors grouped by the step that they are at, the largest group first.

    Ranks on one line can be at different steps, and ranks that wait for devices on different lines at the same.
    """
    if any(actor.is_on_device for actor in actors):
        return grouped(actors, operation_of)
    return grouped(actors, lambda actor: (place_of(actor), operation_of(actor)))


def are_in_several_groups(actors: list[Actor]) -> bool:
    return len({entry.group for actor in actors for entry in actor.in_flight}) > 1


def by_root(actors: list[Actor]) -> dict[int, list[Actor]]:
    """Returns the actors by the root that each has named.

    Empty unless all are known to be in one collective with a root.
    """
    roots: dict[int, list[Actor]] = {}
    for actor in actors:
        root = needs_of(actor.thread).rank
        if root is None or actor.is_in_a_message or not actor.in_flight:
            return {}
        roots.setdefault(root, []).append(actor)
    return roots if len(set(map(operation_of, actors))) == 1 else {}


def by_port(actors: list[Actor]) -> dict[int, list[Actor]]:
    """Returns the actors that are opening torch's store for the rendezvous, by the port that each has passed."""
    ports: dict[int, list[Actor]] = {}
    for actor in actors:
        thread = actor.thread
        if thread is None or not _is_joining(actor):
            continue
        for value in (each for each in thread.values if each.name == "port" and _PORT.fullmatch(each.text)):
            if any(frame.function == "_create_c10d_store" for frame in thread.frames[value.frame : value.frame + 1]):
                ports.setdefault(int(value.text), []).append(actor)
    return ports


def joining_as_one_rank(actors: list[Actor]) -> list[list[Actor]]:
    """Returns each set of processes that are joining the job under the same rank."""
    joining = {id(each.process): each for each in actors if _is_joining(each) and not each.process.rank_is_guessed}
    return [same for same in grouped(joining.values(), lambda actor: actor.process.rank) if same[1:]]


def _is_joining(actor: Actor) -> bool:
    return actor.wait is not None and actor.wait.kind == "rendezvous" and not is_creating_a_group(actor)


def is_creating_a_group(actor: Actor) -> bool:
    return (
        actor.wait is not None and actor.wait.kind == "rendezvous" and actor.wait.call.startswith(KNOWN.group_creators)
    )


def group_being_created(actor: Actor) -> ProcessGroup | None:
    """Returns the group whose members the actor waits for. None in the barrier after that, which is among all ranks."""
    if not (actor.process.groups and is_creating_a_group(actor)):
        return None
    is_in_barrier = any(frame.function in KNOWN.barriers_after_creation for frame in python_path(actor.calling_frames))
    return None if is_in_barrier else actor.process.groups[-1]


def likeness(actor: Actor) -> Hashable:
    """Returns a key that is equal for processes that failed in the same way."""
    failure = actor.failure
    frames = failure.exceptions[0].frames if failure.exceptions else failure.thread.frames if failure.thread else None
    types = tuple([exception.type for exception in failure.exceptions])
    return actor.process.role, failure.kind, failure.signal, failure.recovered, types, frames and _sites(frames)


@lru_cache(maxsize=4096)
def _sites(frames: Frames) -> Hashable:
    # An asynchronous framework raises everything from one line of its own, so the user's line counts too.
    return tuple(frame and (frame.function, frame.line) for frame in (telling_frame(frames), python_site(frames)))
