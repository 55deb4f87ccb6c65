"""The Python processes of a launched job, live and ended."""

import os
import time
from collections import defaultdict, deque
from collections.abc import Callable
from contextlib import suppress
from itertools import takewhile

from debugtool.job.process import PRINCIPAL_ROLES, JobProcess
from debugtool.job.starters import Starter, discards_errors, is_in_background
from debugtool.knowledge.ranks import Placement, place
from debugtool.observe.capture.observed import Origin
from debugtool.target.linux import procfs

_MOST_ENDED_RANKS = 4096
_MOST_ENDED_OTHERS = 64


class ProcessTable:
    """Only the loop changes it. Other threads may use `get`, `live`, `ranks` and `everyone`."""

    def __init__(self, is_wanted_type: Callable[[str], bool] = lambda mangled: False) -> None:
        self._is_wanted_type = is_wanted_type
        self._live: dict[int, JobProcess] = {}
        # A test suite starts processes without end, so only the recent ones that may matter are kept.
        self._ended_ranks: deque[JobProcess] = deque(maxlen=_MOST_ENDED_RANKS)
        self._crashed: deque[JobProcess] = deque(maxlen=_MOST_ENDED_OTHERS)
        self._ended_others: deque[JobProcess] = deque(maxlen=_MOST_ENDED_OTHERS)
        self._ended_candidates: deque[JobProcess] = deque(maxlen=_MOST_ENDED_OTHERS)
        # Those that have thrown what the user asked to see.
        self._throwers: deque[JobProcess] = deque(maxlen=_MOST_ENDED_OTHERS)
        self._starters: dict[int, Starter] = {}
        # These lists are replaced and never changed, so whoever reads one needs no lock.
        self.live: list[JobProcess] = []
        self._kept: list[JobProcess] = []

    def get(self, pid: int) -> JobProcess | None:
        return self._live.get(pid)

    @property
    def everyone(self) -> list[JobProcess]:
        return sorted(self._kept, key=lambda process: (process.start, process.pid))

    @property
    def ranks(self) -> list[JobProcess]:
        """Returns the ranks, both live and ended."""
        return [process for process in self.everyone if process.placement.role == "rank"]

    @property
    def candidates(self) -> list[JobProcess]:
        """Returns the workers, live or ended, that may yet turn out to be ranks."""
        return [*filter(may_be_rank, self.live), *self._ended_candidates]

    def has_retired(self, pid: int) -> bool:
        """Returns whether this is the zombie of a process whose end has been recorded."""
        starts = [process.start for process in self._kept if process.pid == pid and process.ended is not None]
        return bool(starts) and procfs.stat(pid).start in starts

    def _publish(self) -> None:
        self.live = list(self._live.values())
        ended = (*self._ended_ranks, *self._crashed, *self._throwers, *self._ended_others)
        self._kept = list(dict.fromkeys((*self.live, *ended)))

    def admit(self, pid: int) -> JobProcess:
        process = self._live[pid] = self._open(pid)
        if process.identity.forked and (parent := self._forked_from(process)):
            process.inherit(parent)
        self._publish()
        return process

    def _forked_from(self, child: JobProcess) -> JobProcess | None:
        """Returns the child's parent or, if that has ended as a daemon's does, a process with the same command."""
        alike = (other for other in reversed(self._kept) if other.identity.command == child.identity.command)
        return self.get(child.identity.parent or 0) or next(alike, None)

    def _open(self, pid: int) -> JobProcess:
        ancestors = list(takewhile(lambda above: above != os.getpid(), procfs.ancestors(pid)))
        parent = next(filter(None, map(self.get, ancestors)), None)
        if parent:
            parent.refresh_identity()
        process = JobProcess(Origin.read(pid, parent.pid if parent else None), self._is_wanted_type)
        if parent and process.identity.forked and process.identity.command == parent.identity.command:
            process.environment.address = parent.environment.address
        process.refresh_identity()
        if not process.identity.forked:
            self._add_starters(process, ancestors[: ancestors.index(parent.pid)] if parent else ancestors)
        return process

    def _add_starters(self, process: JobProcess, pids: list[int]) -> None:
        if pids:
            process.is_in_background = is_in_background(process.pid)
            process.discards_errors = discards_errors(process.pid)
        for pid in pids:
            try:
                starter = self._starters[pid] = self._starters.get(pid) or Starter(pid)
            except OSError:
                # Its child is an orphan now, and must not pass for one that the next program up has started.
                if procfs.is_ending(pid):
                    break
            else:
                starter.note_python(process.started, in_background=process.is_in_background)
                process.starters.append(starter)
        # A script's last command often takes over the script's process.
        if starter_before_exec := self._starters.get(process.pid):
            starter_before_exec.note_python(time.time(), in_background=False)

    def check_starters(self, statuses: dict[int, int]) -> None:
        for pid, starter in list(self._starters.items()):
            starter.check(statuses.get(pid))
            if starter.has_ended:
                del self._starters[pid]

    def refresh(self, process: JobProcess) -> None:
        """Pick up rank variables that it has set since it started."""
        if process.refresh_identity():
            self.place()

    def place(self) -> None:
        """A newcomer can change what the others are: its parent turns out to be a launcher, a sibling a rank."""
        related = [process for process in self._ended_ranks if process.identity.parent in self._live]
        # The parent of a helper that has just gone may have changed the variables which that helper inherited.
        present = [process for process in self.live if not may_be_rank(process) or process.is_running]
        placements = place(process.identity for process in [*related, *present])
        for process in self.live:
            # Once its parent has gone, an orphan's inherited variables would look like its own.
            is_orphan = process.identity.parent is not None and process.identity.parent not in self._live
            if not (is_orphan and process.placed):
                process.placement, process.placed = placements.get(process.pid, process.placement), True
        self._tell_launchers_from_ranks()

    def _tell_launchers_from_ranks(self) -> None:
        processes = [*self.live, *self._ended_ranks, *self._ended_others, *self._ended_candidates]
        for worker in self.candidates:
            if launcher := launcher_of(worker, processes):
                self._promote(worker, launcher)
        for launcher in launchers_of_orphans([process for process in processes if process.placement.role == "rank"]):
            launcher.placement = Placement("launcher")

    def _promote(self, worker: JobProcess, launcher: JobProcess) -> None:
        worker.placement, launcher.placement = place([worker.identity])[worker.pid], Placement("launcher")
        if worker in self._ended_candidates:
            for ended in (self._ended_candidates, self._crashed, self._ended_others):
                with suppress(ValueError):
                    ended.remove(worker)
            self._ended_ranks.append(worker)
            self._publish()

    def forget(self, process: JobProcess) -> None:
        """For a process that has called exec: if it is still Python, it comes back as a new entry."""
        if self._live.get(process.pid) is process:
            del self._live[process.pid]
        process.release_resources()
        self._publish()

    def retire(self, process: JobProcess) -> None:
        if may_be_rank(process):
            self._ended_candidates.append(process)
        if process.placement.role in PRINCIPAL_ROLES:
            self._ended_ranks.append(process)
        elif process.incident and (process.incident.kind == "crash" or process.incident.is_overdue):
            self._crashed.append(process)
        elif process.throws.has_examples:
            self._throwers.append(process)
        elif process.incident or process.throws.sites or process.placement.role in ("main", "launcher"):
            self._ended_others.append(process)
        self.forget(process)
        if process.identity.parent is None:
            self._tell_launchers_from_ranks()


def may_be_rank(process: JobProcess) -> bool:
    return process.placement.role == "worker" and not (process.identity.forked or process.identity.multiprocessing)


def launcher_of(worker: JobProcess, processes: list[JobProcess]) -> JobProcess | None:
    """Returns the worker's parent, if that has started the same command with another rank.

    A launcher that sets each rank in its own environment passes for a rank until the other ranks show what it is.
    """
    parent = next((process for process in processes if process.pid == worker.identity.parent), None)
    if parent is None or not _may_be_launcher(parent):
        return None
    siblings = [other for other in processes if may_be_rank(other) and other.identity.parent == parent.pid]
    if parent.ended is not None or parent.placement.role == "launcher":
        siblings += (process for process in processes if process.placement.role == "rank")
    ranks = {
        sibling.placement.served_rank for sibling in siblings if sibling.identity.command == worker.identity.command
    }
    return parent if ranks - {worker.placement.served_rank} else None


def launchers_of_orphans(ranks: list[JobProcess]) -> list[JobProcess]:
    """Returns the apparent ranks that are launchers, and ended before any of their ranks announced itself."""
    teams: dict[tuple[str, ...], dict[int | None, JobProcess]] = defaultdict(dict)
    for process in ranks:
        teams[tuple(process.identity.command)][process.placement.rank] = process
    loners = [process for process in ranks if len(teams[tuple(process.identity.command)]) == 1]
    twins = {rank: twin for team in teams.values() if len(team) > 1 for rank, twin in team.items()}
    return [loner for loner in loners if (twin := twins.get(loner.placement.rank)) and _left_behind(loner, twin)]


def _left_behind(launcher: JobProcess, twin: JobProcess) -> bool:
    overlaps = launcher.start <= twin.start and twin.started <= (launcher.ended or 0)
    return overlaps and launcher.status == 0 and _may_be_launcher(launcher)


def _may_be_launcher(process: JobProcess) -> bool:
    return process.identity.parent is None and not process.identity.group
