"""The files into which torch's Flight Recorder dumps each rank's recent collectives."""

from collections.abc import Sequence

import msgspec

from debugtool.knowledge.frameworks.torch import FLIGHT_RECORDER
from debugtool.knowledge.log_meanings import collective_name
from debugtool.lazy_regex import lazy_regex
from debugtool.model import Collective, LogExcerpt
from debugtool.model.logs import FinishedCollectives, InCollective
from debugtool.observe.logs.logfile import LogFile
from debugtool.observe.logs.process_table import LogWriters
from debugtool.observe.logs.recorder_dump import Dump, GroupPosition, load_dump, messages_in, positions_in
from debugtool.observe.logs.sources import LogObservation

# The default buffer of 2,000 entries takes about 1 MB.
LARGEST_DUMP = 8 << 20
_RANK = lazy_regex(r"(\d{1,7})(?:\.\w+)?$")
_SIGNS = (b"pg_config", b"collective_seq_id", b"profiling_name")
_SHOWN_FRAMES = 6


def read(logs: Sequence[LogFile], table: LogWriters) -> list[LogObservation]:
    observations: dict[int, LogObservation] = {}
    for log in logs:
        named, head = _RANK.search(log.path.name), log.read(1 << 16)
        if named and ("trace_rank" in log.path.name or any(sign in head for sign in _SIGNS)):
            try:
                observation = _observation(int(named[1]), log, table)
            except (ValueError, RecursionError, msgspec.MsgspecError) as error:
                log.problem = log.problem or f"it is no readable Flight Recorder dump ({error})"
                continue
            earlier = observations.get(int(named[1]))
            if observation and not (earlier and (earlier.excerpt.time or 0) > (observation.excerpt.time or 0)):
                observations[int(named[1])] = observation
    may_lack_ranks = any(log.problem for log in logs)
    for observation in observations.values():
        observation.excerpt.may_lack_ranks = may_lack_ranks
    return list(observations.values())


def _load(log: LogFile) -> Dump:
    data = log.read(LARGEST_DUMP + 1)
    if len(data) > LARGEST_DUMP:
        raise ValueError(f"it is over {LARGEST_DUMP >> 20} MB; lower TORCH_FR_BUFFER_SIZE")
    return load_dump(data)


def _observation(rank: int, log: LogFile, table: LogWriters) -> LogObservation | None:
    dump = _load(log)
    positions = positions_in(dump)
    collectives = [position.collective for position in positions]
    lines = [line for position in positions for line in _lines(position)]
    excerpt = LogExcerpt(FLIGHT_RECORDER, log.shown_path, lines or ["no collective was recorded"])
    excerpt.time = max((entry.time_created_ns % 2**64 / 1e9 for entry in dump.entries), default=0) or None
    process = table.of_rank(rank)
    if excerpt.time and table.predates(excerpt.time, process):
        log.problem = "it is from an earlier run"
        return None
    if waiting := next((entry for entry in collectives if not entry.finished), None):
        excerpt.fact, excerpt.stance = _fact_of(waiting), "victim"
    else:
        excerpt.fact = FinishedCollectives()
    excerpt.collectives = collectives
    return LogObservation(process, excerpt, collectives, messages_in(dump))


def _fact_of(entry: Collective) -> InCollective:
    if entry.peers:
        return InCollective(operation=entry.operation, peers=tuple(entry.peers))
    return InCollective(entry.sequence, entry.group, entry.operation)


def _lines(position: GroupPosition) -> list[str]:
    entry, frames = position.collective, position.callers[:_SHOWN_FRAMES]
    callers = [f"  called from {frame.function} ({frame.file}:{frame.line})" for frame in frames]
    return [f"{collective_name(_fact_of(entry))}, {'finished' if entry.finished else 'in flight'}", *callers]
