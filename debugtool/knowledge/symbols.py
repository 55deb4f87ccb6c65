"""Comparing the names of symbols across compilers, languages and versions of a library."""

import re

from debugtool.knowledge.names import short_function
from debugtool.lazy_regex import lazy_regex

_KIND = lazy_regex(r"^(?:vtable|VTT|typeinfo|typeinfo name|guard variable|TLS \w+ function) for ")
# Inline namespaces, by which libraries keep their ABIs and versions apart.
_INLINE_NAMESPACE = lazy_regex(r"::(?:__cxx11|__1|__ndk1|lts_\d+\w*|_?[vV]\d[\d_]*)(?=::)")
_ABI_TAG = lazy_regex(r"\[abi:\w+\]")
_STRINGS = lazy_regex(r"std::(?:__cxx11::|__1::)?basic_string<char, std::(?:__1::)?char_traits<char>, [^<>]+<char> ?>")


def plain_name(demangled: str) -> str:
    """Returns `core::register_op` for any overload, ABI or version of it. Fortran's trailing underscore is dropped."""
    name = _INLINE_NAMESPACE.sub("", short_function(_KIND.sub("", demangled)))
    return name.replace("<...>", "").rstrip("_")


def last_name(plain: str) -> str:
    """Returns the identifier that a mangled form of this name is sure to contain."""
    words = [word for word in re.findall(r"\w+", plain) if word != "operator"]
    return words[-1] if words else ""


def readable(demangled: str) -> str:
    """Returns it with the long forms of `std::string` written as that."""
    return _ABI_TAG.sub("", _STRINGS.sub("std::string", demangled)).replace("std::string >", "std::string>")


def cpp_abi_of(demangled: str) -> str | None:
    """Returns which standard library's types a name shows: `cxx11`, `libc++`, or None if it shows neither."""
    return (
        "cxx11" if re.search(r"__cxx11|\[abi:cxx11\]", demangled) else "libc++" if "std::__1::" in demangled else None
    )


def without_abi(demangled: str) -> str:
    """Returns the same text for two names that differ only in the standard library's ABI."""
    return re.sub(r"__cxx11::|__1::| ", "", readable(demangled))
