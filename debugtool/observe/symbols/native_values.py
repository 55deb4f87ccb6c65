"""Which C and C++ variables of a thread that threw or crashed are read, and which of them held a value by then.

`this` is not shown in a constructor or destructor, and in a recursion only the innermost call has its variables. A
reference is known to dangle only if it leads to the start of a block that glibc 2.32 or later has marked as free. A
block that has been handed out again looks like any other, and its new contents are shown.
"""

import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from msgspec.structs import replace

from debugtool.knowledge.glue import is_telling
from debugtool.knowledge.names import short_function
from debugtool.lazy_regex import lazy_regex
from debugtool.model import Frame, Value
from debugtool.observe.capture.heap import CopiedMemory
from debugtool.observe.capture.snapshot import RawThread
from debugtool.observe.symbols import lookups
from debugtool.observe.symbols.debuginfo import DebugInfo, Variable, VariableRequest
from debugtool.observe.symbols.native_source import CYTHON_VARIABLE, lines_built_from
from debugtool.observe.symbols.unwind import NativeCall
from debugtool.target.tensors import read_tensor

_MOST_FRAMES, _MOST_VALUES = 8, 16
_MOST_FRAMES_WITH_LOCALS = 40
_COMPILERS_OWN = lazy_regex(r"__(?:for_|range|begin|end|in_chrg|vtt|closure|func__|FUNCTION__|PRETTY_|pyx_(?!v_))|$")
_IS_PATH = lazy_regex(r"[A-Za-z_]\w*(?:(?:\.|->|::)\w+)*")
_TENSOR = lazy_regex(r"\0(\d+)\0")
_NOT_CODE = lazy_regex(r'//.*|/\*(?s:.*?)\*/|"(?:\\.|[^"\\])*"|\'(?:\\.|[^\'\\])\'')


class DescribedFrame(NamedTuple):
    """A frame that gdb has given a line."""

    call: NativeCall
    # How many functions are inlined into it there.
    depth: int

    def lines(self, frame: Frame) -> list[str]:
        assert self.call.code and self.call.code.elf
        return lines_built_from(frame.file, self.call.code.elf)


class _Lookup(NamedTuple):
    call: lookups.LookupCall | None = None
    # The position of the frame whose line has `source`.
    caller: int | None = None
    source: lookups.LookupSource | None = None


def read_values(
    debug_info: DebugInfo,
    thread: RawThread,
    frames: Sequence[Frame],
    described: dict[int, DescribedFrame],
    *,
    with_locals: bool,
) -> dict[int, list[Value]]:
    """Returns the values of the innermost frames that a report shows, by their positions among the native `frames`."""
    shown = [at for at in described if is_telling(frames[at]) and frames[at].language is None]
    shown = shown[: _MOST_FRAMES_WITH_LOCALS if with_locals else _MOST_FRAMES]
    lookup = _find_lookup(frames, described)
    requests = {at: VariableRequest(*described[at], shows_strings=with_locals) for at in shown}
    if lookup.call and (at := lookup.call.position) in described:
        requests[at] = VariableRequest(*described[at], with_locals, shows_key=True, with_locals=frames[at].user)
    if lookup.source and lookup.caller in requests:
        paths = [(text, text == lookup.source.key) for text in lookup.source if _IS_PATH.fullmatch(text)]
        requests[lookup.caller] = requests[lookup.caller]._replace(paths=tuple(paths))
    found = dict(zip(requests, debug_info.variables(thread, list(requests.values())), strict=False))
    memory = CopiedMemory(thread.heap or ())
    values = {}
    for at, variables in found.items():
        lines = described[at].lines(frames[at]) if frames[at].user else []
        kept = [each for each in variables if each.scope != "path" and _holds_value(each, frames[at], lines)]
        values[at] = [_value(each, memory) for each in (kept if with_locals else _most_telling(kept, frames[at]))]
    _mark_lookup(lookup, found, values, memory)
    return values


def _find_lookup(frames: Sequence[Frame], described: dict[int, DescribedFrame]) -> _Lookup:
    site = next((at for at, frame in enumerate(frames) if is_telling(frame)), None)
    call = lookups.failed_call(frames)
    if site in described and site is not None and (call is None or call.position == site):
        line, lines = frames[site].line or 0, described[site].lines(frames[site])
        if 0 < line <= len(lines) and _has_given_up(frames[:site]) and (source := lookups.written_out(lines, line)):
            return _Lookup(None, site, source)
    if call is None:
        return _Lookup()
    caller = call.position + 1
    text = frames[caller].source if caller < len(frames) else None
    return _Lookup(call, caller, lookups.source_of_call(call, text or ""))


def _has_given_up(inner: Sequence[Frame]) -> bool:
    """Returns whether these frames throw or abort, so that their caller has not simply crashed."""
    return any(re.fullmatch(r"__cxa_throw|(?:__GI_)?abort", frame.function or "") for frame in inner)


def _mark_lookup(
    lookup: _Lookup, found: dict[int, list[Variable]], values: dict[int, list[Value]], memory: CopiedMemory
) -> None:
    """Gives the key and the container their roles, under the names that the caller's line has for them if it can."""
    inside = lookup.call.position if lookup.call else -1
    arguments = [each for each in found.get(inside, ()) if each.scope == "argument"]
    keys, containers = ([each for each in arguments if (each.name == "this") is is_this] for is_this in (False, True))
    paths = {each.name: each for each in found.get(lookup.caller or 0, ()) if each.scope == "path"}
    parts = (
        ("index" if lookup.call and lookup.call.takes_index else "key", keys, lookup.source and lookup.source.key),
        ("container", containers, lookup.source and lookup.source.container),
    )
    for role, candidates, expression in parts:
        argument = candidates[0] if len(candidates) == 1 else None
        if (variable := paths.get(expression or "", argument)) is None:
            continue
        value = replace(_value(variable, memory), role=role, length=variable.length)
        is_named = expression and lookup.caller in values and (expression[0] != '"' and not expression.isdecimal())
        at, name = (lookup.caller or 0, expression) if is_named else (inside, value.name)
        # A string is shown under one name only, since the rules for secrets go by that name.
        if argument and (argument.name == "this" or '"' in argument.text):
            values[inside] = [each for each in values[inside] if each.name != argument.name]
        if at in values:
            values[at] = [replace(value, name=name), *(each for each in values[at] if each.name != name)]


def _value(variable: Variable, memory: CopiedMemory) -> Value:
    text = _TENSOR.sub(lambda match: _tensor_text(memory, int(match[1])), variable.text)
    return Value(0, variable.name.removeprefix(CYTHON_VARIABLE), text, is_summary=not variable.has_contents)


def _tensor_text(memory: CopiedMemory, address: int) -> str:
    tensor = read_tensor(memory, address)
    return f"<Tensor {tensor.dtype} {list(tensor.shape)} on {tensor.device}>" if tensor else "<Tensor>"


def _most_telling(variables: list[Variable], frame: Frame) -> Iterator[Variable]:
    """Of too many, yields those that the line names, then the arguments, and then the latest locals."""
    named = set(re.findall(r"\w+", frame.source or ""))
    ranked = sorted(variables, key=lambda each: (each.name not in named, each.scope != "argument", -each.line))
    return (each for each in variables if each in ranked[:_MOST_VALUES])


def _holds_value(variable: Variable, frame: Frame, lines: list[str]) -> bool:
    """Returns whether the variable held a value at the frame's line.

    gdb also lists what is not yet constructed or already destroyed, whose bytes are left over from other objects.
    """
    # Cython's wrapper of a function only unpacks its arguments.
    if _COMPILERS_OWN.match(variable.name) or (frame.function or "").startswith("__pyx_pw_"):
        return False
    if variable.name == "this":
        *_, owner, method = ("", *short_function(frame.function or "").replace("<...>", "").split("::"))
        return method.removeprefix("~") != owner
    if variable.scope == "argument" or (frame.file or "").endswith(".pyx"):
        return True
    line = frame.line or 0
    # Destructors are called from the line that closes their scope.
    if variable.line > line or (frame.source or "").strip() in ("}", "};"):
        return False
    if not 0 < variable.line <= line <= len(lines):
        return variable.line < line
    name = re.escape(variable.name)
    if re.search(
        rf"\b(?:for\s*\([^;(]*\b{name}\b[^;(]*(?:;|:(?!:))|catch\s*\([^)]*\b{name}\b)", lines[variable.line - 1]
    ):
        return True
    return _is_initialised(_NOT_CODE.sub("", "".join(lines[variable.line - 1 : line - 1])), name)


def _is_initialised(code: str, name: str) -> bool:
    """Returns whether the declaration of this variable ends within the code. Its initialiser may span lines."""
    declared, depth = re.search(rf"\b{name}\b", code), 0
    for character in code[declared.end() if declared else 0 :]:
        depth += (character in "({") - (character in ")}")
        # It is left by a bracket where it is the condition of an `if` or a `while`.
        if depth < 0 or (depth == 0 and character == ";"):
            return True
    return False
