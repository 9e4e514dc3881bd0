"""Numba kernels for simulated annealing. A plan is `[2, N]`: the order, and each task's side."""

from typing import NamedTuple

import numpy as np

from zoo.core.kernels import inlined_kernel, kernel
from zoo.problems.offloading.solvers.kernels import (
    LATEST,
    LOAD,
    TOLERANCE,
    Bounds,
    Tables,
    Work,
    place,
    score,
)

DICE = 5
"""The number of uniform random numbers that describe one move."""


class Moves(NamedTuple):
    """One round's moves, which change the positions from `first` up to `stop`."""

    first: int
    stop: int
    horizon: int
    """The position at which plans are compared by their bounds. At N, those are their costs."""
    dice: np.ndarray
    allowances: np.ndarray
    """By how much each move may raise the cost."""
    largest_region: int
    busy_weight: float
    """Many plans tie on latency. This prefers those that keep the resources less busy."""
    marks: np.ndarray
    queue: np.ndarray


@kernel
def load(work: Work, plan: np.ndarray, first: int, stop: int) -> None:
    for position in range(first, stop):
        task = plan[0, position]
        work.order[position], work.position[task], work.sides[task] = task, position, plan[1, task]


@kernel
def store(work: Work, plan: np.ndarray, first: int, stop: int) -> None:
    for position in range(first, stop):
        task = work.order[position]
        plan[0, position], plan[1, task] = task, work.sides[task]


@inlined_kernel
def _flip(tables: Tables, work: Work, moves: Moves, task: int, side: int) -> bool:
    is_inside = moves.first <= work.position[task] < moves.stop
    if work.sides[task] == side or not (is_inside and tables.allowed[task, side]):
        return False
    work.sides[task] = side
    return True


@inlined_kernel
def _flip_region(tables: Tables, work: Work, moves: Moves, seed: int, size: int) -> None:
    """Moves up to `size` connected tasks of one side to the other, starting from `seed`."""
    side, moves.queue[0] = 1 - work.sides[seed], seed
    visited, found = 0, int(_flip(tables, work, moves, seed, side))
    while visited < found < size:
        centre = moves.queue[visited]
        for edge in range(tables.parent_starts[centre], tables.parent_starts[centre + 1]):
            if found < size and _flip(tables, work, moves, tables.parents[edge], side):
                moves.queue[found], found = tables.parents[edge], found + 1
        for edge in range(tables.child_starts[centre], tables.child_starts[centre + 1]):
            if found < size and _flip(tables, work, moves, tables.children[edge], side):
                moves.queue[found], found = tables.children[edge], found + 1
        visited += 1


@inlined_kernel
def _mark_next(tables: Tables, moves: Moves, task: int, step: int, mark: int) -> None:
    if step > 0:
        for edge in range(tables.child_starts[task], tables.child_starts[task + 1]):
            moves.marks[tables.children[edge]] = mark
    else:
        for edge in range(tables.parent_starts[task], tables.parent_starts[task + 1]):
            moves.marks[tables.parents[edge]] = mark


@inlined_kernel
def _shift(tables: Tables, work: Work, moves: Moves, source: int, target: int) -> None:
    """Moves the task at `source` to `target`, with the tasks between that must stay beyond it."""
    step = 1 if target > source else -1
    moved, kept = 0, source
    for position in range(source, target + step, step):
        task = work.order[position]
        if position == source or moves.marks[task]:
            moves.queue[moved], moved = task, moved + 1
            _mark_next(tables, moves, task, step, 1)
        else:
            work.order[kept], work.position[task] = task, kept
            kept += step
    for index in range(moved):
        task, position = moves.queue[index], kept + step * index
        work.order[position], work.position[task] = task, position
        _mark_next(tables, moves, task, step, 0)


@inlined_kernel
def _move(tables: Tables, work: Work, moves: Moves, dice: np.ndarray) -> None:
    kind, where, how_far, extent, variant = dice[0], dice[1], dice[2], dice[3], dice[4]
    kind, length = kind if tables.reorders else kind / 2, moves.stop - moves.first
    # Both the distance and the size are mostly small, and sometimes take in everything.
    offset, distance = int(where * length), int(length ** abs(2 * how_far - 1) ** 0.5)
    one = moves.first + offset
    other = moves.first + (offset + (distance if how_far < 0.5 else -distance)) % length
    size = int((moves.largest_region + 1) ** (extent * extent))
    if kind < 0.15 or kind > 0.85:
        _flip_region(tables, work, moves, work.order[one], size)
    elif kind < 0.4:  # One flip unbalances the load, so trade two.
        _flip_region(tables, work, moves, work.order[one], min(size, 1 + length // 8))
        _flip_region(tables, work, moves, work.order[other], 1 + int(variant * min(size, 4)))
    elif kind < 0.5:
        side = 1 - work.sides[work.order[one]]
        for position in range(one, moves.stop if variant < 0.2 else min(moves.stop, one + size)):
            _flip(tables, work, moves, work.order[position], side)
    if kind >= 0.5:
        _shift(tables, work, moves, one, other)


@inlined_kernel
def _busy(work: Work, position: int) -> float:
    busy = 0.0
    for column in range(LOAD, LATEST):
        busy += work.rows[position, column]
    return busy


@kernel
def anneal(
    tables: Tables, bounds: Bounds, work: Work, moves: Moves, current: np.ndarray, best: np.ndarray
) -> None:
    """Tries each move on `current`, and copies any plan that is better than `best` there."""
    first, stop, horizon = moves.first, moves.stop, moves.horizon
    load(work, best, 0, len(work.order))
    lowest, least_busy = score(tables, bounds, work, 0, horizon), _busy(work, horizon)
    load(work, current, 0, len(work.order))
    accepted = score(tables, bounds, work, 0, horizon) + moves.busy_weight * _busy(work, horizon)
    stale = horizon  # Rows after this position are left over from a rejected move.
    for move in range(len(moves.dice)):
        _move(tables, work, moves, moves.dice[move])
        changed = first
        while changed < stop:
            task = work.order[changed]
            if task != current[0, changed] or work.sides[task] != current[1, task]:
                break
            changed += 1
        if changed == stop:
            continue
        limit, cost = accepted + moves.allowances[move], 0.0
        position = min(changed, stale)
        while position < horizon and (position <= changed or cost <= limit):
            cost, position = place(tables, bounds, work, position), position + 1
        busy, stale = _busy(work, position), changed
        is_whole = position == horizon and cost < np.inf
        if is_whole and (cost < lowest or (cost == lowest and busy < least_busy)):
            lowest, least_busy = cost, busy
            store(work, best, first, stop)
        if is_whole and cost + moves.busy_weight * busy <= limit:
            accepted, stale = cost + moves.busy_weight * busy, horizon
            store(work, current, changed, stop)
        else:
            load(work, current, changed, stop)


@kernel
def tidy(tables: Tables, bounds: Bounds, work: Work, plan: np.ndarray) -> None:
    """Swaps neighbours into rank order for as long as that costs nothing."""
    tasks = len(work.order)
    load(work, plan, 0, tasks)
    cost, position = score(tables, bounds, work, 0, tasks), 1
    while position < tasks:
        if plan[0, position] < plan[0, position - 1]:
            earlier, later = plan[0, position - 1], plan[0, position]
            work.order[position - 1], work.position[later] = later, position - 1
            work.order[position], work.position[earlier] = earlier, position
            if score(tables, bounds, work, 0, tasks) <= cost * (1 + TOLERANCE):
                store(work, plan, position - 1, position + 1)
                position = max(1, position - 1)
                continue
            load(work, plan, position - 1, position + 1)
        position += 1
