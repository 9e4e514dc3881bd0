"""Estimates of minimum cuts and of costs to go, which give the network its foresight.

TensorFlow has no maximum flow, so cuts are estimated by passing messages along the edges. That is
exact on chains and trees. Tasks are flattened over the batch, and a last axis of 2 is (device,
server): the side that a task runs on, or that an edge's data travels to.
"""

from typing import NamedTuple

import tensorflow as tf

from zoo.core.types import Tensor
from zoo.problems.offloading.instances import (
    DEVICE_WATTS,
    DOWNLOAD,
    DOWNLOAD_WATTS,
    UPLOAD_WATTS,
)
from zoo.problems.offloading.learning.tensors import settle

# What a second costs on the device, uplink, server and downlink, and of delay, in each cut. The
# first is the plain sum. The others guess at which resource is the bottleneck.
_PRICES = [
    [1.0, 1.0, 1.0, 1.0, 1.0],
    [1.0, 1.0, 0.3, 0.3, 0.0],
    [1.0, 0.3, 1.0, 0.3, 0.0],
    [0.3, 1.0, 0.3, 0.3, 0.0],
]
_WATTS = [DEVICE_WATTS, UPLOAD_WATTS, 0.0, DOWNLOAD_WATTS, 0.0]
CUTS = len(_PRICES)
# A pinned task prefers its side by more than any valid input can cost.
_PINNED_GAIN = 1e60


class Apps(NamedTuple):
    """A batch of graphs as one, with T tasks and E edges."""

    seconds: Tensor
    """Each task's own time on the device, uplink, server and downlink; `[T, 4]`."""
    allowed: Tensor
    delay: Tensor
    energy_weight: Tensor
    is_last: Tensor
    parent: Tensor
    child: Tensor
    edge_seconds: Tensor
    """`[E, 2]`."""
    data: Tensor
    """A number for the data that each edge carries, below T + E. Shared data has one number."""
    most_tasks: Tensor
    """The size of the largest graph, which bounds the rounds that messages need to settle."""


class Cuts(NamedTuple):
    gain: Tensor
    """What a task and its descendants gain if it is offloaded; `[T, CUTS]`."""
    edge_shares: Tensor
    """Each child's part of the cost of its parent's data, in the first cut; `[E, 2]`."""
    offloaded: Tensor
    """`[T, CUTS]`."""
    loads: Tensor
    """The time that each task then needs on each resource; `[T, CUTS, 4]`."""


def optimistic_tails(apps: Apps) -> Tensor:
    """Returns PEFT's least time from each task's end to the end of all, by its side; `[T, 2]`."""
    run = tf.where(apps.allowed, apps.seconds[:, ::2], tf.float64.max / 4)
    way = apps.edge_seconds + tf.gather(apps.delay, apps.child)[:, None]
    home = tf.where(apps.is_last, apps.seconds[:, DOWNLOAD] + apps.delay, 0.0)
    least = tf.stack([tf.zeros_like(home), home], axis=1)

    def relax(tail: Tensor) -> Tensor:
        stay = tf.gather(run + tail, apps.child)
        offers = tf.minimum(stay, (stay + way)[:, ::-1])
        return tf.maximum(least, tf.math.unsorted_segment_max(offers, apps.parent, tf.size(home)))

    return settle(relax, least, apps.most_tasks)[0]


def estimate_cuts(apps: Apps) -> Cuts:
    tasks, pieces = tf.size(apps.delay), tf.size(apps.delay) + tf.size(apps.data)
    weight = apps.energy_weight[:, None, None]
    prices = tf.constant(_PRICES, tf.float64)
    prices = (1 - weight) * prices + weight * tf.constant(_WATTS, tf.float64) / DEVICE_WATTS
    local, upload, server, download = tf.unstack(apps.seconds[:, None] * prices[..., :4], axis=-1)
    delay = apps.delay[:, None] * prices[..., 4]
    parents = tf.math.unsorted_segment_sum(tf.ones_like(apps.child, tf.float64), apps.child, tasks)
    trips = tf.cast(parents == 0, tf.float64) + tf.cast(apps.is_last, tf.float64)
    pull = tf.cast(apps.allowed[:, 1:], tf.float64) - tf.cast(apps.allowed[:, :1], tf.float64)
    own = local - upload - server - download - trips[:, None] * delay + _PINNED_GAIN * pull

    per_second = tf.gather(prices[..., 3::-2], apps.child)
    crossing = apps.edge_seconds[:, None] * per_second + tf.gather(delay, apps.child)[..., None]
    direction = tf.constant([-1, 1], tf.float64)
    split = direction / tf.gather(parents, apps.child)[:, None, None]

    def per_piece(values: Tensor) -> Tensor:
        return tf.gather(tf.math.unsorted_segment_sum(values, apps.data, pieces), apps.data)

    def wishes(gain: Tensor) -> tuple[Tensor, Tensor]:
        """Returns how much each child wants each side, and its share of all who want that data."""
        wish = tf.nn.relu(tf.gather(gain, apps.child)[..., None] * split)
        return wish, tf.math.divide_no_nan(wish, per_piece(wish))

    def pass_back(gain: Tensor) -> Tensor:
        # Children pull their parent to their side, but never by more than the transfer would cost.
        wish, share = wishes(gain)
        pulls = tf.reduce_sum(tf.minimum(wish, share * crossing) * direction, axis=-1)
        return own + tf.math.unsorted_segment_sum(pulls, apps.parent, tasks)

    gain, _ = settle(pass_back, own, apps.most_tasks)
    wish, share = wishes(gain)
    shares = crossing * tf.where(wish > 0, share, 1.0)

    def pass_forward(offloaded: Tensor) -> Tensor:
        pulls = tf.where(tf.gather(offloaded, apps.parent), shares[..., 0], -shares[..., 1])
        return gain + tf.math.unsorted_segment_sum(pulls, apps.child, tasks) > 0

    offloaded, _ = settle(pass_forward, gain > 0, apps.most_tasks)
    sides = tf.one_hot(tf.cast(offloaded, tf.int32), 2, dtype=tf.float64)
    crosses = tf.gather(sides, apps.child) * tf.gather(sides[..., ::-1], apps.parent)
    sending = tf.math.divide_no_nan(crosses, per_piece(crosses)) * apps.edge_seconds[:, None]
    down, up = tf.unstack(tf.math.unsorted_segment_sum(sending, apps.child, tasks), axis=-1)
    loads = apps.seconds[:, None] * tf.gather(sides, [0, 1, 1, 1], axis=-1)
    loads += tf.stack([tf.zeros_like(up), up, tf.zeros_like(up), down], axis=-1)
    return Cuts(gain, shares[:, 0], offloaded, loads)
