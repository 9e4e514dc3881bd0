"""`fleet/chains.py` as a TensorFlow graph, in which many chains advance at the same time.

A turn of a graph loop is slow, so each turn extends every chain by a link or takes one back. The
robots in a chain keep their old slots until it succeeds, and claim their new ones besides. No chain
may touch what another holds, so any of them can succeed or be dropped without harm.
"""

from typing import NamedTuple

import numpy as np
import tensorflow as tf

from zoo.core.types import Nest, Tensor
from zoo.problems.pathfinding.fleet.chains import SKIPPED_SHARE
from zoo.problems.pathfinding.fleet.sequences import STAY

_NOBODY, _TAKEN = -1, 1 << 20
_ROBOTS_PER_CHAIN, _DROPPED_SHARE = 16, 0.01
"""More chains would block each other. One that finds no end is dropped sooner or later."""


class _Search(NamedTuple):
    """Each field has an entry for each robot."""

    chosen: Tensor
    root: Tensor
    """The robot that began its chain, or `_NOBODY`."""
    is_head: Tensor
    pusher: Tensor
    trying: Tensor
    tried_cost: Tensor
    gain: Tensor


class _Picks(NamedTuple):
    """The next sequence of each chain's head. Each field has an entry for each chain."""

    heads: Tensor
    sequence: Tensor
    cost: Tensor
    """Infinity if the head has nothing left to try."""
    rival: Tensor
    is_skipped: Tensor
    wins: Tensor
    """Whether it gets the sequence, which another head may want a part of too."""


def choose(slots: Tensor, costs: Tensor, kept: Tensor, turns: Tensor, seed: Tensor) -> Tensor:
    """Returns each robot's sequence, starting from those that it `kept` from the last step."""
    # Numbering only the slots in reach keeps the work the same on any map.
    used, numbers = tf.unique(tf.reshape(slots, [-1]))
    slots, size = tf.reshape(numbers, [-1, *slots.shape[1:]]), tf.size(used)

    def goes_on(turn: Tensor, search: _Search) -> Tensor:
        return (turn < turns) & tf.reduce_any(_own(costs, search.chosen) > 0)

    def advance(turn: Tensor, search: _Search) -> Nest:
        luck = tf.random.stateless_uniform([3, tf.size(kept)], [seed, turn], alg="philox")
        search = _with_new_roots(search, costs, luck[0])
        picks = _pick(search, slots, size, costs, luck[1])
        return turn + 1, _ended(*_advanced(search, picks, costs), luck[2])

    nobody, zeros = tf.fill(tf.shape(kept), _NOBODY), tf.zeros_like(kept, tf.float32)
    safe = _without_collisions(slots, size, costs, kept)
    start = _Search(safe, nobody, nobody >= 0, nobody, safe, zeros, zeros)
    return tf.while_loop(goes_on, advance, (0, start))[1].chosen


def _without_collisions(slots: Tensor, size: Tensor, costs: Tensor, kept: Tensor) -> Tensor:
    """Sets to `STAY` the robots that would collide, until none does."""

    def stop(chosen: Tensor, _: Tensor) -> Nest:
        own, rank = _own(slots, chosen), tf.where(chosen == STAY, _TAKEN, tf.range(tf.size(chosen)))
        highest = tf.math.unsorted_segment_max(rank[:, None] + 0 * own, own, size)
        stops = tf.reduce_max(tf.gather(highest, own), axis=1) > rank
        return tf.where(stops, STAY, chosen), tf.reduce_any(stops)

    legal = tf.where(_own(costs, kept) < np.inf, kept, STAY)
    return tf.while_loop(lambda _, changed: changed, stop, (legal, True))[0]


def _with_new_roots(search: _Search, costs: Tensor, luck: Tensor) -> _Search:
    regret = _own(costs, search.chosen)
    may_begin = (search.root == _NOBODY) & (regret > 0)
    room = 1 + _count(luck >= 0) / _ROBOTS_PER_CHAIN - _count(search.is_head)
    begins = may_begin & (luck * _count(may_begin) < room)
    return search._replace(
        root=tf.where(begins, tf.range(tf.size(luck)), search.root),
        is_head=search.is_head | begins,
        pusher=tf.where(begins, _NOBODY, search.pusher),
        tried_cost=tf.where(begins, -1.0, search.tried_cost),
        gain=tf.where(begins, regret, search.gain),
    )


def _pick(search: _Search, slots: Tensor, size: Tensor, costs: Tensor, luck: Tensor) -> _Picks:
    chosen, root, is_head, _, trying, tried_cost, gain = search
    count, heads = tf.size(root), tf.cast(tf.where(is_head)[:, 0], tf.int32)
    robots, is_linked = tf.range(count), root != _NOBODY

    # A slot holds a robot that may be pushed, or `_TAKEN` plus the root of the chain that has it.
    holders = tf.where(is_linked, _TAKEN + root, robots)
    claims = tf.where(is_linked & ~is_head, 2 * _TAKEN, _NOBODY)
    places = tf.concat([_own(slots, chosen), _own(slots, trying)], axis=0)
    marks = tf.concat([holders, claims], axis=0)[:, None] + 0 * places
    holder = tf.maximum(tf.math.unsorted_segment_max(marks, places, size), _NOBODY)

    own_root, own_costs, wanted = (tf.gather(x, heads) for x in (root, costs, slots))
    met = tf.gather(holder, wanted)
    met = tf.where(met == _TAKEN + own_root[:, None, None], _NOBODY, met)
    rival = tf.reduce_max(met, axis=-1)
    is_alone = tf.reduce_all((met == rival[..., None]) | (met == _NOBODY), axis=-1)
    is_new = own_costs > tf.gather(tried_cost, heads)[:, None]
    fits = is_alone & (rival < _TAKEN) & is_new & (own_costs < tf.gather(gain, heads)[:, None])
    offers = tf.where(fits, own_costs, np.inf)
    pick, cost = tf.argmin(offers, 1, tf.int32), tf.reduce_min(offers, axis=1)
    rival, has_pick = _own(rival, pick), cost < np.inf
    is_skipped = (rival != _NOBODY) & (tf.gather(luck, heads) < SKIPPED_SHARE)

    # Of heads that want the same slot or robot, one gets it, and the others try again.
    asked = _own(wanted, pick)
    asked = tf.concat([asked, tf.where(rival < 0, asked[:, 0], size + rival % count)[:, None]], 1)
    bids = tf.where(has_pick & ~is_skipped, heads, _NOBODY)[:, None] + 0 * asked
    best_bids = tf.math.unsorted_segment_max(bids, asked, size + count)
    wins = tf.reduce_all(tf.gather(best_bids, asked) == heads[:, None], axis=1)
    return _Picks(heads, pick, cost, rival, has_pick & is_skipped, wins)


def _advanced(search: _Search, picks: _Picks, costs: Tensor) -> tuple[_Search, Tensor]:
    """Adds or takes back a link in each chain. Also returns whether each root's has succeeded."""
    heads, sequence, cost, rival, is_skipped, wins = picks
    own_root, own_pusher = tf.gather(search.root, heads), tf.gather(search.pusher, heads)
    count, pushes, gives_up = tf.size(search.root), wins & (rival != _NOBODY), cost == np.inf
    rival_regret = tf.gather(_own(costs, search.chosen), rival % count)

    def put(values: Tensor, robots: Tensor, applies: Tensor, new: Tensor) -> Tensor:
        """Sets `values[robots]` to `new`, for the chains to which that applies."""
        padded, places = tf.concat([values, values[:1]], 0), tf.where(applies, robots, count)
        updates = tf.broadcast_to(tf.cast(new, values.dtype), tf.shape(places))
        return tf.tensor_scatter_nd_update(padded, places[:, None], updates)[:count]

    is_head = put(search.is_head, heads, wins | gives_up, False)
    is_head = put(is_head, own_pusher, gives_up & (own_pusher != _NOBODY), True)
    tried_cost = put(search.tried_cost, heads, wins | is_skipped, cost)
    following = search._replace(
        root=put(put(search.root, heads, gives_up, _NOBODY), rival, pushes, own_root),
        is_head=put(is_head, rival, pushes, True),
        pusher=put(search.pusher, rival, pushes, heads),
        trying=put(search.trying, heads, wins, sequence),
        tried_cost=put(tried_cost, rival, pushes, -1),
        gain=put(search.gain, rival, pushes, tf.gather(search.gain, heads) - cost + rival_regret),
    )
    return following, put(tf.zeros_like(is_head), own_root, wins & ~pushes, True)


def _ended(search: _Search, has_succeeded: Tensor, luck: Tensor) -> _Search:
    """Keeps the chains that have succeeded, and drops a few others."""
    root = search.root % tf.size(luck)
    is_kept = (search.root != _NOBODY) & tf.gather(has_succeeded, root)
    is_over = is_kept | (tf.gather(luck, root) < _DROPPED_SHARE)
    return search._replace(
        chosen=tf.where(is_kept, search.trying, search.chosen),
        root=tf.where(is_over, _NOBODY, search.root),
        is_head=search.is_head & ~is_over,
    )


def _own(by_sequence: Tensor, sequence: Tensor) -> Tensor:
    rows = tf.reshape(by_sequence, [-1, *by_sequence.shape[2:]])
    return tf.gather(rows, tf.range(tf.size(sequence)) * by_sequence.shape[1] + sequence)


def _count(applies: Tensor) -> Tensor:
    return tf.reduce_sum(tf.cast(applies, tf.float32))
