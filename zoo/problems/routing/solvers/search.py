"""Improves routes by ruin and recreate until the budget runs out."""

import itertools
from collections.abc import Callable, Iterable, Iterator

import numpy as np

from zoo.core.methods import Budget
from zoo.core.types import Json
from zoo.problems.routing.distances import row_blocks
from zoo.problems.routing.instances.constraints import SLACK
from zoo.problems.routing.instances.missions import Mission, Routes
from zoo.problems.routing.solution.answers import TOLERANCE, describe
from zoo.problems.routing.solution.bounds import Bounds
from zoo.problems.routing.solvers import kernels, plans, rules
from zoo.problems.routing.solvers.kernels import Energy

# A round takes a few milliseconds, so that time limits can be met.
_STEPS_PER_ROUND, _ROUNDS_PER_SECOND = 1_000, 200
# A step copies the whole plan, so under a time limit a large mission gets shorter rounds.
_TASK_STEPS_PER_ROUND = 1_000_000
_CONSTRAINED_STEP_COST = 4
_NEIGHBOURS = 80
# Several short annealing runs (coolings) beat one long run, once each gets this many steps per
# task.
_STEPS_PER_TASK = 600
# Coolings alternate between these pairs of an energy and an initial temperature, as a multiple of
# a typical leg's time. Waiting hides detours from a route's time, so travel counts by itself too.
_COOLINGS = ((Energy(1.0, 0.5), 0.7), (Energy(1.0, 0.05), 0.1))
_CONSTRAINED_COOLINGS = ((Energy(1.0, 0.25, 0.25), 0.7), (Energy(1.0, 0.05, 0.05), 0.2))
_COOLING_FACTOR = 50
# While tasks are unserved, up to this share of the budget goes to making room for them alone.
_SERVING_SHARE = 0.7
# An unserved task then costs so many typical legs. If there are only a few, each step adds to that.
_UNSERVED_LEGS, _PENALTY_GROWTH, _A_FEW = 4.0, 1e-3, 4
_SERVING_HEAT = 1.0


def solve(
    mission: Mission, budget: Budget, construct: Callable[[Mission], Routes] = rules.farthest
) -> Json:
    """Constructs routes and improves them, both within the budget."""
    shares = budget.shares()
    # Building the tables counts against a time limit, but must not use up any iterations.
    clock = budget.shares() if budget.iterations is None else itertools.repeat(0.0)
    bounds, routes = Bounds.of(mission), construct(mission)
    if len(mission.tasks) > bounds.impossible and (tables := _make_tables(mission, clock)):
        routes = _Annealing(mission, tables, bounds, routes, budget).improve(shares)
    return describe(mission, routes, bounds)


def compile_kernels(mission: Mission) -> None:
    """Compiles the kernels on a one-task mission, so that no time limit includes this."""
    solve(mission, Budget(iterations=1))


class _Annealing:
    """The plans of one search, and the schedule of its temperatures."""

    def __init__(
        self, mission: Mission, tables: plans.Tables, bounds: Bounds, routes: Routes, budget: Budget
    ):
        self._tables, self._bounds, self._budget = tables, bounds, budget
        self._limits = _make_limits(mission, tables, bounds) if mission.constraints else None
        self._current, self._trial, self._best = (self._make_plan(routes) for _ in range(3))
        (self._tasks, self._vehicles), self._origin = mission.size, mission.origin
        self._scratch = np.zeros((4, self._tasks + 1), np.int64)
        self._rng = np.random.default_rng(budget.seed)

    def improve(self, shares: Iterable[float]) -> Routes:
        """Returns routes that are no worse than the first.

        Once the longest time meets the lower bound, a few more rounds shorten the other routes.
        """
        budget, tasks = self._budget, self._tasks
        steps = _STEPS_PER_ROUND
        rounds = budget.iterations or budget.time_limit * _ROUNDS_PER_SECOND
        if budget.iterations is None:
            slowdown = _CONSTRAINED_STEP_COST if self._limits else 1
            steps = min(steps, _TASK_STEPS_PER_ROUND // tasks) // slowdown
            rounds /= slowdown
        coolings = max(1, int(rounds * _STEPS_PER_ROUND / (_STEPS_PER_TASK * max(tasks, 20))))
        cooling, begun = -1, 0.0
        tidying_rounds = (10 + tasks // 4) * _STEPS_PER_ROUND // steps
        bound = (self._bounds.longest(self._bounds.impossible) - self._origin) * (1 + TOLERANCE)
        for share in shares:
            if (unserved := self._unserved()) and share < _SERVING_SHARE:
                self._make_room(steps, share / _SERVING_SHARE, unserved)
                begun = share
                continue
            number, progress = divmod((share - begun) / (1 - begun) * coolings, 1)
            is_optimal = not unserved and self._best.times.max() <= bound
            if number != cooling or is_optimal:
                cooling = int(number)
                plans.copy(self._best, self._current)
            energy, heat = (_CONSTRAINED_COOLINGS if self._limits else _COOLINGS)[cooling % 2]
            if is_optimal:
                self._run(steps, energy._replace(mean_travel=energy.mean_travel / 10))
            else:
                self._run(steps, energy, heat * self._typical_leg() / _COOLING_FACTOR**progress)
            tidying_rounds -= is_optimal
            if not tidying_rounds:
                break
        route, read = self._scratch[0], plans.read_route
        return [
            route[: read(self._tables, self._best, v, route)].tolist()
            for v in range(self._vehicles)
        ]

    def _run(self, steps: int, energy: Energy, temperature: float = 0.0) -> None:
        state = self._tables, self._current, self._trial, self._best, self._scratch
        seed = int(self._rng.integers(2**31))
        kernels.anneal(*state, steps, temperature, energy, seed, self._limits)

    def _make_room(self, steps: int, progress: float, unserved: int) -> None:
        """Shortens the total travel to fit in more tasks, even if that delays the latest finish."""
        leg, growth = self._typical_leg(), _PENALTY_GROWTH * (unserved <= _A_FEW)
        energy = Energy(0.0, 0.0, float(self._vehicles), _UNSERVED_LEGS * leg, growth)
        self._run(steps, energy, _SERVING_HEAT * leg / _COOLING_FACTOR**progress)

    def _unserved(self) -> int:
        is_out = self._best.links[plans.OWNER, : self._tasks] < 0
        return int(is_out.sum()) - self._bounds.impossible

    def _typical_leg(self) -> float:
        if self._limits is None:
            return float(self._best.times.max() * min(self._vehicles / self._tasks, 0.2))
        travel = kernels.travel(self._tables, self._best)
        return travel / max(self._tasks - self._unserved(), 5 * self._vehicles) or 1e-9

    def _make_plan(self, routes: Routes) -> plans.Plan:
        nodes, vehicles, kept = len(self._tables.legs), len(routes), bool(self._limits)
        schedule = np.zeros((nodes * kept, 3)), np.zeros(vehicles * kept)
        plan = plans.Plan(
            np.full((3, nodes), -1, np.int32), np.zeros(nodes), np.zeros(vehicles), *schedule
        )
        for vehicle, route in enumerate(routes):
            plans.lay_route(self._tables, plan, vehicle, np.array(route, np.int64), len(route))
            if self._limits:
                plans.schedule(self._tables, self._limits, plan, vehicle)
        return plan


def _make_limits(mission: Mission, tables: plans.Tables, bounds: Bounds) -> plans.Limits:
    """Counts times from the mission's origin, since the search aims at shares of the longest."""
    given, (tasks, vehicles) = mission.limits, mission.size
    last_call = np.minimum(mission.origin, given.deadline - mission.direct / mission.speeds)
    times = np.zeros((tasks + 2 * vehicles, 4))
    times[:tasks] = np.transpose([given.service, given.demand, given.opens, SLACK * given.closes])
    times[tasks:-vehicles, plans.OPENS] = np.maximum(given.available, last_call)
    times[tasks:, plans.CLOSES] = SLACK * np.tile(given.deadline, 2)
    times[:, [plans.OPENS, plans.CLOSES]] -= mission.origin
    # The hardest tasks may go first, which serves all if any order does; or the smallest.
    size = given.demand if given.demand.any() else given.service
    rarity = -given.can_serve.sum(axis=0)
    priorities = [tables.remoteness, size, -size, given.opens - given.closes, -given.closes, rarity]
    return plans.Limits(
        times=times,
        capacity=SLACK * given.capacity,
        served_by=np.ascontiguousarray(given.can_serve.T),
        is_possible=np.isfinite(bounds.trips.reach),
        priorities=np.array(
            [x for x in priorities if (x != x[0]).any()] or [tables.remoteness], float
        ),
        penalties=np.ones(tasks),
    )


def _make_tables(mission: Mission, clock: Iterator[float]) -> plans.Tables | None:
    """Builds the kernels' tables, or returns None if `clock` runs out first."""
    tasks, legs = len(mission.tasks), mission.legs
    kept = min(_NEIGHBOURS, tasks)
    neighbours = np.empty((tasks, kept), np.int64)
    for rows in row_blocks(tasks):
        if next(clock, None) is None:
            return None
        between = legs[:tasks, :tasks][rows]
        nearest = np.argpartition(between, kept - 1, axis=1)[:, :kept]
        by_distance = np.take_along_axis(between, nearest, axis=1).argsort(axis=1, kind="stable")
        neighbours[rows] = np.take_along_axis(nearest, by_distance, axis=1)
    return plans.Tables(legs, mission.legs_back, 1 / mission.speeds, neighbours, mission.remoteness)
