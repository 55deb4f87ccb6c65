"""From many single descriptors, mappings or files to the few kinds that use most of a resource."""

import os
import re
from collections import defaultdict
from collections.abc import Iterable
from typing import NamedTuple

from debugtool.lazy_regex import lazy_regex
from debugtool.model import Consumer
from debugtool.model.resources import ConsumerKind
from debugtool.target.linux.procfs import printable

# A limit is worth storing once this share of it is in use.
NEARLY_ALL = 0.8
_MOST_CONSUMERS = 5
_DELETED = " (deleted)"
_ENDING = lazy_regex(r"\.[A-Za-z]\w{0,11}$")
_STEM = lazy_regex(r"[A-Za-z_.-]{0,3}")


class Item(NamedTuple):
    kind: ConsumerKind
    name: str | None = None
    amount: int = 1


def file_item(path: str, amount: int = 1) -> Item:
    """Returns the item for a path as /proc gives it, which may end in ` (deleted)`."""
    return Item("deleted_file" if path.endswith(_DELETED) else "file", path.removesuffix(_DELETED), amount)


def largest_consumers(items: Iterable[Item], scale: float = 1.0) -> tuple[Consumer, ...]:
    """Returns the largest groups of similar items. Each item of a sample stands for `scale` items."""
    groups: dict[tuple[ConsumerKind, object], list[Item]] = defaultdict(list)
    for item in items:
        groups[item.kind, _likeness(item)].append(item)
    ranked = sorted(((sum(item.amount for item in group), group) for group in groups.values()), key=lambda x: -x[0])
    return tuple(
        Consumer(group[0].kind, _common_name(group), round(len(group) * scale), round(amount * scale))
        for amount, group in ranked[:_MOST_CONSUMERS]
    )


def _likeness(item: Item) -> object:
    """Returns the key by which items are grouped.

    Files are alike by their ending, or else by their folder and first letters. Connections are by their host.
    """
    name = item.name or ""
    if item.kind == "connection":
        return name.rpartition(":")[0]
    if item.kind not in ("file", "deleted_file"):
        return name
    folder, _, base = name.rpartition("/")
    ending, stem = _ENDING.search(base), _STEM.match(base)
    return ending[0] if ending else (re.sub(r"\d+", "", folder), stem and stem[0])


def _common_name(group: list[Item]) -> str | None:
    """Returns `/data/clip*.h5` for `/data/clip1.h5` and `/data/clip2.h5`, and `10.0.0.1:*` for several ports."""
    names = sorted({item.name for item in group if item.name})
    if len(names) <= 1:
        return printable(names[0]) if names else None
    # A part of a number or of a random name says nothing.
    common = os.path.commonprefix(names)  # noqa: RUF071 - the start of a file's name is wanted too
    start, ending = re.sub(r"\d[^/:]*$", "", common), _ENDING.search(names[0])
    return printable(f"{start}*{ending[0] if ending else ''}")
