"""The search's plans, and Numba kernels that change and time their routes.

Nodes are numbered as in `Mission.legs`, and routes are doubly linked lists from start to end.
"""

from typing import NamedTuple

import numpy as np

from zoo.core.kernels import kernel

NEXT, PREVIOUS, OWNER = range(3)
SERVICE, DEMAND, OPENS, CLOSES = range(4)
DEPARTURE, LATEST, REST = range(3)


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


class Limits(NamedTuple):
    """A mission's constraints. Kernels take None instead, and then compile without the checks."""

    times: np.ndarray
    """Each node's SERVICE, DEMAND, OPENS and CLOSES. A shift opens a start and closes an end."""
    capacity: np.ndarray
    served_by: np.ndarray
    """Whether each task (row) may go to each vehicle."""
    is_possible: np.ndarray
    """False for a task that no plan can serve."""
    priorities: np.ndarray
    """Each row ranks the tasks in one way in which they may be reinserted, highest first."""
    penalties: np.ndarray
    """The cost of leaving each task unserved, which grows for as long as it is."""


class Plan(NamedTuple):
    links: np.ndarray
    """Each node's NEXT, PREVIOUS and OWNER; `[3, nodes]`. A task in no route has the owner -1."""
    leg: np.ndarray
    """The length of the leg that leaves each node."""
    times: np.ndarray
    schedule: np.ndarray
    """Under constraints, each node's DEPARTURE; and at the end of its leg, the LATEST allowed
    arrival and the REST of the route's travel and service."""
    room: np.ndarray
    """Under constraints, each vehicle's unused capacity."""


@kernel
def copy(source: Plan, target: Plan) -> None:
    for row in range(3):
        for node in range(len(source.leg)):
            target.links[row, node] = source.links[row, node]
    for node in range(len(source.leg)):
        target.leg[node] = source.leg[node]
    for vehicle in range(len(source.times)):
        target.times[vehicle] = source.times[vehicle]
    for vehicle in range(len(source.room)):
        target.room[vehicle] = source.room[vehicle]
    for node in range(len(source.schedule)):
        for column in range(3):
            target.schedule[node, column] = source.schedule[node, column]


@kernel
def lay_route(tables: Tables, plan: Plan, vehicle: int, route: np.ndarray, count: int) -> None:
    """Sets the vehicle's route to the first `count` tasks of `route`."""
    node = len(tables.remoteness) + vehicle
    end, length = node + len(plan.times), 0.0
    plan.links[OWNER, node] = vehicle
    for position in range(count + 1):
        following = route[position] if position < count else end
        link(tables, plan, node, following)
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
def link(tables: Tables, plan: Plan, node: int, following: int) -> None:
    plan.links[NEXT, node], plan.links[PREVIOUS, following] = following, node
    plan.leg[node] = tables.legs[node, following]


@kernel
def schedule(tables: Tables, limits: Limits, plan: Plan, vehicle: int) -> None:
    """Times the vehicle's route. Its time becomes infinite if it breaks a constraint."""
    tasks, times, slowness = len(tables.remoteness), limits.times, tables.slowness[vehicle]
    node, end = tasks + vehicle, tasks + len(plan.times) + vehicle
    now, load, is_kept = times[node, OPENS], 0.0, True
    while node != end:
        plan.schedule[node, DEPARTURE] = now
        now, node = now + plan.leg[node] * slowness, plan.links[NEXT, node]
        is_kept &= now <= times[node, CLOSES] and (node == end or limits.served_by[node, vehicle])
        now, load = max(now, times[node, OPENS]) + times[node, SERVICE], load + times[node, DEMAND]
    plan.room[vehicle] = limits.capacity[vehicle] - load
    plan.times[vehicle] = now if is_kept and plan.room[vehicle] >= 0 else np.inf
    latest, rest = times[end, CLOSES], 0.0
    while node != tasks + vehicle:
        node = plan.links[PREVIOUS, node]
        plan.schedule[node, LATEST], plan.schedule[node, REST] = latest, rest
        step = times[node, SERVICE] + plan.leg[node] * slowness
        latest, rest = min(times[node, CLOSES], latest - step), rest + step


@kernel
def delay(
    limits: Limits, plan: Plan, task: int, slot: int, drive_in: float, drive_on: float
) -> float:
    """Returns how much later the vehicle would finish with the task after `slot`, or infinity."""
    vehicle, times = plan.links[OWNER, slot], limits.times
    start = max(plan.schedule[slot, DEPARTURE] + drive_in, times[task, OPENS])
    arrival = start + times[task, SERVICE] + drive_on
    if start > times[task, CLOSES] or arrival > plan.schedule[slot, LATEST]:
        return np.inf
    if times[task, DEMAND] > plan.room[vehicle] or not limits.served_by[task, vehicle]:
        return np.inf
    return float(max(arrival + plan.schedule[slot, REST] - plan.times[vehicle], 0.0))
