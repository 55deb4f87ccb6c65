"""The sentences of a verdict that says who waits for whom."""

from collections.abc import Hashable, Sequence
from typing import NamedTuple

from debugtool.diagnosis.actors import Absence, Actor, only_runs_tasks
from debugtool.diagnosis.disagreement import Disagreement
from debugtool.diagnosis.findings import Dependency, Finding, is_network_fault
from debugtool.diagnosis.phrases import (
    actor_label,
    doing,
    framework_site,
    is_in_a_call,
    own_site,
    queued_place,
    shapes,
    verb,
    wait_site,
    waiting,
)
from debugtool.diagnosis.places import are_in_several_groups, by_step, own_place_of, place_of
from debugtool.knowledge.errors import logged, logged_error, time_ended_by_launcher
from debugtool.knowledge.family import grouped, ranks_of
from debugtool.knowledge.frameworks.python import CHILD
from debugtool.knowledge.glue import user_lines
from debugtool.knowledge.log_meanings import clause
from debugtool.knowledge.log_sources import logs_with_role, source_of
from debugtool.knowledge.threads import has_dropped_an_item, needs_of
from debugtool.knowledge.waits import communicates
from debugtool.knowledge.words import duration, headline, process_label, ranks_label, ranks_phrase
from debugtool.report.failure_text import describe_failure, raised
from debugtool.report.verdict_devices import all_on_devices, blocking_sentence
from debugtool.report.verdict_outages import outage_sentences
from debugtool.report.verdict_tasks import blocked_loops, death_sentences, task_link
from debugtool.report.wording import Opening

FLIGHT_RECORDER = "Flight Recorder"
_MOST_GROUPS = 4
_MOST_DEPENDENCIES = 6
# A shorter wait is not worth telling.
_NOTABLE_WAIT = 1.0


class RecordLine(NamedTuple):
    """What is on record of the collectives of a group of ranks."""

    # Flight Recorder, or the log of a watchdog.
    source: str
    text: str


def wait_sentences(finding: Finding, *, is_over: bool, is_explained: bool = False) -> list[str]:
    """Returns the cause, and then its victims from the nearest on.

    `is_over`: the waits have ended in errors since. `is_explained`: an explanation follows, which may name a rank.
    """
    if finding.outage:
        outage = outage_sentences(finding.outage, finding.causes, is_over=is_over)
        return [*outage, *victim_sentences(finding, is_over=is_over)]
    if absence := finding.absence:
        return [*_absent(absence, finding), *victim_sentences(finding, is_over=is_over)]
    if finding.shape == "unexplained":
        return _unexplained(finding)
    if finding.shape == "odd":
        return _odd(finding, is_over)
    if finding.shape == "cycle":
        return [*_cycle(finding, is_over, is_explained), *victim_sentences(finding, is_over=is_over)]
    causes, first = finding.causes, finding.causes[0]
    if finding.shape == "failure":
        opening, *where = describe_failure(first.process, first.failure)
        sentences = [f"the job waits for {actor_label(causes)}, which died before that: {opening}", *where[:1]]
    elif first.task and first.error:
        sentences = death_sentences(causes)
    elif first.error and has_dropped_an_item(first.error):
        sentences = [
            f"{actor_label(causes)} could not send an item, which its queue then dropped: {raised(first.error)}"
        ]
    elif first.error:
        sentences = [
            f"a thread of {actor_label(causes)} died earlier of {raised(first.error)}{own_site(first.error.frames)}"
        ]
    elif finding.shape == "logged":
        sentences = logged_sentences(causes, is_first=bool(finding.others))
        if is_network_fault(finding) and (log := logged_error(first.process)):
            sentences[0] = f"{clause(log)}, noticed by {actor_label(causes)}"
        sentences += [f"{actor_label(finding.others)} also logged an error"] if finding.others else []
    elif finding.shape == "left":
        have = "had" if is_over else verb(causes, "has", "have")
        has_ended = first.process.ended is not None and first.process.failure is None
        left = f"left, with status {first.process.status or 0}" if has_ended else "called destroy_process_group"
        sentences = [f"{actor_label(causes)} {have} already {left}"]
        if is_over and (
            ended := [
                dependency.waiter for dependency in finding.victims if time_ended_by_launcher(dependency.waiter.process)
            ]
        ):
            sentences.append(
                f"the launcher then ended {actor_label(ended)}, as MPI's do when a rank leaves unannounced"
            )
            return sentences + whereabouts(ended, is_over=True)
    else:
        sentences = _stuck(finding, is_over)
    return sentences + victim_sentences(finding, is_over=is_over)


def state_sentences(finding: Finding, *, is_over: bool) -> list[str]:
    """Returns where a job is that is not taken to have hung."""
    if finding.compared:
        return whereabouts(finding.compared, is_over=is_over)  # ranks that move are captured at different steps
    if finding.shape != "stuck":
        return wait_sentences(finding, is_over=is_over)
    groups = [finding.causes, *grouped(finding.others, own_place_of)][:_MOST_GROUPS]
    return [*(_state(group, is_over=is_over) for group in groups), *victim_sentences(finding, is_over=is_over)]


def whereabouts(actors: list[Actor], *, is_over: bool) -> list[str]:
    """Returns where the actors are, without a word on who waits for whom."""
    return [_state(group, is_over) for group in grouped(actors, own_place_of)[:_MOST_GROUPS]]


def mismatch_sentence(disagreement: Disagreement) -> str:
    return f"the ranks' calls do not match in {disagreement.name}"


def compared_calls(finding: Finding, actors: list[Actor], *, is_over: bool, first: Actor | None = None) -> list[str]:
    """Returns the calls that the ranks are in.

    A rank's record is left out if the rank is past the disagreement, since its call would be taken for the mismatched
    one.
    """
    found = finding.disagreement
    if found and found.is_one_call and not found.is_pending_for_all:
        return []
    is_misleading = found is not None and (found.interleaved is not None or not found.is_pending_for_all)
    return call_sentences(actors, is_over=is_over, first=first, with_records=not is_misleading)


def _state(group: list[Actor], is_over: bool, subject: str | None = None) -> str:
    are = verb(_members(group), *(("was", "were") if is_over else ("is", "are")))
    return f"{subject or actor_label(group)} {are} {doing(group[0])}"


def _members(actors: list[Actor]) -> range:
    """Returns a range as long as the number of threads and tasks, since one actor stands for all tasks in one place."""
    return range(sum(actor.task.count if actor.task else 1 for actor in actors))


def _stuck(finding: Finding, is_over: bool) -> list[str]:
    causes, first = finding.causes, finding.causes[0]
    sentences = [_state(causes, is_over)]
    ranks = ranks_of(actor.process for actor in (*causes, *finding.others))
    if ranks and any(
        communicates(dependency.waiter.thread) or dependency.waiter.state == "unseen" for dependency in finding.victims
    ):
        holds = "held" if is_over else verb(ranks, "holds", "hold")
        if first.thread is None or (communicates(first.thread) and not first.waits_for_own_kernel):
            told = (f"by NCCL's status, {clause(log)}" for log in logs_with_role(first.process, "status"))
            label = ranks_phrase(ranks) if first.process.device is None else actor_label([*causes, *finding.others])
            return [f"{label} held up the job: {next(told, 'the logged waits end there')}"]
        pronoun = verb(ranks, "it", "they") if actor_label(causes) == ranks_phrase(ranks) else None
        sentences = [f"{ranks_phrase(ranks)} {holds} up the job: {_state(causes, is_over, pronoun)}"]
    if first.thread and first.thread.lock_holder:
        holder = first.thread.lock_holder
        sentences.append(
            f"{_file_lock(first)} was taken by {'its own process' if holder == first.process.pid else f'pid {holder}'}"
        )
    return sentences + [_state(group, is_over) for group in grouped(finding.others, own_place_of)[: _MOST_GROUPS - 1]]


def outside_wait(actor: Actor) -> str:
    """Returns what follows the name of an actor whose wait leads out of the job."""
    needs, thread = needs_of(actor.thread), actor.thread
    outside = needs.outside
    if outside is None and needs.polls_with:
        polled = f"`{needs.polls_with}`" if needs.polls_a_value else f"with {needs.polls_with}()"
        return f"polls {polled}, whose answer may come from outside the job"
    if outside is None and needs.polls_files:
        return "polls for a file, which a process outside the job may yet write"
    if outside and outside.through == "file":
        return "waits for a file, a device or a named pipe, and whatever is behind that may only be slow"
    who = f"{outside.name} (pid {outside.pid})" if outside and outside.pid else None
    if outside is None or outside.through == "lock":
        holds = f"{who}, outside the job, holds" if who else "a process outside the job may hold"
        return f"waits for {_file_lock(actor)}, which {holds} and may yet release"
    if outside.through == "signal":
        return "waits for a signal, which a process outside the job may yet send"
    if outside.through == "process":
        return f"waits for {who or 'a process'}, outside the job, to end"
    if outside.through == "memory":
        if who is None:
            return "waits on shared memory, a semaphore or a message queue, which a process outside the job may yet use"
        return f"shares memory with {who}, outside the job, which may yet end the wait"
    if outside.through == "terminal":
        return "waits for a terminal, which may have been paused or have nothing typed in it"
    if outside.through == "pipe":
        writes = needs.channel == "writes" or (thread is not None and (thread.syscall or "").startswith("write"))
        return f"waits for {who or 'a process'}, outside the job, to {'read from' if writes else 'write to'} a pipe"
    peer = " at ".join(filter(None, [who, outside.address])) or "a peer"
    return f"{'waits' if needs.channel else 'may be waiting'} for {peer}, outside the job, which may only be slow"


def _file_lock(actor: Actor) -> str:
    thread = actor.thread
    file = thread and (thread.syscall_file or needs_of(thread).subject)
    return f"the lock on {file or 'that file'}"


def _absent(absence: Absence, finding: Finding) -> list[str]:
    label, waiters = ranks_phrase(absence.ranks), [dependency.waiter.process for dependency in finding.victims]
    size = max((process.world_size or 0 for process in waiters), default=0)
    if absence.why == "not_launched":
        launched = max((process.launched_size or 0 for process in waiters), default=0)
        return [f"{label} never started: the program asks for {size} ranks, and the launcher started {launched}"]
    if absence.why == "misnumbered":
        return [f"no process joined as {label} of {size}"]
    if absence.why == "not_joined":
        return [f"{label} of {size} never started, or left before joining"]
    if absence.why == "gone":
        return [f"{label} of {size} {verb(absence.ranks, 'is', 'are')} not running any more"]
    if absence.why == "no_log":
        return [f"{label} held up the job: the logged waits end there", f"there is no log of {label} here"]
    if not any(process.threads for process in waiters):
        return [f"the waits lead to {label}, of which there is no log here"]
    return [f"every captured rank is waiting, so the cause is probably among {label}, which dbgrun did not see"]


def unexplained_failure(finding: Finding) -> tuple[Opening, list[str]] | None:
    """Returns the sentences on a failure that only followed from something unseen, or None for any other finding."""
    first = finding.causes[0] if finding.shape == "unexplained" and finding.causes else None
    if first is None or first.state != "failed" or finding.outage or finding.absence or finding.disagreement:
        return None
    what, *where = describe_failure(first.process, first.failure)
    consequence = "that is only a consequence, and its cause was not seen"
    return Opening(f"failed: {what}", failed=actor_label(finding.causes)), [*where, consequence]


def _unexplained(finding: Finding) -> list[str]:
    if finding.disagreement:
        return [mismatch_sentence(finding.disagreement), *victim_sentences(finding, is_over=True)]
    if failure := unexplained_failure(finding):
        opening, details = failure
        return [opening.sentence(), *details]
    if finding.victims:
        dead_end = f"the waits lead to {actor_label(finding.causes)}, where the logs show only more waiting"
        return [dead_end, *victim_sentences(finding, is_over=True)]
    groups = grouped([*finding.causes, *finding.others], lambda actor: logged(actor.process, "victim")[0].fact)
    said = (f"{actor_label(group)}: {clause(logged(group[0].process, 'victim')[0])}" for group in groups[:_MOST_GROUPS])
    return ["the logs show only ranks that waited or were stopped, and not for whom", *said]


def logged_sentences(actors: list[Actor], *, is_first: bool = False) -> list[str]:
    log = logged_error(actors[0].process)
    assert log
    quote = [headline(line) for line in log.lines[:1]]
    source = source_of(log)
    is_quoted = source.is_quoted or log.fault not in (None, "assert")
    failed = f"failed{' first' if is_first and log.time else ''}, by the logs: {clause(log)}"
    return [f"{actor_label(actors)} {source.says or failed}", *(quote if is_quoted else ())]


def _odd(finding: Finding, is_over: bool) -> list[str]:
    assert finding.vote
    odd, rest = finding.causes, len(finding.compared) - len(finding.causes)
    are = verb(odd, *(("was", "were") if is_over else ("is", "are")))
    opening = {
        "at_exit": f"stopped working early, and {are} stuck at exit",
        "handling": f"{are} in a different call because of an exception",
        "behind": f"{are} behind the other ranks in the sequence of collectives",
        "outvoted": f"{are} in a different call from the other {rest} ranks",
    }[finding.vote.by]
    if finding.vote.by == "outvoted" and (found := finding.disagreement) and not found.is_pending_for_all:
        opening = f"did not make the same call as the other ranks in {found.name}"
    compared = set(finding.compared)
    outside = [dependency for dependency in finding.victims if dependency.waiter not in compared]
    return [
        f"{actor_label(odd)} {opening}",
        *compared_calls(finding, finding.compared, is_over=is_over, first=odd[0]),
        *_dependency_sentences(outside, odd, is_over),
    ]


def _cycle(finding: Finding, is_over: bool, is_explained: bool) -> list[str]:
    actors, wait = finding.causes, "waited" if is_over else "wait"
    if all(actor.thread is None for actor in actors):
        label = "the ranks" if actors[0].process.device is None else actor_label(actors)
        return [
            f"{label} waited for each other, so none can be singled out",
            *_dependency_sentences(finding.within_cycle, [], True),
        ]
    if finding.is_among_all_ranks:
        found = finding.disagreement
        is_told_apart = len({actor.call for actor in actors}) > 1 and found and found.is_pending_for_all
        opening = (
            mismatch_sentence(found) if found and not is_told_apart else _among_all_ranks(actors, wait, is_explained)
        )
        return [opening, *compared_calls(finding, actors, is_over=is_over)]
    processes = {id(actor.process): actor.process for actor in actors}
    dependencies = [
        dependency for dependency in finding.within_cycle if not only_runs_tasks(dependency.waiter, dependency.target)
    ]
    if any(actor.task for actor in actors):
        actors = [dependency.waiter for dependency in dependencies]
    if len(_members(actors)) == 1:
        opening = f"deadlock: {actor_label(actors)} {'waited' if is_over else 'waits'} for itself"
    elif any(actor.task for actor in actors):
        opening = f"deadlock: {actor_label(actors)} {wait} for each other"
    elif len(processes) == 1:
        kind = "GIL deadlock" if any(actor.wait and actor.wait.kind == "gil" for actor in actors) else "deadlock"
        opening = f"{kind}: {len(actors)} threads of {process_label(actors[0].process)} {wait} for each other"
    elif finding.disagreement:
        opening = mismatch_sentence(finding.disagreement)
    else:
        opening = f"deadlock: {actor_label(actors)} {wait} for each other"
    others = [f"there is another deadlock, of {actor_label(finding.others)}"] if finding.others else []
    return [opening, *_dependency_sentences(dependencies, [], is_over, within=len(processes) == 1), *others]


def _among_all_ranks(actors: list[Actor], wait: str, is_explained: bool) -> str:
    if len(by_step(actors)) == 1 and any(actor.is_on_device for actor in actors):
        return all_on_devices(actors, wait)
    if len(by_step(actors)) == 1:
        return f"all ranks {wait} in the same call" + ("" if is_explained else ", so none can be singled out")
    kinds = {actor.wait.kind for actor in actors if actor.wait}
    is_crossed = are_in_several_groups(actors)
    if is_crossed or all(actor.is_in_a_message for actor in actors) or len({actor.call for actor in actors}) == 1:
        through = " through different process groups" if is_crossed else ""
        return f"the ranks {wait} for each other{through}: a deadlock" + (
            "" if is_explained else " with no single culprit"
        )
    calls = "collectives" if kinds <= {"collective", "device"} else "calls"
    return f"the ranks {wait} in different {calls}" + ("" if is_explained else ", and no majority tells which is wrong")


def _waits(actors: Sequence[object], is_over: bool) -> str:
    return verb(actors, *(("was waiting", "were waiting") if is_over else ("waits", "wait")))


def call_sentences(
    actors: list[Actor], *, is_over: bool, first: Actor | None = None, with_records: bool = True
) -> list[str]:
    """Returns a sentence for each group of ranks, with its call and whatever else tells the groups apart."""
    groups = by_step(actors)
    if any(actor.is_on_device for actor in actors):
        groups = [part for step in groups for part in ([step] if step[0].queued else grouped(step, place_of))]
    groups.sort(key=lambda group: first not in group)
    shown, rest = groups[:_MOST_GROUPS], [actor for group in groups[_MOST_GROUPS:] for actor in group]
    sentences = []
    for group in shown:
        actor, others = group[0], [other[0] for other in shown if other is not group]
        if actor.queued:
            with_sizes = any(other.call == actor.call for other in others)
            place = queued_place(actor, with_sizes=with_sizes)
            sentences.append(f"{actor_label(group)} {_waits(group, is_over)} {place}")
            sentences.append(blocking_sentence(group, is_over=is_over))
        elif actor.thread and actor.wait:
            twins = [other for other in others if _shares_own_lines(actor, other)]
            is_alike = any(place_of(other) == place_of(actor) for other in others)
            details = framework_site(actor.calling_frames, [each.calling_frames for each in twins])
            details += _recorded(actor, ", in ") if is_alike and with_records else ""
            place = f"{waiting(actor.wait)}{own_site(actor.calling_frames)}"
            sentences.append(f"{actor_label(group)} {_waits(group, is_over)} {place}{details}")
    elsewhere = f"{actor_label(rest)} {_waits(rest, is_over)} in {len(groups) - _MOST_GROUPS} other places"
    return sentences + ([elsewhere] if rest else [])


def _shares_own_lines(actor: Actor, other: Actor) -> bool:
    """Returns whether the user's lines that led to one call led to the other too: they diverge in a framework."""
    if not (actor.thread and other.thread):
        return False
    own, others = (
        [(each.function, each.line) for each in reversed(user_lines(one.frames))]
        for one in (actor.thread, other.thread)
    )
    return own == others[: len(own)]


def victim_sentences(finding: Finding, *, is_over: bool = False) -> list[str]:
    blamed = [*finding.causes, *finding.others] if finding.shape != "cycle" and finding.shape != "stuck" else []
    if finding.shape == "stuck" and len({id(actor.process) for actor in finding.others}) == len(finding.others):
        blamed = [*finding.causes, *finding.others]
    dependencies = [
        dependency for dependency in finding.victims if dependency.waiter.wait or dependency.waiter.state == "unseen"
    ]
    dependencies = [dependency for dependency in dependencies if not _only_delegates(dependency)]
    return blocked_loops(finding, is_over) + _dependency_sentences(dependencies, blamed, is_over)


def _only_delegates(dependency: Dependency) -> bool:
    """Returns whether the main thread only waits for a thread that waits for the device on its behalf."""
    return (
        isinstance(dependency.target, Actor)
        and dependency.target.acts_for_main
        and dependency.target.process is dependency.waiter.process
    )


def _dependency_sentences(
    dependencies: list[Dependency], blamed: list[Actor], is_over: bool, *, within: bool = False
) -> list[str]:
    """Returns who waits for whom. `blamed` were named just before. `within`: all are threads of a process that was."""
    named_before = set(blamed)
    groups: dict[Hashable, list[Dependency]] = {}
    for dependency in dependencies:
        target = None if dependency.target in named_before else dependency.target
        groups.setdefault(
            (own_place_of(dependency.waiter), target, _was_stopped_by_force(dependency.waiter)), []
        ).append(dependency)
    sentences = []
    for group in [*groups.values()][:_MOST_DEPENDENCIES]:
        sentences.append(_link_sentence(group, blamed, is_over, within))
        if group[0].waiter.queued:
            sentences.append(blocking_sentence([dependency.waiter for dependency in group], is_over=is_over))
    rest = [dependency.waiter for group in [*groups.values()][_MOST_DEPENDENCIES:] for dependency in group]
    return sentences + ([f"{actor_label(rest)} {_waits(rest, is_over)} as well"] if rest else [])


def _was_stopped_by_force(actor: Actor) -> bool:
    return bool(logs_with_role(actor.process, "forced_stop"))


def _link_sentence(group: list[Dependency], blamed: list[Actor], is_over: bool, within: bool) -> str:
    waiters = [dependency.waiter for dependency in group]
    waiter, target, known = group[0]
    who, thread, wait = actor_label(waiters, within=within), waiter.thread, waiter.wait
    if _was_stopped_by_force(waiter):
        return f"{who} {verb(waiters, 'was', 'were')} only stopped by force because of it"
    whom = ranks_phrase(target.ranks) if isinstance(target, Absence) else actor_label([target], within=within)
    if waiter.task:
        whom = verb(_members(blamed), "it", "them") if target in blamed else "itself" if target is waiter else whom
        return task_link(waiters, group[0], who, whom, is_over)
    if thread is None or wait is None:
        awaited = ranks_of(dependency.target.process for dependency in group if isinstance(dependency.target, Actor))
        if isinstance(target, Actor) and (log := logged_error(target.process)) and log.fault == "network":
            return f"{who} only waited"
        return f"{who} waited for {ranks_phrase(awaited) if awaited[1:] else whom}"
    if target in blamed:
        whom = verb(blamed, "it", "them")
    elif target is waiter:
        whom = "itself"
    waits, place = _waits(waiters, is_over), f"{waiting(wait)}{wait_site(waiter)}"
    place += framework_site(waiter.calling_frames) if communicates(thread) else ""
    place = queued_place(waiter) if waiter.queued else place
    still = min(each.thread.still or 0 for each in waiters if each.thread)
    since = (
        f", for {duration(still)} or more" if still >= _NOTABLE_WAIT and waiter.process.role in ("rank", "main") else ""
    )
    if thread.lock_holder:
        return f"{who} {waits} {place}; {_file_lock(waiter)} was taken by {whom}"
    if thread.gil == "holds" and not communicates(thread):
        waits = f"holds the GIL while it {waits}"
    if wait.kind == "gil" or (wait.kind == "lock" and (thread.blocked_by or needs_of(thread).subject)):
        return f"{who} {waits} {place}, which {'it already' if target is waiter else whom} holds"
    if needs_of(thread).channel == "writes":
        return f"{who} {waits} {place}: that {_channel(waiter)} is full, and {whom} would have to read it"
    probably = "probably " if known == "guessed" else ""
    if waiter.queued or is_in_a_call(wait):
        return f"{who} {waits} {probably}for {whom} {place}{since}"
    if wait.call == CHILD:
        return f"{who} {waits} {probably}for {whom} to end{wait_site(waiter)}{since}"
    source = "" if wait.kind == "queue" else f" {probably}from {whom}"
    return f"{who} {waits} {waiting(wait)}{source}{wait_site(waiter)}{since}"


def _channel(actor: Actor) -> str:
    return "socket" if actor.thread and (actor.thread.syscall_file or "").startswith("socket") else "pipe"


def _recorded(actor: Actor, prefix: str) -> str:
    entry = next(iter(actor.in_flight or actor.recorded), None)
    if entry is None:
        return ""
    sizes = f" of sizes {entry.sizes}" if entry.sizes else ""
    if entry.peers:
        return f"{prefix}{entry.operation}{sizes} of group {entry.group}, with {ranks_phrase(entry.peers)}"
    return f"{prefix}collective {entry.sequence} of group {entry.group} ({entry.operation}{sizes})"


def _recorder_of(actor: Actor) -> str:
    watchdogs = logs_with_role(actor.process, "watchdog")
    is_by_watchdog = actor.thread is None and watchdogs and not logs_with_role(actor.process, "recorder")
    return watchdogs[0].source if is_by_watchdog else FLIGHT_RECORDER


def _record_of(actor: Actor) -> Hashable:
    entry = (actor.in_flight or actor.recorded)[0]
    return entry.group, entry.sequence, entry.operation, not actor.in_flight, *entry.peers, *map(tuple, entry.sizes)


def record_lines(finding: Finding) -> list[RecordLine]:
    found = finding.disagreement
    if found and not found.is_pending_for_all:
        return [
            RecordLine(
                FLIGHT_RECORDER,
                f"{ranks_label(side.ranks)} made {found.name} ({side.call.operation}"
                f"{f' of sizes {shapes(side.call)}' if side.call.sizes else ''})",
            )
            for side in found.sides[:_MOST_GROUPS]
        ]
    actors = (*finding.causes, *finding.compared, *(dependency.waiter for dependency in finding.victims))
    ranks = {id(actor.process): actor for actor in actors if actor.recorded}
    groups = grouped(ranks.values(), _record_of)
    return [
        RecordLine(
            _recorder_of(group[0]),
            f"{ranks_label(ranks_of(actor.process for actor in group))} "
            f"{_recorded(group[0], 'in ' if group[0].in_flight else 'finished ')}",
        )
        for group in groups[: 2 * _MOST_GROUPS]
    ]
