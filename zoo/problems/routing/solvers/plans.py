"""The plans of the rules and the search, and Numba kernels that change and time their routes.

Nodes are numbered as in `Mission.legs`, and routes are doubly linked lists from start to end.
"""

from typing import NamedTuple

import numpy as np

from zoo.core.kernels import inlined_kernel, kernel
from zoo.problems.routing.instances.constraints import SLACK
from zoo.problems.routing.instances.missions import NO_ROAD, Mission, Routes

SERVICE, DEMAND, OPENS, CLOSES = range(4)
NEXT, PREVIOUS, OWNER, IS_CHANGED = range(4)
LENGTH, DEPARTURE, LATEST, REST = range(4)
DISTANCE, FINISH, ROOM, STOPS, GAPS = range(5)


class Tables(NamedTuple):
    """A mission as the kernels read it. Times count from `Mission.origin`."""

    legs: np.ndarray
    legs_back: np.ndarray
    """`Mission.legs_back`: the transposed distances, valid only between tasks."""
    nodes: np.ndarray
    """Each node's SERVICE, DEMAND, OPENS and CLOSES. A shift opens a start and closes an end."""
    served_by: np.ndarray
    """Whether each task (row) may go to each vehicle."""
    slowness: np.ndarray
    capacity: np.ndarray
    twin: np.ndarray
    """The last identical vehicle before each one, or -1."""
    gap: float
    """The length of a gap: a leg that no vehicle can drive. Gaps take no time and add no distance,
    so that the search can pass through plans that have some."""
    has_windows: bool

    @classmethod
    def of(cls, mission: Mission) -> "Tables":
        limits, (tasks, vehicles) = mission.limits, mission.size
        last_call = np.minimum(mission.origin, limits.deadline - mission.direct / mission.speeds)
        nodes = np.zeros((tasks + 2 * vehicles, 4))
        nodes[:tasks].T[:] = limits.service, limits.demand, limits.opens, SLACK * limits.closes
        nodes[tasks:-vehicles, OPENS] = np.maximum(limits.available, last_call)
        nodes[tasks:, CLOSES] = SLACK * np.tile(limits.deadline, 2)
        nodes[:, [OPENS, CLOSES]] -= mission.origin
        legs, legs_back, gap = mission.legs, mission.legs_back, np.inf
        too_long = min(NO_ROAD, 2 * (limits.max_time * mission.speeds).max() + 1)
        if mission.places.matrix is not None and legs.max() >= too_long:
            gap = 4 * legs[legs < too_long].max() + 1
            legs, legs_back = (np.where(x < too_long, x, gap) for x in (legs, legs_back))
        served_by, capacity = np.ascontiguousarray(limits.can_serve.T), SLACK * limits.capacity
        fleet = 1 / mission.speeds, capacity, _twins(mission)
        has_windows = bool(limits.stated & {"opens", "closes"})
        return cls(legs, legs_back, nodes, served_by, *fleet, float(gap), has_windows)


class Plan(NamedTuple):
    links: np.ndarray
    """Each node's NEXT, PREVIOUS and OWNER, which is -1 for a task in no route, and whether it
    IS_CHANGED since the last `copy_changes`."""
    legs: np.ndarray
    """The LENGTH of the leg that leaves each node. If there are windows, also its DEPARTURE; and at
    its end, the LATEST allowed arrival and the REST of the route's travel and service."""
    routes: np.ndarray
    """Each route's DISTANCE, FINISH, unused ROOM, and numbers of STOPS and GAPS."""
    changes: np.ndarray
    """The number of changed nodes, and then those nodes."""

    @classmethod
    def of(cls, tables: Tables, routes: Routes) -> "Plan":
        size = len(tables.nodes)
        links, changes = np.full((size, 4), -1, np.int32), np.zeros(size + 1, np.int32)
        links[:, IS_CHANGED] = 0
        plan = cls(links, np.zeros((size, 4)), np.zeros((len(routes), 5)), changes)
        for vehicle, route in enumerate(routes):
            lay_route(tables, plan, vehicle, np.array(route, np.int64), len(route))
        return plan

    def read(self, tables: Tables) -> list[list[int]]:
        """Returns the routes, with the first of any identical vehicles being the ones in use."""
        route = np.zeros(len(self.links), np.int64)
        routes = [route[: read_route(self, v, route)].tolist() for v in range(len(self.routes))]
        for vehicle in range(len(routes)):
            while (twin := tables.twin[vehicle]) >= 0 and not routes[twin]:
                routes[twin], routes[vehicle], vehicle = routes[vehicle], [], twin
        return routes


def _twins(mission: Mission) -> np.ndarray:
    limits, last, twins = mission.limits, dict[object, int](), []
    traits = mission.starts, mission.ends, mission.speeds, limits.capacity, limits.available
    for vehicle, own in enumerate(
        zip(*traits, limits.max_time, map(bytes, limits.can_serve), strict=True)
    ):
        twins.append(last.get(own, -1))
        last[own] = vehicle
    return np.array(twins)


@inlined_kernel
def task_count(plan: Plan) -> int:
    return len(plan.links) - 2 * len(plan.routes)


@inlined_kernel
def road(tables: Tables, length: float) -> float:
    return length if length < tables.gap else 0.0


@inlined_kernel
def finish(plan: Plan, vehicle: int) -> float:
    """Returns when the vehicle finishes, or 0 if it never leaves its start."""
    route = plan.routes
    return (
        float(route[vehicle, FINISH]) if route[vehicle, STOPS] + route[vehicle, DISTANCE] else 0.0
    )


@inlined_kernel
def longest(plan: Plan) -> float:
    latest = 0.0
    for vehicle in range(len(plan.routes)):
        latest = max(latest, finish(plan, vehicle))
    return latest


@inlined_kernel
def mark(plan: Plan, node: int) -> None:
    if not plan.links[np.uint32(node), IS_CHANGED]:
        plan.links[np.uint32(node), IS_CHANGED] = 1
        plan.changes[0] += 1
        plan.changes[plan.changes[0]] = node


@inlined_kernel
def copy_changes(trial: Plan, source: Plan, target: Plan) -> None:
    """Copies what has changed in the `trial`, which is one of the two other plans."""
    for index in range(1, trial.changes[0] + 1):
        node = np.uint32(trial.changes[index])
        trial.links[node, IS_CHANGED] = 0
        for column in range(3):
            target.links[node, column] = source.links[node, column]
        for column in range(4):
            target.legs[node, column] = source.legs[node, column]
    trial.changes[0] = 0
    for vehicle in range(len(source.routes)):
        for column in range(5):
            target.routes[vehicle, column] = source.routes[vehicle, column]


@kernel
def copy(source: Plan, target: Plan) -> None:
    for node in range(len(source.links)):
        mark(target, node)
    copy_changes(target, source, target)


@inlined_kernel
def link(tables: Tables, plan: Plan, node: int, following: int) -> None:
    mark(plan, node)
    mark(plan, following)
    plan.links[node, NEXT], plan.links[following, PREVIOUS] = following, node
    plan.legs[node, LENGTH] = tables.legs[node, following]


@inlined_kernel
def move(tables: Tables, plan: Plan, task: int, slot: int) -> None:
    """Inserts the task after the node `slot`, or with -1, removes it. Then call `update`."""
    is_removal = slot < 0
    if is_removal:
        slot, following = plan.links[task, PREVIOUS], plan.links[task, NEXT]
        link(tables, plan, slot, following)
        mark(plan, task)
        into, onward = tables.legs[slot, task], plan.legs[task, LENGTH]
        direct = plan.legs[slot, LENGTH]
    else:
        following, direct = plan.links[slot, NEXT], plan.legs[slot, LENGTH]
        link(tables, plan, slot, task)
        link(tables, plan, task, following)
        into, onward = plan.legs[slot, LENGTH], plan.legs[task, LENGTH]
    vehicle, sign = plan.links[slot, OWNER], -1 if is_removal else 1
    plan.links[task, OWNER] = -1 if is_removal else vehicle
    extra, routes = road(tables, into) + road(tables, onward) - road(tables, direct), plan.routes
    routes[vehicle, DISTANCE] += sign * extra
    routes[vehicle, FINISH] += sign * (
        extra * tables.slowness[vehicle] + tables.nodes[task, SERVICE]
    )
    routes[vehicle, ROOM] -= sign * tables.nodes[task, DEMAND]
    routes[vehicle, STOPS] += sign
    gaps = int(into >= tables.gap) + int(onward >= tables.gap) - int(direct >= tables.gap)
    routes[vehicle, GAPS] += sign * gaps


@inlined_kernel
def update(tables: Tables, plan: Plan, vehicle: int) -> None:
    """Brings a route's times up to date. Only waits for windows make its running sums wrong."""
    if tables.has_windows or not plan.routes[vehicle, STOPS]:
        schedule(tables, plan, vehicle)


@inlined_kernel
def schedule(tables: Tables, plan: Plan, vehicle: int) -> None:
    """Times the route afresh. Its finish becomes infinite if it breaks a task's constraints."""
    nodes, legs, slowness = tables.nodes, plan.legs, tables.slowness[vehicle]
    start = node = task_count(plan) + vehicle
    end, now, is_kept = start + len(plan.routes), nodes[start, OPENS], True
    distance, load, stops, gaps = 0.0, 0.0, -1, 0
    while node != end:
        mark(plan, node)
        legs[node, DEPARTURE], length = now, road(tables, legs[node, LENGTH])
        distance, stops, gaps = distance + length, stops + 1, gaps + (legs[node, LENGTH] > length)
        now, node = now + length * slowness, plan.links[node, NEXT]
        if node != end:
            is_kept &= now <= nodes[node, CLOSES] and tables.served_by[node, vehicle]
            now = max(now, nodes[node, OPENS]) + nodes[node, SERVICE]
            load += nodes[node, DEMAND]
    route = plan.routes
    route[vehicle, DISTANCE], route[vehicle, FINISH] = distance, now if is_kept else np.inf
    route[vehicle, ROOM] = tables.capacity[vehicle] - load
    route[vehicle, STOPS], route[vehicle, GAPS] = stops, gaps
    latest, rest = nodes[end, CLOSES], 0.0
    while tables.has_windows and node != start:
        node = plan.links[node, PREVIOUS]
        legs[node, LATEST], legs[node, REST] = latest, rest
        step = nodes[node, SERVICE] + road(tables, legs[node, LENGTH]) * slowness
        latest, rest = min(nodes[node, CLOSES], latest - step), rest + step


@inlined_kernel
def is_feasible(tables: Tables, plan: Plan, vehicle: int) -> bool:
    end, time = len(plan.links) - len(plan.routes) + vehicle, plan.routes[vehicle, FINISH]
    return bool(
        time < np.inf and time <= tables.nodes[end, CLOSES] and plan.routes[vehicle, ROOM] >= 0
    )


@kernel
def lay_route(tables: Tables, plan: Plan, vehicle: int, route: np.ndarray, count: int) -> None:
    """Sets the vehicle's route to the first `count` tasks of `route`."""
    node = task_count(plan) + vehicle
    end, plan.links[node, OWNER] = node + len(plan.routes), vehicle
    for position in range(count + 1):
        following = route[position] if position < count else end
        link(tables, plan, node, following)
        node, plan.links[following, OWNER] = following, vehicle
    schedule(tables, plan, vehicle)


@kernel
def read_route(plan: Plan, vehicle: int, route: np.ndarray) -> int:
    """Writes the vehicle's tasks into `route`, and returns how many there are."""
    tasks, count = task_count(plan), 0
    node = plan.links[tasks + vehicle, NEXT]
    while node < tasks:
        route[count], count, node = node, count + 1, plan.links[node, NEXT]
    return count
