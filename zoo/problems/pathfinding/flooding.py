"""Distances to the goals, by compiled breadth-first search. `tensors.flood` is its graph twin."""

import numpy as np

from zoo.core.kernels import allocating_kernel
from zoo.problems.pathfinding.instances import GOAL_TOLL, UNREACHABLE


def distance_tables(moves: np.ndarray, goals: np.ndarray) -> np.ndarray:
    tables = np.empty((len(goals), len(moves), 2), np.int16)
    tolls = np.zeros((2, len(moves)), np.int16)
    tolls[1, goals] = GOAL_TOLL
    # Unsigned indices spare Numba its check for negative ones, which halves the time.
    _fill(tables, moves.view(np.uint32), goals.astype(np.uint32), tolls)
    return tables


@allocating_kernel
def _fill(tables: np.ndarray, moves: np.ndarray, goals: np.ndarray, tolls: np.ndarray) -> None:
    # Tolled cells wait in a queue of their own, so that both queues stay sorted by distance.
    plain, tolled = np.empty(len(moves), np.uint32), np.empty(len(moves), np.uint32)
    distance = np.empty(len(moves), np.int16)
    for robot, goal in enumerate(goals):
        for kind, toll in enumerate(tolls):
            distance[:] = UNREACHABLE
            distance[goal], plain[0] = 0, goal
            head, tail, tolled_head, tolled_tail = 0, 1, 0, 0
            while head < tail or tolled_head < tolled_tail:
                if tolled_head < tolled_tail and (
                    head == tail or distance[tolled[tolled_head]] < distance[plain[head]]
                ):
                    cell, tolled_head = tolled[tolled_head], tolled_head + 1
                else:
                    cell, head = plain[head], head + 1
                farther = distance[cell] + 1
                for move in range(1, 5):
                    neighbour = moves[cell, move]
                    if distance[neighbour] == UNREACHABLE and farther < UNREACHABLE - GOAL_TOLL:
                        distance[neighbour] = farther + toll[neighbour]
                        if toll[neighbour]:
                            tolled[tolled_tail], tolled_tail = neighbour, tolled_tail + 1
                        else:
                            plain[tail], tail = neighbour, tail + 1
            for place in range(len(moves)):
                tables[robot, place, kind] = distance[place]
