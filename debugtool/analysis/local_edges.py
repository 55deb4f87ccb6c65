"""Edges within one host. Those that the kernel or a lock names are here, and the rest are in open_waits.py."""

from collections.abc import Iterator

from debugtool.analysis.actors import Actor, Actors, Edge, Hub, edges_to
from debugtool.analysis.family import is_bookkeeper
from debugtool.analysis.open_waits import OpenWait
from debugtool.analysis.threads import is_pacing, needs_of, provided_by, runs_a_task
from debugtool.analysis.waits import is_idle
from debugtool.frameworks.python import STOP_SIGNAL
from debugtool.model import Process, Thread


class LocalEdges:
    def __init__(self, actors: Actors) -> None:
        self._actors, self._family = actors, actors.family
        # For a wait that anything in the job could end, such as one for a file.
        self.everyone = Hub()

    def of_thread(self, actor: Actor, thread: Thread) -> list[Edge]:
        wait = thread.wait
        if wait is None or wait.kind in ("input", "idle") or wait.call == STOP_SIGNAL:
            return []
        if named := self._named_by(actor.process, thread):
            return edges_to(named, "read" if len(named) == 1 else "inferred")
        edges = OpenWait(self._actors, actor, thread, wait).edges()
        return [*edges, (self.everyone, "possible")] if wait.kind == "poll" else edges

    def _named_by(self, process: Process, thread: Thread) -> list[Actor]:
        """The owner of its lock, the thread or children that it joins, or a program's thread that cannot write."""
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

    def of_everyone(self) -> list[Edge]:
        return edges_to((actor for process in self._family.processes for actor in self._at_work(process)), "possible")

    def beside(self, process: Process) -> Iterator[Actor]:
        """What else is at work in and below a process, and would be lost if the job were ended."""
        for each in (process, *self._family.descendants(process)):
            if each is process or each.role != "rank":
                yield from (actor for actor in self._at_work(each) if actor.thread and not is_pacing(actor.thread))

    def _at_work(self, process: Process) -> Iterator[Actor]:
        for thread in process.threads if self._actors.is_present(process) else ():
            if process.program:
                counts = thread.tid == process.pid or thread.busy
            else:
                counts = not is_idle(thread) and runs_a_task(thread)
            if counts and not provided_by(thread).only_reports:
                yield self._actors.of_thread(process, thread)
