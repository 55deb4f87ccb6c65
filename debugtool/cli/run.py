"""`dbgrun COMMAND`."""

import sys
from typing import Any

import click

from debugtool.cli import options
from debugtool.launch.options import HANG_AFTER, Options


@click.command("run", context_settings={"allow_interspersed_args": False}, short_help="Run a job (the default).")
@options.out
@click.option("--timeout", type=options.Seconds(), help="Capture, end the job and exit 124 after this long.")
@click.option(
    "--hang-after",
    type=options.Seconds(),
    default=HANG_AFTER,
    help=f"No progress for this long counts as a hang. Default: {HANG_AFTER:.0f}; 0 turns it off.",
)
@click.option(
    "--on-hang",
    type=click.Choice(["report", "kill"]),
    default="report",
    help="Report and let the job go on (the default), or also end it and exit 124.",
)
@click.option(
    "--no-trace",
    "trace",
    flag_value=False,
    default=True,
    help="No gdb while the job is healthy: hangs and Python exceptions, but no throw or crash sites.",
)
@click.option("--every-throw", is_flag=True, help="Record every C++ throw, however much that slows the job.")
@click.option("--shell-on-failure", is_flag=True, help="Hold the job at its first failure, and open gdb there.")
@click.option("--ignore-dead-ranks", is_flag=True, help="Exit 0 if the command does, even though a rank died.")
@click.option("--fail-on-child-crash", is_flag=True, help="Fail if any Python child crashed, rank or not.")
@options.python_locals
@options.all_frames
@options.no_redact
@click.argument("words", metavar="COMMAND...", nargs=-1, required=True, type=click.UNPROCESSED)
def command(words: tuple[str, ...], **chosen: Any) -> int:
    """Run COMMAND unchanged, and report if it fails or hangs. Options end at the first word of COMMAND.

    \b
      dbgrun python train.py
      dbgrun --timeout 600 --out ci-report pytest tests/
      dbgrun run -- report        (for a command that has the name of a subcommand)
    """
    from debugtool.launch.signals import die_of
    from debugtool.launch.start import run_job

    if chosen["shell_on_failure"] and not sys.stderr.isatty():
        raise click.UsageError("--shell-on-failure needs a terminal, and standard error is not one.")
    status = run_job(list(words), Options(**chosen)).status
    if status < 0:
        die_of(-status)
        return 128 - status
    return status
