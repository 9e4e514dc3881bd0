"""What a prediction request goes through, whether it comes over REST or gRPC."""

import asyncio
import contextlib
import logging
from collections.abc import AsyncIterator

from tensorflow_serving.apis import model_pb2

from zoo.core.types import Arrays
from zoo.exporting.servable import Servable
from zoo.exporting.statuses import ServingError
from zoo.serving.catalog import Catalog
from zoo.serving.monitoring import Call, Monitor
from zoo.serving.queues import ModelQueue
from zoo.serving.settings import Settings

_log = logging.getLogger(__name__)

_LARGEST_REQUESTS_HELD = 8
"""A model's queue holds at most as many bytes as this many requests of the largest size."""


class Service:
    def __init__(self, catalog: Catalog, monitor: Monitor, settings: Settings):
        self.catalog, self.monitor, self.settings = catalog, monitor, settings
        self._queues: dict[str, ModelQueue] = {}

    @contextlib.asynccontextmanager
    async def call(self, entrypoint: str, client: str) -> AsyncIterator[Call]:
        """Holds a request to its deadline and records it. Every failure is a `ServingError`."""
        call, seconds = Call(entrypoint, client), self.settings.request_timeout
        try:
            async with asyncio.timeout(seconds):
                yield call
        except asyncio.CancelledError:
            call.status = "CANCELLED"
            raise
        except ServingError as error:
            call.status = error.code
            raise
        except TimeoutError:
            call.status = "DEADLINE_EXCEEDED"
            raise ServingError(call.status, f"Timed out after {seconds:g} s") from None
        except Exception:
            _log.exception("A request failed.")
            call.status = "INTERNAL"
            raise ServingError(call.status, "Internal error") from None
        finally:
            self.monitor.record(call)

    def find(self, spec: model_pb2.ModelSpec, call: Call) -> tuple[Servable, ModelQueue]:
        number, servable = self.catalog.find(spec)
        call.model_name, call.version, settings = spec.name, str(number), self.settings
        if spec.name not in self._queues:
            held = _LARGEST_REQUESTS_HELD * settings.max_bytes
            queue = self._queues[spec.name] = ModelQueue(settings.workers, settings.max_queue, held)
            self.monitor.watch_queue(spec.name, lambda: queue.waiting)
        return servable, self._queues[spec.name]

    def check_reply(self, outputs: Arrays) -> None:
        """Refuses a reply whose tensors are too large to encode."""
        # A small number takes as long to encode as a large one.
        size = sum(array.size * max(array.itemsize, 4) for array in outputs.values())
        if size > self.settings.max_reply_mib << 20:
            raise ServingError(
                "RESOURCE_EXHAUSTED",
                f"The reply would be {size >> 20} MiB, which is over the limit of "
                f"{self.settings.max_reply_mib} MiB. Send fewer rows, or less padding.",
            )
