"""Numba kernels that work on one plan: scoring, simulated annealing, and branch and bound.

A plan is scored into `rows`: row k + 1 holds the state after the task at position k, so a change
at k recomputes only what follows it.
"""

from typing import NamedTuple

import numpy as np

from zoo.core.kernels import kernel
from zoo.problems.offloading.instances import DOWNLOAD, LOCAL, REMOTE, UPLOAD

DEVICE, UPLINK, SERVER, DOWNLINK, LATEST, TOLL, SENT, DONE, BOUND = range(9)
COLUMNS = 9
# Costs within this relative tolerance differ only by rounding, and count as equal.
TOLERANCE = 1e-12


class Tables(NamedTuple):
    """One instance as arrays, indexed by each task's position in rank order."""

    seconds: np.ndarray
    tolls: np.ndarray
    parent_starts: np.ndarray
    parents: np.ndarray
    holds_uplink: np.ndarray
    strict: bool
    latency_weight: float
    path: np.ndarray
    """A lower bound on the time from a task's start to the end, if kept or offloaded; `[N, 2]`."""
    least_toll_left: np.ndarray
    device_shares: np.ndarray
    """The multipliers s of the load bounds, latency >= s * device + (1 - s) * uplink; `[K]`."""
    load_left: np.ndarray
    """The least that the tasks from each position on add to each load bound; `[N + 1, K]`."""


@kernel
def fill_paths(
    seconds: np.ndarray, parent_starts: np.ndarray, parents: np.ndarray, path: np.ndarray
) -> None:
    """Fills the zeroed array `path` with `Tables.path`, assuming no resource ever has a queue."""
    for task in range(len(seconds) - 1, -1, -1):
        # At this point, the row holds the least time needed after the task's run or upload.
        kept = seconds[task, LOCAL] + path[task, 0]
        offloaded = seconds[task, UPLOAD] + max(
            path[task, 1], seconds[task, REMOTE] + seconds[task, DOWNLOAD]
        )
        path[task, 0], path[task, 1] = kept, offloaded
        for edge in range(parent_starts[task], parent_starts[task + 1]):
            parent = parents[edge]
            back = seconds[parent, REMOTE] + seconds[parent, DOWNLOAD]
            path[parent, 0] = max(path[parent, 0], min(kept, offloaded))
            path[parent, 1] = max(path[parent, 1], min(back + kept, offloaded))


@kernel
def place(tables: Tables, rows: np.ndarray, task: int, offload: int) -> None:
    """Places `task` and fills row `task + 1`, whose BOUND is a lower bound on the final cost."""
    before, after = task, task + 1
    device, uplink = rows[before, DEVICE], rows[before, UPLINK]
    server, downlink = rows[before, SERVER], rows[before, DOWNLINK]
    start, wait_for = (uplink, SENT) if offload else (device, DONE)
    for edge in range(tables.parent_starts[task], tables.parent_starts[after]):
        start = max(start, rows[tables.parents[edge] + 1, wait_for])
    if offload:
        sent = start + tables.seconds[task, UPLOAD]
        if tables.holds_uplink[task]:
            uplink = sent
        server = max(server, sent) + tables.seconds[task, REMOTE]
        download_starts = max(downlink, server) if tables.strict else server
        done = downlink = download_starts + tables.seconds[task, DOWNLOAD]
    else:
        done = sent = device = start + tables.seconds[task, LOCAL]
    latest = max(rows[before, LATEST], done, start + tables.path[task, offload])
    toll = rows[before, TOLL] + tables.tolls[task, offload]

    bound = tables.latency_weight * latest + tables.least_toll_left[after]
    if after < len(tables.seconds):
        for k in range(len(tables.device_shares)):
            share = tables.device_shares[k]
            load = tables.latency_weight * (share * device + (1 - share) * uplink)
            bound = max(bound, load + tables.load_left[after, k])
    rows[after, DEVICE], rows[after, UPLINK] = device, uplink
    rows[after, SERVER], rows[after, DOWNLINK] = server, downlink
    rows[after, LATEST], rows[after, TOLL] = latest, toll
    rows[after, SENT], rows[after, DONE], rows[after, BOUND] = sent, done, bound + toll


@kernel
def score(tables: Tables, rows: np.ndarray, plan: np.ndarray) -> float:
    """Fills `rows` for the whole plan, and returns the plan's cost."""
    for task in range(len(plan)):
        place(tables, rows, task, plan[task])
    return rows[len(plan), BOUND]


@kernel
def anneal(
    tables: Tables,
    rows: np.ndarray,
    plan: np.ndarray,
    best: np.ndarray,
    horizon: int,
    moves: np.ndarray,
    allowances: np.ndarray,
) -> None:
    """Tries each move on `plan`, and copies the best plan found to `best`.

    A move lists up to three positions to flip, padded with -1. It is accepted if it raises the
    bound at `horizon` by no more than its allowance. If `horizon` is the number of tasks, that
    bound is the plan's cost.
    """
    score(tables, rows, plan)
    current = lowest = rows[horizon, BOUND]
    stale = horizon  # Rows after this task are left over from a rejected move.
    for move in range(len(moves)):
        first = horizon
        for flipped in moves[move]:
            if flipped >= 0:
                plan[flipped] ^= 1
                first = min(first, flipped)
        limit, task = current + allowances[move], min(first, stale)
        while task < horizon:
            place(tables, rows, task, plan[task])
            if task >= first and rows[task + 1, BOUND] > limit:
                break
            task += 1
        if task < horizon:
            stale = first
            for flipped in moves[move]:
                if flipped >= 0:
                    plan[flipped] ^= 1
            continue
        current, stale = rows[horizon, BOUND], horizon
        if current < lowest:
            lowest = current
            for task in range(len(plan)):
                best[task] = plan[task]


@kernel
def branch(
    tables: Tables,
    rows: np.ndarray,
    plan: np.ndarray,
    tried: np.ndarray,
    depth: int,
    best: np.ndarray,
    cost: float,
    nodes: int,
) -> tuple[int, float]:
    """Resumes depth-first branch and bound for `nodes` nodes, keeping the best plan in `best`.

    `rows`, `plan`, `tried` (branches taken per position) and `depth` are the search's stack.
    Returns the new depth, which is -1 once `best` is proved optimal, and the cost of `best`.
    """
    while depth >= 0 and nodes > 0:
        if tried[depth] == 2:
            tried[depth] = 0
            depth -= 1
            continue
        plan[depth] = plan[depth] ^ 1 if tried[depth] else best[depth]
        tried[depth] += 1
        nodes -= 1
        place(tables, rows, depth, plan[depth])
        if rows[depth + 1, BOUND] >= cost * (1 - TOLERANCE):
            continue
        if depth + 1 < len(plan):
            depth += 1
        else:
            cost = rows[depth + 1, BOUND]
            for task in range(len(plan)):
                best[task] = plan[task]
    return depth, cost
