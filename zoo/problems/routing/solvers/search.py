"""Improves routes by ruin and recreate until the budget runs out."""

import itertools
from collections.abc import Callable, Iterator

import numpy as np

from zoo import progress
from zoo.core.methods import Budget
from zoo.core.types import Json
from zoo.problems.routing.distances import row_blocks
from zoo.problems.routing.instances.missions import Mission, Routes
from zoo.problems.routing.solution.answers import TOLERANCE, describe
from zoo.problems.routing.solution.bounds import Bounds
from zoo.problems.routing.solvers import kernels, plans, rules
from zoo.problems.routing.solvers.insertion import QUOTE_COLUMNS
from zoo.problems.routing.solvers.kernels import Energy, Guide
from zoo.problems.routing.solvers.plans import DISTANCE, STOPS, Plan, Tables

# A round takes a few milliseconds, so that time limits can be met.
_STEPS_PER_ROUND, _STEPS_PER_SECOND = 1_000, 200_000
# A step may retime long routes, so under a time limit a large mission gets shorter rounds.
_TASK_STEPS_PER_ROUND = 1_000_000
_NEIGHBOURS = 80
# Several annealing runs (coolings) beat one long run, once each gets this many steps per task.
_FINISH_STEPS_PER_TASK, _DISTANCE_STEPS_PER_TASK = 400, 1_500
# For the finish, coolings alternate between these weights of the mean time and the mean travel, and
# these initial temperatures, as multiples of a typical leg's time.
_FINISH_COOLINGS = ((0.25, 1.2), (0.025, 0.15))
# For the distance, the temperature is a multiple of the distance between neighbouring tasks.
_DISTANCE_HEAT = 1.5
# A cooling divides the temperature by this much.
_COOLING_FACTOR, _DISTANCE_COOLING_FACTOR = 50, 20
# Unless it is done sooner, each of the first two phases ends at this share of the budget, and each
# of the others at this share of what is left.
_GAPS_END, _SERVING_END, _FLEET_END, _FINISH_END = 0.35, 0.7, 0.6, 0.95
_FLEET_TRIAL, _TIDYING_STEPS_PER_TASK = 0.04, 5_000
# An unserved task costs so many typical legs. If there are only a few, each step adds to that.
_UNSERVED_LEGS, _PENALTY_GROWTH, _A_FEW = 4.0, 1e-3, 4


def solve(
    mission: Mission, budget: Budget, construct: Callable[[Mission], Routes] = rules.farthest
) -> Json:
    """Constructs routes and improves them, both within the budget."""
    shares = budget.shares()
    # Building the tables counts against a time limit, but must not use up any iterations.
    clock = budget.shares() if budget.iterations is None else itertools.repeat(0.0)
    bounds, routes = Bounds(mission), construct(mission)
    if len(mission.tasks) > bounds.impossible and (guide := _make_guide(mission, bounds, clock)):
        routes = _Search(mission, guide, bounds, routes, budget, shares).improve()
    return describe(mission, routes, bounds)


class _Search:
    """The plans of one search, and the phases that it goes through."""

    def __init__(
        self,
        mission: Mission,
        guide: Guide,
        bounds: Bounds,
        routes: Routes,
        budget: Budget,
        shares: Iterator[float],
    ):
        self._mission, self._guide, self._bounds = mission, guide, bounds
        self._tables = Tables.of(mission)
        self._current, self._trial, self._best = (Plan.of(self._tables, routes) for _ in range(3))
        self._shares = progress.report(shares, self._status)
        self._spent, self._rng = next(self._shares, 1.0), np.random.default_rng(budget.seed)
        (self._tasks, self._vehicles), (_, fee) = mission.size, mission.objective
        weight = float(mission.objective.by_distance)
        self._objective = Energy(longest=1 - weight, distance=weight, vehicle=float(fee))
        self._steps = _STEPS_PER_ROUND
        self._all_steps = _STEPS_PER_ROUND * (budget.iterations or 0.0)
        if budget.iterations is None:
            slowdown = 2 if self._tables.has_windows else 1
            self._steps = min(self._steps, _TASK_STEPS_PER_ROUND // self._tasks) // slowdown
            self._all_steps = budget.time_limit * _STEPS_PER_SECOND / slowdown

    def improve(self) -> Routes:
        """Returns routes that are no worse than the first."""
        if self._tables.gap < np.inf:
            self._serve(_GAPS_END, self._best, allows_gaps=True)
        self._serve(_SERVING_END, self._best)
        if self._objective.vehicle and not self._unserved(self._best):
            self._size_fleet(self._spent + _FLEET_END * (1 - self._spent))
        if self._objective.distance:
            self._shorten(1.0, self._objective)
        else:
            self._balance(self._spent + _FINISH_END * (1 - self._spent), self._objective)
            # A small mission is as short as it gets long before a time limit.
            enough = self._spent + _TIDYING_STEPS_PER_TASK * self._tasks / max(self._all_steps, 1)
            limits = {"deadline": plans.longest(self._best) * (1 + TOLERANCE / 1e3)}
            if self._objective.vehicle:
                limits["most_vehicles"] = self._used(self._best)
            self._shorten(min(enough, 1.0), Energy(distance=1.0, **limits))
        return self._best.read(self._tables)

    def _serve(
        self, until: float, watched: Plan, most_vehicles: float = np.inf, allows_gaps: bool = False
    ) -> None:
        """Shortens the travel to make room for tasks, until the `watched` plan has them all."""
        for spent in self._rounds(until, lambda: not self._unserved(watched)):
            penalty = _UNSERVED_LEGS * (leg := self._typical_leg())
            energy = Energy(
                travel=1.0,
                unserved=penalty,
                penalty_growth=_PENALTY_GROWTH * (self._unserved(watched) <= _A_FEW),
                gap=0.9 * penalty if allows_gaps else np.inf,
                most_vehicles=most_vehicles,
            )
            self._run(energy, leg / _COOLING_FACTOR ** (0 if allows_gaps else spent))

    def _size_fleet(self, until: float) -> None:
        """Tries one vehicle fewer for as long as that pays, and for the finish, then one more."""
        while self._used(self._best) > self._bounds.vehicles:
            routes, size = self._best.read(self._tables), self._used(self._best) - 1
            min(filter(None, routes), key=len).clear()
            self._current = Plan.of(self._tables, routes)
            self._serve(until, self._current, size)
            if self._used(self._best) > size and not self._unserved(self._current):
                self._try_fleet(until, size)
            if self._used(self._best) > size:
                break
        while self._objective.longest and (size := self._used(self._best) + 1) <= self._vehicles:
            plans.copy(self._best, self._current)
            self._try_fleet(until, size)
            if self._used(self._best) < size:
                break

    def _try_fleet(self, until: float, size: int) -> None:
        """Anneals the current plan briefly, as if so many vehicles were free."""
        anneal = self._shorten if self._objective.distance else self._balance
        energy = self._objective._replace(vehicle=0.0, most_vehicles=size)
        anneal(min(self._spent + _FLEET_TRIAL, until), energy, from_best=False)

    def _balance(self, until: float, energy: Energy, from_best: bool = True) -> None:
        """Anneals the finish. Waiting hides detours from a route's time, so travel counts too."""
        coolings = self._coolings(until, _FINISH_STEPS_PER_TASK, from_best, self._is_optimal)
        for number, cooled in coolings:
            weight, heat = _FINISH_COOLINGS[number % 2]
            energy = energy._replace(time=weight / self._vehicles, travel=weight / self._vehicles)
            self._run(energy, heat * self._typical_leg() / _COOLING_FACTOR**cooled)

    def _shorten(self, until: float, energy: Energy, from_best: bool = True) -> None:
        """Anneals the distance."""
        near = self._tables.legs[np.c_[: self._tasks], self._guide.neighbours[:, :4]]
        heat = _DISTANCE_HEAT * near[near < self._tables.gap].mean()
        for _, cooled in self._coolings(until, _DISTANCE_STEPS_PER_TASK, from_best, lambda: False):
            self._run(energy, heat / _DISTANCE_COOLING_FACTOR**cooled)

    def _coolings(
        self, until: float, steps_per_task: int, from_best: bool, is_done: Callable[[], bool]
    ) -> Iterator[tuple[int, float]]:
        """Yields for each round its cooling's number, and the share of it that has passed."""
        steps = (until - self._spent) * self._all_steps
        count, previous = max(1, steps // (steps_per_task * max(self._tasks, 20))), -1.0
        for spent in self._rounds(until, is_done):
            number, cooled = divmod(spent * count, 1)
            if from_best and number != previous:
                plans.copy(self._best, self._current)
            previous = number
            yield int(number), cooled

    def _rounds(self, until: float, is_done: Callable[[], bool]) -> Iterator[float]:
        """Yields the share of a phase that has passed, which ends at that share of the budget."""
        begun = self._spent
        while self._spent < until and not is_done():
            yield (self._spent - begun) / (until - begun)
            self._spent = next(self._shares, 1.0)

    def _run(self, energy: Energy, temperature: float) -> None:
        state = self._tables, self._guide, (self._current, self._trial, self._best)
        # Numba would compile again for a weight that is an integer.
        energy, seed = Energy._make(map(float, energy)), int(self._rng.integers(2**31))
        kernels.anneal(*state, self._steps, temperature, energy, self._objective, seed)

    def _unserved(self, plan: Plan) -> int:
        return self._tasks - int(plan.routes[:, STOPS].sum()) - self._bounds.impossible

    def _used(self, plan: Plan) -> int:
        return int(np.count_nonzero(plan.routes[:, STOPS]))

    def _cost(self) -> float:
        longest = plans.longest(self._best) + self._mission.origin
        distance = self._best.routes[:, DISTANCE].sum()
        return self._mission.objective.cost(longest, distance, self._used(self._best))

    def _is_optimal(self) -> bool:
        excess = self._cost() - self._bounds.cost(self._bounds.impossible)
        return not self._unserved(self._best) and excess <= TOLERANCE * plans.longest(self._best)

    def _typical_leg(self) -> float:
        travel = self._best.routes[:, DISTANCE] @ self._tables.slowness
        legs = max(self._best.routes[:, STOPS].sum(), 5 * self._used(self._best), 1)
        return (
            float(travel / legs) or self._mission.longest_leg * self._tables.slowness.min() or 1.0
        )

    def _status(self) -> str:
        served, used = int(self._best.routes[:, STOPS].sum()), self._used(self._best)
        return f"{served:,} of {self._tasks:,} tasks on {used} routes, cost {self._cost():.6g}"


def _make_guide(mission: Mission, bounds: Bounds, clock: Iterator[float]) -> Guide | None:
    """Returns None if `clock` runs out first."""
    (tasks, vehicles), limits = mission.size, mission.limits
    kept = min(_NEIGHBOURS, tasks)
    neighbours = np.empty((tasks, kept), np.int32)
    for rows in row_blocks(tasks):
        if next(clock, None) is None:
            return None
        between = mission.legs[:tasks, :tasks][rows]
        nearest = np.argpartition(between, kept - 1, axis=1)[:, :kept]
        by_distance = np.take_along_axis(between, nearest, axis=1).argsort(axis=1, kind="stable")
        neighbours[rows] = np.take_along_axis(nearest, by_distance, axis=1)
    # The hardest tasks may go first, which serves all if any order does; or the smallest.
    size, rarity = (
        limits.demand if limits.demand.any() else limits.service,
        -limits.can_serve.sum(0),
    )
    others = size, size, -size, limits.opens - limits.closes, -limits.closes, rarity
    priorities = np.array([mission.remoteness, *(x for x in others if (x != x[0]).any())], float)
    scratch = np.zeros((4, tasks + 1), np.int64), np.zeros((vehicles, len(QUOTE_COLUMNS)))
    return Guide(neighbours, priorities, np.isfinite(bounds.trips.reach) * 1.0, *scratch)
