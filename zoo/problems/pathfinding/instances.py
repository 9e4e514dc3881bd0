"""Robots on a grid, with one goal each or a stream of goals. Cells are numbered `y * width + x`."""

import dataclasses
import functools
import itertools
from typing import TYPE_CHECKING

import numpy as np

from zoo.core.file_options import TextOptions
from zoo.core.options import option
from zoo.errors import require, require_whole

if TYPE_CHECKING:
    from zoo.problems.pathfinding.distances import Flood

MOVES = np.array([(0, 0), (0, 1), (1, 0), (0, -1), (-1, 0)])
"""The moves wait, right, down, left and up, as (row, column) offsets."""
OPPOSITE = np.array([0, 3, 4, 1, 2])
"""The move that undoes each move."""
MAX_ROBOTS, MAX_CELLS, MAX_STEPS = 10_000, 2_000_000, 20_000
MAX_ROBOTS_TIMES_CELLS, MAX_LIFELONG_ROBOTS_TIMES_CELLS = 300_000_000, 1_000_000_000
MAX_TASKS, MAX_ROBOT_STEPS, LIFELONG_STEPS = 2_000_000, 20_000_000, 500


@dataclasses.dataclass(frozen=True)
class Options(TextOptions):
    map: str | None = option(
        None, "The .map file. The default is the one that the scenario names.", str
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

    def __post_init__(self) -> None:
        super().__post_init__()
        for name, most in (("agents", MAX_ROBOTS), ("max_steps", MAX_STEPS)):
            if (value := getattr(self, name)) is not None:
                require_whole(name, value, high=most)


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

    def points(self, cells: np.ndarray) -> np.ndarray:
        """Converts cell numbers to `[x, y]` coordinates, on a new last axis."""
        return np.stack(np.divmod(cells, self.free.shape[1])[::-1], axis=-1)


@dataclasses.dataclass(frozen=True, eq=False)
class Scenario(Grid):
    """A one-shot instance, in which each robot has one goal and stays there."""

    starts: np.ndarray
    goals: np.ndarray
    max_steps: int | None = None

    @functools.cached_property
    def flood(self) -> "Flood":
        """The resumable computation of `distances`, for solvers that run it under a time limit."""
        from zoo.problems.pathfinding.distances import Flood  # Numba is slow to import.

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


@dataclasses.dataclass(frozen=True, eq=False)
class Stream(Grid):
    """A lifelong instance, in which a robot gets its next goal as soon as it reaches one."""

    starts: np.ndarray
    tasks: np.ndarray
    steps: int = LIFELONG_STEPS

    def goals(self, reached: np.ndarray) -> np.ndarray:
        """Returns each robot's goal, given how many it has reached. Tasks are dealt out in turn."""
        robots = len(self.starts)
        return self.tasks[(reached * robots + np.arange(robots)) % len(self.tasks)]


def offsets_within(radius: int) -> list[tuple[int, int]]:
    """Returns the (row, column) offsets that are up to `radius` steps away, in reading order."""
    square = itertools.product(range(-radius, radius + 1), repeat=2)
    return [(y, x) for y, x in square if abs(y) + abs(x) <= radius]


def most_robots(cells: int, lifelong: bool = False) -> int:
    most = MAX_LIFELONG_ROBOTS_TIMES_CELLS if lifelong else MAX_ROBOTS_TIMES_CELLS
    return min(MAX_ROBOTS, most // max(cells, 1))


def check_size(cells: int, robots: int = 1, lifelong: bool = False) -> None:
    require(cells <= MAX_CELLS, f"the map is over the limit of {MAX_CELLS:,} cells.")
    require(
        robots <= most_robots(cells, lifelong),
        f"{robots:,} robots are over the limit for this map, which is "
        f"{most_robots(cells, lifelong):,}. Take fewer with --agents.",
    )
