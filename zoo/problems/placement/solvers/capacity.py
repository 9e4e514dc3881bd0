"""Decides exactly, by maximum flow, whether a batch fits if the throughput floor is ignored."""

import numpy as np
from scipy import sparse
from scipy.sparse import csgraph

from zoo.errors import UserError, require
from zoo.problems.placement import solution
from zoo.problems.placement.instances import Cluster


def fit(cluster: Cluster) -> np.ndarray:
    """Returns any placement within slots, replica limits and allowed nodes, or raises why not.

    Of a partial batch, it places as many containers as there is room for.
    """
    if fault := solution.broken_node(cluster, cluster.running, None):
        raise UserError(f"{fault}. Running containers are never moved, so relax that constraint.")
    free = cluster.slots - cluster.running.sum(axis=1)
    wanted = cluster.containers.sum()
    require(
        wanted <= free.sum() or cluster.partial,
        f"the batch has {wanted:,} containers and the nodes have {free.sum():,} free slots: "
        f"{wanted - free.sum():,} too few. Add nodes, or pass --partial.",
    )
    # Vertices: the source, the apps, the nodes, the sink.
    nodes, apps = cluster.running.shape
    room = (cluster.limits - cluster.running).T
    blocks = [
        [np.zeros((1, 1)), cluster.containers[None], None, None],
        [None, None, room, None],
        [None, None, None, free[:, None]],
        [np.zeros((1, 1)), None, None, None],
    ]
    capacity = sparse.block_array(
        [[None if block is None else sparse.coo_array(block) for block in row] for row in blocks],
        format="csr",
        dtype=np.int32,
    )
    flow = csgraph.maximum_flow(capacity, 0, apps + nodes + 1)
    if flow.flow_value < wanted and not cluster.partial:
        # The apps on the source side of the minimum cut are the ones competing for too little room.
        reached = csgraph.breadth_first_order((capacity - flow.flow) > 0, 0)[0]
        crowded = np.sort(reached[(reached >= 1) & (reached <= apps)]) - 1
        raise UserError(_explain(cluster, crowded, wanted - flow.flow_value))
    return cluster.running + flow.flow[1 : apps + 1, apps + 1 : -1].toarray().T


def _explain(cluster: Cluster, crowded: np.ndarray, shortage: int) -> str:
    wanted = cluster.containers[crowded].sum()
    causes = {
        "max_replicas": (cluster.max_replicas[crowded] < cluster.slots.max()).any(),
        "allowed_nodes": not cluster.allowed[:, crowded].all(),
    }
    rules = " and ".join(name for name, applies in causes.items() if applies)
    apps = ", ".join(f"'{cluster.apps[app]}'" for app in crowded)
    return (
        f"under {rules}, there is room for {wanted - shortage:,} of the {wanted:,} containers of "
        f"{apps}: {shortage:,} too few. Relax that, add nodes, or pass --partial."
    )
