"""Where a value ends, and whether it looks like a secret."""

import re
from collections.abc import Callable
from itertools import pairwise
from typing import NamedTuple

from debugtool.lazy_regex import lazy_regex

Span = tuple[int, int]

MASK = "***"
# Stands for the quotes around a word of a real argument list, which cannot itself hold one.
WORD_QUOTE = "\0"
QUOTES = f"'\"`{WORD_QUOTE}"
# A value is judged by this much of it, so that many names in a row do not each read the rest of the text.
_JUDGED = 200

_QUOTED = lazy_regex(
    r"""[bfru]{0,2}(?:"{3}([^"]*)|'{3}([^']*)|"([^"\\\n\0]*(?:\\.[^"\\\n\0]*)*)|'([^'\\\n\0]*(?:\\.[^'\\\n\0]*)*)"""
    r"|`([^`\n\0]*)|\0([^\0]*)|[\u2018\u201c]([^\u2019\u201d\n\0]*))"
)
# `&`, `;` and `,` are part of a password, unless another setting follows. So is a quote between two letters.
_BARE = lazy_regex(
    r"""(?<==)\{([^{}'"\0\n]{1,190})\}(?=;)|((?:[^\s'"`\0&;,<\\]|[&;,](?![\w.-]{1,40}=|amp;|['"\0])|<(?!/)"""
    r"""|\\(?!\\*['"]|[nr]|u00)|(?<=\w)['"](?=\w))+)"""
)
_CLOSING = ".,;:)]}>"

_PLACEHOLDER = lazy_regex(
    r"(?i:none|true|false|null|nil|yes|no|on|off|undefined|n/a)|\$\{?[A-Z_][A-Z0-9_]*\}?|\$\(.*"
    r"|\{[A-Za-z_][\w.\[\]]*\}?|(?:%s|\W){0,6}|\*+|%(?:\(\w+\))?s|<(?:[\w/|. -]*[ _|/][^<>]*|[A-Za-z]*)>?"
    r"|(?:tensor|array|torch\.Size)\(.*|0x[0-9a-f]{1,16}"
)
_PLACE = lazy_regex(
    r"(?:~|\.{0,2})/(?=[\w.-]{0,30}?[a-z]{3})[\w.@/-]*|\w+://.*"
    r"|[\w./-]+\.(?:py|sh|cp*|cc|hp*|cu|rs|so|txt|json|ya?ml|toml|cfg|conf|ini|csv|pem|pth?|bin|log|ckpt)(?::\d+)?"
)
_WORDS = lazy_regex(r"(?:[A-Z]?[a-z]{2,}|[A-Z]{2,}(?![a-z])|'[a-z]\b|[_./'-]|::)+")
_CODE = lazy_regex(
    r"[A-Za-z_][\w.:]*(?:[(\[<].*|=\d+)|[a-z_]+=[^=].*|(?:[a-z_]+\.)+\d+(?:\.\w+)+|\S*(?:float|int)\d\d?"
)
_RANDOM = lazy_regex(r"[\w+/=%~-]{12,}")
_WORD_IN_NAME = lazy_regex(r"[A-Z]?[a-z]{3,}")


class Candidate(NamedTuple):
    text: str
    is_quoted: bool


def value_span(text: str, start: int, is_secret: Callable[[Candidate], bool], *, closer: str = "") -> Span | None:
    """Returns the span of the quoted or bare value at `start`, if it is a secret.

    With `closer`, the value is the rest of a quoted word.
    """
    if closer:
        pattern = re.compile(f"([^{closer}]*)" if closer == WORD_QUOTE else f"([^{closer}\n]*)")
    else:
        pattern = _QUOTED if _QUOTED.match(text, start, start + 5) else _BARE

    def read(end: int) -> Span | None:
        match = pattern.match(text, start, end)
        if match is None:
            return None
        first, last = match.span(match.lastindex or 0)
        return first, first + len(text[first:last].rstrip(_CLOSING)) if pattern is _BARE else last

    span = read(start + _JUDGED)
    if span is None or is_placeholder(head := text[span[0] : span[1]]):
        return None
    return read(len(text)) if is_secret(Candidate(head, pattern is not _BARE)) else None


def is_placeholder(value: str) -> bool:
    """Returns whether the value is like `None`, `$TOKEN` or `<pad>`, which give no secret away."""
    return bool(_PLACEHOLDER.fullmatch(value[:_JUDGED]))


def is_place(value: str) -> bool:
    return bool(_PLACE.fullmatch(value))


def is_unlike_words(value: str, shortest: int) -> bool:
    """Returns whether the value is like `hunter2` or `xKqZvBn`, and not prose, a short number, code or a path."""
    if len(value) < shortest or " " in value or is_place(value) or _CODE.fullmatch(value):
        return False
    if not any(map(str.isalpha, value)):
        return value.isdecimal() and len(value) >= shortest + 2
    return bool(_WORDS.sub("", value)) or (value.isalpha() and len(value) >= 20 and value[1:].islower())


def is_random(value: str) -> bool:
    """Returns whether the value looks like a generated key, and not the name of a file, a tensor or an experiment."""
    in_words = sum(map(len, _WORD_IN_NAME.findall(value))) if re.search("[_/-]", value) else 0
    return bool(_RANDOM.fullmatch(value)) and is_unlike_words(value, 12) and in_words < len(value) / 2


def changes_of_kind(value: str) -> int:
    """Returns how often the value changes between upper case, lower case and the rest.

    Random base 64 changes at two in three of its characters.
    """
    kinds = ((character.isupper(), character.islower()) for character in value)
    return sum(one != other for one, other in pairwise(kinds))
