"""Numba kernels for depth-first branch and bound, over orders and sides."""

import numpy as np

from zoo.core.kernels import inlined_kernel, kernel
from zoo.problems.offloading.solvers.annealing import store
from zoo.problems.offloading.solvers.kernels import (
    TOLERANCE,
    USED_DOWNLINK,
    Bounds,
    Tables,
    Work,
    place,
)


@inlined_kernel
def _last_parent(tables: Tables, work: Work, task: int) -> int:
    """Returns the latest position of a task's parents. A task that is not placed has position N."""
    last = -1
    for edge in range(tables.parent_starts[task], tables.parent_starts[task + 1]):
        last = max(last, work.position[tables.parents[edge]])
    return last


@inlined_kernel
def _is_redundant(work: Work, position: int, last_parent: int) -> bool:
    """Whether swapping this device task with the server task before it gives the same schedule."""
    if last_parent == position - 1:
        return False
    if work.sides[work.order[position]] or not work.sides[work.order[position - 1]]:
        return False
    return work.rows[position, USED_DOWNLINK] == 0 or work.rows[position + 1, USED_DOWNLINK] == 0


@kernel
def branch(
    tables: Tables,
    bounds: Bounds,
    work: Work,
    tried: np.ndarray,
    depth: int,
    best: np.ndarray,
    cost: float,
    effort: int,
) -> tuple[int, float]:
    """Resumes the search until `effort` is spent, and keeps the best plan in `best`.

    `work`, `tried` (the branches taken at each position) and `depth` are the search's stack.
    Returns the new depth, which is -1 once `best` is proved optimal, and the cost of `best`.
    """
    tasks = len(work.order)
    while depth >= 0 and effort > 0:
        effort -= 1
        if tried[depth] == (2 * tasks if tables.reorders else 2):
            tried[depth], depth = 0, depth - 1
            work.position[work.order[depth]] = tasks
            continue
        task, side = tried[depth] // 2 if tables.reorders else depth, tried[depth] % 2
        tried[depth] += 1
        if work.position[task] < tasks or not tables.allowed[task, side]:
            continue
        effort -= tables.parent_starts[task + 1] - tables.parent_starts[task]
        last_parent = _last_parent(tables, work, task) if tables.reorders else depth - 1
        if last_parent == tasks:
            continue
        effort -= 8
        work.order[depth], work.position[task], work.sides[task] = task, depth, side
        bound = place(tables, bounds, work, depth)
        if bound < cost * (1 - TOLERANCE) and not _is_redundant(work, depth, last_parent):
            if depth + 1 < tasks:
                depth += 1
                continue
            cost = bound
            store(work, best, 0, tasks)
        work.position[task] = tasks
    return depth, cost
