"""Suggesting the right form of a mistyped command line. A suggestion is only shown, and never run."""

import difflib
import os
import re
import shlex
import shutil
from collections.abc import Sequence

import click

from debugtool.lazy_regex import lazy_regex

_OTHER_NAMES = {
    **dict.fromkeys(("show", "view", "open", "last", "analyze", "analyse"), "report"),
    **dict.fromkeys(("list", "jobs", "status"), "ps"),
    **dict.fromkeys(("dump", "capture", "bt"), "attach"),
    **dict.fromkeys(("check", "diagnose"), "doctor"),
    **dict.fromkeys(("debug", "gdb"), "shell"),
    "version": "--version",
}
_USUAL_PROGRAMS = ("python", "python3", "torchrun", "mpirun", "mpiexec", "srun", "pytest", "accelerate", "deepspeed")
_SETTING = lazy_regex(r"[A-Za-z_]\w*=")
_NEEDS_A_SHELL = lazy_regex(r"[|&;<>$`*?(\n]|^\s*(?:[A-Za-z_]\w*=|(?:cd|source|export|\.) )")
_EXAMPLE_SECONDS = "600"
_UNITS = {"ms": 0.001, "s": 1, "sec": 1, "m": 60, "min": 60, "h": 3600, "d": 86400}


def did_you_mean(*words: str, before: Sequence[str] = ()) -> str:
    settings = (f"{name}={shlex.quote(value)}" for name, _, value in (word.partition("=") for word in before))
    return f"Did you mean `{' '.join([*settings, 'dbgrun', *map(shlex.quote, words)])}`?"


def for_missing_program(options: list[str], words: list[str], group: click.Group) -> str | None:
    """Returns a suggestion, or None.

    `words` is the command, whose program does not exist, and `options` came before it.
    """
    first, *rest = words
    if _SETTING.match(first) and (start := next((at for at, word in enumerate(words) if not _SETTING.match(word)), 0)):
        return did_you_mean(*options, *words[start:], before=words[:start])
    if len(first.split()) > 1:
        return _for_quoted_command(options, first, rest)
    if first.isdecimal():
        return did_you_mean("attach", *options, *words)
    if first == "run":
        return did_you_mean(*options, *rest)
    if "." in first or "/" in first:
        return None
    context = click.Context(group)
    subcommands = group.list_commands(context)
    names = [*subcommands, *filter(shutil.which, _USUAL_PROGRAMS)]
    nearest = _OTHER_NAMES.get(first) or next(iter(difflib.get_close_matches(first.lower(), names, 1, 0.75)), None)
    if nearest in _USUAL_PROGRAMS:
        return did_you_mean(*options, nearest, *rest)
    if nearest in subcommands and options and not _parses(group, context, [nearest, *options, *rest]):
        return f"`dbgrun {nearest}` does not take those options. {did_you_mean(nearest, *rest)}"
    return did_you_mean(nearest, *options, *rest) if nearest else None


def _for_quoted_command(options: list[str], line: str, rest: list[str]) -> str | None:
    try:
        words = shlex.split(line)
    except ValueError:
        return None
    # What is in the line's own quotes is no syntax of the shell's.
    if _NEEDS_A_SHELL.search(re.sub(r"""'[^']*'|"[^"$`]*\"""", "", line)):
        return did_you_mean(*options, "sh", "-c", " ".join([line, *map(shlex.quote, rest)]))
    return f"Leave out the quotes. {did_you_mean(*options, *words, *rest)}"


def for_stored_failure(options: list[str], words: list[str]) -> str | None:
    """Returns a suggestion if a core, a report or a run's folder was given as the program."""
    path = words[0]
    if os.path.isdir(path):
        is_stored = os.path.exists(os.path.join(path, "run.json"))
    else:
        is_stored = os.path.isfile(path) and bool(re.match(r"core\b|.*\.(?:core|json)$", os.path.basename(path)))
    return did_you_mean("report", *options, *words) if is_stored else None


def for_usage_error(error: click.UsageError, args: list[str], group: click.Group) -> str | None:
    context = click.Context(group)
    subcommands = group.list_commands(context)
    for at, word in enumerate(args):
        # An option of a subcommand came before it.
        if word in subcommands and args[0].startswith("-"):
            moved = [word, *args[:at], *args[at + 1 :]]
            if _parses(group, context, moved):
                return did_you_mean(*moved)
    command = group.get_command(context, args[0] if args and args[0] in subcommands else "run")
    timed = [
        name for param in (command.params if command else ()) if param.type.name == "seconds" for name in param.opts
    ]
    if isinstance(error, click.BadParameter):
        failed = error.param.opts[0] if error.param else ""
    else:
        failed = error.option_name if isinstance(error, click.BadOptionUsage) else ""
    return _for_seconds(failed, args) if failed in timed else None


def _parses(group: click.Group, context: click.Context, words: list[str]) -> bool:
    command = group.get_command(context, words[0])
    assert command
    try:
        command.make_context(words[0], words[1:], help_option_names=[]).close()
    except click.UsageError:
        return False
    return True


def _for_seconds(option: str, args: list[str]) -> str | None:
    at = next((at for at, word in enumerate(args) if word.partition("=")[0] == option), None)
    if at is None:
        return None
    after = args[at + 1 :] if args[at] == option else [args[at].partition("=")[2], *args[at + 1 :]]
    given = after[0] if after else ""
    if seconds := _in_seconds(given):
        return did_you_mean(*args[:at], option, seconds, *after[1:])
    is_meant_as_its_value = not re.match(r"-*[A-Za-z./]", given)
    rest = after[is_meant_as_its_value:]
    return f"It takes a number of seconds. {did_you_mean(*args[:at], option, _EXAMPLE_SECONDS, *rest)}"


def _in_seconds(text: str) -> str | None:
    """Returns the seconds in a duration such as `10m`, `1h30m` or `01:30:00`, or None for other text."""
    if clock := re.fullmatch(r"(\d{1,4}):(\d\d):(\d\d)", text):
        text = f"{clock[1]}h{clock[2]}m{clock[3]}s"
    part = rf"(\d{{1,9}}(?:\.\d+)?) ?({'|'.join(sorted(_UNITS, key=len, reverse=True))})"
    if not re.fullmatch(f"(?:{part})+", text):
        return None
    return f"{sum(float(number) * _UNITS[unit] for number, unit in re.findall(part, text)):.10g}"
