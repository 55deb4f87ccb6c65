"""Telling a thread that only reports, as a heartbeat or a monitor does, from one that works."""

import ast
import builtins
from collections.abc import Callable
from functools import lru_cache

from debugtool.knowledge.loops import CLOCKS, loop_at, parse
from debugtool.lazy_regex import lazy_regex
from debugtool.observe.capture.hints.handovers import HANDOVERS
from debugtool.observe.capture.hints.syntax import Function, name_of, nodes_in, scope_at, with_callees

_REPORTS = frozenset({
    *("print", "debug", "info", "warning", "error", "exception", "log", "write", "flush", "touch", "write_text"),
    *("close", "add_scalar", "sendto", "is_set", "wait", "sleep"),
    *("format", "join", "encode", "isoformat", "memory_info"),
})  # fmt: skip
_FILE_CALLS = lazy_regex("open|write|touch|save|dump|copy|move|rename|replace|link|mk|make|remove|system|run")


def only_reports(source: str, line: int, is_library: Callable[[str], bool]) -> bool:
    """Returns whether a thread's first function does nothing but sleep, measure and write, in a loop with no end."""
    loop, scope = loop_at(source, line), scope_at(source, line)
    if loop is None or loop.kind == "bounded" or isinstance(scope, ast.Module):
        return False
    tree, nodes = parse(source), with_callees(source, scope)
    known = {*dir(builtins), *_REPORTS, *CLOCKS, *(node.name for node in ast.walk(tree) if isinstance(node, Function))}
    libraries = {
        (alias.asname or alias.name).partition(".")[0]
        for node in ast.walk(tree)
        if isinstance(node, ast.Import | ast.ImportFrom) and not getattr(node, "level", 0)
        for alias in node.names
        if is_library(getattr(node, "module", None) or alias.name)
    }
    calls = [node for node in nodes if isinstance(node, ast.Call)]
    # What it does at every round has not ended anybody's wait so far. What it does only at some round still could.
    sometimes = [node for branch in nodes if isinstance(branch, ast.If) for node in nodes_in(branch)]
    sometimes += (node for node in nodes_in(scope) if getattr(node, "lineno", 0) > loop.last)
    return (
        any(name_of(call) in ("sleep", "wait") for call in calls)
        and not any(isinstance(node, ast.Break | ast.Return | ast.Raise | ast.Yield) for node in nodes_in(scope))
        and all(_is_harmless(call, known, libraries) for call in calls)
        and all(
            name_of(node) in _REPORTS - {"touch", "write", "write_text"}
            for node in sometimes
            if isinstance(node, ast.Call)
        )
        and not any(_changes_state(node) for node in nodes)
    )


@lru_cache(maxsize=256)
def writes_files(source: str, line: int) -> bool:
    """Returns whether the function around this line may leave something on the disk."""
    calls = (node for node in with_callees(source, scope_at(source, line)) if isinstance(node, ast.Call))
    return any(_FILE_CALLS.search(name_of(call)) for call in calls)


def _is_harmless(call: ast.Call, known: set[str], libraries: set[str]) -> bool:
    root: ast.AST = call
    while isinstance(root, ast.Call | ast.Attribute):
        root = root.func if isinstance(root, ast.Call) else root.value
    hands_over = name_of(call) in HANDOVERS - _REPORTS and not (call.args and name_of(call) == "get")
    return not hands_over and (name_of(call) in known or name_of(root) in libraries)


def _changes_state(node: ast.AST) -> bool:
    if isinstance(node, ast.Assign):
        return name_of(node.value) not in CLOCKS and not all(isinstance(target, ast.Name) for target in node.targets)
    if isinstance(node, ast.AugAssign):
        return not isinstance(node.target, ast.Name)
    return isinstance(node, ast.Global | ast.Nonlocal)
