"""The names by which reports call functions, places and ranks."""

import re
from collections.abc import Iterable, Iterator, Sequence
from functools import lru_cache
from typing import TYPE_CHECKING, NamedTuple

from debugtool.lazy_regex import lazy_regex

if TYPE_CHECKING:
    from debugtool.model import Frame

_NOISE = lazy_regex(r" ?\[(?:clone |abi:)[^\[\]]*\]|\(anonymous namespace\)::|^(?:non-virtual|virtual) thunk to ")
_SYMBOL_SUFFIX = lazy_regex(r"@|\.(?:cold|part|isra|constprop|lto_priv|llvm|localalias)\b")
# An operator's name is one token, because its brackets do not pair up.
_TOKEN = lazy_regex(
    r"operator(?:\(\)|\[\]|<=>|<<=?|>>=?|->\*?|[<>]=?|[-+*/%^&|~!=,]+| (?:new|delete)(?: ?\[\])?(?!\w))"
    r"|->|::|\w+|.",
    re.DOTALL,
)
_CLOSERS = {"(": ")", "<": ">", "{": "}", "[": "]"}
_QUALIFIERS = frozenset({"const", "volatile", "noexcept", "mutable", "&", " "})
_LAMBDA_CALL = lazy_regex(r"(\{lambda[#\d]*\})::operator\(\)(?:<\.\.\.>)?")
_OPTION_WITH_VALUE = lazy_regex(r"-[bBdEiIOPqsSuvx]*([cmWX])(.*)", re.DOTALL)
# In Rust, an `impl` block and the arguments of a generic function are parts of the path. <lambda()> is C++.
_RUST_PART = lazy_regex(r"<(?!lambda\(|unnamed)|\{impl#")
_CYTHON = lazy_regex(r"__pyx_(pw|pf|f|gb)_(\d\w+)")


@lru_cache(maxsize=65_536)
def short_function(name: str) -> str:
    """Returns a demangled name without its return type, parameters and template arguments."""
    if name.startswith("<"):
        own_type, *rest = _top_level_pieces(name)
        # <module> and <signal handler called> are whole. Rust calls a method <Type as Trait>::name.
        return short_function(_rust_type(own_type[1:-1]) + "".join(rest)) if rest[:1] == ["::"] else name
    bare = _SYMBOL_SUFFIX.split(_NOISE.sub("", name), maxsplit=1)[0]
    kept: list[str] = []
    after_parameters = in_conversion = False
    for piece in _top_level_pieces(bare):
        if after_parameters and piece in _QUALIFIERS:
            continue
        if piece.startswith("("):
            after_parameters = [word for word in kept[-2:] if word != " "][-1:] != ["decltype"]
            in_conversion = False
            if not after_parameters:
                kept.clear()
            continue
        after_parameters = False
        in_conversion = in_conversion or piece == "operator"
        if kept[-1:] == ["::"] and _RUST_PART.match(piece):
            kept.pop()
        elif piece == " " and not in_conversion:
            if not (kept and re.match(r"operator\W", kept[-1])):
                kept.clear()  # what came before was the return type
        elif kept or piece not in "*&":
            kept.append(_collapsed(piece))
    short = _LAMBDA_CALL.sub(r"\1", "".join(kept)) or name
    return _cython_name(*match.groups()) if (match := _CYTHON.fullmatch(short)) else short


def _rust_type(text: str) -> str:
    """Returns `Reader<T>` for `&mut Reader<T> as Iterator`, or the trait where the type has no name, as
    a slice has none.
    """
    pieces = list(_top_level_pieces(re.sub(r"^(?:&|\*const |\*?mut |dyn )+", "", text)))
    split = pieces.index("as") if "as" in pieces else len(pieces)
    own, trait = "".join(pieces[:split]).strip(), "".join(pieces[split + 1 :]).strip()
    return own if "::" in pieces[:split] else trait or re.sub(r"\W", "", own)


def _cython_name(kind: str, rest: str) -> str:
    """Returns the dotted name of a function from Cython's C name.

    Each module and class has its length before it. A `def` function has a serial number, which looks the same.
    """
    scopes: list[str] = []
    while match := re.match(r"(\d+)(.*)", rest):
        scope, tail = match[2][: int(match[1])], match[2][int(match[1]) :]
        is_scope = kind == "f" or not scopes or tail[1:2].isdigit() or scope.lstrip("_")[:1].isupper()
        if not (is_scope and tail.startswith("_") and tail.strip("_")):
            break
        scopes.append(scope)
        rest = tail[1:]
    return ".".join([*scopes, rest.lstrip("0123456789")])


def _top_level_pieces(name: str) -> Iterator[str]:
    """Yields the tokens outside all brackets, and each outermost bracket with its contents."""
    expected: list[str] = []
    start = 0
    for match in _TOKEN.finditer(name):
        token = match[0]
        # Within other brackets, < and > may be comparisons.
        if token in _CLOSERS and (token != "<" or not expected or expected[-1] == ">"):
            if not expected:
                start = match.start()
            expected.append(_CLOSERS[token])
        elif not expected:
            yield token
        elif token == expected[-1]:
            expected.pop()
            if not expected:
                yield name[start : match.end()]
    if expected:
        yield name[start:]


def _collapsed(piece: str) -> str:
    if piece.startswith(("{lambda", "<lambda(")):
        number = piece[:-1].rpartition("#")[2]
        return f"{{lambda#{number}}}" if number.isdecimal() else "{lambda}"
    return "<...>" if piece.startswith("<") else piece


def base_name(path: str) -> str:
    return path.rpartition("/")[2]


class EntryPoint(NamedTuple):
    """What a Python command runs: a script's path, or a module's name."""

    word: str
    is_module: bool


def entry_of(command: Sequence[str]) -> EntryPoint | None:
    """Returns the script or module that a Python command runs. None for `-c`, standard input and a prompt."""
    words = iter(command[1:])
    for word in words:
        if not word.startswith("-"):
            return EntryPoint(word, False) if word else None
        if option := _OPTION_WITH_VALUE.fullmatch(word):
            value = option[2] or next(words, "")
            if option[1] in "cm":
                return EntryPoint(value, True) if option[1] == "m" and value else None
        elif word == "-":
            break
    return None


def location(frame: "Frame") -> str:
    """Returns `job.py:10`, or the library's name where there is no debug information, or nothing."""
    if not frame.file:
        return base_name(frame.library or "")
    folder, _, name = frame.file.rpartition("/")
    if folder and name in ("__init__.py", "__main__.py"):
        name = f"{base_name(folder)}/{name}"
    name = name if frame.cell is None else f"In[{frame.cell}]"
    return f"{name}:{frame.line}" if frame.line else name


def rank_ranges(ranks: Iterable[int]) -> str:
    """Returns the ranks as text such as `0,2-7`."""
    spans: list[list[int]] = []
    for rank in sorted(set(ranks)):
        if spans and rank == spans[-1][1] + 1:
            spans[-1][1] = rank
        else:
            spans.append([rank, rank])
    return ",".join(str(first) if first == last else f"{first}-{last}" for first, last in spans)
