"""Numba kernels for ruin and recreate with annealing (Christiaens and Vanden Berghe, 2020)."""

from typing import NamedTuple

import numpy as np

from zoo.core.kernels import inlined_kernel, kernel
from zoo.problems.routing.solvers.insertion import Prices, cheapest_slot
from zoo.problems.routing.solvers.plans import (
    DISTANCE,
    GAPS,
    NEXT,
    OWNER,
    PREVIOUS,
    STOPS,
    Plan,
    Tables,
    copy,
    copy_changes,
    finish,
    is_feasible,
    lay_route,
    longest,
    move,
    read_route,
    schedule,
    task_count,
    update,
)

_SHORT_STRING, _LONG_STRING = 8, 25
_REWIRED_SHARE = 0.15
_TOLERANCE = 1e-11
# A step tries again at most so many unserved tasks, of which the first few are near its centre.
_RETRIED, _RETRIED_NEARBY = 8, 4


class Guide(NamedTuple):
    """What the search knows about the tasks, and its scratch space."""

    neighbours: np.ndarray
    """Each task's nearest tasks, closest first, including itself."""
    priorities: np.ndarray
    """Each row ranks the tasks in one way in which they may be reinserted, highest first."""
    penalties: np.ndarray
    """The cost of leaving each task unserved, which grows while it is; 0 if none can serve it."""
    scratch: np.ndarray
    quotes: np.ndarray


class Energy(NamedTuple):
    """The weights of what the annealing minimises, and the limits that it keeps to."""

    longest: float = 0.0
    time: float = 0.0
    travel: float = 0.0
    """These two weigh sums over the vehicles: of their finishing times, and their time driving."""
    distance: float = 0.0
    vehicle: float = 0.0
    unserved: float = np.inf
    """Multiplies `Guide.penalties`. If infinite, the number of unserved tasks alone decides."""
    penalty_growth: float = 0.0
    gap: float = np.inf
    deadline: float = np.inf
    most_vehicles: float = np.inf


@kernel
def anneal(
    tables: Tables,
    guide: Guide,
    plans: tuple[Plan, Plan, Plan],
    steps: int,
    temperature: float,
    energy: Energy,
    objective: Energy,
    seed: int,
) -> None:
    """Runs `steps` annealing steps on the first of the `plans`. The second is scratch.

    The third keeps the plan with the fewest unserved tasks, then the lowest `objective`, and then
    the least distance.
    """
    np.random.seed(seed)  # Numba has a generator of its own.
    (current, trial, best), removed, waiting = plans, guide.scratch[0], guide.scratch[3]
    if _retimed(tables, current, energy) == np.inf:
        copy(best, current)
    copy(current, trial)
    fewest, record = _list_unserved(guide, best, waiting), _measure(tables, best, objective)
    left_out, level = _list_unserved(guide, current, waiting), _measure(tables, current, energy)
    for _ in range(steps):
        latest = longest(current)
        centre = _pick_centre(current, latest if energy.longest else 0.0)
        if left_out and np.random.random() < 0.3:
            centre = waiting[_draw(left_out)]
        if np.random.random() < _REWIRED_SHARE:
            _rewire(tables, guide, trial, centre)
            if _measure(tables, trial, energy) == np.inf:
                copy_changes(trial, current, trial)
        count = ruined = _ruin(tables, guide, trial, centre)
        if left_out:
            count = _retry(guide, current, centre, waiting[:left_out], count)
        penalty = -_penalise(guide, removed[ruined:count], 0.0)
        failed = _recreate(tables, guide, trial, count, energy, latest)
        penalty += _penalise(guide, removed[:failed], 0.0)
        _penalise(guide, waiting[:left_out], energy.penalty_growth)

        new_level, more_out = _measure(tables, trial, energy), failed - (count - ruined)
        worse = new_level - level
        if energy.unserved < np.inf:
            worse += energy.unserved * penalty
        elif more_out and new_level < np.inf:
            worse = np.inf * more_out
        if new_level < np.inf and left_out + more_out <= fewest:
            to_beat = record if left_out + more_out == fewest else np.inf
            if _is_better(trial, _measure(tables, trial, objective), best, to_beat):
                # A huge leg makes running sums lose short ones to rounding.
                cost = _retimed(tables, trial, objective)
                if _is_better(trial, cost, best, to_beat):
                    copy(trial, best)
                    fewest, record = left_out + more_out, cost
        if worse < temperature * np.random.exponential():
            copy_changes(trial, trial, current)
            level = new_level
            left_out = _list_unserved(guide, current, waiting) if left_out or failed else 0
        else:
            copy_changes(trial, current, trial)


@inlined_kernel
def _measure(tables: Tables, plan: Plan, energy: Energy) -> float:
    """Returns the energy without the unserved tasks, or infinity if the plan breaks a limit."""
    total, latest, used = 0.0, 0.0, 0
    for vehicle in range(len(plan.routes)):
        if not is_feasible(tables, plan, vehicle):
            return np.inf
        time, rate = (
            finish(plan, vehicle),
            energy.distance + energy.travel * tables.slowness[vehicle],
        )
        total += energy.time * time + rate * plan.routes[vehicle, DISTANCE]
        if plan.routes[vehicle, GAPS]:
            total += energy.gap * plan.routes[vehicle, GAPS]
        latest, used = max(latest, time), used + (plan.routes[vehicle, STOPS] > 0)
    if latest > energy.deadline or used > energy.most_vehicles:
        return np.inf
    return total + energy.longest * latest + energy.vehicle * used


@kernel
def _retimed(tables: Tables, plan: Plan, energy: Energy) -> float:
    for vehicle in range(len(plan.routes)):
        schedule(tables, plan, vehicle)
    return _measure(tables, plan, energy)


@inlined_kernel
def _is_better(plan: Plan, cost: float, best: Plan, record: float) -> bool:
    if not abs(cost - record) <= _TOLERANCE * min(cost, record):
        return cost < record
    length, best_length = 0.0, 0.0
    for vehicle in range(len(plan.routes)):
        length += plan.routes[vehicle, DISTANCE]
        best_length += best.routes[vehicle, DISTANCE]
    return length < best_length * (1 - _TOLERANCE)


@inlined_kernel
def _draw(count: int) -> int:
    return int(np.random.random() * count)


@inlined_kernel
def _pick_centre(plan: Plan, latest: float) -> int:
    """Picks a random task, with a bias towards the routes that finish no sooner than `latest`."""
    task = _draw(task_count(plan))
    for _ in range(len(plan.routes) // 2):
        if plan.links[task, OWNER] >= 0 and finish(plan, plan.links[task, OWNER]) >= latest:
            break
        task = _draw(task_count(plan))
    return task


@kernel
def _rewire(tables: Tables, guide: Guide, plan: Plan, task: int) -> None:
    """Links a task to a neighbour by reversing a segment (2-opt) or swapping tails (2-opt*)."""
    first, second, joined = guide.scratch[0], guide.scratch[1], guide.scratch[2]
    other = guide.neighbours[task, _draw(min(10, guide.neighbours.shape[1]))]
    one, two = plan.links[task, OWNER], plan.links[other, OWNER]
    is_whole = np.random.random() < 0.1
    if is_whole:
        two = _draw(len(plan.routes))
    if min(one, two) < 0:
        return
    ones, twos = read_route(plan, one, first), read_route(plan, two, second)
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


@kernel
def _ruin(tables: Tables, guide: Guide, plan: Plan, centre: int) -> int:
    """Removes strings of consecutive tasks near `centre`, and returns the number removed."""
    links, removed, tasks, count = plan.links, guide.scratch[0], task_count(plan), 0
    most = _LONG_STRING if np.random.random() < 0.1 else _SHORT_STRING
    wanted, one_a_route, cut_routes = 1 + _draw(2 * most), np.random.random() < 0.6, 0
    for task in guide.neighbours[centre]:
        vehicle = links[task, OWNER]
        if vehicle < 0 or (one_a_route and cut_routes >> (vehicle & 63) & 1):
            continue
        cut_routes |= 1 << (vehicle & 63)
        stops = int(plan.routes[vehicle, STOPS])
        size = 1 + _draw(min(most, stops))
        # Some strings are split: a few tasks in their middle stay.
        kept = _draw(min(stops - size, most) + 1) if np.random.random() < 0.3 else 0
        first_kept, node = _draw(size), task
        for _ in range(_draw(size + kept)):
            node = links[node, PREVIOUS] if links[node, PREVIOUS] < tasks else node
        for position in range(size + kept):
            if node >= tasks:
                break
            if not first_kept < position <= first_kept + kept:
                move(tables, plan, node, -1)
                removed[count], count = node, count + 1
            node = links[node, NEXT]
        update(tables, plan, vehicle)
        if count >= wanted:
            break
    return count


@kernel
def _retry(guide: Guide, plan: Plan, centre: int, waiting: np.ndarray, count: int) -> int:
    """Adds some of the `waiting` tasks to the `count` removed ones, and returns the new count."""
    removed, first = guide.scratch[0], count
    for task in guide.neighbours[centre]:
        if plan.links[task, OWNER] < 0 and guide.penalties[task]:
            removed[count], count = task, count + 1
            if count == first + _RETRIED_NEARBY:
                break
    offset = _draw(len(waiting))
    for index in range(min(len(waiting), _RETRIED - _RETRIED_NEARBY)):
        removed[count] = waiting[(offset + index) % len(waiting)]
        count += first + _position(removed[first:], removed[count]) == count
    return count


@kernel
def _recreate(
    tables: Tables, guide: Guide, plan: Plan, count: int, energy: Energy, latest: float
) -> int:
    """Reinserts the removed tasks. Returns how many fit nowhere, and lists those instead."""
    removed, way, luck = guide.scratch[0], _draw(len(guide.priorities) + 2), np.random.random()
    target = latest * (1 - 0.02 * np.random.random()) if energy.longest else np.inf
    overtime = 1.0 if luck < 0.3 else 10.0 if luck < 0.72 else 1000.0
    # With windows, an insertion that delays its vehicle little leaves more room for others.
    delay = np.random.random() ** 4 if tables.has_windows and not energy.distance else 0.0
    tried = 0 if np.random.random() < 0.03 else guide.neighbours.shape[1]
    used, failed = 0, 0
    for vehicle in range(len(plan.routes)):
        used += plan.routes[vehicle, STOPS] > 0
    for done in range(count):
        pick = done + _draw(count - done)
        for index in range(done, count if way < len(guide.priorities) else 0):
            if guide.priorities[way, removed[index]] > guide.priorities[way, removed[pick]]:
                pick = index
        task, removed[pick] = removed[pick], removed[done]
        fee = energy.vehicle * (overtime if energy.longest else 1.0)
        fee = fee if used < energy.most_vehicles else np.inf
        by_time, allows_gaps = not energy.distance, energy.gap < np.inf
        prices = Prices(
            by_time, target, overtime, delay, fee, 0.0, False, energy.deadline, allows_gaps
        )
        slot = cheapest_slot(
            tables, plan, task, prices, guide.neighbours[task][:tried], guide.quotes
        )
        if slot < 0:
            removed[failed], failed = task, failed + 1
            continue
        vehicle = plan.links[slot, OWNER]
        used += not plan.routes[vehicle, STOPS]
        move(tables, plan, task, slot)
        update(tables, plan, vehicle)
    return failed


@kernel
def _list_unserved(guide: Guide, plan: Plan, waiting: np.ndarray) -> int:
    """Writes the unserved tasks that some plan might serve into `waiting`, and counts them."""
    count = 0
    for task in range(len(guide.penalties)):
        if plan.links[task, OWNER] < 0 and guide.penalties[task]:
            waiting[count], count = task, count + 1
    return count


@inlined_kernel
def _penalise(guide: Guide, tasks: np.ndarray, growth: float) -> float:
    """Raises the tasks' penalties by `growth`, and returns their sum."""
    total = 0.0
    for task in tasks:
        guide.penalties[task] += growth
        total += guide.penalties[task]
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
