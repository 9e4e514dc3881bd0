"""Finds dead ends and rooms with one door, which fill up unless those who leave go first."""

import numpy as np

from zoo.core.kernels import allocating_kernel


@allocating_kernel
def depths(moves: np.ndarray) -> np.ndarray:
    """Returns a number for each cell that rises by one behind each cell that cuts off a pocket.

    Those are the articulation points of a depth-first search (Hopcroft and Tarjan, 1973). Of the
    two sides of one, the smaller is the pocket.
    """
    found, low = np.full(len(moves), -1, np.int32), np.zeros(len(moves), np.int32)
    parent, size = np.zeros(len(moves), np.int32), np.ones(len(moves), np.int32)
    tried, in_order = np.zeros(len(moves), np.int8), np.zeros(len(moves), np.int32)
    depth, count = np.zeros(len(moves), np.int32), 0
    for root in range(len(moves)):
        if found[root] >= 0:
            continue
        cell, found[root], low[root], count = root, count, count, count + 1
        while cell != root or tried[root] < 4:
            if tried[cell] == 4:
                low[parent[cell]] = min(low[parent[cell]], low[cell])
                size[parent[cell]] += size[cell]
                cell = parent[cell]
                continue
            tried[cell] += 1
            there = moves[cell, tried[cell]]
            if found[there] < 0:
                found[there], low[there], parent[there], in_order[count] = count, count, cell, there
                cell, count = there, count + 1
            elif there != parent[cell]:
                low[cell] = min(low[cell], found[there])
        for cell in in_order[found[root] + 1 : count]:
            above = parent[cell]
            # Nothing leads back beyond the root, which cuts nothing off if it has one branch.
            is_cut = low[cell] >= found[above] and size[cell] < size[root] - 1
            depth[cell] = depth[above] + is_cut * (1 if 2 * size[cell] <= size[root] else -1)
    return depth
