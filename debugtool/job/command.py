"""The user's command as a process: starting it unchanged, reaping it, ending it."""

import ctypes
import errno
import os
import resource
import signal
import subprocess
import threading
import time
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from debugtool.errors import DbgrunError
from debugtool.events.channel import ADDRESS_VARIABLE
from debugtool.events.recorder import LIBRARY
from debugtool.lean.programs import which
from debugtool.linux import own_children, procfs

HOOK_FOLDER = os.path.join(os.path.dirname(os.path.dirname(__file__)), "events", "hook")
NOT_EXECUTABLE, NOT_FOUND = 126, 127
_PR_SET_CHILD_SUBREAPER = 36
# gdb and py-spy are children of other threads, whose own code waits for them.
_ONLY_THIS_THREADS_CHILDREN = 0x20000000
_TERM_GRACE = 5.0
_PRELOAD = "LD_PRELOAD"
# dbgrun keeps every library of the job open, and a SIGXCPU for its own time would pass for one that is the job's.
_CALLERS_LIMITS = {kind: resource.getrlimit(kind) for kind in (resource.RLIMIT_NOFILE, resource.RLIMIT_CPU)}
_CALLERS_MASK = signal.pthread_sigmask(signal.SIG_BLOCK, [])


def starts_hook(command: list[str], environment: dict[str, str]) -> bool:
    """Without the recorder: whether a Python finds the hook on its PYTHONPATH, and is not told to ignore that."""
    for word in command[1:]:
        if not word.startswith("-") or word in ("-c", "-m"):
            break
        if word[1:].isalpha() and word[1] not in "WX" and set(word) & set("IES"):
            return False
    return HOOK_FOLDER in environment.get("PYTHONPATH", "")


def job_environment(address: str, extra: dict[str, str], *, with_recorder: bool) -> dict[str, str]:
    # Not os.environ: Python adds LC_CTYPE to it in a C locale. But /proc shows what a recorder around us has hidden.
    environment = procfs.initial_environment(os.getpid()) | extra | {ADDRESS_VARIABLE: address}
    environment.pop(_PRELOAD, None)
    preloads = [os.environ[_PRELOAD]] if _PRELOAD in os.environ else []
    if with_recorder:
        preloads.append(LIBRARY)
    else:
        environment["PYTHONPATH"] = os.pathsep.join(filter(None, [HOOK_FOLDER, environment.get("PYTHONPATH")]))
    return environment | ({_PRELOAD: ":".join(preloads)} if preloads else {})


class Command:
    """Make it on the main thread, and reap it there."""

    def __init__(self, words: list[str], environment: dict[str, str]) -> None:
        # Processes that outlive their launcher become dbgrun's children, so it can still find them and their statuses.
        ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, *map(ctypes.c_ulong, (1, 0, 0, 0)))
        self.words, self.environment, self.started = words, environment, time.time()
        self._thread = threading.get_native_id()
        for earlier in procfs.children(os.getpid(), self._thread):
            own_children.claim(earlier)
        with _callers_settings():
            self._process = _spawn(words, environment)
        self.pid = self._process.pid
        self._seen: list[int] = []
        self._last_pids: deque[int | None] = deque(maxlen=3)

    @property
    def has_recorder(self) -> bool:
        return self.environment.get(_PRELOAD, "").endswith(LIBRARY)

    @property
    def status(self) -> int | None:
        """Negative for a signal."""
        return self._process.returncode

    def reap(self) -> dict[int, int]:
        """The statuses of the command and of the orphans that have ended since the last call."""
        ended = {}
        with suppress(ChildProcessError):
            while (found := os.waitpid(-1, os.WNOHANG | _ONLY_THIS_THREADS_CHILDREN))[0]:
                if not os.WIFSTOPPED(found[1]):
                    ended[found[0]] = os.waitstatus_to_exitcode(found[1])
        if self.status is None:
            self._process.returncode = ended.get(self.pid)
        return ended

    def processes(self) -> list[int]:
        """Everything that the command started and that is still there, parents first."""
        children = procfs.children(os.getpid(), self._thread)
        return procfs.with_descendants([pid for pid in children if not own_children.is_own(pid)])

    def poll_processes(self) -> list[int]:
        """Like `processes`, for one thread that asks again and again. Some of them may have ended."""
        self._last_pids.append(newest := procfs.last_pid())
        # Two walks follow each new id: a process gets its id before it is listed, and a list can skip a child.
        if newest is None or self._last_pids.count(newest) < 3:
            self._seen = self.processes()
        return self._seen

    def send(self, number: int, pids: list[int]) -> None:
        for pid in pids:
            with suppress(OSError):
                os.kill(pid, number)

    def end(self) -> None:
        self.send(signal.SIGTERM, self.processes())
        self.send(signal.SIGCONT, self.processes())
        deadline = time.monotonic() + _TERM_GRACE
        # A process in state D outlasts even SIGKILL.
        while (left := self.processes()) and time.monotonic() < deadline + _TERM_GRACE:
            if time.monotonic() > deadline:
                self.send(signal.SIGKILL, left)
            time.sleep(0.02)
            self.reap()


@contextmanager
def _callers_settings() -> Iterator[None]:
    """The command inherits the limits and the signal mask that dbgrun was started with. dbgrun then takes its own."""
    for kind, limits in _CALLERS_LIMITS.items():
        resource.setrlimit(kind, limits)
    own_mask = signal.pthread_sigmask(signal.SIG_SETMASK, _CALLERS_MASK)
    try:
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, own_mask)
        for kind, (_, hard) in _CALLERS_LIMITS.items():
            resource.setrlimit(kind, (hard, hard))


def _spawn(command: list[str], environment: dict[str, str]) -> "subprocess.Popen[bytes]":
    try:
        return subprocess.Popen(command, env=environment, close_fds=False)
    except OSError as error:
        path = which(command[0])
        if error.errno == errno.ENOEXEC and path:
            return _spawn(["/bin/sh", path, *command[1:]], environment)  # as a shell runs a script without #!
        if error.errno != errno.ENOENT:
            fix = " Put `python` in front of it, or make it executable." if command[0].endswith(".py") else ""
            raise DbgrunError(f"cannot run {command[0]}: {error.strerror}.{fix}", NOT_EXECUTABLE) from error
        if path:
            raise DbgrunError(
                f"cannot run {command[0]}: the interpreter on its #! line is not found", NOT_FOUND
            ) from error
        fix = f". Did you mean `dbgrun python {command[0]}`?" if command[0].endswith(".py") else ""
        raise DbgrunError(f"{command[0]}: command not found{fix}", NOT_FOUND) from error
