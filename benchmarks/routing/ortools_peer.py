"""OR-Tools' guided local search, with our objective, started from farthest insertion."""

from typing import Any

import numpy as np
from ortools.constraint_solver import pywrapcp, routing_enums_pb2

from zoo.core.methods import Budget
from zoo.core.types import Json
from zoo.problems.routing.instances.missions import Mission
from zoo.problems.routing.solution.answers import describe
from zoo.problems.routing.solvers.rules import farthest

_LONGEST_LEG, _SPAN_COST, _NEVER, _UNSERVED_COST = 1e9, 100, 10**14, 10**15


def warm_ortools(mission: Mission, budget: Budget) -> Json:
    """Building the model and the first plan is not counted against its time limit."""
    tasks, vehicles = mission.size
    starts = list(range(tasks, tasks + vehicles))
    manager = pywrapcp.RoutingIndexManager(
        len(mission.legs), vehicles, starts, [start + vehicles for start in starts]
    )
    model = pywrapcp.RoutingModel(manager)
    _add_time(model, manager, mission)
    if mission.limits.stated:
        _add_loads_and_skills(model, manager, mission)

    settings = pywrapcp.DefaultRoutingSearchParameters()
    guided = routing_enums_pb2.LocalSearchMetaheuristic.GUIDED_LOCAL_SEARCH
    settings.local_search_metaheuristic = guided
    # Without this it rarely gets to the moves that serve more tasks.
    settings.use_multi_armed_bandit_concatenate_operators = bool(mission.limits.stated)
    settings.time_limit.FromMilliseconds(int(1000 * budget.time_limit))
    model.CloseModelWithParameters(settings)
    first = farthest(mission)
    indices = [[manager.NodeToIndex(task) for task in route] for route in first]
    assignment = model.ReadAssignmentFromRoutes(indices, True)
    assert assignment, "OR-Tools finds the starting plan infeasible."
    found = model.SolveFromAssignmentWithParameters(assignment, settings) or assignment
    routes: list[list[int]] = [[] for _ in starts]
    for vehicle, route in enumerate(routes):
        index = model.Start(vehicle)
        while not model.IsEnd(index := found.Value(model.NextVar(index))):
            route.append(manager.IndexToNode(index))
    return describe(mission, routes)


def _add_time(model: Any, manager: Any, mission: Mission) -> None:
    """Durations are rounded up and limits down, so that its plans are feasible in real numbers."""
    vehicles, limits = len(mission.speeds), mission.limits
    scale, service = _LONGEST_LEG / mission.legs.max(), np.pad(limits.service, (0, 2 * vehicles))

    def up(times: np.ndarray) -> Any:
        return np.ceil(scale * times).astype(int).tolist()

    def down(times: np.ndarray) -> Any:
        return np.minimum(scale * times, _NEVER).astype(int).tolist()

    by_speed = {
        speed: model.RegisterTransitMatrix(up(mission.legs / speed + service[:, None]))
        for speed in set(mission.speeds)
    }
    transits = [by_speed[speed] for speed in mission.speeds]
    waiting = _NEVER if limits.opens.any() or limits.available.any() else 0
    model.AddDimensionWithVehicleTransits(transits, waiting, _NEVER, True, "time")
    time = model.GetDimensionOrDie("time")
    time.SetGlobalSpanCostCoefficient(_SPAN_COST)
    for vehicle, transit in enumerate(transits):
        model.SetArcCostEvaluatorOfVehicle(transit, vehicle)
        model.SetVehicleUsedWhenEmpty(True, vehicle)
        # Every clock starts at 0, and a vehicle waits at its start until it is available.
        time.SlackVar(model.Start(vehicle)).SetMin(up(limits.available)[vehicle])
        time.CumulVar(model.End(vehicle)).SetMax(down(limits.deadline)[vehicle] + 1)
    for task, window in enumerate(zip(up(limits.opens), down(limits.closes), strict=True)):
        time.CumulVar(manager.NodeToIndex(task)).SetRange(*window)


def _add_loads_and_skills(model: Any, manager: Any, mission: Mission) -> None:
    (tasks, vehicles), limits = mission.size, mission.limits
    if np.isfinite(limits.capacity).any():
        demand = np.pad(np.ceil(limits.demand), (0, 2 * vehicles)).astype(int).tolist()
        capacity = np.minimum(limits.capacity, _NEVER).astype(int).tolist()
        loads = model.RegisterUnaryTransitVector(demand)
        model.AddDimensionWithVehicleCapacity(loads, 0, capacity, True, "load")
    for task in range(tasks):
        index = manager.NodeToIndex(task)
        model.AddDisjunction([index], _UNSERVED_COST)
        model.VehicleVar(index).RemoveValues(np.flatnonzero(~limits.can_serve[:, task]).tolist())
