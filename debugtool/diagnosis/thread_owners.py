"""Which library or function a thread works for."""

import re
from collections import Counter

from debugtool.diagnosis.phrases import named
from debugtool.knowledge.glue import is_telling, own_frames, user_frame
from debugtool.knowledge.names import base_name
from debugtool.lazy_regex import lazy_regex
from debugtool.model import Frame, Process, Thread

_PACKAGE = lazy_regex(r"-packages/([A-Za-z_]\w*)")
_STANDARD_MODULE = lazy_regex(r"/python3\.\d+t?/([\w/]+)\.py$")
# What follows a library's name: auditwheel's checksum, Python's tag, and `.so` with its version.
_LIBRARY_SUFFIX = lazy_regex(r"(-[0-9a-f]{8})?\..*")


def library_of(frame: Frame) -> str | None:
    """Returns the package that has this frame's code, such as `onnxruntime`, or else a name such as `libgomp`."""
    path = (frame.file if frame.kind == "python" else frame.library) or ""
    if frame.kind == "native" and (".libs/" in path or re.match(r"lib([gi]?omp|tbb)", base_name(path))):
        return _LIBRARY_SUFFIX.sub("", base_name(path))  # a runtime that a wheel only carries along
    if package := _PACKAGE.search(path):
        return package[1].lstrip("_")
    if frame.kind == "python":
        module = _STANDARD_MODULE.search(path)
        return module[1].removesuffix("/__init__").replace("/", ".") if module else None
    return _LIBRARY_SUFFIX.sub("", base_name(path)) or None


def entry_frame(thread: Thread) -> Frame | None:
    """Returns the function that the thread was started to run."""
    return next(filter(is_telling, reversed(list(own_frames(thread.frames)))), None)


def thread_owners(process: Process) -> Counter[str]:
    """Returns how many threads but the main one each owner has, by phrases such as `of onnxruntime`."""
    return Counter(filter(None, (_owner(thread) for thread in process.threads if thread.tid != process.pid)))


def _owner(thread: Thread) -> str | None:
    entry, own = entry_frame(thread), user_frame(thread.frames)
    if own and own.kind == "python":
        return f"in {named(own)}"
    if entry and (library := library_of(entry)):
        return f"of {library}"
    return f'named "{re.sub(r"[0-9]+", "N", thread.name)}"' if thread.name else None
