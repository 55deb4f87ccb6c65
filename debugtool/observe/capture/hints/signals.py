"""Whether a wait is one that a signal from another process is meant to end, going by the user's handlers."""

import ast
from collections.abc import Iterable
from functools import lru_cache

from debugtool.knowledge.loops import functions_in, lasting_stores, loop_at, parse
from debugtool.lazy_regex import lazy_regex
from debugtool.observe.capture.hints.handovers import HANDOVERS
from debugtool.observe.capture.hints.syntax import name_of, with_callees

# The signals by which one program tells another to go on. SIGTERM and SIGINT are left out, since they end a job.
_MESSAGE = lazy_regex(r"\bSIG(USR[12]|HUP|CONT|IO|RTMIN)\b|\b(signal|sigwait\w*)\([\[{(]?(10|12|1|18|29|34)\b")


def awaits_signal(source: str, line: int, syscall: str | None, sources: Iterable[str]) -> bool:
    """Returns whether the wait on this line is for such a signal, or for what its handler in one of `sources` sets.

    Any other handler, such as one that saves a checkpoint, does not count. Otherwise it would hide every hang.
    """
    if syscall == "sigtimedwait":
        return bool(_MESSAGE.search(source))
    if not (handlers := [names for each in sources for names in _set_by_handlers(each)]):
        return False
    if syscall in ("pause", "sigsuspend"):
        return True
    loop = loop_at(source, line)
    lines = range(loop.first, loop.last + 1) if loop and loop.kind in ("sleeping", "polling") else (line,)
    awaited = {name_of(node) for node in ast.walk(parse(source)) if getattr(node, "lineno", 0) in lines}
    return any(awaited & names for names in handlers)


@lru_cache(maxsize=64)
def _set_by_handlers(source: str) -> list[set[str]]:
    """Returns, for each handler that the source installs, the names of the flags, events and queues that it sets."""
    nodes = ast.walk(parse(source)) if _MESSAGE.search(source) else ()
    calls = (node for node in nodes if isinstance(node, ast.Call) and name_of(node) == "signal" and len(node.args) == 2)
    # A variable can stand for any of the signals that the source names.
    return [
        _set_by(call.args[1], source)
        for call in calls
        if (_MESSAGE.search(number := ast.unparse(call.args[0])) or "SIG" not in number)
        and not name_of(call.args[1]).startswith("SIG_")
    ]


def _set_by(handler: ast.expr, source: str) -> set[str]:
    functions = functions_in(source)
    nodes = [node for scope in (handler, *functions.get(name_of(handler), ())) for node in with_callees(source, scope)]
    called = {name_of(handler), *(name_of(node) for node in nodes if isinstance(node, ast.Call))}
    stores = (target for name in called for each in functions.get(name, ()) for target in lasting_stores(each))
    served = (node.value for node in nodes if isinstance(node, ast.Attribute) and node.attr in (*HANDOVERS, "append"))
    return set(map(name_of, (*stores, *served))) - {"", "self"}
