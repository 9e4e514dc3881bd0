"""Streams of goals without the network: files, rules, guidance and the classical planners."""

import json
import shutil

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image
from scipy.sparse import coo_array, csgraph

import zoo
from zoo.core.methods import Budget
from zoo.problems.pathfinding import generator
from zoo.problems.pathfinding.instances import Grid, Options, Stream
from zoo.problems.pathfinding.readers import files
from zoo.problems.pathfinding.solution import describe_run
from zoo.problems.pathfinding.solvers.lifelong import guidance, runs

from helpers import ROOT, damaged

DATA = ROOT / "testdata" / "pathfinding"
MAP = "type octile\nheight 2\nwidth 5\nmap\n.E.@.\nS@.@.\n"
SETTING = {"mapFile": "a.map", "agentFile": "a.agents", "teamSize": 2, "taskFile": "a.tasks"}


@pytest.fixture
def league(tmp_path):
    def read(agents="3\n0\n2\n5\n", tasks="3\n7\n7\n1\n", options=None, **keys):
        for name, content in (("a.map", MAP), ("a.agents", agents), ("a.tasks", tasks)):
            (tmp_path / name).write_bytes(content.encode())
        (tmp_path / "a.json").write_text(json.dumps(SETTING | keys, indent=1))
        return files.read_scenario(tmp_path / "a.json", Options(**options or {}))

    return read


def test_the_leagues_files_and_our_json_say_the_same(league, caplog):
    ours = {"grid": MAP.split()[-2:], "starts": [[0, 0], [2, 0]], "Tasks": [[2, 1], [2, 1], [1, 0]]}
    saved = '\ufeff# version for LoRR\r\n\r\n3;\r\n 7;\r\n"7"\r\n1\r\n\r\n'
    usual = {"numTasksReveal": 1, "taskAssignmentStrategy": "roundrobin"}
    for stream in (league(**usual), league(tasks=saved), files.parse_scenario(ours, Options())):
        assert (stream.starts.tolist(), stream.tasks.tolist(), stream.steps) == (
            [0, 2],
            [7, 7, 1],
            500,
        )
    assert caplog.text == ""
    assert len(league(options={"agents": 3}).starts) == 3


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"tasks": "2\n7\n\n6\n"}, r"a\.tasks: line 4: the goal \(1, 1\) is blocked"),
        ({"tasks": "2\n7\n9\n"}, r"a\.tasks: line 3: walls cut the goal \(4, 1\) off .*line 3"),
        ({"agents": "2\n0\n4\n"}, r"a\.tasks: line 2: walls cut .* starts at \(4, 0\)"),
        ({"tasks": "2\n7\n10\n"}, r"a\.tasks: line 3: cell 10 is off the map"),
        ({"agents": "2\n-1\n0\n"}, r"a\.agents: line 2: cell -1 is off the map"),
        ({"teamSize": 4}, r"a\.agents: line 1: there are only 3 starts, but teamSize is 4"),
        ({"taskFile": "b.tasks"}, r"line 5: 'taskFile' names .*b\.tasks, which is no file"),
        ({"agents": "2\n0\n0\n"}, r"line 2 and .*line 3 share the start \(0, 0\)"),
        ({"tasks": "7\n7\n1\n"}, r"a\.tasks: line 1: the count is 7, but 2 cells follow"),
        (
            {"tasks": "1\n7,1,2\n"},
            r"line 2: '7,1,2' has several numbers. Tasks with several errands",
        ),
        ({"tasks": "1\nseven\n"}, r"line 2: expected one whole number"),
        ({"teamSize": None}, "has no 'teamSize'"),
    ],
)
def test_a_bad_league_file_is_named_with_its_line(league, change, message):
    with pytest.raises(zoo.UserError, match=message):
        league(**change)


def test_separate_areas_are_fine_if_each_robot_is_dealt_only_its_own(league):
    assert league(agents="2\n0\n4\n", tasks="4\n7\n9\n1\n4\n").tasks.tolist() == [7, 9, 1, 4]


@pytest.mark.parametrize(
    ("keys", "warning"),
    [
        ({"version": "2024 LoRR"}, "robots do not turn"),
        ({"delayConfig": {"pDelay": 0.1}}, "delays, which are not simulated"),
        ({"agentCounter": 10}, "moves and turns of several ticks"),
        ({"numTasksReveal": 1.5}, "sees only its current goal"),
        ({"taskAssignmentStrategy": "greedy"}, "'greedy', but tasks are dealt out in turn"),
        ({"agentSize": 0.8}, "'agentSize' of the League's file is ignored"),
    ],
)
def test_rules_that_are_not_followed_are_named(league, caplog, keys, warning):
    league(**keys)
    assert warning in caplog.text


@pytest.mark.parametrize(
    ("change", "flags", "message"),
    [
        ({"goals": [[0, 0]]}, {}, "either 'goals'.* but not both"),
        ({"tasks": [[0, 0], [2, 0]]}, {}, r"tasks\[1\]: the goal \(2, 0\) is blocked"),
        ({"tasks": []}, {}, "tasks must list at least one cell"),
        ({}, {"method": "lacam"}, "'lacam' is for one goal a robot"),
        ({"tasks": None, "goals": [[1, 0]]}, {}, "'guided' is for streams"),
    ],
)
def test_bad_json_and_methods_of_the_other_kind(change, flags, message):
    stream = {"grid": ["..@"], "starts": [[0, 0]], "tasks": [[1, 0]]} | change
    stream = {key: value for key, value in stream.items() if value is not None}
    with pytest.raises(zoo.UserError, match=message):
        zoo.load("pathfinding").solve(stream, **{"method": "guided"} | flags)


@given(name=st.sampled_from(["shift.json", "shift.agents", "shift.tasks"]), data=st.data())
@settings(max_examples=90)
def test_a_damaged_league_file_is_read_or_refused_with_a_message(tmp_path_factory, name, data):
    folder = shutil.copytree(DATA, tmp_path_factory.mktemp("league") / "files")
    (folder / name).write_bytes(data.draw(damaged(DATA / name)))
    try:
        stream = files.read_scenario(folder / "shift.json", Options())
    except zoo.UserError:
        return
    assert stream.free.flat[np.r_[stream.starts, stream.tasks]].all()
    assert len(set(stream.starts)) == len(stream.starts)


def test_goals_are_dealt_in_turn_and_counted_from_the_paths():
    stream = Stream(np.ones((2, 3), bool), np.array([0, 5]), np.array([1, 3, 1]), steps=4)
    # The first robot's goals are 1, 1, 3 and 1, and the second's are 3 and 1.
    answer = describe_run(stream, np.array([[0, 1, 1, 0, 3], [5, 5, 4, 3, 4]]))
    assert (answer["goals_by_robot"], answer["throughput"], answer["longest_wait"]) == (
        [3, 1],
        1,
        3,
    )
    with pytest.raises(zoo.ZooError, match="two robots swap cells"):
        describe_run(stream, np.array([[0, 3, 4], [5, 4, 3]]))


@pytest.mark.parametrize("seed", range(5))
def test_tables_hold_the_cheapest_costs(seed):
    rng = np.random.default_rng(seed)
    grid = Grid(rng.random((7, 11)) < 0.7)
    costs, cells = rng.integers(1, 256, (77, 5)).astype(np.uint8), np.flatnonzero(grid.free)
    source, move = np.nonzero(grid.moves != np.arange(77)[:, None])
    edges = coo_array(
        (costs[source, move].astype(float), (grid.moves[source, move], source)), (77, 77)
    )
    tables = guidance.GoalTables(guidance.Guidance(grid, costs))
    for goals in rng.choice(cells, (6, 4)):
        rows, expected = tables.rows(goals), csgraph.dijkstra(edges, indices=goals)
        np.testing.assert_array_equal(tables.values[rows], np.nan_to_num(expected, posinf=-1))
    assert len(tables.values) <= 4


def test_guidance_makes_parallel_aisles_one_way_in_opposite_directions():
    grid = Grid(np.array([[1] * 12, [1, *[0] * 10, 1], [1] * 12], bool))
    costs = guidance.Guidance.for_traffic(grid, np.array([12, 23]), 8).costs.astype(int)
    top, bottom = (costs[row + 2 : row + 10] @ [0, 1, 0, -1, 0] for row in (0, 24))
    assert (top * bottom < -(guidance.STEP_COST**2)).all()


@pytest.mark.slow
@pytest.mark.parametrize("method", runs.METHODS)
def test_no_planner_collides_on_any_map(method):
    rng = np.random.default_rng(4)
    for _ in range(25):
        free = generator.largest_area(rng.random(rng.integers(2, 9, 2)) < 0.8)
        stream = generator.deal_tasks(free, int(rng.integers(free.sum())) + 1, rng)
        stream = Stream(free, stream.starts, stream.tasks, steps=30)
        answer = runs.METHODS[method](stream, Budget(iterations=2))  # The checker would raise.
        assert np.shape(answer["paths"]) == (len(stream.starts), 31, 2)


@pytest.mark.slow
@pytest.mark.parametrize("tasks", [[[2, 4]] * 3 + [[5, 1]] * 3, [[2, 4]]])
def test_robots_take_turns_at_a_station_in_a_dead_end(tasks):
    grid = ["......", "......", "@@.@@@", "@@.@@@", "@@.@@@"]
    stream = {
        "grid": grid,
        "starts": [[0, 0], [5, 0], [0, 1]],
        "tasks": tasks,
    }
    answer = zoo.load("pathfinding").solve(stream, method="guided")
    assert min(answer["goals_by_robot"]) >= 10


@pytest.mark.slow
def test_guidance_and_search_each_add_throughput():
    stream = files.read_scenario(DATA / "shift.json", Options(max_steps=200))
    plain, guided, lns = (run(stream, Budget(iterations=10)) for run in runs.METHODS.values())
    assert 1.1 * plain["throughput"] < guided["throughput"] < lns["throughput"]


@pytest.mark.slow
def test_the_traffic_map_and_the_film(tmp_path, figures):
    flags = {"method": "guided", "max_steps": 5}
    answer = zoo.load("pathfinding").solve(DATA / "shift.json", plot=tmp_path / "a.png", **flags)
    driving, waiting = (axes.images[0].get_array() for axes in figures[0].axes[:2])
    assert driving.sum() + waiting.sum() == pytest.approx(len(answer["paths"]))
    zoo.load("pathfinding").solve(DATA / "shift.json", plot=tmp_path / "a.gif", **flags)
    assert Image.open(tmp_path / "a.gif").n_frames == 16
