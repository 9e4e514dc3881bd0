"""The simulator's tensors, and the conversion of requests to them."""

from collections.abc import Mapping
from typing import NamedTuple

import tensorflow as tf

from zoo.core.types import Tensor

NO_APP = -1


class Clusters(NamedTuple):
    """B clusters of N nodes, with T containers of A apps to place. Counts are float32."""

    running: Tensor
    """The containers that already run on each node; `[B, N, A]`, like `limits`."""
    limits: Tensor
    slots: Tensor
    """The number of containers that each node can hold, or 0 for padding; `[B, N]`."""
    min_throughput: Tensor
    """The throughput floor for every container, as a share of its solo rate; `[B]`."""
    sequence: Tensor
    """Each container's app in the order of placement, and `NO_APP` for padding; `[B, T]`."""
    reference: Tensor
    """The baseline that is subtracted from each step's reward; `[B, T]`."""


def arrange(request: Mapping[str, Tensor], slots: int, length: int | None = None) -> Clusters:
    """Builds `Clusters` with containers in `Cluster.app_order`. Padding nodes must be all zeros."""
    replicas = tf.minimum(request["max_replicas"], slots)
    limits = tf.cast(request["allowed"], tf.int32) * replicas[:, None]
    order = tf.argsort(tf.reduce_sum(limits, axis=1), stable=True)
    ends = tf.cumsum(tf.gather(request["containers"], order, batch_dims=1), axis=1)
    times = tf.range(length or tf.maximum(tf.reduce_max(ends), 1))
    places = tf.reduce_sum(tf.cast(times[:, None] >= ends[:, None], tf.int32), axis=-1)
    order = tf.pad(order, [[0, 0], [0, 1]], constant_values=NO_APP)
    return Clusters(
        tf.cast(request["running"], tf.float32),
        tf.cast(limits, tf.float32),
        tf.cast(request["slots"], tf.float32),
        tf.convert_to_tensor(request["min_throughput"]),
        tf.gather(order, places, batch_dims=1),
        tf.zeros_like(places, tf.float32),
    )
