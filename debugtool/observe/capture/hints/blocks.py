"""Reading from the source which loops and branches decide whether a rank comes to its line.

A run from logs or from a core has none of this, so no loop or branch is named there.
"""

import ast
from collections.abc import Iterator
from typing import Literal

from msgspec.structs import replace

from debugtool.knowledge.errors import ABOUT_RANKS, meaning_of
from debugtool.knowledge.glue import in_framework, own_frames
from debugtool.knowledge.threads import communicating_thread
from debugtool.knowledge.unwritten_files import unwritten_file_error
from debugtool.knowledge.waits import recognise_waits
from debugtool.knowledge.words import shorten
from debugtool.lazy_regex import lazy_regex
from debugtool.model import Frames, Process, Run, SourceBlock
from debugtool.observe.capture.hints.syntax import nodes_in, scope_at
from debugtool.observe.capture.source import source_lines

_MOST_LINES = 200
_MOST_JUMPS = 8
_LONGEST_HEADER = 120
_CLEAN_EXIT = lazy_regex(r"(?:sys\.exit|os\._exit|exit|quit|raise SystemExit)(?:\(0?\))?")
Jump = Literal["break", "continue", "return", "exit"]
_JUMPS: dict[type, Jump] = {
    ast.Break: "break",
    ast.Continue: "continue",
    ast.Return: "return",
}


def add_blocks(run: Run) -> None:
    """Sets `run.blocks` for this host's ranks, if one waits for others, or failed in such a wait or on a file."""
    ranks = [process for process in run.processes if process.role == "rank" and process.world_size != 1]
    # Waits are conclusions, which the run may have already or not yet, so they are found anew in copies.
    ranks = [replace(process, threads=[*map(replace, process.threads)]) for process in ranks]
    recognise_waits(ranks)
    may_have_raced = any(unwritten_file_error(each) or (each.failure and each.failure.files) for each in ranks)
    has_timed_out = any(meaning_of(each) == "timeout" for each in ranks)
    # Ranks seldom diverge in torch or in the standard library, whose large files take long to parse.
    lines = {
        (frame.file, frame.line): process.started
        for process in ranks
        for stack in _stacks_of(process, with_main_thread=may_have_raced or has_timed_out)
        for frame in own_frames(stack)
        if frame.kind == "python" and frame.file and frame.line and (frame.user or in_framework(frame))
    }
    blocks = (
        block
        for (file, line), started in list(lines.items())[:_MOST_LINES]
        for block in blocks_around("".join(source_lines(file, started)), file, line)
    )
    run.blocks = tuple(dict.fromkeys(blocks))


def _stacks_of(process: Process, *, with_main_thread: bool) -> Iterator[Frames]:
    if with_main_thread and process.main_thread:
        yield process.main_thread.frames
    if thread := communicating_thread(process):
        yield from (each.frames for each in (thread, process.main_thread) if each)
    if process.failure and (process.failure.files or meaning_of(process) in (*ABOUT_RANKS, "mismatch")):
        yield from (each.frames for each in process.failure.exceptions)
    histories = (entry.history for entry in process.collectives if entry.history)
    yield from (call.callers for history in histories for call in history.calls if call.callers)


def blocks_around(source: str, file: str, line: int) -> list[SourceBlock]:
    """Returns the blocks of the line's function that contain it, and those whose jump or `except` can skip it."""
    statements = ast.For | ast.AsyncFor | ast.While | ast.If | ast.ExceptHandler
    scope = scope_at(source, line)
    function = getattr(scope, "name", "<module>")
    blocks = [_block(node, file, function) for node in nodes_in(scope) if isinstance(node, statements)]
    try_lines = {
        handler.lineno: node.lineno
        for node in nodes_in(scope)
        if isinstance(node, ast.Try)
        for handler in node.handlers
        if not isinstance(handler.body[-1], ast.Raise)
    }
    blocks = [replace(each, try_line=try_lines.get(each.first_line)) for each in blocks]
    around = [block for block in blocks if block.first_line <= line <= block.last_line]
    # In a loop, a later statement can skip the line in the next round.
    reach = max((block.last_line for block in around if block.kind == "loop"), default=line)
    jumps = [block for block in blocks if block.jump and block not in around and block.first_line <= reach]
    nearest = sorted(jumps, key=lambda block: abs(block.first_line - line))[:_MOST_JUMPS]
    handlers = [block for block in blocks if block.try_line and block.try_line <= line < block.first_line]
    return list(dict.fromkeys([*around, *nearest, *handlers]))


def _jump_of(statement: ast.stmt) -> Jump | None:
    is_exit = isinstance(statement, ast.Expr | ast.Raise) and _CLEAN_EXIT.fullmatch(ast.unparse(statement))
    return "exit" if is_exit else _JUMPS.get(type(statement))


def _block(
    node: ast.For | ast.AsyncFor | ast.While | ast.If | ast.ExceptHandler, file: str, function: str
) -> SourceBlock:
    kind: Literal["loop", "if", "except"] = "loop"
    else_line, jump = None, _jump_of(node.body[-1])
    if isinstance(node, ast.If):
        kind, header = "if", f"if {ast.unparse(node.test)}"
        else_line = (node.body[-1].end_lineno or node.lineno) + 1 if node.orelse else None
    elif isinstance(node, ast.ExceptHandler):
        kind, header = "except", f"except {ast.unparse(node.type)}" if node.type else "except"
    elif isinstance(node, ast.While):
        header, jump = f"while {ast.unparse(node.test)}", None
    else:
        header, jump = f"for {ast.unparse(node.target).strip('()')} in {ast.unparse(node.iter)}", None
    last_line = node.end_lineno or node.lineno
    return SourceBlock(kind, file, function, node.lineno, last_line, shorten(header, _LONGEST_HEADER), else_line, jump)
