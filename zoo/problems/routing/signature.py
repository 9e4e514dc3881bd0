"""The export's four signatures, and a client that routes missions through them."""

from collections.abc import Sequence

import numpy as np

from zoo.core.methods import Budget, Method, Predict
from zoo.core.types import Arrays, Json, Tensor
from zoo.errors import warn_once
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
    Routes,
)
from zoo.problems.routing.solution.answers import describe

MATRIX_SIGNATURE, PLAN_SIGNATURE, PLAN_MATRIX_SIGNATURE = "by_matrix", "plan", "plan_by_matrix"
POINT_METRICS = (EUCLIDEAN, GREAT_CIRCLE)
MAX_SAMPLES, MAX_EFFORT, MAX_SEARCH_WORK = 1_024, 10_000, 2_000_000
_ROUND_OVERHEAD = 200
EFFORT_RULE = (
    f"effort * (task_count + vehicle_count + {_ROUND_OVERHEAD}) may be at most {MAX_SEARCH_WORK}"
)
# The usual speed of one core, from which a time limit becomes an effort.
_SECONDS_PER_TASK, _SECONDS_PER_LOOK_AHEAD, _SECONDS_PER_ROUND_WORK = 7e-4, 5e-8, 1.3e-5
CONSTRAINED_SLOWDOWN, _PLANNED_SHARE = 2.5, 0.8
# Sampling takes fewer samples as missions grow, so that its work stays bounded.
_SAMPLES, _SAMPLE_WORK = 64, 4_000_000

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
_SAMPLING = {"samples": Input(np.int32, within=(1, MAX_SAMPLES)), "seed": SEED}
_SEARCH = {"effort": Input(np.int32, within=(0, MAX_EFFORT)), "seed": SEED}
_CONSTRAINTS = {
    "service": Input(np.float64, ("task_count",), within=_AMOUNT),
    "demand": Input(np.float64, ("task_count",), within=_AMOUNT),
    "available": Input(np.float64, ("vehicle_count",), within=_AMOUNT),
    "windows": Input(np.float64, ("task_count", 2), within=_LIMIT),
    "capacity": Input(np.float64, ("vehicle_count",), within=_LIMIT),
    "max_time": Input(np.float64, ("vehicle_count",), within=_LIMIT),
    "can_serve": Input(np.bool_, ("vehicle_count", "task_count")),
}


def _routes(per_task: str) -> dict[str, Output]:
    return {
        "order": Output(np.int32, (per_task,), blank=-1),
        "route_sizes": Output(np.int32, ("speeds",)),
        "times": Output(np.float64, ("speeds",)),
        "longest": Output(np.float64),
        "lower_bound": Output(np.float64),
    }


def _plan(per_task: str) -> dict[str, Output]:
    return _routes(per_task) | {
        "unserved": Output(np.int32, (per_task,), blank=-1),
        "start_times": Output(np.float64, (per_task,), blank=-1),
        "loads": Output(np.float64, ("speeds",)),
    }


SIGNATURES = {
    DEFAULT_SIGNATURE: Signature(_FLEET | _SAMPLING | _POINTS, _routes("tasks")),
    MATRIX_SIGNATURE: Signature(_FLEET | _SAMPLING | _MATRIX, _routes("matrix")),
    PLAN_SIGNATURE: Signature(_FLEET | _SEARCH | _POINTS | _CONSTRAINTS, _plan("tasks")),
    PLAN_MATRIX_SIGNATURE: Signature(_FLEET | _SEARCH | _MATRIX | _CONSTRAINTS, _plan("matrix")),
}


def make_request(
    name: str, batch: Sequence[Mission], samples: int = 1, effort: int = 0, seed: int = 0
) -> Arrays:
    """Returns a request to the named signature, which takes either `samples` or an `effort`."""
    signature, settings = SIGNATURES[name], {"samples": samples, "effort": effort, "seed": seed}
    return signature.request([_row(mission, signature) | settings for mission in batch])


def _row(mission: Mission, signature: Signature) -> Json:
    tasks, vehicles = mission.size
    row: Json = {"task_count": tasks, "speeds": mission.speeds, "has_end": mission.has_end}
    if "matrix" in signature.inputs:
        row["matrix"] = mission.legs
    else:
        points = np.asarray(mission.places.points)[mission.nodes]
        row["tasks"], row["starts"], row["ends"] = np.split(points, [tasks, tasks + vehicles])
        row["metric"] = mission.places.metric
    if "windows" in signature.inputs:
        limits = mission.limits
        numbers = {name: getattr(limits, name) for name in ("service", "demand", *VEHICLE_DEFAULTS)}
        numbers["windows"] = np.stack([limits.opens, limits.closes], axis=1)
        # JSON has no infinity.
        row |= {name: np.minimum(values, MAX_VALUE) for name, values in numbers.items()}
        row["can_serve"] = limits.can_serve
    return row


def ask(predict: Predict, mission: Mission, **settings: int) -> Routes:
    """Returns the export's routes. The `settings` are `samples` or an `effort`, and a `seed`."""
    has_points = mission.places.metric in POINT_METRICS
    if "effort" in settings:
        name = PLAN_SIGNATURE if has_points else PLAN_MATRIX_SIGNATURE
    else:
        name = DEFAULT_SIGNATURE if has_points else MATRIX_SIGNATURE
    row = only_row(predict(make_request(name, [mission], **settings), name))
    ends = np.cumsum(row["route_sizes"][: len(mission.speeds)])
    return [route.tolist() for route in np.split(row["order"], ends)[:-1]]


def by_export(predict: Predict, knows_constraints: bool = False) -> Method:
    """Returns the `export` method. `knows_constraints` is the network's `constrained` argument."""

    def export(mission: Mission, budget: Budget) -> Json:
        warn_if_untrained_for(mission, knows_constraints)
        if knows_constraints or mission.constraints:
            routes = ask(predict, mission, effort=_effort(mission, budget), seed=budget.seed)
            return describe(mission, routes)
        # An older network's export may have no search.
        tasks, vehicles = mission.size
        samples = int(np.clip(_SAMPLE_WORK // (tasks * tasks * vehicles + 1), 1, _SAMPLES))
        return describe(mission, ask(predict, mission, samples=samples, seed=budget.seed))

    return export


def warn_if_untrained_for(mission: Mission, knows_constraints: bool) -> None:
    if mission.constraints and not knows_constraints:
        warn_once(
            "This network was trained without constraints. Its plans keep to them, but may leave "
            "more tasks unserved. Train it again, or use the shipped model."
        )


def pass_seconds(mission: Mission) -> float:
    """Estimates how long one pass of the network takes."""
    slowdown = CONSTRAINED_SLOWDOWN if mission.constraints else 1
    return float(slowdown * usual_seconds(*mission.size, samples=1, effort=0))


def usual_seconds(tasks: Tensor, vehicles: Tensor, samples: Tensor, effort: Tensor) -> Tensor:
    """Estimates the time for a mission without constraints."""
    passes = tasks * (_SECONDS_PER_TASK + _SECONDS_PER_LOOK_AHEAD * tasks * vehicles * samples)
    return passes + _SECONDS_PER_ROUND_WORK * effort * round_work(tasks, vehicles)


def round_work(tasks: Tensor, vehicles: Tensor) -> Tensor:
    """Returns a number in proportion to the time of one round of the export's search."""
    return tasks + vehicles + _ROUND_OVERHEAD


def _effort(mission: Mission, budget: Budget) -> int:
    """A graph has no clock, so a time limit becomes the rounds that usually fit into it."""
    work, rounds = round_work(*mission.size), budget.iterations
    if rounds is None:
        seconds = _PLANNED_SHARE * budget.time_limit - pass_seconds(mission)
        slowdown = CONSTRAINED_SLOWDOWN if mission.constraints else 1
        rounds = int(np.clip(seconds / (_SECONDS_PER_ROUND_WORK * work * slowdown), 0, MAX_EFFORT))
    return int(min(rounds, MAX_SEARCH_WORK // work))
