"""Robots on a grid, with one goal each or a stream of goals. Cells are numbered `y * width + x`."""

import dataclasses
import functools
import itertools
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from zoo.core.file_options import TextOptions
from zoo.core.options import ignore_option, option
from zoo.errors import require, require_number, require_whole

if TYPE_CHECKING:
    from zoo.problems.pathfinding.solvers.distances import Flood

MOVES = np.array([(0, 0), (0, 1), (1, 0), (0, -1), (-1, 0)])
"""The moves wait, right, down, left and up, as (row, column) offsets."""
OPPOSITE = np.array([0, 3, 4, 1, 2])
"""The move that undoes each move."""
HEADINGS = "east", "south", "west", "north"
"""The ways that a robot can face. Heading h drives ahead by move h + 1."""
MAX_ROBOTS, MAX_CELLS, MAX_STEPS = 10_000, 2_000_000, 20_000
MAX_ROBOTS_TIMES_CELLS, MAX_LIFELONG_ROBOTS_TIMES_CELLS = 300_000_000, 1_000_000_000
MAX_ERRANDS, MAX_ROBOT_STEPS, LIFELONG_STEPS = 2_000_000, 20_000_000, 500
MAX_OPEN_TASKS_PER_ROBOT = 10


@dataclasses.dataclass(frozen=True)
class Options(TextOptions):
    map: str | None = option(
        None, "The .map file. The default is the one that the scenario names.", str, marked=True
    )
    agents: int | None = option(None, "Use only the scenario's first so many robots.", int)
    max_steps: int | None = option(
        None,
        "The steps after which policy, export and pibt give up. The default is 500, or five "
        "times the longest path. With a stream of goals, it is the length of the run, 500 by "
        "default.",
        int,
    )
    lifelong: bool = option(
        False,
        "Generate scenarios with a stream of goals, instead of one goal for each robot.",
        stored=False,
    )
    turning: bool | None = option(
        None,
        "Robots face a direction, and take a step to turn a quarter. By default they do if the "
        "input gives headings, or is for the League of Robot Runners of 2024 or later.",
        bool,
        stored=False,
    )
    keep_gap: bool | None = option(
        None, "No robot enters a cell in the step in which another leaves it.", bool, stored=False
    )
    late: float | None = option(
        None, "The probability that a robot misses a step, as in 0.01.", float, stored=False
    )
    dwell: int | None = option(
        None, "The steps that a robot spends at an errand that states none.", int, stored=False
    )
    open_tasks: float | None = option(
        None,
        "The number of tasks that are open at any time, for each robot. They are assigned to "
        "suitable robots, instead of being dealt out in turn.",
        float,
        stored=False,
    )
    ignore: str | None = ignore_option()

    def __post_init__(self) -> None:
        super().__post_init__()
        for name, most in (("agents", MAX_ROBOTS), ("max_steps", MAX_STEPS)):
            if (value := getattr(self, name)) is not None:
                require_whole(name, value, high=most)
        require_whole("dwell", self.dwell or 0, 0, MAX_STEPS)
        require_number("late", self.late or 0, 0, 0.9)
        if self.open_tasks is not None:
            require_number("open_tasks", self.open_tasks, 0, MAX_OPEN_TASKS_PER_ROBOT)


@dataclasses.dataclass(frozen=True, eq=False)
class Grid:
    free: np.ndarray
    """True for each free cell; `[height, width]`."""

    @functools.cached_property
    def moves(self) -> np.ndarray:
        """The cell that each move leads to from each cell; `[C, 5]`. A blocked move stays put."""
        (height, width), cells = self.free.shape, np.arange(self.free.size, dtype=np.int32)
        walled = np.pad(self.free, 1)
        is_open = [walled[1 + y :, 1 + x :][:height, :width].ravel() for y, x in MOVES]
        steps = (MOVES @ [width, 1]).astype(np.int32)
        return cells[:, None] + np.stack(is_open, axis=1) * self.free.reshape(-1, 1) * steps

    @functools.cached_property
    def walls(self) -> np.ndarray:
        """The number of walls beside each cell."""
        return np.sum(self.moves[:, 1:] == self.moves[:, :1], axis=1)

    def points(self, cells: np.ndarray) -> np.ndarray:
        """Converts cell numbers to `[x, y]` coordinates, on a new last axis."""
        return np.stack(np.divmod(cells, self.free.shape[1])[::-1], axis=-1)


class Delays(NamedTuple):
    """Robots stop at random."""

    probability: float
    """That a robot stops in a step."""
    lengths: tuple[float, ...] = (1.0,)
    """The probability that it then stands still for 1, 2, 3 or more steps."""


@dataclasses.dataclass(frozen=True, eq=False)
class Fleet(Grid):
    """Robots on a map, and how they can move."""

    starts: np.ndarray
    _: dataclasses.KW_ONLY
    headings: np.ndarray | None = None
    """The way that each robot faces at first, or None if robots need not turn."""
    keep_gap: bool = False
    delays: Delays | None = None
    ignored: tuple[str, ...] = ()
    """The doubts about the input that the user has waived."""

    @property
    def turning(self) -> bool:
        return self.headings is not None


@dataclasses.dataclass(frozen=True, eq=False)
class Scenario(Fleet):
    """A fleet in which each robot has one goal and stays there."""

    goals: np.ndarray
    max_steps: int | None = None

    @functools.cached_property
    def flood(self) -> "Flood":
        """The resumable computation of `distances`, for solvers that run it under a time limit."""
        from zoo.problems.pathfinding.solvers.distances import Flood  # Numba is slow to import.

        return Flood(self.free, self.goals)

    @functools.cached_property
    def distances(self) -> np.ndarray:
        """Plain and tolled distances from each cell to each robot's goal; int16 `[A, C, 2]`."""
        self.flood.run(itertools.count())
        tables = self.flood.tables
        require(
            tables[np.arange(len(self.starts)), self.starts, 0].max() < MAX_STEPS,
            f"a robot's shortest way is over the limit of {MAX_STEPS:,} steps.",
        )
        return tables

    @property
    def shortest(self) -> np.ndarray:
        """The steps that each robot would need if it were alone."""
        return self.distances[np.arange(len(self.starts)), self.starts, 0].astype(np.int64)

    @property
    def step_limit(self) -> int:
        return self.max_steps or int(np.clip(5 * self.shortest.max(), 500, MAX_STEPS))


class Tasks(NamedTuple):
    """A list of tasks that repeats when it runs out. One robot visits a task's errands in order."""

    cells: np.ndarray
    """The errands of all tasks, one after another."""
    dwell: np.ndarray
    """The steps for which a robot must stay at each errand after it has arrived."""
    bounds: np.ndarray
    """Task t has the errands from `bounds[t]` up to `bounds[t + 1]`."""

    @classmethod
    def of_cells(cls, cells: np.ndarray, dwell: int = 0) -> "Tasks":
        return cls(cells, np.full(len(cells), dwell), np.arange(len(cells) + 1))

    def first(self, task: np.ndarray) -> np.ndarray:
        """Returns the index of each task's first errand."""
        return self.bounds[task % (len(self.bounds) - 1)]

    def length(self, task: np.ndarray) -> np.ndarray:
        return self.bounds[task % (len(self.bounds) - 1) + 1] - self.first(task)


@dataclasses.dataclass(frozen=True, eq=False)
class Stream(Fleet):
    """A fleet in which a robot gets its next task as soon as it has finished one."""

    tasks: Tasks
    steps: int = LIFELONG_STEPS
    open_tasks: int | None = None
    """How many tasks may be chosen from. If None, robot k of N gets tasks k, k + N, and so on."""


def offsets_within(radius: int) -> list[tuple[int, int]]:
    """Returns the (row, column) offsets that are up to `radius` steps away, in reading order."""
    square = itertools.product(range(-radius, radius + 1), repeat=2)
    return [(y, x) for y, x in square if abs(y) + abs(x) <= radius]


def most_robots(cells: int, lifelong: bool = False, turning: bool = False) -> int:
    most = MAX_LIFELONG_ROBOTS_TIMES_CELLS if lifelong else MAX_ROBOTS_TIMES_CELLS
    return min(MAX_ROBOTS, most // max(cells * (len(HEADINGS) if turning else 1), 1))


def check_size(cells: int, robots: int = 1, lifelong: bool = False, turning: bool = False) -> None:
    require(cells <= MAX_CELLS, f"the map is over the limit of {MAX_CELLS:,} cells.")
    most = most_robots(cells, lifelong, turning)
    require(
        robots <= most,
        f"{robots:,} robots are over the limit for this map, which is {most:,}. Take fewer with "
        "--agents.",
    )
