"""The programs between a Python process and the Python above it, or dbgrun: shell scripts, `timeout`, `mpirun`."""

import os
import re
import signal
import time
from contextlib import suppress

from debugtool.knowledge.ranks import JobSlot, position_in
from debugtool.lazy_regex import lazy_regex
from debugtool.observe.capture.identity import read_identity
from debugtool.target.linux import procfs
from debugtool.target.linux.exit_status import final_status
from debugtool.target.linux.raw_calls import pidfd_open

_SHELL = lazy_regex(r"(ba|da|a|z|k|mk|c|tc|fi)?sh|busybox")
_OPTION_WITH_VALUE = lazy_regex(r"[-+][a-zA-Z]*[oO]|--rcfile|--init-file")


class Starter:
    def __init__(self, pid: int) -> None:
        identity = read_identity(pid, None)
        self.pid, self.start, self.command = pid, procfs.stat(pid).start, identity.command
        self.is_subshell = identity.forked
        # What its variables said when it started. Those that a shell exports later cannot be read.
        self.position: JobSlot | None = None if self.is_subshell else position_in(identity.variables)
        self.is_shell = bool(_SHELL.fullmatch(os.path.basename(os.readlink(f"/proc/{pid}/exe"))))
        self.options, self._operand = _split_options(self.command) if self.is_shell else ([], "")
        self._runs_text = any(re.fullmatch(r"-[a-zA-Z]*c[a-zA-Z]*", option) for option in self.options)
        self.script = "" if self._runs_text or not self._operand else _find_script(pid, self._operand)
        # When the last Python program below it started, and the last that it did not start in the background.
        self.last_python_started = self.last_foreground_started = 0.0
        self.seen_running, self.has_ended = time.time(), False
        self.status: int | None = None
        self._pidfd: int | None = None
        with suppress(OSError):
            self._pidfd = pidfd_open(pid)

    def source(self, started: float) -> str:
        from debugtool.observe.capture.source import source_lines

        return self._operand if self._runs_text else "".join(source_lines(self.script, started))

    def note_python(self, started: float, *, in_background: bool) -> None:
        self.last_python_started = max(self.last_python_started, started)
        if not in_background:
            self.last_foreground_started = max(self.last_foreground_started, started)

    def check(self, status: int | None) -> None:
        """`status` is its exit status, if its parent has just told that."""
        if status is None and procfs.is_running(self.pid, self.start):
            self.seen_running = time.time()
            return
        self.status = final_status(self.pid, self.start, self._pidfd) if status is None else status
        self.has_ended = True
        descriptor, self._pidfd = self._pidfd, None
        if descriptor is not None:
            os.close(descriptor)


def _split_options(command: list[str]) -> tuple[list[str], str]:
    """Returns a shell's options, and the script or text after them."""
    count = 1
    while count < len(command) and command[count].startswith(("-", "+")):
        count += 2 if _OPTION_WITH_VALUE.fullmatch(command[count]) else 1
    return command[1:count], next(iter(command[count:]), "")


def _find_script(pid: int, name: str) -> str:
    """Returns the path of the shell's script.

    A shell keeps its script open, and may have left the folder that `name` is relative to.
    """
    for descriptor in os.listdir(f"/proc/{pid}/fd"):
        with suppress(OSError):
            path = os.readlink(f"/proc/{pid}/fd/{descriptor}")
            if os.path.basename(path) == os.path.basename(name):
                return path
    return os.path.join(os.readlink(f"/proc/{pid}/cwd"), name)


def is_in_background(pid: int) -> bool:
    """Returns whether a script started the process in the background.

    A script starts `command &` with SIGINT and SIGQUIT ignored.
    """
    with suppress(OSError):
        return all(procfs.signal_in(pid, "SigIgn", number) for number in (signal.SIGINT, signal.SIGQUIT))
    return False


def discards_errors(pid: int) -> bool:
    with suppress(OSError):
        return os.readlink(f"/proc/{pid}/fd/2") == os.devnull
    return False
