"""One Python process that dbgrun looks at, whether it launched it or attached to it."""

import time
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import cached_property, partial
from typing import TYPE_CHECKING, NamedTuple

from debugtool.knowledge.frameworks import KNOWN
from debugtool.knowledge.frameworks.asyncio import is_poll
from debugtool.knowledge.ranks import Identity, program_of
from debugtool.observe.capture import pyspy
from debugtool.observe.capture.activity import Activity, LoopState
from debugtool.observe.capture.environment import EnvironmentHistory
from debugtool.observe.capture.identity import learn_from_objects, read_identity, refresh_variables, title_in
from debugtool.observe.capture.ownership import note_started_program
from debugtool.observe.capture.snapshot import (
    SHORT_PAUSE,
    Pause,
    Snapshot,
    dump_from_memory,
    take_snapshot,
    working_directory,
)
from debugtool.observe.capture.stack_sampler import StackSampler
from debugtool.observe.capture.tasks import may_run_a_loop
from debugtool.observe.capture.variables import are_worth_reading, telling_frames
from debugtool.target.binary.code import CodeMap, read_code_map
from debugtool.target.cpython.frames import FrameChoice, PythonFrame, PythonThread
from debugtool.target.linux import procfs, ptrace, sleepers
from debugtool.target.linux.syscalls import STOPPED, Syscall

if TYPE_CHECKING:
    from debugtool.model import Usage
    from debugtool.observe.capture.tasks.motion import TaskMotion

# A process that has failed is in no hurry, so it can stay stopped while py-spy reads it.
_FAILURE_PAUSE = 5.0
_MOST_RETAKES, _LONGEST_ROUND = 2, 0.5
_NOT_STOPPED = "it was not stopped, since that would have cut a write short; its native stacks may end early"
# Where a rank that no variable names can be read: file, function, variable.
_RANK_ARGUMENTS = (("torch/multiprocessing/spawn.py", "_wrap", "i"),)
_RANK_NAMES = ("rank", "global_rank", "local_rank")


class Origin(NamedTuple):
    """What a process is when dbgrun first meets it."""

    identity: Identity
    # Seconds after boot.
    start: float
    directory: str
    outputs: dict[str, int]

    @classmethod
    def read(cls, pid: int, parent: int | None) -> "Origin":
        return cls(read_identity(pid, parent), procfs.stat(pid).start, working_directory(pid), procfs.output_files(pid))


class ObservedProcess:
    """A live Python process, with its identity, its activity and its latest snapshot."""

    def __init__(self, origin: Origin) -> None:
        self.identity, self.start, self.directory, self.outputs = origin
        self.pid = self.identity.pid
        self.started = time.time() - time.clock_gettime(time.CLOCK_BOOTTIME) + self.start
        self.activity = Activity(self.pid, self.started)
        self.transfers = sleepers.Transfers(self.pid)
        self.snapshot: Snapshot | None = None
        # Its Python stacks at the last sample.
        self.last_seen: Snapshot | None = None
        self.python_version: str | None = None
        self.has_hook = False
        self.notes: list[str] = []
        # The limits that it had nearly reached at its last capture, or when one of its threads died.
        self.usages: list[Usage] = []
        self.environment = EnvironmentHistory(self.pid)
        self._stack_sampler = StackSampler(self.pid)
        self._loops: dict[int, LoopState] = {}
        self._tasks_have_moved = False
        with suppress(OSError):
            parent = self.identity.parent
            if not self.identity.forked and (parent is None or program_of(procfs.command(parent)) in KNOWN.launchers):
                note_started_program(self.identity.command, self.directory)

    @property
    def is_running(self) -> bool:
        return procfs.is_running(self.pid, self.start)

    @property
    def is_stopped(self) -> bool:
        with suppress(OSError):
            return procfs.stat(self.pid).state in "Tt"
        return False

    @property
    def has_failed_in_a_loop(self) -> bool:
        """Returns whether the process's exception came out of an event loop, whose dead tasks may tell why."""
        return False

    def note(self, text: str) -> None:
        if text not in self.notes:
            self.notes.append(text)

    def refresh_identity(self) -> bool:
        """Pick up rank variables that were set late. Returns whether there were any."""
        environment = self.environment.read()
        return bool(environment) and refresh_variables(self.identity, environment)

    def read_objects(self, code: CodeMap | None = None) -> None:
        """Pick up a rank or a name that only its Python objects or its title tell."""
        with suppress(OSError), procfs.Memory(self.pid) as memory:
            self._read_title()
            learn_from_objects(self.identity, memory, code or read_code_map(self.pid))

    def _read_title(self) -> None:
        self.identity.title = title_in(procfs.command(self.pid)) or self.identity.title

    def sample(self) -> None:
        with suppress(OSError):
            self._read_title()
            may_differ = self._tasks_have_moved or self.activity.main_has_run()
            if self.last_seen is None or may_differ or len(self.last_seen.python or ()) > 1:
                seen = Snapshot(self.pid, CodeMap([]), python=self._stack_sampler.read(), directory=self.directory)
                if seen.python is None:
                    seen.read_python()
                self.last_seen = seen if seen.python else self.last_seen
                has_loop = may_run_a_loop(seen.python or (), (self.snapshot or seen).code)
                loops = self._task_motion.sample() if has_loop else {}
                # They may come to rest between this look and the one at their thread, which would then not wake again.
                self._tasks_have_moved, self._loops = loops != self._loops, loops
                self.activity.sample(seen.python or None, self.directory, loops)
            else:
                self.last_seen.time = time.time()
                self.activity.sample(None, self.directory)

    @cached_property
    def _task_motion(self) -> "TaskMotion":
        from debugtool.observe.capture.tasks.motion import TaskMotion

        return TaskMotion(self.pid, self.directory, self.started)

    def _read_tasks(self, snapshot: Snapshot) -> None:
        from debugtool.observe.capture.tasks.reader import read_tasks_into

        with suppress(OSError), procfs.Memory(self.pid) as memory:
            read_tasks_into(snapshot, memory, self.started, self._task_motion)

    def capture(self, *, with_locals: bool = False) -> None:
        self.capture_with(ptrace.paused, with_locals=with_locals)

    def capture_with(self, pause: Pause, *, with_locals: bool, failing: bool = False, with_values: bool = True) -> None:
        was_stopped = False
        with suppress(OSError):
            was_stopped = procfs.stat(self.pid).state == "T"
        # Not even its other threads: while any is traced, a signal that is ignored can wake the one that writes.
        must_run = not (failing or was_stopped) and self.transfers.is_under_way()
        pause, patience = sleepers.left_running if must_run else pause, _FAILURE_PAUSE if failing else SHORT_PAUSE
        snapshot = take_snapshot(self.pid, pause, patience=patience)
        for _ in range(0 if failing or was_stopped else _MOST_RETAKES):
            if not self._has_finished_a_round(snapshot):
                break
            self.activity.note_pause()
            snapshot = take_snapshot(self.pid, pause, patience=patience)
        snapshot.notes += [_NOT_STOPPED] * must_run
        self.activity.note_pause()
        snapshot.directory = self.directory
        if was_stopped:
            snapshot.threads = [thread._replace(syscall=Syscall(STOPPED)) for thread in snapshot.threads]
        if snapshot.threads or snapshot.python or self.snapshot is None:
            self.snapshot = snapshot
        if with_values or with_locals:
            self.read_values(snapshot, with_locals=with_locals)
        self.learn_from(snapshot)
        self._read_usages()
        self.read_objects(snapshot.code)
        self.environment.read()
        if are_worth_reading(snapshot.python or [], self.directory):
            snapshot.variables = self._read_variables(partial(telling_frames, directory=self.directory), snapshot.code)
        if may_run_a_loop(snapshot.python or (), snapshot.code) or self.has_failed_in_a_loop:
            self._read_tasks(snapshot)

    def _has_finished_a_round(self, snapshot: Snapshot) -> bool:
        """Returns whether the snapshot caught a resting event loop in a heartbeat, and the loop is now back at rest.

        Such a stack would pass for a task that holds up its loop.
        """
        periodic = {pthread for pthread, loop in self._loops.items() if loop.has_periodic_tasks}
        caught = [
            thread.tid
            for thread in (snapshot.threads if periodic else ())
            if (python := snapshot.python_thread(thread)) and python.pthread in periodic
            if self.activity.is_idling(thread.tid) and not is_poll(thread.syscall.name if thread.syscall else None)
        ]
        deadline = time.monotonic() + _LONGEST_ROUND
        while caught and time.monotonic() < deadline:
            if all((asleep := sleepers.sleeper(self.pid, tid)) and is_poll(asleep.call) for tid in caught):
                return True
            time.sleep(0.005)
        return False

    def read_values(self, snapshot: Snapshot, *, with_locals: bool, in_failed_lookup: int | None = None) -> None:
        """Adds them to a snapshot that has just been taken."""
        from debugtool.observe.capture.python_values import add_values

        with suppress(OSError), procfs.Memory(self.pid) as memory:
            add_values(snapshot, memory, self.started, with_locals=with_locals, in_failed_lookup=in_failed_lookup)

    def _read_usages(self) -> None:
        from debugtool.observe.capture.resources import read_at_capture

        self.usages = read_at_capture(self.pid) or self.usages

    def _read_variables(self, choose: FrameChoice, code: CodeMap | None) -> list[PythonThread]:
        """Returns the process's threads as they are now, with the variables of at least the chosen frames."""
        with suppress(OSError), procfs.Memory(self.pid) as memory:
            if threads := dump_from_memory(memory, code or read_code_map(self.pid), choose):
                return threads
        # py-spy also finds an interpreter that is linked into a program of another name.
        with suppress(pyspy.PySpyError):
            return pyspy.dump(self.pid, with_locals=True)
        return []

    def learn_from(self, snapshot: Snapshot) -> None:
        """Where a stack shows that its arguments can tell who the process is, read them."""
        functions = {frame.function.rpartition(".")[2] for thread in snapshot.python or () for frame in thread.frames}
        is_unannounced_child = not self.has_hook and (self.identity.forked or self.identity.multiprocessing)
        if "init_process_group" in functions or ("_bootstrap" in functions and is_unannounced_child):
            self.read_arguments(snapshot.code)

    def read_arguments(self, code: CodeMap | None = None) -> None:
        """Pick up a rank that is only an argument, and the size that a process which is still joining has asked for."""
        for frames in (thread.frames for thread in self._read_variables(_frames_with_ranks, code)):
            for index, frame in enumerate(frames):
                numbers = {name: int(value) for name, value in frame.locals if value.isdecimal()}
                if frame.function == "init_process_group" and "world_size" in numbers:
                    self.identity.group = numbers.get("rank"), numbers["world_size"]
                if _is_target_of_child(frames, index):
                    own = [
                        name
                        for file, function, name in _RANK_ARGUMENTS
                        if frame.function == function and frame.file.endswith(file)
                    ]
                    self.identity.multiprocessing = True
                    self.identity.argument_rank = next(
                        (numbers[name] for name in (*own, *_RANK_NAMES) if name in numbers), None
                    )
                    break  # a forked child still has its parent's frames further out


def _is_target_of_child(frames: Sequence[PythonFrame], index: int) -> bool:
    """Returns whether that frame is the function that `multiprocessing` started the process for."""
    caller = frames[min(index + 1, len(frames) - 1)]
    return caller.function.endswith("run") and caller.file.endswith("multiprocessing/process.py")


def _frames_with_ranks(frames: Sequence[PythonFrame]) -> Iterator[int]:
    """Returns the indices of the frames whose arguments may tell the process's rank."""
    for index, frame in enumerate(frames):
        if frame.function == "init_process_group" or _is_target_of_child(frames, index):
            yield index
