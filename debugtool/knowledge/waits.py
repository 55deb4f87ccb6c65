"""Recognising the call that a thread is blocked in."""

import re
from collections.abc import Hashable, Iterable
from functools import lru_cache
from itertools import takewhile
from operator import attrgetter

from debugtool.knowledge.devices import HOUSEKEEPING, driver_call, is_housekeeper
from debugtool.knowledge.frameworks import KNOWN, openmp
from debugtool.knowledge.frameworks.asyncio import LOOP_LIBRARY
from debugtool.knowledge.frameworks.facts import BlockingCall, Relay
from debugtool.knowledge.frameworks.python import (
    CHILD,
    FILE_LOCK,
    FUTEX,
    GIL,
    MUTEX,
    NATIVE_LOOP,
    POLLING,
    PROMPT,
    SQLITE,
    STOP_SIGNAL,
)
from debugtool.knowledge.glue import INTERPRETER, glue_kind, in_system_library, in_transport, own_frames, user_frame
from debugtool.knowledge.names import base_name, short_function
from debugtool.lazy_regex import lazy_regex
from debugtool.model import Frame, Frames, Needs, Process, SampledStack, Thread, Wait

COMMUNICATION = frozenset({"collective", "send", "receive", "rendezvous", "finalize", "device"})
POINT_TO_POINT = frozenset({"send", "receive"})
STANDARD_INPUT = "standard input"

_SYSCALLS: dict[str, Wait] = {
    **dict.fromkeys(("nanosleep", "clock_nanosleep", "pause", "sigsuspend", "sigtimedwait"), Wait("sleep", "sleep")),
    **dict.fromkeys(("wait4", "waitid"), Wait("join", CHILD)),
    **dict.fromkeys(("flock", "fcntl"), Wait("lock", FILE_LOCK)),
    "futex": Wait("lock", FUTEX),
}
_GIL_TAKERS = lazy_regex(r"take_gil|PyEval_(RestoreThread|AcquireThread)|PyGILState_Ensure")
_WAITING_MODULES = lazy_regex(
    "|".join([r"/(selectors|popen_fork)\.py$", *(call.file for call in KNOWN.primitives if call.file)])
)
# Its number differs from run to run.
_NUMBERED = lazy_regex(r"^(pipe|socket):\[\d+\]$")
_STATE_OF = attrgetter("name", "syscall", "syscall_file", "loop", "motion", "busy", "needs")
_RELAY_DEPTH = 12


def unqualified(function: str | None) -> str:
    """Returns the function's name without its class, which a method's has in front from Python 3.11 on."""
    return (function or "").rpartition(".")[2]


def communicates(thread: Thread | None) -> bool:
    return thread is not None and thread.wait is not None and thread.wait.kind in COMMUNICATION


def is_idle(thread: Thread) -> bool:
    return thread.wait is not None and thread.wait.kind == "idle"


@lru_cache(maxsize=4096)
def is_waiting_module(file: str) -> bool:
    """Returns whether the file is one of the modules that implement locks, queues and the like."""
    return bool(_WAITING_MODULES.search(file))


def sleeps_in_sqlite(thread: Thread) -> bool:
    """Returns whether the thread is in SQLite's busy handler, between two tries to lock a database."""
    native = takewhile(lambda frame: frame.kind == "native", thread.frames)
    names = (f"{frame.function} {base_name(frame.library or '')}" for frame in native)
    return "nanosleep" in (thread.syscall or "") and any(re.search(SQLITE, name) for name in names)


def recognise_waits(processes: Iterable[Process]) -> None:
    """A wait that an earlier release stored stays where today's tables find none."""
    # Ranks share their stacks, so there are few different cases.
    known: dict[Hashable, Wait | None] = {}
    for process in processes:
        failure = process.failure
        # The thread that reported an exception is stored with the traceback for its stack. It waits there no longer.
        traceback = failure.exceptions[0].frames if failure and failure.exceptions else None
        for thread in process.threads:
            is_main = thread.tid == process.pid
            case = id(thread.frames), _STATE_OF(thread), thread.sleep_left is None, not thread.blocked_by, is_main
            if case not in known:
                known[case] = recognise_wait(thread, is_main=is_main)
            if (wait := known[case]) and (thread.syscall or thread.frames != traceback):
                thread.wait = wait
                thread.gil = "waits" if wait.kind == "gil" else thread.gil
        _follow_relay(process)


def name_collective_work(processes: Iterable[Process]) -> None:
    """For after the analysis, to which such a thread is idle: it ends no other wait, and maybe nobody needs it."""
    for process in processes:
        for thread in process.threads:
            if is_idle(thread) and (function := _collective_work_in(thread.frames)):
                thread.wait = Wait("collective", function)


@lru_cache(maxsize=4096)
def _collective_work_in(frames: Frames) -> str | None:
    names = (short_function(frame.function or "") for frame in frames if frame.kind == "native")
    return next((name for name in names if any(re.fullmatch(work, name) for work in KNOWN.collective_work)), None)


def _follow_relay(process: Process) -> None:
    main = process.main_thread
    if main is None or process.role != "rank" or communicates(main):
        return
    for relay in _relays_in(main.frames):
        others = [thread for thread in process.threads if thread is not main]
        if any(_is_in(thread.frames, relay.back) for thread in others) if relay.back else all(map(is_idle, others)):
            main.wait = Wait("collective", relay.name)
            return


@lru_cache(maxsize=4096)
def _relays_in(frames: Frames) -> list[Relay]:
    return [relay for relay in KNOWN.relays if _is_in(frames, relay.front)]


def _is_in(frames: Frames, function: str) -> bool:
    return any(re.search(function, frame.function or "") for frame in frames[:_RELAY_DEPTH])


def recognise_wait(thread: Thread, *, is_main: bool) -> Wait | None:
    frames, syscall, file, needs = thread.frames, thread.syscall, thread.syscall_file, thread.needs or Needs()
    if syscall == "stopped":
        return Wait("sleep", STOP_SIGNAL) if is_main else None
    if syscall == "futex" and _waits_for_gil(frames):
        return Wait("gil", GIL)
    if not is_main and is_housekeeper(thread):
        return Wait("idle", HOUSEKEEPING)
    if (call := _first_fit(frames, primitives=False)) and call.spins:
        return Wait(call.kind, call.name)
    # One round of a polling loop can itself block for good.
    is_blocked = syscall and thread.motion == "stuck" and thread.sleep_left is None
    if not is_blocked and (thread.loop == "polling" or (thread.loop == "sleeping" and syscall)):
        return Wait("poll", POLLING)
    head = list(takewhile(lambda frame: frame.kind == "native", frames))
    if entry := driver_call(frames):
        return _wait_in_driver(frames, entry)
    if head and not syscall and not any(map(in_transport, head)):
        return None
    # Input that another of the job's processes writes is no prompt.
    on_terminal = (file or "").startswith((STANDARD_INPUT, "/dev/tty", "/dev/pts/")) and not needs.processes
    if on_terminal and is_main and syscall not in ("write", "writev"):
        return Wait("input", PROMPT)
    call = _first_fit(frames, primitives=False)
    is_telling = call and not (call.kind == "input" and needs.processes)
    if call and is_telling and (is_main or len(head) < len(frames) or call.kind in (*COMMUNICATION, "lock")):
        return Wait(call.kind, call.name)
    if any(re.search(openmp.LIBRARY, frame.library or "") for frame in head[:2]):
        wait = Wait("join", openmp.BARRIER)
    elif syscall and (call := _first_fit(frames, primitives=True)):
        wait = Wait(call.kind, call.name)
    elif syscall:
        wait = _SYSCALLS.get(syscall) or Wait("io", _syscall_name(syscall, file))
    else:
        return None
    if thread.busy and wait.kind == "io" and not needs.channel and thread.sleep_left is None:
        return None  # a thread that computes is often stopped in the middle of some quick system call
    has_a_purpose = thread.blocked_by or wait.call == MUTEX or needs.channel == "writes" or user_frame(frames)
    return Wait("idle", wait.call) if not has_a_purpose and _has_no_task(frames, wait, is_main) else wait


def file_name(file: str) -> str:
    """Returns what to call a system call's file: its path, `a pipe` or `a socket`."""
    return _NUMBERED.sub(r"a \1", file)


def _syscall_name(syscall: str, file: str | None) -> str:
    return f"{syscall} on {file_name(file)}" if file else syscall


def name_without_file(wait: Wait, place: Thread | SampledStack) -> str:
    """Returns the name of the wait in this place, such as `read` for one that is called `read on a pipe`."""
    syscall = place.syscall
    return syscall if syscall and wait.call == _syscall_name(syscall, place.syscall_file) else wait.call


def _wait_in_driver(frames: Frames, entry: str) -> Wait:
    """Returns the wait of a thread that is inside a device's driver.

    A collective only queues work, so a thread that blocks in one may be waiting for any earlier one.
    """
    call = _first_fit(frames, primitives=False)
    if call is None or call.kind == "device" or call.kind not in COMMUNICATION:
        return Wait("device", entry)
    return Wait("device" if call.kind == "collective" else call.kind, call.name)


def _has_no_task(frames: Frames, wait: Wait, is_main: bool) -> bool:
    """Returns whether a thread without the user's frames is a library's background thread, or a pool's
    worker between tasks.
    """
    found = _worker_loop(frames)
    if found is None:
        return not is_main
    inner = (frame for frame in frames[: found[0]] if frame.kind == "python")
    takes_task = wait.kind != "sleep" and wait.call != "Queue.put"
    return takes_task and all(is_waiting_module(frame.file or "") for frame in inner)


@lru_cache(maxsize=4096)
def _worker_loop(frames: Frames) -> tuple[int, frozenset[str]] | None:
    for index, frame in enumerate(own_frames(frames)):
        name = unqualified(frame.function) if frame.kind == "python" else None
        loops = [
            loop for loop in KNOWN.worker_loops if loop.function == name and re.search(loop.file, frame.file or "")
        ]
        if loops:
            return index, frozenset(call for loop in loops for call in loop.serves)
    return None


def calls_served(thread: Thread) -> frozenset[str]:
    """Returns the names of the calls that wait for this thread's results, if it is a pool's worker that runs a task."""
    found = _worker_loop(thread.frames)
    return found[1] if found and not is_idle(thread) else frozenset()


def call_behind(thread: Thread) -> BlockingCall | None:
    """Returns the blocking call that the thread is in, also where its wait is named for a loop around that call."""
    return call_in(thread.frames)


@lru_cache(maxsize=4096)
def call_in(frames: Frames) -> BlockingCall | None:
    return _first_fit(frames, primitives=False) or _first_fit(frames, primitives=True)


@lru_cache(maxsize=4096)
def _first_fit(frames: Frames, *, primitives: bool) -> BlockingCall | None:
    inner = list(takewhile(lambda frame: not (frame.user and frame.kind == "python"), own_frames(frames)))
    if primitives:
        # Only the module that blocks: a worker's loop further out may itself have been started from a join.
        inner = list(takewhile(lambda frame: frame.kind == "native" or is_waiting_module(frame.file or ""), inner))
        if _is_in_uvloop(inner):
            return NATIVE_LOOP
    for frame in reversed(inner):
        is_native = frame.kind == "native"
        name = short_function(frame.function or "") if is_native else unqualified(frame.function)
        for call in KNOWN.primitives if primitives else KNOWN.calls:
            fits_file = not is_native and re.search(call.file, frame.file or "") if call.file else is_native
            if fits_file and re.fullmatch(call.function, name):
                owners = KNOWN.collective_owners if call.kind == "collective" else ()
                words = [word for path, word in owners if any(path in (other.file or "") for other in inner)]
                name = call.name.format(name.replace("PMPI_", "MPI_"))
                if words:
                    return call._replace(name=f"{words[0]} {name}", short_name=call.short_name or name)
                return call._replace(name=name)
    return None


def _is_in_uvloop(frames: list[Frame]) -> bool:
    polls = any("epoll" in (frame.function or "") for frame in takewhile(in_system_library, frames))
    return polls and any(LOOP_LIBRARY in (frame.library or "") for frame in frames)


def _waits_for_gil(frames: Frames) -> bool:
    """Returns whether the stack waits for the GIL.

    In a stripped interpreter `take_gil` has no name, but it is the only code there that waits on a condition.
    """
    system = list(takewhile(in_system_library, frames))
    callers = frames[len(system) : len(system) + 2]
    if any(_GIL_TAKERS.match(frame.function or "") for frame in callers):
        return True
    on_condition = any("pthread_cond_timedwait" in (frame.function or "") for frame in system)
    return on_condition and any(frame.function is None and glue_kind(frame) == INTERPRETER for frame in callers[:1])
