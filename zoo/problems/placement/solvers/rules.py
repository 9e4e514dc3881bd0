"""The classical rules. Each returns the nodes' mixes, omitting containers that fit nowhere."""

from collections.abc import Iterator

import numpy as np

from zoo.problems.placement.instances import Cluster
from zoo.problems.placement.solvers.rates import Rates

# Gains are compared in these units, so that rounding noise does not break ties.
_GAIN_UNIT = 1e-4


def round_robin(cluster: Cluster, rates: Rates) -> np.ndarray:
    """Deals the containers to the nodes in turn, passing over those that may not take one."""
    counts = cluster.running.copy()
    for node, app, _ in deal_in_turn(cluster, rates):
        counts[node, app] += 1
    return counts


def deal_in_turn(cluster: Cluster, rates: Rates) -> Iterator[tuple[int, int, float]]:
    """Yields round robin's decisions, as (node, app, gain in throughput)."""
    counts, start = cluster.running.copy(), 0
    for app in cluster.app_order:
        gains, room = _ladders(cluster, counts, app, rates)
        in_turn = np.roll(np.arange(len(counts)), -start)
        laps, turns = np.nonzero(np.arange(gains.shape[1])[:, None] < room[in_turn])
        wanted = slice(cluster.containers[app])
        for lap, node in zip(laps[wanted], in_turn[turns[wanted]], strict=True):
            counts[node, app] += 1
            start = node + 1
            yield node, app, gains[node, lap]


def greedy(cluster: Cluster, rates: Rates) -> np.ndarray:
    """Puts each container where it adds the most throughput; on a tie, on the first such node."""
    counts = cluster.running.copy()
    for app in cluster.app_order:
        gains, room = _ladders(cluster, counts, app, rates)
        # A node's k-th container can only follow its earlier ones, so rank it by the worst gain up
        # to it. A single sort then gives the order in which the greedy rule would choose them.
        costs = np.maximum.accumulate((-gains / _GAIN_UNIT).round(), axis=1)
        nodes, rungs = np.nonzero(np.arange(gains.shape[1]) < room[:, None])
        chosen = np.argsort(costs[nodes, rungs], kind="stable")[: cluster.containers[app]]
        counts[:, app] += np.bincount(nodes[chosen], minlength=len(counts))
    return counts


def _ladders(
    cluster: Cluster, counts: np.ndarray, app: int, rates: Rates
) -> tuple[np.ndarray, np.ndarray]:
    """Returns each node's gain from each further container of `app`, and how many it may take."""
    free, below_limit = cluster.slots - counts.sum(axis=1), cluster.limits[:, app] - counts[:, app]
    room = np.minimum(free, below_limit).clip(0, cluster.containers[app])
    # A large cluster has far fewer distinct mixes than nodes, so each is valued only once.
    rows = np.column_stack([counts, room]).astype(np.int8, order="C")
    as_bytes = rows.view(f"V{rows.shape[1]}")[:, 0]
    _, distinct, kind = np.unique(as_bytes, return_index=True, return_inverse=True)
    is_rung = np.arange(room.max() + 1) <= room[distinct, None]
    ladder, rung = np.nonzero(is_rung)
    mixes = counts[distinct[ladder]]
    mixes[:, app] += rung
    valued = np.zeros((2, *is_rung.shape))
    valued[:, is_rung] = rates.value(mixes, cluster.min_throughput)
    values, shortfalls = valued[:, kind]
    above_floor = np.cumprod(shortfalls[:, 1:] == 0, axis=1).sum(axis=1)
    return np.diff(values, axis=1), np.minimum(room, above_floor)


RULES = {"round_robin": round_robin, "greedy": greedy}
