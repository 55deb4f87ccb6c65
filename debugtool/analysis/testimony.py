"""What logs change in a verdict. They decide only where the stacks single out no failure of a rank's own."""

from typing import Final, NamedTuple

from msgspec.structs import replace

from debugtool.analysis.family import grouped, ranks_of
from debugtool.analysis.names import ranks_label
from debugtool.analysis.phrases import headline, verb, who
from debugtool.model import Confidence, LogExcerpt, Process, Run, Verdict, VerdictKind, WaitEdge

UCE: Final = "UCE"
FORCE_STOP: Final = "Force stop"
# A failure within this many seconds of a logged error is taken to be that error arriving in the program.
_SAME_EVENT = 120.0
# Each layer logs a time-out in its own words, so an error this close to one is part of it.
_SAME_BURST = 10.0
_MOST_GROUPS = 4


class _Waits(NamedTuple):
    waiters: list[Process]
    # The ranks that are waited for, and name nobody that they wait for.
    ends: list[int]


def _logged(process: Process, stance: str) -> list[LogExcerpt]:
    return [log for log in process.logs if log.stance == stance]


def _awaited(process: Process) -> tuple[int, ...]:
    return tuple(sorted({rank for log in process.logs for rank in log.waits_for}))


def _with_source(run: Run, source: str) -> list[Process]:
    return [process for process in run.processes if any(log.source == source for log in process.logs)]


def _own_error(process: Process) -> LogExcerpt | None:
    """A logged error that is not just the process's way of losing its peers."""
    for log in _logged(process, "cause"):
        victims = _logged(process, "victim")
        if log.source == UCE or not victims:
            return log
        if log.time and all(other.time and other.time > log.time + _SAME_BURST for other in victims):
            return log
    return None


def _is_behind(log: LogExcerpt, process: Process) -> bool:
    return bool(process.failure and log.time and abs(process.failure.time - log.time) < _SAME_EVENT)


def mark_victims(run: Run) -> None:
    """A device's time-out reaches Python as a vague error, such as a stream that failed to synchronize."""
    for process in run.processes:
        failure, own = process.failure, _own_error(process)
        if failure and failure.kind in ("exception", "exit") and not (own and _is_behind(own, process)):
            failure.consequence |= any(_is_behind(log, process) for log in _logged(process, "victim"))


def weigh_logs(run: Run, verdict: Verdict) -> Verdict:
    told = _uce(run) or _waits_and_errors(run)
    if told is None:
        return verdict
    if run.trigger == "logs":
        return told
    lines = told.summary.split("\n")
    blamed = [process for process in run.processes if process.key in set(verdict.culprits)]
    observed = [process for process in blamed if process.failure and not process.failure.consequence]
    if told.pattern == "uce" and verdict.kind != "ok" and _explains(run, observed):
        agree = verdict.ranks == told.ranks
        summary = [*verdict.summary.split("\n"), *lines[:1], *lines[2:]] if agree else lines
        base = verdict if agree else replace(told, evidence=[_by_stacks(verdict)])
        return replace(base, summary="\n".join(summary))
    if verdict.kind == "ok" or verdict.ranks or observed or not (told.ranks or told.culprits):
        differ = bool(told.ranks and verdict.ranks and not observed) and not set(told.ranks) & set(verdict.ranks)
        return replace(
            verdict,
            confidence="likely" if differ and verdict.confidence == "certain" else verdict.confidence,
            evidence=[*verdict.evidence, *(f"logs: {line}" for line in lines)],
        )
    return replace(told, evidence=[_by_stacks(verdict), *verdict.evidence])


def _by_stacks(verdict: Verdict) -> str:
    return f"from the stacks alone: {verdict.summary.partition(chr(10))[0]}"


def _explains(run: Run, observed: list[Process]) -> bool:
    """A job can recover from a UCE, and fail hours later for another reason."""
    errors = [log for process in run.processes for log in process.logs if log.source == UCE]
    if not observed:
        return not run.stalled or any(not log.time or log.time > _stall_start(run) - _SAME_EVENT for log in errors)
    return any(_is_behind(log, process) for log in errors for process in observed)


def _stall_start(run: Run) -> float:
    return (run.ended or run.started) - (run.stalled or 0)


def _uce(run: Run) -> Verdict | None:
    broken = _with_source(run, UCE)
    if not broken:
        return None
    keys = {process.key for process in broken}
    stopped = [process for process in _with_source(run, FORCE_STOP) if process.key not in keys]
    sentences = [
        f"{who(broken)} had an uncorrectable device memory error (UCE)",
        next(headline(log.lines[0]) for log in broken[0].logs if log.source == UCE and log.lines),
        *([f"{who(stopped)} {verb(stopped, 'was', 'were')} only stopped by force because of it"] if stopped else []),
    ]
    return _blame("exception", broken, "likely", sentences, "uce", run)


def _waits_and_errors(run: Run) -> Verdict | None:
    waiters = [process for process in run.processes if _awaited(process)]
    ends = {rank for process in waiters for rank in _awaited(process)} - set(ranks_of(waiters))
    waits = _Waits(waiters, sorted(ends))
    erring = [process for process in run.processes if _own_error(process)]
    at_ends = [process for process in erring if ends & set(ranks_of([process]))]
    if at_ends or (erring and not ends):
        return _first_error(at_ends or erring, waits, run)
    if ends:
        return _late(waits, run)
    victims = [process for process in run.processes if _logged(process, "victim")]
    if not victims:
        return None
    if waiters:
        sentences = ["the ranks waited for each other, so none can be singled out", *_wait_sentences(waiters)]
    else:
        sentences = ["the logs show only ranks that waited or were stopped, and not for whom"]
        groups = grouped(victims, lambda process: _logged(process, "victim")[0].meaning)[:_MOST_GROUPS]
        sentences += [f"{who(group)}: {_clause(_logged(group[0], 'victim')[0])}" for group in groups]
    return _blame("hang", [], "unknown", sentences, "symmetric_deadlock" if waiters else None, run)


def _first_error(erring: list[Process], waits: _Waits, run: Run) -> Verdict:
    errors = {process.key: log for process in erring if (log := _own_error(process))}
    erring = sorted(erring, key=lambda process: errors[process.key].time or float("inf"))
    first = errors[erring[0].key]
    alike = [process for process in erring if errors[process.key].meaning == first.meaning]
    others = [process for process in erring if errors[process.key].meaning != first.meaning]
    sentences = [f"{who(alike)} failed{' first' if others and first.time else ''}, by the logs: {_clause(first)}"]
    sentences += [headline(first.lines[0])] if first.source.startswith("Ascend") else []
    sentences += _wait_sentences(waits.waiters)
    sentences += [f"{who(others)} also logged an error"] if others else []
    if erring[0].collectives and first.source in ("Flight Recorder", "NCCL watchdog"):
        return _blame("hang", alike, "likely", sentences, "different_collectives", run)
    # Without times, nothing says which of several errors came first.
    return _blame("exception", alike if first.time else erring, "likely", sentences, "logged_error", run)


def _late(waits: _Waits, run: Run) -> Verdict:
    ranks = {process.rank: process for process in run.processes if process.role == "rank"}
    stuck = [rank for rank in waits.ends if rank in ranks and _logged(ranks[rank], "victim")]
    unseen = [rank for rank in waits.ends if rank not in ranks]
    size = max(process.world_size or 0 for process in run.processes)
    # In a ring each rank waits for its neighbour, so with most logs missing the trail just ends at their edge.
    seen = ranks_of(run.processes) or [0]
    is_partial = 2 * len(ranks) <= size and size - len(ranks) > len(unseen)
    at_the_edge = [rank for rank in unseen if is_partial and not seen[0] < rank < seen[-1]]
    late = [rank for rank in waits.ends if rank not in {*stuck, *at_the_edge}]
    sentences = _wait_sentences(waits.waiters)
    if not late:
        reason = "of which there is no log here" if at_the_edge else "where the logs show only more waiting"
        opening = f"the waits lead to {ranks_label(waits.ends)}, {reason}"
        return _blame("hang", [], "unknown", [opening, *sentences], "ranks_missing" if at_the_edge else None, run)
    opening = f"{ranks_label(late)} held up the job: the logged waits end there"
    if set(late) <= set(unseen):
        sentences.append(f"there is no log of {ranks_label(late)} here")
    culprits = [ranks[rank] for rank in late if rank in ranks]
    return replace(_blame("hang", culprits, "likely", [opening, *sentences], "waited_for", run), ranks=late)


def _wait_sentences(waiters: list[Process]) -> list[str]:
    groups = grouped(waiters, _awaited)
    sentences = [f"{who(group)} waited for {ranks_label(_awaited(group[0]))}" for group in groups[:_MOST_GROUPS]]
    rest = [process for group in groups[_MOST_GROUPS:] for process in group]
    return sentences + ([f"{who(rest)} waited for other ranks"] if rest else [])


def _clause(log: LogExcerpt) -> str:
    text = (log.meaning or log.source).rstrip(".").replace(". E", "; E")
    return text[0].lower() + text[1:]


def _blame(
    kind: VerdictKind, culprits: list[Process], confidence: Confidence, lines: list[str], pattern: str | None, run: Run
) -> Verdict:
    keys = {process.rank: process.key for process in run.processes if process.role == "rank"}
    edges = []
    for group in grouped((process for process in run.processes if _awaited(process)), _awaited):
        call = next((entry.operation for entry in group[0].collectives if not entry.finished), "a collective")
        if targets := [keys[rank] for rank in _awaited(group[0]) if rank in keys]:
            edges.append(WaitEdge([process.key for process in group], targets, call))
    blamed = [process.key for process in culprits]
    return Verdict(kind, ranks_of(culprits), confidence, "\n".join(lines), blamed, pattern, waits=edges)
