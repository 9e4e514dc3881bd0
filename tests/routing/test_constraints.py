"""Reading constraints from each format, and what an answer says about them."""

import dataclasses
import json

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import zoo
from zoo.errors import ZooError
from zoo.problems.routing.instances.options import Options
from zoo.problems.routing.readers import files
from zoo.problems.routing.solution import answers

from helpers import ROOT, damaged

DATA = ROOT / "testdata" / "routing"
# The short way round is late at the second task, so the vehicle goes there first and then waits.
TABLE = """id,x,y,demand,ready_time,due_date,service_time
1,0,0,0,0,100,0
2,3,0,5,50,60,2
3,3,4,5,0,6,2
"""
VRPLIB = """TYPE : VRPTW
DIMENSION : 3
VEHICLES : 1
CAPACITY : 10
SERVICE_TIME : 2
EDGE_WEIGHT_TYPE : EUC_2D
NODE_COORD_SECTION
1 0 0
2 3 0
3 3 4
DEMAND_SECTION
1 0
2 5
3 5
TIME_WINDOW_SECTION
3 0 6
2 50 60
1 0 100
EOF
"""
MATRIX = "EXPLICIT\nEDGE_WEIGHT_FORMAT : UPPER_ROW\nEDGE_WEIGHT_SECTION\n3 5 4\n"
SOLOMON = """T1

VEHICLE
NUMBER     CAPACITY
  1         10

CUSTOMER
CUST NO.  XCOORD.   YCOORD.    DEMAND   READY TIME  DUE DATE   SERVICE   TIME

    1      0         0          0          0       100          0
    2      3         0          5          50      60           2
    3      3         4          5          0       6            2
"""
YARDS = """VEHICLES: 2
EDGE_WEIGHT_TYPE: EUC_2D
# Two yards, each with a customer nearby.
NODE_COORD_SECTION
1 0 0
2 100 0
3 3 4
4 106 8
VEHICLES_DEPOT_SECTION
1 1
2 2
DEPOT_SECTION
1
2
-1
"""
FIRST = {"id": 2, "location": [3, 0], "service": 2, "demand": 5, "window": [50, 60]}
SECOND = {"id": 3, "location": [3, 4], "service": 2, "demand": 5, "window": [None, 6]}
VAN = {"start": [0, 0], "end": [0, 0], "capacity": 10, "max_time": 100}
JSON = json.dumps({"tasks": [FIRST, SECOND], "vehicles": [VAN]})
ROWS = {
    "matrix": [[0, 3, 5], [3, 0, 4], [5, 4, 0]],
    "tasks": [FIRST | {"location": 1}, SECOND | {"location": 2}],
    "vehicles": [VAN | {"start": 0, "end": 0}],
}
FLEET = {"vehicles": 1, "capacity": 10}
FORMS = [
    ("a.csv", TABLE, FLEET),
    ("a.csv", TABLE.replace(",", ";").replace("ready_time", "Ready Time (min)"), FLEET),
    ("a.vrp", VRPLIB, {}),
    ("a.vrp", VRPLIB.replace("SERVICE_TIME : 2", "Service Time=2").replace("Y : 10", "Y 10"), {}),
    ("a.vrp", VRPLIB.replace("EUC_2D\n", MATRIX), {}),
    ("a.txt", SOLOMON, {}),
    ("a.json", JSON, {}),
    ("a.json", json.dumps(ROWS), {}),
]


def mission(*tasks, **van):
    return {"tasks": list(tasks), "vehicles": [{"start": [0, 0], "end": [0, 0], **van}]}


@pytest.mark.parametrize(("name", "content", "flags"), FORMS, ids=range(len(FORMS)))
def test_every_form_gives_the_hand_worked_timetable(solve, caplog, name, content, flags):
    answer = solve(content, name, **flags)
    expected = {
        "routes": [[3, 2]],
        "arrivals": [[5, 11]],
        "starts": [[5, 50]],
        "departures": [[7, 52]],
        "times": [55],
        "loads": [10],
        "unserved": [],
        "optimal": True,
    }
    assert {key: answer[key] for key in expected} == expected
    assert not caplog.text


@settings(max_examples=150, deadline=None, derandomize=True)
@given(st.data())
def test_a_damaged_file_gives_a_mission_or_a_message(tmp_path_factory, data):
    name, content, flags = data.draw(st.sampled_from(FORMS))
    path = tmp_path_factory.mktemp("damaged") / name
    path.write_text(content)
    path.write_bytes(data.draw(damaged(path)))
    try:
        answer = zoo.load("routing").solve(path, method="insertion", **flags)
    except zoo.UserError as error:
        assert name in str(error)  # noqa: PT017
    else:
        assert 0 <= answer["lower_bound"] <= answer["longest"] < np.inf


def test_flags_override_a_files_fleet(solve):
    assert solve(VRPLIB, "a.vrp", capacity=5)["loads"] == [5]
    assert sorted(solve(VRPLIB, "a.vrp", capacity="5,5")["loads"]) == [5, 5]
    assert solve(SOLOMON, "a.txt", available=2)["unserved"] == [3]
    assert solve(SOLOMON, "a.txt", max_time=54)["unserved"] == [2]


def test_the_depots_window_is_the_working_day(solve):
    assert solve(TABLE.replace("0,0,100", "0,0,54"), **FLEET)["unserved"] == [2]
    assert solve(TABLE.replace("0,0,100", "0,2,100"), **FLEET)["unserved"] == [3]
    assert not solve(TABLE.replace("0,0,100", "0,0,54"), open_routes=True, **FLEET)["unserved"]


def test_distance_limits_a_route_with_its_service(solve):
    plain = VRPLIB[: VRPLIB.index("TIME_WINDOW")]
    assert solve("DISTANCE : 16\n" + plain, "a.vrp")["times"] == [16]
    assert len(solve("DISTANCE : 15.9\n" + plain, "a.vrp")["unserved"]) == 1


def test_a_table_of_travel_times_takes_the_flags(solve):
    answer = solve(",a,b,c\na,0,3,5\nb,3,0,4\nc,5,4,0\n", vehicles=2, service_time=10, max_time=19)
    assert (answer["unserved"], answer["longest"]) == (["c"], 16)


def test_skills_in_a_table_match_the_flag_in_any_letter_case(solve):
    table = "id,x,y,skills\nyard,0,0,\na,1,0,Crane+cold\nb,0,1,cold\n"
    assert solve(table, skills=",COLD,crane+cold")["routes"] == [[], ["b"], ["a"]]


def test_a_data_frame_states_constraints_too(solve):
    frame = pd.DataFrame({"x": [0, 3], "y": [0, 4], "ready_time": [None, 20]})
    assert solve(frame, vehicles=1)["times"] == [25]


def test_two_tasks_may_share_a_row_of_the_matrix(solve):
    twice = [
        {"id": "morning", "location": 1, "window": [0, 9]},
        {"id": "noon", "location": 1, "window": [20, 30]},
    ]
    assert solve(ROWS | {"tasks": twice})["starts"] == [[3, 20]]


def test_limits_that_are_met_exactly_hold_despite_rounding(solve):
    loads = [{"location": [0, 0], "demand": x, "service": x} for x in (0.1, 0.2)]
    for method in ("nearest", "insertion"):
        assert not solve(mission(*loads, capacity=0.3, max_time=0.3), method=method)["unserved"]


@pytest.mark.parametrize(
    ("task", "van", "reason"),
    [
        ({"demand": 6}, {"capacity": 5}, "demand is 6, but the largest suitable vehicle"),
        (
            {"window": [0, 6]},
            {"available": 2},
            "closes at 6, but no suitable vehicle can arrive before 7",
        ),
        ({"service": 3}, {"max_time": 12}, "at least 1 too late for its max_time"),
    ],
)
def test_a_task_that_nobody_can_serve_gets_a_reason(solve, task, van, reason):
    answer = solve(mission([1, 0], {"id": "far", "location": [3, 4], **task}, **van))
    assert (answer["routes"], answer["unserved"], answer["optimal"]) == ([[0]], ["far"], True)
    assert answer["unservable"][0]["id"] == "far"
    assert reason in answer["unservable"][0]["reason"]


def test_skills_that_no_single_vehicle_has_together_get_a_reason(solve):
    fleet = [{"start": [0, 0], "skills": [skill]} for skill in "ab"]
    answer = solve({"tasks": [{"location": [1, 1], "skills": ["a", "b"]}], "vehicles": fleet})
    assert answer["unservable"] == [{"id": 0, "reason": "No single vehicle has all of its skills."}]


def test_a_task_that_only_lacks_room_is_not_called_unservable_nor_the_plan_optimal(solve):
    answer = solve(mission(*[{"location": [1, 0], "demand": 3}] * 2, capacity=5))
    assert (len(answer["unserved"]), answer["unservable"], answer["optimal"]) == (1, [], False)


@pytest.mark.parametrize(
    ("change", "routes", "broken"),
    [
        ({}, [[0, 1]], "window"),
        ({"capacity": 9}, [[1, 0]], "capacity"),
        ({"max_time": 54}, [[1, 0]], "max_time"),
        ({}, [[1, 1]], "more than once"),
    ],
)
def test_the_checker_rejects_a_plan_that_breaks_a_constraint(change, routes, broken):
    parsed = files.parse_mission(mission(FIRST, SECOND, **VAN | change), Options())
    with pytest.raises(ZooError, match=broken):
        answers.describe(parsed, routes)


ROOF = {"id": "roof", "location": [3, 4]}


@pytest.mark.parametrize(
    ("content", "name", "message"),
    [
        (mission(ROOF | {"window": [9, 5]}), "", "task 'roof': its window closes at 5, before"),
        (mission(ROOF | {"demand": -1}), "", "task 'roof': demand must be a number from 0"),
        (mission(ROOF | {"window": [-5, 5]}), "", r"task 'roof': window\[0\] must be a number"),
        (mission({"location": [1, 1], "service": -1}), "", r"tasks\[0\]: service must be"),
        (mission(ROOF | {"window": [[1, 2], [5, 6]]}), "", "'roof': window .* Several windows"),
        (mission(ROOF | {"skills": ["therml"]}, skills=["thermal"]), "", "'roof' needs.*'thermal'"),
        (mission(ROOF, ROOF), "", "task roof stands twice"),
        (mission({"id": 1, "location": [1, 1]}, [2, 2]), "", "task 1 stands twice"),
        (mission(ROOF | {"pickup": [0, 1]}), "", "'pickup', but pickups and deliveries are not"),
        (mission(ROOF, breaks=[[5, 9]]), "", r"vehicles\[0\] has 'breaks', but breaks are not"),
        (mission(ROOF) | {"shipments": []}, "", "'shipments', but pickups and deliveries"),
        (mission(ROOF, end=[6, 8], max_time=9), "", "vehicle 0 needs 10 to get from its start"),
        (TABLE.replace("5,50", "-5,50"), "a.csv", "task 2: demand must be from 0"),
        (TABLE.replace("50,60", "50,40"), "a.csv", "task 2: its window closes at 40"),
        (TABLE.replace("50,60", "9:00,9:30"), "a.csv", "has times without a unit"),
        (TABLE.replace("50,60", "soon,60"), "a.csv", "'soon' is not a number, or a time such as"),
        ("id,x,y,skill\nyard,0,0,\nb,1,1,weld\n", "a.csv", "task 'b' needs the skill 'weld'"),
        ("x,y,pickup,delivery\n0,0,0,0\n1,1,2,3\n", "a.csv", "'pickup', but pickups and"),
        (VRPLIB.replace("EOF", "BACKHAUL_SECTION\n2\n"), "a.vrp", "'BACKHAUL_SECTION', but"),
        (VRPLIB.replace("3 5\n", ""), "a.vrp", "DEMAND_SECTION does not list node 3"),
        (VRPLIB.replace("3 5\n", "3 5 1\n"), "a.vrp", "line 14: DEMAND_SECTION expects"),
        (VRPLIB.replace("Y : 10", "Y : 10 20"), "a.vrp", "CAPACITY must be a number"),
        (SOLOMON + "4 1 1\n", "a.txt", "line 13"),
        ("2 20 1\n" + "0 5 5 0 0 100 0 0 0\n" * 3, "a.txt", "pickups and deliveries are not"),
        (
            YARDS.replace("VEHICLES_DEPOT_SECTION\n1 1\n2 2\n", ""),
            "a.vrp",
            "several depots, but no",
        ),
        (YARDS, "a.vrp", "2 vehicles are given a depot, but the fleet has 1"),
        (YARDS.replace("2 2\n", "2 3\n"), "a.vrp", "depot is not in DEPOT_SECTION"),
        (YARDS.replace("2 2\n", ""), "a.vrp", "VEHICLES_DEPOT_SECTION lists 1 of 2 vehicles"),
    ],
    ids=range(28),
)
def test_bad_constraints_are_refused_by_name(solve, content, name, message):
    with pytest.raises(zoo.UserError, match=message):
        solve(content, name, **({"vehicles": 1} if name else {}))


def test_vrplib_gives_each_vehicle_its_depot_capacity_and_clients(solve):
    assert solve(YARDS, "a.vrp")["times"] == [10, 20]
    loads = "DEMAND_SECTION\n3 5\n4 5\nCAPACITY_SECTION\n1 10\n2 3\n"
    assert solve(YARDS + loads, "a.vrp")["loads"] == [10, 0]
    clients = "VEHICLES_ALLOWED_CLIENTS_SECTION\n1 4\n2 3\n"
    assert solve(YARDS + clients, "a.vrp")["routes"] == [[4], [3]]


def test_scale_sets_the_digits_that_a_metric_keeps(solve):
    content = "SCALE : 10\nEDGE_WEIGHT_TYPE : FLOOR_2D\nNODE_COORD_SECTION\n1 0 0\n2 2 2\n"
    assert solve(content, "a.vrptw", vehicles=1)["distance"] == 5.6


def test_flags_apply_to_json_but_a_models_stored_ones_do_not(solve):
    assert solve(JSON, "a.json", capacity=5)["loads"] == [5]
    assert solve(JSON, "a.json", max_time=54)["unserved"] == [2]
    assert solve(JSON, "a.json", speeds=2, open_routes=True)["times"] == [52]
    model = zoo.load("routing")
    stored = {"vehicles": 3, "capacity": [5, 5, 5], "open_routes": True, "service_time": 1.5}
    model.record = dataclasses.replace(model.record, options=stored)
    assert model.solve(json.loads(JSON), method="farthest")["times"] == [55]
    assert model.solve([[0, 0], [3, 4]], method="farthest", ignore="capacity")["longest"] == 6.5
    assert model.problem.generate(1, 0, model.options({}))[0].size == (50, 3)
    with pytest.raises(zoo.UserError, match="Generated missions cannot take --max_time"):
        model.problem.generate(1, 0, model.options({"max_time": 5}))
    model.record = dataclasses.replace(model.record, options={"degrees": True, "demand": "kg"})
    assert model.solve(json.loads(JSON), method="farthest")["times"] == [55]


def test_an_idle_vehicle_does_not_set_the_finish(solve):
    given = mission([3, 4]) | {"vehicles": [VAN, VAN | {"available": 480}]}
    assert (solve(given)["longest"], solve(given)["optimal"]) == (10, True)


def test_a_capacity_with_a_thousands_mark_is_not_taken_for_two(solve):
    with pytest.raises(zoo.UserError, match="could be one number or two"):
        solve(TABLE, capacity="1,500")
    with pytest.raises(zoo.UserError, match="could be one number or two"):
        solve(TABLE, capacity="1,500", vehicles=2)
    assert len(solve(TABLE, capacity="1, 500")["routes"]) == 2
    assert len(solve(TABLE, capacity="50,100", vehicles=2)["routes"]) == 2


def test_a_stored_rounding_is_set_aside_for_latitude_and_longitude():
    model, day = zoo.load("routing"), ROOT / "testdata" / "routing" / "turbines.csv"
    plain = model.solve(day, vehicles=2, method="farthest")
    model.record = dataclasses.replace(model.record, options={"rounded": True})
    assert model.solve(day, vehicles=2, method="farthest") == plain


def test_python_may_give_lists_of_skills_and_infinite_limits(solve):
    columns = {"x": [0, 3], "y": [0, 4], "skills": [[], ["a", "b"]], "due_date": [np.inf, 9]}
    assert solve(pd.DataFrame(columns), skills="a,a+b", max_time=[1, np.inf])["routes"] == [[], [1]]


def test_a_task_that_can_be_reached_through_another_is_not_called_unservable(solve):
    tasks = [1, {"location": 2, "window": [0, 10]}]
    given = {
        "matrix": [[0, 1, 99], [1, 0, 1], [1, 1, 0]],
        "tasks": tasks,
        "vehicles": [{"start": 0}],
    }
    answer = solve(given)
    assert (answer["unserved"], answer["unservable"], answer["optimal"]) == ([2], [], False)


def test_the_plot_shows_unserved_tasks_waits_and_windows(solve, tmp_path, figures):
    solve(mission(FIRST, SECOND, ROOF | {"demand": 11}, **VAN), plot=tmp_path / "a.png")
    where, when = figures[0].axes
    drawn = {
        each.get_label(): each for each in (*where.collections, *when.collections, *when.containers)
    }
    assert drawn["unserved"].get_offsets().tolist() == [[3, 4]]
    assert [(bar.get_x(), bar.get_width()) for bar in drawn["wait"]] == [(11, 39)]
    assert drawn["window"].get_segments()[0][:, 0].tolist() == [0, 6]
    assert "1 unserved" in figures[0].get_suptitle()


def test_the_best_known_plans_of_the_public_files_pass_the_checker(public_data):
    paths = sorted((public_data / "routing" / "constrained").glob("*.sol"))
    assert len(paths) >= 6
    for path in paths:
        lines = [line for line in path.read_text().splitlines() if line.startswith("Route")]
        routes = [[int(task) - 1 for task in line.split(":")[1].split()] for line in lines]
        (source,) = set(path.parent.glob(f"{path.stem}.*")) - {path}
        parsed = files.read_mission(source, Options(len(routes)))
        assert not parsed.ignored
        assert np.isfinite(parsed.limits.capacity).all()
        # Some were found with distances that are cut off after one decimal.
        matrix = np.floor(10 * parsed.places.distances(np.arange(len(parsed.places.ids)))) / 10
        parsed = dataclasses.replace(
            parsed, places=dataclasses.replace(parsed.places, matrix=matrix)
        )
        assert not answers.describe(parsed, routes)["unserved"], path.name
