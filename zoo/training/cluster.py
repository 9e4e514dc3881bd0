"""Distributed training: setting up workers and devices, and communication between workers."""

import contextlib
import io
import json
import logging
from collections.abc import Iterator, Mapping

import numpy as np
import tensorflow as tf

from zoo.core.types import Arrays
from zoo.errors import UserError, ZooError, require
from zoo.training import workers

_log = logging.getLogger(__name__)
_LOST_CONNECTION = (
    tf.errors.AbortedError,
    tf.errors.CancelledError,
    tf.errors.DeadlineExceededError,
    tf.errors.UnavailableError,
)


class Cluster:
    """The workers that train together. A single process is a cluster of one, and its own chief."""

    def __init__(
        self, strategy: tf.distribute.Strategy | None = None, size: int = 1, rank: int = 0
    ):
        self.strategy, self.size = strategy or tf.distribute.get_strategy(), size
        self.is_chief = rank == 0
        self._gather = tf.function(
            self._gather_in_graph,
            input_signature=[tf.TensorSpec([None], tf.int32)],
            autograph=False,
        )

    @classmethod
    def join(cls, devices: int | None) -> "Cluster":
        """Builds the cluster of TF_CONFIG's workers, if it names several, and the local devices."""
        size, rank = workers.place_in_cluster()
        try:
            names = _set_up_devices(devices)
            if size > 1:
                _log.info("Waiting for all %d workers.", size)
                return cls(tf.distribute.MultiWorkerMirroredStrategy(), size, rank)
        except RuntimeError as error:
            raise UserError(
                f"Workers and devices must be set up before TensorFlow is first used ({error}). "
                "Train in a new process, or pass `workers`."
            ) from None
        return cls(tf.distribute.MirroredStrategy(names) if len(names) > 1 else None)

    @contextlib.contextmanager
    def scope(self) -> Iterator[None]:
        """Enters the strategy's scope, so that variables created inside are replicated."""
        is_plain = self.strategy is tf.distribute.get_strategy()
        with contextlib.nullcontext() if is_plain else self.strategy.scope():
            yield

    @contextlib.contextmanager
    def naming_lost_workers(self) -> Iterator[None]:
        """Turns the failure of a collective op, which signals a lost worker, into a `ZooError`."""
        try:
            yield
        except _LOST_CONNECTION as error:
            if self.size == 1:
                raise
            raise ZooError(
                f"Another worker stopped or cannot be reached. {workers.RERUN}"
            ) from error

    def exchange(self, arrays: Arrays) -> list[dict[str, np.ndarray]]:
        """Returns every worker's arrays, the chief's first. All workers must call it together."""
        if self.size == 1:
            return [dict(arrays)]
        file = io.BytesIO()
        np.savez(file, allow_pickle=False, **arrays)
        # Collective ops cannot carry bytes, so the data is sent as int32, prefixed by its length.
        words = np.frombuffer(file.getvalue() + bytes(-file.tell() % 4), np.int32)
        joined, found = self._gather(np.r_[len(words), words].astype(np.int32)).numpy(), []
        while len(joined):
            words, joined = np.split(joined[1:], [joined[0]])
            with np.load(io.BytesIO(words.tobytes()), allow_pickle=False) as archive:
                found.append(dict(archive))
        return found

    def from_chief(self, arrays: Arrays) -> dict[str, np.ndarray]:
        return self.exchange(arrays if self.is_chief else {})[0]

    def agree(self, seconds: float, wants_to_stop: bool) -> tuple[float, bool]:
        """Returns the chief's elapsed seconds, and whether any worker has been told to stop."""
        if self.size == 1:
            return seconds, wants_to_stop
        own = np.array([10 * seconds, wants_to_stop], np.int32)
        tenths, wishes = self._gather(own).numpy().reshape(-1, 2).T
        return float(tenths[0] / 10), bool(wishes.any())

    def part(self) -> None:
        """Waits for all workers before exit, so that they learn if the chief's export failed."""
        self.exchange({})
        # A second barrier keeps a worker from exiting before the others have received its message.
        with contextlib.suppress(tf.errors.OpError):
            self.exchange({})

    def require_same(self, described: Mapping[str, object]) -> None:
        own = json.dumps(described, sort_keys=True)
        require(
            all(other["text"] == own for other in self.exchange({"text": np.array(own)})),
            "The workers were given different configurations, flags or data. Give all the same.",
        )

    def _gather_in_graph(self, words: tf.Tensor) -> tf.Tensor:
        devices = self.strategy.num_replicas_in_sync // self.size
        once = self.strategy.experimental_distribute_values_from_function(
            lambda replica: words[:0] if replica.replica_id_in_sync_group % devices else words
        )
        return self.strategy.gather(once, axis=0)


def _set_up_devices(count: int | None) -> list[str]:
    """Sets up and names the first `count` GPUs (all if None), or else `count` logical CPUs."""
    if gpus := tf.config.list_physical_devices("GPU"):
        require((count or 1) <= len(gpus), f"--devices is {count}, but there are {len(gpus)} GPUs.")
        if count:
            tf.config.set_visible_devices(gpus[:count], "GPU")
        return [f"GPU:{number}" for number in range(count or len(gpus))]
    if count and count > 1:
        parts = [tf.config.LogicalDeviceConfiguration()] * count
        tf.config.set_logical_device_configuration(tf.config.list_physical_devices("CPU")[0], parts)
    return [f"CPU:{number}" for number in range(count or 1)]
