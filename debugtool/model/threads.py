"""A thread at one moment: its stack, its wait, and what it needs of others or can do for them."""

from typing import Literal

from msgspec import Struct

from debugtool.model.stacks import Frames, Value

Merge = Literal["exact", "approximate", "unmerged"]
Loop = Literal["sleeping", "polling", "bounded"]
SpinCheck = Literal["no_return", "not_tried", "no_gdb", "refused", "writing"]
WaitKind = Literal[
    "collective", "send", "receive", "rendezvous", "finalize", "device",
    "lock", "queue", "join", "gil", "io", "input", "sleep", "poll", "idle",
]  # fmt: skip


class Wait(Struct, frozen=True, gc=False):
    """The blocking call that a thread is in, under the name that its user knows, such as `all_reduce`."""

    # The kind of thing that the call waits for.
    kind: WaitKind
    # The call's name, or a phrase such as `a lock`.
    call: str


class Outsider(Struct, frozen=True, omit_defaults=True):
    """Whatever is at the other end of a wait, where that is none of the processes that were captured with it."""

    # `file` also stands for a device, and for a named pipe that nobody else has opened yet.
    # `memory` is shared memory, as that of a named semaphore. `process` is the wait for another's end.
    through: Literal["lock", "pipe", "socket", "terminal", "file", "memory", "signal", "process"]
    # The pid of the process at the other end, if that is on the same host and may be seen.
    pid: int | None = None
    # The name of that process's program.
    name: str | None = None
    # For a TCP connection: the address and port of the other end.
    address: str | None = None


class Needs(Struct, frozen=True, omit_defaults=True):
    """What was read about a thread's wait, beyond its stack and its system call."""

    # The children that it waits for, or the job's processes that hold the other end of its pipe or socket.
    # For a file lock that several of them share: those.
    processes: tuple[int, ...] = ()
    # What it waits to do with a pipe or socket.
    channel: Literal["reads", "writes"] | None = None
    # One of its sockets takes new connections.
    listens: bool = False
    # Its connection has not been accepted yet.
    unaccepted: bool = False
    # The job's other processes that hold its own end of the connection, through fork.
    shared_with: tuple[int, ...] = ()
    # The rank that it sends to or receives from, or the root of its collective.
    rank: int | None = None
    # The lock, by its name in the source, or the file that it waits for.
    subject: str | None = None
    # The wait has a time-out whose length could not be read, or the process has a handler for SIGALRM.
    timed: bool = False
    # In a loop that tries again after each error: the line that it is on there.
    retry_line: int | None = None
    # The other end of the wait, where that is outside the job.
    outside: Outsider | None = None
    # In a polling loop: a function that it calls and that is not known to look only at flags and local files.
    polls_with: str | None = None
    # Its polling loop looks at files.
    polls_files: bool = False
    # Its loop only waits for a condition, but gives up after some time or some number of rounds.
    polls_with_limit: bool = False
    # Its loop only sleeps and prints, and has no way out, so it waits for nothing.
    sleeps_for_ever: bool = False
    # `polls_with` is an attribute or a container, and no function.
    polls_a_value: bool = False


class Provides(Struct, frozen=True, omit_defaults=True):
    """What a thread's source shows that it can do for others."""

    # The methods that end others' waits, such as `put`, which its functions call.
    methods: tuple[str, ...] = ()
    # The locks that it has taken and that some thread wants, by their names in the source.
    locks: tuple[str, ...] = ()
    # It only sleeps, measures and writes, as a heartbeat does.
    only_reports: bool = False
    # Such a thread writes files, and does not only print.
    writes_files: bool = False
    # For a thread that works in rounds: all such methods that it can ever come to, where all its code could be read.
    methods_in_reach: tuple[str, ...] | None = None


class Thread(Struct, omit_defaults=True, gc=False):
    """A thread's stack at one moment. Unmerged, it holds the native frames and then the Python ones."""

    # The kernel's id of the thread. The main thread's is the pid.
    tid: int | None
    # The thread's name, where it is known.
    name: str | None
    # How reliably the Python frames were placed among the native ones.
    merge: Merge
    # Its stack, innermost frame first.
    frames: Frames
    # Why the stack is cut short or not merged exactly.
    note: str | None = None
    # Whether it holds the GIL or waits for it. None for neither, or where that is not known.
    gil: Literal["holds", "waits"] | None = None
    # The blocking call that it is in.
    wait: Wait | None = None
    # Over several samples: never woke; woke or ran but stayed on its line; changed line or did I/O.
    motion: Literal["stuck", "spinning", "moving"] | None = None
    # It used a real share of a processor over those samples.
    busy: bool = False
    # The system call that it sleeps in.
    syscall: str | None = None
    # The file, pipe or socket that the system call is about.
    syscall_file: str | None = None
    # Seconds until its sleep ends by itself.
    sleep_left: float | None = None
    # The loop that it is in: one that sleeps or spins until a condition holds, or one that counts to an end.
    loop: Loop | None = None
    # The thread that it joins, or that owns the lock it wants.
    blocked_by: int | None = None
    # The process that took the file lock which it wants.
    lock_holder: int | None = None
    # For at least how many seconds it has stayed on its line and moved no data. Log lines do not count.
    still: float | None = None
    # Such lines are all that makes it `moving`.
    only_writes: bool = False
    # What it waits for, as far as that could be read.
    needs: Needs | None = None
    # What it can do to end the waits of others.
    provides: Provides | None = None
    # For a rank that spins in a call: that a breakpoint saw the call not return, or why no breakpoint was set.
    spin_check: SpinCheck | None = None
    # The values of variables in its frames.
    values: tuple[Value, ...] = ()
