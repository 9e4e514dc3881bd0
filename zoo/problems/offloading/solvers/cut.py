"""The minimum cut between device and server, as in DADS (Hu et al., INFOCOM 2019)."""

from typing import Any

import numpy as np

from zoo.problems.offloading.instances import (
    LOCAL,
    SHARED,
    UPLOAD,
    DataflowInstance,
    Instance,
)

# SciPy's maximum flow takes 32-bit integers. This many units stand for the cost of a known plan.
_UNITS = 2**28


def cheapest_sides(instance: DataflowInstance) -> np.ndarray:
    """Returns which tasks to offload so that running and transfer costs have the least sum."""
    from scipy import sparse

    tasks = len(instance.graph)
    device, server = 3 * tasks, 3 * tasks + 1
    tails, heads, costs = _arcs(instance, device, server)
    all_local = _cut_cost(instance, ~instance.allowed[:, 0])
    all_remote = _cut_cost(instance, instance.allowed[:, 1])
    known = min(all_local, all_remote)
    if known == 0:
        return np.asarray(instance.allowed[:, 1] if all_local else ~instance.allowed[:, 0])
    # An arc that costs more than a known plan is never cut, so capping it changes nothing.
    capacities = np.round(_UNITS * np.minimum(costs / known, 2)).astype(np.int32)
    network = sparse.csr_array((capacities, (tails, heads)), shape=(server + 1, server + 1))
    flow = sparse.csgraph.maximum_flow(network, device, server).flow
    # Ties stay on the device: only tasks that can still send flow to the server are offloaded.
    unsaturated = (network - flow > 0).T
    reached = sparse.csgraph.breadth_first_order(unsaturated, server, return_predecessors=False)
    return np.isin(np.arange(tasks), reached)


def task_costs(instance: Instance) -> np.ndarray:
    """Returns each task's own cost on the device and on the server, `[N, 2]`."""
    seconds = np.stack(
        [instance.seconds[:, LOCAL], instance.seconds[:, UPLOAD:].sum(axis=1)], axis=1
    )
    return np.asarray((1 - instance.platform.energy_weight) * seconds + instance.tolls)


def _cut_cost(instance: DataflowInstance, offloaded: np.ndarray) -> float:
    """Returns an upper bound on the cut's cost, which counts shared data once for each edge."""
    sides = offloaded.astype(int)
    parent, child = sides[instance.graph.edges.T]
    crossing = _edge_costs(instance)[np.arange(len(child)), child] * (parent != child)
    return float(task_costs(instance)[np.arange(len(sides)), sides].sum() + crossing.sum())


def _edge_costs(instance: DataflowInstance) -> np.ndarray:
    per_second = 1 - instance.platform.energy_weight + instance.link_tolls
    return np.asarray(instance.edge_seconds * per_second)


def _arcs(instance: DataflowInstance, device: int, server: int) -> list[np.ndarray]:
    """Returns the arcs' tails, heads and costs. An arc is cut if it leads from device to server.

    Shared data must be paid for once, however many children need it. So each task has two helper
    nodes, for its upload and its download, which uncuttable arcs join to its children.
    """
    tasks = np.arange(len(instance.graph))
    own = np.where(instance.allowed, task_costs(instance), np.inf)
    parent, child = instance.graph.edges.T
    down, up = _edge_costs(instance).T
    shared = instance.graph.edge_bytes == SHARED
    sharer, first = np.unique(parent[shared], return_index=True)
    arcs: list[tuple[Any, Any, Any]] = [
        (device, tasks, own[:, 1]),
        (tasks, server, own[:, 0]),
        (parent[~shared], child[~shared], up[~shared]),
        (child[~shared], parent[~shared], down[~shared]),
        (sharer, len(tasks) + sharer, up[shared][first]),
        (len(tasks) + parent[shared], child[shared], np.inf),
        (2 * len(tasks) + sharer, sharer, down[shared][first]),
        (child[shared], 2 * len(tasks) + parent[shared], np.inf),
    ]
    columns = zip(*(np.broadcast_arrays(*arc) for arc in arcs), strict=True)
    return [np.concatenate(column) for column in columns]
