"""No method breaks a constraint, and no bound is above the optimum, on random missions."""

import dataclasses
import itertools
import json

import numpy as np
import pytest
import tensorflow as tf

import zoo
from zoo.core import noise, rollout
from zoo.core.methods import Budget
from zoo.problems.routing import signature
from zoo.problems.routing.distances import MATRIX
from zoo.problems.routing.generator import MissionMix, depot_mission, with_constraints
from zoo.problems.routing.instances.constraints import Constraints
from zoo.problems.routing.instances.missions import NO_ROAD
from zoo.problems.routing.instances.objectives import Objective
from zoo.problems.routing.instances.places import Places
from zoo.problems.routing.learning.simulator import (
    UNSERVED_DISTANCE,
    UNSERVED_TIME,
    RoutingSimulator,
)
from zoo.problems.routing.learning.tensors import arrange, stack
from zoo.problems.routing.solution import answers
from zoo.problems.routing.solvers import rules

from helpers import ROOT

pytestmark = pytest.mark.slow

DATA = ROOT / "testdata" / "routing"
METHODS = ("nearest", "insertion", "farthest", "search", "policy", "export", "best")


@pytest.fixture(scope="module")
def model():
    return zoo.load("routing")


def missions(count, size, seed):
    """Of every three, one has an uneven matrix, and one has whole numbers and so exact ties.

    Some matrices lack roads, some missions have no limits, and the objectives take turns.
    """
    rng, mix, drawn = np.random.default_rng(seed), MissionMix(depot_share=0.3, fleet_share=0.2), []
    for n in range(count):
        mission = mix.mission(size, rng)
        if n % 3:
            side = len(mission.places.ids)
            matrix = rng.integers(1, 9, (side, side)) ** float(n % 3)
            is_task = np.isin(range(side), mission.tasks)
            matrix[(rng.random((side, side)) < 0.2) & is_task & (n % 5 == 0)] = np.inf
            places = Places(range(side), MATRIX, None, matrix)
            mission = dataclasses.replace(mission, places=places, speeds=np.ones(mission.size[1]))
        if n % 7 and mission.legs.max() < NO_ROAD:
            mission = with_constraints(mission, rng)
        if n % 3 == 1:
            whole = {key: np.ceil(x) for key, x in dataclasses.asdict(mission.limits).items()}
            mission = dataclasses.replace(mission, limits=Constraints.of(*mission.size, **whole))
        objective = Objective(("finish", "distance")[n % 2], mission.longest_leg * (n % 8 > 5))
        drawn.append(dataclasses.replace(mission, objective=objective))
    return drawn


def drive(mission, vehicle, route):
    """Returns the finish and the distance by the definitions, or None if a constraint is broken."""
    (tasks, vehicles), limits, speed = mission.size, mission.limits, mission.speeds[vehicle]
    now, at, length, is_kept = limits.available[vehicle], tasks + vehicle, 0, True
    for task in route:
        now = max(now + mission.legs[at, task] / speed, limits.opens[task])
        is_kept &= now <= limits.closes[task] + 1e-9 and limits.can_serve[vehicle, task]
        now, length, at = now + limits.service[task], length + mission.legs[at, task], task
    last = mission.legs[at, tasks + vehicles + vehicle]
    now, length = now + last / speed, length + last
    is_kept &= sum(limits.demand[task] for task in route) <= limits.capacity[vehicle] + 1e-9
    is_kept &= now - limits.available[vehicle] <= limits.max_time[vehicle] + 1e-9
    return (now * bool(len(route) or length), length) if is_kept and length < NO_ROAD else None


def cost(mission, routes):
    driven = [drive(mission, *each) for each in enumerate(routes)]
    if None in driven:
        return np.inf
    (finishes, lengths), (name, fee) = zip(*driven, strict=True), mission.objective
    used = sum(len(route) > 0 for route in routes)
    return (sum(lengths) if name == "distance" else max(finishes)) + fee * used


def rank(mission, routes):
    assert cost(mission, routes) < np.inf
    return len(mission.tasks) - sum(map(len, routes)), cost(mission, routes)


def positions(mission, answer):
    return [[list(mission.task_ids).index(name) for name in route] for route in answer["routes"]]


def least_by_unserved(mission):
    """Tries every plan, and returns the least cost for each count of unserved tasks."""
    (tasks, vehicles), best = mission.size, {}
    for owners in itertools.product(range(-1, vehicles), repeat=tasks):
        own = (itertools.permutations(np.flatnonzero(np.equal(owners, v))) for v in range(vehicles))
        least = min(cost(mission, routes) for routes in itertools.product(*own))
        if least < best.get(owners.count(-1), np.inf):
            best[owners.count(-1)] = least
    return best


@pytest.mark.parametrize("method", METHODS)
def test_no_method_breaks_a_constraint(model, method):
    unserved = 0
    for mission in [*missions(45, (14, 4), seed=0), *missions(3, (90, 8), seed=1)]:
        answer = model.answer(mission, method, Budget(iterations=5))
        assert rank(mission, positions(mission, answer)) == pytest.approx(
            (len(answer["unserved"]), answer["cost"])
        )
        assert sorted(sum(answer["routes"], answer["unserved"])) == sorted(mission.task_ids)
        unserved += len(answer["unserved"])
    assert unserved > 0


def test_searches_find_the_optimum_and_every_bound_holds(model):
    for mission in missions(30, (5, 2), seed=2):
        best = least_by_unserved(mission)
        optimum = min(best.items())
        for method in ("nearest", "search", "export"):
            answer = model.answer(mission, method, Budget(iterations=20))
            found = len(answer["unserved"]), answer["cost"]
            beatable = min(time for count, time in best.items() if count <= found[0])
            assert answer["lower_bound"] <= beatable * (1 + 1e-9)
            if answer["optimal"] or (method == "search" and mission.places.matrix is None):
                assert found == pytest.approx(optimum)
        reply = model.predict(signature.make_request("by_matrix", [mission], effort=0), "by_matrix")
        left_out = (reply["unserved"] >= 0).sum()
        best = least_by_unserved(dataclasses.replace(mission, objective=Objective()))
        beatable = min(time for count, time in best.items() if count <= left_out)
        assert reply["lower_bound"][0] <= beatable * (1 + 1e-9)


def test_random_rollouts_are_feasible_and_their_reward_is_the_true_cost(model):
    batch = missions(18, (14, 4), seed=3)
    keys = noise.split(tf.cast(tf.range(len(batch)), tf.uint64), 3)
    policy = model.untrained_network(0, rule_prior=0.0)

    @tf.function(autograph=False)
    def play(given):
        arranged = arrange(given)
        state, steps = rollout.play_greedily(policy, RoutingSimulator(), arranged, keys, [True] * 3)
        return arranged.order, arranged.unit, state.plan.following, steps.reward

    order, units, following, reward = map(np.array, play(stack(batch, 14, 4)))
    for (row, mission), sample in itertools.product(enumerate(batch), range(3)):
        routes = [[] for _ in mission.speeds]
        for vehicle, route in enumerate(routes):
            node = 14 + vehicle
            while (node := following[row, sample, node]) < 14:
                route.append(order[row, node])
        (unserved, true), (_, fee) = rank(mission, routes), mission.objective
        if mission.objective.by_distance:
            unit, penalty = units[row, 0] * mission.speeds.max(), UNSERVED_DISTANCE
        else:
            unit, penalty, true = (
                units[row, 0],
                UNSERVED_TIME,
                true - mission.limits.available.min(),
            )
        true = true / unit + (penalty + fee / unit) * unserved
        # With windows, the simulator does not count the time that a detour saves in a matrix.
        is_exact = mission.places.matrix is None or not mission.limits.stated & {"opens", "closes"}
        assert true * (1 - 1e-4) <= -reward[row, sample].sum()
        assert -reward[row, sample].sum() <= true * (1 + 1e-4) or not is_exact


def test_the_exports_own_outputs_agree_with_the_checker(model):
    for mission in missions(30, (12, 4), seed=4):
        reply = model.predict(signature.make_request("by_matrix", [mission], effort=5), "by_matrix")
        row = {key: rows[0] for key, rows in reply.items()}
        routes = np.split(row["order"], np.cumsum(row["route_sizes"]))[:-1]
        answer = answers.describe(mission, [route.tolist() for route in routes])
        assert [mission.task_ids[n] for n in row["unserved"] if n >= 0] == answer["unserved"]
        assert row["start_times"][row["order"] >= 0] == pytest.approx(
            np.concatenate(answer["starts"])
        )
        for key in ("leaves", "times", "loads", "distances", "longest", "distance"):
            assert row[key] == pytest.approx(answer[key]), key


def test_effort_improves_the_plan_and_none_gives_the_policys(model):
    rng = np.random.default_rng(5)
    plain = [MissionMix().mission((40, 5), rng) for _ in range(8)]
    days = [MissionMix().delivery((40, 9), rng) for _ in range(8)]
    for batch in (plain, [with_constraints(mission, rng) for mission in plain], days):
        by_policy, idle, busy = (
            [
                rank(m, positions(m, model.answer(m, method, Budget(iterations=effort))))
                for m in batch
            ]
            for method, effort in (("policy", 0), ("export", 0), ("export", 40))
        )
        assert idle == by_policy
        assert all((a[0], a[1] * (1 - 1e-4)) <= b for a, b in zip(busy, idle, strict=True))
        assert sum(a < b for a, b in zip(busy, idle, strict=True)) >= 2


@pytest.mark.parametrize(
    ("change", "status"),
    [
        ({}, "ok"),
        ({"effort": 10_000}, "effort is too high for this size"),
        ({"objective": "fuel"}, "objective must be finish or distance"),
        ({"windows": [[9, 5]] * 4}, "a window closes before it opens"),
        ({"demand": [1, 1, -1, 1]}, "demand must be from 0"),
        ({"can_serve": [[True] * 3] * 2}, "can_serve has fewer than task_count columns"),
        ({"ends": [[900, 0], [0, 0]]}, "cannot reach its end within its max_time"),
    ],
)
def test_the_export_checks_each_row(model, change, status):
    (row,) = json.loads((DATA / "request.json").read_text())["instances"]
    kinds = signature.make_request("serving_default", missions(1, (2, 1), seed=0))
    request = {key: np.array([x], kinds[key].dtype) for key, x in (row | change).items()}
    assert status in model.predict(request, "serving_default")["status"][0]


@pytest.mark.parametrize("shifted", [("opens", "available"), ("opens",)])
@pytest.mark.parametrize("method", ["policy", "search", "export"])
def test_times_on_a_unix_clock_give_as_good_a_plan(model, method, shifted):
    mission = depot_mission(1e3 * np.random.default_rng(8).random((41, 2)), np.ones(4))
    finishes = []
    for start in (1e4, 1.8e9):
        limits = Constraints.of(40, 4, service=100, **dict.fromkeys(shifted, start))
        late = dataclasses.replace(mission, limits=limits)
        finishes.append(model.answer(late, method, Budget(iterations=10))["longest"] - start)
    assert finishes[1] == pytest.approx(finishes[0], rel=0.02)


def test_the_search_takes_tasks_that_differ_only_in_their_skills(model):
    fleet = [{"start": [0, 0]}, {"start": [0, 0], "skills": ["a"]}]
    given = {"tasks": [{"location": [0, 5], "skills": ["a"]}, [3, 4]], "vehicles": fleet}
    assert model.solve(given, method="search", iterations=1)["routes"] == [[1], [0]]


def test_the_shipped_weights_beat_insertion_under_constraints(model):
    rng = np.random.default_rng(6)
    batch = [with_constraints(MissionMix().mission((50, 7), rng), rng) for _ in range(40)]
    by_policy = [rank(m, positions(m, model.answer(m, "policy", Budget()))) for m in batch]
    by_rule = [rank(m, rules.insertion(m)) for m in batch]
    wins, losses = (
        sum(a < b for a, b in zip(*pair, strict=True))
        for pair in ((by_policy, by_rule), (by_rule, by_policy))
    )
    assert wins > 2 * losses


def test_the_shipped_weights_beat_the_rule_for_the_least_distance(model):
    batch = model.problem.generate(20, 0, model.options({"objective": "distance", "vehicles": 9}))
    by_policy = [rank(m, positions(m, model.answer(m, "policy", Budget()))) for m in batch]
    assert sum(a < rank(m, rules.farthest(m)) for a, m in zip(by_policy, batch, strict=True)) >= 14


def test_a_network_from_before_constraints_keeps_to_them():
    old = zoo.load(ROOT / "testdata" / "runs" / "routing")
    for mission in missions(8, (14, 4), seed=7):
        answer = old.answer(mission, "policy", Budget())
        assert rank(mission, positions(mission, answer))[1] == pytest.approx(answer["cost"])


def test_the_report_puts_unserved_tasks_before_time(model):
    late = {"location": [0, 1], "demand": 1, "window": [500, 600]}
    tasks = [{"location": [50, 0], "demand": 2}, late, {"location": [1, 0], "demand": 1}]
    given = {"tasks": tasks, "vehicles": [{"start": [0, 0], "capacity": 2}]}
    mission = model.read(given, model.options({}))
    judge = model.problem.judge([model], [mission], "given", None)
    quick, full = (judge.assess([answers.describe(mission, [r])]) for r in ([0], [2, 1]))
    assert quick[1] == {"unserved": 2, "longest": 50, "distance": 50}
    assert full[0] < quick[0]
