import dataclasses
import itertools
import json

import numpy as np
import pytest

import zoo
from zoo.core.methods import Budget
from zoo.problems.routing import signature
from zoo.problems.routing.distances import MATRIX
from zoo.problems.routing.generator import MissionMix, depot_mission
from zoo.problems.routing.instances.places import Places
from zoo.problems.routing.solution import answers, bounds
from zoo.problems.routing.solvers import rules, search

from helpers import ROOT, read_metrics

pytestmark = pytest.mark.slow

DATA = ROOT / "testdata" / "routing"
ANY_FLEET = MissionMix(depot_share=0.2, fleet_share=0.2)


@pytest.fixture(scope="module")
def model():
    return zoo.load("routing")


@pytest.fixture(scope="module")
def predict(model):
    return model.predict


def missions(count, size, seed=0):
    rng = np.random.default_rng(seed)
    return [ANY_FLEET.mission(size, rng) for _ in range(count)]


def with_random_matrix(mission, seed):
    """Neither symmetric nor true to the triangle inequality."""
    count = len(mission.places.ids)
    matrix = np.random.default_rng(seed).integers(1, 30, (count, count)) ** 2.0
    return dataclasses.replace(mission, places=Places(range(count), MATRIX, None, matrix))


def optimum(mission):
    tasks, vehicles = mission.size
    return min(
        answers.rank(mission, np.split(np.array(order), cuts))[1]
        for order in itertools.permutations(range(tasks))
        for cuts in itertools.combinations_with_replacement(range(tasks + 1), vehicles - 1)
    )


def test_search_finds_the_optimum_and_the_bounds_stay_below_it(predict):
    for n, mission in enumerate(missions(10, (5, 3), seed=1)):
        mission = with_random_matrix(mission, n) if n % 2 else mission
        found, best = (
            search.solve(mission, Budget(iterations=4), rules.nearest),
            optimum(mission),
        )
        assert found["longest"] == pytest.approx(best)
        assert bounds.Bounds(mission).cost(unserved=0) <= best * (1 + 1e-12)
        reply = predict(signature.make_request("by_matrix", [mission]), "by_matrix")
        assert 0 < reply["lower_bound"][0] <= best * (1 + 1e-12)


def test_huge_legs_do_not_blunt_the_search():
    for n, mission in enumerate(missions(40, (7, 3), seed=6)):
        places, rng = with_random_matrix(mission, n).places, np.random.default_rng(n)
        matrix = np.where(rng.random(places.matrix.shape) < 0.3, 1e14, places.matrix / 7000)
        mission = dataclasses.replace(mission, places=dataclasses.replace(places, matrix=matrix))
        found = search.solve(mission, Budget(iterations=2), rules.insertion)["longest"]
        assert found <= answers.rank(mission, rules.insertion(mission))[1] * (1 + 1e-9)


def test_a_huge_leg_is_driven_rather_than_a_task_left_out(model):
    matrix = [[0, 1, 1], [1, 0, 1e9], [1, 1e9, 0]]
    star = {"matrix": matrix, "tasks": [1, 2], "vehicles": [{"start": 0, "end": 0}]}
    for method in ("policy", "export", "search"):
        assert model.solve(star, method=method, iterations=2)["distance"] == 1e9 + 2


def test_both_signatures_measure_a_map_alike(model, predict):
    mission = model.read(DATA / "turbines.csv", model.options({"vehicles": 3}))
    by_points, by_matrix = (
        predict(signature.make_request(x, [mission]), x) for x in signature.SIGNATURES
    )
    for key in ("times", "distances"):
        np.testing.assert_allclose(by_points[key], by_matrix[key])


def test_no_flip_turn_shift_or_unit_changes_the_routes(model):
    points = np.random.default_rng(3).random((30, 2))
    plain = model.solve(points, method="policy", speeds=[1, 1, 0.5])
    for signs, axes in itertools.product(itertools.product([1, -1], repeat=2), ([0, 1], [1, 0])):
        moved = 4e6 + 1700 * (points * signs)[:, axes]
        answer = model.solve(moved, method="policy", speeds=[17, 17, 8.5])
        assert answer["routes"] == plain["routes"]
        assert answer["longest"] == pytest.approx(100 * plain["longest"])


@pytest.mark.parametrize(
    ("points", "vehicles", "longest"),
    [
        ([[2, 2]], 2, 0),
        ([[2, 2]] * 4, 2, 0),
        ([[0, 0], [0, 0], [3, 4], [3, 4]], 1, 10),
        ([[0, 0], [0, 1], [0, 5]], 6, 10),
    ],
    ids=["no task", "no extent", "coincident", "more vehicles than tasks"],
)
def test_degenerate_missions(model, points, vehicles, longest):
    for method in ("policy", "export", "best", "nearest", "insertion", "farthest", "search"):
        answer = model.solve(points, method=method, vehicles=vehicles, iterations=2)
        assert (answer["longest"], answer["lower_bound"]) == (longest, longest)
        assert len(answer["routes"]) == vehicles
        json.dumps(answer, allow_nan=False)


def test_other_routes_are_tidy_when_one_task_decides_the_time(model):
    near = [[np.cos(angle) - 1, np.sin(angle)] for angle in np.arange(1, 8) * np.pi / 4]
    answer = model.solve([[0, 0], [100, 0], *near], vehicles=4, iterations=30)
    assert answer["optimal"]
    assert sorted(answer["times"]) == pytest.approx([0, 0, 16 * np.sin(np.pi / 8), 200])


def test_the_shipped_weights_beat_the_rule_and_each_step_up_helps(model):
    rng = np.random.default_rng(4)
    batch = [depot_mission(rng.random((50, 2)), np.ones(4)) for _ in range(8)]
    means = [
        np.mean([model.answer(m, method, Budget(iterations=10))["longest"] for m in batch])
        for method in ("insertion", "policy", "export", "best")
    ]
    assert means == sorted(set(means), reverse=True)
    assert means[1] < 0.92 * means[0]


def test_far_above_the_training_size(model):
    points = np.random.default_rng(5).random((600, 2))
    by_rule, learned = (model.solve(points, method=m, vehicles=8) for m in ("insertion", "policy"))
    assert learned["longest"] < 0.95 * by_rule["longest"]
    assert model.solve(points, vehicles=8, time_limit=0.05)["start"] == "insertion"


def test_iterations_make_an_answer_repeatable(model):
    first, second = (model.solve(DATA / "field.tsp", vehicles=3, iterations=3) for _ in range(2))
    assert first == second
    assert first["start"] == "policy"


@pytest.mark.parametrize("name", ["field.tsp", "fleet.json", "minutes.csv", "turbines.csv"])
def test_plots(model, name, tmp_path, figures):
    fleet = {} if name == "fleet.json" else {"vehicles": 2}
    answer = model.solve(DATA / name, method="insertion", **fleet, plot=tmp_path / "routes.png")
    bars = [bar for axes in figures[0].axes for each in axes.containers for bar in each]
    assert [bar.get_width() for bar in bars] == pytest.approx(answer["times"])
    assert figures[0].get_suptitle().startswith("insertion: ")


@pytest.mark.usefixtures("no_export")
def test_the_rollout_baseline_learns_on_the_users_missions(tmp_path):
    settings = [
        "MissionMix.sizes=[(12, 3)]",
        "RoutingPolicy.rule_prior=0.0",
        "Stage.steps=21",
        "Stage.jit_compile=False",
        "RolloutBaseline.batch_size=32",
        "RolloutBaseline.test_batches=2",
        "RoutingData.validation_missions=32",
    ]
    run = tmp_path / "run"
    zoo.train(
        "routing/rollout_baseline",
        gin_param=settings,
        input=DATA / "field.tsp",
        vehicles=3,
        run_dir=run,
    )
    first, *_, last = (float(row["validation"]) for row in read_metrics(run))
    assert last < 0.97 * first
    with np.load(run / "checkpoints" / "00-000000021.npz") as checkpoint:
        assert checkpoint["source/steps"].tolist() == [20, 20]
