"""Improves routes by ruin and recreate until the budget runs out."""

import itertools
from collections.abc import Callable, Iterable, Iterator

import numpy as np

from zoo.core.problem import Budget
from zoo.core.types import Json
from zoo.problems.routing.distances import row_blocks
from zoo.problems.routing.generator import depot_mission
from zoo.problems.routing.instances import Mission, Routes
from zoo.problems.routing.solution import TOLERANCE, describe, lower_bound
from zoo.problems.routing.solvers import kernels

# A round takes a few milliseconds, so that time limits can be met.
_STEPS_PER_ROUND, _ROUNDS_PER_SECOND = 1_000, 200
# A step copies the whole plan, so under a time limit a large mission gets shorter rounds.
_TASK_STEPS_PER_ROUND = 1_000_000
_NEIGHBOURS = 80
# Several short annealing runs (coolings) beat one long run, once each gets this many steps per
# task.
_STEPS_PER_TASK = 600
# Coolings alternate between these pairs of (weight of the mean time, initial temperature as a
# multiple of a typical leg's time).
_COOLINGS = ((0.5, 0.7), (0.05, 0.1))
_COOLING_FACTOR = 50


def solve(mission: Mission, budget: Budget, construct: Callable[[Mission], Routes]) -> Json:
    """Constructs routes and improves them, both within the budget."""
    shares = budget.shares()
    # Building the tables counts against a time limit, but must not use up any iterations.
    clock = budget.shares() if budget.iterations is None else itertools.repeat(0.0)
    bound, routes = lower_bound(mission), construct(mission)
    if len(mission.tasks) and (tables := _make_tables(mission, clock)):
        routes = _improve(tables, routes, bound, shares, budget)
    return describe(mission, routes, bound)


def compile_kernels() -> None:
    """Compiles the kernels or loads them from the cache, so that no time limit includes this."""
    solve(depot_mission(np.eye(2), np.ones(1)), Budget(iterations=1), lambda _: [[0]])


def _improve(
    tables: kernels.Tables, routes: Routes, bound: float, shares: Iterable[float], budget: Budget
) -> Routes:
    """Returns routes whose longest time is no worse than that of `routes`.

    Once the longest time meets the lower `bound`, a few more rounds shorten the other routes.
    """
    tasks, vehicles = len(tables.remoteness), len(routes)
    rng, steps = np.random.default_rng(budget.seed), _STEPS_PER_ROUND
    if budget.iterations is None:
        steps = min(steps, _TASK_STEPS_PER_ROUND // tasks)
    current, trial, best = (_make_plan(tables, routes) for _ in range(3))
    scratch = np.zeros((3, tasks), np.int64)
    rounds = budget.iterations or budget.time_limit * _ROUNDS_PER_SECOND
    coolings = max(1, int(rounds * _STEPS_PER_ROUND / (_STEPS_PER_TASK * max(tasks, 20))))
    cooling, tidying_rounds = 0, 10 + tasks // 4
    for share in shares:
        number, progress = divmod(share * coolings, 1)
        is_optimal = best.times.max() <= bound * (1 + TOLERANCE)
        if number != cooling or is_optimal:
            cooling = int(number)
            kernels.copy(best, current)
        mean_weight, heat = _COOLINGS[cooling % len(_COOLINGS)]
        leg = best.times.max() * min(vehicles / tasks, 0.2)
        temperature = 0.0 if is_optimal else heat * leg / _COOLING_FACTOR**progress
        settings = steps, temperature, mean_weight, int(rng.integers(2**31))
        kernels.anneal(tables, current, trial, best, scratch, *settings)
        tidying_rounds -= is_optimal
        if not tidying_rounds:
            break
    route = scratch[0]
    return [route[: kernels.read_route(tables, best, v, route)].tolist() for v in range(vehicles)]


def _make_tables(mission: Mission, clock: Iterator[float]) -> kernels.Tables | None:
    """Builds the kernels' tables, or returns None if `clock` runs out first."""
    (tasks, vehicles), legs = mission.size, mission.legs
    kept = min(_NEIGHBOURS, tasks)
    neighbours = np.empty((tasks, kept), np.int64)
    for rows in row_blocks(tasks):
        if next(clock, None) is None:
            return None
        between = legs[:tasks, :tasks][rows]
        nearest = np.argpartition(between, kept - 1, axis=1)[:, :kept]
        by_distance = np.take_along_axis(between, nearest, axis=1).argsort(axis=1, kind="stable")
        neighbours[rows] = np.take_along_axis(nearest, by_distance, axis=1)
    return kernels.Tables(
        legs=legs,
        legs_back=mission.legs_back,
        slowness=1 / mission.speeds,
        neighbours=neighbours,
        remoteness=legs[tasks : tasks + vehicles, :tasks].min(axis=0),
    )


def _make_plan(tables: kernels.Tables, routes: Routes) -> kernels.Plan:
    nodes = len(tables.legs)
    plan = kernels.Plan(np.zeros((3, nodes), np.int32), np.zeros(nodes), np.zeros(len(routes)))
    for vehicle, route in enumerate(routes):
        kernels.lay_route(tables, plan, vehicle, np.array(route, np.int64), len(route))
    return plan
