"""The sentences about devices: waits behind what was queued on them, and their faults."""

import re

from debugtool.diagnosis.actors import Actor
from debugtool.diagnosis.findings import Finding
from debugtool.diagnosis.phrases import actor_label, named, own_site, verb
from debugtool.diagnosis.places import place_of
from debugtool.knowledge.devices import (
    IN_A_KERNEL,
    abort_reason,
    fault_of,
    has_blocking_launches,
    is_by_watchdog,
    is_over_own_collective,
    kernel_reports,
    texts_of,
)
from debugtool.knowledge.family import grouped
from debugtool.knowledge.frameworks import KNOWN
from debugtool.knowledge.glue import python_site
from debugtool.knowledge.log_meanings import clause
from debugtool.knowledge.log_sources import logs_with_role
from debugtool.knowledge.threads import working_threads
from debugtool.knowledge.words import counted, headline
from debugtool.lazy_regex import lazy_regex
from debugtool.model import Failure, Process, Run

_MOST_PLACES = 3
_LAST_ERROR = lazy_regex(r"Last [Ee]rror:\s*(\S[^\n]*)")
_WATCHDOGS_WORDS = lazy_regex(r"^.*?(watchdog thread terminated with exception|event query): ", re.DOTALL)
_TIMED_OUT = lazy_regex(r"SeqNum=(\d+), OpType=(\w+).*?ran for (\d+)\d{3} milliseconds")


def blocking_sentence(actors: list[Actor], *, is_over: bool) -> str:
    """Returns the sentence on the later calls in which ranks block that wait for one collective."""
    groups = grouped(actors, place_of)
    places = [f"in {group[0].wait.call}{own_site(group[0].calling_frames)}" for group in groups if group[0].wait]
    block = "blocked" if is_over else verb(actors, "blocks", "block")
    if len(groups) == 1:
        return f"{verb(actors, 'it', 'they')} {block} later, {places[0]}"
    shown = [f"{actor_label(group)} {place}" for group, place in zip(groups[:_MOST_PLACES], places, strict=False)]
    rest = f"; the rest in {counted(len(groups) - _MOST_PLACES, 'other place')}" if groups[_MOST_PLACES:] else ""
    return f"they {block} later: {'; '.join(shown)}{rest}"


def all_on_devices(actors: list[Actor], wait: str) -> str:
    """Returns the sentence on ranks that all wait for their devices, and cannot be told apart."""
    if any(actor.queued for actor in actors):
        return f"all ranks {wait} for a collective that each of them has queued, so none can be singled out"
    return (
        f"all ranks {wait} for their devices, and without Flight Recorder their lines do not say for which collective"
    )


def watchdog_sentence(failure: Failure) -> str:
    """Returns what follows `rank 1 failed: ` for an abort from a watchdog's thread."""
    if is_over_own_collective(failure):
        # Its reason is a word and then its own name, as in `timeout - timeout watchdog detected operation timeout`.
        kind, _, detail = abort_reason(failure).partition(" - ")
        reason = "a collective timed out" if kind.startswith("timeout") else headline(detail or kind)
        return f"the watchdog aborted: {reason or 'a collective failed'}"
    message = _WATCHDOGS_WORDS.sub("", (failure.throw and failure.throw.message) or "")
    if found := _TIMED_OUT.search(message):
        return f"the watchdog aborted after {found[3]} s in collective {found[1]} ({found[2].lower()})"
    return f"the watchdog aborted: {headline(message)}" if message else "the watchdog's monitor aborted"


def last_error(failure: Failure) -> list[str]:
    found = next(filter(None, map(_LAST_ERROR.search, texts_of(failure))), None)
    return [f"NCCL's last error: {headline(found[1])}"] if found else []


def fault_sentences(process: Process, failure: Failure, kernel_caveat: str) -> list[str]:
    """Returns the sentences on a device's fault, of which the first follows `rank 1 failed: `.

    There are none where the error's own words say it best.
    """
    fault = fault_of(process)
    if fault is None or (fault.kind == "memory" and failure.exceptions and not last_error(failure)):
        return []
    text = _WATCHDOGS_WORDS.sub("", next(texts_of(failure), ""))
    words = last_error(failure) or ([headline(text)] if text else [])
    if fault.kind == "network":
        matches = (re.search(pattern, text) for text in texts_of(failure) for pattern in KNOWN.peer_hosts)
        peer = next(filter(None, matches), None)
        return [f"{fault.name} between {process.host} and {peer[1] if peer else 'another host'}", *words]
    if fault.kind not in IN_A_KERNEL:
        return [f"{fault.name}, on {process.host}", *words, *_noticed(process, failure)]
    if reports := kernel_reports(process):
        # An assert's own words say more than its core.
        reports = logs_with_role(process, "kernel_message") or reports
        return [*(clause(report) for report in reports), *_noticed(process, failure, kernel_caveat)]
    hint = ["the kernel printed its file, line and condition to standard error: look there for `Assertion`"]
    return [fault.name, *(hint if fault.kind == "assert" else words), *_noticed(process, failure, kernel_caveat)]


def _noticed(process: Process, failure: Failure, caveat: str = "") -> list[str]:
    if failure.exceptions:
        return [f"it was noticed{own_site(failure.exceptions[-1].frames)}{caveat}"]
    lines = (python_site(thread.frames) for thread in working_threads(process))
    by = "the watchdog" if is_by_watchdog(failure) else "the driver"
    return [f"it was noticed by {by}, while Python was at {named(line)}{caveat}" for line in lines if line][:1]


def launch_caveat(finding: Finding, run: Run) -> str:
    """Returns what follows the sentence on where a kernel's fault was noticed."""
    if has_blocking_launches(run) and finding.causes[0].failure.exceptions:
        return ", which launched the kernel, unless an extension had launched it just before and ignored the error"
    return ", which need not be the line at fault: the kernel was launched there or earlier"
