"""From what was captured of a process to its entry in the model."""

import platform

from debugtool.analysis.ranks import Placement
from debugtool.analysis.waits import recognise_waits
from debugtool.capture.activity import position
from debugtool.capture.subject import Subject
from debugtool.model import Process, Thread
from debugtool.symbols.resolver import Resolver


def describe_process(subject: Subject, placement: Placement, resolver: Resolver, since: float | None) -> Process:
    """A thread's motion is judged over the samples after `since`."""
    identity = subject.identity
    process = Process(platform.node(), subject.pid, placement.rank, placement.role, _threads(subject, resolver, since))
    process.parent, process.command, process.forked = identity.parent, identity.command, identity.forked
    process.worker_of, process.world_size = placement.worker_of, placement.world_size
    process.launched_size, process.spans_hosts = placement.launched_size, placement.spans_hosts
    process.started = subject.started
    process.notes = list(subject.notes)
    if snapshot := subject.snapshot:
        process.captured = snapshot.time
        process.notes += snapshot.notes
    recognise_waits(process)
    return process


def _threads(subject: Subject, resolver: Resolver, since: float | None) -> list[Thread]:
    snapshot = subject.snapshot
    if snapshot is None:
        return []
    threads = resolver.threads(snapshot, subject.started)
    pythons = {raw.tid: snapshot.python_thread(raw) for raw in snapshot.threads}
    for thread in threads:
        python = pythons.get(thread.tid or 0)
        if python:
            thread.loop = position(python, snapshot.directory, subject.started)[1]
        if since is not None and (motion := subject.activity.motion(thread.tid or 0, python and python.pthread, since)):
            thread.motion, thread.busy = motion
    return threads
