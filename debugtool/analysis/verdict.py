"""The verdict on a run."""

from msgspec.structs import replace

from debugtool.analysis.consequences import failure_echo
from debugtool.analysis.failure import causes, explain_failure, failed, is_essential, mark_failures
from debugtool.analysis.failure_text import describe_failure
from debugtool.analysis.family import Family, communicating_thread, grouped
from debugtool.analysis.hang import explain_hang, waiting_sentences
from debugtool.analysis.injections import account_for_injections
from debugtool.analysis.phrases import doing, verb, who
from debugtool.analysis.progress import assess
from debugtool.analysis.signature import signature
from debugtool.analysis.testimony import mark_victims, weigh_logs
from debugtool.analysis.waits import framework_wait
from debugtool.model import Process, Run, Thread, Verdict

# A job that a signal ends is called hung only if it had stood still for this long.
_STILL_BEFORE_SIGNAL = 2.0


def judge(run: Run) -> Run:
    """Sets the verdict, from nothing but the run itself."""
    if run.trigger == "logs":
        # With no stacks there is nothing to make a signature from.
        run.verdict = weigh_logs(run, Verdict("ok", [], "unknown", "the logs show no error that dbgrun knows"))
        return run
    mark_victims(run)
    mark_failures(run)
    run.verdict = weigh_logs(run, _verdict(run))
    account_for_injections(run)
    run.verdict.signature = signature(run)
    return run


def _verdict(run: Run) -> Verdict:
    candidates = causes(run)
    standing = [process for process in candidates if process.failure and not process.failure.recovered]
    watched = run.trigger in ("hang", "suspicion", "timeout", "signal", "attach", "core")
    if standing and is_essential(standing[0], run) and not (watched and _is_bare_exit(standing[0])):
        return explain_failure(run, candidates)
    if watched:
        verdict = _still_or_moving(run)
        earlier = [each for each in standing if not _is_bare_exit(each) and each.key not in verdict.culprits]
        verdict.evidence += [f"earlier, {who([process])} failed: {_opening(process)}" for process in earlier[:3]]
        return verdict
    echoes = [process for process in failed(run) if process.failure and failure_echo(process.failure)]
    if any(process.role == "rank" for process in echoes) and run.status is not None:
        return _only_victims(run, echoes)
    if candidates:
        return explain_failure(run, candidates)
    if echoes and run.status:
        return replace(explain_failure(run, echoes[:1]), confidence="likely")
    if run.status:
        return Verdict("exit", [], "unknown", f"the command exited with status {run.status}; no failure was seen in it")
    return Verdict("ok", [], "certain", "the job finished, and nothing went wrong")


def _is_bare_exit(process: Process) -> bool:
    """A harness that gives up on its hung children exits with a failure of its own."""
    return (
        process.role != "rank"
        and process.failure is not None
        and (process.failure.kind == "exit" or process.failure.handled)
    )


def _opening(process: Process) -> str:
    return describe_failure(process, process.failure)[0] if process.failure else ""


def _still_or_moving(run: Run) -> Verdict:
    state, reason = assess(run)
    stalled = run.stalled or 0.0
    ending = {"timeout": "the job reached its time limit", "signal": f"the job was ended by {run.signal}"}.get(
        run.trigger
    )
    family = Family(run)
    waiters = [rank for rank in family.ranks if communicating_thread(rank)]
    too_soon = ending is not None and stalled < _STILL_BEFORE_SIGNAL
    if state == "progress" or too_soon or (state == "undecided" and ending and not waiters):
        if not ending:
            return Verdict(
                "ok", [], "likely", "\n".join([f"the job is not hung: {reason}", *waiting_sentences(waiters)])
            )
        places = grouped(family.principals, lambda process: doing(process.main_thread))[:4]
        lines = [f"{who(group)} {verb(group, 'was', 'were')} {doing(group[0].main_thread)}" for group in places]
        still = (
            f"after {stalled:.0f} s on the same line"
            if state == "undecided" and not too_soon
            else "with no sign of a hang"
        )
        return Verdict("killed", [], "certain", "\n".join([f"{ending}, {still}", *lines]))
    verdict = explain_hang(run)
    if run.stalled:
        verdict.evidence.insert(0, f"no stack changed and nothing was written for {stalled:.0f} s")
    else:
        verdict.evidence.insert(0, "this rests on one sample, which cannot tell a hang from a short wait")
        verdict.confidence = "likely" if verdict.confidence == "certain" else verdict.confidence
    if state == "undecided":
        verdict.summary = f"suspected hang: {verdict.summary}\nthis is not proven: {reason}"
        verdict.confidence = "likely" if ending and verdict.confidence != "unknown" else "unknown"
    else:
        verdict.summary = f"hang: {verdict.summary}"
    if ending:
        verdict.summary += f"\nthen {ending}"
    return verdict


def _only_victims(run: Run, echoes: list[Process]) -> Verdict:
    """Every error says that a peer was late or gone, so this was a hang that a time-out or an early exit ended."""
    victims = [process for process in echoes if process.role == "rank"]
    verdict = explain_hang(replace(run, processes=[_as_it_waited(process) for process in run.processes]))
    if verdict.pattern == "rank_left":
        verdict.kind = "exit"
    elif victims[0].failure and failure_echo(victims[0].failure) != "timeout":
        verdict = replace(explain_failure(run, victims[:1]), ranks=[], confidence="unknown")
        verdict.summary += "\nthat is only a consequence, and its cause was not seen"
        return verdict
    verdict.summary += f"\n{who(victims)} then gave up: {_opening(victims[0])}"
    return verdict


def _as_it_waited(process: Process) -> Process:
    if not (process.failure and process.failure.exceptions and failure_echo(process.failure)):
        return process
    frames = process.failure.exceptions[-1].frames
    thread = Thread(process.pid, None, "unmerged", frames, wait=framework_wait(frames))
    return replace(process, threads=[thread], captured=process.failure.time) if thread.wait else process
