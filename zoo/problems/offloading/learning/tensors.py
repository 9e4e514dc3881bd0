"""Converts raw sizes and edges to tensors in rank order, for training, solving and serving."""

from collections.abc import Callable, Mapping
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
    tasks = tf.shape(request["size"])[1]
    real = tf.sequence_mask(request["task_count"], tasks)
    seconds = tf.where(real[..., None], _seconds(request), 0.0)
    local, upload, server, download = tf.unstack(seconds, axis=-1)

    parent, child, _ = real_edges(request, tasks)
    own = positive_lengths(tf.minimum(local, upload + server + download))
    # A child's upload may start as soon as its parent's ends, so a path's lower bound counts only
    # the shorter of each task's local run and upload.
    lengths = tf.stack([own, tf.minimum(local, upload)], axis=-1)
    order, after, acyclic = rank(real, lengths, parent, child)
    children = edge_matrix(order, parent, child, tf.ones_like(parent)) > 0
    seconds, after = at(seconds, order), at(after, order)
    local = seconds[..., instances.LOCAL]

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


def real_edges(request: Mapping[str, Tensor], tasks: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Returns each edge's parent and child, numbered across all rows, and its index `[E, 2]`."""
    edges = tf.where(tf.sequence_mask(request["edge_count"], tf.shape(request["edge_from"])[1]))
    first = tf.cast(edges[:, 0], tf.int32) * tasks
    parent, child = (first + tf.gather_nd(request[end], edges) for end in ("edge_from", "edge_to"))
    return parent, child, edges


def edge_matrix(order: Tensor, first: Tensor, second: Tensor, per_edge: Tensor) -> Tensor:
    """Returns `[B, N, N, ...]`, with each edge's value at the rank positions of its two ends."""
    (batch, tasks), position = tf.unstack(tf.shape(order)), tf.reshape(tf.argsort(order), [-1])
    index = tf.stack([first // tasks, tf.gather(position, first), tf.gather(position, second)], 1)
    return tf.scatter_nd(index, per_edge, [batch, tasks, tasks, *per_edge.shape[1:]])


def rank(
    real: Tensor, lengths: Tensor, parent: Tensor, child: Tensor, between: Tensor = 0.0
) -> tuple[Tensor, Tensor, Tensor]:
    """Returns the rank order, the longest paths below each task, and whether each row is acyclic.

    `lengths`, `[B, N, K]`, measures the tasks in K ways, and the first decides the order. The
    edges' own lengths are `between`. Paths converge within N rounds unless there is a cycle.
    """
    shape, flat = tf.shape(lengths), tf.reshape(lengths, [-1, lengths.shape[-1]])

    def relax(after: Tensor) -> Tensor:
        offers = tf.gather(flat + after, child) + between
        return tf.maximum(after, tf.math.unsorted_segment_max(offers, parent, tf.shape(flat)[0]))

    after, grew = (tf.reshape(x, shape) for x in settle(relax, tf.zeros_like(flat), shape[1]))
    # The sort is stable, so reversing puts the higher number first on a tie.
    backwards = tf.where(real, (lengths + after)[..., 0], -1.0)[:, ::-1]
    order = shape[1] - 1 - tf.argsort(backwards, direction="DESCENDING", stable=True)
    return order, after, ~tf.reduce_any(grew, axis=[1, 2])


def settle(relax: Callable[[Tensor], Tensor], start: Tensor, most_rounds: Tensor) -> Nest:
    """Repeats `relax` until nothing changes. Returns the values, and which of them still change."""

    def once(values: Tensor, _: Tensor) -> tuple[Tensor, Tensor]:
        relaxed = tf.ensure_shape(relax(values), start.shape)
        return relaxed, relaxed != values

    first = start, tf.ones_like(start, tf.bool)
    return tf.while_loop(
        lambda _, changed: tf.reduce_any(changed), once, first, maximum_iterations=most_rounds
    )


def scaled(seconds: Tensor, unit: Tensor) -> Tensor:
    """Scales times to float32 features: linear up to about `unit`, logarithmic far beyond it."""
    ratio = tf.cast(seconds / unit, tf.float32)
    return 2 * tf.sign(ratio) * tf.math.log(1 + tf.minimum(tf.abs(ratio), 1e4))


def at(per_task: Tensor, positions: Tensor) -> Tensor:
    return tf.gather(per_task, positions, batch_dims=1)
