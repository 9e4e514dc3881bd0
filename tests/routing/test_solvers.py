"""The metrics, the rules, and the work that the search does within a time limit."""

import dataclasses
import itertools
import time

import numpy as np
import pytest

import zoo
from zoo.core.methods import Budget
from zoo.problems.routing.distances import MATRIX
from zoo.problems.routing.generator import depot_mission, fleet_mission
from zoo.problems.routing.instances.missions import Places
from zoo.problems.routing.instances.options import Options
from zoo.problems.routing.readers import files
from zoo.problems.routing.solution import answers, bounds
from zoo.problems.routing.solvers import kernels, plans, rules, search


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
        assert bounds.Bounds.of(mission).longest(unserved=0) <= min(
            answers.durations(mission, p).max() for p in splits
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
        assert np.ptp([answers.durations(m, rule(m)).max() for m in missions]) < 1e-9


def test_farthest_insertion_beats_the_order_by_remoteness():
    mission = depot_mission(np.random.default_rng(0).random((200, 2)), np.ones(3))
    farthest, insertion = (
        answers.durations(mission, rule(mission)).max()
        for rule in (rules.farthest, rules.insertion)
    )
    assert farthest < 0.95 * insertion


def test_the_quicker_bound_of_large_missions_is_still_a_bound(monkeypatch):
    rng = np.random.default_rng(0)
    mission = fleet_mission(rng.random((9, 2)), rng.random((4, 2)), np.array([1, 2, 3, 4.0]))
    places = Places(range(13), MATRIX, None, rng.random((13, 13)) ** 3)
    mission = dataclasses.replace(mission, places=places, ends=mission.starts)
    full = bounds.Bounds.of(mission).longest(unserved=0)
    monkeypatch.setattr(bounds, "_MAX_DIJKSTRA_WORK", 0)
    assert 0 < bounds.Bounds.of(mission).longest(unserved=0) <= full


def test_the_first_answer_counts_against_the_time_limit(monkeypatch):
    clock = [0.0]

    def slow_rule(mission):
        clock[0] += 2
        return rules.farthest(mission)

    monkeypatch.setattr(time, "monotonic", lambda: clock[0])
    monkeypatch.setattr(plans, "Tables", None)  # The search must not even be prepared.
    mission = depot_mission(np.random.default_rng(0).random((40, 2)), np.ones(2))
    answer = search.solve(mission, Budget(1), slow_rule)
    assert answer == answers.describe(mission, rules.farthest(mission))


def test_a_large_mission_looks_at_the_clock_more_often(monkeypatch):
    steps = []
    monkeypatch.setattr(time, "monotonic", lambda: len(steps))
    monkeypatch.setattr(kernels, "anneal", lambda *arguments: steps.append(arguments[5]))
    mission = depot_mission(np.random.default_rng(0).random((2001, 2)), np.ones(2))
    search.solve(mission, Budget(2), rules.farthest)
    assert steps == [500, 500]
