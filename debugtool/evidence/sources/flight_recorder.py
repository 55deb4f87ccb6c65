"""The files into which torch's Flight Recorder dumps each rank's recent collectives."""

import re
from collections.abc import Sequence
from typing import Any

import msgspec

from debugtool.evidence.logfile import LogFile
from debugtool.evidence.plain_pickle import load_plain_data
from debugtool.evidence.roll import Roll
from debugtool.evidence.sequences import DEFAULT_GROUP, compare
from debugtool.evidence.source import Clue
from debugtool.model import Collective, LogExcerpt

# The default buffer of 2,000 entries takes about 1 MB.
LARGEST_DUMP = 8 << 20
_RANK = re.compile(r"(\d{1,7})(?:\.\w+)?$")
_SIGNS = (b"pg_config", b"collective_seq_id")
_SHOWN_FRAMES = 6


class _Entry(msgspec.Struct):
    process_group: list[str]
    collective_seq_id: int
    profiling_name: str
    state: str = ""
    retired: bool = False
    is_p2p: bool = False
    time_created_ns: int = 0
    # Checked only for the few entries that are shown.
    input_sizes: Any = ()
    frames: Any = ()

    @property
    def finished(self) -> bool:
        """gloo never updates `state`, and NCCL retires work that has timed out."""
        return self.retired if self.profiling_name.startswith("gloo:") else self.state == "completed"


class _Frame(msgspec.Struct):
    name: str
    filename: str
    line: int


class _Group(msgspec.Struct):
    ranks: str = ""


class _Dump(msgspec.Struct):
    entries: list[_Entry] = []
    pg_config: dict[str, _Group] = {}


def read(logs: Sequence[LogFile], roll: Roll) -> list[Clue]:
    clues: dict[int, Clue] = {}
    for log in logs:
        named, head = _RANK.search(log.path.name), log.read(1 << 16)
        if named and ("trace_rank" in log.path.name or any(sign in head for sign in _SIGNS)):
            try:
                clue = _clue(int(named[1]), log, roll)
            except (ValueError, RecursionError, msgspec.MsgspecError) as error:
                log.problem = log.problem or f"it is no readable Flight Recorder dump ({error})"
                continue
            earlier = clues.get(int(named[1]))
            if clue and not (earlier and (earlier.excerpt.time or 0) > (clue.excerpt.time or 0)):
                clues[int(named[1])] = clue
    compare(list(clues.values()), roll, complete=not any(log.problem for log in logs))
    return list(clues.values())


def _load(log: LogFile) -> _Dump:
    data = log.read(LARGEST_DUMP + 1)
    if len(data) > LARGEST_DUMP:
        raise ValueError(f"it is over {LARGEST_DUMP >> 20} MB; lower TORCH_FR_BUFFER_SIZE")
    if data.startswith(b"\x80"):
        return msgspec.convert(load_plain_data(data), _Dump)
    return msgspec.json.decode(data.decode("utf-8-sig"), type=_Dump)


def _clue(rank: int, log: LogFile, roll: Roll) -> Clue | None:
    dump = _load(log)
    chosen: dict[str, _Entry] = {}
    for entry in dump.entries:
        group = next(iter(entry.process_group), DEFAULT_GROUP)
        if not entry.is_p2p and (group not in chosen or chosen[group].finished):
            chosen[group] = entry
    collectives = [_collective(group, entry, dump) for group, entry in chosen.items()]
    lines = [line for group, entry in chosen.items() for line in _lines(group, entry)]
    excerpt = LogExcerpt("Flight Recorder", log.shown_path, lines or ["no collective was recorded"])
    excerpt.time = max((entry.time_created_ns % 2**64 / 1e9 for entry in dump.entries), default=0) or None
    process = roll.of_rank(rank)
    if excerpt.time and roll.predates(excerpt.time, process):
        log.problem = "it is from an earlier run"
        return None
    if waiting := next((entry for entry in collectives if not entry.finished), None):
        excerpt.meaning = f"It was in collective {waiting.sequence} of group {waiting.group} ({waiting.operation})."
        excerpt.stance = "victim"
    else:
        excerpt.meaning = "It had finished every collective that it started."
    return Clue(process, excerpt, collectives)


def _collective(group: str, entry: _Entry, dump: _Dump) -> Collective:
    # gloo files its one configuration under an empty name.
    config = dump.pg_config.get(group) or (dump.pg_config.get("") if group == DEFAULT_GROUP else None)
    members = [int(rank) for rank in re.findall(r"\d{1,7}", config.ranks)] if config else []
    sizes = msgspec.convert(entry.input_sizes[:8] if isinstance(entry.input_sizes, list) else [], list[list[int]])
    operation = entry.profiling_name.rpartition(":")[2]
    return Collective(group, entry.collective_seq_id, operation, entry.finished, sizes, members)


def _lines(group: str, entry: _Entry) -> list[str]:
    state = "finished" if entry.finished else "in flight"
    frames = [frame for frame in msgspec.convert(entry.frames, list[_Frame]) if "/torch/" not in frame.filename]
    callers = [f"  called from {frame.name} ({frame.filename}:{frame.line})" for frame in frames[:_SHOWN_FRAMES]]
    return [f"group {group}: collective {entry.collective_seq_id}, {entry.profiling_name}, {state}", *callers]
