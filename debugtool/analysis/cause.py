"""Finds where the edges of the wait-for graph end, and chooses the end that explains the most."""

import math
from collections.abc import Iterable
from itertools import chain
from typing import get_args

from debugtool.analysis.collectives import outvoted_in, vote
from debugtool.analysis.job_graph import JobGraph
from debugtool.diagnosis.actors import Absence, Actor, Hub, Node, Outage, OutageKind, is_bare_exit, only_runs_tasks
from debugtool.diagnosis.findings import Dependency, Finding, Shape
from debugtool.diagnosis.places import likeness, own_place_of
from debugtool.knowledge.devices import fault_of
from debugtool.knowledge.errors import ABOUT_RANKS, logged, logged_error
from debugtool.knowledge.family import RANK_ROLES
from debugtool.knowledge.glue import user_frame
from debugtool.knowledge.log_sources import tells_of_broken_device
from debugtool.knowledge.steps import is_handled
from debugtool.knowledge.tasks import rests, waits_for_leaked_lock
from debugtool.knowledge.waits import communicates
from debugtool.model import Host

# Where the edges end in several places, the one that explains most comes first.
_ORDER: tuple[Shape, ...] = (
    "failure",
    "thread_died",
    "logged",
    "left",
    "cycle",
    "outage",
    "stuck",
    "absent",
    "unexplained",
)


def find_cause(graph: JobGraph, roots: list[Actor], hosts: Iterable[Host]) -> Finding | None:
    """Returns the finding at the end of the edges from `roots`, or None if there is no end.

    `roots` are the actors whose failure or standstill is the job's.
    """
    ends = [_finding_at(graph, end) for end in graph.ends(roots)]
    if not ends:
        return None
    needed = {target for node in graph.reach(roots) for target in graph.needs(node)} if ends[1:] else set()
    ends.sort(key=lambda end: _precedence(end, needed))
    finding = ends[0]
    if finding.outage:
        return _with_waiters(graph, finding, roots)
    if finding.shape != "cycle":
        _gather_alike(finding, ends[1:], needed)
    else:
        finding.others = [end.causes[0] for end in ends[1:] if end.shape == "cycle"]
    _add_victims(graph, finding, roots)
    _add_records(graph, finding)
    if finding.shape == "failure":
        finding.ties = _too_close_to_order(finding.causes[0], finding.others, hosts)
        if finding.causes[0].meaning == "mismatch" or finding.disagreement:
            _compare_calls(graph, finding)
    elif finding.shape == "cycle":
        _decide_cycle(finding)
    if graph.actors.peer_was_lost and not _could_lose_a_peer(finding):
        first = next(actor for actor in graph.actors.failures if actor.meaning == "peer")
        return Finding("unexplained", [first])
    return finding


def _with_waiters(graph: JobGraph, finding: Finding, roots: list[Actor]) -> Finding:
    """Returns the finding of an outage, with those that wait for it."""
    starts = [*roots, *graph.actors.failures, *graph.actors.rank_waiters.values()]
    waiters = (node for node in graph.reach(starts) if isinstance(node, Actor) and finding.outage in graph.needs(node))
    finding.causes = sorted(waiters, key=_reading_order)
    _add_victims(graph, finding, roots)
    return finding


def _finding_at(graph: JobGraph, end: list[Node]) -> Finding:
    """Returns the finding for one end of the graph, which is a single node or a cycle."""
    if isinstance(end[0], Outage):
        return Finding("outage", [], outage=end[0])
    if isinstance(end[0], Absence):
        return Finding("absent", [], absences=[end[0]])
    actors = sorted((node for node in end if isinstance(node, Actor)), key=_reading_order)
    has_hub = len(actors) < len(end)
    if not actors:
        return Finding("unexplained", [])
    if all(actor.state == "failed" for actor in actors) and not (has_hub and len(actors) > 1):
        first = min(actors, key=lambda actor: actor.failure.time)
        return Finding("unexplained" if first.meaning in ABOUT_RANKS else "failure", [first])
    if len(actors) > 1 or actors[0] in graph.needs(actors[0]):
        return Finding(
            "cycle", actors, within_cycle=_dependencies_within(graph, end, actors), compared=actors if has_hub else []
        )
    (actor,) = actors
    if actor.state in ("thread_died", "logged", "left"):
        return Finding(actor.state, actors)
    only_waited = actor.thread is None and logged(actor.process, "victim")
    return Finding("unexplained" if only_waited and not graph.sequences.stands_out(actor.process) else "stuck", actors)


def _reading_order(actor: Actor) -> tuple[object, ...]:
    """Returns a sort key that orders actors by rank, host and pid, with main threads first and programs last."""
    process, thread = actor.process, actor.thread
    rank = process.rank if process.rank is not None else process.worker_of
    is_main = thread is None or thread.tid == process.pid
    return process.program is not None, rank or 0, process.host, process.pid, not is_main, (thread and thread.tid) or 0


def _dependencies_within(graph: JobGraph, end: list[Node], actors: list[Actor]) -> list[Dependency]:
    """Returns one edge out of each actor of a cycle, with any hub replaced by an actor behind it."""
    # Two of each hub's targets are enough to have one that is not the waiter itself.
    through = {hub: graph.needs(hub)[:2] for hub in end if isinstance(hub, Hub)}
    within_cycle = []
    for actor in actors:
        target, known = next(edge for edge in graph.edges(actor) if edge[1] != "possible")
        if isinstance(target, Hub):
            target = through[target][-1 if through[target][0] is actor else 0]
        within_cycle.append(Dependency(actor, target if isinstance(target, Actor) else actor, known))
    return within_cycle


def _precedence(end: Finding, needed: set[Node]) -> tuple[object, ...]:
    """Returns a sort key that puts the end which explains the most first. `needed` has the nodes that others need."""
    if end.outage:
        # Without its host or link the job cannot go on, whatever else its ranks wait for. Only a failure goes first.
        place = get_args(OutageKind).index(end.outage.kind)
        return (0, 1, place) if end.outage.kind in ("host", "link") else (1, _ORDER.index(end.shape), place)
    first = end.causes[0] if end.causes else None
    if first is None:
        is_vague = end.absence is None or end.absence.why == "out_of_view"
        return 1 + is_vague, _ORDER.index(end.shape)
    log = logged_error(first.process) if first.state in ("logged", "failed") else None
    if end.shape == "failure":
        # A bare exit tells nothing of its own, so any other end of the same edges goes before it.
        standing = -1 if tells_of_broken_device(log) else 1 if is_bare_exit(first) and first in needed else 0
        return standing, 0, weight_of(first), first.failure.time
    if end.shape == "logged" and log:
        # Programs recover from a want of memory, and from no other fault.
        standing = (
            -1 if tells_of_broken_device(log) else 1 if first in needed or log.fault not in (None, "memory") else 2
        )
        return standing, -1 if standing < 2 else 0, not log.fault, log.time or math.inf, *_reading_order(first)
    thread = first.thread
    is_moving = thread is not None and thread.motion == "moving" and not thread.only_writes
    is_own = thread is not None and user_frame(thread.frames) is not None
    standing = 3 if end.shape == "unexplained" else 1
    is_aside = first not in needed or _rests(first)
    is_leak = first.task is not None and waits_for_leaked_lock(first.process, first.task)
    return standing, _ORDER.index(end.shape), not is_leak, is_aside, is_moving, not is_own, *_reading_order(first)


def _rests(actor: Actor) -> bool:
    return actor.task is not None and rests(actor.task)


def weight_of(actor: Actor) -> int:
    """Returns 0 for a failure that is the job's own, and more for one that may be beside the point."""
    failure, role = actor.failure, actor.process.role
    if role in RANK_ROLES:
        return 0
    if is_bare_exit(actor):
        return 3
    # A test runner exits with the last exception that it caught, and a launcher mostly reports the failures of others.
    return 1 if role in ("main", "launcher") and (failure.handled or role == "launcher") else 0


def _gather_alike(finding: Finding, rest: list[Finding], needed: set[Node]) -> None:
    """Adds the other ends of the same shape to the finding: as causes if they are alike, or else as `others`."""
    same = [end for end in rest if end.shape == finding.shape]
    if not finding.causes:
        why = [absence.why for absence in finding.absences]
        finding.absences += (absence for end in same for absence in end.absences if absence.why in why)
        return
    first, actors = finding.causes[0], [actor for end in same for actor in end.causes]
    if finding.shape == "failure":
        actors = [actor for actor in actors if weight_of(actor) <= weight_of(first) or actor.process.role in RANK_ROLES]
    elif finding.shape == "stuck" and first in needed:
        actors = [actor for actor in actors if actor in needed and (_rests(first) or not _rests(actor))]
    kind = _kind_of(first)
    for actor in actors:
        (finding.causes if _kind_of(actor) == kind else finding.others).append(actor)


def _kind_of(actor: Actor) -> object:
    """Returns a key that is equal for actors that failed in the same way or wait in the same place."""
    if actor.state == "failed":
        return likeness(actor)
    if actor.error:
        return actor.error.type, actor.error.frames[:1]
    if actor.state == "logged":
        return (log := logged_error(actor.process)) and log.fact
    return own_place_of(actor)


def _add_victims(graph: JobGraph, finding: Finding, roots: list[Actor]) -> None:
    """Adds the actors whose edges lead to the finding's causes, and sets `is_read`."""
    actors = graph.actors
    # Ranks that were only waiting when the job failed are victims too.
    waiters = actors.rank_waiters.values()
    ends: list[Node] = [*finding.causes, *finding.absences]
    ends += finding.others if finding.shape in ("stuck", "failure", "logged") else ()
    steps = graph.leading_to(ends, graph.reach([*roots, *actors.failures, *waiters]))
    is_read = dict.fromkeys(ends, True)
    for node, (target, known) in steps.items():
        is_read[node] = is_read[target] and known == "read"
        if isinstance(node, Actor):
            target = steps[target][0] if isinstance(target, Hub) else target
            if not (isinstance(target, Hub | Outage) or only_runs_tasks(node, target)):
                finding.victims.append(Dependency(node, target, known))
    reached = [root for root in roots if root in steps]
    is_root = not set(roots).isdisjoint(finding.causes)
    finding.is_read = all(is_read[root] for root in reached) if reached else is_root
    finding.is_read &= all(dependency.known == "read" for dependency in finding.within_cycle)


def _add_records(graph: JobGraph, finding: Finding) -> None:
    """Adds what the recorded collectives show, where that can be why the causes failed or are stuck."""
    causes, sequences = finding.causes, graph.sequences
    if not causes or not any(each.collectives or each.logs for each in graph.actors.ranks):
        return
    first = causes[0]
    if finding.shape == "failure":
        is_in_a_call = first.meaning == "mismatch" or (communicates(first.thread) and not fault_of(first.process))
        if not is_in_a_call:
            return
    elif finding.shape == "cycle":
        is_in_a_call = all(each.thread is None or communicates(each.thread) for each in causes)
    elif finding.shape in ("stuck", "left", "unexplained"):
        is_in_a_call = finding.shape == "unexplained"
    else:
        return
    processes = {id(each.process): each.process for each in (*causes, *finding.others)}
    for found in sequences.disagreements:
        is_involved = any(id(each) in processes for side in found.sides for each in side.processes)
        if is_involved and (found.is_pending or is_in_a_call):
            finding.disagreement = found
            return
    ends = set(causes)
    nearest = (dependency.waiter.process for dependency in finding.victims if dependency.target in ends)
    finding.message_mismatch = sequences.message_mismatch(chain(processes.values(), nearest))
    on_devices = (each for each in (*causes, *finding.others) if each.thread is None or each.is_on_device)
    finding.unfinished = list(filter(None, (sequences.unfinished.get(id(each.process)) for each in on_devices)))
    finding.unheard = sorted(sequences.unheard) if finding.shape == "unexplained" else []


def _decide_cycle(finding: Finding) -> None:
    """Blames the ranks whose call stands out, if all in the cycle are in calls among ranks and some in a collective."""
    if not all(communicates(actor.thread) for actor in finding.compared):
        finding.compared = []
    # Sends and receives are meant to differ from rank to rank, so a majority of them says nothing.
    elif not all(actor.is_in_a_message for actor in finding.compared) and (result := vote(finding)):
        odd = set(result.odd)
        rest = [Dependency(actor, result.odd[0], "inferred") for actor in finding.causes if actor not in odd]
        finding.shape, finding.vote, finding.causes, finding.within_cycle = "odd", result, result.odd, []
        finding.victims, finding.is_read = rest + finding.victims, False


def _compare_calls(graph: JobGraph, finding: Finding) -> None:
    """Compares all ranks' calls, since the rank that noticed a mismatch is no more at fault than its peers."""
    actors = graph.actors
    ranks = (actors.communicating(process) or actors.representative(process) for process in actors.ranks)
    finding.compared = [actor for actor in ranks if actor.thread or actor.in_flight]
    if finding.disagreement:
        finding.vote = outvoted_in(finding.disagreement, finding.compared)


def _could_lose_a_peer(finding: Finding) -> bool:
    """Returns whether the finding can account for an error about a lost peer.

    A rank that is only late closes no connection.
    """
    if finding.shape == "stuck":
        return finding.causes[0].wait is not None and not communicates(finding.causes[0].thread)
    if finding.shape in ("cycle", "odd"):
        return False
    return finding.absence is None or finding.absence.why != "out_of_view"


def _too_close_to_order(first: Actor, later: list[Actor], hosts: Iterable[Host]) -> list[Actor]:
    """Returns the later failures on other hosts that may have come first, given the errors of the hosts' clocks."""
    errors = {host.name: host.clock_error for host in hosts if host.clock_error is not None}
    own = errors.get(first.process.host, math.inf)
    return [
        actor
        for actor in later
        if actor.process.host != first.process.host
        and abs(actor.failure.time - first.failure.time) <= own + errors.get(actor.process.host, math.inf)
    ]


def is_incidental(actor: Actor) -> bool:
    """Returns whether the failure is a crash of a child or a worker, or one that a script handled.

    Test suites crash children on purpose, so such a crash is only mentioned unless the job's edges lead to it.
    """
    failure = actor.failure
    is_crash = failure.kind == "crash" or bool(failure.throw and failure.signal)
    return is_crash and (actor.process.role in ("child", "worker") or is_handled(actor.process))
