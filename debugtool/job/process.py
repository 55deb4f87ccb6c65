"""One Python process of a launched job, and what has happened to it."""

import os
import select
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import TYPE_CHECKING

from debugtool.job import stuck_signals
from debugtool.job.incident import Incident
from debugtool.job.libraries import Libraries
from debugtool.job.memory_history import MemoryHistory
from debugtool.job.starters import Starter
from debugtool.job.throws import ThrowLog
from debugtool.knowledge.frameworks.asyncio import LOOP_FILES
from debugtool.knowledge.ranks import Placement
from debugtool.limits import EPISODE
from debugtool.observe.capture.identity import is_python, names_python
from debugtool.observe.capture.observed import ObservedProcess, Origin
from debugtool.observe.events import sandbox
from debugtool.observe.events.flight_recorder import FlightRecorder
from debugtool.observe.events.ring import Ring
from debugtool.observe.events.types import Raised, ThrowRecord
from debugtool.target.cpython.layouts import layout_of
from debugtool.target.linux import oom, procfs, ptrace
from debugtool.target.linux.exit_status import final_status
from debugtool.target.linux.permissions import has_own_seccomp_filter
from debugtool.target.linux.raw_calls import pidfd_open

if TYPE_CHECKING:
    from debugtool.observe.capture.growth import GrowthTrace
    from debugtool.observe.capture.resources import Resources
    from debugtool.observe.events.gdb.tracer import Tracer

# The roles of processes that are a part of the job in their own right.
PRINCIPAL_ROLES = ("rank", "scheduler", "server")
_IDLE_SHARE, _IDLE_CPU = 0.1, 0.025
_MOST_PASSED_ERRORS = 32
_STUCK_IN_KERNEL = 1.0


class JobProcess(ObservedProcess):
    """The loop decides its role and its fate. Its stacks and throws are read off the loop, under `reading`."""

    def __init__(self, origin: Origin, is_wanted_type: Callable[[str], bool]) -> None:
        super().__init__(origin)
        self.placement = Placement("child")
        self.placed = False
        # The programs above it, nearest first, up to a Python process or dbgrun; and how they started it.
        self.starters: list[Starter] = []
        self.is_in_background = self.discards_errors = False
        self._was_python = is_python(self.pid)
        self.has_recorder = False
        self.libraries = Libraries(self.pid)
        self.tracer: Tracer | None = None
        # It was let go for job control or a shell, and is traced again once it runs.
        self.awaits_tracer = False
        # When gdb let go of it with a stopping signal, on the loop's clock, unless it has since been seen to stop.
        self.stopping_since: float | None = None
        self.throws, self._is_wanted_type = ThrowLog(), is_wanted_type
        self._ring: Ring | None = None
        self.incident: Incident | None = None
        # A failure that it has told of, while its values and surroundings are still being read.
        self.unread_incident: Incident | None = None
        # The last fatal signal that went to a handler, which may have dealt with it.
        self.fault: Incident | None = None
        # The first finding of a sanitizer that lets the process go on.
        self.sanitizer_finding: Incident | None = None
        # A SIGINT with which a library in it has given up.
        self.own_interrupt: Incident | None = None
        # The last SIGTERM or SIGINT that it was sent.
        self.termination: Incident | None = None
        # The last SIGKILL or SIGTERM that a Python process of the job said it was sending to it.
        self.dismissal: Incident | None = None
        self.thread_exceptions: list[tuple[Raised, ThrowLog]] = []
        # What was read in its workers at the last errors that they passed on to it, by the text of the error.
        self.passed_errors: dict[str, Resources] = {}
        self.in_test_harness = False
        # For a test runner: what to call it, and how many of its tests are over.
        self.runner_name: str | None = None
        self.tests_ended = 0
        # When it joined its process group.
        self.joined_at: float | None = None
        self.left_group_at: float | None = None
        self.flight_recorder: FlightRecorder | None = None
        self.memory, self.still_at_capture = MemoryHistory(), 0.0
        self.growth_traces: list[GrowthTrace] = []
        # For a worker that has crashed or hung: the program that replaces it.
        self.supervisor: str | None = None
        # When it last used a processor in earnest, on the monotonic clock.
        self.computed_at = self._cpu_read_at = time.monotonic()
        self._cpu = 0.0
        self._in_kernel_since: float | None = None
        self._has_woken_threads = False
        # The signal that could not reach it there, and that dbgrun has replaced with SIGKILL.
        self.killed_in_place_of: int | None = None
        self.oom_watch = oom.OomWatch(self.pid)
        # The status that it said it would exit with, for when nobody can see the real one.
        self.announced_status: int | None = None
        # Its interpreter has begun to shut down.
        self.is_finishing = False
        # It is in a seccomp sandbox, and may end well without a word.
        self.keeps_quiet = self._is_filter_known = False
        # Negative for a signal.
        self.status: int | None = None
        self.ended: float | None = None
        self.reading = threading.RLock()
        self._pidfd: int | None = None
        with suppress(OSError):
            self._pidfd = pidfd_open(self.pid)

    @property
    def still(self) -> float:
        """Returns for how many seconds the samples have not seen the main thread move."""
        return max(self.activity.sampled_at - self.activity.moved_at, 0.0) if self.last_seen else 0.0

    @property
    def is_running(self) -> bool:
        """Returns whether the process still runs.

        The census asks this many times a second, and a pidfd answers ten times as fast as /proc.
        """
        if (descriptor := self._pidfd) is not None:
            watch = select.poll()
            watch.register(descriptor, select.POLLIN)
            # Once it has been closed, the number may be another file's.
            if not watch.poll(0) and self._pidfd is not None:
                return True
        return super().is_running

    @property
    def pending_exit(self) -> Incident | None:
        """Returns the incident if it is a call of sys.exit, which need not end the process."""
        return self.incident if self.incident and self.incident.requested_status is not None else None

    @property
    def label(self) -> str:
        """How dbgrun's messages name it."""
        return f"pid {self.pid}" if self.placement.rank is None else f"rank {self.placement.rank}"

    @property
    def is_traced(self) -> bool:
        return self.tracer is not None and self.tracer.is_attached

    @property
    def ends_under_gdb(self) -> bool:
        """Returns whether a gdb will report the process's end, with the true status."""
        return self.tracer is not None and self.tracer.will_report_end

    @property
    def has_left_python(self) -> bool:
        """Returns whether the process has called exec unseen by gdb. One that is ending has no program at all."""
        with suppress(OSError):
            return self._was_python and not self.is_traced and not names_python(os.readlink(f"/proc/{self.pid}/exe"))
        return False

    @property
    def is_essential(self) -> bool:
        """Returns whether the job cannot do without the process, so that its failure has all others captured."""
        crashed = self.incident is not None and self.incident.kind == "crash"
        if crashed and self.runner_name:
            return True
        is_copy = self.identity.forked or self.identity.multiprocessing
        return self.placement.role != "child" and (self.placement.role != "worker" or crashed or is_copy)

    @property
    def has_failed_in_a_loop(self) -> bool:
        calls = (call for each in (self.incident.exceptions if self.incident else ()) for call in each["frames"])
        return any(file.endswith(LOOP_FILES) for _, file, *_ in calls)

    def inherit(self, parent: "JobProcess") -> None:
        """What a forked child has from its parent."""
        self.python_version, self.has_hook, self.has_recorder = (
            parent.python_version,
            parent.has_hook,
            parent.has_recorder,
        )
        self.keeps_quiet = parent.keeps_quiet
        self.libraries.inherit(parent.libraries)
        self._ring = parent._ring and parent._ring.in_child(self.pid)

    def note_passed_error(self, text: str, resources: "Resources") -> None:
        """The dictionary is replaced and never changed, so whoever reads it needs no lock."""
        self.passed_errors = dict([*self.passed_errors.items(), (text, resources)][-_MOST_PASSED_ERRORS:])

    def was_asked_to_end(self, moment: float) -> bool:
        requests = (self.termination, self.dismissal if self.dismissal and self.dismissal.prompted else None)
        return any(request and moment - request.time < EPISODE for request in requests)

    def capture(self, *, with_locals: bool = False, failing: bool = False, with_values: bool = True) -> None:
        with self.reading:
            # The stacks of a worker that has been given up on are those from before its signal.
            if self.is_running and not (self.incident and self.incident.is_overdue):
                untraced = partial(ptrace.paused, is_doomed=failing)
                pause = self.tracer.paused if self.tracer and self.is_traced else untraced
                self.still_at_capture = self.still
                self.capture_with(pause, with_locals=with_locals, failing=failing, with_values=with_values)
                self.read_throws()

    def read_throws(self, newest: ThrowRecord | None = None) -> ThrowLog:
        """Returns the log of throws, after adding those in the recorder's ring and then one that gdb has caught."""
        with self.reading:
            records: list[ThrowRecord] = []
            counts: dict[int, tuple[str, int]] = {}
            with suppress(OSError):
                if self.has_recorder and self.is_running:
                    self._ring = self._ring or Ring.find(self.pid, layout_of(self.python_version or ""))
                    records, counts = self._ring.read() if self._ring else (records, counts)
            for record in [*records, newest] if newest else records:
                record.snapshot.directory = self.directory
                self.throws.add(record, is_wanted=self._is_wanted_type(record.mangled_type))
            for key, (mangled_type, count) in counts.items():
                self.throws.set_count(key, mangled_type, count)
            return self.throws

    def read_flight_recorder(self) -> None:
        if self.flight_recorder:
            if self.tracer:
                self.tracer.let_go(self.flight_recorder.tid)
            is_gil_taken = any(thread.holds_gil for thread in (self.snapshot and self.snapshot.python) or ())
            self.flight_recorder.read(has_failed=self.incident is not None, is_gil_taken=is_gil_taken)

    def sample_usage(self) -> None:
        with suppress(OSError):
            stat = procfs.stat(self.pid)
            if stat.resident:
                self.memory.add(time.time(), stat.resident, stat.reserved)
            now = time.monotonic()
            if stat.cpu - self._cpu > max(_IDLE_CPU, _IDLE_SHARE * (now - self._cpu_read_at)):
                self.computed_at = now
            self._cpu, self._cpu_read_at = stat.cpu, now
            self._in_kernel_since = (self._in_kernel_since or time.monotonic()) if stat.state == "D" else None
            if self.has_recorder and not self._is_filter_known and has_own_seccomp_filter(self.pid):
                self._is_filter_known = True
                if sandbox.ask_to_keep_quiet(self.pid):
                    self.keeps_quiet = True

    def end_if_signal_is_stuck(self) -> None:
        """Ends a process that waits in the kernel, where only the recorder's handler keeps a signal from ending it."""
        if not (self._in_kernel_since and time.monotonic() - self._in_kernel_since > _STUCK_IN_KERNEL):
            return
        with suppress(OSError):
            # The recorder of a process that keeps quiet does not know the job's handlers.
            number = None if self.is_traced or self.keeps_quiet else stuck_signals.stuck_signal(self.pid)
            if number is None or not self.is_running:
                return
            if not self._has_woken_threads and len(procfs.thread_ids(self.pid)) > 1:
                self._has_woken_threads, self._in_kernel_since = True, time.monotonic()
                stuck_signals.wake_other_threads(self.pid)
            else:
                self.capture()
                self.killed_in_place_of = number
                stuck_signals.kill_in_place_of(self.pid, number)

    def final_status(self) -> int | None:
        """Returns the exit status that the kernel still has for a process that is neither traced nor dbgrun's child."""
        return final_status(self.pid, self.start, self._pidfd)

    def release_resources(self) -> None:
        descriptor, self._pidfd = self._pidfd, None
        if descriptor is not None:
            os.close(descriptor)
        if self.flight_recorder:
            self.flight_recorder.close()
