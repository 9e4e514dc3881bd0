"""Processes that parse and write large JSON, which would hold up every thread of the server."""

import multiprocessing
import os
import signal
import threading
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from typing import Any, TypeVar

from zoo.exporting.statuses import ServingError

_Result = TypeVar("_Result")


class Helpers:
    """A pool that starts its processes on demand. It is thread-safe."""

    def __init__(self, most: int):
        self._most, self._pool = most, _new_pool(most)

    def call(self, function: Callable[..., _Result], *arguments: Any) -> _Result:
        pool = self._pool
        try:
            return pool.submit(function, *arguments).result()
        except BrokenProcessPool:  # The system may have killed a process for lack of memory.
            if pool is self._pool:
                self._pool = _new_pool(self._most)
            raise ServingError("UNAVAILABLE", "A helper process ended. Try again.") from None


def _new_pool(most: int) -> ProcessPoolExecutor:
    return ProcessPoolExecutor(most, multiprocessing.get_context("spawn"), _follow_the_server)


def _follow_the_server() -> None:
    """Leaves signals to the server, which finishes its requests first, and ends when it does."""

    def wait() -> None:
        parent = multiprocessing.parent_process()
        assert parent is not None
        parent.join()
        os._exit(0)

    signal.signal(signal.SIGINT, signal.SIG_IGN)
    threading.Thread(target=wait, daemon=True).start()
