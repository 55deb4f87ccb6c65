"""The source of native frames: its lines, and for Cython the `.pyx` line behind a line of generated C."""

import os

from msgspec.structs import replace

from debugtool.lazy_regex import lazy_regex
from debugtool.model import Frame
from debugtool.observe.capture.ownership import is_user_file
from debugtool.observe.capture.source import line_of_source, source_lines
from debugtool.target.binary.elf import ElfFile

# Cython puts this before the name of each variable of the source.
CYTHON_VARIABLE = "__pyx_v_"
_CYTHON_FUNCTION = lazy_regex(r"__pyx_(?:pw|pf|f|gb|fuse_\w+?|pymod_exec)_")
# Cython starts the C for each statement with a comment that names its place, and marks it among the lines around it.
_CYTHON_PLACE = lazy_regex(r'\s*/\* "(.+)":(\d+)\s*$')
_CYTHON_STATEMENT = lazy_regex(r"\s*\* (.*?)\s+# <{14}\s*$")
_CYTHON_CONTEXT = 4


def lines_built_from(file: str | None, library: ElfFile) -> list[str]:
    """Returns no lines for a file that is newer than the library, since they may not be the ones that were compiled."""
    return source_lines(file, os.fstat(library.descriptor).st_mtime) if file and os.path.isabs(file) else []


def with_source(frame: Frame, library: ElfFile) -> Frame:
    if _CYTHON_FUNCTION.match(frame.function or ""):
        arguments = ((name.removeprefix(CYTHON_VARIABLE), text) for name, text in frame.arguments)
        frame = replace(frame, arguments=tuple(each for each in arguments if not each[0].startswith("__pyx_")))
    lines = lines_built_from(frame.file, library)
    if not (frame.file and frame.line and frame.line <= len(lines)):
        return frame
    if _CYTHON_FUNCTION.match(frame.function or "") and (mapped := _in_cython_source(frame, frame.file, lines)):
        return mapped
    return replace(frame, source=line_of_source(lines, frame.line))


def _in_cython_source(frame: Frame, c_file: str, lines: list[str]) -> Frame | None:
    for index in reversed(range(frame.line or 0)):
        if place := _CYTHON_PLACE.match(lines[index]):
            marked = filter(None, map(_CYTHON_STATEMENT.match, lines[index : index + _CYTHON_CONTEXT + 1]))
            # The name is relative to the folder that holds the package, which the C file need not be in.
            beside = os.path.join(os.path.dirname(c_file), os.path.basename(place[1]))
            file = beside if os.path.isfile(beside) else place[1]
            user = frame.user and is_user_file(file) and not file.startswith("View.MemoryView")
            return replace(frame, file=file, line=int(place[2]), source=next((m[1] for m in marked), None), user=user)
    return None
