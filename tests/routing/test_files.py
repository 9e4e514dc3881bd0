import csv
import json

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import zoo
from zoo.problems.routing.instances.missions import MAX_TASKS
from zoo.problems.routing.instances.options import Options
from zoo.problems.routing.readers import files
from zoo.problems.routing.solution import answers, bounds

from helpers import ROOT, damaged

DATA = ROOT / "testdata" / "routing"
SQUARE = "1 0 0\n2 0 3\n3 4 3\n4 4 0\n"
LOWER_CALLED_UPPER = (
    "DIMENSION: 4\nEDGE_WEIGHT_TYPE: EXPLICIT\nEDGE_WEIGHT_FORMAT: UPPER_ROW\n"
    "EDGE_WEIGHT_SECTION\n1\n2 3\n4 5 6\n"
)


def tsplib(kind="EUC_2D", nodes=SQUARE, extra=""):
    size = nodes.count("\n")
    return f"DIMENSION : {size}\nEDGE_WEIGHT_TYPE : {kind}\nNODE_COORD_SECTION\n{nodes}{extra}EOF\n"


@pytest.fixture
def solve(tmp_path):
    def run(content, name="case.csv", **flags):
        path = tmp_path / name
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        answer = zoo.load("routing").solve(path, **{"method": "insertion", "vehicles": 1, **flags})
        return {key: value for key, value in answer.items() if key not in ("input", "stops")}

    return run


def test_every_tsplib_form_gives_the_published_tour_length(public_data):
    with (public_data / "routing" / "tsplib_checks.csv").open() as file:
        checks = list(csv.DictReader(file))
    assert len(checks) == 15
    for check in checks:
        path = public_data / "routing" / "tsplib" / f"{check['instance']}.tsp"
        mission = files.read_mission(path, Options(1, rounded=True))
        length = answers.rank(mission, [range(int(check["nodes"]) - 1)])[1]
        assert length == int(check["file_order_tour"]), check["instance"]
        assert bounds.Bounds(mission).cost(unserved=0) <= int(check["optimal_tour"])


def test_rules_and_bounds_match_the_public_figures(public_data):
    model, folder = zoo.load("routing"), public_data / "routing"
    for table, pattern in (("mtsplib", "tsplib/{}.tsp"), ("set1", "set1/{}.txt")):
        with (folder / f"{table}_best.csv").open() as file:
            for row in csv.DictReader(file):
                path, vehicles = folder / pattern.format(row["instance"]), int(row["m"])
                for rule in ("nearest", "insertion") if table == "mtsplib" else ("nearest",):
                    answer = model.solve(path, method=rule, vehicles=vehicles)
                    assert answer["longest"] == pytest.approx(
                        float(row.get(rule, answer["longest"])), abs=0.01
                    )
                assert float(row["lower_bound"]) - 0.01 <= answer["lower_bound"]
                assert answer["lower_bound"] <= float(row["best_known"]) + 0.01


def test_the_return_leg_counts_unless_routes_are_open(solve):
    assert solve(tsplib(), "a.tsp")["longest"] == 14
    assert solve("x,y\n0,0\n3,4\n", open_routes=True)["longest"] == 5


def test_distances_are_unrounded_unless_asked_and_halves_go_up(solve):
    content = tsplib(nodes="1 0 0\n2 2.5 0\n")
    plain, rounded = solve(content, "a.tsp"), solve(content, "a.tsp", rounded=True)
    assert (plain["longest"], plain["metric"]) == (5, "euclidean")
    assert (rounded["longest"], rounded["metric"]) == (6, "EUC_2D")


def test_a_matrix_is_never_scored_on_its_display_coordinates(solve):
    content = (
        "DIMENSION: 3\nEDGE_WEIGHT_TYPE: EXPLICIT\nEDGE_WEIGHT_FORMAT: UPPER_ROW\n"
        "EDGE_WEIGHT_SECTION\n10 20\n25\nDISPLAY_DATA_SECTION\n1 0 0\n2 1 0\n3 0 1\n"
    )
    answer = solve(content, "a.tsp")
    assert (answer["longest"], answer["metric"]) == (55, "matrix")


def test_the_depot_section_and_the_flag_choose_the_depot(solve):
    named = solve(tsplib(extra="DEPOT_SECTION\n3\n-1\n"), "a.tsp")
    assert sorted(named["routes"][0]) == [1, 2, 4]
    assert solve(tsplib(), "a.tsp", depot="3") == named


@pytest.mark.parametrize("header", ["square EUC_2D 4 9\r\n\r\n", "square\tEUC_2D 9\n"])
def test_the_short_text_form(solve, header):
    assert solve(header + SQUARE, "a.txt") == solve(tsplib(), "a.tsp")


def test_latitude_and_longitude_give_kilometres(solve):
    answer = solve("Name,Lat,Lng\nLondon,51.5074,-0.1278\nParis,48.8566,2.3522\n")
    assert (answer["routes"], answer["metric"]) == ([["Paris"]], "great_circle_km")
    assert answer["longest"] == pytest.approx(2 * 343.56, abs=0.1)


@pytest.mark.parametrize(
    "content",
    [
        "\ufeffID;X;Y\r\n007;0;0\r\n008;0,5;3\r\n\r\n009;4;3\r\n",
        "Stops of Monday\n\ny (km)\tx (km)\tid\n0\t0\t007\n3\t0.5\t008\n3\t4\t009\n",
        "# Monday, early\n# id x y\n007 0 0\n008  0.5  3\n# 010 7 7\n009 4 3\n",
        "id x y\n007 0 0\n008 0,5 3\n009 4 3\n",
    ],
)
def test_tables_as_people_save_them(solve, content):
    clean = solve("id,x,y\n007,0,0\n008,0.5,3\n009,4,3\n")
    assert solve(content) == clean
    assert sorted(clean["routes"][0]) == ["008", "009"]


@pytest.mark.parametrize(
    "content",
    [
        ",a,b,c\na,0,1,9\nb,9,0,2\nc,3,9,0\n",
        "a,b,c\n0,1,9\n9,0,2\n3,9,0\n",
        ",a,b,c\n0,X,1,9\n1,9,X,2\n2,3,9,X\n",
        "from;c;a;b\na;9;;1\nb;2;9;\nc;-;3;9\n",
        "a,0,1,9\nb,9,0,2\nc,3,9,0\n",
        "a;0;1,0;9\nb;9;0,0;2,0\nc;3;9;0\n",
        ",0,1,2\na,0,1,9\nb,9,0,2\nc,3,9,0\n",
        ",,a,b,c\n,a,0,1,9\n,b,9,0,2\n,c,3,9,0\n",
        '"a" "b" "c"\n"a" 0 1 9\n"b" 9 0 2\n"c" 3 9 0\n',
        "   a  b  c\na  0  1  9\nb  9  0  2\nc  3  9  0",
    ],
)
def test_a_matrix_keeps_its_direction(solve, content):
    answer = solve(content)
    assert (answer["routes"], answer["longest"]) == ([["b", "c"]], 6)


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.csv", "0,5,5\n5,0,2\n5,2,0\n"),
        ("a.csv", "9999,5,5\n5,9999,2\n5,2,9999\n"),
        ("a.txt", "0.0e+00 5 5\n5 0.0e+00 2\n5 2 0.0e+00\n"),
        ("a.txt", "0\n5 0\n5 2 0\n"),
        ("a.txt", "3\n0 5 5\n0 2\n0\n"),
        ("a.csv", "0 5 5\n5 0 2\n5 2 0\n"),
        ("a.csv", "0\n5,0\n5,2,0\n"),
        ("a.csv", "0,,\n5,0,\n5,2,0\n"),
        ("a.csv", "0;5;5\n0;2\n0\n"),
    ],
)
def test_a_matrix_without_names(solve, name, content):
    answer = solve(content, name)
    assert (sorted(answer["routes"][0]), answer["longest"]) == ([1, 2], 12)


def test_a_small_table_of_points_is_no_matrix(solve):
    assert solve("id,x,y\n0,0,0\n1,0,3\n2,4,0\n")["longest"] == 12


@pytest.mark.parametrize(
    ("header", "flags"),
    [
        ("X,decimalLatitude,decimalLongitude", {}),
        ("n,Y (lat),X (lon)", {}),
        ("n,lat,lon", {"x": "lat", "y": "lon"}),
        ("n,north,east", {"x": "east", "y": "north", "degrees": True}),
    ],
)
def test_degrees_are_never_taken_for_a_plane(solve, header, flags):
    answer = solve(f"{header}\n1,60,179.5\n2,60,-179.5\n", **flags)
    assert answer["longest"] == pytest.approx(111.2, abs=0.1)


@pytest.mark.parametrize(("ids", "name"), [(["depot", "mill"], None), ([7, 9], "id")])
def test_a_data_frames_index_names_the_places(ids, name):
    import pandas as pd

    frame = pd.DataFrame({"x": [0, 3], "y": [0, 4]}, pd.Index(ids, name=name))
    assert list(files.parse_mission(frame, Options(1)).places.ids) == ids


@pytest.mark.parametrize(
    "content",
    [
        ",a,b,c\na,0,,\nb,1,0,\nc,2,4,0\n",
        ",a,b,c\na,0\nb,1,0\nc,2,4,0\n",
        ",a,b,c\na,1,2\nb,4\nc\n",
        "a,0,1,2\nb,0,4\nc,0\n",
    ],
)
def test_half_a_matrix_is_mirrored(tmp_path, content):
    (tmp_path / "a.csv").write_text(content)
    places = files.read_mission(tmp_path / "a.csv", Options(1)).places
    assert places.ids == ["a", "b", "c"]
    assert places.distances(np.arange(3)).tolist() == [[0, 1, 2], [1, 0, 4], [2, 4, 0]]


def test_degrees_cannot_override_a_files_metric(solve):
    with pytest.raises(zoo.UserError, match="--degrees cannot apply"):
        solve(tsplib(), "a.tsp", degrees=True)


def test_json_with_own_starts_ends_and_speeds(solve):
    mission = {
        "tasks": [[3, 4]],
        "vehicles": [
            {"start": [0, 0], "speed": 2, "end": None},
            {"start": [50, 0], "end": [50, 7]},
        ],
    }
    answer = solve(json.dumps(mission), "a.json", vehicles=None)
    # The unused vehicle still has to reach its end.
    assert (answer["routes"], answer["times"], answer["optimal"]) == ([[0], []], [2.5, 7], True)


def test_json_with_a_matrix(solve):
    mission = {"matrix": [[0, 1, 9], [9, 0, 2], [3, 9, 0]], "tasks": [2, 1]}
    answer = solve(json.dumps(mission | {"vehicles": [{"start": 0, "end": 0}]}), "a.json")
    assert (answer["routes"], answer["longest"]) == ([[1, 2]], 6)


@pytest.mark.parametrize(
    ("name", "content", "flags", "message"),
    [
        ("a.tsp", tsplib(), {"vehicles": None}, "--vehicles=3"),
        ("a.tsp", tsplib(), {"vehicles": 0}, "from 1 to 200"),
        ("a.tsp", tsplib(), {"speeds": "0"}, "speed of vehicle 0 must be above 0"),
        ("a.tsp", tsplib(), {"vehicles": 3, "speeds": "1,2"}, "lists 2 speeds"),
        ("a.tsp", tsplib(), {"depot": "9"}, "no place's id"),
        ("a.tsp", tsplib("XRAY1"), {}, "XRAY1, which is not supported"),
        ("a.tsp", tsplib("EUC_3D"), {}, "x, y and z"),
        ("a.tsp", tsplib(nodes="1 0 0\n2 nan 1\n"), {}, "line 5"),
        ("a.tsp", tsplib(nodes="1 0 0\n1 2 1\n"), {}, "node 1 stands twice"),
        ("a.tsp", tsplib().replace("4 4 0\n", ""), {}, "announces 4 nodes, but 3"),
        ("a.tsp", tsplib().replace(": 4", ": 90000"), {}, f"limit of {MAX_TASKS:,}"),
        ("a.tsp", "EDGE_WEIGHT_TYPE: GEO\n" + tsplib(), {}, "twice, as GEO and as EUC_2D"),
        ("a.tsp", LOWER_CALLED_UPPER, {}, "Swap UPPER and LOWER"),
        ("a.txt", "id x y\nNew York 0 0\nRome 1 1\n", {}, "line 2 has 4 cells"),
        ("a.csv", "x;y\n0;0\n1.250;2.500\n", {}, "--decimal"),
        ("a.csv", "0\n1.250;0\n1.500;2.500;0\n", {}, "--decimal"),
        ("a.csv", "name,lat_lon\na,1\nb,2\n", {}, "cannot be both x and y"),
        ("a.csv", ",a,b,c\na,0,1,9\nb,8,0,2\n", {}, "differ in 'c'"),
        ("a.csv", "8,0,2,4\n3,7,0,5\n6,1,9,0\n", {}, "expected a header row"),
        ("a.csv", "x,y\n0,0\n1,\n", {}, "data row 2, column 'y'"),
        ("a.csv", "lat,lon\n0,0\n120,30\n", {}, "swapped"),
        ("a.csv", "east,north\n0,0\n1,1\n2,2\n", {}, "pass --x and --y"),
        ("a.csv", "0,0\n1,1\n2,2\n3,3\n", {}, "expected a header row"),
        ("a.csv", "0,1,2\n1,0,1\n2,1,0\n", {}, "could hold names or distances"),
        ("a.csv", ",12,30\n12,,18\n30,18,\n", {}, "could hold names or distances"),
        ("a.csv", "id,x,y\na,0,0\na,1,1\n", {"id": "id"}, "stands twice"),
        ("a.csv", "id,x,y\na,0,0\na,1,1\n", {"depot": "a"}, "names several places"),
        ("a.csv", ",a,b,c\na,0,1,\nb,1,0,3\nc,2,2,0\n", {}, "from 'a' to 'c' is missing"),
        (
            "a.json",
            '{"tasks": [[0, NaN]], "vehicles": [{"start": [0, 0]}]}',
            {},
            "tasks[0][1] must be a number",
        ),
        ("a.json", '{"tasks": [], "vehicles": [{"start": [0, 0], "sped": 1}]}', {}, "'speed'?"),
        ("a.json", '{"tasks": [], "vehicles": [{"start": [0, 0], "speed": -1}]}', {}, "not -1"),
        ("a.json", '{"tasks": [], "vehicles": []}', {}, "1 to 200 vehicles"),
    ],
)
def test_bad_input_names_its_cause(solve, name, content, flags, message):
    with pytest.raises(zoo.UserError) as error:
        solve(content, name, **flags)
    assert message in str(error.value)


@pytest.mark.parametrize(
    ("name", "head", "row"),
    [
        ("a.tsp", "EDGE_WEIGHT_TYPE: ATT\nNODE_COORD_SECTION\n", "{} 0 0\n"),
        ("a.txt", "big EUC_2D 3\n", "{} 0 0\n"),
        ("a.txt", "id x y\n", "{} 0 0\n"),
        ("a.csv", "id,x,y\n", "{},0,0\n"),
        ("a.txt", "", "{} "),
        ("a.json", '{"vehicles": [], "tasks": [0', ",{}"),
    ],
)
def test_too_many_tasks(solve, name, head, row):
    rows = "".join(map(row.format, range(MAX_TASKS + 3)))
    with pytest.raises(zoo.UserError, match="over the limit of 5,00"):
        solve(head + rows + "]}" * (name == "a.json"), name)


@pytest.fixture(scope="module")
def samples(tmp_path_factory):
    """A file of every form."""
    folder = tmp_path_factory.mktemp("samples")
    texts = {
        "explicit.tsp": LOWER_CALLED_UPPER.replace("UPPER", "LOWER") + "DEPOT_SECTION\n2\n-1\n",
        "short.txt": "square EUC_2D 4 9\n" + SQUARE,
        "spaced.txt": "# id x y\n" + SQUARE,
        "triangle.csv": "a,0,1,2,3\nb,0,4,5\nc,0,6\nd,0\n",
        "matrix.json": '{"matrix": [[0, 1], [2, 0]], "tasks": [1], "vehicles": [{"start": 0}]}',
    }
    for name in ("field.tsp", "fleet.json", "minutes.csv", "turbines.csv"):
        texts[name] = (DATA / name).read_text()
    for name, content in texts.items():
        (folder / name).write_text(content)
    return [folder / name for name in texts]


@settings(max_examples=300)
@given(st.data())
def test_a_damaged_file_is_read_or_refused_with_a_message(samples, data):
    sample = data.draw(st.sampled_from(samples))
    path = sample.with_stem("damaged")
    path.write_bytes(data.draw(damaged(sample)))
    try:
        mission = files.read_mission(path, Options(None if path.suffix == ".json" else 2))
    except zoo.UserError as error:
        assert str(error).endswith((".", "?"))  # noqa: PT017
        return
    assert np.isfinite(mission.legs).all()
    assert mission.legs.min() >= 0
    assert len(set(mission.places.ids)) == len(mission.places.ids)


def test_names_of_groups_may_stand_above_the_header(solve):
    table = "name,lat,lon\nport,54,7\nT1,55,8\n"
    assert solve("Site,North,East\n" + table) == solve(table)
