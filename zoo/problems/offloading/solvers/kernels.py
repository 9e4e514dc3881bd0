"""The timing rules as Numba kernels, with a lower bound on the cost after each task.

Tasks are numbered in rank order. Side 0 is the device and side 1 is the server. Row k + 1 of
`Work.rows` holds the clocks after the task at position k, so a change there recomputes only what
follows it.
"""

from typing import NamedTuple

import numpy as np

from zoo.core.kernels import inlined_kernel, kernel
from zoo.problems.offloading.instances import DEVICE, DOWNLINK, SERVER, UPLINK

# A row has each resource's clock, and from LOAD on, the time for which each has worked.
LOAD, LATEST, USED_DOWNLINK, COLUMNS = 4, 8, 9, 10
DELAY = 2
# Costs within this relative tolerance differ only by rounding, and count as equal.
TOLERANCE = 1e-12


class Tables(NamedTuple):
    """One instance as arrays. `Instance` explains the fields that it has too."""

    run: np.ndarray
    """Each task's time on each side; `[N, 2]`."""
    input_bytes: np.ndarray
    returned_bytes: np.ndarray
    allowed: np.ndarray
    follows: np.ndarray
    uploads: np.ndarray
    holds_uplink: np.ndarray
    returns: np.ndarray
    downloads: np.ndarray
    round_trips: bool
    reorders: bool
    """Whether plans may leave rank order."""
    parent_starts: np.ndarray
    parents: np.ndarray
    """Each edge's parent. The edges into a task are those from `parent_starts[task]` on."""
    carried_bytes: np.ndarray
    is_shared: np.ndarray
    child_starts: np.ndarray
    children: np.ndarray
    link: np.ndarray
    """The seconds that a byte takes to each side, and then the `DELAY`."""
    latency_weight: float
    tolls: np.ndarray
    period: float
    penalty: float
    """What a plan pays for missing the frame rate. It is more than any plan costs."""


class Bounds(NamedTuple):
    """The terms of K lower bounds on the cost. With all zeros, they bound by the cost so far."""

    tail: np.ndarray
    """The least time that follows once a task has handed on, by its side; `[N, 2]`."""
    shares: np.ndarray
    """The weight of each resource's clock, and lastly of the longest path; `[K, 5]`."""
    least_load: np.ndarray
    """The least that each task adds to each bound; `[N, K]`."""
    left: np.ndarray
    """What is still to be added before each position, of which row 0 is given; `[N + 1, K]`."""


class Work(NamedTuple):
    """A schedule in the making. Only `rows` and `order` go by position, and the rest by task."""

    rows: np.ndarray
    order: np.ndarray
    position: np.ndarray
    sides: np.ndarray
    handed_on: np.ndarray
    done: np.ndarray
    fetched_by: np.ndarray
    """The child that last took each shared result across. It may be left from another plan."""
    inbox: np.ndarray
    """The edges into each task, in their parents' order."""


@inlined_kernel
def _sort_inbox(tables: Tables, work: Work, task: int) -> None:
    """Sorts by insertion, since the edges are nearly in order from the plan before."""
    first = tables.parent_starts[task]
    for slot in range(first + 1, tables.parent_starts[task + 1]):
        edge = work.inbox[slot]
        turn = work.position[tables.parents[edge]]
        while slot > first and work.position[tables.parents[work.inbox[slot - 1]]] > turn:
            work.inbox[slot] = work.inbox[slot - 1]
            slot -= 1
        work.inbox[slot] = edge


@inlined_kernel
def place(tables: Tables, bounds: Bounds, work: Work, position: int) -> float:
    """Places the task at a position, and returns a lower bound on the plan's cost.

    After the last task, that is the cost itself.
    """
    task, rows, after = work.order[position], work.rows, position + 1
    side, delay = work.sides[task], tables.link[DELAY]
    machine, link = (SERVER, UPLINK) if side else (DEVICE, DOWNLINK)
    for column in range(COLUMNS):
        rows[after, column] = rows[position, column]
    edges = range(tables.parent_starts[task], tables.parent_starts[task + 1])

    # Nothing reaches the server in less than half a round trip.
    start, uploaded, sending = max(rows[after, machine], side * delay), 0.0, 0.0
    if side and tables.uploads[task]:
        uploaded, sending = rows[after, UPLINK], tables.input_bytes[task] * tables.link[1]
        if tables.round_trips:
            for edge in edges:
                uploaded = max(uploaded, work.handed_on[tables.parents[edge]])
        uploaded += sending
        start = max(start, uploaded + delay)
        if tables.holds_uplink[task]:
            rows[after, UPLINK] = uploaded
    if tables.reorders:
        _sort_inbox(tables, work, task)
    for slot in edges:
        edge = work.inbox[slot]
        parent = tables.parents[edge]
        if work.sides[parent] == side:
            continue
        if tables.follows[task] and not side:
            return np.inf
        if tables.is_shared[edge]:
            sibling = work.fetched_by[parent]
            if work.sides[sibling] == side and work.position[sibling] < position:
                continue
            work.fetched_by[parent] = task
        sent, seconds = work.done[parent], tables.carried_bytes[edge] * tables.link[side]
        if seconds > 0:
            sent = rows[after, link] = max(rows[after, link], sent) + seconds
            sending += seconds
        start = max(start, sent + delay)

    done = end = rows[after, machine] = start + tables.run[task, side]
    rows[after, LOAD + machine] += tables.run[task, side]
    rows[after, LOAD + link] += sending
    rows[after, USED_DOWNLINK] = tables.returned_bytes[task] if side else sending
    if side and tables.returns[task]:
        seconds = tables.returned_bytes[task] * tables.link[0]
        rows[after, LOAD + DOWNLINK] += seconds
        done += seconds
        if tables.downloads[task]:
            done = rows[after, DOWNLINK] = max(rows[after, DOWNLINK], end) + seconds
        done += delay
    handed_on = uploaded if side and tables.round_trips else end
    work.handed_on[task], work.done[task] = handed_on, done
    rows[after, LATEST] = max(rows[after, LATEST], done, handed_on + bounds.tail[task, side])
    return _bound(tables, bounds, work, position)


@inlined_kernel
def _bound(tables: Tables, bounds: Bounds, work: Work, position: int) -> float:
    task, rows, after = work.order[position], work.rows, position + 1
    bound, toll, busiest = 0.0, 0.0, 0.0
    for k in range(len(bounds.shares)):
        bounds.left[after, k] = bounds.left[position, k] - bounds.least_load[task, k]
        time = bounds.shares[k, LOAD] * rows[after, LATEST]
        for resource in range(LOAD):
            time += bounds.shares[k, resource] * rows[after, resource]
        bound = max(bound, tables.latency_weight * time + bounds.left[after, k])
    for resource in range(LOAD):
        toll += tables.tolls[resource] * rows[after, LOAD + resource]
        busiest = max(busiest, rows[after, LOAD + resource])
    if busiest > tables.period:
        toll += tables.penalty * busiest / tables.period
    return bound + toll


@kernel
def score(tables: Tables, bounds: Bounds, work: Work, first: int, stop: int) -> float:
    """Places the tasks from `first` up to `stop`, and returns the bound there."""
    bound = 0.0
    for position in range(first, stop):
        bound = place(tables, bounds, work, position)
        if bound == np.inf:
            break
    return bound


@kernel
def score_on_links(
    tables: Tables, no_bounds: Bounds, work: Work, links: np.ndarray, costs: np.ndarray
) -> None:
    """Fills `costs` with the plan's cost for each row of `links`, overwriting `tables.link`."""
    for row in range(len(links)):
        for column in range(len(tables.link)):
            tables.link[column] = links[row, column]
        costs[row] = score(tables, no_bounds, work, 0, len(work.order))


@kernel
def fill_tails(tables: Tables, held: np.ndarray, ways: np.ndarray, tail: np.ndarray) -> None:
    """Raises `tail` to PEFT's optimistic times, which assume that there are no queues.

    `held` is the time until each task hands on, and `ways` is each edge's time if it crosses.
    """
    for child in range(len(tail) - 1, -1, -1):
        local, remote = held[child, 0] + tail[child, 0], held[child, 1] + tail[child, 1]
        for edge in range(tables.parent_starts[child], tables.parent_starts[child + 1]):
            parent = tables.parents[edge]
            tail[parent, 0] = max(tail[parent, 0], min(local, ways[edge, 1] + remote))
            tail[parent, 1] = max(tail[parent, 1], min(ways[edge, 0] + local, remote))
