"""Finding the lookup that a native stack has failed in, and what its source calls the container and the key."""

import re
from collections.abc import Sequence
from typing import NamedTuple

from debugtool.knowledge.glue import is_telling
from debugtool.knowledge.names import short_function
from debugtool.lazy_regex import lazy_regex
from debugtool.model import Frame

_PATH = r"(?<![\w.>)\]:])[A-Za-z_]\w*(?:(?:\.|->|::)\w+)*"
_FAILS = lazy_regex(r"__cxa_throw|std::__glibcxx_assert_fail|std::__replacement_assert")
_LOOKS_UP = lazy_regex(r".*::at$|std::.*::operator\[\]$")
_SEQUENCE = lazy_regex(r"vector|array|deque|string|span|list", re.IGNORECASE)
_CALL_OF_AT = lazy_regex(rf"({_PATH})(?:\.|->)at\(\s*((?:[^()]|\([^()]*\))+?)\s*\)")
_SUBSCRIPT = lazy_regex(rf"({_PATH})\[\s*([^\[\]]+?)\s*\]")
# The usual ways to write a lookup out. They are matched against the last few lines, joined by spaces.
_CALL = rf"(?P<container>{_PATH})(?:\.|->)(?:find|count|contains)\((?P<key>{_PATH})\)"
_END = r"(?P=container)(?:\.|->)c?end\(\)"
_THROWS, _CHECKS = r"\) ?\{? ?throw\b", r"(?:\w*(?:CHECK|ASSERT|ENFORCE)\w*|assert)\("
_WRITTEN_OUT = [
    lazy_regex(pattern)
    for pattern in (
        rf"(?P<found>\w+) = {_CALL}; if \((?P=found) == {_END}{_THROWS}",
        rf"(?P<found>\w+) = {_CALL}; (?P=found) == {_END}{_THROWS}",
        rf"(?P<found>\w+) = {_CALL}; {_CHECKS}(?P=found) != {_END}[,)]",
        rf"if \({_CALL} == (?:0|{_END}){_THROWS}",
        rf"if \(!{_CALL}{_THROWS}",
        rf"{_CHECKS}{_CALL}(?: > 0| != 0| != {_END})?[,)]",
    )
]
_LINES_BEFORE = 4


class LookupCall(NamedTuple):
    # The position of the library's function, such as `std::map::at`.
    position: int
    takes_index: bool
    is_subscript: bool


class LookupSource(NamedTuple):
    """The source text of a lookup's container and key, such as `table` and `name` in `table.at(name)`."""

    container: str
    key: str


def failed_call(frames: Sequence[Frame]) -> LookupCall | None:
    """Returns the lookup that has thrown or failed an assertion, with no code of the program's in between."""
    has_failed, found = False, None
    for position, frame in enumerate(frames):
        name = short_function(frame.function or "")
        has_failed = has_failed or bool(_FAILS.match(name))
        if has_failed and _LOOKS_UP.match(name) and not (frame.user and found):
            found = LookupCall(position, bool(_SEQUENCE.search(name.rpartition("::")[0])), name.endswith("[]"))
        if is_telling(frame):
            break
    return found


def source_of_call(call: LookupCall, line: str) -> LookupSource | None:
    """Returns the parts of `table.at(key)` or `table[key]`, if that is the line's only such call."""
    opening, whole = (r"\[", _SUBSCRIPT) if call.is_subscript else (r"\bat\s*\(", _CALL_OF_AT)
    match = whole.search(line) if len(re.findall(opening, line)) == 1 else None
    return LookupSource(*match.groups()) if match else None


def written_out(lines: Sequence[str], line: int) -> LookupSource | None:
    """Returns the parts of a lookup such as `if (!table.count(key)) throw`, where that throw is on this line."""
    *before, last = (" ".join(text.partition("//")[0].split()) for text in lines[max(line - _LINES_BEFORE, 0) : line])
    text = " ".join(filter(None, [*before, last]))
    if len(re.findall(r"\bthrow\b|CHECK|ASSERT|ENFORCE|\bassert\b", last)) != 1:
        return None
    for pattern in _WRITTEN_OUT:
        for match in pattern.finditer(text):
            if match.end() > len(text) - len(last):
                return LookupSource(match["container"], match["key"])
    return None
