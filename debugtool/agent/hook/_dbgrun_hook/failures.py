"""The ways in which a Python process says that it has failed."""

from __future__ import annotations

import atexit
import builtins
import os
import sys
from time import CLOCK_MONOTONIC, clock_gettime

from . import link, tracebacks

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any, Callable

_last_reported = 0
_offers_pdb = "DBGRUN_POST_MORTEM" in os.environ


def report(event: str, error: BaseException | None, exiting: Any = None, **facts: object) -> None:
    """`exiting` is the frame that has called `sys.exit`."""
    global _last_reported
    try:
        facts["clock"] = clock_gettime(CLOCK_MONOTONIC)  # libraries that freeze time leave this one alone
        if event == "exception":
            _last_reported = id(error)
        if "bdb" in sys.modules:
            from . import debuggers

            facts["debugger"] = debuggers.facts_of_end(error, exiting)
        link.tell(event, tid=link.own_tid(), exceptions=tracebacks.chain(error), **facts)
        if _offers_pdb and error is not None and error.__traceback__ and event != "thread_exception":
            from . import pdb_shell

            pdb_shell.post_mortem(error)
    except Exception as problem:
        # Otherwise it is out of memory or of stack, which may be the very failure.
        if tracebacks.is_interruption(problem):
            raise


class Observed:
    """Wraps a function, and lets `observe` see each call first.

    It is an object so that, like the built-in that it replaces, it does not become a method in a class body.
    """

    def __init__(self, module: Any, name: str, observe: Callable[..., None]) -> None:
        self.__wrapped__, self._name, self._observe = getattr(module, name), name, observe
        self.__doc__, self.__module__ = self.__wrapped__.__doc__, module.__name__

    def __call__(*arguments: Any, **keywords: Any) -> Any:
        self, rest = arguments[0], arguments[1:]
        interruptions = []
        try:
            self._observe(sys._getframe().f_back, *rest, **keywords)
        except BaseException as error:
            # Wrong arguments are the real function's to refuse.
            try:
                if tracebacks.is_interruption(error):
                    interruptions.append(error)
            except Exception:
                pass  # out of memory or of stack
        try:
            # Without the wait for dbgrun, the call would have been made before the signal came.
            try:
                return self.__wrapped__(*rest, **keywords)
            finally:
                if interruptions:
                    raise interruptions.pop()
        except BaseException as error:
            while error.__traceback__ and error.__traceback__.tb_frame.f_code.co_filename.startswith("<dbgrun"):
                error.__traceback__ = error.__traceback__.tb_next
            raise

    def __getattr__(self, name: str) -> Any:
        return getattr(object.__getattribute__(self, "__wrapped__"), name)

    def __repr__(self) -> str:
        return repr(self.__wrapped__)

    def __reduce__(self) -> str:
        return self._name


def observe(module: Any, name: str, observer: Callable[..., None]) -> None:
    """`observer` gets the caller's frame, and then the call's arguments."""
    observed = Observed(module, name, observer)
    # Libraries compare an excepthook with its double-underscore twin, to learn whether somebody has replaced it.
    if getattr(module, f"__{name}__", None) is observed.__wrapped__:
        setattr(module, f"__{name}__", observed)
    setattr(module, name, observed)


def _is_interactive() -> bool:
    return hasattr(sys, "ps1") or bool(sys.flags.inspect)


def _program_runs_on(frame: Any) -> bool:
    """Returns whether the program goes on after this frame has called the excepthook.

    Native code prints an exception with PyErr_Print and carries on, as numpy's import_array does.
    """
    while frame and frame.f_back:
        frame = frame.f_back
    return bool(frame) and frame.f_code.co_name in ("<module>", "_run_module_as_main", "_bootstrap")


def _on_uncaught(caller: Any, kind: object, error: BaseException, traceback: object) -> None:
    global _last_reported
    if _program_runs_on(caller) and getattr(sys, "last_value", None) is error:
        _last_reported = id(error)
    # Programs also call sys.excepthook themselves, just to print. The interpreter sets last_value first.
    if getattr(sys, "last_value", None) is error and id(error) != _last_reported and not _is_interactive():
        try:
            report("exception", error)
        except BaseException:
            # Without the wait for dbgrun, the program would have ended before the signal came.
            if caller is not None:
                raise


def _on_exit(caller: Any, code: object = None) -> None:
    """The exception being handled is the reason for the exit: `mp.spawn` and most test harnesses end this way."""
    if code is not None and (not isinstance(code, int) or code != 0) and link.own_tid() == link.own_pid():
        _report_exit(caller, code, final=False)


def _on_immediate_exit(caller: Any, status: int) -> None:
    if status or (not link.keeps_quiet() and link.has_spoken()):
        _report_exit(caller, status, final=True)


def _report_exit(caller: Any, code: object, final: bool) -> None:
    status = int(code) & 0xFF if isinstance(code, int) else 1
    error = sys.exc_info()[1] if status else None
    while isinstance(error, SystemExit):
        error = error.__context__
    # argparse prints its reason itself, and exits with a number.
    is_usage_error = caller is not None and caller.f_globals.get("__name__") == "argparse"
    reason = caller.f_locals.get("message") if is_usage_error else code
    text = reason if isinstance(reason, str) else None
    frames = tracebacks.stack(caller) if status else []
    report("exit", error, caller, status=status, final=final, text=text, frames=frames)


def _at_exit() -> None:
    """Covers an excepthook that replaced ours without calling it, as rich's does."""
    try:
        error = getattr(sys, "last_value", None)
        if isinstance(error, BaseException) and id(error) != _last_reported and not _is_interactive():
            # pytest sets last_value too, for an exception that it caught.
            report("exception", error, handled=bool(error.__traceback__ and error.__traceback__.tb_frame.f_back))
        link.tell_of_finish()
    except BaseException:
        pass  # Python would only print it


def watch() -> None:
    observe(sys, "excepthook", _on_uncaught)
    for module, name in ((sys, "exit"), (builtins, "exit"), (builtins, "quit")):
        if hasattr(module, name):
            observe(module, name, _on_exit)
    observe(os, "_exit", _on_immediate_exit)
    atexit.register(_at_exit)


def watch_threads(threading: Any) -> None:
    def on_uncaught(caller: Any, details: Any) -> None:
        if details.exc_type is not SystemExit:
            report("thread_exception", details.exc_value)

    observe(threading, "excepthook", on_uncaught)
