"""Pieces of a verdict's sentences."""

from collections.abc import Sequence
from itertools import takewhile

from debugtool.analysis.glue import in_transport, telling_frame
from debugtool.analysis.names import location, process_label, ranks_label, short_function
from debugtool.analysis.waits import COMMUNICATION, STOP_SIGNAL, user_frame
from debugtool.model import Frame, Process, Thread, Wait

_MESSAGE_LENGTH = 200
_MOST_NAMED = 3


def who(processes: Sequence[Process]) -> str:
    ranks = [process.rank for process in processes if process.role == "rank" and process.rank is not None]
    others = [process_label(process) for process in processes if process.role != "rank" or process.rank is None]
    if len(others) > _MOST_NAMED:
        others = [others[0], f"{len(others) - 1} other processes"]
    return " and ".join([*([ranks_label(ranks)] if ranks else []), *others])


def verb(processes: Sequence[Process], one: str, several: str) -> str:
    return one if len(processes) == 1 else several


def headline(message: str) -> str:
    if message.startswith("Traceback (most recent call last):\n"):  # MXNet puts its C++ stack before the message
        message = "\n".join(line for line in message.splitlines()[1:] if not line.startswith(" ")) or message
    line = next((line.strip() for line in message.splitlines() if line.strip()), "")
    return line if len(line) <= _MESSAGE_LENGTH else line[: _MESSAGE_LENGTH - 3] + "..."


def named(frame: Frame) -> str:
    """`reduce_gradients (job.py:10)`."""
    if frame.function is None:
        return f"an unnamed function of {location(frame)}" if location(frame) else "code of no library"
    name = frame.function if frame.kind == "python" else short_function(frame.function)
    return f"{name} ({location(frame)})" if location(frame) else name


def python_site(frames: Sequence[Frame]) -> Frame | None:
    python = [frame for frame in frames if frame.kind == "python"]
    return user_frame(python) or telling_frame(python)


def site(frames: Sequence[Frame]) -> str:
    """` in inner, called from outer`, where `outer` is the user's Python line. Empty if nothing is known."""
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
    """` at f (job.py:3)`: the user's line, or else the most telling one."""
    frame = user_frame(frames) or python_site(frames) or telling_frame(frames)
    return f" at {named(frame)}" if frame else ""


def waiting(wait: Wait) -> str:
    """What follows `waits`: `in all_reduce`, `for a lock`."""
    if wait.kind in COMMUNICATION or wait.kind in ("sleep", "poll", "io") or "." in wait.call:
        return f"in {wait.call}"
    if wait.kind == "input":
        return "for input"
    return f"in {wait.call}" if wait.call in ("a thread join", "backward", "DataLoader") else f"for {wait.call}"


def doing(thread: Thread | None) -> str:
    """What follows `is` or `was`: `waiting in all_reduce at step (job.py:3)`."""
    if thread is None or not thread.frames:
        return "not captured"
    if thread.wait is None:
        return f"running{site(thread.frames)}"
    if thread.wait.kind == "idle":
        return "idle"
    if thread.wait.call == STOP_SIGNAL:
        return f"stopped by a signal, such as SIGSTOP,{own_site(thread.frames)}".removesuffix(",")
    action = "sleeping" if thread.wait.kind == "sleep" else f"waiting {waiting(thread.wait)}"
    return action + own_site(thread.frames)


def megabytes(size: int) -> str:
    return f"{size / 2**20:,.0f} MB"
