"""Who holds everyone up in a job that stands still."""

from collections import defaultdict
from collections.abc import Hashable

from debugtool.analysis.family import Family, communicating_thread, grouped, ranks_of
from debugtool.analysis.local_waits import follow, gil_deadlock
from debugtool.analysis.names import ranks_label
from debugtool.analysis.phrases import doing, own_site, python_site, verb, waiting, who
from debugtool.model import Collective, Confidence, Process, Run, Verdict, WaitEdge

_MOST_GROUPS = 4


def explain_hang(run: Run) -> Verdict:
    family = Family(run)
    inside = [process for process in family.ranks if communicating_thread(process)]
    outside = [process for process in family.principals if not communicating_thread(process)]
    verdict = (
        _held_up_by(outside, inside, family)
        or _absent_ranks(run, inside)
        or _disagreement(inside)
        or _held_up_by(family.principals, [], family)
        or Verdict("hang", [], "unknown", "no process could be captured")
    )
    verdict.evidence += _recorder_lines(family.ranks)
    return verdict


def _call(process: Process) -> str:
    thread = communicating_thread(process)
    return thread.wait.call if thread and thread.wait else ""


def _place(process: Process) -> Hashable:
    """The call and the user's lines that led to it."""
    thread = communicating_thread(process) or process.main_thread
    if thread is None:
        return None
    lines = tuple((frame.function, frame.line) for frame in thread.frames if frame.user and frame.kind == "python")
    return thread.wait, lines or python_site(thread.frames)


def waiting_sentences(
    processes: list[Process], tense: tuple[str, str] = ("waits", "wait"), whom: str = ""
) -> list[str]:
    sentences = []
    groups = grouped(processes, _place)
    for group in groups[:_MOST_GROUPS]:
        thread = communicating_thread(group[0])
        if thread and thread.wait:
            sentences.append(
                f"{who(group)} {verb(group, *tense)} {whom}{waiting(thread.wait)}{own_site(thread.frames)}"
            )
    rest = [process for group in groups[_MOST_GROUPS:] for process in group]
    return sentences + (
        [f"{who(rest)} {verb(rest, *tense)} in {len(groups) - _MOST_GROUPS} other places"] if rest else []
    )


def wait_edges(waiters: list[Process], targets: list[Process]) -> list[WaitEdge]:
    keys = [target.key for target in targets]
    return [WaitEdge([member.key for member in group], keys, _call(group[0])) for group in grouped(waiters, _call)]


def _held_up_by(outside: list[Process], inside: list[Process], family: Family) -> Verdict | None:
    """Ranks that are not communicating hold up those that are, however many of them there are."""
    if not outside:
        return None
    captured = [process for process in outside if process.main_thread]
    deadlocked = [process for process in outside if gil_deadlock(process)]
    groups = grouped(deadlocked or captured or outside, _place)
    trail = follow(groups[0][0], family)
    sentences = list(trail.sentences)
    if len(groups[0]) > 1:
        sentences.append(f"the same goes for {who(groups[0][1:])}")
    sentences += [
        f"{who(group)} {verb(group, 'is', 'are')} {doing(group[0].main_thread)}" for group in groups[1:_MOST_GROUPS]
    ]
    blamed = [process for group in groups for process in group]
    if inside:
        sentences.insert(
            0, f"{who(blamed)} {verb(blamed, 'holds', 'hold')} up the job, outside the call that the rest wait in"
        )
        sentences += waiting_sentences(inside, whom=verb(blamed, "for it ", "for them "))
    singled_out = bool(inside) or len(blamed) < len(family.ranks) or len(family.ranks) == 1
    confidence: Confidence = "certain" if trail.proven else "likely" if captured else "unknown"
    return Verdict(
        "hang",
        ranks_of(blamed) if singled_out else [],
        confidence,
        "\n".join(sentences),
        culprits=[
            process.key for process in [*trail.processes, *(other for other in blamed if other is not groups[0][0])]
        ],
        pattern=trail.pattern or ("outside_collective" if inside else "blocked"),
        waits=wait_edges(inside, blamed) + trail.edges,
    )


def _absent_ranks(run: Run, inside: list[Process]) -> Verdict | None:
    size = max((process.world_size or 0 for process in inside), default=0)
    present = {process.rank for process in inside}
    seen = {process.rank: process for process in run.processes if process.role == "rank"}
    left = [process for rank, process in seen.items() if rank not in present and process.ended is not None]
    waiting_lines = waiting_sentences(inside)
    if left and inside:
        sentence = f"{who(left)} {verb(left, 'has', 'have')} already left, with status {left[0].status or 0}"
        summary = "\n".join([sentence, *waiting_sentences(inside, whom=verb(left, "for it ", "for them "))])
        keys = [process.key for process in left]
        return Verdict("hang", ranks_of(left), "likely", summary, keys, "rank_left", waits=wait_edges(inside, left))
    missing = [rank for rank in range(min(size, 1 << 20)) if rank not in seen]
    if not missing or not inside:
        return None
    launched = next((process.launched_size for process in inside if process.launched_size), None)
    joining = all(
        thread and thread.wait and thread.wait.kind == "rendezvous" for thread in map(communicating_thread, inside)
    )
    label = ranks_label(missing)
    if launched and launched < size:
        sentence = f"{label} never started: the program asks for {size} ranks, and the launcher started {launched}"
    elif any(process.spans_hosts for process in inside):
        if len(grouped(inside, _place)) > 1:
            return None
        sentence = f"every captured rank is waiting, so the cause is probably among {label}, which dbgrun did not see"
        return Verdict("hang", [], "unknown", "\n".join([sentence, *waiting_lines]), pattern="ranks_missing")
    elif joining:
        sentence = f"{label} of {size} never started, or left before joining"
    else:
        sentence = f"{label} of {size} {'is' if len(missing) == 1 else 'are'} not running any more"
    pattern = "rank_never_started" if joining else "rank_left"
    confidence: Confidence = "certain" if launched and launched < size else "likely"
    return Verdict("hang", missing, confidence, "\n".join([sentence, *waiting_lines]), pattern=pattern)


def _in_flight(process: Process) -> Collective | None:
    return next((entry for entry in process.collectives if not entry.finished), None)


def odd_in_collective(ranks: list[Process]) -> tuple[list[Process], list[str]]:
    """Those that a majority outvotes on the operation or sizes of one collective, and the recorder's words on it."""
    flying = [rank for rank in ranks if _in_flight(rank)]
    groups = grouped(flying, lambda rank: _recorded(rank, ""))
    rest = [rank for group in groups[1:] for rank in group]
    same_step = len({(entry.group, entry.sequence) for entry in map(_in_flight, flying) if entry}) == 1
    return rest if same_step and len(groups[0]) > len(rest) else [], _recorder_lines(ranks)


def _step(process: Process) -> Hashable:
    """Ranks on one line can still be at different steps, or send different sizes."""
    entry = _in_flight(process)
    return _place(process), entry and (entry.group, entry.sequence, entry.operation, str(entry.sizes))


def _disagreement(inside: list[Process]) -> Verdict | None:
    if not inside:
        return None
    groups = grouped(inside, _step)
    sentences = _step_sentences(groups)
    at_exit = [process for process in inside if _kind(process) == "finalize"]
    if 0 < len(at_exit) < len(inside):
        lead = f"{who(at_exit)} stopped working early, and {verb(at_exit, 'is', 'are')} stuck at exit"
        return _blame(at_exit, inside, "stuck_at_exit", [lead, *sentences])
    flights = [entry for entry in map(_in_flight, inside) if entry]
    if behind := _lagging(inside):
        lead = f"{who(behind)} {verb(behind, 'is', 'are')} behind the other ranks in the sequence of collectives"
        return _blame(behind, inside, "different_collectives", [lead, *sentences])
    kinds = {_kind(process) for process in inside}
    crossed = len({entry.group for entry in flights}) > 1
    rest = [process for group in groups[1:] for process in group]
    if len(groups) > 1 and len(groups[0]) > len(rest) and len(groups[0]) > 1:
        lead = f"{who(rest)} {verb(rest, 'is', 'are')} in a different call from the other {len(groups[0])} ranks"
        return _blame(rest, inside, "different_collectives", [lead, *sentences])
    if len(groups) == 1:
        lead, pattern = "every rank waits in the same call, so none can be singled out", "symmetric_deadlock"
    elif crossed or kinds <= {"send", "receive"} or len({_call(process) for process in inside}) == 1:
        through = " through different process groups" if crossed else ""
        lead, pattern = (
            f"the ranks wait for each other{through}: a deadlock with no single culprit",
            "symmetric_deadlock",
        )
    else:
        calls = "collectives" if kinds == {"collective"} else "calls"
        lead = f"the ranks are in different {calls}, and no majority tells which is wrong"
        pattern = "different_collectives"
    edges = [edge for group in groups[:_MOST_GROUPS] for edge in wait_edges(group, _others(inside, group) or group)]
    confidence: Confidence = "likely" if len(groups) > 1 or kinds <= {"send", "receive"} else "unknown"
    return Verdict("hang", [], confidence, "\n".join([lead, *sentences]), pattern=pattern, waits=edges)


def _kind(process: Process) -> str:
    thread = communicating_thread(process)
    return thread.wait.kind if thread and thread.wait else ""


def _others(processes: list[Process], excluded: list[Process]) -> list[Process]:
    keys = {process.key for process in excluded}
    return [process for process in processes if process.key not in keys]


def _blame(culprits: list[Process], inside: list[Process], pattern: str, sentences: list[str]) -> Verdict:
    keys = [process.key for process in culprits]
    edges = wait_edges(_others(inside, culprits), culprits)
    return Verdict("hang", ranks_of(culprits), "likely", "\n".join(sentences), keys, pattern, waits=edges)


def _lagging(inside: list[Process]) -> list[Process]:
    """Ranks that have not reached a collective which others are in, unless those others keep them waiting in turn."""
    furthest: dict[str, int] = defaultdict(int)
    members: dict[str, set[int]] = defaultdict(set)
    for entry in filter(None, map(_in_flight, inside)):
        furthest[entry.group] = max(furthest[entry.group], entry.sequence)
        if entry.group not in members:
            members[entry.group].update(entry.members)
    if len(furthest) != 1:
        return []
    ((group, sequence),) = furthest.items()
    return [
        process
        for process in inside
        if (process.rank in members[group] or not members[group])
        and any(entry.group == group and entry.sequence < sequence for entry in process.collectives)
    ]


def _step_sentences(groups: list[list[Process]]) -> list[str]:
    if len({_place(group[0]) for group in groups}) == len(groups):
        return waiting_sentences([process for group in groups for process in group])
    return [f"{waiting_sentences(group)[0]}{_recorded(group[0], ', in ')}" for group in groups[:_MOST_GROUPS]]


def _recorded(process: Process, prefix: str) -> str:
    entry = _in_flight(process) or next(iter(process.collectives), None)
    if entry is None:
        return ""
    sizes = f" of sizes {entry.sizes}" if entry.sizes else ""
    return f"{prefix}collective {entry.sequence} of group {entry.group} ({entry.operation}{sizes})"


def _recorder_lines(ranks: list[Process]) -> list[str]:
    groups = grouped(
        (rank for rank in ranks if rank.collectives), lambda rank: (_recorded(rank, ""), not _in_flight(rank))
    )
    return [
        f"Flight Recorder: {who(group)} {_recorded(group[0], 'in ' if _in_flight(group[0]) else 'finished ')}"
        for group in groups[: 2 * _MOST_GROUPS]
    ]
