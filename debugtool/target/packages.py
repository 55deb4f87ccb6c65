"""Which installed package a file belongs to, by the records of pip, conda and dpkg. Nothing is imported or run."""

import os
import re
from contextlib import suppress
from functools import lru_cache
from typing import NamedTuple

from debugtool.lazy_regex import lazy_regex
from debugtool.target.linux import mounts
from debugtool.target.linux.procfs import printable, read_file

_DPKG = "/var/lib/dpkg"
_SYSTEM_FOLDERS = ("/usr/", "/lib", "/bin/", "/opt/")
_LIBRARY_SUFFIX = lazy_regex(r"\.so[\d.]*,")


class Package(NamedTuple):
    name: str
    version: str


@lru_cache(maxsize=4096)
def package_of(path: str) -> Package | None:
    """Returns the package that installed the file at this absolute path, or None if no record lists it."""
    found = None
    with suppress(OSError, ValueError, KeyError, TypeError):
        found = _from_pip(path) or _from_conda(path) or _from_dpkg(path)
    return found and Package(printable(found.name), printable(found.version))


def site_folder_of(path: str) -> str | None:
    """Returns the nearest folder above the file that holds installed Python packages."""
    return next((folder for folder in _parents(path) if _distributions(folder)), None)


def pip_folder_of(path: str) -> str | None:
    """Returns the folder into which pip installed this very file, such as that of `pip install --target`."""
    return site_folder_of(path) if _from_pip(path) else None


def installed_libraries(site_folder: str) -> list[str]:
    """Returns the paths of the shared libraries that the packages in this folder have installed."""
    records = (_text(f"{site_folder}/{name}/RECORD") for name in _distributions(site_folder))
    ends = ((record, match.end() - 1) for record in records for match in _LIBRARY_SUFFIX.finditer(record))
    listed = (record[record.rfind("\n", 0, end) + 1 : end] for record, end in ends)
    return [os.path.normpath(f"{site_folder}/{path}") for path in listed]


def _parents(path: str) -> list[str]:
    parts = path.split("/")
    return ["/".join(parts[:end]) for end in range(len(parts) - 1, 1, -1)]


@lru_cache(maxsize=4096)
def _entries(folder: str, suffix: str) -> tuple[str, ...]:
    names = mounts.unless_stalled(folder, lambda: os.listdir(folder), list[str]())
    return tuple(sorted(name for name in names if name.endswith(suffix)))


def _distributions(folder: str) -> tuple[str, ...]:
    return _entries(folder, ".dist-info")


@lru_cache(maxsize=4096)
def _text(path: str) -> str:
    return mounts.unless_stalled(path, lambda: "\n" + read_file(path), "")


def _from_pip(path: str) -> Package | None:
    if (folder := site_folder_of(path)) is None:
        return None
    relative = path[len(folder) + 1 :]
    top = re.split(r"[/.]", relative)[0].lower()
    # Most packages are named after their folder, so that only one record is read.
    for name in sorted(_distributions(folder), key=lambda name: not name.lower().startswith(top)):
        if f"\n{relative}," in _text(f"{folder}/{name}/RECORD"):
            package, _, version = name.removesuffix(".dist-info").partition("-")
            return Package(package, version)
    return None


def _from_conda(path: str) -> Package | None:
    import json  # a healthy job loads this module, and never gets here

    for prefix in _parents(path):
        for name in _entries(f"{prefix}/conda-meta", ".json"):
            if json.dumps(path[len(prefix) + 1 :]) in _text(f"{prefix}/conda-meta/{name}"):
                package, version, _ = name.rsplit("-", 2)
                return Package(package, version)
    return None


def _from_dpkg(path: str) -> Package | None:
    if not path.startswith(_SYSTEM_FOLDERS) or path.startswith("/usr/local/lib"):
        return None
    # Where /lib is a link to /usr/lib, dpkg still lists the name that the package has.
    lines = f"\n{path}\n", f"\n{path.removeprefix('/usr')}\n"
    start = os.path.basename(path)[:4]
    for name in sorted(_entries(f"{_DPKG}/info", ".list"), key=lambda name: not name.startswith(start)):
        if any(line in _text(f"{_DPKG}/info/{name}") for line in lines):
            package = name.removesuffix(".list").partition(":")[0]
            entry = _text(f"{_DPKG}/status").partition(f"\nPackage: {package}\n")[2]
            return Package(package, entry.partition("\nVersion: ")[2].partition("\n")[0])
    return None
