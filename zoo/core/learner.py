"""The three compiled parts of a training step: collect, gradients and apply."""

import abc
import dataclasses
import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from zoo.core import loops, replicas
from zoo.core.learning import Draw, Objective, Source
from zoo.core.loss_scale import LossScale
from zoo.core.network import mixed_precision
from zoo.core.types import Metrics, Nest, Tensor
from zoo.errors import ZooError

# Under XLA, each shape of a batch is traced on purpose, which TensorFlow would warn of.
tf.get_logger().addFilter(lambda record: "_run_on_replicas" not in record.getMessage())


class Learner:
    """Runs a source and an objective on every replica of the strategy it was built under.

    The parts are compiled separately because a Keras optimiser cannot be applied inside a graph
    loop under `strategy.run`, and because sums over replicas must stay outside XLA.
    """

    def __init__(
        self,
        source: Source,
        objective: Objective,
        weights: Sequence[keras.Variable],
        max_gradient_norm: float | None = None,
        jit_compile: bool | str = False,
        precision: str = "float32",
        model: keras.Model | None = None,
    ):
        self.source, self.objective = source, objective
        self.weights = [*weights, *objective.weights]
        self.strategy = tf.distribute.get_strategy()
        self._max_gradient_norm, self._jit_compile = max_gradient_norm, jit_compile
        self.loss_scale, self._model, self.precision = LossScale(precision), model, precision

        def compiled(function: Callable[..., Nest], part: str) -> Callable[..., Nest]:
            function = self._with_precision(function)
            if jit_compile not in (True, part):
                return function
            with_xla: Callable[..., Nest] = tf.function(function, jit_compile=True, autograph=False)
            return with_xla

        collect = compiled(source.collect, "collect")
        differentiate = compiled(self._differentiate, "gradients")
        self._collect = self._on_replicas(lambda fetched: self._prepare(collect(fetched)))

        def gradients(
            batch: Nest, progress: Tensor, scale: Tensor, part: Tensor, parts: int
        ) -> Nest:
            rows = self._own_rows(part) if parts > 1 else None
            return self._combine(*differentiate(batch, progress, scale, rows, parts))

        self._gradients = self._on_replicas(gradients)

    def collect(self, draw: Draw) -> tuple[Nest, dict[str, float]]:
        """Returns a prepared batch and its metrics. Of n replicas, each holds every n-th row."""

        def fetch(replica: tf.distribute.experimental.ValueContext) -> Nest:
            rows = range(
                replica.replica_id_in_sync_group,
                self.source.batch_size,
                replica.num_replicas_in_sync,
            )
            fetched = self.source.fetch(dataclasses.replace(draw, rows=rows))
            return tf.nest.map_structure(tf.convert_to_tensor, fetched)

        fetched = self.strategy.experimental_distribute_values_from_function(fetch)
        batch, metrics = self._collect(fetched)
        return batch, self._on_host(metrics)

    def gradients(
        self, batch: Nest, progress: float, part: int | np.ndarray = 0, parts: int = 1
    ) -> tuple[Nest, dict[str, float]]:
        """Returns the clipped gradient of a minibatch, summed over replicas, and its metrics.

        Args:
            batch: What `collect` returned. It is thought of as `parts` equal runs of rows.
            progress: The share of the stage that is done.
            part: The run that is the minibatch; or for each place in it, the run to take it from.
            parts: The number of minibatches in a batch.
        """
        runs = tf.constant(np.broadcast_to(part, self.source.batch_size // parts), tf.int32)
        while True:
            numbers = (tf.constant(x, tf.float32) for x in (progress, self.loss_scale.value))
            gradients, on_device = self._gradients(batch, *numbers, runs, parts)
            metrics = self._on_host(on_device)
            if not self.loss_scale.asks_again(_is_finite(metrics)):
                break
        _require_finite(metrics)
        return gradients, metrics

    def applier(self, optimizer: keras.Optimizer) -> Callable[[Nest], None]:
        """Builds the optimiser, and returns a function that applies gradients with it."""
        optimizer.build(self.weights)
        # Every replica holds the whole gradient. Keras would sum it once more, tensor by tensor,
        # and has no setting against that.
        assert hasattr(optimizer, "_all_reduce_sum_gradients")
        optimizer._all_reduce_sum_gradients = list

        def apply(gradients: Nest) -> None:
            optimizer.apply(gradients, self.weights)

        return self._on_replicas(apply)

    def looper(
        self, optimizer: keras.Optimizer, parts: int
    ) -> Callable[[Nest, float], dict[str, float]]:
        """Returns a function that takes a step on each of a batch's `parts`, in one graph loop.

        It takes the batch and the progress, and returns the mean metrics. The optimiser must be
        built, and there must be only one replica and no loss scaling.
        """
        size = self.source.batch_size // parts

        def descend(batch: Nest, progress: Tensor) -> Metrics:
            minibatches = tf.nest.map_structure(
                lambda x: tf.reshape(x, [parts, size, *x.shape[1:]]), batch
            )

            def step(carry: Nest, part: Tensor) -> tuple[Nest, Metrics]:
                minibatch = tf.nest.map_structure(lambda x: x[part], minibatches)
                found = self._differentiate(minibatch, progress, 1.0, None, parts)
                gradients, metrics = self._combine(*found)
                optimizer.apply(gradients, self.weights)
                # `scan` records tensors that have a batch axis and a rollout axis.
                return carry, {name: tf.reshape(x, [1, 1]) for name, x in metrics.items()}

            _, recorded = loops.scan(step, (), parts)
            return {name: tf.reduce_mean(values) for name, values in recorded.items()}

        uses_xla = self._jit_compile in (True, "gradients")
        compiled = tf.function(self._with_precision(descend), jit_compile=uses_xla, autograph=False)

        def run(batch: Nest, progress: float) -> dict[str, float]:
            metrics = self._on_host(compiled(batch, tf.constant(progress, tf.float32)))
            _require_finite(metrics)
            return metrics

        return run

    def _with_precision(self, function: Callable[..., Nest]) -> Callable[..., Nest]:
        return mixed_precision(self._model, self.precision)(function)

    def _prepare(self, batch: Nest) -> tuple[Nest, Metrics]:
        prepared, metrics = self.objective.prepare(batch)
        return prepared, replicas.total(metrics) if metrics else {}

    def _own_rows(self, runs: Tensor) -> Tensor:
        """Returns where the minibatch's rows lie in this replica's share of the batch."""
        count = self.strategy.num_replicas_in_sync
        replica = tf.distribute.get_replica_context().replica_id_in_sync_group
        own = tf.gather(tf.reshape(runs, [-1, count]), replica, axis=1)
        return own * own.shape[0] + tf.range(own.shape[0])

    def _differentiate(
        self, batch: Nest, progress: Tensor, scale: Tensor, rows: Tensor | None, parts: int
    ) -> tuple[Nest, Metrics]:
        if rows is not None:
            batch = tf.nest.map_structure(lambda x: tf.gather(x, rows), batch)
        with tf.GradientTape() as tape:
            loss, metrics = self.objective.loss(batch, progress)
            # The batch's weights sum to 1, so a part's sum to about 1 / parts.
            metrics = {name: value * parts for name, value in {"loss": loss, **metrics}.items()}
            scaled = metrics["loss"] * tf.cast(scale, loss.dtype)
        gradients = tape.gradient(scaled, self.weights)
        return [
            tf.zeros(weight.shape, weight.dtype)
            if found is None
            else tf.convert_to_tensor(found) / tf.cast(scale, found.dtype)
            for weight, found in zip(self.weights, gradients, strict=True)
        ], metrics

    def _combine(self, gradients: Nest, metrics: Metrics) -> tuple[Nest, Metrics]:
        gradients, metrics = replicas.total((gradients, metrics))
        norm = tf.linalg.global_norm(gradients)
        if self._max_gradient_norm is not None:
            gradients, _ = tf.clip_by_global_norm(gradients, self._max_gradient_norm, norm)
        return gradients, {**metrics, "gradient_norm": norm}

    def _on_replicas(self, function: Callable[..., Nest]) -> Callable[..., Any]:
        # XLA compiles each shape anyway; without it, one general trace serves all sizes.
        # A lambda here would make TensorFlow count all parts' first traces as one's retracing.
        run: Callable[..., Any] = tf.function(
            functools.partial(_run_on_replicas, self.strategy, function),
            autograph=False,
            reduce_retracing=not self._jit_compile,
        )
        return run

    def _on_host(self, metrics: Metrics) -> dict[str, float]:
        local = self.strategy.experimental_local_results
        return {name: float(local(value)[0]) for name, value in metrics.items()}


def _is_finite(metrics: dict[str, float]) -> bool:
    return math.isfinite(metrics["loss"] + metrics["gradient_norm"])


def _require_finite(metrics: dict[str, float]) -> None:
    if not _is_finite(metrics):
        raise ZooError(
            "The loss or its gradient is no longer finite. The last checkpoint is intact; "
            "try a lower Stage.learning_rate in a new run directory."
        )


def _run_on_replicas(strategy: Any, function: Callable[..., Nest], *args: Any) -> Nest:
    return strategy.run(function, args)


class Update(abc.ABC):
    """Takes one step of a stage. The trainer builds it as `Update(learner, optimizer)`."""

    @abc.abstractmethod
    def __call__(self, draw: Draw) -> dict[str, float]:
        """Changes the weights and returns the step's metrics."""


def mean_metrics(rows: Sequence[dict[str, float]]) -> dict[str, float]:
    """Returns the mean of each metric over rows that all have the same metrics."""
    return {name: sum(row[name] for row in rows) / len(rows) for name in rows[0]} if rows else {}
