"""Turns any method's attempt into an answer that meets every constraint, or explains why not."""

import time
from collections.abc import Callable, Iterator

import numpy as np

from zoo.core.methods import Budget, Method
from zoo.core.types import Json
from zoo.errors import UserError, ZooError
from zoo.files import text
from zoo.problems.placement import solution
from zoo.problems.placement.instances import Cluster
from zoo.problems.placement.solvers import capacity, exact, exchange, rules
from zoo.problems.placement.solvers.rates import Rates

Placer = Callable[[Cluster], np.ndarray]
"""Returns the nodes' mixes, omitting any containers that it found no node for."""

# Even with a smaller budget, finding a valid placement or ruling one out may take this long.
_RESCUE_SECONDS = 20.0
_RESCUE_RESTARTS = 300
_BRANCHINGS_PER_ROUND = 200
# The share of the time limit reserved for local search, in case the integer program ends unproved.
_TRADING_SHARE = 0.2
# The policy's approximate speed. It runs only if there is time left for a whole pass.
_CONTAINERS_PER_SECOND = 4_000
_WRITING_SECONDS_PER_NODE = 6e-6


def in_one_pass(place: Placer, rates: Rates) -> Method:
    """Wraps `place` as a method. If it gets stuck, search answers and `stuck` records its score."""

    def method(cluster: Cluster, budget: Budget) -> Json:
        counts = place(cluster)
        if solution.is_valid(cluster, counts, rates):
            return _answer(cluster, counts, rates, False)
        stuck = {
            "unplaced": int(solution.count_unplaced(cluster, counts).sum()),
            "throughput": solution.mean_throughput(cluster, counts, rates),
        }
        return with_search(lambda _: counts, rates)(cluster, budget) | {"stuck": stuck}

    return method


def with_search(
    place: Placer | None, rates: Rates, use_program: bool = True, start_up: float = 0.0
) -> Method:
    """Returns a method that runs the integer program if practical, and then local search.

    Local search is skipped if the program proves its placement optimal. `start_up` is the time in
    seconds that `place` may need before it places anything.
    """
    rates(np.zeros((1, rates.apps), int))  # List the mixes now, outside any time limit.

    def method(cluster: Cluster, budget: Budget) -> Json:
        writing = _WRITING_SECONDS_PER_NODE * len(cluster.slots)
        deadline = time.monotonic() + budget.time_limit - writing
        # Get a greedy answer first, so that the later stages can use all the time that is left.
        attempts = [rules.greedy(cluster, rates)]
        if use_program and exact.is_practical(cluster, rates):
            found = exact.most_throughput(cluster, rates, _limit(budget, deadline))
            if found and found.proved and solution.is_valid(cluster, found.counts, rates):
                return _answer(cluster, found.counts, rates, True)
            attempts = [found.counts, *attempts] if found else attempts
        one_pass = start_up + cluster.containers.sum() / _CONTAINERS_PER_SECOND
        if place and (budget.iterations is not None or time.monotonic() + one_pass <= deadline):
            attempts.append(place(cluster))
        valid = [counts for counts in attempts if solution.is_valid(cluster, counts, rates)]
        start = max(
            valid or [_rescue(cluster, rates, budget)],
            key=lambda counts: solution.mean_throughput(cluster, counts, rates),
        )
        rounds = _rounds_until(deadline) if budget.iterations is None else budget.rounds()
        improved = exchange.improve(cluster, start, rates, rounds, budget.seed)
        is_better = solution.is_valid(cluster, improved, rates)
        return _answer(cluster, improved if is_better else start, rates, False)

    return method


def _rounds_until(deadline: float) -> Iterator[None]:
    """Yields rounds while another as long as the last would still end before `deadline`."""
    before = now = time.monotonic()
    while now + (now - before) < deadline:
        yield
        before, now = now, time.monotonic()


def _answer(cluster: Cluster, counts: np.ndarray, rates: Rates, optimal: bool) -> Json:
    optimal &= not cluster.is_narrowed
    return {"optimal": optimal, "stuck": None, **solution.describe(cluster, counts, rates)}


def _limit(budget: Budget, deadline: float) -> exact.Limit:
    if budget.iterations is None:
        return exact.Limit(deadline - _TRADING_SHARE * budget.time_limit)
    return exact.Limit(branchings=1 + _BRANCHINGS_PER_ROUND * budget.iterations)


def _rescue(cluster: Cluster, rates: Rates, budget: Budget) -> np.ndarray:
    """Finds any valid placement. A batch is reported as impossible only if that is proved."""
    seconds = max(_RESCUE_SECONDS, budget.time_limit)
    rounds, deadline = Budget(seconds).rounds(), time.monotonic() + seconds
    with text.naming(cluster.source):
        counts = exchange.improve(cluster, capacity.fit(cluster), rates, rounds, budget.seed)
        if not solution.is_valid(cluster, counts, rates) and exact.is_practical(cluster, rates):
            found = exact.most_containers(cluster, rates, exact.Limit(deadline))
            if found and solution.is_valid(cluster, found.counts, rates):
                return found.counts
            if found and cluster.partial and not solution.broken_node(cluster, found.counts, rates):
                return found.counts
            if found and found.proved and not cluster.is_narrowed:
                raise UserError(_why_the_floor_fails(cluster, found.counts, rates))
    rng = np.random.default_rng(budget.seed)
    for restart, _ in zip(range(_RESCUE_RESTARTS), rounds, strict=False):
        if not _shortfall(cluster, counts, rates):
            break
        shaken = exchange.shake(cluster, counts, rates, rng)
        attempt = exchange.improve(cluster, shaken, rates, rounds, restart)
        counts = min(attempt, counts, key=lambda each: _shortfall(cluster, each, rates))
    if fault := solution.broken_node(cluster, counts, rates):
        raise ZooError(
            f"{cluster.source or 'The batch'}: no placement was found that meets min_throughput, "
            f"though one may exist. In the best attempt, {fault}. Lower the floor, or add nodes."
        )
    return counts


def _shortfall(cluster: Cluster, counts: np.ndarray, rates: Rates) -> float:
    return float(rates.value(counts, cluster.min_throughput)[1].sum())


def _why_the_floor_fails(cluster: Cluster, fullest: np.ndarray, rates: Rates) -> str:
    start = f"no placement meets min_throughput {cluster.min_throughput:g}"
    if fault := solution.broken_node(cluster, fullest, rates):
        return f"{start}: as it is, {fault}. Running containers are never moved, so lower it."
    if cluster.min_throughput > (fastest := rates.listed[1].max()):
        return f"{start}: it is a share of the solo rate, and no container exceeds {fastest:.3g}."
    unplaced, wanted = solution.count_unplaced(cluster, fullest), cluster.containers.sum()
    left = ", ".join(f"{n} '{app}'" for app, n in zip(cluster.apps, unplaced, strict=True) if n)
    return (
        f"{start}: at most {wanted - unplaced.sum():,} of the {wanted:,} containers can, which "
        f"leaves out {left}, for example. Lower it, add nodes, or pass --partial."
    )
