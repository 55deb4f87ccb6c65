"""HCCL's lines about a link to another device: one that was never set up, waited on in vain, or gave up sending."""

from collections.abc import Iterator, Sequence
from itertools import islice

from debugtool.knowledge.family import grouped
from debugtool.knowledge.frameworks.ascend import LINKS
from debugtool.knowledge.words import process_label
from debugtool.lazy_regex import lazy_regex
from debugtool.model import LogExcerpt, Process
from debugtool.model.logs import CompletionError, WaitedFor
from debugtool.observe.logs import cann
from debugtool.observe.logs.ascend_devices import Device, devices_in, listed_ports
from debugtool.observe.logs.cann import CannEntry
from debugtool.observe.logs.logfile import LogFile
from debugtool.observe.logs.process_table import LogWriters
from debugtool.observe.logs.sources import LogObservation

# A row of the table LINK_ERROR_INFO starts with the other end's address and rank.
_TABLE_ROW = lazy_regex(r"\| +([\da-fA-F.:]{3,45})\((\d{1,7})\) +\|.*\| +(?:no connect|time out|connecting) +\|")
_PEER_TO_PEER = lazy_regex(r"connected p2p timeout.*remote physic id:(\d{1,3})")
_TRANSPORT = lazy_regex(r"Transport init error.*remoteUserrank\[(\d{1,7})\](?:-remoteIpAddr\[([^\]/]+)/(\d{1,3})\])?")
_NOTIFY_WAIT = lazy_regex(r"type:NOTIFY WAIT, localRank:\d+, remoteRank:(\d{1,7}),")
_GROUP = lazy_regex(r"\bgroup:([\w-]+)")
_COMPLETION = lazy_regex(r"cqe err(?:or)? status\[(\d{1,3})\].*[iI]p:?\[([\da-fA-F.:]{3,45})\]")
# A socket fails before the transport that was being set up over it does.
_SOCKET = b"[Recv][RaSocket]"
_NEEDLES = (b") ", b"p2p timeout", b"Transport init error", b"[TaskException]", b"cqe err", _SOCKET)
_MOST_ENTRIES, _SHOWN = 256, 4


def read(logs: Sequence[LogFile], table: LogWriters) -> Iterator[LogObservation]:
    with_errors = [(log, entries) for log in logs if log.owner and (entries := _entries(log))]
    if not with_errors:
        return
    peers = _Peers(logs, table)
    for own in grouped(with_errors, lambda pair: pair[0].owner_key):
        log = own[0][0]
        assert log.owner
        entries = sorted({entry for _, entries in own for entry in entries}, key=lambda entry: entry.time)
        if excerpt := _completion_errors(log, entries, peers) or _waits(log, log.owner, entries, peers):
            yield LogObservation(log.owner, excerpt)


def _entries(log: LogFile) -> list[CannEntry]:
    return [entry for entry in islice(cann.errors(log, *_NEEDLES), _MOST_ENTRIES) if entry.module == "HCCL"]


class _Peers:
    """Finds the process that a line means, whichever way it names it."""

    def __init__(self, logs: Sequence[LogFile], table: LogWriters) -> None:
        self._table, self._devices = table, devices_in(logs)
        self._listed = {address: (host, number) for host, number, address in listed_ports(logs)}
        self._by_address = {address: each for each in self._devices.values() for address in each.addresses}

    def place_at(self, address: str) -> tuple[str, int | None] | None:
        """Returns the host and the number of the device with that address."""
        device = self._by_address.get(address)
        return (device.process.host, device.number) if device and device.process.host else self._listed.get(address)

    def label(self, rank: int) -> str:
        return process_label(self._table.ranks[rank]) if rank in self._table.ranks else f"rank {rank}"

    def awaited_in(
        self, entry: CannEntry, later: Sequence[CannEntry], process: Process
    ) -> tuple[int | None, str] | None:
        """Returns the rank that the line waits for, if that can be told, and the line's own name for it."""
        own = self._devices.get(process.key) or Device(process, "")
        others = (each for each in self._devices.values() if each is not own)
        if row := _TABLE_ROW.search(entry.text):
            near = (each for each in others if row[1] in each.addresses_on_host and each.shares_host_with(own))
            return _rank_of(self._by_address.get(row[1]) or next(near, None), row[2], own), f"the device at {row[1]}"
        if direct := _PEER_TO_PEER.search(entry.text):
            near = (each for each in others if each.number == int(direct[1]) and each.shares_host_with(own))
            return _rank_of(next(near, None), None, own), f"device {direct[1]} of its host"
        if link := _TRANSPORT.search(entry.text):
            named = (each for each in others if link[2] and (each.server, each.number) == (link[2], int(link[3])))
            return _rank_of(next(named, None), link[1], own), f"device {link[3]} of {link[2]}" if link[2] else "a peer"
        if wait := _NOTIFY_WAIT.search(entry.text):
            group = next((match[1] for each in later if (match := _GROUP.search(each.text))), "its group")
            members = (each for each in others if each.ranks_in_groups.get(group) == int(wait[1]))
            return _rank_of(next(members, None), None, own), f"member {wait[1]} of {group}"
        return None


def _rank_of(device: Device | None, number: str | None, own: Device) -> int | None:
    """Returns the peer's rank in the job, if that can be told.

    An address says more than the number beside it, which may count within a smaller group.
    """
    if device:
        return device.process.rank
    return int(number) if number and int(number) < (own.size or int(number) + 1) else None


def _waits(log: LogFile, process: Process, entries: list[CannEntry], peers: _Peers) -> LogExcerpt | None:
    awaited = {each: peer for at, each in enumerate(entries) if (peer := peers.awaited_in(each, entries[at:], process))}
    if not awaited:
        return None
    ranks = sorted({rank for rank, _ in awaited.values() if rank is not None and rank != process.rank})
    names = [*map(peers.label, ranks), *dict.fromkeys(name for rank, name in awaited.values() if rank is None)]
    shown = [entry for entry in entries if entry in awaited or _SOCKET.decode() in entry.text][:_SHOWN]
    lines, fact = [each.text for each in shown], WaitedFor(tuple(names[:_SHOWN]))
    return LogExcerpt(LINKS, log.shown_path, lines, stance="victim", waits_for=ranks, time=shown[0].time, fact=fact)


def _completion_errors(log: LogFile, entries: list[CannEntry], peers: _Peers) -> LogExcerpt | None:
    errors = [(entry, match) for entry in entries if (match := _COMPLETION.search(entry.text))]
    if not errors:
        return None
    first, (status, address) = errors[0][0], errors[0][1].groups()
    place = peers.place_at(address)
    peer = f"{place[0]} device {place[1]}" if place else address
    return LogExcerpt(
        LINKS,
        log.shown_path,
        [entry.text for entry, _ in errors[:_SHOWN]],
        stance="cause",
        fact=CompletionError(peer, int(status)),
        time=first.time,
        fault="network",
        named_hosts=[place[0] if place else address],
    )
