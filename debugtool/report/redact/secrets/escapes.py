"""Text with one level of escapes undone: those of URLs, JSON, Python and HTML, colours and no-break spaces."""

import html
import re
from bisect import bisect_right
from urllib.parse import unquote

from debugtool.lazy_regex import lazy_regex
from debugtool.report.redact.secrets.values import Span

_ESCAPE = lazy_regex(
    r"%[2-7][0-9A-Fa-f]|\\(?:u00|x)[2-7][0-9A-Fa-f]|\\[\\/'\"nrt]|&(?:amp|quot|lt|gt|#\d\d|#x\w\w);"
    r"|\x1b\[[\d;]{0,20}m|\xa0"
)
_CONTROLS = {"n": "\n", "r": "\n", "t": " "}


class Unescaped:
    def __init__(self, text: str) -> None:
        # From each of these positions in the new text on, the original is ahead by so much.
        self._positions, self._shifts = [0], [0]
        self.text = _ESCAPE.sub(self._undo, text)

    def _undo(self, match: re.Match[str]) -> str:
        plain = _plain(match[0])
        self._shifts.append(self._shifts[-1] + len(match[0]) - len(plain))
        self._positions.append(match.end() - self._shifts[-1])
        return plain

    def original(self, span: Span) -> Span:
        start, end = (position + self._shifts[bisect_right(self._positions, position) - 1] for position in span)
        return start, end


def _plain(escape: str) -> str:
    if escape[0] == "%":
        return unquote(escape)
    if escape[0] == "&":
        return html.unescape(escape)
    if escape[0] == "\\":
        return chr(int(escape[-2:], 16)) if escape[2:] else _CONTROLS.get(escape[1], escape[1])
    return " " if escape == "\xa0" else ""
