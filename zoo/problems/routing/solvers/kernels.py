"""Numba kernels for ruin and recreate with annealing (Christiaens and Vanden Berghe, 2020).

Nodes are numbered as in `Mission.legs`, and routes are doubly linked lists from start to end.
"""

from typing import NamedTuple

import numpy as np

from zoo.core.kernels import kernel

NEXT, PREVIOUS, OWNER = range(3)
_STRINGS, _SHORT_STRING, _LONG_STRING = 4, 8, 25
_REWIRED_SHARE = 0.15
# Above _SCANNED_TASKS tasks, an insertion usually tries only the ends of routes and the legs next
# to the task's nearest neighbours.
_SCANNED_TASKS, _NEIGHBOURS_TRIED = 60, 16
_TOLERANCE = 1e-11


class Tables(NamedTuple):
    legs: np.ndarray
    legs_back: np.ndarray
    """`Mission.legs_back`: the transposed distances, valid only between tasks."""
    slowness: np.ndarray
    """One over each vehicle's speed."""
    neighbours: np.ndarray
    """Each task's nearest tasks, closest first, including itself."""
    remoteness: np.ndarray
    """Each task's distance from the nearest start."""


class Plan(NamedTuple):
    links: np.ndarray
    """Each node's NEXT, PREVIOUS and OWNER; `[3, nodes]`. A removed task's owner is -1."""
    leg: np.ndarray
    """The length of the leg that leaves each node."""
    times: np.ndarray


@kernel
def anneal(
    tables: Tables,
    current: Plan,
    trial: Plan,
    best: Plan,
    scratch: np.ndarray,
    steps: int,
    temperature: float,
    mean_weight: float,
    seed: int,
) -> None:
    """Runs `steps` annealing steps on the objective longest time + `mean_weight` * mean time.

    `best` keeps the plan with the lowest longest time, with ties broken by total time.
    """
    np.random.seed(seed)  # Numba has a generator of its own.
    _retime(tables, current)
    for _ in range(steps):
        copy(current, trial)
        longest = _longest(current)
        centre = _pick_centre(tables, current, longest)
        if np.random.random() < _REWIRED_SHARE:
            _rewire(tables, trial, centre, scratch)
        removed = scratch[0]
        count = _ruin(tables, trial, centre, removed)
        _recreate(tables, trial, removed, count, longest * (1 - 0.02 * np.random.random()))

        new_longest, new_total = _longest(trial), _total(trial)
        worse = (
            new_longest - longest + mean_weight * (new_total - _total(current)) / len(best.times)
        )
        if worse < temperature * np.random.exponential():
            copy(trial, current)
        if _is_better(trial, best):
            _retime(tables, trial)
            if _is_better(trial, best):
                copy(trial, best)


@kernel
def copy(source: Plan, target: Plan) -> None:
    for row in range(3):
        for node in range(len(source.leg)):
            target.links[row, node] = source.links[row, node]
    for node in range(len(source.leg)):
        target.leg[node] = source.leg[node]
    for vehicle in range(len(source.times)):
        target.times[vehicle] = source.times[vehicle]


@kernel
def lay_route(tables: Tables, plan: Plan, vehicle: int, route: np.ndarray, count: int) -> None:
    """Sets the vehicle's route to the first `count` tasks of `route`."""
    node = len(tables.remoteness) + vehicle
    end, length = node + len(plan.times), 0.0
    plan.links[OWNER, node] = vehicle
    for position in range(count + 1):
        following = route[position] if position < count else end
        _link(tables, plan, node, following)
        plan.links[OWNER, following] = vehicle
        length += plan.leg[node]
        node = following
    plan.times[vehicle] = length * tables.slowness[vehicle]


@kernel
def read_route(tables: Tables, plan: Plan, vehicle: int, route: np.ndarray) -> int:
    """Writes the vehicle's tasks into `route`, and returns how many there are."""
    tasks, count = len(tables.remoteness), 0
    node = plan.links[NEXT, tasks + vehicle]
    while node < tasks:
        route[count], count, node = node, count + 1, plan.links[NEXT, node]
    return count


@kernel
def _is_better(plan: Plan, other: Plan) -> bool:
    longest, record = _longest(plan), _longest(other)
    is_tidier = _total(plan) < _total(other) * (1 - _TOLERANCE)
    return longest < record * (1 - _TOLERANCE) or (
        longest <= record * (1 + _TOLERANCE) and is_tidier
    )


@kernel
def _retime(tables: Tables, plan: Plan) -> None:
    """Recomputes route times, since a huge leg makes running sums lose short ones to rounding."""
    for vehicle in range(len(plan.times)):
        plan.times[vehicle] = 0
    for node in range(len(plan.leg) - len(plan.times)):
        vehicle = plan.links[OWNER, node]
        plan.times[vehicle] += plan.leg[node] * tables.slowness[vehicle]


@kernel
def _pick_centre(tables: Tables, plan: Plan, longest: float) -> int:
    """Picks a random task, with a bias towards those on the longest route."""
    task = np.random.randint(len(tables.remoteness))
    for _ in range(len(plan.times) // 2):
        if plan.times[plan.links[OWNER, task]] < longest:
            task = np.random.randint(len(tables.remoteness))
    return task


@kernel
def _rewire(tables: Tables, plan: Plan, task: int, scratch: np.ndarray) -> None:
    """Links a task to a neighbour by reversing a segment (2-opt) or swapping tails (2-opt*)."""
    first, second, joined = scratch[0], scratch[1], scratch[2]
    other = tables.neighbours[task, np.random.randint(min(10, tables.neighbours.shape[1]))]
    one, two = plan.links[OWNER, task], plan.links[OWNER, other]
    is_whole = np.random.random() < 0.1
    if is_whole:
        two = np.random.randint(len(plan.times))
    ones, twos = read_route(tables, plan, one, first), read_route(tables, plan, two, second)
    cut = 0 if is_whole else _position(first, task) + 1
    if one == two:
        other_cut = ones if is_whole else _position(first, other) + 1
        _reverse(first, min(cut, other_cut), max(cut, other_cut))
        lay_route(tables, plan, one, first, ones)
        return
    if np.random.random() < 0.5:
        _reverse(second, 0, twos)
    other_cut = 0 if is_whole else _position(second, other)
    count = _append(joined, _append(joined, 0, first, 0, cut), second, other_cut, twos)
    lay_route(tables, plan, one, joined, count)
    lay_route(tables, plan, two, second, _append(second, other_cut, first, cut, ones))


@kernel
def _ruin(tables: Tables, plan: Plan, centre: int, removed: np.ndarray) -> int:
    """Removes strings of consecutive tasks near `centre`, and returns the number removed."""
    links, tasks, count = plan.links, len(tables.remoteness), 0
    strings = 1 + np.random.randint(_STRINGS)
    most = _LONG_STRING if np.random.random() < 0.1 else _SHORT_STRING
    one_a_route, cut_routes = np.random.random() < 0.5, 0
    for task in tables.neighbours[centre]:
        vehicle = links[OWNER, task]
        if vehicle < 0 or (one_a_route and cut_routes >> (vehicle & 31) & 1):
            continue
        cut_routes |= 1 << (vehicle & 31)
        size, before = 1 + np.random.randint(most), links[PREVIOUS, task]
        for _ in range(np.random.randint(size)):
            before = links[PREVIOUS, before] if before < tasks else before
        after, saved = links[NEXT, before], plan.leg[before]
        while size > 0 and after < tasks:
            removed[count], links[OWNER, after] = after, -1
            saved += plan.leg[after]
            count, size, after = count + 1, size - 1, links[NEXT, after]
        _link(tables, plan, before, after)
        plan.times[vehicle] += (plan.leg[before] - saved) * tables.slowness[vehicle]
        strings -= 1
        if strings == 0:
            break
    return count


@kernel
def _recreate(tables: Tables, plan: Plan, removed: np.ndarray, count: int, target: float) -> None:
    """Reinserts each removed task where it adds the least time, penalising time over `target`."""
    farthest_first, luck = np.random.random() < 0.3, np.random.random()
    price = 1.0 if luck < 0.3 else 10.0 if luck < 0.72 else 1000.0
    scans = len(tables.remoteness) <= _SCANNED_TASKS or np.random.random() < 0.03
    for left in range(count, 0, -1):
        pick = np.random.randint(left)
        for index in range(left if farthest_first else 0):
            if tables.remoteness[removed[index]] > tables.remoteness[removed[pick]]:
                pick = index
        task, removed[pick] = removed[pick], removed[left - 1]
        slot = _cheapest_slot(tables, plan, task, target, price, scans)
        vehicle, following, old = plan.links[OWNER, slot], plan.links[NEXT, slot], plan.leg[slot]
        _link(tables, plan, slot, task)
        _link(tables, plan, task, following)
        plan.links[OWNER, task] = vehicle
        plan.times[vehicle] += (plan.leg[slot] + plan.leg[task] - old) * tables.slowness[vehicle]


@kernel
def _cheapest_slot(
    tables: Tables, plan: Plan, task: int, target: float, price: float, scans: bool
) -> int:
    links, tasks, vehicles = plan.links, len(tables.remoteness), len(plan.times)
    into, onward = tables.legs_back[task], tables.legs[task]

    def cheaper(least: tuple[float, int], slot: int) -> tuple[float, int]:
        vehicle = links[OWNER, slot]
        there = into[slot] if slot < tasks else tables.legs[slot, task]
        added = (there + onward[links[NEXT, slot]] - plan.leg[slot]) * tables.slowness[vehicle]
        cost = added + price * max(added - max(target - plan.times[vehicle], 0.0), 0.0)
        return (cost, int(slot)) if cost < least[0] else least

    least, tried = (np.inf, tasks), 0
    if scans:
        for slot in range(tasks + vehicles):
            if links[OWNER, slot] >= 0:
                least = cheaper(least, slot)
        return least[1]
    for start in range(tasks, tasks + vehicles):
        least = cheaper(cheaper(least, start), links[PREVIOUS, start + vehicles])
    for neighbour in tables.neighbours[task]:
        if links[OWNER, neighbour] >= 0:
            least = cheaper(cheaper(least, neighbour), links[PREVIOUS, neighbour])
            tried += 1
            if tried == _NEIGHBOURS_TRIED:
                break
    return least[1]


@kernel
def _link(tables: Tables, plan: Plan, node: int, following: int) -> None:
    plan.links[NEXT, node], plan.links[PREVIOUS, following] = following, node
    plan.leg[node] = tables.legs[node, following]


@kernel
def _longest(plan: Plan) -> float:
    longest = 0.0
    for time in plan.times:
        longest = max(longest, time)
    return longest


@kernel
def _total(plan: Plan) -> float:
    total = 0.0
    for time in plan.times:
        total += time
    return total


@kernel
def _position(route: np.ndarray, task: int) -> int:
    position = 0
    while route[position] != task:
        position += 1
    return position


@kernel
def _reverse(route: np.ndarray, first: int, stop: int) -> None:
    for offset in range((stop - first) // 2):
        low, high = first + offset, stop - 1 - offset
        route[low], route[high] = route[high], route[low]


@kernel
def _append(route: np.ndarray, count: int, source: np.ndarray, first: int, stop: int) -> int:
    for position in range(first, stop):
        route[count + position - first] = source[position]
    return count + stop - first
