"""Which libraries may have the native place that a `--break` names, and which of their names come near it."""

import os
from collections.abc import Iterable, Iterator
from difflib import get_close_matches
from itertools import islice

from debugtool.inject.nearest import NearNames
from debugtool.inject.spec import BREAK_IN_NATIVE_CODE, Spec
from debugtool.knowledge.names import short_function
from debugtool.lazy_regex import lazy_regex
from debugtool.observe.capture.ownership import is_user_file
from debugtool.target.binary.demangle import demangle
from debugtool.target.binary.elf import ElfFile

# The linker lets a file's name share the bytes of the function that initialises that file's variables.
_FILE_NAME = lazy_regex(rb"\0(?:_GLOBAL__sub_I_)?([\w+-]+\.\w{1,3})(?=\0)")
_MOST_SYMBOLS = 20_000
_PARTS_OF_GLIBC = ("libm.", "libm-", "libmvec", "libdl", "librt.", "libpthread", "libutil.", "libnss_", "libresolv")
_STANDARD_LIBRARY = ("_ZNSt", "_ZNKSt", "_ZSt", "_ZN9__gnu_cxx", "_ZN8pybind11", "_ZNK8pybind11", "_ZT", "_ZG", "_ZZ")


def may_have(library: ElfFile, spec: Spec) -> bool:
    """Returns whether gdb should look for the place in this library."""
    name = spec.target[-1]
    if spec.fault != BREAK_IN_NATIVE_CODE:
        # A plain name such as `step` or `forward` is far more often Python's than libc's or torch's.
        if library.is_runtime or not is_user_file(library.path):
            return not library.is_runtime and library.address_of(name) is not None
    elif _has_own_lines(library):
        return True  # a line, or a function that was inlined, has no symbol
    elif spec.arguments:
        return False
    # Constructors, destructors and operators are mangled without their names.
    owner = spec.target[-2:][0]
    words = [owner] if name in (owner, f"~{owner}") or name.startswith("operator") else [owner, name]
    names = library.symbol_names()
    is_in_mangled = all(f"{len(word)}{word}".encode() in names for word in words)
    return is_in_mangled or any(library.address_of(name, table) for table in (".dynsym", ".symtab") if owner == name)


def _has_own_lines(library: ElfFile) -> bool:
    """Returns whether the library has line information that is worth searching.

    Many machines have debug files for all parts of glibc, which every process loads.
    """
    is_of_system = library.is_runtime or os.path.basename(library.path).startswith(_PARTS_OF_GLIBC)
    return library.has_lines and not is_of_system


def nearest_function(spec: Spec, libraries: Iterable[ElfFile]) -> str | None:
    near = NearNames(spec.target)
    for library in libraries:
        names = (short_function(demangle(symbol)) for symbol in islice(_candidates(library, spec), _MOST_SYMBOLS))
        near.add({tuple(name.replace("<...>", "").split("::")) for name in names}, is_user_file(library.path))
    nearest = near.nearest()
    return nearest and nearest.replace(".", "::")


def _candidates(library: ElfFile, spec: Spec) -> Iterator[str]:
    """Yields all of the user's own symbols. Of an installed library's, one of the names has to be right."""
    if library.is_runtime:
        return
    is_own, names = is_user_file(library.path), library.symbol_names()
    pieces = [f"{len(word)}{word}".encode() for word in spec.target[-2:]]
    for symbol in names.split(b"\0") if is_own or any(piece in names for piece in pieces) else ():
        if is_own or any(piece in symbol for piece in pieces):
            text = symbol.decode(errors="replace")
            if text.isidentifier() and not text.startswith(_STANDARD_LIBRARY):
                yield text


def nearest_source_file(spec: Spec, libraries: Iterable[ElfFile]) -> str | None:
    """Returns the name of a source file of a library with lines. It is the wanted one, if that is there."""
    tables = (library.symbol_names() for library in libraries if _has_own_lines(library))
    files = {os.fsdecode(name) for table in tables for name in _FILE_NAME.findall(table)}
    return next(iter(get_close_matches(os.path.basename(spec.target[0]), files, 1)), None)
