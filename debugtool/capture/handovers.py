"""Reading Python source for what Python's locks and queues do not record: who holds one, and who would feed one."""

import ast
import builtins
import operator
from collections.abc import Callable, Iterator, Mapping
from functools import lru_cache

from debugtool.analysis.loops import CLOCKS, loop_at, parse
from debugtool.frameworks import KNOWN

Function = ast.FunctionDef | ast.AsyncFunctionDef

_HANDOVERS = frozenset(method for call in (*KNOWN.calls, *KNOWN.primitives) for method in call.ended_by)
# With an argument, these are a dictionary's and a gauge's.
_WITHOUT_ARGUMENTS = ("get", "set")
_REPORTS = frozenset({
    *("print", "debug", "info", "warning", "error", "exception", "log", "write", "flush", "touch", "write_text"),
    *("close", "add_scalar", "sendto", "is_set", "wait", "sleep"),
    *("format", "join", "encode", "isoformat", "memory_info"),
})  # fmt: skip
_OPERATORS: dict[type, Callable[[int, int], int]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Mod: operator.mod,
    ast.FloorDiv: operator.floordiv,
    ast.BitXor: operator.xor,
}
_DEEPEST_NAME = 4


def _scope_at(source: str, line: int) -> ast.Module | Function:
    tree = parse(source)
    around = (node for node in ast.walk(tree) if isinstance(node, Function) and _spans(node, line))
    return max(around, key=lambda node: node.lineno, default=None) or tree


def _spans(node: ast.stmt | ast.expr, line: int) -> bool:
    return node.lineno <= line <= (node.end_lineno or 0)


def _nodes(scope: ast.AST) -> Iterator[ast.AST]:
    """Without the functions and classes that it only defines."""
    for child in ast.iter_child_nodes(scope):
        if not isinstance(child, Function | ast.ClassDef):
            yield child
            yield from _nodes(child)


def _name(node: ast.AST) -> str:
    """`lock` for `self.lock`, `lock[3]` and `lock()`."""
    if isinstance(node, ast.Subscript | ast.Call):
        return _name(node.value if isinstance(node, ast.Subscript) else node.func)
    return getattr(node, "attr", None) or getattr(node, "id", "")


def _with_callees(source: str, scope: ast.AST) -> list[ast.AST]:
    """Its nodes, and those of the file's functions that it calls."""
    functions = [node for node in ast.walk(parse(source)) if isinstance(node, Function)]
    nodes = list(_nodes(scope))
    for node in nodes:
        if isinstance(node, ast.Call):
            nodes += (inner for function in functions if function.name == _name(node) for inner in _nodes(function))
            functions = [function for function in functions if function.name != _name(node)]
    return nodes


def _methods(nodes: Iterator[ast.AST] | list[ast.AST], *names: str) -> Iterator[tuple[ast.Call, ast.Attribute]]:
    for node in nodes:
        if isinstance(node, ast.Call) and isinstance(node.func, ast.Attribute) and node.func.attr in names:
            yield node, node.func


@lru_cache(maxsize=1024)
def handovers_around(source: str, line: int) -> frozenset[str]:
    """The methods that end other threads' waits, of those that the function around this line may call."""
    calls = _methods(_with_callees(source, _scope_at(source, line)), *_HANDOVERS)
    return frozenset(method.attr for call, method in calls if not (call.args and method.attr in _WITHOUT_ARGUMENTS))


@lru_cache(maxsize=1024)
def lock_taken_at(source: str, line: int) -> str | None:
    nodes = list(_nodes(_scope_at(source, line)))
    entered = (node.items[-1].context_expr for node in nodes if isinstance(node, ast.With) and node.lineno == line)
    acquired = (method.value for call, method in _methods(nodes, "acquire") if _spans(call, line))
    return next(map(_name, [*entered, *acquired]), None)


@lru_cache(maxsize=1024)
def locks_held_at(source: str, line: int) -> frozenset[str]:
    nodes = list(_nodes(_scope_at(source, line)))
    held: set[str] = set()
    for call, method in sorted(_methods(nodes, "acquire", "release"), key=lambda pair: pair[0].lineno):
        if (call.end_lineno or 0) < line:
            (held.add if method.attr == "acquire" else held.discard)(_name(method.value))
    for node in nodes:
        if isinstance(node, ast.With) and _spans(node, line):
            held.update(_name(item.context_expr) for item in node.items[: -1 if node.lineno == line else None])
    # A condition lets go of its lock while it is waited on.
    waits = _methods(nodes, "wait", "wait_for")
    return frozenset(held - {_name(method.value) for call, method in waits if _spans(call, line)})


@lru_cache(maxsize=256)
def only_reports(source: str, line: int, is_library: Callable[[str], bool]) -> bool:
    """Whether a thread's first function does nothing but sleep, measure and write, in a loop with no end."""
    loop, scope = loop_at(source, line), _scope_at(source, line)
    if loop is None or loop.kind == "bounded" or isinstance(scope, ast.Module):
        return False
    tree, nodes = parse(source), _with_callees(source, scope)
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
    sometimes = [node for branch in nodes if isinstance(branch, ast.If) for node in _nodes(branch)]
    sometimes += (node for node in _nodes(scope) if getattr(node, "lineno", 0) > loop.last)
    return (
        any(_name(call) in ("sleep", "wait") for call in calls)
        and not any(isinstance(node, ast.Break | ast.Return | ast.Raise | ast.Yield) for node in _nodes(scope))
        and all(_is_harmless(call, known, libraries) for call in calls)
        and all(
            _name(node) in _REPORTS - {"touch", "write", "write_text"}
            for node in sometimes
            if isinstance(node, ast.Call)
        )
        and not any(_changes_state(node) for node in nodes)
    )


def _is_harmless(call: ast.Call, known: set[str], libraries: set[str]) -> bool:
    root: ast.AST = call
    while isinstance(root, ast.Call | ast.Attribute):
        root = root.func if isinstance(root, ast.Call) else root.value
    hands_over = _name(call) in _HANDOVERS - _REPORTS and not (call.args and _name(call) == "get")
    return not hands_over and (_name(call) in known or _name(root) in libraries)


def _changes_state(node: ast.AST) -> bool:
    if isinstance(node, ast.Assign):
        return _name(node.value) not in CLOCKS and not all(isinstance(target, ast.Name) for target in node.targets)
    if isinstance(node, ast.AugAssign):
        return not isinstance(node.target, ast.Name)
    return isinstance(node, ast.Global | ast.Nonlocal)


def peer_named_at(source: str, line: int, keyword: str, numbers: Mapping[str, int]) -> int | None:
    """The rank that a send or receive on this line is given. `numbers` has `rank`, `size` and the local integers."""
    nodes = list(ast.walk(parse(source)))
    if any(_name(node).startswith(("Split", "Create")) for node in nodes):
        return None  # ranks are counted anew in each communicator
    for call in (node for node in nodes if isinstance(node, ast.Call) and _spans(node, line)):
        if _name(call).lower().endswith(("send", "recv")):
            given = [*(word.value for word in call.keywords if word.arg == keyword), *call.args[1:2]]
            return _evaluate(given[0], nodes, numbers, 0) if given else None
    return None


def _evaluate(node: ast.expr, nodes: list[ast.AST], numbers: Mapping[str, int], depth: int) -> int | None:
    if isinstance(node, ast.Constant):
        return node.value if type(node.value) is int else None
    if isinstance(node, ast.BinOp):
        left, right = (_evaluate(side, nodes, numbers, depth) for side in (node.left, node.right))
        combine = _OPERATORS.get(type(node.op))
        is_valid = right or not isinstance(node.op, ast.Mod | ast.FloorDiv)
        return combine(left, right) if combine and is_valid and left is not None and right is not None else None
    name = _name(node).removeprefix("Get_")
    if name in numbers and (isinstance(node, ast.Name) or name in ("rank", "size")):
        return numbers[name]
    # py-spy reads neither globals nor attributes, so one that is assigned only once is worked out.
    stores = [other for other in nodes if isinstance(getattr(other, "ctx", None), ast.Store) and _name(other) == name]
    values = [value for other in nodes for target, value in _assignments(other) if [target] == stores]
    return _evaluate(values[0], nodes, numbers, depth + 1) if values and depth < _DEEPEST_NAME else None


def _assignments(node: ast.AST) -> list[tuple[ast.expr, ast.expr]]:
    if not isinstance(node, ast.Assign):
        return []
    target, value = node.targets[0], node.value
    if isinstance(target, ast.Tuple) and isinstance(value, ast.Tuple):
        return list(zip(target.elts, value.elts, strict=False))
    return [(target, value)]
