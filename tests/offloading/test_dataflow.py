"""The dataflow rules: the checker, the solvers, the simulator and the export's scorer agree."""

import itertools

import numpy as np
import pytest
import tensorflow as tf
from hypothesis import given, settings
from hypothesis import strategies as st

import zoo
from benchmarks.offloading import dataflow as benchmark
from zoo.core import rollout
from zoo.problems.offloading import PROBLEM, generate_app, generate_graph
from zoo.problems.offloading.instances import (
    MIB,
    SHARED,
    DataflowGraph,
    DataflowInstance,
    Instance,
    Platform,
)
from zoo.problems.offloading.learning import flows
from zoo.problems.offloading.learning.network import OffloadingPolicy
from zoo.problems.offloading.learning.replay import Replay
from zoo.problems.offloading.learning.simulator import OffloadingSimulator
from zoo.problems.offloading.signature import make_request
from zoo.problems.offloading.solution import Plan, describe
from zoo.problems.offloading.solvers import rules, search


def random_app(seed, tasks):
    """Any DAG, numbered in any order, with pins and with zeros among its times and sizes."""
    rng = np.random.default_rng(seed)
    linked = np.triu(rng.random((tasks, tasks)) < rng.random(), 1)
    edges = rng.permutation(tasks)[np.argwhere(linked)]

    def amounts(count, scale=1):
        return scale * rng.lognormal(size=count) * (rng.random(count) < 0.75)

    graph = DataflowGraph(
        ids=tuple(range(tasks)),
        seconds=amounts(tasks),
        server_seconds=np.where(rng.random(tasks) < 0.5, amounts(tasks, 0.3), np.nan),
        input_bytes=amounts(tasks, MIB / 3) * (rng.random(tasks) < 0.5),
        output_bytes=amounts(tasks, MIB / 2),
        pinned=rng.choice([-1, -1, -1, -1, 0, 1], tasks),
        edges=edges,
        edge_bytes=np.where(rng.random(len(edges)) < 0.4, amounts(len(edges), MIB / 2), SHARED),
    )
    rates = 10 * rng.lognormal(size=2)
    weight, rtt = rng.choice([0, 0, 0.4, 1]), rng.choice([0, 400])
    return DataflowInstance(graph, Platform(*rates, energy_weight=weight, rtt_ms=rtt))


def apps(most):
    return st.builds(random_app, st.integers(0, 2**32), st.integers(1, most))


def all_sides(app):
    return [np.array(x) for x in itertools.product(*map(np.flatnonzero, app.allowed))]


def random_plan(app, rng):
    order = []
    while len(order) < len(app.graph):
        left = [t for t in range(len(app.graph)) if t not in order]
        order.append(rng.choice([t for t in left if set(app.graph.parents[t]) <= set(order)]))
    return Plan(order, [rng.choice(np.flatnonzero(app.allowed[task])) for task in order])


def test_a_schedule_worked_by_hand():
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
    for plan, named in [
        (Plan([0, 1, 2, 3], [True] * 4), "'a', which is pinned"),
        (Plan([1, 0, 2, 3], [False] * 4), "'b' twice, or before a parent"),
        (Plan([0, 1], [False] * 2), "leaves out 2"),
    ]:
        with pytest.raises(zoo.ZooError, match=named):
            describe(app, plan)


@settings(max_examples=40)
@given(apps(5))
def test_what_is_called_optimal_is_the_best_of_all_orders_and_sides(app):
    tasks, (parent, child) = len(app.graph), app.graph.edges.T
    orders = map(list, itertools.permutations(range(tasks)))
    orders = [x for x in orders if (np.argsort(x)[parent] < np.argsort(x)[child]).all()]
    least = min(describe(app, Plan(x, s[x]))["cost"] for x in orders for s in all_sides(app))
    searcher = search.DataflowSearch(app, [rules.all_local(app)], seed=0)
    searcher._moves = 1  # Annealing would hide a bound that cuts off the optimum.
    searcher.run_round()
    answer = describe(app, searcher.result())
    assert answer["optimal"]
    assert answer["cost"] == pytest.approx(least, rel=1e-9, abs=1e-12)


def test_an_unfinished_search_claims_no_proof():
    app = DataflowInstance(generate_app(60, shape="random", seed=1), Platform(20, 80))
    starts = search.rule_plans(app)
    found = describe(app, search.improve(app, starts, range(2)))
    assert not found["optimal"]
    assert found["cost"] < min(describe(app, start)["cost"] for start in starts)


@given(apps(7))
def test_the_minimum_cut_has_the_least_sum_of_times(app):
    def total(plan):
        answer, weight = describe(app, plan), app.platform.energy_weight
        spans = [x.get("device") or x["server"] for x in answer["schedule"]]
        spans += [(x["start"], x["end"]) for x in answer["transfers"]]
        return (1 - weight) * np.diff(spans).sum() + weight * answer["energy"] / 6.4

    order = app.rank_order
    least = min(total(Plan(order, sides[order])) for sides in all_sides(app))
    assert total(rules.min_cut(app)) == pytest.approx(least, rel=1e-6, abs=1e-7)


@pytest.mark.slow
def test_the_simulator_agrees_with_the_checker_in_a_batch_of_all_rule_sets():
    batch = [random_app(seed, 1 + seed % 12) for seed in range(120)]
    for seed, name in enumerate(["strict", "published"] * 4):
        batch.insert(3 * seed, Instance(generate_graph(9, seed=seed), Platform(rules=name)))
    graphs, simulator = flows.to_graphs(batch), OffloadingSimulator()
    keys = np.arange(len(batch), dtype=np.uint64)[:, None]
    policy = OffloadingPolicy(rule_prior=0.0, dataflow=True)
    state, _ = rollout.play_greedily(policy, simulator, graphs, keys, sampled=np.array([True]))
    for row, instance in enumerate(batch):
        assert graphs.order[row, : len(instance.graph)].numpy().tolist() == instance.rank_order
        plan = Plan(instance.rank_order, state.offloaded[row, 0, : len(instance.graph)].numpy())
        answer = describe(instance, plan)
        got = state.clocks.bound[row, 0], state.clocks.energy[row, 0]
        assert tuple(map(float, got)) == pytest.approx((answer["latency"], answer["energy"]))


@pytest.mark.slow
def test_the_exports_scorer_agrees_with_the_checker_in_any_order():
    plans_spec = [tf.TensorSpec([None, None], kind) for kind in (tf.int32, tf.bool)]
    score = tf.function(
        lambda request, *plans: Replay(flows.arrange(request)).score(*plans),
        input_signature=[flows.REQUEST_SPEC, *plans_spec],
        autograph=False,
    )
    for seed in range(100):
        app, rng = random_app(seed, 1 + seed % 12), np.random.default_rng(seed)
        plans = [random_plan(app, rng) for _ in range(4)]
        positions = np.array([np.argsort(plan.order)[app.rank_order] for plan in plans], np.int32)
        sides = np.take_along_axis(np.array([plan.offload for plan in plans], bool), positions, 1)
        got = score(make_request([app]), positions, sides).cost.numpy()
        assert got == pytest.approx([describe(app, plan)["cost"] for plan in plans])


def test_the_reference_plans_are_reproduced(public_data):
    rows, cases = benchmark.read_cases()
    assert len(rows) == 78
    assert benchmark.worst_mismatch(rows, cases) < 1e-6
    local = [describe(case, rules.all_local(case))["latency"] for case in cases]
    assert local == pytest.approx([float(row["all_local"]) for row in rows], rel=1e-6)
