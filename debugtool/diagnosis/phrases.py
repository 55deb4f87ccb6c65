"""Pieces of a verdict's sentences."""

import re
from collections.abc import Iterable, Sequence
from itertools import takewhile

from debugtool.diagnosis.actors import Actor
from debugtool.diagnosis.places import python_path
from debugtool.knowledge.frameworks.python import POLLING, STOP_SIGNAL
from debugtool.knowledge.glue import (
    in_framework,
    in_transport,
    innermost_native_call,
    is_telling,
    python_site,
    telling_frame,
    user_frame,
    user_lines,
)
from debugtool.knowledge.names import location, short_function
from debugtool.knowledge.tasks import needs_of_task
from debugtool.knowledge.waits import COMMUNICATION, call_in, is_waiting_module
from debugtool.knowledge.words import counted, listed, process_label, ranks_phrase, shorten, thread_name, who
from debugtool.model import Collective, Frame, Frames, RecordedCall, Task, Thread, Wait

_MOST_NAMED = 3
_TORCH = "/torch/"
_LONGEST_TASK_NAME = 60


def actor_label(actors: Sequence[Actor], *, within: bool = False, main: str = "its main thread") -> str:
    """Returns a label such as `ranks 0-3` or `thread 77 "loader" of rank 1`.

    `within` leaves out their one process, whose main thread is then called `main`.
    """
    processes = list({id(actor.process): actor.process for actor in actors}.values())
    if len(processes) != 1:
        is_few = len(processes) <= _MOST_NAMED and all(process.role != "rank" for process in processes)
        return listed(map(process_label, processes)) if processes and is_few else who(processes)
    (process,) = processes
    if tasks := [actor.task for actor in actors if actor.task]:
        others = [actor for actor in actors if not actor.task]
        names = [actor_label(others, within=True, main="the main thread")] if others else []
        label = listed([*names, tasks_label(tasks)])
        return label if within or process.role == "main" else f"{label} of {process_label(process)}"
    threads = list({id(each.thread): each.thread for each in actors if each.thread and each.state == "alive"}.values())
    is_for_main = all(each.acts_for_main for each in actors)
    if process.program or is_for_main or not threads or (len(threads) == 1 and threads[0].tid == process.pid):
        return main if within else process_label(process)
    label = thread_name(threads[0]) if len(threads) == 1 else f"{len(threads)} threads"
    return label if within else f"{label} of {process_label(process)}"


def verb(subjects: Sequence[object], one: str, several: str) -> str:
    return one if len(subjects) == 1 else several


def named(frame: Frame) -> str:
    """Returns `reduce_gradients (job.py:10)`."""
    if frame.function is None:
        return f"an unnamed function of {location(frame)}" if location(frame) else "code of no library"
    name = frame.function if frame.kind == "python" else short_function(frame.function)
    return f"{name} ({location(frame)})" if location(frame) else name


def site(frames: Sequence[Frame]) -> str:
    """Returns ` in inner, called from outer`, where `outer` is the user's Python line. Empty if nothing is known."""
    inner, outer = telling_frame(frames), python_site(frames)
    if inner and inner.function is None:
        # A stripped library still names the function by which it was entered, such as MPI_Abort.
        native = takewhile(lambda frame: frame.kind == "native", frames)
        entries = [frame for frame in native if frame.function and in_transport(frame)]
        inner = entries[-1] if entries and in_transport(inner) else inner
    if inner and outer and inner != outer:
        return f" in {named(inner)}, called from {named(outer)}"
    return f" in {named(inner)}" if inner else ""


def own_site(frames: Sequence[Frame]) -> str:
    """Returns ` at f (job.py:3)`: the user's line, or else the most telling one."""
    frame = user_frame(frames) or python_site(frames) or telling_frame(frames)
    return f" at {named(frame)}" if frame else ""


def waiting(wait: Wait) -> str:
    """Returns what follows `waits`: `in all_reduce`, `for a lock`."""
    if is_in_a_call(wait):
        return f"in {wait.call}"
    return "for input" if wait.kind == "input" else f"for {wait.call}"


def is_in_a_call(wait: Wait) -> bool:
    """Returns whether the wait is named for a call, such as `all_reduce`, and not for a thing, such as `a lock`."""
    is_call = "." in wait.call or wait.call in ("a thread join", "backward", "DataLoader")
    return is_call or wait.kind in COMMUNICATION or wait.kind in ("sleep", "poll", "io")


def queued_operation(actor: Actor, *, with_sizes: bool = False) -> str:
    """Returns `all_reduce (collective 4 of group 0)`: what the device that it waits for is at."""
    entry = actor.in_flight[0]
    if entry.peers:
        word = {"send": "to", "recv": "from"}.get(entry.operation, "with")
        return f"{entry.operation} {word} {ranks_phrase(entry.peers)}"
    sizes = f", sizes {entry.sizes}{f' of {entry.dtype}' if entry.dtype else ''}" if with_sizes and entry.sizes else ""
    operation = "barrier" if entry.operation == "all_reduce_barrier" else entry.operation
    return f"{operation} (collective {entry.sequence} of group {entry.group}{sizes})"


def shapes(call: Collective | RecordedCall, *, with_type: bool = False) -> str:
    """Returns `[2, 9]`, `[2, 9] (Float)`: the tensors that the call was given."""
    text = ", ".join(str(list(shape)) for shape in call.sizes) or "no tensor"
    return f"{text} ({call.dtype})" if with_type and call.dtype else text


def call_site(call: RecordedCall, others: Sequence[RecordedCall] = ()) -> str:
    """Returns ` at f (job.py:3)`, with the framework's frames that tell it from the other calls."""
    frames = call.callers or Frames()
    twins = [each.callers for each in others if each.callers and user_lines(each.callers) == user_lines(frames)]
    return own_site(frames) + framework_site(frames, twins)


def framework_site(frames: Frames, twins: Sequence[Frames] = ()) -> str:
    """Returns `, in Trainer.log (trainer.py:9) under Trainer.train (trainer.py:2)`, for a call that a framework made.

    The user's line alone may be no more than `trainer.train()`. `twins` are the stacks of ranks on that same line, and
    the frames that are named are then those below the point where this stack goes its own way.
    """
    path = python_path(frames)
    if twins:
        # The innermost frame of a captured stack is the call itself, which has been named.
        path = path[:-1] if path and _TORCH in (path[-1].file or "") else path
        others = [frame for twin in twins for frame in python_path(twin)]
        functions, lines = {each.function for each in others}, {(each.function, each.line) for each in others}
        own = [frame for frame in path if frame.function not in functions]
        own = own or [frame for frame in path if (frame.function, frame.line) not in lines]
    else:
        inner = list(takewhile(lambda frame: not frame.user, reversed(path)))[::-1] if user_lines(frames) else []
        own = list(filter(in_framework, inner))
    # A method's name also has its class, which says more than a helper's.
    own = [frame for frame in own if re.fullmatch(r"\w+\.\w+", frame.function or "")] or own
    return f", in {named(own[-1])}" + (f" under {named(own[0])}" if own[1:] else "") if own else ""


def queued_place(actor: Actor, *, with_sizes: bool = False) -> str:
    """Returns `in all_reduce (collective 4 of group 0), queued at step (job.py:3)`."""
    line = actor.in_flight[0].queued_at
    return f"in {queued_operation(actor, with_sizes=with_sizes)}" + (f", queued at {named(line)}" if line else "")


def waiting_library(frames: Sequence[Frame]) -> Frame | None:
    """Returns the function by which a thread entered the native library that it waits in, such as libpq's `PQexec`.

    The frame has no name if the library names none of those functions. The standard library's modules do not count.
    """
    telling = [frame for frame in innermost_native_call(frames) if is_telling(frame) and frame.library]
    inside = list(takewhile(lambda frame: frame.library == telling[0].library, telling))
    if not inside or "/lib-dynload/" in (inside[0].library or ""):
        return None
    return next((frame for frame in (*reversed(inside), *telling) if frame.function), inside[0])


def wait_site(actor: Actor) -> str:
    """Returns ` at f (job.py:3)`, with the library's function where a bare lock or system call is all
    that names the wait.
    """
    frames, wait, call = actor.calling_frames, actor.wait, call_in(actor.calling_frames)
    is_bare = wait is not None and wait.kind in ("io", "lock", "sleep", "join") and not (call and call.file)
    entry, own = waiting_library(frames) if is_bare and not actor.acts_for_main else None, user_frame(frames)
    if (
        entry is None
        or (own and own.kind == "native")
        or entry == (own or python_site(frames) or telling_frame(frames))
    ):
        return _calling_site(actor, frames)
    return f", inside {named(entry) if entry.function else location(entry)},{_calling_site(actor, frames)}"


def _calling_site(actor: Actor, frames: Frames) -> str:
    own = user_frame(frames)
    python = (frame for frame in frames if frame.kind == "python" and not is_waiting_module(frame.file or ""))
    inner = next(filter(is_telling, python), None)
    is_bare = actor.wait is not None and (actor.wait.kind in ("lock", "sleep") or actor.wait.call == POLLING)
    return (
        f" in {named(inner)}, called from {named(own)}"
        if is_bare and own and inner and not inner.user and own.kind == "python"
        else own_site(frames)
    )


def doing(actor: Actor) -> str:
    """Returns what follows `is` or `was`: `waiting in all_reduce at step (job.py:3)`."""
    thread = actor.thread
    if actor.task:
        state = "ready to run" if actor.task.state == "ready" else actor.task.state
        return (f"waiting {awaited_thing(actor.task)}" if actor.wait else state) + own_site(actor.task.frames)
    if thread is None or not (thread.frames or actor.process.program):
        return "not captured"
    if thread.wait is None:
        return f"running{site(thread.frames)}{_retry_site(thread)}"
    if thread.wait.kind == "idle":
        return "idle"
    if thread.wait.call == STOP_SIGNAL:
        place = own_site(thread.frames)
        return f"stopped by a signal, such as SIGSTOP{place and f',{place}'}"
    if actor.queued:
        return f"waiting {queued_place(actor)}, and blocked in {thread.wait.call}{wait_site(actor)}"
    if actor.waits_for_own_kernel:
        return f"waiting for a kernel on its own device, in {thread.wait.call}{wait_site(actor)}"
    action = "sleeping" if thread.wait.kind == "sleep" else f"waiting {waiting(thread.wait)}"
    file = thread.needs.subject if thread.needs and thread.wait.call == POLLING else None
    return action + (f" for the file {file}" if file else "") + wait_site(actor) + _retry_site(thread)


def _retry_site(thread: Thread) -> str:
    line = thread.needs.retry_line if thread.needs else None
    frame = next((frame for frame in user_lines(thread.frames) if frame.line == line), None)
    if frame is None:
        return ""
    return ", in a loop that retries" + ("" if frame == user_frame(thread.frames) else f" at {named(frame)}")


def lock_order_step(stacks: Iterable[Frames]) -> str | None:
    """Returns the next step for threads or tasks that want each other's locks, or None if none is on a user's line."""
    sites = [*dict.fromkeys(named(frame) for frames in stacks if (frame := user_frame(frames)))]
    return f"take the locks in the same order in {listed(sites[:_MOST_NAMED])}" if sites else None


def tasks_label(tasks: list[Task]) -> str:
    """Returns a label such as `task "worker"`, `tasks "a" and "b"` or `5,000 tasks`."""
    count = sum(task.count for task in tasks)
    names = [name for task in tasks[:_MOST_NAMED] for name in (task.name, *task.other_names[:_MOST_NAMED])]
    if count == 1 and not names[0]:
        return "a callback" if tasks[0].error else "an unstarted task"
    if count > _MOST_NAMED or len(set(filter(None, names))) != count:
        return counted(count, "task")
    quoted = [f'"{shorten(name, _LONGEST_TASK_NAME)}"' for name in names]
    return f"{'task' if count == 1 else 'tasks'} {listed(quoted)}"


def awaited_thing(task: Task) -> str:
    """Returns what follows `waits`: `for the lock self.lock`, `in Queue.get on jobs`."""
    assert task.awaits
    call, subject = task.awaits.call, needs_of_task(task).subject
    if "." in call or task.awaits.kind in ("poll", "io"):
        opening = "for" if call.endswith("s") else "in"
        return f"{opening} {call} on `{subject}`" if subject else f"{opening} {call}"
    return f"for the {call.rpartition(' ')[2]} `{subject}`" if subject else f"for {call}"
