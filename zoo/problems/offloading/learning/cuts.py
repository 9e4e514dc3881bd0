"""Estimates of minimum cuts, which give the network its foresight.

TensorFlow has no maximum flow, so cuts are estimated by passing messages along the edges. That is
exact on chains and trees.
"""

from typing import NamedTuple

import tensorflow as tf

from zoo.core.types import Tensor
from zoo.problems.offloading.instances import DEVICE, UPLINK, WATTS
from zoo.problems.offloading.learning.joined import Joined, settle

# What a second costs on the device, uplink, server and downlink, and of delay, in each cut. The
# first is the plain sum. The others guess at which resource is the bottleneck.
_PRICES = [
    [1.0, 1.0, 1.0, 1.0, 1.0],
    [1.0, 1.0, 0.3, 0.3, 0.0],
    [1.0, 0.3, 1.0, 0.3, 0.0],
    [0.3, 1.0, 0.3, 0.3, 0.0],
]
ESTIMATES = len(_PRICES)
CUTS = ESTIMATES + 2
"""The estimates are followed by two plain cuts: all that may be is kept, and is offloaded."""
# A pinned task prefers its side by more than any valid input can cost.
_PINNED_GAIN = 1e60


class Cuts(NamedTuple):
    gain: Tensor
    """What a task and its descendants gain if it is offloaded; `[T, ESTIMATES]`."""
    edge_shares: Tensor
    """Each child's part of the cost of its parent's data, in the first cut; `[E, 2]`."""
    offloaded: Tensor
    """`[T, CUTS]`."""
    loads: Tensor
    """The time that each task then needs on each resource; `[T, CUTS, 4]`."""


def estimate_cuts(graph: Joined) -> Cuts:
    tasks, pieces = tf.size(graph.delay), tf.size(graph.delay) + tf.size(graph.data)
    weight = graph.energy_weight[:, None, None]
    prices = tf.constant(_PRICES, tf.float64)
    prices = (1 - weight) * prices + weight * tf.constant([*WATTS, 0], tf.float64) / WATTS[DEVICE]
    is_overlapped = ~graph.holds_uplink[:, None] & (tf.range(4) == UPLINK)
    seconds = tf.where(is_overlapped, tf.zeros_like(graph.seconds), graph.seconds)[:, None]
    local, upload, server, download = tf.unstack(seconds * prices[..., :4], axis=-1)
    delay = graph.delay[:, None] * prices[..., 4]
    parents = tf.math.unsorted_segment_sum(
        tf.ones_like(graph.child, tf.float64), graph.child, tasks
    )
    trips = tf.cast(parents == 0, tf.float64) + tf.cast(graph.returns, tf.float64)
    pull = tf.cast(graph.allowed[:, 1:], tf.float64) - tf.cast(graph.allowed[:, :1], tf.float64)
    own = local - upload - server - download - trips[:, None] * delay + _PINNED_GAIN * pull

    per_second = tf.gather(prices[..., 3::-2], graph.child)
    crossing = graph.edge_seconds[:, None] * per_second + tf.gather(delay, graph.child)[..., None]
    direction = tf.constant([-1, 1], tf.float64)
    split = direction / tf.gather(parents, graph.child)[:, None, None]

    def per_piece(values: Tensor) -> Tensor:
        return tf.gather(tf.math.unsorted_segment_sum(values, graph.data, pieces), graph.data)

    def wishes(gain: Tensor) -> tuple[Tensor, Tensor]:
        """Returns how much each child wants each side, and its share of all who want that data."""
        wish = tf.nn.relu(tf.gather(gain, graph.child)[..., None] * split)
        return wish, tf.math.divide_no_nan(wish, per_piece(wish))

    def pass_back(gain: Tensor) -> Tensor:
        # Children pull their parent to their side, but never by more than the transfer would cost.
        wish, share = wishes(gain)
        pulls = tf.reduce_sum(tf.minimum(wish, share * crossing) * direction, axis=-1)
        return own + tf.math.unsorted_segment_sum(pulls, graph.parent, tasks)

    gain, _ = settle(pass_back, own, graph.most_tasks)
    wish, share = wishes(gain)
    shares = crossing * tf.where(wish > 0, share, 1.0)

    def pass_forward(offloaded: Tensor) -> Tensor:
        pulls = tf.where(tf.gather(offloaded, graph.parent), shares[..., 0], -shares[..., 1])
        return gain + tf.math.unsorted_segment_sum(pulls, graph.child, tasks) > 0

    offloaded, _ = settle(pass_forward, gain > 0, graph.most_tasks)
    offloaded = tf.concat([offloaded, ~graph.allowed[:, :1], graph.allowed[:, 1:]], axis=1)
    sides = tf.one_hot(tf.cast(offloaded, tf.int32), 2, dtype=tf.float64)
    crosses = tf.gather(sides, graph.child) * tf.gather(sides[..., ::-1], graph.parent)
    sending = tf.math.divide_no_nan(crosses, per_piece(crosses)) * graph.edge_seconds[:, None]
    down, up = tf.unstack(tf.math.unsorted_segment_sum(sending, graph.child, tasks), axis=-1)
    loads = seconds * tf.gather(sides, [0, 1, 1, 1], axis=-1)
    loads += tf.stack([tf.zeros_like(up), up, tf.zeros_like(up), down], axis=-1)
    return Cuts(gain, shares[:, 0], offloaded, loads)
