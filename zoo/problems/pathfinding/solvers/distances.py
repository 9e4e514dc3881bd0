"""Distances to the goals, by breadth-first search in Numba.

`learning/graph_flooding.py` computes the same tables in TensorFlow.
"""

from collections.abc import Iterable

import numpy as np

from zoo.core.kernels import allocating_kernel

UNREACHABLE = 32_767
GOAL_TOLL = 3
"""The extra steps charged for crossing another robot's goal, in the "tolled" distances."""

# A round takes a few milliseconds, so that time limits are met and Ctrl-C stays responsive.
_CELLS_PER_ROUND = 1_000_000


class Flood:
    """Fills the tables of `Scenario.distances`, a few robots in each round."""

    def __init__(self, free: np.ndarray, goals: np.ndarray):
        self.tables = np.empty((len(goals), free.size, 2), np.int16)
        self.done = 0
        """The number of robots whose tables are filled. Tables are filled in the robots' order."""
        # A wall around the map spares the search any check of its edges.
        self._walled = np.pad(free, 1).astype(np.uint8, order="C")
        rows, columns = np.divmod(goals, free.shape[1])
        self._goals = np.ravel_multi_index((rows + 1, columns + 1), self._walled.shape)

    def run(self, rounds: Iterable[object]) -> bool:
        """Fills tables until `rounds` ends, and returns whether all of them are filled.

        The first round does not count against `rounds`, so a small instance always finishes.
        """
        robots, cells, _ = self.tables.shape
        rounds = iter(rounds)
        while self.done < robots and (self.done == 0 or next(rounds, None) is not None):
            end = min(self.done + 1 + _CELLS_PER_ROUND // cells, robots)
            _fill(self.tables, self._walled, self._goals, self.done, end)
            self.done = end
        return self.done == robots


@allocating_kernel
def _fill(tables: np.ndarray, walled: np.ndarray, goals: np.ndarray, first: int, end: int) -> None:
    # Unsigned indices spare Numba its check for negative ones, which halves the time.
    one, down = np.uint64(1), np.uint64(walled.shape[1])
    queue = np.empty(walled.size + GOAL_TOLL * len(goals) + 1, np.uint32)
    distance = np.full(walled.size, UNREACHABLE, np.int16)
    for robot in range(first, end):
        for kind in range(2):
            unseen, delay = walled.flatten(), np.zeros(walled.size, np.uint8)
            for goal in goals:
                delay[goal] = kind * GOAL_TOLL
            queue[0], unseen[goals[robot]], delay[goals[robot]] = goals[robot], 0, 0
            distance[:] = UNREACHABLE
            head, tail, steps = np.uint64(0), one, 0
            while head < tail and steps < UNREACHABLE:
                wave, head = queue[head:tail], tail
                for cell in wave:
                    if delay[cell]:  # A tolled cell is requeued for a later wave.
                        delay[cell] -= 1
                        queue[tail], tail = cell, tail + one
                        continue
                    distance[cell] = steps
                    # Writing each neighbour and keeping only new ones avoids a costly branch.
                    for neighbour in (cell - down, cell - one, cell + one, cell + down):
                        queue[tail] = neighbour
                        tail += unseen[neighbour]
                        unseen[neighbour] = 0
                steps += 1
            table, place = tables[robot, :, kind], np.uint64(0)
            for row in distance.reshape(walled.shape)[1:-1]:
                for found in row[1:-1]:
                    table[place], place = found, place + one
