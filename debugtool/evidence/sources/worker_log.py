"""The end of the file into which a launcher sent one worker's output, such as msrun's worker_N.log."""

import re
from collections.abc import Iterator, Sequence

from debugtool.analysis.consequences import echo_in
from debugtool.analysis.phrases import headline
from debugtool.evidence.logfile import LogFile
from debugtool.evidence.roll import Roll
from debugtool.evidence.source import Clue
from debugtool.model import LogExcerpt

_SHOWN = 20
_PREFIX = re.compile(r"\[rank\d+\]: ?")
_EXCEPTION = re.compile(r"([A-Za-z_][\w.]*)(?:: ?(.*))?")
# A traceback that the program printed and then ran on from is not what ended it.
_NEAR_THE_END = 40


def read(logs: Sequence[LogFile], roll: Roll) -> Iterator[Clue]:
    for log in logs:
        if (process := log.owner) and (lines := log.last_lines()):
            excerpt = LogExcerpt("Output", log.shown_path, lines[-_SHOWN:])
            was_seen = process.threads or process.failure or process.status is not None
            if not was_seen and (found := _last_exception(lines)):
                index, kind, message = found
                excerpt.lines = lines[max(0, min(index - _SHOWN // 2, len(lines) - _SHOWN)) :][:_SHOWN]
                excerpt.meaning = f"Its last traceback ends in {headline(lines[index])}"
                excerpt.stance = "victim" if echo_in(kind, message) else "cause"
            yield Clue(process, excerpt)


def _last_exception(lines: list[str]) -> tuple[int, str, str] | None:
    plain = [_PREFIX.sub("", line, count=1) for line in lines]
    for index in range(len(plain) - 1, max(0, len(plain) - _NEAR_THE_END), -1):
        follows_frames = plain[index - 1].startswith("  ") and any(
            line.startswith('  File "') for line in plain[max(0, index - 4) : index]
        )
        if follows_frames and (found := _EXCEPTION.fullmatch(plain[index])):
            return index, found[1], " ".join([found[2] or "", *plain[index + 1 :]])
    return None
