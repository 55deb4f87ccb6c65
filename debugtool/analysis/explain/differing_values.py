"""Ranks make different calls, and some variables differ in the last of the user's frames that they share."""

from functools import lru_cache

from debugtool.diagnosis.actors import Actor
from debugtool.diagnosis.explanation import Culprit, Explanation, Precedence
from debugtool.diagnosis.places import own_place_of
from debugtool.knowledge.differences import Difference, differences_in
from debugtool.knowledge.family import grouped
from debugtool.knowledge.glue import user_lines
from debugtool.knowledge.values import Holder
from debugtool.knowledge.waits import communicates
from debugtool.lazy_regex import lazy_regex
from debugtool.model import Frame, Frames, Value

_MOST_IN_SENTENCE, _MOST_NAMED = 2, 3
_NAME_OF_RANK = lazy_regex(r"(?i)rank|process_index")
_FRACTION = lazy_regex(r"\d\.\d|\de-\d")


def explain(culprit: Culprit) -> Explanation | None:
    """Returns an explanation that names those variables, starting with the ones in the branch's condition."""
    sides = _sides(culprit)
    if len(sides) < 2 or not any(map(_holder_of, sides[0])):
        return None
    depth = _divergence_depth([user_lines(side[0].calling_frames) for side in sides])
    if depth is None:
        return None
    values = [[(actor.process, _values_at(actor, depth)) for actor in side] for side in sides]
    found = differences_in(pair for side in values for pair in side)
    found = [each for each in found if not (each.is_the_rank and _NAME_OF_RANK.search(each.name))]
    conditions = _branch_conditions([side[0][1] for side in values])
    side_of = {id(actor.process): number for number, side in enumerate(sides) for actor in side}
    in_condition = [each for name in conditions for each in found if each.name == name and _separates(each, side_of)]
    others = [each for each in found if each not in in_condition and _follows_sides(each, side_of)]
    telling = [*in_condition, *others][:_MOST_NAMED]
    if not telling:
        return None
    opening = f"in {user_lines(sides[0][0].calling_frames)[-1 - depth].function}, "
    leading = in_condition[:_MOST_IN_SENTENCE]
    return Explanation(
        cause="unknown",
        sentence=opening + "; ".join(map(str, leading)) if leading else None,
        is_addition=True,
        evidence=tuple(f"{opening}{each}" for each in telling[len(leading) :]),
        precedence=Precedence.GENERAL,
    )


def _sides(culprit: Culprit) -> list[list[Actor]]:
    """Returns the ranks by where they are, the blamed ones first."""
    finding = culprit.finding
    waiters = [dependency.waiter for dependency in finding.victims if communicates(dependency.waiter.thread)]
    if not (finding.compared or (finding.shape == "stuck" and waiters)):
        return []
    blamed = finding.vote.odd if finding.vote else finding.causes
    actors = dict.fromkeys([*blamed, *(finding.compared or waiters)])
    ranks = [each for each in actors if each.process.role == "rank" and user_lines(each.calling_frames)]
    # Outvoted ranks may be on the others' line, with other sizes or at another step.
    odd = set(blamed)
    sides = grouped(ranks, lambda actor: (actor in odd, own_place_of(actor)))
    return sorted(sides, key=lambda side: side[0] not in odd)


def _divergence_depth(stacks: list[tuple[Frame, ...]]) -> int | None:
    """Returns how far the last frame that all have in common is from the outermost, counting the user's frames."""
    depth = None
    for position, frames in enumerate(zip(*map(reversed, stacks), strict=False)):
        if len({frame.function for frame in frames}) > 1:
            break
        depth = position
        if len({frame.line for frame in frames}) > 1:
            break
    return depth


def _values_at(actor: Actor, depth: int) -> list[Value]:
    holder = _holder_of(actor)
    position = _position_of(holder.frames, depth) if holder else None
    return [value for value in holder.values if value.frame == position] if holder else []


def _holder_of(actor: Actor) -> Holder | None:
    """Returns the actor's thread or, if it gave up waiting, the error of that wait. None if neither has values."""
    errors = actor.failure.exceptions if actor.state == "failed" else []
    holders: list[Holder | None] = [actor.process.main_thread if actor.acts_for_main else actor.thread, *errors]
    lines = user_lines(actor.calling_frames)
    return next((each for each in holders if each and each.values and user_lines(each.frames) == lines), None)


@lru_cache(maxsize=4096)
def _position_of(frames: Frames, depth: int) -> int | None:
    own = [position for position, frame in enumerate(frames) if frame.user and frame.kind == "python"]
    own = own[: len(user_lines(frames))]
    return own[-1 - depth] if depth < len(own) else None


def _branch_conditions(sides: list[list[Value]]) -> list[str]:
    """Returns the names in the conditions that only some sides are under, and then those in the last condition."""
    named = [{(value.condition_line, value.name): None for value in side if value.condition_line} for side in sides]
    every = sorted({key: None for side in named for key in side}, key=lambda key: -key[0])
    of_some = [name for line, name in every if not all((line, name) in side for side in named)]
    return list(dict.fromkeys([*of_some, *(name for line, name in every if line == every[0][0])]))


def _separates(difference: Difference, side_of: dict[int, int]) -> bool:
    """Returns whether the first side has no value that another has. Equal values would have gone the same way."""
    sides = [{side_of[id(each)] for each in processes} for processes in difference.variants.values()]
    return {0} in sides and all(own == {0} or 0 not in own for own in sides) and any(0 not in own for own in sides)


def _follows_sides(difference: Difference, side_of: dict[int, int]) -> bool:
    """Returns whether the ranks of each side agree on the variable's value.

    A seed, a loss or a time differs between all ranks, also between those that went the same way.
    """
    if difference.is_the_rank or any(_FRACTION.search(text) for text in difference.variants):
        return False
    pairs = {(side_of[id(each)], text) for text, processes in difference.variants.items() for each in processes}
    return len(pairs) == len(dict(pairs))
