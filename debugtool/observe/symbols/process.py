"""From what was captured of a process to its entry in the model."""

import platform
from collections.abc import Iterable, Sequence

from msgspec.structs import replace

from debugtool.knowledge.ranks import Placement, launch_of, master_of, own_name
from debugtool.lazy_regex import lazy_regex
from debugtool.model import Needs, Process, Thread
from debugtool.observe.capture.observed import ObservedProcess
from debugtool.observe.capture.programs import ProgramSnapshot
from debugtool.observe.symbols.needs import Holders, add_needs, add_tasks
from debugtool.observe.symbols.resolver import Resolver, add_syscall

_GEVENT_LOOP = lazy_regex(r"/gevent/lib(ev|uv)/_?core")


class ProcessDescriber:
    """Makes the model's entries for one job's processes on one host.

    Threads' motion is judged over the samples after `since`.
    """

    def __init__(
        self,
        subjects: Sequence[ObservedProcess],
        programs: Sequence[ProgramSnapshot],
        resolver: Resolver,
        since: float | None,
        *,
        with_snapshots: bool,
    ) -> None:
        self._with_snapshots = with_snapshots
        self._identities = {subject.pid: subject.identity for subject in subjects}
        snapshots = [subject.snapshot for subject in subjects if subject.snapshot and with_snapshots]
        resolver.prepare(snapshots)
        ends = [(snapshot.pid, snapshot.ends) for snapshot in snapshots]
        is_live = since is not None
        self._holders = Holders([*ends, *((program.process.pid, program.ends) for program in programs)], is_live)
        self._programs, self._resolver, self._since = programs, resolver, since

    def process(self, subject: ObservedProcess, placement: Placement, since: float | None = None) -> Process:
        """Returns the process's entry in the model.

        `since` is for a process that stood still at another time than the job.
        """
        identity, threads = subject.identity, self._threads(subject, since or self._since)
        process = Process(platform.node(), subject.pid, placement.rank, placement.role, threads)
        process.parent, process.command, process.forked = identity.parent, identity.command, identity.forked
        process.worker_of, process.world_size = placement.worker_of, placement.world_size
        process.launched_size, process.spans_hosts = placement.launched_size, placement.spans_hosts
        process.started, process.rank_is_guessed = subject.started, placement.is_guessed
        if placement.role == "rank":
            process.launch, process.master = launch_of(identity, placement), master_of(identity, process.host)
        process.name = own_name(identity, self._identities.get(identity.parent or 0))
        process.notes, process.usages = list(subject.notes), subject.usages
        if self._with_snapshots and (snapshot := subject.snapshot):
            process.captured = snapshot.time
            process.notes += snapshot.notes
            process.handling = self._resolver.handling(snapshot, subject.started)
            for thread in threads if placement.role != "rank" else ():
                thread.values = tuple(value for value in thread.values if not value.is_hidden)
            process.has_gevent_hub = any(_GEVENT_LOOP.search(region.path) for region in snapshot.code.regions)
            add_needs(process, snapshot, self._holders)
            add_tasks(process, snapshot, self._holders, self._since)
        return process

    def _threads(self, subject: ObservedProcess, since: float | None) -> list[Thread]:
        snapshot = subject.snapshot
        if snapshot is None or not self._with_snapshots:
            return []
        threads = self._resolver.threads(snapshot, subject.started)
        pythons = {raw.tid: snapshot.python_thread(raw) for raw in snapshot.threads}
        for thread in threads:
            python = pythons.get(thread.tid or 0)
            motion = (
                None if since is None else subject.activity.motion(thread.tid or 0, python and python.pthread, since)
            )
            if motion:
                thread.motion, thread.busy, thread.still, thread.only_writes = motion
        return threads

    def programs(self, processes: Iterable[Process]) -> list[Process]:
        """Returns the entries of the programs that are not Python, each assigned to the rank among `processes` that
        started it.
        """
        owners = {process.pid: process.worker_of if process.rank is None else process.rank for process in processes}
        described = []
        for snapshot in self._programs:
            program = replace(snapshot.process, threads=[*map(replace, snapshot.process.threads)])
            program.worker_of = owners[program.pid] = owners.get(program.parent or 0)
            for thread in program.threads:
                syscall = snapshot.syscalls.get(thread.tid or 0)
                add_syscall(thread, syscall)
                thread.needs = None if (needs := self._holders.needs_of(syscall)) == Needs() else needs
                if self._since is not None and (motion := snapshot.activity.motion(thread.tid or 0, None, self._since)):
                    thread.motion, thread.busy, thread.still, thread.only_writes = motion
            described.append(program)
        return described
