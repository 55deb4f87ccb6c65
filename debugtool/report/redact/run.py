"""A copy of a run that is safe to share.

Every string is cleaned, wherever in the model it is, so a field that is added there needs no change here. A field can
only be marked as holding a special kind of text, which is cleaned with more care for what it says.
"""

import re
from collections import Counter
from collections.abc import Callable, Collection, Hashable, Iterable, Iterator
from functools import cache, partial
from itertools import compress, pairwise
from operator import attrgetter
from types import NoneType, UnionType
from typing import Any, Literal, Union, get_args, get_origin
from urllib.parse import unquote

from msgspec import Struct
from msgspec.structs import fields, replace

from debugtool.knowledge.hosts import with_differences_only
from debugtool.knowledge.names import base_name, short_function
from debugtool.lazy_regex import lazy_regex
from debugtool.model import (
    Collective,
    Failure,
    Frame,
    Frames,
    Host,
    PythonException,
    RecordedCall,
    Run,
    SourceBlock,
    Thread,
    Throw,
    Value,
    Verdict,
)
from debugtool.model.hosts import Setup
from debugtool.report.redact.identities import Identities
from debugtool.report.redact.secrets import find_in_list, find_secrets, masked, merged
from debugtool.report.redact.secrets.names import holds_secret
from debugtool.report.redact.secrets.repeats import KnownSecrets
from debugtool.report.redact.secrets.values import MASK, Span
from debugtool.report.redact.secrets.variables import VariableSecrets
from debugtool.report.redact.values import PLAIN_NUMBER, is_named_as_secret

# `name`: from the program's code or dbgrun's own vocabulary, so a user or a host that is called the same is chance.
# `code`: a line of source. `version`: four numbers alone are no address. `host`: a list of hosts' names.
_Kind = Literal["text", "name", "code", "host", "version"]
_MARKED: dict[type[Struct], dict[str, _Kind]] = {
    Frame: {"function": "name", "source": "code"},
    Thread: {"syscall": "name"},
    Throw: {"type": "name"},
    PythonException: {"type": "name"},
    Failure: {"signal": "name"},
    Collective: {"operation": "name", "dtype": "name"},
    RecordedCall: {"operation": "name", "dtype": "name"},
    SourceBlock: {"function": "name", "header": "code"},
    Verdict: {"pattern": "name", "signature": "name", "suspect_hosts": "host"},
    Setup: {"packages": "version"},
    Run: {"versions": "version"},
}
_IDENTIFIER = lazy_regex(r"[A-Za-z][A-Za-z0-9]*")
_PACKAGE = lazy_regex(r"-packages/(\w+)")


def redact_run(run: Run) -> Run:
    from_variables, run = VariableSecrets(run.secrets), replace(run, secrets=[], hosts=with_differences_only(run.hosts))
    redactor = _Redactor(run, KnownSecrets(()), from_variables)
    redacted: Run = redactor.clean(run)
    secrets = redactor.secrets
    if known := KnownSecrets(secrets):
        redactor = _Redactor(run, known, from_variables)
        redacted = redactor.clean(run)
    counts = Counter(secret=_distinct([*secrets, *redactor.of_variables]), **redactor.identities.counts())
    # A run that was read from a redacted report has only pseudonyms left to count.
    return replace(redacted, hidden=dict(counts | Counter(redacted.hidden or {})))


def _distinct(secrets: Iterable[str]) -> int:
    """Returns the number of secrets. One that a URL escapes or a verdict cuts short is not counted again."""
    ordered = sorted({unquote(unquote(secret)).removesuffix("...") for secret in secrets})
    return sum(not following.startswith(secret) for secret, following in pairwise([*ordered, ""]))


class _Redactor:
    def __init__(self, run: Run, known: KnownSecrets, from_variables: VariableSecrets) -> None:
        processes = [*run.processes, *run.programs]
        names = dict.fromkeys(process.host for process in processes)
        names |= dict.fromkeys(name for process in processes for log in process.logs for name in log.named_hosts)
        self.identities = Identities([*run.hosts, *map(Host, names)], _code_words(run))
        # Those that were recognised, in order.
        self.secrets: dict[str, None] = {}
        # The parts of the job's secret variables that were hidden.
        self.of_variables: set[str] = set()
        self._known, self._from_variables = known, from_variables
        # Ranks differ in their numbers, and hardly ever in their text.
        self._text = cache(self._uncached_text)
        self._texts = cache(self._uncached_texts)
        self._frames = cache(lambda frames: Frames(map(self.clean, frames)))
        self._value = cache(self._uncached_value)
        self._changes: dict[Hashable, dict[str, Any]] = {}

    def clean(self, value: Any, kind: _Kind = "text") -> Any:
        # By the exact type, since `isinstance` is slow for a sequence, and a large run has a million values.
        of_type = type(value)
        if of_type is str:
            return self._text(value, kind)
        if of_type is Value:
            return self._value(value)
        if isinstance(value, Struct):
            if (type(value) is Thread or type(value) is PythonException) and value.values:
                # Without its values it is like those of other ranks, and so is cleaned only once.
                return replace(self._struct(replace(value, values=())), values=tuple(map(self._value, value.values)))
            return self._struct(value)
        if of_type is Frames:
            return self._frames(value)
        if of_type is list and value and isinstance(value[0], Struct):
            return list(map(self.clean, value))  # the common case in a large job, which needs no further check
        if of_type in (list, tuple, set, frozenset):
            return of_type(self._items(value, kind))
        if of_type is dict:
            return dict(self._named(name, item, kind) for name, item in value.items())
        if of_type in (int, float, bool, NoneType):
            return value
        raise TypeError(f"a {of_type.__name__} cannot be redacted")

    def _items(self, items: Collection[Any], kind: _Kind) -> Iterable[Any]:
        if kind == "host":
            return [self.identities.pseudonym("host", item) for item in items]
        if set(map(type, items)) == {str}:
            return self._texts(tuple(items), kind)
        return [
            self._named(item[0], item[1], kind) if type(item) is tuple and len(item) == 2 else self.clean(item, kind)
            for item in items
        ]

    def _named(self, name: Any, value: Any, kind: _Kind) -> tuple[Any, Any]:
        """Returns the redacted name and value of a variable, an argument or a setting."""
        if isinstance(name, str) and isinstance(value, str) and holds_secret(name, value):
            self.secrets[value.removeprefix("b'").strip("'\"")] = None
            return self.clean(name), masked(value, [(0, len(value))])
        return self.clean(name), self.clean(value, kind)

    def _uncached_value(self, value: Value) -> Value:
        name, text = self._text(value.name, "code"), value.text
        if not PLAIN_NUMBER.fullmatch(text):
            text = MASK if not value.is_summary and is_named_as_secret(value.name, text) else self._text(text, "text")
        return value if (name, text) == (value.name, value.text) else replace(value, name=name, text=text)

    def _struct(self, struct: Struct) -> Struct:
        key = of_type, texts = type(struct), _texts_of(type(struct))(struct)
        if type(struct) is Host:
            name = self.identities.pseudonym("host", struct.name)
            return replace(struct, **self._changes_to(Host, texts) | {"name": name, "user": None, "home": None})
        try:
            changes = self._changes.get(key)
        except TypeError:  # it holds a list
            return replace(struct, **self._changes_to(of_type, texts))
        if changes is None:
            changes = self._changes[key] = self._changes_to(of_type, texts)
        return replace(struct, **changes) if changes else struct

    def _changes_to(self, struct: type[Struct], texts: tuple[Any, ...]) -> dict[str, Any]:
        """Returns the fields that redaction changes. `texts` are the values of the struct's `_text_fields`."""
        changes = {}
        for (name, kind), value in compress(zip(_text_fields(struct).items(), texts, strict=True), texts):
            # Processes are found by their host, so it gets its pseudonym even if its name is an everyday word.
            is_host = name == "host" and isinstance(value, str)
            clean = self.identities.pseudonym("host", value) if is_host else self.clean(value, kind)
            if type(value) is list or clean != value:
                changes[name] = clean
        return changes

    def _uncached_text(self, text: str, kind: _Kind) -> str:
        return self._rewritten(text, find_secrets(text, is_code=kind == "code"), kind)

    def _uncached_texts(self, texts: tuple[str, ...], kind: _Kind) -> list[str]:
        clean = list(map(partial(self._rewritten, kind=kind), texts, find_in_list(texts)))
        for position, (option, word) in enumerate(pairwise(texts), 1):
            if option in ("--user", "--username") and word == clean[position] and not word.startswith("-"):
                clean[position] = self.identities.pseudonym("user", word)
        return clean

    def _rewritten(self, text: str, secrets: list[Span], kind: _Kind) -> str:
        self.secrets.update((text[start:end], None) for start, end in secrets)
        of_variables = self._from_variables.find(text)
        self.of_variables.update(text[start:end] for start, end in of_variables)
        repeats = [*self._known.find(text), *of_variables]
        if kind == "name":
            # With the password `postgres`, `postgres::connect` stays.
            repeats = [span for span in repeats if not text[span[0] : span[1]].isalpha()]
        text = masked(text, merged([*secrets, *repeats]))
        is_version = kind == "version" and " " not in text
        return self.identities.replace_in(text, names=kind != "name", addresses=not is_version)


@cache
def _text_fields(struct: type[Struct]) -> dict[str, _Kind]:
    marked = _MARKED.get(struct, {})
    return {field.name: marked.get(field.name, "text") for field in fields(struct) if not _has_no_text(field.type)}


@cache
def _texts_of(struct: type[Struct]) -> Callable[[Struct], tuple[Any, ...]]:
    names = list(_text_fields(struct))
    # Only for several names does `attrgetter` return a tuple.
    return attrgetter(*names) if names[1:] else lambda each: tuple(getattr(each, name) for name in names)


def _has_no_text(annotation: Any) -> bool:
    """Returns whether a type holds only numbers, or the fixed words of a `Literal`, which reading a run checks."""
    origin = get_origin(annotation)
    if origin in (list, tuple, Union, UnionType):
        return all(map(_has_no_text, get_args(annotation)))
    return origin is Literal or annotation in (int, float, bool, NoneType, ...)


def _code_words(run: Run) -> set[str]:
    """Returns the words in the names of the run's functions, and of its libraries' source files and packages."""
    frames = {frame for stack in set(_stacks(run)) for frame in stack}
    names = {short_function(frame.function) for frame in frames if frame.function}
    for file in {frame.file for frame in frames if frame.file and not frame.user}:
        names.update([base_name(file), *_PACKAGE.findall(file)])
    # `test_alice` does not make `alice` a word of the code; `alice` or `alice::run` does.
    return {word.lower() for name in names for word in re.split(r"\W+", name) if _IDENTIFIER.fullmatch(word)}


def _stacks(run: Run) -> Iterator[Frames]:
    for process in run.processes:
        yield from (thread.frames for thread in process.threads)
        if failure := process.failure:
            yield from (exception.frames for exception in failure.exceptions)
            throws = [failure.throw, *(exception.throw for exception in failure.exceptions)]
            threads = [failure.thread, *(throw.thrown for throw in throws if throw)]
            yield from (thread.frames for thread in threads if thread)
