"""gevent and eventlet, which run many greenlets on one thread. Their hub switches to another only when one yields."""

from debugtool.knowledge.glue import innermost_native_call, is_telling
from debugtool.lazy_regex import lazy_regex
from debugtool.model import Thread

_PACKAGE = lazy_regex(r"/(gevent|eventlet)/")
# gevent runs blocking calls on real threads of this module.
_THREAD_POOL = lazy_regex(r"/gevent/threadpool\.py$|/eventlet/tpool\.py$")


def package_of_greenlet(thread: Thread) -> str | None:
    """Returns `gevent` or `eventlet` if the thread is in a greenlet of theirs, which the first greenlet is not."""
    paths = [frame.file if frame.kind == "python" else frame.library for frame in thread.frames]
    if any(_THREAD_POOL.search(path or "") for path in paths):
        return None
    return next((match[1] for path in paths if (match := _PACKAGE.search(path or ""))), None)


def blocks_outside_hub(thread: Thread) -> bool:
    """Returns whether it sleeps in a system call that is not the hub's own wait for events."""
    native = next(filter(is_telling, innermost_native_call(thread.frames)), None)
    python = next((frame for frame in thread.frames if frame.kind == "python"), None)
    paths = (native and native.library, python and python.file)
    is_waiting = thread.wait is not None and thread.wait.kind not in ("gil", "input", "idle") and thread.syscall
    return bool(is_waiting) and not any(_PACKAGE.search(path or "") for path in paths)


def holds_up_hub(thread: Thread) -> bool:
    """Returns whether a spawned greenlet blocks this thread, so that none of the others can run."""
    return package_of_greenlet(thread) is not None and blocks_outside_hub(thread)
