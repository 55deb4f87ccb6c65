"""Requests from outside the job: `dbgrun attach` and `dbgrun shell`, which cannot trace what is traced already."""

import os
import signal
import socket
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from debugtool.launch.channel import Connection, Message
from debugtool.launch.member import Member
from debugtool.launch.monitor import Monitor
from debugtool.launch.supervisor import Supervisor
from debugtool.messages import say

_KEEP_ALIVE = 5.0


class Visitors:
    EVENTS = ("capture", "shell")

    def __init__(self, supervisor: Supervisor, monitor: Monitor) -> None:
        self._supervisor, self._monitor = supervisor, monitor
        self._waiting: set[Connection] = set()
        self._shell = threading.Lock()
        self._shell_was_opened = False
        self.has_terminal = False
        if supervisor.options.shell_on_failure:
            supervisor.failure_listeners.append(self._open_shell)

    def on_message(self, connection: Connection, message: Message) -> None:
        if message["event"] == "capture":
            connection.send(self._capture(message["samples"], message["interval"]))
        elif member := self._supervisor.roster.get(message["pid"]):
            self._serve_shell(connection, member, message)

    def _serve_shell(self, connection: Connection, member: Member, message: Message) -> None:
        """Under Yama only dbgrun's descendants may trace the job, so it starts gdb on the visitor's terminal."""
        from debugtool.shell import start_gdb

        connection.send(b"send the terminal\n")
        streams = socket.recv_fds(connection.socket, 1, 3)[1]
        try:
            with self._lent(member), start_gdb(member.pid, None, streams, message["environment"]) as gdb:
                connection.send(b"%d\n" % gdb.pid)
        finally:
            for stream in streams:
                os.close(stream)

    def _capture(self, samples: int, interval: float) -> bytes:
        from debugtool import store
        from debugtool.launch.watchdog import look_closely

        supervisor = self._supervisor
        since = None
        for sample in range(samples if samples > 1 else 0):
            time.sleep(interval if sample else 0)
            supervisor.holds.for_each(supervisor.roster.live, Member.sample, 30.0)
            supervisor.programs.sample(supervisor.program_pids())
            since = since or time.monotonic()
        return store.encode_stored(look_closely(supervisor, "attach", since))

    @contextmanager
    def _lent(self, member: Member) -> Iterator[None]:
        """Another gdb may have the process. Nothing that happens meanwhile is a hang."""
        was_traced = member.is_traced
        self._monitor.paused.set()
        try:
            self._supervisor.tracing.release(member)
            yield
        finally:
            self._monitor.paused.clear()
            member.awaits_tracer = was_traced

    @contextmanager
    def keeping_alive(self, connection: Connection) -> Iterator[None]:
        """A process that waits in the hook gives up after a while, unless it hears that a shell is open."""
        self._waiting.add(connection)
        try:
            yield
        finally:
            self._waiting.discard(connection)

    def _open_shell(self, member: Member) -> None:
        """Later failures wait here too, so the whole job stays as it is until the shell is closed."""
        from debugtool.launch.resumer import resuming
        from debugtool.shell import start_gdb

        meaning = member.incident.meaning if member.incident else None
        is_echo = meaning in ("quit", "interrupt", "child", "program", "timeout", "peer")
        with self._shell:
            if self._shell_was_opened or not member.is_essential or is_echo or not member.is_running:
                return
            self._shell_was_opened = self.has_terminal = True
            closed = threading.Event()
            threading.Thread(target=self._reassure, args=(closed,), daemon=True).start()
            rank = member.placement.rank
            label = f"pid {member.pid}" if rank is None else f"rank {rank}"
            say(f"{label} is held where it failed; the job goes on when you leave gdb")
            withheld = list(member.inferior.held_signals.values()) if member.inferior else []
            try:
                with resuming(member.pid, withheld) as hold:
                    self._withhold_signals(member)
                    with self._lent(member):
                        start_gdb(member.pid, member.incident.tid if member.incident else None, hold=hold).wait()
            finally:
                closed.set()
                self.has_terminal = False

    def _withhold_signals(self, member: Member) -> None:
        """Leave the process stopped between the two gdbs, without the signal that would end it."""
        inferior = member.inferior
        if inferior is None or inferior.gone:
            return
        with inferior.holding():
            inferior.drop_signals()
            self._supervisor.job.send(signal.SIGSTOP, [member.pid])
            self._supervisor.tracing.release(member)

    def _reassure(self, closed: threading.Event) -> None:
        while not closed.wait(_KEEP_ALIVE):
            for connection in list(self._waiting):
                with suppress(OSError):
                    connection.send(b".")
