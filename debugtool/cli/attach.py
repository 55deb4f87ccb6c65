"""`dbgrun attach`."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import click

from debugtool.attach import INTERVAL, SAMPLES, Progress, attach
from debugtool.cli import options, selection
from debugtool.findings import Findings
from debugtool.launch.preflight import check_folder
from debugtool.messages import say
from debugtool.render.terminal import print_report


@contextmanager
def progress_line() -> Iterator[Progress]:
    if not sys.stderr.isatty():
        yield lambda step: None
        return
    from rich.console import Console
    from rich.text import Text

    with Console(stderr=True).status("") as status:
        yield lambda step: status.update(Text(step))


@click.command("attach", short_help="Capture a job that is running, and say who holds it up.")
@selection.match
@click.option("--rank", "ranks", type=selection.RankSet(), help="Only these ranks and their workers, such as 0,3-5.")
@click.option(
    "--samples",
    type=click.IntRange(1, 1000),
    default=SAMPLES,
    show_default=True,
    help="Two or more tell stuck from moving.",
)
@click.option(
    "--interval", type=options.Seconds(), default=INTERVAL, show_default=True, help="Seconds between samples."
)
@options.out
@options.python_locals
@options.all_frames
@options.no_redact
@selection.pids
def command(
    pids: tuple[int, ...],
    match: str | None,
    ranks: frozenset[int] | None,
    samples: int,
    interval: float,
    out: Path | None,
    locals: bool,
    all_frames: bool,
    redact: bool,
) -> None:
    """Capture every thread of running processes. A launcher's pid covers every rank and worker under it.

    The job goes on unharmed. With no argument, your running jobs are listed.

    \b
      dbgrun attach 4242
      dbgrun attach --match train.py --rank 0,3-5
    """
    if not pids and match is None:
        from debugtool.cli.ps import list_jobs

        list_jobs()
        return
    check_folder(out)
    chosen = [*pids, *(selection.matching(match) if match is not None else ())]
    with progress_line() as progress:
        run = attach(chosen, ranks=ranks, samples=samples, interval=interval, with_locals=locals, progress=progress)
    findings = Findings(out, all_frames=all_frames, redact=redact)
    path = findings.save(run)
    print_report(run, sys.stdout, all_frames=all_frames, brief=True)
    findings.add_to_step_summary(run)
    if path:
        say(f"paste into an issue: {path}; see all of it: dbgrun report {path.parent}")
