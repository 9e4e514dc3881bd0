"""Drives along paths that were planned for robots that neither turn nor lag.

Robots pass each cell in the planned order, as in an action dependency graph (Hoenig et al., 2019).
So however long a turn or a delay takes, they do not collide, and all arrive in the end.
"""

import numpy as np

from zoo.problems.pathfinding.fleet.planner import Robots, held_back
from zoo.problems.pathfinding.instances import Grid


class Follower:
    """Steers like a `Planner`. `paths` holds each robot's cell at each step, `[A, T]`."""

    def __init__(self, grid: Grid, paths: np.ndarray, turning: bool):
        self._moves, self._turning = grid.moves, turning
        robots, times = np.nonzero(np.diff(paths, prepend=-1))
        self._visits = paths[robots, times]
        """The cells that the robots enter, one robot after another."""
        order = np.lexsort([times, self._visits])
        is_same_cell = np.diff(self._visits[order]) == 0
        self._earlier = np.full(len(order), -1)
        """The visit to the same cell that must come just before each, or -1."""
        self._earlier[order[1:][is_same_cell]] = order[:-1][is_same_cell]
        self._current = np.flatnonzero(times == 0)
        self._last = np.r_[self._current[1:], len(times)] - 1
        self._is_made = np.r_[times == 0, True]

    def __call__(self, robots: Robots, goals: np.ndarray, is_open: np.ndarray) -> Robots:
        cells, headings, _ = robots
        self._current += cells != self._visits[self._current]
        self._is_made[self._current] = True
        following = np.minimum(self._current + 1, self._last)
        target, is_active = self._visits[following], (following > self._current) & is_open[cells]
        aim = (self._moves[cells, 1:] == target[:, None]).argmax(axis=1)
        turns = (aim - headings) % 4 * is_active * self._turning
        drives = is_active & (turns == 0) & self._is_made[self._earlier[following]]
        sent = held_back(robots, robots._replace(cells=target), ~drives)
        return sent._replace(headings=(headings + np.where(turns == 3, -1, turns > 0)) % 4)
