"""The router's network. It scores every replica with the same weights, so it serves any fleet."""

import types
from collections.abc import Mapping
from typing import Any

import gin
import keras
import numpy as np
import tensorflow as tf

from zoo.core import host
from zoo.core.network import Network
from zoo.core.types import Arrays, Tensor
from zoo.errors import require_counts
from zoo.layers.mlp import MLP
from zoo.problems.inference.signature import REPLICA_INPUTS, REQUEST_INPUTS
from zoo.problems.inference.solvers import features, policies
from zoo.problems.inference.solvers.router import ARRIVAL, VIEW

WEIGHT_NAMES = [f"term_weights/dense.{n}/{part}" for n in (0, 1) for part in ("kernel", "bias")]
"""The weights that the host uses, in the order of the network's trainable variables."""


@gin.register(module="zoo.inference")
@keras.saving.register_keras_serializable(package="zoo")
class InferencePolicy(Network):
    """Scores each replica by the latency that a request would add there, to itself and to others.

    That latency is a sum of six estimated terms. An MLP says how much more or less each term should
    count, which stands in for the requests that are yet to come. Untrained, it changes nothing.

    Args:
        width: The size of the hidden layer.
    """

    def __init__(self, width: int = 16, **kwargs: Any):
        super().__init__(**kwargs)
        require_counts("InferencePolicy", width=width)
        sizes = features.FEATURES, width, features.TERMS
        self.term_weights = MLP(*sizes, starts_at_zero=True, name="term_weights")
        self.finish_building()

    def call(self, inputs: Mapping[str, Tensor]) -> Tensor:
        """Scores the replicas for one request in each row.

        Args:
            inputs: Those of the export. Each is `[B]`, or `[B, R]` if it describes the replicas.

        Returns:
            The scores, `[B, R]`. The highest is the best, and padding gets the lowest number.
        """
        request = {x: tf.cast(inputs[x], tf.float64)[:, None] for x in REQUEST_INPUTS}
        replicas = {x: tf.cast(inputs[x], tf.float64) for x in REPLICA_INPUTS}
        is_real = tf.sequence_mask(inputs["replica_count"], tf.shape(replicas["waiting"])[1])
        share = tf.cast(is_real, tf.float64) / tf.cast(inputs["replica_count"], tf.float64)[:, None]
        fleet = {name: tf.reduce_sum(share * x, 1, keepdims=True) for name, x in replicas.items()}
        parts = (types.SimpleNamespace(**part) for part in (request, replicas, fleet))
        described, total, shares = features.describe(*parts)

        def stacked(columns: list[Tensor]) -> Tensor:
            return tf.cast(
                tf.stack([tf.broadcast_to(x, tf.shape(total)) for x in columns], -1), tf.float32
            )

        correction = tf.reduce_sum(self.term_weights(stacked(described)) * stacked(shares), -1)
        scores = -tf.cast(tf.math.log(total), tf.float32) - correction
        return tf.where(is_real, scores, tf.float32.min)


def runs_on_host(network: keras.Model) -> bool:
    """Returns False for a user's own network whose scores differ from those on the host."""
    if list(host.live_weights(network)) != WEIGHT_NAMES:
        return False
    rng = np.random.default_rng(0)
    inputs = {name: rng.uniform(0.1, 3, (1, 5)) for name in REPLICA_INPUTS}
    inputs |= {name: rng.uniform(5, 500, 1) for name in REQUEST_INPUTS}
    inputs["replica_count"] = np.array([5], np.int32)
    return host.agrees_with_call(network, _scores_on_host, inputs)


def _scores_on_host(weights: Arrays, inputs: Arrays) -> np.ndarray:
    values = np.concatenate([inputs[name] for name in REPLICA_INPUTS]).T
    *views, fleet = np.vstack([values, values.mean(axis=0)]).copy().view(VIEW)[:, 0]
    request = np.concatenate([inputs[name] for name in REQUEST_INPUTS]).view(ARRIVAL)[0]
    mlp = policies.with_weights(weights).mlp
    return -np.array([features.cost(mlp, request, view, fleet) for view in views])
