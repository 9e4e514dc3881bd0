"""Steering a real fleet, one step at a time. This needs no TensorFlow of its own."""

import contextlib
import itertools
import math
import os
from collections.abc import Callable, Hashable, Iterable, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from scipy import ndimage

from zoo.core.methods import check_seed
from zoo.core.model import Predictor
from zoo.errors import UserError, require, require_whole
from zoo.files import plain
from zoo.problems.pathfinding import signature
from zoo.problems.pathfinding.instances import MOVES, Grid, check_size, most_robots
from zoo.problems.pathfinding.readers import files, schema
from zoo.problems.pathfinding.solvers.lifelong.guidance import (
    NO_GOAL,
    NO_WAY,
    GoalTables,
    Guidance,
)

_MOVE_NAMES = dict(
    zip(map(tuple, MOVES.tolist()), ("wait", "right", "down", "left", "up"), strict=True)
)
# After the map has changed, so many cells of outdated tables are worked out again in each step.
_CELLS_PER_STEP = 200_000


class Step(NamedTuple):
    """What the robots should do next, all at the same time. Each dict is keyed by robot."""

    moves: dict[Any, str]
    """One of "wait", "right", "down", "left" and "up". Down is towards a larger y."""
    positions: dict[Any, Any]
    """The (x, y) to which each move leads."""
    faults: dict[Any, str]
    """For a robot that cannot head for its goal, the reason."""


class Controller:
    """Keeps a fleet's state between steps: positions and goals go in, and moves come out.

    Args:
        model: What `zoo.load("pathfinding")` returns, with or without `server`.
        grid: The path of a `.map` file, or rows of map letters or of 0 (free) and 1 (blocked).
        robots: The usual size of the fleet, for which the lanes are laid out.
        tasks: Typical goals as (x, y), such as the stations, each as often as it comes up. By
            default, goals are expected anywhere.
        seed: Decides everything random.

    Example:
        >>> controller = Controller(zoo.load("pathfinding"), ["....", ".@@."], robots=2)
        >>> controller.step({"a": (0, 0), "b": (3, 1)}, {"a": (2, 0)}).moves
        {'a': 'right', 'b': 'wait'}
    """

    def __init__(
        self, model: Predictor, grid: Any, *, robots: int, tasks: Any = None, seed: int = 0
    ):
        require(
            getattr(getattr(model, "record", None), "problem", None) == "pathfinding",
            'A controller needs a model for path finding, such as zoo.load("pathfinding").',
        )
        signature.require_lifelong(model.record.arguments)
        check_seed(seed)
        is_path = isinstance(grid, str | os.PathLike)
        self._map = Grid(files.read_map(Path(grid)) if is_path else schema.free_cells(grid))
        check_size(self._map.free.size)
        self._most = most_robots(self._map.free.size, lifelong=True)
        require_whole("robots", robots, high=self._most)
        cells = (
            np.flatnonzero(self._map.free)
            if tasks is None
            else self._cells(tasks, "tasks", self._free_cell)
        )
        require(len(cells) > 0, "The map has no free cell." if tasks is None else "tasks is empty.")
        self._tables = GoalTables(Guidance.for_traffic(self._map, cells, robots))
        self._predict, self._seed = model.predict, seed
        self._states: dict[Hashable, np.ndarray] = {}
        self._last_seen: dict[Hashable, tuple[int, ...]] = {}
        self._areas = ndimage.label(self._map.free)[0].ravel()
        self._steps_from_change = np.full(self._map.free.size, np.inf)
        # The first call compiles, which should not hold up a running fleet.
        self.step([self._map.points(cells[0])], [self._map.points(cells[-1])])
        self.step({}, {})

    def step(self, positions: Any, goals: Any) -> Step:
        """Decides one move for every robot.

        Args:
            positions: The (x, y) where each robot really is, by any name. A robot joins the fleet
                by being here, and leaves it by being left out of both arguments. In a list, its
                name is its index.
            goals: Each robot's goal, likewise. A robot without one waits, and makes way for others.
        """
        positions, goals = _by_robot(positions, "positions"), _by_robot(goals, "goals")
        require(len(positions) <= self._most, f"This map can take at most {self._most:,} robots.")
        faults = {
            robot: "it has a goal, but no position" for robot in goals if robot not in positions
        }
        cells, is_open = self._locate(positions, faults)
        step = Step(dict.fromkeys(positions, "wait"), dict(positions), faults)
        if not cells:
            self._states.clear()
            return step
        here, aimed = np.array(list(cells.values())), self._quick_cells([*map(goals.get, cells)])
        is_plain = (
            (aimed >= 0) & (self._areas[here] > 0) & (self._areas[here] == self._areas[aimed])
        )
        for row, robot in itertools.compress(enumerate(cells), ~is_plain):
            aimed[row] = self._aim(robot, here[row], goals.get(robot), faults)
        fresh = np.zeros(signature.STATE_SIZE, np.int32)
        state = np.array([self._states.get(robot, fresh) for robot in cells])
        signature.shift_progress(state, self._refresh_tables(here, aimed))
        request = signature.for_any_map(self._tables, here, aimed, state, self._seed, is_open)
        points, state = signature.send(self._predict, request)
        self._states = dict(zip(cells, state, strict=True))
        sent = (points @ [1, self._map.free.shape[1]]).tolist()
        self._last_seen.update(zip(cells, zip(cells.values(), sent, strict=True), strict=True))
        offsets = (points - self._map.points(here))[:, ::-1].tolist()
        step.positions.update(zip(cells, map(tuple, points.tolist()), strict=True))
        step.moves.update(zip(cells, (_MOVE_NAMES[y, x] for y, x in offsets), strict=True))
        return step

    def block(self, cells: Iterable[Any]) -> None:
        """Closes cells, given as (x, y). A robot on one stays there, and the others go around."""
        self._set_free(self._cells(cells, "cells", self._cell), False)

    def unblock(self, cells: Iterable[Any]) -> None:
        """Opens cells that `block` has closed."""
        self._set_free(self._cells(cells, "cells", self._cell), True)

    def _locate(
        self, positions: Mapping[Any, Any], faults: dict[Any, str]
    ) -> tuple[dict[Any, int], np.ndarray]:
        """Returns the cell of each robot that can be steered, and which cells may be entered."""
        robots_on: dict[int, list[Any]] = {}
        lost = {robot: self._last_seen.get(robot, ()) for robot in faults}
        found = self._quick_cells(list(positions.values())).tolist()
        for (robot, point), cell in zip(positions.items(), found, strict=True):
            try:
                cell = cell if cell >= 0 else self._free_cell(point, "its position")
                robots_on.setdefault(cell, []).append(robot)
            except UserError as error:
                faults[robot] = str(error)
                lost[robot] = self._cells_under(point) or self._last_seen.get(robot, ())
        shared = {cell: robots for cell, robots in robots_on.items() if len(robots) > 1}
        for cell, robots in shared.items():
            faults |= dict.fromkeys(robots, "another robot has the same position")
            lost |= dict.fromkeys(robots, (cell,))
        cells = {robots[0]: cell for cell, robots in robots_on.items() if cell not in shared}
        # Nobody may enter a cell on which a robot that cannot be steered may be standing.
        is_open, self._last_seen = self._tables.guidance.grid.free.flatten(), lost
        is_open[list(set().union(*lost.values()).difference(cells.values()))] = False
        return cells, is_open

    def _cells_under(self, point: Any) -> tuple[int, ...]:
        """Returns the cells that a robot between cells covers, or none if the point is unusable."""
        with contextlib.suppress(TypeError, ValueError, OverflowError):
            corners = itertools.product(*((math.floor(x), math.ceil(x)) for x in point))
            return tuple({self._free_cell(corner, "") for corner in corners})
        return ()

    def _aim(self, robot: Any, cell: int, point: Any, faults: dict[Any, str]) -> int:
        """Returns the goal's cell, or `NO_GOAL` if there is none or the robot cannot get there."""
        try:
            require(self._areas[cell], "it stands on a blocked cell")
            if point is None:
                return NO_GOAL
            goal = self._free_cell(point, "its goal")
            require(self._areas[goal], "its goal is blocked")
            require(self._areas[goal] == self._areas[cell], "its goal is cut off")
        except UserError as error:
            faults[robot] = str(error)
            return NO_GOAL
        return goal

    def _quick_cells(self, points: list[Any]) -> np.ndarray:
        """Numbers many free cells at once. -1 marks a point that needs a closer look."""
        with contextlib.suppress(TypeError, ValueError, OverflowError):
            x, y = np.array([(-1, -1) if point is None else point for point in points], float).T
            rows, columns = self._map.free.shape
            fits = (x == x.round().clip(0, columns - 1)) & (y == y.round().clip(0, rows - 1))
            cells = np.where(fits, y, 0).astype(int) * columns + np.where(fits, x, 0).astype(int)
            if cells.shape == (len(points),):
                return np.where(fits & self._map.free.flat[cells], cells, -1)
        return np.full(len(points), -1)

    def _cell(self, point: Any, name: str) -> int:
        height, width = self._map.free.shape
        x, y = map(plain.to_float, point) if plain.is_list(point) and len(point) == 2 else (None, 0)
        if x is None or y is None or x % 1 or y % 1:
            raise UserError(f"{name} is not two whole numbers, x and y")
        if not (0 <= x < width and 0 <= y < height):
            raise UserError(f"{name} ({x:g}, {y:g}) is outside the map")
        return int(y) * width + int(x)

    def _free_cell(self, point: Any, name: str) -> int:
        if not self._map.free.flat[cell := self._cell(point, name)]:
            raise UserError("{} ({}, {}) is a wall".format(name, *self._map.points(np.array(cell))))
        return cell

    def _cells(self, points: Any, name: str, read: Callable[[Any, str], int]) -> np.ndarray:
        is_listed = isinstance(points, Iterable) and not isinstance(points, str)
        if not is_listed or not all(map(plain.is_list, points := list(points))):
            raise plain.mismatch(points, name, "a list of (x, y)")
        return np.array([read(point, f"{name}[{n}]") for n, point in enumerate(points)], int)

    def _set_free(self, cells: np.ndarray, is_free: bool) -> None:
        guidance = self._tables.guidance
        free = guidance.grid.free.copy()
        free.flat[cells] = is_free & self._map.free.flat[cells]
        if (is_same := free == guidance.grid.free).all():
            return
        self._tables.change(Guidance(Grid(free), guidance.costs))
        self._areas = ndimage.label(free)[0].ravel()
        steps = ndimage.distance_transform_cdt(is_same, "taxicab").ravel()
        self._steps_from_change = np.minimum(steps, self._steps_from_change)

    def _refresh_tables(self, cells: np.ndarray, goals: np.ndarray) -> np.ndarray:
        """Brings some outdated tables up to date, and returns the rise in each robot's cost-to-go.

        Robots that can see a change come first, and then the nearest, so that no step takes long.
        """
        if (outdated := self._tables.outdated).isdisjoint(goals.tolist()):
            self._steps_from_change[:] = np.inf
            return np.zeros(len(cells), int)
        rows, steps = self._tables.rows(goals), self._steps_from_change[cells]
        before = self._tables.values[rows, cells]
        is_urgent = (steps <= signature.RADIUS) | (before == NO_WAY)
        waiting = (goal for goal in goals[np.argsort(steps)].tolist() if goal in outdated)
        due = outdated.intersection(goals[is_urgent].tolist())
        due.update(itertools.islice(waiting, 1 + _CELLS_PER_STEP // self._map.free.size))
        for goal in due:
            self._tables.refresh(goal)
        return np.asarray(self._tables.values[rows, cells] - before)


def _by_robot(given: Any, name: str) -> Mapping[Any, Any]:
    if isinstance(given, Mapping):
        return given
    if not plain.is_list(given):
        raise plain.mismatch(given, name, "a dict or a list of (x, y)")
    return dict(enumerate(given.tolist() if isinstance(given, np.ndarray) else given))
