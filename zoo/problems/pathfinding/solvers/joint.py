"""Beam search over the joint moves of a small fleet, which finds the optimum in tight spaces.

Planning robots one at a time fails where several must make way for each other at once. This search
moves one robot at a time within each step (operator decomposition; Standley, 2010). A robot costs 1
per step until it parks, which it may do only at its goal and permanently. The beam grows wider with
each pass, and a pass that never overflows the beam proves the best plan optimal.
"""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np

from zoo.problems.pathfinding.instances import Scenario
from zoo.problems.pathfinding.solution import Plan, arrivals

MOST_ROBOTS = 16
# After the five moves comes a sixth: to park at the goal, or to stay parked.
_WAIT, _PARK = 0, 5
_FIRST_WIDTH, _GROWTH, _WIDEST = 256, 4, 300_000
_MOST_STATES_KEPT = 5_000_000
# A round takes a few milliseconds. Each move has a fixed overhead, counted in states.
_STATES_PER_ROUND, _STATES_PER_MOVE = 10_000, 300


class _Beam(NamedTuple):
    cells: np.ndarray
    """Each robot's cell in each state; `[states, A]`."""
    parked: np.ndarray
    """A bit mask of the parked robots; `[states]`, like `bound` and `parent`."""
    bound: np.ndarray
    """The cost so far, plus the robots' distances to their goals."""
    parent: np.ndarray
    """The index of each state's predecessor in the previous step's beam."""

    def take(self, states: np.ndarray) -> "_Beam":
        return _Beam._make(x.take(states, axis=0) for x in self)


class JointSearch:
    def __init__(self, scenario: Scenario, plan: Plan):
        self._scenario, self._best, self._cost = scenario, plan, arrivals(scenario, plan).sum()
        self._moves, self._is_exhaustive = self._passes(), False
        # A state's key has one digit per robot. If keys overflow 64 bits, two states may collide.
        base, robots = 2 * int(scenario.free.sum()) + 1, len(scenario.starts)
        self._digits = (2 * scenario.free.cumsum() - 2).astype(np.uint64)
        self._powers = np.array([pow(base, robot, 2**64) for robot in range(robots)], np.uint64)
        self._are_keys_unique = base**robots <= 2**64

    def improve(self, plan: Plan, rounds: Iterable[object]) -> Plan:
        """Resumes the search where the last call stopped, and returns the best plan so far."""
        self._offer(plan)
        credit = 0
        for _ in rounds:
            credit += _STATES_PER_ROUND
            while credit > 0:
                if (states := next(self._moves, None)) is None:
                    return self._best._replace(proved=self._is_exhaustive and self._are_keys_unique)
                credit -= states + _STATES_PER_MOVE
        return self._best

    def _offer(self, plan: Plan) -> None:
        if (cost := arrivals(self._scenario, plan).sum()) < self._cost:
            self._best, self._cost = plan, cost

    def _passes(self) -> Iterator[int]:
        """Runs passes with ever wider beams, yielding the number of states each move extends."""
        width = _FIRST_WIDTH
        while width <= _WIDEST and not self._is_exhaustive:
            yield from self._pass(width)
            width *= _GROWTH

    def _pass(self, width: int) -> Iterator[int]:
        starts, goals = self._scenario.starts, self._scenario.goals
        zero = np.zeros(1, np.int32)
        beam = _Beam(
            starts[None].astype(np.int32), zero, zero + self._scenario.shortest.sum(), zero
        )
        self._is_exhaustive, self._keys, self._bounds = True, self._key(beam), beam.bound.copy()
        steps: list[_Beam] = []
        while len(beam.bound):
            if sum(len(step.bound) for step in steps) > _MOST_STATES_KEPT:
                self._is_exhaustive = False
                return
            steps.append(beam)
            if (home := np.flatnonzero((beam.cells == goals).all(axis=1))).size:
                self._keep(steps, home[beam.bound[home].argmin()])
            beam = beam._replace(parent=np.arange(len(beam.bound), dtype=np.int32))
            for robot in range(len(starts)):
                beam = self._narrow(beam, width)
                yield len(beam.bound)
                beam = self._move(beam, robot, steps[-1].cells)
            beam = self._narrow(self._unseen(beam), width)
            self._remember(beam)

    def _move(self, beam: _Beam, robot: int, before: np.ndarray) -> _Beam:
        """Extends each state by every move of the robot that could lead to a cheaper plan."""
        here, distances = beam.cells[:, robot], self._scenario.distances[robot, :, 0]
        is_parked = (beam.parked >> robot & 1).astype(bool)
        targets = np.column_stack([self._scenario.moves[here], here])
        legal = (targets != here[:, None]) & ~is_parked[:, None]
        legal[:, _WAIT] = ~is_parked
        legal[:, _PARK] = here == self._scenario.goals[robot]
        state, move = np.nonzero(legal)
        here, target, parks = here[state], targets[state, move], move == _PARK
        bound = beam.bound[state] + ~parks + distances[target] - distances[here]
        parked, parent, allowed = beam.parked[state], beam.parent[state], bound < self._cost
        for other in range(robot):
            cell = beam.cells[:, other][state]
            allowed &= (cell != target) & ((cell != here) | (before[:, other][parent] != target))
        for other in range(robot + 1, beam.cells.shape[1]):
            allowed &= (target != self._scenario.goals[other]) | (parked >> other & 1 == 0)
        kept = np.flatnonzero(allowed)
        cells = beam.cells.take(state[kept], axis=0)
        cells[:, robot] = target[kept]
        parked |= parks.astype(np.int32) << robot
        return _Beam(cells, parked[kept], bound[kept], parent[kept])

    def _narrow(self, beam: _Beam, width: int) -> _Beam:
        if len(beam.bound) <= width:
            return beam
        self._is_exhaustive = False
        # NumPy sorts 16-bit numbers in linear time.
        excess = (beam.bound - beam.bound.min()).clip(max=2**16 - 1).astype(np.uint16)
        return beam.take(np.sort(np.argsort(excess, kind="stable")[:width]))

    def _key(self, beam: _Beam) -> np.ndarray:
        parked = beam.parked[:, None] >> np.arange(len(self._powers)) & 1
        return (self._digits[beam.cells] + parked.astype(np.uint64)) @ self._powers

    def _unseen(self, beam: _Beam) -> _Beam:
        """Drops duplicates and states this pass already reached as cheaply, and sorts by key."""
        order = np.argsort(beam.bound, kind="stable")
        keys, first = np.unique(self._key(beam)[order], return_index=True)
        states, known = order[first], self._keys.searchsorted(keys).clip(max=len(self._keys) - 1)
        is_new = (self._keys[known] != keys) | (beam.bound[states] < self._bounds[known])
        return beam.take(states[is_new])

    def _remember(self, beam: _Beam) -> None:
        """Records states as seen. A repeated key goes before its old entry, to be found first."""
        keys = self._key(beam)
        places = self._keys.searchsorted(keys)
        self._keys = np.insert(self._keys, places, keys)
        self._bounds = np.insert(self._bounds, places, beam.bound)

    def _keep(self, steps: list[_Beam], state: int) -> None:
        cells = []
        for step in reversed(steps):
            cells.append(step.cells[state])
            state = step.parent[state]
        self._offer(Plan(np.stack(cells[::-1], axis=1)))
