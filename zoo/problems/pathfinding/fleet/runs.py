"""Simulates a fleet under a planner, and wraps the planners as methods."""

import dataclasses
import functools
import time
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from zoo.core.methods import Budget, Method
from zoo.core.types import Json
from zoo.problems.pathfinding.fleet.assignment import Assignment
from zoo.problems.pathfinding.fleet.following import Follower
from zoo.problems.pathfinding.fleet.guidance import GoalTables, Guidance
from zoo.problems.pathfinding.fleet.planner import Planner, Robots, Steers, held_back
from zoo.problems.pathfinding.fleet.priorities import Network, lanes
from zoo.problems.pathfinding.instances import MAX_STEPS, Fleet, Scenario, Stream, Tasks
from zoo.problems.pathfinding.solution import (
    OUT_OF_STEPS,
    WRITING_SECONDS_PER_POSITION,
    Plan,
    describe,
    describe_run,
)

_DELAY_STREAM = 7_044
_PIBT_EFFORT = 3


class Simulation:
    """Moves the robots as a planner says, but for those that are late or follow a late one."""

    def __init__(self, fleet: Fleet, planner: Steers, seed: int):
        self._fleet, self._planner = fleet, planner
        self._rng = np.random.default_rng([_DELAY_STREAM, seed])
        headings = np.zeros_like(fleet.starts) if fleet.headings is None else fleet.headings
        self.robots = Robots.new(fleet.starts, headings)
        self._poses, self._stopped = [(fleet.starts, headings)], np.zeros(len(headings), int)

    def step(self, goals: np.ndarray, is_loading: np.ndarray | bool = False) -> None:
        """The planner learns of a robot's stop once that robot has missed a step."""
        now, is_open = self.robots, self._fleet.free.flatten()
        is_open[now.cells[is_loading | (self._stopped > 0)]] = False
        self.robots = self._planner(now, goals, is_open)
        if delays := self._fleet.delays:
            stops = (self._rng.random(len(goals)) < delays.probability) & (self._stopped == 0)
            lengths = self._rng.choice(len(delays.lengths), len(goals), p=delays.lengths)
            self._stopped = np.where(stops, lengths, np.maximum(self._stopped - 1, 0))
            self.robots = held_back(now, self.robots, stops)
        self._poses.append((self.robots.cells, self.robots.headings))

    @property
    def plan(self) -> Plan:
        cells, headings = (np.column_stack(part) for part in zip(*self._poses, strict=True))
        return Plan(cells, headings=headings)


def run_stream(
    stream: Stream, planner: Steers, guidance: Guidance, seed: int
) -> tuple[Plan, np.ndarray]:
    """Returns the robots' paths, and each one's task during each step."""
    simulation, assigned = Simulation(stream, planner, seed), []
    assignment = Assignment(stream, guidance)
    for _ in range(stream.steps):
        assigned.append(assignment.task.copy())
        simulation.step(assignment.goals, assignment.is_loading)
        assignment.advance(simulation.robots.cells)
    return simulation.plan, np.column_stack(assigned)


def follow(scenario: Scenario, answer: Json, seed: int) -> Json:
    """Turns an answer for robots that neither turn nor lag into one for the scenario's robots."""
    paths = np.array(answer["paths"]) @ [1, scenario.free.shape[1]]
    simulation = Simulation(scenario, Follower(scenario, paths, scenario.turning), seed)
    for _ in range(scenario.max_steps or MAX_STEPS):
        if (simulation.robots.cells == paths[:, -1]).all():
            break
        simulation.step(scenario.goals)
    plan = simulation.plan._replace(failure=OUT_OF_STEPS if answer["solved"] else answer["status"])
    return answer | describe(scenario, plan, answer["lower_bound"])


def as_method(make_planner: Callable[[Stream, Budget], Any]) -> Method:
    """Returns the method after running it once, so that it is compiled before any clock starts.

    `make_planner` returns something that `Steers`, and has `tables`.
    """

    def method(stream: Stream, budget: Budget) -> Json:
        planner = make_planner(stream, budget)
        plan, assigned = run_stream(stream, planner, planner.tables.guidance, budget.seed)
        return describe_run(stream, plan, assigned)

    tasks = Tasks.of_cells(np.array([3, 2]))
    method(Stream(np.ones((2, 2), bool), np.array([0, 1]), tasks, 2), Budget(iterations=1))
    return method


def guided(stream: Stream, budget: Budget, network: Network | None = None) -> Planner:
    """Lays out lanes from how often each cell is a goal, but not when, nor for which robot."""
    guidance = lanes(stream, stream.tasks.cells, len(stream.starts), stream.turning, network)
    rng = np.random.default_rng(budget.seed)
    return Planner(GoalTables(guidance), rng, network, stream.keep_gap)


def with_network(network: Network) -> Method:
    return as_method(functools.partial(guided, network=network))


def _pibt(stream: Stream, budget: Budget) -> Planner:
    tables = GoalTables(Guidance.none(stream, stream.turning))
    rng = np.random.default_rng(budget.seed)
    return Planner(tables, rng, keep_gap=stream.keep_gap, effort=_PIBT_EFFORT)


def _lns(stream: Stream, budget: Budget) -> Planner:
    """Shares the time limit evenly among the steps. `iterations` counts the rounds of each step."""
    steps_left = stream.steps
    writing = WRITING_SECONDS_PER_POSITION * len(stream.starts) * steps_left
    deadline = time.monotonic() + budget.time_limit - writing

    def rounds() -> Iterator[object]:
        nonlocal steps_left
        seconds, steps_left = max(deadline - time.monotonic(), 0) / steps_left, steps_left - 1
        return dataclasses.replace(budget, time_limit=seconds).rounds()

    return dataclasses.replace(guided(stream, budget), rounds=rounds)


PLANNERS = {"pibt": _pibt, "guided": guided, "lns": _lns}
