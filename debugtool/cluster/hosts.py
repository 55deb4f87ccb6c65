"""Host lists as people write them: `node[01-64]`, `a,b`, and the hostfiles of MPI, Slurm, PBS and DeepSpeed."""

import math
import os
import re
from pathlib import Path

from ClusterShell.NodeSet import RESOLVER_NOGROUP, NodeSet, NodeSetException  # type: ignore[import-untyped]

from debugtool.errors import DbgrunError
from debugtool.lazy_regex import lazy_regex

MOST_HOSTS = 100_000
_MOST_BYTES = 16 << 20
_BRACKETS = r"\[[^\]]*\]"
_ENTRY = lazy_regex(rf"(?:{_BRACKETS}|[^\s,;])+")
_SETTING = lazy_regex(r"(?<!\S)[\w-]+[ \t]*=[ \t]*\S*")
# `node1:4` and `node1:ppn=4` give slots. An IPv6 address has more colons.
_SLOTS = lazy_regex(r"(?<=[^:]):(\d+|\w+=\S*)$")
_NAME = lazy_regex(r"(?:\w[\w.-]*@)?(?:\w[\w.-]{0,252}|[0-9a-f]*:[0-9a-f]*:[0-9a-f:]+)", re.ASCII | re.IGNORECASE)
_FORM = "Write hosts like node1,node2 or 'node[01-64]', or name a file with one on each line."


def hosts_from(value: str) -> list[str]:
    """Returns the hosts in a list such as `node[01-64]`, or in the hostfile at that path."""
    is_path = "/" in re.sub(_BRACKETS, "", value) or value.endswith(".txt") or os.path.isfile(value)
    return read_hostfile(value) if is_path else parse_hosts(value)


def read_hostfile(path: str) -> list[str]:
    try:
        with Path(path).open(encoding="utf-8-sig") as file:
            text = file.read(_MOST_BYTES + 1)
    except OSError as error:
        raise DbgrunError(f"cannot read the hostfile {path}: {error.strerror}. {_FORM}") from error
    except UnicodeDecodeError as error:
        raise DbgrunError(f"cannot read the hostfile {path}: it is not UTF-8 text. Save it as UTF-8.") from error
    if len(text) > _MOST_BYTES:
        raise DbgrunError(f"the hostfile {path} is larger than the limit of {_MOST_BYTES >> 20} MiB. {_FORM}")
    hosts: dict[str, None] = {}
    for number, line in enumerate(text.split("\n"), 1):
        try:
            entries = _entries(line.partition("#")[0])
            if len(entries) > 1 and not re.search("[,;]", line):
                raise DbgrunError(f"{line.strip()[:80]!r} has more than a host and its slots. Start a remark with #.")
            _add(hosts, entries)
        except DbgrunError as error:
            raise DbgrunError(f"{path}, line {number}: {error}") from error
    if not hosts:
        raise DbgrunError(f"the hostfile {path} names no host. {_FORM}")
    return list(hosts)


def parse_hosts(text: str) -> list[str]:
    hosts: dict[str, None] = {}
    _add(hosts, _entries(text))
    if not hosts:
        raise DbgrunError(f"{text!r} names no host. {_FORM}")
    return list(hosts)


def _entries(text: str) -> list[str]:
    words = [word.strip("'\"") for word in _ENTRY.findall(_SETTING.sub("", text))]
    # A bare number is a count of slots. ssh would take it for an address.
    return [word if word.count(":") > 1 else _SLOTS.sub("", word) for word in words if word and not word.isdecimal()]


def _add(hosts: dict[str, None], entries: list[str]) -> None:
    for entry in entries:
        if len(hosts) + _size(entry) > MOST_HOSTS:
            raise DbgrunError(f"{entry[:80]!r} makes more hosts than the limit of {MOST_HOSTS:,}. Name fewer.")
        try:
            names = list(NodeSet(entry, resolver=RESOLVER_NOGROUP)) if "[" in entry else [entry]
        except NodeSetException as error:
            raise DbgrunError(f"{entry[:80]!r} is not a range of hosts ({str(error)[:80]}). {_FORM}") from error
        # The names go into command lines.
        if not all(map(_NAME.fullmatch, names)):
            raise DbgrunError(f"{entry[:80]!r} is not a host name. {_FORM}")
        hosts.update(dict.fromkeys(names))


def _size(entry: str) -> int:
    """Returns an upper bound on the hosts in an entry, without expanding its ranges."""

    def within(brackets: str) -> int:
        spans = re.findall(r"(\d+)(?:-(\d+))?", brackets)
        return sum(abs(int(last[:18] or first[:18]) - int(first[:18])) + 1 for first, last in spans)

    return math.prod(map(within, re.findall(_BRACKETS, entry)))
