"""Replaces home folders, user names, host names and IP addresses, each with the same pseudonym wherever it occurs."""

import ipaddress
import re
from collections.abc import Iterable, Set

from debugtool.lazy_regex import lazy_regex
from debugtool.model import Host

_WORD = lazy_regex(r"[A-Za-z0-9]+")
# A name can also start right after an escape, as in `%2Falice` or `\nnode7`.
_WORD_OR_ESCAPE = lazy_regex(r"%(?:25){0,2}[2-7][0-9A-F]|\\[nrt]|\x1b\[[\d;]{0,20}m|[A-Za-z0-9]+")
_DOMAIN = lazy_regex(r"(?:\.[A-Za-z][A-Za-z0-9-]{0,62}){2,8}(?![\w/])|\.(?:local|lan|internal|cluster)\b")
_FOLDER_END = r"(?![\w-]|\.\w)"
_ANY_HOME = lazy_regex(r"(/(?:home\d?|Users|users)/)(\w+(?:[.-]\w+)*)")
_CLOUD_HOST = lazy_regex(r"\b(?:ip|ec2)(?:-\d{1,3}){4}\b")
_IPV4 = lazy_regex(r"(?<![\d.])\d{1,3}(?:\.\d{1,3}){3}(?!\d|\.\d)")
# Only the ranges in use, since `c10::add` is a valid address too.
_IPV6 = lazy_regex(r"(?<![\w:.])(?:[23][0-9a-f]{3}|f[cde][0-9a-f]{2})(?::[0-9a-f]{0,4}){2,7}(?!\w)", re.IGNORECASE)
_BEFORE_VERSION = lazy_regex(
    r"(?:(?:version|release|driver|firmware|linux|cuda|cudnn|cublas|[nh]ccl|cann|rocm)\W{1,3}|[=<>~]=|[a-z0-9][-_]?)$",
    re.IGNORECASE,
)
_PORT = lazy_regex(r"\]?:\d{2,5}\b")

# A name that is also an everyday word is replaced only where it is plainly used as a name.
EVERYDAY_WORD = lazy_regex(
    "admin|agent|build|builder|client|cluster|compute|container|data|debian|default|deploy|desktop|dev|device|docker"
    "|app|cpu|gpu|group|guest|head|host|jobs?|linux|local|login|main|master|model|node|python|rank|root|runner|server"
    "|service|slurm|test|tester|thread|torch|train|trainer|ubuntu|user|work|worker|workspace"
)
_BEFORE_NAME = {
    "user": lazy_regex(r"(?:\b(?:user(?:name)?|logname|owner)\W{1,3}|~|-of-|/(?:scratch|u|tmp)/)$", re.IGNORECASE),
    "host": lazy_regex(r"(?:(?:\bhost(?:name)?|\bnode|addr)\W{1,3}|\w@|://)$", re.IGNORECASE),
}
_AFTER_NAME = {"user": lazy_regex(r"@\w"), "host": _PORT}
_CONTEXT = 16


class Identities:
    """The pseudonyms of one run. `code_words` are the names of its functions and modules."""

    def __init__(self, hosts: Iterable[Host], code_words: Set[str]) -> None:
        self._code_words = code_words
        self._pseudonyms: dict[str, dict[str, str]] = {"host": {}, "user": {}, "ip": {}}
        self._names: dict[str, tuple[str, str]] = {}
        homes = set()
        for host in hosts:
            self._learn("host", host.name)
            self._learn("user", host.user or "")
            homes.add((host.home or "").rstrip("/"))
        self._lengths = sorted({len(name) for name in self._names if len(name) < 256}, reverse=True)
        folders = sorted((home for home in homes if home.startswith("/") and len(home) < 256), key=len, reverse=True)
        self._homes_found: set[str] = set()
        self._homes = re.compile(rf"(?<![\w.])(?:{'|'.join(map(re.escape, folders[:100])) or '(?!)'}){_FOLDER_END}")

    def counts(self) -> dict[str, int]:
        return {kind: len(names) for kind, names in self._pseudonyms.items()} | {"home": len(self._homes_found)}

    def pseudonym(self, kind: str, name: str) -> str:
        if not name:
            return name
        known = self._pseudonyms[kind]
        return known.setdefault(name, f"{kind}-{len(known) + 1}")

    def _learn(self, kind: str, name: str) -> None:
        if not name:
            return
        pseudonym = self.pseudonym(kind, name)
        short = name.partition(".")[0] if kind == "host" and not _IPV4.fullmatch(name) else name
        for spelling in {name.lower(), short.lower()} - {"localhost", ""}:
            self._names.setdefault(spelling, (kind, pseudonym))

    def replace_in(self, text: str, *, names: bool = True, addresses: bool = True) -> str:
        # Pseudonyms are set between NULs until the end, so that a user called `user` does not match one.
        text = _ANY_HOME.sub(self._other_home, self._homes.sub(self._own_home, text.replace("\0", "\\x00")))
        if names:
            pieces = enumerate(text.split("\0"))
            text = "\0".join(piece if position % 2 else self._replace_names(piece) for position, piece in pieces)
        if addresses:
            text = _CLOUD_HOST.sub(lambda match: self.pseudonym("host", match[0]), text)
            text = _IPV4.sub(self._address, _IPV6.sub(self._address, text))
        return text.replace("\0", "")

    def _own_home(self, match: re.Match[str]) -> str:
        self._homes_found.add(match[0])
        return "~"

    def _other_home(self, match: re.Match[str]) -> str:
        return f"{match[1]}\0{self.pseudonym('user', match[2])}\0"

    def _replace_names(self, text: str) -> str:
        pieces, done = [], 0
        for word in _WORD_OR_ESCAPE.finditer(text):
            start = word.start()
            if start >= done and (found := self._name_at(text, start)):
                pieces += [text[done:start], found[0]]
                done = found[1]
        return "".join([*pieces, text[done:]])

    def _name_at(self, text: str, start: int) -> tuple[str, int] | None:
        """Returns the pseudonym for the name that starts here, and where the name ends."""
        for length in self._lengths:
            end = start + length
            name = text[start:end].lower()
            if name not in self._names or end > len(text) or _WORD.match(text, end, end + 1):
                continue
            kind, pseudonym = self._names[name]
            if self._is_ambiguous(name) and not (
                _BEFORE_NAME[kind].search(text[max(start - _CONTEXT, 0) : start]) or _AFTER_NAME[kind].match(text, end)
            ):
                continue
            domain = _DOMAIN.match(text, end) if kind == "host" else None
            return pseudonym, domain.end() if domain else end
        return None

    def _is_ambiguous(self, name: str) -> bool:
        too_short = len(name) < 3 or name.isdecimal()
        return too_short or name in self._code_words or bool(EVERYDAY_WORD.fullmatch(name))

    def _address(self, match: re.Match[str]) -> str:
        # A colon after an IPv6 address is the sentence's.
        found = match[0].removesuffix(":") if not match[0].endswith("::") else match[0]
        try:
            address = ipaddress.ip_address(found)
        except ValueError:
            return match[0]
        text, start = match.string, match.start()
        is_version = _BEFORE_VERSION.search(text[max(start - _CONTEXT, 0) : start]) or (
            text[start - 1 : start] == text[match.end() : match.end() + 1] == "/" and text[start - 2] != "/"
        )
        if address.is_loopback or address.is_unspecified or (is_version and not _PORT.match(text, match.end())):
            return match[0]
        return self.pseudonym("ip", str(address)) + match[0][len(found) :]
