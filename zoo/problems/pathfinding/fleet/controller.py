"""Steering a real fleet, one step at a time. This needs no TensorFlow of its own."""

import collections
import dataclasses
import functools
import itertools
import os
from collections.abc import Hashable, Iterable, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from zoo.core.methods import check_seed
from zoo.core.model import Predictor
from zoo.core.types import PathLike
from zoo.errors import UserError, require, require_whole
from zoo.files import figures, plain
from zoo.problems.pathfinding import plot
from zoo.problems.pathfinding.fleet import networks
from zoo.problems.pathfinding.fleet.closures import Closures
from zoo.problems.pathfinding.fleet.guidance import NO_GOAL, GoalTables
from zoo.problems.pathfinding.fleet.planner import Planner, Robots, held_back
from zoo.problems.pathfinding.fleet.priorities import lanes
from zoo.problems.pathfinding.instances import MOVES, Grid, check_size, most_robots
from zoo.problems.pathfinding.readers import files, schema
from zoo.problems.pathfinding.readers.points import PointReader

_MOVE_NAMES = np.array(["wait", "right", "down", "left", "up"])
_TURN_NAMES = np.array(["wait", "clockwise", "", "counterclockwise"])
_LONG_HOLD = 10
"""After so many steps, the others look for a way round a robot that is held."""


class Step(NamedTuple):
    """What the robots should do next, all at the same time.

    `faults` is a dict by robot. So are the others, or lists if the positions were a list.
    """

    moves: Any
    """One of "wait", "right", "down", "left" and "up", where down is towards a larger y. For robots
    that turn, one of "wait", "forward", "clockwise" and "counterclockwise"."""
    positions: Any
    """The (x, y) to which each move leads."""
    faults: dict[Any, str]
    """For a robot that cannot head for its goal, the reason."""
    headings: Any = None
    """For robots that turn, the heading after the move, from 0 for east to 3 for north."""


@dataclasses.dataclass
class _Orders:
    """One step of the robots that can be steered, and a `Step` in which all robots wait."""

    names: list[Any]
    goals: np.ndarray
    now: Robots
    sent: Robots
    waiting: Step
    as_lists: bool


class Controller:
    """Keeps a fleet's state between steps: positions and goals go in, and moves come out.

    Args:
        model: What `zoo.load("pathfinding")` returns, with or without `server`. Or "guided", for
            the same planner without a network.
        grid: The path of a `.map` file, or rows of map letters or of 0 (free) and 1 (blocked).
        robots: The usual size of the fleet, for which the lanes are laid out.
        tasks: Typical goals as (x, y), such as the stations, each as often as it comes up. By
            default, goals are expected anywhere.
        seed: Decides everything random.
        turning: Whether robots face a direction, and take a step to turn a quarter.
        keep_gap: Never send a robot into a cell that another is only just leaving. A late robot
            then cannot be hit, even if you do not call `hold_back`.

    Example:
        >>> controller = Controller(zoo.load("pathfinding"), ["....", ".@@."], robots=2)
        >>> controller.step({"a": (0, 0), "b": (3, 1)}, {"a": (2, 0)}).moves
        {'a': 'right', 'b': 'wait'}
    """

    def __init__(
        self,
        model: Predictor | str,
        grid: Any,
        *,
        robots: int,
        tasks: Any = None,
        seed: int = 0,
        turning: bool = False,
        keep_gap: bool = False,
    ):
        check_seed(seed)
        require(
            turning in (True, False) and keep_gap in (True, False),
            "turning and keep_gap must be True or False.",
        )
        is_path = isinstance(grid, str | os.PathLike)
        self._map = Grid(files.read_map(Path(grid)) if is_path else schema.free_cells(grid))
        check_size(self._map.free.size)
        self._most = most_robots(self._map.free.size, lifelong=True, turning=turning)
        require_whole("robots", robots, high=self._most)
        self._read, self._turning = PointReader(self._map), bool(turning)
        cells = np.flatnonzero(self._map.free) if tasks is None else self._read.free(tasks, "tasks")
        require(len(cells) > 0, "The map has no free cell." if tasks is None else "tasks is empty.")
        network = networks.for_controller(model)
        tables = GoalTables(lanes(self._map, cells, robots, self._turning, network))
        self._planner = Planner(tables, np.random.default_rng(seed), network, bool(keep_gap))
        self._closures = Closures(tables)
        self._states: dict[Hashable, np.ndarray] = {}
        self._last_seen: dict[Hashable, tuple[int, ...]] = {}
        self._held_for: dict[Hashable, int] = {}
        self._history = collections.deque[_Orders](maxlen=plot.FILMED_STEPS)
        self._steps = 0
        # The first call compiles, which should not hold up a running fleet.
        start = Robots.new(cells[:1], np.zeros(1, int))
        self._planner(start, cells[-1:], self._map.free.ravel())

    def step(self, positions: Any, goals: Any, headings: Any = None, held: Any = ()) -> Step:
        """Decides one move for every robot.

        Args:
            positions: The (x, y) where each robot really is, by any name. A robot joins the fleet
                by being here, and leaves it by being left out of this and `goals`. In a list, its
                name is its index.
            goals: Each robot's goal, likewise. A robot without one waits, and makes way for others.
            headings: For robots that turn, the way that each really faces, likewise. It is "east",
                "south", "west" or "north", or 0 to 3 in that order.
            held: The names of robots that must stay as they are, as while they load.
        """
        require(
            (headings is not None) == self._turning,
            "A step takes headings if the Controller was made with turning=True, and only then.",
        )
        as_lists = not isinstance(positions, Mapping)
        positions, goals = _by_robot(positions, "positions"), _by_robot(goals, "goals")
        facing = _by_robot(headings, "headings") if self._turning else {}
        require(len(positions) <= self._most, f"This map can take at most {self._most:,} robots.")
        held = _known(held, "held", positions.keys() | goals.keys())
        faults = {name: "it has a goal, but no position" for name in goals if name not in positions}
        cells, is_open = self._locate(positions, faults)
        names, here = list(cells), np.array(list(cells.values()), int)
        aimed = self._aim(names, here, goals, faults)
        faced = np.array([self._heading(name, facing, faults) for name in names], int)
        is_open[here[(faced < 0) | np.array([name in held for name in names], bool)]] = False

        self._held_for = {name: self._held_for.get(name, 0) + 1 for name in held & cells.keys()}
        stopped = {cells[name] for name, steps in self._held_for.items() if steps > _LONG_HOLD}
        self._closures.avoid(stopped.difference(aimed[aimed != here].tolist()))

        sent = now = Robots.new(here, np.maximum(faced, 0))
        if names:
            now.state[:] = [self._states.get(name, now.state[0]) for name in names]
            self._closures.refresh_tables(now, aimed)
            sent = self._planner(now, aimed, is_open)
        self._states = dict(zip(names, sent.state, strict=True))
        self._last_seen.update(zip(names, np.c_[here, sent.cells].tolist(), strict=True))
        waiting = Step(dict.fromkeys(positions, "wait"), dict(positions), faults)
        if self._turning:
            waiting = waiting._replace(headings={name: facing.get(name) for name in positions})
        now, sent = (Robots(*(part[faced >= 0] for part in each)) for each in (now, sent))
        names = list(itertools.compress(names, faced >= 0))
        self._history.append(_Orders(names, aimed[faced >= 0], now, sent, waiting, as_lists))
        self._steps += 1
        return self._as_step(self._history[-1])

    def hold_back(self, late: Any) -> Step:
        """Revises the last step, since the robots named in `late` will not make their moves.

        They wait instead, and so does every robot that was to follow one of them into its cell.
        """
        require(self._history, "hold_back revises the last step, but there has been none.")
        orders = self._history[-1]
        late = _known(late, "late", orders.waiting.moves.keys() | orders.waiting.faults.keys())
        is_late = np.array([name in late for name in orders.names], bool)
        orders.sent = held_back(orders.now, orders.sent, is_late)
        return self._as_step(orders)

    def block(self, cells: Iterable[Any]) -> None:
        """Closes cells, given as (x, y). A robot on one stays there, and the others go around."""
        self._closures.set_free(self._read.inside(cells, "cells"), False)

    def unblock(self, cells: Iterable[Any]) -> None:
        """Opens cells that `block` has closed."""
        self._closures.set_free(self._read.inside(cells, "cells"), True)

    def film(self, path: PathLike) -> None:
        """Saves the last 80 steps as an animated GIF, with the robots' goals and headings."""
        require(Path(path).suffix.lower() == ".gif", f"A film's name must end in .gif, not {path}.")
        figures.check_path(Path(path), may_be_gif=True)
        names = dict.fromkeys(name for orders in self._history for name in orders.names)
        require(names, "No robot has been steered yet, so there is nothing to film.")
        row_of, last = {name: row for row, name in enumerate(names)}, self._history[-1]
        paths, goals = np.full((2, len(names), len(self._history) + 1, 2), np.nan)
        headings = np.zeros(paths.shape[:2], int)
        for time, orders in enumerate([*self._history, dataclasses.replace(last, now=last.sent)]):
            rows, aims = [row_of[name] for name in orders.names], orders.goals[:, None]
            paths[rows, time] = self._map.points(orders.now.cells)
            goals[rows, time] = np.where(aims == NO_GOAL, np.nan, self._map.points(orders.goals))
            headings[rows, time] = orders.now.headings
        first = self._steps - len(self._history)
        footage = plot.Footage(paths, goals, headings if self._turning else None, first)
        figures.film(Path(path), functools.partial(plot.film, self._closures.free, footage))

    def _as_step(self, orders: _Orders) -> Step:
        now, sent, waiting = orders.now, orders.sent, orders.waiting

        def by_robot(others: dict[Any, Any], steered: Iterable[Any]) -> Any:
            joined = others | dict(zip(orders.names, steered, strict=True))
            return list(joined.values()) if orders.as_lists else joined

        points, headings = self._map.points(sent.cells), None
        offsets = points - self._map.points(now.cells)
        moves = _MOVE_NAMES[(offsets[:, None, ::-1] == MOVES).all(axis=-1).argmax(axis=1)]
        if self._turning:
            turns = _TURN_NAMES[(sent.headings - now.headings) % 4]
            moves = np.where(sent.cells == now.cells, turns, "forward")
            headings = by_robot(waiting.headings, sent.headings.tolist())
        positions = by_robot(waiting.positions, map(tuple, points.tolist()))
        return Step(by_robot(waiting.moves, moves.tolist()), positions, waiting.faults, headings)

    def _locate(
        self, positions: Mapping[Any, Any], faults: dict[Any, str]
    ) -> tuple[dict[Any, int], np.ndarray]:
        """Returns the cell of each robot that can be steered, and which cells may be entered."""
        robots_on: dict[int, list[Any]] = {}
        lost = {robot: self._last_seen.get(robot, ()) for robot in faults}
        found = self._read.at_a_glance(list(positions.values())).tolist()
        for (robot, point), cell in zip(positions.items(), found, strict=True):
            try:
                cell = cell if cell >= 0 else self._read.free_cell(point, "its position")
                robots_on.setdefault(cell, []).append(robot)
            except UserError as error:
                faults[robot] = str(error)
                lost[robot] = self._read.cells_under(point) or self._last_seen.get(robot, ())
        shared = {cell: robots for cell, robots in robots_on.items() if len(robots) > 1}
        for cell, robots in shared.items():
            faults |= dict.fromkeys(robots, "another robot has the same position")
            lost |= dict.fromkeys(robots, (cell,))
        cells = {robots[0]: cell for cell, robots in robots_on.items() if cell not in shared}
        # Nobody may enter a cell on which a robot that cannot be steered may be standing.
        is_open, self._last_seen = self._closures.free.flatten(), lost
        is_open[list(set().union(*lost.values()).difference(cells.values()))] = False
        return cells, is_open

    def _aim(
        self, names: list[Any], here: np.ndarray, goals: Mapping[Any, Any], faults: dict[Any, str]
    ) -> np.ndarray:
        """Returns each robot's goal, or `NO_GOAL` if there is none or it cannot get there."""
        aimed = self._read.at_a_glance([goals.get(name) for name in names])
        areas = self._closures.areas
        for row in np.flatnonzero((aimed < 0) | (areas[here] == 0) | (areas[here] != areas[aimed])):
            aimed[row], point = NO_GOAL, goals.get(names[row])
            try:
                require(areas[here[row]], "it stands on a blocked cell")
                if point is not None:
                    goal = self._read.free_cell(point, "its goal")
                    require(areas[goal], "its goal is blocked")
                    require(areas[goal] == areas[here[row]], "its goal is cut off")
                    aimed[row] = goal
            except UserError as error:
                faults[names[row]] = str(error)
        return aimed

    def _heading(self, robot: Any, headings: Mapping[Any, Any], faults: dict[Any, str]) -> int:
        """Returns -1 if the heading is unusable."""
        try:
            return schema.heading(headings.get(robot), "its heading") if self._turning else 0
        except UserError as error:
            faults[robot] = str(error).removesuffix(".")
            return -1


def _by_robot(given: Any, name: str) -> Mapping[Any, Any]:
    if isinstance(given, Mapping):
        return given
    if not plain.is_list(given):
        raise plain.mismatch(given, name, "a dict or a list, with an entry for each robot")
    return dict(enumerate(given.tolist() if isinstance(given, np.ndarray) else given))


def _known(names: Any, argument: str, robots: set[Any]) -> set[Any]:
    """Checks a list of robots' names. A misspelt one must not pass, as its robot would move."""
    if isinstance(names, str | Mapping) or not isinstance(names, Iterable):
        raise plain.mismatch(names, argument, "a list or set of robots' names")
    listed = list(names)
    for name in listed:
        is_name = isinstance(name, Hashable) and not isinstance(name, bool | np.bool_)
        require(is_name and name in robots, f"{argument} names {name!r}, which is no robot.")
    return set(listed)
