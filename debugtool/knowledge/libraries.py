"""What is known of shared libraries by their names, and of the errors that speak of them."""

import re

from debugtool.knowledge.names import base_name
from debugtool.lazy_regex import lazy_regex

# Hashes that auditwheel adds, version numbers, and the suffix of an extension module.
_NAME_SUFFIX = lazy_regex(r"(-[0-9a-f]{8})*(-r?\d[\d.]*)?(\.(cpython|abi3|pypy)[^.]*)?(\.[\d.]+)?\.so(\.[\w.]+)?$")
_OPENMP = ("libgomp", "libiomp5", "libomp")
_ALLOCATORS = lazy_regex(r"lib(jemalloc|tcmalloc|mimalloc|tbbmalloc|hoard)")
SANITIZER_RUNTIME = r"lib(?:asan|hwasan|lsan|tsan|ubsan|clang_rt)\..*"
_PLATFORM = lazy_regex(
    r"(lib(c|m|mvec|dl|rt|util|pthread|resolv|gcc_s|stdc\+\+|c\+\+|c\+\+abi|unwind|ffi|nss_\w+|dbgrun-[\w-]+)|ld)[-.].*"
    rf"|(lib)?python[\d.]*[dmt]*(\.so[\d.]*)?|{SANITIZER_RUNTIME}"
)

# What libraries say when two copies of some code register the same thing in one table.
REGISTERED_TWICE = lazy_regex(
    r"(?i)already (been )?(registered|initiali[sz]ed|exists in database|defined)|(registered|defined) more than once"
    r"|(multiple|duplicate) registration|only a single TORCH_LIBRARY|linked both statically and dynamically"
    r"|registered twice"
)
# CPython's words as it frees an object that must live for ever, and the symbols by which C code refers to those.
SINGLETONS = {
    "None": (r"deallocating None", ("_Py_NoneStruct",)),
    "True or False": (r"deallocating True or False", ("_Py_TrueStruct", "_Py_FalseStruct")),
    "NotImplemented": (r"deallocating NotImplemented", ("_Py_NotImplementedStruct",)),
    "Ellipsis": (r"deallocating Ellipsis", ("_Py_EllipsisObject",)),
    "a shared constant": (r"deallocating (an? |the )?(Unicode singleton|empty tuple)|[Ii]mmortal interned string", ()),
}


def stem_of(path: str) -> str:
    """Returns `libgomp` for `/x/libgomp-a34b3233.so.1`, and `_C` for `_C.cpython-311-x86_64-linux-gnu.so`."""
    return _NAME_SUFFIX.sub("", base_name(path))


def runtime_of(path: str) -> str | None:
    """Returns a name that all copies and versions of a shared library have in common. None for an extension module."""
    stem = stem_of(path)
    if not stem.startswith("lib") or re.search(r"\.(cpython|abi3)", base_name(path)):
        return None
    return "OpenMP" if stem in _OPENMP else stem


def is_platform(path: str) -> bool:
    """Returns whether it is part of the C or C++ runtime, of Python and its standard library, or of a checking tool."""
    return "/lib-dynload/" in path or bool(_PLATFORM.fullmatch(base_name(path)))


def is_allocator(path: str) -> bool:
    return bool(_ALLOCATORS.match(base_name(path)))


def freed_singleton(words: str | None) -> str | None:
    """Returns the key in `SINGLETONS` of the object that CPython's last words say it was about to free."""
    return next((name for name, (pattern, _) in SINGLETONS.items() if re.search(pattern, words or "")), None)
