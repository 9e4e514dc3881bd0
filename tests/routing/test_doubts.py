"""Inputs that state more than the routes honour, or that could be read two ways."""

import functools
import re
import shlex

import numpy as np
import pandas as pd
import pytest

import zoo

NODES = "NODE_COORD_SECTION\n1 0 0\n2 0 3\n3 4 3\n"
HEAD = "NAME : a\nCOMMENT : trucks: 5\nDIMENSION : 3\nEDGE_WEIGHT_TYPE : EUC_2D\n"
TOWNS = [(10.21, 63.11), (10.93, 63.42), (10.48, 63.27)]
TOWN_ROWS = "".join(f"{x},{y}\n" for x, y in TOWNS)


@pytest.fixture
def solve(solve):
    return functools.partial(solve, vehicles=1)


@pytest.mark.parametrize(
    ("name", "content", "flags", "ignored"),
    [
        ("a.csv", "x,y,Menge,時間\n0,0,,\n0,3,1,9:00\n", {"capacity": 1}, ["時間", "capacity"]),
        ("a.csv", "x,y,notes\n0,0,\n0,3,Gate 4 before 10:30\n", {}, ["notes"]),
        ("a.csv", 'x,y,ready,"Van, fixed"\n0,0,1,\n0,3,0,B\n', {}, ["ready", "Van fixed"]),
        ("a.csv", "x,y,date\n0,0,\n0,3,2027-01-04\n4,3,2027-01-05\n", {}, ["date"]),
        ("a.txt", "x y prize\n0 0 9\n0 3 9\n4 3 9\n", {}, ["prize"]),
        ("a.csv", ",a,b,c\na,0,3,5\nb,3,10,4\nc,5,4,15\n", {}, ["diagonal"]),
        (
            "a.vrp",
            f"{HEAD}TYPE : OVRP\nCAPACITY_VOL 9\nRange=20\nDISTANCE UNIT : km\n{NODES}",
            {},
            ["TYPE OVRP", "CAPACITY_VOL", "RANGE", "DISTANCE UNIT"],
        ),
        (
            "a.tsp",
            f"{HEAD}{NODES}FIXED_EDGES_SECTION\n1 3\n-1\nVEHICLES : 2\nEOF\n",
            {},
            ["FIXED_EDGES_SECTION", "VEHICLES"],
        ),
        ("a.tsp", f"{HEAD}FIXED_EDGES :\n1 3\n-1\n{NODES}", {}, ["FIXED_EDGES"]),
        ("a.tsp", f"{HEAD}{NODES}EDGE_WEIGHT_SECTION\n1 1 1\n", {}, ["EDGE_WEIGHT_SECTION"]),
        ("a.vrp", f"{HEAD}DISTANCE: 99\nSERVICE_TIME: 1\n{NODES}", {"speeds": 2}, ["DISTANCE"]),
        ("a.txt", "a EUC_2D 2 2\n1 0 0\n2 0 3\nPRIZE_SECTION\n2 1\n", {}, ["PRIZE_SECTION"]),
        ("a.txt", "CUST NO. XCOORD. YCOORD. PRIZE\n0 0 0 0\n1 0 3 5\n", {}, ["PRIZE"]),
        ("a.csv", "x,y,demand\n0,0,9\n0,3,1\n", {"capacity": 9}, ["depot_demand"]),
        ("a.csv", "x,y,ready_time,due_date\n0,0,0,9\n0,3,20,30\n", {}, ["working_day"]),
        ("a.csv", "vehicle_capacity,20\nid,x,y\na,0,0\nb,3,4\nc,0,4\n", {}, ["title"]),
        ("a.txt", "# 3 vans of capacity 20\nx y\n0 0\n3 4\n", {}, ["title"]),
        ("a.csv", f"x,y\n{TOWN_ROWS}", {}, ["degrees"]),
        ("", TOWNS, {}, ["degrees"]),
        ("", {"tasks": TOWNS[1:], "vehicles": [{"start": TOWNS[0]}]}, {}, ["degrees"]),
        ("a.csv", "lat,lon\n63.1,10.2\n0,0\n63.4,10.9\n", {}, ["zero_point"]),
        ("a.csv", "lat,lon\n50,8\n51,8\n", {"rounded": True}, ["rounded"]),
        ("a.csv", "lat,lon,due\n50,8,\n51,8,900\n", {}, ["speed"]),
        ("a.csv", "lat,lon,due\n50,8,\n51,8,900\n", {"speeds": 25}, ["speed"]),
        ("a.csv", "lat,lon,due\n50,8,\n51,8,12:00\n", {"speeds": 25}, ["midnight"]),
        ("", pd.DataFrame({"x": [0, 3], "y": [0, 4], "priority": [0, 9]}), {}, ["priority"]),
        (
            "a.csv",
            "x,y,Zeit,Halt (min),From\n0,0,,,\n0,3,9-12,5,540\n",
            {},
            ["Zeit", "Halt (min)", "From"],
        ),
        (
            "a.csv",
            "x,y,Unloading,Depot,Returns\n0,0,,,\n0,3,20 min,B,2\n",
            {},
            ["Unloading", "Depot", "Returns"],
        ),
        ("a.csv", "x,y,open,close,Service (min)\n0,0,,,\n0,3,9,12,5\n", {}, ["hours"]),
        ("a.csv", "id,x,y\nDepot,0,0\nDepot 2,0,3\n", {}, ["other_depots"]),
    ],
    ids=range(30),
)
def test_a_doubt_is_refused_until_the_messages_flag_waives_it(solve, name, content, flags, ignored):
    with pytest.raises(zoo.UserError, match="--ignore=") as error:
        solve(content, name, **flags)
    (ignore,) = shlex.split(re.search(r"--ignore=(.*)\.$", str(error.value))[1])
    assert solve(content, name, ignore=ignore, **flags)["ignored"] == ignored


@pytest.mark.parametrize(
    ("name", "content", "flags"),
    [
        ("a.csv", ",id,name,x,y,notes\n0,1,a,0,0,\n1,2,b,0,3,ring twice\n", {}),
        ("a.csv", "x,y,service,break_even,weight,order no\n0,0,,2,,\n3,4,slow,3,8,17\n", {}),
        ("a.csv", "x,y,date,ordered\n0,0,,\n3,4,2027-01-04,2027-01-02 14:22\n", {}),
        ("a.csv", "capacity,10\nid,x,y,demand\na,0,0,\nb,3,4,1\n", {"capacity": 10}),
        ("a.csv", ",a,b,c\na,999,3,5\nb,3,999,4\nc,5,4,0\n", {}),
        (
            "a.tsp",
            f"{HEAD}TYPE: TSP (by a remark)\nDISPLAY_DATA_TYPE: NO_DISPLAY\n{NODES}EOF\n",
            {},
        ),
        ("a.vrp", f"{HEAD}TYPE: OVRP\n{NODES}", {"open_routes": True}),
        ("a.csv", "x,y,street,Driver notes,Amount due\n0,0,,,\n3,4,12 Am Markt,depot,9\n", {}),
        ("a.csv", "x,y,open,close\n0,0,,\n3,4,0,50\n", {}),
        *(("", x * np.random.default_rng(0).random((20, 2)), {}) for x in (1, 50, 1000)),
    ],
    ids=range(12),
)
def test_what_is_harmless_passes_in_silence(solve, caplog, name, content, flags):
    assert "ignored" not in solve(content, name, **flags)
    assert not [record for record in caplog.records if record.levelname == "WARNING"]


def test_demands_without_a_capacity_draw_a_warning(solve, caplog):
    assert solve("x,y,demand\n0,0,\n3,4,2\n")["loads"] == [2]
    assert "no vehicle has a capacity" in caplog.text


def test_latitude_and_longitude_are_preferred_to_x_and_y(solve):
    on_earth = solve(f"lon,lat\n{TOWN_ROWS}")["distance"]
    projected = "X,Y,lon,lat\n" + "".join(f"{x * 999},7,{x},{y}\n" for x, y in TOWNS)
    assert solve(projected)["distance"] == solve(TOWNS, degrees=True)["distance"] == on_earth
    assert solve(projected, x="X", y="Y")["metric"] == "euclidean"
    assert solve("x,y,lon,lat\n0,0,10.5,63.5\n3,4,,\n")["distance"] == 10


def test_row_numbers_stand_in_for_repeated_names(solve, caplog):
    table = "name,x,y\nMill,0,0\nFarm,0,3\nYard,4,3\nFarm,4,0\n"
    answer = solve(table)
    assert (sorted(answer["routes"][0]), answer["longest"]) == ([1, 2, 3], 14)
    assert "'Farm' twice" in caplog.text
    assert sorted(solve(table, depot="Yard")["routes"][0]) == [0, 1, 3]


def test_the_place_called_depot_is_the_start_and_a_likely_one_is_asked_about(solve):
    assert solve("id,x,y\nshop,3,4\nDepot,0,0\n")["routes"] == [["shop"]]
    assert solve("id,kind,x,y\nshop,stop,3,4\nyard,depot,0,0\n")["routes"] == [["shop"]]
    table = "name,x,y\nFarm,0,3\nMain depot,0,0\n"
    assert solve(table, depot="Farm")["routes"] == [["Main depot"]]
    with pytest.raises(zoo.UserError, match="could start at 'Farm', 'Main depot'"):
        solve(table)
