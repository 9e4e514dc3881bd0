"""Converts raw sizes and edges to tensors in rank order, for training, solving and serving."""

from collections.abc import Mapping
from typing import NamedTuple

import tensorflow as tf

from zoo.core.types import Nest, Tensor
from zoo.exporting import rows
from zoo.problems.offloading import instances
from zoo.problems.offloading.instances import MIB
from zoo.problems.offloading.signature import PAPERS

REQUEST_SPEC = rows.input_specs(PAPERS)


class Graphs(NamedTuple):
    """A batch of instances. Tasks are in rank order, followed by padding that costs nothing."""

    order: Tensor
    """The index in the request of the task at each position; `[B, N]`."""
    real: Tensor
    """False for padding; `[B, N]`."""
    seconds: Tensor
    """Each task's time on the device, uplink, server and downlink; float64 `[B, N, 4]`."""
    joules: Tensor
    """The device's energy for each task, if kept and if offloaded; `[B, N, 2]`."""
    children: Tensor
    """The adjacency matrix, which is True at `[b, parent, child]` for each edge; `[B, N, N]`."""
    holds_uplink: Tensor
    """Whether the task's upload makes later ones wait; `[B, N]`."""
    path_after: Tensor
    """A lower bound on the time its descendants need once a task is uploaded or run; `[B, N]`."""
    work_left: Tensor
    """The time this task and all later ones need if device and uplink never idle; `[B, N + 1]`."""
    device_share: Tensor
    """The device's share of the work when neither it nor the uplink ever idles; `[B]`."""
    unit: Tensor
    """A typical task's time, by which features and rewards are scaled; `[B]`."""
    strict: Tensor
    energy_weight: Tensor
    acyclic: Tensor
    flows: Nest = ()
    """The `Flows` of graphs under the dataflow rules."""


@tf.function(input_signature=[REQUEST_SPEC], autograph=False)
def arrange(request: Mapping[str, Tensor]) -> Graphs:
    """Computes the tasks' costs and rank order. Counts and edge endpoints must be in range."""
    batch, tasks = tf.unstack(tf.shape(request["size"]))
    real = tf.sequence_mask(request["task_count"], tasks)
    seconds = tf.where(real[..., None], _seconds(request), 0.0)
    local, upload, server, download = tf.unstack(seconds, axis=-1)

    edges = tf.where(tf.sequence_mask(request["edge_count"], tf.shape(request["edge_from"])[1]))
    row = tf.cast(edges[:, 0], tf.int32)
    parent, child = (tf.gather_nd(request[end], edges) for end in ("edge_from", "edge_to"))

    own = positive_lengths(tf.minimum(local, upload + server + download))
    # A child's upload may start as soon as its parent's ends, so a path's lower bound counts only
    # the shorter of each task's local run and upload.
    lengths = tf.stack([own, tf.minimum(local, upload)], axis=-1)
    after, acyclic = longest_paths_after(lengths, row * tasks + parent, row * tasks + child)
    order = rank_order(own + after[..., 0], real)

    place = tf.argsort(order)
    ends = [tf.gather_nd(place, tf.stack([row, end], axis=1)) for end in (parent, child)]
    children = (
        tf.scatter_nd(tf.stack([row, *ends], 1), tf.ones_like(row), [batch, tasks, tasks]) > 0
    )
    seconds, after = (tf.gather(x, order, batch_dims=1) for x in (seconds, after))
    local, upload, server, download = tf.unstack(seconds, axis=-1)

    strict = request["rules"] == "strict"
    holds_uplink = strict[:, None] | tf.reduce_any(children, axis=1)
    share = request["device_speed"] / (request["device_speed"] + request["uplink_mbps"] / 8)
    balanced = tf.where(holds_uplink, share[:, None] * local, 0.0)
    slowest = tf.reduce_max(seconds[..., 1:], axis=-1)
    harmonic = tf.math.divide_no_nan(2 * local * slowest, local + slowest)
    unit = tf.reduce_sum(harmonic, axis=1) / tf.cast(request["task_count"], tf.float64)
    return Graphs(
        order=order,
        real=real,
        seconds=seconds,
        joules=joules(seconds),
        children=children,
        holds_uplink=holds_uplink,
        path_after=after[..., 1],
        work_left=tf.pad(tf.cumsum(balanced, axis=1, reverse=True), [[0, 0], [0, 1]]),
        device_share=share,
        unit=tf.where(unit > 0, unit, 1.0),
        strict=strict,
        energy_weight=request["energy_weight"],
        acyclic=acyclic,
    )


def joules(seconds: Tensor) -> Tensor:
    """Returns the device's energy for each task, if kept and if offloaded."""
    local, upload, _, download = tf.unstack(seconds, axis=-1)
    offloaded = instances.UPLOAD_WATTS * upload + instances.DOWNLOAD_WATTS * download
    return tf.stack([instances.DEVICE_WATTS * local, offloaded], axis=-1)


def positive_lengths(lengths: Tensor, on_edges: Tensor = 0.0) -> Tensor:
    """Lengthens the shortest tasks, so that rounding cannot tie a task's rank with its child's."""
    total = tf.reduce_sum(lengths, axis=1, keepdims=True) + on_edges
    return tf.maximum(lengths, instances.LEAST_RANK_SHARE * tf.where(total > 0, total, 1.0))


def rank_order(rank: Tensor, real: Tensor) -> Tensor:
    # The sort is stable, so reversing puts the higher number first on a tie.
    backwards = tf.where(real, rank, -1.0)[:, ::-1]
    return tf.shape(real)[1] - 1 - tf.argsort(backwards, direction="DESCENDING", stable=True)


def _seconds(request: Mapping[str, Tensor]) -> Tensor:
    def duration(size: str, rate: str, bytes_per_unit: float) -> Tensor:
        return request[size] / (request[rate][:, None] * bytes_per_unit)

    return tf.stack(
        [
            duration("size", "device_speed", MIB),
            duration("size", "uplink_mbps", MIB / 8),
            duration("size", "server_speed", MIB),
            duration("result_size", "downlink_mbps", MIB / 8),
        ],
        axis=-1,
    )


def longest_paths_after(
    lengths: Tensor, parent: Tensor, child: Tensor, between: Tensor = 0.0
) -> tuple[Tensor, Tensor]:
    """Returns the longest path below each task, and whether each graph is acyclic.

    `lengths` is `[B, N, K]`, and `parent` and `child` index its flattened first two axes. The
    edges' own lengths are `between`. Paths converge within N rounds unless there is a cycle.
    """
    shape = tf.shape(lengths)
    flat = tf.reshape(lengths, [-1, lengths.shape[-1]])

    def relax(after: Tensor, _: Tensor) -> tuple[Tensor, Tensor]:
        offers = tf.gather(flat + after, child) + between
        longer = tf.maximum(after, tf.math.unsorted_segment_max(offers, parent, tf.shape(flat)[0]))
        return longer, longer > after

    after, grew = tf.while_loop(
        lambda _, grew: tf.reduce_any(grew),
        relax,
        (tf.zeros_like(flat), tf.ones_like(flat, tf.bool)),
        maximum_iterations=shape[1],
    )
    return tf.reshape(after, shape), ~tf.reduce_any(tf.reshape(grew, shape), axis=[1, 2])


def scaled(seconds: Tensor, unit: Tensor) -> Tensor:
    """Scales times to float32 features: linear up to about `unit`, logarithmic far beyond it."""
    ratio = tf.cast(seconds / unit, tf.float32)
    return 2 * tf.sign(ratio) * tf.math.log(1 + tf.minimum(tf.abs(ratio), 1e4))


def at(per_task: Tensor, positions: Tensor) -> Tensor:
    return tf.gather(per_task, positions, batch_dims=1)
