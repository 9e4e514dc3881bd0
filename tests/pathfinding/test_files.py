import json

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import zoo
from zoo.cli.main import main
from zoo.problems.pathfinding.instances import Options
from zoo.problems.pathfinding.readers import files

from helpers import ROOT, damaged

DATA = ROOT / "testdata" / "pathfinding"
MAP = "type octile\nheight 2\nwidth 5\nmap\n.G.S.\n@T.OW\n"


def scen(*robots, name="hall.map", size=(5, 2)):
    rows = ("\t".join(map(str, [0, name, *size, *robot, 1.41])) for robot in robots)
    return "version 1\n" + "\n".join(rows) + "\n"


PASSING = scen((0, 0, 4, 0), (4, 0, 0, 0))


@pytest.fixture
def read(tmp_path):
    def run(content=PASSING, grid=MAP, **flags):
        (tmp_path / "hall.map").write_bytes(grid.encode())
        (tmp_path / "a.scen").write_bytes(content.encode())
        return files.read_scenario(tmp_path / "a.scen", Options(**flags))

    return run


def test_x_is_the_column_and_the_letters_of_moving_ai_are_read(read):
    scenario = read(scen((2, 1, 4, 0)))
    assert scenario.free.astype(int).tolist() == [[1] * 5, [0, 0, 1, 0, 0]]
    assert (scenario.starts.tolist(), scenario.goals.tolist()) == ([7], [4])
    assert scenario.shortest.tolist() == [3]


def test_files_as_people_save_them(read):
    spaced = PASSING.replace("\t", "  ").replace("hall.map", r"C:\my maps\hall.map")
    messy = read(
        "\ufeff" + spaced.replace("version 1", "Version 1.0").replace("\n", "\r\n") + "\r\n\r\n",
        "\ufeff" + MAP.upper().replace("\n", " \r\n") + "\r\n",
    )
    for name in ("free", "starts", "goals"):
        np.testing.assert_array_equal(getattr(messy, name), getattr(read(), name))


def test_the_public_lower_bounds(public_data):
    path = public_data / "pathfinding" / "scen" / "random-32-32-10-random-1.scen"
    bounds = [files.read_scenario(path, Options(agents=n)).shortest.sum() for n in (50, 100, 200)]
    assert bounds == [1113, 2324, 4388]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"content": scen((0, 0, 0, 4))}, "line 2: the goal (0, 4) is outside the map"),
        ({"content": scen((0, 0, 0, 4))}, "With x and y swapped, all would fit"),
        ({"content": scen((0, 0, 4, 0), (1, 1, 3, 0))}, "line 3: the start (1, 1) is blocked"),
        ({"content": scen((0, 0, 4, 0), (1, 0, 4, 0))}, "line 2 and line 3 share the goal (4, 0)"),
        ({"content": scen((0, 0, 4, 0), (0, 0, 3, 0))}, "share the start (0, 0)"),
        ({"grid": MAP.replace(".G.S.", ".G.@.")}, "line 2: walls cut the goal (4, 0) off"),
        ({"agents": 3}, "lists only 2 robots"),
        ({"agents": 0}, "agents must be a whole number from 1"),
        ({"content": scen((0, 0, 1, 0), size=(2, 5))}, "is 5 wide and 2 high"),
        ({"content": scen((0, 0, 1, 0), name="other.map")}, "Name it with --map"),
        ({"content": scen((0, 0, 1, 0), name="é" * 150)}, "Name it with --map"),
        ({"content": scen(*[(0, 0, 1, 0)] * 10_001)}, "10,001 robots are over the limit"),
        ({"content": MAP}, "this is a map"),
        ({"content": "version 1\n0 hall.map 5 2 0 0\n"}, "line 2: expected a bucket"),
        ({"content": "version 1\n"}, "lists no robot"),
        ({"grid": MAP.replace("@T.OW", "@T.O")}, "line 6 has 4 cells"),
        ({"grid": MAP.replace("G", "?")}, "line 5, column 2: '?'"),
        ({"grid": MAP.replace("height 2", "height 3")}, "says 3 rows of 5, but there are 2"),
        ({"grid": MAP.replace("height 2", "height 3000000")}, "over the limit"),
    ],
)
def test_bad_input_names_its_cause(read, arguments, message):
    with pytest.raises(zoo.UserError) as error:
        read(**arguments)
    assert message in str(error.value)


@pytest.mark.slow
def test_one_call_from_arrays_to_paths():
    arrays = {
        "grid": np.array([[0, 0, 0], [1, 1, 0]]),
        "starts": np.array([[0, 0]]),
        "goals": np.array([[2, 1]]),
    }
    answer = zoo.load("pathfinding").solve(arrays, method="lacam")
    assert answer["paths"] == [[[0, 0], [1, 0], [2, 0], [2, 1]]]
    for change, message in [
        ({"grid": [[0, 0, 0], [1]]}, "equally long rows"),
        ({"starts": [[0.5, 0]]}, "two whole numbers"),
        ({"goals": [[2, 1], [2, 0]]}, "1 starts but 2 goals"),
    ]:
        with pytest.raises(zoo.UserError, match=message):
            zoo.load("pathfinding").solve(arrays | change, method="lacam")


@pytest.mark.parametrize(
    "grid",
    [["..@"], [["..@"]], [list("001")], [["0.0", "0.0", "1.0"]], np.array([[False, False, True]])],
)
def test_every_form_of_grid(grid):
    content = {"grid": grid, "starts": [[0, 0]], "goals": [[1, 0]]}
    assert files.parse_scenario(content, Options()).free.tolist() == [[True, True, False]]


def test_the_visualizers_text_a_picture_and_a_film(tmp_path, refuses):
    from PIL import Image

    command = ["solve", "--model=pathfinding", f"--input={DATA / 'passing.json'}", "--method=lns"]
    command += ["--iterations=2"]
    assert main([*command, f"--output={tmp_path}/plan.txt", f"--plot={tmp_path}/plan.gif"]) == 0
    assert main([*command, f"--output={tmp_path}/plan.json", f"--plot={tmp_path}/plan.png"]) == 0
    lines, answer = (
        (tmp_path / "plan.txt").read_text().splitlines(),
        json.loads((tmp_path / "plan.json").read_text()),
    )
    assert (lines[0], lines[-1]) == ("0:(0,0),(4,0),", f"{answer['makespan']}:(4,0),(0,0),")
    assert Image.open(tmp_path / "plan.gif").n_frames > answer["makespan"]
    assert "one plan" in refuses(*command, command[2], f"--output={tmp_path}/two.txt")


@settings(max_examples=200)
@given(st.sampled_from(["store.map", "store.scen", "passing.json"]), st.data())
def test_a_damaged_file_is_read_or_refused_with_a_message(tmp_path_factory, name, data):
    path = tmp_path_factory.mktemp("damaged") / name
    path.write_bytes(data.draw(damaged(DATA / name)))
    source, grid = (
        (DATA / "store.scen", path) if name == "store.map" else (path, DATA / "store.map")
    )
    try:
        scenario = files.read_scenario(source, Options(map=str(grid)))
    except zoo.UserError as error:
        assert str(error).endswith((".", "?"))  # noqa: PT017
        return
    assert scenario.free.ravel()[[*scenario.starts, *scenario.goals]].all()
    assert len(set(scenario.goals)) == len(scenario.starts)


def test_the_stations_of_robot_runners_maps_are_free(read):
    assert read(grid=MAP.replace(".G.S.", ".EeS.")).shortest.tolist() == [4, 4]
    scenario = {"grid": [".E..", "@@S@"], "starts": [[0, 0]], "goals": [[3, 0]]}
    assert zoo.load("pathfinding").solve(scenario, method="lns")["sum_of_costs"] == 3


def test_an_unknown_letter_is_refused_by_name(read):
    with pytest.raises(zoo.UserError, match="line 5, column 2: 'X' is neither free"):
        read(grid=MAP.replace("G", "X"))


def test_the_command_warns_of_an_unsolved_instance(tmp_path, capsys):
    corridor = {"grid": ["...."], "starts": [[0, 0], [3, 0]], "goals": [[3, 0], [0, 0]]}
    path = tmp_path / "corridor.json"
    path.write_text(json.dumps(corridor))
    assert main(["solve", "--model=pathfinding", "--method=lns", f"--input={path}"]) == 0
    assert "corridor.json is not solved: no plan exists" in capsys.readouterr().err
