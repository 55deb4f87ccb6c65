"""Picking one run's files out of an Ascend log folder, which keeps days of runs and sees pids used again."""

import time
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from debugtool.lazy_regex import lazy_regex
from debugtool.observe.logs import cann
from debugtool.observe.logs.logfile import LogFile
from debugtool.observe.logs.process_table import LogWriters

_NAME = lazy_regex(r"\w+-(\d+)_(\d{14,17})")
_LAYOUT = lazy_regex(r"run|debug|security|plog|device-\d+")
_RANK_FOLDER = lazy_regex(r"rank[-_]?(\d{1,7})")
# The ranks of one job start within this many seconds of each other.
_SAME_RUN = 300.0
_LAST_LINES = 20


@dataclass
class _ProcessLogs:
    """The files of one process."""

    root: Path
    pid: int
    start: float
    end: float
    logs: list[LogFile]

    @property
    def rank(self) -> int | None:
        return rank_folder(self.root.parts)


def rank_folder(parts: Sequence[str]) -> int | None:
    return next((int(named[1]) for part in reversed(parts) if (named := _RANK_FOLDER.fullmatch(part))), None)


def assign_plogs(logs: list[LogFile], table: LogWriters) -> list[LogFile]:
    files = sorted(filter(None, map(_described, logs)), key=lambda file: file.start)
    if table.is_from_logs:
        _add_processes(_chosen_run(_runs(_by_process(files)), table), table)
    else:
        for file in files:
            _match(file, table)
    owned = [log for log in logs if log.owner]
    if files and not owned and any(table.with_pid(file.pid) for file in files):
        table.note(
            "some Ascend logs have the pid of a process of this run but another time, and were left out. "
            "If they were written in another time zone, set TZ to it."
        )
    return owned


def _described(log: LogFile) -> _ProcessLogs | None:
    named = _NAME.match(log.path.name)
    if not (named and (stamp := cann.local_time(named[2]))):
        return None
    root = log.path.absolute().parent
    while _LAYOUT.fullmatch(root.name):
        root = root.parent
    return _ProcessLogs(root, int(named[1]), stamp, stamp, [log])


def _match(file: _ProcessLogs, table: LogWriters) -> None:
    candidates = [process for process in table.with_pid(file.pid) if table.lived_at(process, file.start)]
    if len(candidates) > 1:  # containers on different hosts hand out the same pids
        candidates = [process for process in candidates if process.host in file.root.parts] or [
            process for process in candidates if file.rank is not None and process.rank == file.rank
        ]
        if len(candidates) != 1:
            table.note(f"several hosts have pid {file.pid}: put each host's logs in a folder with the host's name")
    if len(candidates) == 1:
        process = candidates[0]
        if file.rank is None or process.rank in (None, file.rank) or not process.spans_hosts:
            file.logs[0].owner = process


def _by_process(files: list[_ProcessLogs]) -> list[_ProcessLogs]:
    """Returns the files grouped by the process that wrote them.

    A process opens its debug log at its first error, however late; but it leaves no gap within one folder.
    """
    writers: dict[tuple[Path, int], list[_ProcessLogs]] = defaultdict(list)
    for file in files:
        log, earlier = file.logs[0], writers[file.root, file.pid]
        last = cann.first_entry(log.last_lines(_LAST_LINES)[::-1]) if log.kind == "plog" else None
        file.end = max(file.start, last.time if last else 0)
        is_reused = (
            earlier
            and file.start > earlier[-1].end + _SAME_RUN
            and any(other.path.parent == log.path.parent for other in earlier[-1].logs)
        )
        if earlier and not is_reused:
            earlier[-1].logs.append(log)
            earlier[-1].end = max(earlier[-1].end, file.end)
        else:
            earlier.append(file)
    return sorted(
        (writer for group in writers.values() for writer in group),
        key=lambda writer: (writer.start, writer.pid),
    )


def _runs(writers: list[_ProcessLogs]) -> list[list[_ProcessLogs]]:
    runs: list[list[_ProcessLogs]] = []
    end = 0.0
    for writer in writers:
        is_restart = (
            writer.start > end and writer.rank is not None and runs and _has_failed_before(writer.rank, runs[-1])
        )
        if not runs or is_restart or writer.start > end + _SAME_RUN:
            runs.append([])
        runs[-1].append(writer)
        end = max(end, writer.end)
    return runs


def _has_failed_before(rank: int, run: list[_ProcessLogs]) -> bool:
    return any(writer.rank == rank for writer in run) and _has_error(run)


def _has_error(run: list[_ProcessLogs]) -> bool:
    return any(next(cann.errors(log, b"[ERROR]"), None) for writer in run for log in writer.logs)


def _chosen_run(runs: list[list[_ProcessLogs]], table: LogWriters) -> list[_ProcessLogs]:
    if len(runs) < 2:
        return runs[0] if runs else []
    failed = next(filter(_has_error, reversed(runs)), None)
    chosen = failed or runs[-1]
    began = time.strftime("%Y-%m-%d %H:%M:%S", time.localtime(chosen[0].start))
    table.note(
        f"the Ascend logs are from {len(runs)} runs; this is the last one{' with an error' if failed else ''}, "
        f"which began at {began}. For another, name only its files."
    )
    return chosen


def _add_processes(writers: list[_ProcessLogs], table: LogWriters) -> None:
    for writer in writers:
        process = table.add(writer.pid, folder=writer.root.name)
        process.started = writer.start
        if writer.rank is not None:
            table.set_rank(process, writer.rank)
        for log in writer.logs:
            log.owner = process
    if writers and not _has_error(writers):
        table.note("the Ascend logs hold no ERROR line")
