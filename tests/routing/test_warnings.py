"""Inputs that state more than the routes honour, or that could be read two ways."""

import json

import numpy as np
import pandas as pd
import pytest

import zoo
from zoo.errors import warn_once

NODES = "NODE_COORD_SECTION\n1 0 0\n2 0 3\n3 4 3\n"
HEAD = "NAME : a\nCOMMENT : trucks: 5\nDIMENSION : 3\nEDGE_WEIGHT_TYPE : EUC_2D\n"
TOWNS = [(10.21, 63.11), (10.93, 63.42), (10.48, 63.27)]


@pytest.fixture
def solve(tmp_path):
    warn_once.cache_clear()

    def run(content, name="case.csv", **flags):
        if isinstance(content, str):
            (tmp_path / name).write_text(content, encoding="utf-8")
            content = tmp_path / name
        return zoo.load("routing").solve(content, **{"method": "farthest", "vehicles": 1, **flags})

    return run


@pytest.mark.parametrize(
    ("name", "content", "ignored"),
    [
        (
            "a.csv",
            "x,y,Menge,時間,trade\n0,0,,,\n0,3,1,9:00,\n4,3,2,,weld\n",
            ["Menge", "時間", "trade"],
        ),
        ("a.txt", "x y prize\n0 0 9\n0 3 9\n4 3 9\n", ["prize"]),
        ("a.csv", "x,y,\n0,0,0\n0,3,7\n4,3,2\n", ["column 3"]),
        ("a.csv", ",a,b,c\na,0,3,5\nb,3,10,4\nc,5,4,15\n", ["the matrix's diagonal"]),
        (
            "a.vrp",
            f"{HEAD}TYPE : OVRP\nCAPACITY_VOL 9\nRange=20\nDISTANCE UNIT : km\n{NODES}",
            ["TYPE OVRP", "CAPACITY_VOL", "RANGE", "DISTANCE UNIT"],
        ),
        (
            "a.tsp",
            f"{HEAD}{NODES}FIXED_EDGES_SECTION\n1 3\n-1\nVEHICLES : 2\nEOF\n",
            ["FIXED_EDGES_SECTION", "VEHICLES"],
        ),
        ("a.tsp", f"{HEAD}FIXED_EDGES :\n1 3\n-1\n{NODES}", ["FIXED_EDGES"]),
        ("a.tsp", f"{HEAD}{NODES}EDGE_WEIGHT_SECTION\n1 1 1\n", ["EDGE_WEIGHT_SECTION"]),
        ("a.txt", "a EUC_2D 3 2\n1 0 0\n2 0 3\n3 4 3\nPRIZE_SECTION\n2 1\n", ["PRIZE_SECTION"]),
        ("a.txt", "CUST NO. XCOORD. YCOORD. PRIZE\n0 0 0 0\n1 0 3 5\n2 4 3 5\n", ["PRIZE"]),
        (
            "a.csv",
            "x,y,demand,service\n0,0,9,\n0,3,,express\n4,3,,\n",
            ["service", "the depot's demand"],
        ),
    ],
    ids=range(11),
)
def test_whatever_is_not_used_is_named(solve, caplog, name, content, ignored):
    answer = solve(content, name)
    assert (answer["longest"], answer["ignored"]) == (12, ignored)
    assert all(repr(each) in caplog.text for each in ignored)


def test_a_data_frames_other_columns_are_named(solve, caplog):
    frame = pd.DataFrame({"x": [0, 3], "y": [0, 4], "kg": [0, 9]})
    assert solve(frame)["ignored"] == solve(frame.set_index("kg"))["ignored"] == ["kg"]
    assert "'kg'" in caplog.text


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.csv", ",id,name,x,y,notes\n0,1,a,0,0,\n1,2,b,0,3,\n2,3,c,4,3,\n"),
        ("a.csv", ",a,b,c\na,999,3,5\nb,3,999,4\nc,5,4,0\n"),
        ("a.tsp", f"{HEAD}TYPE: TSP (by a remark)\nDISPLAY_DATA_TYPE: NO_DISPLAY\n{NODES}EOF\n"),
    ],
)
def test_an_input_without_constraints_draws_no_warning(solve, caplog, name, content):
    assert "ignored" not in solve(content, name)
    assert not caplog.text


def test_latitude_and_longitude_are_preferred_to_x_and_y(solve, caplog):
    on_earth = solve("lon,lat\n" + "".join(f"{x},{y}\n" for x, y in TOWNS))
    assert solve("X,Y,lon,lat\n" + "".join(f"{x},{y},{x},{y}\n" for x, y in TOWNS)) == on_earth
    assert not caplog.text
    projected = "X,Y,lon,lat\n" + "".join(f"{x * 999},7,{x},{y}\n" for x, y in TOWNS)
    assert solve(projected) == on_earth | {"ignored": ["X", "Y"]}
    assert solve(projected, x="X", y="Y")["metric"] == "euclidean"


def test_x_and_y_serve_where_the_degrees_have_gaps(solve):
    answer = solve("x,y,lon,lat\n0,0,10.5,63.5\n3,4,,\n")
    assert (answer["longest"], answer["ignored"]) == (10, ["lon", "lat"])


def test_points_that_look_like_degrees_draw_a_hint(solve, caplog):
    solve("x,y\n" + "".join(f"{x},{y}\n" for x, y in TOWNS))
    solve(TOWNS)
    solve(json.dumps({"tasks": TOWNS[1:], "vehicles": [{"start": TOWNS[0]}]}), "a.json")
    assert all(hint in caplog.text for hint in ("--degrees", "degrees=True", "great_circle_km"))


@pytest.mark.parametrize("scale", [1, 50, 1000])
def test_points_on_a_plane_draw_no_hint(solve, caplog, scale):
    solve(scale * np.random.default_rng(0).random((20, 2)))
    assert not caplog.text


def test_row_numbers_stand_in_for_repeated_names(solve, caplog):
    table = "name,x,y\nMill,0,0\nFarm,0,3\nYard,4,3\nFarm,4,0\n"
    answer = solve(table)
    assert (sorted(answer["routes"][0]), answer["longest"]) == ([1, 2, 3], 14)
    assert "'Farm' twice" in caplog.text
    assert sorted(solve(table, depot="Yard")["routes"][0]) == [0, 1, 3]


def test_a_place_named_depot_that_is_not_the_start_draws_a_warning(solve, caplog):
    table = "name,x,y\nFarm,0,3\nMain depot,0,0\n"
    solve(table, depot="Farm")
    assert not caplog.text
    solve(table)
    assert "To start at 'Main depot', name it with --depot" in caplog.text


def test_a_place_that_failed_to_be_geocoded_draws_a_warning(solve, caplog):
    solve("lat,lon\n63.1,10.2\n0,0\n63.4,10.9\n")
    assert "data row 2 lies at latitude 0" in caplog.text
