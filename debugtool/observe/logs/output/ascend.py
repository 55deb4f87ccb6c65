"""The error reports that CANN appends to an exception, such as `EI0006: [PID: 7] 2025-04-08-18:07:20.444.436 ...`."""

from collections.abc import Iterator, Sequence

from debugtool.knowledge.frameworks.ascend import REPORT
from debugtool.knowledge.frameworks.ascend_codes import CODES
from debugtool.lazy_regex import lazy_regex
from debugtool.model import LogExcerpt
from debugtool.model.logs import CodedErrors
from debugtool.observe.logs import cann
from debugtool.observe.logs.output.messages import Message
from debugtool.observe.logs.output.writers import Writers
from debugtool.observe.logs.process_table import LogWriters
from debugtool.observe.logs.sources import LogObservation

_REPORT = lazy_regex(r"\bE[A-Z\d]\d{4}\)?:? (?:\[PID: ?(?P<pid>\d{1,10})\] )?(?P<time>\d{4}-\d\d-\d\d-[\d:.]{8,16})?")


def read(messages: Sequence[Message], writers: Writers, table: LogWriters) -> Iterator[LogObservation]:
    told = set()
    for message in messages:
        report = _REPORT.search(message.text, 0, 200)
        codes = (code for code in CODES if code.stance and code.pattern.search(message.text))
        # A line in the format of CANN's own logs has a reader of its own.
        if not report or not (code := next(codes, None)) or cann.first_entry([message.text]):
            continue
        time = cann.local_time(report["time"]) if report["time"] else None
        if report["pid"] and time and writers.rank_of(message) is None:
            process = table.writer(message.log, int(report["pid"]), time)
        else:
            process = writers.process_of(message)
        if process and id(process) not in told and not (time and table.predates(time, process)):
            told.add(id(process))
            fact = CodedErrors((code.name,), subject=code.module)
            excerpt = LogExcerpt(REPORT, message.log.shown_path, [message.line], stance=code.stance, fact=fact)
            excerpt.time, excerpt.fault = time, "memory" if code.module == "memory" else None
            yield LogObservation(process, excerpt)
