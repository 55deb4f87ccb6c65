"""Whose code a file is: the user's, or that of Python, the system or an installed library."""

import os
import re
from contextlib import suppress
from functools import lru_cache

from debugtool.knowledge.frameworks import KNOWN
from debugtool.knowledge.names import entry_of
from debugtool.lazy_regex import lazy_regex
from debugtool.target.linux import mounts
from debugtool.target.linux.procfs import read_file
from debugtool.target.packages import pip_folder_of

_INSTALLED = lazy_regex(r"(.*/(?:site|dist)-packages)/([^/.]+)")
_NOT_THE_USERS = lazy_regex(
    "|".join(
        [
            r"/lib(64)?/python\d\.\d+t?/|^/usr/(lib|include|local/lib|local/include)|^/lib",
            # Notebooks, prompts and cloudpickle give the user's code such names too.
            r"^<(?!dynamic-code|ipython-input|python-input|stdin>|command-|cell)",
            r"/include/c\+\+/|/bin/[^/.]+$|/_dbgrun_hook/|/debugtool/\w+/hook/",
            *KNOWN.generated_files,
        ]
    )
)
_CONSOLE_SCRIPT = lazy_regex(r"^from (\w+)[\w.]* import \w+\n(?:.*\n){1,6}? *sys\.exit\([\w.]+\(\)\)", re.MULTILINE)
_SCRIPT_BYTES = 2048
# More wheels than this, installed from files, are a job's dependencies on a machine that has no package index.
_MOST_OWN_WHEELS = 3

_started_packages: set[str] = set()


def is_user_file(path: str) -> bool:
    """Returns whether the file lies outside Python's and the system's folders, or in a package of the user's.

    That is one which was installed from a local path, or which the command starts. A known framework never is, unless
    DBGRUN_OWN_PACKAGES lists it.
    """
    installed = _installed_as(path)
    if installed is None:
        return not _NOT_THE_USERS.search(path)
    folder, package = installed
    if package in os.environ.get("DBGRUN_OWN_PACKAGES", "").split(","):
        return True
    return package not in KNOWN.packages and (package in _started_packages or package in _local_projects(folder))


@lru_cache(maxsize=4096)
def _installed_as(path: str) -> tuple[str, str] | None:
    """Returns the folder of packages that the file was installed into, and its top-level package there."""
    if installed := _INSTALLED.match(path):
        return installed[1], installed[2]
    folder = pip_folder_of(os.path.normpath(path)) if path.startswith("/") and not _NOT_THE_USERS.search(path) else None
    return (folder, re.split(r"[/.]", os.path.relpath(path, folder))[0]) if folder else None


def note_started_program(command: list[str], directory: str) -> None:
    """For a command that the user gave: the package that it runs, by `-m` or as a console script, is the user's."""
    entry = entry_of(command)
    if entry and entry.is_module:
        _started_packages.add(entry.word.partition(".")[0])
    elif entry and mounts.exists(script := os.path.join(directory, entry.word)) and os.path.isfile(script):
        if installed := _installed_as(script):
            _started_packages.add(installed[1])
        elif not script.endswith(".py"):
            with suppress(OSError), open(script, errors="replace") as file:
                _started_packages.update(_CONSOLE_SCRIPT.findall(file.read(_SCRIPT_BYTES)))


@lru_cache(maxsize=64)
def _local_projects(folder: str) -> frozenset[str]:
    """Returns the top-level packages that were installed from a folder or a wheel on this machine, as installers record
    it.
    """
    import csv
    import json
    from glob import escape, glob

    from_folders: list[set[str]] = []
    from_wheels: list[set[str]] = []
    for record in glob(f"{escape(folder)}/*.dist-info/"):
        with suppress(OSError, ValueError, KeyError, TypeError, csv.Error):
            origin = json.loads(read_file(record + "direct_url.json"))
            # conda's packages keep the record of the machine that built them.
            if origin["url"].startswith("file:") and read_file(record + "INSTALLER").strip() != "conda":
                rows = csv.reader(read_file(record + "RECORD").splitlines())
                packages = {re.split(r"[/.]", row[0])[0] for row in rows if row}
                (from_wheels if "archive_info" in origin else from_folders).append(packages)
    return frozenset().union(*from_folders, *(from_wheels if len(from_wheels) <= _MOST_OWN_WHEELS else ()))
