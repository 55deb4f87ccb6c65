"""Edges within one host. Those that the kernel or a lock names are here, and the rest are in open_waits.py."""

from collections.abc import Iterator
from functools import cached_property

from debugtool.analysis.edges.open_waits import OpenWait
from debugtool.analysis.edges.remote_calls import RemoteCallEdges
from debugtool.diagnosis.actors import Actor, Actors, Edge, Hub, edges_to
from debugtool.knowledge.family import is_bookkeeper
from debugtool.knowledge.frameworks.python import STOP_SIGNAL
from debugtool.knowledge.threads import (
    could_act,
    has_had_a_round,
    is_pacing,
    is_timer,
    needs_of,
    provided_by,
    runs_a_task,
)
from debugtool.knowledge.waits import call_behind, is_idle
from debugtool.model import Process, Thread


class LocalEdges:
    def __init__(self, actors: Actors) -> None:
        self._actors, self._family = actors, actors.family
        # For a wait that anything in the job could end, such as one for a file.
        self.everyone = Hub()
        self.file_writers = Hub()
        self._remote_calls = RemoteCallEdges(actors)

    def of_thread(self, actor: Actor, thread: Thread) -> list[Edge]:
        """Returns the edges of a thread's wait to other threads and processes of its host."""
        wait = thread.wait
        if wait is None or wait.kind in ("input", "idle") or wait.call == STOP_SIGNAL:
            return []
        if named := self._named_by(actor.process, thread):
            # A file lock is the whole process's, so any of its threads could let it go.
            owners = [named[0].process] if thread.lock_holder else []
            able = [self._actors.of_thread(owner, each) for owner in owners for each in could_act(owner)]
            others = [each for each in able if each not in named]
            return edges_to(named, "inferred" if named[1:] or others else "read") + edges_to(others, "possible")
        if thread.lock_holder and needs_of(thread).outside:
            return []
        delegate = self._actors.communicating(actor.process)
        if delegate and delegate.acts_for_main and thread.tid == actor.process.pid and wait.call == "backward":
            return [(delegate, "inferred")]
        if _spins_for_work(thread):
            return edges_to(self._ranks_in_a_step, "inferred") + edges_to([self.everyone], "possible")
        edges = self._remote_calls.of_thread(actor, thread, OpenWait(self._actors, actor, thread, wait).edges())
        if wait.kind != "poll":
            return edges
        # A loop that looks at the disk may be waiting for what a heartbeat writes, unless it is known to want a lock.
        call, is_followed = call_behind(thread), any(known != "possible" for _, known in edges)
        looks_at_files = not (call and call.retries) and (needs_of(thread).subject or not is_followed)
        return edges + edges_to([self.everyone, self.file_writers] if looks_at_files else [self.everyone], "possible")

    @cached_property
    def _ranks_in_a_step(self) -> list[Actor]:
        """The ranks that a server waits for before it hands out its next step. Those in a collective are left out."""
        ranks = map(self._actors.representative, self._actors.ranks)
        at_work = (each for each in ranks if not (each.thread and _spins_for_work(each.thread)))
        return [each for each in at_work if not self._actors.communicating(each.process)]

    def _named_by(self, process: Process, thread: Thread) -> list[Actor]:
        """Returns the owner of the thread's lock, the thread or children that it joins, or a program's
        blocked writer.
        """
        needs = needs_of(thread)
        if process.program and needs.channel != "writes":
            owners = [other for other in process.threads if needs_of(other).channel == "writes"]
        elif thread.gil == "waits":
            owners = [other for other in process.threads if other.gil == "holds"]
        else:
            owners = [other for other in process.threads if thread.blocked_by and other.tid == thread.blocked_by]
        if owners:
            return [self._actors.of_thread(process, owners[0])]
        pids = (thread.lock_holder,) if thread.lock_holder else () if needs.channel else needs.processes
        found = (other for pid in pids if (other := self._family.find(process.host, pid)) and other is not process)
        return [actor for other in found if not is_bookkeeper(other) for actor in self._actors.working(other)]

    def of_hub(self, hub: Hub) -> list[Edge]:
        """Returns `possible` edges to every thread that is at work or, for `file_writers`, that writes files."""
        present = [process for process in self._family.processes if self._actors.is_present(process)]
        if hub is self.everyone:
            threads = ((process, thread) for process in present for thread in _at_work(process))
        else:
            threads = (
                (process, each) for process in present for each in process.threads if provided_by(each).writes_files
            )
        return edges_to((self._actors.of_thread(*pair) for pair in threads), "possible")

    def beside(self, process: Process) -> Iterator[Actor]:
        """Yields the threads at work in and below a process, whose work would be lost if the job were ended."""
        for each in (process, *self._family.descendants(process)):
            if self._actors.is_present(each) and (each is process or each.role != "rank"):
                for thread in _at_work(each):
                    if not (is_pacing(thread) and has_had_a_round(thread)):
                        yield self._actors.of_thread(each, thread)


def _spins_for_work(thread: Thread) -> bool:
    call = call_behind(thread)
    return call is not None and call.spins


def _at_work(process: Process) -> list[Thread]:
    if is_bookkeeper(process) or process.role == "launcher":
        return [thread for thread in process.threads if runs_a_task(thread)]
    threads = (thread for thread in could_act(process) if not provided_by(thread).only_reports)
    return [thread for thread in threads if not is_idle(thread) or is_timer(thread)]
