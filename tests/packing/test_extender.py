"""The scheduler extender, without a control plane."""

import asyncio
import io
import json

import numpy as np
import pytest
from aiohttp.test_utils import TestClient, TestServer

import zoo
from benchmarks.packing import control_plane
from zoo.core import host
from zoo.kubernetes import cluster, extender, objects
from zoo.problems.placement.solvers import mixes, rates

from helpers import run_python
from servers import serving


def pod(name, *requests, node=None, **labels):
    made = control_plane.pod(name, *requests, **labels)
    made["metadata"]["uid"], made["spec"]["nodeName"] = name, node
    return made


def view_of(nodes, pods=()):
    view = cluster.ClusterView()
    view.replace("nodes", [control_plane.node(*each) for each in nodes])
    view.replace("pods", list(pods))
    return view


def ranker(name, server=None, **flags):
    model = zoo.load(name, server=server)
    return model.problem.ranker(model, model.options(flags), "app")


@pytest.fixture(scope="module")
def packing():
    (rank := ranker("packing")).warm_up()
    return rank


def post(rank, view, body, **settings):
    async def exchange():
        async with TestClient(TestServer(extender.make_app(rank, view, **settings))) as client:
            reply = await client.post("/prioritize", json=body)
            return reply.status, await reply.json()

    return asyncio.run(exchange())


def choice(rank, view, asked, names="ab", **settings):
    status, scores = post(
        rank, view, {"Pod": asked, "Nodes": None, "NodeNames": list(names)}, **settings
    )
    assert (status, [each["Host"] for each in scores]) == (200, list(names))
    return [each["Host"] for each in scores if each["Score"] == 10]


def test_a_recommended_node_counts_as_taken_until_the_api_server_says_otherwise(packing):
    view = view_of([("a", 8, 8192, 1), ("b", 8, 8192, 1)])
    first, second, third = (pod(name, 1, 64, 1) for name in "123")
    assert choice(packing, view, first) == choice(packing, view, first) == ["a"]
    assert choice(packing, view, second) == ["b"]
    assert choice(packing, view, third) == []
    view.apply("pods", second, is_deleted=True)
    view.apply("pods", pod("1", 1, 64, 1, node="b"), is_deleted=False)
    assert choice(packing, view, third) == ["a"]


def test_a_request_that_comes_after_the_binding_changes_nothing(packing):
    view = view_of([("a", 8, 8192, 1), ("b", 8, 8192, 1)], [pod("1", 1, 64, 1, node="b")])
    assert post(packing, view, {"Pod": pod("1", 1, 64, 1), "NodeNames": ["a", "b"]})[0] == 503
    assert choice(packing, view, pod("2", 1, 64, 1)) == ["a"]


def test_an_assumption_expires(packing, monkeypatch):
    monkeypatch.setattr(cluster, "_ASSUMED_SECONDS", -1)
    view = view_of([("a", 8, 8192, 1)])
    assert [choice(packing, view, pod(name, 1, 64, 1), "a") for name in "12"] == [["a"], ["a"]]


def test_whole_nodes_are_kept_for_large_pods(packing):
    pods = [
        pod("running", 4, 64, 1, node="b"),
        pod("waiting", 32, 64, 8),
        pod("x", 1, 1, node="gone"),
    ]
    view = view_of([("a", 64, 8192, 8), ("b", 64, 8192, 8)], pods)
    assert choice(packing, view, pod("new", 4, 64, 1), ["a", "b", "unknown"]) == ["b"]


def test_one_odd_object_does_not_stop_the_advice(packing, caplog):
    view = view_of([("a", 8, 8192, 2000), ("b", 8, 8192, 1)], [pod("huge", 1, 2**41)])
    assert choice(packing, view, pod("new", 1, 64, 1)) == ["b"]
    assert "'a' is left out" in caplog.text


def test_what_cannot_be_answered_is_an_error_that_the_scheduler_ignores(packing):
    view, body = view_of([("a", 8, 8192)]), {"Pod": pod("p", 1, 1)}
    assert post(packing, view, body)[0] == post(packing, view, [])[0] == 400
    body["Nodes"] = {"items": [{"metadata": {"name": "a"}}]}
    assert post(packing, view, body) == (200, [{"Host": "a", "Score": 10}])
    view.mark_outdated("pods")
    assert post(packing, view, body) == (
        503,
        {"error": "The view of the cluster is not up to date."},
    )


def test_placement_takes_the_app_from_a_label(caplog):
    rank = ranker("placement", max_replicas=1, ignore="enforcement")
    others = [pod(f"other-{n}", 0, 0, node="a", app="nginx") for n in range(8)]
    view = view_of(
        [(name, 8, 8192) for name in "abc"], [*others, pod("r", 0, 0, node="b", app="Redis")]
    )
    assert choice(rank, view, pod("new", 0, 0, app="redis"), "abc") == ["c"]
    assert choice(rank, view, pod("unlabelled", 0, 0), "abc") == []
    assert "'nginx' was not profiled" in caplog.text
    for other in others:
        other["metadata"]["ownerReferences"] = [{"kind": "DaemonSet"}]
    assert choice(rank, view_of([("a", 8, 8192)], others), pod("new", 0, 0, app="redis"), "a")


@pytest.mark.slow
def test_a_model_on_a_server_gives_the_same_advice(packing):
    view = view_of([("a", 64, 8192, 8), ("b", 64, 8192, 8)], [pod("old", 4, 64, 1, node="b")])
    asked = objects.parse_pod(pod("new", 4, 64, 1))
    with (
        serving("--model=packing", "--built_in", ready=["packing"]) as server,
        view.without(asked) as others,
    ):
        remote = ranker("packing", server.url)(asked.template, "ab", others)
        assert remote == pytest.approx(packing(asked.template, "ab", others), abs=1e-3)
    assert set(remote) == {"a", "b"}


def test_a_preference_is_never_overridden_unless_that_is_asked_for(packing):
    view = view_of([("a", 64, 8192, 8)], [pod("old", 4, 64, 1, node="b"), pod("big", 32, 64, 8)])
    retiring = {"taints": [{"key": "retiring", "effect": "PreferNoSchedule"}]}
    view.apply("nodes", control_plane.node("b", 64, 8192, 8) | {"spec": retiring}, False)
    body = {"Pod": pod("new", 4, 64, 1), "NodeNames": ["a", "b"]}
    assert [each["Score"] for each in post(packing, view, body)[1]] == [10, 0]
    assert choice(packing, view, body["Pod"], has_preferences=False) == ["b"]


def test_a_new_list_replaces_what_was_known(packing):
    view = view_of([("a", 8, 8192, 1), ("b", 8, 8192, 1)], [pod("old", 1, 64, 1, node="b")])
    view.replace("pods", [])
    view.replace("nodes", [control_plane.node("b", 8, 8192, 1)])
    assert choice(packing, view, pod("new", 1, 64, 1)) == ["b"]


def test_every_decision_is_logged_and_counted(packing):
    view, log = view_of([("a", 8, 8192, 1)]), io.BytesIO()

    async def exchange():
        async with TestClient(TestServer(extender.make_app(packing, view, log))) as client:
            for name in "123":
                await client.post(
                    "/prioritize", json={"Pod": pod(name, 1, 1, 1), "NodeNames": ["a"]}
                )
                if name == "2":
                    view.mark_outdated("pods")
            await client.post("/prioritize", data="{")
            return await (await client.get("/metrics")).text()

    metrics, lines = asyncio.run(exchange()), list(map(json.loads, log.getvalue().splitlines()))
    assert [(x["pod"], x["node"], x["outcome"]) for x in lines] == [
        ("1", "a", "model"),
        ("2", None, "no_opinion"),
        ("3", None, "outdated"),
        (None, None, "bad_request"),
    ]
    assert all(f'decisions_total{{outcome="{x["outcome"]}"}} 1.0' in metrics for x in lines)


def test_a_local_model_needs_no_tensorflow():
    script = (
        "import sys, zoo, zoo.cli.extender\n"
        "for model in map(zoo.load, ['packing', 'placement']):\n"
        "    model.problem.ranker(model, model.options({}), 'app').warm_up()\n"
        "print('tensorflow' in sys.modules)"
    )
    assert run_python("-c", script)[0] == "False\n"


def test_placement_predicts_the_same_throughputs_without_tensorflow():
    model, listed = zoo.load("placement"), mixes.list_mixes(7, 8)
    stored = rates.from_weights(host.weights_of(model, "zoo>PlacementPolicy"), 7, 8)
    np.testing.assert_allclose(
        stored(listed), model.network.throughput.on_host()(listed), atol=1e-4
    )


def test_the_command_refuses_what_it_cannot_do(refuses, tmp_path):
    assert "A model for routing cannot schedule pods" in refuses("extender", "--model=routing")
    flags = "extender", "--model=packing", "--port=0", f"--kubeconfig={tmp_path / 'none'}"
    assert "No cluster is configured" in refuses(*flags)
    assert "neither --nodes nor --times" in refuses(*flags, "--nodes=nodes.csv")
