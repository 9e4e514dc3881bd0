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
from zoo.errors import warn_once
from zoo.problems.routing import signature
from zoo.problems.routing.distances import MATRIX
from zoo.problems.routing.generator import MissionMix, depot_mission, with_constraints
from zoo.problems.routing.instances.constraints import Constraints
from zoo.problems.routing.instances.missions import Places
from zoo.problems.routing.learning.simulator import UNSERVED_COST, RoutingSimulator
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
    """Of every three, one has an uneven matrix, and one has whole numbers and so exact ties."""
    rng, mix, drawn = np.random.default_rng(seed), MissionMix(depot_share=0.3, fleet_share=0.2), []
    for n in range(count):
        mission = mix.mission(size, rng)
        if n % 3:
            side = len(mission.places.ids)
            matrix = rng.integers(1, 9, (side, side)) ** float(n % 3)
            places = Places(range(side), MATRIX, None, matrix)
            mission = dataclasses.replace(mission, places=places, speeds=np.ones(mission.size[1]))
        mission = with_constraints(mission, rng)
        if n % 3 == 1:
            whole = {key: np.ceil(x) for key, x in dataclasses.asdict(mission.limits).items()}
            mission = dataclasses.replace(
                mission, constraints=Constraints.of(*mission.size, **whole)
            )
        drawn.append(mission)
    return drawn


def finish(mission, vehicle, route):
    """Follows the definitions step by step. Returns None if the route breaks a constraint."""
    (tasks, vehicles), limits, speed = mission.size, mission.limits, mission.speeds[vehicle]
    now, at, is_kept = limits.available[vehicle], tasks + vehicle, True
    for task in route:
        now = max(now + mission.legs[at, task] / speed, limits.opens[task])
        is_kept &= now <= limits.closes[task] + 1e-9 and limits.can_serve[vehicle, task]
        now, at = now + limits.service[task], task
    now += mission.legs[at, tasks + vehicles + vehicle] / speed
    is_kept &= sum(limits.demand[task] for task in route) <= limits.capacity[vehicle] + 1e-9
    is_kept &= now - limits.available[vehicle] <= limits.max_time[vehicle] + 1e-9
    return now if is_kept else None


def rank(mission, routes):
    times = [finish(mission, *each) for each in enumerate(routes)]
    assert None not in times
    return len(mission.tasks) - sum(map(len, routes)), max(times)


def positions(mission, answer):
    return [[list(mission.task_ids).index(name) for name in route] for route in answer["routes"]]


def soonest_by_unserved(mission):
    """Tries every plan, and returns the soonest finish for each count of unserved tasks."""
    (tasks, vehicles), best = mission.size, {}
    for owners in itertools.product(range(-1, vehicles), repeat=tasks):
        times = []
        for vehicle in range(vehicles):
            orders = itertools.permutations(np.flatnonzero(np.equal(owners, vehicle)))
            found = (finish(mission, vehicle, order) for order in orders)
            times.append(min((x for x in found if x is not None), default=np.inf))
        if np.isfinite(times).all():
            best[owners.count(-1)] = min(max(times), best.get(owners.count(-1), np.inf))
    return best


@pytest.mark.parametrize("method", METHODS)
def test_no_method_breaks_a_constraint(model, method):
    unserved = 0
    for mission in [*missions(45, (14, 4), seed=0), *missions(3, (90, 8), seed=1)]:
        answer = model.answer(mission, method, Budget(iterations=5))
        assert rank(mission, positions(mission, answer)) == pytest.approx(
            (len(answer["unserved"]), answer["longest"])
        )
        assert sorted(sum(answer["routes"], answer["unserved"])) == sorted(mission.task_ids)
        unserved += len(answer["unserved"])
    assert unserved > 0


def test_searches_find_the_optimum_and_every_bound_holds(model):
    for mission in missions(30, (5, 2), seed=2):
        best = soonest_by_unserved(mission)
        optimum = min(best.items())
        for method in ("nearest", "search", "export"):
            answer = model.answer(mission, method, Budget(iterations=20))
            found = len(answer["unserved"]), answer["longest"]
            beatable = min(time for count, time in best.items() if count <= found[0])
            assert answer["lower_bound"] <= beatable * (1 + 1e-9)
            if answer["optimal"] or (method == "search" and mission.places.matrix is None):
                assert found == pytest.approx(optimum)
        reply = model.predict(
            signature.make_request("plan_by_matrix", [mission], effort=0), "plan_by_matrix"
        )
        left_out = (reply["unserved"] >= 0).sum()
        beatable = min(time for count, time in best.items() if count <= left_out)
        assert reply["lower_bound"][0] <= beatable * (1 + 1e-9)


def test_random_rollouts_are_feasible_and_their_reward_is_the_true_cost(model):
    batch = missions(18, (14, 4), seed=3)
    keys = noise.split(tf.cast(tf.range(len(batch)), tf.uint64), 3)
    policy, everyone = model.untrained_network(0, rule_prior=0.0), [True] * 3

    @tf.function(autograph=False)
    def play(given):
        arranged = arrange(given, constrained=True)
        state, steps = rollout.play_greedily(policy, RoutingSimulator(), arranged, keys, everyone)
        return arranged.order, arranged.unit, state.plan.following, steps.reward

    order, units, following, reward = map(np.array, play(stack(batch, 14, 4)))
    for (row, mission), sample in itertools.product(enumerate(batch), range(3)):
        routes = [[] for _ in mission.speeds]
        for vehicle, route in enumerate(routes):
            node = 14 + vehicle
            while (node := following[row, sample, node]) < 14:
                route.append(order[row, node])
        unserved, longest = rank(mission, routes)
        unit = units[row, 0] * mission.legs.max() / mission.speeds.max()
        cost = (longest - mission.limits.available.min()) / unit + UNSERVED_COST * unserved
        # The simulator does not count the time that a detour saves in a matrix.
        most = cost if mission.places.matrix is None else np.inf
        assert cost * (1 - 1e-4) <= -reward[row, sample].sum() <= most * (1 + 1e-4)


def test_the_exports_own_outputs_agree_with_the_checker(model):
    for mission in missions(9, (12, 4), seed=4):
        reply = model.predict(
            signature.make_request("plan_by_matrix", [mission], effort=5), "plan_by_matrix"
        )
        row = {key: rows[0] for key, rows in reply.items()}
        routes = np.split(row["order"], np.cumsum(row["route_sizes"]))[:-1]
        answer = answers.describe(mission, [route.tolist() for route in routes])
        assert [mission.task_ids[n] for n in row["unserved"] if n >= 0] == answer["unserved"]
        assert row["start_times"][row["order"] >= 0] == pytest.approx(
            np.concatenate(answer["starts"])
        )
        assert (row["times"], row["loads"]) == (
            pytest.approx(answer["times"]),
            pytest.approx(answer["loads"]),
        )


def test_effort_improves_the_plan_and_none_gives_the_policys(model):
    rng = np.random.default_rng(5)
    plain = [MissionMix().mission((40, 5), rng) for _ in range(8)]
    for batch in (plain, [with_constraints(mission, rng) for mission in plain]):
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
        ({"windows": [[9, 5]] * 4}, "a window closes before it opens"),
        ({"demand": [1, 1, -1, 1]}, "demand must be from 0"),
        ({"can_serve": [[True] * 3] * 2}, "can_serve has fewer than task_count columns"),
        ({"ends": [[900, 0], [0, 0]]}, "cannot reach its end within its max_time"),
    ],
)
def test_the_plan_signature_checks_each_row(model, change, status):
    (row,) = json.loads((DATA / "plan_request.json").read_text())["instances"]
    kinds = signature.make_request("plan", missions(1, (2, 1), seed=0))
    request = {key: np.array([x], kinds[key].dtype) for key, x in (row | change).items()}
    assert status in model.predict(request, "plan")["status"][0]


@pytest.mark.parametrize("shifted", [("opens", "available"), ("opens",)])
@pytest.mark.parametrize("method", ["policy", "search", "export"])
def test_times_on_a_unix_clock_give_as_good_a_plan(model, method, shifted):
    mission = depot_mission(1e3 * np.random.default_rng(8).random((41, 2)), np.ones(4))
    finishes = []
    for start in (1e4, 1.8e9):
        limits = Constraints.of(40, 4, service=100, **dict.fromkeys(shifted, start))
        late = dataclasses.replace(mission, constraints=limits)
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


def test_a_network_from_before_constraints_keeps_to_them_and_says_so(caplog):
    warn_once.cache_clear()
    old = zoo.load(ROOT / "testdata" / "runs" / "routing")
    (mission,) = missions(1, (14, 4), seed=7)
    answer = old.answer(mission, "policy", Budget())
    assert rank(mission, positions(mission, answer))[1] == pytest.approx(answer["longest"])
    assert "trained without constraints" in caplog.text


def test_the_report_puts_unserved_tasks_before_time(model):
    late = {"location": [0, 1], "demand": 1, "window": [500, 600]}
    tasks = [{"location": [50, 0], "demand": 2}, late, {"location": [1, 0], "demand": 1}]
    given = {"tasks": tasks, "vehicles": [{"start": [0, 0], "capacity": 2}]}
    mission = model.read(given, model.options({}))
    judge = model.problem.judge([model], [mission], "given", None)
    quick, full = (judge.assess([answers.describe(mission, [r])]) for r in ([0], [2, 1]))
    assert quick[1] == {"unserved": 2, "longest": 50}
    assert full[0] < quick[0]
