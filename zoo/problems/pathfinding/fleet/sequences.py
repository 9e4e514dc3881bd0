"""The short sequences of actions among which a robot chooses, as in EPIBT (arXiv 2511.09193).

A robot that must turn first cannot clear a cell in one step, so single moves would not let robots
make way for each other. A robot that need not turn has only the heading 0.
"""

import functools
import itertools
from typing import NamedTuple

import numpy as np

from zoo.problems.pathfinding.instances import MOVES, OPPOSITE

STAY = 0
"""The sequence in which a robot stays on its cell. It may turn there."""
OUT_OF_REACH = -1


class Sequences(NamedTuple):
    """The K ways to move for T steps, from each of H headings.

    Robots turn as early as they can, and no move undoes the one just before it.
    """

    moves: np.ndarray
    """The index into `MOVES` of each step; `[H, K, T]`."""
    headings: np.ndarray
    """The heading in which the robot has last moved, or started, after each step; `[H, K, T]`."""
    first_headings: np.ndarray
    """The heading after the first step, for each heading to end in; `[H, K, H]`.

    It is `OUT_OF_REACH` if the steps after the last move are too few for that turn.
    """
    rests: np.ndarray
    """The sequence that is left after the first step, with a wait added; `[H, K]`."""


@functools.cache
def sequences(turning: bool, steps: int) -> Sequences:
    every = [
        moves
        for moves in itertools.product(range(len(MOVES)), repeat=steps)
        if not any(one and other == OPPOSITE[one] for one, other in itertools.pairwise(moves))
    ]
    count = 4 if turning else 1
    listed = [[moves for moves in every if _is_drivable(moves, h, count)] for h in range(count)]
    shape = count, len(listed[0])
    headings, rests = np.zeros((*shape, steps), np.int32), np.zeros(shape, np.int32)
    first_headings = np.full((*shape, count), OUT_OF_REACH, np.int32)
    for start, index in np.ndindex(shape):
        moves = listed[start][index]
        faced = itertools.accumulate(moves, _heading_after, initial=start)
        headings[start, index] = np.array(list(faced)[1:]) % count
        spare = len(list(itertools.takewhile(lambda move: move == 0, reversed(moves))))
        for end in range(count):
            if _quarter_turns(headings[start, index, -1], end) <= spare:
                aim = next((move - 1 for move in moves if move), end)
                first = first_headings[start, index, end] = _turned_towards(start, aim) % count
                rests[start, index] = listed[first].index((*moves[1:], 0))
    return Sequences(np.array(listed, np.int32), headings, first_headings, rests)


def _is_drivable(moves: tuple[int, ...], heading: int, headings: int) -> bool:
    """Returns whether each move follows enough waits for the robot to turn its way."""
    waits = 0
    for move in moves:
        if move and headings > 1 and _quarter_turns(heading, move - 1) > waits:
            return False
        heading, waits = _heading_after(heading, move), 0 if move else waits + 1
    return True


def _heading_after(heading: int, move: int) -> int:
    return move - 1 if move else heading


def _quarter_turns(heading: int, aim: int) -> int:
    return min((aim - heading) % 4, (heading - aim) % 4)


def _turned_towards(heading: int, aim: int) -> int:
    if heading == aim:
        return heading
    return heading - 1 if (heading - aim) % 4 == 1 else heading + 1
