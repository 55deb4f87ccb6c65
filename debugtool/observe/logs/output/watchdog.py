"""What the watchdog of torch's NCCL and HCCL backends prints when a collective times out.

The backend of torch 2.15 and later names only the group, so its lines tell no more than which ranks did not time out.
"""

import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

from debugtool.knowledge.collectives import DEFAULT_GROUP, UNKNOWN
from debugtool.knowledge.frameworks.nccl import WATCHDOG
from debugtool.lazy_regex import lazy_regex
from debugtool.model import Collective, LogExcerpt
from debugtool.model.logs import FinishedCollectives, InCollective, StuckWatchdog
from debugtool.observe.logs.output.messages import Message
from debugtool.observe.logs.output.writers import IN_GROUP, IN_NAMED_GROUP, Writers
from debugtool.observe.logs.process_table import LogWriters
from debugtool.observe.logs.sources import LogObservation

_TIMEOUT = lazy_regex(
    r"(?:timeout:|\] Work) Work[NH]CCL\(SeqNum=(\d{1,18}), OpType=(\w+), "
    r"(?:NumelIn=(\d{1,18}),|TensorShape=\[\[?([\d, ]{0,200})\])?"
)
_UNNUMBERED_TIMEOUT = lazy_regex(
    rf"{IN_NAMED_GROUP.pattern} (?:Operation timed out after|Aborting process (?:on rank \d+ )?due to timeout)"
)
_PROGRESS = lazy_regex(
    r"[Ll]ast enqueued (?:[NH]CCL )?work: (-?\d{1,20}), last completed (?:[NH]CCL )?work: (-?\d{1,20})(?!\d)"
)
_FAILED = lazy_regex(r"(?:at (?:NCCL )?work|sequence id): (\d{1,18})")
_STUCK = lazy_regex(r"watchdog got stuck for (\d+) seconds")
_LAUNCHER_ENDS = lazy_regex(r"closing signal|ChildFailedError|Root Cause \(first|srun: error: |slurmstepd: error: ")
# Sends and receives are counted apart from collectives, and a coalesced operation may be either.
_POINT_TO_POINT = ("send", "recv", "recvanysource", "coalesced")
_SHOWN, _KEPT = 3, 40
# Ranks enter a collective, and so time out in it, within this many seconds of each other as a rule.
_TIME_TO_REPORT = 2.0
_DAY = 24 * 3600


@dataclass
class _Report:
    """What one rank said of one process group."""

    rank: int
    entry: Collective
    # Its number within the group.
    inside: int | None = None
    # None where no line names the group. Without a GUID, each rank numbers its groups in its own way.
    group: str | None = None
    has_guid: bool = False
    # Otherwise its entry's sequence number is made up, and the same for all ranks.
    is_numbered: bool = True


def read(messages: Sequence[Message], writers: Writers, table: LogWriters) -> list[LogObservation]:
    by_rank: dict[int, dict[str, Message]] = defaultdict(dict)
    for message in messages:
        is_telling = any(each.search(message.text) for each in (_TIMEOUT, _UNNUMBERED_TIMEOUT, _PROGRESS, _STUCK))
        if is_telling and (rank := writers.rank_of(message)) is not None and len(by_rank[rank]) < _KEPT:
            by_rank[rank].setdefault(message.text, message)
    reports = {rank: _reports(rank, list(own.values())) for rank, own in by_rank.items()}
    _name_groups([report for own in reports.values() for report in own])
    observations, may_lack_ranks = [], not _had_time_to_report(messages)
    for rank, own in by_rank.items():
        lines = list(own.values())
        if process := writers.process_of(lines[0], rank):
            excerpt = _excerpt(lines, reports[rank])
            excerpt.collectives = [report.entry for report in reports[rank] if report.entry.group]
            excerpt.may_lack_ranks = may_lack_ranks
            # The watchdog names operations otherwise than Flight Recorder, which may have answered for the other ranks.
            is_position = not table.was_seen(process) and all(report.is_numbered for report in reports[rank])
            observations.append(LogObservation(process, excerpt, excerpt.collectives if is_position else ()))
    return observations


def _reports(rank: int, messages: list[Message]) -> list[_Report]:
    """Returns what one rank said of each process group, time-outs first.

    A time-out's line does not name its group, but a status line with the same number does.
    """
    entries = [(entry, message.text) for message in messages if (entry := _entry(message.text))]
    reports: list[_Report] = []
    for entry, text in sorted(entries, key=lambda each: each[0].operation == UNKNOWN):
        place, failed = IN_GROUP.search(text), _FAILED.search(text)
        group, sequence = (
            (place["guid"] or place["id"]) if place else None,
            int(failed[1]) if failed else entry.sequence,
        )
        same = (each for each in reports if each.entry.sequence == sequence and (failed or not entry.finished))
        report = next((each for each in same if group is None or each.group in (None, group)), None)
        if report is None:
            reports.append(report := _Report(rank, entry))
        if place and report.group is None:
            report.inside, report.group = int(place["rank"]), group
            report.has_guid = bool(place["guid"] or place["rest"])
    places = (_UNNUMBERED_TIMEOUT.search(message.text) for message in messages)
    return reports or [
        _Report(rank, Collective("", 1, UNKNOWN, False), inside, group, has_guid=True, is_numbered=False)
        for group, inside in {place["name"]: int(place["rank"]) for place in places if place}.items()
    ]


def _entry(text: str) -> Collective | None:
    if timeout := _TIMEOUT.search(text):
        sequence, operation, count, shape = timeout.groups()
        sizes = [[int(size) for size in re.findall(r"\d+", count or shape)]] if count or shape else []
        return Collective("", int(sequence), operation.lower(), False, sizes)
    if progress := _PROGRESS.search(text):
        # Before its first collective a rank says -1, which some releases print without a sign.
        enqueued, completed = (number if 0 <= number < 2**63 else 0 for number in map(int, progress.groups()))
        return Collective("", min(enqueued, completed + 1), UNKNOWN, completed >= enqueued)
    return None


def _name_groups(reports: list[_Report]) -> None:
    """Gives an entry its group and members where its sequence number can be compared with other ranks'."""
    by_group: dict[str, dict[int, _Report]] = defaultdict(dict)
    for report in reports:
        if report.entry.operation not in _POINT_TO_POINT and (report.group or report.inside in (None, report.rank)):
            by_group[report.group or DEFAULT_GROUP].setdefault(report.rank, report)
    for group, own in by_group.items():
        offsets = {report.rank - report.inside for report in own.values() if report.inside is not None}
        is_a_range = group != DEFAULT_GROUP and len(offsets) == 1 and min(offsets) >= 0
        if group == DEFAULT_GROUP or is_a_range or all(report.has_guid for report in own.values()):
            members = list(range(min(offsets), max(own) + 1)) if is_a_range else []
            for report in own.values():
                report.entry.group, report.entry.members = group, members


def _excerpt(messages: list[Message], reports: list[_Report]) -> LogExcerpt:
    excerpt = LogExcerpt(WATCHDOG, messages[0].log.shown_path, [message.line for message in messages[:_SHOWN]])
    waiting = next((report for report in reports if not report.entry.finished), None)
    if waiting:
        sequence, operation = waiting.entry.sequence, waiting.entry.operation
        if not waiting.is_numbered:
            excerpt.fact = InCollective(group=waiting.group, has_timed_out=True)
        elif operation != UNKNOWN:
            excerpt.fact = InCollective(sequence, waiting.group, operation, has_timed_out=True)
        else:
            excerpt.fact = InCollective(sequence, waiting.group)
        excerpt.stance = "victim"
    elif reports:
        excerpt.fact = FinishedCollectives(reports[0].entry.sequence)
    else:
        excerpt.stance, excerpt.fact = "victim", StuckWatchdog()
    return excerpt


def _had_time_to_report(messages: Sequence[Message]) -> bool:
    """Returns whether every rank had time to report a time-out: the log goes on to the launcher's end, and that did not
    come right after the time-outs.
    """
    timeouts = [each for each in messages if _TIMEOUT.search(each.text) or _UNNUMBERED_TIMEOUT.search(each.text)]
    # Ray prints one of several ranks' lines that differ only in their numbers.
    if not timeouts or any("across cluster]" in message.text for message in timeouts):
        return False
    endings = [message for message in messages if _LAUNCHER_ENDS.search(message.text)]
    if not endings:
        return all(message.log.owner for message in timeouts)
    first = min((message.clock for message in timeouts if message.clock is not None), default=None)
    ended = next((message.clock for message in endings if message.clock is not None), None)
    return first is None or ended is None or (ended - first) % _DAY >= _TIME_TO_REPORT
