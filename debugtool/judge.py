"""Drawing a run's conclusions: the analysis finds them, and the renderer words them."""

from debugtool.analysis.annotations import adopt_conclusions
from debugtool.analysis.diagnose import diagnose
from debugtool.analysis.suite_diagnosis import mark_retries
from debugtool.knowledge.log_meanings import advice_on, meaning_of_log
from debugtool.knowledge.waits import name_collective_work
from debugtool.model import Run
from debugtool.report.signals import detail_of
from debugtool.report.verdict import verdict_of


def judge(run: Run) -> Run:
    """Returns the same run, with its verdict and its other conclusions drawn from nothing but its observations."""
    diagnosis = diagnose(run)
    run.verdict = verdict_of(diagnosis)
    adopt_conclusions(run, diagnosis.run)
    # These are for the rest of the report. The verdict would take a retried test for a restarted job.
    mark_retries(run, diagnosis)
    name_collective_work(run.processes)
    for failure in run.failures():
        failure.detail = detail_of(failure)
    for log in (log for process in run.processes for log in process.logs):
        log.meaning, log.advice = meaning_of_log(log), advice_on(log)
    return run


def judge_stored(run: Run) -> Run:
    """Returns a stored run with today's verdict. If that differs, the old one is kept in `stored_verdict`."""
    stored = run.verdict
    try:
        judge(run)
    except Exception as error:  # its stacks are worth a report all the same
        run.verdict = stored
        run.notes.append(f"the verdict is as it was stored, since this run could not be analysed: {error!r}")
    if run.verdict.summary != stored.summary:
        run.stored_verdict = run.stored_verdict or stored
    return run
