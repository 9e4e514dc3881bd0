import itertools

import numpy as np
import pytest

import zoo
from zoo.core.methods import Budget
from zoo.problems.pathfinding import generator, solution
from zoo.problems.pathfinding.instances import Scenario
from zoo.problems.pathfinding.solution import Plan, describe, find_fault
from zoo.problems.pathfinding.solvers import lacam, replanning, search


def scenarios(count, robots, seed=0):
    rng = np.random.default_rng(seed)
    return [
        generator.generate_scenario(robots, 24, rng.uniform(0.05, 0.3), rng) for _ in range(count)
    ]


@pytest.mark.parametrize(
    ("paths", "fault"),
    [
        ([[(0, 0), (1, 0)], [(1, 0), (2, 0)]], None),
        ([[(0, 0), (1, 0)], [(1, 0), (1, 1)], [(1, 1), (0, 1)], [(0, 1), (0, 0)]], None),
        ([[(0, 0), (1, 0)], [(1, 0), (0, 0)]], "two robots swap cells"),
        ([[(0, 0), (1, 0)], [(1, 0), (1, 0)]], "two robots share a cell"),
        ([[(0, 0), (1, 1)]], "a robot jumps"),
        ([[(1, 1), (2, 1)]], "a robot leaves the free cells"),
        ([[(0, 0), (-1, 0)]], "a robot leaves the free cells"),
    ],
)
def test_the_checker(paths, fault):
    paths = np.array(paths)
    assert find_fault(np.array([[1, 1, 1], [1, 1, 0]], bool), paths[:, 0], paths) == fault


def test_a_cost_is_the_last_arrival():
    scenario = Scenario(np.ones((2, 3), bool), np.array([0, 5]), np.array([1, 5]))
    answer = describe(scenario, Plan(np.array([[0, 1, 2, 1, 1], [5] * 5])))
    assert (answer["sum_of_costs"], answer["makespan"], len(answer["paths"][0])) == (3, 3, 4)


def test_every_planner_is_safe_and_polishing_never_hurts():
    gains = []
    for scenario in scenarios(20, 24):
        first = lacam.run_lacam(scenario, range(100), 0)
        plans = [
            first,
            replanning.polish(scenario, first, range(10), 0),
            replanning.run_prioritized(scenario, range(30), 0),
            lacam.run_pibt(scenario, 0),
        ]
        before, after, *_ = [describe(scenario, plan) for plan in plans]
        assert after["lower_bound"] <= after["sum_of_costs"] <= before["sum_of_costs"]
        gains.append(after["sum_of_costs"] / before["sum_of_costs"])
    assert np.mean(gains) < 0.85


def is_solvable(scenario):
    seen, waiting = set(), [tuple(scenario.starts)]
    while waiting:
        here = waiting.pop()
        for there in itertools.product(*(set(scenario.moves[cell]) for cell in here)):
            moves = {pair for pair in zip(here, there, strict=True) if pair[0] != pair[1]}
            is_safe = len(set(there)) == len(there) and not any(m[::-1] in moves for m in moves)
            if is_safe and there not in seen:
                seen.add(there)
                waiting.append(there)
    return tuple(scenario.goals) in seen


def test_lacam_solves_exactly_what_can_be_solved():
    rng, verdicts = np.random.default_rng(1), []
    while len(verdicts) < 60:
        free = generator.largest_area(rng.random((3, 4)) < 0.6)
        if 4 <= free.sum() <= 8:
            scenario = generator.place_robots(free, 3, rng)
            verdicts.append(search.solve(scenario, Budget(iterations=1))["status"])
            assert verdicts[-1] == ("solved" if is_solvable(scenario) else "impossible")
    assert 10 < verdicts.count("solved") < 50


def test_an_unsolved_instance_says_why_and_has_no_cost():
    corridor = {"grid": ["...."], "starts": [[0, 0], [3, 0]], "goals": [[3, 0], [0, 0]]}
    model = zoo.load("pathfinding")
    for flags, status in [
        ({"method": "lns"}, "impossible"),
        ({"method": "lns", "time_limit": 0}, "out_of_time"),
        ({"method": "prioritized", "time_limit": 0.01}, "out_of_time"),
        ({"method": "pibt", "max_steps": 20}, "out_of_steps"),
    ]:
        answer = model.solve(corridor, **flags)
        assert (answer["solved"], answer["status"], answer["sum_of_costs"]) == (False, status, None)


def test_the_swap_rule_lets_robots_pass_in_a_dead_end():
    free = np.array([[1, 0, 0, 0, 0, 0], [1] * 6, [1, 0, 0, 0, 0, 0]], bool)
    scenario = Scenario(free, np.array([9, 11]), np.array([11, 9]), max_steps=30)
    assert all(solution.is_solved(scenario, lacam.run_pibt(scenario, seed)) for seed in range(10))


def test_the_expert_spares_a_robot_that_has_long_been_home():
    free = np.ones((3, 7), bool)
    free[1, 1:6] = False
    free[1, 3] = True
    scenario = Scenario(free, np.array([2, 3]), np.array([4, 3]))
    stays = [(search.expert_paths(scenario, np.array([0, n]), 0)[1] == 3).all() for n in (0, 50)]
    assert stays == [False, True]


def test_generated_maps_are_varied_and_connected():
    batch = scenarios(30, 20, seed=2)
    assert len({scenario.free.shape for scenario in batch}) > 15
    assert all((generator.largest_area(s.free) == s.free).all() for s in batch)
