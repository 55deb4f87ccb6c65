"""What a captured thread is to its job: a worker, a helper that only waits for input, or a heartbeat."""

from collections.abc import Iterator
from functools import lru_cache

from msgspec.structs import replace

from debugtool.knowledge.frameworks.python import PUTS
from debugtool.knowledge.frameworks.runners import TIME_LIMIT_THREAD
from debugtool.knowledge.glue import user_frame, user_lines
from debugtool.knowledge.names import short_function
from debugtool.knowledge.waits import call_behind, calls_served, communicates, is_idle
from debugtool.lazy_regex import lazy_regex
from debugtool.model import Frames, Needs, Process, Provides, PythonException, Thread, Throw

_NO_NEEDS, _NOTHING_PROVIDED = Needs(), Provides()
_SHUTDOWN = ("Py_FinalizeEx", "Py_Exit", "atexit_callfuncs")
_TIMERS = lazy_regex(r"/(threading|sched|apscheduler/schedulers/\w+)\.py$")


def needs_of(thread: Thread | None) -> Needs:
    return (thread and thread.needs) or _NO_NEEDS


def provided_by(thread: Thread) -> Provides:
    return thread.provides or _NOTHING_PROVIDED


def working_threads(process: Process) -> list[Thread]:
    """Returns the threads that do the process's work: the main one, unless only others run the user's code."""
    main = process.main_thread
    if main and (user_lines(main.frames) or process.program or _says_whom_it_needs(main)):
        return [main]
    own = [thread for thread in process.threads if user_frame(thread.frames) and not provided_by(thread).only_reports]
    return own or ([main] if main else process.threads[:1])


def _says_whom_it_needs(thread: Thread) -> bool:
    return thread.wait is not None and thread.wait.kind not in ("idle", "io", "poll", "queue", "input")


def communicating_thread(process: Process) -> Thread | None:
    """Returns the thread that waits for other ranks on the process's behalf."""
    main = process.main_thread
    if communicates(main):
        return main
    # As in a backward pass, a library's thread can communicate while the main one waits for it.
    delegates = main is not None and main.wait is not None and main.wait.kind in ("join", "lock")
    for thread in filter(communicates, process.threads):
        if user_frame(thread.frames) or (delegates and thread.wait and thread.wait.kind != "rendezvous"):
            return thread
    return None


@lru_cache(maxsize=4096)
def is_at_exit(frames: Frames) -> bool:
    """Returns whether the interpreter is shutting down on this stack, as it is while it runs `atexit` handlers."""
    return any(frame.kind == "native" and short_function(frame.function or "") in _SHUTDOWN for frame in frames)


def with_earlier(throw: Throw) -> list[Throw]:
    """Returns the throw and the throws that led to it, the last first."""
    return [throw, *(with_earlier(throw.earlier) if throw.earlier else ())]


def native_threads(process: Process) -> list[Thread]:
    """Returns every stack of the process that can have native frames, those of its failure first."""
    failure = process.failure
    errors = [*(failure.exceptions if failure else ()), *process.thread_exceptions]
    caught = (each.first for each in process.caught)
    throws = filter(None, [failure.throw if failure else None, *(error.throw for error in errors), *caught])
    chains = (each for throw in throws for each in with_earlier(throw))
    sites = [thread for throw in chains for thread in (throw.thrown, throw.rethrown)]
    return [*filter(None, [*sites, failure.thread if failure else None]), *process.threads]


def stacks_of(process: Process) -> Iterator[Frames]:
    """Yields every stack of the process: those of its threads, failures, tests and tasks."""
    failures = [test.failure for test in process.tests if test.failure]
    for each in (process, *(replace(process, failure=failure, threads=[]) for failure in failures)):
        yield from (thread.frames for thread in native_threads(each))
        yield from (error.frames for error in (each.failure.exceptions if each.failure else ()))
    handled = (error for handling in process.handling for error in handling.exceptions)
    of_tests = (error for test in process.tests for error in test.thread_exceptions)
    yield from (error.frames for error in (*process.thread_exceptions, *handled, *of_tests))
    yield from (task.frames for task in process.tasks)


def own_thread_errors(process: Process) -> list[PythonException]:
    """Returns the exceptions that ended threads which ran the user's code."""
    return [error for error in process.thread_exceptions if user_frame(error.frames)]


def has_dropped_an_item(error: PythonException) -> bool:
    """Returns whether the thread behind a `multiprocessing` queue met this error, and went on to the next item."""
    return any(
        (frame.function or "").endswith("_feed") and "/queues.py" in (frame.file or "") for frame in error.frames
    )


def runs_a_task(thread: Thread) -> bool:
    """Returns whether the thread runs the user's code, or work that a pool was given."""
    return user_frame(thread.frames) is not None or bool(calls_served(thread))


def runs_python(thread: Thread) -> bool:
    return any(frame.kind == "python" for frame in thread.frames)


def is_pacing(thread: Thread) -> bool:
    """Returns whether the thread sleeps between rounds of something, as heartbeats, monitors and servers' loops do."""
    sleeps = thread.sleep_left is not None or (thread.wait is not None and thread.wait.kind in ("sleep", "poll"))
    return sleeps and not (thread.busy or communicates(thread))


def has_had_a_round(thread: Thread) -> bool:
    """Returns whether the thread woke while the job was watched. One that did not has yet to show what it does next."""
    return thread.motion != "stuck"


def is_timer(thread: Thread) -> bool:
    """Returns whether the thread is a `threading.Timer` or a scheduler's, which calls the user's code when it is due.

    That of a test's time limit is left out: it can only bring an error.
    """
    if (thread.name or "").startswith(TIME_LIMIT_THREAD):
        return False
    return _runs_only_threading(thread.frames)


@lru_cache(maxsize=4096)
def _runs_only_threading(frames: Frames) -> bool:
    files = [frame.file or "" for frame in frames if frame.kind == "python"]
    return bool(files) and all(map(_TIMERS.search, files))


def is_heartbeat(thread: Thread) -> bool:
    """Returns whether the thread only reports, and has been seen to do so without effect."""
    return provided_by(thread).only_reports and has_had_a_round(thread)


def could_act(process: Process) -> list[Thread]:
    """Returns the threads that may yet do something for the user, such as close a file or write to a pipe."""
    return [
        thread
        for thread in process.threads
        if (
            thread.tid == process.pid
            or thread.busy
            or (not is_idle(thread) and runs_a_task(thread))
            or (thread.sleep_left and is_timer(thread))
        )
        and not is_heartbeat(thread)
    ]


def is_at_work(thread: Thread) -> bool:
    """Returns whether the thread is in the middle of something, and not just waiting to be given something to do."""
    if thread.wait is None or thread.blocked_by or thread.lock_holder or communicates(thread):
        return True
    call, needs = call_behind(thread), needs_of(thread)
    if needs.retry_line or (call and call.retries):
        return True
    if thread.wait.kind == "sleep":
        return thread.motion == "stuck" and thread.loop is None
    awaits_input = needs.listens or (call is not None and (call.ended_by == PUTS or "set" in call.ended_by))
    return not (is_idle(thread) or is_pacing(thread) or awaits_input)
