"""Native code called a function that is gone: a ctypes callback that Python has freed, or unloaded code."""

from itertools import takewhile

from debugtool.diagnosis.explanation import Culprit, Explanation, Precedence
from debugtool.diagnosis.native import (
    NEAR_NULL,
    crash_of,
    frames_of,
    function_names,
    in_extension,
    is_overflow,
    native_calls,
)
from debugtool.diagnosis.phrases import named
from debugtool.knowledge.glue import glue_kind
from debugtool.lazy_regex import lazy_regex

_CALLBACK = lazy_regex(r"closure_fcn|_CallPythonObject|ffi_closure_")


def explain(culprit: Culprit) -> Explanation | None:
    """Returns an explanation if the thread crashed on its way into a callback, before any Python line of that."""
    failure = crash_of(culprit)
    if failure is None or failure.context is None or is_overflow(failure):
        return None
    if failure.context.freed_block:
        return None  # the stale pointer came from a freed object
    calls, trap = native_calls(frames_of(failure)), failure.trap
    inner = list(takewhile(lambda frame: not in_extension(frame), calls))
    caller = next(filter(in_extension, calls), None)
    # libffi's frames lie inside a library's only on the way into a callback.
    is_entering = any(map(_CALLBACK.match, function_names(inner))) or (
        caller and any(glue_kind(each) == "ffi" for each in inner)
    )
    is_astray = bool(trap and calls and (trap.is_instruction_fetch or calls[0].library == "[generated code]"))
    who = named(caller) if caller else "native code"
    if trap and trap.is_instruction_fetch and (trap.address or 0) < NEAR_NULL and not is_entering:
        return None
    if is_entering or (is_astray and failure.context.may_have_callbacks):
        sentence = f"{who} called a callback that Python had probably freed already"
        step = "keep a reference to the CFUNCTYPE object for as long as the library may call it"
    elif trap and trap.is_instruction_fetch and trap.kind == "unmapped" and len(calls) > 1:
        sentence = f"{who} called an address with no code: its library was unloaded, or the pointer to it is stale"
        step = "do not dlclose a library while its threads, callbacks or objects live; or run `dbgrun --check-memory`"
    else:
        return None
    return Explanation(cause="code", sentence=sentence, next_step=step, is_inferred=True, precedence=Precedence.RUNTIME)
