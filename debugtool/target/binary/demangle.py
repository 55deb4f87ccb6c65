"""C++ names, demangled by the C++ runtime, and Rust names, by Rust's own demangler."""

import ctypes
from contextlib import suppress
from functools import cache, lru_cache

from debugtool.lazy_regex import lazy_regex

# Rust's newer scheme, and its older one, which is that of C++ with a hash as the last part.
_RUST = lazy_regex(r"_R[CMNXYIB]|_ZN.*17h[0-9a-f]{16}E(\.|$)")


@cache
def _runtime() -> ctypes.CDLL:
    return ctypes.CDLL("libstdc++.so.6")


@lru_cache(maxsize=4096)
def demangle_type(mangled: str) -> str:
    function = _runtime()["__cxa_demangle"]
    function.restype = ctypes.c_void_p
    # A type that is local to one file has a star before its name.
    text = function(mangled.removeprefix("*").encode(), None, None, None)
    if not text:
        return mangled
    name = ctypes.string_at(text).decode(errors="backslashreplace")
    # Not the runtime's own libc: a preloaded allocator, such as jemalloc, has made that block.
    ctypes.CDLL(None).free(ctypes.c_void_p(text))
    return name


@lru_cache(maxsize=4096)
def is_rust(symbol: str) -> bool:
    return bool(_RUST.match(symbol))


def demangle(symbol: str) -> str:
    if is_rust(symbol):
        import pyderust

        with suppress(ValueError):
            return str(pyderust.demangle(symbol))
    return demangle_type(symbol) if symbol.startswith("_Z") else symbol
