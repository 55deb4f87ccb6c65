"""Edges for a wait that names nobody, as on a queue, a future, a pipe or a plain lock."""

from collections.abc import Iterator
from functools import cached_property
from itertools import islice
from typing import NamedTuple

from debugtool.diagnosis.actors import Actor, Actors, Edge, edges_to
from debugtool.knowledge.family import is_bookkeeper, is_copy
from debugtool.knowledge.frameworks.facts import TEST_RUNNER, BlockingCall
from debugtool.knowledge.frameworks.python import CHILD, EVENT_LOOP, FUTURE, LOCK, MUTEX, RECEIVES, SENDS
from debugtool.knowledge.glue import glue_kind, user_frame, user_lines
from debugtool.knowledge.tasks import runs_own_tasks
from debugtool.knowledge.threads import (
    could_act,
    has_dropped_an_item,
    has_had_a_round,
    is_at_work,
    is_pacing,
    is_timer,
    needs_of,
    provided_by,
    runs_a_task,
    runs_python,
)
from debugtool.knowledge.waits import call_behind, calls_served, communicates, is_idle, is_waiting_module
from debugtool.model import Outsider, Process, Thread, Wait
from debugtool.model.graph import Known

# A death counts for a wait that began up to this many seconds after it, as a task can be handed out late.
_SHORTLY_BEFORE = 10.0
# A DataLoader may work for this many seconds on the batches that came before one that was lost.
_PREFETCHED = 120.0
_UNKNOWN_CALL = BlockingCall("io", "", "")
# A main thread that only keeps its process alive has no more than the script and a `main` function on its stack.
_PARKED_DEPTH = 2


class _Candidate(NamedTuple):
    process: Process
    thread: Thread


class OpenWait:
    """A wait whose edges lead to the threads likeliest to end it, and to those that have died and might have."""

    def __init__(self, actors: Actors, actor: Actor, thread: Thread, wait: Wait) -> None:
        self._actors, self._actor, self._process, self._thread, self._wait = actors, actor, actor.process, thread, wait
        self._call, self._needs = call_behind(thread) or _UNKNOWN_CALL, needs_of(thread)
        self._holders = [*filter(None, (actors.family.find(actor.process.host, pid) for pid in self._needs.processes))]
        keeps_alive = thread.tid == actor.process.pid and len(user_lines(thread.frames)) <= _PARKED_DEPTH
        # It serves whatever comes, or only keeps the process alive, while the work is done elsewhere.
        self._is_parked = (
            self._needs.listens
            or self._call.name == EVENT_LOOP
            or (wait.kind == "poll" and not self._needs.subject)
            or (wait.kind == "sleep" and keeps_alive and not self._needs.retry_line)
        )
        self._is_on_a_channel = self._needs.channel is not None and not self._is_parked
        # A native client keeps trying to connect, also to a server of the job's own that has died.
        is_in_library = not self._needs.channel and thread.syscall != "connect"
        self._lacks_its_peer = is_in_library and self._needs.outside == Outsider("socket")

    def edges(self) -> list[Edge]:
        # Without a stack, nothing rules out that a process is about to end the wait.
        unseen = (self._actors.representative(each) for each in self._live_others if not each.threads)
        return self._to_the_seen() + edges_to(unseen, "possible")

    def _to_the_seen(self) -> list[Edge]:
        if holders := self._lock_holders():
            return self._to(holders, "inferred") + (self._possible() if holders[0].thread is self._thread else [])
        if workers := self._pool_workers():
            dead = edges_to(self._dead(is_served=True), "inferred")
            # Anybody can give a Future its result.
            is_open = self._is_parked or self._call.name == FUTURE
            return self._to(workers, "inferred") + dead + (self._possible() if is_open else [])
        live = self._far_end() or self._likeliest()
        is_read = any(known == "read" for _, known in live)
        ended = () if is_read else self._dead(is_served=bool(live))
        found = live + edges_to(ended, "guessed" if self._wait.kind == "poll" else "inferred")
        return (found or self._to(self._readers_of_the_outside(), "possible")) + self._possible()

    def _readers_of_the_outside(self) -> list[_Candidate]:
        """Returns the threads in which a client library awaits its server, and may then call back or set a Future."""
        if self._wait.kind in ("io", "sleep") or self._call.name in (LOCK, MUTEX):
            return []
        readers = (each for each in self._siblings if needs_of(each.thread).channel == "reads")
        return [each for each in readers if needs_of(each.thread).outside]

    def _to(self, candidates: list[_Candidate], known: Known) -> list[Edge]:
        return edges_to((self._actors.of_thread(*candidate) for candidate in candidates), known)

    @cached_property
    def _siblings(self) -> list[_Candidate]:
        """The other threads of the waiter's process. While the waiter blocks with the GIL, none can run Python."""
        others = (each for each in self._process.threads if each.tid != self._thread.tid)
        able = (each for each in others if self._thread.gil != "holds" or each.gil == "waits" or not runs_python(each))
        able = (
            each for each in able if not (provided_by(each).only_reports or _is_a_test_runners(each, self._process))
        )
        return [_Candidate(self._process, thread) for thread in able]

    @cached_property
    def _relatives(self) -> list[Process]:
        """The other processes, live or dead, that are within the scope of the waiter's call."""
        process, family, scope = self._process, self._actors.family, self._call.scope
        is_open = self._is_parked or self._lacks_its_peer or self._wait.call == CHILD or self._wait.kind == "poll"
        if scope == "threads" and not is_open:
            return []
        parent = family.parent(process) if scope == "family" and is_copy(process) else None
        relatives = [parent, *family.descendants(parent)] if parent else family.descendants(process)
        return [other for other in relatives if other is not process]

    @cached_property
    def _live_others(self) -> list[Process]:
        """The other live processes that could end the wait."""
        actors, processes = self._actors, self._holders if self._is_on_a_channel else self._relatives
        live = (each for each in processes if actors.is_present(each) and not actors.has_failed(each))
        return [each for each in live if each is not self._process and not is_bookkeeper(each)]

    @cached_property
    def _busy_threads_elsewhere(self) -> list[_Candidate]:
        """The threads of those processes that are not idle."""
        return [
            _Candidate(process, thread)
            for process in self._live_others
            for thread in process.threads
            if not (is_idle(thread) or provided_by(thread).only_reports) or runs_own_tasks(process, thread)
        ]

    @cached_property
    def _candidates(self) -> list[_Candidate]:
        holds_both_ends = any(holder is self._process for holder in self._holders)
        is_local = holds_both_ends if self._is_on_a_channel else self._wait.call != CHILD
        return [each for each in self._siblings if is_local and not is_idle(each.thread)] + self._busy_threads_elsewhere

    def _lock_holders(self) -> list[_Candidate]:
        """Returns the threads that hold a lock of the name that the waiter wants, which may be the waiter itself."""
        name = self._needs.subject if self._call.name == LOCK else None
        others = [each for each in self._siblings if name in provided_by(each.thread).locks]
        return others or [_Candidate(self._process, self._thread)] * (name in provided_by(self._thread).locks)

    def _pool_workers(self) -> list[_Candidate]:
        """Returns the threads that serve the waiter's call.

        A task that waits for its own kind of pool is one of them.
        """
        everyone = [*self._candidates, _Candidate(self._process, self._thread)]
        workers = [each for each in everyone if self._call.name in calls_served(each.thread)]
        return workers if self._call.name == FUTURE else [each for each in workers if each.thread is not self._thread]

    def _far_end(self) -> list[Edge]:
        """Returns edges to the one other process that holds the other end of the waiter's pipe or socket."""
        if not self._is_on_a_channel or len(self._holders) != 1 or self._holders[0] is self._process:
            return []
        own = [each for each in self._busy_threads_elsewhere if user_frame(each.thread.frames)]
        targets = [self._actors.of_thread(*each) for each in self._offering(own)]
        targets = targets or self._actors.working(self._holders[0])
        is_alone = len(targets) == 1 and len(could_act(self._holders[0])) <= 1
        return edges_to(targets, "read" if is_alone else "inferred")

    def _offering(self, candidates: list[_Candidate]) -> list[_Candidate]:
        """Returns the candidates whose source calls a method that would end the wait."""
        methods = self._call.ended_by or {"reads": SENDS, "writes": RECEIVES}.get(self._needs.channel or "", ())
        return [each for each in candidates if not set(methods).isdisjoint(self._methods_of(each.thread))]

    def _methods_of(self, other: Thread) -> set[str]:
        """Returns the methods by which another thread could end waits.

        A `wait` ends the others' waits at a barrier, but not that of a thread which already waits there too.
        """
        is_on_same_line = user_lines(other.frames)[:1] == user_lines(self._thread.frames)[:1]
        is_at_same_wait = is_on_same_line and other.wait == self._wait
        return set(provided_by(other).methods) - ({"wait"} if is_at_same_wait else set())

    def _likeliest(self) -> list[Edge]:
        """Returns edges to the live threads that are likeliest to end the wait."""
        thread, wait = self._thread, self._wait
        # Only a main thread sleeps for ever on behalf of others.
        if self._needs.sleeps_for_ever and thread.tid != self._process.pid:
            return []
        if thread.gil == "holds" and (shut_out := [each for each in self._siblings if each.thread.gil == "waits"]):
            return self._to(shut_out, "inferred")
        candidates = list(filter(_speaks_for_the_job, self._candidates))
        elsewhere = [each for each in candidates if each.process is not self._process]
        if offering := self._offering(candidates):
            return self._to(offering, "inferred")
        if elsewhere and self._is_on_a_channel:
            return self._to(elsewhere, "read" if all(each.process.program for each in elsewhere) else "inferred")
        if wait.call == CHILD:
            return self._to([each for each in elsewhere if each.process.parent == self._process.pid], "inferred")
        has_own_file_lock = thread.lock_holder == self._process.pid
        is_open = self._is_parked or (wait.kind in ("queue", "lock", "join") and not self._needs.subject)
        if not (is_open or has_own_file_lock):
            return []
        pythons = [each for each in (self._siblings if has_own_file_lock else candidates) if _is_a_suspect(each)]
        # A thread that only waits for input holds nobody up by that. A process, or a thread that is joined, may.
        waiting = [each for each in pythons if wait.kind == "join" or each.process is not self._process]
        at_work = [each for each in pythons if is_at_work(each.thread)]
        only_sleeps = wait.kind == "sleep" or self._needs.sleeps_for_ever
        return self._to(at_work or ([] if only_sleeps else waiting), "guessed")

    def _dead(self, *, is_served: bool) -> Iterator[Actor]:
        """Yields the dead threads and processes that might have ended the wait.

        `is_served` says that somebody who is alive could end the wait too, so only a death at about its start counts.
        """
        process, actors = self._process, self._actors
        has_a_far_end = self._holders or self._lacks_its_peer or self._call.name == EVENT_LOOP
        if self._wait.kind in ("sleep", "io") and not has_a_far_end:
            return
        # Samples are far apart in a long wait, so it may have begun well before it was first seen.
        since = (process.captured or 0) - 1.25 * (self._thread.still or 0) - _SHORTLY_BEFORE
        for error in process.thread_exceptions if self._wait.call != CHILD else ():
            if not is_served or (error.time or 0) > since:
                yield actors.dead_thread(process, error)
        for child in actors.family.children(process) if self._wait.kind == "queue" else ():
            dropped = (error for error in child.thread_exceptions if has_dropped_an_item(error))
            recent = (error for error in dropped if (error.time or 0) > since - _PREFETCHED)
            yield from (actors.dead_thread(child, error) for error in islice(recent, 1))
        until = self._actor.failure.time if self._actor.state == "failed" else float("inf")
        ended = [actors.failed(other) for other in self._relatives if other.failure and other.ended is not None]
        ended = [each for each in ended if (since if is_served else -float("inf")) < each.failure.time < until]
        # Scripts run other Pythons just to see whether they fail.
        workers = (each for each in ended if is_copy(each.process) or each.failure.kind in ("crash", "killed"))
        killed = (each for each in ended if each.failure.signal == "SIGKILL" and each.failure.time > since)
        died = [each for each in workers if actors.has_failed(each.process)]
        yield from died or (killed if self._actor.state == "alive" else ())

    def _possible(self) -> list[Edge]:
        """Returns edges to whoever else could end the wait, however unlikely that is."""
        if self._is_on_a_channel:
            # A pipe or socket is the whole process's. Only a connection that nobody has accepted needs a certain call.
            holders = filter(self._actors.is_present, self._holders)
            able = [
                _Candidate(holder, each) for holder in holders for each in could_act(holder) if each is not self._thread
            ]
            steady = [each for each in able if not (is_pacing(each.thread) and has_had_a_round(each.thread))]
            return self._to(steady + self._offering(able) if self._needs.unaccepted else able, "possible")
        if self._wait.kind == "io" and not self._is_parked:
            return []
        siblings = [each for each in self._siblings if self._may_serve(each.thread)]
        if self._wait.kind == "sleep":  # which a signal ends
            siblings += (
                _Candidate(self._process, each) for each in could_act(self._process) if each is not self._thread
            )
        elsewhere = (
            each
            for each in self._busy_threads_elsewhere
            if each.thread.tid == each.process.pid or _speaks_for_the_job(each)
        )
        return self._to([*siblings, *elsewhere], "possible")

    def _may_serve(self, thread: Thread) -> bool:
        """Returns whether this other thread could end the wait.

        Libraries keep threads that log and send heartbeats whatever happens to the job.
        """
        in_reach, ended_by = provided_by(thread).methods_in_reach, self._call.ended_by
        if in_reach is not None and ended_by and self._is_the_users_own:
            return not set(ended_by).isdisjoint(in_reach)
        if thread.busy or not is_idle(thread) or (thread.motion == "moving" and not thread.only_writes):
            return True
        if not self._is_the_users_own:
            return runs_python(thread) or thread.motion == "moving"
        # An event loop or a server may have been given the user's code, which no thread's stack shows.
        is_event_loop = thread.wait is not None and thread.wait.call == EVENT_LOOP
        return is_timer(thread) or is_event_loop or needs_of(thread).listens

    @cached_property
    def _is_the_users_own(self) -> bool:
        """Whether no library stands between the user's code and the wait, apart from one whose workers are known."""
        python = (frame for frame in self._thread.frames if frame.kind == "python")
        caller = next((frame for frame in python if not is_waiting_module(frame.file or "")), None)
        return self._call.retries or caller is None or caller.user or caller.file == "<string>"


def _is_a_test_runners(thread: Thread, process: Process) -> bool:
    """Returns whether this is a background thread of the test runner, whose pipes and sockets are nothing to a test."""
    is_background = thread.tid != process.pid and not runs_a_task(thread)
    return is_background and any(glue_kind(frame) == TEST_RUNNER for frame in thread.frames)


def _speaks_for_the_job(candidate: _Candidate) -> bool:
    """Returns whether the thread runs a task, or is the main thread of a program or worker, and not of
    a library's helper.
    """
    process, thread = candidate
    if runs_own_tasks(process, thread):
        return True
    is_started_for_work = process.program is not None or is_copy(process) or "-c" in process.command[:2] or thread.busy
    return runs_a_task(thread) or communicates(thread) or (thread.tid == process.pid and is_started_for_work)


def _is_a_suspect(candidate: _Candidate) -> bool:
    return candidate.process.program is None and _speaks_for_the_job(candidate)
