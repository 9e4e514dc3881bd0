"""Gives each robot a sequence, so that no two need the same slot and the sum of costs is low.

The search is by ejection chains. A robot takes a cheaper sequence that collides with at most one
other robot. That robot must then choose again, and may push a third, as in PIBT. A chain is kept
if it ends without a collision and has lowered the sum at every link (Lin and Kernighan, 1973).
`learning/fleet/chains.py` does the same in a TensorFlow graph.
"""

from typing import NamedTuple

import numpy as np

from zoo.core.kernels import allocating_kernel, inlined_kernel, kernel
from zoo.problems.pathfinding.fleet.sequences import STAY

MOST_PUSHES = 100
"""After so many, a chain is given up."""
SKIPPED_SHARE = 0.1
"""Pushes are left out at random, or a chain that has failed would fail again in the same way."""
_NOBODY, _SEVERAL = -1, -2


class Options(NamedTuple):
    """What each of A robots may choose from."""

    slots: np.ndarray
    """The numbers of the cells and edges that a sequence needs at each time; `[A, K, 2 T]`."""
    costs: np.ndarray
    """How much dearer than the robot's cheapest each is, or infinity if it is illegal; `[A, K]`."""
    ranked: np.ndarray
    """The sequences in order of cost; `[A, K]`."""


class _Chain(NamedTuple):
    robots: np.ndarray
    tried: np.ndarray
    """The rank of the sequence that each link has taken."""
    gains: np.ndarray
    """What the chain has saved before each link takes a sequence."""
    is_linked: np.ndarray
    """Whether each robot of the fleet is in the chain."""


@allocating_kernel
def reserve(options: Options, chosen: np.ndarray, slot_count: int) -> np.ndarray:
    """Returns the owner of each slot, after setting to `STAY` the robots that would collide."""
    owner = np.full(slot_count, _NOBODY, np.int16)
    for robot in range(len(chosen)):
        is_legal = options.costs[robot, chosen[robot]] < np.inf
        if is_legal and _rival(owner, options.slots[robot, chosen[robot]]) == _NOBODY:
            _mark(owner, options.slots[robot, chosen[robot]], robot)
            continue
        stopped = [robot]
        for halts in stopped:  # The list grows meanwhile.
            chosen[halts] = STAY
            for slot in options.slots[halts, STAY]:
                other = owner[slot]
                if other not in (_NOBODY, halts):
                    _mark(owner, options.slots[other, chosen[other]], _NOBODY)
                    stopped.append(np.int64(other).item())
                owner[slot] = halts
    return owner


@allocating_kernel
def improve(options: Options, chosen: np.ndarray, owner: np.ndarray, work: int, seed: int) -> None:
    """Starts a chain from each robot in turn, until robots have been asked `work` times."""
    np.random.seed(seed)
    links = np.zeros((2, MOST_PUSHES + 1), np.int64)
    chain = _Chain(links[0], links[1], np.zeros(MOST_PUSHES + 1), np.zeros(len(chosen), np.bool_))
    while work > 0:
        for root in np.random.permutation(len(chosen)):
            work -= 1
            if work >= 0 and options.costs[root, chosen[root]] > 0:
                work -= _try_chains(options, chosen, owner, chain, root)


@kernel
def _try_chains(
    options: Options, chosen: np.ndarray, owner: np.ndarray, chain: _Chain, root: int
) -> int:
    """Searches depth first for a chain from `root` that pays. Returns the number of pushes."""
    slots, costs, ranked = options
    robots, tried, gains, is_linked = chain
    depth, pushes = 0, 0
    robots[0], tried[0], gains[0], is_linked[root] = root, -1, costs[root, chosen[root]], True
    _mark(owner, slots[root, chosen[root]], _NOBODY)
    while depth >= 0:
        robot = robots[depth]
        tried[depth] += 1
        sequence = ranked[robot, min(tried[depth], ranked.shape[1] - 1)]
        if tried[depth] == ranked.shape[1] or costs[robot, sequence] >= gains[depth]:
            depth, is_linked[robot] = depth - 1, False
            if depth >= 0:
                _mark(owner, slots[robots[depth], ranked[robots[depth], tried[depth]]], _NOBODY)
            _mark(owner, slots[robot, chosen[robot]], robot)
            continue
        other = _rival(owner, slots[robot, sequence])
        if other == _NOBODY:
            _mark(owner, slots[robot, sequence], robot)
            for link in range(depth + 1):
                chosen[robots[link]] = ranked[robots[link], tried[link]]
                is_linked[robots[link]] = False
            break
        can_push = other != _SEVERAL and not is_linked[other] and pushes < MOST_PUSHES
        if can_push and np.random.random() >= SKIPPED_SHARE:
            _mark(owner, slots[other, chosen[other]], _NOBODY)
            _mark(owner, slots[robot, sequence], robot)
            gain = gains[depth] - costs[robot, sequence] + costs[other, chosen[other]]
            depth, pushes, is_linked[other] = depth + 1, pushes + 1, True
            robots[depth], tried[depth], gains[depth] = other, -1, gain
    return pushes


@inlined_kernel
def _rival(owner: np.ndarray, slots: np.ndarray) -> int:
    """Returns the robot that owns any of these slots, or `_NOBODY`, or `_SEVERAL`."""
    highest, lowest = np.int16(_NOBODY), np.uint16(0xFFFF)
    for slot in slots:  # Without a sign, `_NOBODY` is never the lowest. That avoids a branch.
        highest, lowest = max(highest, owner[slot]), min(lowest, np.uint16(owner[slot]))
    return int(highest) if np.uint16(highest) == lowest else _SEVERAL


@inlined_kernel
def _mark(owner: np.ndarray, slots: np.ndarray, robot: int) -> None:
    for slot in slots:
        owner[slot] = robot
