"""The secrets in a job's environment variables, and where a text has them: whole, escaped or cut.

A value is missed if it is a path, if the job has encoded it anew, as in base 64, if it was removed before dbgrun read
the variables, or if only another host's processes have it.
"""

import json
import shlex
from collections.abc import Iterable, Iterator
from urllib.parse import quote, quote_plus, unquote

from debugtool.lazy_regex import lazy_regex
from debugtool.report.redact.identities import EVERYDAY_WORD
from debugtool.report.redact.secrets import DEEPEST_ESCAPE, find_secrets, merged
from debugtool.report.redact.secrets.escapes import Unescaped
from debugtool.report.redact.secrets.names import is_secret_variable
from debugtool.report.redact.secrets.values import Span, is_placeholder, is_unlike_words

# Lengths in characters. Nothing below the first is hidden, since `1` or `abc` is in every report by chance.
_SHORTEST = 4
_SHORTEST_WORD = 6
_SHORTEST_PIECE = 8
_SHORTEST_PHRASE = 16
_LONGEST = 16_384
# A longer part beside a cut is found as a piece.
_LONGEST_CUT = _SHORTEST_PHRASE

# A password that is not percent-encoded can hold `#`, `/` and `@`, so it lasts until the URL's last `@`.
_USER_INFO = lazy_regex(
    r"://([^\s/:\[]{0,256}):(?!\d{1,5}[/?\s,;])((?:(?!://).){1,1024})@(?!sha\d+:)|://([^\s/:@]{1,1024})@"
)
_LIST_DELIMITER = lazy_regex(r"[\s,;]+")
_URL_DELIMITER = lazy_regex(r"[#/?@:]")
# What a program leaves where it has cut a text, or has masked the middle of a key.
_CUT_MARK = lazy_regex(r"\.{3,}|\u2026|\*{3,}")
# The passwords of test databases. They are also the names of programs, and words in error messages.
_STOCK_PASSWORD = lazy_regex("password|secret|postgres|mariadb|mongodb|rabbitmq|example|mlflow|airflow|jupyter|pytorch")
_WORD = lazy_regex("[A-Z]?[a-z]+|[A-Z]+")
_OPENS_A_VALUE, _CLOSES_A_VALUE = tuple("'\"`="), tuple("'\"`@")
_LOWER_CASE = str.maketrans("ABCDEFGHIJKLMNOPQRSTUVWXYZ", "abcdefghijklmnopqrstuvwxyz")


def secrets_in(name: str, value: str) -> list[str]:
    """Return the variable's value if its name is a secret's, and the credentials inside the value under any name."""
    value = value[:_LONGEST].strip()
    # A variable may list several keys, and an `--env-file` leaves the quotes around a value.
    items = [item for item in _LIST_DELIMITER.split(value) if len(item) >= _SHORTEST_PHRASE]
    found = [each for each in (value, value.strip("'\""), *items) if is_secret_variable(name, each)]
    for match in _USER_INFO.finditer(value):
        if match[2]:
            # A parser that such a character misleads quotes a part of the password, as a port or a host.
            found += [match[2], *_URL_DELIMITER.split(match[2])]
        # Git and Sentry take a token in place of the user's name.
        if is_unlike_words(user := match[1] or match[3] or "", _SHORTEST_PHRASE) and "@" not in unquote(user):
            found.append(user)
    # Such as a connection string's `Pwd=`, a URL's `?token=`, or a list of options.
    rest = _USER_INFO.sub("://", value)
    found += (rest[start:end] for start, end in find_secrets(rest))
    return [secret for secret in dict.fromkeys(found) if len(secret) >= _SHORTEST and not is_placeholder(secret)]


class VariableSecrets:
    """Finds these secrets in text. Given only the parts that it has found in a text, it finds those there again.

    A stored run relies on that, since it keeps no more of a secret than its own text has.
    """

    def __init__(self, secrets: Iterable[str]) -> None:
        forms = {form for secret in secrets for form in _forms(secret[:_LONGEST]) if len(form) >= _SHORTEST}
        # Case is ignored here, because a URL's parser lowers what it takes for a host's name.
        self._distinctive = {_lower(form) for form in forms if _is_distinctive(form)}
        self._short = [form for form in forms if len(form) < _SHORTEST_PIECE or not _is_distinctive(form)]
        self._pieces = {
            form[start : start + _SHORTEST_PIECE]
            for form in self._distinctive
            for start in range(len(form) - _SHORTEST_PIECE + 1)
        }
        self._words = {_lower(word) for form in forms for word in _WORD.findall(form)}
        self._by_start: dict[str, list[str]] = {}
        self._by_end: dict[str, list[str]] = {}
        for form in forms:
            self._by_start.setdefault(form[:_SHORTEST], []).append(form)
            self._by_end.setdefault(form[-_SHORTEST:], []).append(form)

    def __bool__(self) -> bool:
        return bool(self._by_start)

    def find(self, text: str) -> list[Span]:
        return merged(self._find(text, DEEPEST_ESCAPE)) if self else []

    def _find(self, text: str, depth: int) -> Iterator[Span]:
        yield from self._long_pieces(text)
        yield from self._short_secrets(text)
        yield from self._beside_cuts(text)
        if depth and (inner := Unescaped(text)).text != text:
            yield from map(inner.original, self._find(inner.text, depth - 1))

    def _long_pieces(self, text: str) -> Iterator[Span]:
        """Yields whole secrets, and what is left of one that was cut or split without a mark."""
        lower, size = _lower(text), _SHORTEST_PIECE
        starts = (start for start in range(len(text) - size + 1) if lower[start : start + size] in self._pieces)
        for start, end in merged((start, start + size) for start in starts):
            if self._is_telling(lower[start:end]):
                yield start, end

    def _is_telling(self, piece: str) -> bool:
        """Returns whether a piece of a secret has to be hidden.

        With the password `training-2024!`, the word `training` stays.
        """
        if len(piece) >= _SHORTEST_PHRASE or any(form in piece for form in self._distinctive):
            return True
        core = piece.strip(" '\"_-./:,")
        return len(core) >= _SHORTEST_PIECE and core not in self._words and not _is_everyday(core)

    def _short_secrets(self, text: str) -> Iterator[Span]:
        for secret in self._short:
            start = text.find(secret)
            while start >= 0:
                if _is_distinctive(secret) or _stands_alone(text, start, start + len(secret)):
                    yield start, start + len(secret)
                start = text.find(secret, start + len(secret))

    def _beside_cuts(self, text: str) -> Iterator[Span]:
        """Yields the start of a secret before a mark, and its end after one, as in `3hS1...w0iA`."""
        for mark in _CUT_MARK.finditer(text):
            cut, after = mark.span()
            for start in range(max(cut - _LONGEST_CUT, 0), cut - _SHORTEST + 1):
                forms = self._by_start.get(text[start : start + _SHORTEST], ())
                if forms and any(form.startswith(text[start:cut]) for form in forms):
                    yield start, cut
                    break
            for end in range(min(after + _LONGEST_CUT, len(text)), after + _SHORTEST - 1, -1):
                forms = self._by_end.get(text[end - _SHORTEST : end], ())
                if forms and any(form.endswith(text[after:end]) for form in forms):
                    yield after, end
                    break


def _forms(secret: str) -> set[str]:
    """Return the secret as URLs, `repr`, JSON and shells spell it. `Unescaped` undoes further levels in the text."""
    forms = set()
    for plain in {secret, unquote(secret), Unescaped(secret).text}:
        data = plain.encode(errors="backslashreplace")
        forms |= {plain, quote(data, ""), quote_plus(data), repr(data)[2:-1], repr(plain)[1:-1], ascii(plain)[1:-1]}
        forms |= {json.dumps(plain)[1:-1], shlex.quote(plain).strip("'")}
    return forms


def _lower(text: str) -> str:
    """Returns the text in lower case. Unlike `str.lower`, this never changes the length."""
    return text.translate(_LOWER_CASE)


def _is_everyday(word: str) -> bool:
    return bool(EVERYDAY_WORD.fullmatch(word.lower()) or _STOCK_PASSWORD.fullmatch(word.lower()))


def _is_distinctive(secret: str) -> bool:
    """Return whether it is unlikely to be in a text by chance, even as a part of another word or number."""
    return not _is_everyday(secret) if len(secret) >= _SHORTEST_PIECE else is_unlike_words(secret, _SHORTEST_WORD)


def _stands_alone(text: str, start: int, end: int) -> bool:
    """Returns whether the text has the secret here, and not by chance.

    A word such as `walrus` counts as a whole word, and a short or everyday one, such as `root`, only as a value.
    """
    before, after = text[max(start - 1, 0) : start], text[end : end + 1]
    if before.isalnum() or after.isalnum():
        return False
    if end - start >= _SHORTEST_WORD and not _is_everyday(text[start:end]):
        return True
    return (before in _OPENS_A_VALUE or after in _CLOSES_A_VALUE) and not {before, after} & set("/_-")
