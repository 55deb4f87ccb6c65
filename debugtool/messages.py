"""dbgrun's own words, which go to standard error."""

import re
import sys
from contextlib import suppress

_CONTROLS = re.compile(r"[\x00-\x09\x0b-\x1f\x7f-\x9f]")


def inert(text: str) -> str:
    """Text that quotes the job cannot be allowed to steer the terminal."""
    return _CONTROLS.sub(lambda match: ascii(match[0])[1:-1], text)


def say(text: str) -> None:
    plain = inert(text).replace("\n", "\n        ")
    with suppress(OSError, ValueError):
        print(f"dbgrun: {plain}", file=sys.stderr, flush=True)
