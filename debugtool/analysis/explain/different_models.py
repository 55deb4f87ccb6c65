"""The ranks have built different models. DDP's constructor notices that, and gives only a parameter's index."""

import re

from debugtool.diagnosis.explanation import Culprit, Explanation
from debugtool.diagnosis.subjects import names_of, subject_of
from debugtool.knowledge.differences import differences_in
from debugtool.knowledge.errors import tells_of_different_models
from debugtool.knowledge.glue import user_lines
from debugtool.lazy_regex import lazy_regex
from debugtool.model import Frame, Process, Value

_SIZES = lazy_regex(r"with sizes \[([\d, ]*)\]")
_SETTING = lazy_regex(r"\d+|True|False|None")
_MOST_NAMED = 3


def explain(culprit: Culprit) -> Explanation | None:
    """Returns an explanation with the parameter's name, and the settings that differ in the function that wraps it."""
    failed = culprit.failed
    errors = failed.failure.exceptions if failed else []
    error = next((each for each in errors if tells_of_different_models(each.message)), None)
    if failed is None or error is None or not (lines := user_lines(error.frames)):
        return None
    own = failed.process
    ranks = (
        each for each in culprit.run.processes if (each.role, each.job, each.attempt) == ("rank", own.job, own.attempt)
    )
    found = differences_in((each, _settings_at(lines[0], each)) for each in ranks)
    found = [each for each in found if not each.is_the_rank]
    subject = subject_of(culprit, "mismatched_parameter")
    if subject is None:
        # The counts in that message are also garbage where the transport is broken, so no cause is claimed.
        evidence = tuple(f"in {lines[0].function}, {each}" for each in found[:_MOST_NAMED])
        return Explanation(cause="unknown", evidence=evidence) if evidence else None
    sizes = re.findall(r"\d+", "".join(_SIZES.findall(error.message)))
    fitting = [each for each in found if any(own in each.variants.get(size, ()) for size in sizes)]
    sentence = f"that parameter is {names_of(subject)}, so the ranks have built different models"
    return Explanation(
        cause="code",
        sentence="\n".join([sentence, *(f"in {lines[0].function}, {each}" for each in fitting[:_MOST_NAMED])]),
        next_step="build the model from equal settings on all ranks: compute them from all the data, or broadcast them",
        is_inferred=bool(fitting),
    )


def _settings_at(line: Frame, process: Process) -> list[Value]:
    """Returns the whole numbers and flags that the process has in that line's function, by its error or its stack."""
    holders = [*(process.failure.exceptions if process.failure else ()), *filter(None, [process.main_thread])]
    for holder in holders:
        place = line.file, line.function
        if own := [each for each in holder.values if ((at := holder.frames[each.frame]).file, at.function) == place]:
            return [each for each in own if _SETTING.fullmatch(each.text)]
    return []
