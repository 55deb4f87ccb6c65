"""The periodic samples read Python stacks by themselves. py-spy is the oracle."""

import interpreters
import pytest
from harness import read_until, wait_until

from debugtool.capture import pyspy
from debugtool.capture.glance import Glance
from debugtool.capture.observed import ObservedProcess, Origin

JOB = """
import sys, threading

class Loader:
    def __init__(self, depth):
        list(map(Loader, [depth - 1])) if depth else input("ready\\n")

def größe():
    yield threading.Event().wait()

threading.Thread(target=lambda: next(größe()), daemon=True).start()
Loader(3)
"""
DEEP = """
import sys
sys.setrecursionlimit(5000)
def descend(depth):
    descend(depth - 1) if depth else input("ready\\n")
descend(1500)
"""


def places(threads):
    return [(thread.pthread, [frame[:3] for frame in thread.frames]) for thread in threads or ()]


@pytest.mark.parametrize("name", [name for name in interpreters.EVERY if "3.15" not in str(name)])
def test_stacks_are_those_of_py_spy(work, name):
    job = work.start(interpreters.find(name), work.write(JOB))
    read_until(job.stdout, "ready")
    wait_until(lambda: [frame.function.endswith("wait") for frame in pyspy.dump(job.pid)[0].frames[:2]] == [True] * 2)
    # The thread may still have been a line short of its sleep.
    wait_until(lambda: places(Glance(job.pid).read()) == places(pyspy.dump(job.pid)))
    ours, theirs = Glance(job.pid).read(), pyspy.dump(job.pid)
    assert [thread.tid for thread in ours] == [thread.tid for thread in theirs]
    assert [thread.name for thread in ours] == [None, "MainThread"]


def test_sample_starts_no_py_spy(work, monkeypatch):
    job = work.start("python", work.write(JOB))
    read_until(job.stdout, "ready")
    monkeypatch.setattr(pyspy, "executable", lambda: None)
    process = ObservedProcess(Origin.read(job.pid, None))
    process.sample()
    assert process.last_seen.python[-1].frames[0].function.endswith("__init__")


def test_very_deep_stack_is_left_to_py_spy(work):
    job = work.start("python", work.write(DEEP))
    read_until(job.stdout, "ready")
    assert Glance(job.pid).read() is None
    process = ObservedProcess(Origin.read(job.pid, None))
    process.sample()
    assert len(process.last_seen.python[0].frames) == 1502
