"""What a captured asyncio task is to its job: one that rests, one that serves a request, or one that cannot go on."""

from collections.abc import Hashable

from debugtool.knowledge.frameworks.asyncio import (
    ASYNC_LOCK,
    BARE_FUTURE,
    CONNECTIONS,
    EVENT,
    QUEUE_GET,
    SEMAPHORE,
    SLEEP,
    is_poll,
)
from debugtool.knowledge.frameworks.python import EVENT_LOOP
from debugtool.knowledge.glue import user_frame
from debugtool.model import EventLoop, Needs, Process, Task, Thread

_NO_NEEDS = Needs()
# A program sleeps this long only to stay alive.
_FOR_EVER = 3000.0


def needs_of_task(task: Task) -> Needs:
    return task.needs or _NO_NEEDS


def call_of(task: Task) -> str | None:
    return task.awaits.call if task.awaits and task.state == "waiting" else None


def named_tasks(process: Process, positions: tuple[int, ...]) -> list[Task]:
    return [process.tasks[position] for position in positions if 0 <= position < len(process.tasks)]


def loop_on(process: Process, tid: int | None) -> EventLoop | None:
    return next((loop for loop in process.event_loops if loop.tid == tid), None)


def thread_of(process: Process, task: Task) -> Thread | None:
    """Returns the thread that runs the task's loop."""
    return next((thread for thread in process.threads if task.tid is not None and thread.tid == task.tid), None)


def tasks_on(process: Process, tid: int | None) -> list[Task]:
    """Returns the live tasks of that thread's loop."""
    return [task for task in process.tasks if task.tid == tid and tid is not None and task.state != "died"]


def runs_own_tasks(process: Process, thread: Thread) -> bool:
    """Returns whether the thread's loop has tasks of the user's, which the thread's stack does not show."""
    return any(user_frame(task.frames) for task in tasks_on(process, thread.tid))


def is_in_its_loop(thread: Thread) -> bool:
    """Returns whether the thread waits for its loop's next event, and is not in a task or a callback."""
    polls = thread.syscall is None or is_poll(thread.syscall)
    return polls and thread.wait is not None and thread.wait.call == EVENT_LOOP


def holds_up_its_loop(process: Process, thread: Thread) -> bool:
    """Returns whether the thread stays in one task or callback.

    A busy loop is often caught in one too, but it moves.
    """
    return loop_on(process, thread.tid) is not None and not is_in_its_loop(thread) and thread.motion != "moving"


def as_thread(process: Process, task: Task) -> Thread:
    """Returns the task as a `Thread`, which is how the graph sees anything that waits."""
    wait = task.awaits if task.state == "waiting" else None
    thread = Thread(task.tid, task.name, "exact", task.frames, wait=wait, needs=task.needs, provides=task.provides)
    thread.sleep_left, thread.still = task.sleep_left, task.still
    if (runner := thread_of(process, task)) and task.still is None and runner.motion != "moving":
        thread.still = runner.still
    thread.motion = "moving" if task.is_moving else None if thread.still is None else "stuck"
    return thread


def is_heartbeat_task(task: Task) -> bool:
    return task.provides is not None and task.provides.only_reports


def receives(task: Task) -> bool:
    """Returns whether the task waits for whatever comes next from outside the job, or from where nobody can tell."""
    needs = needs_of_task(task)
    is_open = task.through_library or (task.awaits is not None and task.awaits.kind == "io" and not needs.processes)
    return task.state == "waiting" and task.in_rounds and is_open and needs.channel != "writes"


def is_parked(task: Task) -> bool:
    """Returns whether the task only keeps its loop running, while the work is done in other tasks."""
    call = call_of(task)
    if call == SLEEP:
        return task.in_rounds or (task.sleep_left or 0) > _FOR_EVER
    is_unserved = not (task.blocked_by or task.needs_threads or task.through_library)
    return call == CONNECTIONS or (is_unserved and (call == EVENT or _awaits_what_it_made(task)))


def _awaits_what_it_made(task: Task) -> bool:
    """Returns whether the task awaits an object that it made on the spot, as in `await asyncio.Future()`."""
    return call_of(task) in (EVENT, BARE_FUTURE) and (needs_of_task(task).subject or "").endswith("()")


def waits_for_ever(task: Task) -> bool:
    """Returns whether the task waits for ever on purpose, so that nothing is meant to wake it."""
    return _awaits_what_it_made(task) or (call_of(task) == SLEEP and is_parked(task))


def rests(task: Task) -> bool:
    """Returns whether the task has nothing to do, and nobody is kept waiting by that."""
    takes_items = task.in_rounds and call_of(task) in (QUEUE_GET, "a condition", "a read")
    return is_parked(task) or receives(task) or takes_items


def is_request(task: Task) -> bool:
    """Returns whether the task is the user's, and in the middle of something that another task was to finish for it."""
    if task.is_main or task.awaits is None or call_of(task) is None or user_frame(task.frames) is None:
        return False
    is_between_tasks = task.awaits.kind in ("lock", "queue") or task.awaits.call == BARE_FUTURE
    return is_between_tasks and not (rests(task) or task.through_library or task.is_moving)


def waits_for_leaked_lock(process: Process, task: Task) -> bool:
    """Returns whether every task was read, and none of them holds the lock or semaphore that this task wants."""
    if call_of(task) not in (ASYNC_LOCK, SEMAPHORE) or task.blocked_by or task.needs_threads or task.is_moving:
        return False
    loop, others = loop_on(process, task.tid), tasks_on(process, task.tid)
    # What a running task holds cannot be read, and a lock is briefly nobody's as it passes to a ready one.
    unsettled = ("running",) if task.still else ("running", "ready")
    is_settled = all(other.state not in unsettled or is_heartbeat_task(other) for other in others)
    has_holder = any(other.state != "died" for other in named_tasks(process, task.served_by))
    return loop is not None and not loop.is_partial and is_settled and not (has_holder or task.through_library)


def lost_tasks(process: Process) -> list[Task]:
    """Returns the user's tasks that died of an exception which nobody retrieved."""
    return [task for task in process.tasks if task.state == "died" and not task.retrieved and user_frame(task.frames)]


def focused_tasks(process: Process) -> list[Task]:
    """Returns the tasks that explain the verdict, the most telling first."""
    return sorted((task for task in process.tasks if task.focus), key=lambda task: task.focus or 0)


def place_of_task(task: Task) -> Hashable:
    """Returns a key that is equal for the tasks of different processes that belong in one group."""
    lines = tuple((frame.function, frame.line) for frame in task.frames)
    return lines, task.state, task.awaits, task.error and task.error.type, task.retrieved
