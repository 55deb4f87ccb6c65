"""The events. The process that an event is about stands still until it has been handled, with one exception."""

import time
from collections.abc import Hashable
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Literal, NamedTuple

from debugtool.observe.capture.snapshot import Snapshot
from debugtool.observe.events.channel import Message, ReplyChannel
from debugtool.target.linux.arch import Registers

if TYPE_CHECKING:
    from debugtool.model import TestOutcome

# Function, file, line, and whether C called it. Innermost first.
PythonCalls = list[tuple[str, str, int, bool]]


class ThrowRecord(NamedTuple):
    """One throw or rethrow of a C++ exception, or a Rust panic."""

    is_rethrow: bool
    # Equal for throws of one type from one place.
    site: Hashable
    address: int
    mangled_type: str
    message: str | None
    # Holds the throwing thread alone.
    snapshot: Snapshot
    # The recorder numbers its records, and gives a rethrow the number of its throw. 0 where that is not known.
    number: int = 0
    origin: int = 0
    # For a throw in a handler: the address of the exception that is being handled, and the number of its throw.
    handled: int = 0
    handled_origin: int = 0
    # The thread's exceptions that no handler has taken yet, this one included. 0 where that is not known.
    uncaught: int = 0


# Every job pays for making these classes, and each generated method takes as long as importing a small module.
@dataclass(eq=False, repr=False)
class Event:
    """Something that has happened to the process `pid`."""

    pid: int
    time: float = field(default_factory=time.time, kw_only=True)


@dataclass(eq=False, repr=False)
class Started(Event):
    """An interpreter is starting in a process that has the recorder. dbgrun's own child does not wait for this."""

    python: str
    # A sanitizer has the fatal signals, so the recorder tells of none.
    is_sanitized: bool = False
    # The address of the program's arguments, by which a later program of the same process is told from it.
    arguments: int = 0
    # Of the files behind its standard output and error. What they held by then is not its own.
    output_sizes: tuple[int, int] | None = None


@dataclass(eq=False, repr=False)
class Announced(Event):
    """The hook runs: in a new interpreter, in a forked child, or in a `multiprocessing` child before its work."""

    python: str
    has_recorder: bool = False
    multiprocessing: bool = False
    # The `rank` argument of that child's function.
    rank: int | None = None
    in_test_harness: bool = False
    # What `multiprocessing` calls it.
    name: str | None = None


@dataclass(eq=False, repr=False)
class Joined(Event):
    """It has joined a process group."""

    rank: int
    size: int
    # Where the group meets, if no variable tells.
    master: str | None = None


class LeftGroup(Event):
    """It is destroying its default process group."""


@dataclass(eq=False, repr=False)
class Threw(Event):
    """Without a record: the recorder has one from a new site in its ring."""

    record: ThrowRecord | None = None
    # Without a record: the thread that waits at that throw.
    tid: int = 0


@dataclass(eq=False, repr=False)
class LoadedOwnUnwinder(Event):
    """Throws in the library at this address may pass the recorder by."""

    address: int


@dataclass(eq=False, repr=False)
class LacksFunctions(Event):
    """The library at this address calls functions that the loader may not find. `names` points to their names."""

    address: int
    names: int
    count: int


@dataclass(eq=False, repr=False)
class Signalled(Event):
    """A thread has got a fatal signal, SIGTERM or SIGINT."""

    tid: int
    number: int
    # From its siginfo. A positive code means that the kernel raised it.
    code: int
    address: int
    sender: int
    registers: Registers
    # The process has a handler for it, or ignores it.
    is_survivable: bool
    # The address of the memory checker's finding, if the signal is for one.
    memory_bug: int = 0
    # The thread's `errno`. 0 where that is not known.
    errno: int = 0


@dataclass(eq=False, repr=False)
class PassingOn(Event):
    """A pool's worker has caught an exception, and is about to send it to its parent."""

    exceptions: list[Message]


@dataclass(eq=False, repr=False)
class SanitizerReported(Event):
    """A thread has printed a sanitizer's report, of which the recorder has a copy."""

    tid: int
    registers: Registers


@dataclass(eq=False, repr=False)
class Raised(Event):
    """A Python exception has ended the program, or one of its threads."""

    tid: int
    exceptions: list[Message]
    on_thread: bool = False
    # The program may have caught it.
    handled: bool = False
    # Where pdb has ended the program: whether it `had_input`, and the call that it was `opened_at`.
    debugger: Message | None = None
    # For how many seconds the message waited, as it does while dbgrun starts up on a busy machine.
    delay: float = 0.0


@dataclass(eq=False, repr=False)
class CalledExit(Event):
    """Python code has called `sys.exit`, or with `is_final` `os._exit`."""

    tid: int
    status: int
    is_final: bool
    # What was being handled at the time.
    exceptions: list[Message] = field(default_factory=list)
    frames: PythonCalls = field(default_factory=list)
    text: str | None = None
    # As for `Raised`.
    debugger: Message | None = None


class Finishing(Event):
    """The interpreter is about to shut down."""


@dataclass(eq=False, repr=False)
class Sandboxed(Event):
    """The process is about to install a seccomp filter, and will not tell of a healthy exit."""


@dataclass(eq=False, repr=False)
class Exiting(Event):
    """A thread is in libc's `exit` or `_exit`, or in the loader's."""

    tid: int
    status: int
    registers: Registers
    is_by_loader: bool = False


@dataclass(eq=False, repr=False)
class Killing(Event):
    """It is about to send SIGTERM, SIGKILL or SIGABRT. As for kill(2), a `target` that is not positive is a group."""

    target: int
    number: int
    # The innermost of the calls that led there, and their thread.
    frames: PythonCalls = field(default_factory=list)
    tid: int | None = None


@dataclass(eq=False, repr=False)
class Ended(Event):
    """Its parent or its gdb has told how it ended."""

    # Negative for a signal.
    status: int


class Returned(Event):
    """A thread has come back from the call that `Tracer.watch_return` was asked about."""


@dataclass(eq=False, repr=False)
class Released(Event):
    """Its gdb lets go of it: for a new program, until it is continued after a stop, or because that gdb is gone."""

    reason: Literal["exec", "stopped", "gdb ended"]


class TestEvent(Event):
    """From a test runner. Which test it is running is read from its `TestPage`."""


@dataclass(eq=False, repr=False)
class RunsTests(TestEvent):
    """It is a test runner, and is about to run its first test."""

    name: str
    # The shared memory of its page.
    segment: int


@dataclass(eq=False, repr=False)
class TestFailed(TestEvent):
    """The running test has failed."""

    tid: int
    exceptions: list[Message]
    # What the runner says, which is all that there is without an exception.
    text: str


@dataclass(eq=False, repr=False)
class TestEnded(TestEvent):
    """In any way but by passing. None: it was interrupted."""

    outcome: "TestOutcome | None"


@dataclass(eq=False, repr=False)
class TestRetried(TestEvent):
    """The test's worker has died, and another is to run it again."""

    test: str


@dataclass(eq=False, repr=False)
class AskedAboutTest(TestEvent):
    """dbgrun's pytest plugin wants the report on a test that has failed."""

    test: str


@dataclass(eq=False, repr=False)
class Request(Event):
    """A message whose handler may go on using the connection."""

    message: Message
    connection: ReplyChannel
