"""The rules, the network in the graph and on the host, the checker and the export."""

import dataclasses
import math

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import zoo
from benchmarks.packing import trace
from zoo.core import host
from zoo.core.methods import Budget
from zoo.errors import ZooError
from zoo.problems.packing import generator, signature, solution, workload
from zoo.problems.packing.instances import PENDING, RULES, Assignment, Shapes, order_events
from zoo.problems.packing.solvers import potential, simulation

from helpers import ROOT

DATA = ROOT / "testdata/packing"
NODES = {"name": ["big", "small"], "cpu": [32, 8], "memory": ["64Gi", "32Gi"], "gpu": [2, 2]}


@pytest.fixture(scope="module")
def model():
    return zoo.load("packing")


def episode(seed, nodes, knows_workload=True):
    rng = np.random.default_rng(seed)
    drawn = generator.named(generator.draw_episode(generator.random_population(rng), nodes, rng))
    return drawn if knows_workload else dataclasses.replace(drawn, workload=None)


def pods(*requests, **columns):
    cpus, shares = zip(*requests, strict=True)
    return {"cpu": cpus, "memory": ["1Gi"] * len(cpus), "gpu_milli": shares, **columns}


@settings(max_examples=40)
@given(st.integers(0, 10_000), st.integers(1, 12), st.booleans())
def test_every_method_passes_the_checker(model, seed, nodes, knows_workload):
    instance = episode(seed, nodes, knows_workload)
    for method in ("policy", *RULES):
        answer = model.answer(instance, method, Budget())
        assert len(answer["pending"]) == answer["nodes"].count(None)
        assert all(0 <= share <= 1 for share in answer["allocated"].values())


@pytest.mark.parametrize(
    ("node", "mask", "complaint"),
    [
        ([0, 0], [1, 1], "puts 'row 2' where it does not fit"),
        ([0, 1], [1, 1], "puts 'row 2' where it does not fit"),
        ([0, 0], [1, 0], "puts 'row 2' where it does not fit"),
        ([0, PENDING], [1, 0], "leaves 'row 2' out, though it fits"),
    ],
    ids=["same GPU", "too little CPU", "no GPU", "not placed"],
)
def test_the_checker_catches(model, node, mask, complaint):
    instance = model.read(pods((1, 600), (9, 600)), model.options({"nodes": NODES}))
    assert not solution.describe(instance, Assignment(np.zeros(2, int), np.eye(2) > 0))["pending"]
    with pytest.raises(ZooError, match=complaint):
        solution.describe(instance, Assignment(np.array(node), np.outer(mask, [1, 0]) > 0))


@pytest.mark.parametrize(
    ("rule", "nodes", "gpus"),
    [
        ("first_fit", ["big", "big", "big"], [0, 1, 1]),
        ("best_fit", ["small", "small", "small"], [0, 1, 1]),
        ("most_allocated", ["small", "small", "small"], [0, 1, 1]),
        ("least_allocated", ["big", "big", "small"], [0, 1, 0]),
    ],
)
def test_a_rule_by_hand(model, rule, nodes, gpus):
    answer = model.solve(pods((3, 500), (4, 700), (1, 200)), nodes=NODES, method=rule)
    assert (answer["nodes"], answer["gpus"]) == (nodes, [[gpu] for gpu in gpus])


@pytest.mark.parametrize("method", ["fgd", "policy"])
def test_a_gap_is_kept_for_the_pods_that_will_need_it(model, method):
    running = pods((1, 500), (1, 200), (1, 300), node=["big", "big", ""], gpu_index=[0, 1, None])
    nodes = {name: values[:1] for name, values in NODES.items()}
    answer = model.solve(running, nodes=nodes, workload=pods((1, 500)), method=method)
    assert answer["gpus"] == [[0], [1], [1]]  # The tightest GPU would be 0.


def test_pending_pods_say_what_they_lacked(model, caplog):
    asked = pods((30, 1000), (9, 0), (1, 1000), (1, 1000), (4, 1000), (33, 0), (1, 1))
    asked["gpu_spec"] = [""] * 6 + ["H100"]
    answer = model.solve(asked, nodes=NODES, method="least_allocated")
    assert {each["pod"]: each["lacked"] for each in answer["pending"]} == {
        "row 2": ["cpu"],
        "row 5": ["cpu", "gpu"],
        "row 6": ["cpu"],
        "row 7": ["an allowed node"],
    }
    assert answer["placed_percent"] == pytest.approx(100 * 3000 / 4001)
    assert answer["allocated"] == pytest.approx({"cpu": 0.8, "memory": 3 / 96, "gpu": 0.75})
    assert "'row 6' (lacks cpu)" in caplog.text


@pytest.mark.parametrize("method", ["policy", "export", "fgd"])
def test_a_departure_frees_what_the_pod_had(model, method):
    times = {"from": [5, 0, 9, 7], "to": [6, 5, None, None], "node": ["", "big", "", ""]}
    answer = model.solve(pods(*[(30, 0)] * 4, **times), nodes=NODES, times="from,to", method=method)
    assert answer["nodes"] == ["big", "big", None, "big"]


def test_no_pod_leaves_before_it_has_come():
    times = np.array([[1, 1], [1, 2], [0, 9], [2, 2.0]])
    assert order_events(np.arange(4), times).tolist() == [2, 0, ~0, 1, ~1, 3]


@pytest.mark.parametrize("method", ["policy", "fgd"])
def test_without_a_workload_no_decision_depends_on_later_pods(model, method):
    table = pd.read_csv(DATA / "pods.csv")
    whole, start = (
        model.solve(rows, nodes=DATA / "nodes.csv", method=method) for rows in (table, table[:47])
    )
    assert whole["nodes"][:47] == start["nodes"]


def test_pods_that_contradict_the_workload_come_to_count_for_half(model):
    def last_known(stated):
        instance = model.read(
            pods(*[(1, 0)] * 200), model.options({"nodes": NODES, "workload": stated})
        )
        runs = list(workload.stretches(instance))
        assert np.concatenate([events for events, _ in runs]).tolist() == list(range(200))
        return runs[-1][1][instance.shape[0]] / runs[-1][1].sum()

    assert last_known(pods((1, 500))) == 0.5
    assert last_known(pods(*[(1, 0)] * 9, (1, 500))) == 0.9


def test_a_sample_of_many_shapes_keeps_their_means():
    rng, count = np.random.default_rng(0), 5000
    gpu = rng.choice([0, 300, 1000, 8000], count, p=[0.3, 0.3, 0.39, 0.01])
    shapes = Shapes(rng.lognormal(8, 0.5, count), rng.random(count), gpu, 0 * gpu)
    typical, weights = workload.typical(shapes, np.ones(count, int))
    assert len(weights) <= workload.MAX_TYPICAL
    means = [np.average(x, weights=weights) for x in (typical.cpu, typical.gpu)]
    assert means == pytest.approx([shapes.cpu.mean(), gpu.mean()], rel=0.08)


@pytest.mark.parametrize("seed", range(8))
def test_the_graph_and_the_host_give_the_same_scores(model, seed):
    instance, weights = episode(seed, 30), host.live_weights(model.network)
    half = dataclasses.replace(instance, events=instance.events[: len(instance.events) // 2])
    free, _ = solution.replay(half, simulation.by_rule("least_allocated", half))
    net = potential.make_potential(weights, workload.known(half, half.workload), 30)
    potential.refresh(net, free)
    for pod in range(5):
        request = signature.make_request(instance, free, instance.workload, np.array(pod))
        reply, shape = model.predict(request, "score"), instance.shape[pod]
        short, is_allowed = solution.shortages(instance, free, shape)
        fits = is_allowed & ~short.any(axis=0)
        np.testing.assert_array_equal(reply["score"][0] > -1e8, fits)
        for node in np.flatnonzero(fits):
            score, gpu = potential.score(net, free, node, instance.shapes, shape)
            assert reply["score"][0, node] == pytest.approx(score, abs=3 * potential.SCORE_STEP)
            assert gpu < 0 or reply["gpu_mask"][0, node] == 1 << gpu


def test_the_export_places_a_batch_as_the_policy_does(model):
    flags = {"nodes": DATA / "nodes.csv", "workload": DATA / "pods.csv"}
    ours, served = (model.solve(DATA / "pods.csv", method=m, **flags) for m in ("policy", "export"))
    assert served["nodes"][:40] == ours["nodes"][:40]
    assert served["placed_percent"] == pytest.approx(ours["placed_percent"], abs=2)


@pytest.mark.slow
def test_the_export_scores_a_large_cluster_in_blocks(model):
    instance = episode(2, 1100)
    instance = dataclasses.replace(instance, events=instance.events[:300])
    ours, served = (model.answer(instance, m, Budget())["nodes"] for m in ("policy", "export"))
    assert served[:20] == ours[:20]


@pytest.mark.parametrize(
    ("name", "value", "status"),
    [
        ("free_cpu", math.nan, "free_cpu must be from 0"),
        ("gpu_count", 3, "free_gpu has fewer than gpu_count columns"),
        ("free_gpu", 1001, "free_gpu must be from 0 to 1000"),
        ("pod_gpu", 1500, "pod_gpu must be from 0 to 999, or whole thousands"),
        ("pod_constraint", 2, "pod_constraint must be a row of allowed"),
        ("node_group", -1, "node_group must be a column of allowed"),
        ("node_count", 4, "free_cpu has fewer than node_count"),
        ("typical_count", 0, "typical_count must be from 1 to 128"),
    ],
)
@pytest.mark.parametrize("signature", ["serving_default", "score"])
def test_a_faulty_row_gets_a_status_and_spares_the_other(model, signature, name, value, status):
    request = {k: x.copy() for k, x in model._endpoints[signature].example.items()}
    request[name][0] = value
    first, second = model.predict(request, signature)["status"]
    assert (first[: len(status)], second) == (status, "ok")


def test_the_shipped_model_beats_every_rule_on_generated_clusters(model):
    instances = model.problem.generate(20, 0, model.options({}))
    means = {
        method: np.mean([model.answer(x, method, Budget())["placed_percent"] for x in instances])
        for method in ("policy", *RULES)
    }
    assert means.pop("policy") > max(means.values()) + 0.5


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "best_fit", "fgd"), [("default", 92.86, 95.23), ("gpuspec33", 80.39, 87.84)]
)
def test_the_published_results_are_reproduced(model, public_data, name, best_fit, fgd):
    listed = trace.read_pods(name)
    draws = [trace.draw(listed, seed) for seed in range(4)]
    for method, published in (("best_fit", best_fit), ("fgd", fgd)):
        answers = [model.solve(p, nodes=n, workload=listed, method=method) for p, n in draws]
        assert 100 * np.mean([x["allocated"]["gpu"] for x in answers]) == pytest.approx(
            published, abs=0.7
        )


@pytest.mark.slow
def test_a_short_run_learns(tmp_path, no_export):
    zoo.train("packing/quick", gin_param=["Stage.steps=30"], run_dir=tmp_path)
    validation = pd.read_csv(tmp_path / "metrics.csv")["validation"].dropna()
    assert validation.iloc[-1] > validation.iloc[0] + 1


@pytest.mark.slow
def test_training_on_a_history_holds_out_its_end(tmp_path, no_export):
    history = pd.read_csv(DATA / "pods.csv")
    history = history.assign(start=history.index, end=history.index + 70)
    flags = {"nodes": DATA / "nodes.csv", "times": "start,end", "gin_param": ["Stage.steps=2"]}
    tuned = zoo.train("packing/adapt", init="packing", input=history, run_dir=tmp_path, **flags)
    assert "last fifth of the pods" in (tmp_path / "evaluation.json").read_text()
    assert tuned.solve(DATA / "cluster.json")["pending"][0]["pod"] == "default/api-2"
    in_memory = {"nodes": pd.read_csv(DATA / "nodes.csv"), "run_dir": tmp_path / "frame"}
    with pytest.raises(zoo.UserError, match="cannot record nodes"):
        zoo.train("packing/adapt", input=history, **in_memory)
    with pytest.raises(zoo.UserError, match="9 pods are too few"):
        zoo.train("packing/adapt", input=history[:9], run_dir=tmp_path / "few", **flags)
