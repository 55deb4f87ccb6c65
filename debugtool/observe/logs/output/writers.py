"""Which rank wrote a line of a job's output. Lines that show both a rank and a launcher's label tie the two."""

from collections import defaultdict
from collections.abc import Sequence

from debugtool.knowledge.collectives import DEFAULT_GROUP
from debugtool.lazy_regex import lazy_regex
from debugtool.model import Process
from debugtool.observe.logs.output.messages import Message, WriterLabel
from debugtool.observe.logs.process_table import LogWriters

# `Rank N` counts within the process group. Before torch 2.2, no line says which group that is.
IN_GROUP = lazy_regex(
    r"\[(?:PG (?:ID )?(?P<id>\d+)(?: PG GUID (?P<guid>[^ (]+))?(?P<rest>[^\]]*?) )?Rank (?P<rank>\d{1,7})\]"
)
# The same, as the backend of torch 2.15 and later says it.
IN_NAMED_GROUP = lazy_regex(r"\[TC\]\[rank=(?P<rank>\d{1,7})\]\[name=(?P<name>[^\]]{1,200})\]")
ASKS_FOR_ID = lazy_regex(r"\[(\d{1,7})\] is setting up NCCL communicator")
_JOINED = lazy_regex(r" rank (\d{1,7}) n[rR]anks (\d{1,7}) .*Init (?:START|COMPLETE)")
_OWN_ADDRESS = lazy_regex(r"INFO Bootstrap ?: Using [\w.-]+:([\w.:]+)<")
_BY_TORCHRUN = lazy_regex(r"distributed[./]elastic|Root Cause \(first")
_ASCEND_RANK = lazy_regex(r"\(PID: ?(\d{1,10}), Device: ?\d+, RankID: ?(\d{1,7})\)")


class Writers:
    """Finds the rank, process and host behind each line of a job's output."""

    def __init__(self, messages: Sequence[Message], table: LogWriters) -> None:
        self._table = table
        self._ranks: dict[tuple[int, WriterLabel], set[int]] = defaultdict(set)
        self._hosts: dict[int, str] = {}
        self._names: dict[str, str] = {}
        self._without_rank: dict[object, Process] = {}
        # The largest communicator is taken to be the whole job.
        joins = [(message, found) for message in messages if (found := _JOINED.search(message.text))]
        self.world_size = max((int(found[2]) for _, found in joins), default=None)
        ties = [(message, int(found[1])) for message, found in joins if int(found[2]) == self.world_size]
        ties += [(message, message.rank) for message in messages if message.rank is not None]
        for message, rank in ties:
            self._tie(message, rank)
        self._has_prefixes = any(message.has_torch_prefix for message in messages)
        for message in messages:
            if found := _OWN_ADDRESS.search(message.text):
                self._names[found[1]] = message.host or found[1]
            elif not self._has_prefixes and (inside := self._rank_in_default_group(message)) is not None:
                self._tie(message, inside)
        # Around torchrun, Slurm and MPI number the hosts, and on several hosts torchrun's own numbers repeat.
        self._not_ranks = {
            (log, label.kind) for (log, label), ranks in self._ranks.items() if ranks != {label.number}
        } | {(id(message.log), "task") for message in messages if _BY_TORCHRUN.search(message.text)}

    def _tie(self, message: Message, rank: int) -> None:
        for label in message.labels:
            self._ranks[id(message.log), label].add(rank)
        if message.host:
            self.learn_host(rank, message.host)

    def learn_host(self, rank: int, host: str) -> None:
        self._hosts.setdefault(rank, host)

    def rank_of(self, message: Message) -> int | None:
        if message.rank is not None:
            return message.rank
        if message.log.owner:
            return message.log.owner.rank
        if message.continues:
            return self.rank_of(message.continues)
        log = id(message.log)
        for label in reversed(message.labels):
            stands_for_a_host = label.kind == "task" and (log, "task") in self._not_ranks
            if len(ranks := self._ranks.get((log, label), set())) == 1 and not stands_for_a_host:
                return min(ranks)
            known = [each.rank for each in self._table.with_pid(label.number) if label.kind == "pid"]
            if len(known) == 1 and not self._table.is_from_logs:
                return known[0]
            if label.kind != "pid" and (log, label.kind) not in self._not_ranks and label.place in ("", "/"):
                return label.number
        return self._rank_in_default_group(message)

    def process_of(self, message: Message, rank: int | None = None) -> Process | None:
        """Returns the process that wrote the line.

        From logs alone, a writer of unknown rank gets a process of its own.
        """
        rank = self.rank_of(message) if rank is None else rank
        if message.log.owner and message.log.owner.rank == rank:
            process = message.log.owner
        elif rank is not None:
            process = self._table.of_rank(rank)
        elif self._table.is_from_logs:
            key = message.host, *message.labels[-1:]
            pid = next((label.number for label in message.labels if label.kind == "pid"), None)
            process = self._without_rank[key] = self._without_rank.get(key) or self._table.add(pid)
        else:
            return None
        if self._table.is_from_logs:
            process.world_size = process.world_size or self.world_size
        return process

    def host_of(self, message: Message, process: Process) -> str | None:
        known = None if self._table.is_from_logs else process.host
        return message.host or known or (None if process.rank is None else self._hosts.get(process.rank))

    def name_of(self, address: str) -> str:
        return self._names.get(address, address)

    def _rank_in_default_group(self, message: Message) -> int | None:
        if found := _ASCEND_RANK.search(message.text):
            return int(found[2])
        if found := ASKS_FOR_ID.search(message.text):
            return int(found[1])
        if found := IN_NAMED_GROUP.search(message.text):
            return int(found["rank"]) if found["name"] == DEFAULT_GROUP else None
        place = IN_GROUP.search(message.text)
        # Where torch has prefixes, a line without one only repeats another, as after `what():`.
        return int(place["rank"]) if place and (place["id"] == "0" or not (place["id"] or self._has_prefixes)) else None
