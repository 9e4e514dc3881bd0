"""One map's guidance and goal tables, as weights, so that an export can hold them."""

from typing import Any

import keras
import numpy as np

from zoo.core.network import NamedWeightsLayer
from zoo.errors import require, warn_once
from zoo.problems.pathfinding.fleet.guidance import NO_GOAL, GoalTables
from zoo.problems.pathfinding.instances import Stream

MAX_TABLE_ENTRIES = 50_000_000


class FixedMap(NamedWeightsLayer):
    def __init__(
        self, height: int, width: int, goals: int, turning: bool, keep_gap: bool, **kwargs: Any
    ):
        super().__init__(**kwargs)
        self.height, self.width, self.turning, self.keep_gap = height, width, turning, keep_gap
        self.cells, self.headings = height * width, 4 if turning else 1
        self.costs = self._table("costs", self.cells, 5)
        self.row_of_goal = self._table("row_of_goal", self.cells)
        """The table for each cell as a goal. Table 0 is for a robot without a goal."""
        self.to_go = self._table("to_go", (goals + 1) * self.cells * self.headings)
        self.moves = self._table("moves", self.cells, 5)
        self.depths = self._table("depths", self.cells)
        self.built = True

    def fill(self, tables: GoalTables, goals: np.ndarray) -> None:
        rows, row_of_goal = tables.rows(np.r_[NO_GOAL, goals]), np.zeros(self.cells, np.int32)
        row_of_goal[goals] = 1 + np.arange(len(goals))
        self.to_go.assign(tables.values[rows].ravel())
        self.row_of_goal.assign(row_of_goal)
        self.costs.assign(tables.guidance.costs)
        self.moves.assign(tables.guidance.grid.moves)
        self.depths.assign(tables.guidance.depths)

    def _table(self, name: str, *shape: int) -> keras.Variable:
        return self.add_weight(shape, "zeros", "int32", trainable=False, name=name)


def goals_to_build_in(stream: Stream) -> np.ndarray:
    """Every free cell can be a goal, if there is room. Otherwise only the stream's errands can."""
    goals = np.flatnonzero(stream.free)
    most = MAX_TABLE_ENTRIES // (stream.free.size * (4 if stream.turning else 1))
    if len(goals) > most:
        goals = np.unique(stream.tasks.cells)
        require(
            len(goals) <= most,
            f"An export of this map has room for {most:,} different goals, but the tasks have "
            f"{len(goals):,}. Export without --input, and use a Controller with that server.",
        )
        warn_once(f"The map is large, so map_step takes only the input's {len(goals):,} goals.")
    return goals
