"""Drawing a run's conclusions: the analysis finds them, and the renderer words them."""

from debugtool.analysis.diagnose import diagnose
from debugtool.analysis.injections import mark_recovered_injections
from debugtool.analysis.signature import signature
from debugtool.model import Run
from debugtool.render.verdict import verdict_of


def judge(run: Run) -> Run:
    """Sets the verdict and the other conclusions, from nothing but the run's observations."""
    diagnosis = diagnose(run)
    mark_recovered_injections(run)
    run.verdict = verdict_of(diagnosis, run)
    # With no stacks there is nothing to make a signature from.
    run.verdict.signature = None if run.trigger == "logs" else signature(run)
    return run


def judge_stored(run: Run) -> Run:
    """An old run gains from today's analysis, and keeps what it said when it was stored."""
    stored = run.verdict
    try:
        judge(run)
    except Exception as error:  # its stacks are worth a report all the same
        run.verdict = stored
        run.notes.append(f"the verdict is as it was stored, since this run could not be analysed: {error!r}")
    if run.verdict.summary != stored.summary:
        run.stored_verdict = run.stored_verdict or stored
    return run
