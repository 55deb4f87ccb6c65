"""The messages that dbgrun gets: events from the job, and requests from `dbgrun attach` and `dbgrun shell`."""

import time
from collections.abc import Callable, Coroutine
from contextlib import closing, suppress
from functools import partial
from typing import Any

from debugtool.job.captures import Captures
from debugtool.job.loop import OffLoop
from debugtool.job.process import JobProcess
from debugtool.job.shells import Shells
from debugtool.job.state import JobState
from debugtool.limits import LOOK
from debugtool.messages import warn_of_internal_error
from debugtool.observe.capture.identity import is_dbgrun, is_python
from debugtool.observe.events.channel import ControlConnection, Message, ReplyChannel, is_in_job
from debugtool.observe.events.mailbox import Mailboxes
from debugtool.observe.events.messages import event_of
from debugtool.observe.events.start_up import SIGN_OF_LIFE_EVERY, WITHOUT_SIGNS_OF_LIFE
from debugtool.observe.events.types import Event, Killing
from debugtool.threads import in_background

Handler = Callable[[Event], Coroutine[Any, Any, bytes | None]]

# Longer than anything that dbgrun does for one event. Past it, the sender is left to give up.
_LONGEST_WAIT = 30.0
# A job that has used a mailbox will use it again soon, and waits each time.
_MAILBOX_INTERVAL, _BUSY_MAILBOX_INTERVAL, _BUSY_FOR = 0.5, 0.02, 5.0


class Receiver:
    def __init__(self, state: JobState, captures: Captures, shells: Shells, handle: Handler) -> None:
        self._state, self._captures, self._shells, self._handle = state, captures, shells, handle
        self._mailboxes, self._busy_until = Mailboxes(), 0.0
        # The processes whose events are being handled, and when each is left to give up.
        self._waiting: dict[ReplyChannel, float] = {}

    def on_message(self, connection: ControlConnection, message: Message) -> None:
        """It does not block, and closes the connection once the message has been dealt with."""
        try:
            if message["event"] in ("capture", "shell") and connection.is_own_user:
                in_background(partial(self._serve_user, connection, message))
            else:
                self._on_event(connection, message)
        except Exception as error:
            connection.close()
            warn_of_internal_error(error)

    def _on_event(self, sender: ReplyChannel, message: Message) -> None:
        # A dbgrun inside this one reports for itself, and only passes on its job's end.
        if not is_in_job(sender.pid) or is_dbgrun(sender.pid):
            sender.close()
            return
        event = event_of(sender, message)
        if message["event"] not in WITHOUT_SIGNS_OF_LIFE:
            self._waiting[sender] = time.monotonic() + _LONGEST_WAIT
        if isinstance(event, Killing):
            sender.give_sign_of_life()
        self._state.loop.submit(self._answer(sender, event))

    async def _answer(self, sender: ReplyChannel, event: Event) -> None:
        try:
            if answer := await self._handle(event):
                await OffLoop(partial(sender.send, answer))
        except OSError:
            pass  # the sender has ended
        except Exception as error:
            warn_of_internal_error(error)
        finally:
            self._waiting.pop(sender, None)
            if not (isinstance(sender, ControlConnection) and sender.kept):
                sender.close()

    def give_signs_of_life(self) -> float:
        """Returns the seconds until the next are due. While the user has a shell open, the job waits any time."""
        now = time.monotonic()
        for sender, deadline in self._waiting.copy().items():
            if not sender.is_open:
                self._waiting.pop(sender, None)
            elif self._shells.is_in_use:
                self._waiting[sender] = now + _LONGEST_WAIT
            if now < deadline:
                sender.give_sign_of_life()
        return SIGN_OF_LIFE_EVERY

    def collect_mail(self) -> float:
        """Handles the messages in the mailboxes, on the loop. Returns the seconds until it is due again."""
        state = self._state
        # The census has listed the job's processes within the last tick.
        unlisted = state.command.poll_processes() if state.loop.now() < self._busy_until else state.unlisted
        pythons = dict.fromkeys([*(process.pid for process in state.table.live), *filter(is_python, unlisted)])
        unanswered = {sender.pid for sender in self._waiting.copy()}
        for sender, message in self._mailboxes.collect(pythons if state.command.has_recorder else (), unanswered):
            self._busy_until = state.loop.now() + _BUSY_FOR
            self._on_event(sender, message)
        return _BUSY_MAILBOX_INTERVAL if state.loop.now() < self._busy_until else max(_MAILBOX_INTERVAL, state.tick)

    def _serve_user(self, connection: ControlConnection, message: Message) -> None:
        try:
            with closing(connection), suppress(OSError):
                if message["event"] == "capture":
                    connection.send(
                        self._capture(message["samples"], message["interval"], message.get("locals", False))
                    )
                else:
                    self._shells.serve(connection, message)
        except Exception as error:
            warn_of_internal_error(error)

    def _capture(self, samples: int, interval: float, with_locals: bool) -> bytes:
        """Returns the encoded run for `dbgrun attach`.

        This dbgrun has the job's history, and under Yama it alone may read the job.
        """
        from debugtool.job.assemble import assemble
        from debugtool.model import store

        state, since = self._state, None
        self._captures.take_census()
        for sample in range(samples if samples > 1 else 0):
            time.sleep(interval if sample else 0)
            self._captures.for_each(JobProcess.sample, LOOK)
            state.programs.sample(state.program_pids())
            since = since or time.monotonic()
        self._captures.look(with_locals=with_locals)
        try:
            return store.encode_stored(assemble(state, "attach", since))
        finally:
            # A later report may show these snapshots as the last sight of a process, and nobody asked it for strings.
            for process in state.table.everyone if with_locals and not state.options.locals else ():
                if process.snapshot:
                    process.snapshot.forget_values()
