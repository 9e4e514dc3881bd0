"""Converts requests under the dataflow rules to `Graphs` whose edges carry data."""

import functools
import itertools
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
import tensorflow as tf

from zoo.core.types import Tensor
from zoo.exporting import rows
from zoo.problems.offloading import instances
from zoo.problems.offloading.generator import generate_app
from zoo.problems.offloading.instances import (
    DOWNLOAD,
    LOCAL,
    REMOTE,
    DataflowInstance,
    Instance,
    Platform,
)
from zoo.problems.offloading.learning import cuts, tensors
from zoo.problems.offloading.learning.tensors import Graphs
from zoo.problems.offloading.signature import DATAFLOW, TASK_NUMBERS, make_request

REQUEST_SPEC = rows.input_specs(DATAFLOW)


class Flows(NamedTuple):
    """What the dataflow rules add to `Graphs`. An axis of 2 is a side: device, then server."""

    active: Tensor
    """False for a row under the papers' rules, in a batch that mixes rule sets; `[B]`."""
    delay: Tensor
    """Half a round trip; `[B]`."""
    barred: Tensor
    """True where a task is pinned to the other side; `[B, N, 2]`."""
    is_last: Tensor
    incoming: Tensor
    """The time to send an edge's data, at `[b, child, side, parent]`."""
    is_shared: Tensor
    """Whether an edge carries its parent's shared output, at `[b, child, parent]`."""
    tail: Tensor
    """A lower bound on the time from a task's end to the end of all, by its side; `[B, N, 2]`."""
    gain: Tensor
    """What each estimated cut gains by offloading the task; `[B, N, CUTS]`."""
    cut: Tensor
    """Whether each estimated cut offloads the task; `[B, N, CUTS]`."""
    loads_left: Tensor
    """What each cut asks of each resource from this task on; `[B, N, CUTS, 4]`."""
    ties: Tensor
    """What it would cost to send an earlier task's data to a side for this task, for all later
    tasks, and for this task's children, in units; float32 `[B, task, side, earlier task, 3]`."""


@tf.function(input_signature=[REQUEST_SPEC], autograph=False)
def arrange(request: Mapping[str, Tensor]) -> Graphs:
    """Computes the tasks' costs, rank order and cuts. Counts and edge ends must be in range."""
    batch, tasks = tf.unstack(tf.shape(request["seconds"]))
    real, apps = tf.sequence_mask(request["task_count"], tasks), flatten(request)

    def by_row(flat: Tensor) -> Tensor:
        return tf.reshape(flat, [batch, tasks, *flat.shape[1:]])

    own, between = _rank_seconds(apps)
    on_edges = tf.math.unsorted_segment_sum(between, apps.child // tasks, batch)
    own = tensors.positive_lengths(by_row(own), on_edges[:, None])
    order, _, acyclic = tensors.rank(
        real, own[..., None], apps.parent, apps.child, between[:, None]
    )

    def in_order(flat: Tensor) -> Tensor:
        return tensors.at(by_row(flat), order)

    by_child_and_parent = functools.partial(tensors.edge_matrix, order, apps.child, apps.parent)
    found = cuts.estimate_cuts(apps)
    seconds, loads, barred = (in_order(x) for x in (apps.seconds, found.loads, ~apps.allowed))
    loads_left = tf.cumsum(loads, axis=1, reverse=True)
    unit = tf.reduce_sum(loads_left[:, 0, 0], -1) / tf.cast(request["task_count"], tf.float64)
    unit = tf.where(unit > 0, unit, 1.0)

    parents = by_child_and_parent(tf.ones_like(apps.child, tf.float32))
    shares = found.edge_shares / tf.gather(unit, apps.child // tasks)[:, None]
    shares = by_child_and_parent(tf.cast(tf.minimum(shares, 1e20), tf.float32))
    flows = Flows(
        active=tf.ones([batch], tf.bool),
        delay=request["rtt_ms"] / 2000,
        barred=barred,
        is_last=in_order(apps.is_last),
        incoming=tf.transpose(by_child_and_parent(apps.edge_seconds), [0, 1, 3, 2]),
        is_shared=by_child_and_parent(tf.cast(apps.data == apps.parent, tf.int32)) > 0,
        tail=in_order(cuts.optimistic_tails(apps)),
        gain=in_order(found.gain),
        cut=in_order(found.offloaded),
        loads_left=loads_left,
        ties=_ties(parents, shares),
    )
    pinned_work = tf.where(barred[..., 1], seconds[..., LOCAL], 0.0)
    return Graphs(
        order=order,
        real=real,
        seconds=seconds,
        joules=tensors.joules(seconds),
        children=tf.transpose(parents, [0, 2, 1]) > 0,
        holds_uplink=tf.ones_like(real),
        path_after=tf.reduce_min(flows.tail, axis=-1),
        work_left=tf.pad(tf.cumsum(pinned_work, axis=1, reverse=True), [[0, 0], [0, 1]]),
        device_share=tf.ones_like(unit),
        unit=unit,
        strict=flows.active,
        energy_weight=request["energy_weight"],
        acyclic=acyclic,
        flows=flows,
    )


def flatten(request: Mapping[str, Tensor]) -> cuts.Apps:
    """Joins a request's rows into one graph, and converts its bytes to seconds."""
    batch, tasks = tf.unstack(tf.shape(request["seconds"]))
    real = tf.sequence_mask(request["task_count"], tasks)
    local, server, inputs, outputs = (
        tf.reshape(tf.where(real, request[name], 0.0), [-1]) for name in TASK_NUMBERS
    )
    parent, child, edges = tensors.real_edges(request, tasks)
    own_bytes = tf.gather_nd(request["edge_bytes"], edges)
    is_shared = own_bytes == instances.SHARED
    carried = tf.where(is_shared, tf.gather(outputs, parent), own_bytes)

    rates = tf.stack([request["downlink_mbps"], request["uplink_mbps"]], axis=1)
    per_byte = tf.repeat(8 / instances.MIB / rates, tasks, axis=0)
    is_last = tf.math.unsorted_segment_sum(tf.ones_like(parent), parent, batch * tasks) == 0
    is_last &= tf.reshape(real, [-1])
    returned = tf.where(is_last, outputs, 0.0)
    pinned = tf.reshape(tf.where(real, request["pinned"], "device"), [-1, 1])
    return cuts.Apps(
        seconds=tf.stack([local, inputs * per_byte[:, 1], server, returned * per_byte[:, 0]], 1),
        allowed=pinned != instances.SIDES[::-1],
        delay=tf.repeat(request["rtt_ms"] / 2000, tasks),
        energy_weight=tf.repeat(request["energy_weight"], tasks),
        is_last=is_last,
        parent=parent,
        child=child,
        edge_seconds=carried[:, None] * tf.gather(per_byte, child),
        data=tf.where(is_shared, parent, batch * tasks + tf.range(tf.size(parent))),
        most_tasks=tasks,
    )


def to_graphs(batch: Sequence[Instance], tasks: int = 0, with_flows: bool = False) -> Graphs:
    """Arranges instances under any rules as one batch, padded to at least `tasks` tasks.

    With `with_flows`, graphs under the papers' rules get empty `Flows` even if no row needs any, so
    that all of a run's batches have one structure.
    """
    is_app = np.array([isinstance(instance, DataflowInstance) for instance in batch])
    if is_app.all() or not (with_flows or is_app.any()):
        graphs: Graphs = (arrange if is_app[0] else tensors.arrange)(make_request(batch, tasks))
        return graphs
    tasks = max(tasks, *(len(instance.graph) for instance in batch))
    papers = tensors.arrange(make_request([*itertools.compress(batch, ~is_app)], tasks))
    spare = DataflowInstance(generate_app(1), Platform())
    apps = arrange(make_request([*itertools.compress(batch, is_app)] or [spare], tasks))
    no_flows = tf.nest.map_structure(
        lambda x: tf.zeros([len(papers.real), *x.shape[1:]], x.dtype), apps.flows
    )
    order = np.argsort(np.argsort(is_app, kind="stable"))
    joined: Graphs = tf.nest.map_structure(
        lambda *parts: tf.gather(tf.concat(parts, 0), order), papers._replace(flows=no_flows), apps
    )
    return joined


def _rank_seconds(apps: cuts.Apps) -> tuple[Tensor, Tensor]:
    """Returns each task's and edge's time if all tasks are offloaded that may be."""
    remote = apps.allowed[:, 1]
    own = tf.where(
        remote, apps.seconds[:, REMOTE] + apps.seconds[:, DOWNLOAD], apps.seconds[:, LOCAL]
    )
    is_upward = tf.gather(remote, apps.child)
    way = tf.where(is_upward, apps.edge_seconds[:, 1], apps.edge_seconds[:, 0])
    way += tf.gather(apps.delay, apps.child)
    return own, tf.where(is_upward != tf.gather(remote, apps.parent), way, 0.0)


def _ties(parents: Tensor, shares: Tensor) -> Tensor:
    """Computes `Flows.ties` from the adjacency and the edges' shares, both by child and parent."""
    shape = tf.shape(shares)
    flat = tf.reshape(shares, [shape[0], shape[1], -1])
    later = tf.cumsum(flat, axis=1, exclusive=True, reverse=True)
    for_children = tf.matmul(parents, flat, transpose_a=True)
    ties = tf.reshape(tf.stack([flat, later, for_children], -1), tf.concat([shape, [3]], 0))
    is_earlier = tf.range(shape[1]) < tf.range(shape[1])[:, None]
    ties = tf.ensure_shape(ties, [None, None, None, 2, 3])
    return tf.transpose(tf.where(is_earlier[..., None, None], ties, 0.0), [0, 1, 3, 2, 4])
