"""Each robot's observation in a stream of goals."""

from typing import NamedTuple

import numpy as np
import tensorflow as tf

from zoo.core.types import Tensor
from zoo.problems.pathfinding.fleet.guidance import NO_WAY, STEP_COST
from zoo.storage.retired.lifelong import shield
from zoo.storage.retired.lifelong.fleet import Fleet, of_robots, pick
from zoo.storage.retired.lifelong.signature import OFFSETS

OTHER_CELLS, CLOSE_CELLS = len(OFFSETS) - 1, 12
"""The cells within three steps of a robot, and those within two."""


class View(NamedTuple):
    features: Tensor
    near: Tensor
    """The robot on each cell in view but the robot's own, or A; `[B, R, A, OTHER_CELLS]`."""
    rule: Tensor
    """The logits of guided PIBT, `[B, R, A, 5]`."""
    legal: Tensor
    is_resting: Tensor


def observe(fleet: Fleet, map_size: Tensor) -> View:
    """Besides what is around it, a robot sees what guided PIBT would do in this step."""
    robots, near, count = fleet.robots, fleet.near[..., 1:], tf.shape(fleet.near)[2]
    to_go, regret = tf.cast(fleet.to_go, tf.float32) / STEP_COST, fleet.regret / STEP_COST
    is_open, is_taken = fleet.to_go[..., 1:] != NO_WAY, near < count
    heading = tf.exp(-regret[..., 1:]) * tf.cast(~fleet.is_resting, tf.float32)[..., None]
    outranks = tf.sign(of_robots(robots.rank, near) - robots.rank[..., None])
    stalled = tf.cast(robots.stalled, tf.float32)
    share_below = tf.cast(robots.rank, tf.float32) / tf.cast(count, tf.float32)
    by_rule = shield.safe_moves(fleet, -fleet.regret, map_size)
    planned, delay = tf.one_hot(by_rule - 1, 4), 2 * tf.nn.softsign(pick(regret, by_rule) / 4)

    def by_cell(values: Tensor, cells: int) -> Tensor:
        seen = of_robots(values, near[..., :cells])
        return tf.reshape(seen, [*tf.unstack(tf.shape(near)[:3]), 4 * cells])

    features = [
        tf.where(is_open, 2 * tf.nn.softsign((to_go[..., 1:] - to_go[..., :1]) / 5), 0.0),
        tf.cast(~is_open, tf.float32),
        tf.cast(is_taken, tf.float32),
        tf.where(is_taken, tf.cast(outranks, tf.float32) / 2, 0.0),
        of_robots(delay, near),
        by_cell(heading, OTHER_CELLS),
        by_cell(planned, CLOSE_CELLS),
        2 * planned,
        2 * heading,
        2 * tf.nn.softsign(regret[..., 1:] / 4),
        2 * tf.nn.softsign((tf.cast(fleet.costs[..., 1:], tf.float32) / STEP_COST - 1) / 2),
        fleet.last_move,
        tf.stack(
            [3 / (3 + to_go[..., 0]), stalled / (stalled + 5), share_below, 2 * delay], axis=-1
        ),
    ]
    # No noise may move a resting robot.
    stays = (fleet.is_resting & (robots.walking == 0))[..., None] & (tf.range(5) == 0)
    rule = tf.where(stays, 50.0, -2 * tf.math.log1p(2 * regret))
    return View(tf.concat(features, axis=-1), near, rule, fleet.legal, fleet.is_resting)


def quarter_turn() -> np.ndarray:
    """Returns the permutation of the features that turns the view from facing right to down."""
    cells, sides = _turned_cells(OTHER_CELLS), np.roll(np.arange(4), -1)
    both = [turn_by_cell_and_side(count, 1) for count in (OTHER_CELLS, CLOSE_CELLS)]
    parts = [*[cells] * 5, *both, *[sides] * 5, np.arange(4)]
    starts = np.cumsum([0, *map(len, parts[:-1])])
    return np.concatenate([start + part for start, part in zip(starts, parts, strict=True)])


def turn_by_cell_and_side(cells: int, size: int) -> np.ndarray:
    """Returns that permutation for `[cells, 4, size]` values of the nearest cells, flattened."""
    places = np.arange(cells * 4 * size).reshape(cells, 4, size)
    return np.roll(places[_turned_cells(cells)], -1, axis=1).ravel()


def _turned_cells(count: int) -> np.ndarray:
    offsets = OFFSETS[1 : count + 1].tolist()
    return np.array([offsets.index([x, -y]) for y, x in offsets])
