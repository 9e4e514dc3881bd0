"""OR-Tools' guided local search, started from farthest insertion."""

import numpy as np
from ortools.constraint_solver import pywrapcp, routing_enums_pb2

from zoo.core.problem import Budget
from zoo.core.types import Json
from zoo.problems.routing.instances import Mission
from zoo.problems.routing.solution import describe
from zoo.problems.routing.solvers.rules import farthest

_LONGEST_LEG, _SPAN_COST = 1e5, 100


def warm_ortools(mission: Mission, budget: Budget) -> Json:
    tasks, vehicles = mission.size
    starts = list(range(tasks, tasks + vehicles))
    manager = pywrapcp.RoutingIndexManager(
        len(mission.legs), vehicles, starts, [start + vehicles for start in starts]
    )
    model = pywrapcp.RoutingModel(manager)
    scaled = mission.legs * _LONGEST_LEG / mission.legs.max()
    by_speed = {
        speed: model.RegisterTransitMatrix(np.rint(scaled / speed).astype(int).tolist())
        for speed in set(mission.speeds)
    }
    transits = [by_speed[speed] for speed in mission.speeds]
    for vehicle, transit in enumerate(transits):
        model.SetArcCostEvaluatorOfVehicle(transit, vehicle)
    model.AddDimensionWithVehicleTransits(transits, 0, 10**12, True, "time")
    model.GetDimensionOrDie("time").SetGlobalSpanCostCoefficient(_SPAN_COST)

    settings = pywrapcp.DefaultRoutingSearchParameters()
    guided = routing_enums_pb2.LocalSearchMetaheuristic.GUIDED_LOCAL_SEARCH
    settings.local_search_metaheuristic = guided
    settings.time_limit.FromMilliseconds(int(1000 * budget.time_limit))
    model.CloseModelWithParameters(settings)
    first = [[manager.NodeToIndex(task) for task in route] for route in farthest(mission)]
    found = model.SolveFromAssignmentWithParameters(
        model.ReadAssignmentFromRoutes(first, True), settings
    )
    routes: list[list[int]] = [[] for _ in starts]
    for vehicle, route in enumerate(routes):
        index = model.Start(vehicle)
        while not model.IsEnd(index := found.Value(model.NextVar(index))):
            route.append(manager.IndexToNode(index))
    return describe(mission, routes)
