"""Every rank that was seen only timed out, and the watchdog's log says where to look for the cause."""

from debugtool.diagnosis.explanation import Culprit, Explanation, Precedence
from debugtool.knowledge.log_meanings import advice_on
from debugtool.knowledge.log_sources import logs_with_role
from debugtool.knowledge.words import ranks_phrase


def explain(culprit: Culprit) -> Explanation | None:
    """Returns an explanation with that advice, if the graph found no cause."""
    actor = culprit.first if culprit.finding.shape == "unexplained" and not culprit.finding.disagreement else None
    step = next(map(advice_on, logs_with_role(actor.process, "watchdog")), None) if actor else None
    if step and (unheard := culprit.finding.unheard):
        step = (
            f"Find out where {ranks_phrase(unheard)} stood. Silence here may mean late, or only killed first, "
            "or that the log is cut short."
        )
    return Explanation(cause="unknown", next_step=step, precedence=Precedence.RUNTIME) if step else None
