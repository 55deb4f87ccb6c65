"""`dataclass`, `field` and `replace` without generated code, which takes most of a millisecond for each class."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any, NamedTuple

__all__ = ["dataclass", "field", "replace"]


class _Field(NamedTuple):
    # None for a field that has to be given.
    default_factory: Callable[[], object] | None = None
    kw_only: bool = False


def _make_record(kind: Any, eq: bool, frozen: bool) -> Any:
    fields: dict[str, _Field] = dict(getattr(kind, "_record_fields", {}))
    for name in kind.__annotations__:
        fields[name] = _field_of(vars(kind)[name]) if name in vars(kind) else _Field()
    positional = [name for name, each in fields.items() if not each.kw_only]

    def initialize(self: object, *arguments: object, **keywords: object) -> None:
        given = dict(zip(positional, arguments, strict=False), **keywords)
        if len(given) != len(arguments) + len(keywords) or given.keys() - fields.keys():
            raise TypeError(f"{kind.__name__} takes each of {', '.join(fields)} once, and nothing else")
        for name, (make_default, _) in fields.items():
            if name not in given:
                if make_default is None:
                    raise TypeError(f"{kind.__name__} needs {name}")
                given[name] = make_default()
        vars(self).update(given)

    kind._record_fields, kind.__init__, kind.__repr__ = fields, initialize, _describe
    if eq:
        kind.__eq__ = lambda self, other: _values(self) == _values(other) if type(other) is kind else NotImplemented
        kind.__hash__ = (lambda self: hash(tuple(_values(self).values()))) if frozen else None
    return kind


def _field_of(default: object) -> _Field:
    return default if isinstance(default, _Field) else _Field(lambda: default)


def _values(record: Any) -> dict[str, object]:
    return {name: getattr(record, name) for name in record._record_fields}


def _describe(record: object) -> str:
    return f"{type(record).__name__}({', '.join(f'{name}={value!r}' for name, value in _values(record).items())})"


if TYPE_CHECKING:
    # mypy thus checks every use, and is what keeps a frozen record from being changed.
    from dataclasses import dataclass, field, replace
else:
    field = _Field

    def dataclass(kind=None, *, eq=True, frozen=False):
        return _make_record(kind, eq, frozen) if kind else lambda kind: _make_record(kind, eq, frozen)

    def replace(record, **changes):
        return type(record)(**_values(record) | changes)
