"""Checks that starts and goals are possible on their map, and numbers their cells."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from zoo.errors import UserError, require, warn_once
from zoo.problems.pathfinding.instances import (
    LIFELONG_STEPS,
    MAX_ROBOT_STEPS,
    Options,
    Scenario,
    Stream,
    check_size,
)


class Places(NamedTuple):
    points: np.ndarray
    """Rows of x and y."""
    name: Callable[[Any], str]
    """Says where in the input a row stands, such as "line 7"."""


def checked_scenario(free: np.ndarray, starts: Places, goals: Places, options: Options) -> Scenario:
    check_size(free.size, len(starts.points))
    if options.lifelong:
        warn_once("--lifelong only generates streams. This input keeps its one goal a robot.")
    start_cells, goal_cells = _cells(free, starts, goals)
    why = "so no plan is possible: a cell holds one robot, and a robot stays at its goal."
    _require_distinct(starts, "start", why)
    _require_distinct(goals, "goal", f"{why} For robots that take turns, give a stream of 'tasks'.")
    areas = _areas(free)
    for odd in np.flatnonzero(areas[start_cells] != areas[goal_cells]):
        x, y = goals.points[odd]
        raise UserError(f"{goals.name(odd)}: walls cut the goal ({x}, {y}) off from the start.")
    return Scenario(free, start_cells, goal_cells, options.max_steps)


def checked_stream(free: np.ndarray, starts: Places, tasks: Places, options: Options) -> Stream:
    robots = len(starts.points)
    steps = stream_steps(free, robots, options)
    start_cells, task_cells = _cells(free, starts, tasks)
    _require_distinct(starts, "start", "but a cell holds one robot.")
    # As the list repeats, robot k is dealt every task t for which t = k modulo this number.
    period, areas = np.gcd(robots, len(task_cells)), _areas(free)
    each = np.arange(max(robots, len(task_cells)))
    robot = np.r_[each[: len(task_cells)] % period, each[:robots]]
    task = np.r_[each[: len(task_cells)], each[:robots] % period]
    for odd in np.flatnonzero(areas[task_cells[task]] != areas[start_cells[robot]]):
        (x, y), (start_x, start_y) = tasks.points[task[odd]], starts.points[robot[odd]]
        raise UserError(
            f"{tasks.name(task[odd])}: walls cut the goal ({x}, {y}) off from a robot that is "
            f"dealt it, which starts at ({start_x}, {start_y}) ({starts.name(robot[odd])})."
        )
    return Stream(free, start_cells, task_cells, steps)


def stream_steps(free: np.ndarray, robots: int, options: Options) -> int:
    """Returns the length of a run, after checking that it is within the size limits."""
    check_size(free.size, robots, lifelong=True)
    steps = options.max_steps or LIFELONG_STEPS
    require(
        robots * steps <= MAX_ROBOT_STEPS,
        f"{robots:,} robots times {steps:,} steps are over the limit of {MAX_ROBOT_STEPS:,}. "
        "Lower --max_steps.",
    )
    return steps


def _are_free(free: np.ndarray, points: np.ndarray) -> np.ndarray:
    inside = points.clip(0, np.array(free.shape[::-1]) - 1)
    return (inside == points).all(axis=1) & free[inside[:, 1], inside[:, 0]]


def _areas(free: np.ndarray) -> np.ndarray:
    """Labels each cell with its connected area."""
    from scipy import ndimage

    return np.ravel(ndimage.label(free)[0])


def _cells(free: np.ndarray, starts: Places, goals: Places) -> tuple[np.ndarray, np.ndarray]:
    height, width = free.shape
    # Rows and columns are easily mixed up.
    fits_swapped = _are_free(free, np.concatenate([starts.points, goals.points])[:, ::-1]).all()
    hint = " With x and y swapped, all would fit." if fits_swapped else ""
    outside = f"is outside the map ({width} wide, {height} high)"
    for kind, (points, name) in (("start", starts), ("goal", goals)):
        for odd in np.flatnonzero(~_are_free(free, points)):
            x, y = points[odd]
            fault = "is blocked" if 0 <= x < width and 0 <= y < height else outside
            raise UserError(
                f"{name(odd)}: the {kind} ({x}, {y}) {fault}. x is the column and y the row, "
                f"counted from 0.{hint}"
            )
    return starts.points @ [1, width], goals.points @ [1, width]


def _require_distinct(places: Places, kind: str, why: str) -> None:
    owners: dict[tuple[int, int], int] = {}
    for row, (x, y) in enumerate(places.points.tolist()):
        if owners.setdefault((x, y), row) != row:
            names = places.name(owners[x, y]), places.name(row)
            raise UserError(f"{' and '.join(names)} share the {kind} ({x}, {y}), {why}")
