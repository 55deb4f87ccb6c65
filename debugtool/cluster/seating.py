"""Finding the board of this very run, in a folder that earlier runs under the same job id may have used."""

import errno
import os
import platform
from collections.abc import Iterator
from contextlib import suppress
from itertools import count
from pathlib import Path
from typing import NamedTuple

from debugtool import store
from debugtool.bounded import bounded
from debugtool.cluster.board import Board, Seat, names_in
from debugtool.cluster.task import Task

# Tasks that wait for the rest touch their board far more often than this.
_ABANDONED_AFTER = 20.0
_ATTEMPTS = 5


class Place(NamedTuple):
    task: Task
    board: Board
    number: int
    seat: Seat


def take_seat(task: Task, out: Path | None) -> Place:
    """Where nothing can be written the job still runs, and the place is one that `retake_seat` may get later."""
    seat = Seat(platform.node(), os.getpid())
    for _ in range(_ATTEMPTS):
        with suppress(OSError):  # a run that has just ended may be removing the folder
            for board in _boards(task, out):
                if (number := _claim_seat(board, task, seat)) is not None:
                    return Place(task, board, number, seat)
    return Place(task, board, task.number or 0, seat)


def retake_seat(place: Place) -> None:
    """For a task whose folder has been deleted while it runs."""
    place.board.make()
    if not place.board.claim("seats", place.number, place.seat):
        raise OSError(errno.EEXIST, f"the place of task {place.number} is taken")


def remove_empty_board(board: Board) -> None:
    """What is left where folders can be made, but files cannot."""

    def remove() -> None:
        (board.path / "seats").rmdir()
        board.path.rmdir()
        _remove_default_folder(board)

    with suppress(OSError):
        bounded(remove)


def give_up_seat(place: Place) -> None:
    """For a task whose command could not be started."""
    board = place.board
    with suppress(OSError):
        board.write("done", place.number)
        board.write("left", place.number)
        if board.tasks("seats") <= board.tasks("done") and not board.parts():
            board.remove()
            _remove_default_folder(board)
    remove_empty_board(board)


def _remove_default_folder(board: Board) -> None:
    if board.folder.parent == store.DEFAULT_ROOT:
        os.removedirs(board.folder)


def _boards(task: Task, out: Path | None) -> Iterator[Board]:
    """Those that may be this run's, oldest first and without end."""
    prefix = f"{'tasks.' if out else ''}{task.job}-run"
    suffixes = (name[len(prefix) :] for name in names_in(out or store.DEFAULT_ROOT) if name.startswith(prefix))
    newest = max((int(suffix) for suffix in suffixes if suffix.isdecimal()), default=1)
    for run in count(1):
        job = task.job if run == 1 else f"{task.job}-run{run}"
        board = Board(out or store.DEFAULT_ROOT / job, job)
        names = names_in(board.folder)
        is_over = run < newest or (out is None and store.RUN_FILE in names)
        if board.path.name in names or not is_over:
            yield board


def _claim_seat(board: Board, task: Task, seat: Seat) -> int | None:
    board.make()
    seats = board.tasks("seats")
    if task.id_recurs and seats and (seats <= board.tasks("left") or board.idle_for() > _ABANDONED_AFTER):
        return None
    numbers = range(task.size) if task.number is None else [task.number]
    return next((number for number in numbers if number not in seats and board.claim("seats", number, seat)), None)
