"""A misuse of a heap block or a mapping, at which `--check-memory` stopped the process."""

import re
from collections.abc import Iterator
from itertools import takewhile

from debugtool.diagnosis.explanation import Culprit, Explanation, Precedence
from debugtool.diagnosis.phrases import named
from debugtool.knowledge.glue import glue_kind, in_system_library, python_site, telling_frame
from debugtool.knowledge.names import short_function
from debugtool.knowledge.words import counted
from debugtool.lazy_regex import lazy_regex
from debugtool.model import Failure, Frame, MemoryBug, Thread

_NAMES = {
    "overrun": "heap overrun",
    "underrun": "heap underrun",
    "use_after_free": "use after free",
    "double_free": "double free",
    "invalid_free": "invalid free",
    "use_after_unmap": "use after unmap",
}
_VERBS = {"read": "read", "write": "wrote to", "access": "accessed"}
# Guard pages lie between two blocks. An address this far from the nearer one may have been meant for the other.
_FAR = 1024
# A container's own functions that move or drop its storage say more than their caller does.
_CONTAINER_CHANGE = lazy_regex(r"std::.*::(?:_M_(?:realloc_\w+|default_append|\w+_insert|rehash\w*|mutate)|reserve)$")
# numpy keeps freed blocks below this size, and hands them out again without a call of malloc.
_NUMPY_CACHES_BELOW = 1024


def label(failure: Failure) -> str | None:
    """Returns a name such as `use after free`, or None for any other failure."""
    return _NAMES[failure.memory_bug.kind] if failure.memory_bug else None


def explain(culprit: Culprit) -> Explanation | None:
    """Returns an explanation if the checker stopped the culprit."""
    actor = culprit.failed
    bug = actor.failure.memory_bug if actor else None
    if actor is None or bug is None:
        return None
    thread = actor.failure.thread
    is_far = not -_FAR <= bug.offset < bug.size + _FAR
    history = [*_history(bug, thread)]
    return Explanation(
        cause="code",
        sentence="\n".join([_what_happened(bug, thread), *history[:1]]),
        evidence=(*history[1:], *_doubts(bug, is_far=is_far)),
        next_step=None if is_far else _next_step(bug),
        is_inferred=is_far or (bug.kind in ("overrun", "underrun") and bug.noticed_at in ("free", "exit")),
        precedence=Precedence.WITNESSED,
    )


def _what_happened(bug: MemoryBug, thread: Thread | None) -> str:
    noun = "mapping" if bug.kind == "use_after_unmap" else "block"
    block = f"a {bug.size:,}-byte {noun}" + (f" of {bug.file}" if bug.file else "")
    if re.match(r"a (?:8|1[18][,-])", block):
        block = f"an{block[1:]}"
    if bug.offset >= bug.size:
        target = f"offset {bug.offset:,} of {block}, past the end"
    else:
        target = f"{counted(-bug.offset, 'byte')} before the start of {block}" if bug.offset < 0 else block
    if bug.kind == "double_free":
        action = f"freed {block} again"
    elif bug.kind == "invalid_free":
        action = f"freed an address at offset {bug.offset:,} of {block}"
    elif bug.noticed_at in _VERBS:
        action = f"{_VERBS[bug.noticed_at]} {target}"
    else:
        when = "the process exited" if bug.noticed_at == "exit" else f"it was freed{_by(thread)}"
        return f"something wrote to {target}; that was noticed only when {when}"
    function, caller = _actor_and_caller(thread)
    return f"{function or 'the thread'} {action}{caller}"


def _history(bug: MemoryBug, failing: Thread | None) -> Iterator[str]:
    """Yields who released the block and who made it."""
    is_mapping = bug.kind == "use_after_unmap"
    released = "unmapped" if is_mapping else "first freed" if bug.kind == "double_free" else "freed"
    for verb, thread in ((released, bug.released), ("made" if is_mapping else "allocated", bug.allocated)):
        if thread:
            elsewhere = f", on thread {thread.tid}" if failing and thread.tid != failing.tid else ""
            yield f"the {'mapping' if is_mapping else 'block'} was {verb}{_by(thread)}{elsewhere}"
    if bug.allocated is None:
        yield "the check had no room left in its budget for all backtraces; --memory-budget MB raises that"


def _doubts(bug: MemoryBug, *, is_far: bool) -> Iterator[str]:
    if is_far:
        yield "that is only the nearest guarded block, and the pointer may have been meant for another"
    inner = _native_calls(bug.allocated)[:1]
    if bug.size < _NUMPY_CACHES_BELOW and any("_multiarray_umath" in (frame.library or "") for frame in inner):
        yield "numpy reuses small blocks, so that allocation may be of an earlier array of the same size"


def _next_step(bug: MemoryBug) -> str | None:
    allocated, released = (thread and _own_line(thread) for thread in (bug.allocated, bug.released))
    if bug.kind in ("overrun", "underrun") and allocated:
        return f"compare the indices and lengths used on this block with the size that it got in {named(allocated)}"
    if bug.kind in ("use_after_free", "use_after_unmap") and released:
        return f"keep its owner alive and unchanged past {named(released)}, or copy the data before that line"
    if bug.kind == "double_free" and allocated:
        return f"give the block from {named(allocated)} one owner: look for a second wrapper or a copy of its pointer"
    return None


def _own_line(thread: Thread) -> Frame | None:
    return python_site(thread.frames) or telling_frame(thread.frames)


def _native_calls(thread: Thread | None) -> list[Frame]:
    """Returns the frames inside the innermost Python frame."""
    return list(takewhile(lambda frame: frame.kind == "native", thread.frames if thread else ()))


def _actor_and_caller(thread: Thread | None, *, with_containers: bool = False) -> tuple[str | None, str]:
    """Returns the function that made the call, and `, called from` the user's Python line if that is another frame."""
    native = _native_calls(thread)
    inner = telling_frame(native)
    inside = takewhile(lambda frame: frame is not inner, native) if with_containers else ()
    names = (short_function(frame.function or "").replace("<...>", "") for frame in inside)
    changes = [name for name in names if _CONTAINER_CHANGE.match(name)]
    if inner is None and not changes:
        # Only a binding's or the interpreter's own code is left, or else the Python line says most.
        inner = next((frame for frame in native if not in_system_library(frame)), None)
        inner = inner if inner and inner.function and glue_kind(inner) != "ffi" else None
    line = python_site(thread.frames) if thread else None
    if changes:
        function = changes[0]
    elif inner:
        function = named(inner)
    else:
        return named(line) if line else None, ""
    return function, f", called from {named(line)}" if line else ""


def _by(thread: Thread | None) -> str:
    function, caller = _actor_and_caller(thread, with_containers=True)
    return f" by {function}{caller}" if function else " by code that has no name"
