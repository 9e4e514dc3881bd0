"""Dynamic guidance, after Chen, Harabor, Li and Stuckey (AAAI 2024), to compare the static with."""

import numpy as np

from zoo.problems.pathfinding.instances import Stream
from zoo.problems.pathfinding.solvers.lifelong.guidance import (
    GoalTables,
    Guidance,
    Tolls,
    flood,
    price,
)
from zoo.problems.pathfinding.solvers.lifelong.runs import Planner


class DynamicTables(GoalTables):
    """A robot with a new goal is routed around the routes that all the others have planned."""

    def __init__(self, stream: Stream):
        super().__init__(Guidance.none(stream))
        robots = len(stream.starts)
        self.values = np.empty((robots, stream.free.size), np.int32)
        self._costs = np.empty((robots, *stream.moves.shape), np.uint8)
        self._goals, self._routes = np.full(robots, -1), [[] for _ in range(robots)]
        self._uses = np.zeros(stream.moves.shape)

    def driving(self, planner: Planner) -> Planner:
        """Wraps a planner that reads these tables, so that they follow its goals."""

        def step(cells: np.ndarray, goals: np.ndarray) -> np.ndarray:
            # The first routes are planned when few others are, so they get more turns.
            turns = 3 if (self._goals < 0).all() else 1
            for robot in np.tile(np.flatnonzero(goals != self._goals), turns):
                self._plan(robot, cells[robot], goals[robot])
            self._goals = goals
            return planner(cells, goals)

        return step

    def rows(self, goals: np.ndarray) -> np.ndarray:
        return np.arange(len(goals))

    def costs(self, cells: np.ndarray) -> np.ndarray:
        return self._costs[np.arange(len(cells)), cells]

    def _plan(self, robot: int, cell: int, goal: int) -> None:
        grid, route, table = self.guidance.grid, self._routes[robot], self.values[robot]
        self._uses.flat[route] -= 1
        flow = self._uses * sum(map(bool, self._routes)) / max(self._uses.sum(), 1)
        self._costs[robot] = costs = price(grid, flow, Tolls())
        flood(grid.moves, costs, goal, table)
        route.clear()
        while cell != goal:
            move = 1 + np.argmin(costs[cell, 1:] + table[grid.moves[cell, 1:]])
            route.append(5 * cell + move)
            cell = grid.moves[cell, move]
        self._uses.flat[route] += 1
