"""A day as a planner types it, and the sheet that the drivers get."""

import csv
import datetime

import numpy as np
import openpyxl
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import zoo
from zoo.problems.routing.instances import times

from helpers import ROOT

DAY = ROOT / "testdata" / "routing" / "day.csv"
# Along the equator, 0.09 degrees are 10.0 km, which take 20 minutes at 30 km/h.
SHEET = """Customer,Address,Lat,Lon,Time window,Service (min),Parcels
Depot,,0,10,8:00-17:00,,
Baker,"1 High St, Town",0,10.18,11:00-12:00,10,3
Cafe,=2+2,0,10.09,9:00-9:30,5,2
"""
VAN = {"vehicles": 1, "capacity": 5, "speeds": 30}


def stops(answer):
    return [
        [stop[key] for key in ("route_start", "start", "departure")] for stop in answer["stops"]
    ]


def test_the_drivers_sheet(solve, tmp_path):
    zoo.load("routing").problem.format.write([solve(SHEET, **VAN)], tmp_path / "out.csv")
    with (tmp_path / "out.csv").open() as file:
        cafe, baker = csv.DictReader(file)
    expected = {
        "Customer": "Cafe",
        "Address": "'=2+2",
        "route_start": "08:40",
        "route_load": "5",
        "arrival": "09:00",
        "departure": "09:05",
        "on_board": "3",
        "distance_so_far": "10",
    }
    assert {key: cafe[key] for key in expected} == expected
    keys = "Address", "arrival", "start", "on_board", "route_finish", "route_distance"
    assert [baker[key] for key in keys] == ["1 High St, Town", "09:25", "11:00", "0", "11:50", "40"]


@pytest.mark.parametrize(
    ("changes", "flags"),
    [
        ({"9:00-9:30": "09:00 \u2013 09:30", "11:00-12:00": "11am to 12 pm"}, {}),
        ({"9:00-9:30": "9h-9h30", "11:00-12:00": "after 11:00"}, {"speeds": "30 km/h"}),
        ({" (min)": "", ",10,3": ",10 min,3", ",5,2": ",300s,2"}, {"speeds": "18.6411mph"}),
        ({" (min)": "", ",10,3": ",0:10,3", ",5,2": ",0:05:00,2"}, {}),
        ({" (min)": ""}, {"time_unit": "min"}),
        ({"9:00-9:30": "9-9.30 Uhr"}, {}),
        (
            {"8:00-17:00": "", ",5,2": ",,2"},
            {"available": "8:00", "max_time": "9h", "service_time": "5min"},
        ),
        (
            {"Time window,Service (min),Parcels": "Zeit,Dauer [min],Pakete"},
            {"window": "Zeit", "service": "Dauer [min]", "demand": "Pakete"},
        ),
        ({"Time window": "From,To", ":00-": ":00,"}, {"window": "From,To"}),
        ({"Time window": "Open,Close", ":00-": ":00,"}, {}),
    ],
    ids=range(10),
)
def test_other_ways_to_type_the_same_day(solve, changes, flags):
    typed = SHEET
    for old, new in changes.items():
        typed = typed.replace(old, new)
    assert stops(solve(typed, **VAN | flags)) == stops(solve(SHEET, **VAN))


def test_typed_times_of_a_workbook_and_a_data_frame(solve, tmp_path):
    time, minutes = datetime.time, lambda count: datetime.timedelta(minutes=count)
    rows = [
        ["lat", "lon", "earliest", "latest", "service"],
        [0, 10, time(8), time(17), None],
        [0, 10.18, time(11), time(12), minutes(10)],
        [0, 10.09, time(9), time(9, 30), minutes(5)],
    ]
    book = openpyxl.Workbook()
    for row in rows:
        book.active.append(row)
    book.save(tmp_path / "day.xlsx")
    for table in (tmp_path / "day.xlsx", pd.DataFrame(rows[1:], columns=rows[0])):
        assert stops(solve(table, vehicles=1, speeds=30)) == stops(solve(SHEET, **VAN))


@pytest.mark.parametrize(
    ("changes", "flags", "message"),
    [
        ({}, {"speeds": None}, "need a speed. Give it in km/h"),
        ({}, {"max_time": 8}, "--max_time has times without a unit"),
        ({" (min)": ""}, {}, "'Service' has times without a unit"),
        ({"9:00-9:30": "9-10"}, {}, "'9-10' may be hours"),
        ({"9:00-9:30": "9:00"}, {}, "'9:00' is not one window"),
        ({"9:00-9:30": "9:00-9:30 / 14:00-15:00"}, {}, "is not one window"),
        ({"9:00-9:30": "9:00-5:00"}, {}, "closes at 05:00, before it opens at 09:00"),
        ({",5,2": ",5:00,2"}, {}, "'5:00' is not a number, or a duration"),
        ({"Parcels": "Pakete"}, {}, "no task has a demand. Name it with --demand"),
        (
            {"Customer": "Boxes", "Depot": "0", "Baker": "1", "Cafe": "1"},
            {},
            "could fill --capacity",
        ),
        ({"Lat,Lon": "x,y"}, {"ignore": "degrees"}, "need a speed in the input's own unit"),
        ({"Lat,Lon": "x,y"}, {"ignore": "degrees", "speeds": "9mph"}, "in the input's own unit"),
        ({"9:00-9:30": "9.15-9.45"}, {"time_unit": "h"}, "is not one window"),
        ({"9:00-9:30": "0900-0930"}, {"time_unit": "min"}, "is not one window"),
        ({"9:00-9:30": "22:00-2:00"}, {}, "on the next day as 26:00"),
    ],
    ids=range(15),
)
def test_a_sheet_that_could_be_misread_is_refused(solve, changes, flags, message):
    typed = SHEET
    for old, new in changes.items():
        typed = typed.replace(old, new)
    with pytest.raises(zoo.UserError, match=message):
        solve(typed, **VAN | flags)


@given(st.integers(0, 1439), st.integers(0, 1439))
def test_every_time_of_day_and_duration_is_read_back(first, last):
    first, last = sorted((first, last))
    for form in ("%H:%M", "%I:%M %p", "%Hh%M", "%H:%M:%S"):
        typed = "-".join(datetime.time(*divmod(x, 60)).strftime(form) for x in (first, last))
        assert list(map(times.time_of_day, times.window_ends(typed))) == [first, last]
    for typed in (f"{last} min", "{}h {}m".format(*divmod(last, 60)), f"{60 * last}s"):
        assert times.duration(typed) == pytest.approx(last)


def test_a_van_does_not_leave_early_only_to_wait(solve):
    tasks = [
        [1, 0],
        {"location": [2, 0], "window": [50, 60]},
        {"location": [3, 0], "window": [80, 90]},
    ]
    answer = solve({"tasks": tasks, "vehicles": [{"start": [0, 0]}]}, method="nearest")
    assert (answer["leaves"], answer["arrivals"], answer["times"]) == ([48], [[49, 50, 51]], [80])


def test_vans_may_start_at_several_depots(solve):
    answer = solve("id,x,y\na,3,4\nnorth,0,100\nb,0,99\nsouth,0,0\n", depot="north,south")
    assert [(stop["depot"], stop["task"]) for stop in answer["stops"]] == [
        ("north", "b"),
        ("south", "a"),
    ]


def test_an_unserved_stop_keeps_its_columns_and_says_why(solve):
    *_, last = solve(SHEET.replace("11:00-12:00", "7:00-8:30"), **VAN)["stops"]
    assert last["Customer"] == "Baker"
    assert (
        "closes at 08:30, but no suitable vehicle can arrive before 08:40" in last["why_unserved"]
    )


@pytest.mark.slow
def test_each_objective_wins_by_its_own_measure(solve):
    flags = {"vehicles": 6, "capacity": 80, "speeds": 25, "method": "search", "iterations": 60}
    early, short, few = (
        solve(DAY, **flags, objective=name, vehicle_cost=cost)
        for name, cost in (("finish", 0), ("distance", 0), ("distance", 1000))
    )
    assert early["longest"] < short["longest"]
    assert short["distance"] < early["distance"] < 1.35 * short["distance"]
    assert few["vehicles_used"] == np.ceil(sum(few["loads"]) / 80) < early["vehicles_used"]
    assert not early["unserved"] + short["unserved"] + few["unserved"]
