"""What no event tells: processes that have come or gone without a word. All of it runs on the loop."""

import os
import time
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace

from debugtool.job.command import starts_hook
from debugtool.job.ends import final_incident, incident_of_status
from debugtool.job.incident import Incident
from debugtool.job.process import JobProcess
from debugtool.job.rank_owners import RankOwners, is_from_waiting_launcher
from debugtool.job.starters import Starter
from debugtool.job.state import JobState
from debugtool.knowledge.ranks import VARIABLES, claim_in, launch_in, position_in
from debugtool.observe.capture.identity import is_dbgrun, is_python, read_identity
from debugtool.observe.events.address import ADDRESS_VARIABLE
from debugtool.target.linux import procfs

# A process with the hook announces itself well within this many seconds of its start.
_ANNOUNCE_WITHIN = 3.0
# A younger child may be between fork and exec, where it still looks like its parent.
_SETTLED_AGE = 0.1
# How long a parent is given to say how its child ended.
_STATUS_WAIT = 0.2
# A process that is not seen to stop within this many seconds has been continued at once.
_STOP_TAKES = 1.0
# Briefly, since the pid may go to another process.
_PID_REMEMBERED = 10.0


class Census:
    def __init__(self, state: JobState) -> None:
        self._state, self._table = state, state.table
        # Called for a process that may need a gdb, and for one whose end has been recorded.
        self.on_untraced: Callable[[JobProcess], object] = lambda process: None
        self.on_ended: Callable[[JobProcess], object] = lambda process: None
        # A child can be killed before dbgrun has met it.
        self._kills: deque[tuple[float, int, Incident]] = deque(maxlen=64)
        # For processes that are gone with no status: when that was noticed, by the loop's clock and the wall's.
        self._vanished: dict[JobProcess, tuple[float, float]] = {}
        # Those that were taken for killed by an unknown signal, and when.
        self._without_status: deque[tuple[float, JobProcess]] = deque(maxlen=64)

    def admit(self, pid: int) -> JobProcess:
        process, command = self._table.admit(pid), self._state.command
        if pid == command.pid and not process.is_running:
            # The command does not wait for dbgrun to start up, and /proc no longer has what a zombie started with.
            identity = process.identity
            identity.variables = {name: value for name, value in command.environment.items() if name in VARIABLES}
            identity.launch = launch_in(command.environment)
            identity.command = identity.command if any(identity.command) else command.words
        self._state.suite.note_start(process)
        for sent, target, dismissal in self._kills:
            if target == pid and self._state.loop.now() - sent < _PID_REMEMBERED:
                process.dismissal = replace(dismissal)
        return process

    def remember_kill(self, target: int, dismissal: Incident) -> None:
        self._kills.append((self._state.loop.now(), target, dismissal))

    def take(self) -> None:
        self.check_known()
        self._state.unlisted = [pid for pid in self._state.command.poll_processes() if self._table.get(pid) is None]
        for pid in filter(is_python, self._state.unlisted):
            with suppress(OSError):
                if self._will_not_announce(pid):
                    process = self.admit(pid)
                    self._table.place()
                    self._note_if_unreached(process)
                    self.on_untraced(process)

    def _note_if_unreached(self, process: JobProcess) -> None:
        state = self._state
        is_new_program = not (process.identity.forked or process.has_recorder)
        if state.command.has_recorder and is_new_program and process.placement.role not in ("child", "worker"):
            state.unreached = state.unreached or process.identity.command

    def check_known(self) -> None:
        self.record_ends({}, time.time())
        self._state.suite.follow_all()
        for process in self._table.live:
            if process.has_left_python:
                self._table.forget(process)
            elif process.awaits_tracer and process.is_running and not (process.is_traced or self._is_stopping(process)):
                process.awaits_tracer = False
                process.activity.note_progress()
                self.on_untraced(process)

    def _is_stopping(self, process: JobProcess) -> bool:
        """Returns whether the process is stopped or about to be.

        A signal that gdb hands over takes effect only once the process gets a processor. Until then it looks as if it
        ran, and a new gdb would undo the stop.
        """
        if process.is_stopped:
            process.stopping_since = None
            return True
        return process.stopping_since is not None and self._state.loop.now() - process.stopping_since < _STOP_TAKES

    def record_ends(self, statuses: dict[int, int], moment: float) -> None:
        """For the processes with these statuses, and for all others that are gone."""
        self._table.check_starters(statuses)
        for pid, late_status in statuses.items():
            self._note_if_late(pid, late_status)
        now, live = self._state.loop.now(), self._table.live
        ended = [each for each in live if each.pid in statuses or not (each.ends_under_gdb or each.is_running)]
        # Of ends that are found together, an announced one began first: the others still ran when it was announced.
        for process in sorted(ended, key=lambda process: process.announced_status is None):
            known = (statuses.get(process.pid), process.final_status(), process.announced_status)
            status = next((status for status in known if status is not None), None)
            noticed, noticed_at = self._vanished.setdefault(process, (now, moment))
            if status is not None or now - noticed >= _STATUS_WAIT:
                self.record_end(process, status, noticed_at)
                moment += 1e-6

    def _note_if_late(self, pid: int, status: int) -> None:
        """A parent on a busy machine may tell how its child ended after that end has been recorded without a status."""
        for recorded, process in self._without_status:
            is_same = process.pid == pid and self._state.loop.now() - recorded < _PID_REMEMBERED
            if is_same and process.ended and status and self._table.get(pid) is None:
                process.status = status
                process.incident = incident_of_status(process, status, process.ended, self._state.signalled_at)

    def record_end(self, process: JobProcess, status: int | None, moment: float) -> None:
        self._vanished.pop(process, None)
        status = -process.killed_in_place_of if process.killed_in_place_of else status
        suite, earlier = self._state.suite, process.incident
        test = suite.running_test(process)
        process.incident = final_incident(process, status, moment, self._state.signalled_at)
        if process.incident and process.incident is not earlier:
            suite.note_failure(process, test, test.phase if test else None)
            if process.keeps_quiet:
                process.note("it was not held at its end, since its own seccomp filter might have killed it for that")
        process.status, process.ended = status, moment
        if process.incident is None:
            process.last_seen = None
        elif status is None and process.incident is not earlier and process.incident.kind == "killed":
            self._without_status.append((self._state.loop.now(), process))
        self._table.retire(process)
        suite.note_end(process)
        self.on_ended(process)

    def _will_not_announce(self, pid: int) -> bool:
        # In this order, so that an exec between two reads cannot pass for an empty environment.
        stat, command, environment = procfs.stat(pid), procfs.command(pid), procfs.initial_environment(pid)
        if not environment and not command[0]:
            return False  # caught in the middle of exec
        own_address = self._state.command.environment[ADDRESS_VARIABLE]
        if environment.get(ADDRESS_VARIABLE, own_address) != own_address or is_dbgrun(pid):
            return False  # it belongs to a dbgrun inside this one
        if stat.forked:
            return _age(stat) > _SETTLED_AGE
        if procfs.is_in_other_pid_namespace(pid):
            return True
        has_way_in = self._state.command.has_recorder or starts_hook(command, environment)
        return not (ADDRESS_VARIABLE in environment and has_way_in) or _age(stat) > 10 * _ANNOUNCE_WITHIN

    def is_settled(self) -> bool:
        """Returns whether every end is recorded, and no rank runs or is starting.

        Call it once the command has ended.
        """
        self.check_known()
        owners = RankOwners(self._table.everyone, self._state.command.pid)
        if any(not process.is_running or _is_awaited(process, owners) for process in self._table.live):
            return False
        # A launcher can exit before its ranks have even announced themselves.
        pids = self._state.command.processes()
        newcomers = list(filter(self._may_become_rank, pids))
        return not (newcomers and (owners.has_python_launcher or self._may_have_several_ranks(pids)))

    def _may_have_several_ranks(self, pids: list[int]) -> bool:
        """Returns whether the job's processes may have different ranks in their variables.

        A script that exports one rank for all its commands launches none.
        """
        positions = {position_in(process.identity.variables) for process in self._table.everyone}
        for pid in pids:
            with suppress(OSError):
                if _is_between_programs(pid):
                    return True
                positions.add(position_in(read_identity(pid, None).variables))
        return len(positions - {None}) > 1

    def _may_become_rank(self, pid: int) -> bool:
        process = self._table.get(pid)
        with suppress(OSError):
            is_young = not (process and process.placed) and _age(procfs.stat(pid)) < _ANNOUNCE_WITHIN
            return is_young and procfs.is_running(pid) and self._has_rank_of_its_own(pid)
        return False

    def _has_rank_of_its_own(self, pid: int) -> bool:
        if _is_between_programs(pid):
            return True
        if procfs.stat(pid).forked and is_python(pid) and self._table.get(pid) is None:
            return True  # it may have set a rank since the fork, and the next census tells
        variables = read_identity(pid, None).variables
        if is_from_waiting_launcher(variables):
            return False
        others = (process for process in self._table.everyone if process.pid != pid)
        alike = (process for process in others if process.identity.variables == variables)
        return all(map(self._hands_out_ranks, alike)) and claim_in(variables, os.environ) is not None

    def _hands_out_ranks(self, process: JobProcess) -> bool:
        """Returns whether the process is a launcher that only looks like a rank.

        A launcher that sets each rank in its own environment ends up with the variables of the last.
        """
        is_on_top = process.pid == self._state.command.pid or process.placement.role == "launcher"
        ranks = self._table.ranks + self._table.candidates
        has_others = any(rank.identity.variables != process.identity.variables for rank in ranks)
        return is_on_top and has_others and not process.identity.group


def _is_awaited(process: JobProcess, owners: RankOwners) -> bool:
    """Returns whether dbgrun waits for this process after the command has ended.

    Something that a rank's script has left running, such as TensorBoard, is no rank that outlives its launcher.
    """
    owner = owners.owner_of(process) if process.placement.role == "rank" else None
    return owner is process or (isinstance(owner, Starter) and not owner.has_ended)


def _is_between_programs(pid: int) -> bool:
    """Returns whether the process has just forked or is calling exec.

    Just after a fork it has its parent's environment, and in the middle of exec that reads as empty.
    """
    stat = procfs.stat(pid)
    return stat.state != "Z" and (not procfs.command(pid)[0] or (stat.forked and _age(stat) < _SETTLED_AGE))


def _age(stat: procfs.Stat) -> float:
    return time.clock_gettime(time.CLOCK_BOOTTIME) - stat.start
