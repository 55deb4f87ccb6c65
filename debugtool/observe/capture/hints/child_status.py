"""Whether the code that waits for a child expects it to fail, as code does that tries a library in a subprocess."""

import ast
from collections.abc import Callable, Iterable

from debugtool.lazy_regex import lazy_regex
from debugtool.observe.capture.hints.syntax import name_of, nodes_in, scope_at, spans
from debugtool.target.cpython.frames import PythonThread

_RUNS_CHILDREN = lazy_regex(r"/python\d\.\d+t?/(?:subprocess\.py|multiprocessing/|concurrent/futures/)")
_WAITS_FOR_THEM = lazy_regex(r"/python\d\.\d+t?/(?:selectors|threading)\.py")
# A thread that is at one of these calls need not have a frame in those modules.
_CALLS_AROUND_A_CHILD = ("system", "start", "join")
_STATUS_ATTRIBUTES = ("returncode", "exitcode")
_CALLS_THAT_RETURN_STATUS = ("call", "system", "wait")
_CALLS_THAT_RAISE = ("check_call", "check_output")
_CHILD_ERRORS = ("CalledProcessError", "SubprocessError", "BrokenProcessPool", "BrokenExecutor")
_EXITS = ("exit", "_exit", "quit", "abort", "fail")
_ONLY_TELLS = ("print", "write", "debug", "info", "warn", "warning", "error", "exception", "critical")


def expects_child_to_fail(threads: Iterable[PythonThread], source_of: Callable[[str], str]) -> bool:
    """Returns whether the parent with these threads waits for a child, and has a way to go on if that fails.

    Nothing tells which thread waits for which child, so every one that may wait has to have such a way.
    """
    answers = []
    for thread in threads:
        frames = [frame for frame in thread.frames if not _WAITS_FOR_THEM.search(frame.file)]
        caller = next((frame for frame in frames if not _RUNS_CHILDREN.search(frame.file)), None)
        if caller is None:
            continue
        nodes = list(nodes_in(scope_at(source_of(caller.file), caller.line)))
        calls = [node for node in nodes if isinstance(node, ast.Call) and spans(node, caller.line)]
        if caller is not frames[0] or any(name_of(call) in _CALLS_AROUND_A_CHILD for call in calls):
            answers.append(_catches_error(nodes, calls, caller.line) or _branches_on_status(nodes, calls, caller.line))
    return bool(answers) and all(answers)


def _catches_error(nodes: list[ast.AST], calls: list[ast.Call], line: int) -> bool:
    """Returns whether an `except` around the line takes the error of a failed child, and does not give up."""
    keywords = [ast.unparse(keyword) for call in calls for keyword in call.keywords]
    raises = "check=True" in keywords or any(name_of(call) in _CALLS_THAT_RAISE for call in calls)
    around = (node for node in nodes if isinstance(node, ast.Try) and any(spans(each, line) for each in node.body))
    for handler in (handler for node in around for handler in node.handlers):
        names = {name_of(node) for node in ast.walk(handler.type)} if handler.type else {"Exception"}
        if names.intersection(_CHILD_ERRORS) or (raises and "Exception" in names):
            return _goes_on(handler.body)
    return False


def _branches_on_status(nodes: list[ast.AST], calls: list[ast.Call], line: int) -> bool:
    """Returns whether the first code from the line on that tests the child's status does not give up."""
    sources = [call for call in calls if name_of(call) in _CALLS_THAT_RETURN_STATUS]
    assignments = (node for node in nodes if isinstance(node, ast.Assign) and node.value in sources)
    variables = {name_of(target) for node in assignments for target in node.targets}

    def has_status(expression: ast.AST) -> bool:
        return any(
            node in sources
            or (isinstance(node, ast.Attribute) and node.attr in _STATUS_ATTRIBUTES)
            or (isinstance(node, ast.Name) and node.id in variables)
            for node in ast.walk(expression)
        )

    # A statement comes before the expressions in it.
    for node in nodes:
        if isinstance(node, ast.If | ast.Assert | ast.IfExp | ast.Compare) and (node.end_lineno or 0) >= line:
            test = node if isinstance(node, ast.Compare) else node.test
            if (test.end_lineno or 0) >= line and has_status(test):
                return _goes_on([*node.body, *node.orelse]) if isinstance(node, ast.If) else isinstance(node, ast.expr)
    return False


def _goes_on(statements: list[ast.stmt]) -> bool:
    """Returns whether these statements neither give up nor merely tell of the failure."""
    gives_up = any(
        isinstance(node, ast.Raise | ast.Assert) or (isinstance(node, ast.Call) and name_of(node) in _EXITS)
        for statement in statements
        for node in ast.walk(statement)
    )
    only_tells = all(isinstance(each, ast.Expr) and name_of(each.value) in _ONLY_TELLS for each in statements)
    return not (gives_up or only_tells)
