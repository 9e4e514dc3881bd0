"""The classical rules. Each returns the nodes' mixes, without the containers it had no node for."""

import heapq
from collections.abc import Iterator

import numpy as np

from zoo.problems.placement.instances import Cluster
from zoo.problems.placement.rates import Rates

# Gains are compared in these units, so that rounding noise does not break ties.
_GAIN_UNIT = 1e-4


def round_robin(cluster: Cluster, rates: Rates) -> np.ndarray:
    """Deals the containers to the nodes in turn, passing over those that may not take one."""
    counts = cluster.running.copy()
    for node, app, _ in deal_in_turn(cluster, rates):
        counts[node, app] += 1
    return counts


def deal_in_turn(cluster: Cluster, rates: Rates) -> Iterator[tuple[int, int, float]]:
    """Round robin's decisions, as node, app and gain."""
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
        costs = (-gains / _GAIN_UNIT).round().tolist()
        offers = [(costs[node][0], node, 0) for node in np.flatnonzero(room).tolist()]
        heapq.heapify(offers)
        for _ in range(min(cluster.containers[app], room.sum())):
            _, node, added = heapq.heappop(offers)
            counts[node, app] += 1
            if added + 1 < room[node]:
                heapq.heappush(offers, (costs[node][added + 1], node, added + 1))
    return counts


def _ladders(
    cluster: Cluster, counts: np.ndarray, app: int, rates: Rates
) -> tuple[np.ndarray, np.ndarray]:
    """What each further container of the app gains on each node, and how many the node may take."""
    free, below_limit = cluster.slots - counts.sum(axis=1), cluster.limits[:, app] - counts[:, app]
    room = np.minimum(free, below_limit).clip(0, cluster.containers[app])
    rungs = np.minimum(np.arange(room.max() + 1), room[:, None])
    ladders = counts[:, None] + rungs[..., None] * (np.arange(counts.shape[1]) == app)
    values, shortfalls = rates.value(ladders, cluster.min_throughput)
    above_floor = np.cumprod(shortfalls[:, 1:] == 0, axis=1).sum(axis=1)
    return np.diff(values, axis=1), np.minimum(room, above_floor)


RULES = {"round_robin": round_robin, "greedy": greedy}
