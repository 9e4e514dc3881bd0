"""Numba kernels for the dataflow rules, where a plan is an order as well as a side for each task.

Side 0 is the device and side 1 is the server. Row k + 1 of `Work.rows` holds the clocks after the
task at position k.
"""

from typing import NamedTuple

import numpy as np

from zoo.core.kernels import kernel
from zoo.problems.offloading.instances import DOWNLOAD, UPLOAD
from zoo.problems.offloading.solvers.kernels import TOLERANCE

# The first four columns are indexed by side: each machine, and then the link that leads to it.
MACHINE, LINK, LATEST, TOLL, BUSY, USED_DOWNLINK = 0, 2, 4, 5, 6, 7
COLUMNS = 8
DICE = 5
"""The number of uniform random numbers that describe one move."""
# Many plans tie on latency. Among them, annealing prefers those that leave more slack.
_BUSY_WEIGHT = 0.05


class Tables(NamedTuple):
    """One instance as arrays. Edges are sorted by parent."""

    seconds: np.ndarray
    tolls: np.ndarray
    allowed: np.ndarray
    parent_starts: np.ndarray
    parents: np.ndarray
    """Each task's parents, from `parent_starts[task]` on."""
    child_starts: np.ndarray
    edges: np.ndarray
    edge_seconds: np.ndarray
    is_shared: np.ndarray
    link_tolls: np.ndarray
    delay: float
    latency_weight: float
    tail: np.ndarray
    """A lower bound on the time from a task's end to the end of all, by its side; `[N, 2]`."""
    shares: np.ndarray
    """Weights of the device's, the server's and the uplink's load in each bound; `[K, 3]`."""
    least_load: np.ndarray
    """The least that each task adds to each load bound; `[N, K]`."""


class Work(NamedTuple):
    """A schedule in the making."""

    rows: np.ndarray
    order: np.ndarray
    sides: np.ndarray
    """By task, not by position."""
    finish: np.ndarray
    crossed_at: np.ndarray
    """The position at which each task's shared output crossed, or -1."""
    inbox: np.ndarray
    """Each task's incoming edges in the order that their parents were placed."""
    received: np.ndarray
    """How many of each task's parents have been placed."""
    marks: np.ndarray
    queue: np.ndarray


@kernel
def fill_tails(tables: Tables, order: np.ndarray) -> None:
    """Fills the zeroed `tables.tail` with PEFT's optimistic costs, which assume no queues."""
    for position in range(len(order) - 1, -1, -1):
        task = order[position]
        for edge in range(tables.child_starts[task], tables.child_starts[task + 1]):
            child = tables.edges[edge, 1]
            for side in range(2):
                least = np.inf
                for other in range(2):
                    if tables.allowed[child, other]:
                        way = tables.edge_seconds[edge, other] + tables.delay
                        after = tables.seconds[child, 2 * other] + tables.tail[child, other]
                        least = min(least, after + way * (other != side))
                tables.tail[task, side] = max(tables.tail[task, side], least)
        if tables.child_starts[task] == tables.child_starts[task + 1]:
            tables.tail[task, 1] = tables.seconds[task, DOWNLOAD] + tables.delay


@kernel
def place(tables: Tables, work: Work, position: int, task: int, side: int) -> None:
    """Places a task whose parents are all placed, and fills row `position + 1`."""
    rows, after = work.rows, position + 1
    for column in range(COLUMNS):
        rows[after, column] = rows[position, column]
    # Nothing reaches the server in less than half a round trip.
    start = max(rows[after, MACHINE + side], side * tables.delay)
    link, sending = rows[after, LINK + side], 0.0
    if side == 1 and tables.seconds[task, UPLOAD] > 0:
        link += tables.seconds[task, UPLOAD]
        start = max(start, link + tables.delay)
    for slot in range(tables.parent_starts[task], tables.parent_starts[task + 1]):
        edge = work.inbox[slot]
        parent = tables.edges[edge, 0]
        if work.sides[parent] == side:
            continue
        if tables.is_shared[edge]:
            if work.crossed_at[parent] >= 0:
                continue
            work.crossed_at[parent] = position
        sent = work.finish[parent]
        if tables.edge_seconds[edge, side] > 0:
            sent = link = max(link, sent) + tables.edge_seconds[edge, side]
            sending += tables.edge_seconds[edge, side]
        start = max(start, sent + tables.delay)

    end = start + tables.seconds[task, 2 * side]
    latest = max(rows[after, LATEST], end + tables.tail[task, side])
    rows[after, MACHINE + side], rows[after, LINK + side] = end, link
    rows[after, USED_DOWNLINK] = tables.seconds[task, DOWNLOAD] if side else sending
    if side == 1 and tables.seconds[task, DOWNLOAD] > 0:
        rows[after, LINK] = max(rows[after, LINK], end) + tables.seconds[task, DOWNLOAD]
        latest = max(latest, rows[after, LINK] + tables.delay)
    rows[after, LATEST] = latest
    rows[after, TOLL] += tables.tolls[task, side] + tables.link_tolls[side] * sending
    rows[after, BUSY] += (
        tables.seconds[task, 2 * side] + side * tables.seconds[task, UPLOAD] + sending
    )
    work.finish[task], work.crossed_at[task] = end, -1
    for edge in range(tables.child_starts[task], tables.child_starts[task + 1]):
        child = tables.edges[edge, 1]
        work.inbox[tables.parent_starts[child] + work.received[child]] = edge
        work.received[child] += 1


@kernel
def _cost(tables: Tables, work: Work, position: int) -> float:
    """Returns a lower bound on the cost, which is the cost itself once all tasks are placed."""
    return tables.latency_weight * work.rows[position, LATEST] + work.rows[position, TOLL]


@kernel
def score(tables: Tables, work: Work, limit: float) -> float:
    """Returns the cost of the plan in `work`, or infinity as soon as it is sure to pass `limit`."""
    for task in range(len(work.order)):
        work.received[task] = 0
    for position, task in enumerate(work.order):
        place(tables, work, position, task, work.sides[task])
        if _cost(tables, work, position + 1) > limit:
            return np.inf
    return _cost(tables, work, len(work.order))


@kernel
def _copy(order: np.ndarray, sides: np.ndarray, to_order: np.ndarray, to_sides: np.ndarray) -> None:
    for index in range(len(order)):
        to_order[index], to_sides[index] = order[index], sides[index]


@kernel
def _neighbour(tables: Tables, task: int, index: int) -> int:
    """Counts through a task's parents and then its children."""
    parents = tables.parent_starts[task + 1] - tables.parent_starts[task]
    if index < parents:
        return tables.parents[tables.parent_starts[task] + index]
    return tables.edges[tables.child_starts[task] + index - parents, 1]


@kernel
def _flip_region(tables: Tables, work: Work, seed: int, size: int) -> None:
    """Moves up to `size` connected tasks of one side to the other, starting from `seed`."""
    side = 1 - work.sides[seed]
    if not tables.allowed[seed, side]:
        return
    work.sides[seed], work.queue[0] = side, seed
    visited, found = 0, 1
    while visited < found and found < size:
        centre = work.queue[visited]
        degree = tables.parent_starts[centre + 1] - tables.parent_starts[centre]
        for index in range(degree + tables.child_starts[centre + 1] - tables.child_starts[centre]):
            task = _neighbour(tables, centre, index)
            if found < size and work.sides[task] != side and tables.allowed[task, side]:
                work.sides[task], work.queue[found] = side, task
                found += 1
        visited += 1


@kernel
def _shift(tables: Tables, work: Work, first: int, last: int) -> None:
    """Moves the task at `first` to `last`, with the tasks between that must stay beyond it."""
    step = 1 if last > first else -1
    moved, kept = 0, first
    for position in range(first, last + step, step):
        task = work.order[position]
        if position != first and not work.marks[task]:
            work.order[kept] = task
            kept += step
            continue
        work.queue[moved] = task
        moved += 1
        _mark_next(tables, work, task, step, 1)
    for index in range(moved):
        work.order[kept + step * index] = work.queue[index]
        _mark_next(tables, work, work.queue[index], step, 0)


@kernel
def _mark_next(tables: Tables, work: Work, task: int, step: int, mark: int) -> None:
    if step > 0:
        for edge in range(tables.child_starts[task], tables.child_starts[task + 1]):
            work.marks[tables.edges[edge, 1]] = mark
    else:
        for slot in range(tables.parent_starts[task], tables.parent_starts[task + 1]):
            work.marks[tables.parents[slot]] = mark


@kernel
def _move(tables: Tables, work: Work, dice: np.ndarray, reorders: bool) -> None:
    tasks = len(work.order)
    kind, first_place, second_place, extent, variant = dice[0], dice[1], dice[2], dice[3], dice[4]
    kind = kind if reorders else kind / 2
    first, second = int(first_place * tasks), int(second_place * tasks)
    size = int((tasks + 1) ** (extent * extent))  # Mostly small, and sometimes everything.
    if kind < 0.15 or kind > 0.85:
        _flip_region(tables, work, work.order[first], size)
    elif kind < 0.4:  # One flip unbalances the load, so trade two.
        _flip_region(tables, work, work.order[first], min(size, 1 + tasks // 8))
        _flip_region(tables, work, work.order[second], 1 + int(variant * min(size, 4)))
    elif kind < 0.5:
        side = 1 - work.sides[work.order[first]]
        for position in range(first, tasks if variant < 0.2 else min(tasks, first + size)):
            if tables.allowed[work.order[position], side]:
                work.sides[work.order[position]] = side
    if kind >= 0.5:
        _shift(tables, work, first, second)


@kernel
def anneal(
    tables: Tables,
    work: Work,
    current: np.ndarray,
    best: np.ndarray,
    dice: np.ndarray,
    allowances: np.ndarray,
    reorders: bool,
) -> None:
    """Tries one move for each row of `dice`, and copies the best plan found to `best`.

    `current` and `best` are `[2, N]`: the order, and then the sides. A move is accepted if it
    raises the cost by no more than its allowance.
    """
    tasks = len(work.order)
    _copy(best[0], best[1], work.order, work.sides)
    lowest = score(tables, work, np.inf)
    least_busy = work.rows[tasks, BUSY]
    _copy(current[0], current[1], work.order, work.sides)
    accepted = score(tables, work, np.inf) + _BUSY_WEIGHT * work.rows[tasks, BUSY]
    for move in range(len(dice)):
        _move(tables, work, dice[move], reorders)
        limit = accepted + allowances[move]
        cost, busy = score(tables, work, limit), work.rows[tasks, BUSY]
        if cost < lowest or (cost == lowest and busy < least_busy):
            lowest, least_busy = cost, busy
            _copy(work.order, work.sides, best[0], best[1])
        if cost + _BUSY_WEIGHT * busy <= limit:
            accepted = cost + _BUSY_WEIGHT * busy
            _copy(work.order, work.sides, current[0], current[1])
        else:
            _copy(current[0], current[1], work.order, work.sides)


@kernel
def _unplace(tables: Tables, work: Work, position: int) -> None:
    task = work.order[position]
    work.marks[task] = 0
    for edge in range(tables.child_starts[task], tables.child_starts[task + 1]):
        work.received[tables.edges[edge, 1]] -= 1
    for slot in range(tables.parent_starts[task], tables.parent_starts[task + 1]):
        if work.crossed_at[tables.parents[slot]] == position:
            work.crossed_at[tables.parents[slot]] = -1


@kernel
def _is_redundant(tables: Tables, work: Work, position: int) -> bool:
    """Whether swapping this device task with the server task before it gives the same schedule."""
    task = work.order[position]
    if position == 0 or work.sides[task] == 1 or work.sides[work.order[position - 1]] == 0:
        return False
    for slot in range(tables.parent_starts[task], tables.parent_starts[task + 1]):
        if tables.parents[slot] == work.order[position - 1]:
            return False
    return work.rows[position, USED_DOWNLINK] == 0 or work.rows[position + 1, USED_DOWNLINK] == 0


@kernel
def _bound(tables: Tables, work: Work, load_left: np.ndarray, position: int) -> float:
    """Returns a lower bound on the cost of any plan that begins as `work` does up to `position`."""
    after, task = position + 1, work.order[position]
    row, bound = work.rows[after], 0.0
    for k in range(len(tables.shares)):
        load_left[after, k] = load_left[position, k] - tables.least_load[task, k]
        device, server, uplink = tables.shares[k, 0], tables.shares[k, 1], tables.shares[k, 2]
        load = device * row[MACHINE] + server * row[MACHINE + 1] + uplink * row[LINK + 1]
        load += (1 - device - server - uplink) * row[LATEST]
        bound = max(bound, tables.latency_weight * load + load_left[after, k])
    return bound + row[TOLL]


@kernel
def branch(
    tables: Tables,
    work: Work,
    load_left: np.ndarray,
    tried: np.ndarray,
    depth: int,
    best: np.ndarray,
    cost: float,
    nodes: int,
) -> tuple[int, float]:
    """Resumes depth-first branch and bound over orders and sides, keeping the best in `best`.

    `work`, `load_left`, `tried` (branches taken per position) and `depth` are the search's stack.
    Returns the new depth, which is -1 once `best` is proved optimal, and the cost of `best`.
    """
    tasks = len(work.order)
    while depth >= 0 and nodes > 0:
        nodes -= 1
        if tried[depth] == 2 * tasks:
            tried[depth] = 0
            depth -= 1
            if depth >= 0:
                _unplace(tables, work, depth)
            continue
        task, side = tried[depth] // 2, tried[depth] % 2
        tried[depth] += 1
        parents = tables.parent_starts[task + 1] - tables.parent_starts[task]
        if work.marks[task] or work.received[task] < parents or not tables.allowed[task, side]:
            continue
        nodes -= 8 + parents + tables.child_starts[task + 1] - tables.child_starts[task]
        work.order[depth], work.sides[task], work.marks[task] = task, side, 1
        place(tables, work, depth, task, side)
        is_whole = depth + 1 == tasks
        bound = _cost(tables, work, tasks) if is_whole else _bound(tables, work, load_left, depth)
        if bound < cost * (1 - TOLERANCE) and not _is_redundant(tables, work, depth):
            if not is_whole:
                depth += 1
                continue
            cost = bound
            _copy(work.order, work.sides, best[0], best[1])
        _unplace(tables, work, depth)
    return depth, cost
