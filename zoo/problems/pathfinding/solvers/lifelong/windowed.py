"""Windowed large neighbourhood search (LNS): plans a few steps ahead, and improves that plan.

The plan rolls on from step to step, so each part of it is worked on many times before it is used.
"""

import copy
import heapq
from collections.abc import Callable, Iterable
from typing import NamedTuple

import numpy as np

from zoo.core.kernels import allocating_kernel
from zoo.problems.pathfinding.solvers.lifelong.guidance import WAIT_COST, GoalTables
from zoo.problems.pathfinding.solvers.lifelong.pibt import Pibt

WINDOW = 12
"""The number of steps that a plan covers."""
_GROUP, _GROUPS_PER_ROUND = 8, 16
_FAILED = 1 << 30


class _Plan(NamedTuple):
    moves: np.ndarray
    costs: np.ndarray
    tables: np.ndarray
    rows: np.ndarray
    paths: np.ndarray
    """Each robot's cell now, and after each step of the window."""
    regrets: np.ndarray
    """How much dearer each robot's path is than its cheapest way."""
    owner: np.ndarray
    """The robot on each cell after each step, or -1."""
    seen: np.ndarray
    """The last search to have visited each step and cell, before and after reaching the goal."""
    searches: np.ndarray


class WindowedSearch:
    """Improves a plan for `rounds()` in each step, and returns the plan's first step.

    It starts from what is left of the last plan, or from a new one by PIBT if that is better.
    """

    def __init__(
        self,
        tables: GoalTables,
        robots: int,
        rng: np.random.Generator,
        rounds: Callable[[], Iterable[object]],
    ):
        self._now = self._ahead = Pibt(tables, robots, rng)
        self._rng, self._rounds = rng, rounds
        self._steps: list[np.ndarray] = []
        self._owner = np.full((WINDOW + 1, tables.guidance.grid.free.size), -1, np.int16)
        self._seen, self._searches = np.zeros((*self._owner.shape, 2), np.int32), np.zeros(1, int)

    def __call__(self, cells: np.ndarray, goals: np.ndarray) -> np.ndarray:
        fresh, ahead = [cells, self._now(cells, goals)], copy.copy(self._now)
        starts = [(self._plan(fresh, ahead, goals), ahead)]
        if self._steps:
            starts.append((self._plan(self._steps, self._ahead, goals), self._ahead))
        plan, self._ahead = min(starts, key=lambda start: start[0].regrets.sum())
        self._owner[np.arange(WINDOW + 1), plan.paths] = np.arange(len(cells))[:, None]
        for _ in self._rounds():
            _improve(plan, self._rng)
        self._owner[np.arange(WINDOW + 1), plan.paths] = -1
        self._steps = list(plan.paths.T[1:].copy())
        return self._steps[0]

    def _plan(self, steps: list[np.ndarray], pibt: Pibt, goals: np.ndarray) -> _Plan:
        """Fills the window after the given steps with those of PIBT."""
        while len(steps) <= WINDOW:
            steps.append(pibt(steps[-1], goals))
        rows, guidance = pibt.tables.rows(goals), pibt.tables.guidance
        world = guidance.grid.moves, guidance.costs, pibt.tables.values, rows
        scratch = self._owner, self._seen, self._searches
        plan = _Plan(*world, np.column_stack(steps), np.zeros(len(goals), int), *scratch)
        _add_up_regrets(plan)
        return plan


@allocating_kernel
def _add_up_regrets(plan: _Plan) -> None:
    for robot, path in enumerate(plan.paths):
        table = plan.tables[plan.rows[robot]]
        for time in range(len(path) - 1):
            if table[path[time]] == 0:
                break
            move = 0
            while plan.moves[path[time], move] != path[time + 1]:
                move += 1
            plan.regrets[robot] += plan.costs[path[time], move]
            plan.regrets[robot] += table[path[time + 1]] - table[path[time]]


@allocating_kernel
def _reserve(owner: np.ndarray, path: np.ndarray, robot: int) -> None:
    for time, cell in enumerate(path):
        owner[time, cell] = robot


@allocating_kernel
def _improve(plan: _Plan, rng: np.random.Generator) -> None:
    """Plans small groups of robots again, one by one, and keeps what is no worse."""
    paths, regrets, owner = plan.paths, plan.regrets, plan.owner
    found, costs = np.empty((_GROUP, WINDOW + 1), paths.dtype), np.empty(_GROUP, np.int64)
    for _ in range(_GROUPS_PER_ROUND):
        group = _choose_group(plan, rng, 1 + int(rng.random() * _GROUP))
        left, planned = 0, 0
        for robot in group:
            left += regrets[robot]
            _reserve(owner, paths[robot], -1)
        for robot in group:
            costs[planned] = _search(plan, robot, left, found[planned])
            if costs[planned] == _FAILED:
                break
            _reserve(owner, found[planned], robot)
            left, planned = left - costs[planned], planned + 1
        if planned == len(group):
            for place, robot in enumerate(group):
                paths[robot], regrets[robot] = found[place], costs[place]
            continue
        for place in range(planned):
            _reserve(owner, found[place], -1)
        for robot in group:
            _reserve(owner, paths[robot], robot)


@allocating_kernel
def _choose_group(plan: _Plan, rng: np.random.Generator, size: int) -> list[int]:
    """Picks a delayed robot, and then robots that are in its way or in each other's."""
    robots, window = len(plan.paths), plan.paths.shape[1] - 1
    one, other = int(rng.random() * robots), int(rng.random() * robots)
    group = [one if plan.regrets[one] > plan.regrets[other] else other]
    for _ in range(2 * size):
        robot, start = group[int(rng.random() * len(group))], int(rng.random() * window)
        table, cell = plan.tables[plan.rows[robot]], plan.paths[robot, start]
        for time in range(start + 1, window + 1):
            if len(group) == size:
                return group
            best, least = cell, np.inf
            for move in range(1, 5):
                there = plan.moves[cell, move]
                cost = plan.costs[cell, move] + table[there] + WAIT_COST * rng.random()
                if there != cell and cost < least:
                    best, least = there, cost
            cell = best
            met = np.int64(plan.owner[time, cell])
            met = met if met >= 0 else np.int64(plan.owner[time - 1, cell])
            if met >= 0 and met not in group:
                group.insert(int(rng.random() * (len(group) + 1)), int(met))
    return group


@allocating_kernel
def _search(plan: _Plan, robot: int, most: int, path: np.ndarray) -> int:
    """Finds the path of least regret around the others, by A*. Returns that regret, or `_FAILED`.

    The next goal is not known yet, so once the robot has reached this one, any move is free.
    """
    moves, owner, seen, table = plan.moves, plan.owner, plan.seen, plan.tables[plan.rows[robot]]
    window, start = len(path) - 1, plan.paths[robot, 0]
    plan.searches[0] += 1
    visited = [(start, -1)]
    # An entry holds the regret, the steps left, the cell, whether it has arrived, and its parent.
    frontier = [(0, window, start, int(table[start] == 0), 0)]
    while frontier:
        regret, left, cell, arrived, parent = heapq.heappop(frontier)
        time = window - left
        if seen[time, cell, arrived] == plan.searches[0]:
            continue
        seen[time, cell, arrived] = plan.searches[0]
        visited.append((cell, parent))
        if left == 0:
            node = len(visited) - 1
            for step in range(window, -1, -1):
                path[step], node = visited[node]
            return int(regret)
        for move in range(5):
            there = np.int64(moves[cell, move])
            if (move > 0 and there == cell) or owner[time + 1, there] >= 0:
                continue
            if owner[time, there] >= 0 and owner[time, there] == owner[time + 1, cell]:
                continue
            total = regret + (0 if arrived else plan.costs[cell, move] + table[there] - table[cell])
            if total <= most:
                has_arrived = arrived | int(table[there] == 0)
                heapq.heappush(frontier, (total, left - 1, there, has_arrived, len(visited) - 1))
    return _FAILED
