"""Closes REST connections that have no request in progress, even if they are stuck halfway."""

import contextlib
import time
from collections.abc import Iterable, Iterator
from typing import Any


class IdleConnections:
    """Knows since when each connection has had no request in progress."""

    def __init__(self, seconds: float):
        self._seconds = seconds
        self._idle_since: dict[Any, float | None] = {}

    @contextlib.contextmanager
    def busy(self, connection: Any) -> Iterator[None]:
        self._idle_since[connection] = None
        try:
            yield
        finally:
            self._idle_since[connection] = time.monotonic()

    def is_any_busy(self) -> bool:
        return None in self._idle_since.values()

    def sweep(self, connections: Iterable[Any]) -> None:
        """Closes those of all open connections that have been idle for too long."""
        now = time.monotonic()
        self._idle_since = {each: self._idle_since.get(each, now) for each in connections}
        for connection, since in self._idle_since.items():
            if since is not None and now - since > self._seconds and connection.transport:
                connection.transport.abort()
