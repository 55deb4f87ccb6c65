"""A sanitizer has reported a fault, and the process has ended with a failure."""

import re

from debugtool.diagnosis.explanation import Culprit, Explanation, Precedence
from debugtool.knowledge.libraries import is_platform
from debugtool.knowledge.names import base_name, short_function
from debugtool.lazy_regex import lazy_regex
from debugtool.model import Failure
from debugtool.model.native import SanitizerStack

_SANITIZER_SOURCE = lazy_regex(r"libsanitizer/|compiler-rt/|/sysdeps/|/include/c\+\+/|^(__)?interceptor_")
# These only say that a signal came, which is where a fault was noticed.
_SIGNALS = ("SEGV", "BUS", "ABRT", "ILL", "FPE")


def explain(culprit: Culprit) -> Explanation | None:
    """Returns an explanation with the lines of the access, and of the allocation, the free or the other
    access that it conflicts with.
    """
    failure = culprit.failed.failure if culprit.failed else None
    if culprit.failed is None or failure is None or (report := failure.sanitizer) is None:
        return None
    stacks = (stack for stack in report.stacks if not stack.title.startswith("Address "))
    first, *others = [*map(_described, stacks)] or [""]
    location = report.location or ""
    where = f"the address is {location}" if re.match(r"\d+ bytes ", location) else location
    # These go on after a finding, so something else may have ended the process.
    went_on = report.tool in ("UndefinedBehaviorSanitizer", "ThreadSanitizer") and failure.signal is not None
    finding = f"before that, {report.tool} had found {report.finding}: " if went_on else ""
    return Explanation(
        cause="code",
        sentence=finding + "; ".join(filter(None, (first, where))) or None,
        evidence=tuple(dict.fromkeys(filter(None, others))),
        next_step="Python itself does not free everything: set ASAN_OPTIONS=detect_leaks=0, or suppress its leaks"
        if report.tool == "LeakSanitizer"
        else None,
        is_inferred=went_on or culprit.failed.process.status is None or report.finding in _SIGNALS,
        precedence=Precedence.UNDERLYING,
    )


def label(failure: Failure) -> str | None:
    """Returns the sanitizer's finding, for a process that it has ended."""
    report = failure.sanitizer
    return f"{report.tool} found {report.finding}" if report and failure.signal is None else None


def _described(stack: SanitizerStack) -> str:
    """Returns the sanitizer's title of a stack, and its first frame outside the sanitizer and the C++ library."""
    for frame in stack.frames:
        is_runtime = is_platform(frame.library or "") or any(
            map(_SANITIZER_SOURCE.search, (frame.file or "", frame.function or ""))
        )
        if not is_runtime and (frame.function or frame.file or frame.library):
            place = f"{base_name(frame.file)}:{frame.line}" if frame.file else base_name(frame.library or "")
            where = f"in {short_function(frame.function)} ({place})" if frame.function else f"at {place}"
            title = stack.title.removesuffix(" here").removesuffix(" from") or "it happened"
            return f"{title[:1].lower() + title[1:] if title[1:2].islower() else title} {where}"
    return ""
