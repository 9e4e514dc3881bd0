"""Numba kernels that find where a task is cheapest to insert, for the rules and the search."""

from typing import NamedTuple

import numpy as np

from zoo.core.kernels import inlined_kernel, kernel
from zoo.problems.routing.instances.objectives import SEED_PRICE
from zoo.problems.routing.solvers.plans import (
    CLOSES,
    DEMAND,
    DEPARTURE,
    DISTANCE,
    FINISH,
    LATEST,
    LENGTH,
    NEXT,
    OPENS,
    OWNER,
    PREVIOUS,
    REST,
    ROOM,
    SERVICE,
    STOPS,
    Plan,
    Tables,
    finish,
    longest,
    move,
    road,
    task_count,
    update,
)

# If the routes that have room hold more tasks than this, an insertion tries only their ends and
# the legs next to some of the task's nearest neighbours.
_SCANNED_TASKS, _NEIGHBOURS_TRIED = 60, 16
_BASE, _RATE, _FREE_DELAY, _MOST_DELAY = QUOTE_COLUMNS = range(4)


class Prices(NamedTuple):
    """What an insertion costs, besides the added travel."""

    by_time: bool
    """Whether that travel counts as a time, or else as a distance."""
    target: float = np.inf
    overtime: float = 0.0
    """The price of each unit by which the vehicle's finish rises above the target."""
    delay: float = 0.0
    """The price of each unit by which that finish rises at all, if there are windows."""
    vehicle: float = 0.0
    """The price of using one more vehicle."""
    room: float = 0.0
    """The price of a task's share of the capacity, as a multiple of that share of the route."""
    seeds: bool = False
    """Whether a new route counts for only a tenth of its cost."""
    deadline: float = np.inf
    allows_gaps: bool = False


@inlined_kernel
def cheapest_slot(
    tables: Tables, plan: Plan, task: int, prices: Prices, near: np.ndarray, quotes: np.ndarray
) -> int:
    """Returns the node after which to insert the task, or -1 if it fits nowhere.

    `near` lists the task's nearest tasks, or none to have every leg tried. `quotes` is scratch.
    """
    links, legs, (tasks, vehicles) = plan.links, plan.legs, (task_count(plan), len(plan.routes))
    into, onward, own = tables.legs_back[task], tables.legs[task], tables.nodes[task]

    def cheaper(least: tuple[float, int], node: int) -> tuple[float, int]:
        # Numba checks a signed index for being negative.
        slot = np.uint32(node)
        vehicle, further = np.uint32(links[slot, OWNER]), onward[np.uint32(links[slot, NEXT])]
        there = into[slot] if slot < tasks else tables.legs[slot, task]
        extra = there + further - legs[slot, LENGTH]
        cost = quotes[vehicle, _BASE] + quotes[vehicle, _RATE] * extra
        if not cost < least[0]:
            return least
        if max(there, further, legs[slot, LENGTH]) >= tables.gap:
            if max(there, further) >= tables.gap and not prices.allows_gaps:
                return least
            there, further = road(tables, there), road(tables, further)
            extra = there + further - road(tables, legs[slot, LENGTH])
        slowness = tables.slowness[vehicle]
        delay = extra * slowness + own[SERVICE]
        if tables.has_windows:
            start = max(legs[slot, DEPARTURE] + there * slowness, own[OPENS])
            arrival = start + own[SERVICE] + further * slowness
            if start > own[CLOSES] or arrival > legs[slot, LATEST]:
                return least
            delay = max(arrival + legs[slot, REST] - plan.routes[vehicle, FINISH], 0.0)
            cost += prices.delay * delay
        cost += prices.overtime * max(delay - quotes[vehicle, _FREE_DELAY], 0.0)
        return (
            (cost, int(node))
            if cost < least[0] and delay <= quotes[vehicle, _MOST_DELAY]
            else least
        )

    least, tried = (np.inf, -1), 0
    if _quote(tables, plan, task, prices, quotes) > _SCANNED_TASKS and len(near):
        for start in range(tasks, tasks + vehicles):
            if quotes[start - tasks, _BASE] < np.inf:
                least = cheaper(cheaper(least, start), links[start + vehicles, PREVIOUS])
        for neighbour in near:
            owner, previous = (
                links[np.uint32(neighbour), OWNER],
                links[np.uint32(neighbour), PREVIOUS],
            )
            if owner >= 0 and quotes[np.uint32(owner), _BASE] < np.inf:
                least = cheaper(cheaper(least, neighbour), previous)
                tried += 1
                # With windows, the nearest legs often cannot take the task.
                if tried == _NEIGHBOURS_TRIED * (3 if tables.has_windows else 1):
                    break
    for vehicle in range(vehicles if least[1] < 0 else 0):
        slot = tasks + vehicle
        while quotes[vehicle, _BASE] < np.inf and slot < tasks + vehicles:
            least, slot = cheaper(least, slot), links[slot, NEXT]
    return least[1]


@inlined_kernel
def _quote(tables: Tables, plan: Plan, task: int, prices: Prices, quotes: np.ndarray) -> float:
    """Writes each vehicle's terms, and returns the number of stops on routes that may take it.

    The terms are a base price, which is infinite for the other routes, a rate for added distance,
    the delay that is free of overtime, and the most delay that is allowed.
    """
    routes, demand, stops = plan.routes, tables.nodes[task, DEMAND], 0.0
    for vehicle in range(len(routes)):
        quotes[vehicle, _BASE] = np.inf
        is_late = routes[vehicle, FINISH] == np.inf
        if is_late or demand > routes[vehicle, ROOM] or not tables.served_by[task, vehicle]:
            continue
        base, rate = 0.0, tables.slowness[vehicle] if prices.by_time else 1.0
        if not routes[vehicle, STOPS]:
            if tables.twin[vehicle] >= 0 and not routes[tables.twin[vehicle], STOPS]:
                continue
            discount = SEED_PRICE if prices.seeds else 1.0
            base, rate = discount * prices.vehicle, discount * rate
        if prices.room and demand:
            share = prices.room * demand / tables.capacity[vehicle]
            base, rate = base + share * routes[vehicle, DISTANCE], rate + share
        quotes[vehicle, _BASE], quotes[vehicle, _RATE] = base, rate
        now, end = routes[vehicle, FINISH], len(plan.links) - len(routes) + vehicle
        quotes[vehicle, _FREE_DELAY] = max(prices.target, finish(plan, vehicle)) - now
        quotes[vehicle, _MOST_DELAY] = min(prices.deadline, tables.nodes[end, CLOSES]) - now
        stops += routes[vehicle, STOPS]
    return stops


@kernel
def insert(
    tables: Tables, plan: Plan, task: int, prices: Prices, near: np.ndarray, quotes: np.ndarray
) -> float:
    """Inserts the task if it fits, and returns the latest finish."""
    slot = cheapest_slot(tables, plan, task, prices, near, quotes)
    if slot >= 0:
        move(tables, plan, task, slot)
        update(tables, plan, plan.links[slot, OWNER])
    return longest(plan)
