"""Numba kernels for ruin and recreate with annealing (Christiaens and Vanden Berghe, 2020)."""

from typing import NamedTuple

import numpy as np

from zoo.core.kernels import kernel
from zoo.problems.routing.solvers.plans import (
    NEXT,
    OWNER,
    PREVIOUS,
    Limits,
    Plan,
    Tables,
    copy,
    delay,
    lay_route,
    link,
    read_route,
    schedule,
)

_STRINGS, _SHORT_STRING, _LONG_STRING = 4, 8, 25
_REWIRED_SHARE = 0.15
# Above _SCANNED_TASKS tasks, an insertion usually tries only the ends of routes and the legs next
# to the task's nearest neighbours.
_SCANNED_TASKS, _NEIGHBOURS_TRIED = 60, 16
_TOLERANCE = 1e-11
# A step tries again at most so many unserved tasks, of which the first few are near its centre.
_RETRIED, _RETRIED_NEARBY = 8, 4


class Energy(NamedTuple):
    """The weights of what the annealing minimises."""

    longest: float
    mean_time: float
    mean_travel: float = 0.0
    unserved: float = np.inf
    """Multiplies `Limits.penalties`. If infinite, the number of unserved tasks alone decides."""
    penalty_growth: float = 0.0


@kernel
def anneal(
    tables: Tables,
    current: Plan,
    trial: Plan,
    best: Plan,
    scratch: np.ndarray,
    steps: int,
    temperature: float,
    energy: Energy,
    seed: int,
    limits: Limits | None,
) -> None:
    """Runs `steps` annealing steps.

    `best` keeps the plan with the fewest unserved tasks, then the lowest longest time, and then
    the lowest total time.
    """
    np.random.seed(seed)  # Numba has a generator of its own.
    waiting, left_out, fewest, new_left_out = scratch[3], 0, 0, 0
    if limits is None:
        _retime(tables, current)
    else:
        fewest = _list_unserved(limits, best, waiting)
    for _ in range(steps):
        copy(current, trial)
        longest, removed = _longest(current), scratch[0]
        centre = _pick_centre(tables, current, longest)
        if limits is not None:
            left_out = _list_unserved(limits, current, waiting)
            if left_out and np.random.random() < 0.3:
                centre = waiting[np.random.randint(left_out)]
        if np.random.random() < _REWIRED_SHARE:
            _rewire(tables, limits, trial, centre, scratch)
            if _longest(trial) == np.inf:
                copy(current, trial)
        count = _ruin(tables, limits, trial, centre, removed)
        if limits is not None and left_out:
            count = _retry(tables, limits, current, centre, waiting[:left_out], removed, count)
        target = longest * (1 - 0.02 * np.random.random()) if energy.longest else np.inf
        _recreate(tables, limits, trial, removed, count, target)

        # In a matrix, removing a task can make its route longer, and so break a constraint.
        new_longest = _longest(trial)
        if new_longest == np.inf:
            continue
        worse = energy.mean_time * (_total(trial) - _total(current)) / len(best.times)
        worse += energy.longest * (new_longest - longest)
        if limits is not None:
            further = travel(tables, trial) - travel(tables, current)
            worse += energy.mean_travel * further / len(best.times)
            penalty = -_penalise(limits, waiting[:left_out], energy.penalty_growth)
            new_left_out = _list_unserved(limits, trial, waiting)
            penalty += _penalise(limits, waiting[:new_left_out], 0.0)
            if energy.unserved < np.inf:
                worse += energy.unserved * penalty
            elif new_left_out != left_out:
                worse = np.inf * (new_left_out - left_out)
        if worse < temperature * np.random.exponential():
            copy(trial, current)
        if new_left_out < fewest or (new_left_out == fewest and _is_better(trial, best)):
            if limits is None:
                _retime(tables, trial)
            if new_left_out < fewest or _is_better(trial, best):
                copy(trial, best)
                fewest = new_left_out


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
        if plan.links[OWNER, task] < 0 or plan.times[plan.links[OWNER, task]] < longest:
            task = np.random.randint(len(tables.remoteness))
    return task


@kernel
def _rewire(
    tables: Tables, limits: Limits | None, plan: Plan, task: int, scratch: np.ndarray
) -> None:
    """Links a task to a neighbour by reversing a segment (2-opt) or swapping tails (2-opt*)."""
    first, second, joined = scratch[0], scratch[1], scratch[2]
    other = tables.neighbours[task, np.random.randint(min(10, tables.neighbours.shape[1]))]
    one, two = plan.links[OWNER, task], plan.links[OWNER, other]
    is_whole = np.random.random() < 0.1
    if is_whole:
        two = np.random.randint(len(plan.times))
    if min(one, two) < 0:
        return
    ones, twos = read_route(tables, plan, one, first), read_route(tables, plan, two, second)
    cut = 0 if is_whole else _position(first, task) + 1
    if one == two:
        other_cut = ones if is_whole else _position(first, other) + 1
        _reverse(first, min(cut, other_cut), max(cut, other_cut))
        lay_route(tables, plan, one, first, ones)
    else:
        if np.random.random() < 0.5:
            _reverse(second, 0, twos)
        other_cut = 0 if is_whole else _position(second, other)
        count = _append(joined, _append(joined, 0, first, 0, cut), second, other_cut, twos)
        lay_route(tables, plan, one, joined, count)
        lay_route(tables, plan, two, second, _append(second, other_cut, first, cut, ones))
    if limits is not None:
        schedule(tables, limits, plan, one)
        schedule(tables, limits, plan, two)


@kernel
def _ruin(
    tables: Tables, limits: Limits | None, plan: Plan, centre: int, removed: np.ndarray
) -> int:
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
        link(tables, plan, before, after)
        if limits is None:
            plan.times[vehicle] += (plan.leg[before] - saved) * tables.slowness[vehicle]
        else:
            schedule(tables, limits, plan, vehicle)
        strings -= 1
        if strings == 0:
            break
    return count


@kernel
def _retry(
    tables: Tables,
    limits: Limits,
    plan: Plan,
    centre: int,
    waiting: np.ndarray,
    removed: np.ndarray,
    count: int,
) -> int:
    """Adds some of the `waiting` tasks to the `count` removed ones, and returns the new count."""
    first = count
    for task in tables.neighbours[centre]:
        if plan.links[OWNER, task] < 0 and limits.is_possible[task]:
            removed[count], count = task, count + 1
            if count == first + _RETRIED_NEARBY:
                break
    offset = np.random.randint(len(waiting))
    for index in range(min(len(waiting), _RETRIED - _RETRIED_NEARBY)):
        removed[count] = waiting[(offset + index) % len(waiting)]
        count += first + _position(removed[first:], removed[count]) == count
    return count


@kernel
def _recreate(
    tables: Tables,
    limits: Limits | None,
    plan: Plan,
    removed: np.ndarray,
    count: int,
    target: float,
) -> None:
    """Reinserts each removed task where it adds the least time, penalising time over `target`."""
    is_sorted, luck, priority = np.random.random() < 0.3, np.random.random(), tables.remoteness
    price = 1.0 if luck < 0.3 else 10.0 if luck < 0.72 else 1000.0
    scans = len(tables.remoteness) <= _SCANNED_TASKS or np.random.random() < 0.03
    delay_price = 0.0
    if limits is not None:
        is_sorted, delay_price = np.random.random() < 0.6, np.random.random() ** 4
        priority = limits.priorities[np.random.randint(len(limits.priorities))]
    for left in range(count, 0, -1):
        pick = np.random.randint(left)
        for index in range(left if is_sorted else 0):
            if priority[removed[index]] > priority[removed[pick]]:
                pick = index
        task, removed[pick] = removed[pick], removed[left - 1]
        prices = target, price, delay_price
        slot = _cheapest_slot(tables, limits, plan, task, prices, scans)
        if slot < 0:
            continue
        vehicle, following, old = plan.links[OWNER, slot], plan.links[NEXT, slot], plan.leg[slot]
        link(tables, plan, slot, task)
        link(tables, plan, task, following)
        plan.links[OWNER, task] = vehicle
        if limits is None:
            added = plan.leg[slot] + plan.leg[task] - old
            plan.times[vehicle] += added * tables.slowness[vehicle]
        else:
            schedule(tables, limits, plan, vehicle)


@kernel
def _cheapest_slot(
    tables: Tables,
    limits: Limits | None,
    plan: Plan,
    task: int,
    prices: tuple[float, float, float],
    scans: bool,
) -> int:
    """Returns the node after which to insert the task, or -1 if it fits nowhere."""
    links, tasks, vehicles = plan.links, len(tables.remoteness), len(plan.times)
    into, onward, (target, price, delay_price) = tables.legs_back[task], tables.legs[task], prices

    def cheaper(least: tuple[float, int], slot: int) -> tuple[float, int]:
        vehicle, further = links[OWNER, slot], onward[links[NEXT, slot]]
        there = into[slot] if slot < tasks else tables.legs[slot, task]
        slowness = tables.slowness[vehicle]
        cost = later = (there + further - plan.leg[slot]) * slowness
        if limits is not None and cost < least[0]:
            later = delay(limits, plan, task, slot, there * slowness, further * slowness)
            cost += delay_price * later
        cost += price * max(later - max(target - plan.times[vehicle], 0.0), 0.0)
        return (cost, int(slot)) if cost < least[0] else least

    least, tried = (np.inf, -1), 0
    if not scans:
        for start in range(tasks, tasks + vehicles):
            least = cheaper(cheaper(least, start), links[PREVIOUS, start + vehicles])
        for neighbour in tables.neighbours[task]:
            if links[OWNER, neighbour] >= 0:
                least = cheaper(cheaper(least, neighbour), links[PREVIOUS, neighbour])
                tried += 1
                # Under constraints, the nearest legs often cannot take the task.
                if tried == _NEIGHBOURS_TRIED * (1 if limits is None else 3):
                    break
    if least[1] < 0:
        for slot in range(tasks + vehicles):
            if links[OWNER, slot] >= 0:
                least = cheaper(least, slot)
    return least[1]


@kernel
def _list_unserved(limits: Limits, plan: Plan, waiting: np.ndarray) -> int:
    """Writes the unserved tasks that some plan might serve into `waiting`, and counts them."""
    count = 0
    for task in range(len(limits.is_possible)):
        if plan.links[OWNER, task] < 0 and limits.is_possible[task]:
            waiting[count], count = task, count + 1
    return count


@kernel
def _penalise(limits: Limits, tasks: np.ndarray, growth: float) -> float:
    """Raises the tasks' penalties by `growth`, and returns their sum."""
    total = 0.0
    for task in tasks:
        limits.penalties[task] += growth
        total += limits.penalties[task]
    return total


@kernel
def travel(tables: Tables, plan: Plan) -> float:
    total = 0.0
    for node in range(len(plan.leg) - len(plan.times)):
        if plan.links[OWNER, node] >= 0:
            total += plan.leg[node] * tables.slowness[plan.links[OWNER, node]]
    return total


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
