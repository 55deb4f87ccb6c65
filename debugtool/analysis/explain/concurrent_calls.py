"""Several of the program's threads were in one library as it crashed, which many libraries do not allow.

A thread that had already left the library is not seen, and neither is a race that ends in an exception.
"""

from debugtool.diagnosis.explanation import Culprit, Explanation, Precedence
from debugtool.diagnosis.native import api_call, context_of, crash_of, in_extension, is_overflow, native_calls, says
from debugtool.diagnosis.phrases import site
from debugtool.knowledge.names import base_name
from debugtool.knowledge.waits import communicates
from debugtool.knowledge.words import counted, thread_name
from debugtool.lazy_regex import lazy_regex
from debugtool.model import Thread

_MOST_NAMED = 3
# The pool, and the number of the worker in it.
_POOL_WORKER = lazy_regex(r"(ThreadPoolExecutor-\d+_)(\d{1,6})")


def explain(culprit: Culprit) -> Explanation | None:
    """Returns the other threads that were in the library.

    Its own workers do not count, since it started them itself.
    """
    failure = crash_of(culprit)
    if failure is None or culprit.failed is None or failure.thread is None or is_overflow(failure):
        return None
    own, inner = failure.thread, next(filter(in_extension, native_calls(failure.thread.frames)), None)
    line = _innermost_line(own)
    # The GIL keeps other Python threads out, unless they wait inside.
    if inner is None or line is None or failure.throw or context_of(failure).holds_gil is not False:
        return None
    if not (failure.trap or says(failure, r"free|alloc|corrupt|Assertion")) or api_call(own.frames):
        return None
    others = [thread for thread in culprit.failed.process.threads if thread.tid != own.tid]
    inside = [thread for thread in others if _is_inside(thread, inner.library, line)]
    library = base_name(inner.library or "")
    if not inside:
        return _on_one_of_several_workers(own, others, library)
    return Explanation(
        cause="code",
        sentence=f"{counted(len(inside), 'other thread')} had also called into {library} at that moment,"
        " without the GIL: they may share something that is not thread-safe",
        evidence=tuple(f"{thread_name(thread)} was{site(thread.frames)}" for thread in inside[:_MOST_NAMED]),
        next_step=f"hold one lock around all calls into {library}, or use processes in place of threads",
        is_inferred=True,
    )


def _on_one_of_several_workers(own: Thread, others: list[Thread], library: str) -> Explanation | None:
    """Returns a lead if the crashed thread is one of several workers of a pool.

    The others may have left the library, or ended, before they were captured. That is a lead, and no cause.
    """
    worker = _POOL_WORKER.fullmatch(own.name or "")
    if not worker or not (int(worker[2]) or any((each.name or "").startswith(worker[1]) for each in others)):
        return None
    lead = f"it ran without the GIL on one of a pool's threads: try one worker, in case {library} is not thread-safe"
    return Explanation(cause="unknown", evidence=(lead,), precedence=Precedence.FALLBACK)


def _innermost_line(thread: Thread) -> tuple[str | None, int | None] | None:
    return next(((frame.file, frame.line) for frame in thread.frames if frame.kind == "python"), None)


def _is_inside(thread: Thread, library: str | None, line: tuple[str | None, int | None]) -> bool:
    """Returns whether the thread is in a call into the library.

    The others run on for a moment after the fault, so one that has just returned to the same line counts too.
    """
    if communicates(thread):
        return False
    own_line = _innermost_line(thread)
    is_in_library = any(frame.library == library for frame in native_calls(thread.frames))
    return own_line is not None and (is_in_library or own_line == line)
