import numpy as np
import pytest
from PIL import Image

import zoo
from zoo.problems.pathfinding import Controller, solution
from zoo.problems.pathfinding.fleet import guidance
from zoo.problems.pathfinding.readers.files import read_map

from helpers import ROOT, run_python

pytestmark = pytest.mark.slow

STORE = ROOT / "testdata" / "pathfinding" / "store.map"
RING = [".......", ".@@@@@.", "......."]


@pytest.fixture(scope="module")
def model():
    return zoo.load("pathfinding")


def drive(controller, positions, goals, steps):
    for _ in range(steps):
        positions = controller.step(positions, goals).positions
    return positions


@pytest.mark.parametrize(("turning", "keep_gap"), [(False, False), (True, False), (True, True)])
def test_a_fleet_goes_on_through_missed_moves_arrivals_departures_and_blocks(
    model, turning, keep_gap
):
    rng, free = np.random.default_rng(0), read_map(STORE)
    cells = [(x, y) for y, x in np.argwhere(free).tolist()]
    controller = Controller(model, STORE, robots=40, turning=turning, keep_gap=keep_gap)
    blocked, reached, headings = set(), 0, {}
    positions = {f"r{n}": cells[k] for n, k in enumerate(rng.choice(len(cells), 40, False))}
    goals = {}
    for time in range(300):
        cell = cells[rng.integers(len(cells))]
        if time % 5 == 0 and cell not in positions.values():
            del positions[next(iter(positions))]
            positions[time] = cell
        elif time % 5 == 1:
            controller.block([cell])
            blocked.add(cell)
        elif len(blocked) > 4:
            controller.unblock([blocked.pop()])
        goals = {robot: goals.get(robot) or cells[rng.integers(len(cells))] for robot in positions}
        headings = {robot: headings.get(robot, 0) for robot in positions}
        step = controller.step(positions, goals, headings if turning else None)
        assert all(step.moves[r] == "wait" for r, at in step.positions.items() if at in blocked)
        late = {robot for robot in positions if rng.random() < 0.05}
        # With gaps, nothing needs to be told of the late robots.
        step = step if keep_gap else controller.hold_back(late)
        moved = {r: positions[r] if r in late else step.positions[r] for r in positions}
        paths = np.array([[positions[robot], moved[robot]] for robot in positions])
        assert solution.find_fault(free, paths[:, 0], paths) is None
        if turning:
            turned = {r: headings[r] if r in late else step.headings[r] for r in positions}
            faced = np.array([[headings[robot], turned[robot]] for robot in positions])
            assert solution.find_illegal_turn(faced[:, 0], paths, faced) is None
            headings = turned
        positions = moved
        reached += sum(positions[robot] == goal for robot, goal in goals.items())
        goals = {r: goal for r, goal in goals.items() if goal != positions[r]}
    assert reached > (200 if turning else 300)


def test_only_the_followers_of_a_late_robot_are_held_back(model):
    controller = Controller(model, ["......", "@@@@@@", "......"], robots=4)
    positions, goals = [(2, 0), (1, 0), (0, 0), (0, 2)], [(5, 0), (4, 0), (3, 0), (5, 2)]
    assert controller.step(positions, goals).moves == ["right"] * 4
    assert controller.hold_back([1]).moves == ["right", "wait", "wait", "right"]
    # The robot that was seen to be late is not followed closely in the next step.
    positions = [(3, 0), (1, 0), (0, 0), (1, 2)]
    assert controller.step(positions, goals).moves == ["right", "right", "wait", "right"]
    with pytest.raises(zoo.UserError, match="late names 'ada', which is no robot"):
        controller.hold_back(["ada"])


@pytest.mark.parametrize("turning", [False, True])
def test_a_held_robot_neither_moves_nor_turns_until_it_is_let_go(model, turning):
    controller = Controller(model, [".....", "@@.@@"], robots=2, turning=turning)
    positions, goals = {"picker": (2, 0), "b": (1, 0)}, {"picker": (2, 1), "b": (4, 0)}
    headings = {"picker": 0, "b": 0} if turning else None
    for time in range(110):
        step = controller.step(positions, goals, headings, ["picker"] if time < 80 else [])
        assert time >= 80 or step.moves["picker"] == "wait"
        positions, headings = step.positions, step.headings
    assert positions == goals


def test_others_go_round_a_robot_that_is_held_for_long_and_it_goes_on_afterwards(model):
    controller, positions, goals = (
        Controller(model, RING, robots=2),
        [(1, 0), (3, 0)],
        [(5, 0), (0, 2)],
    )
    for time in range(70):
        step = controller.step(positions, goals, held=[1] if time < 40 else [])
        positions = step.positions
        assert (time != 39 or positions == [(5, 0), (3, 0)], step.faults) == (True, {})
    assert positions == goals


@pytest.mark.parametrize("seed", range(3))
def test_robots_that_turn_and_meet_in_an_aisle_soon_get_past(model, seed):
    grid = ["." * 12, "." + "@" * 10 + ".", "." * 12]
    controller = Controller(model, grid, robots=2, seed=seed, turning=True)
    positions, headings, goals, seen = [(5, 0), (6, 0)], ["east", "west"], [(8, 0), (3, 0)], set()
    for _ in range(16):
        step = controller.step(positions, goals, headings)
        positions, headings = step.positions, step.headings
        seen.update(enumerate(positions))
    assert seen >= set(enumerate(goals))


def test_a_wrong_heading_stops_only_its_robot(model):
    controller = Controller(model, ["....", "@@@@", "...."], robots=3, turning=True)
    step = controller.step([(0, 0), (1, 0), (0, 2)], [(3, 0), (3, 0), (3, 2)], [0, "up", "S"])
    assert (step.positions[:2], step.headings[1:]) == ([(0, 0), (1, 0)], ["up", 0])
    assert (step.moves[1:], list(step.faults)) == (["wait", "counterclockwise"], [1])
    assert step.faults[1].startswith("its heading must be east, south, west or north")
    with pytest.raises(zoo.UserError, match="takes headings if"):
        controller.step([(0, 0)], [(1, 0)])


def test_a_film_shows_robots_that_come_and_go(model, tmp_path):
    controller = Controller(model, RING, robots=2, turning=True)
    controller.step({"a": (0, 0)}, {"a": (4, 0)}, {"a": 0})
    controller.step({}, {}, {})
    controller.step({"a": (1, 0), "b": (0, 2)}, {"a": (4, 0)}, {"a": 0, "b": 1})
    controller.film(tmp_path / "run.gif")
    assert Image.open(tmp_path / "run.gif").n_frames > 5


def test_steering_needs_no_tensorflow():
    script = (
        "import sys, zoo; from zoo.problems.pathfinding import Controller\n"
        "for model in ('guided', zoo.load('pathfinding')):\n"
        "    print(Controller(model, ['...'], robots=1).step([(0, 0)], [(2, 0)]).moves)\n"
        f"zoo.load('pathfinding').solve({str(STORE.with_name('shift.json'))!r}, max_steps=2)\n"
        "print('tensorflow' in sys.modules)"
    )
    assert run_python("-c", script)[0].split() == ["['right']", "['right']", "False"]


def test_a_model_without_a_network_for_fleets_is_steered_by_the_rule(caplog):
    controller = Controller(zoo.load(ROOT / "testdata/runs/pathfinding"), RING, robots=1)
    assert drive(controller, [(2, 0)], [(4, 0)], 2) == [(4, 0)]
    assert "so the controller runs 'guided'" in caplog.text


def test_a_robot_goes_round_a_blocked_cell_and_back_once_it_is_open(model):
    controller = Controller(model, RING, robots=1)
    assert drive(controller, [(2, 0)], [(4, 0)], 2) == [(4, 0)]
    controller.block([(3, 0), (3, 1)])
    assert drive(controller, [(2, 0)], [(4, 0)], 14) == [(4, 0)]
    controller.unblock([(3, 0), (3, 1)])
    assert drive(controller, [(2, 0)], [(4, 0)], 2) == [(4, 0)]


def test_an_idle_robot_waits_until_it_is_in_the_way(model):
    controller = Controller(model, ["....", "@.@@"], robots=2)
    assert drive(controller, {"idle": (1, 0)}, {}, 20) == {"idle": (1, 0)}
    assert drive(controller, {"idle": (1, 0), "busy": (3, 0)}, {"busy": (0, 0)}, 40)["busy"] == (
        0,
        0,
    )


@pytest.mark.parametrize("own_goal", [None, (2, 4)])
def test_a_resting_robot_comes_out_of_a_dead_end_for_another(model, own_goal):
    controller = Controller(model, ["......", "......", *["@@.@@@"] * 3], robots=2)
    positions, seen = {"visitor": (0, 0), "resting": (2, 4)}, set()
    for _ in range(120):
        positions = controller.step(positions, {"visitor": (2, 4), "resting": own_goal}).positions
        seen.add(positions["visitor"])
    assert (2, 4) in seen


@pytest.mark.parametrize("report", [(5.4, 0), (4.999, 0), None, (np.nan, 0), (50, 0)])
def test_nobody_drives_into_a_robot_whose_position_is_unusable(model, report):
    controller, here = Controller(model, ["........"], robots=2), (3, 0)
    controller.step({"a": here, "b": (5, 0)}, {})
    for _ in range(30):
        step = controller.step({"a": here, "b": report}, {"a": (7, 0)})
        here = step.positions["a"]
        assert (here[0] < 5, step.moves["b"], list(step.faults)) == (True, "wait", ["b"])


def test_one_robots_fault_stops_no_other(model):
    controller = Controller(model, [".........", "@@@@@@@@@", "........."], robots=5)
    controller.block([(8, 2), (6, 2)])
    cases = {
        "fine": ((0, 0), (1, 0), None),
        "wall": ((3, 0), (3, 1), "its goal (3, 1) is a wall"),
        "far": ((4, 0), (40, 0), "its goal (40, 0) is outside the map"),
        "text": ((5, 0), "dock", "its goal is not two whole numbers, x and y"),
        "apart": ((6, 0), (0, 2), "its goal is cut off"),
        "closed": ((7, 2), (8, 2), "its goal is blocked"),
        "on top": ((6, 2), (0, 2), "it stands on a blocked cell"),
        "lost": ((np.nan, 0), (0, 0), "its position is not two whole numbers, x and y"),
        "twin": ((1, 2), (0, 2), "another robot has the same position"),
        "other twin": ((1, 2), None, "another robot has the same position"),
        "behind": ((2, 2), (0, 2), None),
    }
    positions, goals, faults = ({k: case[n] for k, case in cases.items()} for n in range(3))
    step = controller.step(positions, goals | {"gone": (0, 0)})
    expected = {robot: fault for robot, fault in faults.items() if fault}
    assert step.faults == expected | {"gone": "it has a goal, but no position"}
    assert {step.moves[robot] for robot in expected} == {"wait"}
    assert (step.moves["fine"], step.positions["behind"] != (1, 2)) == ("right", True)


def test_a_robot_that_stops_reporting_its_position_is_not_run_over(model):
    controller, goals = Controller(model, ["...."], robots=2), {"ada": (3, 0), "bob": (3, 0)}
    controller.step({"ada": (0, 0), "bob": (2, 0)}, goals)
    for _ in range(2):
        assert controller.step({"ada": (1, 0)}, goals).positions["ada"] != (2, 0)
    assert controller.step({"ada": (1, 0)}, {"ada": (3, 0)}).positions["ada"] == (2, 0)


def test_a_changed_goal_costs_one_table(model, monkeypatch):
    controller, floods = Controller(model, STORE, robots=20), []
    positions, goals = [(x, 0) for x in range(20)], [(x, 13) for x in range(20)]
    controller.step(positions, goals)
    monkeypatch.setattr(
        guidance, "flood", lambda *x, flood=guidance.flood: floods.append(flood(*x))
    )
    controller.step(positions, [(25, 13), goals[5], *goals[2:]])
    assert len(floods) == 1


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"model": "pathfinding"}, "needs a model for path finding"),
        ({"turning": "no"}, "must be True or False"),
        ({"grid": "nowhere.map"}, "nowhere.map: cannot be read"),
        ({"robots": 0}, "robots must be a whole number from 1 to 10,000"),
        ({"tasks": (1, 0)}, r"tasks must be a list of \(x, y\)"),
        ({"tasks": [(0, 0), (1, 1)]}, r"tasks\[1\] \(1, 1\) is a wall"),
    ],
)
def test_bad_arguments_are_named(model, change, message):
    with pytest.raises(zoo.UserError, match=message):
        Controller(**{"model": model, "grid": RING, "robots": 2} | change)
