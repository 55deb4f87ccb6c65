"""Symbols and runtimes that a process has twice, among the libraries on a failing stack.

Two copies of a symbol among the libraries that its user links to itself are not noticed.
"""

from collections.abc import Collection, Iterator, Sequence
from itertools import islice

from debugtool.knowledge.libraries import REGISTERED_TWICE, is_allocator, is_platform, runtime_of
from debugtool.lazy_regex import lazy_regex
from debugtool.model.native import Binding, Duplicate, DuplicateKind
from debugtool.observe.native.libraries import library_of
from debugtool.target.binary.demangle import demangle
from debugtool.target.binary.loaded import LoadedLibraries, SharedObject
from debugtool.target.linux import procfs

_MOST_USERS, _MOST_COMPARED, _MOST_BINDINGS, _MOST_COPIES = 4, 300, 6, 4
_MOST_TABLE_BYTES, _MOST_SEARCHED_BYTES = 16 << 20, 128 << 20
# These are meant to be replaced.
_REPLACEABLE = lazy_regex(r"_Z(nw|na|dl|da)|(m|c|re|v|aligned_)alloc$|free$|(posix_)?memalign$|xerbla|P?MPI_")
# std::locale::classic(), which no header defines.
_IN_LIBSTDCXX = "_ZNSt6locale7classicEv"
_REGISTERED_NAME = lazy_regex(r"[\w/.-]+\.proto\b|(?<=[\"'`])[\w:./-]{2,}(?=[\"'`])|(?<=namespace )\w+")


def foreign_bindings(
    memory: procfs.Memory, loaded: LoadedLibraries, on_stack: Sequence[SharedObject], functions: Collection[int]
) -> tuple[Binding, ...]:
    """Returns the symbols of these libraries that lead past their own definitions, those of running `functions` first.

    The addresses are read from each library's global offset table, so they are the ones that its calls went to.
    """
    users = [each for each in on_stack if not is_platform(each.path)][:_MOST_USERS]
    found = [pair for user in users for pair in islice(_bindings_of(memory, loaded, user, functions), _MOST_BINDINGS)]
    found.sort(key=lambda pair: (not pair[0], pair[1].has_same_size))
    return tuple(binding for _, binding in found[:_MOST_BINDINGS])


def _bindings_of(
    memory: procfs.Memory, loaded: LoadedLibraries, user: SharedObject, functions: Collection[int]
) -> Iterator[tuple[bool, Binding]]:
    slots = user.linkage.slots() if user.linkage else []
    if not (user.linkage and slots):
        return
    first = min(slots)[0]
    table = memory.words(user.bias + first, min(max(slots)[0] + 8 - first, _MOST_TABLE_BYTES) // 8)
    targets = [(table[at], index) for address, index in slots if (at := (address - first) // 8) < len(table)]
    scope = loaded.dependencies(user)
    # One look-up serves all addresses in a page, and nearly all of them lie in the library itself.
    owners = {page: loaded.at(page << 12) for page in {target >> 12 for target, _ in targets}}
    foreign = {each for each in owners.values() if each and each is not user and not _may_replace(each)}
    leaving = [(target not in functions, target, index) for target, index in targets if owners[target >> 12] in foreign]
    compared = 0
    for is_off_stack, target, index in sorted(leaving):
        symbol, actual = user.linkage.symbols.at(index), owners[target >> 12]
        if not (symbol and actual and actual.linkage) or (actual in scope and not symbol.is_defined):
            continue
        if (symbol.is_weak and is_off_stack) or _REPLACEABLE.match(symbol.name):
            continue
        if (compared := compared + 1) > _MOST_COMPARED:
            return
        expected = next((each for each in scope if each.defines(symbol.name)), None)
        own = expected and expected.linkage and expected.linkage.symbols.definition(symbol.name)
        other = actual.linkage.symbols.definition(symbol.name)
        if expected and own and other and not _are_same_build(expected, actual):
            libraries = map(library_of, (user, actual, expected, loaded.loaded_by(actual)))
            facts = other.is_function, own.is_weak, own.size == other.size
            yield not is_off_stack, Binding(demangle(symbol.name), *libraries, *facts)  # type: ignore[call-arg, arg-type]


def _may_replace(library: SharedObject) -> bool:
    return is_platform(library.path) or is_allocator(library.path)


def _are_same_build(one: SharedObject, other: SharedObject) -> bool:
    return one is other or bool(one.elf and other.elf and one.elf.build_id and one.elf.build_id == other.elf.build_id)


def duplicates(loaded: LoadedLibraries, on_stack: Sequence[SharedObject], words: str) -> tuple[Duplicate, ...]:
    """Returns the runtimes on the stack that are loaded twice, and who holds a name that `words` call a duplicate."""
    found = []
    if REGISTERED_TWICE.search(words):
        holders = ((name, _holders_of(name, loaded)) for name in _REGISTERED_NAME.findall(words)[:2])
        found += [_duplicate("registration", name, each, loaded) for name, each in holders if len(each) > 1][:1]
    runtimes = {each: runtime_of(each.path) for each in loaded.objects}
    for name in dict.fromkeys(filter(None, map(runtimes.get, on_stack))):
        copies = [each for each, runtime in runtimes.items() if runtime == name]
        found += [_duplicate("runtime", name, copies, loaded)] if len({each.path for each in copies}) > 1 else []
    if any(each.defines(_IN_LIBSTDCXX) for each in on_stack):
        copies = [each for each in dict.fromkeys([*on_stack, *loaded.objects]) if each.defines(_IN_LIBSTDCXX)]
        is_linked_in = not all(is_platform(each.path) for each in copies[:_MOST_COPIES])
        found += [_duplicate("cpp_runtime", "libstdc++", copies, loaded)] if copies[1:] and is_linked_in else []
    return tuple(found)


def _duplicate(kind: DuplicateKind, name: str, copies: Sequence[SharedObject], loaded: LoadedLibraries) -> Duplicate:
    libraries = tuple(map(library_of, copies[:_MOST_COPIES]))
    loaders = tuple(library_of(loaded.loaded_by(each)) for each in copies[:_MOST_COPIES])
    return Duplicate(kind, name, libraries, loaders)


def _holders_of(name: str, loaded: LoadedLibraries) -> list[SharedObject]:
    """Returns the two newest libraries that have this name as a constant, in the order in which they were loaded."""
    holders: list[SharedObject] = []
    key, left = b"\0" + name.encode() + b"\0", _MOST_SEARCHED_BYTES
    for library in reversed(loaded.objects):
        section = library.elf.sections.get(".rodata") if library.elf and not is_platform(library.path) else None
        if library.elf and section and section.size <= left and len(holders) < 2:
            left -= section.size
            holders += [library] if key in b"\0" + library.elf.contents(".rodata") else []
    return holders[::-1]
