"""The signatures for streams of goals: one step on any map, and one on a map that is built in."""

import functools
from collections.abc import Callable

import numpy as np
import tensorflow as tf

from zoo.core import noise
from zoo.core.problem import Endpoint
from zoo.core.types import Arrays, Tensor
from zoo.exporting import rows
from zoo.exporting.rows import Tensors
from zoo.problems.pathfinding.instances import MAX_CELLS, MAX_ROBOTS, Grid
from zoo.problems.pathfinding.learning.lifelong import decoding, requests, shield
from zoo.problems.pathfinding.learning.lifelong.fleet import (
    Robots,
    Sensed,
    Surroundings,
    arrive,
    pick,
)
from zoo.problems.pathfinding.learning.lifelong.network import FixedMap, LifelongNetwork
from zoo.problems.pathfinding.learning.lifelong.requests import OFFSETS, STATE_SIZE
from zoo.problems.pathfinding.solvers.lifelong.guidance import NO_GOAL, NO_WAY, GoalTables, Guidance

_LAST_STEP_NUMBER, _MOST_COST = 1 << 22, 1 << 30

_NUMBER, _POINTS = ((), tf.int32), ((None, 2), tf.int32)
_FLEET_SPEC = rows.specs(
    robot_count=_NUMBER,
    positions=_POINTS,
    goals=_POINTS,
    state=((None, STATE_SIZE), tf.int32),
    seed=_NUMBER,
)
_ANY_MAP_SPEC = _FLEET_SPEC | rows.specs(
    height=_NUMBER,
    width=_NUMBER,
    cost_to_go=((None, len(OFFSETS)), tf.int32),
    move_costs=((None, 5), tf.int32),
)
_FIXED_MAP_SPEC = _FLEET_SPEC | rows.specs(blocked_count=_NUMBER, blocked=_POINTS)
_OUTPUTS = {
    "status": tf.TensorSpec([], tf.string),
    "next_positions": tf.TensorSpec([None, 2], tf.int32),
    "next_state": tf.TensorSpec([None, STATE_SIZE], tf.int32),
    "has_way": tf.TensorSpec([None], tf.bool),
}


def on_any_map(network: LifelongNetwork) -> Endpoint:
    tables = GoalTables(Guidance.none(Grid(np.array([[1, 1, 1, 1], [0, 1, 0, 1]], bool))))
    state = np.zeros((2, STATE_SIZE))
    request = requests.for_any_map(tables, np.array([0, 2]), np.array([7, 7]), state, 0)
    answer = rows.row_by_row(functools.partial(_any_map, network), _ANY_MAP_SPEC, _OUTPUTS)
    return Endpoint(answer, _ANY_MAP_SPEC, _twice(request), limits=_limits)


def on_fixed_map(network: LifelongNetwork, site: FixedMap) -> Endpoint:
    cell = int(np.argmax(site.row_of_goal.numpy()))
    point, state = [[cell % site.width, cell // site.width]], np.zeros((1, STATE_SIZE))
    row = {"robot_count": 1, "positions": point, "goals": point, "state": state, "seed": 0}
    request = requests.as_request(row | {"blocked_count": 0, "blocked": [[0, 0]]})
    answer = rows.row_by_row(
        functools.partial(_fixed_map, network, site), _FIXED_MAP_SPEC, _OUTPUTS
    )
    limits = functools.partial(_limits, cells=site.height * site.width)
    return Endpoint(answer, _FIXED_MAP_SPEC, _twice(request), limits=limits)


def _limits(request: Tensors, cells: Tensor = None) -> Tensors:
    if cells is None:
        cells = rows.counts(request["height"], MAX_CELLS) * rows.counts(request["width"], MAX_CELLS)
    robots = rows.counts(request["robot_count"], MAX_ROBOTS)
    return rows.work_limit(2e-3 + 2e-5 * robots + 1e-8 * cells)


def _twice(request: Arrays) -> Arrays:
    return {name: np.repeat(row, 2, axis=0) for name, row in request.items()}


def _any_map(network: LifelongNetwork, row: Tensors) -> Tensors:
    cut, checks = rows.cut(row, dict.fromkeys(("cost_to_go", "move_costs"), "robot_count"))
    sizes = {"height": (1, MAX_CELLS), "width": (1, MAX_CELLS)}
    checks |= rows.range_checks(
        cut, sizes | {"cost_to_go": (-1, _MOST_COST), "move_costs": (0, 255)}
    )
    cells = tf.cast(row["height"], tf.int64) * tf.cast(row["width"], tf.int64)
    checks[f"the map is over {MAX_CELLS} cells"] = cells <= MAX_CELLS

    def sense(around: Surroundings, goal: Tensor) -> Sensed:
        return Sensed(around, goal, cut["cost_to_go"], cut["move_costs"])

    return _step(network, row, row["height"], row["width"], checks, sense)


def _fixed_map(network: LifelongNetwork, site: FixedMap, row: Tensors) -> Tensors:
    cut, checks = rows.cut(row, {"blocked": "blocked_count"})
    size, blocked = site.height * site.width, _cells(cut["blocked"], site.height, site.width)
    checks |= rows.range_checks(row, {"blocked_count": (0, size)})
    checks["blocked must be cells of the map, as x and y"] = tf.reduce_all(blocked >= 0)
    here = _cells(row["positions"][: row["robot_count"]], site.height, site.width)
    is_floor = tf.gather(site.to_go.value, tf.maximum(here, 0)) != NO_WAY
    checks["positions must be free cells, as x and y"] = tf.reduce_all(is_floor)

    def sense(around: Surroundings, goal: Tensor) -> Sensed:
        is_blocked = tf.scatter_nd(blocked[:, None], tf.ones_like(blocked), [size]) > 0
        cell, aim = around.cells[:, 0], tf.maximum(goal, 0)
        table = tf.gather(site.row_of_goal.value, aim) * size
        is_usable = (goal >= 0) & (table > 0) & ~tf.gather(is_blocked, aim)
        is_usable &= tf.gather(site.to_go.value, table + cell) != NO_WAY
        to_go = tf.gather(site.to_go.value, tf.where(is_usable, table, 0)[:, None] + around.cells)
        to_go = tf.where(tf.gather(is_blocked, around.cells), NO_WAY, to_go)
        costs = tf.gather(site.costs.value, cell)
        return Sensed(around, tf.where(is_usable, goal, NO_GOAL), to_go, costs)

    return _step(network, row, site.height, site.width, checks, sense)


def _step(
    network: LifelongNetwork,
    row: Tensors,
    height: Tensor,
    width: Tensor,
    checks: Tensors,
    sense: Callable[[Surroundings, Tensor], Sensed],
) -> Tensors:
    count = row["robot_count"]
    cut, long_enough = rows.cut(row, dict.fromkeys(("positions", "goals", "state"), "robot_count"))
    cell, goal = (_cells(cut[name], height, width) for name in ("positions", "goals"))
    is_state = rows.within(cut["state"], 0, _MOST_COST)
    checks = {
        **rows.range_checks(row, {"robot_count": (1, MAX_ROBOTS), "seed": (0, 2**31 - 1)}),
        **long_enough,
        **checks,
        "positions must be cells of the map, as x and y": tf.reduce_all(cell >= 0),
        "two robots share a cell in positions": tf.size(tf.unique(cell).y) == count,
        "state must be zeros, or an earlier reply's, for each robot": is_state,
    }

    def refusal(status: Tensor) -> Tensors:
        kept = {"next_positions": row["positions"], "next_state": row["state"]}
        return {"status": status, "has_way": tf.zeros_like(row["positions"][:, 0], tf.bool), **kept}

    def step() -> Tensors:
        sensed = sense(Surroundings.of(cell, height, width), goal)
        # A robot on a blocked cell can only wait.
        is_held = sensed.to_go[:, 0] == NO_WAY
        walled_in = tf.where(tf.range(len(OFFSETS)) == 0, 0, NO_WAY)
        sensed = sensed._replace(to_go=tf.where(is_held[:, None], walled_in, sensed.to_go))
        *before, number = tf.unstack(cut["state"], axis=1)
        number = tf.reduce_max(number) % _LAST_STEP_NUMBER + 1
        keys = noise.fold(tf.cast(row["seed"], tf.uint64), number)[None, None]
        robots, sensed = tf.nest.map_structure(lambda x: x[None, None], (Robots(*before), sensed))
        fleet = arrive(robots, sensed, height * width, noise.fold(keys, 0))
        preferences = decoding.preferences(network, fleet, height * width, noise.fold(keys, 1))
        moved = pick(fleet.cells, shield.safe_moves(fleet, preferences, height * width))[0, 0]
        state = tf.stack([*(x[0, 0] for x in fleet.robots), number + 0 * cell], axis=1)
        answers = {
            "next_positions": tf.stack([moved % width, moved // width], axis=1),
            "next_state": state,
            "has_way": (sensed.goal[0, 0] != NO_GOAL) & ~is_held,
        }
        padding = refusal(tf.constant("ok"))
        return {**padding, **{k: tf.concat([x, padding[k][count:]], 0) for k, x in answers.items()}}

    return rows.if_ok(checks, step, refusal)


def _cells(points: Tensor, height: Tensor, width: Tensor) -> Tensor:
    """Numbers the cells of `[x, y]` points. One outside the map becomes `NO_GOAL`."""
    x, y = tf.unstack(points, axis=1)
    return tf.where((x >= 0) & (x < width) & (y >= 0) & (y < height), y * width + x, NO_GOAL)
