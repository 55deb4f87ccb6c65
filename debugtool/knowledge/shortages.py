"""What the text of an error suggests has run out, or has been shared. It only chooses which observations to look at."""

import re
from functools import lru_cache
from typing import Literal

from debugtool.lazy_regex import lazy_regex

# `write`: a write has failed, and the library has dropped the reason. `select`: a descriptor is too high for select().
Suspect = Literal[
    "descriptors", "select", "tasks", "memory", "space", "write", "file_size", "lock", "garbled_file", "garbled_stream",
    "disconnect",
]  # fmt: skip

_TEXTS: dict[Suspect, str] = {
    "descriptors": r"too many open files(?! in system)|errno\W+24\b|os error 24\b|EMFILE|received 0 items of ancdata",
    "select": r"filedescriptor out of range in select|FD_SETSIZE|buffer overflow detected|bit out of range 0",
    "tasks": (
        r"resource temporarily unavailable|EAGAIN|pthread_create|fork\b.{0,20}fail|(cannot|can't|unable to) fork"
        r"|(can't|cannot|could not|couldn't|unable to|failed to) (start|create|spawn|launch)\b.{0,30}thread"
        r"|thread (creation|constructor) failed|ThreadPoolBuildError|OMP: Error #34"
    ),
    "memory": (
        r"MemoryError|bad_alloc|bad allocation|(cannot|can't|unable to|failed to|could not) allocate|ENOMEM"
        r"|out of memory|not enough memory|insufficient memory|(memory )?allocation.{0,30}fail|[mc]alloc\b.{0,30}fail"
        r"|failed to map segment|mmap\b.{0,30}fail|unable to mmap|cannot map zero-fill"
    ),
    "space": r"no space left|errno\W+28\b|os error 28\b|ENOSPC|disk (is )?full|(out of|insufficient) shared memory",
    "write": (
        r"failed writing|write failed|(failed|unable) to (write|flush|extend|truncate)|error (while )?writing"
        r"|unexpected pos \d|requested and \d+ written|disk I/O error|iostream error|short write|write error"
    ),
    "file_size": r"file too large|errno\W+27\b|EFBIG",
    "lock": (
        r"\block(ed|ing|file)?\b|filelock|portalocker|AlreadyLocked|LockException|SQLITE_BUSY|BlockingIOError"
        r"|already accessed by another"
    ),
    "garbled_file": (
        r"BadZipFile|BadGzipFile|zlib\.error|LZMAError|tarfile\.\w+Error|UnpicklingError|JSONDecodeError|struct\.error"
        r"|UnicodeDecodeError|DecodeError|EOFError|UnidentifiedImageError|\bCRC\b|checksum|bad (magic|object header)"
        r"|magic string|truncated|corrupt|malformed|invalid (load key|literal for|data stream)|could not convert string"
        r"|values to unpack|unexpected end of|wrong B-tree|(can't|unable to) (synchronously )?read|cannot reshape array"
        r"|broken data stream|PytorchStreamReader|failed to read|EOF: reading|buffer size must be|ParserError"
    ),
    "garbled_stream": (
        r"bad.record.mac|decryption.failed|wrong.version.number|record.layer.failure|out of sync|packet sequence"
        r"|lost synchronization|protocol ?error|InvalidResponse|BadStatusLine|IncompleteRead|UnexpectedFrame"
        r"|closed (the connection )?unexpectedly|SSL SYSCALL|no results to fetch|PGRES_TUPLES_OK|ResponseNotReady"
        r"|lost connection to|server has gone away|malformed packet|unexpected (response|message|reply)"
        r"|message (type 0x|contents do not agree)|insufficient data in|got response id|garbage packet"
        r"|UnpicklingError|JSONDecodeError|struct\.error|UnicodeDecodeError|invalid literal for"
    ),
    "disconnect": r"SSLEOFError|SSLZeroReturnError|BrokenPipeError|ConnectionResetError",
}
_PATTERNS = {suspect: lazy_regex(text, re.IGNORECASE) for suspect, text in _TEXTS.items()}
# These limits are reported with the same error number, or in the same words, as the ones above.
_LOOKALIKES: dict[Suspect, str] = {
    "space": r"inotify",
    "descriptors": r"inotify",
    "memory": r"CUDA|\bHIP\b|\b[GN]PU\b|shared memory|static TLS",
}

# What a reader of some format raises, and the endings of the files that it reads.
_FORMATS = (
    (r"BadZipFile|PytorchStreamReader", r"zip|npz|pth?|ckpt|whl|jar|egg|[a-z]{3}x|epub|keras|cbz"),
    (r"tarfile\.", r"tar|t?gz|bz2|xz"),
    (r"BadGzipFile", r"t?gz"),
    (r"B-tree|object header|synchronously", r"h5\w*|hdf5?|he5|nc4?|mat"),
    (r"database disk image", r"db|sqlite3?"),
)
_UNITS = {"": 0, "K": 10, "M": 20, "G": 30, "T": 40, "P": 50, "E": 60}
_REQUEST = lazy_regex(r"(?i:allocat(?:e|ing|ion of)|alloc of size|mmap) ([\d.]+) ?(?:([KMGTPE])i?B\b|bytes|(?=failed))")
_PORT = lazy_regex(r"""(?:\bport:? |', |(?:\]|\*|\d\.\d+|localhost):)(\d{2,5})(?![\w:]|\.\d)""")
_QUOTED = lazy_regex(r"""["'<`]([^"'<>`\n]{1,1024})["'>`]|(?<![\w"'<`/])(/[^\s"',:;)]+)""")
_TRACEBACK_LINE = lazy_regex(r'^  File ".*\n(?:    .*\n)*', re.MULTILINE)


@lru_cache(maxsize=256)
def suspects_in(text: str) -> frozenset[Suspect]:
    """Returns all that this text could be about."""
    text = _TRACEBACK_LINE.sub("", text)
    found = (suspect for suspect, pattern in _PATTERNS.items() if pattern.search(text))
    return frozenset(each for each in found if not (each in _LOOKALIKES and re.search(_LOOKALIKES[each], text)))


def paths_in(text: str) -> list[str]:
    """Returns the parts of an error that may be paths: whatever it quotes, and words that begin with a slash."""
    return list(dict.fromkeys(quoted or bare for quoted, bare in _QUOTED.findall(_TRACEBACK_LINE.sub("", text))))


def port_in_use(text: str) -> int | None:
    """Returns the port that an error says is taken, as torch, asyncio, gRPC and ZeroMQ write it."""
    lines = (line for line in text.splitlines() if "address already in use" in line.lower())
    return next((int(match[1]) for line in lines if (match := _PORT.search(line))), None)


def requested_bytes(text: str) -> int | None:
    """Returns the size of the allocation that has failed, as numpy, torch, Arrow, XLA and Rust give it."""
    match = _REQUEST.search(text)
    try:
        return int(float(match[1]) * 2 ** _UNITS[match[2] or ""]) if match else None
    except (ValueError, OverflowError):
        return None


def could_be_read_from(text: str, path: str) -> bool:
    """Returns False if the error is about one file format, and the file's name says that it has another."""
    _, dot, ending = path.rpartition("/")[2].rpartition(".")
    endings = [endings for error, endings in _FORMATS if re.search(error, text)]
    return not (dot and endings) or any(re.fullmatch(each, ending.lower()) for each in endings)
