"""Whether an event loop and its tasks may yet move by themselves. `progress.py` judges all other actors."""

from functools import cached_property

from debugtool.analysis.edges.tasks import is_dead_end
from debugtool.analysis.job_graph import JobGraph
from debugtool.diagnosis.actors import Actor, Node
from debugtool.diagnosis.findings import Reason
from debugtool.knowledge.frameworks.asyncio import CONNECTIONS, SUBPROCESS
from debugtool.knowledge.frameworks.python import PROMPT
from debugtool.knowledge.tasks import (
    call_of,
    is_heartbeat_task,
    is_in_its_loop,
    is_parked,
    is_request,
    loop_on,
    needs_of_task,
    receives,
    rests,
    tasks_on,
    thread_of,
    waits_for_ever,
)
from debugtool.knowledge.threads import needs_of
from debugtool.model import EventLoop, Task, Thread
from debugtool.model.graph import SURE


class LoopJudge:
    """Judges loops and tasks.

    `awaited` is all that the roots lead to, and a deadline counts within `horizon` seconds.
    """

    def __init__(
        self, graph: JobGraph, roots: list[Actor], awaited: list[Node], horizon: float, ranks_wait: bool
    ) -> None:
        self._graph, self._roots, self._horizon, self._ranks_wait = graph, roots, horizon, ranks_wait
        self._awaited = [node for node in awaited if isinstance(node, Actor)]

    def judges(self, actor: Actor) -> bool:
        """Returns whether the actor is a task, or a thread that waits for the events of a loop whose
        tasks are known.
        """
        thread = actor.thread
        if actor.task or thread is None or not actor.process.event_loops:
            return actor.task is not None
        return is_in_its_loop(thread) and loop_on(actor.process, thread.tid) is not None

    def reason_for(self, actor: Actor, *, is_awaited: bool) -> Reason | None:
        """Returns why the task or loop may yet move, or None."""
        if actor.task:
            runner = thread_of(actor.process, actor.task)
            # Where its loop is held up, nothing that it waits for can move it.
            return self._of_task(actor, actor.task, runner, is_awaited) if runner and is_in_its_loop(runner) else None
        loop = actor.thread and loop_on(actor.process, actor.thread.tid)
        assert actor.thread and loop
        return self._of_loop(actor.thread, loop, tasks_on(actor.process, loop.tid))

    def _of_loop(self, thread: Thread, loop: EventLoop, tasks: list[Task]) -> Reason | None:
        # Tasks that sleep in rounds explain its wakings and its log lines, and each is judged for itself.
        is_paced = any(task.sleep_left is not None and task.sleep_left < self._horizon for task in tasks)
        if thread.motion == "moving" and not (thread.only_writes and is_paced):
            return "moving"
        if thread.busy:
            return "computing"
        if self._is_open(thread, loop, tasks):
            return "serving"
        if loop.is_partial or needs_of(thread).timed:
            return "uncaptured" if loop.is_partial else "deadline"
        if loop.next_callback is not None and loop.next_callback < self._horizon:
            return "deadline"
        if thread.motion not in ("spinning", "moving"):
            return None
        # Samples cannot tell whether it was woken by a heartbeat's timer, or by a trickle of data.
        awaited = (actor.task for actor in self._awaited if actor.task and actor.task.tid == loop.tid)
        awaits_data = any(task.through_library or needs_of_task(task).channel for task in awaited)
        return "deadline" if not is_paced or (awaits_data and not self._is_broken) else None

    def _is_open(self, thread: Thread, loop: EventLoop, tasks: list[Task]) -> bool:
        """Returns whether the loop may only be waiting for something from outside the job, such as a request."""
        if self._ranks_wait:
            return False
        if needs_of(thread).listens:
            return not self._has_stranded_client
        is_stoppable = loop.handles_signals and any(is_parked(task) for task in tasks if task.is_main)
        is_passive = all(rests(task) or task.through_library for task in self._final_tasks)
        return (loop.watches_outside or is_stoppable or (loop.listens and is_passive)) and not self._is_broken

    def _of_task(self, actor: Actor, task: Task, runner: Thread, is_awaited: bool) -> Reason | None:
        is_end = is_awaited and not self._graph.needs(actor)
        if is_heartbeat_task(task):
            # It may be all that the program is for.
            is_the_aim = any(map(waits_for_ever, self._final_tasks)) and not self._is_broken
            return "deadline" if is_awaited or is_the_aim else None
        if task.awaits and task.awaits.kind == "poll" and not task.is_moving:
            if is_end and self._polls_outside(task):
                return "outside"
            return "logging" if is_end and runner.only_writes and not self._has_heartbeat(actor) else None
        if task.state != "waiting":
            return "moving" if is_awaited and runner.motion == "moving" else "deadline"
        if call_of(task) == PROMPT:
            return "input" if is_awaited else "serving"
        if is_awaited and (task.is_moving or (runner.motion == "moving" and is_end and task.sleep_left is not None)):
            return "moving"
        if call_of(task) == CONNECTIONS or receives(task):
            is_excused = self._ranks_wait or self._has_stranded_client or (self._is_broken and not is_end)
            if not is_excused:
                return "serving"
        needs = needs_of_task(task)
        # Whoever gives a request to the outside a time-out has chosen how long it may take.
        horizon = float("inf") if is_end and (needs.channel or task.through_library) else self._horizon
        if needs.timed or task.is_moving or (task.sleep_left is not None and task.sleep_left < horizon):
            return "deadline"
        if task.sleep_left is not None and task.in_rounds and not is_awaited and not self._is_broken:
            return "deadline"  # a daily job, say
        if needs.outside and is_awaited and not self._is_broken:
            return "outside"
        return "program" if is_end and call_of(task) == SUBPROCESS else None

    def _polls_outside(self, task: Task) -> bool:
        """Returns whether what the task polls for may come from outside the job."""
        needs = needs_of_task(task)
        return needs.polls_with is not None or (needs.polls_files and not self._ranks_wait)

    def _has_heartbeat(self, actor: Actor) -> bool:
        return any(map(is_heartbeat_task, actor.process.tasks))

    @cached_property
    def _ends(self) -> list[list[Actor]]:
        ends = ([node for node in end if isinstance(node, Actor)] for end in self._graph.ends(self._roots))
        return list(filter(None, ends))

    @cached_property
    def _final_tasks(self) -> list[Task]:
        return [actor.task for end in self._ends for actor in end if actor.task]

    @cached_property
    def _dead_ends(self) -> list[Actor]:
        """The actors at which the job's waits end for good. A death that the waits only may lead to is left out."""
        waiters = (actor for actor in self._awaited if actor.task or not self.judges(actor))
        sure = {target for actor in waiters for target, known in self._graph.edges(actor) if known in SURE}
        ends = (end for end in self._ends if end[0].state == "failed" or is_dead_end(end, self._graph.needs(end[0])))
        return [actor for end in ends for actor in end if actor.state == "alive" or actor in sure]

    @cached_property
    def _needed(self) -> list[Actor]:
        """What the job needs to go on, which leaves out the requests that a server has taken."""
        found = list(self._roots)
        seen = set(found)
        for actor in found:
            targets = [target for target in self._graph.needs(actor) if isinstance(target, Actor)]
            is_loop = self.judges(actor) and not actor.task
            main = [each for each in targets if is_loop and each.task and each.task.is_main]
            found += (fresh := [each for each in main or targets if each not in seen])
            seen.update(fresh)
        return found

    @cached_property
    def _is_broken(self) -> bool:
        return not set(self._dead_ends).isdisjoint(self._needed) or self._has_stranded_client

    @cached_property
    def _has_stranded_client(self) -> bool:
        """Whether the job waits for a reply from one of its own servers, and that wait leads to a dead end."""
        clients = (actor for actor in self._needed if _awaits_a_reply(actor, self))
        return not set(self._dead_ends).isdisjoint(self._graph.reach(clients))

    def stranded(self) -> Actor | None:
        """Returns a task that can never go on, however busy the others are."""
        dead_ends = {actor for actor in self._dead_ends if actor.task}
        steps = self._graph.leading_to(dead_ends, self._awaited) if dead_ends else {}
        tasks = (each for each in (*dead_ends, *steps) if isinstance(each, Actor) and each.task and each.thread)
        return next((each for each in tasks if each.thread and each.thread.motion == "stuck"), None)

    def idle_server(self) -> Actor | None:
        """Returns the server at which all the job's waits end, if it is open to requests and has none."""
        ends = [actor for end in self._ends for actor in end]
        if self._ranks_wait or self._dead_ends or not all(map(self._rests, ends)):
            return None
        others = (actor for actor in self._awaited if not self.judges(actor))
        only_supervise = all(actor.wait and actor.wait.kind in ("join", "sleep", "poll") for actor in others)
        has_no_request = not any(each.task and is_request(each.task) for each in self._awaited)
        return next(filter(_serves, ends), None) if only_supervise and has_no_request else None

    def _rests(self, actor: Actor) -> bool:
        task = actor.task
        if task is None:
            return self.judges(actor)
        return rests(task) or (task.through_library and needs_of(thread_of(actor.process, task)).listens)


def _serves(actor: Actor) -> bool:
    """Returns whether the actor is a server.

    A client that waits for the rest of a reply looks like a subscriber, so only a server is taken to be idle.
    """
    task, process, tid = actor.task, actor.process, actor.thread.tid if actor.thread else None
    if needs_of(thread_of(process, task) if task else actor.thread).listens or (task and call_of(task) == CONNECTIONS):
        return True
    loop = loop_on(process, tid)
    if loop and loop.watches_outside and (task is None or waits_for_ever(task)):
        return True
    return bool(loop and loop.listens and task and receives(task))


def _awaits_a_reply(actor: Actor, judge: LoopJudge) -> bool:
    needs, thread = needs_of(actor.thread), actor.thread
    if thread is None or needs.channel != "reads" or not needs.processes or needs.listens:
        return False
    if actor.task:
        return not actor.task.in_rounds
    return not judge.judges(actor) and (thread.syscall_file or "").startswith("socket")
