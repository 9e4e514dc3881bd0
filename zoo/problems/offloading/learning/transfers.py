"""The part of the simulator that moves data along edges, under the dataflow rules."""

from typing import NamedTuple

import tensorflow as tf

from zoo.core.types import Tensor
from zoo.problems.offloading.instances import DOWNLOAD_WATTS, UPLOAD_WATTS
from zoo.problems.offloading.learning.cuts import CUTS
from zoo.problems.offloading.learning.state import State
from zoo.problems.offloading.learning.tensors import Graphs, at, scaled

FLOW_FEATURES = 17 + 6 * CUTS


class Arrivals(NamedTuple):
    """The transfers that the next task needs if it runs on each side; `[B, R, 2]`."""

    time: Tensor
    """When its last data arrives."""
    link: Tensor
    """When the link to that side is free again."""
    seconds: Tensor
    joules: Tensor
    shared: Tensor
    """The parents whose shared output crosses; `[B, R, 2, N]`."""


class FlowObservation(NamedTuple):
    features: Tensor
    """`[B, R, FLOW_FEATURES]`."""
    legal: Tensor
    """`[B, R, 2]`."""


def fetch(graphs: Graphs, position: Tensor, state: State, links: Tensor) -> Arrivals:
    """Queues the data of the task's parents on links that are free from `links` on."""
    flows, results = graphs.flows, state.results
    is_parent = tf.gather(graphs.children, position[:, 0], axis=2, batch_dims=1)[:, None]
    is_shared = at(flows.is_shared, position)
    missing = is_parent & ~(is_shared & results.crossed) & flows.active[:, None, None]
    needed = missing[:, :, None] & _is_far(state)
    seconds = tf.where(needed, at(flows.incoming, position), 0.0)
    # A queue ends when its slowest start does: some data appears, and all later data follows it.
    from_here = tf.cumsum(seconds, axis=-1, reverse=True)
    finish, total = results.finish[:, :, None], from_here[..., 0]
    ends = tf.reduce_max(tf.where(seconds > 0, finish + from_here, 0.0), axis=-1)
    link = tf.maximum(links + total, ends)

    own_input = at(graphs.seconds, position)[..., 1:2] * [0, 1]
    sent = tf.where(total + own_input > 0, link, -tf.float64.max)
    sent = tf.maximum(sent, tf.reduce_max(tf.where(needed, finish, -tf.float64.max), axis=-1))
    return Arrivals(
        time=tf.nn.relu(sent + flows.delay[:, None, None]),
        link=link,
        seconds=total,
        joules=total * [DOWNLOAD_WATTS, UPLOAD_WATTS],
        shared=needed & is_shared[:, :, None],
    )


def observe(
    graphs: Graphs, position: Tensor, state: State, arrivals: Arrivals, done: Tensor
) -> tuple[FlowObservation, Tensor]:
    """Returns what the network sees of the transfers, and the first cut's margin for offloading."""
    flows, clocks, unit = graphs.flows, state.clocks, graphs.unit[:, None, None]
    uncrossed = tf.cast(_is_far(state) & ~state.results.crossed[:, :, None], tf.float32)
    ties = tf.matmul(tf.transpose(uncrossed, [0, 2, 1, 3]), at(flows.ties, position)[:, 0])
    to_device, to_server = tf.unstack(unit[..., None] * tf.cast(ties, tf.float64), 2, axis=1)
    gain = at(flows.gain, position)
    margins = gain + (to_device - to_server)[..., :1]

    # How far each resource is from being the bottleneck, if the remaining tasks follow each cut.
    now = tf.stack([clocks.device, clocks.uplink, clocks.server, clocks.downlink], axis=-1)
    ends = now[:, :, None] + at(flows.loads_left, position)
    worst = tf.reduce_max(ends, axis=-1)
    slack = tf.reshape(worst[..., None] - ends, tf.concat([tf.shape(worst)[:2], [4 * CUTS]], 0))
    estimate = done + at(flows.tail, position)
    times = [
        margins,
        slack / 2,
        (worst - clocks.bound[..., None]) / 2,
        to_device,
        to_server,
        to_device - to_server,
        arrivals.seconds,
        arrivals.time - now[..., ::2],
        estimate[..., :1] - estimate[..., 1:],
        gain[..., :1] + arrivals.seconds[..., :1] - arrivals.seconds[..., 1:],
        tf.reduce_min(worst, axis=-1, keepdims=True) - estimate,
    ]
    features = tf.where(flows.active[:, None, None], scaled(tf.concat(times, -1), unit), 0.0)
    features = tf.ensure_shape(features, [None, None, FLOW_FEATURES])
    legal = tf.broadcast_to(~at(flows.barred, position), tf.shape(done))
    return FlowObservation(features, tf.ensure_shape(legal, done.shape)), features[..., 0]


def _is_far(state: State) -> Tensor:
    """Returns whether each task is on the other side from the device, and the server."""
    return tf.stack([state.offloaded, ~state.offloaded], axis=2)
