"""What the watchdog of torch's NCCL backend prints when a collective times out."""

import re
from collections.abc import Iterator, Sequence

from msgspec.structs import replace

from debugtool.evidence.logfile import LogFile
from debugtool.evidence.roll import Roll
from debugtool.evidence.sequences import DEFAULT_GROUP, compare
from debugtool.evidence.source import Clue
from debugtool.model import Collective, LogExcerpt

_TIMEOUT = re.compile(
    r"collective operation timeout: WorkNCCL\(SeqNum=(\d{1,18}), OpType=(\w+), (?:NumelIn=(\d{1,18}), )?"
)
_PROGRESS = re.compile(r"[Ll]ast enqueued (?:NCCL )?work: (-?\d{1,18}), last completed (?:NCCL )?work: (-?\d{1,18})\D")
_IN_JOB = re.compile(r"\[rank(\d{1,7})\]:")
_IN_GROUP = re.compile(r"\[(?:PG (?:ID )?(?P<id>\d+)(?: PG GUID (?P<guid>[^ (]+))?[^\]]*? )?Rank (?P<rank>\d{1,7})\]")
# Sends and receives are counted apart from collectives.
_POINT_TO_POINT = ("SEND", "RECV", "RECVANYSOURCE", "COALESCED")
_SHOWN = 3
_ADVICE = "The watchdog aborts from its own thread, so that stack is not the caller's. Look at the rank that is late."


def read(logs: Sequence[LogFile], roll: Roll) -> list[Clue]:
    lines: dict[int, tuple[LogFile, list[str]]] = {}
    for log in logs:
        for line in log.lines(b"WorkNCCL(SeqNum=", b"ast enqueued "):
            rank = _rank(line, log) if _TIMEOUT.search(line) or _PROGRESS.search(line) else None
            if rank is not None and len(own := lines.setdefault(rank, (log, []))[1]) < 20 and line not in own:
                own.append(line)
    clues = [clue for rank, (log, own) in lines.items() for clue in _clue(rank, log, own, roll)]
    compare(clues, roll)
    return clues


def _rank(line: str, log: LogFile) -> int | None:
    """`Rank N` counts within the process group, so it serves only where nothing else gives the rank."""
    if prefixes := _IN_JOB.findall(line):
        return int(prefixes[-1])
    if log.owner:
        return log.owner.rank
    place = _IN_GROUP.search(line)
    return int(place["rank"]) if place and place["id"] in (None, DEFAULT_GROUP) else None


def _group(rank: int, lines: list[str]) -> str | None:
    """None where ranks cannot be compared: without a GUID, each rank numbers its groups in its own way."""
    places = [place for place in map(_IN_GROUP.search, lines) if place]
    if named := next((place for place in places if place["id"]), None):
        return named["guid"] or (DEFAULT_GROUP if named["id"] == DEFAULT_GROUP else None)
    return DEFAULT_GROUP if all(int(place["rank"]) == rank for place in places) else None


def _clue(rank: int, log: LogFile, lines: list[str], roll: Roll) -> Iterator[Clue]:
    excerpt = LogExcerpt("NCCL watchdog", log.shown_path, lines[:_SHOWN])
    start = next((index for index, line in enumerate(lines) if _TIMEOUT.search(line)), 0)
    group = _group(rank, lines[start:])
    if timeout := _TIMEOUT.search(lines[start]):
        sequence, operation, size = timeout.groups()
        entry = Collective("", int(sequence), operation.lower(), False, [[int(size)]] if size else [])
        excerpt.meaning, excerpt.advice = f"It timed out in collective {sequence} ({entry.operation}).", _ADVICE
        group = None if operation in _POINT_TO_POINT else group
    elif progress := _PROGRESS.search(lines[start]):
        enqueued, completed = (max(0, int(number)) for number in progress.groups())
        entry = Collective("", min(enqueued, completed + 1), "unknown", completed >= enqueued)
        excerpt.meaning = f"It had started collectives up to {enqueued}, and finished those up to {completed}."
    else:
        return
    excerpt.stance = None if entry.finished else "victim"
    yield Clue(roll.of_rank(rank), excerpt, [replace(entry, group=group)] if group else [])
