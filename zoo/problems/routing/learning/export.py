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
    DEFAULTS,
    SLACK,
    Constraints,
)
from zoo.problems.routing.instances.missions import MAX_VALUE, NO_ROAD, Mission
from zoo.problems.routing.instances.objectives import DISTANCE, OBJECTIVES, Objective
from zoo.problems.routing.learning import replies
from zoo.problems.routing.learning.decoding import QUERY_SPEC, Query, route
from zoo.problems.routing.learning.tensors import Given, double


def make_endpoints(policy: Policy) -> dict[str, Endpoint]:
    # Both signatures call one function, which is traced and stored once.
    specs = [QUERY_SPEC, tf.TensorSpec([], tf.bool)]
    plan = tf.function(functools.partial(_plan, policy), specs, autograph=False)
    answer = functools.partial(_answer, plan)
    missions, endpoints = _examples(), {}
    for name, declared in signature.SIGNATURES.items():
        example = signature.make_request(name, missions, effort=4)
        endpoints[name] = rows.one_by_one(declared, answer, example, _checks, _limits)
    return endpoints


def _limits(request: Tensors) -> Checks:
    size = request["task_count"], request["vehicle_count"]
    return rows.work_limit(signature.usual_seconds(*size, request["effort"]))


def _examples() -> list[Mission]:
    points = np.random.default_rng(0).integers(100, size=(9, 2)).astype(float)
    opens = 30 * np.arange(8)
    limits = Constraints.of(8, 2, service=5, demand=1, opens=opens, closes=opens + 200, capacity=5)
    day = depot_mission(points, np.ones(2))
    return [
        dataclasses.replace(day, limits=limits, objective=Objective(DISTANCE)),
        fleet_mission(points[:4], points[4:7], np.array([1, 0.5, 2])),
    ]


def _plan(policy: Policy, query: Query, is_metric: Tensor) -> Tensors:
    return replies.describe(query.given, route(policy, query, searches=True), is_metric)


def _answer(plan: Callable[[Query, Tensor], Tensors], row: Row) -> Tensors:
    given, tasks, vehicles = _given(row), row["task_count"], row["vehicle_count"]

    def routed() -> Tensors:
        return plan(Query(given, row["effort"], row["seed"]), tf.constant("matrix" not in row))

    direct = tf.linalg.diag_part(given.legs[:, tasks:-vehicles, -vehicles:])
    in_time = given.available + direct / given.speed <= SLACK * (given.available + given.max_time)
    checks = {
        "a vehicle has no road from its start to its end": tf.reduce_all(direct < NO_ROAD),
        "a vehicle cannot reach its end within its max_time": tf.reduce_all(in_time),
    }
    return row.if_ok(checks, routed)


def _checks(row: Row) -> Checks:
    return {
        **row.in_range(),
        **row.long_enough(),
        **_planning_checks(row),
        **(_matrix_checks(row) if "matrix" in row else _point_checks(row)),
    }


def _planning_checks(row: Row) -> Checks:
    round_work = signature.round_work(row["task_count"], row["vehicle_count"])
    work = double(row["effort"]) * double(round_work)
    too_much = f"effort is too high for this size: {signature.EFFORT_RULE}"
    opens, closes = tf.unstack(row["windows"], axis=1)
    return {
        f"objective must be {' or '.join(OBJECTIVES)}": tf.reduce_any(
            row["objective"] == OBJECTIVES
        ),
        too_much: work <= signature.MAX_SEARCH_WORK,
        "a window closes before it opens": tf.reduce_all(opens <= closes),
        f"a window must open by {MAX_VALUE:g}": tf.reduce_all(opens <= MAX_VALUE),
        **row.wide_enough(),
    }


def _matrix_checks(row: Row) -> Checks:
    is_whole = tf.reduce_all(tf.shape(row["matrix"]) >= _node_count(row))
    return {
        "matrix needs task_count + 2 * vehicle_count rows and columns": is_whole,
        "matrix must be 0 or more": rows.within(_distances(row), 0, np.inf),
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
    values = {name: row[name] for name in Given._fields if name in row}
    values["opens"], values["closes"] = tf.unstack(row["windows"], axis=1)
    for name in (name for name, default in DEFAULTS.items() if default == np.inf):
        values[name] = tf.where(values[name] < MAX_VALUE, values[name], np.inf)
    values["legs"] = tf.minimum(_distances(row), NO_ROAD) * double(is_place)
    values |= {"speed": row["speeds"], "by_distance": row["objective"] == DISTANCE}
    return Given(**{name: x[None] for name, x in values.items()})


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
