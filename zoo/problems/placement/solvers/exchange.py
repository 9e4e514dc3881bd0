"""Local search that swaps or moves containers between two nodes. It needs no list of mixes."""

from collections.abc import Iterable

import numpy as np

from zoo.problems.placement.instances import Cluster
from zoo.problems.placement.solvers.rates import Rates

# The penalty per unit of throughput below the floor. It is large so that the floor comes first.
_SHORTFALL_COST = 1e6
# In a large cluster, a round examines only a random subset of the nodes, so that it stays short.
_ROUND_SIZE = 200_000


def improve(
    cluster: Cluster, counts: np.ndarray, rates: Rates, rounds: Iterable[object], seed: int
) -> np.ndarray:
    """Makes every trade that helps, until none does or the rounds run out."""
    counts, rng = counts.copy(), np.random.default_rng(seed)
    nodes, apps = counts.shape
    part = max(2, _ROUND_SIZE // (apps + 1) ** 2)
    idle_rounds = 0
    for _ in rounds:
        chosen = rng.permutation(nodes)[:part]
        traded = _trade(counts, chosen, _changes(cluster, counts, chosen, rates))
        idle_rounds = 0 if traded else idle_rounds + 1
        if idle_rounds * len(chosen) ** 2 >= nodes**2:
            break
    return counts


def shake(
    cluster: Cluster, counts: np.ndarray, rates: Rates, rng: np.random.Generator
) -> np.ndarray:
    """Makes random trades among a few nodes to escape a local optimum. They may break the floor."""
    counts = counts.copy()
    for _ in range(2):
        chosen = rng.permutation(len(counts))[: rng.integers(2, 9)]
        changes = _changes(cluster, counts, chosen, rates)
        _trade(counts, chosen, np.where(np.isfinite(changes), rng.random(changes.shape), -np.inf))
    return counts


def _trade(counts: np.ndarray, nodes: np.ndarray, changes: np.ndarray) -> bool:
    """Makes the best trades in place, and returns whether there were any."""
    one_hot, trades = _one_hot(counts.shape[1]), _best_trades(changes)
    for node, given, taken in trades:
        counts[nodes[node]] += one_hot[taken] - one_hot[given]
    return bool(trades)


def _one_hot(apps: int) -> np.ndarray:
    """Returns a one-hot row per app, and a last row of zeros for "no container"; `[A + 1, A]`."""
    return np.eye(apps + 1, apps, dtype=int)


def _changes(cluster: Cluster, counts: np.ndarray, nodes: np.ndarray, rates: Rates) -> np.ndarray:
    """Returns each node's gain from giving one app and taking another; `[nodes, A + 1, A + 1]`."""

    def worth(mixes: np.ndarray) -> np.ndarray:
        values, shortfalls = rates.value(mixes, cluster.min_throughput)
        return values - _SHORTFALL_COST * shortfalls

    mixes, one_hot = counts[nodes], _one_hot(counts.shape[1])
    nothing = np.ones((len(nodes), 1), bool)
    may_give = np.hstack([mixes > cluster.running[nodes], nothing])
    may_take = np.hstack([mixes < cluster.limits[nodes], nothing])
    legal = may_give[:, :, None] & may_take[:, None] & ~np.eye(len(one_hot), dtype=bool)
    legal[mixes.sum(axis=1) == cluster.slots[nodes], -1] = False
    node, given, taken = np.nonzero(legal)
    changes = np.full(legal.shape, -np.inf)
    changes[legal] = worth(mixes[node] - one_hot[given] + one_hot[taken]) - worth(mixes)[node]
    return changes


def _best_trades(changes: np.ndarray) -> list[tuple[int, int, int]]:
    """Returns improving trades on disjoint nodes, as (node, app given, app taken) for each side."""
    offers = []
    keenest = np.argsort(-changes, axis=0, kind="stable")
    ranked = np.take_along_axis(changes, keenest, axis=0)
    # Pair the node with the k-th largest gain on one side with the k-th on the other, and also with
    # the next, in case those two are the same node.
    for shift in (0, 1):
        gains = ranked[: len(ranked) - shift] + ranked.swapaxes(1, 2)[shift:]
        rank, given, taken = np.nonzero(gains > 1e-6)
        sides = keenest[rank, given, taken], keenest[rank + shift, taken, given]
        offers.append(np.column_stack([gains[rank, given, taken], *sides, given, taken]))
    offered = np.concatenate(offers)
    busy: set[int] = set()
    trades = []
    for one, other, given, taken in offered[np.argsort(-offered[:, 0]), 1:].astype(int).tolist():
        if one != other and not busy & {one, other}:
            busy |= {one, other}
            trades += [(one, given, taken), (other, taken, given)]
    return trades
