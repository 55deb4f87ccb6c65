"""The line format of Ascend's CANN libraries, which MindSpore's own lines follow too."""

import re
from collections.abc import Iterator
from datetime import datetime
from typing import NamedTuple

from debugtool.lazy_regex import lazy_regex
from debugtool.observe.logs.logfile import LogFile

_HEADER = lazy_regex(
    r"\[(?P<level>[A-Z]+)\] ?(?P<module>\w+)\((?P<pid>\d{1,10})(?P<thread>:\d+|,[0-9a-f]+(?=,))?,[^\n[]{0,64}?\):"
    r"(?P<time>\d{4}-\d\d-\d\d-\d\d:\d\d:\d\d\.\d{3})(?:\.(?P<micro>\d{3}))?"
)
_NEW_ENTRY = lazy_regex(r"\[(?:DEBUG|INFO|EVENT|TRACE|WARNING|ERROR|CRITICAL)\]")


class CannEntry(NamedTuple):
    time: float
    text: str
    level: str
    module: str
    pid: int
    # MindSpore wrote it, and not a library below it.
    by_framework: bool


def local_time(digits: str) -> float | None:
    """Returns the timestamp of a local time that is written as year, month, day, hour, minute, second and a fraction,
    with any separators.
    """
    digits = re.sub(r"\D", "", digits)
    fields = [int(digits[at : at + 2]) for at in range(4, 14, 2)]
    try:
        moment = datetime(int(digits[:4]), fields[0], fields[1], fields[2], fields[3], fields[4])
        return moment.timestamp() + float(f"0.{digits[14:]}0")
    except (ValueError, OverflowError):
        return None


def parse(text: str) -> Iterator[CannEntry]:
    """Yields each entry that begins on the first line.

    There are two where a writer was cut off in the middle of a line.
    """
    for header in _HEADER.finditer(text.partition("\n")[0]):
        if time := local_time(header["time"] + (header["micro"] or "")):
            following = _NEW_ENTRY.search(text, header.end())
            own = text[header.start() : following.start() if following else None].rstrip()
            yield CannEntry(time, own, header["level"], header["module"], int(header["pid"]), bool(header["thread"]))


def errors(log: LogFile, *needles: bytes, following: int = 0) -> Iterator[CannEntry]:
    for text in log.error_lines(*needles, following=following):
        yield from (entry for entry in parse(text) if entry.level in ("ERROR", "CRITICAL"))


def first_entry(lines: list[str]) -> CannEntry | None:
    return next((entry for line in lines for entry in parse(line)), None)
