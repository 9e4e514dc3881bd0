"""The endpoints for a steered fleet: the network alone, and a step on a map that is built in."""

import functools

import keras
import numpy as np
import tensorflow as tf

from zoo.core import noise
from zoo.core.methods import Endpoint
from zoo.core.types import Tensor
from zoo.exporting import rows
from zoo.exporting.rows import Checks, Row, Tensors
from zoo.problems.pathfinding import signature
from zoo.problems.pathfinding.fleet import networks, priorities
from zoo.problems.pathfinding.fleet.guidance import NO_GOAL, NO_WAY
from zoo.problems.pathfinding.fleet.priorities import State
from zoo.problems.pathfinding.fleet.scoring import Wishes, World
from zoo.problems.pathfinding.fleet.sequences import STAY, sequences
from zoo.problems.pathfinding.learning.fleet import chains, scoring
from zoo.problems.pathfinding.learning.fleet.fixed_map import FixedMap
from zoo.problems.pathfinding.learning.tensors import to_cells, to_points

# A graph is far slower than the host's kernels, so robots that need not turn look less far ahead.
_STEPS_WITH_TURNS, _STEPS_WITHOUT = 4, 2
_MOST_TURNS, _TURNS_PER_ROBOT = 200, 10
"""Of the search's loop, in one step."""


def on_any_map(network: keras.Layer) -> Endpoint:
    def answer(row: Row) -> Tensors:
        return {"corrections": network(row["features"])}

    def limits(request: Tensors) -> Checks:
        return rows.work_limit(1e-5 * request["robot_count"])

    example = networks.CORRECTIONS.request([{"features": np.eye(3, priorities.INPUTS)}] * 2)
    return rows.one_by_one(networks.CORRECTIONS, answer, example, limits=limits)


def on_fixed_map(network: keras.Layer, site: FixedMap) -> Endpoint:
    y, x = divmod(int(np.argmax(site.row_of_goal.numpy())), site.width)
    robot = {"positions": [[x, y]], "goals": [[x, y]], "headings": [0], "seed": 0}
    robot |= {"state": np.zeros((1, signature.STATE_SIZE)), "blocked": np.zeros((0, 2))}
    declared = signature.map_step(site.cells, site.turning)
    answer, checks = functools.partial(_answer, network, site), functools.partial(map_checks, site)

    def limits(request: Tensors) -> Checks:
        return rows.work_limit(0.1 + 2e-4 * request["robot_count"] + 1e-7 * site.cells)

    return rows.one_by_one(declared, answer, declared.request([robot] * 2), checks, limits)


def map_checks(site: FixedMap, row: Row) -> Checks:
    here, blocked = (to_cells(row[x], site.height, site.width) for x in ("positions", "blocked"))
    is_floor = tf.gather(site.to_go.value, tf.maximum(here, 0) * site.headings) != NO_WAY
    return {
        **row.in_range("robot_count", "seed"),
        **row.long_enough(),
        **row.in_range("blocked_count"),
        "blocked must be cells of the map, as x and y": tf.reduce_all(blocked >= 0),
        "positions must be free cells, as x and y": tf.reduce_all(is_floor),
        "positions must be cells of the map, as x and y": tf.reduce_all(here >= 0),
        "two robots share a cell in positions": tf.size(tf.unique(here).y) == row["robot_count"],
    }


def _answer(network: keras.Layer, site: FixedMap, row: Row) -> Tensors:
    """A robot with an unusable heading is held in place, and a goal without a way is dropped."""
    cells, goals, blocked = (
        to_cells(row[name], site.height, site.width) for name in ("positions", "goals", "blocked")
    )
    headings = row["headings"] if site.turning else 0 * cells
    has_heading = (headings >= 0) & (headings < site.headings)
    closed = tf.concat([blocked, tf.boolean_mask(cells, ~has_heading)], axis=0)
    tables = tf.reshape(site.to_go.value, [-1, site.cells, site.headings])
    is_floor = tables[0, :, 0] != NO_WAY
    is_open = is_floor & (tf.scatter_nd(closed[:, None], tf.ones_like(closed), [site.cells]) == 0)
    own_rows = tf.gather(site.row_of_goal.value, tf.maximum(goals, 0))
    fixed = site.moves.value, site.costs.value, site.depths.value, is_open, tables
    world = World(*fixed, own_rows, cells, tf.where(has_heading, headings, 0), goals, site.width)
    # A goal that is closed because a robot is held there is worth queueing for.
    has_robot = tf.scatter_nd(cells[:, None], tf.ones_like(cells), [site.cells]) > 0
    has_way = (goals >= 0) & (own_rows > 0) & tf.gather(is_open | has_robot, tf.maximum(goals, 0))
    has_way &= scoring.to_go_of(world, own_rows, cells, 0) != NO_WAY
    world = world._replace(
        rows=tf.where(has_way, own_rows, 0), goals=tf.where(has_way, goals, NO_GOAL)
    )
    density = tf.cast(tf.size(cells) / tf.math.count_nonzero(is_floor, dtype=tf.int32), tf.float32)
    moved, turned, state = _step(network, site, world, density, row)
    return {
        "next_positions": to_points(moved, site.width),
        "next_headings": tf.where(has_heading, turned, headings),
        "next_state": tf.stack(state, axis=1),
        "has_way": has_way & tf.gather(is_open, cells),
    }


def _step(
    network: keras.Layer, site: FixedMap, world: World, density: Tensor, row: Row
) -> tuple[Tensor, Tensor, State]:
    """Follows `fleet.planner.Planner`. The state comes from a client, so it may hold anything."""
    steps = _STEPS_WITH_TURNS if site.turning else _STEPS_WITHOUT
    catalogue, state = sequences(site.turning, steps), State(*tf.unstack(row["state"], axis=1))
    count, cells, robots = catalogue.moves.shape[1], world.cells, row["robot_count"]
    # The state stands in for the step's number, so that each step has other random numbers.
    key = noise.fold(tf.cast(row["seed"], tf.uint64), tf.reduce_sum(row["state"] % 65_521))
    luck = noise.uniform(noise.split(noise.split(key, robots), count + 1))

    traffic, ahead, seen = scoring.survey(world)
    to_go = scoring.to_go_of(world, world.rows, cells, world.headings)
    state = priorities.with_progress(keras.ops, state, world.goals, to_go)
    fleet = density, float(site.turning)
    prices, weights = priorities.prices_and_weights(
        keras.ops, state, to_go, ahead, fleet, seen, network
    )
    was_clear = ~tf.gather(traffic.is_taken, (state.expected - 1) // 4 % site.cells)
    is_late = (state.expected > 0) & was_clear
    fled_rows = tf.gather(site.row_of_goal.value, (state.fled_goal - 1) % site.cells)
    wishes = Wishes(
        prices=prices,
        weights=weights,
        fled_rows=tf.where(state.flight > 0, fled_rows, -1),
        gap_steps=priorities.gap_steps(keras.ops, state, is_late, site.keep_gap, steps),
        noise=priorities.NOISE * luck[:, :count],
    )
    slots, costs, first_headings = scoring.score(world, traffic, catalogue, wishes)

    is_as_sent = state.expected == 4 * cells + world.headings + 1
    kept = tf.where(is_as_sent, state.sequence % count, STAY)
    turns = tf.minimum(_MOST_TURNS, _TURNS_PER_ROBOT * robots)
    chosen = chains.choose(slots, costs, kept, turns, tf.cast(key % 2**31, tf.int32))

    turned = tf.gather(first_headings, chosen, batch_dims=1)
    move = tf.gather_nd(catalogue.moves[..., 0], tf.stack([world.headings, chosen], axis=1))
    moved = tf.gather_nd(world.moves, tf.stack([cells, move], axis=1))
    if site.keep_gap:
        follows = (moved != cells) & tf.gather(traffic.is_taken, moved)
        chosen, moved = tf.where(follows, STAY, chosen), tf.where(follows, cells, moved)
    sent_off = priorities.sends_off(keras.ops, state, ahead, seen, luck[:, count])
    flights = tf.math.unsorted_segment_max(sent_off, ahead, robots)
    fled_goals = tf.math.unsorted_segment_max(tf.where(sent_off > 0, state.goal, 0), ahead, robots)
    state = state._replace(
        expected=4 * moved + turned + 1,
        sequence=tf.gather_nd(catalogue.rests, tf.stack([world.headings, chosen], axis=1)),
        fled_goal=tf.where(flights > 0, fled_goals, state.fled_goal),
        flight=tf.where(flights > 0, flights, tf.maximum(state.flight - 1, 0)),
    )
    return moved, turned, state
