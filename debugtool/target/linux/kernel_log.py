"""The kernel's log, where this user may read it. Its format is in Documentation/ABI/testing/dev-kmsg."""

import os
import re
import time
from contextlib import suppress

from debugtool.lazy_regex import lazy_regex

DEVICE = "/dev/kmsg"
_RECORD = lazy_regex(rb"^(\d+),\d+,(\d+),[^;\n]*;(.*)", re.MULTILINE)
# Higher priorities have the facility of a program, and any program that may write to the device can make those up.
_KERNEL_PRIORITIES = 8
_MOST_RECORDS = 1 << 18


def lines_within(seconds: float) -> list[tuple[float, str]] | None:
    """Returns the age and the text of each line that is no older than that. None if the log is closed to this user."""
    try:
        descriptor = os.open(DEVICE, os.O_RDONLY | os.O_NONBLOCK)
    except OSError:
        return None
    chunks = []
    with suppress(OSError), open(descriptor, "rb", buffering=0) as log:
        for _ in range(_MOST_RECORDS):
            with suppress(BrokenPipeError):  # the kernel has overwritten the next record
                if not (chunk := log.read(8192)):
                    break
                chunks.append(chunk)
    # Like the log's clock, this one is not steered by NTP.
    now = time.clock_gettime(time.CLOCK_MONOTONIC_RAW)
    return [
        (max(age, 0.0), text.decode(errors="replace"))
        for priority, microseconds, text in _RECORD.findall(b"".join(chunks))
        if int(priority) < _KERNEL_PRIORITIES and (age := now - int(microseconds) / 1e6) <= seconds
    ]
