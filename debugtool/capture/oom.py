"""The kernel's count of out-of-memory kills in a process's control group."""

import re
from contextlib import suppress
from pathlib import Path

from debugtool.capture import procfs

_ROOT = Path("/sys/fs/cgroup")


def counter_file(pid: int) -> Path | None:
    with suppress(OSError):
        for line in procfs.read(pid, "cgroup").splitlines():
            _, controllers, group = line.split(":", 2)
            if controllers in ("", "memory"):
                name = "memory.oom_control" if controllers else "memory.events"
                # A container may see its own group at the root.
                for folder in (_ROOT / controllers / group.lstrip("/"), _ROOT / controllers):
                    if (folder / name).exists():
                        return folder / name
    return None


def kill_count(counter: Path | None) -> int | None:
    with suppress(OSError):
        if counter and (match := re.search(r"^oom_kill (\d+)", counter.read_text(), re.MULTILINE)):
            return int(match[1])
    return None
