"""A process's children: who kills them and, under multiprocessing, their rank and their exceptions.

There the rank is only an argument, and exceptions never reach sys.excepthook.
"""

from __future__ import annotations

import os
import sys

from . import failures, imports, link, tracebacks

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any, Callable

# SIGKILL, SIGTERM, and SIGABRT, with which gunicorn ends a worker that is overdue.
_ENDING_SIGNALS = (9, 15, 6)
_CALLERS_OF_KILL = 8
_RANK_PARAMETERS = ("rank", "global_rank", "local_rank")
_RANK_PARAMETER_OF = {("torch.multiprocessing.spawn", "_wrap"): "i"}
# Their children exit with special statuses to say that a test is skipped.
_HARNESSES = ("torch.testing._internal.",)


def _facts(process: Any) -> dict[str, object]:
    target = getattr(process, "_target", None)
    code = getattr(target, "__code__", None)
    if code is None:
        return {}
    names = code.co_varnames[: code.co_argcount][hasattr(target, "__self__") :]
    arguments = dict(zip(names, process._args), **process._kwargs)
    module = getattr(target, "__module__", None) or ""
    candidates = (_RANK_PARAMETER_OF.get((module, code.co_name), ""), *_RANK_PARAMETERS)
    ranks = [arguments[name] for name in candidates if type(arguments.get(name)) is int]
    return {"rank": ranks[0] if ranks else None, "harness": module.startswith(_HARNESSES)}


def _is_bootstrap(frame: Any) -> bool:
    return bool(frame.f_code.co_name == "_bootstrap" and frame.f_globals.get("__name__") == "multiprocessing.process")


def _watch_printing(traceback: Any) -> None:
    def on_print(caller: Any, *arguments: object, **keywords: object) -> None:
        if _is_bootstrap(caller):
            failures.report("exception", sys.exc_info()[1])
        elif caller.f_code.co_name == "_on_queue_feeder_error":
            # The queue drops the item that it could not send, and whoever waits for that item hangs.
            failures.report("thread_exception", sys.exc_info()[1])

    if not isinstance(traceback.print_exc, failures.Observed):
        failures.observe(traceback, "print_exc", on_print)


def _on_kill(caller: Any, target: int, number: int) -> None:
    if number in _ENDING_SIGNALS:
        frames = tracebacks.stack(caller, _CALLERS_OF_KILL)
        link.mention("kill", target=int(target), signal=int(number), frames=frames, tid=link.own_tid())


def watch_kills() -> None:
    """A child that the job kills on purpose has not failed, and only the sender knows who sent a SIGKILL."""
    failures.observe(os, "kill", _on_kill)
    failures.observe(os, "killpg", lambda caller, group, number: _on_kill(caller, -group, number))


def watch(util: Any, announce: Callable[..., None]) -> None:
    """Every child calls `_close_stdin` as it starts. Wrapping `run` instead would add a frame to its tracebacks."""

    def on_start(caller: Any) -> None:
        if _is_bootstrap(caller):
            process = caller.f_locals["self"]
            announce(multiprocessing=True, name=str(process.name), **_facts(process))
            imports.after_import("traceback", _watch_printing)

    failures.observe(util, "_close_stdin", on_start)
