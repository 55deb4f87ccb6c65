"""A GPU core file, from which cuda-gdb reads the kernel and the line of a fault."""

import re
import shutil
import subprocess
from collections.abc import Iterator, Sequence

from debugtool.knowledge.devices import fault_in
from debugtool.knowledge.frameworks.cuda import GPU_CORE
from debugtool.knowledge.names import base_name, short_function
from debugtool.lazy_regex import lazy_regex
from debugtool.model import LogExcerpt, Process
from debugtool.model.logs import GpuCore
from debugtool.observe.logs.logfile import LogFile
from debugtool.observe.logs.process_table import LogWriters
from debugtool.observe.logs.sources import LogObservation
from debugtool.target import gdb

_NAME = lazy_regex(r"core_(\d{1,12})_(.+)_(\d{1,10})\.nvcudmp")
_EXCEPTION = lazy_regex(r"^CUDA Exception: (.+)|signal CUDA_EXCEPTION_\d+, ([^.\n]+)", re.MULTILINE)
_TRIGGERED = lazy_regex(r"triggered at PC 0x\w+ .*\(([^()\s]+):(\d+)\)$", re.MULTILINE)
_FRAME = lazy_regex(r"^#\d+ +(?:0x\w+ in )?(.+?)(<<<.*>>>)? \(.*?\)(?: at (\S+):(\d+))?(?: in .*)?$", re.MULTILINE)
_MOST_CORES, _SHOWN, _PATIENCE = 4, 8, 60.0
# cuda-gdb fails on the core of an assert, and would leave a core file of its own in the user's folder.
_SETTINGS = ("set width 0", "maint set internal-error corefile no")


def read(logs: Sequence[LogFile], table: LogWriters) -> Iterator[LogObservation]:
    owned = [(log, process) for log in logs if (process := _owner(log, table))]
    program = shutil.which("cuda-gdb") or shutil.which("cuda-gdb", path="/usr/local/cuda/bin")
    for index, (log, process) in enumerate(owned):
        unread = "cuda-gdb is not installed here" if program is None else "only the first few cores are read"
        output = _ask(program, log) if program and index < _MOST_CORES else unread
        yield LogObservation(process, _excerpt(log, output))


def _owner(log: LogFile, table: LogWriters) -> Process | None:
    named = _NAME.fullmatch(log.path.name)
    if table.is_from_logs:
        return next(iter(table.with_pid(int(named[3]))), None) or table.add(int(named[3])) if named else table.add(None)
    if named is None:
        return None
    alive = (each for each in table.with_pid(int(named[3])) if table.lived_at(each, int(named[1])))
    return next((each for each in alive if each.host.partition(".")[0] == named[2].partition(".")[0]), None)


def _ask(program: str, log: LogFile) -> str:
    """Returns cuda-gdb's output for the core, or why there is none."""
    # A path is no safe part of a command, so the core is opened as a descriptor.
    try:
        with log.plain_file.open("rb") as core:
            commands = (*_SETTINGS, f"target cudacore /proc/self/fd/{core.fileno()}", "backtrace 16")
            words = [program, "-nx", "-batch", *(word for command in commands for word in ("-ex", command))]
            return subprocess.run(
                words,
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
                pass_fds=[core.fileno()],
                env=gdb.environment(program),
                timeout=_PATIENCE,
                check=False,
            ).stdout.decode(errors="replace")
    except (OSError, subprocess.TimeoutExpired) as error:
        return f"cuda-gdb could not be run: {error}"


def _excerpt(log: LogFile, output: str) -> LogExcerpt:
    lines = [line for line in dict.fromkeys(output.splitlines()) if line.strip() and not line.startswith("Opening GPU")]
    excerpt = LogExcerpt(GPU_CORE, log.shown_path, lines[:_SHOWN], stance="cause", fault="kernel")
    exception, frames = _EXCEPTION.search(output), list(_FRAME.finditer(output))
    if not frames:
        excerpt.lines, excerpt.fact = lines[:1], GpuCore()
        return excerpt
    what = (exception[1] or exception[2]).strip() if exception else None
    kernel = short_function(next((frame for frame in frames if frame[2]), frames[-1])[1])
    # The thread has run on a little by the time that it is stopped.
    exact = _TRIGGERED.search(output)
    file, line = exact.groups() if exact else next((frame.groups()[2:] for frame in frames if frame[3]), (None, None))
    excerpt.fact = GpuCore(kernel, what, file and base_name(file), int(line) if line else None)
    excerpt.fault = fault.kind if (fault := fault_in(what or "")) else "kernel"
    return excerpt
