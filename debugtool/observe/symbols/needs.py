"""What each captured thread waits for, and what it could do for others, as far as that can be read."""

import os
import re
from collections import defaultdict
from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import cache, lru_cache

from msgspec.structs import replace

from debugtool.knowledge.frameworks.facts import BlockingCall
from debugtool.knowledge.frameworks.python import CONDITION_VARIABLE, LOCK
from debugtool.knowledge.glue import HOOK, glue_kind, own_frames, user_frame, user_lines
from debugtool.knowledge.loops import loop_at
from debugtool.knowledge.threads import is_pacing
from debugtool.knowledge.waits import call_behind, is_waiting_module, sleeps_in_sqlite
from debugtool.model import Frame, Frames, Needs, Outsider, Process, Provides, Thread
from debugtool.observe.capture.activity import position
from debugtool.observe.capture.hints import handovers, heartbeats
from debugtool.observe.capture.hints.modules import UserModules
from debugtool.observe.capture.hints.peers import peer_named_at
from debugtool.observe.capture.hints.polls import polled_by
from debugtool.observe.capture.hints.signals import awaits_signal
from debugtool.observe.capture.snapshot import RawThread, Snapshot
from debugtool.observe.capture.source import source_lines
from debugtool.observe.capture.variables import awaited_thread, library_frames
from debugtool.observe.symbols.outsiders import NativeWatch, Outsiders, watched_by_native_threads
from debugtool.target.cpython.frames import PythonThread
from debugtool.target.linux import procfs
from debugtool.target.linux.descriptors import End
from debugtool.target.linux.open_files import file_lock_holder, file_locks, open_files_of
from debugtool.target.linux.syscalls import Syscall

_MOST_HOLDERS = 64
_LONGEST_POLL = 3600.0
# System calls whose other end is not looked for, by what it is reached through.
_UNFOLLOWED = {
    **dict.fromkeys(("open", "openat", "ioctl", "splice"), Outsider("file")),
    **dict.fromkeys(("io_getevents", "io_pgetevents", "io_uring_enter"), Outsider("file")),
    **dict.fromkeys(("semop", "semtimedop", "msgsnd", "msgrcv", "mq_timedsend", "mq_timedreceive"), Outsider("memory")),
    "connect": Outsider("socket"),
}


class Holders:
    """Which of a job's processes hold each end of a pipe or socket. `is_live`: the others can be looked for too."""

    def __init__(self, ends_by_pid: Iterable[tuple[int, frozenset[End]]], is_live: bool = False) -> None:
        self._pids: dict[End | None, list[int]] = defaultdict(list)
        captured = set()
        for pid, ends in ends_by_pid:
            captured.add(pid)
            for end in ends:
                self._pids[end].append(pid)
        self.outsiders = Outsiders(captured, self._pids) if is_live else None

    def needs_of(self, syscall: Syscall | None) -> Needs:
        if syscall is None or not syscall.channels:
            return Needs(syscall.children if syscall else ())
        pids = sorted({pid for channel in syscall.channels for pid in self._pids.get(channel.far_end, ())})
        return Needs(
            tuple(pids[:_MOST_HOLDERS]),
            "writes" if all(channel.writes for channel in syscall.channels) else "reads",
            unaccepted=all(channel.unaccepted for channel in syscall.channels),
            listens=any(channel.listens for channel in syscall.channels),
            outside=self.outsiders.across(syscall.channels) if self.outsiders else None,
        )

    def sharing_connection(self, pid: int, syscall: Syscall | None) -> tuple[int, ...]:
        """Returns the other processes that hold this one's end of the only connection that the call waits on."""
        connections = [channel for channel in (syscall.channels if syscall else ()) if channel.address]
        holders = self._pids.get(connections[0].near_end, ()) if len(connections) == 1 else ()
        return tuple(sorted(set(holders) - {pid})[:_MOST_HOLDERS])


def add_needs(process: Process, snapshot: Snapshot, holders: Holders) -> None:
    raws = {raw.tid: raw for raw in snapshot.threads}
    pythons = {tid: python for tid, raw in raws.items() if (python := snapshot.with_variables(raw))}
    tids = {python.pthread: tid for tid, python in pythons.items()}
    # What takes a look at all threads is done once, since there may be thousands.
    python_threads, watched = list(pythons.values()), cache(lambda: watched_by_native_threads(snapshot))
    position_of = cache(lambda frames: position(frames, snapshot.directory, process.started))
    has_hook = cache(lambda frames: any(glue_kind(frame) == HOOK for frame in frames))
    signalling = cache(lambda frames, syscall: _signalling(frames, syscall, process))
    for thread in process.threads:
        raw, python = raws.get(thread.tid or 0), pythons.get(thread.tid or 0)
        needs = holders.needs_of(raw.syscall if raw else None)
        if raw and python:
            needs = replace(needs, shared_with=holders.sharing_connection(process.pid, raw.syscall))
            awaited = awaited_thread(python, python_threads)
            owner = awaited.pthread if awaited else raw.syscall.owner if raw.syscall else None
            thread.blocked_by = tids.get(owner or 0, thread.blocked_by)
            here = position_of(python.frames)
            thread.loop = thread.loop or here.loop
            needs = _from_the_call(needs, thread, python, process, snapshot, holders.outsiders)
            needs = replace(needs, retry_line=here.retry[1] if here.retry else None)
        if has_hook(thread.frames):
            needs = replace(needs, outside=None)  # it waits for dbgrun
        elif raw and holders.outsiders and (python or thread.tid == process.pid):
            needs = _with_outsider(needs, thread, raw, process.pid, watched, holders.outsiders)
            if not (needs.outside or thread.blocked_by):
                outside = _sharing_memory(needs, thread, raw, process, holders.outsiders)
                needs = replace(needs, outside=outside or signalling(thread.frames, thread.syscall))
        if snapshot.handles_alarm and thread.tid == process.pid:
            needs = replace(needs, timed=True)  # the kernel does not tell whether an alarm is set
        thread.needs = None if needs == Needs() else needs
    wanted = {thread.needs.subject for thread in process.threads if thread.needs and thread.needs.subject}
    files = {frame.file for thread in process.threads for frame in user_lines(thread.frames) if frame.file}
    modules = UserModules(tuple(sorted(files)))
    by_place: dict[object, Provides] = {}
    for thread in process.threads:
        place = thread.frames, thread.tid == process.pid, thread.motion, is_pacing(thread)
        provides = by_place[place] = by_place.get(place) or _provides(thread, process, wanted, modules)
        thread.provides = None if provides == Provides() else provides


def _with_outsider(
    needs: Needs, thread: Thread, raw: RawThread, pid: int, watched: Callable[[], NativeWatch], outsiders: Outsiders
) -> Needs:
    """Returns `needs` with the party outside the job, for a wait that is not on a pipe or socket of the
    thread's own.
    """
    descriptors = [number for number, _ in raw.syscall.descriptors] if raw.syscall else []
    if needs.outside:
        return needs
    if thread.syscall in ("flock", "fcntl"):
        holders = [thread.lock_holder] if thread.lock_holder else sorted(file_locks(thread.syscall_file or ""))
        outside = outsiders.among_lock_holders(holders)
        return replace(needs, outside=outside, processes=() if outside or thread.lock_holder else tuple(holders))
    if descriptors and (outside := outsiders.behind_files(pid, raw.tid, descriptors)):
        return replace(needs, outside=outside)
    if thread.syscall in _UNFOLLOWED or _waits_for_storage(pid, raw.tid):
        return replace(needs, outside=_UNFOLLOWED.get(thread.syscall or "", Outsider("file")))
    if sleeps_in_sqlite(thread):
        return _with_locked_database(needs, pid, outsiders)
    # Native clients, such as those of ZeroMQ, gRPC and Kafka, leave their connections to threads of their own, which
    # wake the caller through an eventfd or a condition variable.
    call, on_eventfd = call_behind(thread), bool(descriptors) and not needs.channel
    on_condition = thread.syscall == "futex" and (call is None or call.name == CONDITION_VARIABLE)
    if (on_eventfd or on_condition) and not thread.blocked_by and user_frame(thread.frames):
        return replace(needs, outside=outsiders.behind_library(watched(), on_eventfd=on_eventfd))
    return needs


def _sharing_memory(
    needs: Needs, thread: Thread, raw: RawThread, process: Process, outsiders: Outsiders
) -> Outsider | None:
    """Returns the outsider that shares the word which the thread sleeps on, or memory that its loop may look at."""
    if raw.syscall and raw.syscall.futex:
        return outsiders.sharing_memory(process.pid, raw.syscall.futex) if user_frame(thread.frames) else None
    # Ranks share memory with each other, and under srun each has a dbgrun of its own.
    polls_a_flag = thread.loop in ("sleeping", "polling") and not (needs.subject or needs.sleeps_for_ever)
    return outsiders.sharing_memory(process.pid) if polls_a_flag and process.rank is None else None


def _signalling(frames: Frames, syscall: str | None, process: Process) -> Outsider | None:
    """Returns an unknown outsider if this wait is for a signal, whose sender cannot be known beforehand."""
    own = _python_frames(frames)
    # The `signal` module wraps `sigwait` in a function of its own.
    callers = (frame for frame in own if frame.user or frame.function != "sigwait")
    caller = next((frame for frame in callers if not is_waiting_module(frame.file or "")), None)
    if not (caller and caller.user and syscall):
        return None
    main = _python_frames(process.main_thread.frames) if process.main_thread else ()
    sources = {_source(frame, process) for frame in (*own, *main) if frame.user}
    return Outsider("signal") if awaits_signal(_source(caller, process), caller.line or 0, syscall, sources) else None


def _waits_for_storage(pid: int, tid: int) -> bool:
    """Returns whether the thread is in state D, in any system call or in a page fault."""
    with suppress(OSError):
        return procfs.stat(pid, tid).state == "D"
    return False


def _with_locked_database(needs: Needs, pid: int, outsiders: Outsiders) -> Needs:
    """Returns `needs` with whoever has locked the SQLite database.

    A writer is likelier to be in the way than the readers, which keep a shared lock all the time in WAL mode.
    """
    files = {path: f"/proc/{pid}/fd/{number}" for number, path in open_files_of(pid).items() if path.startswith("/")}
    locks = [(path, *lock) for path, link in files.items() for lock in file_locks(link).items() if lock[0] != pid]
    locks = [(path, holder, is_exclusive) for path, holder, is_exclusive in locks if is_exclusive] or locks
    if not locks:
        return needs
    outside = outsiders.among_lock_holders([holder for _, holder, _ in locks])
    return replace(needs, outside=outside, subject=locks[0][0].removesuffix("-shm") if outside else None)


def add_tasks(process: Process, snapshot: Snapshot, holders: Holders, since: float | None) -> None:
    if snapshot.tasks:
        from debugtool.observe.symbols.tasks import TaskDescriber

        TaskDescriber(process, snapshot, holders, since).add(snapshot.tasks)


def _source(frame: Frame, process: Process) -> str:
    return "".join(source_lines(frame.file or "", process.started))


@lru_cache(maxsize=256)
def _python_frames(frames: Frames) -> tuple[Frame, ...]:
    return tuple(frame for frame in own_frames(frames) if frame.kind == "python" and frame.line)


def _from_the_call(
    needs: Needs,
    thread: Thread,
    python: PythonThread,
    process: Process,
    snapshot: Snapshot,
    outsiders: Outsiders | None,
) -> Needs:
    call, frames = call_behind(thread), _python_frames(thread.frames)
    if not frames:
        return needs
    if call and call.file and (call.peer or call.subject):
        variables = dict(pair for frame in library_frames(python, snapshot.directory) for pair in frame.locals)
        needs = _from_variables(needs, thread, call, variables, snapshot)
        if not (outsiders and call.lock_file and needs.subject):
            return needs
        path = call.lock_file.format(needs.subject)
        if (locks := file_locks(path)) or (call.kernel_lock and _has_variable(variables, call.kernel_lock)):
            return replace(needs, outside=outsiders.among_lock_holders(locks))
        return replace(needs, outside=outsiders.behind_lock_file(process.pid, path))
    if call and call.peer and process.rank is not None:
        numbers = {"rank": process.rank, "size": process.world_size or 0}
        numbers |= {name: int(value) for name, value in python.frames[0].locals if value.isdecimal()}
        peer = peer_named_at(_source(frames[0], process), frames[0].line or 0, call.peer[0], numbers)
        return replace(needs, rank=peer if peer is not None and 0 <= peer < (process.world_size or 0) else None)
    if call and call.name == LOCK and thread.blocked_by is None and thread.syscall == "futex":
        return replace(needs, subject=handovers.lock_taken_at(_source(frames[0], process), frames[0].line or 0))
    caller = next((frame for frame in frames if not is_waiting_module(frame.file or "")), None)
    # A thread that goes round a loop of the user's may be caught in any function that the loop calls.
    own = (frame for frame in frames if frame.user and _only_waits_at(frame, process))
    caller = next(own, caller) if thread.loop in ("sleeping", "polling") and thread.motion != "stuck" else caller
    polls = thread.sleep_left is not None and thread.sleep_left < _LONGEST_POLL and not (call and call.retries)
    if not (caller and (caller.user or (polls and user_frame(frames)))):
        return needs
    loop = loop_at(_source(caller, process), caller.line or 0)
    if loop is None or loop.kind not in ("sleeping", "polling"):
        return replace(needs, polls_with_limit=loop is not None and loop.kind == "bounded" and loop.awaits_condition)
    # A library's loop often leaves its deadline to a helper, where it cannot be seen.
    if not (caller.user or loop.mentions_deadline):
        thread.loop = "sleeping"
    polled = polled_by(_source(caller, process), loop.first)
    needs = polled.added_to(needs)
    if outsiders and polled.has_items and process.rank is None:
        outside = outsiders.sharing_memory(process.pid) or outsiders.behind_mapped_files(process.pid)
        needs = replace(needs, outside=needs.outside or outside)
    return replace(needs, subject=loop.file, sleeps_for_ever=caller.user and loop.is_endless)


def _only_waits_at(frame: Frame, process: Process) -> bool:
    loop = loop_at(_source(frame, process), frame.line or 0)
    return loop is not None and loop.kind in ("sleeping", "polling")


def _has_variable(variables: dict[str, str], pattern: str) -> bool:
    return any(re.match(pattern, "=".join(pair)) for pair in variables.items())


def _from_variables(
    needs: Needs, thread: Thread, call: BlockingCall, variables: dict[str, str], snapshot: Snapshot
) -> Needs:
    peer = next((int(variables[name]) for name in call.peer if variables.get(name, "").isdecimal()), None)
    texts = (match for name in call.subject if (match := re.fullmatch(r'"(.+)"', variables.get(name, ""))))
    subject = next((os.path.join(snapshot.directory, match[1]) for match in texts), None)
    thread.lock_holder = file_lock_holder(subject) if subject else thread.lock_holder
    is_endless = not call.endless or _has_variable(variables, call.endless)
    return replace(needs, rank=peer, subject=subject, timed=not is_endless)


def _provides(thread: Thread, process: Process, wanted: set[str], modules: UserModules) -> Provides:
    frames = _python_frames(thread.frames)
    own = [(_source(frame, process), frame.line or 0) for frame in frames if frame.user]
    methods = set[str]().union(*(handovers.handovers_around(source, line) for source, line in own))
    locks = {
        lock
        for frame in (frames if wanted else ())
        for lock in handovers.locks_held_at(_source(frame, process), frame.line or 0)
    }
    only_reports = writes_files = False
    if own and (thread.tid != process.pid or process.role in ("child", "worker")):
        source, line = own[-1]
        only_reports = heartbeats.only_reports(source, line, modules.is_library)
        writes_files = only_reports and heartbeats.writes_files(source, line)
    in_reach = None
    # This reads all the user's modules, so it is done only for a thread that would otherwise keep a hang unproven.
    if (
        own
        and thread.tid != process.pid
        and thread.motion in ("moving", "spinning")
        and is_pacing(thread)
        and not only_reports
    ):
        in_reach = handovers.handovers_in_reach(own, sources) if (sources := modules.sources()) else None
    methods_in_reach = None if in_reach is None else tuple(sorted(in_reach))
    return Provides(tuple(sorted(methods)), tuple(sorted(locks & wanted)), only_reports, writes_files, methods_in_reach)
