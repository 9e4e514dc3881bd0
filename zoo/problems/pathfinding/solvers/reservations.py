"""The reservation table, and safe-interval path planning (SIPP; Phillips and Likhachev, 2011).

A visit is one robot's stay in one cell, and its id is `robot * horizon + time of arrival`. Each
cell has a linked list of its visits in time order, starting with a dummy head that ends before time
0. The safe interval that follows a visit or a head shares its id.
"""

from typing import NamedTuple

import numpy as np

from zoo.core.kernels import kernel
from zoo.problems.pathfinding.solvers.pibt import NONE, World

FOR_EVER = 1 << 29
_NUMBER_BITS = 28
MOST_VISITS = 1 << (_NUMBER_BITS - 1)


class Book(NamedTuple):
    paths: np.ndarray
    """Each robot's cell at each step, valid up to its arrival; `[A, horizon]`."""
    arrivals: np.ndarray
    until: np.ndarray
    """The last step of each visit. This and the next four arrays are indexed by visit id."""
    later: np.ndarray
    reached_at: np.ndarray
    reached_from: np.ndarray
    reached_in: np.ndarray
    """The number of the search that last wrote `reached_at` and `reached_from`."""
    heap: np.ndarray
    searches: np.ndarray

    @classmethod
    def empty(cls, world: World, horizon: int) -> "Book":
        robots, cells = len(world.starts), len(world.moves)
        by_visit = np.zeros((5, robots * horizon + cells), np.int32)
        by_visit[:2, -cells:] = NONE
        paths, arrivals = np.zeros((robots, horizon), np.int32), np.zeros(robots, np.int64)
        heap, searches = np.zeros(1 << 20, np.int64), np.zeros(1, np.int64)
        return cls._make([paths, arrivals, *by_visit, heap, searches])

    def joint_paths(self) -> np.ndarray:
        """Returns all paths, with robots waiting at their goals; `[A, makespan + 1]`."""
        times = np.minimum(np.arange(self.arrivals.max() + 1), self.arrivals[:, None])
        return np.take_along_axis(self.paths, times, axis=1)


@kernel
def enter(book: Book, robot: int) -> None:
    """Reserves the robot's path, by adding its visits to the cells' lists."""
    path, horizon, visit = book.paths[robot], book.paths.shape[1], 0
    for time in range(book.arrivals[robot] + 1):
        if time == 0 or path[time] != path[time - 1]:
            visit, before = robot * horizon + time, _before(book, path[time], time)
            book.later[visit], book.later[before] = book.later[before], visit
        book.until[visit] = time
    book.until[visit] = FOR_EVER


@kernel
def strike(book: Book, robot: int) -> None:
    """Undoes `enter`."""
    path = book.paths[robot]
    for time in range(book.arrivals[robot] + 1):
        if time == 0 or path[time] != path[time - 1]:
            before = _before(book, path[time], time)
            book.later[before] = book.later[book.later[before]]


@kernel
def find_path(world: World, book: Book, robot: int, latest: int) -> bool:
    """Writes the robot's fastest path around all reservations; False if none ends by `latest`."""
    goal, horizon, distances = world.goals[robot], book.paths.shape[1], world.distances[robot]
    last_at_goal, latest = _before(book, goal, FOR_EVER), min(latest, horizon - 1)
    earliest = book.until[last_at_goal] + 1
    book.searches[0] += 1
    interval, waiting = book.paths.size + world.starts[robot], 0
    book.reached_at[interval], book.reached_in[interval] = 0, book.searches[0]
    book.reached_from[interval] = NONE
    while interval != last_at_goal:
        cell, soonest = _cell(book, interval), book.reached_at[interval] + 1
        must_leave = _end(book, interval) + 1
        for move in range(1, 5):
            target = world.moves[cell, move]
            other = book.paths.size + target if target != cell else NONE
            while other != NONE and book.until[other] < must_leave:
                time = max(soonest, book.until[other] + 1)
                finish = max(time + distances[target, 0], earliest)
                if finish > latest or waiting == len(book.heap):
                    break
                is_swap = time == must_leave and time == book.until[other] + 1
                is_swap = is_swap and book.paths[other // horizon, time] == cell
                is_known = book.reached_in[other] == book.searches[0]
                is_sooner = not is_known or time < book.reached_at[other]
                if is_sooner and time <= _end(book, other) and not is_swap:
                    book.reached_at[other], book.reached_from[other] = time, interval
                    book.reached_in[other] = book.searches[0]
                    # Among equally fast paths, prefer those that avoid other robots' goals.
                    key = (finish << 15 | distances[target, 1]) << 4 | np.random.randint(16)
                    waiting = _push(book.heap, waiting, key << _NUMBER_BITS | other)
                other = book.later[other]
        if waiting == 0:
            return False
        interval = book.heap[0] & ((1 << _NUMBER_BITS) - 1)
        waiting = _pop(book.heap, waiting)
    time = book.arrivals[robot] = book.reached_at[interval]
    while interval != NONE:
        while time >= book.reached_at[interval]:
            book.paths[robot, time], time = _cell(book, interval), time - 1
        interval = book.reached_from[interval]
    return True


@kernel
def _before(book: Book, cell: int, time: int) -> int:
    """Returns the cell's last visit that begins before `time`, or the head of its list."""
    visit = book.paths.size + cell
    while book.later[visit] != NONE and book.later[visit] % book.paths.shape[1] < time:
        visit = book.later[visit]
    return visit


@kernel
def _end(book: Book, interval: int) -> int:
    following = book.later[interval]
    return FOR_EVER - 1 if following == NONE else following % book.paths.shape[1] - 1


@kernel
def _cell(book: Book, visit: int) -> int:
    robot, time = divmod(visit, book.paths.shape[1])
    return visit - book.paths.size if visit >= book.paths.size else book.paths[robot, time]


@kernel
def _push(heap: np.ndarray, size: int, key: int) -> int:
    """Pushes a key and returns the new size. `heapq` needs lists, which kernels can't allocate."""
    place = size
    while place > 0 and heap[(place - 1) // 2] > key:
        heap[place], place = heap[(place - 1) // 2], (place - 1) // 2
    heap[place] = key
    return size + 1


@kernel
def _pop(heap: np.ndarray, size: int) -> int:
    size, key, place = size - 1, heap[size - 1], 0
    while 2 * place + 1 < size:
        child = 2 * place + 1
        child += child + 1 < size and heap[child + 1] < heap[child]
        if heap[child] >= key:
            break
        heap[place], place = heap[child], child
    heap[place] = key
    return size
