"""`fleet/scoring.py` as a TensorFlow graph. A test holds the two to the same numbers."""

from typing import NamedTuple

import numpy as np
import tensorflow as tf

from zoo.core.types import Tensor
from zoo.problems.pathfinding.fleet.guidance import STEP_COST
from zoo.problems.pathfinding.fleet.scoring import (
    ROUTE_DECAY,
    ROUTE_STEPS,
    SLOTS_PER_STEP,
    Terms,
    Traffic,
    Wishes,
    World,
)
from zoo.problems.pathfinding.fleet.sequences import OUT_OF_REACH, Sequences
from zoo.problems.pathfinding.instances import OPPOSITE

_SIDES = np.arange(1, 5, dtype=np.int32)
_NEVER = 1 << 30


class _Ways(NamedTuple):
    """Where each sequence leads; `[A, K, T]`."""

    moves: Tensor
    headings: Tensor
    before: Tensor
    after: Tensor


def survey(world: World) -> tuple[Traffic, Tensor, list[Tensor]]:
    robots, size = tf.range(tf.size(world.cells)), world.moves.shape[0]
    cells, moves = [world.cells], []
    for _ in range(ROUTE_STEPS):
        moves.append(_onward(world, world.rows, cells[-1]))
        cells.append(_at(world.moves, cells[-1], moves[-1]))
    route, moves = tf.stack(cells, axis=1), tf.stack(moves, axis=1)
    shares = _real(moves > 0) * ROUTE_DECAY ** np.arange(ROUTE_STEPS, dtype=np.float32)
    flow = tf.reshape(
        tf.math.unsorted_segment_sum(shares, 5 * route[:, :-1] + moves, 5 * size), [-1, 5]
    )
    flow = tf.concat([tf.reduce_sum(flow, axis=1, keepdims=True), flow[:, 1:]], axis=1)
    occupant = tf.scatter_nd(world.cells[:, None], robots + 1, [size]) - 1
    traffic = Traffic(flow, ~world.is_open | (occupant >= 0))

    ahead, other, depths = (
        route[:, 1:],
        tf.gather(occupant, route[:, 1]),
        tf.gather(world.depths, route),
    )
    walls, crowd = _walls_and_crowd(world, traffic, route)
    along = (
        _real(tf.gather(traffic.is_taken, ahead)),
        _oncoming(traffic, ahead, moves),
        walls[:, 1:],
    )
    features = [
        *(walls[:, 0], crowd[:, 0], tf.gather(flow[:, 0], world.cells)),
        *(tf.reduce_sum(shares * amounts, axis=1) for amounts in along),
        _real(tf.reduce_min(depths, axis=1) < depths[:, 0]),
        _real(tf.reduce_max(depths, axis=1) > depths[:, 0]),
    ]
    return traffic, tf.where(other < 0, robots, other), features


def score(
    world: World, traffic: Traffic, sequences: Sequences, wishes: Wishes
) -> tuple[Tensor, Tensor, Tensor]:
    """Returns each sequence's slots, its cost, and the heading after its first step."""
    moves, headings, firsts = (tf.gather(part, world.headings) for part in sequences[:3])
    steps, start = np.arange(moves.shape[-1], dtype=np.int32), world.headings[:, None]
    cells = [world.cells[:, None] + 0 * moves[..., 0]]
    for move in tf.unstack(moves, axis=-1):
        cells.append(_at(world.moves, cells[-1], move))
    before, after = tf.stack(cells[:-1], axis=-1), tf.stack(cells[1:], axis=-1)
    is_free = tf.gather(world.is_open, world.cells)[:, None]
    can_move = (after != before) & tf.gather(world.is_open, after) & is_free[..., None]
    is_legal = tf.reduce_all((moves == 0) | can_move, axis=-1)

    on_edge = (moves > 0) & (steps >= wishes.gap_steps[:, None, None])
    places = tf.concat([after, tf.where(on_edge, tf.minimum(before, after), before)], axis=-1)
    kinds = tf.concat([0 * moves, tf.where(on_edge, 2 - moves % 2, 0)], axis=-1)
    slots = (places * len(steps) + np.tile(steps, 2)) * SLOTS_PER_STEP + kinds

    ways, is_fleeing = _Ways(moves, headings, before, after), wishes.fled_rows[:, None] >= 0
    costs, end = _costs(world, traffic, ways, firsts != OUT_OF_REACH, wishes.prices)
    costs, end = tf.cond(
        tf.reduce_any(is_fleeing),
        lambda: (
            tf.where(is_fleeing, _costs_of_fleeing(world, ways, wishes.fled_rows), costs),
            tf.where(is_fleeing, headings[..., -1], end),
        ),
        lambda: (costs, end),
    )
    costs = tf.where(is_legal, wishes.weights[:, None] * (costs + wishes.noise), np.inf)
    first_headings = tf.gather(firsts, tf.where(is_free, end, start), batch_dims=2)
    return slots, costs - tf.reduce_min(costs, axis=1, keepdims=True), first_headings


def _costs(
    world: World, traffic: Traffic, ways: _Ways, can_face: Tensor, prices: Tensor
) -> tuple[Tensor, Tensor]:
    moves, headings, before, after = ways
    rows, first, cell, faced = (
        world.rows[:, None],
        before[..., 0],
        after[..., -1],
        headings[..., -1],
    )
    now = to_go_of(world, world.rows, world.cells, world.headings)[:, None]
    to_go = to_go_of(world, rows[..., None], after, headings)
    has_arrived = tf.cumsum(_real(to_go == 0), axis=-1) > 0
    is_done, is_move = has_arrived[..., -1], _real(moves > 0)

    every = tf.range(can_face.shape[-1])
    at_end = tf.where(can_face, to_go_of(world, rows[..., None], cell[..., None], every), _NEVER)
    least = tf.reduce_min(at_end, axis=-1)
    end = tf.where(least < to_go[..., -1], tf.argmin(at_end, -1, tf.int32), faced)
    onward = tf.where(is_done, 0, _onward(world, rows, cell))
    beyond, goes_on = _at(world.moves, cell, onward), _real(onward > 0)
    walls, crowd = _walls_and_crowd(world, traffic, cell)
    earlier = tf.concat(
        [world.headings[:, None, None] + 0 * faced[..., None], headings[..., :-1]], -1
    )

    def total(amounts: Tensor) -> Tensor:
        return tf.reduce_sum(_real(amounts), axis=-1)

    terms = Terms(
        delay=total(tf.where(has_arrived, 0, to_go) - now[..., None]) / STEP_COST,
        arrival=total(has_arrived),
        moves=total(is_move),
        turns=total(headings != earlier),
        distance=tf.where(is_done, 0.0, _distance(world, cell) - _distance(world, first)),
        tolls=total(is_move * (_real(_at(world.costs, before, moves)) / STEP_COST - 1)),
        oncoming=total(is_move * _oncoming(traffic, after, moves)),
        following=total(is_move * _at(traffic.flow, before, moves)),
        traffic_at_end=tf.gather(traffic.flow[:, 0], cell),
        walls_at_end=walls,
        crowd_at_end=crowd,
        depth_gained=_real(tf.gather(world.depths, cell) - tf.gather(world.depths, first)),
        next_is_taken=goes_on * _real(tf.gather(traffic.is_taken, beyond)),
        oncoming_next=goes_on * _oncoming(traffic, beyond, onward),
    )
    charges = tf.linalg.matvec(tf.stack(terms, axis=-1), prices)
    busy = _real(tf.where(is_done, 0, least) - now) / STEP_COST + charges
    resting = _real(least) / STEP_COST + terms.moves + is_move[..., 0]
    return tf.where(now == 0, resting, busy), end


def _costs_of_fleeing(world: World, ways: _Ways, rows: Tensor) -> Tensor:
    rows, every = tf.maximum(rows, 0)[:, None, None, None], tf.range(world.tables.shape[-1])
    before, after = (
        tf.reduce_min(to_go_of(world, rows, cells[..., None], every), axis=-1)
        for cells in (ways.before, ways.after)
    )
    worth = 2 + ROUTE_DECAY ** np.arange(ways.moves.shape[-1], dtype=np.float32)
    return tf.reduce_sum(_real(tf.sign(before - after)) * worth, axis=-1)


def to_go_of(world: World, rows: Tensor, cells: Tensor, headings: Tensor) -> Tensor:
    _, size, count = world.tables.shape
    return tf.gather(tf.reshape(world.tables, [-1]), (rows * size + cells) * count + headings)


def _onward(world: World, rows: Tensor, cells: Tensor) -> Tensor:
    there = tf.gather(world.moves[:, 1:], cells)
    to_go = to_go_of(world, rows[..., None], there, (_SIDES - 1) % world.tables.shape[-1])
    costs = tf.where(
        there == cells[..., None], _NEVER, tf.gather(world.costs[:, 1:], cells) + to_go
    )
    return tf.where(to_go_of(world, rows, cells, 0) > 0, tf.argmin(costs, -1, tf.int32) + 1, 0)


def _distance(world: World, cells: Tensor) -> Tensor:
    goals, width = world.goals[:, None], world.width
    return _real(tf.abs(cells % width - goals % width) + tf.abs(cells // width - goals // width))


def _walls_and_crowd(world: World, traffic: Traffic, cells: Tensor) -> tuple[Tensor, Tensor]:
    there = tf.gather(world.moves[:, 1:], cells)
    is_wall = there == cells[..., None]
    is_taken = tf.gather(traffic.is_taken, there) & ~is_wall
    return tf.reduce_sum(_real(is_wall), axis=-1), tf.reduce_sum(_real(is_taken), axis=-1)


def _oncoming(traffic: Traffic, cells: Tensor, moves: Tensor) -> Tensor:
    """Returns the flow against the moves that lead into these cells."""
    return _at(traffic.flow, cells, tf.gather(OPPOSITE.astype(np.int32), moves))


def _at(by_move: Tensor, cells: Tensor, moves: Tensor) -> Tensor:
    return tf.gather(tf.reshape(by_move, [-1]), 5 * cells + moves)


def _real(values: Tensor) -> Tensor:
    return tf.cast(values, tf.float32)
