"""A result that one thread gives and others wait for."""

import threading
from collections.abc import Callable
from typing import Generic, TypeVar

_Result = TypeVar("_Result")


class Future(Generic[_Result]):
    """`on_result` runs on the thread that gives the result."""

    def __init__(self, on_result: Callable[[], object] = lambda: None) -> None:
        self._on_result, self._is_done = on_result, threading.Event()
        self._error: BaseException | None = None

    def set_result(self, result: _Result) -> None:
        self._result = result
        self._on_result()
        self._is_done.set()

    def set_exception(self, error: BaseException) -> None:
        self._error = error
        self._is_done.set()

    def done(self) -> bool:
        return self._is_done.is_set()

    def wait(self, timeout: float | None = None) -> bool:
        """Returns whether it is done."""
        return self._is_done.wait(timeout)

    def result(self, timeout: float | None = None) -> _Result:
        if not self.wait(timeout):
            raise TimeoutError
        if self._error:
            raise self._error
        return self._result
