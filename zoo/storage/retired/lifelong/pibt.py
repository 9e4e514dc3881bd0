"""PIBT (priority inheritance with backtracking; Okumura et al., 2022) for streams of goals."""

import numpy as np

from zoo.core.kernels import allocating_kernel
from zoo.problems.pathfinding.fleet.guidance import WAIT_COST, GoalTables
from zoo.problems.pathfinding.instances import MOVES

_PATIENCE = 20
"""The steps without progress after which a robot's choices get more random."""
KNOCKING, LONGEST_WALK = 3, 200
"""The steps for which a resting robot may hold up another, and the most for which it then walks."""


class Pibt:
    """Moves each robot along its cheapest way, unless one of a higher rank needs the cell.

    A robot drops to the lowest rank with each new goal, so those that have waited longest go first.
    One that is cornered, as in a dead end, rises to the highest, so that it can get out. If it has
    nowhere to go, it walks off at random, for as many steps as the other robot has waited.
    """

    def __init__(self, tables: GoalTables, robots: int, rng: np.random.Generator):
        self.tables, self._rng = tables, rng
        self._cells, self._goals = np.full((2, robots), -1)
        self._rank, self._nearest, self._stalled, self._walking = np.zeros((4, robots), int)
        self._occupant = np.empty(tables.guidance.grid.free.size, np.int32)

    def __call__(self, cells: np.ndarray, goals: np.ndarray) -> np.ndarray:
        grid, rows = self.tables.guidance.grid, self.tables.rows(goals)
        options, robots = grid.moves[cells], np.arange(len(cells))
        to_go = self.tables.values[rows[:, None], options, 0]
        is_resting, is_wall = to_go[:, 0] == 0, (options == cells[:, None]) & (np.arange(5) > 0)
        costs = self.tables.guidance.costs[cells]
        regret = np.where(is_wall, np.inf, costs + to_go - to_go[:, :1])
        regret[is_resting, 0] = -np.inf

        self._occupant[:] = -1
        self._occupant[cells] = robots
        ahead = self._occupant[options[robots, regret.argmin(axis=1)]]
        is_stuck = (ahead >= 0) & (cells == self._cells)
        is_cornered = is_stuck & is_stuck[ahead] & (ahead[ahead] == robots)
        is_cornered &= self._rank < self._rank[ahead]
        knocks = is_stuck & (is_stuck & is_resting)[ahead] & (self._stalled >= KNOCKING)
        walk = np.zeros_like(self._walking)
        np.maximum.at(walk, ahead[knocks], np.minimum(self._stalled[knocks], LONGEST_WALK))

        is_afresh = (goals != self._goals) | is_resting | (self._walking > 0)
        self._walking = np.where(self._walking > 0, self._walking - 1, walk) * (
            goals == self._goals
        )
        is_walking, is_nearer = self._walking > 0, is_afresh | (to_go[:, 0] < self._nearest)
        self._nearest = np.where(is_nearer, to_go[:, 0], self._nearest)
        self._stalled = np.where(is_nearer, 0, self._stalled + 1)
        claim = np.where(is_walking | (is_cornered & ~is_afresh), len(cells), self._rank)
        claim[is_afresh & ~is_walking] = -1
        self._rank = np.argsort(np.argsort(claim + self._rng.random(len(cells))))

        is_onward = (options != cells[:, None]) & (options != self._cells[:, None])
        regret = np.where(is_walking[:, None] & ~is_wall, WAIT_COST * ~is_onward, regret)
        spread = np.where(self._stalled > _PATIENCE, WAIT_COST, 1)[:, None]
        order = np.argsort(regret - spread * self._rng.gumbel(size=regret.shape), axis=1)
        self._cells, self._goals = cells, goals
        return _push(np.take_along_axis(options, order, 1), cells, self._rank, self._occupant)


@allocating_kernel
def _push(
    choices: np.ndarray, cells: np.ndarray, rank: np.ndarray, occupant: np.ndarray
) -> np.ndarray:
    """Returns each robot's next cell, given the cells that it prefers in order, `[A, 5]`."""
    following, tried = np.full(len(cells), -1), np.zeros(len(cells), np.int64)
    is_taken, pusher = np.zeros(len(occupant), np.bool_), np.full(len(cells), -1)
    for first in np.argsort(-rank):
        robot = first if following[first] < 0 else -1
        while robot >= 0:
            if tried[robot] == len(MOVES):  # It stays, so its pusher must try another cell.
                following[robot], is_taken[cells[robot]] = cells[robot], True
                robot = pusher[robot]
                continue
            cell = choices[robot, tried[robot]]
            other, tried[robot] = occupant[cell], tried[robot] + 1
            if is_taken[cell] or (other >= 0 and following[other] == cells[robot]):
                continue
            following[robot], is_taken[cell] = cell, True
            if other < 0 or following[other] >= 0:
                break
            pusher[other], robot = robot, other
    return following
