"""Recognising a device's part in a stack or an error: a wait in its driver, a watchdog's thread, a fault."""

import re
from collections.abc import Iterator
from functools import lru_cache
from itertools import dropwhile, takewhile

from debugtool.knowledge.frameworks import KNOWN
from debugtool.knowledge.frameworks.facts import Fault
from debugtool.knowledge.frameworks.nccl import ABORTING
from debugtool.knowledge.glue import in_system_library
from debugtool.knowledge.log_sources import logs_with_role
from debugtool.knowledge.names import base_name, short_function
from debugtool.lazy_regex import lazy_regex
from debugtool.model import CaughtThrows, Failure, Frame, Frames, LogExcerpt, Process, Run, Thread

_DRIVER_LIBRARIES = lazy_regex("|".join(KNOWN.driver_libraries))
_POLLING_LIBRARIES = lazy_regex("|".join((*KNOWN.driver_libraries, *KNOWN.device_transports)))
_DRIVER_CALLS = lazy_regex("|".join(KNOWN.driver_calls))
_WATCHDOGS = lazy_regex("|".join(KNOWN.watchdogs))
_WATCHDOG_ABORTS = lazy_regex("|".join(KNOWN.watchdog_aborts))
_FAULTS = {fault.kind: fault for fault in reversed(KNOWN.faults)}
# The call of a thread that only looks after devices or collectives.
HOUSEKEEPING = "housekeeping"
# The device reports these at some later call, and not at the launch of the kernel that had them.
IN_A_KERNEL = ("assert", "access", "kernel")


def _in_driver(frame: Frame) -> bool:
    return bool(_DRIVER_LIBRARIES.match(base_name(frame.library or "")))


@lru_cache(maxsize=4096)
def driver_call(frames: Frames) -> str | None:
    """Returns the call by which a thread that is now inside a device's driver got there."""
    native = list(dropwhile(in_system_library, takewhile(lambda frame: frame.kind == "native", frames)))
    if not (native and _in_driver(native[0])):
        return None
    # The runtime is often linked into its caller, so its calls are known by name alone.
    names = (short_function(frame.function or "") for frame in reversed(native))
    return next(filter(_DRIVER_CALLS.fullmatch, names), "the device's driver")


@lru_cache(maxsize=4096)
def _was_started_by_a_driver(frames: Frames) -> bool:
    """Returns whether the stack is all the driver's or NCCL's, whose threads poll whether or not anything moves."""
    libraries = [base_name(frame.library or "") for frame in frames if not in_system_library(frame)]
    return bool(libraries) and all(map(_POLLING_LIBRARIES.match, libraries))


@lru_cache(maxsize=4096)
def _runs_a_watchdog(frames: Frames) -> bool:
    is_native = all(frame.kind == "native" for frame in frames)
    return is_native and any(_WATCHDOGS.match(frame.function or "") for frame in frames)


def is_watchdog(thread: Thread | None) -> bool:
    return thread is not None and (thread.name in KNOWN.watchdog_threads or _runs_a_watchdog(thread.frames))


def is_housekeeper(thread: Thread) -> bool:
    """Returns whether a background thread looks after devices or collectives, which is neither a wait nor progress."""
    return is_watchdog(thread) or thread.name in KNOWN.store_threads or _was_started_by_a_driver(thread.frames)


def has_blocking_launches(run: Run) -> bool:
    """Returns whether each launch of a kernel waited for its end, so that a fault came on the line that caused it."""
    return any(run.environment.get(name) == "1" for name in KNOWN.blocking_launches)


def is_by_watchdog(failure: Failure) -> bool:
    """Returns whether a watchdog ended the process, so that the failure's stacks do not show what went wrong."""
    thrown = (failure.throw.rethrown or failure.throw.thrown) if failure.throw else None
    return failure.signal == "SIGABRT" and (is_watchdog(failure.thread or thrown) or is_over_own_collective(failure))


def is_over_own_collective(failure: Failure) -> bool:
    """Returns whether the newer NCCL backend aborted, which it does only where one of the rank's operations failed."""
    frames = failure.thread.frames if failure.thread and failure.signal == "SIGABRT" else ()
    return any(_WATCHDOG_ABORTS.match(frame.function or "") for frame in frames)


def abort_reason(failure: Failure) -> str:
    """Returns the reason that the newer NCCL backend printed for its abort, or an empty text."""
    found = re.search(ABORTING, failure.last_words or "")
    return found[1] if found else ""


@lru_cache(maxsize=1024)
def fault_in(text: str) -> Fault | None:
    return next((fault for fault in KNOWN.faults if re.search(fault.text, text)), None)


def texts_of(failure: Failure) -> Iterator[str]:
    """Yields what the failure's errors say, starting at the root of their chain."""
    yield from (f"{error.type}: {error.message}" for error in reversed(failure.exceptions))
    if failure.throw and failure.signal:
        yield f"{failure.throw.type}: {failure.throw.message or ''}"
    if failure.last_words and is_over_own_collective(failure):
        yield failure.last_words


def kernel_reports(process: Process) -> list[LogExcerpt]:
    """Returns the log excerpts that say in which kernel the process's fault happened."""
    return logs_with_role(process, "kernel_message", "device_core")


def fault_of(process: Process) -> Fault | None:
    """Returns the fault of a device or of the network that the process failed of."""
    if process.failure is None:
        return None
    # After an assert, the next call may only say that cuBLAS failed, and the driver aborts after writing a core.
    reported = (_FAULTS[log.fault] for log in kernel_reports(process) if log.fault)
    return next(reported, None) or next(filter(None, map(fault_in, texts_of(process.failure))), None)


def caught_out_of_memory(process: Process) -> CaughtThrows | None:
    """Returns the device's out-of-memory errors that the process caught.

    A program that skips a batch for want of device memory skips that batch's collectives too.
    """
    return next((each for each in process.caught if (fault := fault_in(each.type)) and fault.kind == "memory"), None)
