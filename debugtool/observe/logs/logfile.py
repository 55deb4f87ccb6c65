"""One file, searched as a stream of bytes. Only the lines that a source asks for become text."""

import heapq
import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import groupby, islice, takewhile
from pathlib import Path
from typing import Literal, NamedTuple

from debugtool.lazy_regex import lazy_regex
from debugtool.model import Process, ProcessKey
from debugtool.observe.logs.gzipped import unpacked_copy

Kind = Literal["plog", "device", "text", "dump", "graph", "gpu_core"]

_BLOCK = 1 << 20
_LONGEST_LINE = 2048
# An error's line, and the lines that continue it.
_SPAN = 2 * _LONGEST_LINE
_FEW_ERRORS = 32
_EDGE = 1 << 16
# An error that repeats without end says nothing new, and each line costs microseconds.
_MOST_HITS = 20_000
_LINE_END = lazy_regex(rb"[\r\n]")
_LINE = lazy_regex(rb"[^\r\n]+")
_NO_BREAK_SPACE = "\xa0".encode()


class Needle(NamedTuple):
    text: bytes
    # How many of the next lines go with a line that holds it.
    following: int = 0
    # It is looked for only near this text, so one search rules out several needles.
    behind: bytes = b""


@dataclass
class LogFile:
    path: Path
    kind: Kind
    # What lies before this offset was there before the job began.
    start: int = 0
    owner: Process | None = None
    # Why it could not be read.
    problem: str | None = None
    # For a gzipped log, whose `path` lacks the `.gz`: the file itself.
    packed: Path | None = None
    _searched_in_vain: set[tuple[tuple[int, int], tuple[bytes, ...]]] = field(default_factory=set, repr=False)

    @property
    def shown_path(self) -> str:
        return os.fsencode(self.packed or self.path).decode(errors="replace")

    @property
    def owner_key(self) -> ProcessKey | None:
        return self.owner.key if self.owner else None

    @cached_property
    def plain_file(self) -> Path:
        """Returns the file that has its bytes. Raises OSError if a gzipped one cannot be unpacked."""
        if self.packed is None:
            return self.path
        return unpacked_copy(self.packed, self)

    def read(self, size: int, offset: int = 0) -> bytes:
        """Returns up to `size` bytes of the log. A negative offset counts from the end."""
        if self.packed and self.problem:
            return b""
        try:
            with self.plain_file.open("rb") as file:
                file.seek(max(self.start, file.seek(0, os.SEEK_END) + offset) if offset < 0 else self.start + offset)
                data = file.read(size)
        except OSError as error:
            self.problem = error.strerror
            return b""
        return _with_plain_spaces(data) if self.kind in ("plog", "device", "text") else data

    def head(self) -> str:
        return _text(self.read(_EDGE))

    def last_lines(self, count: int) -> list[str]:
        data = self.read(_EDGE, -_EDGE)
        lines = data.splitlines()[len(data) == _EDGE :] or [data]
        texts = (_text(line[:_LONGEST_LINE]).rstrip() for line in reversed(lines))
        return list(islice(filter(None, texts), count))[::-1]

    def holds(self, needle: bytes) -> bool:
        return any(needle in block for _, block in self._blocks())

    def passages(self, needles: Sequence[Needle]) -> Iterator[list[str]]:
        """Yields each line that holds a needle, with the lines that follow it.

        A needle that is everywhere hides no other.
        """
        left = dict.fromkeys(needles, _MOST_HITS)
        for offset, block in self._blocks():
            wanted = [needle for needle in needles if left[needle]]
            present = {key for key in {each.behind or each.text for each in wanted} if _holds_any(block, (key,))}
            following: dict[int, int] = {}
            for needle in (each for each in wanted if (each.behind or each.text) in present):
                for start in islice(_starts(block, needle.text), left[needle]):
                    following[start] = max(following.get(start, 0), needle.following)
                    left[needle] -= 1
            for start, count in sorted(following.items()):
                data = self.read(_SPAN, offset + start) if count else block[start : start + _LONGEST_LINE]
                yield [_text(line[:_LONGEST_LINE]).rstrip() for line in _LINE_END.split(data, 2 * count + 1) if line][
                    : count + 1
                ]

    def error_lines(self, *needles: bytes, following: int = 0) -> Iterator[str]:
        """Yields the lines that hold one of the needles, in the stretches that have an error.

        Each comes with up to `following` lines that continue it.
        """
        found = (line for block in self._error_blocks(needles) for line in _lines(block, needles, following))
        return islice(found, _MOST_HITS)

    def _error_blocks(self, needles: tuple[bytes, ...]) -> Iterator[bytes]:
        for span in self._error_spans:
            if (span, needles) not in self._searched_in_vain:
                block = self.read(span[1], span[0])
                if _holds_any(block, needles):
                    yield block
                elif span[1] > _SPAN:
                    self._searched_in_vain.add((span, needles))

    @cached_property
    def _error_spans(self) -> list[tuple[int, int]]:
        """Returns the offset and size of each stretch that has an error.

        Most of a large log has none, so later searches skip the rest.
        """
        markers = (b"[ERROR]", b"[CRITICAL]", b"Error: ") if self.kind == "text" else (b"[ERROR]",)
        spans = []
        for offset, block in self._blocks():
            starts = {start for marker in markers for start in islice(_starts(block, marker), _FEW_ERRORS)}
            if len(starts) < _FEW_ERRORS:
                spans += [(offset + start, _SPAN) for start in sorted(starts)]
            else:
                spans.append((offset + min(starts), len(block) - min(starts) + _SPAN))
        ends = [offset for offset, _ in spans[1:]] + [1 << 62]
        return [(offset, min(size, end - offset)) for (offset, size), end in zip(spans, ends, strict=False)]

    def _blocks(self) -> Iterator[tuple[int, bytes]]:
        """Yields blocks of whole lines, with their offsets."""
        offset = 0
        while block := self.read(_BLOCK, offset):
            if len(block) == _BLOCK:
                block = block[: _line_start(block, _BLOCK)]
            yield offset, block
            offset += len(block)


def _with_plain_spaces(data: bytes) -> bytes:
    """Returns the data with plain spaces in place of no-break ones.

    A log that was copied from a web page has no-break spaces. NULs fill each line up, so that offsets hold.
    """
    if b"\xc2" not in data or _NO_BREAK_SPACE not in data:  # one byte is found many times faster than two
        return data
    return _LINE.sub(lambda line: line[0].replace(_NO_BREAK_SPACE, b" ").ljust(len(line[0]), b"\0"), data)


def _text(data: bytes) -> str:
    return data.decode("utf-8-sig", errors="replace").replace("\0", "")


def _holds_any(block: bytes, needles: tuple[bytes, ...]) -> bool:
    # For short needles, CPython searches backwards up to twice as fast.
    return any(block.rfind(needle) >= 0 for needle in needles)


def _line_start(block: bytes, at: int) -> int:
    floor = max(0, at - _LONGEST_LINE // 2)
    return max(block.rfind(b"\n", floor, at), block.rfind(b"\r", floor, at), floor - 1) + 1


def _starts(block: bytes, needle: bytes) -> Iterator[int]:
    at = block.find(needle)
    while at >= 0:
        yield _line_start(block, at)
        at = block.find(needle, at + len(needle))


def _lines(block: bytes, needles: tuple[bytes, ...], following: int) -> Iterator[str]:
    for start, _ in groupby(heapq.merge(*(_starts(block, needle) for needle in needles))):
        if following:
            first, *rest = filter(None, block[start : start + _SPAN].splitlines())
            lines = [first, *takewhile(lambda line: not line.startswith(b"["), rest[:following])]
            yield "\n".join(_text(line[:_LONGEST_LINE]).rstrip() for line in lines)
        else:
            end = _LINE_END.search(block, start, start + _LONGEST_LINE)
            yield _text(block[start : end.start() if end else start + _LONGEST_LINE]).rstrip()
