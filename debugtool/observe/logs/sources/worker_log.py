"""The end of the file into which a launcher sent one worker's output, such as msrun's worker_N.log."""

from collections.abc import Iterator, Sequence

from debugtool.knowledge.errors import meaning_of_text
from debugtool.knowledge.words import headline
from debugtool.lazy_regex import lazy_regex
from debugtool.model import LogExcerpt
from debugtool.model.logs import LoggedError
from debugtool.observe.logs.logfile import LogFile
from debugtool.observe.logs.process_table import LogWriters
from debugtool.observe.logs.sources import LogObservation

_SHOWN, _SEARCHED = 20, 300
_PREFIX = lazy_regex(r"\[rank\d+\]: ?")
_EXCEPTION = lazy_regex(r"([A-Za-z_][\w.]*)(?:: ?(.*))?")
# A traceback that the program printed and then ran on from is not what ended it.
_OUTERMOST = lazy_regex(r", in (<module>|_run_module_as_main|_bootstrap)$")
_NEAR_THE_END = 40


def read(logs: Sequence[LogFile], table: LogWriters) -> Iterator[LogObservation]:
    for log in logs:
        if (process := log.owner) and (lines := log.last_lines(_SEARCHED)):
            excerpt = LogExcerpt("Output", log.shown_path, lines[-_SHOWN:])
            if not table.was_seen(process) and (found := _last_exception(lines)):
                index, kind, message = found
                excerpt.lines = lines[max(0, min(index - _SHOWN // 2, len(lines) - _SHOWN)) :][:_SHOWN]
                excerpt.fact = LoggedError("traceback", headline(lines[index]))
                is_own = meaning_of_text(kind, message) not in ("peer", "timeout", "child", "interrupt")
                excerpt.stance = "cause" if is_own else "victim"
            yield LogObservation(process, excerpt)


def _last_exception(lines: list[str]) -> tuple[int, str, str] | None:
    """Returns the line, type and message of the exception that ended the program, if its traceback is near the end."""
    plain = [_PREFIX.sub("", line, count=1) for line in lines]
    start = max((index for index, line in enumerate(plain) if line.startswith("Traceback (most recent")), default=None)
    if start is None or not _OUTERMOST.search("".join(plain[start + 1 : start + 2])):
        return None
    index = next((index for index in range(start + 1, len(plain)) if not plain[index].startswith(" ")), 0)
    if index >= max(1, len(plain) - _NEAR_THE_END) and (found := _EXCEPTION.fullmatch(plain[index])):
        return index, found[1], " ".join([found[2] or "", *plain[index + 1 :]])
    return None
