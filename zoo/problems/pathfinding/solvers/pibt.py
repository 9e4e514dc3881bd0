"""PIBT (Okumura et al., 2019) with the swap rule of LaCAM* (Okumura, 2023), in Numba.

PIBT, priority inheritance with backtracking, plans one collision-free step for all robots.
"""

from typing import NamedTuple

import numpy as np

from zoo.core.kernels import kernel
from zoo.problems.pathfinding.instances import MOVES, Scenario
from zoo.problems.pathfinding.solvers.distances import GOAL_TOLL

NONE = -1


class World(NamedTuple):
    moves: np.ndarray
    distances: np.ndarray
    starts: np.ndarray
    goals: np.ndarray

    @classmethod
    def of(cls, scenario: Scenario) -> "World":
        ends = (cells.astype(np.int32) for cells in (scenario.starts, scenario.goals))
        return cls(scenario.moves, scenario.distances, *ends)


class Step(NamedTuple):
    """Scratch arrays for one joint move. Between moves, `occupant` and `claimant` are `NONE`."""

    occupant: np.ndarray
    claimant: np.ndarray
    target: np.ndarray
    ranked: np.ndarray
    """Each robot's candidate next cells, best first; `[A, 5]`."""
    tried: np.ndarray
    pusher: np.ndarray
    partner: np.ndarray
    scores: np.ndarray
    noise: float
    """The largest random noise added to a tolled distance, in steps; at most `GOAL_TOLL + 1`."""

    @classmethod
    def of(cls, world: World, noise: float = 1.0) -> "Step":
        robots = len(world.starts)
        occupant, claimant = np.full((2, len(world.moves)), NONE)
        target, tried, pusher, partner = np.zeros((4, robots), np.int64)
        ranked = np.zeros((robots, 5), np.int64)
        return cls(occupant, claimant, target, ranked, tried, pusher, partner, np.zeros(5), noise)


@kernel
def seed(number: int) -> None:
    """Seeds Numba's random generator, which is separate from NumPy's."""
    np.random.seed(number)


@kernel
def plan_step(world: World, step: Step, here: np.ndarray, order: np.ndarray, fixed: int) -> bool:
    """Fills `step.target` with next cells. The first `fixed` robots of `order` have theirs set.

    Returns False if those preset targets cannot all be kept. If `fixed` is 0, it always succeeds.
    """
    for robot in range(len(here)):
        step.occupant[here[robot]] = robot
    for position in range(fixed, len(here)):
        step.target[order[position]] = NONE
    holds = True
    for position in range(len(here)):
        robot = order[position]
        if position < fixed:
            holds = holds and _is_open(step, here, robot, step.target[robot])
            step.claimant[step.target[robot]] = robot
        elif holds and step.target[robot] == NONE:
            holds = _place(world, step, here, robot)
    for robot in range(len(here)):
        step.occupant[here[robot]] = NONE
        for move in range(5):
            step.claimant[world.moves[here[robot], move]] = NONE
    return holds


@kernel
def _place(world: World, step: Step, here: np.ndarray, root: int) -> bool:
    """Gives `root` its best cell, pushing others away and backtracking when one cannot move."""
    robot, step.pusher[root] = root, NONE
    _rank(world, step, here, root)
    while robot != NONE:
        while step.tried[robot] < 5 and not _is_open(
            step, here, robot, step.ranked[robot, step.tried[robot]]
        ):
            step.tried[robot] += 1
        is_stuck = step.tried[robot] == len(MOVES)
        cell = here[robot] if is_stuck else step.ranked[robot, step.tried[robot]]
        step.target[robot], step.claimant[cell] = cell, robot
        pushed = step.occupant[cell]
        if is_stuck:
            robot = step.pusher[robot]
        elif pushed != NONE and step.target[pushed] == NONE:
            step.pusher[pushed], robot = robot, pushed
            _rank(world, step, here, robot)
        else:
            partner = step.partner[root]
            is_pulled = partner != NONE and step.tried[root] == 0 and step.target[partner] == NONE
            if is_pulled and step.claimant[here[root]] == NONE:
                step.target[partner], step.claimant[here[root]] = here[root], partner
            return True
    return False


@kernel
def _is_open(step: Step, here: np.ndarray, robot: int, cell: int) -> bool:
    other = step.occupant[cell]
    is_swap = other != NONE and other != robot and step.target[other] == here[robot]
    return step.claimant[cell] == NONE and not is_swap


@kernel
def _rank(world: World, step: Step, here: np.ndarray, robot: int) -> None:
    step.tried[robot] = 0
    _sort_cells(world, step, here[robot], robot, 1)
    step.partner[robot] = _partner(world, step, here[robot], robot)
    if step.partner[robot] != NONE:
        _sort_cells(world, step, here[robot], robot, -1)


@kernel
def _sort_cells(world: World, step: Step, here: int, robot: int, sign: int) -> None:
    """Ranks the robot's next cells by distance to its goal, farthest first if `sign` is -1.

    Ties go to the path that crosses fewer goals of other robots, and are then broken at random. A
    blocked move leaves the robot in place, and is ranked last.
    """
    ranked, scores, distances = step.ranked[robot], step.scores, world.distances[robot]
    for move in range(5):
        cell, position = world.moves[here, move], move
        # Tolled distances of neighbours differ by a few steps, so after scaling they only break
        # ties.
        tie_break = distances[cell, 1] - distances[here, 1] + step.noise * np.random.random()
        score = sign * distances[cell, 0] + tie_break / (4 * (GOAL_TOLL + 1))
        score = np.inf if move > 0 and cell == here else score
        while position > 0 and scores[position - 1] > score:
            ranked[position], scores[position] = ranked[position - 1], scores[position - 1]
            position -= 1
        ranked[position], scores[position] = cell, score


@kernel
def _partner(world: World, step: Step, here: int, robot: int) -> int:
    """Returns the neighbour that this robot must back up to a junction to pass, or NONE."""
    ahead = step.ranked[robot, 0]
    if ahead == here:
        return NONE
    front, partner = step.occupant[ahead], NONE
    if (
        front != NONE
        and step.target[front] == NONE
        and _must_pass(world, step, robot, front, here, ahead)
    ):
        partner = front
    for move in range(1, 5):
        cell = world.moves[here, move]
        behind = step.occupant[cell]
        is_candidate = partner == NONE and behind != NONE and cell != here and cell != ahead
        if is_candidate and _must_pass(world, step, behind, robot, here, ahead):
            partner = behind
    return partner if partner != NONE and _reaches_junction(world, step, ahead, here) else NONE


@kernel
def _must_pass(world: World, step: Step, pusher: int, pushed: int, last: int, cell: int) -> bool:
    """Returns True if the robots must swap: `pushed` cannot step aside in the corridor ahead."""
    own, other = world.distances[pusher, :, 0], world.distances[pushed, :, 0]
    while own[cell] < own[last]:
        exits, onward = _exits(world, step, last, cell)
        if exits > 1:
            return False
        if exits == 0:
            break
        last, cell = cell, onward
    return other[last] < other[cell] and (own[last] == 0 or own[cell] < own[last])


@kernel
def _reaches_junction(world: World, step: Step, origin: int, cell: int) -> bool:
    last = origin
    while cell != origin:
        exits, onward = _exits(world, step, last, cell)
        if exits != 1:
            return exits > 1
        last, cell = cell, onward
    return False


@kernel
def _exits(world: World, step: Step, last: int, cell: int) -> tuple[int, int]:
    """Returns the number of exits from `cell` other than `last`, and one of them.

    A dead end that holds a robot at its goal does not count as an exit.
    """
    exits, onward = 0, cell
    for move in range(1, 5):
        neighbour = world.moves[cell, move]
        if neighbour != cell and neighbour != last:
            robot, ways = step.occupant[neighbour], 0
            for side in range(1, 5):
                ways += world.moves[neighbour, side] != neighbour
            if ways > 1 or robot == NONE or world.goals[robot] != neighbour:
                exits, onward = exits + 1, neighbour
    return exits, onward
