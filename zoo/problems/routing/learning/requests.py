"""Converts missions to export requests, and replies to answers, without TensorFlow."""

from collections.abc import Callable, Sequence

import numpy as np

from zoo.core.problem import Budget, Method, Predict
from zoo.core.types import Arrays, Json
from zoo.exporting.layout import DEFAULT_SIGNATURE
from zoo.exporting.requests import only_row, padded
from zoo.problems.routing.distances import EUCLIDEAN, GREAT_CIRCLE
from zoo.problems.routing.instances import Mission, Routes
from zoo.problems.routing.solution import describe

MATRIX_SIGNATURE = "by_matrix"
POINT_METRICS = (EUCLIDEAN, GREAT_CIRCLE)
MAX_SAMPLES = 1_024
# The `export` method takes fewer samples as missions grow, so that its work stays bounded.
_SAMPLES, _SAMPLE_WORK = 64, 4_000_000


def by_points(batch: Sequence[Mission], samples: int = 1, seed: int = 0) -> Arrays:
    def points(choose: Callable[[Mission], np.ndarray]) -> np.ndarray:
        return padded([np.asarray(m.places.points)[choose(m)] for m in batch], np.float64)

    return {
        **_shared(batch, samples, seed),
        "tasks": points(lambda mission: mission.tasks),
        "starts": points(lambda mission: mission.starts),
        "ends": points(lambda mission: mission.nodes[sum(mission.size) :]),
        "metric": np.array([mission.places.metric for mission in batch], object),
    }


def by_matrix(batch: Sequence[Mission], samples: int = 1, seed: int = 0) -> Arrays:
    matrices = padded([mission.legs for mission in batch], np.float64)
    return {**_shared(batch, samples, seed), "matrix": matrices}


def _shared(batch: Sequence[Mission], samples: int, seed: int) -> Arrays:
    return {
        "task_count": np.array([len(mission.tasks) for mission in batch], np.int32),
        "vehicle_count": np.array([len(mission.speeds) for mission in batch], np.int32),
        "speeds": padded([mission.speeds for mission in batch], np.float64),
        "has_end": padded([mission.has_end for mission in batch], bool),
        "samples": np.full(len(batch), samples, np.int32),
        "seed": np.full(len(batch), seed, np.int32),
    }


def ask(predict: Predict, mission: Mission, samples: int, seed: int = 0) -> Routes:
    has_points = mission.places.metric in POINT_METRICS
    request = (by_points if has_points else by_matrix)([mission], samples, seed)
    reply = only_row(predict(request, DEFAULT_SIGNATURE if has_points else MATRIX_SIGNATURE))
    return split_routes(reply["order"], reply["route_sizes"][: len(mission.speeds)])


def split_routes(order: np.ndarray, sizes: np.ndarray) -> Routes:
    return [route.tolist() for route in np.split(order, np.cumsum(sizes))[:-1]]


def by_export(predict: Predict) -> Method:
    def export(mission: Mission, budget: Budget) -> Json:
        tasks, vehicles = mission.size
        samples = int(np.clip(_SAMPLE_WORK // (tasks * tasks * vehicles + 1), 1, _SAMPLES))
        return describe(mission, ask(predict, mission, samples, budget.seed))

    return export
