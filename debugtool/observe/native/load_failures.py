"""Why a library or an extension module could not be loaded. The error's text says what to look for in the files."""

import os
import re
from collections.abc import Iterator, Sequence
from functools import cached_property
from glob import escape
from itertools import islice

from debugtool.knowledge import loader_errors as errors
from debugtool.knowledge.libraries import is_platform, stem_of
from debugtool.lazy_regex import lazy_regex
from debugtool.model.native import LoadFailure
from debugtool.observe.native.libraries import library_at, library_of, nearby_libraries, paths_like
from debugtool.observe.native.missing_symbols import missing_symbol, missing_version, running_python
from debugtool.target.binary.loaded import SharedObject
from debugtool.target.binary.search import LibrarySearch, defect_of, open_library
from debugtool.target.linux import mounts
from debugtool.target.linux.procfs import printable

_MOST_ALTERNATIVES = 3
_PT_GNU_STACK, _EXECUTABLE = 0x6474E551, 1
_TAG = lazy_regex(r"\.cpython-3(\d+t?)[dm]*-([^/]*)\.so$")


class LoadInspector:
    """`opened` is the file that Python or ctypes was loading, and `python_path` where modules are looked for."""

    def __init__(self, search: LibrarySearch, opened: str | None, python_path: Sequence[str]) -> None:
        self._search, self._opened, self._python_path = search, opened, python_path

    def inspect(self, text: str) -> LoadFailure | None:
        """Returns what the files show of the error that this text tells of, or None if they do not bear it out."""
        readers = (
            (errors.UNDEFINED_SYMBOL, self._symbol),
            (errors.SYMBOL_VERSION, self._symbol),
            (errors.MISSING_VERSION, self._version),
            (errors.NOT_OPENED, self._not_opened),
            (errors.STATIC_TLS, self._static_tls),
            (errors.NOT_MAPPED, self._noexec),
            (errors.EXECUTABLE_STACK, self._executable_stack),
            (errors.NO_INIT_FUNCTION, self._no_init_function),
            (errors.OTHER_PYTHON, self._other_python),
            (errors.NUMPY_ABI, self._numpy_abi),
            (errors.NO_MODULE, self._no_module),
        )
        found = (read(*match.groups()) for pattern, read in readers if (match := re.search(pattern, text, re.M)))
        return next(filter(None, found), None)

    def _absolute(self, path: str) -> str:
        return os.path.normpath(os.path.join(self._search.directory, path))

    @cached_property
    def _root(self) -> SharedObject | None:
        return self._search.find(self._opened).library if self._opened else None

    def _library(self, name: str) -> SharedObject | None:
        """Returns the library that an error names.

        The loader names a library as it was asked for, which may be without a folder.
        """
        needed = self._search.dependencies(self._root) if self._root and "/" not in name else ()
        return next((each.library for each in needed if each.name == name), None) or self._search.find(name).library

    def _nearby(self, library: SharedObject | None) -> list[str]:
        return nearby_libraries(self._search, self._python_path, library.path if library else None)

    def _symbol(self, path: str, symbol: str) -> LoadFailure | None:
        library = self._library(path)
        return missing_symbol(self._search, self._nearby(library), library, symbol) if library else None

    def _version(self, supplier: str, version: str, path: str) -> LoadFailure | None:
        library = self._library(path)
        if library is None:
            return None
        return missing_version(self._search, self._nearby(library), library, self._absolute(supplier), version)

    def _not_opened(self, name: str) -> LoadFailure | None:
        needed = self._search.dependencies(self._root) if self._root else []
        dependency = next((each for each in needed if each.name == name), None)
        user = dependency.needed_by if dependency else None
        users = list(filter(None, [user, self._root]))
        wanted_by = library_of(user) if user else None
        for path, _ in self._search.candidates(name, users):
            if defect := defect_of(path):
                return LoadFailure("bad_file", printable(os.path.normpath(path)), wanted_by, defect=defect)
        if (dependency or self._search.find(name)).library:
            return None
        nearby, file = self._nearby(self._root), os.path.basename(name)
        similar = [path for path in nearby if stem_of(path) == stem_of(file)]
        similar.sort(key=lambda path: (os.path.basename(path) != file, path.endswith(".so")))
        usable = {each.path: each for each in reversed(list(islice(filter(None, map(open_library, similar)), 8)))}
        found = sorted(usable.values(), key=lambda each: similar.index(each.name))[:_MOST_ALTERNATIVES]
        return LoadFailure("not_found", name, wanted_by, alternatives=tuple(library_at(each.name) for each in found))

    def _static_tls(self, name: str) -> LoadFailure | None:
        library = self._library(name)
        if library is None:
            return None
        sizes = {each: each.linkage.static_tls for each in self._search.loaded.objects if each.linkage}
        users = sorted(
            (each for each in sizes if sizes[each] and not is_platform(each.path)), key=lambda each: -sizes[each]
        )
        tls_users = tuple(map(library_of, users[:_MOST_ALTERNATIVES]))
        return LoadFailure("static_tls", name, library_of(library), tls_users=tls_users)

    def _noexec(self, name: str) -> LoadFailure | None:
        library = self._library(name)
        if library is None:
            return None
        flags = mounts.unless_stalled(library.path, lambda: os.statvfs(library.path).f_flag, 0)
        return LoadFailure("noexec", name, library_of(library)) if flags & os.ST_NOEXEC else None

    def _executable_stack(self, name: str) -> LoadFailure | None:
        library = self._library(name)
        if library is None or library.elf is None:
            return None
        flags = next((part.flags for part in library.elf.segments if part.type == _PT_GNU_STACK), _EXECUTABLE)
        return LoadFailure("executable_stack", name, library_of(library)) if flags & _EXECUTABLE else None

    def _no_init_function(self, symbol: str) -> LoadFailure | None:
        return self._symbol(self._opened, symbol) if self._opened else None

    def _newest_libraries(self) -> Iterator[SharedObject]:
        """Yields the loaded libraries other than the platform's, newest first.

        A module whose initialisation fails stays loaded, and only what it has imported comes after it.
        """
        return (each for each in reversed(self._search.loaded.objects) if not is_platform(each.path))

    def _other_python(self, built_for: str) -> LoadFailure | None:
        library, running = next(self._newest_libraries(), None), running_python(self._search)
        if library is None or running in (None, built_for):
            return None
        return LoadFailure("python_abi", "", library_of(library), built_for=built_for, running=running)

    def _numpy_abi(self) -> LoadFailure | None:
        numpy = next((each for each in self._search.loaded.objects if "/_multiarray_umath." in each.path), None)
        for library in self._newest_libraries() if numpy else ():
            constants = library.elf.contents(".rodata") if library.elf and "/numpy/" not in library.path else b""
            if numpy and re.search(rb"_ARRAY_API|size changed, may indicate", constants):
                # numpy's headers have looked for this module since 2.0, and only for `numpy.core` before.
                is_for_1 = b"numpy.core.multiarray" in constants and b"numpy._core" not in constants
                built_for = "1.x" if is_for_1 else "2.x" if b"numpy._core" in constants else None
                running = library_of(numpy).version
                return LoadFailure("numpy_abi", "numpy", library_of(library), built_for=built_for, running=running)
        return None

    def _no_module(self, *names: str | None) -> LoadFailure | None:
        name, running = next(filter(None, names)), running_python(self._search)
        folders = [os.path.dirname(self._opened)] if self._opened else self._python_path
        places = dict.fromkeys(
            [name.replace(".", "/"), name.rpartition(".")[2]] if self._opened else [name.replace(".", "/")]
        )
        stems = (escape(self._absolute(f"{folder or '.'}/{place}")) for folder in folders for place in places)
        builds = [(path, tag) for stem in stems for path in paths_like(f"{stem}.*.so") if (tag := _TAG.search(path))]
        for path, tag in builds:
            if f"3.{tag[1]}" == running:
                defect = defect_of(path)
                return defect and LoadFailure("bad_file", printable(path), defect=defect)
        if not (builds and running):
            return None
        path, tag = builds[-1]
        return LoadFailure("python_abi", "", library_at(path), built_for=f"3.{tag[1]}", running=running)
