"""Whether a job that looks still is hung. Only a proof may end a job; anything less is a suspicion."""

from typing import Literal, NamedTuple

from debugtool.analysis.family import Family, communicating_thread
from debugtool.analysis.names import process_label
from debugtool.analysis.phrases import doing, own_site, site
from debugtool.analysis.waits import COMMUNICATION, DATALOADER, FUTURE, STOP_SIGNAL, SUBPROCESS, user_frame
from debugtool.model import Process, Run, Thread

State = Literal["blocked", "undecided", "progress"]
_ORDER: tuple[State, ...] = ("blocked", "undecided", "progress")
# A sleep that ends within this many seconds, or ten times the stall, is taken to be meant.
_SHORT_SLEEP = 60.0


class Assessment(NamedTuple):
    state: State
    # Why it is not blocked, as a sentence.
    reason: str = ""


_BLOCKED = Assessment("blocked")


def _liveliest(assessments: list[Assessment]) -> Assessment:
    return max(assessments, key=lambda assessment: _ORDER.index(assessment.state), default=_BLOCKED)


def assess(run: Run) -> Assessment:
    family = Family(run)
    patience = max(_SHORT_SLEEP, 10 * (run.stalled or 0))
    principals = family.principals
    found = [_process(process, family, patience, 0) for process in principals]
    keys = {process.key for process in principals}
    # Whoever has just sent the signal that ends a job is bound to be moving.
    for process in family.live if run.trigger != "signal" else ():
        main = None if process.key in keys or process.role == "worker" else process.main_thread
        if main and (process.role in ("server", "scheduler") or user_frame(main.frames)):
            found.append(_sign_of_work(process, main))
    seen = {process.rank for process in run.processes}
    remote = next(
        (rank for rank in family.ranks if rank.spans_hosts and len(seen - {None}) < (rank.world_size or 0)), None
    )
    if remote and all(map(communicating_thread, family.ranks)):
        found.append(Assessment("undecided", "the ranks here may be waiting for a busy rank that dbgrun does not see"))
    return _liveliest(found) if principals else Assessment("undecided", "no process was captured")


def _sign_of_work(process: Process, thread: Thread) -> Assessment:
    label = process_label(process) if thread.tid == process.pid else f"thread {thread.tid} of {process_label(process)}"
    if thread.wait and thread.wait.kind == "input":
        return Assessment("progress", f"{label} is waiting for input{own_site(thread.frames)}")
    if thread.motion == "moving":
        # Libraries keep threads that log and send heartbeats whatever happens to the job.
        meant = thread.tid == process.pid or user_frame(thread.frames) is not None
        return Assessment("progress" if meant else "undecided", f"{label} is moving; it is now {doing(thread)}")
    spins_to_wait = thread.wait is not None and thread.wait.kind in (*COMMUNICATION, "poll", "gil", "idle")
    if (thread.busy and not spins_to_wait) or (thread.wait is None and thread.motion != "stuck" and thread.frames):
        return Assessment("undecided", f"{label} is still computing{site(thread.frames)}")
    return _BLOCKED


def _ends_by_itself(process: Process, thread: Thread, patience: float) -> Assessment:
    wait, label = thread.wait, process_label(process)
    if wait is None or wait.kind in (*COMMUNICATION, "poll", "gil", "idle") or wait.call == DATALOADER:
        return _BLOCKED
    if wait.call == STOP_SIGNAL:
        return Assessment("undecided", f"{label} is {doing(thread)}")
    importing = any("importlib._bootstrap" in (frame.file or "") for frame in thread.frames)
    if wait.kind == "sleep" and importing:
        return Assessment("undecided", f"{label} is in a slow import{own_site(thread.frames)}")
    if _wakes_soon(thread, patience) or (wait.kind in ("sleep", "io", "queue") and thread.motion == "spinning"):
        return Assessment("undecided", f"{label} is {doing(thread)}, which may end by itself")
    return _BLOCKED


def _process(process: Process, family: Family, patience: float, depth: int) -> Assessment:
    main = process.main_thread
    if main is None or not main.frames:
        return Assessment("undecided", f"{process_label(process)} could not be captured")
    found = [_sign_of_work(process, main), _ends_by_itself(process, main, patience)]
    others = [thread for thread in process.threads if thread is not main]
    if main.wait and main.wait.kind in COMMUNICATION:
        # It waits for its peers, so only a thread of the user's own could yet change anything.
        signs = [_sign_of_work(process, thread) for thread in others if user_frame(thread.frames)]
        return _liveliest(found + [sign._replace(state="undecided") for sign in signs if sign.state != "blocked"])
    for thread in _awaited(main, others):
        found.append(_sign_of_work(process, thread))
        if _shut_out(main, thread):
            continue
        if user_frame(thread.frames):
            found.append(_ends_by_itself(process, thread, patience))
        elif _has_an_errand(thread, main) and _wakes_soon(thread, patience):
            found.append(Assessment("undecided", f"a timer of {process_label(process)} runs out soon"))
    helpers = family.helpers(process) if depth < 8 else []
    found += [_process(helper, family, patience, depth + 1) for helper in helpers]
    if main.wait and main.wait.call == SUBPROCESS and not helpers:
        found.append(Assessment("undecided", f"{process_label(process)} waits for a program that is not Python"))
    return _liveliest(found)


def _wakes_soon(thread: Thread, patience: float) -> bool:
    return thread.sleep_left is not None and thread.sleep_left < patience


def _has_an_errand(thread: Thread, main: Thread) -> bool:
    """A thread with none of the user's frames may still act for the user, unlike a library's heartbeat."""
    files = [frame.file or "" for frame in thread.frames if frame.kind == "python"]
    is_timer = bool(files) and all(file.endswith("/threading.py") for file in files)
    serves_futures = any(file.endswith(("/concurrent/futures/thread.py", "/asyncio/base_events.py")) for file in files)
    return thread.gil != "waits" and (
        is_timer or (serves_futures and main.wait is not None and main.wait.call == FUTURE)
    )


def _shut_out(main: Thread, thread: Thread) -> bool:
    """While the main thread blocks with the GIL in hand, no other Python thread can do anything."""
    return main.gil == "holds" and any(frame.kind == "python" for frame in thread.frames)


def _awaited(main: Thread, others: list[Thread]) -> list[Thread]:
    """The threads that could end the main thread's wait. Where their waits close a ring, only those in it."""
    by_tid = {thread.tid: thread for thread in [main, *others]}
    holder = next((thread for thread in by_tid.values() if thread.gil == "holds"), None)
    ring, thread = [main], main
    while following := holder if thread.gil == "waits" else by_tid.get(thread.blocked_by or -1):
        if any(following is seen for seen in ring):
            return ring[1:]
        ring.append(thread := following)
    return others
