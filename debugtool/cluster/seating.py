"""Finding the board of this very run, in a folder that earlier runs under the same job id may have used."""

import os
import platform
from contextlib import suppress
from itertools import count
from pathlib import Path
from typing import NamedTuple

from debugtool import store
from debugtool.cluster.board import Board, Seat, names_in
from debugtool.cluster.task import Task
from debugtool.errors import CANNOT_START, DbgrunError

# Tasks that wait for the rest touch their board far more often than this.
_ABANDONED_AFTER = 20.0
_ATTEMPTS = 5


class Place(NamedTuple):
    task: Task
    board: Board
    number: int
    seat: Seat


def take_seat(task: Task, out: Path | None) -> Place:
    for _ in range(_ATTEMPTS):
        try:
            return _find_seat(task, out)
        except OSError as error:  # a run that has just ended may be removing the folder
            reason = error.strerror
    folder = (out or store.DEFAULT_ROOT).absolute()
    raise DbgrunError(f"cannot write reports to {folder}: {reason}. Name another folder with --out.", CANNOT_START)


def give_up_seat(place: Place) -> None:
    """For a task whose command could not be started."""
    board = place.board
    with suppress(OSError):
        board.write("done", place.number)
        board.write("left", place.number)
        if board.tasks("seats") <= board.tasks("done") and not board.parts():
            board.remove()
            if board.folder.parent == store.DEFAULT_ROOT:
                os.removedirs(board.folder)


def _find_seat(task: Task, out: Path | None) -> Place:
    def board_of(run: int) -> Board:
        job = task.job if run == 1 else f"{task.job}-run{run}"
        return Board(out or store.DEFAULT_ROOT / job, job)

    prefix = f"{'tasks.' if out else ''}{task.job}-run"
    suffixes = (name[len(prefix) :] for name in names_in(out or store.DEFAULT_ROOT) if name.startswith(prefix))
    newest = max((int(suffix) for suffix in suffixes if suffix.isdecimal()), default=1)
    seat = Seat(platform.node(), os.getpid())
    for run in count(1):
        board = board_of(run)
        if board.path.name not in names_in(board.folder):
            if run < newest or (out is None and store.RUN_FILE in names_in(board.folder)):
                continue
            board.folder.parent.mkdir(mode=0o700, exist_ok=True)
            board.folder.mkdir(mode=0o700, exist_ok=True)
            board.path.mkdir(mode=0o700, exist_ok=True)
        seats = board.tasks("seats")
        if task.id_recurs and seats and (seats <= board.tasks("left") or board.idle_for() > _ABANDONED_AFTER):
            continue
        for number in range(task.size) if task.number is None else [task.number]:
            if number not in seats and board.claim("seats", number, seat):
                return Place(task, board, number, seat)
    raise AssertionError
