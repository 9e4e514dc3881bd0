"""Each model's own bounded queue and workers, so that an overloaded model harms no other."""

import asyncio
import contextlib
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

from zoo.exporting.cancellation import Cancellation
from zoo.exporting.statuses import ServingError

_Result = TypeVar("_Result")


class ModelQueue:
    """Runs one model's requests in their order of arrival. Use it from the event loop only.

    Args:
        workers: How many requests run at a time.
        max_waiting: How many more may wait for a worker.
        max_bytes: How large all the requests that it holds may be together.
    """

    def __init__(self, workers: int, max_waiting: int, max_bytes: int):
        self.waiting, self._max_waiting, self._free_bytes = 0, max_waiting, max_bytes
        self._free_workers, self._threads = asyncio.Semaphore(workers), ThreadPoolExecutor(workers)

    def require_room(self, size: int = 0) -> None:
        is_full = self._free_workers.locked() and self.waiting >= self._max_waiting
        if is_full or size > self._free_bytes:
            raise ServingError("UNAVAILABLE", "The model's queue is full. Try again later.")

    @contextlib.contextmanager
    def memory(self) -> Iterator[Callable[[int], None]]:
        """Yields a function that counts a request's bytes as they arrive, until the block ends."""
        held = 0

        def hold(size: int) -> None:
            nonlocal held
            self.require_room(size)
            held, self._free_bytes = held + size, self._free_bytes - size

        try:
            yield hold
        finally:
            self._free_bytes += held

    async def run(self, job: Callable[[Cancellation], _Result], is_quick: bool) -> _Result:
        """Waits for a worker and runs the job. If the caller is cancelled, so is the job.

        A quick job runs in the event loop, since handing it to a thread would take as long.
        """
        if is_quick and not self._free_workers.locked():
            return job(Cancellation())
        self.require_room()
        self.waiting += 1
        try:
            await self._free_workers.acquire()
        finally:
            self.waiting -= 1
        cancellation = Cancellation()
        running = asyncio.wrap_future(self._threads.submit(job, cancellation))
        running.add_done_callback(self._release)
        try:
            return await asyncio.shield(running)
        except asyncio.CancelledError:
            cancellation.cancel()
            raise

    def _release(self, finished: asyncio.Future[_Result]) -> None:
        finished.exception()  # Nobody else reads that of a job whose caller has gone.
        self._free_workers.release()
