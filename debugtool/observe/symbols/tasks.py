"""From the tasks that were read of a process to their groups in the model."""

import re
from collections import defaultdict
from collections.abc import Hashable
from functools import cache

from msgspec.structs import replace

from debugtool.knowledge.frameworks.asyncio import SLEEP
from debugtool.knowledge.frameworks.python import POLLING, PROMPT
from debugtool.knowledge.glue import user_lines
from debugtool.knowledge.loops import loop_at
from debugtool.knowledge.tasks import needs_of_task, thread_of
from debugtool.model import Frame, Frames, Needs, Outsider, Process, Provides, Task, Wait
from debugtool.model.graph import Graph, Known
from debugtool.observe.capture.hints import awaits, heartbeats
from debugtool.observe.capture.hints.modules import UserModules
from debugtool.observe.capture.hints.polls import polled_by
from debugtool.observe.capture.snapshot import Snapshot
from debugtool.observe.capture.source import python_frame, source_lines
from debugtool.observe.capture.tasks.records import NOBODY, RawTask, RawTasks
from debugtool.observe.merge import fold_recursion
from debugtool.observe.symbols.needs import Holders
from debugtool.observe.symbols.outsiders import watched_by_native_threads
from debugtool.target.cpython.frames import PythonFrame
from debugtool.target.linux.syscalls import Syscall

_MOST_NAMES = 1000
# The tasks of a deadlock stay apart up to this many, so that a report can say which waits for which.
_SMALL_CYCLE = 8
_MOST_PROCESSES = 64


class _Awaiting(Graph[int | frozenset[int]]):
    """Each task leads to the set of those that block it, and that set to its members."""

    def __init__(self, tasks: list[RawTask]) -> None:
        super().__init__()
        self._blockers = {raw.address: raw.blocked_by for raw in tasks if raw.blocked_by}

    def _edges_from(self, node: int | frozenset[int]) -> list[tuple[int | frozenset[int], Known]]:
        targets = node if isinstance(node, frozenset) else filter(None, [self._blockers.get(node)])
        return [(target, "read") for target in targets]

    def cycles(self) -> dict[int, int]:
        """Returns a key for each task in a cycle: its own address if the cycle is small, and otherwise 1."""
        ends = ([node for node in end if isinstance(node, int)] for end in self.ends(self._blockers) if end[1:])
        return {address: address if len(end) <= _SMALL_CYCLE else 1 for end in ends for address in end}


class TaskDescriber:
    """Groups a process's tasks for the model. A task counts as moving if it moved after the monotonic time `since`."""

    def __init__(self, process: Process, snapshot: Snapshot, holders: Holders, since: float | None) -> None:
        self._process, self._snapshot, self._holders, self._since = process, snapshot, holders, since
        pairs = ((snapshot.python_thread(raw), raw.tid) for raw in snapshot.threads)
        self._tids = {python.pthread: tid for python, tid in pairs if python}
        self._frame = cache(self._uncached_frame)
        self._native_watch = cache(lambda: watched_by_native_threads(snapshot))

    def add(self, found: RawTasks) -> None:
        process = self._process
        process.event_loops = tuple(
            replace(loop, tid=self._tids[pthread], watches_outside=self._watches_outside(found, pthread))
            for pthread, loop in found.loops.items()
            if pthread in self._tids
        )
        cycles = _Awaiting(found.tasks).cycles()
        groups: dict[Hashable, list[RawTask]] = defaultdict(list)
        for raw in sorted(found.tasks, key=lambda raw: (not raw.task.is_main, _in_natural_order(raw.task.name))):
            groups[self._likeness(raw), cycles.get(raw.address)].append(raw)
        positions = {raw.address: position for position, group in enumerate(groups.values()) for raw in group}
        tasks = [self._describe(group, position, positions) for position, group in enumerate(groups.values())]
        files = {frame.file for task in tasks for frame in user_lines(task.frames) if frame.file}
        for task in tasks:
            self._add_what_the_source_tells(task, UserModules(tuple(sorted(files))))
        process.tasks = tuple(tasks)

    def _watches_outside(self, found: RawTasks, pthread: int) -> bool:
        needs = (self._holders.needs_of(Syscall("", channels=(each,))) for each in found.watched.get(pthread, ()))
        return any(not (each.processes or each.listens) for each in needs)

    def _needs_of(self, raw: RawTask) -> Needs:
        channels, children = (raw.channel,) if raw.channel else (), (raw.child,) if raw.child else ()
        return self._holders.needs_of(Syscall("", children=children, channels=channels))

    def _likeness(self, raw: RawTask) -> Hashable:
        """Returns the key by which tasks are grouped.

        A task that leads nowhere is never put with one that leads on, or a group could seem to wait for itself.
        """
        task = raw.task
        leads = raw.blocked_by, raw.served_by, raw.needs_threads, raw.awaited_by_threads, self._needs_of(raw).processes
        error = task.error and (task.error.type, task.retrieved)
        facts = task.state, task.is_main, task.awaits, task.sleep_left is None, task.unfinished, error
        return raw.pthread, raw.places, raw.subject, *facts, *map(bool, leads)

    def _describe(self, group: list[RawTask], position: int, positions: dict[int, int]) -> Task:
        def among(sets: set[frozenset[int]], numbers: dict[int, int]) -> set[int]:
            return {numbers[each] for each in NOBODY.union(*sets) if each in numbers}

        first = group[0]
        task = replace(first.task, tid=self._tids.get(first.pthread or 0), count=len(group))
        task.frames = fold_recursion([*map(self._frame, first.places)])[0]
        task.other_names = tuple(raw.task.name for raw in group[1:_MOST_NAMES])
        task.error = task.error and replace(task.error, frames=task.frames)
        task.blocked_by = tuple(sorted(among({raw.blocked_by for raw in group}, positions)))
        task.served_by = tuple(sorted(among({raw.served_by for raw in group}, positions) - {position}))
        task.needs_threads = tuple(sorted(among({raw.needs_threads for raw in group}, self._tids)))
        task.awaited_by_threads = tuple(sorted(among({raw.awaited_by_threads for raw in group}, self._tids)))
        task.taken_at = tuple(map(self._frame, first.taken_at))
        task.sleep_left = min((raw.task.sleep_left for raw in group if raw.task.sleep_left is not None), default=None)
        # One that has only gone back to sleep may be polling, which samples tell better.
        task.is_moving = all(raw.task.is_moving for raw in group) and not (task.awaits and task.awaits.call == SLEEP)
        task.provides = Provides(first.methods) if first.methods else None
        processes = sorted({pid for raw in group for pid in self._needs_of(raw).processes})[:_MOST_PROCESSES]
        needs = replace(self._needs_of(first), processes=tuple(processes), subject=first.subject)
        needs = replace(needs, timed=any(raw.timed for raw in group))
        needs = replace(needs, outside=needs.outside or self._outsider_without_channel(first, task))
        if first.descriptor == (0, False) and not processes:
            task.awaits = Wait("input", PROMPT)
        task.needs = None if needs == Needs() else needs
        if self._since is not None and (times := [raw.since for raw in group if raw.since]):
            runner = thread_of(self._process, task)
            task.is_moving |= min(times) > self._since and not (runner and runner.motion == "stuck")
            task.still = round(max(self._snapshot.tasks.time - min(times), 0), 1) if self._snapshot.tasks else None
        return task

    def _outsider_without_channel(self, raw: RawTask, task: Task) -> Outsider | None:
        """Returns the outsider behind a task's named pipe or device, or behind the library whose future it awaits."""
        outsiders = self._holders.outsiders
        if outsiders is None or raw.channel or task.tid is None:
            return None
        if raw.descriptor:
            return outsiders.behind_files(self._process.pid, task.tid, raw.descriptor[:1])
        return outsiders.behind_library(self._native_watch(), on_eventfd=True) if task.through_library else None

    def _uncached_frame(self, place: PythonFrame) -> Frame:
        return python_frame(place, self._snapshot.directory, self._process.started)

    def _place(self, frame: Frame) -> tuple[str, int]:
        return "".join(source_lines(frame.file or "", self._process.started)), frame.line or 0

    def _add_what_the_source_tells(self, task: Task, modules: UserModules) -> None:
        own = [self._place(frame) for frame in user_lines(task.frames)]
        if task.state == "died":
            task.in_rounds = any(awaits.is_in_loop(*place) for place in own)
        elif own and task.awaits and task.awaits.call == SLEEP:
            task.in_rounds = any(awaits.is_in_open_loop(*place) for place in own)
            if (
                not task.is_main
                and awaits.only_sleeps(*own[-1])
                and heartbeats.only_reports(*own[-1], modules.is_library)
            ):
                task.provides = Provides(only_reports=True)
            elif _is_called_directly(task.frames) and awaits.polls(*own[0]):
                task.awaits, task.in_rounds = Wait("poll", POLLING), False
                task.needs = _with_what_it_polls(task, *own[0])


def _with_what_it_polls(task: Task, source: str, line: int) -> Needs | None:
    loop = loop_at(source, line)
    polled = polled_by(source, loop.first if loop else line)
    needs = polled.added_to(needs_of_task(task))
    return None if needs == Needs() else needs


def _is_called_directly(frames: Frames) -> bool:
    return any(frame.user for frame in frames[:3])


def _in_natural_order(name: str) -> list[tuple[int, str]]:
    """Returns a sort key by which `Task-9` comes before `Task-10`."""
    return [(len(part) * part.isdigit(), part) for part in re.split(r"(\d+)", name)]
