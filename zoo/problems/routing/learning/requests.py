"""Converts missions to export requests, and replies to answers, without TensorFlow."""

from collections.abc import Callable, Sequence

import numpy as np

from zoo.core.problem import Budget, Method, Predict
from zoo.core.types import Arrays, Json, Tensor
from zoo.errors import warn_once
from zoo.exporting.layout import DEFAULT_SIGNATURE
from zoo.exporting.requests import only_row, padded
from zoo.problems.routing.distances import EUCLIDEAN, GREAT_CIRCLE
from zoo.problems.routing.instances import MAX_VALUE, Mission, Routes
from zoo.problems.routing.instances.constraints import VEHICLE_DEFAULTS
from zoo.problems.routing.solution import describe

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


def by_points(batch: Sequence[Mission], samples: int = 1, seed: int = 0) -> Arrays:
    """Returns a request to `serving_default`, which takes no constraints."""
    return _fleet(batch, samples=samples, seed=seed) | _points(batch)


def by_matrix(batch: Sequence[Mission], samples: int = 1, seed: int = 0) -> Arrays:
    """Returns a request to `by_matrix`, which takes no constraints."""
    return _fleet(batch, samples=samples, seed=seed) | _matrix(batch)


def plan(batch: Sequence[Mission], effort: int, seed: int = 0, as_matrix: bool = False) -> Arrays:
    """Returns a request to `plan` or `plan_by_matrix`."""
    limits = [mission.limits for mission in batch]
    lists = {
        name: [getattr(each, name) for each in limits]
        for name in ("service", "demand", *VEHICLE_DEFAULTS)
    }
    lists["windows"] = [np.stack([each.opens, each.closes], axis=1) for each in limits]
    return {
        **_fleet(batch, effort=effort, seed=seed),
        **(_matrix if as_matrix else _points)(batch),
        # JSON has no infinity.
        **{name: padded(rows, np.float64).clip(max=MAX_VALUE) for name, rows in lists.items()},
        "can_serve": padded([each.can_serve for each in limits], bool),
    }


def _fleet(batch: Sequence[Mission], **settings: int) -> dict[str, np.ndarray]:
    return {
        "task_count": np.array([len(mission.tasks) for mission in batch], np.int32),
        "vehicle_count": np.array([len(mission.speeds) for mission in batch], np.int32),
        "speeds": padded([mission.speeds for mission in batch], np.float64),
        "has_end": padded([mission.has_end for mission in batch], bool),
        **{name: np.full(len(batch), value, np.int32) for name, value in settings.items()},
    }


def _points(batch: Sequence[Mission]) -> dict[str, np.ndarray]:
    def points(choose: Callable[[Mission], np.ndarray]) -> np.ndarray:
        return padded([np.asarray(m.places.points)[choose(m)] for m in batch], np.float64)

    return {
        "tasks": points(lambda mission: mission.tasks),
        "starts": points(lambda mission: mission.starts),
        "ends": points(lambda mission: mission.nodes[sum(mission.size) :]),
        "metric": np.array([mission.places.metric for mission in batch], object),
    }


def _matrix(batch: Sequence[Mission]) -> dict[str, np.ndarray]:
    return {"matrix": padded([mission.legs for mission in batch], np.float64)}


def ask(predict: Predict, mission: Mission, samples: int, seed: int = 0) -> Routes:
    """Returns the best of some rollouts, for a mission without constraints."""
    has_points = mission.places.metric in POINT_METRICS
    request = (by_points if has_points else by_matrix)([mission], samples, seed)
    return _routes(mission, predict(request, DEFAULT_SIGNATURE if has_points else MATRIX_SIGNATURE))


def ask_for_plan(predict: Predict, mission: Mission, effort: int, seed: int = 0) -> Routes:
    """Returns the routes of one pass, improved by `effort` rounds of the export's search."""
    as_matrix = mission.places.metric not in POINT_METRICS
    request = plan([mission], effort, seed, as_matrix)
    return _routes(
        mission, predict(request, PLAN_MATRIX_SIGNATURE if as_matrix else PLAN_SIGNATURE)
    )


def _routes(mission: Mission, reply: Arrays) -> Routes:
    row = only_row(reply)
    ends = np.cumsum(row["route_sizes"][: len(mission.speeds)])
    return [route.tolist() for route in np.split(row["order"], ends)[:-1]]


def by_export(predict: Predict, knows_constraints: bool = False) -> Method:
    """Returns the `export` method. `knows_constraints` is the network's `constrained` argument."""

    def export(mission: Mission, budget: Budget) -> Json:
        warn_if_untrained_for(mission, knows_constraints)
        if knows_constraints or mission.constraints:
            routes = ask_for_plan(predict, mission, _effort(mission, budget), budget.seed)
            return describe(mission, routes)
        # An older network's export may have no search.
        tasks, vehicles = mission.size
        samples = int(np.clip(_SAMPLE_WORK // (tasks * tasks * vehicles + 1), 1, _SAMPLES))
        return describe(mission, ask(predict, mission, samples, budget.seed))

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
