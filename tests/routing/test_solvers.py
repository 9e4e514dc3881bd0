"""The metrics, the rules, and the work that the search does within a time limit."""

import dataclasses
import itertools
import time

import numpy as np
import pytest

import zoo
from zoo.core.methods import Budget
from zoo.problems.routing import signature
from zoo.problems.routing.distances import MATRIX
from zoo.problems.routing.generator import depot_mission, fleet_mission
from zoo.problems.routing.instances.objectives import Objective
from zoo.problems.routing.instances.options import Options
from zoo.problems.routing.instances.places import Places
from zoo.problems.routing.readers import files
from zoo.problems.routing.solution import answers, bounds
from zoo.problems.routing.solvers import kernels, rules, search
from zoo.storage import exports


def write_tsplib(folder, kind, points):
    rows = "".join(f"{n} {' '.join(map(str, point))}\n" for n, point in enumerate(points, 1))
    (folder / "a.tsp").write_text(f"EDGE_WEIGHT_TYPE: {kind}\nNODE_COORD_SECTION\n{rows}")
    return folder / "a.tsp"


@pytest.mark.parametrize(
    ("family", "flat", "solid"),
    [
        ("EXACT", 2.5, 6.5),
        ("EUC", 2.5, 6.5),
        ("FLOOR", 2, 6),
        ("CEIL", 3, 7),
        ("MAN", 4, 10),
        ("MAX", 2, 6),
    ],
)
def test_tsplibs_metrics(tmp_path, family, flat, solid):
    for axes, distance in ((2, flat), (3, solid)):
        path = write_tsplib(tmp_path, f"{family}_{axes}D", [[0] * axes, [1.5, -2, 6][:axes]])
        answer = zoo.load("routing").solve(path, method="nearest", vehicles=1)
        assert answer["longest"] == 2 * distance

        points = 3 * np.random.default_rng(axes).random((6, axes))
        mission = files.read_mission(
            write_tsplib(tmp_path, f"{family}_{axes}D", points), Options(5)
        )
        orders = itertools.permutations(range(5))
        cuts = list(itertools.combinations_with_replacement(range(6), 1))
        splits = (np.split(np.array(order), [*cut, 5, 5, 5]) for order in orders for cut in cuts)
        assert bounds.Bounds(mission).cost(unserved=0) <= min(
            answers.rank(mission, p)[1] for p in splits
        )


@pytest.mark.slow
def test_three_dimensions_can_be_rounded_exported_and_drawn(tmp_path):
    path = write_tsplib(tmp_path, "EUC_3D", [[0, 0, 0], [1.5, 2, 6]])
    model = zoo.load("routing")
    assert model.solve(path, method="nearest", vehicles=1, rounded=True)["longest"] == 14
    assert model.solve(path, method="export", vehicles=1, plot=tmp_path / "a.png")["longest"] == 13


@pytest.mark.parametrize("rule", rules.RULES.values())
def test_the_order_of_vehicles_does_not_change_a_rules_time(rule):
    rng, speeds = np.random.default_rng(0), np.array([0.25, 1, 1, 2])
    points, starts = rng.random((30, 2)), rng.random((4, 2))
    for make in (
        lambda order: depot_mission(points, speeds[order]),
        lambda order: fleet_mission(points, starts[order], speeds[order]),
    ):
        missions = [make(list(order)) for order in itertools.permutations(range(4))]
        assert np.ptp([answers.rank(m, rule(m))[1] for m in missions]) < 1e-9


def test_farthest_insertion_beats_the_order_by_remoteness():
    mission = depot_mission(np.random.default_rng(0).random((200, 2)), np.ones(3))
    farthest, insertion = (
        answers.rank(mission, rule(mission))[1] for rule in (rules.farthest, rules.insertion)
    )
    assert farthest < 0.95 * insertion


def test_the_quicker_bound_of_large_missions_is_still_a_bound(monkeypatch):
    rng = np.random.default_rng(0)
    mission = fleet_mission(rng.random((9, 2)), rng.random((4, 2)), np.array([1, 2, 3, 4.0]))
    places = Places(range(13), MATRIX, None, rng.random((13, 13)) ** 3)
    mission = dataclasses.replace(mission, places=places, ends=mission.starts)
    full = bounds.Bounds(mission).cost(unserved=0)
    monkeypatch.setattr(bounds, "_MAX_DIJKSTRA_WORK", 0)
    assert 0 < bounds.Bounds(mission).cost(unserved=0) <= full


def test_the_first_answer_counts_against_the_time_limit(monkeypatch):
    clock = [0.0]

    def slow_rule(mission):
        clock[0] += 2
        return rules.farthest(mission)

    monkeypatch.setattr(time, "monotonic", lambda: clock[0])
    monkeypatch.setattr(search, "Guide", None)  # The search must not even be prepared.
    mission = depot_mission(np.random.default_rng(0).random((40, 2)), np.ones(2))
    answer = search.solve(mission, Budget(1), slow_rule)
    assert answer == answers.describe(mission, rules.farthest(mission))


def test_a_large_mission_looks_at_the_clock_more_often(monkeypatch):
    steps = []
    monkeypatch.setattr(time, "monotonic", lambda: len(steps))
    monkeypatch.setattr(kernels, "anneal", lambda *arguments: steps.append(arguments[3]))
    mission = depot_mission(np.random.default_rng(0).random((2001, 2)), np.ones(2))
    search.solve(mission, Budget(2), rules.farthest)
    assert steps == [500, 500]


def test_a_vehicles_cost_is_weighed_against_the_finish(solve):
    star = [[0, 0], [10, 0], [-10, 0], [0, 10], [0, -10]]
    for cost, used in ((0.1, 4), (10, 2), (100, 1)):
        answer = solve(star, vehicles=4, vehicle_cost=cost, method="search", iterations=100)
        assert (answer["vehicles_used"], answer["cost"]) == (used, answer["longest"] + cost * used)


def test_a_proved_finish_says_that_it_proves_nothing_about_the_distance(solve):
    assert "One may have less distance" in solve([[0, 0], [3, 4]], vehicles=1)["proved"]


def test_for_the_least_distance_the_loads_decide_the_fleet(solve):
    table = "x,y,demand\n0,0,\n" + "".join(f"{n},1,6\n" for n in range(9))
    answer = solve(table, capacity=10, objective="distance")
    assert (answer["vehicles_used"], answer["unserved"]) == (9, [])


@pytest.mark.parametrize(
    ("mark", "flags"), [(None, {}), (99999, {"max_time": 500}), (-1, {"no_road": -1})]
)
def test_the_search_finds_the_one_way_round_a_ring_of_roads(solve, mark, flags):
    matrix = [[{0: 0, 1: 10, 11: 10}.get(abs(i - j), mark) for j in range(12)] for i in range(12)]
    ring = {"matrix": matrix, "tasks": range(1, 12), "vehicles": [{"start": 0, "end": 0}]}
    answer = solve(ring, method="search", iterations=20, **flags)
    assert (answer["unserved"], answer["distance"]) == ([], 120)


def test_a_place_that_no_road_leads_to_is_unservable(solve):
    answer = solve(",a,b,c\na,0,1,inf\nb,1,0,inf\nc,2,2,0\n", vehicles=1)
    assert (answer["routes"], answer["optimal"]) == ([["b"]], True)
    assert "No roads lead there" in answer["unservable"][0]["reason"]


def test_a_long_search_says_how_far_it_is(monkeypatch, caplog):
    clock = itertools.count()
    monkeypatch.setattr(time, "monotonic", lambda: next(clock))
    mission = depot_mission(np.random.default_rng(0).random((20, 2)), np.ones(2))
    with caplog.at_level("INFO", "zoo"):
        search.solve(mission, Budget(40))
    assert "19 of 19 tasks on 2 routes" in caplog.text


@pytest.mark.parametrize("version", [1, 2])
def test_an_export_of_an_earlier_release_is_asked_in_its_own_terms(version):
    today = set(signature.SIGNATURES["serving_default"].inputs)
    points = {"task_count", "vehicle_count", "speeds", "has_end", "tasks", "starts", "ends"}
    inputs = {"serving_default": points | {"metric", "samples", "seed"}}
    if version == 2:
        inputs["plan"] = today - {"objective", "vehicle_cost"}

    def server(request, name):
        assert (name, request.keys()) == list(inputs.items())[-1]
        reply = {"order": [[0]], "route_sizes": [[1]], "status": ["ok"]}
        return {key: np.array(rows) for key, rows in reply.items()}

    export = signature.by_export(exports.as_exported("routing", inputs, server))
    mission = depot_mission(np.array([[0, 0], [3, 4]]), np.ones(1))
    assert export(mission, Budget())["longest"] == 10
    with pytest.raises(zoo.UserError, match="too old to honour 'objective'"):
        export(dataclasses.replace(mission, objective=Objective("distance")), Budget())
