"""The integer program over mixes, which chooses how many nodes of each kind end with each mix.

A mix is a node's count of containers per app. Nodes of one kind run the same containers under the
same constraints, so the program for an empty cluster of any size has one row, plus one per app. The
LP relaxation is solved by column generation. Its reduced costs then bound what each unused column
could add, which leaves few columns for HiGHS to branch on.
"""

import dataclasses
import time
from typing import NamedTuple

import numpy as np
from scipy import optimize, sparse

from zoo.problems.placement.instances import Cluster
from zoo.problems.placement.solvers import highs
from zoo.problems.placement.solvers.rates import Rates, totals

_MAX_PAIRS = 30_000_000
_FIRST_COLUMNS, _MORE_COLUMNS, _MAX_COLUMNS = 150, 1_500, 30_000
# With more columns than this, HiGHS does not keep its time limit.
_SMALL_PROGRAM = 2_500
_TOLERANCE = 1e-6


class Outcome(NamedTuple):
    counts: np.ndarray
    """The nodes' mixes. Containers may be missing, and a node may be left below the floor."""
    proved: bool


class Limit(NamedTuple):
    """When to stop: at a `time.monotonic` deadline, or reproducibly after some branchings."""

    deadline: float = np.inf
    branchings: int | None = None
    only_rounding: bool = False
    """Stop at the first placement, which is seldom 0.1% from the optimum."""

    def highs_options(self) -> dict[str, float]:
        options = {"mip_rel_gap": 0.0}
        return options if self.branchings is None else options | {"node_limit": self.branchings}


def is_practical(cluster: Cluster, rates: Rates) -> bool:
    return rates.can_list and len(_kinds(cluster)[0]) * len(rates.listed[0]) <= _MAX_PAIRS


def most_throughput(cluster: Cluster, rates: Rates, limit: Limit) -> Outcome | None:
    """Returns the placement with the highest throughput found within `limit`, or None."""
    if time.monotonic() >= limit.deadline:
        return None
    program = _Program.of(cluster, rates)
    return program.solve(program.values, 10 * (1 + program.values.max()), limit)


def most_containers(cluster: Cluster, rates: Rates, limit: Limit) -> Outcome | None:
    """Places as many containers as possible above the floor, ignoring their total throughput."""
    program = _Program.of(cluster, rates)
    return program.solve(np.zeros_like(program.values), 1.0, limit)


def _kinds(cluster: Cluster) -> tuple[np.ndarray, np.ndarray]:
    """Groups identical nodes into kinds. Returns one node of each kind, and every node's kind."""
    rows = np.column_stack([cluster.running, cluster.limits, cluster.slots])
    return np.unique(rows, axis=0, return_index=True, return_inverse=True)[1:]


@dataclasses.dataclass(frozen=True)
class _Program:
    """The integer program. Each column pairs a kind of node with a mix that it may end with."""

    cluster: Cluster
    kind_of_node: np.ndarray
    mixes: np.ndarray
    values: np.ndarray
    """Each mix's total throughput. `starved` marks the mixes with a container below the floor."""
    starved: np.ndarray
    kind: np.ndarray
    """Each column's kind of node. `mix` and `unchanged` are also indexed by column."""
    mix: np.ndarray
    unchanged: np.ndarray

    @classmethod
    def of(cls, cluster: Cluster, rates: Rates) -> "_Program":
        mixes, listed_rates = rates.listed
        values, shortfalls = totals(mixes, listed_rates, cluster.min_throughput)
        nodes, kind_of_node = _kinds(cluster)
        running, limits = cluster.running[nodes].astype(np.int8), cluster.limits[nodes]
        sizes = mixes.sum(axis=1)
        fits = sizes <= cluster.slots[nodes, None]
        for counts, least, most in zip(mixes.T.copy(), running.T, limits.T, strict=True):
            fits &= (counts >= least[:, None]) & (counts <= most[:, None].astype(np.int8))
        kind, mix = np.nonzero(fits)
        unchanged = sizes[mix] == running.sum(axis=1)[kind]
        # To keep the program feasible, an unchanged node may stay below the floor, at a penalty.
        kept = unchanged | (shortfalls[mix] == 0)
        columns = kind[kept], mix[kept], unchanged[kept]
        return cls(cluster, kind_of_node, mixes, values, shortfalls > 0, *columns)

    def solve(self, values: np.ndarray, penalty: float, limit: Limit) -> Outcome | None:
        """Maximises the mixes' values, minus `penalty` per unplaced container or starved node."""
        costs = np.where(self.starved, penalty, -values)[self.mix]
        relaxed = self._relax(costs, penalty, limit)
        if relaxed is None:
            return None
        bound, amounts, reduced = relaxed
        # Sorting millions of columns would take a second, and only the best are ever tried.
        last = min(_MAX_COLUMNS, len(reduced) - 1)
        promising = np.flatnonzero(reduced <= np.partition(reduced, last)[last])
        promising = promising[np.argsort(reduced[promising], kind="stable")]
        essential = np.flatnonzero((amounts > 0) | self.unchanged)
        best_cost, best, proved = np.inf, None, False
        # Stage 0 rounds the relaxation down and completes it, which is quick. Later stages let
        # every variable change, over more and more columns.
        stages, searched = (_FIRST_COLUMNS, _FIRST_COLUMNS, _MORE_COLUMNS, _MAX_COLUMNS), -1
        for stage, most in enumerate(stages):
            rounded, count = stage == 0, min(int((reduced < best_cost - bound).sum()), most)
            if count <= searched:
                break
            searched = -1 if rounded else count
            columns = np.union1d(promising[:count], essential)
            least = np.floor(amounts[columns] + _TOLERANCE) * rounded
            found = self._branch(columns, costs, penalty, least, limit)
            if found is None:
                continue
            if found.x is not None and found.fun < best_cost:
                best_cost, best = found.fun, self._deal(columns, found.x)
            searched_all = not rounded and count >= (reduced < best_cost - bound).sum()
            proved = best_cost - bound <= _TOLERANCE or (searched_all and found.status == 0)
            if proved or limit.only_rounding or time.monotonic() > limit.deadline:
                break
        return None if best is None else Outcome(best, bool(proved))

    def _relax(
        self, costs: np.ndarray, penalty: float, limit: Limit
    ) -> tuple[float, np.ndarray, np.ndarray] | None:
        """Solves the LP relaxation. Returns its cost, and each column's value and reduced cost."""
        columns, apps = np.flatnonzero(self.unchanged), len(self.cluster.apps)
        first_of_kind = np.searchsorted(self.kind, np.arange(len(columns)))
        while time.monotonic() < limit.deadline:
            objective, matrix, sums = self._restricted(columns, costs, penalty)
            arguments = {"c": objective, "A_eq": matrix, "b_eq": sums}
            relaxed = highs.run("linprog", arguments, limit.deadline)
            if relaxed is None or relaxed.status != 0:
                return None
            app_prices, kind_prices = np.split(relaxed.eqlin.marginals, [apps])
            reduced = costs - (self.mixes @ app_prices)[self.mix] - kind_prices[self.kind]
            helpful = np.setdiff1d(np.flatnonzero(reduced < -1e-9), columns, assume_unique=True)
            if not helpful.size:
                amounts = np.zeros(len(costs))
                amounts[columns] = relaxed.x[: len(columns)]
                return relaxed.fun, amounts, reduced
            is_best = reduced == np.minimum.reduceat(reduced, first_of_kind)[self.kind]
            leaders = helpful[is_best[helpful]]
            leaders = leaders[np.unique(self.kind[leaders], return_index=True)[1]]
            count = min(_FIRST_COLUMNS, len(helpful))
            overall = helpful[np.argpartition(reduced[helpful], count - 1)[:count]]
            columns = np.union1d(columns, np.union1d(leaders, overall))
        return None

    def _branch(
        self,
        columns: np.ndarray,
        costs: np.ndarray,
        penalty: float,
        least: np.ndarray,
        limit: Limit,
    ) -> optimize.OptimizeResult | None:
        objective, matrix, sums = self._restricted(columns, costs, penalty)
        arguments = {
            "c": objective,
            "integrality": np.arange(len(objective)) < len(columns),
            "bounds": optimize.Bounds(np.pad(least, (0, len(self.cluster.apps)))),
            "constraints": optimize.LinearConstraint(matrix, sums, sums),
            "options": limit.highs_options(),
        }
        # Rounding fixes nearly every node, so the program is small however many columns it has.
        is_small = len(columns) <= _SMALL_PROGRAM or bool(least.any())
        return highs.run("milp", arguments, limit.deadline, is_small)

    def _restricted(
        self, columns: np.ndarray, costs: np.ndarray, penalty: float
    ) -> tuple[np.ndarray, sparse.sparray, np.ndarray]:
        """Returns the costs, matrix and right-hand side of the program restricted to `columns`.

        One slack column per app is appended, which counts its unplaced containers.
        """
        cluster, sizes = self.cluster, np.bincount(self.kind_of_node)
        apps, count = len(cluster.apps), len(columns)
        by_app = sparse.coo_array(self.mixes[self.mix[columns]].T.astype(float))
        by_kind = sparse.coo_array(
            (np.ones(count), (self.kind[columns], np.arange(count))), (len(sizes), count)
        )
        return (
            np.append(costs[columns], np.full(apps, penalty)),
            sparse.block_array([[by_app, sparse.eye_array(apps)], [by_kind, None]], format="csc"),
            np.append(cluster.containers + cluster.running.sum(axis=0), sizes),
        )

    def _deal(self, columns: np.ndarray, amounts: np.ndarray) -> np.ndarray:
        """Assigns the chosen mixes to nodes of the matching kind. Columns are sorted by kind."""
        chosen = np.repeat(columns, amounts[: len(columns)].round().astype(int))
        chosen = chosen[np.lexsort((-self.mix[chosen], self.kind[chosen]))]
        counts = np.empty_like(self.cluster.running)
        counts[np.argsort(self.kind_of_node, kind="stable")] = self.mixes[self.mix[chosen]]
        return counts
