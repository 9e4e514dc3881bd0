"""What the network sees of each robot, and the cost of each sequence.

The cost is the cost-to-go where a sequence ends, plus a price for each of its `Terms`. The rule
has fixed prices. The network corrects them for each robot, and says how much that robot matters.
`learning/fleet/scoring.py` does the same in a TensorFlow graph.
"""

from typing import Any, NamedTuple

import numpy as np

from zoo.core.kernels import allocating_kernel, inlined_kernel, vectorised_kernel
from zoo.problems.pathfinding.fleet.chains import Options
from zoo.problems.pathfinding.fleet.guidance import NO_WAY, STEP_COST
from zoo.problems.pathfinding.fleet.sequences import OUT_OF_REACH, Sequences
from zoo.problems.pathfinding.instances import OPPOSITE

ROUTE_STEPS, ROUTE_DECAY = 6, 0.75
"""So many moves of each robot's cheapest way count as traffic, each less than the one before."""


class Features(NamedTuple):
    """What the network is told of each robot. "Ahead" is along the robot's route."""

    nearness: Any
    stall: Any
    density: Any
    turning: Any
    walls: Any
    crowd: Any
    traffic: Any
    robots_ahead: Any
    oncoming_ahead: Any
    walls_ahead: Any
    leaves_pocket: Any
    enters_pocket: Any


class Terms(NamedTuple):
    """What a sequence is charged for. Each term is an amount, a price or a scale."""

    delay: float = 0.0
    """The sum of the cost-to-go after each step."""
    arrival: float = 0.0
    """The steps that are left once the goal is reached."""
    moves: float = 0.0
    turns: float = 0.0
    distance: float = 0.0
    """The rise in the distance to the goal, as if there were no walls and no lanes."""
    tolls: float = 0.0
    oncoming: float = 0.0
    following: float = 0.0
    traffic_at_end: float = 0.0
    walls_at_end: float = 0.0
    crowd_at_end: float = 0.0
    depth_gained: float = 0.0
    """How much deeper into a pocket the sequence leads."""
    next_is_taken: float = 0.0
    """For the cheapest move after the sequence, as is `oncoming_next`."""
    oncoming_next: float = 0.0


SLOTS_PER_STEP = 3
"""Each cell has a slot for itself, and for its edges to the right and below."""


class World(NamedTuple):
    """The map with its C cells, and the A robots on it."""

    moves: np.ndarray
    costs: np.ndarray
    depths: np.ndarray
    is_open: np.ndarray
    """Whether each cell may be entered. A robot on a cell that may not is held in place."""
    tables: np.ndarray
    """The cost-to-go of each cell and heading; `[tables, C, H]`."""
    rows: np.ndarray
    """Each robot's table."""
    cells: np.ndarray
    headings: np.ndarray
    goals: np.ndarray
    width: int


class Traffic(NamedTuple):
    """Where the robots are and want to go."""

    flow: np.ndarray
    """How many robots plan to make each move from each cell; `[C, 5]`. Column 0 has the sum."""
    is_taken: np.ndarray
    """Whether each cell is closed or has a robot."""


@allocating_kernel
def survey(world: World) -> tuple[Traffic, np.ndarray, np.ndarray]:
    """Returns the traffic, the robot that is in each one's way or else itself, and `Features`.

    Those come as rows, and begin with `walls`.
    """
    robots = len(world.cells)
    traffic = Traffic(np.zeros(world.costs.shape, np.float32), ~world.is_open)
    routes = np.zeros((robots, ROUTE_STEPS), np.int32)
    occupant = np.full(len(world.moves), -1, np.int16)
    for robot, cell in enumerate(world.cells):
        traffic.is_taken[cell], occupant[cell] = True, robot
        for step in range(ROUTE_STEPS):
            move = routes[robot, step] = _onward(world, world.tables[world.rows[robot]], cell)
            if move:
                traffic.flow[cell, move] += ROUTE_DECAY**step
                traffic.flow[cell, 0] += ROUTE_DECAY**step
            cell = world.moves[cell, move]
    features, ahead = np.zeros((8, robots), np.float32), np.zeros(robots, np.int64)
    for robot, start in enumerate(world.cells):
        other = occupant[world.moves[start, routes[robot, 0]]]
        ahead[robot] = robot if other < 0 else other
        cell, taken, oncoming, narrow = start, 0.0, 0.0, 0.0
        least = most = world.depths[start]
        for step, move in enumerate(routes[robot]):
            cell, share = world.moves[cell, move], ROUTE_DECAY**step * (move > 0)
            taken += share * traffic.is_taken[cell]
            oncoming += share * traffic.flow[cell, OPPOSITE[move]]
            narrow += share * _walls_and_crowd(world, traffic, cell)[0]
            least, most = min(least, world.depths[cell]), max(most, world.depths[cell])
        walls, crowd = _walls_and_crowd(world, traffic, start)
        features[:3, robot] = walls, crowd, np.float64(traffic.flow[start, 0])
        features[3:6, robot] = taken, oncoming, narrow
        features[6:, robot] = least < world.depths[start], most > world.depths[start]
    return traffic, ahead, features


class Wishes(NamedTuple):
    """What each robot wants of its sequence."""

    prices: np.ndarray
    """For each of `Terms`, in steps."""
    weights: np.ndarray
    """What the robot's costs are multiplied by."""
    fled_rows: np.ndarray
    """The table of a goal from which the robot must get away instead, or -1."""
    gap_steps: np.ndarray
    """The number of steps in which no other robot may enter the cell that this one leaves."""
    noise: np.ndarray
    """Added to the cost of each sequence; `[A, K]`."""


def score(
    world: World, traffic: Traffic, sequences: Sequences, wishes: Wishes
) -> tuple[Options, np.ndarray]:
    """Returns the options, and each one's heading after the first step."""
    shape, steps = wishes.noise.shape, sequences.moves.shape[2]
    slots, costs = np.empty((*shape, 2 * steps), np.uint32), np.full(shape, np.inf, np.float32)
    options, headings = Options(slots, costs, np.empty(shape, np.uint8)), np.zeros(shape, np.int8)
    _fill(world, traffic, sequences, wishes, options, headings)
    return options, headings


@vectorised_kernel
def _fill(
    world: World,
    traffic: Traffic,
    sequences: Sequences,
    wishes: Wishes,
    options: Options,
    headings: np.ndarray,
) -> None:
    slots, costs, ranked = options
    for robot, start in enumerate(world.headings):
        least = np.float32(np.inf)
        for index in range(costs.shape[1]):
            moves = sequences.moves[start, index]
            if not _lay_out(world, robot, moves, wishes.gap_steps[robot], slots[robot, index]):
                continue
            if wishes.fled_rows[robot] >= 0:
                cost, end = _cost_of_fleeing(world, sequences, wishes, robot, index)
            else:
                cost, end = _cost(world, traffic, sequences, wishes, robot, index)
            costs[robot, index] = wishes.weights[robot] * (cost + wishes.noise[robot, index])
            least = min(least, costs[robot, index])
            end = end if world.is_open[world.cells[robot]] else start
            headings[robot, index] = sequences.first_headings[start, index, end]
        for index in range(costs.shape[1]):
            costs[robot, index] -= least
        _rank(costs[robot], ranked[robot])


@inlined_kernel
def _lay_out(
    world: World, robot: int, moves: np.ndarray, gap_steps: int, slots: np.ndarray
) -> bool:
    """Fills in a sequence's slots, and returns False if it is illegal."""
    cell, steps = world.cells[robot], len(moves)
    for step in range(steps):
        there = world.moves[cell, moves[step]]
        if moves[step] and (there == cell or not (world.is_open[cell] and world.is_open[there])):
            return False
        slots[2 * step] = (there * steps + step) * SLOTS_PER_STEP
        # Two robots that swap cells share an edge. One that needs a gap keeps its last cell.
        if moves[step] and step >= gap_steps:
            edge = 2 - moves[step] % 2
            slots[2 * step + 1] = (min(cell, there) * steps + step) * SLOTS_PER_STEP + edge
        else:
            slots[2 * step + 1] = (cell * steps + step) * SLOTS_PER_STEP
        cell = there
    return True


@inlined_kernel
def _cost(
    world: World, traffic: Traffic, sequences: Sequences, wishes: Wishes, robot: int, index: int
) -> tuple[float, int]:
    """Returns a sequence's cost in steps, and the heading in which it should end."""
    table, cell, start = world.tables[world.rows[robot]], world.cells[robot], world.headings[robot]
    now, first, faced = table[cell, start], cell, start
    delay = arrival = moved = turns = tolls = oncoming = following = 0.0
    for step in range(sequences.moves.shape[2]):
        move = sequences.moves[start, index, step]
        there = world.moves[cell, move]
        # The next goal is not known yet, so a robot may end anywhere once it has reached this one.
        heading = sequences.headings[start, index, step]
        to_go = 0 if arrival else table[there, heading]
        turns, faced = turns + (heading != faced), heading
        delay += (to_go - now) / STEP_COST
        arrival += to_go == 0
        if move:
            moved += 1
            tolls += world.costs[cell, move] / STEP_COST - 1
            oncoming += traffic.flow[there, OPPOSITE[move]]
            following += traffic.flow[cell, move]
        cell = there
    end = faced
    for heading in range(table.shape[1]):
        is_reached = sequences.first_headings[start, index, heading] != OUT_OF_REACH
        if is_reached and table[cell, heading] < table[cell, end]:
            end = heading
    if now == 0:  # A robot with nowhere to go stays where it is for as long as it can.
        return table[cell, end] / STEP_COST + moved + (sequences.moves[start, index, 0] > 0), end
    onward = 0 if arrival else _onward(world, table, cell)
    beyond, (walls, crowd) = world.moves[cell, onward], _walls_and_crowd(world, traffic, cell)
    goes_on = np.float64(onward > 0)
    terms = Terms(
        delay=delay,
        arrival=arrival,
        moves=moved,
        turns=turns,
        distance=0.0 if arrival else _distance(world, robot, cell) - _distance(world, robot, first),
        tolls=tolls,
        oncoming=oncoming,
        following=following,
        traffic_at_end=np.float64(traffic.flow[cell, 0]),
        walls_at_end=walls,
        crowd_at_end=crowd,
        depth_gained=np.float64(world.depths[cell] - world.depths[first]),
        next_is_taken=goes_on * traffic.is_taken[beyond],
        oncoming_next=goes_on * traffic.flow[beyond, OPPOSITE[onward]],
    )
    cost = ((0 if arrival else table[cell, end]) - now) / STEP_COST
    for term in range(len(terms)):
        cost += wishes.prices[robot, term] * terms[term]
    return cost, end


@inlined_kernel
def _cost_of_fleeing(
    world: World, sequences: Sequences, wishes: Wishes, robot: int, index: int
) -> tuple[float, int]:
    """Counts the moves towards the goal that is fled, less those away. Early ones count more."""
    table, cell = world.tables[wishes.fled_rows[robot]], world.cells[robot]
    start, cost = world.headings[robot], 0.0
    for step in range(sequences.moves.shape[2]):
        there = world.moves[cell, sequences.moves[start, index, step]]
        cost += np.sign(min(table[cell]) - min(table[there])) * (2 + ROUTE_DECAY**step)
        cell = there
    return cost, sequences.headings[start, index, -1]


@inlined_kernel
def _onward(world: World, table: np.ndarray, cell: int) -> int:
    """Returns the cheapest move from a cell, whichever way the robot faces, or 0 at the goal."""
    best, least = 0, np.inf
    for move in range(1, 5):
        there = world.moves[cell, move]
        to_go = table[there, (move - 1) % table.shape[1]]
        if there != cell and to_go != NO_WAY and world.costs[cell, move] + to_go < least:
            best, least = move, world.costs[cell, move] + to_go
    return best if table[cell, 0] > 0 else 0


@inlined_kernel
def _distance(world: World, robot: int, cell: int) -> float:
    goal, width = np.uint32(world.goals[robot]), np.uint32(world.width)
    (y, x), (goal_y, goal_x) = divmod(np.uint32(cell), width), divmod(goal, width)
    return abs(np.float64(x) - goal_x) + abs(np.float64(y) - goal_y)


@inlined_kernel
def _walls_and_crowd(world: World, traffic: Traffic, cell: int) -> tuple[float, float]:
    """Counts the walls beside a cell, and the robots."""
    walls = crowd = 0.0
    for move in range(1, 5):
        there = world.moves[cell, move]
        walls += there == cell
        crowd += there != cell and traffic.is_taken[there]
    return walls, crowd


@inlined_kernel
def _rank(costs: np.ndarray, ranked: np.ndarray) -> None:
    """Counts the cheaper sequences for each, which vectorises, and so beats a sort for so few."""
    last = len(costs) - 1
    for index in range(len(costs)):
        if costs[index] == np.inf:
            ranked[last], last = index, last - 1
            continue
        place = np.int32(0)
        for other in range(len(costs)):
            is_tie = (costs[other] == costs[index]) & (other < index)
            place = np.int32(place + ((costs[other] < costs[index]) | is_tie))
        ranked[place] = index
