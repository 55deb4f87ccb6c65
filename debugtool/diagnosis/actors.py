"""The nodes of the wait-for graph: whatever can be held up or can fail, as it was when the job went wrong."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Literal, NamedTuple

from msgspec.structs import replace

from debugtool.knowledge.devices import is_by_watchdog, is_over_own_collective
from debugtool.knowledge.errors import ABOUT_RANKS, logged_error, meaning_of
from debugtool.knowledge.family import RANK_ROLES, Family
from debugtool.knowledge.frameworks import KNOWN
from debugtool.knowledge.frameworks.facts import Meaning
from debugtool.knowledge.frameworks.python import SOME_COLLECTIVE
from debugtool.knowledge.glue import in_a_kernel, user_frame, user_lines
from debugtool.knowledge.last_words import reason_in
from debugtool.knowledge.steps import is_beside_the_point
from debugtool.knowledge.tasks import (
    as_thread,
    holds_up_its_loop,
    loop_on,
    tasks_on,
)
from debugtool.knowledge.threads import communicating_thread, working_threads
from debugtool.knowledge.waits import COMMUNICATION, POINT_TO_POINT, call_in, communicates
from debugtool.limits import EPISODE
from debugtool.model import Collective, Failure, Frames, Needs, Process, PythonException, Task, Thread, Wait
from debugtool.model.graph import Known
from debugtool.model.hosts import BlockedCall, Interface, TcpConnection

# An error takes less than this many seconds from the call that raises it to dbgrun.
_ON_ITS_WAY = 0.3
_NO_FRAMES = Frames()

ActorState = Literal[
    "alive",  # a thread or a task, as it was captured
    "failed",  # a process that failed. Its thread is the wait that its error came out of, if there is one
    "thread_died",  # a thread or a task that an exception ended
    "logged",  # an error in a process's log
    "left",  # a process that ended without a failure, or a rank that has destroyed its process group
    "unseen",  # a process of which there is no stack
]
# Where a job has several, an earlier one explains a later one.
OutageKind = Literal["host", "link", "mount", "server"]


class StalledConnection(NamedTuple):
    """A connection whose packets go unanswered."""

    host: str
    # The job's host that has the other end, if any is known to.
    peer_host: str | None
    connection: TcpConnection

    @property
    def address(self) -> str:
        """The other end, as in `10.0.0.7:6379`."""
        peer, port = self.connection.peer, self.connection.port
        return f"[{peer}]:{port}" if ":" in peer else f"{peer}:{port}"


@dataclass(eq=False, slots=True)
class Outage:
    """A host, a link, a server or a mount that does not answer."""

    kind: OutageKind
    # The hosts at which it lies. Those that only wait because of it are left out.
    hosts: list[str]
    # For a host: the ranks that are gone with it.
    ranks: list[int] = field(default_factory=list)
    stalls: list[StalledConnection] = field(default_factory=list)
    # Each with the name of its host.
    down_interfaces: list[tuple[str, Interface]] = field(default_factory=list)
    calls: list[tuple[str, BlockedCall]] = field(default_factory=list)


@dataclass(eq=False, slots=True)
class Actor:
    """A process, a thread or an asyncio task, in one state."""

    process: Process
    state: ActorState
    thread: Thread | None = None
    # What ended a thread.
    error: PythonException | None = None
    # What a failure's text suggests.
    meaning: Meaning | None = None
    # For asyncio tasks. Their `thread` has their awaits for a stack, and the id of the thread that runs their loop.
    task: Task | None = None
    wait: Wait | None = field(init=False)
    # Flight Recorder's entries, unless the thread has moved since they were read, and those that are unfinished.
    recorded: list[Collective] = field(init=False)
    in_flight: Sequence[Collective] = field(init=False)
    # The stack that has the user's line.
    calling_frames: Frames = field(init=False)
    is_on_device: bool = field(init=False)
    is_in_a_message: bool = field(init=False)

    def __post_init__(self) -> None:
        process, thread = self.process, self.thread
        self.wait = thread.wait if thread else None
        kind = self.wait.kind if self.wait else None
        self.is_on_device = kind == "device"
        calling = (self.is_on_device and self.acts_for_main and process.main_thread) or thread
        self.calling_frames = calling.frames if calling else _NO_FRAMES
        read = process.collectives_read
        is_stale = read is not None and read < (process.captured or 0) - ((thread and thread.still) or 0)
        self.recorded = [] if is_stale else process.collectives
        self.in_flight = [entry for entry in self.recorded if not entry.finished] if self.recorded else ()
        if self.recorded and not self.in_flight and read is None and self._has_raised_in_a_collective:
            self.in_flight = [replace(self.recorded[-1], finished=False)]  # gloo retires one that has failed
        if self.is_on_device:
            self.in_flight = self.in_flight[:1]  # whatever it queued later waits behind that one
        elif self.in_flight and self.state == "alive":
            self.in_flight = [entry for entry in self.in_flight if not entry.peers]
        self.is_in_a_message = kind in POINT_TO_POINT or bool(self.queued_peers)

    @property
    def _has_raised_in_a_collective(self) -> bool:
        if self.meaning not in ABOUT_RANKS or not self.failure.exceptions or self.process.collectives_source:
            return False
        unrecorded = (SOME_COLLECTIVE, *KNOWN.unrecorded_collectives)
        return self.wait is not None and self.wait.kind == "collective" and self.wait.call not in unrecorded

    @property
    def failure(self) -> Failure:
        assert self.process.failure
        return self.process.failure

    @property
    def queued(self) -> Collective | None:
        """The operation that its device is at, where it waits for that device."""
        return self.in_flight[0] if self.is_on_device and self.in_flight else None

    @property
    def queued_peers(self) -> list[int]:
        """The ranks at the other end, where its oldest unfinished operation is a send or a receive."""
        return self.in_flight[0].peers if self.in_flight and self.thread else []

    @property
    def call(self) -> str | None:
        """What it waits for, under the name that its user knows."""
        return self.queued.operation if self.queued else self.wait.call if self.wait else None

    @property
    def waits_for_own_kernel(self) -> bool:
        """Whether the actor waits for its device, which is known to have no collective to finish."""
        has_peers = self.process.role == "rank" and self.process.world_size != 1
        return self.is_on_device and not self.in_flight and (bool(self.recorded) or not has_peers)

    @property
    def acts_for_main(self) -> bool:
        """Whether this is a library's thread that waits for a device on the main thread's behalf, as
        autograd's does.
        """
        thread = self.thread
        return (
            self.is_on_device
            and thread is not None
            and thread.tid != self.process.pid
            and not user_lines(thread.frames)
        )


@dataclass(eq=False, slots=True)
class Absence:
    """Ranks that are waited for, and of which nothing is known."""

    ranks: list[int]
    # `misnumbered`: processes join under other ranks' numbers instead.
    why: Literal["not_launched", "not_joined", "misnumbered", "gone", "out_of_view", "no_log"]


@dataclass(eq=False, slots=True)
class Hub:
    """Stands between many waiters and all that they need, so that there is no edge for each pair."""

    waiters: list[Actor] = field(default_factory=list)
    # The ranks that it is among. Empty for all.
    members: list[int] = field(default_factory=list)


Node = Actor | Absence | Hub | Outage
Edge = tuple[Node, Known]


def edges_to(targets: Iterable[Node], known: Known) -> list[Edge]:
    return [(target, known) for target in targets]


class Actors:
    """The actors of one attempt, each made once.

    `is_live`: the job was captured as it ran, so what has ended is gone.

    `was_signalled`: it was captured as a signal began to end it.
    """

    def __init__(self, processes: list[Process], *, is_live: bool, was_signalled: bool = False) -> None:
        self.family = Family(processes)
        self.ranks = [process for process in processes if process.role == "rank"]
        self._is_live = is_live
        self._threads: dict[int, Actor] = {}
        self._others: dict[tuple[int, ActorState], Actor] = {}
        self._failed: dict[int, Actor] = {}
        self._representatives: dict[int, Actor] = {}
        # In the order of time. Ctrl-C is nobody's failure, and no more is obeying a request to end.
        unprompted = [process for process in processes if process.failure and not process.failure.prompted]
        unprompted = _without_later_workers(unprompted, processes) if was_signalled else unprompted
        telling = (process for process in unprompted if not is_beside_the_point(process))
        failures = (actor for actor in map(self.failed, telling) if actor.meaning != "interrupt")
        self.failures = sorted(failures, key=lambda actor: actor.failure.time)
        self._failing = {id(actor.process) for actor in self.failures}
        first = next((actor for actor in self.failures if actor.process.role in RANK_ROLES), None)
        self._first_rank_failure = math.inf if is_live else first.failure.time if first else -math.inf
        # Whether the first rank to fail only found a peer gone, which no rank that is merely late brings about.
        self.peer_was_lost = first is not None and first.meaning == "peer"
        # One that times out closes its connections, though, and its peers' errors can come before its own.
        self.peer_was_lost &= all(actor.meaning != "timeout" for actor in self.failures)
        # By rank's process: the actor that waits, or waited in vain, for other ranks on its behalf.
        waiters = filter(None, map(self._communicating, self.ranks))
        self.rank_waiters = {id(actor.process): actor for actor in waiters}

    def of_thread(self, process: Process, thread: Thread) -> Actor:
        if id(thread) not in self._threads:
            self._threads[id(thread)] = Actor(process, "alive", thread)
        return self._threads[id(thread)]

    def of_task(self, process: Process, task: Task) -> Actor:
        if id(task) not in self._threads:
            thread = None if task.error else as_thread(process, task)
            self._threads[id(task)] = Actor(
                process, "alive" if thread else "thread_died", thread, task.error, task=task
            )
        return self._threads[id(task)]

    def in_state(self, process: Process, state: ActorState) -> Actor:
        return self._others.setdefault((id(process), state), Actor(process, state))

    def dead_thread(self, process: Process, error: PythonException) -> Actor:
        return self._others.setdefault((id(error), "thread_died"), Actor(process, "thread_died", error=error))

    def failed(self, process: Process) -> Actor:
        actor = self._failed.get(id(process))
        if actor is None:
            assert process.failure
            meaning = meaning_of(process)
            thread = _as_it_waited(process, process.failure, meaning)
            actor = self._failed[id(process)] = Actor(process, "failed", thread, meaning=meaning)
        return actor

    def has_failed(self, process: Process) -> bool:
        return id(process) in self._failing

    def representative(self, process: Process) -> Actor:
        """Returns the actor that stands for the whole process, to which the edges of whoever needs it lead."""
        if id(process) not in self._representatives:
            self._representatives[id(process)] = self._choose_representative(process)
        return self._representatives[id(process)]

    @cached_property
    def replaced_workers(self) -> list[Process]:
        """The workers that crashed or hung under a supervisor, in the order of their failures."""
        lost = (each for each in self.family.processes if each.supervisor and each.failure)
        own = [each for each in lost if self.has_failed(each) or self.failed(each).failure.is_overdue]
        return sorted(own, key=lambda process: self.failed(process).failure.time)

    def _choose_representative(self, process: Process) -> Actor:
        failure = process.failure
        if self.has_failed(process):
            if not (self._came_too_late(self.failed(process)) or self._was_aborted_elsewhere(self.failed(process))):
                return self.failed(process)
        elif (
            failure and failure.kind == "killed" and process.role == "rank" and failure.time < self._first_rank_failure
        ):
            return self.failed(process)  # its peers went on without it, whoever wanted it ended
        # That closes its connections, however long it then goes on. An error that it is handling would tell more.
        if self.peer_was_lost and (process.left_group or math.inf) < self._first_rank_failure and not process.handling:
            return self.in_state(process, "left")
        if self.is_present(process) and (threads := working_threads(process)):
            return self.of_thread(process, threads[0])
        if process.ended is not None and failure is None and not process.logs:
            return self.in_state(process, "left")
        return self.in_state(process, "logged" if logged_error(process) else "unseen")

    def _came_too_late(self, actor: Actor) -> bool:
        """Returns whether the rank was captured elsewhere while its peers gave up, and only failed on
        finding them gone.
        """
        process = actor.process
        was_captured = process.captured is not None and process.captured < actor.failure.time - _ON_ITS_WAY
        is_late = was_captured and actor.meaning in ABOUT_RANKS and actor.failure.time > self._first_rank_failure
        return is_late and self.is_present(process) and communicating_thread(process) is None

    def _was_aborted_elsewhere(self, actor: Actor) -> bool:
        """Returns whether the rank's watchdog ended it over another rank's time-out, while it was in no
        collective itself.
        """
        is_idle = actor.meaning == "timeout" and _was_only_told_to_abort(actor.process, actor.failure)
        return is_idle and actor.thread is None and bool(actor.process.threads) and not self._a_rank_had_left

    @cached_property
    def _a_rank_had_left(self) -> bool:
        ends = (each.ended for each in self.ranks if each.ended is not None and each.failure is None)
        return any(ended < self._first_rank_failure for ended in ends)

    def is_present(self, process: Process) -> bool:
        """Returns whether the process was there when the job went wrong, even if it has ended since."""
        if process.ended is None:
            return True
        if self._is_live or process.captured is None or not process.threads:
            return False
        if process.captured_early:
            return True
        if process.status == 0 and process.failure is None:
            runs_own_code = any(user_lines(thread.frames) for thread in process.threads)
            if self.peer_was_lost or not runs_own_code:
                return False
        return abs(process.captured - self._moment) < 2 * EPISODE

    @cached_property
    def _moment(self) -> float:
        if math.isfinite(self._first_rank_failure):
            return self._first_rank_failure
        return max(process.captured or 0 for process in self.family.processes)

    def working(self, process: Process) -> list[Actor]:
        """Returns the process's representative and, if that is one of several threads that do its work, the others."""
        actor = self.representative(process)
        if actor.state != "alive" or (actor.thread and actor.thread.tid == process.pid):
            return [actor]
        return [self.of_thread(process, thread) for thread in working_threads(process)]

    def communicating(self, process: Process) -> Actor | None:
        """Returns the actor that waits, or waited in vain, for other ranks on this rank's behalf."""
        return self.rank_waiters.get(id(process))

    def _communicating(self, process: Process) -> Actor | None:
        actor = self.representative(process)
        if actor.state == "failed":
            return actor if actor.meaning in ABOUT_RANKS else None
        if communicates(actor.thread):
            return actor
        thread = communicating_thread(process) if actor.state == "alive" else None
        return self.of_thread(process, thread) if thread else None

    @cached_property
    def principals(self) -> list[Process]:
        """The processes whose progress is the job's progress."""
        present = [process for process in self.family.processes if not process.program and self.is_present(process)]
        ranks = [process for process in present if process.role == "rank"]
        tops = (each for each in present if not any(map(self.is_present, self.family.ancestors(each))))
        return ranks or list(tops) or present


def _without_later_workers(failed: list[Process], everyone: list[Process]) -> list[Process]:
    """Returns `failed` without the workers that the capture found alive, which only went down with the job."""
    helpers = ("worker", "child")
    captures = [each.captured for each in everyone if each.captured and each.role not in helpers]
    latest = max(captures, default=math.inf)
    signalled = min((when for when in captures if when > latest - EPISODE), default=math.inf)
    return [each for each in failed if not (each.role in helpers and each.failure and each.failure.time > signalled)]


def _was_only_told_to_abort(process: Process, failure: Failure) -> bool:
    """Returns whether a watchdog's monitor aborted a rank that had no collective to wait for.

    It does so without a throw.
    """
    is_by_monitor = is_by_watchdog(failure) and failure.throw is None and not is_over_own_collective(failure)
    return is_by_monitor and all(entry.finished for entry in process.collectives)


def _as_it_waited(process: Process, failure: Failure, meaning: Meaning | None) -> Thread | None:
    """Returns a thread that shows the wait which the failure came out of, or None if it came out of none."""
    if meaning in (*ABOUT_RANKS, "mismatch") and (captured := communicating_thread(process)):
        return captured
    for exception in reversed(failure.exceptions):
        native = (exception.throw.rethrown, exception.throw.thrown) if exception.throw else ()
        for frames in (*(thread.frames for thread in native if thread), exception.frames):
            call = call_in(frames)
            if call and (call.kind in COMMUNICATION or meaning == "expired"):
                needs = None if failure.peer is None else Needs(rank=failure.peer)
                return Thread(process.pid, None, "unmerged", frames, wait=Wait(call.kind, call.name), needs=needs)
    if meaning not in ABOUT_RANKS or _was_only_told_to_abort(process, failure):
        return None
    # A watchdog aborts from a thread of its own, whose stack is not the user's.
    stacks = [*(each.frames for each in failure.exceptions[-1:]), *(each.frames for each in working_threads(process))]
    wait = Wait("collective", SOME_COLLECTIVE)
    return Thread(process.pid, None, "unmerged", stacks[0], wait=wait) if stacks else None


def is_bare_exit(actor: Actor) -> bool:
    """Returns whether a process that is no rank exited with a failing status, and left nothing that says why."""
    failure = actor.failure
    is_bare = failure.kind == "exit" and not (
        failure.throw or failure.missing_functions or reason_in(failure.last_words)
    )
    return actor.process.role not in RANK_ROLES and is_bare


def only_runs_tasks(waiter: Actor, target: Node) -> bool:
    """Returns whether the waiter is only the thread of an event loop that waits for a task, and so is
    nobody's victim.
    """
    is_to_a_task = isinstance(target, Actor) and target.task is not None
    return (
        is_to_a_task
        and waiter.task is None
        and waiter.thread is not None
        and _runs_its_loop(waiter.process, waiter.thread)
    )


def _runs_its_loop(process: Process, thread: Thread) -> bool:
    return loop_on(process, thread.tid) is not None and not holds_up_its_loop(process, thread)


def blocks_other_tasks(actor: Actor) -> bool:
    """Returns whether the actor keeps its loop's other tasks from running. A notebook's cell is meant to do that."""
    thread, process = actor.thread, actor.process
    if actor.task or actor.state != "alive" or thread is None or not holds_up_its_loop(process, thread):
        return False
    others = [task for task in tasks_on(process, thread.tid) if task.state != "running"]
    is_a_cell = in_a_kernel(thread.frames)
    return any(user_frame(task.frames) for task in others) or (bool(others) and not is_a_cell)
