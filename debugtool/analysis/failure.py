"""Which failure is the cause, and which are its consequences."""

from collections import defaultdict
from collections.abc import Hashable

from debugtool.analysis.consequences import failure_echo, tells_of_mismatch
from debugtool.analysis.failure_text import describe_failure
from debugtool.analysis.family import Family, communicating_thread, grouped, ranks_of
from debugtool.analysis.glue import telling_frame
from debugtool.analysis.hang import odd_in_collective, wait_edges, waiting_sentences
from debugtool.analysis.names import process_label
from debugtool.analysis.order import too_close_to_order
from debugtool.analysis.phrases import headline, own_site, python_site, verb, who
from debugtool.model import Confidence, Failure, Process, Run, Verdict

RANK_ROLES = ("rank", "scheduler", "server")
# A parent that fails within this many seconds of its child is taken to have failed because of it.
_SOON_AFTER = 10.0


def _failure(process: Process) -> Failure:
    assert process.failure
    return process.failure


def failed(run: Run) -> list[Process]:
    return sorted((process for process in run.processes if process.failure), key=lambda process: _failure(process).time)


def mark_failures(run: Run) -> None:
    """Sets `consequence` and `recovered`."""
    family = Family(run)
    successors: dict[Hashable, list[Process]] = defaultdict(list)
    for process in run.processes:
        if process.role == "rank":
            successors[process.rank, tuple(process.command[:2])].append(process)
    in_order = failed(run)
    failed_below: dict[Hashable, float] = {}
    first_cause: float | None = None
    for process in in_order:
        failure = _failure(process)
        later = [other for other in successors[process.rank, tuple(process.command[:2])] if _replaces(other, process)]
        failure.recovered = failure.recovered or (run.status == 0 and any(other.status == 0 for other in later))
        swept_up = failure.kind in ("killed", "exit") and first_cause is not None and process.role != "main"
        passes_on = failure.kind == "exit" and failure.time - failed_below.get(process.key, -_SOON_AFTER) < _SOON_AFTER
        # A launcher that outlives a failed rank only reports it, whatever it raises.
        reports = process.role == "launcher" and process.key in failed_below
        failure.consequence = failure.consequence or bool(failure_echo(failure) or swept_up or passes_on or reports)
        if not failure.consequence and process.role in RANK_ROLES and not later and first_cause is None:
            first_cause = failure.time
        for ancestor in family.ancestors(process) if process.role != "child" or failure.kind == "crash" else ():
            failed_below[ancestor.key] = failure.time
    for process in in_order:
        owner = next((ancestor for ancestor in family.ancestors(process) if ancestor.role == "rank"), None)
        if process.role == "worker" and owner and owner.failure and owner.failure.recovered:
            _failure(process).recovered = True


def _replaces(later: Process, earlier: Process) -> bool:
    return later is not earlier and (later.started or 0) > _failure(earlier).time - 0.02


def causes(run: Run) -> list[Process]:
    """The failures that stand by themselves, the most important first."""
    family = Family(run)
    newest = {process.rank: process for process in sorted(run.processes, key=lambda process: process.started or 0)}
    ranked = []
    for process in failed(run):
        failure = _failure(process)
        if not failure.consequence and (weight := _weight(process, family, run)) is not None:
            restarted = process.role == "rank" and _replaces(newest[process.rank], process)
            ranked.append(((failure.recovered, weight, restarted, failure.time), process))
    return [process for _, process in sorted(ranked, key=lambda entry: entry[0])]


def _weight(process: Process, family: Family, run: Run) -> int | None:
    """0 for a failure that the job depends on; more for one that may be beside the point; None for no finding."""
    failure = _failure(process)
    if process.role in RANK_ROLES:
        return 0
    if process.role in ("main", "launcher"):
        # Scripts try `python -c "import x"` to see whether it fails.
        is_probe = run.status == 0 and (
            failure.kind == "exit" or ("-c" in process.command[:3] and failure.kind != "crash")
        )
        return None if is_probe else 1 if failure.kind == "exit" or process.role == "launcher" else 0
    parent = next((ancestor for ancestor in family.ancestors(process) if ancestor.failure), None)
    if parent and -1 < _failure(parent).time - failure.time < _SOON_AFTER and _failure(parent).consequence:
        return 0 if failure.signal != "SIGTERM" else None
    if run.trigger == "hang" and failure.kind != "exit" and failure.signal != "SIGTERM" and process.forked:
        return 2
    return 2 if failure.kind == "crash" or (failure.throw and failure.signal) else None


def is_essential(process: Process, run: Run) -> bool:
    return _weight(process, Family(run), run) in (0, 1)


def _likeness(process: Process) -> Hashable:
    failure = _failure(process)
    frames = failure.exceptions[0].frames if failure.exceptions else failure.thread.frames if failure.thread else ()
    # An asynchronous framework raises everything from one line of its own, so the user's line counts too.
    places = [frame and (frame.function, frame.line) for frame in (telling_frame(frames), python_site(frames))]
    types = tuple(exception.type for exception in failure.exceptions)
    return process.role, failure.kind, failure.signal, failure.recovered, types, *places


def explain_failure(run: Run, candidates: list[Process]) -> Verdict:
    family = Family(run)
    first, failure = candidates[0], _failure(candidates[0])
    alike = [process for process in candidates if _likeness(process) == _likeness(first)]
    alike_keys = {process.key for process in alike}
    others = [process for process in candidates if process.key not in alike_keys and process.role in RANK_ROLES]
    victims = [process for process in failed(run) if process.role == "rank" and _lost_its_peer(process)]
    opening, *sentences = describe_failure(first, failure)
    ties = too_close_to_order(run, first, others)
    is_first = len(alike) == 1 and bool(others or victims) and first.role in RANK_ROLES and not ties
    injected = " (injected)" if failure.injected else ""
    sentences.insert(0, f"{who(alike)} failed{' first' if is_first else ''}{injected}: {opening}")

    stuck = run.trigger in ("hang", "suspicion", "timeout", "attach") and first.ended is None and first.main_thread
    if stuck and first.main_thread and first.main_thread.wait:
        sentences.append(f"it is stuck at exit, in {first.main_thread.wait.call}")
    excluded = alike_keys | {process.key for process in [*victims, *others]}
    waiters = [rank for rank in family.ranks if rank.key not in excluded and communicating_thread(rank)]
    if first.role == "worker":
        waiters = [rank for rank in waiters if rank.rank != first.worker_of]
    sentences += waiting_sentences(waiters, ("waits", "wait") if stuck else ("was waiting", "were waiting"))
    for group in grouped(victims, _likeness)[:2]:
        place = own_site(_failure(group[0]).exceptions[0].frames) if _failure(group[0]).exceptions else ""
        sentences.append(f"{who(group)} only lost {verb(group, 'its', 'their')} peer{place}")
    for group in grouped(others, _likeness)[:2]:
        text = describe_failure(group[0], _failure(group[0]))[0]
        sentences.append(f"{who(group)} also failed: {headline(text)}")
    if ties:
        sentences.append("the hosts' clocks cannot tell which of these failures came first")
    sentences += _outcome(run, first)

    essential = is_essential(first, run)
    direct = first.role in (*RANK_ROLES, "main") or failure.kind == "crash"
    unexplained = failure.kind == "killed" and failure.signal is None
    doubtful = (
        not (essential and direct) or unexplained or bool(others) or (failure.kind == "crash" and failure.handled)
    )
    confidence: Confidence = "likely" if doubtful or (failure.handled and first.role != "rank") else "certain"
    verdict = Verdict(
        "hang" if stuck and failure.kind == "exit" else failure.kind,
        ranks_of([*alike, *ties]),
        confidence,
        "\n".join(sentences),
        culprits=[process.key for process in [*alike, *ties]],
        pattern="stuck_at_exit" if stuck else None,
        evidence=_evidence(first, victims),
        waits=wait_edges(waiters, alike),
        recovered=failure.recovered,
    )
    messages = [failure.throw.message] if failure.throw else [error.message for error in failure.exceptions]
    if first.role == "rank" and tells_of_mismatch(messages):
        _weigh_mismatch(verdict, run)
    return verdict


def _weigh_mismatch(verdict: Verdict, run: Run) -> None:
    odd, evidence = odd_in_collective([process for process in run.processes if process.role == "rank"])
    verdict.confidence = "likely"
    verdict.evidence += evidence
    if not odd:
        verdict.summary += "\nthis error means that the ranks' calls do not match, so the mistake may be a peer's"
        return
    cause = f"{who(odd)} entered a collective with other sizes or another operation than the rest"
    verdict.summary = f"{cause}\nas a result, {verdict.summary}"
    keys = [process.key for process in odd]
    verdict.ranks, verdict.waits = ranks_of(odd), []
    verdict.culprits = list(dict.fromkeys([*keys, *verdict.culprits]))


def _lost_its_peer(process: Process) -> bool:
    return failure_echo(_failure(process)) in ("lost_peer", "timeout")


def _outcome(run: Run, first: Process) -> list[str]:
    if _failure(first).recovered:
        return ["the launcher restarted it, and the job recovered"]
    if run.status == 0:
        return ["the command exited with status 0 all the same"]
    if not is_essential(first, run) and run.status:
        return [f"the command exited with status {run.status}, which may have another cause"]
    return []


def _evidence(first: Process, victims: list[Process]) -> list[str]:
    early = [victim for victim in victims if _failure(victim).time < _failure(first).time]
    if not early:
        return []
    return [f"{who(early)} reported an error sooner than {process_label(first)} did, but only that a peer was gone"]
