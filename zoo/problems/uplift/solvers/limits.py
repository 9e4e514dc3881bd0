"""Assigning arms to the rows of one table within limits on the whole of it.

The limits couple the rows only through a few sums, so column generation finds a multiplier for
each (Dantzig and Wolfe, 1960). At those multipliers nearly every row has a clear best arm. A linear
programme settles the rows that tie, and a small integer programme the last few.
"""

import dataclasses
import functools
import math
from collections.abc import Mapping

import numpy as np
from scipy import optimize, sparse

from zoo.errors import ZooError
from zoo.files import muting
from zoo.problems.uplift.solvers.allocation import tickets_of

_GAP, _MOST_ROUNDS = 1e-7, 2_000
_EXACT_ROWS, _MOST_NODES = 100, 2_000
# A sum of costs such as 0.1 may exceed an equal budget by this share.
_ROUNDING = 1e-12
# If the solver's tolerance breaks the budget, it tries again with these shares held back.
_RESERVES = (0, 1e-7, 1e-5)


@dataclasses.dataclass(frozen=True)
class Limits:
    budget: float | None = None
    treated: int | None = None
    """The exact number of rows that get an arm other than the control."""
    capacities: Mapping[int, int] = dataclasses.field(default_factory=dict)
    """The most rows that may get an arm, by its index."""

    def are_kept(self, costs: np.ndarray, arm: np.ndarray) -> bool:
        counts = np.bincount(arm, minlength=costs.shape[1])
        return bool(
            (self.budget is None or total(costs, arm) <= self.budget * (1 + _ROUNDING))
            and self.treated in (None, counts[1:].sum())
            and all(counts[index] <= most for index, most in self.capacities.items())
        )

    def left_by(self, costs: np.ndarray, arm: np.ndarray) -> "Limits":
        """Returns what remains for the other rows, once some have these arms."""
        counts = np.bincount(arm, minlength=costs.shape[1]).tolist()
        return Limits(
            None if self.budget is None else self.budget - total(costs, arm),
            None if self.treated is None else self.treated - sum(counts[1:]),
            {index: most - counts[index] for index, most in self.capacities.items()},
        )

    def times(self, factor: float) -> "Limits":
        """Returns the limits for so many times as many rows."""
        return Limits(
            self.budget and self.budget * factor,
            self.treated and math.floor(self.treated * factor),
            {index: math.ceil(most * factor) for index, most in self.capacities.items()},
        )


def total(per_arm: np.ndarray, arm: np.ndarray) -> float:
    """Returns the sum over rows of `per_arm[N, K]` at each row's arm."""
    return float(np.take_along_axis(per_arm, arm[:, None], 1).sum())


def cheapest(costs: np.ndarray, limits: Limits) -> np.ndarray:
    """Returns the arms that meet the counts at the least cost. The capacities must allow that."""
    rows, arms = costs.shape
    if not limits.treated:
        return np.zeros(rows, int)
    room = [min(limits.capacities.get(arm, rows), rows) for arm in range(1, arms)]
    filled = np.searchsorted(np.cumsum(room), np.arange(limits.treated), side="right") + 1
    start = np.pad(filled, (0, rows - limits.treated))
    return assign(-costs, costs, dataclasses.replace(limits, budget=None), start)


def assign(net: np.ndarray, costs: np.ndarray, limits: Limits, start: np.ndarray) -> np.ndarray:
    """Returns the arms with the highest total of `net[N, K]`, given some that keep the limits.

    The limits hold exactly. The total is the best possible on up to 100 rows, and otherwise falls
    short by at most about one row's gain for each limit.
    """
    arm, scale = start, np.inf
    # NumPy is slow to reduce a short last axis, so this goes arm by arm.
    regret = functools.reduce(np.maximum, net.T)[:, None] - net
    is_affordable = costs <= (np.inf if limits.budget is None else limits.budget * (1 + _ROUNDING))
    while True:
        # One huge price would drown the others in the solver's tolerance. So leave out what cannot
        # be part of a better assignment, and solve again as long as that shrinks the numbers.
        is_open = is_affordable & (regret <= total(regret, arm))
        is_open[:, 0] = True
        largest = max(net.max(where=is_open, initial=0), -net.min(where=is_open, initial=0))
        if largest >= 1e-3 * scale:
            return arm
        open_net, open_costs = np.where(is_open, net, -np.inf), np.where(is_open, costs, 0)
        scale = largest or 1.0
        open_net /= scale
        arm = _checked(open_net, open_costs, limits, arm)
        if not largest:
            return arm


def _checked(net: np.ndarray, costs: np.ndarray, limits: Limits, start: np.ndarray) -> np.ndarray:
    """Returns the first solution that keeps the limits in exact arithmetic, or else `start`."""
    if limits.are_kept(costs, best := net.argmax(axis=1)):
        return best
    for reserve in _RESERVES:
        budget = None
        if (
            limits.budget is not None
            and limits.budget < functools.reduce(np.maximum, costs.T).sum()
        ):
            budget = max(limits.budget * (1 - reserve), total(costs, start))
        arm = _optimize(net, costs, dataclasses.replace(limits, budget=budget), start)
        if limits.are_kept(costs, arm):
            return arm
    return start


def _optimize(net: np.ndarray, costs: np.ndarray, limits: Limits, start: np.ndarray) -> np.ndarray:
    problem = _Problem(net, costs, limits)
    mixed, multipliers = problem.generate_columns(start)
    arm = mixed[0].copy()
    disputed = np.flatnonzero(np.any([other != arm for other in mixed], axis=0))
    undecided = problem.settle(arm, disputed) if disputed.size else disputed
    best_two = np.partition(problem.adjusted(multipliers), -2, axis=1)[:, -2:]
    lead = best_two[:, 1] - best_two[:, 0]
    near = np.argpartition(lead, min(_EXACT_ROWS, len(arm)) - 1)[:_EXACT_ROWS]
    problem.settle(arm, np.union1d(undecided, near), whole=True)
    return arm


class _Problem:
    """Limit j reads: the sum over rows of `per_arm[j, arm] + per_cost[j] * cost` <= `bounds[j]`.

    A row cannot get an arm whose net gain is minus infinity.
    """

    def __init__(self, net: np.ndarray, costs: np.ndarray, limits: Limits):
        self._net, self._costs = (np.require(x, float, ["C", "W"]) for x in (net, costs))
        arms = np.arange(net.shape[1])
        rows = [(1.0 * (arms == arm), 0.0, 1.0 * most) for arm, most in limits.capacities.items()]
        if limits.treated is not None:
            rows += [(sign * (arms > 0), 0.0, sign * limits.treated) for sign in (1.0, -1.0)]
        if limits.budget is not None:
            # In thousandths of a typical cost, so that the solver's tolerance is negligible.
            unit = 1e-3 * (costs.mean() or 1.0)
            rows.append((0.0 * arms, 1 / unit, limits.budget / unit))
        self._per_arm, self._per_cost, self._bounds = map(np.array, zip(*rows, strict=True))

    def adjusted(self, multipliers: np.ndarray) -> np.ndarray:
        found: np.ndarray = self._net - multipliers @ self._per_arm
        if price := multipliers @ self._per_cost:
            found -= price * self._costs
        return found

    def _best_at(self, multipliers: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Returns the argmax of `adjusted`, and its `_totals`, in one pass."""
        from zoo.problems.uplift.solvers import kernels  # Numba is slow to import.

        arm, price = np.empty(len(self._net), int), multipliers @ self._per_cost
        sums = kernels.choose(self._net, self._costs, multipliers @ self._per_arm, price, arm)
        return arm, self._with_usage(arm, *sums)

    def generate_columns(self, start: np.ndarray) -> tuple[list[np.ndarray], np.ndarray]:
        """Returns assignments of which a mixture is optimal, and the limits' multipliers."""
        sizes = np.maximum(np.abs(self._bounds), 1)
        totals, tried = [self._totals(start)], []
        for _ in range(_MOST_ROUNDS):
            gains, usage = np.array(totals)[:, 0], np.array(totals)[:, 1:].T
            excess = (usage - self._bounds[:, None]) / sizes[:, None]
            excess[:, 0] = np.minimum(excess[:, 0], 0)  # The start fits, but for rounding.
            master = _solved(
                optimize.linprog(-gains, excess, 0 * sizes, np.ones((1, len(gains))), [1])
            )
            tried.append(-master.ineqlin.marginals / sizes)
            found = self._best_at(tried[-1])[1]
            upper_bound = found[0] - tried[-1] @ (found[1:] - self._bounds)
            is_known = any(np.array_equal(found, known) for known in totals)
            if is_known or upper_bound + master.fun <= _GAP * abs(master.fun):
                break
            totals.append(found)
        mixed = [
            self._best_at(tried[column - 1])[0] if column else start
            for column in np.flatnonzero(master.x > 0)
        ]
        return mixed, tried[-1]

    def settle(self, arm: np.ndarray, rows: np.ndarray, whole: bool = False) -> np.ndarray:
        """Gives these rows their best arms, within what the others leave of the limits.

        Unless `whole`, rows may be split between arms. Those few are returned, still undecided.
        """
        arm[rows] = 0
        left = self._bounds - self._totals(arm)[1:]
        arms = self._net.shape[1]
        # Equal rows count as one, and draw lots.
        rows = rows[np.argsort(tickets_of(1 + rows))]
        both = np.hstack([self._net[rows], self._costs[rows]])
        kinds, kind, counts = np.unique(both, axis=0, return_inverse=True, return_counts=True)
        net, costs = kinds[:, :arms], kinds[:, arms:]
        usage = np.tile(self._per_arm, len(kinds)) + np.outer(self._per_cost, costs)
        each_once = sparse.kron(sparse.eye(len(kinds)), np.ones((1, arms)))
        constraints = [(usage, -np.inf, left), (each_once, counts, counts)]
        settings = {"node_limit": _MOST_NODES, "mip_rel_gap": _GAP}
        is_open = np.isfinite(net).ravel()
        with muting.dropping(muting.HIGHS_DEBUGGING_LINE):
            found = optimize.milp(
                np.where(is_open, -net.ravel(), 0),
                integrality=whole,
                bounds=(0, np.where(is_open, np.inf, 0)),
                constraints=constraints,
                options=settings,
            )
        given = np.floor(_solved(found).x + 1e-5).astype(int).reshape(-1, arms)
        given = np.column_stack([given, counts - given.sum(axis=1)])
        rows = rows[np.argsort(kind, kind="stable")]
        chosen = np.repeat(np.tile(np.arange(arms + 1), len(kinds)), given.ravel())
        arm[rows] = chosen % arms
        return rows[chosen == arms]

    def _totals(self, arm: np.ndarray) -> np.ndarray:
        """Returns the net gain of an assignment, followed by its use of each limit."""
        return self._with_usage(arm, total(self._net, arm), total(self._costs, arm))

    def _with_usage(self, arm: np.ndarray, net: float, costs: float) -> np.ndarray:
        counts = np.bincount(arm, minlength=self._net.shape[1])
        return np.append(net, self._per_arm @ counts + self._per_cost * costs)


def _solved(result: optimize.OptimizeResult) -> optimize.OptimizeResult:
    if result.x is None:
        raise ZooError(f"No assignment within the limits was found: {result.message}")
    return result
