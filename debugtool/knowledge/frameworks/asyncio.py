"""asyncio and uvloop: what their coroutines wait for, and where their objects keep what that wait leads to."""

from typing import TYPE_CHECKING, Literal, NamedTuple

if TYPE_CHECKING:
    from debugtool.model import WaitKind

ASYNC_LOCK = "an asyncio lock"
SEMAPHORE = "a semaphore"
EVENT = "an event"
BARE_FUTURE = "a future"
TASKS = "other tasks"
EXECUTOR = "an executor"
SUBPROCESS = "a subprocess"
CONNECTIONS = "new connections"
QUEUE_JOIN = "Queue.join"
QUEUE_GET = "Queue.get"
SLEEP = "asyncio.sleep"

# A thread with a frame in one of these files runs a loop. uvloop's own loop has no Python frame.
LOOP_FILES = ("/asyncio/base_events.py", "/asyncio/runners.py", "/uvloop/__init__.py", "/nest_asyncio.py")
LOOP_LIBRARY = "/uvloop/loop."
OWN_FILES = r"/lib(64)?/python[\d.]+t?/asyncio/\w+\.py$"

# In this function `asyncio.run` waits for the tasks that are left.
CANCELS_ALL = "_cancel_all_tasks"
RESULTS = ("set_result", "set_exception")


class Await(NamedTuple):
    """A coroutine that suspends its task."""

    # The end of its file's path.
    file: str
    function: str
    # A class of its `self`, where the function's name does not tell.
    owner: str
    kind: "WaitKind"
    name: str
    # Methods of its `self` that end the wait.
    ended_by: tuple[str, ...] = ()
    # What `variables` lead to: futures, a descriptor to read or write, or a child's pid.
    leads_to: Literal["futures", "reads", "writes", "child"] | None = None
    # Each is a local variable, with attributes after dots.
    variables: tuple[str, ...] = ()


_LOCKS, _QUEUES, _TASKS, _STREAMS = (f"/asyncio/{name}.py" for name in ("locks", "queues", "tasks", "streams"))
_SELECTOR, _TRANSPORT = "/asyncio/selector_events.py", ("self._transport",)

# Where one calls another, the earlier names the wait.
AWAITS = (
    Await(_QUEUES, "join", "", "queue", QUEUE_JOIN, ("task_done",)),
    Await(_QUEUES, "put", "", "queue", "Queue.put", ("get", "get_nowait")),
    Await(_TASKS, "_wait_for_one", "", "join", TASKS, (), "futures", ("self._todo",)),
    Await(_QUEUES, "get", "", "queue", QUEUE_GET, ("put", "put_nowait", "shutdown")),
    Await(_LOCKS, "acquire", "Lock", "lock", ASYNC_LOCK, ("release",)),
    Await(_LOCKS, "acquire", "Semaphore", "lock", SEMAPHORE, ("release",)),
    Await(_LOCKS, "wait", "Barrier", "lock", "a barrier", ("wait", "abort", "reset")),
    Await(_LOCKS, "wait", "Condition", "lock", "a condition", ("notify", "notify_all")),
    Await(_LOCKS, "wait", "Event", "lock", EVENT, ("set",)),
    Await(_TASKS, "sleep", "", "sleep", SLEEP),
    Await(_TASKS, "_wait", "", "join", TASKS, (), "futures", ("fs",)),
    Await(_TASKS, "wait_for|_cancel_and_wait", "", "join", TASKS, (), "futures", ("fut",)),
    Await("/asyncio/taskgroups.py", "__aexit__|_aexit", "", "join", TASKS, (), "futures", ("self._tasks",)),
    Await("/anyio/_backends/_asyncio.py", "__aexit__", "TaskGroup", "join", TASKS, (), "futures", ("self._tasks",)),
    Await("/asyncio/subprocess.py", "wait", "", "join", SUBPROCESS, (), "child", ("self.pid",)),
    Await(_STREAMS, "_wait_for_data", "", "io", "a read", (), "reads", _TRANSPORT),
    Await(_STREAMS, "drain", "", "io", "a write", (), "writes", _TRANSPORT),
    Await(_SELECTOR, r"sock_recv\w*", "", "io", "a read", (), "reads", ("sock",)),
    Await(_SELECTOR, r"sock_send\w*", "", "io", "a write", (), "writes", ("sock",)),
    Await(_SELECTOR, "sock_connect", "", "io", "a connection"),
    Await(_SELECTOR, "sock_accept", "", "io", CONNECTIONS),
    Await("/asyncio/base_events.py", "serve_forever|wait_closed", "", "io", CONNECTIONS),
)

# Servers wait in these for as long as they run. uvloop's and gRPC's are not written in Python.
SERVING = r"\b(serve_forever|wait_for_termination)\b"
# The attributes that lead from a transport to its descriptor.
DESCRIPTORS = (("_sock_fd",), ("_fileno",), ("_ssl_protocol", "_transport", "_sock_fd"))
# The attributes in which a time-out keeps the task that it will cancel: asyncio's, async_timeout's and anyio's.
TIMED_TASKS = ("_task", "_host_task")


def is_poll(syscall: str | None) -> bool:
    """Returns whether it is one of the system calls in which an event loop waits, such as `epoll_wait`."""
    return syscall is not None and ("poll" in syscall or "select" in syscall)
