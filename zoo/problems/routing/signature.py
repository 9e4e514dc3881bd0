"""The export's two signatures, and a client that routes missions through them."""

from collections.abc import Sequence

import numpy as np

from zoo.core.methods import Budget, Method, Predict
from zoo.core.types import Arrays, Json, Tensor
from zoo.exporting.layout import DEFAULT_SIGNATURE
from zoo.exporting.requests import only_row
from zoo.exporting.schema import SEED, TEXT, Input, Output, Signature
from zoo.problems.routing.distances import EUCLIDEAN, GREAT_CIRCLE
from zoo.problems.routing.instances.constraints import VEHICLE_DEFAULTS
from zoo.problems.routing.instances.missions import (
    MAX_TASKS,
    MAX_VALUE,
    MAX_VEHICLES,
    SPEED_RANGE,
    Mission,
)
from zoo.problems.routing.solution.answers import describe

MATRIX_SIGNATURE = "by_matrix"
POINT_METRICS = (EUCLIDEAN, GREAT_CIRCLE)
MAX_EFFORT, MAX_SEARCH_WORK = 10_000, 2_000_000
_ROUND_OVERHEAD = 200
EFFORT_RULE = (
    f"effort * (task_count + vehicle_count + {_ROUND_OVERHEAD}) may be at most {MAX_SEARCH_WORK}"
)
# The usual speed of one core, from which a time limit becomes an effort.
_SECONDS_PER_TASK, _SECONDS_PER_LOOK_AHEAD, _SECONDS_PER_ROUND_WORK = 1.5e-3, 1e-7, 1.8e-5
_PLANNED_SHARE = 0.85

_COORDINATE, _AMOUNT, _LIMIT = (-MAX_VALUE, MAX_VALUE), (0, MAX_VALUE), (0, np.inf)
_FLEET = {
    "task_count": Input(np.int32, within=(0, MAX_TASKS)),
    "vehicle_count": Input(np.int32, within=(1, MAX_VEHICLES)),
    "speeds": Input(np.float64, ("vehicle_count",), within=SPEED_RANGE),
    "has_end": Input(np.bool_, ("vehicle_count",)),
}
_POINTS = {
    "tasks": Input(np.float64, ("task_count", 2), within=_COORDINATE),
    "starts": Input(np.float64, ("vehicle_count", 2), within=_COORDINATE),
    "ends": Input(np.float64, ("vehicle_count", 2), within=_COORDINATE),
    "metric": Input(TEXT),
}
# Two counts give the size of the matrix, so the export trims and checks it itself.
_MATRIX = {"matrix": Input(np.float64, (None, None))}
_SEARCH = {
    "objective": Input(TEXT),
    "vehicle_cost": Input(np.float64, within=_AMOUNT),
    "effort": Input(np.int32, within=(0, MAX_EFFORT)),
    "seed": SEED,
}
_CONSTRAINTS = {
    "service": Input(np.float64, ("task_count",), within=_AMOUNT),
    "demand": Input(np.float64, ("task_count",), within=_AMOUNT),
    "available": Input(np.float64, ("vehicle_count",), within=_AMOUNT),
    "windows": Input(np.float64, ("task_count", 2), within=_LIMIT),
    "capacity": Input(np.float64, ("vehicle_count",), within=_LIMIT),
    "max_time": Input(np.float64, ("vehicle_count",), within=_LIMIT),
    "can_serve": Input(np.bool_, ("vehicle_count", "task_count")),
}


def _outputs(per_task: str) -> dict[str, Output]:
    by_task, by_vehicle = (per_task,), ("speeds",)
    return {
        **dict.fromkeys(("order", "unserved"), Output(np.int32, by_task, blank=-1)),
        "start_times": Output(np.float64, by_task, blank=-1),
        "route_sizes": Output(np.int32, by_vehicle),
        **dict.fromkeys(("leaves", "times", "loads", "distances"), Output(np.float64, by_vehicle)),
        **dict.fromkeys(("longest", "distance", "lower_bound"), Output(np.float64)),
    }


SIGNATURES = {
    DEFAULT_SIGNATURE: Signature(_FLEET | _SEARCH | _POINTS | _CONSTRAINTS, _outputs("tasks")),
    MATRIX_SIGNATURE: Signature(_FLEET | _SEARCH | _MATRIX | _CONSTRAINTS, _outputs("matrix")),
}


def make_request(name: str, batch: Sequence[Mission], effort: int = 0, seed: int = 0) -> Arrays:
    settings = {"effort": effort, "seed": seed}
    return SIGNATURES[name].request([_row(mission, name) | settings for mission in batch])


def _row(mission: Mission, name: str) -> Json:
    (tasks, vehicles), limits = mission.size, mission.limits
    numbers = {key: getattr(limits, key) for key in ("service", "demand", *VEHICLE_DEFAULTS)}
    numbers["windows"] = np.stack([limits.opens, limits.closes], axis=1)
    row: Json = {key: np.minimum(x, MAX_VALUE) for key, x in numbers.items()}  # JSON has no inf.
    row |= {"speeds": mission.speeds, "has_end": mission.has_end, "can_serve": limits.can_serve}
    row["objective"], row["vehicle_cost"] = mission.objective
    if name == MATRIX_SIGNATURE:
        return row | {"matrix": mission.legs}
    points = np.asarray(mission.places.points)[mission.nodes]
    row["tasks"], row["starts"], row["ends"] = np.split(points, [tasks, tasks + vehicles])
    return row | {"metric": mission.places.metric}


def name_for(mission: Mission) -> str:
    return DEFAULT_SIGNATURE if mission.places.metric in POINT_METRICS else MATRIX_SIGNATURE


def by_export(predict: Predict) -> Method:
    def export(mission: Mission, budget: Budget) -> Json:
        name = name_for(mission)
        request = make_request(name, [mission], _effort(mission, budget), budget.seed)
        row = only_row(predict(request, name))
        ends = np.cumsum(row["route_sizes"][: len(mission.speeds)])
        return describe(mission, [route.tolist() for route in np.split(row["order"], ends)[:-1]])

    return export


def usual_seconds(tasks: Tensor, vehicles: Tensor, effort: Tensor = 0) -> Tensor:
    """Estimates the time for one pass of the network and `effort` rounds of search."""
    one_pass = tasks * (_SECONDS_PER_TASK + _SECONDS_PER_LOOK_AHEAD * tasks * vehicles)
    return one_pass + _SECONDS_PER_ROUND_WORK * effort * round_work(tasks, vehicles)


def round_work(tasks: Tensor, vehicles: Tensor) -> Tensor:
    """Returns a number in proportion to the time of one round of the export's search."""
    return tasks + vehicles + _ROUND_OVERHEAD


def _effort(mission: Mission, budget: Budget) -> int:
    """A graph has no clock, so a time limit becomes the rounds that usually fit into it."""
    work, rounds = round_work(*mission.size), budget.iterations
    if rounds is None:
        seconds = _PLANNED_SHARE * budget.time_limit - usual_seconds(*mission.size)
        rounds = int(np.clip(seconds / (_SECONDS_PER_ROUND_WORK * work), 0, MAX_EFFORT))
    return int(min(rounds, MAX_SEARCH_WORK // work))
