"""The whole planner: optima in tight spaces, time limits, and the rules' ties."""

import heapq
import itertools
import time

import numpy as np
import pytest

import zoo
from zoo.core.methods import Budget
from zoo.problems.pathfinding import generator
from zoo.problems.pathfinding.instances import Scenario
from zoo.problems.pathfinding.solution import describe, is_solved
from zoo.problems.pathfinding.solvers import distances, joint, lacam, rules, search

RING = {
    "grid": ["...@", ".@.@", "...."],
    "starts": [[0, 1], [1, 2], [2, 0], [2, 1]],
    "goals": [[0, 1], [3, 2], [0, 2], [2, 0]],
}


def test_a_ring_with_one_siding_is_solved_optimally():
    answer = zoo.load("pathfinding").solve(RING, method="lns", iterations=50)
    assert (answer["sum_of_costs"], answer["lower_bound"], answer["optimal"]) == (19, 7, True)


def optimum(scenario):
    """Dijkstra over the robots' cells, and how long each has been at its goal."""
    goals, seen = tuple(scenario.goals), set()
    waiting = [(0, tuple(scenario.starts), (0,) * len(goals))]
    while True:
        cost, here, rested = heapq.heappop(waiting)
        if here == goals:
            return cost
        if (here, rested) in seen:
            continue
        seen.add((here, rested))
        for there in itertools.product(*(set(scenario.moves[cell]) for cell in here)):
            moves = {pair for pair in zip(here, there, strict=True) if pair[0] != pair[1]}
            if len(set(there)) == len(there) and not any(m[::-1] in moves for m in moves):
                stays = [a == b == goal for a, b, goal in zip(here, there, goals, strict=True)]
                pairs = list(zip(rested, stays, strict=True))
                paid = sum(n + 1 for n, stay in pairs if not stay)
                heapq.heappush(waiting, (cost + paid, there, tuple((n + 1) * s for n, s in pairs)))


def tight_scenarios(count):
    rng = np.random.default_rng(3)
    while count:
        free = generator.largest_area(rng.random((3, 4)) < 0.6)
        if 5 <= free.sum() <= 8:
            scenario = generator.place_robots(free, 3, rng)
            if is_solved(scenario, plan := lacam.run_lacam(scenario, range(10), 0)):
                count -= 1
                yield scenario, plan


def test_tight_instances_get_their_proved_optimum():
    for scenario, _ in tight_scenarios(30):
        answer = search.solve(scenario, Budget(iterations=30))
        assert (answer["sum_of_costs"], answer["optimal"]) == (optimum(scenario), True)


def test_a_beam_that_overflows_claims_no_optimum_falsely(monkeypatch):
    monkeypatch.setattr(joint, "_FIRST_WIDTH", 2)
    monkeypatch.setattr(joint, "_WIDEST", 2)
    missed = 0
    for scenario, plan in tight_scenarios(30):
        answer = describe(scenario, joint.JointSearch(scenario, plan).improve(plan, range(100)))
        if answer["sum_of_costs"] > optimum(scenario):
            missed += 1
            assert not answer["optimal"]
    assert missed


@pytest.mark.parametrize("method", ["lns", "lacam", "prioritized"])
def test_the_distances_count_against_the_time_limit(monkeypatch, method):
    now, fill = [0.0], distances._fill

    def slowly(*arguments):
        now[0] += 0.1
        fill(*arguments)

    monkeypatch.setattr(time, "monotonic", lambda: now[0])
    monkeypatch.setattr(distances, "_fill", slowly)
    monkeypatch.setattr(distances, "_CELLS_PER_ROUND", 0)
    scenario = generator.place_robots(np.ones((12, 12), bool), 50, np.random.default_rng(0))
    answer = rules.METHODS[method](scenario, Budget(1))
    assert now[0] <= 1.2
    assert (answer["status"], answer["optimal"]) == ("out_of_time", False)
    assert answer["lower_bound"] == scenario.shortest.sum()


def test_iterations_ignore_the_clock():
    scenarios = [generator.generate_scenario(10, 8, 0.3, np.random.default_rng(0)) for _ in "ab"]
    hurried, patient = (
        search.solve(scenario, Budget(limit, iterations=5))
        for scenario, limit in zip(scenarios, (0, 100), strict=True)
    )
    assert hurried["solved"]
    assert hurried == patient


def test_pibt_breaks_ties_away_from_the_goals_of_others():
    scenario = Scenario(np.ones((2, 2), bool), np.array([0, 1]), np.array([3, 1]))
    assert sum((lacam.run_pibt(scenario, seed).paths[1] == 1).all() for seed in range(100)) > 85
