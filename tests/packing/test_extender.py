"""The scheduler extender: by itself, and with a real control plane on 127.0.0.1."""

import asyncio
import signal
from collections import Counter

import pytest
from aiohttp.test_utils import TestClient, TestServer

import zoo
from benchmarks.packing import burst, control_plane
from zoo.kubernetes import cluster, extender, objects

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
    return model.problem.ranker(model.record.arguments, model.predict, model.options(flags), "app")


@pytest.fixture(scope="module")
def packing():
    (rank := ranker("packing")).warm_up()
    return rank


def post(rank, view, body):
    async def exchange():
        async with TestClient(TestServer(extender.make_app(rank, view))) as client:
            reply = await client.post("/prioritize", json=body)
            return reply.status, await reply.json()

    return asyncio.run(exchange())


def choice(rank, view, asked, names="ab"):
    status, scores = post(rank, view, {"Pod": asked, "Nodes": None, "NodeNames": list(names)})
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
    view = view_of([("a", 8, 8192, 40), ("b", 8, 8192, 1)], [pod("huge", 1, 2**41)])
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


@pytest.mark.slow
def test_a_model_on_a_server_gives_the_same_advice(packing):
    view = view_of([("a", 64, 8192, 8), ("b", 64, 8192, 8)], [pod("old", 4, 64, 1, node="b")])
    asked = objects.parse_pod(pod("new", 4, 64, 1))
    with serving("--model=packing", "--built_in", ready=["packing"]) as server:
        remote = ranker("packing", server.url)(asked, "ab", view.snapshot(asked))
    assert remote == pytest.approx(packing(asked, "ab", view.snapshot(asked)))
    assert set(remote) == {"a", "b"}


def test_the_command_refuses_what_it_cannot_do(refuses, tmp_path):
    assert "A model for routing cannot schedule pods" in refuses("extender", "--model=routing")
    flags = "extender", "--model=packing", "--port=0", f"--kubeconfig={tmp_path / 'none'}"
    assert "No cluster is configured" in refuses(*flags)
    assert "neither --nodes nor --times" in refuses(*flags, "--nodes=nodes.csv")


@pytest.fixture(scope="module")
def plane(tmp_path_factory):
    if not control_plane.is_installed():
        pytest.skip(f"needs {', '.join(control_plane.PROGRAMS)} on PATH")
    with control_plane.ControlPlane(tmp_path_factory.mktemp("kubernetes")) as started:
        started.start()
        started.add(burst.make_burst()[0])
        yield started


@pytest.mark.slow
def test_a_burst_without_the_extender_with_it_and_across_a_restart(plane):
    nodes, pods = burst.make_burst()
    found = burst.run_bursts(plane, pods)
    print(*(f"{name}: {outcome}" for name, outcome in found.items()), sep="\n")
    assert found["with"].gpus > found["without"].gpus + 20
    assert found["restarted"].gpus > found["without"].gpus
    for outcome in found.values():  # Nothing is overfull, and what is pending fits nowhere.
        bound = [
            p | {"spec": p["spec"] | {"nodeName": outcome.nodes[p["metadata"]["name"]]}}
            for p in pods
        ]
        answer = zoo.load("packing").solve(
            {"kind": "List", "items": nodes + bound}, method="first_fit"
        )
        assert answer["nodes"] == [outcome.nodes[name] for name in answer["pods"]]


@pytest.mark.slow
def test_placement_is_followed_and_a_frozen_extender_stops_nothing(plane):
    with plane.extender("--model=placement", "--max_replicas=1", "--ignore=enforcement") as process:
        plane.add([control_plane.pod(f"redis-{n}", 0.1, 1, app="redis") for n in range(30)])
        assert set(Counter(plane.settled().values()).values()) == {1}
        process.send_signal(signal.SIGSTOP)
        plane.add([control_plane.pod(f"late-{n}", 1, 1, app="redis") for n in range(3)])
        assert all(plane.settled().values())
    plane.remove_pods()
