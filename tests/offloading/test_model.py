"""The network, the shipped weights, the export, and training on a user's graphs."""

import dataclasses
import json

import numpy as np
import pytest
import tensorflow as tf

import zoo
from zoo.core import interruptible, noise, rollout
from zoo.core.learning import Draw, Setup
from zoo.core.methods import Budget
from zoo.problems.offloading import PROBLEM, generate_app, generate_graph, write_graph
from zoo.problems.offloading.instances import Instance
from zoo.problems.offloading.learning.data import OffloadingData
from zoo.problems.offloading.learning.network import OffloadingPolicy
from zoo.problems.offloading.learning.one_pass import compile_one_pass
from zoo.problems.offloading.learning.simulator import OffloadingSimulator
from zoo.problems.offloading.learning.tensors import to_graphs
from zoo.problems.offloading.options import Platform
from zoo.problems.offloading.signature import SIGNATURES, make_request
from zoo.problems.offloading.solution import Plan, describe
from zoo.problems.offloading.solvers import rules

from helpers import APP, ROOT, read_metrics

pytestmark = pytest.mark.slow

SIZED = [
    Instance(generate_graph(tasks, seed=tasks), platform)
    for tasks, platform in [
        (1, Platform()),
        (9, Platform(rules="published")),
        (17, Platform(3, 20, 2, 5, energy_weight=0.3)),
        (40, Platform()),
    ]
]
LINK = {"uplink_mbps": 20, "downlink_mbps": 80, "rtt_ms": 30}
APPS = [
    Instance(generate_app(tasks, shape=shape, seed=tasks), Platform(**LINK, energy_weight=weight))
    for tasks, shape, weight in [
        (1, "random", 0),
        (9, "random", 0),
        (17, "layers", 0.3),
        (30, "pipeline", 0),
    ]
]
BATCHES = {"serving_default": SIZED, "dataflow": APPS, "constrained": APPS + SIZED}


def test_an_untrained_policy_is_eft_with_round_trips():
    got = compile_one_pass(OffloadingPolicy(8, 4, 1))(to_graphs(SIZED)).cost
    assert got.numpy() == pytest.approx([describe(x, rules.eft(x))["cost"] for x in SIZED])


def test_one_batched_pass_scores_as_the_steps_did_whatever_the_padding(shipped):
    play = tf.function(rollout.play_sampled, reduce_retracing=True, autograph=False)
    keys, simulator = noise.split(np.arange(8, dtype=np.uint64), 3), OffloadingSimulator()
    played = play(shipped.network, simulator, to_graphs(APPS + SIZED, 44), keys)
    scored = played.scored_by(shipped.network).log_prob
    np.testing.assert_allclose(scored[played.valid], played.log_prob[played.valid], atol=1e-4)
    unpadded = play(shipped.network, simulator, to_graphs(APPS[1:2]), keys[1:2])
    np.testing.assert_allclose(unpadded.log_prob[0], played.log_prob[1, :, :9], atol=1e-4)


@pytest.mark.parametrize(
    ("flags", "export", "policy"),
    [({"rules": "strict"}, 0.15, 1.5), ({"rules": "published"}, 0.3, 3.0), (LINK, 0.7, 6)],
)
def test_the_shipped_weights_keep_their_score(shipped, flags, export, policy):
    cases = PROBLEM.generate(40, 5, Platform(**flags))
    costs = {
        name: np.array([shipped.method(name)(x, Budget(iterations=5))["cost"] for x in cases])
        for name in ("eft", "policy", "export", "best")
    }
    gap = {method: 100 * np.mean(cost / costs["best"] - 1) for method, cost in costs.items()}
    assert gap["export"] < export < gap["policy"] < policy < gap["eft"]
    for better in ("export", "best"):
        assert (costs[better] <= np.minimum(costs["eft"], costs["policy"]) * (1 + 1e-9)).all()


def test_the_plan_does_not_depend_on_the_unit_of_size(shipped):
    content = json.loads(APP.with_suffix(".json").read_text())
    plan = shipped.solve(content, method="policy")
    for task in content["tasks"]:
        task.update(size=task["size"] / 1024, result_size=task["result_size"] / 1024)
    small = shipped.solve(content, method="policy")
    assert small["offloaded"] == plan["offloaded"]
    assert small["latency"] == pytest.approx(plan["latency"] / 1024)


@pytest.mark.parametrize("method", ["best", "export", "policy", "exact"])
def test_a_graph_of_empty_tasks(shipped, method, tmp_path):
    empty = {"tasks": [{"size": 0, "result_size": 0}] * 3, "edges": [[0, 2], [2, 1]]}
    answer = shipped.solve(empty, method=method, plot=tmp_path / "plan.svg")
    assert (answer["latency"], answer["order"]) == (0, [0, 2, 1])


def test_a_large_graph_is_no_worse_than_eft(shipped):
    graph = generate_graph(500)
    latency = {
        m: shipped.solve(graph, method=m, iterations=3)["latency"]
        for m in ("eft", "policy", "export", "best")
    }
    assert max(latency.values()) == latency["eft"]


def test_best_skips_a_pass_that_the_limit_has_no_room_for(shipped, monkeypatch):
    shipped.method("best")
    monkeypatch.setattr(interruptible, "call", None)
    assert shipped.solve(generate_graph(300), time_limit=0.05)["latency"] > 0


@pytest.mark.parametrize("name", SIGNATURES)
def test_served_rows_are_right_and_independent_of_neighbours_and_padding(shipped, name):
    request = make_request(BATCHES[name], SIGNATURES[name])
    for key in request.keys() & {"size", "seconds", "edge_to"}:
        count = request["edge_count" if key == "edge_to" else "task_count"]
        request[key][np.arange(request[key].shape[1]) >= count[:, None]] = -7
    reply = shipped.predict(request, name)
    for row, instance in enumerate(BATCHES[name]):
        order, padding = np.split(reply["order"][row], [len(instance.graph)])
        alone = shipped.predict(make_request([instance], SIGNATURES[name]), name)
        assert (order.tolist(), set(padding) - {-1}) == (alone["order"][0].tolist(), set())
        answer = describe(instance, Plan(order, reply["offloaded"][row, order]))
        for key in ("latency", "energy", "frame_rate"):
            assert reply[key][row] == pytest.approx(answer[key])


@pytest.mark.parametrize("seed", range(6))
def test_the_export_honours_a_single_cut_and_a_frame_rate(shipped, seed):
    graph = dataclasses.replace(generate_app(60, shape="layers", seed=seed), single_cut=True)
    instance, budget = Instance(graph, Platform(**LINK)), Budget(iterations=5)
    assert shipped.method("policy")(instance, budget)["latency"] > 0  # The checker has passed it.
    request = make_request([instance.on(frame_rate=1e6)])
    assert "no plan was found" in shipped.predict(request, "constrained")["status"][0]
    with pytest.raises(zoo.UserError, match="No plan can sustain") as refusal:
        shipped.method("export")(instance.on(frame_rate=1e6), budget)
    limited = instance.on(frame_rate=0.97 * float(str(refusal.value).split()[-1][:-1]))
    served, exact = (shipped.method(name)(limited, budget) for name in ("export", "exact"))
    assert served["frame_rate"] >= limited.platform.frame_rate
    assert served["latency"] <= 1.05 * exact["latency"]


@pytest.mark.parametrize(
    ("name", "changes", "named"),
    [
        ("serving_default", {"task_count": 0}, "task_count must be"),
        ("serving_default", {"task_count": -3}, "task_count must be"),
        ("serving_default", {"task_count": 10}, "size has fewer"),
        ("serving_default", {"edge_count": 2**31 - 1}, "edge_count must be"),
        ("serving_default", {"edge_count": 999}, "edge_from has fewer"),
        ("serving_default", {"size": np.nan}, "size must be"),
        ("serving_default", {"result_size": -1}, "result_size must be"),
        ("serving_default", {"edge_to": 9}, "edge_to must be"),
        ("serving_default", {"edge_to": SIZED[1].graph.edges[:, 0]}, "cycle"),
        ("serving_default", {"uplink_mbps": 0}, "uplink_mbps must be"),
        ("serving_default", {"server_speed": np.inf}, "server_speed must be"),
        ("serving_default", {"rules": "loose"}, "rules must be"),
        ("serving_default", {"edge_from": 0, "edge_to": 1}, "ok"),
        ("dataflow", {"task_count": 10}, "seconds has fewer"),
        ("dataflow", {"seconds": np.nan}, "seconds must be"),
        ("dataflow", {"server_seconds": -1}, "server_seconds must be"),
        ("dataflow", {"pinned": "cloud"}, "pinned must be"),
        ("dataflow", {"edge_bytes": -2}, "edge_bytes must be"),
        ("dataflow", {"rtt_ms": -1}, "rtt_ms must be"),
        ("dataflow", {"edge_to": 9}, "edge_to must be"),
        ("dataflow", {"edge_from": 0, "edge_to": 1}, "given twice"),
        ("dataflow", {"edge_count": 1, "edge_from": 2, "edge_to": 2}, "cycle"),
        ("constrained", {"frame_rate": -1}, "frame_rate must be"),
        ("constrained", {"rules": "loose"}, "rules must be"),
        ("constrained", {"rules": "strict"}, "rtt_ms and edge_bytes must be 0"),
    ],
)
def test_a_row_gets_its_status_and_spoils_no_other(shipped, name, changes, named):
    request = make_request([BATCHES[name][1]] * 2, SIGNATURES[name])
    for key, value in changes.items():
        request[key][0] = value
    reply = shipped.predict(request, name)
    assert named in reply["status"][0]
    assert reply["status"][1] == "ok"
    assert (reply["latency"] > 0).tolist() == [named == "ok", True]


def test_a_stored_model_keeps_to_rank_order_and_answers_as_it_did():
    stored = ROOT / "testdata" / "runs" / "unfinished_2" / "offloading"
    model = zoo.load(stored)
    answers = [model.method("policy")(x, Budget()) for x in APPS[1:]]
    for instance, answer in zip(APPS[1:], answers, strict=True):
        assert answer["order"] == [instance.graph.ids[task] for task in instance.rank_order]
    # Format 2's own code gave these.
    assert [answer["cost"] for answer in answers] == pytest.approx(
        [0.149012658, 0.217004848, 0.113162181]
    )
    assert model.method("export")(APPS[3], Budget())["cost"] <= answers[2]["cost"]


def test_a_meta_task_is_one_platform_and_flags_pin_it():
    data = OffloadingData(Setup(options={"rules": "published"}), validation_graphs=1)

    def shares(step, task):
        graphs = data.sample(Draw((0, step), task=task, rows=range(6)))
        assert not graphs.downloads_queue.numpy().any()
        return set(graphs.device_share.numpy().round(9))

    assert len(shares(0, None)) == 6
    assert len(shares(0, (1,))) == 1
    assert shares(0, (1,)) == shares(1, (1,)) != shares(0, (2,))


def test_a_users_graphs_are_split_without_overlap():
    own = [Instance(generate_graph(8, seed=seed), Platform()) for seed in range(20)]
    data = OffloadingData(Setup(own))

    def totals(sizes):
        return set(np.round(np.sum(sizes, axis=-1)))

    trained = totals(data.sample(Draw((0,), rows=range(300))).seconds[..., 0] * 2**20)
    tested = totals([instance.graph.input_bytes for instance in data.test])
    assert (len(trained), len(tested), len(trained & tested)) == (14, 3, 0)
    assert "trained on" in OffloadingData(Setup(own[:3])).test_description


@pytest.mark.usefixtures("no_export")
def test_meta_training_then_adapting_to_a_users_graphs(tmp_path):
    small = ["Stage.steps=1", "Rollouts.batch_size=12", "Run.report_instances=2"]
    tiny = ["Reptile.tasks=2", "OffloadingData.validation_graphs=4"]
    meta = zoo.train("offloading/mrlco", gin_param=small + tiny, run_dir=tmp_path / "meta")
    (tmp_path / "graphs").mkdir()
    for seed in range(14):
        write_graph(generate_graph(6 + seed, seed=seed), tmp_path / "graphs" / f"{seed}.gv")
    run = tmp_path / "mine"
    zoo.train(
        "offloading/adapt", gin_param=small, init=meta, input=tmp_path / "graphs", run_dir=run
    )
    report = json.loads((run / "evaluation.json").read_text())
    assert (report["instances"], report["description"]) == (2, "held out from the input")
    assert float(read_metrics(run)[-1]["gradient_norm"]) > 0


@pytest.mark.usefixtures("no_export")
def test_the_shipped_recipe_runs(tmp_path):
    steps = ["imitate/Stage.steps=2", "reinforce/Stage.steps=2"]
    small = ["OffloadingData.validation_graphs=4", "OffloadingData.test_apps=2"]
    small += ["Demonstrations.batch_size=16"]
    zoo.train("offloading/default", gin_param=steps + small, run_dir=tmp_path)
    rows = [(row["stage"], row["step"]) for row in read_metrics(tmp_path)]
    assert rows == [("imitate", "0"), ("imitate", "2"), ("reinforce", "0"), ("reinforce", "2")]
    report = json.loads((tmp_path / "evaluation.json").read_text())
    assert "dataflow" in report["description"]
    assert "of eft under published" in report["further_notes"][0]
