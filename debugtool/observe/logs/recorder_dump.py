"""From a dump of torch's Flight Recorder, as any release writes it, to where its rank is in each process group."""

import re
from collections import defaultdict
from collections.abc import Mapping
from typing import Any, NamedTuple

import msgspec

from debugtool.knowledge.collectives import DEFAULT_GROUP
from debugtool.lazy_regex import lazy_regex
from debugtool.model import CallHistory, Collective, Frame, Frames, RecordedCall
from debugtool.observe.capture.ownership import is_user_file
from debugtool.observe.logs.plain_pickle import load_plain_data

# `send 0->1`, `recv 1<-0`, in the group's own rank numbers. `recv 1<-?` takes from any rank.
_MESSAGE = lazy_regex(r"(send|recv)(?: \d+(?:->|<-)(?:(\d{1,7})|\?))?")
# These backends fill their recorders themselves. From torch 2.15 on, a hook on the process group does so for the rest.
_SELF_RECORDING = ("nccl:", "hccl:", "xccl:")
_MOST_TENSORS = 8
# How many collectives are kept from before a rank's position in a group, and from after it.
_EARLIER_CALLS, _LATER_CALLS = 24, 4
_MOST_CALLERS = 64
_MOST_CHANNELS = 8
# The names of torch's own threads, such as autograd's, begin so.
_TORCH_THREAD = "pt_"

# The names of a process's Python threads by their pthread ids, with None for the main one.
ThreadNames = Mapping[str, str | None]


class Entry(msgspec.Struct):
    profiling_name: str
    process_group: list[str] | str | int | None = None
    pg_id: int = 0
    collective_seq_id: int | None = None
    # What torch 2.2 and 2.3 have in its place.
    seq_id: int = 0
    p2p_seq_id: int = 0
    state: str = ""
    retired: bool = False
    is_p2p: bool = False
    time_created_ns: int = 0
    thread_id: str | int = ""
    thread_name: str = ""
    # Checked only for the few entries that are shown.
    input_sizes: Any = ()
    input_dtypes: Any = ()
    output_sizes: Any = ()
    output_dtypes: Any = ()
    frames: Any = ()

    @property
    def group(self) -> str:
        name = next(iter(self.process_group), None) if isinstance(self.process_group, list) else self.process_group
        return str(self.pg_id if name is None else name)

    @property
    def sequence(self) -> int:
        return self.seq_id if self.collective_seq_id is None else self.collective_seq_id

    @property
    def operation(self) -> str:
        return self.profiling_name.rpartition(":")[2]

    @property
    def is_on_host(self) -> bool:
        return self.profiling_name.startswith(("gloo:", "mpi:"))

    @property
    def is_message(self) -> bool:
        return self.is_p2p or bool(_MESSAGE.fullmatch(self.operation))

    @property
    def finished(self) -> bool:
        """Returns whether the operation has completed.

        The older NCCL backend retires work that has timed out. Others may leave finished work `scheduled`.
        """
        return self.state == "completed" or (self.retired and not self.is_self_recorded)

    @property
    def is_self_recorded(self) -> bool:
        return self.profiling_name.startswith(_SELF_RECORDING)

    @property
    def may_be_in_a_batch(self) -> bool:
        """Returns whether this unfinished send or receive may be a part of a batch.

        The hook has no entry for a batch of messages, so only a part's callers show that it is none.
        """
        if self.is_self_recorded or self.is_on_host or self.finished or not self.is_message:
            return False
        frames = msgspec.convert(self.frames, list[_Frame])
        return not frames or any(frame.name == "batch_isend_irecv" for frame in frames)


class _Frame(msgspec.Struct):
    name: str
    filename: str
    line: int


class Group(msgspec.Struct):
    ranks: str | list[int] = ""


class Status(msgspec.Struct):
    # The last operation that the group's watchdog was handed, as text in JSON. With blocking waits it is handed none.
    last_enqueued_collective: int | str = -1

    def still_lacks(self, newest: Entry) -> bool:
        """Returns whether the watchdog has not yet been handed the group's newest entry.

        For a group's newest entry. Only a single collective has a number that can be compared, and the hook keeps
        another count here.
        """
        is_comparable = newest.is_self_recorded and not (newest.is_message or newest.operation == "coalesced")
        return is_comparable and not newest.retired and 0 <= int(self.last_enqueued_collective) != newest.sequence


class Dump(msgspec.Struct):
    entries: list[Entry] = []
    pg_config: dict[str, Group] = {}
    # By `pg_id`.
    pg_status: dict[str, Status] = {}


class _Operation(NamedTuple):
    """A coalesced operation has an entry for each part, and then its own. Only that one ever leaves `scheduled`."""

    entry: Entry
    parts: list[Entry]

    @property
    def messages(self) -> list[Entry]:
        return [each for each in self.parts or [self.entry] if each.is_message]


class GroupPosition(NamedTuple):
    collective: Collective
    # The Python lines that queued it, innermost first and without torch's own.
    callers: list[Frame]


def load_dump(data: bytes) -> Dump:
    """Returns the dump in a pickle or in JSON."""
    if data.startswith(b"\x80"):
        dump = msgspec.convert(load_plain_data(data), Dump)
    else:
        dump = msgspec.json.decode(data.decode("utf-8-sig"), type=Dump)
    # While NCCL still connects to a peer, the operation has no event yet, and CUDA calls such an event complete.
    for group, newest in {str(entry.pg_id): entry for entry in dump.entries}.items():
        if (status := dump.pg_status.get(group)) and status.still_lacks(newest):
            newest.state = "scheduled"
    return dump


def positions_in(dump: Dump, threads: ThreadNames | None = None) -> list[GroupPosition]:
    """Returns each group's oldest unfinished collective or else its last, and the oldest unfinished message.

    Oldest first.
    """
    on_device = {entry.group for entry in dump.entries if not entry.is_on_host}
    chosen: dict[str | None, tuple[int, _Operation]] = {}
    by_group: dict[str | None, list[_Operation]] = defaultdict(list)
    for index, operation in enumerate(_operations(dump.entries)):
        entry = operation.entry
        if operation.messages:
            # A gloo receive blocks its caller, whose arguments name the peer.
            if not (entry.finished or entry.is_on_host) and _peers(operation, dump):
                chosen.setdefault(None, (index, operation))
            continue
        # In a group with two backends, each counts its own collectives.
        name = f"{entry.group} (gloo)" if entry.is_on_host and entry.group in on_device else entry.group
        by_group[name].append(operation)
        # A device runs a group's collectives in order, so all before one that has finished are finished too.
        if name not in chosen or chosen[name][1].entry.finished or (entry.finished and not entry.is_on_host):
            chosen[name] = index, operation
    in_order = sorted(chosen.items(), key=lambda item: item[1][0])
    positions = []
    for group, (_, operation) in in_order:
        positions.append(position := _position(group or operation.entry.group, operation, dump))
        if calls := by_group.get(group):
            position.collective.history = _history(calls, operation.entry.sequence, threads or {})
    return positions


def messages_in(dump: Dump) -> tuple[Collective, ...]:
    """Returns the value for `Process.messages`. Before torch 2.16, gloo records no send or receive."""
    channels: dict[tuple[str, str], list[Entry]] = {}
    for operation in _operations(dump.entries):
        for message in operation.messages:
            channel = channels.setdefault((message.group, message.operation), [])
            if not channel or channel[-1].finished:
                # A part of a batch has finished when the batch has.
                channel[:] = [*channel[-1:], msgspec.structs.replace(message, state=operation.entry.state)]
    newest = sorted(channels.values(), key=lambda channel: (not channel[-1].finished, channel[-1].time_created_ns))
    entries = (entry for channel in newest[-_MOST_CHANNELS:] for entry in channel)
    messages = (_position(entry.group, _Operation(entry, []), dump).collective for entry in entries)
    return tuple(msgspec.structs.replace(each, members=[]) for each in messages if each.peers)


def _history(operations: list[_Operation], position: int, threads: ThreadNames) -> CallHistory:
    """Returns one group's calls around the sequence number `position`."""
    window = range(position - _EARLIER_CALLS, position + _LATER_CALLS + 1)
    # A group that is created again under the same name counts from 1, so the later of two entries stands.
    near = {each.entry.sequence: each for each in operations if each.entry.sequence in window}
    last = max(position, min(operations[-1].entry.sequence, max(near)))
    calls: dict[RecordedCall, int] = {}
    order = tuple(
        calls.setdefault(_call(near[sequence], threads), len(calls)) if sequence in near else -1
        for sequence in range(min(near), last + 1)
    )
    return CallHistory(tuple(calls), min(near), order)


def _call(operation: _Operation, threads: ThreadNames) -> RecordedCall:
    first = (operation.parts or [operation.entry])[0]
    callers = _callers(first)
    is_on_a_thread = any((frame.file or "").endswith("/threading.py") for frame in callers)
    thread = threads.get(str(first.thread_id), first.thread_name or "unnamed" if is_on_a_thread else None)
    return RecordedCall(
        operation.entry.operation,
        tuple(map(tuple, _sizes(first))),
        _dtype(first),
        Frames(callers[:_MOST_CALLERS]) if callers else None,
        None if first.thread_name.startswith(_TORCH_THREAD) else thread,
    )


def _operations(entries: list[Entry]) -> list[_Operation]:
    def identity(entry: Entry) -> object:
        return entry.group, entry.sequence, entry.p2p_seq_id

    operations: list[_Operation] = []
    for entry in entries:
        parts: list[Entry] = []
        while entry.operation == "coalesced" and operations and identity(operations[-1].entry) == identity(entry):
            parts.insert(0, operations.pop().entry)
        before = operations[-1].entry if operations and entry.may_be_in_a_batch else None
        if before and before.may_be_in_a_batch and (before.group, before.frames) == (entry.group, entry.frames):
            parts = operations.pop().parts or [before]
            parts.append(entry)
        operations.append(_Operation(entry, parts))
    return operations


def _members(group: str, dump: Dump) -> list[int]:
    # gloo files its one configuration under an empty name.
    config = dump.pg_config.get(group) or (dump.pg_config.get("") if group == DEFAULT_GROUP else None)
    return [int(rank) for rank in re.findall(r"\d{1,7}", str(config.ranks))] if config else []


def _peers(operation: _Operation, dump: Dump) -> list[int]:
    members = _members(operation.entry.group, dump)
    named = (_MESSAGE.fullmatch(each.operation) for each in operation.messages)
    inside = {int(found[2]) for found in named if found and found[2]}
    if members:
        return sorted(members[peer] for peer in inside if peer < len(members))
    return sorted(inside) if operation.entry.group == DEFAULT_GROUP else []


def _position(group: str, operation: _Operation, dump: Dump) -> GroupPosition:
    entry, first = operation.entry, (operation.parts or [operation.entry])[0]
    collective = Collective(group, entry.sequence, entry.operation, entry.finished)
    collective.sizes, collective.members = _sizes(first), _members(entry.group, dump)
    collective.dtype = _dtype(first)
    if operation.messages:
        ways = {each.operation.partition(" ")[0] for each in operation.messages}
        collective.operation = ways.pop() if len(ways) == 1 else "batch_isend_irecv"
        collective.sequence, collective.peers = entry.p2p_seq_id or entry.sequence, _peers(operation, dump)
    callers = _callers(first)
    if not entry.finished:
        collective.queued_at = next((frame for frame in callers if frame.user), next(iter(callers), None))
    return GroupPosition(collective, callers)


def _sizes(entry: Entry) -> list[list[int]]:
    # The hook gives a receive's tensor only as its output.
    sizes = entry.input_sizes or (entry.output_sizes if entry.is_message else [])
    return msgspec.convert(sizes[:_MOST_TENSORS] if isinstance(sizes, list) else [], list[list[int]])


def _dtype(entry: Entry) -> str | None:
    dtypes = entry.input_dtypes or (entry.output_dtypes if entry.is_message else [])
    return next(iter(msgspec.convert(dtypes, list[str])), None)


def _callers(entry: Entry) -> list[Frame]:
    return [
        Frame("python", frame.name, frame.filename, frame.line, None, user=is_user_file(frame.filename))
        for frame in msgspec.convert(entry.frames, list[_Frame])
        if "/torch/" not in frame.filename and frame.filename.endswith((".py", ">"))
    ]
