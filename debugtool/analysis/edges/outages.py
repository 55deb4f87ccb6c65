"""Edges to a host, a link, a server or a mount that has stopped answering.

An outage counts only if a wait or an error leads to it. A telemetry thread whose packets are dropped explains no hang.

A host that has lost all its links is named with its peer if only one link was in use, as in gloo's all_reduce of a
single number. A host that is cut off from the shared folder too, or whose whole task was killed, looks like one that is
down. A mount that only one host is using gets that host named, even if its server is at fault.
"""

from collections.abc import Iterator, Sequence
from functools import cached_property

from debugtool.analysis.edges.ranks import MOST_RANKS
from debugtool.diagnosis.actors import Actor, Actors, Edge, Outage, StalledConnection, edges_to
from debugtool.knowledge.devices import texts_of
from debugtool.knowledge.errors import ABOUT_RANKS
from debugtool.knowledge.family import grouped
from debugtool.knowledge.hosts import HostIndex, address_in, addresses_in, ends_to_blame
from debugtool.knowledge.threads import needs_of
from debugtool.knowledge.waits import communicates
from debugtool.lazy_regex import lazy_regex
from debugtool.model import Host, Process
from debugtool.model.hosts import BlockedCall, Interface, TcpConnection

# Congestion loses a packet or two. This many in a row take well over a second, and a first packet is retried slower.
_RETRIES, _RETRIES_TO_CONNECT = 3, 2
_SOCKET_CALL = lazy_regex(r"\b(recv|recv_into|send|sendall|connect|do_handshake)\(|_sslobj\.(read|write)\(")
_FIRST_UNPRIVILEGED_PORT = 1024


class OutageEdges:
    def __init__(self, actors: Actors, hosts: Sequence[Host]) -> None:
        self._actors, self._hosts, self._index = actors, hosts, HostIndex(hosts)

    def of_actor(self, actor: Actor) -> list[Edge]:
        """Returns edges to the outages that hold this actor up, or that made it fail."""
        if not self._index.states or self._index.state_around(actor.process) is None:
            return []
        if actor.state == "failed":
            return edges_to(self._behind_failure(actor), "inferred")
        if actor.state != "alive" or actor.thread is None:
            return []
        process = actor.process
        if not actor.task and (mount := self._mounts.get((process.host, process.pid, actor.thread.tid))):
            return [(mount, "read")]
        if communicates(actor.thread):
            return edges_to(self._among_ranks if process.role == "rank" else (), "inferred")
        return edges_to(self._behind_socket(actor), "read")

    def has_lost(self, ranks: Sequence[int]) -> bool:
        """Returns whether all these ranks are gone with their hosts."""
        return self._gone is not None and set(ranks) <= set(self._gone.ranks)

    def waits_within_broken_job(self, actor: Actor) -> bool:
        """Returns whether a host is gone, and the actor's socket leads to a host of the job."""
        return self._gone is not None and self._awaited_host(actor) not in (None, actor.process.host)

    @cached_property
    def _mounts(self) -> dict[tuple[str, int, int | None], Outage]:
        """The outages of mounts, by the host, pid and id of each waiting thread. All hosts share a server's mount."""

        def identity(pair: tuple[str, BlockedCall]) -> object:
            return pair[1].mount, None if pair[1].mount.has_a_server else pair[0]

        calls = [(name, call) for name, state in self._index.states.items() for call in state.blocked_calls]
        outages = (
            Outage("mount", self._hosts_with_bad_mount(alike), calls=alike) for alike in grouped(calls, identity)
        )
        return {(name, call.pid, call.tid): outage for outage in outages for name, call in outage.calls}

    def _hosts_with_bad_mount(self, calls: list[tuple[str, BlockedCall]]) -> list[str]:
        """Returns the host to blame for a stalled mount, if there is one.

        A server that fails several hosts is no fault of theirs, and with a single host nothing tells them apart.
        """
        (name, call), states = calls[0], self._index.states
        if not call.mount.has_a_server:
            return [name]
        server = call.mount.source.partition(":")[0]
        logged = ((host, event) for host, state in states.items() for event in state.kernel_events or ())
        affected = {host for host, event in logged if event.kind == "file_server" and server in event.text}
        return [name] if len(self._hosts) > 1 and len(affected | {host for host, _ in calls}) == 1 else []

    @cached_property
    def _stalls(self) -> list[StalledConnection]:
        stalls = (
            StalledConnection(name, self._index.owner_of(connection.peer, seen_from=name), connection)
            for name, state in self._index.states.items()
            for connection in state.connections
            if connection.retries >= (_RETRIES_TO_CONNECT if connection.state == "connecting" else _RETRIES)
        )
        return [stall for stall in stalls if not self._is_turned_away(stall)]

    def _is_turned_away(self, stall: StalledConnection) -> bool:
        """Returns whether the peer's listener has a full queue, and so drops new connections over a sound link."""
        state = self._index.states.get(stall.peer_host or "")
        return bool(
            state and stall.connection.state == "connecting" and stall.connection.port in state.backlogged_ports
        )

    @cached_property
    def _gone(self) -> Outage | None:
        """The hosts whose dbgrun is silent, and whose connections are unanswered or closed as well."""
        silent = {host.name for host in self._hosts if host.is_silent}
        if not silent:
            return None
        stalls = [stall for stall in self._stalls if stall.peer_host in silent]
        sound = (address for state in self._index.states.values() for address in state.sound_connections)
        unconnected = silent.difference(map(self._index.owner_of, sound))
        # Libraries leave some connections half closed, so that counts only where no other is left.
        closed = unconnected.intersection(owner for _, _, owner in self._closed_connections)
        gone = sorted(
            closed.union(filter(None, (stall.peer_host for stall in stalls)), self._lost(silent, unconnected))
        )
        return Outage("host", gone, self._missing_ranks if len(gone) == len(silent) else [], stalls) if gone else None

    def _lost(self, silent: set[str], unconnected: set[str]) -> set[str]:
        """Returns the silent hosts that the job's first error tells of. `unconnected` have no connection left."""
        first = self._actors.failures[0] if self._actors.failures else None
        if first is None or not (first.meaning in ("peer", "connection") or self._was_reset(first.process)):
            return set()
        named = {self._index.owner_of(each) for text in texts_of(first.failure) for each in addresses_in(text)}
        if silent & named or None in named:
            return {name for name in silent if name in named}
        # It names nobody, or a rank that only passed the loss on.
        return unconnected

    def _was_reset(self, process: Process) -> bool:
        state = self._index.states.get(process.host)
        return state is not None and process.pid in state.reset_pids

    @cached_property
    def _closed_connections(self) -> list[tuple[str, TcpConnection, str | None]]:
        """The connections that the other end has closed, each between the names of its two hosts."""
        return [
            (name, connection, self._index.owner_of(connection.peer, seen_from=name))
            for name, state in self._index.states.items()
            for connection in state.connections
            if connection.state == "closed_by_peer"
        ]

    @cached_property
    def _missing_ranks(self) -> list[int]:
        ranks = self._actors.ranks
        size = min(max((process.world_size or 0 for process in ranks), default=0), MOST_RANKS)
        return sorted(set(range(size)).difference(process.rank for process in ranks))

    @cached_property
    def _link(self) -> Outage | None:
        """The outage of the links between hosts that both still report."""
        gone = self._gone.hosts if self._gone else []
        stalls = [stall for stall in self._stalls if stall.peer_host not in (None, *gone)]
        stalls = [stall for stall in stalls if stall.peer_host != stall.host or stall.connection.is_within_job]
        down = self._down_interfaces(stalls)
        links = [(stall.host, stall.peer_host or stall.host) for stall in stalls]
        return Outage("link", ends_to_blame(links, [name for name, _ in down]), [], stalls, down) if stalls else None

    def _down_interfaces(self, stalls: list[StalledConnection]) -> list[tuple[str, Interface]]:
        used = {address for stall in stalls for address in (stall.connection.local, stall.connection.peer)}
        return [
            (name, interface)
            for name, state in self._index.states.items()
            for interface in state.interfaces
            if not interface.is_up and not used.isdisjoint(interface.addresses)
        ]

    @cached_property
    def _among_ranks(self) -> list[Outage]:
        """The outages that hold up whoever waits for other ranks."""
        outages = [self._gone] if self._gone else []
        if self._link and any(map(self._may_carry_collectives, self._link.stalls)):
            return [*outages, self._link]
        if outages or not self._missing_ranks:
            return outages
        # The addresses of hosts that share no folder with this one are not known.
        unknown = (stall for stall in self._stalls if stall.peer_host is None and self._may_carry_collectives(stall))
        stalls = [stall for stall in unknown if stall.connection.port >= _FIRST_UNPRIVILEGED_PORT]
        down = self._down_interfaces(stalls)
        return [Outage("link", sorted({name for name, _ in down}), [], stalls, down)] if stalls else []

    def _may_carry_collectives(self, stall: StalledConnection) -> bool:
        """Returns whether the ranks' collectives may need this connection.

        One that was never opened, or has been closed, counts only if every rank is waiting for the others.
        """
        connection, actors = stall.connection, self._actors
        process = actors.family.find(stall.host, connection.pid) if connection.pid else None
        if connection.pid and (process is None or process.role != "rank" or _has_other_use(process, stall)):
            return False
        return connection.state == "established" or all(map(actors.communicating, actors.ranks))

    def _awaited_host(self, actor: Actor) -> str | None:
        outside = needs_of(actor.thread).outside
        address = address_in(outside.address) if outside and outside.address else None
        return self._index.owner_of(address, seen_from=actor.process.host) if address else None

    def _behind_socket(self, actor: Actor) -> Iterator[Outage]:
        outside, host = needs_of(actor.thread).outside, actor.process.host
        if outside is None or outside.through != "socket":
            return
        own = [stall for stall in self._stalls_of(actor.process) if stall.connection.pid]
        # A blocking `connect` is not told apart from the process's other attempts.
        own = [each for each in own if each.address == outside.address] or [
            each for each in own if each.connection.state == "connecting" and not outside.address
        ]
        yield from self._behind_stalls(own)
        # Its own packets have all arrived, and the answer is what does not.
        peer = self._awaited_host(actor)
        if self._gone and peer in self._gone.hosts:
            yield self._gone
        elif self._link and any(
            (each.host, each.peer_host) == (peer, host) != (host, host) for each in self._link.stalls
        ):
            yield self._link

    def _stalls_of(self, process: Process) -> list[StalledConnection]:
        """Returns the process's stalled connections, and those of its host that no process has any more."""
        return [
            each for each in self._stalls_by_host.get(process.host, ()) if each.connection.pid in (None, process.pid)
        ]

    @cached_property
    def _stalls_by_host(self) -> dict[str, list[StalledConnection]]:
        return {alike[0].host: alike for alike in grouped(self._stalls, lambda stall: stall.host)}

    def _behind_stalls(self, stalls: list[StalledConnection]) -> list[Outage]:
        return [self._outage_of[id(stall)] for stall in stalls]

    @cached_property
    def _outage_of(self) -> dict[int, Outage]:
        """The outage of each stalled connection, by its `id`. One that leads to no host of the job is a server's."""
        within = {id(stall): outage for outage in (self._gone, self._link) if outage for stall in outage.stalls}
        for stalls in grouped((each for each in self._stalls if id(each) not in within), lambda each: each.address):
            down = self._down_interfaces(stalls)
            outage = Outage("server", sorted({name for name, _ in down}), [], stalls, down)
            within |= dict.fromkeys(map(id, stalls), outage)
        return within

    def _behind_failure(self, actor: Actor) -> list[Outage]:
        if not self._actors.has_failed(actor.process) or actor.failure.out_of_memory or actor.failure.injected:
            return []
        first = self._actors.failures[0]
        # Once one rank has lost its peer, the others fail in whatever way their programs take that.
        return self._noticed_by(actor) or (self._noticed_by(first) if actor.process.role == "rank" else [])

    def _noticed_by(self, actor: Actor) -> list[Outage]:
        process, gone = actor.process, self._gone
        if actor.meaning in ABOUT_RANKS:
            return self._among_ranks
        was_left = self._was_reset(process) or (process.host, process.pid) in self._left_by_gone_host
        if gone and (actor.meaning == "connection" or was_left):
            return [gone]
        return self._behind_stalls(self._stalls_of(process)) if _gave_up_on_a_socket(actor) else []

    @cached_property
    def _left_by_gone_host(self) -> set[tuple[str, int | None]]:
        gone = self._gone.hosts if self._gone else []
        return {(name, connection.pid) for name, connection, owner in self._closed_connections if owner in gone}


def _has_other_use(process: Process, stall: StalledConnection) -> bool:
    """Returns whether a thread waits on this very connection, and not for other ranks."""
    waits = (needs_of(thread).outside for thread in process.threads if not communicates(thread))
    return any(outside and outside.address == stall.address for outside in waits)


def _gave_up_on_a_socket(actor: Actor) -> bool:
    errors = (
        error for error in actor.failure.exceptions if "timeout" in error.type.lower() or "timed out" in error.message
    )
    return any(_SOCKET_CALL.search(frame.source or "") for error in errors for frame in error.frames[:1])
