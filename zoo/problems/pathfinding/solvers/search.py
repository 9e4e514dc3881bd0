"""The full planner: tries several ways to find a first plan, then improves the best one."""

import dataclasses
import time
from collections.abc import Callable, Iterable, Iterator

import numpy as np

from zoo.core.methods import Budget
from zoo.core.types import Json
from zoo.problems.pathfinding.instances import Scenario
from zoo.problems.pathfinding.solution import (
    IMPOSSIBLE,
    WRITING_SECONDS_PER_POSITION,
    Plan,
    arrivals,
    describe,
    describe_unplanned,
    is_solved,
)
from zoo.problems.pathfinding.solvers import joint, lacam, replanning

# The largest share of the time limit for prioritized planning. If every first planner fails, LaCAM
# gets the remaining time.
_PRIORITIZED_SHARE = 0.15
# The policy's share of the time limit, and its approximate seconds per step of the lower bound. It
# is skipped if it could not finish. On crowded maps it gets more time, because it beats LaCAM there
# by more than polishing (LNS) can make up.
_POLICY_USUALLY, _POLICY_IN_A_CROWD = (0.15, 3e-5), (0.7, 2e-4)
# For a small fleet, polishing and the joint search alternate, with these shares of the time limit.
# The first turn is short, since it often ends in a proof of optimality. The joint search weakens
# quickly as robots are added.
_A_FEW_ROBOTS = 8
_TURNS_OF_A_FEW, _TURNS_OF_MORE = ((0.02, 0.1), (0.1, 0.7)), ((0.02, 0.05), (0.6, 0.1))
# Polishing fills its reservation table before the first round, so it needs time to start.
_LISTING_SECONDS_PER_POSITION = 3e-7
# `--iterations` counts rounds of polishing. Each first planner then gets at least this many.
_FIRST_PLAN_ROUNDS = 300
_EXPERT_ROUNDS_PER_ROBOT = 0.4

WARM_UP = Scenario(np.ones((2, 2), bool), np.array([0, 1]), np.array([1, 0]), max_steps=2)
"""A method solves this once, so that it is compiled before any clock starts."""

PlayPolicy = Callable[[Scenario, Iterable[object], int, float], Plan]
"""Runs the policy, given a scenario, rounds, a seed and a sum of costs at which to give up."""


class Clock:
    """Divides one budget among the stages of the planner."""

    def __init__(self, budget: Budget):
        self._budget, self._deadline = budget, time.monotonic() + budget.time_limit
        self._set_aside = 0.0

    def allows_distances(self, scenario: Scenario) -> bool:
        """Computes the distances that every planner needs. Returns False if time runs out."""
        return self._budget.iterations is not None or scenario.flood.run(self.rounds())

    def has_room(self, seconds: float, share: float) -> bool:
        return self._budget.iterations is not None or seconds <= self._left(share)

    def set_aside_for(self, plan: Plan) -> None:
        """Reserves the time needed to check this plan and turn it into an answer."""
        self._set_aside = plan.paths.size * WRITING_SECONDS_PER_POSITION

    def for_first_plan(self, share: float = 1.0) -> Iterator[object]:
        if self._budget.iterations is not None:
            return iter(range(max(_FIRST_PLAN_ROUNDS, self._budget.iterations)))
        return self.rounds(share)

    def rounds(self, share: float = 1.0) -> Iterator[object]:
        return dataclasses.replace(self._budget, time_limit=self._left(share)).rounds()

    def _left(self, share: float) -> float:
        left = self._deadline - self._set_aside - time.monotonic()
        return max(min(left, share * self._budget.time_limit), 0)


def solve(scenario: Scenario, budget: Budget, play_policy: PlayPolicy | None = None) -> Json:
    """Finds a plan and improves it. The answer's `start` names the source of the first plan."""
    clock, seed = Clock(budget), budget.seed
    if not clock.allows_distances(scenario):
        return {"start": None} | describe_unplanned(scenario)

    def cost(plan: Plan) -> float:
        return arrivals(scenario, plan).sum() if is_solved(scenario, plan) else np.inf

    # LaCAM gets half the time at first, so that the other planners still run when it is slow.
    complete = lacam.Lacam(scenario, seed)
    plans = {"lacam": complete.run(clock.for_first_plan(0.5))}
    clock.set_aside_for(plans["lacam"])
    if plans["lacam"].failure != IMPOSSIBLE:
        rounds = clock.for_first_plan(_PRIORITIZED_SHARE)
        plans["prioritized"] = replanning.run_prioritized(scenario, rounds, seed)
        is_crowded = not is_solved(scenario, plans["prioritized"])
        share, seconds_per_move = _POLICY_IN_A_CROWD if is_crowded else _POLICY_USUALLY
        if play_policy and clock.has_room(scenario.shortest.sum() * seconds_per_move, share):
            to_beat = min(map(cost, plans.values()))
            plans["policy"] = play_policy(scenario, clock.for_first_plan(share), seed, to_beat)
        if min(map(cost, plans.values())) == np.inf:
            plans["lacam"] = complete.run(clock.for_first_plan())
    start = min(plans, key=lambda name: cost(plans[name]))
    if not is_solved(scenario, plans[start]):
        return {"start": None} | describe(scenario, plans[start])
    return {"start": start} | describe(scenario, _improve(scenario, plans[start], clock, seed))


def _improve(scenario: Scenario, plan: Plan, clock: Clock, seed: int) -> Plan:
    def polish(plan: Plan, share: float, turn: int) -> Plan:
        clock.set_aside_for(plan)
        if not clock.has_room(plan.paths.size * _LISTING_SECONDS_PER_POSITION, 1):
            return plan
        return replanning.polish(scenario, plan, clock.rounds(share), (seed + turn) % 2**31)

    if len(scenario.starts) > joint.MOST_ROBOTS:
        return polish(plan, 1, 0)
    search = joint.JointSearch(scenario, plan)
    turns = _TURNS_OF_A_FEW if len(scenario.starts) <= _A_FEW_ROBOTS else _TURNS_OF_MORE
    for turn, (polishing, searching) in enumerate(turns):
        plan = search.improve(polish(plan, polishing, turn), clock.rounds(searching))
        if plan.proved:
            return plan
    return polish(plan, 1, len(turns))


def expert_paths(scenario: Scenario, rested: np.ndarray, seed: int) -> np.ndarray:
    """Returns expert paths found with a fixed amount of work, or PIBT's if no plan is found."""
    robots = len(scenario.starts)
    plan = replanning.run_prioritized(scenario, range(4 + robots // 4), seed)
    if not is_solved(scenario, plan):
        plan = lacam.run_lacam(scenario, range(10), seed)
    if not is_solved(scenario, plan):
        return lacam.run_pibt(scenario, seed).paths
    rounds = range(1 + int(_EXPERT_ROUNDS_PER_ROBOT * robots))
    return replanning.polish(scenario, plan, rounds, seed, rested).paths


def compile_kernels() -> None:
    """Compiles the kernels or loads them from the cache, so that no time limit includes this."""
    solve(WARM_UP, Budget(iterations=1))
    lacam.run_pibt(WARM_UP, 0)
