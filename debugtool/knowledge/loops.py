"""Reading Python source to tell a loop that only waits from one that works or counts to an end."""

import ast
import warnings
from collections.abc import Iterator
from functools import lru_cache
from typing import TYPE_CHECKING, NamedTuple

from debugtool.lazy_regex import lazy_regex

if TYPE_CHECKING:
    from debugtool.model import Loop

_SLEEPS = {"sleep", "wait", "join", "select"}
_POLLS = {
    *("is_completed", "is_set", "is_alive", "exists", "is_file", "isfile", "poll", "empty", "done", "ready", "query"),
    *("check", "locked", "Test", "test", "Testall", "testall", "Testany", "Iprobe", "iprobe", "Improbe"),
}
_LIFE_SIGNS = {"is_alive", "done", "ready", "poll"}
_REPORTS = {"print", "debug", "info", "warning", "flush"}
CLOCKS = {"time", "monotonic", "perf_counter", "now", "utcnow", "time_ns", "monotonic_ns", "process_time"}
_FILE_TESTS = ("exists", "is_file", "isfile")
_DEADLINE = lazy_regex(r"(?i)time_?d?_?out|deadline|expir|max_")
_COLLECTIVE = lazy_regex(
    r"(?i)all_?(reduce|gather|to_?all)\w*|reduce_scatter\w*|barrier|bcast|broadcast(_object_list)?"
)


class LoopSpan(NamedTuple):
    first: int
    last: int
    kind: "Loop | None"
    # The lines that it tries again and again, until they no longer raise.
    attempt: range | None = None
    mentions_deadline: bool = False
    # The file that it looks for, as the source names it.
    file: str | None = None
    # It does nothing but wait, and a condition ends it, whether or not a clock or a counter does too.
    awaits_condition: bool = False
    # It has no way out, and only sleeps and prints.
    is_endless: bool = False


@lru_cache(maxsize=64)
def parse(source: str) -> ast.Module:
    """Returns the syntax tree of the source, which is empty if the source does not parse."""
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            return ast.parse(source)
    except (SyntaxError, ValueError, RecursionError):
        return ast.Module([], [])


@lru_cache(maxsize=64)
def loops_in(source: str) -> list[LoopSpan]:
    functions = functions_in(source)
    return [
        LoopSpan(
            loop.lineno,
            loop.end_lineno or loop.lineno,
            _kind(loop, functions),
            _attempt(loop),
            any(map(_DEADLINE.search, _named(loop))),
            _polled_file(loop),
            _awaits_condition(loop),
            _is_endless(loop),
        )
        for loop in ast.walk(parse(source))
        if isinstance(loop, ast.While | ast.For)
    ]


def loop_at(source: str, line: int) -> LoopSpan | None:
    around = [loop for loop in loops_in(source) if loop.first <= line <= loop.last]
    return max(around, key=lambda loop: loop.first, default=None)


@lru_cache(maxsize=64)
def functions_in(source: str) -> dict[str, list[ast.FunctionDef]]:
    """Returns the source's functions and methods by name."""
    functions: dict[str, list[ast.FunctionDef]] = {}
    for node in ast.walk(parse(source)):
        if isinstance(node, ast.FunctionDef):
            functions.setdefault(node.name, []).append(node)
    return functions


def asks_about_the_job(call: str) -> bool:
    """Returns whether a call such as `result.ready` is one by which a thread, a child or a future is polled."""
    return call.rpartition(".")[2] in _POLLS


def lasting_stores(function: ast.FunctionDef) -> list[ast.expr]:
    """Returns the targets of the function's assignments that outlast its call."""
    nodes = list(ast.walk(function))
    shared = {name for node in nodes if isinstance(node, ast.Global | ast.Nonlocal) for name in node.names}
    targets = (node for node in nodes if isinstance(node, ast.Name | ast.Attribute | ast.Subscript))
    stored = (node for node in targets if not isinstance(node.ctx, ast.Load))
    return [node for node in stored if not isinstance(node, ast.Name) or node.id in shared]


def _takes_steps(loop: ast.While, functions: dict[str, list[ast.FunctionDef]]) -> bool:
    """Returns whether the loop's calls bring it nearer to its end, as in `while not step(): sleep(1)`.

    They do if they run a collective, or lead to a function of the same file that counts or watches the clock.
    """
    reached: list[ast.AST] = [loop]
    for code in reached:
        called = _called(code)
        if any(map(_COLLECTIVE.fullmatch, called)):
            return True
        if isinstance(code, ast.FunctionDef):
            counted = {node.target for node in ast.walk(code) if isinstance(node, ast.AugAssign)}
            if counted.intersection(lasting_stores(code)) or _compares_clock(code):
                return True
        own = (function for name in called - _SLEEPS - _REPORTS for function in functions.get(name, ()))
        reached += (function for function in own if function not in reached)
    return False


def _called(node: ast.AST) -> set[str]:
    functions = (call.func for call in ast.walk(node) if isinstance(call, ast.Call))
    return {getattr(function, "attr", None) or getattr(function, "id", "") for function in functions}


def _named(node: ast.AST) -> set[str]:
    return {ast.unparse(name) for name in ast.walk(node) if isinstance(name, ast.Name | ast.Attribute)}


def _statements(loop: ast.While | ast.For) -> Iterator[ast.stmt]:
    return (node for statement in loop.body for node in ast.walk(statement) if isinstance(node, ast.stmt))


def _kind(loop: ast.While | ast.For, functions: dict[str, list[ast.FunctionDef]]) -> "Loop | None":
    if isinstance(loop, ast.For):
        return "bounded"
    statements = list(_statements(loop))
    branches = [node for node in statements if isinstance(node, ast.If)]
    exits = [
        loop.test,
        *(node.test for node in branches if isinstance(node.body[-1], ast.Break | ast.Return | ast.Raise)),
    ]
    exits += (node.test for node in statements if isinstance(node, ast.Assert))
    if any(_runs_out(test, statements) for test in exits):
        return "bounded"
    if _supervises(loop, branches):
        return "sleeping"
    tested = set().union(*(_named(test) for test in [loop.test, *(node.test for node in branches)]))
    if not all(_only_waits(statement, tested) for statement in statements) or _takes_steps(loop, functions):
        return None
    called = _called(loop)
    methods = {
        node.func.attr for node in ast.walk(loop) if isinstance(node, ast.Call) and isinstance(node.func, ast.Attribute)
    }
    if methods & _POLLS and called <= _POLLS | _SLEEPS | _REPORTS | CLOCKS | {"any", "all"}:
        return "polling"
    return "sleeping" if called & _SLEEPS or _has_time_out(loop) else None


def _awaits_condition(loop: ast.While | ast.For) -> bool:
    statements = list(_statements(loop))
    branches = [node.test for node in statements if isinstance(node, ast.If)]
    own = [loop.test] if isinstance(loop, ast.While) else []
    tested = set().union(*map(_named, [*own, *branches]))
    leaves = any(isinstance(node, ast.Break | ast.Return) for node in statements)
    has_condition = leaves or any(isinstance(test, ast.BoolOp) or not _runs_out(test, statements) for test in own)
    return has_condition and all(_only_waits(statement, tested) for statement in statements)


def _is_endless(loop: ast.While | ast.For) -> bool:
    if not (isinstance(loop, ast.While) and isinstance(loop.test, ast.Constant) and "sleep" in _called(loop)):
        return False
    is_straight = all(isinstance(statement, ast.Expr | ast.Assign | ast.AugAssign) for statement in loop.body)
    return is_straight and _called(loop) <= {"sleep", *_REPORTS, *CLOCKS}


def _supervises(loop: ast.While, branches: list[ast.If]) -> bool:
    """Returns whether the loop lasts while a thread, child or future does, and sets that no time limit."""
    has_limit = any(_runs_out(branch.test, list(_statements(loop))) for branch in branches)
    return bool(_called(loop.test) & _LIFE_SIGNS and _called(loop) & _SLEEPS) and not has_limit


def _attempt(loop: ast.While | ast.For) -> range | None:
    for statement in loop.body:
        if not (isinstance(statement, ast.Try) and statement.handlers):
            continue
        if any(map(_leaves_the_loop, (statement.body, statement.orelse, loop.body))):
            return range(statement.lineno, statement.handlers[0].lineno)
    return None


def _leaves_the_loop(block: list[ast.stmt]) -> bool:
    last = block[-1] if block else None
    return _leaves_the_loop(last.body) if isinstance(last, ast.With) else isinstance(last, ast.Break | ast.Return)


def _polled_file(loop: ast.While | ast.For) -> str | None:
    for call in ast.walk(loop):
        if isinstance(call, ast.Call) and isinstance(call.func, ast.Attribute) and call.func.attr in _FILE_TESTS:
            return ast.unparse(call.args[0] if call.args else call.func.value)
    return None


def _has_time_out(node: ast.AST) -> bool:
    return any(isinstance(part, ast.keyword) and part.arg == "timeout" for part in ast.walk(node))


def _runs_out(test: ast.expr, statements: list[ast.stmt]) -> bool:
    """Returns whether the test looks at the clock, or at something that the loop counts or consumes."""
    counted = {ast.unparse(node.target) for node in statements if isinstance(node, ast.AugAssign)}
    for node in statements:
        if isinstance(node, ast.Assign) and (_called(node) & CLOCKS or _named(node.value) & _named(node.targets[0])):
            counted |= _named(node.targets[0])
    return _compares_clock(test) or bool(_named(test) & counted)


def _compares_clock(code: ast.AST) -> bool:
    return any(isinstance(node, ast.Compare) and _called(node) & CLOCKS for node in ast.walk(code))


def _only_waits(statement: ast.stmt, tested: set[str]) -> bool:
    if isinstance(statement, ast.Expr | ast.Assign) and _has_time_out(statement) and len(_called(statement)) == 1:
        return True
    if isinstance(statement, ast.Expr) and isinstance(statement.value, ast.Call):
        function = statement.value.func
        return (getattr(function, "attr", None) or getattr(function, "id", "")) in _SLEEPS | _POLLS | _REPORTS
    if isinstance(statement, ast.Assign | ast.AugAssign | ast.AnnAssign):
        targets = statement.targets if isinstance(statement, ast.Assign) else [statement.target]
        return _called(statement) <= CLOCKS | {"min"} or any(_named(target) & tested for target in targets)
    return not isinstance(statement, ast.For | ast.While)
