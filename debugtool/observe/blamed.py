"""What is worth storing only of the processes that a verdict blames: their own variables, and their last output."""

from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import partial
from itertools import takewhile
from pathlib import Path

from debugtool.bounded import bounded
from debugtool.lazy_regex import lazy_regex
from debugtool.model import Run
from debugtool.model.surroundings import Output
from debugtool.observe.capture.context import relevant_variables
from debugtool.observe.capture.observed import ObservedProcess
from debugtool.observe.logs.logfile import LogFile
from debugtool.target.linux import mounts

_MOST_PROCESSES = 4
_LINES_READ, _LINES_KEPT = 400, 15
_PATIENCE = 3.0
_RANK_PREFIX = lazy_regex(r"^\[\w+\]:(?: (?=\S)| (?=  ))?")
# The body of a key cannot be recognised once its first line is cut off.
_ENCODED = lazy_regex(r"\s*[A-Za-z0-9+/]{40,}={0,2}")


def describe_blamed(run: Run, subjects: Iterable[ObservedProcess], *, is_attached: bool = False) -> None:
    """Call it once the run has its verdict, and before its secrets are noted."""
    blamed = set(run.verdict.culprits[:_MOST_PROCESSES]) if run.verdict.kind != "ok" else set()
    by_pid = {subject.pid: subject for subject in subjects}
    writers = Counter(path for subject in by_pid.values() for path in subject.outputs)
    for process in run.processes:
        if process.key in blamed and process.host == run.hosts[0].name and (subject := by_pid.get(process.pid)):
            process.variables = relevant_variables(dict(subject.environment.items()))
            process.outputs = []
            for path, size in subject.outputs.items():
                # What a file had when a launched process began is another's.
                start = 0 if is_attached else size
                with suppress(OSError):
                    if lines := bounded(partial(_last_lines, path, start), place="output", patience=_PATIENCE):
                        process.outputs.append(Output(LogFile(Path(path), "text").shown_path, lines, writers[path] > 1))


def _last_lines(path: str, start: int) -> list[str]:
    if not (mounts.exists(path) and Path(path).is_file()):
        return []
    lines = LogFile(Path(path), "text", start).last_lines(_LINES_READ)
    # An earlier report of dbgrun's may have gone to the same file.
    own = takewhile(lambda line: not line.startswith("dbgrun: ") or line.startswith("dbgrun: warning"), lines)
    return [line for line in _without_frames(own) if not _ENCODED.fullmatch(line)][-_LINES_KEPT:]


def _without_frames(lines: Iterable[str]) -> Iterator[str]:
    """Yields the lines that are not the frames of a traceback.

    The report has a traceback's frames already, and they would crowd out what was printed before.
    """
    is_in_traceback = False
    for line in lines:
        text = _RANK_PREFIX.sub("", line)
        is_in_traceback = text.startswith("Traceback (most recent") or (is_in_traceback and text.startswith(" "))
        if not is_in_traceback:
            yield line
