"""A request's graphs joined into one, on which values are passed along the edges.

It has T tasks and E edges. An axis of 2 is a side: the one that a task runs on, or that an edge's
data travels to.
"""

from collections.abc import Callable, Mapping
from typing import NamedTuple

import tensorflow as tf

from zoo.core.types import Nest, Tensor
from zoo.problems.offloading.graphs import MIB, SHARED, SIDES
from zoo.problems.offloading.instances import LEAST_RANK_SHARE, SERVER
from zoo.problems.offloading.options import DATAFLOW
from zoo.problems.offloading.signature import TASK_NUMBERS


class Joined(NamedTuple):
    """`Instance` explains the fields that it has too. Those of a whole graph go by task here."""

    seconds: Tensor
    allowed: Tensor
    has_parents: Tensor
    holds_uplink: Tensor
    returns: Tensor
    round_trips: Tensor
    delay: Tensor
    energy_weight: Tensor
    parent: Tensor
    child: Tensor
    edge_seconds: Tensor
    data: Tensor
    """A number for the data that each edge carries, below T + E. Shared data has its parent's."""
    most_tasks: Tensor
    """The size of the largest graph, which bounds the rounds that values need to settle."""


def join(request: Mapping[str, Tensor], edges: Tensor) -> Joined:
    """Converts bytes to seconds. `edges` has the row and the column of each real edge."""
    batch, tasks = tf.unstack(tf.shape(request["seconds"]))
    real = tf.sequence_mask(request["task_count"], tasks)
    local, server, inputs, outputs = (
        tf.reshape(tf.where(real, request[name], 0.0), [-1]) for name in TASK_NUMBERS
    )
    parent, child = (
        edges[:, 0] * tasks + tf.gather_nd(request[end], edges) for end in ("edge_from", "edge_to")
    )
    own_bytes = tf.gather_nd(request["edge_bytes"], edges)
    carried = tf.where(own_bytes == SHARED, tf.gather(outputs, parent), own_bytes)
    has_children, has_parents = (
        tf.math.unsorted_segment_sum(tf.ones_like(ends), ends, batch * tasks) > 0
        for ends in (parent, child)
    )
    rates = tf.stack([request["downlink_mbps"], request["uplink_mbps"]], axis=1)
    per_byte, round_trips, has_shortcuts, delay, energy_weight = (
        tf.repeat(per_graph, tasks, axis=0)
        for per_graph in (
            8 / MIB / rates,
            request["rules"] != DATAFLOW,
            request["rules"] == "published",
            request["rtt_ms"] / 2000,
            request["energy_weight"],
        )
    )
    returns = (round_trips | ~has_children) & tf.reshape(real, [-1])
    download = tf.where(returns, outputs, 0.0) * per_byte[:, 0]
    return Joined(
        seconds=tf.stack([local, inputs * per_byte[:, 1], server, download], axis=1),
        allowed=tf.reshape(tf.where(real, request["pinned"], "device"), [-1, 1]) != SIDES[::-1],
        has_parents=has_parents,
        holds_uplink=has_parents | ~has_shortcuts,
        returns=returns,
        round_trips=round_trips,
        delay=delay,
        energy_weight=energy_weight,
        parent=parent,
        child=child,
        edge_seconds=carried[:, None] * tf.gather(per_byte, child),
        data=tf.where(own_bytes == SHARED, parent, batch * tasks + tf.range(tf.size(parent))),
        most_tasks=tasks,
    )


def ranks(graph: Joined, batch: Tensor) -> tuple[Tensor, Tensor]:
    """Returns the longest path from each task, `[B, N]`, and whether each graph is acyclic."""
    local, upload, server, download = tf.unstack(graph.seconds, axis=1)
    remote = graph.allowed[:, 1]
    quicker = tf.minimum(local, upload + server + download)
    own = tf.where(remote, tf.where(graph.round_trips, quicker, server + download), local)
    is_upward = tf.gather(remote, graph.child)
    way = tf.where(is_upward, graph.edge_seconds[:, 1], graph.edge_seconds[:, 0])
    way += tf.gather(graph.delay, graph.child)
    way = tf.where(is_upward != tf.gather(remote, graph.parent), way, 0.0)

    own = tf.reshape(own, [batch, -1])
    total = tf.reduce_sum(own, axis=1)
    total += tf.math.unsorted_segment_sum(way, graph.child // graph.most_tasks, batch)
    own = tf.maximum(own, LEAST_RANK_SHARE * tf.where(total > 0, total, 1.0)[:, None])
    lengths = tf.reshape(own, [-1])

    def relax(after: Tensor) -> Tensor:
        offers = tf.gather(lengths + after, graph.child) + way
        return tf.maximum(after, tf.math.unsorted_segment_max(offers, graph.parent, tf.size(own)))

    # Paths settle within N rounds, unless there is a cycle.
    after, grew = settle(relax, tf.zeros_like(lengths), graph.most_tasks)
    is_cyclic = tf.reduce_any(tf.reshape(grew, [batch, -1]), axis=1)
    return own + tf.reshape(after, [batch, -1]), ~is_cyclic


def optimistic_tails(graph: Joined) -> Tensor:
    """Returns PEFT's least time from when each task hands on to the end, by its side; `[T, 2]`."""
    round_trips = graph.round_trips[:, None]
    held = tf.where(round_trips, graph.seconds[:, :SERVER], graph.seconds[:, ::2])
    held = tf.where(graph.allowed, held, tf.float64.max / 4)
    way = graph.edge_seconds + tf.gather(graph.delay, graph.child)[:, None]
    home = tf.where(graph.returns & ~graph.round_trips, graph.seconds[:, -1] + graph.delay, 0.0)
    least = tf.stack([tf.zeros_like(home), home], axis=1)

    def relax(tail: Tensor) -> Tensor:
        stay = tf.gather(held + tail, graph.child)
        offers = tf.minimum(stay, (stay + way)[:, ::-1])
        return tf.maximum(least, tf.math.unsorted_segment_max(offers, graph.parent, tf.size(home)))

    return settle(relax, least, graph.most_tasks)[0]


def settle(relax: Callable[[Tensor], Tensor], start: Tensor, most_rounds: Tensor) -> Nest:
    """Repeats `relax` until nothing changes. Returns the values, and which of them still change."""

    def once(values: Tensor, _: Tensor) -> tuple[Tensor, Tensor]:
        relaxed = tf.ensure_shape(relax(values), start.shape)
        return relaxed, relaxed != values

    first = start, tf.ones_like(start, tf.bool)
    return tf.while_loop(
        lambda _, changed: tf.reduce_any(changed), once, first, maximum_iterations=most_rounds
    )
