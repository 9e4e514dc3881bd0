"""LaCAM (Okumura, 2023): depth-first search over joint positions, with PIBT for each move."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from zoo.core.kernels import allocating_kernel
from zoo.problems.pathfinding.instances import Scenario
from zoo.problems.pathfinding.solution import IMPOSSIBLE, OUT_OF_STEPS, OUT_OF_TIME, Plan
from zoo.problems.pathfinding.solvers import pibt
from zoo.problems.pathfinding.solvers.distances import GOAL_TOLL
from zoo.problems.pathfinding.solvers.pibt import NONE, Step, World

_MOVES_PER_ROUND, _MOST_POSITIONS_KEPT = 20_000, 100_000_000
_BUCKETS = 1 << 18
_PARENT, _TRIES, _SAME_BUCKET = range(3)
_NODES, _DEPTH = range(2)


class _Tree(NamedTuple):
    cells: np.ndarray
    """Each robot's cell at each search node; `[nodes, A]`, like `steps_off_goal`."""
    steps_off_goal: np.ndarray
    facts: np.ndarray
    stack: np.ndarray
    buckets: np.ndarray
    counts: np.ndarray


def run_pibt(scenario: Scenario, seed: int) -> Plan:
    """Runs PIBT until all robots are at their goals or the step limit is reached. It may cycle."""
    world, paths = World.of(scenario), [scenario.starts.astype(np.int32)]
    step, priority = Step.of(world), scenario.shortest / scenario.free.size
    pibt.seed(seed)
    while (paths[-1] != world.goals).any() and len(paths) <= scenario.step_limit:
        pibt.plan_step(world, step, paths[-1], np.argsort(-priority, kind="stable"), 0)
        paths.append(step.target.astype(np.int32))
        priority = np.where(paths[-1] == world.goals, priority % 1, priority + 1)
    return Plan(np.stack(paths, axis=1), OUT_OF_STEPS)


class Lacam:
    """A resumable, complete search: given enough rounds, it finds a plan or proves none exists."""

    def __init__(self, scenario: Scenario, seed: int):
        self._world = world = World.of(scenario)
        # The noise must sometimes outweigh a toll, or robots in an aisle could cycle for very long.
        self._step = Step.of(world, noise=GOAL_TOLL + 1.0)
        self._tie_breaks = scenario.shortest / scenario.free.size
        self._tree = _Tree(
            cells=world.starts[None].copy(),
            steps_off_goal=np.zeros((1, len(world.starts)), np.int32),
            facts=np.array([[NONE, 0, NONE]]),
            stack=np.zeros(1, np.int64),
            buckets=np.full(_BUCKETS, NONE),
            counts=np.array([1, 1]),
        )
        self._tree.buckets[_bucket(world.starts)] = 0
        pibt.seed(seed)

    def run(self, rounds: Iterable[object]) -> Plan:
        """Resumes the search where the last call ran out of rounds."""
        starts, tree = self._world.starts, self._tree
        tries = max(_MOVES_PER_ROUND // len(starts), 1)
        for _ in rounds:
            if tree.counts[_NODES] * len(starts) > _MOST_POSITIONS_KEPT:
                break
            if tree.counts.max() + tries > len(tree.stack):
                room = 2 * (tree.counts.max() + tries)
                *by_node, buckets, counts = tree
                grown = [np.resize(x, (room, *x.shape[1:])) for x in by_node]
                tree = self._tree = _Tree._make([*grown, buckets, counts])
            nodes = [_search(self._world, self._step, tree, self._tie_breaks, tries)]
            while nodes[-1] != NONE:
                nodes.append(tree.facts[nodes[-1], _PARENT])
            if len(nodes) > 1:
                return Plan(np.ascontiguousarray(tree.cells[nodes[-2::-1]].T))
            if tree.counts[_DEPTH] == 0:
                return Plan(starts[:, None], IMPOSSIBLE)
        return Plan(starts[:, None], OUT_OF_TIME)


def run_lacam(scenario: Scenario, rounds: Iterable[object], seed: int) -> Plan:
    return Lacam(scenario, seed).run(rounds)


@allocating_kernel
def _search(world: World, step: Step, tree: _Tree, tie_breaks: np.ndarray, tries: int) -> int:
    """Runs up to `tries` iterations. Returns the node with all robots at their goals, or NONE."""
    for _ in range(tries):
        if tree.counts[_DEPTH] == 0:
            break
        node = tree.stack[tree.counts[_DEPTH] - 1]
        here = tree.cells[node]
        if (here == world.goals).all():
            return node
        order = np.argsort(-(tree.steps_off_goal[node] + tie_breaks))
        fixed = _constrain(world, step, here, order, tree.facts[node, _TRIES], node)
        tree.facts[node, _TRIES] += 1
        if fixed == NONE:
            tree.counts[_DEPTH] -= 1
        elif pibt.plan_step(world, step, here, order, fixed):
            tree.stack[tree.counts[_DEPTH]] = _visit(world, tree, node, step.target)
            tree.counts[_DEPTH] += 1
    return NONE


@allocating_kernel
def _constrain(
    world: World, step: Step, here: np.ndarray, order: np.ndarray, number: int, node: int
) -> int:
    """Applies the node's constraint `number`, which fixes the moves of the first robots in order.

    Returns how many robots it fixed, or NONE if the node has no constraints left. Constraints are
    numbered breadth first, with one digit per robot's move, so none has to be stored.
    """
    fixed, at_this_depth = 0, 1
    while number >= at_this_depth:
        if fixed == len(here):
            return NONE
        cell = here[order[fixed]]
        number -= at_this_depth
        fixed, at_this_depth = fixed + 1, at_this_depth * (1 + (world.moves[cell] != cell).sum())
    for robot in order[:fixed][::-1]:
        options = np.unique(world.moves[here[robot]])
        number, digit = divmod(number, len(options))
        step.target[robot] = options[(digit + node + robot) % len(options)]
    return fixed


@allocating_kernel
def _visit(world: World, tree: _Tree, parent: int, cells: np.ndarray) -> int:
    """Returns the node for `cells`, creating it if new. A revisit rarely restarts at the root."""
    bucket = _bucket(cells)
    node = tree.buckets[bucket]
    while node != NONE:
        if (tree.cells[node] == cells).all():
            return 0 if np.random.random() < 0.001 else node
        node = tree.facts[node, _SAME_BUCKET]
    node = tree.counts[_NODES]
    tree.counts[_NODES] += 1
    for robot, cell in enumerate(cells):
        tree.cells[node, robot] = cell
        longer = tree.steps_off_goal[parent, robot] + 1
        tree.steps_off_goal[node, robot] = longer * (cell != world.goals[robot])
    tree.facts[node, _PARENT], tree.facts[node, _TRIES] = parent, 0
    tree.facts[node, _SAME_BUCKET], tree.buckets[bucket] = tree.buckets[bucket], node
    return node


@allocating_kernel
def _bucket(cells: np.ndarray) -> int:
    mixed = 0
    for cell in cells:
        mixed = (mixed * 1_000_003 + cell) % 2_147_483_629
    return mixed % _BUCKETS
