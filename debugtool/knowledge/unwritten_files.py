"""The errors that come of one file being used by several processes, or being only partly written."""

import re

from debugtool.lazy_regex import lazy_regex
from debugtool.model import Process, PythonException

_UNREADABLE = lazy_regex(
    r"(?:EOFError|UnpicklingError|JSONDecodeError|BadZipFile|SafetensorError): |PytorchStreamReader failed"
)
_UNWRITTEN = lazy_regex(f"FileNotFoundError: |{_UNREADABLE.pattern}")
# torch's reader seeks to before the start of an archive that is cut short within its first 64 KiB.
_BAD_SEEK = "OSError: [Errno 22] Invalid argument"
_EXISTS = lazy_regex(r"FileExistsError: \[Errno 17\] File exists: '([^'\n]+)'$", re.MULTILINE)


def unwritten_file_error(process: Process) -> PythonException | None:
    """Returns the error that the process failed of, if a missing or partly written file would raise it."""
    errors = process.failure.exceptions if process.failure else []
    return next((each for each in errors if _UNWRITTEN.search(f"{each.type}: {each.message}")), None)


def may_be_of_damaged_file(text: str) -> bool:
    """Returns whether a reader raises this error, given with its type, for a file that is not what it should be."""
    return text == _BAD_SEEK or bool(_UNREADABLE.search(text))


def existing_path(text: str) -> str | None:
    """Returns the path that an error, given with its type, says exists already."""
    match = _EXISTS.search(text)
    return match[1] if match else None
