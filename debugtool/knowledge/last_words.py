"""Which of the lines that a process has printed are its last words, and which of those give the reason.

Only the failing thread's last call from Python counts, and before Python 3.11 two rounds of a loop look like one call.
"""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from functools import lru_cache
from itertools import pairwise
from typing import NamedTuple

from debugtool.knowledge.frameworks import KNOWN
from debugtool.knowledge.frameworks.bindings import NO_MESSAGE
from debugtool.knowledge.frameworks.runtimes import TERMINATE
from debugtool.knowledge.frameworks.rust import PANICKED
from debugtool.lazy_regex import lazy_regex
from debugtool.model import Failure

# In the place of a descriptor: the thread has called `exit` or `abort`.
_ENDING, _STANDARD_ERROR = 0, 2
# In seconds before the end. A library whose messages are known may print a backtrace, or tell its peers, in between.
# They are for a known library's fatal message, a line with a word such as "error", and any other on standard error.
# The less a line says, the closer to the end it must be to count as the reason.
_KNOWN_WINDOW, _ALARM_WINDOW, _PLAIN_WINDOW = 10.0, 1.0, 0.5
# dbgrun hears of an end a little after it has happened.
_HEARD_LATE = 1.0
_MOST_ALARMS, _MOST_PLAIN_LINES, _MOST_LINES, _LONGEST_LINE = 3, 3, 40, 1000
_COLOURS = lazy_regex(r"\x1b\[[\d;]*m")
_NUMBERS = lazy_regex(r"0x[\da-f]+|\d+")
_ALARM = lazy_regex(
    r"(?i)(?<![\w/.=-])(fatal|errors?|abort(ed|ing)?|fail(ed|ure)|assert(ion)?|panic|cannot|can't|could not|unable to"
    r"|invalid|illegal|out of memory|unsupported|not supported|terminat(ed|ing))(?![\w/=-]|\.\w)"
)
# Warnings and progress, counts of nothing, the lines of a backtrace, and a solver's numerical error.
_NO_ALARM = lazy_regex(
    r"(?i:\b(warn(ing)?|info|debug|note|hint)\b[\]:]|\b(0|no|without) (errors?|fail))|^\[?[IW]\d{3,8} "
    r"|^\s*(@ +0x|#?\d+[: ]+(0x|\S+::)|frame #|\[bt\]|at \S+:\d+)|\*\*\* Check failure stack trace"
    r"|(?i:error)[ :=]+\d+\.\d"
)
_KNOWN = [lazy_regex(pattern, re.MULTILINE) for pattern in KNOWN.fatal_messages]
_LASTING = [lazy_regex(pattern) for pattern in KNOWN.lasting_messages]


class PrintedText(NamedTuple):
    """The text of one call that prints."""

    tid: int
    time: float
    descriptor: int
    text: bytes
    # Its thread has not been back in Python since. None where that is not known.
    is_in_call: bool | None


class _Line(NamedTuple):
    text: str
    time: float
    descriptor: int
    is_in_call: bool
    # `is_in_call` was read, and not taken over from the piece before.
    is_read: bool


def last_words(pieces: Sequence[PrintedText], tid: int, heard: float, *, is_exit: bool) -> str | None:
    """Returns what this thread printed in the call in which it ended the process, just before that end."""
    own = [piece for piece in pieces if piece.tid == tid]
    endings = [at for at, piece in enumerate(own) if piece.descriptor == _ENDING and (is_exit or at == len(own) - 1)]
    # What exit handlers print afterwards is not why `exit` was called.
    own, end = (own[: endings[-1]], own[endings[-1]].time) if endings else (own, heard - _HEARD_LATE)
    lines = _lines(own)
    shapes = Counter(_shape(line) for line in lines)
    # In a flood the recorder does not look at Python. A line that is unlike the flood may then be from a new call.
    is_new = [not line.is_read and shapes[_shape(line)] == 1 and end - line.time < _PLAIN_WINDOW for line in lines]
    recent = [
        line
        for line, new in zip(lines, is_new, strict=True)
        if new or (line.is_in_call and end - line.time < _KNOWN_WINDOW)
    ]
    for descriptors in ({_STANDARD_ERROR}, {line.descriptor for line in recent}):
        chosen = [line for line in recent if line.descriptor in descriptors]
        if (start := _start_of_alarm(chosen, end)) is not None:
            return "\n".join(line.text for line in chosen[start : start + _MOST_LINES]).rstrip()
    plain: list[str] = []
    for line in reversed([line for line in lines if line.descriptor == _STANDARD_ERROR and line.text.strip()]):
        # A line that it has printed before, with other numbers, only tells of progress.
        if not (line.is_in_call and end - line.time < _PLAIN_WINDOW and shapes[_shape(line)] == 1):
            break
        plain.insert(0, line.text)
    return "\n".join(plain[-_MOST_PLAIN_LINES:]) or None


def lasting_words(pieces: Sequence[PrintedText]) -> str | None:
    """Returns a message after which the process cannot recover, whichever thread printed it and however long ago."""
    printed = [line for lines in _lines_by_thread(pieces) for line in lines]
    for pattern in _LASTING:
        if found := [line for line in printed if pattern.search(line.text)]:
            # The oldest that is kept may have lost its start.
            return max(reversed(found), key=lambda line: line.time).text
    return None


def words_of_panic(pieces: Sequence[PrintedText], message: str) -> str | None:
    """Returns what Rust printed for the last panic with this message, on whichever thread."""
    found = [
        (line.time, match[0])
        for lines in _lines_by_thread(pieces)
        for line, following in pairwise([*lines, *lines[-1:]])
        if (match := re.match(PANICKED, f"{line.text}\n{following.text}", re.MULTILINE))
        and (match["text"] or match["old_text"]) == _as_shown(message.partition("\n")[0])
    ]
    return max(reversed(found), key=lambda each: each[0])[1] if found else None


def place_of_panic(words: str | None) -> str | None:
    """Returns the file and line in a panic's message, which even a library without debug information prints."""
    match = re.search(PANICKED, words or "", re.MULTILINE)
    return match and (match["place"] or match["old_place"])


def _lines_by_thread(pieces: Sequence[PrintedText]) -> Iterator[list[_Line]]:
    return (_lines([piece for piece in pieces if piece.tid == tid]) for tid in {piece.tid for piece in pieces})


def _lines(pieces: Sequence[PrintedText]) -> list[_Line]:
    """Returns the printed text as lines. A line that was begun in one call and goes on in another counts as two."""
    runs: list[tuple[PrintedText, bool, list[bytes]]] = []
    is_in_call = False
    for piece in (piece for piece in pieces if piece.descriptor != _ENDING):
        is_in_call = is_in_call if piece.is_in_call is None else piece.is_in_call
        if runs and not runs[-1][2][-1].endswith(b"\n"):
            first, was_in_call, parts = runs[-1]
            if (first.descriptor, was_in_call) == (piece.descriptor, is_in_call):
                parts.append(piece.text)
                continue
        runs.append((piece, is_in_call, [piece.text]))
    return [
        _Line(_as_shown(text), first.time, first.descriptor, is_in_call, first.is_in_call is not None)
        for first, is_in_call, parts in runs
        for text in b"".join(parts).decode(errors="backslashreplace").removesuffix("\n").split("\n")
    ]


def _as_shown(text: str) -> str:
    return _COLOURS.sub("", text).rstrip().rpartition("\r")[2][:_LONGEST_LINE]


def _shape(line: _Line) -> str:
    return _NUMBERS.sub("", line.text)


def _is_alarm(line: str) -> bool:
    return bool(_ALARM.search(line)) and not _NO_ALARM.search(line)


def _known_message(text: str) -> re.Match[str] | None:
    """Returns the first known fatal message. Later ones follow from it, as Rust's abort does from a panic."""
    matches = filter(None, (pattern.search(text) for pattern in _KNOWN))
    return min(matches, key=lambda match: text.count("\n", 0, match.start()), default=None)


def _start_of_alarm(lines: Sequence[_Line], end: float) -> int | None:
    text = "\n".join(line.text for line in lines)
    if known := _known_message(text):
        return text.count("\n", 0, known.start())
    alarms = {at for at, line in enumerate(lines) if end - line.time < _ALARM_WINDOW and _is_alarm(line.text)}
    last = max(alarms, default=None)
    if last is None:
        return None
    start = last
    while start > max(0, last + 1 - _MOST_ALARMS) and start - 1 in alarms:
        start -= 1
    return start


@lru_cache(maxsize=1024)
def reason_in(words: str | None) -> str | None:
    """Returns the reason that these last words give, in one line. None where they do not say that anything is wrong."""
    if known := _known_message(words or ""):
        return " ".join(" ".join([*filter(None, known.groups())] or [known[0]]).split())
    lines = [line.strip() for line in (words or "").split("\n")]
    count = next((at for at, line in enumerate(lines[:_MOST_ALARMS]) if not _is_alarm(line)), _MOST_ALARMS)
    # "Fatal error in MPI_Send, error stack:" leaves the rest to its next line.
    return " ".join(lines[: count + lines[:count][-1].endswith(":")]) if count else None


def add_last_words(failure: Failure, words: str | None) -> None:
    """Without what the failure already says. The C++ runtime has called `what()`, which dbgrun never does."""
    if failure.throw and (told := re.search(TERMINATE, words or "", re.MULTILINE)):
        words, message = None, told[2]
        if message and failure.exceptions:
            error = failure.exceptions[0]
            kind = re.escape(error.type.rpartition(".")[2])
            found = re.search(rf"^[\w.]*{kind}: (.*?)(\n\nAt:\n|\Z)", message, re.MULTILINE | re.DOTALL)
            error.message = found[1] if found and found[1] != NO_MESSAGE else error.message
        elif failure.throw.message is None and told[1] == failure.throw.type:
            failure.throw.message = message
    is_explained = failure.throw or (failure.signal == "SIGABRT" and (failure.message or failure.sent_by))
    failure.last_words = None if is_explained and not reason_in(words) else words
