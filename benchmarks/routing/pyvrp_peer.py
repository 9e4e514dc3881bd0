"""PyVRP with its default settings, for the least distance from one depot with one kind of van."""

import time

import numpy as np
import pyvrp

from zoo.core.methods import Budget
from zoo.core.types import Json
from zoo.problems.routing.instances.missions import Mission
from zoo.problems.routing.solution.answers import describe

_LONGEST_LEG, _NEVER = 1e5, 10**12


def solve(mission: Mission, budget: Budget) -> Json:
    """The limit is in CPU seconds, and leaves out building the model."""
    (tasks, vehicles), limits = mission.size, mission.limits
    is_rounded = mission.places.metric in ("EUC_2D", "FLOOR_2D")
    scale = mission.places.scale if is_rounded else _LONGEST_LEG / mission.longest_leg

    # Durations are rounded up and limits down, so that its plans are feasible in real numbers.
    def up(values: np.ndarray) -> np.ndarray:
        return np.ceil(scale * values - 1e-6).astype(int)

    def down(values: np.ndarray) -> np.ndarray:
        return np.minimum(scale * values + 1e-6, _NEVER).astype(int)

    legs = mission.places.distances(np.append(mission.starts[0], mission.tasks))
    columns = limits.demand.astype(int), up(limits.service), up(limits.opens), down(limits.closes)
    clients = [
        pyvrp.Client(1 + task, [demand], [], *times)
        for task, (demand, *times) in enumerate(np.transpose(columns).tolist())
    ]
    vans = pyvrp.VehicleType(
        vehicles,
        [int(limits.capacity[0])],
        fixed_cost=int(scale * mission.objective.vehicle_cost),
        tw_early=up(limits.available)[0],
        tw_late=down(limits.deadline)[0],
    )
    locations = [pyvrp.Location(0, 0) for _ in range(tasks + 1)]
    depot, matrices = pyvrp.Depot(0), ([up(legs)], [up(legs / mission.speeds[0])])
    data = pyvrp.ProblemData(locations, clients, [depot], [vans], *matrices)
    deadline = time.process_time() + budget.time_limit
    found = pyvrp.solve(data, lambda _: time.process_time() > deadline, budget.seed, False).best
    routes = [[stop.idx for stop in route if stop.is_client()] for route in found.routes()]
    routes = routes if found.is_feasible() else []
    return describe(mission, routes + [[]] * (vehicles - len(routes)))
