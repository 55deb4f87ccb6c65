"""The first ERROR lines of a process's Ascend logs, and the codes in them."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import islice

from debugtool.knowledge.frameworks.ascend import DEVICE_LOG, HOST_LOG
from debugtool.knowledge.frameworks.ascend_codes import CODES, SYSTEM_ERROR, ErrorCode
from debugtool.model import LogExcerpt, Process, ProcessKey
from debugtool.model.logs import CodedErrors
from debugtool.observe.logs import cann
from debugtool.observe.logs.cann import CannEntry
from debugtool.observe.logs.logfile import LogFile
from debugtool.observe.logs.process_table import LogWriters
from debugtool.observe.logs.sources import LogObservation

_SHOWN, _SEARCHED, _CONTINUATION = 5, 50, 6
# One failure is logged by each layer that it passes, within this many seconds.
_ONE_FAILURE = 10.0


def read(logs: Sequence[LogFile], table: LogWriters) -> Iterator[LogObservation]:
    by_owner: dict[ProcessKey | None, list[LogFile]] = defaultdict(list)
    for log in logs:
        by_owner[log.owner_key].append(log)
    told: set[ProcessKey] = set()
    # A process's own files come first, since the job's output may repeat their lines.
    for key in sorted(by_owner, key=lambda key: key is None):
        for source, kinds in ((HOST_LOG, ("plog", "text")), (DEVICE_LOG, ("device",))):
            for process, found in _first_errors([log for log in by_owner[key] if log.kind in kinds], table):
                if key is not None or process.key not in told:
                    excerpt = _excerpt(source, found)
                    if process.key in told:
                        excerpt.stance = None  # the device has its own clock, so the host's log decides
                    told.add(process.key)
                    yield LogObservation(process, excerpt)


def _first_errors(logs: list[LogFile], table: LogWriters) -> Iterator[tuple[Process, list[tuple[CannEntry, LogFile]]]]:
    found: dict[ProcessKey, tuple[Process, dict[CannEntry, LogFile]]] = {}
    for log in logs:
        # In a job's output, the lines after an error are anybody's.
        entries = cann.errors(log, b"[ERROR]", following=0 if log.kind == "text" else _CONTINUATION)
        for entry in islice((entry for entry in entries if not entry.by_framework), _SEARCHED if log.owner else None):
            if process := table.writer(log, entry.pid, entry.time):
                found.setdefault(process.key, (process, {}))[1].setdefault(entry, log)
    for process, places in found.values():
        yield process, sorted(places.items(), key=lambda item: item[0].time)[:_SEARCHED]


def _excerpt(source: str, found: list[tuple[CannEntry, LogFile]]) -> LogExcerpt:
    entries, first = [entry for entry, _ in found], found[0][0]
    coded: dict[ErrorCode, CannEntry] = {}
    for entry in entries:
        coded |= {code: entry for code in CODES if code not in coded and code.pattern.search(entry.text)}
    shown = entries[:_SHOWN] + [entry for entry in entries[_SHOWN:] if entry in coded.values()]
    at_once = [code for code, entry in coded.items() if code.stance and entry.time < first.time + _ONE_FAILURE]
    module = at_once[0].module if at_once else "system" if SYSTEM_ERROR.search(first.text) else first.module
    return LogExcerpt(
        source,
        found[0][1].shown_path,
        [line for entry in shown for line in entry.text.split("\n")],
        stance=at_once[0].stance if at_once else "cause",
        fact=CodedErrors(tuple(code.name for code in coded), first.module, module),
        time=first.time,
    )
