"""The recorder, a C library in each process of the job, as dbgrun sees it from outside. Its source is in `src`."""

import ctypes
import os
from functools import cache

from debugtool.lean.programs import which

LIBRARY = os.path.join(os.path.dirname(os.path.abspath(__file__)), "libdbgrun-recorder.so")
_SWITCH = "DBGRUN_NO_RECORDER"


@cache
def _library() -> ctypes.CDLL:
    return ctypes.CDLL(LIBRARY)


def why_unusable(program: str) -> str | None:
    """Why the recorder cannot be loaded into this program, if it cannot."""
    if os.environ.get(_SWITCH):
        return f"{_SWITCH} is set"
    if not os.path.exists(LIBRARY):
        return "dbgrun was installed without a C compiler"
    if " " in LIBRARY or ":" in LIBRARY:
        return f"LD_PRELOAD cannot name a path with a space or a colon, such as {LIBRARY}"
    try:
        can_preload = _library().dbgrun_can_preload
    except OSError as error:
        return f"it cannot be loaded: {error}"
    can_preload.restype = ctypes.c_bool
    if (path := which(program)) and not can_preload(os.fsencode(path)):
        return f"{path} cannot be read, or is built for a sanitizer, another libc or another processor"
    return None
