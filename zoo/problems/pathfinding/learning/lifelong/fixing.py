"""Builds one map's tables into a copy of the network, for `export --input`."""

import numpy as np

from zoo.core.network import copy_shared_weights
from zoo.errors import require, warn_once
from zoo.problems.pathfinding.instances import Stream
from zoo.problems.pathfinding.learning.network import PathfindingPolicy
from zoo.problems.pathfinding.solvers.lifelong.guidance import NO_GOAL, GoalTables, Guidance

MAX_GOALS_TIMES_CELLS = 50_000_000


def with_fixed_map(network: PathfindingPolicy, stream: Stream) -> PathfindingPolicy:
    """Every free cell can be a goal, if there is room. Otherwise only the stream's tasks can."""
    goals, most = np.flatnonzero(stream.free), MAX_GOALS_TIMES_CELLS // stream.free.size
    if len(goals) > most:
        goals = np.unique(stream.tasks)
        require(
            len(goals) <= most,
            f"An export of this map has room for {most:,} different goals, but the tasks have "
            f"{len(goals):,}. Export without --input, and use a Controller with that server.",
        )
        warn_once(f"The map is large, so map_step takes only the input's {len(goals):,} goals.")
    size = [*stream.free.shape, len(goals)]
    fixed: PathfindingPolicy = type(network).from_config(network.get_config() | {"fixed_map": size})
    copy_shared_weights(network, fixed)
    tables, row_of_goal = GoalTables(Guidance.of(stream)), np.zeros(stream.free.size, np.int32)
    rows, row_of_goal[goals] = tables.rows(np.r_[NO_GOAL, goals]), 1 + np.arange(len(goals))
    fixed.map_tables.to_go.assign(tables.values[rows].ravel())
    fixed.map_tables.row_of_goal.assign(row_of_goal)
    fixed.map_tables.costs.assign(tables.guidance.costs)
    return fixed
