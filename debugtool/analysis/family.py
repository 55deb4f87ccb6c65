"""The processes of a run, indexed by who started whom."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator

from debugtool.analysis.waits import COMMUNICATION
from debugtool.model import Process, ProcessKey, Run, Thread


class Family:
    def __init__(self, run: Run) -> None:
        self.processes = run.processes
        self._by_key = {process.key: process for process in run.processes}
        self._children: dict[ProcessKey, list[Process]] = defaultdict(list)
        for process in run.processes:
            if process.parent is not None:
                self._children[ProcessKey(process.host, process.parent)].append(process)
        self.live = [process for process in run.processes if is_present(process)]
        self.ranks = [process for process in self.live if process.role == "rank"]

    @property
    def principals(self) -> list[Process]:
        """The processes whose progress is the job's progress."""
        return self.ranks or [process for process in self.live if self.parent(process) is None] or self.live

    def find(self, host: str, pid: int) -> Process | None:
        return self._by_key.get(ProcessKey(host, pid))

    def parent(self, process: Process) -> Process | None:
        return None if process.parent is None else self.find(process.host, process.parent)

    def ancestors(self, process: Process) -> Iterator[Process]:
        seen = {process.key}
        while (parent := self.parent(process)) and parent.key not in seen:
            seen.add(parent.key)
            yield (process := parent)

    def children(self, process: Process) -> list[Process]:
        return self._children.get(process.key, [])

    def helpers(self, process: Process) -> list[Process]:
        """Its live children, but for ranks and multiprocessing's bookkeepers."""
        return [
            child
            for child in self.children(process)
            if is_present(child) and child.role != "rank" and child is not process and not _is_bookkeeper(child)
        ]


def is_present(process: Process) -> bool:
    """It was there when the stacks were taken, even if it has been ended since."""
    died_by_itself = process.failure is not None and not process.failure.consequence
    return process.ended is None or (process.captured is not None and not died_by_itself)


def _is_bookkeeper(process: Process) -> bool:
    return any("multiprocessing.resource_tracker" in word for word in process.command)


def communicating_thread(process: Process) -> Thread | None:
    """The thread that waits for other ranks: the main one, or one that the main one waits for."""
    main = process.main_thread
    if main is None or main.wait is None:
        return None
    if main.wait.kind in COMMUNICATION:
        return main
    if main.wait.kind not in ("join", "lock"):
        return None
    return next((thread for thread in process.threads if thread.wait and thread.wait.kind in COMMUNICATION), None)


def grouped(processes: Iterable[Process], key: Callable[[Process], Hashable]) -> list[list[Process]]:
    """The largest group first."""
    groups: dict[Hashable, list[Process]] = defaultdict(list)
    for process in processes:
        groups[key(process)].append(process)
    return sorted(groups.values(), key=len, reverse=True)


def ranks_of(processes: Iterable[Process]) -> list[int]:
    """A worker's failure is its rank's."""
    ranks = (process.rank if process.role == "rank" else process.worker_of for process in processes)
    return sorted({rank for rank in ranks if rank is not None})
