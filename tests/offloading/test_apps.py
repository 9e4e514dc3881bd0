"""Apps under the dataflow rules: their files, flags and sweeps, the weights and the export."""

import functools
import json

import numpy as np
import pytest

import zoo
from zoo.cli.main import main
from zoo.core.methods import Budget
from zoo.exporting.servable import Servable
from zoo.problems.offloading import PROBLEM, generate_app, write_graph
from zoo.problems.offloading.instances import DataflowInstance, Platform
from zoo.problems.offloading.signature import make_request
from zoo.problems.offloading.solution import Plan, describe

from helpers import APP, ROOT

SHOWCASE = APP.with_name("translator.gv")
LINK = {"uplink_mbps": 20, "downlink_mbps": 80, "rtt_ms": 30}
APPS = [
    DataflowInstance(
        generate_app(tasks, shape=shape, seed=tasks), Platform(**LINK, energy_weight=w)
    )
    for tasks, shape, w in [
        (1, "random", 0),
        (9, "random", 0),
        (17, "layers", 0.3),
        (30, "pipeline", 0),
    ]
]


def app(*tasks, edges=()):
    return {
        "tasks": [{"id": name} | task for name, task in zip("ab", tasks, strict=False)],
        "edges": list(edges),
    }


@pytest.mark.parametrize("suffix", [".json", ".gv"])
@pytest.mark.parametrize("seed", range(6))
def test_a_written_app_is_read_back_whole(tmp_path, suffix, seed):
    graph = generate_app(25, shape=["layers", "pipeline", "random"][seed % 3], seed=seed)
    write_graph(graph, tmp_path / f"app{suffix}")
    read = PROBLEM.read(tmp_path / f"app{suffix}", Platform()).graph
    for key in ("seconds", "server_seconds", "input_bytes", "output_bytes", "pinned", "edge_bytes"):
        np.testing.assert_array_equal(getattr(read, key), getattr(graph, key))
    np.testing.assert_array_equal(read.edges, graph.edges)


ONE, SIZED = {"seconds": 1}, {"size": 1, "result_size": 1}
TWICE = [["a", "b"], {"from": "a", "to": "b", "bytes": 3}]


@pytest.mark.parametrize(
    ("content", "flags", "message"),
    [
        (app(ONE, SIZED), {}, "task 'b' gives a size, and task 'a' gives seconds"),
        (app(ONE | SIZED), {}, "task 'a' gives both a size and seconds"),
        (app(ONE, {}), {}, "task 'b' has no seconds"),
        (app(ONE | {"result_size": 4}), {}, "task 'a' .* call it output_bytes"),
        (app(ONE, ONE | {"pinned": "cloud"}), {}, "task 'b' is pinned to 'cloud'"),
        (app(ONE | {"pinned": True}), {}, "task 'a' is pinned to 'True'"),
        (app(ONE, {"seconds": -1}), {}, "task 'b': seconds"),
        (app(ONE | {"server_seconds": "soon"}), {}, "task 'a': server_seconds"),
        (app(ONE, ONE, edges=TWICE), {}, "a -> b is given twice"),
        (app(ONE), {"rules": "strict"}, "Pass --rules=dataflow"),
        (app(SIZED), {"rules": "dataflow"}, "need each task's seconds"),
        (app(SIZED), {"rtt_ms": 5}, "--rtt_ms counts only"),
        (app(ONE), {"uplink_mbps": [5, 0]}, "uplink_mbps"),
        ("a [seconds=1]; b [seconds=-2]", {}, "line 1: seconds of task 'b'"),
        ("a [seconds=1, pinned=cloud]", {}, "line 1: task 'a' is pinned to 'cloud'"),
        ("node [seconds=1]; a -> b [size=5]", {}, "a -> b has a size"),
        ("a [seconds=1]; a -> end", {}, "task 'end' has no seconds"),
    ],
)
def test_a_faulty_app_is_refused_by_name(shipped, tmp_path, content, flags, message):
    if isinstance(content, str):
        (tmp_path / "app.gv").write_text(f"digraph {{ {content} }}")
        content = tmp_path / "app.gv"
    with pytest.raises(zoo.UserError, match=message):
        shipped.solve(content, method="eft", **flags)


def test_what_the_rules_cannot_honour_is_warned_of(shipped, caplog):
    shipped.solve(app(SIZED | {"pinned": "device"}), method="eft", device_gflops=3)
    assert "'pinned' of task 'a'" in caplog.text
    assert "--device_gflops is ignored" in caplog.text


def test_the_showcase_keeps_its_camera_and_screen_and_beats_every_rule(shipped):
    answer = shipped.solve(SHOWCASE, method="exact", iterations=20, **LINK)
    assert answer["optimal"]
    assert {"camera", "screen"}.isdisjoint(answer["offloaded"])
    for rule in ("all_local", "all_remote", "eft", "min_cut"):
        assert answer["latency"] <= shipped.solve(SHOWCASE, method=rule, **LINK)["latency"]
    assert answer["latency"] < 0.2


def test_several_rates_give_a_plan_for_each_and_a_plot(shipped, tmp_path, capsys, figures):
    flags = ["--model=offloading", f"--input={SHOWCASE}", "--method=exact", "--iterations=20"]
    assert main(["solve", *flags, "--uplink_mbps=100,1,10", f"--plot={tmp_path / 'a.png'}"]) == 0
    plans = json.loads(capsys.readouterr().out)["plans"]
    assert [plan["uplink_mbps"] for plan in plans] == [1, 10, 100]
    for plan in plans:
        alone = shipped.solve(SHOWCASE, method="exact", uplink_mbps=plan["uplink_mbps"])
        assert plan["latency"] == pytest.approx(alone["latency"])
        assert plan["latency"] <= min(plan["all_local_latency"], plan["all_remote_latency"])
    labels = [text.get_text() for text in figures[-1].axes[0].get_legend().texts]
    assert labels[:2] == ["all local", "all remote"]
    assert len(labels) - 2 == len({frozenset(plan["offloaded"]) for plan in plans}) > 1
    with pytest.raises(zoo.UserError, match="Only solve takes several"):
        zoo.evaluate(shipped, uplink_mbps=[1, 2], instances=2)


@pytest.mark.slow
def test_a_model_that_predates_the_rules_says_so_and_keeps_its_solvers():
    old = zoo.load(ROOT / "testdata" / "runs" / "offloading")
    for method in ("best", "policy", "export"):
        with pytest.raises(zoo.UserError, match="predates the dataflow rules"):
            old.solve(SHOWCASE, method=method)
    assert old.solve(SHOWCASE, method="exact", iterations=20, **LINK)["optimal"]


@pytest.mark.slow
def test_the_shipped_weights_keep_their_score(shipped):
    cases = PROBLEM.generate(60, 5, Platform(rules="dataflow", **LINK))
    costs = {
        name: np.array([shipped.method(name, x)(x, Budget(iterations=10))["cost"] for x in cases])
        for name in ("min_cut", "policy", "export", "best")
    }
    gap = {name: 100 * np.mean(cost / costs["best"] - 1) for name, cost in costs.items()}
    assert gap["export"] < 1.5 < gap["policy"] < 11 < gap["min_cut"]


@pytest.fixture(scope="module")
def predict(shipped, tmp_path_factory):
    servable = Servable(zoo.export(shipped, tmp_path_factory.mktemp("export")))
    return functools.partial(servable.predict, "dataflow")


@pytest.mark.slow
def test_served_plans_are_right_and_independent_of_neighbours_and_padding(predict):
    request = make_request(APPS)
    beyond = np.arange(30) >= request["task_count"][:, None]
    request["seconds"][beyond], request["pinned"][beyond] = -7, "nowhere"
    reply = predict(request)
    for row, instance in enumerate(APPS):
        order = reply["order"][row, : len(instance.graph)]
        assert order.tolist() == predict(make_request([instance]))["order"][0].tolist()
        answer = describe(instance, Plan(order, reply["offloaded"][row, order]))
        assert reply["latency"][row] == pytest.approx(answer["latency"])
        assert reply["energy"][row] == pytest.approx(answer["energy"])
    (row,) = json.loads(APP.with_name("dataflow_request.json").read_text())["instances"]
    reply = predict({name: np.array([value]) for name, value in row.items()})
    assert reply["offloaded"].tolist() == [[False, True, False]]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("changes", "named"),
    [
        ({"task_count": 10}, "seconds has fewer"),
        ({"seconds": np.nan}, "seconds must be"),
        ({"server_seconds": -1}, "server_seconds must be"),
        ({"pinned": "cloud"}, "pinned must be"),
        ({"edge_bytes": -2}, "edge_bytes must be"),
        ({"rtt_ms": -1}, "rtt_ms must be"),
        ({"edge_to": 9}, "edge_to must be"),
        ({"edge_from": 0, "edge_to": 1}, "given twice"),
        ({"edge_count": 1, "edge_from": 2, "edge_to": 2}, "cycle"),
    ],
)
def test_a_faulty_row_gets_a_status_and_spoils_no_other(predict, changes, named):
    request = make_request([APPS[1]] * 2)
    for name, value in changes.items():
        request[name][0] = value
    reply = predict(request)
    assert named in reply["status"][0].decode()
    assert reply["status"][1] == b"ok"


def test_a_round_trip_delay_makes_the_generated_graphs_apps(shipped):
    generated = shipped.problem.generate(3, 0, shipped.options({"rtt_ms": 20}))
    assert [instance.rules for instance in generated] == ["dataflow"] * 3
