"""The collision shield for streams: a form of PIBT in which all robots choose at once.

In each round, every robot bids its rank for the best cell that it has not lost yet. A robot whose
cell is bid for inherits that bid, so that it can make room. A few dozen rounds settle any fleet,
where PIBT's recursion would need a step of a graph loop for each robot.
"""

import tensorflow as tf

from zoo.core.types import Nest, Tensor
from zoo.storage.retired.lifelong.fleet import Fleet, flat_index

# The room below each rank for the chain of robots that inherit it.
_RANK_GAP = 64
# Nobody loses a cell in the first rounds, in which ranks pass along queues of robots.
_ROUNDS_TO_INHERIT = 4
_UNBEATABLE = 2**31 - 1


def safe_moves(fleet: Fleet, preferences: Tensor, map_size: Tensor) -> Tensor:
    """Returns a move for each robot, so that no two share a cell or swap cells."""
    shape, count = tf.shape(fleet.robots.rank), tf.size(fleet.robots.rank)
    preferences = tf.where(tf.math.is_nan(preferences), 0.0, preferences)
    order = tf.math.top_k(tf.where(fleet.legal, preferences, -float("inf")), 5).indices
    # A robot's six choices are its moves in order, and then to stay whatever others want.
    moves = tf.pad(tf.reshape(order, [-1, 5]), [[0, 0], [0, 1]])
    first = 5 * tf.range(count)[:, None]
    moves *= tf.gather(tf.reshape(tf.cast(fleet.legal, tf.int32), [-1]), first + moves)
    near, robot = fleet.near[..., :5], tf.reshape(tf.range(count), [*tf.unstack(shape), 1])
    places, others = (
        tf.reshape(tf.gather(tf.reshape(by_move, [-1]), first + moves), [-1])
        for by_move in (
            flat_index(fleet.cells[..., :5], map_size),
            tf.where(near < shape[-1], flat_index(near, shape[-1]), robot),
        )
    )
    moves, last = tf.reshape(moves, [-1]), 6 * tf.range(count) + 5
    here, all_places = tf.gather(places, last), shape[0] * shape[1] * map_size

    def bid(done: Tensor, choice: Tensor, force: Tensor, _: Tensor) -> Nest:
        move, wanted, other = (tf.gather(x, choice) for x in (moves, places, others))
        # Bids for one cell come from different sides, so the move breaks any tie.
        offer = tf.where(choice == last, _UNBEATABLE, 8 * force + move)
        gives_way = (tf.gather(wanted, other) == here) & (tf.gather(offer, other) > offer)
        highest = tf.math.unsorted_segment_max(tf.where(gives_way, 0, offer), wanted, all_places)
        inherited = tf.gather(highest, here) // 8 - 1
        inherits = (inherited > force) & (choice < last)
        loses = (gives_way | (offer < tf.gather(highest, wanted))) & ~inherits
        choice += tf.cast(loses & (done >= _ROUNDS_TO_INHERIT), tf.int32)
        return (
            done + 1,
            choice,
            tf.where(inherits, inherited, force),
            tf.reduce_any(inherits | loses),
        )

    start = 0, last - 5, _RANK_GAP * (tf.reshape(fleet.robots.rank, [-1]) + 1), True
    choice = tf.while_loop(lambda *loop: loop[-1], bid, start)[1]
    return tf.reshape(tf.gather(moves, choice), shape)
