"""The minimum cut between device and server, as in DADS (Hu et al., INFOCOM 2019)."""

import decimal
from typing import Any, NamedTuple

import numpy as np

from zoo.errors import UserError
from zoo.files import muting
from zoo.problems.offloading.graphs import SHARED
from zoo.problems.offloading.instances import DEVICE, DOWNLINK, RESOURCES, SERVER, UPLINK, Instance

# SciPy's maximum flow takes 32-bit integers. This many units stand for the cost of a known plan.
_UNITS = 2**28
# The integer program counts a frame's period as this many units, since its tolerance is absolute.
_PERIOD = 1e3
_LIMITS = {"node_limit": 500, "time_limit": 10}
_SOLVED, _INFEASIBLE = 0, 2


class _Arcs(NamedTuple):
    """An arc is cut, and takes time on a resource, if it leads from the device to the server."""

    tail: np.ndarray
    head: np.ndarray
    seconds: np.ndarray
    """Infinite for an arc that must not be cut."""
    resource: np.ndarray


def cheapest_sides(instance: Instance) -> np.ndarray:
    """Returns which tasks to offload so that running and transfer costs have the least sum."""
    from scipy import sparse

    arcs, (device, server) = _arcs(instance), _terminals(instance)
    costs = _prices(instance, arcs)
    plain, known = _plain_cut(instance)
    if not known:
        return plain
    # An arc that costs more than a known plan is never cut, so capping it changes nothing.
    network = sparse.csr_array((costs / known, (arcs.tail, arcs.head)), (server + 1, server + 1))
    network.data = np.round(_UNITS * np.minimum(network.data, 2)).astype(np.int32)
    flow = sparse.csgraph.maximum_flow(network, device, server).flow
    # Ties stay on the device: only tasks that can still send flow to the server are offloaded.
    unsaturated = (network - flow > 0).T
    reached = sparse.csgraph.breadth_first_order(unsaturated, server, return_predecessors=False)
    return np.isin(np.arange(len(instance.graph)), reached)


def sustaining_sides(instance: Instance) -> np.ndarray | None:
    """Returns a cheap cut that sustains the frame rate, or None if none was found in time.

    Raises:
        UserError: It is proved that no plan can sustain it.
    """
    found = _solve(instance, instance.period, minimises_cost=True)
    if found.status == _INFEASIBLE:
        # No resource is busy for longer than a plain plan takes in all.
        longest = 1.01 * _plain_cut(instance.on(energy_weight=0.0))[1]
        fastest, best = _solve(instance, longest, minimises_cost=False), ""
        if fastest.x is not None and fastest.fun > 0:
            kind = "possible" if fastest.status == _SOLVED else "found"
            best = f" The most {kind} is {rounded_down(_PERIOD / longest / fastest.fun)}."
        raise UserError(
            f"No plan can sustain {instance.platform.frame_rate:g} frames a second with an uplink "
            f"of {instance.platform.uplink_mbps:g} Mbps.{best}"
        )
    return None if found.x is None else np.asarray(found.x[: len(instance.graph)] > 0.5)


def rounded_down(rate: float) -> str:
    """Spells a frame rate in four digits, so that it can be asked for as it is printed."""
    return f"{float(decimal.Context(4, decimal.ROUND_FLOOR).create_decimal(rate * (1 + 1e-9))):g}"


def _solve(instance: Instance, period: float, minimises_cost: bool) -> Any:
    """Keeps every resource within the period, and minimises the cost or the busiest one's time.

    The variables are each node's side, whether each arc is cut, and that time.
    """
    from scipy import optimize, sparse

    arcs, (device, server) = _arcs(instance), _terminals(instance)
    nodes, may_be_cut = sparse.eye_array(server + 1, format="csr"), arcs.seconds <= period
    seconds = np.where(may_be_cut, arcs.seconds, 0) * _PERIOD / period
    loads = seconds * (arcs.resource == np.arange(len(RESOURCES))[:, None])
    matrix = sparse.block_array(
        [
            [nodes[arcs.head] - nodes[arcs.tail], -sparse.eye_array(len(seconds)), None],
            [None, loads, -np.ones((len(RESOURCES), 1))],
        ]
    )
    variable = np.arange(matrix.shape[1])
    is_busiest = variable == len(variable) - 1
    most = np.r_[variable[: server + 1] != device, may_be_cut, _PERIOD]
    costs = np.r_[np.zeros(server + 1), _prices(instance, arcs._replace(seconds=seconds)), 0]
    with muting.dropping(muting.HIGHS_DEBUGGING_LINE):
        return optimize.milp(
            costs if minimises_cost else is_busiest,
            integrality=variable < len(instance.graph),
            bounds=(variable == server, most),
            constraints=(matrix, -np.inf, 0),
            options=_LIMITS | {"mip_rel_gap": 1e-4 if minimises_cost else 1e-7},
        )


def _terminals(instance: Instance) -> tuple[int, int]:
    return 3 * len(instance.graph), 3 * len(instance.graph) + 1


def _prices(instance: Instance, arcs: _Arcs) -> np.ndarray:
    per_second = 1 - instance.platform.energy_weight + instance.tolls[arcs.resource]
    is_finite = np.isfinite(arcs.seconds)
    return np.where(is_finite, np.where(is_finite, arcs.seconds, 0) * per_second, np.inf)


def _plain_cut(instance: Instance) -> tuple[np.ndarray, float]:
    """Returns the better of keeping and of offloading all that may be, and a bound on its cost."""
    cuts = [
        (sides, _most(instance, sides))
        for sides in (~instance.allowed[:, 0], instance.allowed[:, 1])
    ]
    return min(cuts, key=lambda cut: cut[1])


def _most(instance: Instance, offloaded: np.ndarray) -> float:
    """Returns an upper bound on a cut's cost, which counts shared data once for each edge."""
    per_second = 1 - instance.platform.energy_weight + instance.tolls
    own = instance.seconds * (offloaded[:, None] != (np.arange(len(RESOURCES)) == DEVICE))
    parent, child = offloaded[instance.graph.edges.T]
    crossing = instance.edge_seconds * np.stack([parent > child, parent < child], axis=1)
    return float((own @ per_second).sum() + (crossing @ per_second[[DOWNLINK, UPLINK]]).sum())


def _arcs(instance: Instance) -> _Arcs:
    """Builds the network whose cuts are the plans' sides.

    Shared data must be paid for once, however many children need it. So each task has two helper
    nodes, for its upload and its download, which uncuttable arcs join to its children.
    """
    tasks, (device, server) = np.arange(len(instance.graph)), _terminals(instance)
    own = np.where(instance.allowed[:, [0, 1, 1, 1]], instance.seconds, np.inf)
    parent, child = instance.graph.edges.T
    down, up = instance.edge_seconds.T
    shared, follows = instance.graph.edge_bytes == SHARED, instance.follows[child]
    alone = ~shared & (up > 0)
    sharer, first = np.unique(parent[shared], return_index=True)
    arcs: list[tuple[Any, Any, Any, int]] = [
        (tasks, server, own[:, DEVICE], DEVICE),
        *((device, tasks, own[:, each], each) for each in (UPLINK, SERVER, DOWNLINK)),
        (parent[alone], child[alone], up[alone], UPLINK),
        (child[alone], parent[alone], down[alone], DOWNLINK),
        (child[follows], parent[follows], np.inf, DOWNLINK),
        (sharer, len(tasks) + sharer, up[shared][first], UPLINK),
        (len(tasks) + parent[shared], child[shared], np.inf, UPLINK),
        (2 * len(tasks) + sharer, sharer, down[shared][first], DOWNLINK),
        (child[shared], 2 * len(tasks) + parent[shared], np.inf, DOWNLINK),
    ]
    columns = zip(*(np.broadcast_arrays(*arc) for arc in arcs), strict=True)
    return _Arcs(*map(np.concatenate, columns))
