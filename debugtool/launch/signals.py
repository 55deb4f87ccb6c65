"""Signals that reach dbgrun but are meant for the job."""

import os
import resource
import select
import shutil
import signal
import time
from contextlib import suppress

from debugtool.capture import procfs

ENDING = (signal.SIGINT, signal.SIGTERM)
STOPPING = (signal.SIGTSTP, signal.SIGTTIN, signal.SIGTTOU)
_OTHERS = (signal.SIGHUP, signal.SIGQUIT, signal.SIGUSR1, signal.SIGUSR2, signal.SIGALRM, signal.SIGWINCH)
_RELAYED = (*ENDING, *STOPPING, *_OTHERS, signal.SIGCONT)


class Witness:
    """A child in dbgrun's process group that blocks every signal, so the ones that it was sent stay visible.

    The job shares that group. A signal that the witness also got, from a terminal or `kill -- -PGID`, has
    reached the job already, and sending it again would make one Ctrl-C look like two.
    """

    def __init__(self) -> None:
        self._start()

    def _start(self) -> None:
        read_end, self._write_end = os.pipe()
        quiet = [(os.POSIX_SPAWN_OPEN, number, os.devnull, os.O_WRONLY, 0) for number in (1, 2)]
        self.pid = os.posix_spawn(
            shutil.which("cat", path=f"{os.defpath}:{os.environ.get('PATH', '')}") or "cat",
            ["cat"],
            {},
            file_actions=[(os.POSIX_SPAWN_DUP2, read_end, 0), *quiet],
            setsigmask=signal.valid_signals(),
        )
        os.close(read_end)

    def also_got(self, number: int) -> bool:
        # `timeout` and schedulers signal dbgrun first, and the rest a moment later.
        for delay in (0.0, 0.02):
            time.sleep(delay)
            with suppress(OSError):
                if procfs.signal_in(self.pid, "ShdPnd", number):
                    return True
        return False

    def replace(self) -> None:
        """A pending signal stays pending, so the next one needs a new witness."""
        self.dismiss()
        self._start()

    def dismiss(self) -> None:
        os.close(self._write_end)
        with suppress(OSError):
            if os.waitpid(self.pid, os.WNOHANG)[0] == 0:
                os.kill(self.pid, signal.SIGKILL)
                os.waitpid(self.pid, 0)


class Inbox:
    """While it is open, signals queue up here in place of ending dbgrun. Use it on the main thread."""

    def __enter__(self) -> "Inbox":
        self._read_end, self._write_end = os.pipe2(os.O_NONBLOCK | os.O_CLOEXEC)
        signal.set_wakeup_fd(self._write_end, warn_on_full_buffer=False)
        # What dbgrun's caller ignores, as nohup does, the job must inherit as ignored.
        heeded = [number for number in _RELAYED if signal.getsignal(number) != signal.SIG_IGN]
        self._before = {number: signal.signal(number, lambda *_: None) for number in (*heeded, signal.SIGCHLD)}
        return self

    def heed_ignored(self) -> None:
        """Once the job has started: it may install handlers of its own for these."""
        for number in set(_RELAYED) - set(self._before):
            self._before[number] = signal.signal(number, lambda *_: None)

    def __exit__(self, *_: object) -> None:
        for number, handler in self._before.items():
            signal.signal(number, handler)
        signal.set_wakeup_fd(-1)
        os.close(self._read_end)
        os.close(self._write_end)

    def wait(self, seconds: float) -> list[int]:
        poller = select.poll()
        poller.register(self._read_end, select.POLLIN)
        return (
            [number for number in os.read(self._read_end, 256) if number != signal.SIGCHLD]
            if poller.poll(seconds * 1000)
            else []
        )

    def stop_self(self, number: int) -> None:
        """Returns after SIGCONT."""
        handler = signal.signal(number, signal.SIG_DFL)
        signal.raise_signal(number)
        signal.signal(number, handler)


def die_of(number: int) -> None:
    """End as the command did, so that the caller sees the same signal. The command has left its own core file."""
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    if number != signal.SIGKILL:
        signal.signal(number, signal.SIG_DFL)
    signal.raise_signal(number)
