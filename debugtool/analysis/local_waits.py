"""Following one process's wait through its threads and workers to where it ends."""

from typing import NamedTuple

from debugtool.analysis.failure_text import describe_failure
from debugtool.analysis.family import Family
from debugtool.analysis.names import process_label
from debugtool.analysis.phrases import doing, headline, own_site, waiting
from debugtool.analysis.waits import OPENMP_BARRIER, PYTHON_LOCK, user_frame
from debugtool.model import Process, Thread, WaitEdge

_MOST_STEPS = 8


class Trail(NamedTuple):
    sentences: list[str]
    # The processes that it passed, the last one first.
    processes: list[Process]
    edges: list[WaitEdge]
    pattern: str | None = None
    # Each step was read from the kernel or the lock itself.
    proven: bool = False


def _thread_label(process: Process, thread: Thread) -> str:
    if thread.tid == process.pid:
        return "its main thread"
    return f'thread {thread.tid} "{thread.name}"' if thread.name else f"thread {thread.tid}"


def gil_deadlock(process: Process) -> Trail | None:
    """The GIL's holder blocks on something that a thread which needs the GIL has to provide."""
    holder = next((thread for thread in process.threads if thread.gil == "holds"), None)
    waiters = [thread for thread in process.threads if thread.gil == "waits"]
    if not (holder and waiters and holder.wait and holder.wait.kind in ("join", "lock", "queue", "idle")):
        return None
    awaited = next((thread for thread in waiters if thread.tid == holder.blocked_by), None)
    waiter = awaited or max(waiters, key=lambda thread: user_frame(thread.frames) is not None)
    sentences = [
        f"GIL deadlock in {process_label(process)}: {_thread_label(process, holder)} holds the GIL "
        f"while it waits {waiting(holder.wait)}{own_site(holder.frames)}",
        f"{_thread_label(process, waiter)}{', which it waits for,' if awaited else ''} "
        f"needs the GIL{own_site(waiter.frames)}",
    ]
    return Trail(sentences, [process], [], "gil_deadlock", proven=awaited is not None)


def follow(process: Process, family: Family, depth: int = 0) -> Trail:
    if deadlock := gil_deadlock(process):
        return deadlock
    main = process.main_thread
    sentence = f"{process_label(process)} is {doing(main)}"
    if main is None or main.wait is None:
        return Trail([sentence], [process], [])
    if main.blocked_by:
        return _follow_threads(process, main, sentence)
    if main.lock_holder:
        holder = family.find(process.host, main.lock_holder)
        name = process_label(holder) if holder else f"pid {main.lock_holder}"
        return Trail([sentence, f"the lock on {main.syscall_file or 'that file'} was taken by {name}"], [process], [])
    if _holds_an_inherited_lock(process, main):
        reason = "it was forked and has no other thread to release that lock, so it was probably inherited through fork"
        return Trail([sentence, reason], [process], [], "inherited_lock")
    if process.forked and main.wait.call == OPENMP_BARRIER and len(process.threads) == 1:
        reason = "it was forked after OpenMP had started, and OpenMP's threads do not survive a fork"
        return Trail([sentence, reason], [process], [], "inherited_lock")
    stuck = [helper for helper in family.helpers(process) if _is_at_work(helper)]
    if stuck and depth < _MOST_STEPS and (main.wait.kind in ("join", "queue")):
        rest = follow(stuck[0], family, depth + 1)
        edge = WaitEdge([process.key], [helper.key for helper in stuck], main.wait.call)
        return rest._replace(
            sentences=[sentence, *rest.sentences], processes=[*rest.processes, process], edges=[edge, *rest.edges]
        )
    dead = [(child, child.failure) for child in family.children(process) if child.ended and child.failure]
    for child, failure in [(child, failure) for child, failure in dead if not failure.consequence][-1:]:
        opening, *where = describe_failure(child, failure)
        return Trail(
            [sentence, f"{process_label(child)} died before that: {opening}", *where[:1]], [child, process], []
        )
    return Trail([sentence, *_other_threads(process, main)], [process], [])


def _follow_threads(process: Process, main: Thread, sentence: str) -> Trail:
    by_tid = {thread.tid: thread for thread in process.threads}
    sentences, seen, thread = [sentence], [main.tid], main
    while thread.blocked_by in by_tid and len(seen) < _MOST_STEPS:
        link = "it waits for" if thread.wait and thread.wait.kind == "join" else "that is held by"
        thread = by_tid[thread.blocked_by]
        if thread.tid in seen:
            return Trail(
                [*sentences, f"{link} {_thread_label(process, thread)}: a deadlock"],
                [process],
                [],
                "thread_deadlock",
                True,
            )
        sentences.append(f"{link} {_thread_label(process, thread)}, which is {doing(thread)}")
        seen.append(thread.tid)
    return Trail(sentences, [process], [])


def _other_threads(process: Process, main: Thread) -> list[str]:
    """Python's locks and queues record no owner, so the user's other threads are named as candidates."""
    died = [
        f"one of its threads died earlier of {error.type}: {headline(error.message)}{own_site(error.frames)}"
        for error in process.thread_exceptions[:1]
    ]
    if main.wait is None or main.wait.kind not in ("lock", "join", "queue", "gil"):
        return died
    others = [thread for thread in process.threads if thread is not main and user_frame(thread.frames)]
    return died + [f"{_thread_label(process, thread)} is {doing(thread)}" for thread in others[:2]]


def _holds_an_inherited_lock(process: Process, main: Thread) -> bool:
    if not process.forked or main.wait is None or main.wait.call not in (PYTHON_LOCK, "a mutex", "a futex"):
        return False
    return all(thread is main or (thread.wait and thread.wait.kind == "idle") for thread in process.threads)


def _is_at_work(process: Process) -> bool:
    main = process.main_thread
    return main is None or main.wait is None or main.wait.kind != "idle"
