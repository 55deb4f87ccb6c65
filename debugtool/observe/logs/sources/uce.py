"""An uncorrectable memory error (UCE) on one device, and the forced stop of the other ranks that follows it."""

from collections.abc import Iterator, Sequence

from debugtool.knowledge.frameworks.ascend import FORCE_STOP, UCE
from debugtool.knowledge.frameworks.ascend_codes import STOPPED, UCE_CODES
from debugtool.lazy_regex import lazy_regex
from debugtool.model import LogExcerpt, ProcessKey
from debugtool.model.logs import DeviceMemoryError, ForcedStop
from debugtool.observe.logs import cann
from debugtool.observe.logs.logfile import LogFile
from debugtool.observe.logs.process_table import LogWriters
from debugtool.observe.logs.sources import LogObservation

_NEEDLES = (b"UCEE", b"UCE E", b"UCE e", b"50705", b"ForceStop", b"FORCE STOP", b"107022")
# A traceback also quotes source lines, such as the test for "UCEError" in a handler.
_RAISED = lazy_regex(r"(?:\[rank\d+\]: )?[\w.]*Error: ")


def read(logs: Sequence[LogFile], table: LogWriters) -> Iterator[LogObservation]:
    found: dict[tuple[ProcessKey, str], LogObservation] = {}
    for log in logs:
        for line in log.error_lines(*_NEEDLES):
            source = _source(line)
            if source is None or (log.owner and log.kind != "text" and (log.owner.key, source) in found):
                continue
            entry = next((entry for entry in cann.parse(line) if entry.level in ("ERROR", "CRITICAL")), None)
            process = table.writer(log, entry.pid, entry.time) if entry else log.owner if _RAISED.match(line) else None
            if process and (process.key, source) not in found:
                excerpt = LogExcerpt(source, log.shown_path, [entry.text if entry else line])
                excerpt.time = entry.time if entry else None
                excerpt.stance = "cause" if source == UCE else "victim"
                excerpt.fact = DeviceMemoryError() if source == UCE else ForcedStop()
                found[process.key, source] = LogObservation(process, excerpt)
    yield from found.values()


def _source(line: str) -> str | None:
    if STOPPED.pattern.search(line):  # a stopped rank's message may well mention the UCE
        return FORCE_STOP
    return UCE if any(code.pattern.search(line) for code in UCE_CODES) else None
