"""Errors that a pool's worker catches and passes on. By the time that its parent raises one, the worker may be gone."""

from __future__ import annotations

import sys

from . import link, methods, tracebacks

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

# Some jobs expect many of their tasks to fail, so each worker tells only of the first error of a few types.
_MOST_TYPES = 4
_told: dict[int, set[type]] = {}


def _on_wrapping(*arguments: object, **keywords: object) -> None:
    error, told = sys.exc_info()[1], _told.setdefault(link.own_pid(), set())
    if error is not None and type(error) not in told and len(told) < _MOST_TYPES:
        told.add(type(error))
        link.mention("passing_on", exceptions=tracebacks.chain(error))


def watch(module: Any, wrapper: str) -> None:
    """`wrapper` is the module's class that takes an exception with the text of its traceback."""
    methods.observe(getattr(module, wrapper), "__init__", _on_wrapping)
