"""The export's three signatures: a whole plan, a single step, and reusable distance tables."""

import functools
from collections.abc import Callable

import numpy as np
import tensorflow as tf

from zoo.core.policy import Policy
from zoo.core.problem import Endpoint
from zoo.core.types import Tensor
from zoo.exporting import rows
from zoo.exporting.layout import DEFAULT_SIGNATURE
from zoo.exporting.rows import Tensors
from zoo.problems.pathfinding.distances import UNREACHABLE
from zoo.problems.pathfinding.instances import (
    MAX_CELLS,
    MAX_ROBOTS,
    MAX_STEPS,
    Scenario,
)
from zoo.problems.pathfinding.learning import decoding, requests
from zoo.problems.pathfinding.learning.graph_flooding import flood, moves_of
from zoo.problems.pathfinding.learning.simulator import are_all_home
from zoo.problems.pathfinding.learning.tensors import Robots, Scenes, setting_out, stack

MAX_ROBOTS_TIMES_CELLS = 100_000_000
# A robot's state vector holds its goal cell plus 1, the step number, the fields of `Robots` except
# `cell`, and then its memory.
_COUNTERS = 1 + len(Robots._fields)
_LAST_STEP_NUMBER = 1 << 22
_MAX_PADDING = 4_000_000

_NUMBER, _POINTS = ((), tf.int32), ((None, 2), tf.int32)
_MAP_SPEC = rows.specs(
    height=_NUMBER, width=_NUMBER, grid=((None, None), tf.int32), robot_count=_NUMBER, goals=_POINTS
)
_PLAN_SPEC = _MAP_SPEC | rows.specs(starts=_POINTS, max_steps=_NUMBER, seed=_NUMBER)
_STATUS = {"status": tf.TensorSpec([], tf.string)}


def make_endpoints(policy: Policy) -> dict[str, Endpoint]:
    corridor = np.array([[1, 1, 1, 1, 1], [0, 0, 1, 0, 0]], bool)
    example = [
        Scenario(corridor, np.array([0, 4]), np.array([4, 0]), max_steps=50),
        Scenario(np.ones((4, 3), bool), np.array([0, 2, 7]), np.array([11, 9, 7]), max_steps=50),
    ]
    memory = decoding.Memory(policy, stack(example[:1]))
    state_size = _COUNTERS + memory.size
    step_spec = _MAP_SPEC | rows.specs(
        positions=_POINTS,
        state=((None, state_size), tf.float32),
        has_distances=((), tf.bool),
        distances=((None, None, None, 2), tf.int16),
        seed=_NUMBER,
    )
    plans = _STATUS | {
        "solved": tf.TensorSpec([], tf.bool),
        "steps": tf.TensorSpec([], tf.int32),
        "sum_of_costs": tf.TensorSpec([], tf.int32),
        "positions": tf.RaggedTensorSpec([None, None, 2], tf.int32, ragged_rank=0),
    }
    steps = _STATUS | {
        "next_positions": tf.TensorSpec([None, 2], tf.int32),
        "next_state": tf.TensorSpec([None, state_size], tf.float32),
    }
    tables = _STATUS | {"distances": tf.TensorSpec([None, None, None, 2], tf.int16)}
    plan, step = functools.partial(_plan, policy), functools.partial(_step, policy, memory)
    parts: dict[str, tuple[Callable[[Tensors], Tensors], Tensors, Tensors, Tensors]] = {
        DEFAULT_SIGNATURE: (plan, _PLAN_SPEC, plans, requests.for_plan(example)),
        "step": (step, step_spec, steps, requests.for_first_step(example, state_size)),
        "distances": (_distances, _MAP_SPEC, tables, requests.for_distances(example)),
    }
    return {
        name: Endpoint(rows.row_by_row(answer, inputs, outputs), inputs, request, limits=_limits)
        for name, (answer, inputs, outputs, request) in parts.items()
    }


def _limits(request: Tensors) -> Tensors:
    """Bounds the work, and the padding that a small request could ask for in a huge reply."""
    height, width = (rows.counts(request[name], MAX_CELLS) for name in ("height", "width"))
    robots, cells = rows.counts(request["robot_count"], MAX_ROBOTS), height * width
    steps = rows.counts(request["max_steps"], MAX_STEPS) if "max_steps" in request else 1.0
    seconds = 5e-10 * robots * cells * (height + width) + steps * (1e-3 + 1e-5 * robots)
    slots = tf.cast(tf.shape(request.get("starts", request["goals"]))[1], tf.float64)
    if "max_steps" in request:
        padded, own = slots * tf.reduce_max(steps), robots * steps
    elif "positions" not in request:
        padded = slots * tf.reduce_prod(tf.cast(tf.shape(request["grid"])[1:], tf.float64))
        own = robots * cells
    else:
        return rows.work_limit(seconds)
    padding = tf.reduce_sum(tf.nn.relu(padded - own))
    complaint = "the reply would be mostly padding, so trim the lists or send the rows one by one"
    return rows.work_limit(seconds) | {complaint: padding <= _MAX_PADDING}


def _plan(policy: Policy, row: Tensors) -> Tensors:
    slots = tf.shape(row["starts"])[0]

    def refusal(status: Tensor) -> Tensors:
        blank = {"steps": 0, "sum_of_costs": -1, "positions": tf.fill([1, slots, 2], -1)}
        return {"status": status, "solved": False, **blank}

    def plan(scenes: Scenes) -> Tensors:
        start = decoding.at_start(policy, scenes)
        fleet, cells = decoding.play(policy, scenes, start, row["seed"], row["max_steps"])
        solved, padding = are_all_home(scenes, fleet.robots)[0, 0], slots - row["robot_count"]
        cost = tf.reduce_sum(fleet.time - tf.cast(fleet.robots.rested, tf.int32))
        points = _points(cells, row["width"])
        return {
            "status": tf.constant("ok"),
            "solved": solved,
            "steps": fleet.time,
            "sum_of_costs": tf.where(solved, cost, -1),
            "positions": tf.pad(points, [[0, 0], [0, padding], [0, 0]], constant_values=-1),
        }

    checks = rows.range_checks(row, {"max_steps": (0, MAX_STEPS), "seed": (0, 2**31 - 1)})
    return _with_scene(row, "starts", checks, flood, plan, refusal)


def _step(policy: Policy, memory: decoding.Memory, row: Tensors) -> Tensors:
    count, height, width = row["robot_count"], row["height"], row["width"]
    state, given = row["state"][:count], row["distances"][:count, :height, :width]

    def refusal(status: Tensor) -> Tensors:
        kept = tf.where(tf.math.is_finite(row["state"]), row["state"], 0.0)
        return {"status": status, "next_positions": row["positions"], "next_state": kept}

    def tables(moves: Tensor, goals: Tensor) -> Tensor:
        def if_current() -> Tensor:
            flat = tf.reshape(given, [count, -1, 2])
            is_current = tf.reduce_all(tf.gather(flat, goals, batch_dims=1) == 0)
            return tf.cond(is_current, lambda: flat, lambda: flood(moves, goals))

        fits = row["has_distances"] & tf.reduce_all(tf.shape(given)[:3] == [count, height, width])
        return tf.cond(fits, if_current, lambda: flood(moves, goals))

    def step(scenes: Scenes) -> Tensors:
        goal, number, last_move, *counters = tf.unstack(state[None, :, :_COUNTERS], _COUNTERS, -1)
        marked_goals = tf.cast(scenes.goals + 1, tf.float32)
        known = Robots(scenes.robots.cell, tf.cast(last_move, tf.int32), *counters)
        # A robot whose goal has changed starts again from a fresh state.
        is_known = goal == marked_goals
        robots = (
            tf.where(is_known, *pair)[:, None] for pair in zip(known, scenes.robots, strict=True)
        )
        fresh = memory.to_rows(decoding.at_start(policy, scenes).memory, count)
        kept = memory.from_rows(tf.where(is_known[0, :, None], state[:, _COUNTERS:], fresh))
        time = tf.cast(tf.reduce_max(number), tf.int32)
        fleet = decoding.take_step(
            policy, scenes, decoding.Fleet(time, Robots(*robots), kept), row["seed"]
        )
        number = tf.zeros_like(number) + tf.cast(fleet.time % _LAST_STEP_NUMBER, tf.float32)
        columns = [marked_goals, number, *(tf.cast(x[:, 0], tf.float32) for x in fleet.robots[1:])]
        counters = tf.stack(columns, axis=-1)[0]
        following = tf.concat([counters, memory.to_rows(fleet.memory, count)], axis=1)
        positions = _points(fleet.robots.cell[0, 0], width)
        return {
            "status": tf.constant("ok"),
            "next_positions": tf.concat([positions, row["positions"][count:]], axis=0),
            "next_state": tf.concat([following, tf.zeros_like(row["state"][count:])], axis=0),
        }

    checks = rows.range_checks(row, {"seed": (0, 2**31 - 1)})
    checks["state must be zeros, or an earlier reply's, for each robot"] = (
        (tf.shape(state)[0] == count)
        & rows.within(state[:, :_COUNTERS], 0, 2**25)
        & rows.within(state[:, _COUNTERS:], -1e3, 1e3)
    )
    return _with_scene(row, "positions", checks, tables, step, refusal)


def _distances(row: Tensors) -> Tensors:
    shape = tf.concat([tf.shape(row["goals"])[:1], tf.shape(row["grid"]), [2]], axis=0)
    # Each row's output is padded like the batch, so the size limit applies to the padded shape.
    fits = tf.reduce_prod(tf.cast(shape[:3], tf.int64)) <= MAX_ROBOTS_TIMES_CELLS
    shape = tf.where(fits, shape, [1, 1, 1, 2])

    def tables(scenes: Scenes) -> Tensors:
        own = tf.reshape(scenes.distances, [-1, row["height"], row["width"], 2])
        padding = tf.stack([0 * shape, shape - tf.shape(own)], axis=1)
        return {"status": tf.constant("ok"), "distances": tf.pad(own, padding)}

    def refusal(status: Tensor) -> Tensors:
        return {"status": status, "distances": tf.zeros(shape, tf.int16)}

    checks = {f"goals times the cells of grid are over {MAX_ROBOTS_TIMES_CELLS}": fits}
    return _with_scene(row, "goals", checks, flood, tables, refusal)


def _with_scene(
    row: Tensors,
    where: str,
    checks: Tensors,
    tables: Callable[[Tensor, Tensor], Tensor],
    answer: Callable[[Scenes], Tensors],
    refusal: Callable[[Tensor], Tensors],
) -> Tensors:
    """Calls `answer` on the scene with robots at `row[where]`, or `refusal` if it is invalid."""
    height, width, count = row["height"], row["width"], row["robot_count"]
    cut, long_enough = rows.cut(row, dict.fromkeys((where, "goals"), "robot_count"))
    free = row["grid"][:height, :width] == 0
    size = tf.cast(tf.size(free), tf.int64)
    limits = {"height": (1, MAX_CELLS), "width": (1, MAX_CELLS), "robot_count": (1, MAX_ROBOTS)}
    checks = {**rows.range_checks(row, limits), **long_enough, **checks}
    checks["grid is smaller than height and width say"] = tf.reduce_all(
        tf.shape(free) == [height, width]
    )
    fits = (size <= MAX_CELLS) & (size * tf.cast(count, tf.int64) <= MAX_ROBOTS_TIMES_CELLS)
    too_large = f"the map is over {MAX_CELLS} cells, or times robots over {MAX_ROBOTS_TIMES_CELLS}"
    checks[too_large] = fits
    # Robots may take turns at a goal, but a whole plan must end with each on its own.
    distinct = ("starts", "goals") if where == "starts" else ("positions",)
    cells, is_free = {}, tf.pad(tf.reshape(free, [-1]), [[0, 1]])
    for name in (where, "goals"):
        x, y = tf.unstack(cut[name], axis=1)
        cells[name], is_inside = y * width + x, (x >= 0) & (x < width) & (y >= 0) & (y < height)
        stands = tf.gather(is_free, tf.clip_by_value(cells[name], 0, tf.size(free)))
        checks[f"{name} must be free cells, as x and y"] = tf.reduce_all(is_inside & stands)
        if name in distinct:
            checks[f"two robots share a cell in {name}"] = (
                tf.size(tf.unique(cells[name]).y) == count
            )

    def if_reachable() -> Tensors:
        moves = moves_of(free)
        distances = tf.ensure_shape(tables(moves, cells["goals"]), [None, None, 2])
        ways = tf.gather(distances, cells[where], batch_dims=1)[:, 0]
        robots = setting_out(cells[where], tf.cast(ways, tf.float32))
        scene = Scenes(free, moves, cells["goals"], distances, robots)
        checks = {"a goal cannot be reached": rows.within(ways, 0, UNREACHABLE - 1)}
        batch = tf.nest.map_structure(lambda x: x[None], scene)
        return rows.if_ok(checks, lambda: answer(batch), refusal)

    return rows.if_ok(checks, if_reachable, refusal)


def _points(cells: Tensor, width: Tensor) -> Tensor:
    return tf.stack([cells % width, cells // width], axis=-1)
