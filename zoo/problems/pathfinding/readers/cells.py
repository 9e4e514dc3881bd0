"""Checks that starts and goals are possible on their map, and numbers their cells."""

import dataclasses
from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar

import numpy as np

from zoo.errors import UserError, require
from zoo.problems.pathfinding.instances import (
    LIFELONG_STEPS,
    MAX_ROBOT_STEPS,
    Delays,
    Fleet,
    Options,
    Scenario,
    Stream,
    Tasks,
    check_size,
)

NO_DWELL = -1
"""Marks an errand that does not say how long it takes."""


class Places(NamedTuple):
    points: np.ndarray
    """Rows of x and y."""
    name: Callable[[Any], str]
    """Says where in the input a row stands, such as "line 7"."""


class Errands(NamedTuple):
    """`Tasks`, before their cells are checked."""

    places: Places
    dwell: np.ndarray
    bounds: np.ndarray


AnyFleet = TypeVar("AnyFleet", bound=Fleet)


def with_motion(fleet: AnyFleet, options: Options) -> AnyFleet:
    """Applies the flags that say how robots move. Each replaces what the input says."""
    changes: dict[str, Any] = {}
    if options.turning is not None and options.turning != fleet.turning:
        changes["headings"] = np.zeros_like(fleet.starts) if options.turning else None
    if options.keep_gap is not None:
        changes["keep_gap"] = options.keep_gap
    if options.late is not None:
        changes["delays"] = Delays(options.late) if options.late else None
    fleet = dataclasses.replace(fleet, **changes)
    check_size(fleet.free.size, len(fleet.starts), isinstance(fleet, Stream), fleet.turning)
    return fleet


def require_no_stream_flags(options: Options) -> None:
    for flag in ("lifelong", "keep_gap", "dwell", "open_tasks"):
        require(
            not getattr(options, flag),
            f"--{flag} is for a stream of tasks, but these robots have one goal each. Give "
            "'tasks' in place of 'goals', or leave out the flag.",
        )


def checked_scenario(free: np.ndarray, starts: Places, goals: Places, options: Options) -> Scenario:
    check_size(free.size, len(starts.points))
    require_no_stream_flags(options)
    start_cells, goal_cells = _cells(free, starts, goals)
    why = "so no plan is possible: a cell holds one robot, and a robot stays at its goal."
    _require_distinct(starts, "start", why)
    _require_distinct(goals, "goal", f"{why} For robots that take turns, give a stream of 'tasks'.")
    areas = _areas(free)
    for odd in np.flatnonzero(areas[start_cells] != areas[goal_cells]):
        x, y = goals.points[odd]
        raise UserError(f"{goals.name(odd)}: walls cut the goal ({x}, {y}) off from the start.")
    return Scenario(free, start_cells, goal_cells, options.max_steps)


def checked_stream(
    free: np.ndarray, starts: Places, errands: Errands, options: Options, revealed: float | None
) -> Stream:
    """`revealed` is the number of open tasks for each robot, if the input gives one."""
    robots, places = len(starts.points), errands.places
    steps = stream_steps(free, robots, options)
    start_cells, cells = _cells(free, starts, places)
    _require_distinct(starts, "start", "but a cell holds one robot.")
    dwell = np.where(errands.dwell == NO_DWELL, options.dwell or 0, errands.dwell)
    tasks, areas = Tasks(cells, dwell, errands.bounds), _areas(free)
    open_tasks = count_open_tasks(robots, options, revealed)
    # As the list repeats, robot k is dealt every task t for which t = k modulo this number. An
    # open task may go to any robot.
    count = len(tasks.bounds) - 1
    period = 1 if open_tasks else np.gcd(robots, count)
    task_of_errand = np.repeat(np.arange(count), np.diff(tasks.bounds))
    robot = np.r_[task_of_errand % period, np.arange(robots)]
    errand = np.r_[np.arange(len(cells)), tasks.first(np.arange(robots) % period)]
    for odd in np.flatnonzero(areas[cells[errand]] != areas[start_cells[robot]]):
        (x, y), (start_x, start_y) = places.points[errand[odd]], starts.points[robot[odd]]
        raise UserError(
            f"{places.name(errand[odd])}: walls cut the goal ({x}, {y}) off from a robot that may "
            f"get it, which starts at ({start_x}, {start_y}) ({starts.name(robot[odd])})."
        )
    return Stream(free, start_cells, tasks, steps, open_tasks)


def count_open_tasks(robots: int, options: Options, revealed: float | None = None) -> int | None:
    each = revealed if options.open_tasks is None else options.open_tasks
    if each is None:
        return None
    count = int(each * robots + 1e-9)
    require(count > 0, f"{each:g} open tasks for each of {robots:,} robots is less than one task.")
    return count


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
