"""Converts a request to tensors in rank order, for training, solving and serving.

Edges are lists, so that memory grows only as the tasks and edges do.
"""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import tensorflow as tf

from zoo.core.types import Tensor
from zoo.exporting import rows
from zoo.problems.offloading.graphs import MAX_TASKS
from zoo.problems.offloading.instances import DEVICE, PERIOD_SLACK, WATTS, Instance
from zoo.problems.offloading.learning import cuts, joined
from zoo.problems.offloading.options import DATAFLOW
from zoo.problems.offloading.signature import CONSTRAINED, make_request

REQUEST_SPEC = rows.input_specs(CONSTRAINED)


class Edges(NamedTuple):
    """Each graph's edges, `[B, E, ...]`, sorted by the task at one of their ends."""

    starts: Tensor
    """Where each task's edges start, and lastly where the padding does; `[B, N + 1]`."""
    task: Tensor
    other: Tensor
    """The task at the other end."""
    seconds: Tensor
    """The time to send the edge's data to each side."""
    shares: Tensor
    """The child's part of that cost, if it shares the data with others."""
    is_shared: Tensor


class Sides(NamedTuple):
    """What the rules make of a task on each side, `[..., 2]`. A switch is 1 or 0."""

    run: Tensor
    upload: Tensor
    download: Tensor
    round_trip: Tensor
    holds_link: Tensor
    uses_downlink: Tensor
    waits_for_downlink: Tensor
    delay: Tensor
    delay_home: Tensor
    tail: Tensor
    joules: Tensor
    """The energy of the task's own times."""
    device_share: Tensor
    least_load: Tensor
    """The least that the task adds to the bound of `Graphs.device_share`, on either side."""
    most_far_parents: Tensor
    """How many of its parents may be on the other side. It is -1 for a side that is barred."""


class Graphs(NamedTuple):
    """A batch of instances. `Instance` explains the fields that it has too.

    Tasks are in rank order, `[B, N, ...]`, followed by padding that costs nothing. An axis of 2 is
    a side, and one of 4 is a resource. Times are float64.
    """

    order: Tensor
    """Each task's index in the request."""
    real: Tensor
    """False for padding."""
    seconds: Tensor
    allowed: Tensor
    follows: Tensor
    holds_uplink: Tensor
    returns: Tensor
    rank: Tensor
    tail: Tensor
    """A lower bound on the time from when a task hands on to the end, by its side."""
    gain: Tensor
    """What each estimated cut gains by offloading the task; `[B, N, ESTIMATES]`."""
    cut: Tensor
    """Whether each cut offloads the task; `[B, N, CUTS]`."""
    work: Tensor
    """The task's time on each resource in each of the cuts, then its own `seconds`, and lastly the
    least that it adds to the bound of `device_share`; `[B, N, 4 * CUTS + 5]`."""
    sides: Tensor
    """The fields of `Sides` in one tensor, which a step gathers at once; `[B, N, fields, 2]`."""
    incoming: Edges
    outgoing: Edges
    round_trips: Tensor
    """`[B]`, like those below."""
    downloads_queue: Tensor
    delay: Tensor
    energy_weight: Tensor
    period: Tensor
    device_share: Tensor
    """The weight s in the bound: latency >= s * the device's load + (1 - s) * the uplink's."""
    unit: Tensor
    """A typical task's time, by which features and rewards are scaled."""
    acyclic: Tensor


def to_graphs(batch: Sequence[Instance], tasks: int = 0) -> Graphs:
    """Arranges instances as one batch, padded to at least `tasks` tasks."""
    # Each shape is compiled anew in training, so the edges are padded to one of a few lengths.
    edges = 8 * tasks
    while 0 < edges < max(len(instance.graph.edges) for instance in batch):
        edges *= 4
    graphs: Graphs = arrange(make_request(batch, task_count=tasks, edge_count=edges))
    return graphs


@tf.function(input_signature=[REQUEST_SPEC], autograph=False)
def arrange(request: Mapping[str, Tensor]) -> Graphs:
    """Computes the tasks' costs, rank order and cuts. Counts and edge ends must be in range."""
    batch, tasks = tf.unstack(tf.shape(request["seconds"]))
    real = tf.sequence_mask(request["task_count"], tasks)
    is_edge = tf.sequence_mask(request["edge_count"], tf.shape(request["edge_from"])[1])
    edges = tf.cast(tf.where(is_edge), tf.int32)
    graph = joined.join(request, edges)
    rank, acyclic = joined.ranks(graph, batch)
    # The sort is stable, so reversing puts the higher number first on a tie.
    backwards = tf.where(real, rank, -1.0)[:, ::-1]
    order = tasks - 1 - tf.argsort(backwards, direction="DESCENDING", stable=True)
    found = cuts.estimate_cuts(graph)

    def in_order(flat: Tensor) -> Tensor:
        return at(tf.reshape(flat, [batch, tasks, *flat.shape[1:]]), order)

    def by_row(flat: Tensor) -> Tensor:
        return tf.scatter_nd(edges, flat, [batch, tf.shape(is_edge)[1] + 1, *flat.shape[1:]])

    def sorted_by(ends: Tensor, others: Tensor) -> Edges:
        position = tf.reshape(tf.argsort(order), [-1])
        task = tasks + by_row(tf.gather(position, ends) - tasks)  # Padding comes after all tasks.
        columns = tf.gather(position, others), graph.edge_seconds, found.edge_shares
        is_shared = by_row(tf.cast(graph.data == graph.parent, tf.int32))
        by_task = tf.argsort(task, stable=True)
        task, *rest = (at(x, by_task) for x in (task, *map(by_row, columns), is_shared))
        return Edges(
            tf.searchsorted(task, tf.tile(tf.range(tasks + 1)[None], [batch, 1])), task, *rest
        )

    seconds, allowed, loads = (
        in_order(graph.seconds),
        in_order(graph.allowed),
        in_order(found.loads),
    )
    unit = tf.reduce_sum(loads[:, :, 0], axis=[1, 2]) / tf.cast(request["task_count"], tf.float64)
    local, upload, _, _ = tf.unstack(tf.reduce_sum(seconds, axis=1), axis=1)
    round_trips = request["rules"] != DATAFLOW
    share = tf.where(round_trips, tf.math.divide_no_nan(upload, local + upload), 1.0)
    holds_uplink = in_order(graph.holds_uplink)
    weights = tf.stack([share, 1 - share], axis=1)[:, None]
    added = weights * tf.stack([seconds[..., 0], tf.where(holds_uplink, seconds[..., 1], 0.0)], -1)
    least = tf.reduce_min(tf.where(allowed, added, tf.float64.max), axis=-1, keepdims=True)
    graphs = Graphs(
        sides=(),
        order=order,
        real=real,
        seconds=seconds,
        allowed=allowed,
        follows=request["single_cut"][:, None] & allowed[..., 1],
        holds_uplink=holds_uplink,
        returns=in_order(graph.returns),
        rank=at(rank, order),
        tail=in_order(joined.optimistic_tails(graph)),
        gain=in_order(found.gain),
        cut=in_order(found.offloaded),
        work=tf.concat([tf.reshape(loads, [batch, tasks, 4 * cuts.CUTS]), seconds, least], axis=-1),
        incoming=sorted_by(graph.child, graph.parent),
        outgoing=sorted_by(graph.parent, graph.child),
        round_trips=round_trips,
        downloads_queue=request["rules"] != "published",
        delay=request["rtt_ms"] / 2000,
        energy_weight=request["energy_weight"],
        period=PERIOD_SLACK / tf.abs(request["frame_rate"]),
        device_share=share,
        unit=tf.where(unit > 0, unit, 1.0),
        acyclic=acyclic,
    )
    return graphs._replace(sides=_sides(graphs))


def _sides(graphs: Graphs) -> Tensor:
    def both(per_task: Tensor) -> Tensor:
        return tf.cast(per_task, tf.float64)[..., None] + tf.zeros_like(graphs.tail)

    def on_server(per_task: Tensor) -> Tensor:
        return both(per_task) * [0, 1]

    _, upload, _, download = tf.unstack(graphs.seconds, axis=-1)
    local, up, _, down = tf.unstack(graphs.seconds * WATTS, axis=-1)
    round_trips, delay = graphs.round_trips[:, None], graphs.delay[:, None]
    downloads = round_trips | (download > 0)
    sides = Sides(
        run=graphs.seconds[..., ::2],
        upload=on_server(upload),
        download=on_server(download),
        round_trip=on_server(round_trips),
        holds_link=1 - on_server(~graphs.holds_uplink),
        uses_downlink=on_server(downloads),
        waits_for_downlink=on_server(downloads & graphs.downloads_queue[:, None]),
        delay=both(delay),
        delay_home=on_server(graphs.returns) * both(delay),
        tail=graphs.tail,
        joules=tf.stack([local, up + down], axis=-1),
        device_share=both(graphs.device_share[:, None]),
        least_load=both(graphs.work[..., -1]),
        most_far_parents=tf.where(
            graphs.allowed, MAX_TASKS * (1 - both(graphs.follows) * [1, 0]), -1
        ),
    )
    return tf.stack(sides, axis=2)


def graphs_spec(batch: int | None = None) -> Graphs:
    """Returns the specs of a batch of graphs of any size."""
    traced = arrange.get_concrete_function().structured_outputs
    specs: Graphs = tf.nest.map_structure(
        lambda x: tf.TensorSpec([batch, *x.shape[1:]], x.dtype), traced
    )
    return specs


def at(per_task: Tensor, positions: Tensor) -> Tensor:
    return tf.gather(per_task, positions, batch_dims=1)


def blend(energy_weight: Tensor, latency: Tensor, energy: Tensor) -> Tensor:
    """Returns the cost that plans minimise, in seconds."""
    return (1 - energy_weight) * latency + energy_weight / WATTS[DEVICE] * energy
