"""What a host's ranks run with: variables, packages and source files, in a form that hosts can be compared by.

Variables are compared as the ranks started with them, and secret ones only by whether they are set. Source files are
those that the user's own code imports. Data and configuration files are not compared.
"""

import os
import re
import shutil
import zlib
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import suppress
from glob import escape, glob

from debugtool.knowledge.names import entry_of
from debugtool.knowledge.variables import is_comparable
from debugtool.lazy_regex import lazy_regex
from debugtool.model import Frame, Process
from debugtool.model.hosts import Setup
from debugtool.observe.capture import context
from debugtool.observe.capture.hints.modules import UserModules
from debugtool.observe.capture.source import absolute, source_lines
from debugtool.target.linux import procfs

_INSTALLED = lazy_regex(r"(?P<name>\w[\w.]*)-(?P<version>\d[^-]*)(?:-py[\d.]+)?\.(?:dist|egg)-info")
_PACKAGE_FOLDER = lazy_regex(r".*/(?:site|dist)-packages(?=/)")
_IMPORTED = lazy_regex(r"^\s*(?:from|import)\s+(\w+)", re.MULTILINE)
_MOST_VARIABLES, _MOST_PACKAGES = 500, 1000

# Takes a variable's name and value.
IsSecret = Callable[[str, str], object]


def read_setup(
    ranks: Sequence[Process],
    variables: Mapping[str, str],
    directory: str,
    libraries: Collection[str],
    is_secret: IsSecret,
) -> Setup:
    """Returns the variables, packages and sources of these ranks.

    `variables`, `directory` and `libraries` are those of one of these ranks.
    """
    frames = [frame for rank in ranks for frame in _python_frames(rank)]
    entry = entry_of(ranks[-1].command)
    script = absolute(entry.word, directory) if entry and entry.word.endswith(".py") else None
    running = {frame.file for frame in frames if frame.user and frame.file} | ({script} if script else set())
    reached = UserModules(tuple(sorted(running))).sources_by_file()
    sources = reached or {file: "".join(source_lines(file, None)) for file in running}
    root = os.path.dirname(script) if script else directory
    compared = sorted(filter(is_comparable, variables))[:_MOST_VARIABLES]
    search_path = [absolute(folder, directory) for folder in variables.get("PYTHONPATH", "").split(":") if folder]
    paths = [*libraries, *(frame.file or "" for frame in frames)]
    setup = Setup(
        context.harmless_variables(variables),
        {
            procfs.printable(name): _checksum(variables[name]) * (not is_secret(name, variables[name]))
            for name in compared
        },
        _packages([root, *search_path, *_package_folders(paths, ranks[-1].command[:1], variables)]),
        {procfs.printable(os.path.relpath(file, root)): _checksum(text, 32) for file, text in sources.items() if text},
    )
    source = "\n".join(sources.values())
    quoted = set(re.findall(r"""["'](\w+)["']""", source))
    imported = {name.lower() for name in _IMPORTED.findall(source)}
    setup.used = sorted((quoted & set(setup.variables)) | (imported & set(setup.packages)))
    return setup


def _python_frames(process: Process) -> Iterator[Frame]:
    errors = process.failure.exceptions if process.failure else []
    stacks = [*(thread.frames for thread in process.threads), *(error.frames for error in errors)]
    return (frame for stack in stacks for frame in stack if frame.kind == "python")


def _checksum(text: str, bits: int = 16) -> int:
    """Returns a checksum of the text, which is never 0."""
    return zlib.crc32(text.encode(errors="backslashreplace")) % ((1 << bits) - 1) + 1


def _package_folders(paths: Sequence[str], program: Sequence[str], variables: Mapping[str, str]) -> list[str]:
    """Returns the interpreter's own, and then those that these files lie in."""
    pythons = filter(None, (shutil.which(word, path=variables.get("PATH")) for word in program))
    prefixes = (escape(os.path.dirname(os.path.dirname(python))) for python in pythons)
    own = [folder for prefix in prefixes for folder in sorted(glob(f"{prefix}/lib/python3*/*-packages"))]
    return own + sorted({match[0] for path in paths if (match := _PACKAGE_FOLDER.match(path))} - set(own))


def _packages(folders: Sequence[str]) -> dict[str, str]:
    """Returns the version of each package, from the first folder that has it."""
    found: dict[str, str] = {}
    for folder in folders:
        with suppress(OSError):
            for match in filter(None, map(_INSTALLED.fullmatch, sorted(os.listdir(folder)))):
                found.setdefault(match["name"].lower(), procfs.printable(match["version"]))
    return dict(list(found.items())[:_MOST_PACKAGES])
