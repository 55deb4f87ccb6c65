"""Choosing running processes: by pid, by pattern, by rank."""

import re

import click

from debugtool.capture.discovery import own_python_processes
from debugtool.errors import DbgrunError

_MOST_RANKS = 1 << 20


class RankSet(click.ParamType):  # type: ignore[type-arg]
    name = "ranks"

    def convert(self, value: str, param: click.Parameter | None, ctx: click.Context | None) -> frozenset[int]:
        ranks: set[int] = set()
        for part in value.split(","):
            match = re.fullmatch(r"\s*([0-9]{1,7})(?:-([0-9]{1,7}))?\s*", part)
            if not match or not int(match[1]) <= int(match[2] or match[1]) < _MOST_RANKS:
                self.fail(
                    f"{part!r} is not a rank or a rising range below {_MOST_RANKS:,}. Write it like 0,3-5.", param, ctx
                )
            ranks.update(range(int(match[1]), int(match[2] or match[1]) + 1))
        return frozenset(ranks)


match = click.option(
    "--match", metavar="PATTERN", help="Your Python processes whose command line has this regular expression."
)
pids = click.argument("pids", metavar="[PID]...", nargs=-1, type=click.IntRange(min=1))


def matching(pattern: str) -> list[int]:
    try:
        found = own_python_processes(re.compile(pattern))
    except re.error as error:
        raise click.BadParameter(f"{pattern!r} is not a regular expression: {error}.", param_hint="--match") from error
    if not found:
        raise DbgrunError(f"none of your Python processes has {pattern!r} in its command line. `dbgrun ps` lists them.")
    return found
