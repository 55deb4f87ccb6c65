"""What a polling loop looks at, by its source: only flags and files, or something that may be anywhere."""

import ast
import builtins
from collections.abc import Iterator
from typing import NamedTuple

from msgspec.structs import replace

from debugtool.knowledge.loops import CLOCKS, functions_in, lasting_stores, parse
from debugtool.model import Needs
from debugtool.observe.capture.hints.syntax import name_of

_ON_FILES = {"is_file", "isfile", "is_dir", "isdir", "getsize", "getmtime", "stat", "listdir", "iterdir", "glob"}
_ON_FILES |= {"read_text", "read_bytes", "rglob", "lexists", "islink", "ismount", "samefile", "realpath", "getctime"}
# Functions and methods that look at nothing but the process's own state, its children, its peers and local files.
_LOCAL = {
    *dir(builtins),
    *CLOCKS,
    *("sleep", "wait", "join", "print", "debug", "info", "warn", "warning", "error", "write", "flush"),
    *("is_set", "is_alive", "locked", "empty", "full", "qsize", "is_completed"),
    *("Test", "test", "Testall", "testall", "Testany", "Iprobe", "iprobe", "Improbe"),
    *_ON_FILES,
    *("Path", "strip", "split", "startswith", "endswith", "values", "keys", "items", "random", "Event", "uniform"),
}
# `path.exists()` and `child.poll()` are local, and `redis.exists(key)` and `consumer.poll(1)` are not.
_LOCAL_WITHOUT_ARGUMENTS = {"exists", "poll"}
# These look at a file that is opened anew in each round. On any other, they use up a stream, which may come to an end.
_READS = {"read", "readline", "readlines"}
_LOCAL_MODULES = ("os.path.", "path.", "osp.", "math.", "json.")
# Of a shared value, a child and a queue.
_PLAIN_ATTRIBUTES = {"value", "exitcode", "returncode", "unfinished_tasks"}
_PLAIN_CONTAINERS = {*dir(builtins), "deque", "defaultdict", "Counter", "OrderedDict", "Array"}
_PLAIN_CONTAINERS |= {"zeros", "ones", "tensor", "array", "share_memory_"}


class Polled(NamedTuple):
    # The first call that may look beyond local state. One that changes what the next round finds counts too, since
    # such a loop may end by itself.
    unknown_call: str | None
    has_files: bool
    # It looks at an item, as in `flags[0]`, which may lie in shared memory.
    has_items: bool = False
    # `unknown_call` is no call in the source, but an attribute or a container, which may run a library's code.
    is_value: bool = False

    def added_to(self, needs: Needs) -> Needs:
        return replace(needs, polls_with=self.unknown_call, polls_a_value=self.is_value, polls_files=self.has_files)


def polled_by(source: str, first_line: int) -> Polled:
    """Returns what the loop that starts on that line looks at, with the functions of the same file that it calls."""
    has_files = has_items = False
    nodes = list(ast.walk(parse(source)))
    functions = functions_in(source)
    reached: list[ast.AST] = [node for node in nodes if isinstance(node, ast.While) and node.lineno == first_line]
    for code in reached:
        calls = list(_calls_in(code))
        has_items |= any(isinstance(node, ast.Subscript) for node in ast.walk(code))
        opens = any(ast.unparse(call.func).rpartition(".")[2] == "open" for call in calls)
        for call in calls:
            text = ast.unparse(call.func)
            name = text.rpartition(".")[2]
            own = functions.get(name, []) if text in (name, f"self.{name}") else []
            reached += (function for function in own if function not in reached)
            has_files |= name in _ON_FILES or name == "exists" or (name == "open" and not _opens_to_write(call))
            is_known = own or _is_local(call, text, name) or (opens and name in _READS)
            if not is_known or any(map(lasting_stores, own)):
                return Polled(name if "(" in text or "[" in text else text, has_files)
        for value in _values_tested_in(code):
            own = functions.get(value.attr, []) if isinstance(value, ast.Attribute) else []
            reached += (function for function in own if function not in reached)
            if not (own or _is_plain(value, nodes)):
                return Polled(ast.unparse(value), has_files, has_items, is_value=True)
    return Polled(None, has_files, has_items)


def _calls_in(code: ast.AST) -> Iterator[ast.Call]:
    """Yields the calls in the code, except the arguments of `print`, which cannot decide when a loop ends."""
    if isinstance(code, ast.Call):
        yield code
    if not (isinstance(code, ast.Call) and ast.unparse(code.func) == "print"):
        for child in ast.iter_child_nodes(code):
            yield from _calls_in(child)


def _opens_to_write(call: ast.Call) -> bool:
    arguments = [*call.args, *(keyword.value for keyword in call.keywords if keyword.arg == "mode")]
    return any(isinstance(each, ast.Constant) and each.value in ("w", "a", "wb", "ab") for each in arguments)


def _values_tested_in(code: ast.AST) -> Iterator[ast.Attribute | ast.Name]:
    """Yields the attributes and the containers that the code's conditions, assignments and results look at."""
    for node in ast.walk(code):
        if isinstance(node, ast.While | ast.If):
            yield from _looked_at(node.test)
        elif isinstance(node, ast.Assign | ast.Return) and node.value:
            yield from _looked_at(node.value)


def _looked_at(node: ast.AST, *, is_container: bool = False) -> Iterator[ast.Attribute | ast.Name]:
    if isinstance(node, ast.Attribute) or (is_container and isinstance(node, ast.Name)):
        yield node
    elif isinstance(node, ast.Subscript):
        yield from _looked_at(node.value, is_container=True)
    elif isinstance(node, ast.Compare):
        yield from _looked_at(node.left)
        for operator, right in zip(node.ops, node.comparators, strict=True):
            yield from _looked_at(right, is_container=isinstance(operator, ast.In | ast.NotIn))
    elif isinstance(node, ast.Call):
        # What any other function does with its arguments is judged by its name.
        for argument in node.args if name_of(node) in ("len", "any", "all", "sum", "int", "bool") else ():
            yield from _looked_at(argument, is_container=True)
    else:
        for child in ast.iter_child_nodes(node):
            yield from _looked_at(child)


def _is_plain(value: ast.Attribute | ast.Name, nodes: list[ast.AST]) -> bool:
    """Returns whether looking at the value runs no code, as far as the nodes of its file tell."""
    name = name_of(value)
    if isinstance(value, ast.Attribute):
        stored = (node for node in nodes if isinstance(getattr(node, "ctx", None), ast.Store))
        return name in _PLAIN_ATTRIBUTES or name.isupper() or name in map(name_of, stored)
    made = (node.value for node in nodes if isinstance(node, ast.Assign) and name_of(node.targets[0]) == name)
    return all(name_of(each) in _PLAIN_CONTAINERS for each in made if isinstance(each, ast.Call))


def _is_local(call: ast.Call, text: str, name: str) -> bool:
    if text == "next" and call.args:
        return isinstance(call.args[0], ast.Call | ast.GeneratorExp)  # any other iterator outlasts the round
    return name in _LOCAL or text.startswith(_LOCAL_MODULES) or (name in _LOCAL_WITHOUT_ARGUMENTS and not call.args)
