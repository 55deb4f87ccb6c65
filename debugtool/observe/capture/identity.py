"""Reading a live process's identity: its command, title, environment and rank variables."""

import os
import re
from collections.abc import Iterable
from contextlib import suppress

from debugtool.knowledge.frameworks import KNOWN
from debugtool.knowledge.ranks import VARIABLES, Identity, launch_in, program_of
from debugtool.lazy_regex import lazy_regex
from debugtool.observe.capture.lineage import corrected, corrections_for
from debugtool.target.binary.code import CodeMap, CodeRegion, is_libc, read_regions
from debugtool.target.cpython.objects import objects_in
from debugtool.target.linux import procfs

_PYTHON = lazy_regex(r"python[\d.]*[a-z]?(-dbg)?( \(deleted\))?")
_USUAL_VARIABLES, _MOST_VARIABLES = 256, 4096
# In bytes. Short entries are read many at a time.
_USUAL_ENTRY, _LONGEST_ENTRY = 512, 16_384


def names_python(path: str) -> bool:
    return bool(_PYTHON.fullmatch(os.path.basename(path)))


def is_python(pid: int) -> bool:
    with suppress(OSError):
        return names_python(os.readlink(f"/proc/{pid}/exe"))
    return False


def is_dbgrun(pid: int) -> bool:
    with suppress(OSError):
        return program_of(procfs.command(pid)) in ("dbgrun", "debugtool")
    return False


def has_device_driver(pid: int) -> bool:
    with suppress(OSError):
        maps = procfs.read(pid, "maps")
        return any(re.search(f"/{library}", maps) for library in KNOWN.driver_libraries)
    return False


def read_identity(pid: int, parent: int | None) -> Identity:
    initial = {}
    with suppress(ProcessLookupError):  # a zombie has none
        initial = procfs.initial_environment(pid)
    corrections = corrections_for(pid, initial)
    environment = corrected(initial, corrections)
    variables = {name: value for name, value in environment.items() if name in VARIABLES}
    command = procfs.command(pid)
    spawned = "--multiprocessing-fork" in command
    forked = procfs.stat(pid).forked
    identity = Identity(pid, parent, command, variables, forked, multiprocessing=spawned, title=title_in(command))
    identity.corrections, identity.launch = corrections, launch_in(environment)
    return identity


def title_in(command: list[str]) -> str | None:
    """Returns the process's title, if the command is one.

    `setproctitle` writes one text over all the words of a command.
    """
    first, *others = [word.strip() for word in command if word.strip()] or [""]
    return None if others or names_python(first) or first.startswith(("/", "./")) else first or None


def learn_from_objects(identity: Identity, memory: procfs.Memory, code: CodeMap) -> None:
    """What only the process's Python objects tell: a rank that it took by an argument, and its name."""
    holders = [each for each in KNOWN.rank_objects if any(each.library in region.path for region in code.regions)]
    is_copy = identity.multiprocessing or identity.forked
    lacks_name = is_copy and identity.argument_rank is None and identity.multiprocessing_name is None
    if identity.group or not (holders or lacks_name):
        return
    objects = objects_in(memory, code)
    if objects is None:
        return
    for holder in holders:
        attributes = objects.attributes(objects.find(holder.module, holder.variable))
        rank, size = (objects.integer(attributes.get(name, 0)) for name in (holder.rank, holder.size))
        if rank is not None and size is not None and size > max(rank, 1):
            identity.group, identity.master = (rank, size), objects.text(attributes.get(holder.master, 0))
    if lacks_name:
        name = objects.find("multiprocessing.process", "_current_process", "_name")
        identity.multiprocessing_name = objects.text(name)


def environ_address(pid: int) -> int | None:
    """Returns where the C library keeps the environment.

    A program can hold its own copy of that pointer, which then counts.
    """
    program = os.readlink(f"/proc/{pid}/exe")
    return environ_address_in(read_regions(pid, lambda part: part.path == program or is_libc(part.path)))


def environ_address_in(owners: Iterable[CodeRegion]) -> int | None:
    for region in sorted(owners, key=lambda region: is_libc(region.path)):
        if region.elf and (offset := region.elf.address_of("__environ")):
            return region.bias + offset
    return None


def current_environment(pid: int, address: int) -> dict[str, str]:
    """Returns the process's environment. Unlike /proc/PID/environ, it has what the process set after it started."""
    with procfs.Memory(pid) as memory:
        return environment_at(memory, address)


def environment_at(memory: procfs.Memory, address: int) -> dict[str, str]:
    """Returns the variables that the `environ` at this address points to, in a live process or a core."""
    array = memory.word(address)
    if 0 not in (pointers := memory.words(array, _USUAL_VARIABLES)):
        pointers = (*memory.words(array, _MOST_VARIABLES), 0)
    pointers = pointers[: pointers.index(0)]
    environment = {}
    for pointer, start in zip(pointers, memory.texts(pointers, _USUAL_ENTRY), strict=True):
        entry = start if len(start.encode()) < _USUAL_ENTRY else memory.text(pointer, _LONGEST_ENTRY)
        name, _, value = entry.partition("=")
        environment[name] = value
    return environment


def environment_of(pid: int) -> dict[str, str]:
    """Returns the environment that it started with, also where setting its title has wiped that from /proc."""
    initial = procfs.initial_environment(pid)
    # The title takes the place of the first variables, or of all. The process itself goes on with a copy.
    if not all("=" in entry for entry in procfs.read(pid, "environ").removesuffix("\0").split("\0")):
        with suppress(OSError):
            if address := environ_address(pid):
                return initial | current_environment(pid, address)
    return initial


def refresh_variables(identity: Identity, environment: dict[str, str]) -> bool:
    """Returns whether they have changed."""
    before, environment = identity.variables, corrected(environment, identity.corrections)
    identity.variables = {name: value for name, value in environment.items() if name in VARIABLES}
    identity.removed_variables |= {name: before[name] for name in before.keys() - identity.variables.keys()}
    return identity.variables != before
