"""Finding log files: in the folders that the user names, or where a live job writes them."""

import os
import platform
import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from functools import partial
from glob import escape, glob
from pathlib import Path
from typing import NamedTuple

from debugtool.errors import DbgrunError
from debugtool.knowledge.frameworks.cuda import CORE_FILE, CORE_SWITCH
from debugtool.lazy_regex import lazy_regex
from debugtool.model import Process, store
from debugtool.observe.capture.identity import environment_of
from debugtool.observe.logs.logfile import Kind, LogFile
from debugtool.observe.logs.process_table import LogWriters
from debugtool.target.linux import mounts, procfs

MOST_FILES = 200_000
_NAMES: dict[Kind, re.Pattern[str]] = {
    "plog": lazy_regex(r"plog-\d{1,10}_\d{14,17}.*\.(log|txt)", re.IGNORECASE),
    "device": lazy_regex(r"device-\d{1,10}_\d{14,17}.*\.(log|txt)", re.IGNORECASE),
    "graph": lazy_regex(r"ge_(proto|onnx|readable).*\.(txt|pbtxt)"),
    "gpu_core": lazy_regex(r".*\.nvcudmp"),
    "text": lazy_regex(r".*\.(log|out|err|txt|[oe]\d+)|std(out|err)|.*log\.\d+", re.IGNORECASE),
    "dump": lazy_regex(r".*\d(\.(json|pkl|pickle))?"),
}
DUMP_PIPE = "TORCH_NCCL_DEBUG_INFO_PIPE_FILE"
_DUMP_PREFIXES = ("TORCH_FR_DUMP_TEMP_FILE", "TORCH_NCCL_DEBUG_INFO_TEMP_FILE", "TORCHCOMM_FR_DUMP_TEMP_FILE")
# The default has moved between releases of torch.
_DEFAULT_DUMPS = ("{cache}/torch/comm_lib_trace_rank_", "{cache}/torch/nccl_trace_rank_", "/tmp/nccl_trace_rank_")


class LogLocations(NamedTuple):
    """The facts about a process that tell where its logs are."""

    environment: Mapping[str, str]
    directory: str
    # The files behind its standard output and error, and their sizes when it began.
    outputs: Mapping[str, int]


def _kind(name: str) -> Kind | None:
    return next((kind for kind, pattern in _NAMES.items() if pattern.fullmatch(name)), None)


def logs_in(folders: Sequence[Path], table: LogWriters) -> list[LogFile]:
    logs: dict[str, LogFile] = {}
    for folder in folders:
        if not folder.exists():
            raise DbgrunError(f"cannot read logs from {folder}: there is no such folder or file")
        found = [_named_log(folder)] if folder.is_file() else list(_walk(folder, table))
        if not any(log.read(1) or log.problem for log in found):
            raise DbgrunError(
                f"found no log with content in {folder}. Name a folder that holds Ascend logs (plog-*.log), "
                "the job's output (*.log, *.out), Flight Recorder dumps or GE graph dumps. Unpack archives first."
            )
        for log in found:
            logs.setdefault(os.path.realpath(log.path), log)  # a log and its gzipped copy count once
    return list(logs.values())


def _named_log(path: Path) -> LogFile:
    """Returns the log in a file that the user has named.

    A file that the user names is a log whatever it is called, and is known to be compressed by its first bytes.
    """
    with store.open_regular(path) as file:
        packing = store.packing_of(file)
    if packing not in (None, "gzip") or (packing and path.name.endswith((".tar.gz", ".tgz"))):
        what = "a tar archive" if packing == "gzip" else f"compressed with {packing}"
        raise DbgrunError(f"cannot read logs from {path}: it is {what}. Unpack it first.")
    plain = path.with_name(path.name.removesuffix(".gz") or path.name) if packing else path
    return LogFile(plain, _kind(plain.name) or "text", packed=path if packing else None)


def _walk(folder: Path, table: LogWriters) -> Iterator[LogFile]:
    def unreadable(error: OSError) -> None:
        table.note(f"{procfs.printable(str(error.filename))} was left out: {error.strerror}")

    seen, visited = 0, {os.path.realpath(folder)}
    for parent, children, names in os.walk(folder, onerror=unreadable, followlinks=True):
        real = {os.path.realpath(os.path.join(parent, child)): child for child in sorted(children)}
        children[:] = [child for path, child in real.items() if path not in visited and not child.startswith(".git")]
        visited.update(real)
        seen += len(names) + len(children)
        if seen > MOST_FILES:
            raise DbgrunError(f"{folder} holds more than {MOST_FILES:,} files. Name the folder of one job's logs.")
        for name in sorted(names):
            # Opening a named pipe, such as the one that asks NCCL for a dump, would block.
            plain = name.removesuffix(".gz")
            if (kind := _kind(plain)) and not name.startswith("._") and (path := Path(parent, name)).is_file():
                yield LogFile(Path(parent, plain), kind, packed=path if plain != name else None)


def logs_of_live_run(table: LogWriters, known: Mapping[int, LogLocations]) -> list[LogFile]:
    local = [process for process in table.run.processes if process.host == platform.node()]
    places = [(process, place) for process in local if (place := known.get(process.pid) or log_locations_of(process))]
    logs = {log.path: log for log in _outputs(places)}
    for root in sorted({_ascend_root(place) for _, place in places}):
        try:
            found = _walk(root, table) if mounts.exists(str(root)) and root.is_dir() else ()
            logs |= {log.path: log for log in found if log.kind in ("plog", "device") and not log.packed}
        except DbgrunError as error:
            table.note(f"Ascend logs were not read: {error}")
    started = min((process.started or table.run.started for process in local), default=0.0)
    patterns = {pattern for process, place in places for pattern in _dump_patterns(process, place)}
    for pattern, kind in sorted(patterns):
        for path in map(Path, sorted(mounts.unless_stalled(pattern, partial(glob, pattern), list[str]()))):
            with suppress(OSError):
                if path.is_file() and path.stat().st_mtime >= started and _kind(path.name) == kind:
                    logs[path] = LogFile(path, kind)
    return list(logs.values())


def log_locations_of(process: Process) -> LogLocations | None:
    with suppress(OSError):
        if process.ended is None:
            links = [f"/proc/{process.pid}/fd/{number}" for number in (1, 2)]
            outputs = {os.readlink(link): 0 for link in links if os.path.isfile(link)}
            directory = os.readlink(f"/proc/{process.pid}/cwd")
            return LogLocations(environment_of(process.pid), directory, outputs)
    return None


def _outputs(places: list[tuple[Process, LogLocations]]) -> Iterator[LogFile]:
    """Yields the files behind the processes' standard output and error.

    A file is a process's own if only its helpers share it. What went to dbgrun's own output, the user has seen.
    """
    principals = [(process, place) for process, place in places if process.role not in ("worker", "child")]
    writers = Counter(path for _, place in principals for path in place.outputs)
    writers.update(os.path.realpath(f"/proc/self/fd/{number}") for number in (1, 2))
    for process, place in reversed(principals):
        for path, start in place.outputs.items():
            if mounts.exists(path) and os.path.isfile(path):
                yield LogFile(Path(path), "text", start, process if writers[path] == 1 else None)


def _ascend_root(place: LogLocations) -> Path:
    variables = place.environment
    if root := variables.get("ASCEND_PROCESS_LOG_PATH"):
        return Path(place.directory, root)
    if work := variables.get("ASCEND_WORK_PATH"):
        return Path(place.directory, work, "log")
    return Path(variables.get("HOME", "/"), "ascend/log")


def dump_paths(rank: Process, place: LogLocations) -> list[str]:
    """Returns the paths to which the rank's Flight Recorder may write."""
    variables = place.environment
    cache = variables.get("XDG_CACHE_HOME") or f"{variables.get('HOME')}/.cache"
    named = [variables[name] for name in _DUMP_PREFIXES if variables.get(name)]
    prefixes = named or [default.format(cache=cache) for default in _DEFAULT_DUMPS]
    return [os.path.join(place.directory, f"{prefix}{rank.rank}") for prefix in prefixes]


def _dump_patterns(process: Process, place: LogLocations) -> Iterator[tuple[str, Kind]]:
    variables = place.environment
    # All of a user's jobs write to the default place, so it is read only as a last resort.
    may_have_dumped = process.failure or process.ended or variables.get(DUMP_PIPE)
    needs_default = may_have_dumped and not process.collectives
    if process.role == "rank" and (needs_default or any(map(variables.get, _DUMP_PREFIXES))):
        yield from ((escape(path), "dump") for path in dump_paths(process, place))
    if variables.get(CORE_SWITCH) == "1":
        folder = os.path.dirname(variables.get(CORE_FILE, ""))
        yield os.path.join(escape(os.path.join(place.directory, folder)), f"core_*_{process.pid}.nvcudmp"), "gpu_core"
    if variables.get("DUMP_GE_GRAPH"):
        for folder in {"", variables.get("DUMP_GRAPH_PATH", ""), variables.get("ASCEND_WORK_PATH", "")}:
            root = escape(os.path.join(place.directory, folder))
            yield from ((os.path.join(root, below, "ge_*"), "graph") for below in ("", f"*{process.pid}_*"))
