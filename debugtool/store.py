"""Runs on disk. The stored form lists each stack once; the JSON report spells every stack out."""

import os
import tempfile
from pathlib import Path

import msgspec

from debugtool.errors import DbgrunError
from debugtool.model import FORMAT, Frame, Frames, Run

DEFAULT_ROOT = Path("dbgrun-out")
RUN_FILE = "run.json"


class _Stored(msgspec.Struct):
    format: int
    stacks: list[list[Frame]]
    run: msgspec.Raw


def encode_report(run: Run) -> bytes:
    return msgspec.json.encode(run, enc_hook=list)


def encode_stored(run: Run) -> bytes:
    numbers: dict[Frames, int] = {}
    body = msgspec.json.encode(run, enc_hook=lambda frames: numbers.setdefault(frames, len(numbers)))
    return msgspec.json.encode(_Stored(FORMAT, [list(frames) for frames in numbers], msgspec.Raw(body)))


def decode(data: bytes) -> Run:
    stored = msgspec.json.decode(data, type=_Stored)
    stacks = [Frames(frames) for frames in stored.stacks]
    return msgspec.json.decode(stored.run, type=Run, dec_hook=lambda _, number: stacks[number])


def write_private(path: Path, data: bytes) -> None:
    """Replace `path` in one step with a file that only its owner can read."""
    descriptor, draft = tempfile.mkstemp(dir=path.parent, prefix=f".{path.name}.")
    try:
        with open(descriptor, "wb") as file:
            file.write(data)
        os.replace(draft, path)
    except BaseException:
        os.unlink(draft)
        raise


def save(run: Run, folder: Path, name: str = RUN_FILE) -> None:
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    write_private(folder / name, encode_stored(run))


def load(path: Path) -> Run:
    try:
        return decode((path / RUN_FILE if path.is_dir() else path).read_bytes())
    except (OSError, msgspec.DecodeError) as error:
        raise DbgrunError(f"cannot read {path}: {error}") from error
