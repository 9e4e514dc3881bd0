"""The export's signatures, which map points or a distance matrix to routes and their times."""

import math
from collections.abc import Callable

import numpy as np
import tensorflow as tf

from zoo.core.policy import Policy
from zoo.core.problem import Endpoint
from zoo.core.types import Tensor
from zoo.exporting import rows
from zoo.exporting.layout import DEFAULT_SIGNATURE
from zoo.exporting.rows import Tensors
from zoo.problems.routing.distances import EARTH_RADIUS_KM, GREAT_CIRCLE
from zoo.problems.routing.generator import depot_mission, fleet_mission
from zoo.problems.routing.instances import MAX_TASKS, MAX_VALUE, MAX_VEHICLES, SPEED_RANGE
from zoo.problems.routing.learning import requests
from zoo.problems.routing.learning.decoding import compile_router

MAX_WORK = MAX_TASKS * MAX_VEHICLES
"""The limit on samples * tasks * vehicles, since a row's memory grows with that product."""

_SHARED = rows.specs(
    task_count=((), tf.int32),
    vehicle_count=((), tf.int32),
    speeds=((None,), tf.float64),
    has_end=((None,), tf.bool),
    samples=((), tf.int32),
    seed=((), tf.int32),
)
_POINTS_SPEC = _SHARED | rows.specs(
    **dict.fromkeys(("tasks", "starts", "ends"), ((None, 2), tf.float64)), metric=((), tf.string)
)
_MATRIX_SPEC = _SHARED | rows.specs(matrix=((None, None), tf.float64))
_ROW_SPEC = {
    "status": tf.TensorSpec([], tf.string),
    "order": tf.TensorSpec([None], tf.int32),
    "route_sizes": tf.TensorSpec([None], tf.int32),
    "times": tf.TensorSpec([None], tf.float64),
    "longest": tf.TensorSpec([], tf.float64),
    "lower_bound": tf.TensorSpec([], tf.float64),
}


def make_endpoints(policy: Policy) -> dict[str, Endpoint]:
    route = compile_router(policy)
    points = np.random.default_rng(0).integers(100, size=(9, 2)).astype(float)
    example = [
        depot_mission(points, np.ones(2)),
        fleet_mission(points[:4], points[4:7], np.array([1, 0.5, 2])),
    ]
    by_points = rows.row_by_row(lambda row: _by_points(route, row), _POINTS_SPEC, _ROW_SPEC)
    by_matrix = rows.row_by_row(lambda row: _by_matrix(route, row), _MATRIX_SPEC, _ROW_SPEC)
    return {
        DEFAULT_SIGNATURE: Endpoint(by_points, _POINTS_SPEC, requests.by_points(example, 8)),
        requests.MATRIX_SIGNATURE: Endpoint(
            by_matrix, _MATRIX_SPEC, requests.by_matrix(example, 8)
        ),
    }


def _by_points(route: Callable[..., Tensors], row: Tensors) -> Tensors:
    counted_by = {"tasks": "task_count"} | dict.fromkeys(("starts", "ends"), "vehicle_count")
    cut, checks = _cut(row, counted_by)
    checks |= rows.range_checks(cut, dict.fromkeys(counted_by, (-MAX_VALUE, MAX_VALUE)))
    points = tf.concat([cut[name] for name in counted_by], axis=0)
    on_earth = row["metric"] == GREAT_CIRCLE
    known = requests.POINT_METRICS
    checks[f"metric must be {' or '.join(known)}"] = tf.reduce_any(row["metric"] == known)
    checks["a latitude must be from -90 to 90"] = ~on_earth | rows.within(points[:, 1], -90, 90)

    def distances() -> Tensor:
        return tf.cond(on_earth, lambda: _great_circle(points), lambda: _euclidean(points))

    return _answer(route, row, cut, checks, distances, tf.shape(row["tasks"])[0], is_metric=True)


def _by_matrix(route: Callable[..., Tensors], row: Tensors) -> Tensors:
    cut, checks = _cut(row, {})
    nodes = row["task_count"] + 2 * row["vehicle_count"]
    matrix = row["matrix"][:nodes, :nodes]
    is_whole = tf.reduce_all(tf.shape(matrix) == nodes)
    checks["matrix needs task_count + 2 * vehicle_count rows and columns"] = is_whole
    checks |= rows.range_checks({"matrix": matrix}, {"matrix": (0, MAX_VALUE)})
    width = tf.shape(row["matrix"])[0]
    return _answer(route, row, cut, checks, lambda: matrix, width, is_metric=False)


def _cut(row: Tensors, counted_by: dict[str, str]) -> tuple[Tensors, dict[str, Tensor]]:
    cut, long_enough = rows.cut(
        row, counted_by | dict.fromkeys(("speeds", "has_end"), "vehicle_count")
    )
    limits = {
        "task_count": (0, MAX_TASKS),
        "vehicle_count": (1, MAX_VEHICLES),
        "speeds": SPEED_RANGE,
        "samples": (1, requests.MAX_SAMPLES),
        "seed": (0, 2**31 - 1),
    }
    factors = (
        tf.cast(row[name], tf.float64) for name in ("samples", "task_count", "vehicle_count")
    )
    fits = {
        f"samples * task_count * vehicle_count is over {MAX_WORK}": math.prod(factors) <= MAX_WORK
    }
    return cut, rows.range_checks(cut, limits) | long_enough | fits


def _answer(
    route: Callable[..., Tensors],
    row: Tensors,
    cut: Tensors,
    checks: dict[str, Tensor],
    distances: Callable[[], Tensor],
    width: Tensor,
    is_metric: bool,
) -> Tensors:
    tasks, vehicles, fleet_width = row["task_count"], row["vehicle_count"], tf.size(row["speeds"])

    def refusal(status: Tensor) -> Tensors:
        zero, sizes = tf.zeros([], tf.float64), tf.zeros([fleet_width], tf.int32)
        blank = tf.fill([width], -1), sizes, tf.zeros_like(row["speeds"]), zero, zero
        return dict(zip(_ROW_SPEC, (status, *blank), strict=True))

    def answer() -> Tensors:
        is_place = tf.pad(cut["has_end"], [[tasks + vehicles, 0]], constant_values=True)
        legs = distances() * tf.cast(is_place, tf.float64)
        found = route(legs, cut["speeds"], cut["has_end"], row["samples"], row["seed"])
        there, back = legs[tasks:-vehicles, :tasks], tf.transpose(legs[:tasks, -vehicles:])
        if not is_metric:  # A path through other tasks may be shorter than the direct leg.
            there, back = (
                _at_least(there, legs[:tasks, :tasks]),
                _at_least(back, tf.transpose(legs[:tasks, :tasks])),
            )
        reach = tf.reduce_min((there + back) / cut["speeds"][:, None], axis=0)
        longest, padding = tf.reduce_max(found["times"]), [[0, fleet_width - vehicles]]
        return {
            "status": tf.constant("ok"),
            "order": tf.pad(found["order"], [[0, width - tasks]], constant_values=-1),
            "route_sizes": tf.pad(found["route_sizes"], padding),
            "times": tf.pad(found["times"], padding),
            "longest": longest,
            "lower_bound": tf.minimum(tf.reduce_max(tf.pad(reach, [[0, 1]])), longest),
        }

    return rows.if_ok(checks, answer, refusal)


def _at_least(first_legs: Tensor, between: Tensor) -> Tensor:
    """Returns each task's shortest-path distance from the nearest vehicle, by Bellman-Ford."""

    def relax(ways: Tensor, _: Tensor) -> tuple[Tensor, Tensor]:
        shorter = tf.minimum(ways, tf.reduce_min(ways[:, None] + between, axis=0))
        return shorter, tf.reduce_any(shorter < ways)

    start = tf.reduce_min(first_legs, axis=0), tf.constant(True)
    return tf.while_loop(lambda _, changed: changed, relax, start)[0][None]


def _euclidean(points: Tensor) -> Tensor:
    return tf.sqrt(tf.add_n([tf.square(x[:, None] - x) for x in tf.unstack(points, axis=1)]))


def _great_circle(points: Tensor) -> Tensor:
    longitude, latitude = tf.unstack(points * (math.pi / 180), axis=1)
    ring = tf.cos(latitude)
    on_sphere = tf.stack([ring * tf.cos(longitude), ring * tf.sin(longitude), tf.sin(latitude)], 1)
    return 2 * EARTH_RADIUS_KM * tf.asin(tf.minimum(_euclidean(on_sphere) / 2, 1))
