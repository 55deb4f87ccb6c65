"""Whether one failure can be said to have come before another."""

import math

from debugtool.model import Process, Run


def too_close_to_order(run: Run, first: Process, later: list[Process]) -> list[Process]:
    """Those of `later` that may have failed before `first`, given how far their hosts' clocks may be apart."""
    errors = {host.name: host.clock_error for host in run.hosts if host.clock_error is not None}
    return [
        process
        for process in later
        if process.host != first.host
        and process.failure
        and first.failure
        and abs(process.failure.time - first.failure.time)
        <= errors.get(first.host, math.inf) + errors.get(process.host, math.inf)
    ]
