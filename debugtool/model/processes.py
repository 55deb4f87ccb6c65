"""A process of the job, with the logs that concern it, the tests that it ran and the scripts that ran it."""

from typing import Annotated, Literal

from msgspec import Meta, Struct

from debugtool.model.collectives import Collective, ProcessGroup
from debugtool.model.failures import CaughtThrows, Failure, Handling, PythonException
from debugtool.model.logs import LogExcerpt
from debugtool.model.memory_check import MemoryCheck
from debugtool.model.resources import Usage
from debugtool.model.samples import Profile, ResidentMemory
from debugtool.model.surroundings import Output
from debugtool.model.tasks import EventLoop, Task
from debugtool.model.threads import Thread

Role = Literal["rank", "worker", "launcher", "scheduler", "server", "main", "child"]
Phase = Literal["collection", "setup", "call", "teardown"]
# What a script does if a command fails: it expects that and goes on, goes on regardless, or exits.
OnFailure = Literal["handles", "ignores", "exits"]
# `retried`: it failed, and a plugin then ran it again.
TestOutcome = Literal["passed", "skipped", "xfailed", "failed", "retried"]


class Test(Struct, omit_defaults=True, gc=False):
    """One attempt at a test, or at collecting the tests of a file."""

    # The test runner's id of the test or file.
    id: str
    # Where it first failed; without an outcome, where it was last; if it went well, where a process of it crashed.
    phase: Phase
    # None for one that was still running, or that its process did not live to finish.
    outcome: TestOutcome | None = None
    # How the test failed.
    failure: Failure | None = None
    # The exceptions that ended other threads during the test.
    thread_exceptions: list[PythonException] = []
    # The pids of the processes that began or failed in it, or that it may have been waiting for.
    processes: list[int] = []
    # The signal with which it ended its ranks before it failed.
    signal: str | None = None
    # For how many seconds nothing had moved by then, or by the end of its time limit.
    stalled: float | None = None


class Script(Struct, omit_defaults=True, gc=False):
    """A program above a Python process that is not Python: a shell script, or one such as `timeout` or `make`."""

    # The program's pid.
    pid: int
    # When the last Python program below it started, in seconds since 1970.
    last_python_started: float
    # When the last one started that it did not run in the background.
    last_foreground_started: float
    # When it was last seen to run.
    seen_running: float
    # Its exit status, where that is known.
    status: int | None = None
    # The program is a shell.
    is_shell: bool = False
    # What its source does where the command fails that leads to the Python process.
    on_failure: OnFailure | None = None
    # A launcher started it as the rank that the Python process has inherited.
    owns_rank: bool = False


class Step(Struct, omit_defaults=True, gc=False):
    """How scripts ran a Python process."""

    # The programs above the process, the nearest first.
    scripts: Annotated[list[Script], Meta(min_length=1)]
    # A script started the process in the background.
    in_background: bool = False
    # Its standard error was /dev/null.
    discards_errors: bool = False


class Process(Struct, omit_defaults=True, gc=False):
    # The name of its host.
    host: str
    # Its pid on that host.
    pid: int
    # Its rank in the job. None for a process that has none.
    rank: int | None
    # Its part in the job.
    role: Role
    # Its threads, as they were at `captured`.
    threads: list[Thread]
    # The pid of the job's process above it.
    parent: int | None = None
    # For a worker: the rank that it works for.
    worker_of: int | None = None
    # The number of ranks in its job.
    world_size: int | None = None
    # How many ranks the launcher said that it starts, where the program asked for another number.
    launched_size: int | None = None
    # Some of its peers are out of view: on other hosts, or not among the processes that were attached to.
    spans_hosts: bool = False
    # Its command line.
    command: list[str] = []
    # When it started, in seconds since 1970.
    started: float | None = None
    # When it ended, in seconds since 1970. None if it was not seen to end.
    ended: float | None = None
    # Its exit status, as a shell reports it: 128 + N for signal N.
    status: int | None = None
    # When `threads` was taken. For a process killed without warning, this is where it was last seen.
    captured: float | None = None
    # How it went wrong, if it did.
    failure: Failure | None = None
    # Exceptions that ended a thread other than the main one, or with which a queue's thread dropped an item.
    thread_exceptions: list[PythonException] = []
    # The C++ exceptions that it handled, by the places that threw them.
    caught: list[CaughtThrows] = []
    # How its resident memory changed.
    memory: ResidentMemory | None = None
    # What `--check-memory` covered in it.
    memory_check: MemoryCheck | None = None
    # The limits that it had nearly reached when it was captured, or when one of its threads died.
    usages: list[Usage] = []
    # Where it stands in each of its process groups, oldest first.
    collectives: list[Collective] = []
    # The lines of logs that concern it.
    logs: list[LogExcerpt] = []
    # Made by fork without exec, so it holds copies of its parent's locks.
    forked: bool = False
    # What could not be captured, and why.
    notes: list[str] = []
    # When `collectives` was read, if that was at an earlier capture than `threads`.
    collectives_read: float | None = None
    # `threads` is from just before a time-out that the job then failed of, however long that took.
    captured_early: bool = False
    # For a program that is not Python: its name.
    program: str | None = None
    # In a job that was started more than once: which start it belongs to, from 1.
    attempt: int | None = None
    # The threads that tell most, in that order, where they are not just the main one.
    focus: tuple[int, ...] = ()
    # Its rank is only an argument of its function, which may mean something else, as in a sweep over LoRA ranks.
    rank_is_guessed: bool = False
    # What it calls itself: the title that it has set, or else its name in `multiprocessing`.
    name: str | None = None
    # The id of the test that it was running; or else of the one in which it failed or, without a failure, began.
    test: str | None = None
    # For a test runner: those of its tests that did not go well, in which a process crashed, or that were running.
    tests: list[Test] = []
    # The asyncio loops that its threads run.
    event_loops: tuple[EventLoop, ...] = ()
    # Its asyncio tasks.
    tasks: tuple[Task, ...] = ()
    # For a rank: a checksum of its launcher's id for the job.
    launch: str | None = None
    # For a rank: a checksum of the address at which its process group meets.
    master: str | None = None
    # Where the run's ranks are of several jobs: which of them it belongs to, from 1.
    job: int | None = None
    # What `attach --for` saw of it.
    profile: Profile | None = None
    # For how many seconds before `captured` no sample had found its main thread to move, if that was long.
    still: float | None = None
    # Neither the recorder nor gdb watched it, so none of its throws and crashes could be located.
    is_unrecorded: bool = False
    # Its libraries whose throws bypass the recorder.
    unrecorded_libraries: list[str] = []
    # It has its rank or role only from variables that other programs inherit too, and has joined no process group.
    rank_is_inherited: bool = False
    # For a worker that has crashed or hung: the program that replaces it, such as `gunicorn`.
    supervisor: str | None = None
    # It has loaded the event loop that gevent loads as it makes a hub.
    has_gevent_hub: bool = False
    # For a rank that is known only from its logs: the number of its device on its host.
    device: int | None = None
    # For a failed process that a script ran, unless it is a rank in its own right.
    step: Step | None = None
    # Its threads that were handling an exception when they were captured.
    handling: tuple[Handling, ...] = ()
    # For how many seconds it had begun no collective when `collectives` was read from it.
    since_last_collective: float | None = None
    # The longest pause between two collectives that it had lately made several times, in seconds.
    usual_pause: float | None = None
    # The `source` of the log that `collectives` is from. None where the process itself gave them.
    collectives_source: str | None = None
    # For each rank that a device sends to or receives from: the oldest unfinished message or else the last, after the
    # message before it.
    messages: tuple[Collective, ...] = ()
    # The last few groups that it began to create with `new_group`, oldest first.
    groups: tuple[ProcessGroup, ...] = ()
    # For a blamed process: its own variables that libraries read.
    variables: dict[str, str] = {}
    # For a blamed process: the ends of the files that it prints to.
    outputs: list[Output] = []
    # When it destroyed its default process group, in seconds since 1970, unless it has joined another since.
    left_group: float | None = None

    @property
    def key(self) -> "ProcessKey":
        return ProcessKey(self.host, self.pid)

    @property
    def main_thread(self) -> Thread | None:
        for thread in self.threads:
            if thread.tid == self.pid:
                return thread
        return None


class ProcessKey(Struct, frozen=True, order=True, gc=False):
    # The name of the process's host.
    host: str
    # Its pid on that host.
    pid: int
