"""Builds the arrays that the kernels work on."""

from collections.abc import Sequence

import numpy as np

from zoo.problems.offloading.graphs import SHARED
from zoo.problems.offloading.instances import DEVICE, DOWNLINK, SERVER, UPLINK, Instance
from zoo.problems.offloading.solution import Plan
from zoo.problems.offloading.solvers import kernels
from zoo.problems.offloading.solvers.kernels import Bounds, Tables, Work

# Each row weighs the clocks of the device, uplink, server and downlink, and the longest path.
PATH: list[list[float]] = [[0, 0, 0, 0, 1]]
DEVICE_AND_UPLINK: list[list[float]] = [[1, 0, 0, 0, 0], [0, 1, 0, 0, 0]]
WITH_SERVER: list[list[float]] = [
    [0, 0, 1, 0, 0],
    [0.1, 0, 0.9, 0, 0],
    [0.3, 0, 0.7, 0, 0],
    [0.1, 0.45, 0.45, 0, 0],
]


def make_tables(instance: Instance, reorders: bool = True) -> Tables:
    graph, order = instance.graph, instance.rank_order
    parents, children = np.argsort(order)[graph.edges].T
    by_child = np.lexsort((parents, children))
    longest = instance.seconds.sum() + instance.edge_seconds.sum() + 2 * len(graph) * instance.delay
    return Tables(
        run=np.ascontiguousarray(instance.seconds[order, ::2]),
        input_bytes=graph.input_bytes[order].astype(float),
        returned_bytes=(instance.returns * graph.output_bytes)[order].astype(float),
        allowed=instance.allowed[order],
        follows=instance.follows[order],
        uploads=instance.uploads[order],
        holds_uplink=instance.holds_uplink[order],
        returns=instance.returns[order],
        downloads=instance.downloads[order],
        round_trips=instance.round_trips,
        reorders=reorders,
        parent_starts=np.searchsorted(children[by_child], np.arange(len(graph) + 1)),
        parents=parents[by_child],
        carried_bytes=instance.carried_bytes[by_child].astype(float),
        is_shared=graph.edge_bytes[by_child] == SHARED,
        child_starts=np.searchsorted(np.sort(parents), np.arange(len(graph) + 1)),
        children=children[np.argsort(parents, kind="stable")],
        link=np.append(instance.seconds_per_byte, instance.delay),
        latency_weight=1.0 - instance.platform.energy_weight,
        tolls=instance.tolls,
        period=instance.period,
        penalty=2 * float(longest),
    )


def make_work(tables: Tables) -> Work:
    tasks = len(tables.run)
    return Work(
        rows=np.zeros((tasks + 1, kernels.COLUMNS)),
        order=np.arange(tasks),
        position=np.full(tasks, tasks),
        sides=np.zeros(tasks, np.int64),
        handed_on=np.zeros(tasks),
        done=np.zeros(tasks),
        fetched_by=np.arange(tasks),
        inbox=np.arange(len(tables.parents)),
    )


def no_bounds(tables: Tables) -> Bounds:
    tasks = len(tables.run)
    least_load, left = np.zeros((tasks, 1)), np.zeros((tasks + 1, 1))
    return Bounds(np.zeros((tasks, 2)), np.array(PATH, float), least_load, left)


def make_bounds(instance: Instance, tables: Tables, rows: Sequence[Sequence[float]]) -> Bounds:
    """Builds a bound for each row of weights.

    The latency is at least any weighted mean of the clocks, to which each task that is still to
    come adds at least the cheaper of its two sides.
    """
    seconds, shares = instance.seconds[instance.rank_order], np.array(rows, float)
    holding = seconds * [1, 0, 1, 0]
    holding[:, UPLINK] = seconds[:, UPLINK] * tables.holds_uplink
    terms = tables.latency_weight * holding[:, None] * shares[:, :-1]
    terms += (seconds * instance.tolls)[:, None]
    by_side = np.stack([terms[..., DEVICE], terms[..., UPLINK:].sum(axis=-1)], axis=1)
    least_load = np.where(tables.allowed[..., None], by_side, np.inf).min(axis=1)
    # The last uploaded task must still run and be downloaded, unless nothing is offloaded.
    after_uplink = min(seconds[:, SERVER:].sum(axis=1).min(), seconds[:, DEVICE].sum())
    left = least_load.sum(axis=0) + tables.latency_weight * shares[:, UPLINK] * after_uplink
    return Bounds(_tails(tables, seconds), shares, least_load, np.tile(left, (len(seconds) + 1, 1)))


def even_share(instance: Instance) -> list[list[float]]:
    """Weighs the device against the uplink so that a typical task adds as much on either side.

    That bound is the tightest when the two are the bottlenecks.
    """
    seconds = instance.seconds[instance.holds_uplink]
    weight = 1 - instance.platform.energy_weight
    local, upload = weight * seconds[:, :SERVER].sum(axis=0)
    extra_toll = (seconds * instance.tolls * [-1, 1, 1, 1]).sum()
    share = float(np.clip((upload + extra_toll) / (local + upload), 0, 1)) if local + upload else 1
    return [[share, 1 - share, 0, 0, 0]]


def as_array(instance: Instance, plan: Plan) -> np.ndarray:
    order = np.argsort(instance.rank_order)[list(plan.order)]
    return np.array([order, np.array(plan.offload)[np.argsort(order)]], np.int64)


def as_plan(instance: Instance, array: np.ndarray, optimal: bool = False) -> Plan:
    order, sides = array
    return Plan(np.take(instance.rank_order, order).tolist(), (sides[order] > 0).tolist(), optimal)


def _tails(tables: Tables, seconds: np.ndarray) -> np.ndarray:
    delay = tables.link[kernels.DELAY]
    held, home = seconds[:, ::2], seconds[:, DOWNLINK] + delay * tables.returns
    ways = tables.carried_bytes[:, None] * tables.link[:2] + delay
    if tables.round_trips:  # A task hands on once it is uploaded, and has yet to run then.
        held, home = seconds[:, :SERVER], home + seconds[:, SERVER]
        ways[:, 0] = home[tables.parents]
    tail = np.stack([np.zeros_like(home), home], axis=1)
    kernels.fill_tails(tables, np.where(tables.allowed, held, np.inf), ways, tail)
    return tail
