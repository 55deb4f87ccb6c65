"""What an error's text or a log suggests about its cause, and which errors are only symptoms of something else.

A suggestion stands only if the wait-for graph finds that cause.
"""

import re
from functools import lru_cache
from typing import get_args

from debugtool.knowledge.devices import fault_in, fault_of, is_by_watchdog, is_over_own_collective
from debugtool.knowledge.frameworks import KNOWN
from debugtool.knowledge.frameworks.facts import Meaning
from debugtool.knowledge.frameworks.mpi import STRICT_LAUNCHERS
from debugtool.knowledge.last_words import reason_in
from debugtool.knowledge.log_sources import tells_of_broken_device
from debugtool.lazy_regex import lazy_regex
from debugtool.model import Failure, LogExcerpt, Process

# An error of one of these meanings tells of other ranks, and not of the rank that has it.
ABOUT_RANKS = ("peer", "timeout")
# A failure within this many seconds of a logged error is taken to be that error arriving in the program.
SAME_EVENT = 120.0
# Each layer logs a time-out in its own words, so an error this close to one is part of it.
_SAME_BURST = 10.0
_ERRORS = sorted(KNOWN.errors, key=lambda error: get_args(Meaning).index(error.meaning))
# Python raises these for what it finds around the program, so they say nothing against the program's code.
FROM_OUTSIDE = (
    "OSError", "IOError", "ConnectionError", "ResetError", "RefusedError", "AbortedError", "BrokenPipeError",
    "TimeoutError", "FileNotFoundError", "PermissionError", "BlockingIOError", "EOFError", "MemoryError",
    "ImportError", "ModuleNotFoundError",
)  # fmt: skip
# Errors of the system, of the allocator, of broken native code, and of data that was not what had been written.
_OTHER_SYMPTOMS = lazy_regex(
    r"SystemError|OperationalError|InterfaceError|DatabaseError|BadZipFile|BadGzipFile|UnpicklingError|DecodeError"
    r"|^(?:zlib|struct)\.error|std::(?:bad_alloc|bad_array|bad_cast|bad_any|system_error|length_error|filesystem|ios)"
)
_DIFFERENT_MODELS = lazy_regex(r"DDP expects same model across all ranks|params\[\d+\] in this process with ")
_SYMPTOM_IN_MESSAGE = lazy_regex(
    r"(?i)\berrno\b|undefined symbol|shared object|too many open files|no space left|bad file descriptor|corrupt"
    r"|temporarily unavailable|(?:can ?not|can't|unable to|failed to|could not) (?:allocate|start|create|open|load|map)"
    r"|out of memory|bad_alloc|pthread_create|binary incompatib|already registered|operator \S+ does not exist"
    r"|\bstrerror\b|directory \S+ does not exist|unexpected pos \d+ vs"
    r"|address already in use|internal (?:assert|error)|unknown (?:error|exception)"
)


@lru_cache(maxsize=1024)
def meaning_of_text(type_name: str, message: str) -> Meaning | None:
    # A traceback that it quotes is another error, with a place of its own in the chain.
    text = f"{type_name}: {message.partition('Traceback (most recent call last)')[0] or message}"
    meaning = next((error.meaning for error in _ERRORS if re.search(error.text, text)), None)
    if meaning in ABOUT_RANKS and (fault := fault_in(text)):
        # NCCL's general words come before what really happened. A link also fails when its far end dies.
        return "connection" if fault.kind == "network" else None
    return meaning


@lru_cache(maxsize=1024)
def meaning_of_chain(*texts: tuple[str, str]) -> Meaning | None:
    """Returns what a chain of errors suggests. `texts` has each one's type and message, the last error first.

    The root of the chain decides, since clean-up that fails afterwards changes nothing.
    """
    meanings = [meaning_of_text(*text) for text in texts]
    if meanings and meanings[0] in ("quit", "interrupt", "child"):
        return meanings[0]
    # A loop that polls a queue is always handling Empty when something else goes wrong.
    roots = [meaning for meaning in meanings if meaning != "expired"]
    return roots[-1] if roots else "expired" if meanings else None


def meaning_of(process: Process) -> Meaning | None:
    """Returns what the process's failure suggests about its cause, such as a lost peer, or None."""
    failure = process.failure
    if failure is None:
        return None
    if failure.debugger:
        return "quit" if failure.debugger.had_input else None
    if failure.after_timeout:
        return "timeout"
    if failure.kind in ("exception", "exit") and process.logs and not fault_of(process):
        # A device's time-out reaches Python as a vague error, such as a stream that failed to synchronize.
        own = logged_error(process)
        if not (own and is_behind(own, failure)) and any(is_behind(log, failure) for log in logged(process, "victim")):
            return "timeout"
    if failure.exceptions:
        return _meaning_of_exceptions(failure)
    if failure.throw:
        return meaning_of_text(failure.throw.type, failure.throw.message or "")
    if failure.last_words and is_over_own_collective(failure):
        return meaning_of_text("", failure.last_words)
    if is_by_watchdog(failure):
        is_about_a_peer = meaning_of_text("", failure.last_words or "") == "peer"
        return None if fault_of(process) else "peer" if is_about_a_peer else "timeout"
    reason = reason_in(failure.last_words)
    return meaning_of_text("", reason) if reason else None


def _meaning_of_exceptions(failure: Failure) -> Meaning | None:
    root = failure.exceptions[-1]
    meaning = meaning_of_chain(*[(exception.type, exception.message) for exception in failure.exceptions])
    if meaning is None and meaning_of_text(root.type, root.message) == "expired":
        return "expired" if is_on_purpose(failure) else None
    return meaning


def tells_of_different_models(message: str) -> bool:
    """Returns whether DDP's constructor has compared the ranks' parameters, and found them to differ."""
    return bool(_DIFFERENT_MODELS.search(message))


def time_ended_by_launcher(process: Process) -> float | None:
    """Returns when the rank was signalled by a launcher that ends a job as soon as one rank leaves it unannounced."""
    failure = process.failure
    if process.role != "rank" or failure is None or failure.kind != "killed" or failure.sent_by is None:
        return None
    return failure.time if (failure.sent_by.name or "").startswith(STRICT_LAUNCHERS) else None


def is_on_purpose(failure: Failure) -> bool:
    """Returns whether the program looked at something and gave up, as against being surprised by an error."""
    frames = failure.exceptions[0].frames[:1] if failure.exceptions else ()
    return not failure.exceptions or any(re.search(r"\b(raise|assert)\b", frame.source or "raise") for frame in frames)


def logged(process: Process, stance: str) -> list[LogExcerpt]:
    return [log for log in process.logs if log.stance == stance]


def logged_waits(process: Process) -> list[int]:
    """Returns the ranks that the process's logs say it waited for."""
    return sorted({rank for log in process.logs for rank in log.waits_for})


def logged_error(process: Process) -> LogExcerpt | None:
    """Returns an error in the process's logs that is its own, and not just its way of losing its peers."""
    victims = logged(process, "victim")
    for log in sorted(logged(process, "cause"), key=lambda log: (not tells_of_broken_device(log), not log.fault)):
        if tells_of_broken_device(log) or log.fault or not victims:
            return log
        if log.time and all(other.time and other.time > log.time + _SAME_BURST for other in victims):
            return log
    return None


def is_behind(log: LogExcerpt, failure: Failure) -> bool:
    """Returns whether the logged error is close enough in time to be the one that the failure passes on."""
    return bool(log.time and abs(failure.time - log.time) < SAME_EVENT)


def is_symptom(failure: Failure) -> bool:
    """Returns whether the first error of its chain passes on what the system or a library met, and not why."""
    root = failure.exceptions[-1] if failure.exceptions else None
    throws = filter(None, [failure.throw, *(each.throw for each in failure.exceptions)])
    errors = [*([(root.type, root.message)] if root else []), *((each.type, each.message or "") for each in throws)]
    return any(
        kind.endswith(FROM_OUTSIDE) or _OTHER_SYMPTOMS.search(kind) or _SYMPTOM_IN_MESSAGE.search(message[:1000])
        for kind, message in errors
    )
