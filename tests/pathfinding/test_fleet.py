"""The planner that steers a fleet: its guidance, its safety, and that no robot starves."""

import dataclasses
import math

import numpy as np
import pytest
from scipy import ndimage
from scipy.sparse import coo_array, csgraph

import zoo
from zoo.core.methods import Budget
from zoo.problems.pathfinding import generator
from zoo.problems.pathfinding.fleet import guidance, pockets, priorities, runs
from zoo.problems.pathfinding.fleet.sequences import STAY, sequences
from zoo.problems.pathfinding.instances import Delays, Grid, Tasks

from helpers import ROOT

pytestmark = pytest.mark.slow

DATA = ROOT / "testdata" / "pathfinding"
both_ways = pytest.mark.parametrize("turning", [False, True])


@pytest.fixture(scope="module")
def model():
    return zoo.load("pathfinding")


def random_stream(free, robots, rng, turning, **changes):
    headings = rng.integers(4, size=robots) if turning else None
    return dataclasses.replace(
        generator.deal_tasks(free, robots, rng), headings=headings, **changes
    )


@both_ways
def test_tables_hold_the_cheapest_costs(turning, monkeypatch):
    monkeypatch.setattr(guidance, "_SPARE_TABLE_BYTES", 0)
    rng, count = np.random.default_rng(0), 4 if turning else 1
    grid = Grid(rng.random((7, 11)) < 0.7)
    costs, edges = rng.integers(1, 256, (77, 5)).astype(np.uint8), {}
    for cell, move in np.argwhere(grid.moves != np.arange(77)[:, None]):
        heading = (move - 1) % count
        edges[count * grid.moves[cell, move] + heading, count * cell + heading] = costs[cell, move]
    for pose in range(77 * count * turning):
        for turn in (1, 3):
            edges[pose - pose % 4 + (pose + turn) % 4, pose] = guidance.TURN_COST
    graph = coo_array((np.float64([*edges.values()]), np.transpose([*edges])), (77 * count,) * 2)
    expected = csgraph.dijkstra(graph).reshape(77, count, 77, count).min(axis=1)
    tables = guidance.GoalTables(guidance.Guidance(grid, costs, turning))
    for goals in rng.choice(np.flatnonzero(grid.free), (6, 4)):
        rows = tables.rows(goals)
        np.testing.assert_array_equal(
            tables.values[rows], np.nan_to_num(expected[goals], posinf=-1)
        )
    assert len(tables.values) <= 4


def test_guidance_makes_parallel_aisles_one_way_in_opposite_directions():
    grid = Grid(np.array([[1] * 12, [1, *[0] * 10, 1], [1] * 12], bool))
    costs = guidance.Guidance.for_traffic(grid, np.array([12, 23]), 8).costs.astype(int)
    top, bottom = (costs[row + 2 : row + 10] @ [0, 1, 0, -1, 0] for row in (0, 24))
    assert (top * bottom < -(guidance.STEP_COST**2)).all()


def test_a_cells_depth_counts_the_cells_that_cut_it_off():
    rng = np.random.default_rng(0)
    for _ in range(10):
        free = generator.largest_area(np.r_[np.ones((9, 9), bool), rng.random((9, 9)) < 0.7])
        expected = np.zeros(free.shape, int)
        for cell in np.argwhere(free):
            rest = free.copy()
            rest[*cell] = False
            if ndimage.label(rest)[1] > 1:
                expected += rest & ~generator.largest_area(rest)
        found = pockets.depths(Grid(free).moves).reshape(free.shape)
        np.testing.assert_array_equal(found[free], expected[free])
    # The search begins in the top left corner, which is the pocket here.
    found = pockets.depths(
        Grid(np.array([[1, 1, 1, 1, 1], [0, 0, 1, 1, 1], [0, 0, 1, 1, 1]], bool)).moves
    )
    assert found[0] > found[3] == found[14]


def test_there_are_48_ways_to_drive_for_four_steps_and_each_ends_in_staying():
    catalogue = sequences(True, 4)
    assert catalogue.moves.shape == (4, 48, 4)
    for heading, index in np.ndindex(4, 48):
        for _ in range(4):
            following = catalogue.first_headings[heading, index].max()
            rest = catalogue.rests[heading, index]
            if index != STAY:
                moves = catalogue.moves[heading, index, 1:].tolist()
                assert catalogue.moves[following, rest].tolist() == [*moves, 0]
            heading, index = following, rest
        assert index == STAY


@both_ways
@pytest.mark.parametrize("method", [*runs.PLANNERS, "wild"])
def test_no_planner_breaks_a_rule_on_any_map_whatever_its_network_says(method, turning):
    rng = np.random.default_rng(4)

    def wild(features):
        values = [np.nan, np.inf, -np.inf, 0.5, -1]
        return np.float32(rng.choice(values, (len(features), priorities.OUTPUTS)))

    solve = runs.with_network(wild) if method == "wild" else runs.as_method(runs.PLANNERS[method])
    for _ in range(20):
        free = generator.largest_area(rng.random(rng.integers(2, 9, 2)) < 0.8)
        gap, late, pool = rng.random(3) < 0.4
        stream = random_stream(
            free,
            int(rng.integers(free.sum())) + 1,
            rng,
            turning,
            steps=30,
            tasks=Tasks(
                rng.choice(np.flatnonzero(free), 9), rng.integers(3, size=9), np.r_[0, 1, 3, 6, 9]
            ),
            keep_gap=bool(gap),
            delays=Delays(0.1, (0.5, 0.2, 0.3)) if late else None,
            open_tasks=int(rng.integers(1, 20)) if pool else None,
        )
        answer = solve(stream, Budget(iterations=2))  # The checker would raise.
        assert np.shape(answer["paths"]) == (len(stream.starts), 31, 2)


def can_take_any_places(free, robots):
    """Whether robots that move one at a time can get from any placing to any other."""
    moves, first = Grid(free).moves.tolist(), tuple(np.flatnonzero(free)[:robots].tolist())
    queue, seen = [first], {first}
    for cells in queue:
        for robot, cell in enumerate(cells):
            for there in set(moves[cell]).difference(cells):
                if (moved := (*cells[:robot], there, *cells[robot + 1 :])) not in seen:
                    seen.add(moved)
                    queue.append(moved)
    return len(seen) == math.perm(free.sum(), robots)


@both_ways
@pytest.mark.parametrize("method", ["guided", "policy"])
def test_no_robot_starves_on_a_small_map_where_its_goals_can_be_reached(model, method, turning):
    rng, waits = np.random.default_rng(11), []
    while len(waits) < 20:
        free = generator.largest_area(rng.random(rng.integers(3, 7, 2)) < rng.uniform(0.55, 0.85))
        robots = int(rng.integers(2, 5))
        if robots + 2 <= free.sum() <= 16 and can_take_any_places(free, robots):
            stream = random_stream(free, robots, rng, turning, steps=400)
            waits.append(model.answer(stream, method, Budget())["longest_wait"])
    assert max(waits) < 300
    assert np.median(waits) < 50


@both_ways
@pytest.mark.parametrize("tasks", [[[2, 4]] * 3 + [[5, 1]] * 3, [[2, 4]]])
def test_robots_take_turns_at_a_station_in_a_dead_end(model, tasks, turning):
    grid = ["......", "......", "@@.@@@", "@@.@@@", "@@.@@@"]
    stream = {"grid": grid, "starts": [[0, 0], [5, 0], [0, 1]], "tasks": tasks}
    assert min(model.solve(stream, turning=turning)["goals_by_robot"]) >= 10


@both_ways
def test_a_robot_with_short_trips_does_not_shut_another_in(model, turning):
    stream = {
        "grid": [".......", ".#.#.##", ".#.####"],
        "starts": [[0, 1], [1, 0]],
        "tasks": [[1, 0], [0, 2], [2, 0], [4, 1]],
    }
    assert min(model.solve(stream, max_steps=100, turning=turning)["goals_by_robot"]) >= 4


@both_ways
def test_guidance_adds_throughput_and_delays_and_gaps_cost_some(model, turning):
    def throughput(**flags):
        flags = {"method": "guided", "max_steps": 200, "turning": turning} | flags
        return model.solve(DATA / "shift.json", **flags)["throughput"]

    usual = throughput()
    assert 1.1 * throughput(method="pibt") < usual
    assert 0.6 * usual < throughput(late=0.05) < usual
    assert 0.6 * usual < throughput(keep_gap=True) < usual


@pytest.mark.parametrize(
    "flags", [{"turning": True}, {"turning": True, "late": 0.2}, {"late": 0.2}]
)
def test_robots_with_fixed_goals_all_arrive_though_they_turn_or_lag(model, flags):
    usual = {"method": "lns", "iterations": 5}
    plain, answer = (model.solve(DATA / "store.scen", **usual | x) for x in ({}, flags))
    assert (answer["solved"], "headings" in answer) == (True, "turning" in flags)
    assert plain["sum_of_costs"] < answer["sum_of_costs"] < 4 * plain["sum_of_costs"]
