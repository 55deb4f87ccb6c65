"""A shell that waits beside a process, to put it right if dbgrun is killed."""

import os
import subprocess
from weakref import WeakValueDictionary

# It runs in /proc/PID, which is empty once that process is gone, whoever has the pid by then.
_WAIT = """
trap '' HUP INT QUIT TERM
read -r _
"""
_shells: "WeakValueDictionary[int, subprocess.Popen[bytes]]" = WeakValueDictionary()


def start_standby(name: str, pid: int, script: str, *arguments: str) -> "subprocess.Popen[bytes]":
    """The script runs, with the pid as `$1`, once everybody who holds the shell's standard input has closed it."""
    shell = subprocess.Popen(
        ["/bin/sh", "-c", _WAIT + script, name, str(pid), *arguments],
        stdin=subprocess.PIPE,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
        cwd=f"/proc/{pid}",
        env={"PATH": f"{os.defpath}:{os.environ.get('PATH', '')}"},
        start_new_session=True,
    )
    _shells[shell.pid] = shell
    return shell


def is_standby(pid: int) -> bool:
    """One whose thread has ended is listed among the main thread's children, as the job is."""
    return (shell := _shells.get(pid)) is not None and shell.returncode is None
