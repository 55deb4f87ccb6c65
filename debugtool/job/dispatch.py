"""What each event does to the table of processes. All of it runs on the loop."""

from collections.abc import Callable
from functools import partial

from debugtool.job import shortages, supervised
from debugtool.job.captures import Captures
from debugtool.job.census import Census
from debugtool.job.failures import Failures
from debugtool.job.loop import OffLoop
from debugtool.job.process import JobProcess
from debugtool.job.state import JobState
from debugtool.job.suite_events import SuiteEvents
from debugtool.job.tracing import Tracing
from debugtool.messages import say
from debugtool.observe.events import types
from debugtool.observe.events.channel import ControlConnection
from debugtool.observe.events.flight_recorder import FlightRecorder
from debugtool.target.linux import procfs

# Just before the event, which is when an end that is found with it had happened at the latest.
_MOMENT = 1e-4
_GDB_HAS_ATTACHED = b"="
# In bytes. The loader, where it is run as a program, leaves its own arguments out.
_LOADERS_ARGUMENTS = 128


def _is_same_program(event: types.Started) -> bool:
    """Returns whether the process still runs the program that sent the event.

    The process has not waited for its event, and may have called exec since.
    """
    stack = event.arguments and procfs.stat(event.pid).stack
    return not stack or event.arguments - stack in range(_LOADERS_ARGUMENTS)


class Dispatcher:
    def __init__(self, state: JobState, census: Census, captures: Captures, tracing: Tracing) -> None:
        self._state, self._table, self._census, self._captures = state, state.table, census, captures
        self._tracing = tracing
        self.failures = Failures(state, census, captures)
        self._tests = SuiteEvents(state, census, captures)
        # Each gets the requests that are not known here, off the loop.
        self.request_handlers: list[Callable[[JobProcess, types.Request], None]] = []
        census.on_untraced = lambda process: state.loop.submit(self._trace(process))
        census.on_ended = lambda process: state.loop.submit(self._after_end(process))

    def deliver(self, event: types.Event) -> bytes | None:
        """Returns the answer to the event's sender, once the loop has handled it. Call it from another thread."""
        return self._state.loop.submit(self.handle(event)).result()

    async def handle(self, event: types.Event) -> bytes | None:
        process = self._table.get(event.pid)
        match event:
            case types.Ended():
                self._census.record_ends({event.pid: event.status}, event.time)
            case types.Released() if process:
                self._on_released(process, event)
            case types.Returned() if process:
                process.activity.note_progress()
            case types.Released() | types.Returned():
                pass
            case types.Started():
                return await self._on_started(event)
            case types.Announced():
                await self._on_announced(event)
            case types.TestEvent():
                return await self._tests.handle(self._sender(event), event)
            case _:
                process = self._sender(event)
                # By the time that a failure has been dealt with, another test may be running.
                test, earlier = self._state.suite.running_test(process), process.incident
                phase = test.phase if test else None
                await self._on_news(process, event)
                if process.incident is not earlier:
                    self._state.suite.note_failure(process, test, phase)
        return None

    async def _on_news(self, process: JobProcess, event: types.Event) -> None:
        if isinstance(event, types.Raised | types.CalledExit | types.Signalled | types.Finishing):
            self._census.record_ends({}, event.time - _MOMENT)
        match event:
            case types.Joined():
                process.identity.group, process.joined_at = (event.rank, event.size), event.time
                process.identity.master, process.identity.has_joined, process.left_group_at = event.master, True, None
                process.sample_usage()
                self._table.place()
                await self._trace(process)
            case types.LeftGroup():
                process.left_group_at = event.time
            case types.Threw():
                await OffLoop(partial(self._on_throw, process, event))
            case types.LoadedOwnUnwinder():
                await OffLoop(partial(process.libraries.note_own_unwinder, event.address))
            case types.LacksFunctions():
                await OffLoop(partial(process.libraries.note_missing, event.address, event.names, event.count))
            case types.Signalled():
                await self.failures.on_signal(process, event)
            case types.Raised() if event.handled and process.runner_name:
                pass  # the last exception that any test raised, which may have been meant to
            case types.Raised():
                await self.failures.on_raised(process, event)
            case types.PassingOn():
                await OffLoop(partial(shortages.observe_passed_error, self._table, process, event.exceptions))
            case types.CalledExit():
                if event.is_final:
                    await self._tests.on_leaving(process)
                await self.failures.on_called_exit(process, event)
            case types.SanitizerReported():
                await self.failures.on_sanitizer_report(process, event)
            case types.Exiting():
                await self.failures.on_exiting(process, event)
            case types.Killing():
                await self.failures.on_killing(process, event)
            case types.Sandboxed():
                process.keeps_quiet = True
                self._table.refresh(process)
            case types.Finishing():
                await self.failures.on_finishing(process)
            case types.Request() if event.message["event"] == "recorder" and isinstance(
                event.connection, ControlConnection
            ):
                process.flight_recorder = FlightRecorder(event.connection, event.message["tid"])
                event.connection.kept = True
            case types.Request():
                for handler in self.request_handlers:
                    await OffLoop(partial(handler, process, event))

    def _sender(self, event: types.Event, *, is_new_program: bool = False) -> JobProcess:
        process = self._table.get(event.pid)
        if process and not process.ends_under_gdb:
            is_unreaped = event.pid == self._state.command.pid and self._state.command.status is None
            if not (process.is_running or is_unreaped):  # the pid has gone to another
                self._census.record_end(process, process.final_status(), event.time)
            elif is_new_program and (process.has_hook or process.has_recorder):
                self._table.forget(process)
        if process := self._table.get(event.pid):
            return process
        if self._table.has_retired(event.pid):
            raise ProcessLookupError  # it was killed while its message was on the way
        process = self._census.admit(event.pid)
        self._table.place()
        return process

    async def _on_started(self, event: types.Started) -> bytes | None:
        if not _is_same_program(event):
            return None
        process = self._sender(event, is_new_program=True)
        process.python_version, process.has_recorder = event.python, True
        process.outputs = procfs.output_files(event.pid, event.output_sizes)
        if event.is_sanitized:
            process.note(
                "it runs under a sanitizer, which has the fatal signals: only the crashes that it reports are located"
            )
        await self._trace(process)
        await OffLoop(process.read_throws)  # finding the ring is cheap while there are few libraries
        return _GDB_HAS_ATTACHED if process.is_traced else None

    async def _on_announced(self, event: types.Announced) -> None:
        if event.has_recorder and not (
            event.multiprocessing or self._table.get(event.pid) or procfs.stat(event.pid).forked
        ):
            return  # its start has been passed over, since it is another program by now
        process = self._sender(event, is_new_program=not (event.has_recorder or event.multiprocessing))
        process.python_version, process.has_hook, process.has_recorder = event.python, True, event.has_recorder
        if event.multiprocessing:
            process.identity.multiprocessing, process.identity.argument_rank = True, event.rank
            process.identity.multiprocessing_name = event.name
            process.in_test_harness = event.in_test_harness
            self._table.place()
        await self._trace(process)

    def _on_throw(self, process: JobProcess, event: types.Threw) -> None:
        log = process.read_throws(event.record)
        for listener in self._state.throw_listeners:
            throw = log.last_on(event.record.snapshot.threads[0].tid if event.record else event.tid)
            if throw and any(site.example is throw for site in list(log.sites.values())):
                listener(process, throw)

    async def _trace(self, process: JobProcess) -> None:
        for listener in self._state.identity_listeners:
            await OffLoop(partial(listener, process))
        if self._tracing.wants(process):
            await OffLoop(partial(self._tracing.trace, process, self.deliver))

    def _on_released(self, process: JobProcess, event: types.Released) -> None:
        process.awaits_tracer = event.reason == "stopped"
        process.stopping_since = self._state.loop.now() if process.awaits_tracer else None
        if event.reason == "exec":
            self._table.forget(process)
        elif event.reason == "gdb ended" and self._state.options.catch_throw:
            lost = "throws and crashes"
            process.note(f"its gdb ended early, so later {lost} cannot be located")
            say(f"warning: gdb ended; the job goes on, but the {lost} of pid {process.pid} can no longer be located")

    async def _after_end(self, process: JobProcess) -> None:
        incident = process.incident
        # Celery has the kernel kill its workers as it shuts down.
        parent = self._table.get(process.identity.parent or 0)
        is_served = parent is not None and parent.termination is None
        if incident and incident.kind in ("killed", "crash") and is_served and not incident.prompted:
            await OffLoop(partial(supervised.note_supervisor, process))
        if incident and process.supervisor:
            self._state.replaced = self._state.replaced or (process.supervisor, self._state.loop.now())
        if incident and incident.kind == "killed" and not incident.prompted and process.placement.role == "rank":
            await OffLoop(partial(self._captures.capture_around, process))
