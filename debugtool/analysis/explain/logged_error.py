"""The culprit's own log has an error for which a next step is known."""

from debugtool.diagnosis.explanation import Culprit, Explanation, Precedence
from debugtool.knowledge.errors import logged_error
from debugtool.knowledge.log_meanings import advice_on
from debugtool.knowledge.log_sources import tells_of_broken_device


def explain(culprit: Culprit) -> Explanation | None:
    """Returns an explanation with the advice of that log excerpt."""
    actor = culprit.first
    log = logged_error(actor.process) if actor and actor.state in ("logged", "failed") else None
    step = advice_on(log) if log else None
    if log is None or step is None:
        return None
    if actor and (tells_of_broken_device(log) or log.fault == "hardware"):
        suspects = (actor.process.host,) if actor.process.host else ()
        return Explanation(cause="host", next_step=step, suspect_hosts=suspects, precedence=Precedence.LOGGED)
    return Explanation(cause="unknown", next_step=step, precedence=Precedence.LOGGED)
