"""The lines of a job's output that tell of trouble, taken apart into what launchers put before them and the text."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from debugtool.lazy_regex import lazy_regex
from debugtool.observe.logs.logfile import LogFile, Needle

_NEEDLES = (
    *(Needle(text, behind=b"CCL") for text in (b"CCL(SeqNum=", b"ast enqueued ", b"watchdog got stuck", b"CCL WARN")),
    *(Needle(text, behind=b"CCL") for text in (b"Init COMPLETE", b"Init START", b"INFO Bootstrap")),
    Needle(b"[TC][rank="),
    Needle(b"rror: ", behind=b"rror"),
    Needle(b"Last error:", following=4, behind=b"rror"),
    Needle(b"Root Cause (first", following=8, behind=b"rror"),
    Needle(b"xception: "),
    Needle(b"closing signal"),
    Needle(b"ssertion `"),
    Needle(b"out of memory"),
    Needle(b"NVRM: Xid"),
    Needle(b"Memory access fault by GPU"),
    Needle(b"EI000"),
    Needle(b"hccl fftsplus task timeout"),
    Needle(b": [PID: "),
)

_COLOURS = lazy_regex(r"\x1b?\[[\d;]{1,12}m(?![\w\]]*\])|\x1b\[[\d;]*[A-Za-z]")
# A writer that is cut off in the middle of a line leaves the next one's start there.
_GLUED = lazy_regex(r"(?=\[rank\d+\]:)|(?<=[^:\s\]])(?=\[[EWF]\d* (?:[\d:.]+ )?\w+\.cpp:\d+\])")
_RANK = lazy_regex(r"\[rank(\d{1,7})\]: ?")
_NCCL_WRITER = lazy_regex(r"([\w.-]{1,255}):(\d{1,10}):\d{1,10} \[\d+\] (?:\S+:\d+ (?:\(\w+\) )?)?NCCL (?:WARN|INFO) ")
_ACTOR = lazy_regex(r"\(([^()]{0,120}?)\bpid=(\d{1,10})(?:, ip=([\w.:]+))?[^()]{0,80}\) ?")
_ACTOR_RANK = lazy_regex(r"(?:\brank=|^Worker_TP)(\d{1,7})(?:\]|,? |$)")
_SERVER_RANK = lazy_regex(r"\[[\d :.,-]{8,30} TP(\d{1,7})\] ")
# Slurm's, Open MPI's and Hydra's number of the task, and torchrun's of the rank on its host.
_TASK = lazy_regex(r" *(\d{1,7}): |\[\d+,(\d{1,7})\]<std\w+>: ?|\[(\d{1,7})\] ")
_LOCAL = lazy_regex(r"\[(?!rank\d)[A-Za-z_]+(\d{1,4})\]:")
_HOST = lazy_regex(r"((?:[A-Za-z][\w.-]*\d[\w.-]*|\d{1,3}(?:\.\d{1,3}){3})): (?=\S)")
_STAMP = lazy_regex(r"\[?\d{4}-\d\d-\d\d[T ][\d:.,]{8,18}(?:Z|[+-]\d\d:?\d\d)?\]? ")
_CONTINUATION = lazy_regex(r"Last error:|nccl\w+Error: ")
_CLOCK = lazy_regex(r"(?<![\d:])(\d\d):(\d\d):(\d\d(?:[.,]\d+)?)")


class WriterLabel(NamedTuple):
    """A number in a line's prefix that is the same on all lines of one writer: a launcher's label, or a pid."""

    kind: Literal["task", "local", "pid"]
    number: int
    place: str = ""


@dataclass
class Message:
    log: LogFile
    # As it was printed, and without its prefixes.
    line: str
    text: str = ""
    rank: int | None = None
    # torch puts `[rankN]:` before an exception only if nothing caught it.
    has_torch_prefix: bool = False
    labels: list[WriterLabel] = field(default_factory=list)
    host: str | None = None
    following: list["Message"] = field(default_factory=list)
    # The first line of its error, where that has more to say about the writer.
    continues: "Message | None" = None

    @property
    def clock(self) -> float | None:
        """Returns seconds after midnight, which is all that torch's and torchrun's stamps have in common."""
        found = _CLOCK.search(self.line, 0, 200)
        return found and 3600 * int(found[1]) + 60 * int(found[2]) + float(found[3].replace(",", "."))


def messages_in(log: LogFile) -> Iterator[Message]:
    opened: dict[tuple[WriterLabel, ...], Message] = {}
    for first, *rest in log.passages(_NEEDLES):
        messages = _parse(first, log)
        messages[-1].following = [message for line in rest for message in _parse(line, log)]
        for message in messages:
            # Of a message from C++, only the first line has torch's prefix.
            if _CONTINUATION.match(message.text) and message.rank is None:
                message.continues = opened.get(tuple(message.labels))
            elif "NCCL error" in message.text or "NCCL communicator was aborted" in message.text:
                opened[tuple(message.labels)] = message
        yield from messages


def _parse(line: str, log: LogFile) -> list[Message]:
    first = Message(log, _COLOURS.sub("", line))
    start = _read_prefixes(first, 0)
    own, *glued = _GLUED.split(first.line[start:])
    first.line, first.text = first.line[:start] + own, own
    messages = [first]
    for text in glued:
        message = Message(log, text, host=first.host)
        message.text = text[_read_prefixes(message, 0) :]
        messages.append(message)
    for message in messages:
        if writer := "NCCL" in message.text and _NCCL_WRITER.search(message.text):
            message.host = writer[1]
            message.labels.append(WriterLabel("pid", int(writer[2]), writer[1]))
    return messages


def _read_prefixes(message: Message, at: int) -> int:
    """Returns where the text begins."""
    line = message.line
    while True:
        if found := _RANK.match(line, at):
            message.rank, message.has_torch_prefix = int(found[1]), True
        elif message.has_torch_prefix:
            return at
        elif found := _ACTOR.match(line, at):
            message.host = found[3] or message.host
            message.labels.append(WriterLabel("pid", int(found[2]), found[3] or ""))
            message.rank = int(named[1]) if (named := _ACTOR_RANK.search(found[1])) else message.rank
        elif found := _SERVER_RANK.match(line, at):
            message.rank = int(found[1])
        elif found := _LOCAL.match(line, at):
            tasks = "".join(str(label.number) for label in message.labels)
            message.labels.append(WriterLabel("local", int(found[1]), f"{message.host or ''}/{tasks}"))
        elif not message.labels and (found := _TASK.match(line, at)):
            message.labels.append(WriterLabel("task", int(found[found.lastindex or 0])))
        elif not message.host and (found := _HOST.match(line, at)) and not _is_a_word_of_the_text(found[1]):
            message.host = found[1]
        elif not (found := _STAMP.match(line, at)):
            return at
        at = found.end()


def _is_a_word_of_the_text(word: str) -> bool:
    """Returns whether the word belongs to the message, and is no host's prefix.

    `EI0006: ` and `c10d.DistError: ` look like pdsh's `node1: `.
    """
    return word.endswith(("Error", "Exception")) or bool(re.fullmatch(r"E[A-Z\d]\d{4}", word))
