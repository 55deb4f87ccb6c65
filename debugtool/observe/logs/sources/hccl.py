"""HCCL's lines about a failed task, which name the rank that it waited for."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import islice

from debugtool.knowledge.words import ranks_label
from debugtool.lazy_regex import lazy_regex
from debugtool.model import LogExcerpt, Process, ProcessKey
from debugtool.model.logs import WaitedFor
from debugtool.observe.logs import cann
from debugtool.observe.logs.cann import CannEntry
from debugtool.observe.logs.logfile import LogFile
from debugtool.observe.logs.process_table import LogWriters
from debugtool.observe.logs.sources import LogObservation

_WORLD = "hccl_world_group"
_REMOTE = lazy_regex(r"remote rank:? ?\[(\d{1,7})\]")
_GROUP = lazy_regex(r"(?:group:|identifier)\[([^\]]+)\]")
_OWN = lazy_regex(r"(?:rankId:?|\], rank)\[(\d{1,7})\]")
_SIZE = lazy_regex(r"(?:rankSize|:ranks)\[(\d{1,7})\]")
_MOST_ENTRIES, _SHOWN = 64, 4
# Tasks that fail within this many seconds of the first are the same stall, on other streams.
_SAME_STALL = 60.0


@dataclass
class _Member:
    """What one process's log says. All its rank numbers count within a group, which need not be the whole job."""

    process: Process
    log: LogFile
    failures: list[CannEntry] = field(default_factory=list)
    ranks: dict[str, int] = field(default_factory=dict)
    sizes: dict[str, int] = field(default_factory=dict)


def _members(logs: Sequence[LogFile], table: LogWriters) -> list[_Member]:
    members: dict[ProcessKey, _Member] = {}
    for log in logs:
        joins = [line for line in log.head().splitlines() if "Entry-HcclCommInit" in line]
        failures = islice(cann.errors(log, b"remote rank", b"rankId"), _MOST_ENTRIES if log.owner else None)
        for entry in [*(entry for line in joins for entry in cann.parse(line)), *failures]:
            if (process := table.writer(log, entry.pid, entry.time)) is None:
                continue
            member = members.setdefault(process.key, _Member(process, log))
            if entry.level == "ERROR" and entry not in member.failures and len(member.failures) < _MOST_ENTRIES:
                member.log = member.log if member.failures else log
                member.failures.append(entry)
            named, own, size = (pattern.search(entry.text) for pattern in (_GROUP, _OWN, _SIZE))
            if own and (named or "[TaskExceptionHandler]" in entry.text):
                group = named[1] if named else _WORLD
                member.ranks.setdefault(group, int(own[1]))
                member.sizes.setdefault(group, int(size[1]) if size else 0)
    return list(members.values())


def _world_groups(members: list[_Member], table: LogWriters) -> set[str]:
    """Returns the groups that span the whole job.

    torch names its groups by number, so a group counts as the whole job if nothing says that it is smaller.
    """
    sizes = {group: size for member in members for group, size in member.sizes.items()}
    known = [process.world_size or rank + 1 for rank, process in table.ranks.items()]
    least = max([len(members), *known, *sizes.values()])
    renumbered = {
        group for member in members for group, rank in member.ranks.items() if member.process.rank not in (None, rank)
    }
    fitting = {group for group, size in sizes.items() if size >= least or (not size and len(sizes) == 1)}
    return (fitting - renumbered) | {_WORLD}


def learn_ranks(logs: Sequence[LogFile], table: LogWriters) -> None:
    """With no captured run, these lines are what ties a pid to a rank."""
    members = _members(logs, table)
    worlds = _world_groups(members, table)
    for member in members:
        for group in [group for group in member.ranks if group in worlds][:1]:
            member.process.world_size = member.sizes[group] or None
            if member.process.rank is None and member.process.role == "rank":
                table.set_rank(member.process, member.ranks[group])


def read(logs: Sequence[LogFile], table: LogWriters) -> Iterator[LogObservation]:
    members = _members(logs, table)
    worlds = _world_groups(members, table)
    in_job: dict[str, dict[int, int | None]] = defaultdict(dict)
    for member in members:
        for group, rank in member.ranks.items():
            in_job[group][rank] = member.process.rank
    for member in members:
        entries = sorted(member.failures, key=lambda entry: entry.time)
        entries = [entry for entry in entries if entry.time < entries[0].time + _SAME_STALL]
        if not (awaited := list(dict.fromkeys(_awaited(entries)))):
            continue
        peers = [rank if group in worlds else in_job[group].get(rank) for group, rank in awaited]
        waits_for = sorted({peer for peer in peers if peer not in (None, member.process.rank) and peer is not None})
        whom = [ranks_label(waits_for)] if waits_for else []
        whom += [
            f"member {rank} of {group}" for (group, rank), peer in zip(awaited, peers, strict=True) if peer is None
        ]
        if whom:
            lines = [entry.text for entry in entries[:_SHOWN]]
            excerpt = LogExcerpt("HCCL", member.log.shown_path, lines, stance="victim", waits_for=waits_for)
            excerpt.time, excerpt.fact = entries[0].time, WaitedFor(tuple(whom))
            yield LogObservation(member.process, excerpt)


def _awaited(entries: list[CannEntry]) -> Iterator[tuple[str, int]]:
    """Yields the group and the remote rank of each failed task.

    A task's group is on the line of its remote rank, or on a later one.
    """
    for index, entry in enumerate(entries):
        # The line before that one has the peer's address, which hccl_links.py prefers to a number without a group.
        if (remote := _REMOTE.search(entry.text)) and "transport create fail" not in entry.text:
            nearby = [*entries[index:], *reversed(entries[:index])]
            named = next(filter(None, (_GROUP.search(other.text) for other in nearby)), None)
            yield named[1] if named else _WORLD, int(remote[1])
