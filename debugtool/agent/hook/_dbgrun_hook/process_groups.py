"""torch.distributed: the rank that the process really took, and its groups with their time-outs."""

from __future__ import annotations

import sys
from posix import getpid

from . import failures, flight_recorder, link

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

_served_pid = 0


def _timeout_in(caller: Any) -> float | None:
    timeout = caller.f_locals.get("timeout")
    return None if timeout is None else float(timeout.total_seconds())


def _master_in(caller: Any) -> str | None:
    """Returns the address in a `tcp://` init method. With `env://`, the environment has the address."""
    method = caller.f_locals.get("init_method")
    return (
        method[len("tcp://") :].partition("?")[0] if isinstance(method, str) and method.startswith("tcp://") else None
    )


def watch(c10d: Any) -> None:
    def on_default_group(caller: Any, group: Any) -> None:
        global _served_pid
        if group is None:
            link.mention("left_group")
            return
        if group.rank() < 0 or "fake" in str(c10d._world.pg_map.get(group, ("",))[0]):
            return
        link.tell("group", rank=int(group.rank()), size=int(group.size()), master=_master_in(caller))
        # Under gevent a new "thread" would be a greenlet, and its blocking read would stop the process.
        if _served_pid != getpid() and "gevent.monkey" not in sys.modules:
            _served_pid = getpid()
            flight_recorder.start_serving()
        link.mention("members", name=None, ranks=[], timeout=_timeout_in(caller))

    def on_naming_a_group(caller: Any, ranks: Any, use_hashed_name: bool) -> None:
        if ranks and c10d._world.default_pg.rank() in ranks:
            name = None if use_hashed_name else str(c10d._world.group_count)
            link.mention("members", name=name, ranks=[int(rank) for rank in ranks], timeout=_timeout_in(caller))

    failures.observe(c10d, "_update_default_pg", on_default_group)
    if hasattr(c10d, "_process_group_name"):
        failures.observe(c10d, "_process_group_name", on_naming_a_group)
    flight_recorder.turn_on()
