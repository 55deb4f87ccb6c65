"""Keeping the job's processes patient while dbgrun is still importing its code.

A process gives up on a dbgrun that is silent for 5 s, and its failure then has no stack. From a busy file server, or
beside hundreds of running threads, the imports can take longer than that. So the imports themselves give the signs of
life, and a dbgrun that is stuck in one gives none.
"""

import _socket
import sys
import time

SIGN_OF_LIFE, SIGN_OF_LIFE_EVERY = b".", 1.0
# The senders of these messages take whatever comes for the answer.
WITHOUT_SIGNS_OF_LIFE = ("recorder", "explain_test", "capture", "shell")
# No parser has been imported yet. Each of them has its event first.
_STARTS = tuple(b"{'event': '%s'" % event.encode() for event in WITHOUT_SIGNS_OF_LIFE)
_LONGEST_START = max(map(len, _STARTS))


class EarlyCallers:
    """Sits in `sys.meta_path` until `hand_over` is called, and finds no module."""

    def __init__(self, listener: int) -> None:
        self._listener = listener
        self._endpoints: list[_socket.socket] = []
        self._due = time.monotonic() + SIGN_OF_LIFE_EVERY
        sys.meta_path.insert(0, self)

    def find_spec(self, *_: object) -> None:
        if time.monotonic() < self._due:
            return
        self._due = time.monotonic() + SIGN_OF_LIFE_EVERY
        self._accept()
        for endpoint in self._endpoints:
            try:
                start = endpoint.recv(_LONGEST_START, _socket.MSG_PEEK | _socket.MSG_DONTWAIT)
                if not start.startswith(_STARTS):
                    endpoint.send(SIGN_OF_LIFE, _socket.MSG_NOSIGNAL | _socket.MSG_DONTWAIT)
            except OSError:
                pass  # it has sent nothing yet, or has not waited for an answer

    def _accept(self) -> None:
        listener = _socket.socket(fileno=self._listener)
        listener.setblocking(False)
        try:
            while True:
                self._endpoints.append(_socket.socket(fileno=listener._accept()[0]))  # type: ignore[attr-defined]
        except OSError:
            listener.detach()

    def hand_over(self) -> list[int]:
        """Returns the descriptors of the connections that it has accepted, oldest first, with their messages unread."""
        # A new list, since another thread may be walking the old one.
        sys.meta_path = [finder for finder in sys.meta_path if finder is not self]
        endpoints, self._endpoints = self._endpoints, []
        return [endpoint.detach() for endpoint in endpoints]
