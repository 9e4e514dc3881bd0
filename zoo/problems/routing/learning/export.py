"""The export's signatures, which map points or a distance matrix to routes and their times."""

import dataclasses
import functools
import math
from collections.abc import Callable

import numpy as np
import tensorflow as tf

from zoo.core.policy import Policy
from zoo.core.problem import Endpoint
from zoo.core.types import Arrays, Tensor
from zoo.exporting import rows
from zoo.exporting.layout import DEFAULT_SIGNATURE
from zoo.exporting.rows import Tensors
from zoo.problems.routing.distances import EARTH_RADIUS_KM, GREAT_CIRCLE
from zoo.problems.routing.generator import depot_mission, fleet_mission
from zoo.problems.routing.instances import (
    MAX_TASKS,
    MAX_VALUE,
    MAX_VEHICLES,
    SLACK,
    SPEED_RANGE,
    Constraints,
    Mission,
)
from zoo.problems.routing.instances.constraints import TASK_DEFAULTS, VEHICLE_DEFAULTS
from zoo.problems.routing.learning import replies, requests
from zoo.problems.routing.learning.decoding import Query, compile_router
from zoo.problems.routing.learning.tensors import Given
from zoo.problems.routing.learning.tours import Tour

MAX_WORK = MAX_TASKS * MAX_VEHICLES
"""The limit on samples * tasks * vehicles, since a row's memory grows with that product."""

_Checks = dict[str, Tensor]
_COUNT, _LIST = ((), tf.int32), ((None,), tf.float64)
_FLEET = rows.specs(
    task_count=_COUNT, vehicle_count=_COUNT, speeds=_LIST, has_end=((None,), tf.bool), seed=_COUNT
)
_POINTS = rows.specs(
    **dict.fromkeys(("tasks", "starts", "ends"), ((None, 2), tf.float64)), metric=((), tf.string)
)
_MATRIX = rows.specs(matrix=((None, None), tf.float64))
_SAMPLING = rows.specs(samples=_COUNT)
_PLANNING = rows.specs(
    **dict.fromkeys(("service", "demand", *VEHICLE_DEFAULTS), _LIST),
    windows=((None, 2), tf.float64),
    can_serve=((None, None), tf.bool),
    effort=_COUNT,
)
_COUNTED_BY = {
    **dict.fromkeys(("tasks", "service", "demand", "windows"), "task_count"),
    **dict.fromkeys(("starts", "ends", "speeds", "has_end", "can_serve"), "vehicle_count"),
    **dict.fromkeys(VEHICLE_DEFAULTS, "vehicle_count"),
}
_RANGES = {
    "task_count": (0, MAX_TASKS),
    "vehicle_count": (1, MAX_VEHICLES),
    "speeds": SPEED_RANGE,
    "samples": (1, requests.MAX_SAMPLES),
    "effort": (0, requests.MAX_EFFORT),
    "seed": (0, 2**31 - 1),
    **dict.fromkeys(("tasks", "starts", "ends"), (-MAX_VALUE, MAX_VALUE)),
    **dict.fromkeys(("service", "demand", "available"), (0, MAX_VALUE)),
    **dict.fromkeys(("windows", "capacity", "max_time"), (0, math.inf)),
}
# Each output's type, what it has an entry for, and the value that pads it.
_OUTPUTS = {
    "order": (tf.int32, "task", -1),
    "route_sizes": (tf.int32, "vehicle", 0),
    "times": (tf.float64, "vehicle", 0),
    "longest": (tf.float64, None, 0),
    "lower_bound": (tf.float64, None, 0),
}
_PLAN_OUTPUTS = _OUTPUTS | {
    "unserved": (tf.int32, "task", -1),
    "start_times": (tf.float64, "task", -1),
    "loads": (tf.float64, "vehicle", 0),
}


def make_endpoints(policy: Policy) -> dict[str, Endpoint]:
    free, constrained = (
        compile_router(policy, constrained=kind, searches=True) for kind in (False, True)
    )

    def either(query: Query) -> Tour:
        found: Tour = tf.cond(
            _is_free(query.given), lambda: free(query), lambda: constrained(query)
        )
        return found

    def endpoint(places: Tensors, work: Tensors, example: Arrays) -> Endpoint:
        inputs = {**_FLEET, **places, **work}
        route, outputs = (either, _PLAN_OUTPUTS) if work is _PLANNING else (free, _OUTPUTS)
        specs = {"status": tf.TensorSpec([], tf.string)} | {
            name: tf.TensorSpec([None] if per else [], dtype)
            for name, (dtype, per, _) in outputs.items()
        }
        answer = functools.partial(_answer, route, outputs)
        return Endpoint(rows.row_by_row(answer, inputs, specs), inputs, example, limits=_limits)

    plain, limited = _examples()
    return {
        DEFAULT_SIGNATURE: endpoint(_POINTS, _SAMPLING, requests.by_points(plain, 8)),
        requests.MATRIX_SIGNATURE: endpoint(_MATRIX, _SAMPLING, requests.by_matrix(plain, 8)),
        requests.PLAN_SIGNATURE: endpoint(_POINTS, _PLANNING, requests.plan(limited, 4)),
        requests.PLAN_MATRIX_SIGNATURE: endpoint(
            _MATRIX, _PLANNING, requests.plan(limited, 4, as_matrix=True)
        ),
    }


def _limits(request: Tensors) -> Tensors:
    tasks = rows.counts(request["task_count"], MAX_TASKS)
    vehicles = rows.counts(request["vehicle_count"], MAX_VEHICLES)
    if "samples" in request:
        samples = rows.counts(request["samples"], requests.MAX_SAMPLES)
        return rows.work_limit(requests.usual_seconds(tasks, vehicles, samples, effort=0.0))
    effort = rows.counts(request["effort"], requests.MAX_EFFORT)
    seconds = requests.usual_seconds(tasks, vehicles, 1.0, effort)
    return rows.work_limit(requests.CONSTRAINED_SLOWDOWN * seconds)


def _examples() -> tuple[list[Mission], list[Mission]]:
    """Returns two missions without constraints, and the same two with constraints on the first."""
    points = np.random.default_rng(0).integers(100, size=(9, 2)).astype(float)
    depot = depot_mission(points, np.ones(2))
    fleet = fleet_mission(points[:4], points[4:7], np.array([1, 0.5, 2]))
    opens = 30 * np.arange(8)
    limits = Constraints.of(8, 2, service=5, demand=1, opens=opens, closes=opens + 200, capacity=5)
    return [depot, fleet], [dataclasses.replace(depot, constraints=limits), fleet]


def _answer(
    route: Callable[[Query], Tour],
    outputs: dict[str, tuple[tf.DType, str | None, int]],
    row: Tensors,
) -> Tensors:
    """Answers one row of any signature. What a signature lacks takes its default."""
    cut, checks = _checked(row)
    widths = {
        "task": tf.shape(row["tasks"] if "tasks" in row else row["matrix"])[0],
        "vehicle": tf.size(row["speeds"]),
    }

    def padded(status: Tensor, found: Tensors | None = None) -> Tensors:
        reply = {"status": status}
        for name, (dtype, per, filler) in outputs.items():
            values = found[name] if found else tf.zeros([0] if per else [], dtype)
            padding = [[0, widths[per] - tf.size(values)]] if per else None
            reply[name] = tf.pad(values, padding, constant_values=filler) if per else values
        return reply

    def answer() -> Tensors:
        given = _given(cut)
        work = row.get("samples", 1), row.get("effort", 0), row["seed"]

        def routed() -> Tensors:
            tour = route(Query(given, cut["has_end"][None], *map(tf.convert_to_tensor, work)))
            return padded(tf.constant("ok"), replies.describe(given, tour, "matrix" not in row))

        tasks, vehicles = row["task_count"], row["vehicle_count"]
        direct = tf.linalg.diag_part(given.legs[:, tasks:-vehicles, -vehicles:]) / given.speed
        in_time = given.available + direct <= SLACK * (given.available + given.max_time)
        complaint = "a vehicle cannot reach its end within its max_time"
        return rows.if_ok({complaint: tf.reduce_all(in_time)}, routed, padded)

    return rows.if_ok(checks, answer, padded)


def _checked(row: Tensors) -> tuple[Tensors, _Checks]:
    """Returns the row without its padding, and the checks that it must pass."""
    tasks, vehicles = row["task_count"], row["vehicle_count"]
    cut, long_enough = rows.cut(row, {name: n for name, n in _COUNTED_BY.items() if name in row})
    checks = rows.range_checks(cut, {name: span for name, span in _RANGES.items() if name in row})
    checks |= long_enough
    size, fleet = tf.cast(tasks, tf.float64), tf.cast(vehicles, tf.float64)
    if "samples" in row:
        work = tf.cast(row["samples"], tf.float64) * size * fleet
        checks[f"samples * task_count * vehicle_count is over {MAX_WORK}"] = work <= MAX_WORK
    else:
        work = tf.cast(row["effort"], tf.float64) * requests.round_work(size, fleet)
        checks[f"effort is too high for this size: {requests.EFFORT_RULE}"] = (
            work <= requests.MAX_SEARCH_WORK
        )
        opens, closes = tf.unstack(cut["windows"], axis=1)
        checks["a window closes before it opens"] = tf.reduce_all(opens <= closes)
        checks[f"a window must open by {MAX_VALUE:g}"] = tf.reduce_all(opens <= MAX_VALUE)
        checks["can_serve has fewer than task_count columns"] = (
            tf.shape(row["can_serve"])[1] >= tasks
        )
    if "matrix" in row:
        nodes = tasks + 2 * vehicles
        cut = {**cut, "matrix": row["matrix"][:nodes, :nodes]}
        is_whole = tf.reduce_all(tf.shape(cut["matrix"]) == nodes)
        checks["matrix needs task_count + 2 * vehicle_count rows and columns"] = is_whole
        return cut, checks | rows.range_checks(cut, {"matrix": (0, MAX_VALUE)})
    known, latitudes = requests.POINT_METRICS, _points(cut)[:, 1]
    checks[f"metric must be {' or '.join(known)}"] = tf.reduce_any(row["metric"] == known)
    is_flat = row["metric"] != GREAT_CIRCLE
    checks["a latitude must be from -90 to 90"] = is_flat | rows.within(latitudes, -90, 90)
    return cut, checks


def _given(row: Tensors) -> Given:
    """Returns a checked row as a batch of one mission, with infinity for each absent limit."""
    tasks, vehicles = row["task_count"], row["vehicle_count"]
    is_place = tf.pad(row["has_end"], [[tasks + vehicles, 0]], constant_values=True)
    values = {"legs": _distances(row) * tf.cast(is_place, tf.float64), "speed": row["speeds"]}
    if "windows" in row:
        row = {**row, "opens": row["windows"][:, 0], "closes": row["windows"][:, 1]}
    for count, defaults in ((tasks, TASK_DEFAULTS), (vehicles, VEHICLE_DEFAULTS)):
        for name, default in defaults.items():
            stated = row[name] if name in row else tf.fill([count], np.float64(default))
            values[name] = tf.where(stated < MAX_VALUE, stated, np.inf) if default else stated
    can_serve = row["can_serve"] if "can_serve" in row else tf.ones([vehicles, tasks], bool)
    return Given(
        **{name: x[None] for name, x in values.items()}, can_serve=can_serve[None, :, :tasks]
    )


def _is_free(given: Given) -> Tensor:
    defaults = TASK_DEFAULTS | VEHICLE_DEFAULTS | {"can_serve": True}
    return tf.reduce_all([tf.reduce_all(getattr(given, key) == x) for key, x in defaults.items()])


def _points(row: Tensors) -> Tensor:
    return tf.concat([row["tasks"], row["starts"], row["ends"]], axis=0)


def _distances(row: Tensors) -> Tensor:
    if "matrix" in row:
        return row["matrix"]
    on_earth, points = row["metric"] == GREAT_CIRCLE, _points(row)
    return tf.cond(on_earth, lambda: _great_circle(points), lambda: _euclidean(points))


def _euclidean(points: Tensor) -> Tensor:
    return tf.sqrt(tf.add_n([tf.square(x[:, None] - x) for x in tf.unstack(points, axis=1)]))


def _great_circle(points: Tensor) -> Tensor:
    longitude, latitude = tf.unstack(points * (math.pi / 180), axis=1)
    ring = tf.cos(latitude)
    on_sphere = tf.stack([ring * tf.cos(longitude), ring * tf.sin(longitude), tf.sin(latitude)], 1)
    return 2 * EARTH_RADIUS_KM * tf.asin(tf.minimum(_euclidean(on_sphere) / 2, 1))
