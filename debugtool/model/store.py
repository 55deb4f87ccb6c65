"""Runs on disk. The stored form lists each stack once; the JSON report spells every stack out.

Either may come from a stranger, so reading one builds plain data within limits, and opens nothing that it names.
"""

import io
import json
import os
import re
import stat
import zlib
from collections.abc import Callable
from contextlib import suppress
from functools import lru_cache
from pathlib import Path
from typing import Any, BinaryIO

import msgspec

from debugtool.errors import DbgrunError
from debugtool.lazy_regex import lazy_regex
from debugtool.limits import OUT_FOLDER, RUNS_VARIABLE
from debugtool.model import FORMAT, Frame, Frames, Run
from debugtool.model.entries import entry_for
from debugtool.model.migrations import migrate

DEFAULT_ROOT = Path(OUT_FOLDER)
RUN_FILE = "run.json"
MARKDOWN_FILE = "report.md"
# The redacted entry, from which other users list the run.
ENTRY_FILE = "entry.json"
FILES = (RUN_FILE, MARKDOWN_FILE, ENTRY_FILE)
_GZIP = b"\x1f\x8b"
_PACKINGS = {b"\x28\xb5\x2f\xfd": "zstd", b"\x04\x22\x4d\x18": "lz4", b"\xfd7zXZ\0": "xz", _GZIP: "gzip"}

MOST_BYTES = 256 << 20
# A value can take two bytes in the file and a hundred in memory. These are counted before any is built.
MOST_COMMAS = 16_000_000
MOST_BRACKETS = 4_000_000
MOST_PROCESSES = 200_000
MOST_FRAMES_IN_STACK = 10_000
# A small stored run can name one long stack a million times.
MOST_SPELLED_OUT = 4 << 30
_LONGEST_COMMON_STACK = 1 << 16
_STACK_DECODER = msgspec.json.Decoder(list[Frame])

_OPENING_FENCE = lazy_regex(r'^[ \t]{0,8}(```|~~~)[^\n]{0,40}\n(?=\s{0,80}\{\s{0,80}"format")', re.MULTILINE)
_WHAT_IT_READS = "dbgrun reads a run folder, its run.json, the output of `dbgrun report --format json`, or a core file."


class _Envelope(msgspec.Struct):
    format: int | None = None
    stacks: list[msgspec.Raw] | None = None
    run: msgspec.Raw = msgspec.Raw(b"null")


class _Kind(msgspec.Struct):
    kind: str


class Heading(msgspec.Struct):
    """The few fields of a stored run that say whose it is."""

    verdict: _Kind
    job_id: str | None = None

    @property
    def is_finding(self) -> bool:
        return self.verdict.kind != "ok"


class _Headed(msgspec.Struct):
    run: Heading


def default_root() -> Path:
    """Returns the folder under which runs get their own, unless `--runs-dir` names another."""
    return Path(os.environ.get(RUNS_VARIABLE) or DEFAULT_ROOT)


def remove_if_empty(folder: Path) -> None:
    """Also removes ./dbgrun-out if nothing else is in it, but never a folder of runs that someone has named."""
    with suppress(OSError):
        folder.rmdir()
        if folder.parent == DEFAULT_ROOT:
            DEFAULT_ROOT.rmdir()


def heading(folder: Path) -> Heading | None:
    """Returns the heading of the folder's stored run, or None where it has none."""
    unreadable = (OSError, DbgrunError, ValueError, RecursionError, msgspec.DecodeError)
    with suppress(*unreadable), open_regular(folder / RUN_FILE) as file:
        return msgspec.json.decode(file.read(MOST_BYTES), type=_Headed).run
    return None


def encode_report(run: Run) -> bytes:
    return msgspec.json.encode(run, enc_hook=list)


def encode_stored(run: Run, *, with_entry: bool = False) -> bytes:
    numbers: dict[Frames, int] = {}
    body = msgspec.json.encode(run, enc_hook=lambda frames: numbers.setdefault(frames, len(numbers)))
    head = {"format": FORMAT, "entry": entry_for(run)} if with_entry else {"format": FORMAT}
    return msgspec.json.encode({**head, "stacks": list(map(list, numbers)), "run": msgspec.Raw(body)})


def write_private(path: Path, data: bytes) -> None:
    """Replace `path` in one step with a file that only its owner can read."""
    _write(path, data, 0o600)


def write_shared(path: Path, data: bytes) -> None:
    """Replace `path` in one step with a file whose mode follows the umask. Only redacted data belongs in one."""
    _write(path, data, 0o666)


def _write(path: Path, data: bytes, mode: int) -> None:
    draft = path.with_name(f".{path.name}.{os.urandom(6).hex()}")
    descriptor = os.open(draft, os.O_WRONLY | os.O_CREAT | os.O_EXCL, mode)
    try:
        with open(descriptor, "wb") as file:
            file.write(data)
        os.replace(draft, path)
    except BaseException:
        os.unlink(draft)
        raise


def save(run: Run, folder: Path, name: str = RUN_FILE) -> None:
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    write_private(folder / name, encode_stored(run, with_entry=True))


def latest(root: Path | None = None) -> Path:
    """Returns the folder that was last written to.

    Names do not tell: a long job's folder may be older than its report.
    """
    root, written = root or default_root(), []
    for file in root.glob("*/*.json"):
        with suppress(OSError):
            # In a team's folder, the latest run that is one's own.
            if (file.name == RUN_FILE or file.name.startswith("part.")) and os.access(file, os.R_OK):
                written.append((file.stat().st_mtime_ns, file.parent))
    if not written:
        here = Path(os.readlink("/proc/self/cwd"))  # unlike getcwd, this names a deleted folder too
        raise DbgrunError(
            f"there is no stored run under {here / root}.\n"
            "Name a run folder or file, or change to the folder that the job was started in."
        )
    return max(written)[1]


def open_regular(path: str | Path) -> BinaryIO:
    """Returns the file, opened if it is a regular one.

    Opening a pipe would wait, and opening a device can act on it.
    """
    try:
        status = os.stat(path)
        if stat.S_ISREG(status.st_mode):
            # With a size given, Python does not ask whether the file is a terminal.
            return open(path, "rb", buffering=io.DEFAULT_BUFFER_SIZE)
    except OSError as error:
        raise DbgrunError(f"cannot read {path}: {error.strerror}") from error
    raise DbgrunError(
        f"cannot read {path}: it is not a regular file ({stat.filemode(status.st_mode)}). "
        "To read a pipe, give `-` and send it to standard input."
    )


def packing_of(file: BinaryIO) -> str | None:
    """Returns the name of the program that compressed the file, if any did."""
    head = os.pread(file.fileno(), 6, 0)
    return next((name for magic, name in _PACKINGS.items() if head.startswith(magic)), None)


def load(path: Path) -> Run:
    """Returns the run in a run folder, a stored run's file or a JSON report."""
    return load_file(path / RUN_FILE if os.path.isdir(path) else path)


def load_file(path: str | Path) -> Run:
    """Returns the run in a stored run's file or a JSON report."""
    with open_regular(path) as file:
        return read(file, str(path))


def read(file: BinaryIO, name: str) -> Run:
    try:
        _check_size(size := os.fstat(file.fileno()).st_size)
        # `read` allocates as much as it is asked for, and a large job has thousands of small parts.
        if len(data := file.read(size + 1)) > size:
            data += file.read(MOST_BYTES - size)
        _check_size(len(data))
        if data.startswith(_GZIP):
            data = _gunzipped(data)
        return decode(data)
    except OSError as error:
        raise DbgrunError(f"cannot read {name}: {error.strerror}") from error
    except DbgrunError as error:
        raise DbgrunError(f"cannot read {name}: {error}") from error


def _gunzipped(data: bytes) -> bytes:
    try:
        unpacked = zlib.decompressobj(wbits=31).decompress(data, MOST_BYTES + 1)
    except zlib.error as error:
        raise DbgrunError(f"it is a damaged gzip file ({error}). Copy or download it again.") from error
    _check_size(len(unpacked))
    return unpacked


def _check_size(size: int) -> None:
    if size > MOST_BYTES:
        raise DbgrunError(
            f"it has {size:,} bytes or more, and the limit is {MOST_BYTES >> 20} MiB. "
            "For a large job, use the run folder's run.json, which is far smaller than the JSON report."
        )


def _check_count(count: int, limit: int, what: str) -> None:
    if count > limit:
        raise DbgrunError(f"it has {count:,} {what}, and the limit is {limit:,}. Capture fewer ranks, with --rank.")


def decode(data: bytes) -> Run:
    if len(data) > min(MOST_COMMAS, MOST_BRACKETS):
        _check_count(data.count(b","), MOST_COMMAS, "comma-separated values")
        _check_count(data.count(b"[") + data.count(b"{"), MOST_BRACKETS, "lists and objects, nested or in a row")
    try:
        run = _decode_as_stored(data) or _decode_document(_parse(data))
    except msgspec.ValidationError as error:
        raise DbgrunError(f"it is not a valid run: {str(error)[:300]}. Ask for the file as dbgrun wrote it.") from error
    _check_count(len(run.processes), MOST_PROCESSES, "processes")
    return migrate(run)


def _decode_as_stored(data: bytes) -> Run | None:
    """Returns the run in a file that is just as this release stores it, in half the passes. None for any other."""
    with suppress(msgspec.DecodeError, UnicodeDecodeError, RecursionError):
        envelope = msgspec.json.decode(data, type=_Envelope)
        if envelope.format == FORMAT and envelope.stacks is not None:
            return msgspec.json.decode(envelope.run, type=Run, dec_hook=_numbered_stacks(envelope.stacks))
    return None


def _parse(data: bytes) -> msgspec.Raw:
    """Returns the JSON with only its syntax checked, so that a broken file is not mistaken for a wrong field."""
    try:
        encoding = json.detect_encoding(data)
        decoded = data.decode(encoding)
        # One wide character makes the text four times the file's size, so it is dropped where the bytes will do.
        text: str | bytes = _fenced_json(decoded) or (data if encoding == "utf-8" else decoded)
        del decoded
        if not text or text.isspace():
            raise DbgrunError("it is empty. Copy or download it again.")
        return msgspec.json.decode(text, type=msgspec.Raw)
    except RecursionError:
        raise DbgrunError(f"it is nested too deeply: a run needs fewer than 20 levels. {_WHAT_IT_READS}") from None
    except (UnicodeDecodeError, msgspec.DecodeError) as error:
        if "truncated" in str(error) or "end of data" in str(error):
            raise DbgrunError(f"it is truncated after {len(data):,} bytes. Copy or download it again.") from error
        if isinstance(error, UnicodeDecodeError):
            cause = f"byte {error.start:,} is not UTF-8 or UTF-16 text. Unpack the file, or save it as UTF-8"
        else:
            cause = f"{error}. Remove any text around or inside the JSON"
        raise DbgrunError(f"{cause}.\n{_WHAT_IT_READS}") from error


def _fenced_json(text: str) -> str | None:
    """Returns the report in a Markdown code fence, as when it was pasted into an issue. None if it is not in one."""
    opening = None if re.match(r"\s*\{", text) else _OPENING_FENCE.search(text)
    if opening is None:
        return None
    closing = re.compile(rf"^[ \t]{{0,8}}{opening[1]}", re.MULTILINE).search(text, opening.end())
    return text[opening.end() : closing.start() if closing else None]


def _decode_document(document: msgspec.Raw) -> Run:
    _check_format(document)
    envelope = msgspec.json.decode(document, type=_Envelope)
    if envelope.stacks is None:
        return msgspec.json.decode(document, type=Run, dec_hook=_spelled_stacks())
    return msgspec.json.decode(envelope.run, type=Run, dec_hook=_numbered_stacks(envelope.stacks))


class _Version(msgspec.Struct):
    format: int


class _Brief(msgspec.Struct):
    brief: int


def _check_format(document: msgspec.Raw) -> None:
    """Before anything else, since a newer format may have changed all the rest."""
    try:
        version = msgspec.json.decode(document, type=_Version).format
    except msgspec.ValidationError as error:
        with suppress(msgspec.ValidationError):
            msgspec.json.decode(document, type=_Brief)
            raise DbgrunError("it is a brief report, which has too little. Ask for `--format json`.") from error
        raise DbgrunError(f"it is JSON, but not from dbgrun: {error}.\n{_WHAT_IT_READS}") from error
    if not 1 <= version <= FORMAT:
        fix = "It is from a newer dbgrun: `pip install --upgrade dbgrun`." if version > FORMAT else _WHAT_IT_READS
        raise DbgrunError(f"it has format {version!s:.20}, and this dbgrun reads formats up to {FORMAT}. {fix}")


def _stack(read: Callable[[], list[Frame]]) -> Frames:
    try:
        frames = read()
    except msgspec.ValidationError as error:
        # msgspec adds the place of the stack to any other kind of error.
        raise ValueError(str(error).replace(" - at `$", " in frame `")) from error
    if len(frames) > MOST_FRAMES_IN_STACK:
        raise ValueError(f"a stack has {len(frames):,} frames, and the limit is {MOST_FRAMES_IN_STACK:,}")
    return Frames(frames)


def _decode_stack(text: bytes) -> Frames:
    return _stack(lambda: _STACK_DECODER.decode(text))


# The thousands of parts of one job have nearly all their stacks in common.
_decode_common_stack = lru_cache(maxsize=512)(_decode_stack)


def _spelled_stacks() -> Callable[[type, Any], Frames]:
    seen: dict[Frames, Frames] = {}

    def stack(_: type, value: Any) -> Frames:
        frames = _stack(lambda: msgspec.convert(value, list[Frame]))
        return seen.setdefault(frames, frames)

    return stack


def _numbered_stacks(table: list[msgspec.Raw]) -> Callable[[type, Any], Frames]:
    stacks: dict[int, Frames] = {}
    spelled_out = 0

    def stack(_: type, number: Any) -> Frames:
        nonlocal spelled_out
        if type(number) is not int or not 0 <= number < len(table):
            raise ValueError(f"{number!r:.40} is not the number of one of its {len(table):,} stacks")
        spelled_out += len(table[number])
        _check_count(spelled_out, MOST_SPELLED_OUT, "or more bytes of stacks once they are spelled out")
        if number not in stacks:
            text = bytes(table[number])
            stacks[number] = (_decode_common_stack if len(text) <= _LONGEST_COMMON_STACK else _decode_stack)(text)
        return stacks[number]

    return stack
