"""Who waits for whom, from how far each rank has come in its process groups' sequences of collectives."""

from collections import Counter, defaultdict
from collections.abc import Sequence

from debugtool.analysis.threads import communicating_thread
from debugtool.evidence.roll import Roll
from debugtool.evidence.source import Clue
from debugtool.model import Collective

DEFAULT_GROUP = "0"
# Ranks may hand these different sizes.
_UNEVEN = ("all_to_all", "alltoall", "scatter", "gather", "coalesced")


def compare(clues: Sequence[Clue], roll: Roll, *, complete: bool = True) -> None:
    """Fills in each excerpt's `waits_for`, and its stance where the rank is the odd one out.

    Silence counts against a rank only if every record that is there could be read.
    """
    groups: dict[str, list[tuple[Clue, Collective]]] = defaultdict(list)
    for clue in clues:
        for entry in clue.collectives:
            groups[entry.group].append((clue, entry))
    for name, states in groups.items():
        waiting = [(clue, entry) for clue, entry in states if not entry.finished]
        for sequence in {entry.sequence for _, entry in waiting}:
            here = [(clue, entry) for clue, entry in waiting if entry.sequence == sequence]
            behind = _ranks([clue for clue, entry in states if entry.sequence < sequence])
            odd = [] if behind else _odd_ones(here)
            awaited = behind or _ranks(odd) or (_silent(name, states, roll) if complete else [])
            for clue, _ in here:
                if not any(clue is other for other in odd):
                    clue.excerpt.waits_for = sorted({*clue.excerpt.waits_for, *awaited})


def _ranks(clues: list[Clue]) -> list[int]:
    return [clue.process.rank for clue in clues if clue.process.rank is not None]


def _call(entry: Collective) -> str:
    is_even = entry.sizes and not any(word in entry.operation.lower() for word in _UNEVEN)
    return f"{entry.operation} of sizes {entry.sizes}" if is_even else entry.operation


def _odd_ones(here: list[tuple[Clue, Collective]]) -> list[Clue]:
    ((usual, count),) = Counter(_call(entry) for _, entry in here).most_common(1)
    odd = [(clue, entry) for clue, entry in here if _call(entry) != usual and count > len(here) / 2]
    for clue, entry in odd:
        clue.excerpt.stance = "cause"
        clue.excerpt.meaning = f"Its collective {entry.sequence} is {_call(entry)}, where most ranks call {usual}."
    return [clue for clue, _ in odd]


def _silent(group: str, states: list[tuple[Clue, Collective]], roll: Roll) -> list[int]:
    """Members that left no record. If they are many, their records are more likely missing than they are."""
    heard = set(_ranks([clue for clue, _ in states]))
    members = set(next((entry.members for _, entry in states if entry.members), ()))
    if not members and group == DEFAULT_GROUP:
        size = max(clue.process.world_size or 0 for clue, _ in states)
        members = set(range(size or max(roll.ranks, default=-1) + 1))
    silent = sorted(members - heard)
    if len(silent) >= max(len(heard), 2):
        return []
    if roll.is_open:
        return silent
    # A rank on another host writes its record there, and one that was captured in a collective is not late.
    return [rank for rank in silent if rank in roll.ranks and not communicating_thread(roll.ranks[rank])]
