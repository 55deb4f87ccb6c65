"""Looking up a run's hosts: by an address, by a process, and by what sets them apart from each other."""

from collections import Counter
from collections.abc import Iterable, Sequence
from functools import cached_property
from typing import TypeVar

from msgspec.structs import replace

from debugtool.knowledge.launchers.facts import is_loopback
from debugtool.lazy_regex import lazy_regex
from debugtool.limits import LOOK
from debugtool.model import Host, Process
from debugtool.model.hosts import HostState, KernelEvent, KernelEventKind, Setup

# Before a port, as gloo and NCCL write it: `[10.0.0.2]:4711`, `10.0.0.2<4711>`. `ip-2` is a redacted address.
_ADDRESS = lazy_regex(r"\[([\da-f:.]{3,45}|ip-\d+)\]:\d|(?<![\w.])(\d{1,3}(?:\.\d{1,3}){3}|ip-\d+)[:<]\d")

Value = TypeVar("Value")


def addresses_in(text: str) -> list[str]:
    """Returns the IP addresses that it has with a port."""
    return [(bracketed or plain).removeprefix("::ffff:") for bracketed, plain in _ADDRESS.findall(text)]


def address_in(text: str) -> str | None:
    return next(iter(addresses_in(text)), None)


class HostIndex:
    def __init__(self, hosts: Sequence[Host]) -> None:
        self._hosts = hosts
        self.states = {host.name: host.state for host in hosts if host.state}

    @cached_property
    def _owners(self) -> dict[str, list[str]]:
        owners: dict[str, list[str]] = {}
        for host in self._hosts:
            read = (address for each in (host.state.interfaces if host.state else ()) for address in each.addresses)
            for address in {*host.addresses, *read}:
                owners.setdefault(address, []).append(host.name)
        return owners

    def owner_of(self, address: str, *, seen_from: str | None = None) -> str | None:
        """Returns the host that has this address. Many hosts can have the same, such as that of Docker's bridge."""
        owners = self._owners.get(address, [])
        if seen_from in owners or is_loopback(address):
            return seen_from
        return owners[0] if len(owners) == 1 else None

    def state_around(self, process: Process) -> HostState | None:
        """Returns the state of its host, if that was read at about the time when it failed or was captured."""
        state = self.states.get(process.host)
        times = (process.captured, process.failure.time if process.failure else None)
        return state if state and any(when is not None and abs(when - state.time) < LOOK for when in times) else None


def ends_to_blame(broken_links: Iterable[tuple[str, str]], known: Iterable[str] = ()) -> list[str]:
    """Returns the `known` hosts, each host that several other links have in common, and both ends of the rest."""
    links, blamed = set(map(frozenset, broken_links)), set(known)
    while links := {link for link in links if blamed.isdisjoint(link)}:
        counts = Counter(host for link in links for host in link)
        most = max(counts.values())
        blamed.update(host for host, count in counts.items() if count == most)
    return sorted(blamed)


def kernel_events(state: HostState | None, *kinds: KernelEventKind) -> list[KernelEvent]:
    """Returns those of these kinds, the oldest first."""
    return [event for event in (state and state.kernel_events) or () if event.kind in kinds]


def joined(reports: Sequence[Host]) -> Host:
    """Returns one host from the reports of its tasks, each of which has read only its own processes."""
    states = sorted((host.state for host in reports if host.state), key=lambda state: state.time)
    setup = next((host.setup for host in reports if host.setup), None)
    machine = next((host.machine for host in reports if host.machine), None)
    if len(states) < 2:
        return replace(reports[0], state=states[0] if states else None, setup=setup, machine=machine)
    recent = [state for state in states if state.time > states[-1].time - LOOK]
    state = replace(
        next((state for state in recent if state.gpus), recent[0]),
        connections=list(dict.fromkeys(each for state in recent for each in state.connections)),
        sound_connections=dict(sum((Counter(state.sound_connections) for state in recent), Counter[str]())),
        reset_pids=[each for state in recent for each in state.reset_pids],
        blocked_calls=[each for state in recent for each in state.blocked_calls],
        servers=[each for state in recent for each in state.servers],
    )
    return replace(reports[0], state=state, setup=setup, machine=machine)


def with_differences_only(hosts: Sequence[Host]) -> list[Host]:
    """Returns the hosts without what their setups have in common, and with a serial number for each checksum."""
    setups = [host.setup for host in hosts if host.setup]
    if all(setup.has_differences_only for setup in setups):
        return list(hosts)
    variables = _numbered(_differing([setup.variables for setup in setups]))
    packages = _differing([setup.packages for setup in setups])
    sources = _numbered(_differing([setup.sources for setup in setups]))
    names = set[str]().union(*variables, *packages)
    reduced = (
        Setup(
            {name: value for name, value in setup.settings.items() if name in names},
            own_variables,
            own_packages,
            own_sources,
            used=[name for name in setup.used if name in names],
            has_differences_only=True,
        )
        for setup, own_variables, own_packages, own_sources in zip(setups, variables, packages, sources, strict=True)
    )
    return [replace(host, setup=next(reduced)) if host.setup else host for host in hosts]


def _differing(tables: list[dict[str, Value]]) -> list[dict[str, Value]]:
    counts = Counter(item for table in tables for item in table.items())
    return [dict(item for item in table.items() if counts[item] < len(tables)) for table in tables]


def _numbered(tables: list[dict[str, int]]) -> list[dict[str, int]]:
    numbers: dict[str, dict[int, int]] = {}

    def number(name: str, checksum: int) -> int:
        seen = numbers.setdefault(name, {})
        return seen.setdefault(checksum, len(seen) + 1)

    return [{name: number(name, checksum) for name, checksum in table.items()} for table in tables]
