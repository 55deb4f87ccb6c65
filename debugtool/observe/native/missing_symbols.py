"""Which library should have defined a symbol or a symbol version, and what it and the others define instead."""

import os
import re
from collections.abc import Iterator, Sequence
from itertools import islice

from debugtool.knowledge.libraries import is_platform, stem_of
from debugtool.knowledge.symbols import last_name, plain_name, without_abi
from debugtool.lazy_regex import lazy_regex
from debugtool.model.native import Definition, Library, LoadFailure, Supplier
from debugtool.observe.native.libraries import library_of, real_path
from debugtool.target.binary.demangle import demangle
from debugtool.target.binary.loaded import SharedObject
from debugtool.target.binary.search import LibrarySearch, NeededLibrary, open_library, system_libraries

_MOST_ALTERNATIVES, _MOST_DEFINITIONS, _MOST_CANDIDATES, _MOST_UNLINKED = 3, 4, 2000, 60
_MOST_OVERLOADS, _MOST_SYSTEM_LIBRARIES = 200, 1500
_PYTHON_API = lazy_regex(r"_?Py(?!Init_)[A-Z_]")


def missing_version(
    search: LibrarySearch, nearby: Sequence[str], wanted_by: SharedObject, supplier_path: str, version: str
) -> LoadFailure | None:
    """Returns the facts of a symbol version that the library at this path lacks. None if it has that version."""
    name = os.path.basename(supplier_path)
    dependency = search.find(name, [wanted_by])
    if dependency.library is None or dependency.library.path != real_path(supplier_path):
        dependency = dependency._replace(library=open_library(supplier_path), found_through="path")
    linkage = dependency.library.linkage if dependency.library else None
    if linkage is None or version in linkage.versions:
        return None
    family = version.rpartition("_")[0]
    newest = [each for each in linkage.versions if re.fullmatch(rf"{re.escape(family)}_[\d.]+", each)][-1:]
    copies = (each for each in _other_copies(dependency, nearby) if each.linkage and version in each.linkage.versions)
    supplier = _supplier(search, dependency, *newest)
    return LoadFailure("version", version, library_of(wanted_by), supplier, _described(copies))


def missing_symbol(
    search: LibrarySearch, nearby: Sequence[str], wanted_by: SharedObject, symbol: str
) -> LoadFailure | None:
    """Returns the facts of a symbol that the loader did not find for this library.

    Returns None if this process would find it, as when the error was passed on from another one.
    """
    name, linkage = demangle(symbol), wanted_by.linkage
    is_lookup = linkage is None or linkage.symbols.index_of(symbol) is None
    if _PYTHON_API.match(symbol) and not is_lookup and (running := running_python(search)):
        return LoadFailure("python_abi", symbol, library_of(wanted_by), running=running)
    dependencies = [each for each in search.dependencies(wanted_by) if each.library]
    linked = [wanted_by, *(each.library for each in dependencies if each.library)]
    overloads = islice(_near_misses(linked, symbol), _MOST_OVERLOADS)
    definitions = sorted(overloads, key=lambda each: without_abi(each.name) != without_abi(name))[:_MOST_DEFINITIONS]
    recorded = linkage and linkage.versioned_supplier(symbol)
    if not recorded and any(each.defines(symbol) for each in linked):
        return None
    better = {each.name: _copies_with(symbol, each, nearby) for each in dependencies if recorded in (None, each.name)}
    with_near_miss = {definition.library.path for definition in definitions}
    chosen = (
        next((each for each in dependencies if each.name == recorded or better.get(each.name)), None)
        or next((each for each in dependencies if each.library and each.library.path in with_near_miss), None)
        or (None if is_lookup else _with_nearest_names(wanted_by, dependencies, symbol))
    )
    alternatives = better.get(chosen.name, ()) if chosen else ()
    if not (definitions or alternatives or is_lookup):
        definitions = list(islice(_in_unlinked(search, nearby, linked, symbol), 1))
        if not (definitions or chosen):
            definitions = list(islice(_in_the_system(symbol), 1))
    supplier = _supplier(search, chosen) if chosen else None
    return LoadFailure("symbol", name, library_of(wanted_by), supplier, alternatives, tuple(definitions), is_lookup)


def running_python(search: LibrarySearch) -> str | None:
    """Returns the interpreter's version and build flags, as in `3.13t`."""
    interpreters = (each.elf for each in search.loaded.objects if each.elf and each.elf.is_interpreter)
    return next(filter(None, (elf.python_abi for elf in interpreters)), None)


def _supplier(search: LibrarySearch, dependency: NeededLibrary, newest_version: str | None = None) -> Supplier:
    library = dependency.library
    assert library
    loaded_by = library_of(search.loaded.loaded_by(library)) if dependency.found_through == "loaded" else None
    return Supplier(library_of(library), dependency.found_through, loaded_by, library.is_deleted, newest_version)


def _described(libraries: Iterator[SharedObject]) -> tuple[Library, ...]:
    return tuple(map(library_of, islice(libraries, _MOST_ALTERNATIVES)))


def _other_copies(dependency: NeededLibrary, nearby: Sequence[str]) -> Iterator[SharedObject]:
    used, suffix = dependency.library, "/" + os.path.basename(dependency.name)
    paths = [real_path(path) for path in nearby if path.endswith(suffix)]
    if used and used.is_deleted:
        paths.insert(0, used.path)
    others = (path for path in dict.fromkeys(paths) if not used or used.is_deleted or path != used.path)
    return filter(None, map(open_library, others))


def _copies_with(symbol: str, dependency: NeededLibrary, nearby: Sequence[str]) -> tuple[Library, ...]:
    if dependency.library and dependency.library.defines(symbol):
        return ()
    return _described(each for each in _other_copies(dependency, nearby) if each.defines(symbol))


def _near_misses(libraries: Sequence[SharedObject], symbol: str) -> Iterator[Definition]:
    """Yields the symbols of the same name with other parameters or linkage, and else hidden ones of that very name."""
    wanted = plain_name(demangle(symbol))
    word = "\0PyInit_" if symbol.startswith("PyInit_") else last_name(wanted)
    scopes = [part for part in re.findall(r"\w+", wanted) if part in symbol]
    has_found = False
    for library in libraries:
        names = library.linkage.symbols.defined_with(word) if library.linkage and word else iter(())
        fitting = (name for name in names if word.startswith("\0") or all(scope in name for scope in scopes))
        for name in dict.fromkeys(map(demangle, islice(fitting, _MOST_CANDIDATES))):
            if name != demangle(symbol) and (word.startswith("\0") or plain_name(name) == wanted):
                has_found = True
                yield Definition(name, library_of(library))
    for library in () if has_found else libraries:
        is_candidate = not (is_platform(library.path) or library.defines(symbol))
        if library.linkage and is_candidate and library.linkage.all_symbols.definition(symbol):
            yield Definition(demangle(symbol), library_of(library), is_exported=False)


def _with_nearest_names(
    wanted_by: SharedObject, dependencies: Sequence[NeededLibrary], symbol: str
) -> NeededLibrary | None:
    """Returns the dependency with other members of the symbol's class or namespace, or C names with its prefix."""
    if symbol.startswith("_Z"):
        scopes = plain_name(demangle(symbol)).split("::")
        prefixes = ["".join(f"{len(each)}{each}" for each in scopes[:end]) for end in range(len(scopes), 0, -1)]
        parts = [f"\0_ZN{qualifier}{prefix}" for prefix in prefixes for qualifier in ("", "K")]
    else:
        ends = [match.start() for match in re.finditer(r"(?<=[a-z0-9])[A-Z_]|(?<=[A-Z])_", symbol)]
        parts = [f"\0{symbol[: end + 1]}" for end in reversed(ends)] + [f"\0{symbol[:end]}" for end in ends[:1]]

    def has_names_with(library: SharedObject | None, part: str) -> bool:
        table = library.linkage.symbols if library and library.linkage else None
        symbols = map(table.definition, islice(table.defined_with(part), 50)) if table else iter(())
        # Every user of a class has weak copies of its inline members.
        return any(each and not each.is_weak for each in symbols)

    candidates = [each for each in dependencies if each.library and not is_platform(each.library.path)]
    for part in parts:
        if found := next((each for each in candidates if has_names_with(each.library, part)), None):
            return found
        if has_names_with(wanted_by, part):
            break
    return None


def _in_unlinked(
    search: LibrarySearch, nearby: Sequence[str], linked: Sequence[SharedObject], symbol: str
) -> Iterator[Definition]:
    """Yields the symbol's definitions in libraries that are loaded, lie next to the job, or are named like it."""
    prefix = re.match(r"_*([A-Za-z][a-z]*|)", plain_name(demangle(symbol)).lower())
    start = f"lib{prefix[1][:5] if prefix else ''}"
    by_name = [path for path in nearby if stem_of(path).lower().startswith(start)]
    paths = dict.fromkeys([*by_name[:_MOST_UNLINKED], *nearby[:_MOST_UNLINKED]])
    for libraries in (search.loaded.objects, filter(None, map(open_library, paths))):
        for library in libraries:
            if all(library.path != each.path for each in linked) and library.defines(symbol):
                yield Definition(demangle(symbol), library_of(library), is_linked=False)


def _in_the_system(symbol: str) -> Iterator[Definition]:
    """Yields the symbol's definitions in the libraries that `ldconfig` has listed.

    Short names come first: a library such as libz is likelier to be meant than one that carries a copy of it.
    """
    paths = sorted(system_libraries(), key=lambda path: len(stem_of(path)))[:_MOST_SYSTEM_LIBRARIES]
    for library in filter(None, map(open_library, paths)):
        if library.defines(symbol):
            yield Definition(demangle(symbol), library_of(library), is_linked=False)
