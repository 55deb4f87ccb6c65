"""Whether the code around a call of `sys.exit` catches the SystemExit. Python has no hook that would tell."""

import ast
import re
from collections.abc import Callable, Iterable
from typing import Literal

from debugtool.knowledge.loops import parse
from debugtool.lazy_regex import lazy_regex
from debugtool.observe.capture.hints.syntax import name_of, nodes_in, scope_at, spans

ExitFate = Literal["ends_process", "caught", "unknown"]

_EXIT_CLASSES = ("SystemExit", "BaseException")
# Most files need not be parsed.
_MAY_CATCH = lazy_regex(r"SystemExit|BaseException|except\s*:")


def fate_of_exit(calls: Iterable[tuple[str, str, int, bool]], source_of: Callable[[str], str]) -> ExitFate:
    """Returns whether the SystemExit ends the process or is caught.

    `calls` is the stack that called `sys.exit`, innermost first: function, file and line.
    """
    fate: ExitFate = "ends_process"
    for function, file, line, _ in calls:
        if is_multiprocessing(file):
            break  # it turns the SystemExit into the child's status, and the calls further out are the parent's
        if file.startswith("<frozen ") or function.endswith(("<lambda>", "<genexpr>")):
            continue
        here = _fate_in(source_of(file), line)
        if here == "caught":
            return here
        fate = "unknown" if here == "unknown" else fate
    return fate


def is_multiprocessing(file: str) -> bool:
    """Returns whether the file is the part of `multiprocessing` that runs a child's function, and then exits with its
    status.
    """
    return bool(re.search(r"/multiprocessing/(process|spawn|popen_fork|forkserver)\.py$", file))


def _fate_in(source: str, line: int) -> ExitFate:
    if source and not _MAY_CATCH.search(source):
        return "ends_process"
    if not parse(source).body:
        return "unknown"
    fate: ExitFate = "ends_process"
    for node in nodes_in(scope_at(source, line)):
        if isinstance(node, ast.Try) and any(spans(statement, line) for statement in node.body):
            handler = next((each for each in node.handlers if not each.type or _names_exit(each.type)), None)
            if handler and not _may_pass_on(handler):
                return "caught"
            if handler and not (isinstance(handler.body[-1], ast.Raise) and handler.body[-1].exc is None):
                fate = "unknown"
        elif isinstance(node, ast.With) and any(spans(statement, line) for statement in node.body):
            # As in `suppress(SystemExit)` and `pytest.raises(SystemExit)`.
            if any(_names_exit(item.context_expr) for item in node.items):
                return "caught"
            fate = "unknown"  # the file may define a context manager that catches it
    return fate


def _names_exit(expression: ast.expr) -> bool:
    return any(name_of(node) in _EXIT_CLASSES for node in ast.walk(expression))


def _may_pass_on(handler: ast.ExceptHandler) -> bool:
    """Returns whether the handler raises, or keeps the exception or its status for a later exit."""
    kept = (node.value for node in nodes_in(handler) if isinstance(node, ast.Return | ast.Assign) and node.value)
    keeps_it = any(isinstance(node, ast.Name) and node.id == handler.name for each in kept for node in ast.walk(each))
    return keeps_it or any(isinstance(node, ast.Raise) for node in nodes_in(handler))
