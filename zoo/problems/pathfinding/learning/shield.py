"""The collision shield: runs PIBT on the policy's preferences, so robots can never collide.

This is CS-PIBT (Veerapaneni et al., 2024) with the swap rule. PIBT is priority inheritance with
backtracking, and `solvers/pibt.py` has the Numba version.
"""

import tensorflow as tf

from zoo.core import noise
from zoo.core.types import Nest, Tensor
from zoo.problems.pathfinding.learning.floor import Floor

_UNDECIDED, _NOBODY, _DONE = -1, -2, -1
# A turn tries six cells, and the entry after them is the cell to stay on.
_STAY = 6
_LONGEST_CORRIDOR = 256
# The numbers of stalled steps after which the policy starts to fade out, and the noise increases.
_PATIENCE, _DESPAIR = 4.0, 100.0


def safe_cells(floor: Floor, preferences: Tensor, keys: Tensor) -> Tensor:
    """Returns each robot's collision-free next cell, given its action `preferences[N, 5]`."""
    preferences = _losing_patience(
        floor, tf.where(tf.math.is_nan(preferences), 0.0, preferences), keys
    )
    preferences = tf.where(floor.legal, preferences, -1e30)
    wanted = tf.gather(floor.options, tf.argmax(preferences, axis=1), batch_dims=1)
    partner = _partners(floor, wanted)
    # A robot that must let another pass backs away from its goal, and the other follows it.
    retreat = floor.distances(floor.options)[..., 0] + 0.4 * tf.nn.softsign(preferences / 10)
    preferences = tf.where((partner < floor.count)[:, None] & floor.legal, retreat, preferences)
    # A blocked move leaves the robot in place, and is ranked last.
    ranked = tf.gather(floor.options, tf.math.top_k(preferences, 5).indices, batch_dims=1)
    return _inherit_priorities(floor, ranked, partner)


def _losing_patience(floor: Floor, preferences: Tensor, keys: Tensor) -> Tensor:
    """Blends a stalled robot's preferences into plain PIBT's, which breaks deadlocks."""
    stalled, distances = floor.robots.stalled[:, None], floor.distances(floor.options)[..., 0]
    gains = distances[:, :1] - distances
    luck = tf.reshape(noise.gumbel(noise.split(noise.split(keys, floor.shape[2]), 5)), [-1, 5])
    # PIBT can also cycle, so a long stall gets more noise.
    by_rule = 3 * gains + tf.where(stalled < _DESPAIR, 0.2, 1.0) * luck
    share = tf.clip_by_value((stalled - _PATIENCE) / (2 * _PATIENCE), 0.0, 1.0)
    insisting = (
        tf.clip_by_value(preferences, -1e6, 1e6) + 2 * tf.minimum(stalled, _PATIENCE) * gains
    )
    return (1 - share) * insisting + share * by_rule


def _inherit_priorities(floor: Floor, ranked: Tensor, partner: Tensor) -> Tensor:
    """Runs PIBT as a single loop over turns. Each robot's turn is followed by its partner's."""
    count, here, first = floor.count, floor.here[:, None], ranked[:, :1]
    follower = tf.where(partner < count, partner, floor.index)
    # Each turn lists the cells to try, followed by the cell to stay on if all are refused.
    own = tf.concat([first, ranked, here], axis=1)
    following = tf.concat([here, tf.gather(own[:, 1:], follower)], axis=1)
    robots = tf.concat([floor.index, follower], axis=0)
    places = tf.concat([floor.place(own), floor.place(following)], axis=0)
    occupants = tf.concat([floor.occupant(own), floor.occupant(following)], axis=0)
    occupants = tf.where(occupants == robots[:, None], count, occupants)
    is_stay = tf.range(_STAY + 1) == _STAY

    # Two shortcuts skip most turns. First, a robot resting at its goal needs one only if pushed.
    is_resting = floor.is_at_goal & (ranked[:, 0] == floor.here)
    # Second, an empty cell with only one robot next to it cannot be contested.
    around = floor.moves(ranked[:, 0])
    is_beside = (floor.occupant(around) < count) & (around != first)
    is_sure = tf.reduce_sum(tf.cast(is_beside, tf.int32), axis=1) == 1
    is_pulled = tf.scatter_nd(partner[:, None], tf.ones_like(partner), [count + 1])[:count] > 0
    is_sure &= (floor.occupant(ranked[:, 0]) == count) & ~is_pulled

    by_priority = tf.argsort(floor.robots.priority, direction="DESCENDING", stable=True)
    turns = tf.reshape(tf.stack([by_priority, count + by_priority], axis=1), [-1])
    needs_turn = tf.concat([tf.where(is_resting, count, floor.index), partner], axis=0)
    # Two sentinels follow the real robots: one means "no robot", and the other ends the loop.
    queue = tf.concat([tf.gather(needs_turn, turns), [count + 1]], axis=0)
    turns = tf.concat([turns, [_DONE]], axis=0)

    def next_turn(targets: Tensor) -> Tensor:
        return tf.gather(turns, tf.argmax(tf.gather(targets, queue) == _UNDECIDED))

    def take(turn: Tensor, targets: Tensor, is_open: Tensor, pushers: Tensor) -> Nest:
        robot, options, others = (tf.gather(x, turn) for x in (robots, places, occupants))
        theirs = tf.gather(targets, others)
        is_allowed = tf.gather(is_open, options) & (theirs != tf.gather(options, _STAY))
        choice = tf.argmax(is_allowed | is_stay, output_type=tf.int32)
        place, other = tf.gather(options, choice), tf.gather(others, choice)
        pushes = tf.gather(theirs, choice) == _UNDECIDED
        targets, is_open = _set(targets, robot, place), _set(is_open, place, False)
        back = tf.where(choice == _STAY, tf.gather(pushers, robot), _DONE)
        following = tf.where(pushes, other, tf.where(back == _DONE, next_turn(targets), back))
        return following, targets, is_open, _set(pushers, tf.where(pushes, other, count), turn)

    targets = tf.where(is_sure, floor.place(ranked[:, 0]), _UNDECIDED)
    targets = tf.concat([targets, [_NOBODY, _UNDECIDED]], axis=0)
    start = (
        next_turn(targets),
        targets,
        tf.ones([floor.places], tf.bool),
        tf.fill([count + 1], _DONE),
    )
    targets = tf.while_loop(lambda turn, *_: turn != _DONE, take, start)[1][:count]
    return tf.where(targets == _UNDECIDED, floor.here, targets - floor.place(0 * floor.here))


def _partners(floor: Floor, wanted: Tensor) -> Tensor:
    """Returns each robot's swap partner, or N if it has none.

    A partner is a neighbour that the robot can pass only by backing up to a junction.
    """
    sides, here, own = floor.options[:, 1:], floor.here[:, None], floor.index[:, None]
    neighbours, is_ahead = floor.occupant(sides), sides == wanted[:, None]
    gains = floor.distances(wanted)[:, :1] < floor.distances(floor.here)[:, :1]
    is_pair = gains & floor.legal[:, 1:] & (neighbours < floor.count)
    neighbours = tf.where(is_pair, neighbours, own)
    pusher, pushed = tf.where(is_ahead, own, neighbours), tf.where(is_ahead, neighbours, own)
    ways = tf.reduce_sum(tf.cast(floor.legal[:, 1:], tf.int32), axis=1)
    plugs = floor.mark(floor.here, tf.cast(floor.is_at_goal & (ways == 1), tf.int32))

    def falls(robot: Tensor, last: Tensor, cell: Tensor) -> Tensor:
        return floor.distances(cell, robot)[..., 0] < floor.distances(last, robot)[..., 0]

    def walk(last: Tensor, cell: Tensor, walking: Tensor, goes_on: Nest) -> Nest:
        """Follows corridors. Returns the last two cells, and whether a junction was reached."""

        def advance(last: Tensor, cell: Tensor, walking: Tensor, met: Tensor) -> Nest:
            onward = floor.moves(cell)[..., 1:]
            is_exit = (onward != cell[..., None]) & (onward != last[..., None])
            is_exit &= tf.gather(plugs, floor.place(onward)) == 0
            exits = tf.reduce_sum(tf.cast(is_exit, tf.int32), axis=-1)
            met, walking = met | (walking & (exits > 1)), walking & (exits == 1)
            following = tf.reduce_max(tf.where(is_exit, onward, 0), axis=-1)
            last, cell = tf.where(walking, cell, last), tf.where(walking, following, cell)
            return last, cell, walking & goes_on(last, cell), met

        start = last, cell, walking & goes_on(last, cell), tf.zeros_like(walking)
        last, cell, _, met = tf.while_loop(
            lambda last, cell, walking, met: tf.reduce_any(walking),
            advance,
            start,
            maximum_iterations=_LONGEST_CORRIDOR,
        )
        return last, cell, met

    spread = tf.zeros_like(sides)
    last, cell, can_dodge = walk(
        here + spread, wanted[:, None] + spread, is_pair, lambda a, b: falls(pusher, a, b)
    )
    is_blocking = (floor.distances(last, pusher)[..., 0] == 0) | falls(pusher, last, cell)
    must_pass = is_pair & ~can_dodge & is_blocking & falls(pushed, cell, last)
    is_stuck = tf.reduce_any(must_pass, axis=1)
    *_, can_pass = walk(wanted, floor.here, is_stuck, lambda _, cell: cell != wanted)
    side = tf.argmax(tf.where(must_pass, tf.where(is_ahead, 2, 1), 0), axis=1)
    return tf.where(can_pass, tf.gather(neighbours, side, batch_dims=1), floor.count)


def _set(values: Tensor, index: Tensor, value: Tensor) -> Tensor:
    return tf.tensor_scatter_nd_update(values, tf.reshape(index, [1, 1]), tf.reshape(value, [1]))
