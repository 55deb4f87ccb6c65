"""Reading the report that a sanitizer has just printed, from the recorder's copy of it."""

import re
from contextlib import suppress

from debugtool.lazy_regex import lazy_regex
from debugtool.model.native import SanitizerFrame, SanitizerReport, SanitizerStack
from debugtool.target.binary.code import recorder_symbol
from debugtool.target.linux import procfs

# As MOST_TEXT in the recorder's sanitizers.c.
_MOST_TEXT = 64 << 10
_MOST_STACKS, _MOST_FRAMES = 4, 12
_COLOURS = lazy_regex(r"\x1b\[[\d;]*m")
_HEADLINE = lazy_regex(r"(?:ERROR|WARNING): (\w+Sanitizer): (.*)")
_AFTER_FINDING = lazy_regex(r":? (?:on (?:unknown )?address|on 0x|at pc|in thread|\(pid=|\(pc |memory ranges).*")
_UNDEFINED_BEHAVIOUR = lazy_regex(r"^(.*?)(?::(\d+))?(?::\d+)?: runtime error: (.*)", re.MULTILINE)
_FRAME = lazy_regex(
    r"\s+#\d+ (?:0x[\da-f]+ +)?(?:in )?(?P<function>.*?) ?"
    r"(?:(?P<file>\S+?):(?P<line>\d+)(?::\d+)?|<null>)? ?(?:\((?P<library>[^()]+)\+0x[\da-f]+\))?(?: \(BuildId: \w+\))?"
)
_LOCATION = lazy_regex(
    r"is located (\d+ bytes .*?(?:region|global variable '[^']*'))"
    r"|'(\w+)' (?:\(line \d+\) )?<== Memory access.* (\w+flows)"
)
_NOISE_IN_TITLE = lazy_regex(r" at 0x[\da-f]+| \(tid=[^)]*\)| at:$|:$|(?<=\d) thread T0$")
_NULL_PAGE = "address points to the zero page"
_LEAKED = lazy_regex(r"SUMMARY: \w+: (\d+ byte\(s\) leaked in \d+ allocation\(s\))")


def read_report(pid: int) -> SanitizerReport | None:
    with suppress(OSError), procfs.Memory(pid) as memory:
        address = recorder_symbol(pid, "dbgrun_sanitizer_text")
        return parse_report(memory.text(address, _MOST_TEXT)) if address else None
    return None


def parse_report(printed: str) -> SanitizerReport | None:
    """Returns the finding in what a sanitizer has printed, or None if there is none."""
    text = _COLOURS.sub("", printed)
    if headline := _HEADLINE.search(text):
        leaked, place = _LEAKED.search(text), _LOCATION.search(text)
        location = leaked[1] if leaked else place and (place[1] or f"it {place[3]} the variable '{place[2]}'")
        location = location or (f"the {_NULL_PAGE}" if _NULL_PAGE in text else None)
        return SanitizerReport(
            headline[1],
            _AFTER_FINDING.sub("", headline[2]).removeprefix("detected "),
            location,
            _stacks(text[headline.end() :]),
        )
    if error := _UNDEFINED_BEHAVIOUR.search(text):
        site = SanitizerFrame(file=error[1], line=int(error[2])) if error[2] else SanitizerFrame()
        return SanitizerReport("UndefinedBehaviorSanitizer", error[3], stacks=(SanitizerStack("", (site,)),))
    return None


def _stacks(text: str) -> tuple[SanitizerStack, ...]:
    stacks: list[tuple[str, list[SanitizerFrame]]] = []
    title = ""
    for line in text.split("\n"):
        if match := _FRAME.fullmatch(line[:2000]):
            stacks += [(title, [])] if line.lstrip().startswith("#0 ") or not stacks else []
            function = None if match["function"] in ("", "<null>") else match["function"]
            number = int(match["line"]) if match["line"] else None
            stacks[-1][1].append(SanitizerFrame(function, match["file"], number, match["library"]))
        elif line.strip():
            title = "" if line.startswith("==") else _NOISE_IN_TITLE.sub("", line).strip()
    return tuple(SanitizerStack(title, tuple(frames[:_MOST_FRAMES])) for title, frames in stacks[:_MOST_STACKS])
