"""The export's three endpoints: a whole plan, a single step, and reusable distance tables."""

import functools
from collections.abc import Callable

import numpy as np
import tensorflow as tf

from zoo.core.methods import Endpoint
from zoo.core.policy import Policy
from zoo.core.types import Tensor
from zoo.exporting import rows
from zoo.exporting.layout import DEFAULT_SIGNATURE
from zoo.exporting.rows import Checks, Row, Tensors
from zoo.problems.pathfinding import signature
from zoo.problems.pathfinding.instances import MAX_CELLS, Scenario
from zoo.problems.pathfinding.learning import decoding
from zoo.problems.pathfinding.learning.graph_flooding import flood, moves_of
from zoo.problems.pathfinding.learning.simulator import are_all_home
from zoo.problems.pathfinding.learning.tensors import (
    RobotState,
    Scenes,
    setting_out,
    stack,
    to_cells,
    to_points,
)
from zoo.problems.pathfinding.solvers.distances import UNREACHABLE

MAX_ROBOTS_TIMES_CELLS = 100_000_000
# A robot's state vector holds its goal cell plus 1, the step number, the fields of `RobotState`
# except `cell`, and then its memory.
_COUNTERS = 1 + len(RobotState._fields)
_LAST_STEP_NUMBER = 1 << 22
_MAX_PADDING = 4_000_000


def make_endpoints(policy: Policy) -> dict[str, Endpoint]:
    corridor = np.array([[1, 1, 1, 1, 1], [0, 0, 1, 0, 0]], bool)
    example = [
        Scenario(corridor, np.array([0, 4]), np.array([4, 0]), max_steps=50),
        Scenario(np.ones((4, 3), bool), np.array([0, 2, 7]), np.array([11, 9, 7]), max_steps=50),
    ]
    memory = decoding.Memory(policy, stack(example[:1]))
    state_size = _COUNTERS + memory.size
    return {
        DEFAULT_SIGNATURE: rows.one_by_one(
            signature.PLAN,
            functools.partial(_plan, policy),
            signature.for_plan(example),
            _plan_checks,
            _plan_limits,
        ),
        "step": rows.one_by_one(
            signature.one_step(state_size),
            functools.partial(_step, policy, memory),
            signature.for_first_step(example, state_size),
            _step_checks,
            _work_limit,
        ),
        "distances": rows.one_by_one(
            signature.DISTANCES,
            _distances,
            signature.for_distances(example),
            _distance_checks,
            _distance_limits,
            shapes=_distance_shapes,
        ),
    }


def _work_limit(request: Tensors) -> Checks:
    height, width, robots = request["height"], request["width"], request["robot_count"]
    flooding = 5e-10 * robots * (height * width) * (height + width)
    return rows.work_limit(flooding + request.get("max_steps", 1.0) * (1e-3 + 1e-5 * robots))


def _padding_limit(padded: Tensor, own: Tensor) -> Checks:
    """Bounds the padding that a small request could ask for in a huge reply."""
    complaint = "the reply would be mostly padding, so trim the lists or send the rows one by one"
    return {complaint: tf.reduce_sum(tf.nn.relu(padded - own)) <= _MAX_PADDING}


def _plan_limits(request: Tensors) -> Checks:
    slots, steps = tf.cast(tf.shape(request["starts"])[1], tf.float64), request["max_steps"]
    padded, own = slots * tf.reduce_max(steps), request["robot_count"] * steps
    return _work_limit(request) | _padding_limit(padded, own)


def _distance_limits(request: Tensors) -> Checks:
    sizes = tf.concat([tf.shape(request["goals"])[1:2], tf.shape(request["grid"])[1:]], axis=0)
    own = request["robot_count"] * request["height"] * request["width"]
    return _work_limit(request) | _padding_limit(tf.reduce_prod(tf.cast(sizes, tf.float64)), own)


def _plan(policy: Policy, row: Row) -> Tensors:
    def plan(scenes: Scenes) -> Tensors:
        start = decoding.at_start(policy, scenes)
        episode, cells = decoding.play(policy, scenes, start, row["seed"], row["max_steps"])
        solved = are_all_home(scenes, episode.robots)[0, 0]
        cost = tf.reduce_sum(episode.time - tf.cast(episode.robots.rested, tf.int32))
        return {
            "solved": solved,
            "steps": episode.time,
            "sum_of_costs": tf.where(solved, cost, -1),
            "positions": to_points(cells, row["width"]),
        }

    return _with_scene(row, "starts", flood, plan)


def _step(policy: Policy, memory: decoding.Memory, row: Row) -> Tensors:
    count, state = row["robot_count"], row["state"]

    def step(scenes: Scenes) -> Tensors:
        goal, number, last_move, *counters = tf.unstack(state[None, :, :_COUNTERS], axis=-1)
        marked_goals = tf.cast(scenes.goals + 1, tf.float32)
        known = RobotState(scenes.robots.cell, tf.cast(last_move, tf.int32), *counters)
        # A robot whose goal has changed starts again from a fresh state.
        is_known = goal == marked_goals
        robots = tf.nest.map_structure(
            lambda kept, fresh: tf.where(is_known, kept, fresh)[:, None], known, scenes.robots
        )
        fresh = memory.to_rows(decoding.at_start(policy, scenes).memory, count)
        kept = memory.from_rows(tf.where(is_known[0, :, None], state[:, _COUNTERS:], fresh))
        time = tf.cast(tf.reduce_max(number), tf.int32)
        before = decoding.Episode(time, robots, kept)
        after = decoding.take_step(policy, scenes, before, row["seed"])

        number = tf.zeros_like(number) + tf.cast(after.time % _LAST_STEP_NUMBER, tf.float32)
        columns = [marked_goals, number, *(tf.cast(x[:, 0], tf.float32) for x in after.robots[1:])]
        counters = tf.stack(columns, axis=-1)[0]
        following = tf.concat([counters, memory.to_rows(after.memory, count)], axis=1)
        return {
            "next_positions": to_points(after.robots.cell[0, 0], row["width"]),
            "next_state": tf.concat([following, tf.zeros_like(row.padded["state"][count:])], 0),
        }

    return _with_scene(row, "positions", functools.partial(_reuse_or_flood, row), step)


def _reuse_or_flood(row: Row, moves: Tensor, goals: Tensor) -> Tensor:
    """Returns the row's distance tables if they are whole and lead to `goals`, or else new ones."""
    count, height, width = row["robot_count"], row["height"], row["width"]
    given = row["distances"][:count, :height, :width]

    def if_current() -> Tensor:
        flat = tf.reshape(given, [count, -1, 2])
        is_current = tf.reduce_all(tf.gather(flat, goals, batch_dims=1) == 0)
        return tf.cond(is_current, lambda: flat, lambda: flood(moves, goals))

    is_whole = row["has_distances"] & tf.reduce_all(tf.shape(given)[:3] == [count, height, width])
    return tf.cond(is_whole, if_current, lambda: flood(moves, goals))


def _distances(row: Row) -> Tensors:
    tables = flood(moves_of(row["grid"] == 0), _cells(row, "goals"))
    return {"distances": tf.reshape(tables, [-1, row["height"], row["width"], 2])}


def _padded_tables(padded: Tensors) -> tuple[Tensor, Tensor]:
    """Returns the shape of a row's distances, padded like the batch, and whether it is allowed."""
    shape = tf.concat([tf.shape(padded["goals"])[:1], tf.shape(padded["grid"]), [2]], axis=0)
    return shape, tf.reduce_prod(tf.cast(shape[:3], tf.int64)) <= MAX_ROBOTS_TIMES_CELLS


def _distance_shapes(padded: Tensors) -> Tensors:
    shape, fits = _padded_tables(padded)
    return {"distances": tf.where(fits, shape, [1, 1, 1, 2])}


def _with_scene(
    row: Row,
    where: str,
    tables: Callable[[Tensor, Tensor], Tensor],
    answer: Callable[[Scenes], Tensors],
) -> Tensors:
    """Calls `answer` on the scene with robots at `row[where]`, if each can reach its goal."""
    free = row["grid"] == 0
    moves, cells, goals = moves_of(free), _cells(row, where), _cells(row, "goals")
    distances = tf.ensure_shape(tables(moves, goals), [None, None, 2])
    ways = tf.gather(distances, cells, batch_dims=1)[:, 0]
    scene = Scenes(free, moves, goals, distances, setting_out(cells, tf.cast(ways, tf.float32)))
    batch = tf.nest.map_structure(lambda x: x[None], scene)
    checks = {"a goal cannot be reached": rows.within(ways, 0, UNREACHABLE - 1)}
    return row.if_ok(checks, lambda: answer(batch))


def _plan_checks(row: Row) -> Checks:
    return {
        **_map_checks(row, "starts", row.in_range("max_steps", "seed")),
        **_on_free_cells(row, "starts"),
        **_on_own_cells(row, "starts"),
        **_on_free_cells(row, "goals"),
        **_on_own_cells(row, "goals"),
    }


def _step_checks(row: Row) -> Checks:
    """Robots may share a goal here, because they can take turns at it."""
    counters, memory = row["state"][:, :_COUNTERS], row["state"][:, _COUNTERS:]
    is_state = rows.within(counters, 0, 2**25) & rows.within(memory, -1e3, 1e3)
    own = row.in_range("seed") | {f"state must be {signature.STATE_RULE}": is_state}
    return {
        **_map_checks(row, "positions", own),
        **_on_free_cells(row, "positions"),
        **_on_own_cells(row, "positions"),
        **_on_free_cells(row, "goals"),
    }


def _distance_checks(row: Row) -> Checks:
    _, fits = _padded_tables(row.padded)
    own = {f"goals times the cells of grid are over {MAX_ROBOTS_TIMES_CELLS}": fits}
    return _map_checks(row, "goals", own) | _on_free_cells(row, "goals")


def _map_checks(row: Row, where: str, own: Checks) -> Checks:
    """Returns the checks on sizes that all three signatures have, around their `own`."""
    cells, robots = tf.size(row["grid"], tf.int64), tf.cast(row["robot_count"], tf.int64)
    too_large = f"the map is over {MAX_CELLS} cells, or times robots over {MAX_ROBOTS_TIMES_CELLS}"
    return {
        **row.in_range("height", "width", "robot_count"),
        **row.long_enough(where, "goals"),
        **own,
        **row.long_enough("grid"),
        too_large: (cells <= MAX_CELLS) & (cells * robots <= MAX_ROBOTS_TIMES_CELLS),
    }


def _on_free_cells(row: Row, name: str) -> Checks:
    # The padding stands for every cell that is off the map.
    is_free = tf.pad(tf.reshape(row["grid"] == 0, [-1]), [[1, 0]])
    stands = tf.gather(is_free, tf.clip_by_value(_cells(row, name) + 1, 0, tf.size(row["grid"])))
    return {f"{name} must be free cells, as x and y": tf.reduce_all(stands)}


def _on_own_cells(row: Row, name: str) -> Checks:
    distinct = tf.size(tf.unique(_cells(row, name)).y)
    return {f"two robots share a cell in {name}": distinct == row["robot_count"]}


def _cells(row: Row, name: str) -> Tensor:
    return to_cells(row[name], row["height"], row["width"])
