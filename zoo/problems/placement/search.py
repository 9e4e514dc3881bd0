"""Turning any method's attempt into an answer that keeps every constraint, or a true refusal."""

import dataclasses
import time
from collections.abc import Callable

import numpy as np

from zoo.core.problem import Budget, Method
from zoo.core.types import Json
from zoo.errors import UserError, ZooError
from zoo.files import text
from zoo.problems.placement import answers, baselines, capacity, exact, exchange
from zoo.problems.placement.instances import Cluster
from zoo.problems.placement.rates import Rates

Placer = Callable[[Cluster], np.ndarray]
"""Returns the nodes' mixes, less any containers that it found no node for."""

# Whatever the budget, this long may go into finding a first valid placement or ruling one out.
_RESCUE_SECONDS = 20.0
_RESCUE_RESTARTS = 300
_BRANCHINGS_PER_ROUND = 200
# Of the time limit, what is kept for trading when the program proves nothing.
_TRADING_SHARE = 0.2
# A larger batch would spend more than the whole time limit on one pass of the network.
_CONTAINERS_PER_SECOND = 4_000


def in_one_pass(place: Placer, rates: Rates) -> Method:
    """If the pass gets stuck, search answers instead, and `stuck` says how far the pass came."""

    def method(cluster: Cluster, budget: Budget) -> Json:
        counts = place(cluster)
        if answers.is_valid(cluster, counts, rates):
            return _answer(cluster, counts, rates, False)
        stuck = {
            "unplaced": int(answers.count_unplaced(cluster, counts).sum()),
            "throughput": answers.mean_throughput(cluster, counts, rates),
        }
        return with_search(lambda _: counts, rates)(cluster, budget) | {"stuck": stuck}

    return method


def with_search(place: Placer | None, rates: Rates, use_program: bool = True) -> Method:
    """The integer program where it is practical; unless that ends in a proof, trades as well."""

    def method(cluster: Cluster, budget: Budget) -> Json:
        started, attempts = time.monotonic(), []
        if use_program and exact.is_practical(cluster, rates):
            found = exact.most_throughput(cluster, rates, _limit(budget))
            if found and found.proved and answers.is_valid(cluster, found.counts, rates):
                return _answer(cluster, found.counts, rates, True)
            attempts += [found.counts] if found else []
        attempts.append(baselines.greedy(cluster, rates))
        affordable = _CONTAINERS_PER_SECOND * max(budget.time_limit, 1.0)
        if place and (budget.iterations is not None or cluster.containers.sum() <= affordable):
            attempts.append(place(cluster))
        valid = [counts for counts in attempts if answers.is_valid(cluster, counts, rates)]
        left = max(
            started + budget.time_limit - time.monotonic(), _TRADING_SHARE * budget.time_limit
        )
        rounds = dataclasses.replace(budget, time_limit=left).rounds()
        start = max(
            valid or [_rescue(cluster, rates, budget)],
            key=lambda counts: answers.mean_throughput(cluster, counts, rates),
        )
        improved = exchange.improve(cluster, start, rates, rounds, budget.seed)
        is_better = answers.is_valid(cluster, improved, rates)
        return _answer(cluster, improved if is_better else start, rates, False)

    return method


def _answer(cluster: Cluster, counts: np.ndarray, rates: Rates, optimal: bool) -> Json:
    return {"optimal": optimal, "stuck": None, **answers.describe(cluster, counts, rates)}


def _limit(budget: Budget) -> exact.Limit:
    if budget.iterations is None:
        return exact.Limit(time.monotonic() + (1 - _TRADING_SHARE) * budget.time_limit)
    return exact.Limit(branchings=1 + _BRANCHINGS_PER_ROUND * budget.iterations)


def _rescue(cluster: Cluster, rates: Rates, budget: Budget) -> np.ndarray:
    """Any valid placement. A batch is refused as impossible only when that has been proved."""
    seconds = max(_RESCUE_SECONDS, budget.time_limit)
    rounds, deadline = Budget(seconds).rounds(), time.monotonic() + seconds
    with text.naming(cluster.source):
        counts = exchange.improve(cluster, capacity.fit(cluster), rates, rounds, budget.seed)
        if not answers.is_valid(cluster, counts, rates) and exact.is_practical(cluster, rates):
            found = exact.most_containers(cluster, rates, exact.Limit(deadline))
            if found and answers.is_valid(cluster, found.counts, rates):
                return found.counts
            if found and found.proved:
                raise UserError(_why_the_floor_fails(cluster, found.counts, rates))
    rng = np.random.default_rng(budget.seed)
    for restart, _ in zip(range(_RESCUE_RESTARTS), rounds, strict=False):
        if not _shortfall(cluster, counts, rates):
            break
        shaken = exchange.shake(cluster, counts, rates, rng)
        attempt = exchange.improve(cluster, shaken, rates, rounds, restart)
        counts = min(attempt, counts, key=lambda each: _shortfall(cluster, each, rates))
    if fault := answers.broken_node(cluster, counts, rates):
        raise ZooError(
            f"{cluster.source or 'The batch'}: no placement was found that meets min_throughput, "
            f"though one may exist. In the best attempt, {fault}. Lower the floor, or add nodes."
        )
    return counts


def _shortfall(cluster: Cluster, counts: np.ndarray, rates: Rates) -> float:
    return float(rates.value(counts, cluster.min_throughput)[1].sum())


def _why_the_floor_fails(cluster: Cluster, fullest: np.ndarray, rates: Rates) -> str:
    start = f"no placement meets min_throughput {cluster.min_throughput:g}"
    if fault := answers.broken_node(cluster, fullest, rates):
        return f"{start}: as it is, {fault}. Running containers are never moved, so lower it."
    if cluster.min_throughput > (fastest := rates.listed[1].max()):
        return f"{start}: it is a share of the solo rate, and no container exceeds {fastest:.3g}."
    unplaced, wanted = answers.count_unplaced(cluster, fullest), cluster.containers.sum()
    left = ", ".join(f"{n} '{app}'" for app, n in zip(cluster.apps, unplaced, strict=True) if n)
    return (
        f"{start}: at most {wanted - unplaced.sum():,} of the {wanted:,} containers can, which "
        f"leaves out {left}, for example. Lower it, or add nodes."
    )
