"""`dbgrun report`."""

import sys
from pathlib import Path

import click

from debugtool import store
from debugtool.cli import options
from debugtool.render.formats import Form, render_pieces
from debugtool.render.terminal import print_report, write_quietly


@click.command("report", short_help="Show a stored run.")
@click.option("--format", "form", type=click.Choice(["text", "markdown", "json", "html"]), default="text")
@options.all_frames
@options.no_redact
@click.argument("path", type=click.Path(path_type=Path))
def command(path: Path, form: Form, all_frames: bool, redact: bool) -> None:
    """Write the report of a stored run to standard output."""
    run = store.load(path)
    if form == "text":
        print_report(run, sys.stdout, all_frames=all_frames)
    else:
        write_quietly(sys.stdout, render_pieces(run, form, all_frames=all_frames, redact=redact))
