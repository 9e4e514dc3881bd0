"""Plans robots one at a time: all of them (prioritized planning), or a few again (LNS).

The large neighbourhood search (LNS) follows MAPF-LNS (Li et al., 2021).
"""

from collections.abc import Iterable

import numpy as np

from zoo.core.kernels import kernel
from zoo.problems.pathfinding.instances import MAX_STEPS, Scenario
from zoo.problems.pathfinding.solution import OUT_OF_TIME, Plan, arrivals
from zoo.problems.pathfinding.solvers import pibt, reservations
from zoo.problems.pathfinding.solvers.pibt import NONE, World
from zoo.problems.pathfinding.solvers.reservations import FOR_EVER, Book, enter, find_path, strike

# A round takes a few milliseconds, so that time limits can be met.
_SEARCHES_PER_ROUND, _POSITIONS_PER_ROUND = 16, 1_000_000
_LARGEST_GROUP = 8


def run_prioritized(scenario: Scenario, rounds: Iterable[object], seed: int) -> Plan:
    """Plans the robots in order of distance to their goals, nearest first.

    If a robot finds no path, it moves to the front of the order and planning restarts.
    """
    world, order, done = World.of(scenario), np.argsort(scenario.shortest, kind="stable"), 0
    book = _book(scenario, world, 0)
    if book is None:
        return Plan(world.starts[:, None], OUT_OF_TIME)
    pibt.seed(seed)
    for _ in rounds:
        batch = order[done : done + _round_size(book)]
        planned = _plan_in_order(world, book, batch)
        done += planned
        if done == len(order):
            return Plan(book.joint_paths())
        if planned < len(batch):
            for robot in order[:done]:
                strike(book, robot)
            order[: done + 1], done = np.roll(order[: done + 1], 1), 0
    return Plan(world.starts[:, None], OUT_OF_TIME)


def polish(
    scenario: Scenario,
    plan: Plan,
    rounds: Iterable[object],
    seed: int,
    rested: np.ndarray | None = None,
) -> Plan:
    """Lowers the sum of costs of a solved plan, by large neighbourhood search.

    For a plan that starts in the middle of an episode, `rested` gives the steps that each robot has
    already spent at its goal. They are added to its cost if it leaves.
    """
    world, robots = World.of(scenario), len(plan.paths)
    book = _book(scenario, world, plan.paths.shape[1])
    if book is None:
        return plan
    book.paths[:, : plan.paths.shape[1]], book.arrivals[:] = plan.paths, arrivals(scenario, plan)
    for robot in range(robots):
        enter(book, robot)
    forfeits = np.zeros(robots, np.int64) if rested is None else rested.astype(np.int64)
    saved = np.zeros((_LARGEST_GROUP, book.paths.shape[1]), np.int32)
    members, shortest = np.zeros((2, _LARGEST_GROUP), np.int64), scenario.shortest
    pibt.seed(seed)
    for _ in rounds:
        if not _improve(world, book, shortest, forfeits, members, saved, _round_size(book)):
            break
    return Plan(book.joint_paths())


def _round_size(book: Book) -> int:
    """Returns how many robots or groups to plan per round. Larger tables get fewer."""
    return min(_SEARCHES_PER_ROUND, 1 + _POSITIONS_PER_ROUND // book.paths.size)


def _book(scenario: Scenario, world: World, least_horizon: int) -> Book | None:
    """Returns an empty reservation table, or None if the plan is too large for one."""
    robots = len(world.starts)
    horizon = max(least_horizon, 2 * int(scenario.shortest.max()) + 100 + robots // 4)
    fits = robots * horizon <= reservations.MOST_VISITS and horizon < 3 * MAX_STEPS
    return Book.empty(world, horizon) if fits else None


@kernel
def _plan_in_order(world: World, book: Book, robots: np.ndarray) -> int:
    for done in range(len(robots)):
        if not find_path(world, book, robots[done], FOR_EVER):
            return done
        enter(book, robots[done])
    return len(robots)


@kernel
def _improve(
    world: World,
    book: Book,
    shortest: np.ndarray,
    forfeits: np.ndarray,
    members: np.ndarray,
    saved: np.ndarray,
    groups: int,
) -> bool:
    """Replans `groups` groups of robots. Returns False once no robot is delayed."""
    group, old_arrivals = members[0], members[1]
    for _ in range(groups):
        size = _pick_group(world, book, shortest, group)
        if size == 0:
            return False
        spare, done = 0, 0
        for member in range(size):
            robot = group[member]
            old_arrivals[member] = book.arrivals[robot]
            _copy(book.paths[robot], saved[member], book.arrivals[robot] + 1)
            spare += _delay(book, shortest, forfeits, robot)
            strike(book, robot)
        while done < size:
            robot = group[done]
            if not find_path(world, book, robot, shortest[robot] + spare - forfeits[robot]):
                break
            enter(book, robot)
            spare, done = spare - _delay(book, shortest, forfeits, robot), done + 1
        if done < size:
            for member in range(done):
                strike(book, group[member])
            for member in range(size):
                book.arrivals[group[member]] = old_arrivals[member]
                _copy(saved[member], book.paths[group[member]], old_arrivals[member] + 1)
                enter(book, group[member])
    return True


@kernel
def _pick_group(world: World, book: Book, shortest: np.ndarray, group: np.ndarray) -> int:
    """Fills `group` with a delayed robot, its blockers and theirs, and returns the group's size."""
    total = 0
    for robot in range(len(shortest)):
        total += book.arrivals[robot] - shortest[robot]
    if total == 0:
        return 0
    late, ticket = -1, np.random.randint(total)
    while ticket >= 0:
        late += 1
        ticket -= book.arrivals[late] - shortest[late]
    group[0], size, wanted = late, 1, 2 << np.random.randint(3)
    for attempt in range(2 * wanted):
        walker = late if attempt < wanted // 2 else group[np.random.randint(size)]
        other = _in_the_way(world, book, walker)
        other = np.random.randint(len(shortest)) if other == NONE else other
        for member in range(size):
            other = NONE if group[member] == other else other
        if other != NONE and size < wanted:
            group[size], size = other, size + 1
    for member in range(np.random.randint(2), size):  # Half the time, the late robot stays first.
        swapped = member + np.random.randint(size - member)
        group[member], group[swapped] = group[swapped], group[member]
    return size


@kernel
def _in_the_way(world: World, book: Book, robot: int) -> int:
    """Picks a robot that blocks a random shortest path or later crosses the goal, or NONE."""
    distance, horizon = world.distances[robot, :, 0], book.paths.shape[1]
    cell, found, seen = world.starts[robot], NONE, 0
    for time in range(distance[cell] + 1):
        visit = book.later[book.paths.size + cell]
        while visit != NONE and (visit % horizon <= time + 1 or distance[cell] == 0):
            if book.until[visit] >= time - 1 and visit // horizon != robot:
                seen += 1
                found = visit // horizon if np.random.randint(seen) == 0 else found
            visit = book.later[visit]
        first = np.random.randint(4)
        for turn in range(4):
            neighbour = world.moves[cell, 1 + (first + turn) % 4]
            if distance[neighbour] < distance[cell]:
                cell = neighbour
                break
    return found


@kernel
def _delay(book: Book, shortest: np.ndarray, forfeits: np.ndarray, robot: int) -> int:
    arrival = book.arrivals[robot]
    return arrival - shortest[robot] + forfeits[robot] * (arrival > 0)


@kernel
def _copy(source: np.ndarray, target: np.ndarray, count: int) -> None:
    for index in range(count):
        target[index] = source[index]
