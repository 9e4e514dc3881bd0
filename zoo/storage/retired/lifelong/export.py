"""The endpoints for streams of goals: one step on any map, and one on a map that is built in."""

import functools

import numpy as np
import tensorflow as tf

from zoo.core import noise
from zoo.core.methods import Endpoint
from zoo.core.types import Tensor
from zoo.exporting import rows
from zoo.exporting.rows import Checks, Row, Tensors
from zoo.problems.pathfinding.fleet.guidance import NO_GOAL, NO_WAY, GoalTables, Guidance
from zoo.problems.pathfinding.fleet.planner import Robots
from zoo.problems.pathfinding.instances import MAX_CELLS, Grid
from zoo.problems.pathfinding.learning.fleet.export import map_checks
from zoo.problems.pathfinding.learning.tensors import Surroundings, to_cells, to_points
from zoo.problems.pathfinding.signature import STATE_SIZE, map_step
from zoo.storage.retired.lifelong import shield, signature
from zoo.storage.retired.lifelong.fleet import PibtState, Sensed, arrive, pick
from zoo.storage.retired.lifelong.network import FixedMap, LifelongNetwork
from zoo.storage.retired.lifelong.signature import OFFSETS

_LAST_STEP_NUMBER = 1 << 22


def on_any_map(network: LifelongNetwork) -> Endpoint:
    def answer(row: Row) -> Tensors:
        size = row["height"], row["width"]
        around = Surroundings.of(to_cells(row["positions"], *size), OFFSETS, *size)
        goals = to_cells(row["goals"], *size)
        sensed = Sensed(around, goals, row["cost_to_go"], row["move_costs"])
        return _step(network, row, sensed, *size)

    def checks(row: Row) -> Checks:
        cells = tf.cast(row["height"], tf.int64) * tf.cast(row["width"], tf.int64)
        own = row.in_range("height", "width", "cost_to_go", "move_costs")
        own[f"the map is over {MAX_CELLS} cells"] = cells <= MAX_CELLS
        return _checks(row, own, to_cells(row["positions"], row["height"], row["width"]))

    def limits(request: Tensors) -> Checks:
        return _limits(request["height"] * request["width"], request)

    tables = GoalTables(Guidance.none(Grid(np.array([[1, 1, 1, 1], [0, 1, 0, 1]], bool))))
    robots, is_open = Robots.new(np.array([0, 2]), np.zeros(2)), tables.guidance.grid.free.ravel()
    request = signature.request_for(tables, robots, np.array([7, 7]), is_open, 0)
    example = {name: np.repeat(row, 2, axis=0) for name, row in request.items()}
    return rows.one_by_one(signature.GUIDED_STEP, answer, example, checks, limits)


def on_fixed_map(network: LifelongNetwork, site: FixedMap) -> Endpoint:
    size, cells = (site.height, site.width), site.height * site.width

    def answer(row: Row) -> Tensors:
        return _step(network, row, _sense(site, row), *size)

    y, x = divmod(int(np.argmax(site.row_of_goal.numpy())), site.width)
    robot = {"positions": [[x, y]], "goals": [[x, y]], "state": np.zeros((1, STATE_SIZE))}
    declared = map_step(cells)
    example = declared.request([robot | {"blocked": np.zeros((0, 2)), "seed": 0}] * 2)
    checks, limits = functools.partial(map_checks, site), functools.partial(_limits, cells)
    return rows.one_by_one(declared, answer, example, checks, limits)


def _limits(cells: Tensor, request: Tensors) -> Checks:
    return rows.work_limit(2e-3 + 2e-5 * request["robot_count"] + 1e-8 * cells)


def _checks(row: Row, own: Checks, here: Tensor) -> Checks:
    return {
        **row.in_range("robot_count", "seed"),
        **row.long_enough(),
        **own,
        "positions must be cells of the map, as x and y": tf.reduce_all(here >= 0),
        "two robots share a cell in positions": tf.size(tf.unique(here).y) == row["robot_count"],
        **row.in_range("state"),
    }


def _sense(site: FixedMap, row: Row) -> Sensed:
    """Reads what each robot sees from the map's own tables. A goal that has no way is dropped."""
    size, cells = (site.height, site.width), site.height * site.width
    cell, goal, blocked = (to_cells(row[name], *size) for name in ("positions", "goals", "blocked"))
    around, aim = Surroundings.of(cell, OFFSETS, *size), tf.maximum(goal, 0)
    is_blocked = tf.scatter_nd(blocked[:, None], tf.ones_like(blocked), [cells]) > 0
    table = tf.gather(site.row_of_goal.value, aim) * cells
    is_usable = (goal >= 0) & (table > 0) & ~tf.gather(is_blocked, aim)
    is_usable &= tf.gather(site.to_go.value, table + cell) != NO_WAY
    to_go = tf.gather(site.to_go.value, tf.where(is_usable, table, 0)[:, None] + around.cells)
    to_go = tf.where(tf.gather(is_blocked, around.cells), NO_WAY, to_go)
    costs = tf.gather(site.costs.value, cell)
    return Sensed(around, tf.where(is_usable, goal, NO_GOAL), to_go, costs)


def _step(
    network: LifelongNetwork, row: Row, sensed: Sensed, height: Tensor, width: Tensor
) -> Tensors:
    # A robot on a blocked cell can only wait.
    is_held = sensed.to_go[:, 0] == NO_WAY
    has_way = (sensed.goal != NO_GOAL) & ~is_held
    walled_in = tf.where(tf.range(len(OFFSETS)) == 0, 0, NO_WAY)
    sensed = sensed._replace(to_go=tf.where(is_held[:, None], walled_in, sensed.to_go))

    *before, numbers = tf.unstack(row["state"], axis=1)
    number = tf.reduce_max(numbers) % _LAST_STEP_NUMBER + 1
    keys = noise.fold(tf.cast(row["seed"], tf.uint64), number)[None, None]
    robots, sensed = tf.nest.map_structure(lambda x: x[None, None], (PibtState(*before), sensed))
    fleet = arrive(robots, sensed, height * width, noise.fold(keys, 0))
    preferences = network.preferences(fleet, height * width, noise.fold(keys, 1))
    moved = pick(fleet.cells, shield.safe_moves(fleet, preferences, height * width))[0, 0]

    after = [field[0, 0] for field in fleet.robots]
    return {
        "next_positions": to_points(moved, width),
        "next_state": tf.stack([*after, tf.fill(tf.shape(numbers), number)], axis=1),
        "has_way": has_way,
    }
