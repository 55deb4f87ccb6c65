"""Storing a run and telling the user about it."""

import os
import sys
import time
from contextlib import suppress
from functools import partial
from pathlib import Path

from debugtool import store
from debugtool.bounded import bounded
from debugtool.messages import say
from debugtool.model import Run
from debugtool.render.formats import render
from debugtool.render.terminal import print_report

MARKDOWN_FILE = "report.md"


class Findings:
    """One run's folder. Unless the user named it, it exists only while there is something to report."""

    def __init__(self, out: Path | None, *, all_frames: bool = False, redact: bool = True) -> None:
        self._named, self._all_frames, self._redact = out is not None, all_frames, redact
        self.folder = out

    def _new_folder(self) -> Path:
        store.DEFAULT_ROOT.mkdir(mode=0o700, exist_ok=True)
        stamp = time.strftime("%Y-%m-%dT%H-%M-%S")
        folder, attempt = store.DEFAULT_ROOT / stamp, 1
        while True:
            try:
                folder.mkdir(mode=0o700)
                return folder
            except FileExistsError:
                attempt += 1
                folder = store.DEFAULT_ROOT / f"{stamp}-{attempt}"

    def save(self, run: Run) -> Path | None:
        """Returns the Markdown report's path, or None after a warning."""
        try:
            folder = self.folder = self.folder or bounded(self._new_folder)
            bounded(partial(store.save, run, folder), len(run.processes))
            bounded(partial(store.write_private, folder / MARKDOWN_FILE, self._markdown(run).encode()))
        except OSError as error:
            say(f"warning: cannot store the report in {self.folder or store.DEFAULT_ROOT}: {error.strerror}")
            self._remove_if_empty()
            return None
        return folder / MARKDOWN_FILE

    def _markdown(self, run: Run) -> str:
        return render(run, "markdown", all_frames=self._all_frames, redact=self._redact)

    def print(self, run: Run) -> None:
        with suppress(OSError):
            print_report(run, sys.stderr, all_frames=self._all_frames, brief=True)

    def publish(self, run: Run) -> None:
        path = self.save(run)
        self.print(run)
        if path:
            say(f"paste into an issue: {path}; see all of it: dbgrun report {path.parent}")

    def add_to_step_summary(self, run: Run) -> None:
        if os.environ.get("GITHUB_ACTIONS") == "true" and (path := os.environ.get("GITHUB_STEP_SUMMARY")):
            try:
                with open(path, "a", encoding="utf-8") as summary:
                    summary.write(f"\n{self._markdown(run)}\n")
            except OSError as error:
                say(f"warning: cannot write the step summary {path}: {error.strerror}")

    def withdraw(self) -> None:
        if self.folder is None:
            return
        with suppress(OSError):
            for name in (store.RUN_FILE, MARKDOWN_FILE):
                bounded(partial((self.folder / name).unlink, missing_ok=True))
        self._remove_if_empty()

    def _remove_if_empty(self) -> None:
        if self.folder and not self._named:
            with suppress(OSError):
                bounded(self.folder.rmdir)
                self.folder = None
                bounded(store.DEFAULT_ROOT.rmdir)
