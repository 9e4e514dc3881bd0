"""Guidance: a cost for every move, which spreads traffic out and sorts it into one-way lanes.

It is a static traffic assignment, with the congestion and contraflow costs of Chen, Harabor, Li and
Stuckey (AAAI 2024). Robots follow the cheapest way to their goals instead of the shortest.
"""

import dataclasses
import functools
from collections import OrderedDict
from typing import NamedTuple

import numpy as np

from zoo.core.kernels import allocating_kernel, inlined_kernel
from zoo.problems.pathfinding.fleet import pockets
from zoo.problems.pathfinding.instances import OPPOSITE, Grid

STEP_COST, TURN_COST, WAIT_COST = 8, 6, 16
"""What a move costs where there is no traffic, and what a quarter turn and a wait cost anywhere."""
NO_WAY = -1
"""The cost-to-go of a cell that is blocked, or from which the goal cannot be reached."""
NO_GOAL = -1
"""The goal of an idle robot. Its cost-to-go is 0 on every free cell."""

_ROUNDS, _GOALS_PER_ROUND, _LEAST_UPDATE = 64, 8, 0.1
_CHEAPEST, _DEAREST = 3, 255
_SPARE_TABLE_BYTES = 64 << 20
_FORWARD = 2
"""Actions 1 and 3 of a robot that turns are the turns by so many quarters."""


class Tolls(NamedTuple):
    """What traffic adds to the cost of a move, in steps for each robot that passes in a step."""

    congestion: float = 2.4
    """For the robots that enter the same cell."""
    contraflow: float = 15.0
    """For the robots that come the other way."""
    crossing: float = 0.0
    """For those that enter the same cell and leave it sideways."""
    narrows: float = 0.0
    """For the congestion times the walls beside the cell."""
    overload: float = 0.0
    """For the square of the congestion."""
    any_contraflow: float = 0.0
    """For the square root of the contraflow."""
    base: float = 1.0
    """The cost of a move without traffic."""


@dataclasses.dataclass(frozen=True, eq=False)
class Guidance:
    grid: Grid
    costs: np.ndarray
    """The cost of each of the five moves from each cell; uint8 `[cells, 5]`."""
    turning: bool = False

    @property
    def heading_count(self) -> int:
        return 4 if self.turning else 1

    @functools.cached_property
    def free_cells(self) -> int:
        return int(self.grid.free.sum())

    @functools.cached_property
    def depths(self) -> np.ndarray:
        return pockets.depths(self.grid.moves)

    @classmethod
    def none(cls, grid: Grid, turning: bool = False) -> "Guidance":
        """Makes all moves cost the same, so that robots take shortest paths."""
        return cls(grid, price(grid, np.zeros(grid.moves.shape), Tolls()), turning)

    @classmethod
    def for_traffic(
        cls,
        grid: Grid,
        tasks: np.ndarray,
        robots: int,
        turning: bool = False,
        tolls: Tolls | None = None,
    ) -> "Guidance":
        """Routes trips between random tasks, each round of them around the flow of earlier ones."""
        tolls, rng = tolls or Tolls(), np.random.default_rng(0)
        demand = np.bincount(tasks, minlength=grid.free.size).astype(float)
        goals = rng.choice(len(demand), (_ROUNDS, _GOALS_PER_ROUND), p=demand / demand.sum())
        flow, against_pattern = np.zeros(grid.moves.shape), _against_criss_cross(grid)
        for done, some_goals in enumerate(goals):
            # Lanes that start in a regular pattern join up better than those that chance begins.
            nudge = max(1 - 2 * done / _ROUNDS, 0) * against_pattern
            costs = price(grid, flow, tolls, nudge)
            trips = _route(grid.moves, costs, demand, some_goals, 4 if turning else 1)
            update_rate = max(1 / (done + 2), _LEAST_UPDATE)
            flow += (robots * trips / max(trips.sum(), 1) - flow) * update_rate
        return cls(grid, price(grid, flow, tolls), turning)


def price(grid: Grid, flow: np.ndarray, tolls: Tolls, extra: np.ndarray | float = 0) -> np.ndarray:
    """Returns the costs of moves, given how many robots make each in a step, `[cells, 5]`."""
    load, oncoming = flow.sum(axis=1)[grid.moves], flow[grid.moves, OPPOSITE]
    steps = tolls.base + tolls.congestion * load + tolls.contraflow * oncoming + extra
    steps += tolls.crossing * (load - oncoming - flow[grid.moves, np.arange(5)])
    steps += (tolls.narrows * grid.walls[grid.moves] + tolls.overload * load) * load
    steps += tolls.any_contraflow * np.sqrt(oncoming)
    costs: np.ndarray = np.clip(STEP_COST * steps + 0.5, _CHEAPEST, _DEAREST).astype(np.uint8)
    costs[:, 0] = WAIT_COST
    return costs


def _against_criss_cross(grid: Grid) -> np.ndarray:
    """Marks the moves that go against one-way lanes which alternate by row and by column."""
    x, y = grid.points(np.arange(grid.free.size)).T % 2
    return np.column_stack([0 * x, y, x, 1 - y, 1 - x])


class GoalTables:
    """The cost-to-go of each cell and heading for the goals in use, and for some recent ones."""

    def __init__(self, guidance: Guidance):
        self.guidance = guidance
        self.values = np.empty((0, guidance.grid.free.size, guidance.heading_count), np.int32)
        """The tables, one in each row. Robots with the same goal share one."""
        self.outdated: set[int] = set()
        """The goals whose tables were worked out before the last `change`."""
        self._row_of: OrderedDict[int, int] = OrderedDict()

    def change(self, guidance: Guidance) -> None:
        """Replaces the guidance. It is left to the caller when to `refresh` each table."""
        self.guidance, self.outdated = guidance, set(self._row_of)

    def rows(self, goals: np.ndarray) -> np.ndarray:
        """Returns the row for each goal. A new goal takes over the row that was unused longest."""
        listed = goals.tolist()
        if new := set(listed) - self._row_of.keys():
            known = self._row_of.keys() & listed
            self._reserve(len(known) + len(new))
            for goal in known:
                self._row_of.move_to_end(goal)
            for goal in new:
                is_full = len(self._row_of) == len(self.values)
                row = self._row_of.popitem(last=False)[1] if is_full else len(self._row_of)
                self._row_of[goal] = row
                self.refresh(goal)
        return np.array([self._row_of[goal] for goal in listed], np.int32)

    def refresh(self, goal: int) -> None:
        """Works out one goal's table from the current guidance."""
        grid, table = self.guidance.grid, self.values[self._row_of[goal]]
        self.outdated.discard(goal)
        if goal == NO_GOAL:
            table[:] = np.where(grid.free.reshape(-1, 1), 0, NO_WAY)
        else:
            flood(grid.moves, self.guidance.costs, goal, table)

    def _reserve(self, rows: int) -> None:
        if rows > len(self.values):
            # A fleet that grows robot by robot should not copy all tables each time.
            cells, headings = self.values.shape[1:]
            spare = min(_SPARE_TABLE_BYTES // (4 * cells * headings), cells + 1)
            larger = np.empty((max(rows + rows // 8, spare), cells, headings), np.int32)
            larger[: len(self._row_of)] = self.values[: len(self._row_of)]
            self.values = larger


@allocating_kernel
def flood(moves: np.ndarray, costs: np.ndarray, goal: int, table: np.ndarray) -> np.ndarray:
    """Fills `table[C, H]` by Dijkstra's search with buckets.

    Returns the poses in order of their cost. A pose is a cell times H, plus a heading.
    """
    turning, to_go = table.shape[1] > 1, table.ravel()
    order, reached = np.empty(table.size, np.int32), 0
    # Each bucket is a linked list of entries, and each entry holds a pose and the next entry.
    heads, entries = np.full(_DEAREST + 1, -1, np.int32), np.empty((4 * table.size, 2), np.int32)
    table[:], table[goal] = NO_WAY, 0
    cost, added, taken = 0, table.shape[1], 0
    for entry in range(added):
        entries[entry, 0], entries[entry, 1], heads[0] = goal * added + entry, heads[0], entry
    while taken < added:
        entry, heads[cost & _DEAREST] = heads[cost & _DEAREST], -1
        while entry >= 0:
            pose, entry, taken = entries[entry, 0], entries[entry, 1], taken + 1
            if to_go[pose] != cost:
                continue
            order[reached], reached = pose, reached + 1
            for action in range(1, 4 if turning else 5):
                source, price = _step_into(moves, costs, pose, action, turning)
                if to_go[source] == NO_WAY or cost + price < to_go[source]:
                    to_go[source], bucket = cost + price, (cost + price) & _DEAREST
                    entries[added, 0], entries[added, 1] = source, heads[bucket]
                    heads[bucket], added = added, added + 1
        cost += 1
    return order[:reached]


@inlined_kernel
def _step_into(
    moves: np.ndarray, costs: np.ndarray, pose: int, action: int, turning: bool
) -> tuple[int, int]:
    """Returns one of the poses that lead to `pose`, and the cost of that step."""
    if not turning:
        return moves[pose, action], costs[moves[pose, action], OPPOSITE[action]]
    cell, heading = pose >> 2, pose & 3
    if action == _FORWARD:
        source = moves[cell, OPPOSITE[heading + 1]]
        return 4 * source + heading, costs[source, heading + 1]
    return 4 * cell + ((heading + action) & 3), TURN_COST


@allocating_kernel
def _route(
    moves: np.ndarray, costs: np.ndarray, demand: np.ndarray, goals: np.ndarray, headings: int
) -> np.ndarray:
    """Sends each cell's demand to each goal the cheapest way, and counts the use of each move."""
    trips, table = np.zeros(moves.shape), np.empty((len(moves), headings), np.int32)
    for goal in goals:
        passing = np.repeat(demand, headings).reshape(table.shape)
        for pose in flood(moves, costs, goal, table)[: headings - 1 : -1]:
            cell, heading = divmod(pose, headings)
            for move in range(1, 5):
                faced, there = (move - 1) % headings, moves[cell, move]
                turns = min((faced - heading) % 4, (heading - faced) % 4)
                cost = turns * TURN_COST + costs[cell, move] + table[there, faced]
                if cost == table[cell, heading]:
                    trips[cell, move] += passing[cell, heading]
                    passing[there, faced] += passing[cell, heading]
                    break
    return trips
