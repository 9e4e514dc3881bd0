"""The checker, the solvers, the simulator and the export's scorer agree, under all the rules."""

import dataclasses
import itertools

import numpy as np
import pytest
import tensorflow as tf
from hypothesis import given, settings
from hypothesis import strategies as st

import zoo
from benchmarks.offloading import dataflow as benchmark
from benchmarks.offloading.reference import read_reference, worst_errors
from zoo.core import noise, rollout
from zoo.problems.offloading import PROBLEM, generate_app, generate_graph
from zoo.problems.offloading.graphs import MIB, SHARED, TaskGraph
from zoo.problems.offloading.instances import Instance
from zoo.problems.offloading.learning.data import as_actions
from zoo.problems.offloading.learning.network import OffloadingPolicy
from zoo.problems.offloading.learning.replay import Replay
from zoo.problems.offloading.learning.simulator import OffloadingSimulator
from zoo.problems.offloading.learning.tensors import graphs_spec, to_graphs
from zoo.problems.offloading.options import Platform
from zoo.problems.offloading.solution import Plan, describe, sustains
from zoo.problems.offloading.solvers import annealing, cut, rules, search


def random_instance(seed, tasks):
    """Any DAG under any rules, numbered in any order, with pins, zeros and ties."""
    rng = np.random.default_rng(seed)
    linked = np.triu(rng.random((tasks, tasks)) < rng.random(), 1)
    edges = rng.permutation(tasks)[np.argwhere(linked)]

    def amounts(count, scale=1):
        return scale * np.where(
            rng.random(count) < 0.7, rng.lognormal(size=count), rng.integers(0, 2, count)
        )

    ids, rules = tuple(range(tasks)), rng.choice(["dataflow", "dataflow", "strict", "published"])
    pinned = rng.choice([-1, -1, -1, -1, 0, 1], tasks)
    flags = {"rules": str(rules), "energy_weight": rng.choice([0, 0, 0.4, 1])}
    if rules == "dataflow":
        flags["rtt_ms"], single_cut = rng.choice([0, 400]), rng.random() < 0.3
        graph = TaskGraph(
            ids=ids,
            seconds=amounts(tasks),
            server_seconds=np.where(rng.random(tasks) < 0.5, amounts(tasks, 0.3), np.nan),
            input_bytes=amounts(tasks, MIB / 3) * (rng.random(tasks) < 0.5),
            output_bytes=amounts(tasks, MIB / 2),
            pinned=np.minimum(pinned, 0) if single_cut else pinned,  # As in a model.
            edges=edges,
            edge_bytes=np.where(rng.random(len(edges)) < 0.4, amounts(len(edges), MIB / 2), SHARED),
            single_cut=single_cut,
        )
    else:
        graph = TaskGraph.of_sizes(ids, amounts(tasks, MIB), amounts(tasks, MIB), edges)
        graph = dataclasses.replace(graph, pinned=pinned) if rng.random() < 0.3 else graph
    speeds = np.array([8, 8, 1, 5]) * rng.lognormal(size=4)
    return Instance(graph, Platform(*speeds, **flags))


def instances(most):
    return st.builds(random_instance, st.integers(0, 2**32), st.integers(1, most))


def all_answers(instance, reorders=True):
    """Yields the answer of every plan that the rules allow."""
    orders, (parent, child) = [instance.rank_order], instance.graph.edges.T
    if reorders and not instance.round_trips:
        orders = map(list, itertools.permutations(orders[0]))
        orders = [x for x in orders if (np.argsort(x)[parent] < np.argsort(x)[child]).all()]
    for sides in map(np.array, itertools.product(*map(np.flatnonzero, instance.allowed))):
        if not (instance.follows[child] & (sides[parent] > sides[child])).any():
            yield from (describe(instance, Plan(order, sides[order])) for order in orders)


@pytest.mark.parametrize(
    ("rules", "latency"),
    [
        # a: up 0-4, run 4-6, down 6-12. b: up 4-6, run 6-7, down 12-14. c: device 14-15.
        ("strict", 15),
        # b uploads at once (0-2), runs 6-7 and comes down 7-9 beside a. c: device 12-13.
        ("published", 13),
    ],
)
def test_round_trips_worked_by_hand(rules, latency):
    sizes = MIB * np.array([[4.0, 2, 1], [6, 2, 1]])
    graph = TaskGraph.of_sizes(("a", "b", "c"), *sizes, np.array([[0, 2], [1, 2]]))
    instance = Instance(graph, Platform(8, 8, 1, 2, rules, energy_weight=0.5))
    answer = describe(instance, Plan(instance.rank_order, [True, True, False]))
    energy = 1.258 * 6 + 1.181 * 8 + 6.4
    assert (answer["order"], answer["offloaded"]) == (["a", "b", "c"], ["a", "b"])
    assert answer["schedule"][1]["server"] == [6, 7]
    assert (answer["latency"], answer["energy"]) == pytest.approx((latency, energy))
    assert answer["cost"] == pytest.approx(latency / 2 + energy / 6.4 / 2)
    assert answer["frame_rate"] == pytest.approx(1 / 8)


def test_a_dataflow_worked_by_hand():
    content = {
        "tasks": [
            {"id": "a", "seconds": 1, "output_bytes": 2 * MIB, "pinned": "device"},
            {"id": "b", "seconds": 10, "input_bytes": MIB},
            {"id": "c", "seconds": 20, "output_bytes": 4 * MIB},
            {"id": "d", "seconds": 1},
        ],
        "edges": [["a", "b"], ["a", "c"], {"from": "b", "to": "d", "bytes": 0}],
    }
    app = PROBLEM.parse(content, Platform(8, 16, rtt_ms=1000))
    answer = describe(app, Plan([0, 1, 2, 3], [False, True, True, False]))
    sent = [(x["from"], x["to"], x["start"], x["end"], x["arrival"]) for x in answer["transfers"]]
    assert sent == [
        (None, "b", 0, 1, 1.5),
        ("a", "b", 1, 3, 3.5),  # This serves c too.
        ("c", None, 6.5, 8.5, 9),
        ("b", "d", 4.5, 4.5, 5),  # With no bytes, it does not wait for the downlink.
    ]
    assert answer["schedule"][3]["device"] == [5, 6]
    assert (answer["rules"], answer["latency"]) == ("dataflow", 9)
    assert answer["energy"] == pytest.approx(6.4 * 2 + 1.258 * 3 + 1.181 * 2)
    assert answer["frame_rate"] == pytest.approx(1 / 3)
    for plan, named in [
        (Plan([0, 1, 2, 3], [True] * 4), "'a' on a side where it cannot run"),
        (Plan([1, 0, 2, 3], [False] * 4), "'b' twice, or before a parent"),
        (Plan([0, 1], [False] * 2), "leaves out 2"),
    ]:
        with pytest.raises(zoo.ZooError, match=named):
            describe(app, plan)


def test_a_single_cut_lets_no_result_return_to_a_free_task():
    app = PROBLEM.parse({"tasks": [{"seconds": 1}] * 2, "edges": [[0, 1]]}, Platform())
    there_and_back = Plan([0, 1], [True, False])
    assert describe(app, there_and_back)["latency"] == 1.1
    with pytest.raises(zoo.ZooError, match="'1' on a side where it cannot run"):
        describe(
            Instance(dataclasses.replace(app.graph, single_cut=True), Platform()), there_and_back
        )


@settings(max_examples=100)
@given(instances(5), st.sampled_from([None, 0.5, 0.99]))
def test_what_is_called_optimal_is_the_best_of_all_plans(instance, share):
    answers = list(all_answers(instance))
    if share and (most := max(x["frame_rate"] or 1 for x in answers)):
        instance = instance.on(frame_rate=share * most)
    least = min(answer["cost"] for answer in answers if sustains(instance, answer))
    searcher = search.Search(instance, [rules.all_local(instance)])
    searcher.branch()  # Annealing would hide a bound that cuts off the optimum.
    answer = describe(instance, searcher.result())
    assert answer["optimal"]
    assert sustains(instance, answer)
    assert answer["cost"] == pytest.approx(least, rel=1e-9, abs=1e-12)


@settings(max_examples=60)
@given(instances(14))
def test_annealing_keeps_its_costs_right(instance):
    searcher = search.Search(instance, search.rule_plans(instance))
    before = searcher.cost
    searcher.anneal()
    searcher.tidy()
    assert describe(instance, searcher.result())["cost"] == pytest.approx(searcher.cost)
    assert searcher.cost <= before


@given(instances(7))
def test_the_minimum_cut_has_the_least_sum_of_times(instance):
    def total(answer):
        spans = [x[key] for x in answer["schedule"] for key in x.keys() - {"task", "offloaded"}]
        spans += [(x["start"], x["end"]) for x in answer.get("transfers", ())]
        weight = instance.platform.energy_weight
        return (1 - weight) * np.diff(spans).sum() + weight * answer["energy"] / 6.4

    least = min(map(total, all_answers(instance, reorders=False)))
    found = describe(instance, rules.min_cut(instance))
    assert total(found) == pytest.approx(least, rel=1e-6, abs=1e-7)


@pytest.mark.parametrize("seed", range(25))
def test_the_highest_frame_rate_is_met_and_a_higher_one_is_refused(seed):
    instance = random_instance(seed, 7)
    most = max(answer["frame_rate"] for answer in all_answers(instance, reorders=False))
    limited = instance.on(frame_rate=most)
    assert sustains(limited, describe(limited, rules.min_cut(limited)))
    with pytest.raises(zoo.UserError, match="No plan can sustain") as refusal:
        cut.sustaining_sides(instance.on(frame_rate=1.001 * most))
    assert most * 0.999 < float(str(refusal.value).split()[-1][:-1]) <= most * (1 + 1e-8)


@pytest.mark.parametrize("graph", [generate_graph(300, fat=0.4), generate_app(60, seed=1)])
def test_search_improves_large_graphs_repeatably_and_claims_no_proof(graph):
    instance = Instance(graph, Platform(7, 20))
    start = rules.eft(instance)
    first, again, other = (search.improve(instance, [start], range(10), seed) for seed in (1, 1, 2))
    assert describe(instance, first)["cost"] < describe(instance, start)["cost"]
    assert first == again != other
    assert not first.optimal


def test_annealing_alone_finds_the_optimum_of_a_small_graph():
    instance = Instance(generate_graph(20, seed=3), Platform(rules="published"))
    annealer = search.Search(instance, [rules.all_local(instance)])
    for _ in range(20):
        annealer.anneal()
    exact = search.improve(instance, [rules.eft(instance)], range(100))
    assert exact.optimal
    assert annealer.cost == pytest.approx(describe(instance, exact)["cost"])


def test_a_round_on_a_dense_graph_looks_at_a_bounded_number_of_parents(monkeypatch):
    sizes = np.random.default_rng(0).uniform(1e4, 1e6, (2, 600))
    graph = TaskGraph.of_sizes(tuple(range(600)), *sizes, np.transpose(np.triu_indices(600, 1)))
    instance, looks = Instance(graph, Platform()), []

    def anneal(tables, bounds, work, moves, current, best):
        looks.append(len(moves.dice) * np.ptp(tables.parent_starts[[moves.first, moves.horizon]]))

    monkeypatch.setattr(annealing, "anneal", anneal)
    search.improve(instance, [rules.all_local(instance)], range(20))
    assert 0 < max(looks) <= 2_000_000


@pytest.mark.slow
def test_the_simulator_and_the_scorers_agree_with_the_checker_in_any_order():
    batch = [random_instance(seed, 1 + seed % 12) for seed in range(200)]
    graphs, keys = to_graphs(batch), noise.split(np.arange(200, dtype=np.uint64), 3)
    policy, sampled = OffloadingPolicy(8, 4, 0, rule_prior=0.0), np.ones(3, bool)
    played = rollout.play_greedily(policy, OffloadingSimulator(), graphs, keys, sampled)
    state, steps = tf.nest.map_structure(np.array, played)
    specs = [graphs_spec(), *(tf.TensorSpec([None, None], kind) for kind in (tf.int32, tf.bool))]
    replay = tf.function(lambda g, *plans: Replay(g).score(*plans), specs, autograph=False)
    reordered = 0
    for row, instance in enumerate(batch):
        tasks, ranked = len(instance.graph), np.array(instance.rank_order)
        assert graphs.order.numpy()[row, :tasks].tolist() == instance.rank_order
        assert steps.valid[row, 0].tolist() == [step < tasks for step in range(12)]
        assert np.flatnonzero(steps.terminated[row, 0]).tolist() == [tasks - 1]
        positions, sides = state.positions[row, :, :tasks], state.offloaded[row, :, :tasks]
        plans = [Plan(ranked[x], y[x]) for x, y in zip(np.argsort(positions), sides, strict=True)]
        answers = [describe(instance, plan) for plan in plans]
        latency, energy, cost = np.transpose(
            [[x[k] for k in ("latency", "energy", "cost")] for x in answers]
        )
        assert state.bound[row] == pytest.approx(latency)
        assert state.energy[row] == pytest.approx(energy)
        # The dense rewards rank plans exactly as their costs do.
        earned = steps.reward[row].sum(axis=1) * float(graphs.unit[row])
        assert np.ptp(earned + cost) <= 1e-5 * cost.max() + 1e-9
        scored = replay(to_graphs([instance]), positions, sides)
        assert scored.cost.numpy() == pytest.approx(cost)
        assert scored.busiest.numpy() == pytest.approx(
            [1 / (x["frame_rate"] or np.inf) for x in answers]
        )
        assert search.Search(instance, plans[:1]).cost == pytest.approx(cost[0])
        assert as_actions(instance, plans[0]) == steps.executed[row, 0, :tasks].tolist()
        is_reordered = (np.diff(positions) < 0).any()
        assert not (is_reordered and instance.round_trips)
        reordered += is_reordered
    assert reordered > 30


@pytest.mark.slow
def test_every_row_of_the_public_reference_is_matched(public_data):
    cases = read_reference(public_data)
    assert len(cases) == 3200
    errors = worst_errors(cases)
    assert max(errors.values()) < 1e-6, errors


def test_the_reference_plans_are_reproduced(public_data):
    rows, cases = benchmark.read_cases()
    assert len(rows) == 78
    assert benchmark.worst_mismatch(rows, cases) < 1e-6
    local = [describe(case, rules.all_local(case))["latency"] for case in cases]
    assert local == pytest.approx([float(row["all_local"]) for row in rows], rel=1e-6)
