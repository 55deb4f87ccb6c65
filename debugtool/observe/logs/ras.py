"""The status that NCCL 2.24 and later give on a local port, with the ranks that are behind or no longer answer."""

import ipaddress
import re
import socket
import time
from collections.abc import Iterator
from contextlib import suppress
from typing import NamedTuple

from debugtool.knowledge.frameworks.nccl import RAS
from debugtool.knowledge.threads import communicating_thread
from debugtool.lazy_regex import lazy_regex
from debugtool.model import LogExcerpt, Process, Run
from debugtool.model.logs import NcclStatus
from debugtool.observe.logs.search import LogLocations

_DEFAULT_ADDRESS = "localhost:28028"
# NCCL itself waits 5 s for each rank that does not answer, and then some more.
_PATIENCE, _MOST_BYTES, _SHOWN = 15.0, 1 << 20, 12
_SIZES = lazy_regex(r"^ *(\d+) +\d+ +\d+ +[\d-]+ +(\d+) +\d+ +[A-Z]+ +\S+", re.MULTILINE)
# From NCCL 2.26 on, an empty line follows the counts of each kind of operation.
_SECTION = lazy_regex(r"^ *#(\d+)-\d+ \(\w+\) (MISMATCH|INCOMPLETE)\n((?: +[^#\s].*\n?| *\n)+)", re.MULTILINE)
_COUNT = lazy_regex(r"(?:(\d+) ranks have|Rank \d+ has) (?:launched up to operation (\d+)|not launched any)")
_RANK = lazy_regex(r"Rank (\d+) .*?-- GPU .* managed by process (\d+) on node (\S+)")
_VERSION, _FIRST_WITH_DIAGNOSTICS = lazy_regex(r"NCCL version (\d+)\.(\d+)"), (2, 31)
# A check that has passed is tagged [OK].
_FINDING, _LONGEST_FINDING = lazy_regex(r"NCCL DIAG \[(?:INFO|WARN)\](.*)"), 240


class _Member(NamedTuple):
    # Within its communicator.
    rank: int
    pid: int
    node: str


class _Trouble(NamedTuple):
    size: int
    members: list[_Member]
    status: NcclStatus
    lines: list[str]


def add_status(run: Run, places: list[tuple[Process, LogLocations]]) -> None:
    address = next(filter(None, (_listener(rank, place) for rank, place in places)), None)
    if address is None:
        return
    try:
        status = _ask(address, "verbose status")
    except OSError as error:
        run.notes.append(f"NCCL's RAS status could not be read: {error}")
        return
    ranks = [rank for rank, _ in places]
    for trouble in _troubles(status):
        _add(trouble, ranks, f"port {address[1]}")
    version = _VERSION.search(status)
    if version and tuple(map(int, version.groups())) >= _FIRST_WITH_DIAGNOSTICS and run.hosts and run.hosts[0].state:
        run.hosts[0].state.ras_findings = _findings(address)


def _listener(rank: Process, place: LogLocations) -> tuple[str, int] | None:
    """Returns the local address of the rank's RAS port.

    Only a port on which this very rank listens is asked: on a shared host, another job may have the usual one.
    """
    import psutil

    port = place.environment.get("NCCL_RAS_ADDR", _DEFAULT_ADDRESS).rpartition(":")[2]
    with suppress(psutil.Error):
        for each in psutil.Process(rank.pid).net_connections("tcp"):
            if each.status == psutil.CONN_LISTEN and each.laddr and str(each.laddr.port) == port:
                host = ipaddress.ip_address(each.laddr.ip)
                if host.is_loopback or host.is_unspecified:
                    return str(host) if host.is_loopback else "127.0.0.1" if host.version == 4 else "::1", int(port)
    return None


def _findings(address: tuple[str, int]) -> list[str]:
    """Returns what NCCL finds wrong with the ranks' drivers, ECC counters, NVLinks and variables."""
    with suppress(OSError):
        lines = _FINDING.findall(_ask(address, "diagnostics"))
        return [line.strip()[:_LONGEST_FINDING] for line in lines if "unavailable" not in line][:_SHOWN]
    return []


def _ask(address: tuple[str, int], command: str) -> str:
    deadline, data = time.monotonic() + _PATIENCE, b""
    with socket.create_connection(address, _PATIENCE) as connection:
        connection.sendall(f"{command}\n".encode())
        while len(data) < _MOST_BYTES and (more := connection.recv(1 << 16)):
            data += more
            connection.settimeout(max(deadline - time.monotonic(), 0.01))
    return data.decode(errors="replace")


def _troubles(status: str) -> Iterator[_Trouble]:
    sizes = dict(_SIZES.findall(status))
    for group, kind, body in _SECTION.findall(status):
        size = int(sizes.get(group, 0))
        if kind == "INCOMPLETE":
            yield _Trouble(size, _members(body), NcclStatus("silent"), body.splitlines())
            continue
        for part in re.split(r"(?= *Communicator ranks have different)(?<=\n)", body):
            counts = list(_COUNT.finditer(part))
            furthest = max((int(count[2] or 0) for count in counts), default=0)
            ends = [*(count.start() for count in counts[1:]), len(part)]
            behind = [(count, end) for count, end in zip(counts, ends, strict=False) if int(count[2] or 0) < furthest]
            # Where one rank makes another call, all the rest are behind in calls of that kind.
            if behind and 2 * sum(int(count[1] or 1) for count, _ in behind) <= size:
                members = [member for count, end in behind for member in _members(part[count.start() : end])]
                yield _Trouble(size, members, NcclStatus("behind"), part.splitlines())


def _members(text: str) -> list[_Member]:
    return [_Member(int(rank), int(pid), node) for rank, pid, node in _RANK.findall(text)]


def _add(trouble: _Trouble, ranks: list[Process], path: str) -> None:
    import psutil

    here = {socket.gethostname(), *(each.address for own in psutil.net_if_addrs().values() for each in own)}
    by_pid = {rank.pid: rank.rank for rank in ranks}
    is_whole_job = trouble.size == max(max(rank.world_size or 0 for rank in ranks), len(ranks))
    named = (
        member.rank if is_whole_job else by_pid.get(member.pid) if member.node in here else None
        for member in trouble.members
    )
    late = sorted(rank for rank in named if rank is not None)
    lines = [*filter(None, map(str.strip, trouble.lines))][:_SHOWN]
    hosts = [*{each.node for each in trouble.members if each.node[0].isalpha()}]
    for process in ranks:
        is_late = process.rank in late
        if is_late or (late and is_whole_job and communicating_thread(process)):
            waits_for = [] if is_late else late
            process.logs.append(
                LogExcerpt(RAS, path, lines, waits_for=waits_for, named_hosts=hosts, fact=trouble.status)
            )
