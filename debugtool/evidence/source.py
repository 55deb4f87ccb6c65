"""The interface of a source of evidence."""

from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

from debugtool.evidence.logfile import Kind, LogFile
from debugtool.evidence.roll import Roll
from debugtool.model import Collective, LogExcerpt, Process


class Clue(NamedTuple):
    process: Process
    excerpt: LogExcerpt
    collectives: Sequence[Collective] = ()


class Source(NamedTuple):
    """`read` gets all files of these kinds at once, since who waited for whom shows only across ranks."""

    kinds: tuple[Kind, ...]
    read: Callable[[Sequence[LogFile], Roll], Iterable[Clue]]
