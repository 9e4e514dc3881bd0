"""The export's endpoints, which map points or a distance matrix to routes and their times."""

import dataclasses
import functools
import math
from collections.abc import Callable

import numpy as np
import tensorflow as tf

from zoo.core.methods import Endpoint
from zoo.core.policy import Policy
from zoo.core.types import Tensor
from zoo.exporting import rows
from zoo.exporting.rows import Checks, Row, Tensors
from zoo.problems.routing import signature
from zoo.problems.routing.distances import EARTH_RADIUS_KM, GREAT_CIRCLE
from zoo.problems.routing.generator import depot_mission, fleet_mission
from zoo.problems.routing.instances.constraints import (
    SLACK,
    TASK_DEFAULTS,
    VEHICLE_DEFAULTS,
    Constraints,
)
from zoo.problems.routing.instances.missions import MAX_TASKS, MAX_VALUE, MAX_VEHICLES, Mission
from zoo.problems.routing.learning import replies
from zoo.problems.routing.learning.decoding import Query, compile_router
from zoo.problems.routing.learning.tensors import Given
from zoo.problems.routing.learning.tours import Tour

MAX_WORK = MAX_TASKS * MAX_VEHICLES
"""The limit on samples * tasks * vehicles, since a row's memory grows with that product."""

# If several lists are too short, the status names the first of these.
_LISTS = (
    *("tasks", "service", "demand", "windows"),
    *("starts", "ends", "speeds", "has_end", "can_serve", *VEHICLE_DEFAULTS),
)


def make_endpoints(policy: Policy) -> dict[str, Endpoint]:
    free = compile_router(policy, constrained=False, searches=True)
    constrained = compile_router(policy, constrained=True, searches=True)

    def either(query: Query) -> Tour:
        found: Tour = tf.cond(
            _is_free(query.given), lambda: free(query), lambda: constrained(query)
        )
        return found

    endpoints, (plain, limited) = {}, _examples()
    for name, declared in signature.SIGNATURES.items():
        route, missions = (either, limited) if "windows" in declared.inputs else (free, plain)
        example = signature.make_request(name, missions, samples=8, effort=4)
        answer = functools.partial(_answer, route)
        endpoints[name] = rows.one_by_one(declared, answer, example, _checks, _limits)
    return endpoints


def _limits(request: Tensors) -> Checks:
    size = request["task_count"], request["vehicle_count"]
    if "samples" in request:
        return rows.work_limit(signature.usual_seconds(*size, request["samples"], effort=0.0))
    seconds = signature.usual_seconds(*size, samples=1.0, effort=request["effort"])
    return rows.work_limit(signature.CONSTRAINED_SLOWDOWN * seconds)


def _examples() -> tuple[list[Mission], list[Mission]]:
    """Returns two missions without constraints, and the same two with constraints on the first."""
    points = np.random.default_rng(0).integers(100, size=(9, 2)).astype(float)
    depot = depot_mission(points, np.ones(2))
    fleet = fleet_mission(points[:4], points[4:7], np.array([1, 0.5, 2]))
    opens = 30 * np.arange(8)
    limits = Constraints.of(8, 2, service=5, demand=1, opens=opens, closes=opens + 200, capacity=5)
    return [depot, fleet], [dataclasses.replace(depot, constraints=limits), fleet]


def _answer(route: Callable[[Query], Tour], row: Row) -> Tensors:
    """Answers one row of any signature. What a signature lacks takes its default."""
    given, tasks, vehicles = _given(row), row["task_count"], row["vehicle_count"]

    def routed() -> Tensors:
        samples, effort = row.get("samples", tf.constant(1)), row.get("effort", tf.constant(0))
        tour = route(Query(given, samples, effort, row["seed"]))
        return replies.describe(given, tour, is_metric="matrix" not in row)

    direct = tf.linalg.diag_part(given.legs[:, tasks:-vehicles, -vehicles:]) / given.speed
    in_time = given.available + direct <= SLACK * (given.available + given.max_time)
    complaint = "a vehicle cannot reach its end within its max_time"
    return row.if_ok({complaint: tf.reduce_all(in_time)}, routed)


def _checks(row: Row) -> Checks:
    return {
        **row.in_range(),
        **row.long_enough(*(name for name in _LISTS if name in row)),
        **(_sampling_checks(row) if "samples" in row else _planning_checks(row)),
        **(_matrix_checks(row) if "matrix" in row else _point_checks(row)),
    }


def _sampling_checks(row: Row) -> Checks:
    factors = tf.cast([row["samples"], row["task_count"], row["vehicle_count"]], tf.float64)
    complaint = f"samples * task_count * vehicle_count is over {MAX_WORK}"
    return {complaint: tf.reduce_prod(factors) <= MAX_WORK}


def _planning_checks(row: Row) -> Checks:
    round_work = signature.round_work(row["task_count"], row["vehicle_count"])
    work = tf.cast(row["effort"], tf.float64) * tf.cast(round_work, tf.float64)
    too_much = f"effort is too high for this size: {signature.EFFORT_RULE}"
    opens, closes = tf.unstack(row["windows"], axis=1)
    return {
        too_much: work <= signature.MAX_SEARCH_WORK,
        "a window closes before it opens": tf.reduce_all(opens <= closes),
        f"a window must open by {MAX_VALUE:g}": tf.reduce_all(opens <= MAX_VALUE),
        **row.wide_enough(),
    }


def _matrix_checks(row: Row) -> Checks:
    is_whole = tf.reduce_all(tf.shape(row["matrix"]) >= _node_count(row))
    return {
        "matrix needs task_count + 2 * vehicle_count rows and columns": is_whole,
        f"matrix must be from 0 to {MAX_VALUE:g}": rows.within(_distances(row), 0, MAX_VALUE),
    }


def _point_checks(row: Row) -> Checks:
    known, latitudes = signature.POINT_METRICS, _points(row)[:, 1]
    is_flat = row["metric"] != GREAT_CIRCLE
    return {
        f"metric must be {' or '.join(known)}": tf.reduce_any(row["metric"] == known),
        "a latitude must be from -90 to 90": is_flat | rows.within(latitudes, -90, 90),
    }


def _given(row: Tensors) -> Given:
    """Returns a checked row as a batch of one mission, with infinity for each absent limit."""
    tasks, vehicles = row["task_count"], row["vehicle_count"]
    is_place = tf.pad(row["has_end"], [[tasks + vehicles, 0]], constant_values=True)
    values = {"legs": _distances(row) * tf.cast(is_place, tf.float64), "speed": row["speeds"]}
    values |= {name: row[name] for name in ("has_end", "task_count", "vehicle_count")}
    if "windows" in row:
        row = {**row, "opens": row["windows"][:, 0], "closes": row["windows"][:, 1]}
    for count, defaults in ((tasks, TASK_DEFAULTS), (vehicles, VEHICLE_DEFAULTS)):
        for name, default in defaults.items():
            stated = row[name] if name in row else tf.fill([count], np.float64(default))
            is_limit = default == np.inf
            values[name] = tf.where(stated < MAX_VALUE, stated, np.inf) if is_limit else stated
    values["can_serve"] = row.get("can_serve", tf.ones([vehicles, tasks], bool))
    return Given(**{name: x[None] for name, x in values.items()})


def _is_free(given: Given) -> Tensor:
    defaults = TASK_DEFAULTS | VEHICLE_DEFAULTS | {"can_serve": True}
    return tf.reduce_all([tf.reduce_all(getattr(given, key) == x) for key, x in defaults.items()])


def _node_count(row: Tensors) -> Tensor:
    return row["task_count"] + 2 * row["vehicle_count"]


def _points(row: Tensors) -> Tensor:
    return tf.concat([row["tasks"], row["starts"], row["ends"]], axis=0)


def _distances(row: Tensors) -> Tensor:
    if "matrix" in row:
        return row["matrix"][: _node_count(row), : _node_count(row)]
    on_earth, points = row["metric"] == GREAT_CIRCLE, _points(row)
    return tf.cond(on_earth, lambda: _great_circle(points), lambda: _euclidean(points))


def _euclidean(points: Tensor) -> Tensor:
    return tf.sqrt(tf.add_n([tf.square(x[:, None] - x) for x in tf.unstack(points, axis=1)]))


def _great_circle(points: Tensor) -> Tensor:
    longitude, latitude = tf.unstack(points * (math.pi / 180), axis=1)
    ring = tf.cos(latitude)
    on_sphere = tf.stack([ring * tf.cos(longitude), ring * tf.sin(longitude), tf.sin(latitude)], 1)
    return 2 * EARTH_RADIUS_KM * tf.asin(tf.minimum(_euclidean(on_sphere) / 2, 1))
