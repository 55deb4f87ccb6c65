"""Edges within one host: locks, joins, pipes, queues, pools and polling loops."""

from collections.abc import Iterable, Iterator
from functools import cached_property

from debugtool.analysis.actors import Actor, Actors, Hub
from debugtool.analysis.family import is_bookkeeper, is_copy, only_reports
from debugtool.analysis.glue import user_frame, user_lines
from debugtool.analysis.graph import Known
from debugtool.analysis.rank_edges import Edge
from debugtool.analysis.waits import call_behind, calls_served, communicates, is_idle, is_waiting_module
from debugtool.frameworks.facts import Call
from debugtool.frameworks.python import CHILD, EVENT_LOOP, FUTURE, LOCK, RECEIVES, SENDS, STOP_SIGNAL
from debugtool.model import Needs, Process, Thread

# A death counts for a wait that began up to this many seconds after it, as a task can be handed out late.
_SHORTLY_BEFORE = 10.0
_NO_CALL = Call("io", "", "")
# A main thread that only keeps its process alive has no more than the script and a `main` function on its stack.
_PARKED_DEPTH = 2


class LocalEdges:
    def __init__(self, actors: Actors) -> None:
        self._actors, self._family = actors, actors.family
        # For a wait that anything in the job could end, such as one for a file.
        self.everyone = Hub()

    def of_everyone(self) -> list[Edge]:
        present = filter(self._actors.is_present, self._family.processes)
        return _edges((actor for process in present for actor in self._at_work_in(process)), "possible")

    def of_thread(self, actor: Actor, thread: Thread) -> list[Edge]:
        wait = thread.wait
        if wait is None or wait.kind == "input" or wait.call == STOP_SIGNAL:
            return []
        return self._from_the_kernel(actor.process, thread) or _Wait(self, self._actors, actor, thread).edges()

    def _from_the_kernel(self, process: Process, thread: Thread) -> list[Edge]:
        if thread.gil == "waits":
            owners = [other for other in process.threads if other.gil == "holds"]
        else:
            owners = [other for other in process.threads if other.tid == (thread.blocked_by or -1)]
        if owners:
            return [(self._actors.of_thread(process, owners[0]), "read")]
        children = thread.needs.processes if thread.needs and not thread.needs.channel else ()
        pids = (thread.lock_holder,) if thread.lock_holder else children
        found = [other for pid in pids if (other := self._family.find(process.host, pid)) and other is not process]
        targets = [actor for other in found if not is_bookkeeper(other) for actor in self._actors.working(other)]
        if process.program:
            # Another of its threads may be what keeps it from ending.
            targets += (self._actors.of_thread(process, other) for other in _writers(process) if other is not thread)
        return _edges(targets, "read" if len(targets) == 1 else "inferred")

    def beside(self, process: Process) -> list[Edge]:
        """What else is at work in and below a process. While that works, ending the job would harm it."""
        below = (child for child in self._family.descendants(process) if child.role != "rank")
        actors = (
            actor for each in (process, *below) if self._actors.is_present(each) for actor in self._at_work_in(each)
        )
        return _edges((actor for actor in actors if actor.thread and not is_pacing(actor.thread)), "possible")

    def _at_work_in(self, process: Process) -> Iterator[Actor]:
        for thread in process.threads:
            is_own = (
                user_frame(thread.frames) or calls_served(thread) or (process.program and thread.tid == process.pid)
            )
            if (is_own and not only_reports(thread)) or (process.program and thread.busy):
                yield self._actors.of_thread(process, thread)


class _Wait:
    """One wait that names nobody. The likeliest of those who could end it become its edges."""

    def __init__(self, local: LocalEdges, actors: Actors, actor: Actor, thread: Thread) -> None:
        assert thread.wait
        self._local, self._actors, self._family = local, actors, actors.family
        self._actor, self._process, self._thread, self._wait = actor, actor.process, thread, thread.wait
        self._call, self._needs = call_behind(thread) or _NO_CALL, thread.needs or Needs()
        self._holders = [each for pid in self._needs.processes if (each := self._family.find(actor.process.host, pid))]
        # It only keeps the process alive, or serves whatever comes, while the work is done elsewhere.
        self._is_parked = (
            self._needs.listens
            or self._call.name == EVENT_LOOP
            or (self._wait.kind == "poll" and not self._needs.subject)
            or (self._wait.kind == "sleep" and len(user_lines(thread.frames)) <= _PARKED_DEPTH)
        )

    def edges(self) -> list[Edge]:
        if is_idle(self._thread):
            return []
        if self._process.program and (
            writers := [each for each in _writers(self._process) if each is not self._thread]
        ):
            return (
                _edges([self._actors.of_thread(self._process, writers[0])], "read")
                if not self._writes
                else self._by_channel()
            )
        if holders := self._lock_holders():
            return _edges(holders, "inferred") + (self._possible() if holders == [self._actor] else [])
        if workers := [
            each for each in self._candidates if each.thread and self._call.name in calls_served(each.thread)
        ]:
            itself = [self._actor] if self._call.name in calls_served(self._thread) else []
            possible = self._possible() if self._is_parked else []
            return _edges([*workers, *itself, *self._dead(is_served=True)], "inferred") + possible
        if self._call.name == FUTURE and FUTURE in calls_served(self._thread):
            return _edges([self._actor], "inferred") + self._possible()  # the only worker of its own pool
        live = self._by_channel() or self._likeliest()
        dead = [] if any(known == "read" for _, known in live) else self._dead(is_served=bool(live))
        return live + _edges(dead, "inferred") + self._possible()

    @property
    def _writes(self) -> bool:
        return self._needs.channel == "writes"

    @cached_property
    def _siblings(self) -> list[Actor]:
        """The other threads of its process. While it blocks with the GIL in hand, none can run Python."""
        others = (each for each in self._process.threads if each.tid != self._thread.tid and not only_reports(each))
        if self._thread.gil == "holds":
            others = (
                each for each in others if each.gil == "waits" or not any(f.kind == "python" for f in each.frames)
            )
        return [self._actors.of_thread(self._process, thread) for thread in others]

    @cached_property
    def _relatives(self) -> list[Process]:
        """The other processes, live or dead, that could have to do with it."""
        process, scope = self._process, self._call.scope
        if scope == "threads" and not (self._is_parked or self._wait.call == CHILD or self._wait.kind == "poll"):
            return []
        parent = self._family.parent(process) if scope == "family" and is_copy(process) else None
        relatives = [parent, *self._family.descendants(parent)] if parent else self._family.descendants(process)
        return [other for other in relatives if other is not process]

    @cached_property
    def _candidates(self) -> list[Actor]:
        """The live threads that could end the wait, and have something to do."""
        by_channel = self._needs.channel and not self._is_parked
        processes = [each for each in self._holders if each is not self._process] if by_channel else self._relatives
        is_local = not by_channel or any(each is self._process for each in self._holders)
        actors = list(self._siblings) if is_local and self._wait.call != CHILD else []
        for process in processes:
            if self._actors.is_present(process) and not self._actors.has_failed(process) and not is_bookkeeper(process):
                actors += (self._actors.of_thread(process, each) for each in process.threads if not only_reports(each))
        return [actor for actor in actors if actor.thread and not is_idle(actor.thread)]

    def _lock_holders(self) -> list[Actor]:
        name = self._needs.subject if self._call.name == LOCK else None
        holders = [each for each in self._siblings if each.thread and name in _locks(each.thread)]
        return holders or ([self._actor] if name in _locks(self._thread) else [])

    def _by_channel(self) -> list[Edge]:
        """The one other process that holds the far end of its pipe or socket."""
        if len(self._holders) != 1 or self._holders[0] is self._process or self._is_parked:
            return []
        threads = [each for each in self._candidates if each.thread and user_frame(each.thread.frames)]
        targets = self._offering(threads) or self._actors.working(self._holders[0])
        return _edges(targets, "read" if len(targets) == 1 and len(threads) <= 1 else "inferred")

    def _offering(self, actors: list[Actor]) -> list[Actor]:
        methods = self._call.ended_by or ({"reads": SENDS, "writes": RECEIVES}.get(self._needs.channel or "", ()))
        return [
            each
            for each in actors
            if each.thread and each.thread.provides and {*each.thread.provides.methods} & {*methods}
        ]

    def _likeliest(self) -> list[Edge]:
        candidates = [each for each in self._candidates if _speaks_for_the_job(each)]
        if self._thread.gil == "holds" and (
            shut_out := [each for each in self._siblings if each.wait and each.wait.kind == "gil"]
        ):
            return _edges(shut_out, "inferred")
        if offering := self._offering(candidates):
            return _edges(offering, "inferred")
        others = [each for each in candidates if each.process is not self._process]
        if others and self._needs.channel and not self._is_parked:
            known: Known = "read" if all(each.process.program for each in others) else "inferred"
            return _edges(others, known)
        if self._wait.call == CHILD:
            return _edges((each for each in others if each.process.parent == self._process.pid), "inferred")
        if self._needs.subject or not (self._is_parked or self._wait.kind in ("queue", "lock", "join")):
            return []
        pythons = [each for each in candidates if not each.process.program]
        at_work = [each for each in pythons if each.thread and _is_at_work(each.thread)]
        # A thread that only waits for input holds nobody up by that. A process or a joined thread may.
        waiting = [each for each in pythons if each.process is not self._process or self._wait.kind == "join"]
        if self._wait.kind == "sleep":
            waiting = []
        return _edges(at_work or waiting, "guessed")

    def _dead(self, *, is_served: bool) -> list[Actor]:
        """`is_served`: somebody who is alive could end the wait too, so only a death at about its start counts."""
        process, still = self._process, self._thread.still or 0.0
        if self._wait.kind in ("sleep", "io") and not (self._holders or self._call.name == EVENT_LOOP):
            return []
        since = (process.captured or 0) - 1.25 * still - _SHORTLY_BEFORE
        errors = [error for error in process.thread_exceptions if not is_served or (error.time or 0) > since]
        dead = [self._actors.dead_thread(process, error) for error in errors if self._wait.call != CHILD]
        killed = []
        for other in self._relatives:
            if (
                other.failure
                and other.ended is not None
                and (self._actor.state == "alive" or other.failure.time < self._actor.failure.time)
            ):
                is_recent = other.failure.time > since
                if self._actors.has_failed(other):
                    is_worker = is_copy(other) or other.failure.kind in ("crash", "killed")
                    if is_worker and (is_recent or not is_served):
                        dead.append(self._actors.failed(other))
                elif is_recent and other.failure.signal == "SIGKILL" and self._actor.state == "alive":
                    killed.append(self._actors.failed(other))
        return dead or killed

    def _possible(self) -> list[Edge]:
        """Whoever else could end the wait, however unlikely."""
        if self._wait.kind == "poll":
            return [(self._local.everyone, "possible"), *_edges(filter(self._may_serve, self._siblings), "possible")]
        if self._needs.channel and not self._is_parked:
            # A thread that paces itself has had its turns, and shows in its source if it has to do with pipes.
            steady = [each for each in self._candidates if each.process is not self._process or not _paces(each)]
            return _edges([*steady, *self._offering(self._candidates)], "possible")
        if self._wait.kind == "io" and not self._is_parked:
            return []
        others = (each for each in self._candidates if each.process is not self._process)
        return _edges([*filter(self._may_serve, self._siblings), *filter(_speaks_for_the_job, others)], "possible")

    def _may_serve(self, actor: Actor) -> bool:
        """Libraries keep threads that log and send heartbeats whatever happens to the job."""
        thread = actor.thread
        if thread is None or user_frame(thread.frames) or thread.busy or not is_idle(thread):
            return True
        if thread.motion == "moving" and not (thread.only_writes and self._is_the_users_own):
            return True
        files = [frame.file or "" for frame in thread.frames if frame.kind == "python"]
        is_timer = bool(files) and all(file.endswith("/threading.py") for file in files)
        is_event_loop = thread.wait is not None and thread.wait.call == EVENT_LOOP
        return is_timer or (bool(files) and not self._is_the_users_own) or (is_event_loop and self._call.name == FUTURE)

    @cached_property
    def _is_the_users_own(self) -> bool:
        """The user's code waits on a lock or queue itself, with no library in between."""
        callers = (
            each for each in self._thread.frames if each.kind == "python" and not is_waiting_module(each.file or "")
        )
        caller = next(callers, None)
        return self._call.retries or caller is None or caller.user or (caller.file or "").startswith("<")


def _edges(actors: Iterable[Actor], known: Known) -> list[Edge]:
    return [(actor, known) for actor in actors]


def _locks(thread: Thread) -> tuple[str | None, ...]:
    return thread.provides.locks if thread.provides else ()


def _writers(program: Process) -> list[Thread]:
    return [thread for thread in program.threads if thread.needs and thread.needs.channel == "writes"]


def _speaks_for_the_job(actor: Actor) -> bool:
    """It runs the user's code, or a task, or is a program or worker that the job started."""
    thread, process = actor.thread, actor.process
    if thread is None or user_frame(thread.frames) or calls_served(thread) or communicates(thread):
        return True
    return thread.tid == process.pid and (
        process.program is not None or is_copy(process) or "-c" in process.command[:2]
    )


def is_pacing(thread: Thread) -> bool:
    """It sleeps between rounds of something, as heartbeats, monitors and servers' loops do."""
    sleeps = thread.sleep_left is not None or (thread.wait is not None and thread.wait.kind in ("sleep", "poll"))
    return sleeps and not (thread.busy or communicates(thread))


def _paces(actor: Actor) -> bool:
    return actor.thread is not None and is_pacing(actor.thread)


def _is_at_work(thread: Thread) -> bool:
    """It is not merely waiting to be given something to do."""
    if thread.wait is None or thread.blocked_by or thread.lock_holder or communicates(thread):
        return True
    if thread.wait.kind == "sleep":
        return thread.motion == "stuck" and thread.loop is None
    call = call_behind(thread)
    awaits_input = call is not None and ("put" in call.ended_by or "set" in call.ended_by)
    return (
        not (is_pacing(thread) and not (call and call.retries))
        and not awaits_input
        and not (thread.needs and thread.needs.listens)
    )
