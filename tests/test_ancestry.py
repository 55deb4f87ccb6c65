"""dbgrun hears only processes below it, so the way up from a process must survive a launcher's end."""

import os
import sys

from harness import read_until

from debugtool.capture import procfs

KEEPER = """
import ctypes, subprocess, sys
ctypes.CDLL(None).prctl(36, 1, 0, 0, 0)  # takes over orphans, as dbgrun does
launcher = subprocess.Popen(["sh", "-c", "sleep 1000 & echo $! started; read line"])
launcher.wait()
print("reaped", flush=True)
sys.stdin.read()
"""


def test_ancestors_go_on_past_a_parent_that_ends_meanwhile(work):
    keeper = work.start(sys.executable, "-c", KEEPER)
    rank = int(read_until(keeper.stdout, "started").split()[0])
    work.adopt(rank)
    ancestors = procfs.ancestors(rank)
    assert next(ancestors) != keeper.pid
    keeper.stdin.write(b"\n")
    read_until(keeper.stdout, "reaped")
    assert list(ancestors) == [keeper.pid, os.getpid(), *procfs.ancestors(os.getpid())]


def test_process_that_has_ended_has_no_ancestors(work):
    process = work.start("true")
    process.wait()
    assert list(procfs.ancestors(process.pid)) == []
