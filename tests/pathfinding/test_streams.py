"""Streams of goals without the network: files, tasks, the checker, and what is written."""

import json
import shutil

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image

import zoo
from zoo.cli.main import main
from zoo.problems.pathfinding.instances import Options, Stream, Tasks
from zoo.problems.pathfinding.readers import files
from zoo.problems.pathfinding.solution import Plan, describe_run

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
        assert (stream.starts.tolist(), stream.tasks.cells.tolist(), stream.steps) == (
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
        ({"tasks": "7\n7\n1\n"}, r"a\.tasks: line 1: the count is 7, but 2 lines follow"),
        ({"tasks": "2\n7,1\n2,6\n"}, r"a\.tasks: line 3: the goal \(1, 1\) is blocked"),
        ({"agents": "2\n0\n2,1\n"}, r"a\.agents: line 3: a robot's line must hold one cell"),
        ({"tasks": "1\nseven\n"}, r"line 2: expected whole numbers"),
        ({"taskAssignmentStrategy": "greedy"}, "'greedy', but only 'roundrobin'"),
        ({"version": "2031 LoRR"}, "version must be 2023, 2024, 2025 or 2026"),
        ({"agentSize": 1.5}, "agentSize must be a number from 0 to 1"),
        ({"deadlines": True}, "unknown key 'deadlines'"),
        ({"delayConfig": {"pDelay": 0.1, "eventModel": "hawkes"}}, "bernoulli or poisson"),
        ({"version": "2024", "numTasksReveal": 0.2}, "less than one task"),
        ({"options": {"map": "other.map"}}, "for the map a.map, but --map is other.map"),
        ({"teamSize": None}, "has no 'teamSize'"),
    ],
)
def test_a_bad_league_file_is_named_with_its_line(league, change, message):
    with pytest.raises(zoo.UserError, match=message):
        league(**change)


def test_separate_areas_are_fine_if_each_robot_is_dealt_only_its_own(league):
    assert league(agents="2\n0\n4\n", tasks="4\n7\n9\n1\n4\n").tasks.cells.tolist() == [7, 9, 1, 4]


def test_each_edition_implies_its_rules_and_flags_replace_them(league):
    def rules(**keys):
        stream = league(**keys)
        return stream.turning, stream.open_tasks, stream.keep_gap

    assert rules(numTasksReveal=3) == (False, None, False)
    assert rules(options={"turning": True}) == (True, None, False)
    assert rules(version="2024 LoRR", numTasksReveal=1.5) == (True, 3, False)
    assert rules(version="2026 LoRR", agentSize=1.0) == (True, 2, True)
    flags = {"turning": False, "keep_gap": False, "open_tasks": 2}
    assert rules(version="2026 LoRR", agentSize=1.0, options=flags) == (False, 4, False)


def test_delays_in_ticks_become_whole_steps(league):
    config = {"pDelay": 0.1, "minDelay": 3, "maxDelay": 6}
    delays = league(agentCounter=3, delayConfig=config).delays
    assert (delays.probability, *delays.lengths) == pytest.approx((1 - 0.9**3, 0.25, 0.75))
    bell = config | {"durationModel": "gaussian", "gaussMeanRatio": 1 / 3, "gaussStdRatio": 0}
    assert league(delayConfig=bell).delays.lengths == (0, 0, 0, 1, 0, 0)


def test_a_wrong_heading_or_errand_in_json_is_named_with_its_line(tmp_path):
    path = tmp_path / "a.json"
    lines = '{"grid": ["..@"], "starts": [[0, 0], [1, 0]],', '"headings": ["East",', "%s],"
    text = "\n".join([*lines, '"tasks": [[0, 0],', "[[1, 0], %s]]}"])
    for heading, errand, message in [
        ('"up"', "[0, 0]", r"a\.json: line 3: headings\[1\] must be east, south"),
        ("3", "[2, 0]", r"line 5: tasks\[1\]: the goal \(2, 0\) is blocked"),
        ("3", "[0, 0, -1]", r"line 5: tasks\[1\] must be \[x, y\] or"),
    ]:
        path.write_text(text % (heading, errand))
        with pytest.raises(zoo.UserError, match=message):
            zoo.load("pathfinding").solve(path)
    path.write_text(text % ('"N"', "[0, 0, 7]"))
    stream = files.read_scenario(path, Options(dwell=2))
    assert (stream.headings.tolist(), stream.tasks.dwell.tolist()) == ([0, 3], [2, 2, 7])


@pytest.mark.parametrize(
    ("change", "flags", "message"),
    [
        ({"goals": [[0, 0]]}, {}, "either 'goals'.* but not both"),
        ({"tasks": [[0, 0], [2, 0]]}, {}, r"tasks\[1\]: the goal \(2, 0\) is blocked"),
        ({"tasks": []}, {}, "tasks must be a list of at least one task"),
        ({}, {"map": DATA / "store.map"}, "its own 'grid', and --map names another"),
        ({"tasks": None, "goals": [[1, 0]]}, {"dwell": 2}, "--dwell is for a stream"),
        ({"headings": [0, 1]}, {}, "1 starts but 2 headings"),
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
    assert stream.free.flat[np.r_[stream.starts, stream.tasks.cells]].all()
    assert len(set(stream.starts)) == len(stream.starts)


def described(stream, paths, assigned, headings=None):
    return describe_run(stream, Plan(np.array(paths), headings=headings), np.array(assigned))


def test_goals_are_dealt_in_turn_and_counted_from_the_paths():
    tasks = Tasks.of_cells(np.array([1, 3, 1]))
    stream = Stream(np.ones((2, 3), bool), np.array([0, 5]), tasks, steps=4)
    # The first robot's goals are 1, 1, 3 and 1, and the second's are 3 and 1.
    paths, assigned = [[0, 1, 1, 0, 3], [5, 5, 4, 3, 4]], [[0, 2, 4, 4], [1, 1, 1, 3]]
    answer = described(stream, paths, assigned)
    assert [answer[x] for x in ("goals_by_robot", "throughput", "longest_wait")] == [[3, 1], 1, 3]
    with pytest.raises(zoo.ZooError, match="not assigned by the rules"):
        described(stream, paths, [[0, 2, 2, 4], [1, 1, 1, 3]])
    with pytest.raises(zoo.ZooError, match="two robots swap cells"):
        described(stream, [[0, 3, 4], [5, 4, 3]], [[0, 0], [1, 1]])


@pytest.mark.parametrize(
    "assigned",
    [[[0, 0], [0, 0]], [[2, 2], [1, 1]], [[0, 1], [1, 0]]],
    ids=["shared", "not open yet", "handed on after its first errand"],
)
def test_the_checker_refuses_an_assignment_against_the_rules(assigned):
    tasks = Tasks(np.array([0, 1, 4, 3]), np.zeros(4, int), np.array([0, 2, 4]))
    stream = Stream(np.ones((2, 3), bool), np.array([0, 5]), tasks, steps=2, open_tasks=2)
    assert described(stream, [[0] * 3, [5] * 3], [[0, 0], [1, 1]])["goals_reached"] == 1
    with pytest.raises(zoo.ZooError, match="not assigned by the rules"):
        described(stream, [[0] * 3, [5] * 3], assigned)


@pytest.mark.parametrize(
    ("path", "headings", "keep_gap", "fault"),
    [
        ([0, 3], [0, 0], False, "does not drive straight ahead"),
        ([0, 1], [0, 1], False, "does not drive straight ahead"),
        ([0, 0], [0, 2], False, "turns more than a quarter"),
        ([0, 0], [1, 1], False, "does not begin with its heading"),
        ([0, 1], [0, 0], True, "enters a cell while another leaves it"),
    ],
)
def test_the_checker_refuses_illegal_motion(path, headings, keep_gap, fault):
    motion = {"headings": np.zeros(2, int), "keep_gap": keep_gap}
    stream = Stream(
        np.ones((2, 3), bool), np.array([0, 1]), Tasks.of_cells(np.array([5])), 1, **motion
    )
    with pytest.raises(zoo.ZooError, match=fault):
        described(stream, [path, [1, 2]], [[0], [1]], np.array([headings, [0, 0]]))


@pytest.mark.slow
@pytest.mark.parametrize(("dwell", "steps"), [(0, [4, 8, 10, 11]), (2, [6, 12, 16, 19])])
def test_errands_are_done_in_order_and_take_their_time(dwell, steps):
    tasks = [[[4, 0], [0, 0]], [[2, 0], [1, 0]]]
    stream = {"grid": ["....."], "starts": [[0, 0]], "tasks": tasks}
    answer = zoo.load("pathfinding").solve(stream, dwell=dwell, max_steps=steps[-1])
    assert ([event[0] for event in answer["events"]], answer["tasks_finished"]) == (steps, 2)


@pytest.mark.slow
def test_open_tasks_go_to_the_nearer_robot_and_none_is_left_for_ever():
    near, far = [[[x, 0], [x, 1]] for x in (19, 0)], [[0, 0], [19, 1]]
    stream = {
        "grid": ["." * 20] * 2,
        "starts": [[0, 1], [19, 1]],
        "tasks": [*near, far, *near * 900],
    }
    answer = zoo.load("pathfinding").solve(stream, open_tasks=2, max_steps=900)
    assert [event[0] for event in answer["events"][:4]] == [1, 1, 2, 2]
    assert [event[0] for event in answer["events"] if event[2:] == [2, 2]] == [
        answer["longest_open"]
    ]


@pytest.mark.slow
def test_the_leagues_output_replays_to_the_same_tasks(tmp_path):
    output = tmp_path / "run.league.json"
    flags = f"--input={DATA / 'orders.json'}", "--max_steps=60", f"--output={output}"
    main(["solve", "--model=pathfinding", *flags])
    run = json.loads(output.read_text())
    errands, ends = {task: cells for task, _, cells in run["tasks"]}, 0
    for step, robot, task, done in run["events"]:
        row, column, facing = run["start"][robot]
        heading = "ESWN".index(facing)
        for action in run["actualPaths"][robot].split(",")[:step]:
            heading = (heading + {"R": 1, "C": 3}.get(action, 0)) % 4
            row += (action == "F") * (0, 1, 0, -1)[heading]
            column += (action == "F") * (1, 0, -1, 0)[heading]
        assert [row, column] == errands[task][2 * done - 2 : 2 * done]
        assert f":{task}," in run["actualSchedule"][robot] + ","
        ends += 2 * done == len(errands[task])
    assert ends == run["numTaskFinished"] > 20


@pytest.mark.slow
def test_the_traffic_map_and_the_film(tmp_path, figures):
    flags = {"method": "guided", "max_steps": 5}
    answer = zoo.load("pathfinding").solve(DATA / "shift.json", plot=tmp_path / "a.png", **flags)
    driving, waiting = (axes.images[0].get_array() for axes in figures[0].axes[:2])
    assert driving.sum() + waiting.sum() == pytest.approx(len(answer["paths"]))
    zoo.load("pathfinding").solve(DATA / "orders.json", plot=tmp_path / "a.gif", **flags)
    assert Image.open(tmp_path / "a.gif").n_frames == 16
