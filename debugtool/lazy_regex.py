"""Patterns that are compiled at their first use.

A report imports some 400 patterns and uses a third of them. Compiling the rest would take some 35 ms.
"""

import re
from typing import Any, AnyStr, cast


class _LazyPattern:
    def __init__(self, pattern: str | bytes, flags: int) -> None:
        self.pattern, self._flags = pattern, flags

    def __getattr__(self, name: str) -> Any:
        # Once it is set, Python finds the attribute without this method.
        setattr(self, name, value := getattr(re.compile(self.pattern, self._flags), name))
        return value


def lazy_regex(pattern: AnyStr, flags: int = 0) -> re.Pattern[AnyStr]:
    """Returns what `re.compile` does. Call its methods: the functions of `re` do not take it."""
    return cast("re.Pattern[AnyStr]", _LazyPattern(pattern, flags))
