"""Guidance: a cost for every move, which spreads traffic out and sorts it into one-way lanes.

It is a static traffic assignment, with the congestion and contraflow costs of Chen, Harabor, Li and
Stuckey (AAAI 2024). Robots follow the cheapest way to their goals instead of the shortest.
"""

import dataclasses
from typing import NamedTuple

import numpy as np

from zoo.core.kernels import allocating_kernel
from zoo.problems.pathfinding.instances import OPPOSITE, Grid, Stream

STEP_COST, WAIT_COST = 8, 16
"""What a move costs where there is no traffic, and what a wait costs anywhere."""
NO_WAY = -1
"""The cost-to-go of a cell that is blocked, or from which the goal cannot be reached."""
NO_GOAL = -1
"""The goal of an idle robot. Its cost-to-go is 0 on every free cell."""

_ROUNDS, _GOALS_PER_ROUND, _LEAST_UPDATE, _DEAREST = 64, 8, 0.1, 255


class Tolls(NamedTuple):
    """What traffic adds to the cost of a move, in steps for each robot that passes in a step."""

    congestion: float = 2.0
    """For the robots that enter the same cell."""
    contraflow: float = 20.0
    """For the robots that come the other way."""


@dataclasses.dataclass(frozen=True, eq=False)
class Guidance:
    grid: Grid
    costs: np.ndarray
    """The cost of each of the five moves from each cell; uint8 `[cells, 5]`."""

    @classmethod
    def none(cls, grid: Grid) -> "Guidance":
        """Makes all moves cost the same, so that robots take shortest paths."""
        return cls(grid, price(grid, np.zeros(grid.moves.shape), Tolls()))

    @classmethod
    def of(cls, stream: Stream) -> "Guidance":
        """Uses how often each cell is a goal, but not when, nor for which robot."""
        return cls.for_traffic(stream, stream.tasks, len(stream.starts))

    @classmethod
    def for_traffic(
        cls, grid: Grid, tasks: np.ndarray, robots: int, tolls: Tolls | None = None
    ) -> "Guidance":
        """Routes trips between random tasks, each round of them around the flow of earlier ones."""
        tolls, rng = tolls or Tolls(), np.random.default_rng(0)
        demand = np.bincount(tasks, minlength=grid.free.size).astype(float)
        goals = rng.choice(len(demand), (_ROUNDS, _GOALS_PER_ROUND), p=demand / demand.sum())
        flow, against_pattern = np.zeros(grid.moves.shape), _against_criss_cross(grid)
        for done, some_goals in enumerate(goals):
            # Lanes that start in a regular pattern join up better than those that chance begins.
            nudge = max(1 - 2 * done / _ROUNDS, 0) * against_pattern
            trips = _route(grid.moves, price(grid, flow, tolls, nudge), demand, some_goals)
            update_rate = max(1 / (done + 2), _LEAST_UPDATE)
            flow += (robots * trips / max(trips.sum(), 1) - flow) * update_rate
        return cls(grid, price(grid, flow, tolls))


def price(grid: Grid, flow: np.ndarray, tolls: Tolls, extra: np.ndarray | float = 0) -> np.ndarray:
    """Returns the costs of moves, given how many robots make each in a step, `[cells, 5]`."""
    load = flow.sum(axis=1)[grid.moves]
    steps = 1 + tolls.congestion * load + tolls.contraflow * flow[grid.moves, OPPOSITE] + extra
    costs: np.ndarray = np.minimum(STEP_COST * steps + 0.5, _DEAREST).astype(np.uint8)
    costs[:, 0] = WAIT_COST
    return costs


def _against_criss_cross(grid: Grid) -> np.ndarray:
    """Marks the moves that go against one-way lanes which alternate by row and by column."""
    x, y = grid.points(np.arange(grid.free.size)).T % 2
    return np.column_stack([0 * x, y, x, 1 - y, 1 - x])


class GoalTables:
    """Each cell's cost-to-go for the goals in use. Robots with the same goal share one table."""

    def __init__(self, guidance: Guidance):
        self.guidance = guidance
        self.values = np.empty((0, guidance.grid.free.size), np.int32)
        """The tables, one in each row."""
        self.outdated: set[int] = set()
        """The goals whose tables were worked out before the last `change`."""
        self._row_of: dict[int, int] = {}

    def change(self, guidance: Guidance) -> None:
        """Replaces the guidance. It is left to the caller when to `refresh` each table."""
        self.guidance, self.outdated = guidance, set(self._row_of)

    def rows(self, goals: np.ndarray) -> np.ndarray:
        """Returns the row for each goal. A new goal takes over a row that none of these needs."""
        listed = goals.tolist()
        if new := set(listed) - self._row_of.keys():
            unused = self._row_of.keys() - listed
            self._reserve(len(self._row_of) + len(new) - len(unused))
            for goal in new:
                is_full = len(self._row_of) == len(self.values)
                self._row_of[goal] = (
                    self._row_of.pop(unused.pop()) if is_full else len(self._row_of)
                )
                self.refresh(goal)
        return np.array([self._row_of[goal] for goal in listed], np.int32)

    def costs(self, cells: np.ndarray) -> np.ndarray:
        """Returns the costs of the moves of robots on these cells."""
        return self.guidance.costs[cells]

    def refresh(self, goal: int) -> None:
        """Works out one goal's table from the current guidance."""
        grid, table = self.guidance.grid, self.values[self._row_of[goal]]
        self.outdated.discard(goal)
        if goal == NO_GOAL:
            table[:] = np.where(grid.free.ravel(), 0, NO_WAY)
        else:
            flood(grid.moves, self.guidance.costs, goal, table)

    def _reserve(self, rows: int) -> None:
        if rows > len(self.values):
            # A fleet that grows robot by robot should not copy all tables each time.
            larger = np.empty((rows + rows // 8, self.values.shape[1]), np.int32)
            larger[: len(self._row_of)] = self.values[: len(self._row_of)]
            self.values = larger


@allocating_kernel
def flood(moves: np.ndarray, costs: np.ndarray, goal: int, table: np.ndarray) -> np.ndarray:
    """Fills `table` by Dijkstra's search with buckets. Returns the cells in order of their cost."""
    order, reached = np.empty(len(moves), np.int32), 0
    # Each bucket is a linked list of entries, and each entry holds a cell and the next entry.
    heads, entries = np.full(_DEAREST + 1, -1, np.int32), np.empty((4 * len(moves), 2), np.int32)
    table[:] = NO_WAY
    table[goal], heads[0], entries[0, 0], entries[0, 1] = 0, 0, goal, -1
    cost, added, taken = 0, 1, 0
    while taken < added:
        entry, heads[cost & _DEAREST] = heads[cost & _DEAREST], -1
        while entry >= 0:
            cell, entry, taken = entries[entry, 0], entries[entry, 1], taken + 1
            if table[cell] != cost:
                continue
            order[reached], reached = cell, reached + 1
            for move in range(1, 5):
                source = moves[cell, move]
                offer = cost + costs[source, OPPOSITE[move]]
                if table[source] == NO_WAY or offer < table[source]:
                    table[source], bucket = offer, offer & _DEAREST
                    entries[added, 0], entries[added, 1] = source, heads[bucket]
                    heads[bucket], added = added, added + 1
        cost += 1
    return order[:reached]


@allocating_kernel
def _route(
    moves: np.ndarray, costs: np.ndarray, demand: np.ndarray, goals: np.ndarray
) -> np.ndarray:
    """Sends each cell's demand to each goal the cheapest way, and counts the use of each move."""
    trips, table = np.zeros(moves.shape), np.empty(len(moves), np.int32)
    for goal in goals:
        passing = demand.copy()
        for cell in flood(moves, costs, goal, table)[:0:-1]:
            move = 1
            while costs[cell, move] + table[moves[cell, move]] != table[cell]:
                move += 1
            trips[cell, move] += passing[cell]
            passing[moves[cell, move]] += passing[cell]
    return trips
