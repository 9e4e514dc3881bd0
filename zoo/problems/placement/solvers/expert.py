"""The expert for imitation learning, which finds good placements quickly and reproducibly."""

import numpy as np

from zoo.problems.placement.instances import Cluster
from zoo.problems.placement.solvers import exact, exchange, mixes, rules
from zoo.problems.placement.solvers.rates import Rates

# With more mixes, solving thousands of integer programs would outlast the rest of training.
_MOST_MIXES = 30_000
_TRADING_ROUNDS = 8


def place_well(cluster: Cluster, rates: Rates) -> np.ndarray:
    """Returns the nodes' mixes in a good placement, omitting containers that fit on no node."""
    if mixes.count_mixes(rates.apps, rates.slots) <= _MOST_MIXES:
        found = exact.most_throughput(cluster, rates, exact.Limit(branchings=1, only_rounding=True))
        if found:
            return found.counts
    start = rules.greedy(cluster, rates)
    return exchange.improve(cluster, start, rates, range(_TRADING_ROUNDS), seed=0)


def as_actions(cluster: Cluster, counts: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Converts a placement to a sequence of actions: the node for each container.

    Every node gets its first container of an app before any node gets its second.
    """
    actions = []
    for added in (counts - cluster.running).T[cluster.app_order]:
        nodes = np.repeat(np.arange(len(added)), added)
        already_given = np.arange(len(nodes)) - np.searchsorted(nodes, nodes)
        actions.append(nodes[np.lexsort((rng.random(len(nodes)), already_given))])
    return np.concatenate(actions)
