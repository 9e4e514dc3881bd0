"""Runs a planner on a stream of goals, and wraps the classical planners as methods."""

import dataclasses
import functools
import time
from collections.abc import Callable, Iterator
from typing import TypeAlias

import numpy as np

from zoo.core.methods import Budget, Method
from zoo.core.types import Json
from zoo.problems.pathfinding.instances import Stream
from zoo.problems.pathfinding.solution import WRITING_SECONDS_PER_POSITION, describe_run
from zoo.problems.pathfinding.solvers.lifelong.guidance import GoalTables, Guidance
from zoo.problems.pathfinding.solvers.lifelong.pibt import Pibt
from zoo.problems.pathfinding.solvers.lifelong.windowed import WindowedSearch

Planner: TypeAlias = Callable[[np.ndarray, np.ndarray], np.ndarray]
"""Maps the robots' cells and current goals to their next cells. It never sees a later goal."""


def run(
    stream: Stream, planner: Planner, reached: np.ndarray | None = None
) -> tuple[np.ndarray, np.ndarray]:
    """Returns each robot's path, `[A, steps + 1]`, and its number of goals reached by the end."""
    cells = [stream.starts]
    reached = np.zeros(len(stream.starts), int) if reached is None else reached
    for _ in range(stream.steps):
        goals = stream.goals(reached)
        cells.append(planner(cells[-1], goals))
        reached = reached + (cells[-1] == goals)
    return np.column_stack(cells), reached


def as_method(make_planner: Callable[[Stream, Budget], Planner]) -> Method:
    def method(stream: Stream, budget: Budget) -> Json:
        return describe_run(stream, run(stream, make_planner(stream, budget))[0])

    return method


def _pibt(guide: Callable[[Stream], Guidance], stream: Stream, budget: Budget) -> Planner:
    return Pibt(GoalTables(guide(stream)), len(stream.starts), np.random.default_rng(budget.seed))


def _lns(stream: Stream, budget: Budget) -> Planner:
    """Shares the time limit evenly among the steps. `iterations` counts the rounds of each step."""
    writing = WRITING_SECONDS_PER_POSITION * len(stream.starts) * stream.steps
    deadline, steps_left = time.monotonic() + budget.time_limit - writing, stream.steps

    def rounds() -> Iterator[object]:
        nonlocal steps_left
        seconds, steps_left = max(deadline - time.monotonic(), 0) / steps_left, steps_left - 1
        return dataclasses.replace(budget, time_limit=seconds).rounds()

    rng = np.random.default_rng(budget.seed)
    return WindowedSearch(GoalTables(Guidance.of(stream)), len(stream.starts), rng, rounds)


def warmed_up(method: Method) -> Method:
    """Runs a method once, so that it is compiled before any clock starts."""
    method(
        Stream(np.ones((2, 2), bool), np.array([0, 1]), np.array([3, 2]), 2), Budget(iterations=1)
    )
    return method


METHODS = {
    "pibt": as_method(functools.partial(_pibt, Guidance.none)),
    "guided": as_method(functools.partial(_pibt, Guidance.of)),
    "lns": as_method(_lns),
}
