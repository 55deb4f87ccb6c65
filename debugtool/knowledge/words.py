"""Job text made inert, and the small phrases that every format shares."""

import math
import shlex
from collections.abc import Iterable, Sequence

from debugtool.knowledge.names import base_name, entry_of, rank_ranges
from debugtool.knowledge.steps import script_went_on
from debugtool.lazy_regex import lazy_regex
from debugtool.messages import without_workflow_commands
from debugtool.model import Process, Thread

# Controls, line separators, marks that reorder text, and the surrogates that stand for invalid UTF-8.
_UNPRINTABLE = lazy_regex("[\x00-\x1f\x7f-\x9f\u061c\u200e\u200f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")
_LONGEST_LINE = 1000
_LONGEST_RANGES = 60
_MOST_HOSTS = 6
_MOST_NAMES = 4
_LONGEST_NAME = 60
_ROLE_LABELS = {"main": "the main process", "launcher": "the launcher", "scheduler": "the scheduler"}
_ARTICLES = ("a ", "an ")
THE_TEST = "the test"
_PLURAL_ROLES = {"rank": "processes", "main": "main processes", "child": "child processes"}


def printable(text: str, limit: int = _LONGEST_LINE) -> str:
    """Returns the text as one line that a terminal only displays."""
    line = _UNPRINTABLE.sub(lambda match: ascii(match[0])[1:-1], shorten(text, limit).replace("\t", " "))
    return without_workflow_commands(line)


def shorten(text: str, limit: int) -> str:
    return text if len(text) <= limit else text[: limit - 3] + "..."


def some_lines(text: str, limit: int) -> list[str]:
    return some(_lines(text), limit, "line")


def _lines(text: str) -> list[str]:
    return text.strip("\r\n").replace("\r\n", "\n").split("\n")


def some(items: Sequence[str], limit: int, noun: str) -> list[str]:
    """Returns at most `limit` items and a count of the others."""
    shown = how_many_shown(len(items), limit)
    rest = [f"... and {counted(len(items) - shown, f'more {noun}')}"] if items[shown:] else []
    return [*items[:shown], *rest]


def how_many_shown(count: int, limit: int) -> int:
    """Returns how many of `count` items `some` shows. A single further one takes no more room than its count."""
    return count if count <= limit + 1 else limit


def counted(count: int, noun: str, plural: str | None = None) -> str:
    return f"{count:,} {noun if count == 1 else plural or noun + 's'}"


def without_article(name: str) -> str:
    """Returns `file lock` for `a file lock`."""
    return name.partition(" ")[2] if name.startswith(_ARTICLES) else name


def capitalized(text: str) -> str:
    """Returns the text with a capital first letter. Unlike `str.capitalize`, it leaves the other letters alone."""
    return text[:1].upper() + text[1:]


def listed(words: Iterable[str]) -> str:
    *others, last = words
    return f"{', '.join(others)} and {last}" if others else last


def duration(seconds: float) -> str:
    if not math.isfinite(seconds) or abs(seconds) > 1e9:
        return "an unknown time"
    if abs(seconds) < 120:
        return f"{seconds:.2g} s" if abs(seconds) < 10 else f"{seconds:.0f} s"
    return f"{seconds / 60:.0f} min" if abs(seconds) < 7200 else f"{seconds / 3600:.1f} h"


def size(byte_count: int) -> str:
    return f"{max(0, min(byte_count, 2**64)) / 2**20:,.0f} MB"


def ranks_label(ranks: Iterable[int]) -> str:
    """Returns `rank 1` or `ranks 0,2-7`."""
    distinct = set(ranks)
    if not distinct:
        return "no rank"
    return f"{'rank' if len(distinct) == 1 else 'ranks'} {rank_ranges(distinct)}"


def process_label(process: Process) -> str:
    """Returns a name for the process, such as `rank 3`, for the middle of a sentence."""
    if process.program:
        return f"{process.program} (pid {process.pid})"
    if process.role == "rank" and process.device is not None:
        place = f"{process.host} device {process.device}".lstrip()
        return place if process.rank is None else f"rank {process.rank} ({place})"
    if process.role == "rank" and process.rank is None and process.pid < 0:
        return "an unknown rank"
    if process.role == "rank":
        return f"process {process.pid}" if process.rank is None else f"rank {process.rank}"
    if process.failure and process.failure.test:
        return THE_TEST
    if process.supervisor:
        return f"{process.supervisor}'s worker {process.pid}"
    if process.role in _ROLE_LABELS and not process_name(process):
        return _ROLE_LABELS[process.role]
    noun = "child process" if process.role == "child" else process.role
    owner = "" if process.worker_of is None else f" of rank {process.worker_of}"
    name = process_name(process)
    return f"{name} (pid {process.pid}){owner}" if name else f"{noun} {process.pid}{owner}"


def process_name(process: Process) -> str | None:
    """Returns what a process without a rank calls itself, or else, for a child, the script or module that it runs.

    A step after which its launch script went on is named like a child, since a later step is the main process too.
    """
    if process.role not in ("child", "worker") and not (process.role == "main" and script_went_on(process)):
        is_named = process.role == "main" or (process.role == "launcher" and bool(process.tests))
        return shorten(process.name, _LONGEST_NAME) if process.name and is_named else None
    entry = None if process.forked else entry_of(process.command)
    name = process.name or (entry and base_name(entry.word))
    return shorten(name, _LONGEST_NAME) if name else None


def hosts_phrase(names: Sequence[str]) -> str:
    """Returns the first few names and a count of the rest.

    Redaction would not recognise `node[01-64]` as host names.
    """
    rest = len(names) - _MOST_HOSTS
    return ", ".join(names[:_MOST_HOSTS]) + (f" and {rest:,} more" if rest > 0 else "")


def ranks_phrase(ranks: Iterable[int]) -> str:
    """Returns `ranks_label` cut to a bounded length, since every second rank of 10,000 makes no range."""
    distinct = set(ranks)
    label = ranks_label(distinct)
    if len(label) <= _LONGEST_RANGES:
        return label
    return f"{label[:_LONGEST_RANGES].rpartition(',')[0]},... ({len(distinct):,} in all)"


def who(processes: Iterable[Process]) -> str:
    """Returns a phrase such as `ranks 0-7`, `4 workers of rank 1` or `rank 0 and the launcher`."""
    roles: dict[str, dict[tuple[str, int], Process]] = {}
    for process in processes:
        roles.setdefault(process.program or process.role, {})[process.host, process.pid] = process
    return listed(_who_of_role(list(members.values())) for members in roles.values()) if roles else "nobody"


def _who_of_role(members: list[Process]) -> str:
    role = members[0].role
    if len(members) == 1:
        return process_label(members[0])
    if len(members) <= _MOST_NAMES and all(member.device is not None for member in members):
        return listed(map(process_label, members))
    if members[0].program:
        return f"{len(members):,} {members[0].program} processes"
    if all(member.supervisor for member in members):
        return f"{len(members):,} of {members[0].supervisor}'s workers"
    ranks = [member.rank for member in members if member.rank is not None]
    if role == "rank" and len(ranks) == len(members):
        return ranks_phrase(ranks)
    owners = [member.worker_of for member in members if member.worker_of is not None]
    of_owners = f" of {ranks_phrase(owners)}" if len(owners) == len(members) else ""
    names = list(dict.fromkeys(map(process_name, members)))
    if all(names) and len(names) == 1:
        return f"{len(members):,} {names[0]} processes{of_owners}"
    if all(names) and len(names) == len(members) <= _MOST_NAMES:
        return listed(filter(None, names)) + of_owners
    return f"{len(members):,} {_PLURAL_ROLES.get(role, role + 's')}{of_owners}"


def command_line(words: Iterable[str]) -> str:
    """Returns the words quoted for a shell. A leading `~/`, for a redacted home folder, is left for it to expand."""
    return " ".join(f"~/{shlex.quote(word[2:])}" if word.startswith("~/") else shlex.quote(word) for word in words)


def thread_name(thread: Thread) -> str:
    """Returns a name such as `thread 4250 "progress"`."""
    number = "" if thread.tid is None else f" {thread.tid}"
    name = f' "{shorten(thread.name, 60)}"' if thread.name else ""
    return f"thread{number}{name}" if number or name else "an unknown thread"


def activity(thread: Thread) -> str | None:
    if thread.wait and thread.wait.kind == "gil":
        return "waiting for the GIL"
    if thread.wait and thread.wait.kind == "lock" and thread.wait.call.startswith(_ARTICLES):
        return f"waiting for {thread.wait.call}"
    if thread.wait and thread.wait.kind == thread.wait.call == "sleep":
        return "sleeping"
    if thread.wait:
        return "idle" if thread.wait.kind == "idle" else f"waiting in {thread.wait.call}"
    return "running" if thread.motion == "moving" else thread.motion


_MESSAGE_LENGTH = 400
_LEAD_LENGTH = 160
_LAST_LINES = 4
# torch appends its C++ stack to a message, and TorchScript and torch.compile put an inner error at the end of theirs.
_NATIVE_FRAME = lazy_regex(r"(?:frame )?#\d+:? |<omitting python frames>")
_INNER_ERROR = lazy_regex(r"[\w.]*(?:Error|Exception): \S|Invoked with: ")


def headline(message: str) -> str:
    """Returns a message in one line: its first, and the line that tells more if the first only leads up to that.

    Lines are cut only at their ends, since a secret is known by what stands before it.
    """
    if message.startswith("Traceback (most recent call last):\n"):  # MXNet puts its C++ stack before the message
        message = "\n".join(line for line in message.splitlines()[1:] if not line.startswith(" ")) or message
    first, *rest = [line.rstrip() for line in message.splitlines() if line.strip()] or [""]
    first = first.strip()
    inner = next((line for line in reversed(rest) if _INNER_ERROR.match(line)), None)
    if inner and inner.partition(": ")[2] not in first:
        return (
            f"{shorten(first, _LEAD_LENGTH)}{' ' if inner is rest[0] else ' [...] '}{shorten(inner, _MESSAGE_LENGTH)}"
        )
    if rest and first.endswith(":") and not inner and len(first) <= _LEAD_LENGTH:
        first += f" {rest[0].strip()}"
    return shorten(first, _MESSAGE_LENGTH)


def message_lines(message: str, limit: int) -> list[str]:
    """Returns about `limit` lines. A long message loses its middle, since the cause is often at its end."""
    lines = [_without_middle(line) for line in _lines(message)]
    if len(lines) <= limit + 1:
        return lines
    end = next(at for at in range(len(lines), -1, -1) if not (at and _NATIVE_FRAME.match(lines[at - 1])))
    if end <= limit:
        return some(lines, limit, "line")
    head, tail = lines[: limit - _LAST_LINES], lines[end - _LAST_LINES : end]
    return [*head, f"... {counted(len(lines) - limit, 'more line')}", *tail]


def _without_middle(line: str) -> str:
    """Returns a line that `printable` does not cut."""
    mark, end = " [...] ", _LONGEST_LINE // 3
    return line if len(line) <= _LONGEST_LINE else line[: _LONGEST_LINE - end - len(mark)] + mark + line[-end:]
