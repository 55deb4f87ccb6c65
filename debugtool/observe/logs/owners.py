"""Which process wrote which file."""

import re
from collections.abc import Iterable
from contextlib import suppress

from debugtool.lazy_regex import lazy_regex
from debugtool.model import Process
from debugtool.observe.logs import cann
from debugtool.observe.logs.ascend_devices import learn_places
from debugtool.observe.logs.logfile import LogFile
from debugtool.observe.logs.plog_files import assign_plogs, rank_folder
from debugtool.observe.logs.process_table import LogWriters
from debugtool.observe.logs.sources.hccl import learn_ranks

# msrun's and Paddle's names, then Open MPI's --output-filename. torchrun's folders count only the ranks of one host.
_RANK_FILES = lazy_regex(
    r"(?:^|/)(?:(?:worker|rank)[-_]?(\d{1,7})\.(?:log|out|err|txt)|workerlog\.(\d{1,7})|rank\.(\d{1,7})/std(?:err|out))$",
    re.IGNORECASE,
)
_GRAPH_FOLDER = lazy_regex(r"(?:pid_)?(\d{1,10})_(?:deviceid_)?\d+")


def assign_owners(logs: list[LogFile], table: LogWriters) -> list[LogFile]:
    """Returns the logs that belong to this run. One that all ranks share has no owner."""
    kept = assign_plogs([log for log in logs if log.kind in ("plog", "device")], table)
    texts = [log for log in logs if log.kind == "text"]
    if table.is_from_logs:
        learn_ranks([log for log in kept if log.kind == "plog"] + texts, table)
        learn_places(kept + texts, table)
    kept += [log for log in texts if log.owner or _assign_text(log, table)]
    kept += [log for log in logs if log.kind == "graph" and _assign_graph(log, table)]
    for log in kept:
        if b"\0" in log.read(4):
            log.problem = "it is not UTF-8 text; save it as UTF-8"
    return [log for log in kept if not log.problem] + [log for log in logs if log.kind in ("dump", "gpu_core")]


def _assign_text(log: LogFile, table: LogWriters) -> bool:
    named = _RANK_FILES.search(log.path.absolute().as_posix())
    rank = int(named[named.lastindex or 0]) if named else rank_folder(log.path.absolute().parent.parts[-1:])
    if rank is None and log.path.name != "scheduler.log":
        return True
    entries = [entry for line in log.head().splitlines()[:50] for entry in cann.parse(line)]
    pids = [entry.pid for entry in entries]
    if rank is None:
        log.owner = next((process for process in table.run.processes if process.role == "scheduler"), None)
        log.owner = log.owner or table.add(next(iter(pids), None), "scheduler")
    else:
        log.owner = table.of_rank(rank, next(iter(pids), None))
    if _is_stale(log, log.owner, pids, table):
        table.note(f"{log.shown_path} was left out: it is from another run")
        return False
    return True


def _is_stale(log: LogFile, owner: Process, pids: list[int], table: LogWriters) -> bool:
    if pids and not table.is_from_logs and owner.started and not _any_known(pids, table):
        return True
    with suppress(OSError):
        return table.predates((log.packed or log.path).stat().st_mtime, owner)
    return False


def _any_known(pids: Iterable[int], table: LogWriters) -> bool:
    return any(map(table.with_pid, pids))


def _assign_graph(log: LogFile, table: LogWriters) -> bool:
    folders = log.path.absolute().parent.parts
    if (rank := rank_folder(folders)) is not None:
        log.owner = table.of_rank(rank)
    elif named := _GRAPH_FOLDER.fullmatch(folders[-1]):
        log.owner = next(iter(table.with_pid(int(named[1]))), None)
        return log.owner is not None or table.is_from_logs or not folders[-1].startswith("pid_")
    return True
