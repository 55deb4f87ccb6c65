"""The allocator or the interpreter has come upon memory that other code damaged earlier."""

from collections.abc import Sequence
from itertools import takewhile

from debugtool.diagnosis.explanation import Culprit, Explanation, Precedence
from debugtool.diagnosis.native import (
    NEAR_NULL,
    api_call,
    context_of,
    crash_of,
    frames_of,
    function_names,
    in_interpreter,
    is_overflow,
    memory_check_step,
    native_calls,
    says,
    suspects,
)
from debugtool.knowledge.glue import in_system_library
from debugtool.knowledge.libraries import (
    is_allocator,
    stem_of,
)
from debugtool.lazy_regex import lazy_regex
from debugtool.model import Failure, Frame

_HEAP_CHECK = (
    r"^(?:(?:free|malloc|realloc|calloc|munmap_chunk|mremap_chunk|malloc_consolidate|_?int_\w+|tcache_thread_shutdown)"
    r"\(\):|double free or|corrupted (?:size|double-linked))|malloc\.c:\d+|Fatal glibc error: malloc"
    r"|^\*\*\* Error in .*(?:free|alloc|corrupt)|Attempt to free invalid pointer"
)
_DOUBLE_FREE = r"double free detected|double free or corruption \((?:fasttop|top)\)"
_OBJECT_CHECK = r"GC object already tracked|object has negative ref|refcount is too small|Inconsistent interned string"
_ALLOCATOR = lazy_regex(
    r"(?:__GI_)?_*(?:libc_|int_)?(?:malloc|free|cfree|calloc|realloc|memalign)(?:_\w+)?$|unlink_chunk|tcache_|sysmalloc"
    r"|arena_for_chunk|heap_for_ptr"
)
_DAMAGED_OBJECT = (
    "a Python object was damaged or freed earlier, as by a wrong reference count in an extension;"
    " this line only noticed it"
)


def explain(culprit: Culprit) -> Explanation | None:
    """Returns an explanation if a heap check failed, or the crash is in the allocator or the interpreter itself."""
    failure = crash_of(culprit)
    if failure is None or is_overflow(failure) or (sentence := _damage(failure)) is None:
        return None
    extensions = context_of(failure).extensions
    evidence = (
        [f"native code that could have done it, the likeliest first: {suspects(extensions)}"] if extensions else []
    )
    evidence += (f"{each.path} is a second allocator in the process" for each in extensions if is_allocator(each.path))
    # The interpreter's small objects do not come from malloc by default.
    condition = " if PYTHONMALLOC=malloc is set" if sentence is _DAMAGED_OBJECT else ""
    step = memory_check_step(culprit, f"stops at the access that does the damage{condition}")
    return Explanation(
        cause="code",
        sentence=sentence,
        evidence=tuple(evidence),
        next_step=step,
        is_inferred=True,
        identity=_identity(failure, sentence),
        precedence=Precedence.GENERAL,
    )


def _identity(failure: Failure, sentence: str) -> tuple[str, ...]:
    """Returns nothing for a crash that comes at the same line each time, such as a second free or a null pointer."""
    extensions = context_of(failure).extensions
    is_null = failure.trap is not None and failure.trap.address is not None and failure.trap.address < NEAR_NULL
    if says(failure, "double free detected") or (sentence is _DAMAGED_OBJECT and (is_null or not extensions)):
        return ()
    return "damaged memory", *sorted({each.package or stem_of(each.path) for each in extensions})


def _damage(failure: Failure) -> str | None:
    calls = native_calls(frames_of(failure))
    if says(failure, _DOUBLE_FREE):
        return "this heap block had been freed earlier, and this line only freed it again"
    if says(failure, r"invalid pointer"):
        return "this pointer did not come from malloc, or the heap was damaged earlier and this line only noticed it"
    in_libc = takewhile(in_system_library, calls)
    is_in_allocator = any(map(_ALLOCATOR.match, function_names(in_libc))) or any(
        is_allocator(each.library or "") for each in calls[:1]
    )
    is_bad_access = (
        failure.trap is not None and failure.signal in ("SIGSEGV", "SIGBUS") and failure.trap.kind != "unbacked"
    )
    if says(failure, _HEAP_CHECK) or (is_bad_access and is_in_allocator):
        return "the heap was damaged earlier, by a write outside a block or after its free; this line only noticed it"
    if says(failure, _OBJECT_CHECK) or (is_bad_access and _is_interpreters_own(failure, calls)):
        return _DAMAGED_OBJECT
    return None


def _is_interpreters_own(failure: Failure, calls: Sequence[Frame]) -> bool:
    """Returns whether the interpreter crashed by itself, which points to a damaged object.

    The interpreter hardly ever crashes on sound objects, unless it is called in a way that it does not allow.
    """
    if not (calls and in_interpreter(calls[0]) and context_of(failure).holds_gil):
        return False
    is_null = failure.trap is not None and failure.trap.address is not None and failure.trap.address < NEAR_NULL
    is_direct = api_call(calls) is not None and sum(not each.inlined for each in takewhile(in_interpreter, calls)) <= 2
    return not (is_null and is_direct) and not any("/_ctypes." in (each.library or "") for each in calls[:4])
