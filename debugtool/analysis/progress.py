"""Whether a job that looks still may be ended. That needs proof: nothing that it waits for can move by itself."""

from functools import cached_property

from debugtool.analysis.edges.ranks import MOST_RANKS
from debugtool.analysis.job_graph import JobGraph
from debugtool.analysis.task_progress import LoopJudge
from debugtool.diagnosis.actors import Absence, Actor, Node, Outage
from debugtool.diagnosis.findings import Progress, ProgressState, Reason
from debugtool.knowledge.devices import HOUSEKEEPING
from debugtool.knowledge.family import RANK_ROLES
from debugtool.knowledge.frameworks.python import CHILD, MUTEX, STOP_SIGNAL
from debugtool.knowledge.glue import in_a_kernel, runs_a_cell, user_frame
from debugtool.knowledge.greenlets import holds_up_hub
from debugtool.knowledge.loops import asks_about_the_job
from debugtool.knowledge.threads import has_had_a_round, is_pacing, needs_of
from debugtool.knowledge.waits import call_behind, communicates, is_idle, sleeps_in_sqlite
from debugtool.model import Run, Thread
from debugtool.model.graph import SURE

# A deadline counts if it lies within this many seconds, or ten times the stall.
_HORIZON = 120.0
PROGRESS_FIRST = ("progress", "undecided", "blocked")
_STATES: dict[Reason, ProgressState] = {"input": "progress", "moving": "progress"}


def assess(graph: JobGraph, run: Run) -> Progress:
    """Returns whether the job is blocked, makes progress or cannot be judged, with the reason and the
    actors that show it.
    """
    actors = graph.actors
    if not actors.principals:
        return Progress("undecided", "nothing_captured")
    roots = list(graph.waiting_roots)
    # A process that has failed and is still there may be on its way out.
    roots += (
        actors.of_thread(root.process, main)
        for root in list(roots)
        if root.state == "failed" and (main := root.process.main_thread)
    )
    awaited = graph.reach(roots)
    services = [process for process in actors.family.processes if process.role in ("server", "scheduler")]
    beside = (node for process in (*actors.principals, *services) for node in graph.local.beside(process))
    needed = set(awaited)
    possible = [target for node in awaited for target, known in graph.edges(node) if known == "possible"]
    starts = [node for node in (*possible, *beside) if node not in needed]
    around = [node for node in graph.reach(starts, possible=True) if not (node in needed or _only_runs_kernel(node))]
    could_help = set(graph.reach(possible, possible=True))
    ranks_wait = any(communicates(root.thread) for root in roots)
    horizon = max(_HORIZON, 10 * (run.stalled or 0))
    loops = LoopJudge(graph, roots, awaited, horizon, ranks_wait)
    judge = _ThreadJudge(graph, horizon, ranks_wait, roots, loops)

    signs = [(node, reason) for node in awaited if (reason := judge.of_awaited(node))]
    # A monitor that is caught between two sleeps passes for the thread at work. Its rounds must not put off the next
    # look for ever.
    movers = [node for node, reason in signs if reason == "moving" and isinstance(node, Actor)]
    edges = (edge for node in (awaited if movers else ()) for edge in graph.edges(node))
    sure = {*roots, *(target for target, known in edges if known in SURE)}
    moving = tuple(node for node in movers if node in sure)
    found = [(_STATES.get(reason, "undecided"), reason, node) for node, reason in signs]
    for node in around:
        if isinstance(node, Actor) and node.state == "unseen":
            found.append(("undecided", "uncaptured", node))
        elif isinstance(node, Actor) and node.thread and (reason := judge.of_bystander(node, node.thread)):
            # Work that nobody waits for is no progress, though it would be lost if the job were ended.
            is_work = (
                reason == "moving" and not (ranks_wait or is_pacing(node.thread)) and user_frame(node.thread.frames)
            )
            found.append(("progress" if is_work else "undecided", reason, node))
        elif isinstance(node, Actor) and node in could_help and judge.waits_for_outside(node):
            found.append(("undecided", "outside", node))
    threads = tuple(node for node in awaited if isinstance(node, Actor) and node.state == "alive")
    working = [node for _, reason, node in found if reason == "moving" and isinstance(node, Actor)]
    working += filter(_goes_through_rounds, threads)
    working += (node for node in around if isinstance(node, Actor) and _is_a_busy_program(node))
    if not found:
        spinner = _unchecked_spinner(threads, run)
        if spinner is None:
            return Progress("blocked", awaited=threads, working=tuple(working))
        found = [("undecided", "spin_unchecked", spinner)]
    state, reason, node = min(found, key=lambda entry: (entry[0] != "progress", entry[1] == "outside"))
    stranded = loops.stranded() if state == "progress" else None
    if stranded and isinstance(node, Actor) and node.process is stranded.process:
        state, reason, node = "undecided", "other_tasks", stranded
    elif state == "undecided" and (server := loops.idle_server()):
        state, reason, node = "progress", "idle", server
    return Progress(state, reason, node if isinstance(node, Actor) else None, threads, moving, tuple(working))


def _only_runs_kernel(node: Node) -> bool:
    """Returns whether the node is one of a notebook kernel's own threads or tasks, while a cell runs.

    While a cell runs, a notebook kernel's own threads and tasks only relay messages, which cannot end its wait.
    """
    if not isinstance(node, Actor) or (main := node.process.main_thread) is None:
        return False
    own = node.task or node.thread
    return own is not None and runs_a_cell(main.frames) and in_a_kernel(own.frames) and not runs_a_cell(own.frames)


def spins(thread: Thread | None) -> bool:
    """Returns whether the thread spins in a call among ranks: in one that never returns, or in a tight loop of them."""
    return thread is not None and communicates(thread) and thread.motion == "spinning"


def _unchecked_spinner(threads: tuple[Actor, ...], run: Run) -> Actor | None:
    """Returns a spinning rank whose call has not been shown never to return."""
    checks = [(actor, actor.thread.spin_check) for actor in threads if actor.thread and spins(actor.thread)]
    if unchecked := [(actor, check) for actor, check in checks if check not in (None, "no_return")]:
        return min(unchecked, key=lambda pair: pair[1] == "not_tried")[0]
    # Only the hang detector checks. Another capture is left in doubt where nothing but spinning ranks speaks for it.
    busy = [actor for actor, check in checks if check is None and actor.thread and actor.thread.busy]
    return busy[0] if run.trigger != "hang" and busy and len(busy) == len(threads) else None


def _is_a_busy_program(actor: Actor) -> bool:
    """Returns whether the actor is a program that uses a processor, which is all that one without a stack can show."""
    return actor.process.program is not None and any(thread.busy for thread in actor.process.threads)


def _goes_through_rounds(actor: Actor) -> bool:
    """Returns whether the thread keeps coming back from a wait that is no mere polling, though always
    on the same line.
    """
    thread, wait, needs = actor.thread, actor.wait, needs_of(actor.thread)
    if actor.task or thread is None or wait is None or thread.motion not in ("spinning", "moving"):
        return False
    if needs.retry_line or needs.polls_with_limit or needs.timed or ((call := call_behind(thread)) and call.retries):
        return False
    if sleeps_in_sqlite(thread):
        return False
    if wait.kind == "sleep":
        python = next((frame for frame in thread.frames if frame.kind == "python"), None)
        return python is not None and python.user and not needs.outside and thread.sleep_left is not None
    # What else would wake it is its time-out, and a long one has not run out since the last sample.
    is_untimed = thread.sleep_left is None or (wait.kind == "io" and thread.sleep_left > (thread.still or 0))
    return wait.kind in ("io", "queue", "lock", "join") and is_untimed and not actor.process.event_loops


def least_blocked(jobs: list[Progress]) -> Progress:
    """Returns the progress of the least blocked job, since a command may be ended only if all of its jobs may."""
    first = min(jobs, key=lambda job: (PROGRESS_FIRST.index(job.state), job.calls_for_report, _is_nearly_proven(job)))
    awaited = tuple(actor for job in jobs for actor in job.awaited)
    moving = tuple(actor for job in jobs for actor in job.moving)
    return first._replace(awaited=awaited, moving=moving, working=tuple(actor for job in jobs for actor in job.working))


def _is_nearly_proven(job: Progress) -> bool:
    return job.reason == "spin_unchecked"


class _ThreadJudge:
    """Gives the reason why a node may yet move, or None."""

    def __init__(self, graph: JobGraph, horizon: float, ranks_wait: bool, roots: list[Actor], loops: LoopJudge) -> None:
        self._graph, self._horizon, self._ranks_wait, self._loops = graph, horizon, ranks_wait, loops
        self._roots, self._root_threads = roots, {id(root.thread) for root in roots}

    def of_awaited(self, node: Node) -> Reason | None:
        """Returns why a node that the job waits for may yet move, or None."""
        if isinstance(node, Absence):
            return "out_of_view" if node.why == "out_of_view" and not self._graph.outages.has_lost(node.ranks) else None
        if not isinstance(node, Actor) or node.state not in ("alive", "unseen"):
            return None
        if self._loops.judges(node):
            return self._loops.reason_for(node, is_awaited=True)
        thread, is_end = node.thread, all(isinstance(each, Outage) for each in self._graph.needs(node))
        if thread is None or not (thread.frames or node.process.program):
            return "uncaptured"
        if thread.wait and thread.wait.kind == "input":
            return "input"
        if node.process.program and any(each.busy or each.motion == "moving" for each in node.process.threads):
            return "moving"
        reason = self._by_itself(thread, is_end, is_deadlocked=node in self._deadlocked)
        # A time-out on another's lock says less than who holds it. SQLite, for one, always has a time-out.
        outside = needs_of(thread).outside
        # A library that wakes only to poll again never gives the hub a turn.
        if reason == "deadline" and thread.motion == "spinning" and _polls_in_greenlet(thread):
            return "hub"
        if reason and not (reason == "deadline" and outside and outside.through == "lock"):
            return reason
        if is_end and (node.process.program or (thread.wait and thread.wait.call == CHILD)):
            return "program"
        if communicates(thread) and node.process.spans_hosts and self._waits_past_the_view:
            return "out_of_view"
        if node.is_on_device and self._graph.ranks.may_be_computing(node):
            return "kernel"
        return self._serves(thread) or ("outside" if reason or self.waits_for_outside(node) else None)

    def waits_for_outside(self, actor: Actor) -> bool:
        """Returns whether something that is no part of the job, and that dbgrun cannot judge, can end
        the actor's wait.
        """
        thread, wait, needs = actor.thread, actor.wait, needs_of(actor.thread)
        if actor.state != "alive" or thread is None or self._loops.judges(actor):
            return False
        # A process that is no rank may be the client of another job's store.
        is_among_ranks = communicates(thread) and (actor.process.role in RANK_ROLES or not needs.outside)
        if is_among_ranks or (wait and (wait.call == HOUSEKEEPING or wait.kind == "gil")):
            return False
        find, host = self._graph.actors.family.find, actor.process.host
        if self._graph.outages.waits_within_broken_job(actor):
            return False
        if any(isinstance(each, Outage) and each.kind == "mount" for each in self._graph.needs(actor)):
            return True
        if needs.outside:
            # Each task of a job sees only its own processes, and their merged run has the others too.
            return not (needs.outside.pid and find(host, needs.outside.pid))
        if thread.lock_holder:
            return find(host, thread.lock_holder) is None
        if needs.polls_with is not None:
            return not self._is_followed(actor)
        return needs.polls_files and not self._expects_file_from_the_job(actor)

    def _expects_file_from_the_job(self, actor: Actor) -> bool:
        """Returns whether the job shows that one of its own should have written the file that the actor polls for.

        Otherwise it may be an evaluator that waits for the checkpoints of another job.
        """
        is_any_rank_gone = any(rank.ended for rank in self._graph.actors.ranks)
        return self._ranks_wait or is_any_rank_gone or any(known != "possible" for _, known in self._graph.edges(actor))

    def _is_followed(self, actor: Actor) -> bool:
        """Returns whether the graph knows whom the actor waits for.

        A guess counts only if its target is no live actor. Nor does it count for a loop of the user's around a call
        such as `trainer.step()`, which may be the job's work and need nothing of whoever died.
        """
        frames, call = actor.thread.frames if actor.thread else (), needs_of(actor.thread).polls_with or ""
        is_own_loop = next((frame.user for frame in frames if frame.kind == "python"), False)
        may_guess = asks_about_the_job(call) or not is_own_loop
        return any(
            known in SURE or (known == "guessed" and may_guess and not (isinstance(to, Actor) and to.state == "alive"))
            for to, known in self._graph.edges(actor)
        )

    @cached_property
    def _deadlocked(self) -> set[Node]:
        """The threads that wait for a lock which they hold themselves, or for each other's locks."""
        cycles = (end for end in self._graph.ends(self._roots) if self._graph.needs(end[0]))
        locking = (end for end in cycles if all(isinstance(node, Actor) and _waits_for_lock(node) for node in end))
        return {node for end in locking for node in end}

    @cached_property
    def _waits_past_the_view(self) -> bool:
        """Whether every rank here waits for others, and some of those were not captured."""
        actors = self._graph.actors
        size = max(rank.world_size or 0 for rank in actors.principals)
        unseen = set(range(min(size, MOST_RANKS))).difference(rank.rank for rank in actors.ranks)
        is_partial = bool(unseen) and not self._graph.outages.has_lost(list(unseen))
        return is_partial and all(map(actors.communicating, actors.principals))

    def of_bystander(self, actor: Actor, thread: Thread) -> Reason | None:
        """Returns why a thread that the job does not wait for may yet move, or None."""
        if actor.state != "alive" or (thread.wait and thread.wait.call == HOUSEKEEPING):
            return None
        if self._loops.judges(actor):
            return self._loops.reason_for(actor, is_awaited=False)
        return self._by_itself(thread, is_end=True) or self._serves(thread)

    def _serves(self, thread: Thread) -> Reason | None:
        # Ranks that wait for a server show that it should have been served by now.
        return "serving" if needs_of(thread).listens and not self._ranks_wait else None

    def _by_itself(self, thread: Thread, is_end: bool, is_deadlocked: bool = False) -> Reason | None:
        """Returns why the thread may move without help, or None. `is_end` says that it waits for no other actor."""
        wait = thread.wait
        if thread.motion == "moving":
            # Writing and sleeping may be all that a program is for, unless others wait for it meanwhile.
            is_awaited = self._ranks_wait or id(thread) not in self._root_threads
            sleeps = wait is not None and (wait.kind == "poll" or (wait.kind == "sleep" and is_awaited))
            if not (thread.only_writes and (sleeps or (needs_of(thread).retry_line))):
                return "moving"
            if is_end:
                return "logging"
        if wait is None:
            return "computing" if thread.busy or (thread.motion != "stuck" and thread.frames) else None
        # A collective's time-out can end only in an error.
        if communicates(thread) or wait.kind == "gil":
            return None
        if needs_of(thread).timed:
            # On a lock, that stands for a handler for SIGALRM. No signal interrupts the wait for a mutex, and one that
            # interrupts a deadlock can only turn it into an error.
            is_beyond_help = is_deadlocked or (wait.call == MUTEX and thread.blocked_by)
            return None if is_beyond_help and (thread.sleep_left or self._horizon) >= self._horizon else "deadline"
        call = call_behind(thread)
        if call and call.retries:
            return None  # it wakes only to look
        if wait.kind == "poll":
            # A round that is still under way may be the last.
            return (
                "deadline"
                if not has_had_a_round(thread) and (thread.sleep_left or self._horizon) < self._horizon
                else None
            )
        if wait.call == STOP_SIGNAL:
            return "stopped"
        if thread.busy and not is_idle(thread):
            return "computing"
        if wait.kind == "sleep" and any("importlib._bootstrap" in (frame.file or "") for frame in thread.frames):
            return "importing"
        # Whoever gives a request to the outside a time-out has chosen how long it may take.
        needs = needs_of(thread)
        horizon = (
            float("inf") if wait.kind == "io" and is_end and needs.channel and not needs.processes else self._horizon
        )
        ends_soon = thread.sleep_left is not None and thread.sleep_left < horizon
        return "deadline" if ends_soon or thread.motion == "spinning" else None


def _polls_in_greenlet(thread: Thread) -> bool:
    return thread.wait is not None and thread.wait.kind != "sleep" and holds_up_hub(thread)


def _waits_for_lock(actor: Actor) -> bool:
    """Returns whether the actor waits for a lock that has an owner, unlike an event."""
    thread, wait = actor.thread, actor.wait
    has_owner = thread is not None and bool(thread.blocked_by or thread.lock_holder or needs_of(thread).subject)
    return has_owner and wait is not None and wait.kind in ("lock", "gil")
