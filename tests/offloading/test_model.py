"""The network, the shipped weights, the export, and training on a user's graphs."""

import functools
import json

import numpy as np
import pytest

import zoo
from zoo.core import noise, rollout
from zoo.core.learning import Draw, Setup
from zoo.exporting.servable import Servable
from zoo.problems.offloading import PROBLEM, generate_graph, write_graph
from zoo.problems.offloading.instances import Instance, Platform
from zoo.problems.offloading.learning import decoding
from zoo.problems.offloading.learning.data import OffloadingData
from zoo.problems.offloading.learning.network import OffloadingPolicy
from zoo.problems.offloading.learning.simulator import OffloadingSimulator
from zoo.problems.offloading.learning.tensors import arrange
from zoo.problems.offloading.signature import make_request
from zoo.problems.offloading.solution import Plan, describe
from zoo.problems.offloading.solvers import rules

from helpers import APP, ROOT, read_metrics

pytestmark = pytest.mark.slow

MIXED = [
    Instance(generate_graph(tasks, seed=tasks), platform)
    for tasks, platform in [
        (1, Platform()),
        (9, Platform(rules="published")),
        (17, Platform(3, 20, 2, 5, energy_weight=0.3)),
        (40, Platform()),
    ]
]


@pytest.fixture(scope="module")
def predict(shipped, tmp_path_factory):
    servable = Servable(zoo.export(shipped, tmp_path_factory.mktemp("export")))
    return functools.partial(servable.predict, "serving_default")


def test_an_untrained_policy_is_eft():
    got = decoding.compile_one_pass(OffloadingPolicy())(arrange(make_request(MIXED))).cost
    assert got.numpy() == pytest.approx([describe(x, rules.eft(x))["cost"] for x in MIXED])


def test_one_batched_pass_scores_as_the_steps_did_whatever_the_padding(shipped):
    keys = noise.split(np.arange(len(MIXED), dtype=np.uint64), 3)
    graphs = arrange(make_request(MIXED))
    played = rollout.play_sampled(shipped.network, OffloadingSimulator(), graphs, keys)
    scored = played.scored_by(shipped.network).log_prob
    np.testing.assert_allclose(scored[played.valid], played.log_prob[played.valid], atol=1e-4)

    alone = arrange(make_request(MIXED[1:2]))
    unpadded = rollout.play_sampled(shipped.network, OffloadingSimulator(), alone, keys[1:2])
    np.testing.assert_allclose(unpadded.log_prob[0], played.log_prob[1, :, :9], atol=1e-4)


@pytest.mark.parametrize(("rules", "most"), [("strict", 1.5), ("published", 3.0)])
def test_the_shipped_weights_keep_their_score(shipped, rules, most):
    cases = PROBLEM.generate(60, 5, Platform(rules=rules))
    costs = {
        method: np.array(
            [
                shipped.solve(c.graph, method=method, iterations=5, rules=rules)["cost"]
                for c in cases
            ]
        )
        for method in ("eft", "policy", "export", "best")
    }
    gap = {method: 100 * np.mean(cost / costs["best"] - 1) for method, cost in costs.items()}
    assert gap["export"] < 0.2 < gap["policy"] < most < gap["eft"]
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
        for m in ("eft", "export", "best")
    }
    assert max(latency["best"], latency["export"]) <= latency["eft"]


def test_served_rows_are_right_and_independent_of_neighbours_and_padding(predict):
    request = make_request(MIXED)
    for name, count in [("size", "task_count"), ("edge_to", "edge_count")]:
        beyond = np.arange(request[name].shape[1]) >= request[count][:, None]
        request[name][beyond] = -7
    reply = predict(request)
    for row, instance in enumerate(MIXED):
        tasks, alone = len(instance.graph), predict(make_request([instance]))
        order, offloaded = reply["order"][row], reply["offloaded"][row]
        assert order.tolist() == instance.rank_order + [-1] * (40 - tasks)
        assert offloaded.tolist() == alone["offloaded"][0].tolist() + [False] * (40 - tasks)
        answer = describe(instance, Plan(instance.rank_order, offloaded[instance.rank_order]))
        assert reply["latency"][row] == pytest.approx(answer["latency"])
        assert reply["energy"][row] == pytest.approx(answer["energy"])


@pytest.mark.parametrize(
    ("name", "value", "named"),
    [
        ("task_count", 0, "task_count must be"),
        ("task_count", -3, "task_count must be"),
        ("task_count", 10, "size has fewer"),
        ("edge_count", 2**31 - 1, "edge_count must be"),
        ("edge_count", 999, "edge_from has fewer"),
        ("size", np.nan, "size must be"),
        ("result_size", -1, "result_size must be"),
        ("edge_to", 9, "edge_to must be"),
        ("edge_to", MIXED[1].graph.edges[:, 0], "cycle"),
        ("uplink_mbps", 0, "uplink_mbps must be"),
        ("server_speed", np.inf, "server_speed must be"),
        ("rules", "loose", "rules must be"),
    ],
)
def test_a_faulty_row_gets_a_status_and_spoils_no_other(predict, name, value, named):
    request = make_request([MIXED[1]] * 2)
    request[name][0] = value
    reply = predict(request)
    assert named in reply["status"][0].decode()
    assert reply["status"][1] == b"ok"
    assert reply["latency"][0] == 0 < reply["latency"][1]


def test_the_example_request_is_answered(predict):
    (row,) = json.loads((ROOT / "testdata/offloading/request.json").read_text())["instances"]
    reply = predict({name: np.array([value]) for name, value in row.items()})
    assert reply["status"].tolist() == [b"ok"]


def test_a_meta_task_is_one_platform_and_flags_pin_it():
    data = OffloadingData(Setup(options={"rules": "published"}), validation_graphs=1)

    def shares(step, task):
        graphs = data.sample(Draw((0, step), task=task, rows=range(6)))
        assert not graphs.strict.numpy().any()
        return set(graphs.device_share.numpy())

    assert len(shares(0, None)) == 6
    assert len(shares(0, (1,))) == 1
    assert shares(0, (1,)) == shares(1, (1,)) != shares(0, (2,))


def test_a_users_graphs_are_split_without_overlap():
    own = [Instance(generate_graph(8, seed=seed), Platform()) for seed in range(20)]
    data = OffloadingData(Setup(own))

    def totals(sizes):
        return set(np.round(np.sum(sizes, axis=-1)))

    trained = totals(data.sample(Draw((0,), rows=range(300))).seconds[..., 0] * 2**20)
    tested = totals([instance.graph.size for instance in data.test])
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
