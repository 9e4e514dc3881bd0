"""What the scheduler honours besides CPU, memory and GPUs, on cases that are worked by hand."""

import numpy as np
import pytest
import yaml

import zoo
from benchmarks.packing.control_plane import node, pod
from benchmarks.packing.extender import daemon
from zoo.kubernetes.constraints import HOST_LABEL, PREFERRED, REQUIRED
from zoo.problems.packing import plot

TWO = [node("a", 4, 8192), node("b", 4, 8192)]


@pytest.fixture(scope="module")
def solve():
    model = zoo.load("packing")

    def solve_items(*items, method="first_fit", **flags):
        return model.solve({"kind": "List", "items": list(items)}, method=method, **flags)

    return solve_items


def having(item, status=None, metadata=None, **spec):
    changes = {"spec": spec, "status": status or {}, "metadata": metadata or {}}
    return item | {key: item.get(key, {}) | own for key, own in changes.items()}


def term(app, **others):
    return {"labelSelector": {"matchLabels": {"app": app}}, "topologyKey": HOST_LABEL, **others}


def test_a_running_pod_keeps_others_away_in_the_namespaces_that_it_names(solve):
    def beside(*extra, **scope):
        apart = {"podAntiAffinity": {REQUIRED: [term("job", **scope)]}}
        db = having(pod("db", 1, 1), metadata={"namespace": "shop"}, nodeName="a", affinity=apart)
        return solve(*TWO, *extra, db, pod("job", 1, 1, app="job"))["nodes"][1]

    by_team = {"namespaceSelector": {"matchLabels": {"team": "ml"}}}
    assert [beside(), beside(namespaces=["default"]), beside(**by_team)] == ["a", "b", "b"]
    assert beside({"kind": "Namespace", "metadata": {"name": "default"}}, **by_team) == "a"


def test_a_pod_waits_for_a_later_one_that_it_requires(solve):
    web = having(pod("web", 1, 1), affinity={"podAffinity": {REQUIRED: [term("db")]}})
    answer = solve(*TWO, web, having(pod("db", 1, 1, app="db"), nodeSelector={HOST_LABEL: "b"}))
    assert (answer["nodes"], answer["order"]) == (["b", "b"], ["db", "web"])
    assert solve(*TWO, web)["pending"] == [{"pod": "web", "lacked": ["pod affinity"]}]


def test_priority_comes_first_and_a_nominated_pod_keeps_its_room(solve):
    low, high = pod("low", 3, 1), having(pod("high", 3, 1), priority=5)
    assert solve(TWO[0], low, high)["nodes"] == [None, "a"]
    promised = having(pod("promised", 3, 1), {"nominatedNodeName": "b"})
    assert solve(*TWO, low, promised)["nodes"] == ["a", "b"]
    # Its victim has not ended yet, and what is free there is kept for it.
    victim, small = having(pod("victim", 2, 1), nodeName="b"), pod("small", 1, 1)
    assert solve(TWO[1], victim, small, promised)["nodes"] == ["b", None, None]
    assert solve(TWO[1], victim, having(small, priority=1), promised)["nodes"] == ["b", "b", None]
    with_volume = having(promised, volumes=[{"persistentVolumeClaim": {"claimName": "data"}}])
    assert solve(TWO[1], low, with_volume)["nodes"] == [None, None]


def test_a_dump_is_its_own_workload(solve):
    nodes = [node(f"n{n}", 64, 2**18, 4) for n in range(6)]
    pods = [pod(f"p{n}", 4, 1024, gpus) for n, gpus in enumerate([1] * 6 + [4] * 3)]
    assert not solve(*nodes, *pods, method="policy")["pending"]


@pytest.mark.parametrize(
    ("doubt", "spec"),
    [
        ("gates", {"schedulingGates": [{"name": "hold"}]}),
        ("volumes", {"volumes": [{"persistentVolumeClaim": {"claimName": "data"}}]}),
        ("resource_claims", {"resourceClaims": [{"name": "gpu"}]}),
        ("gangs", {"schedulingGroup": {"podGroupName": "gang"}}),
    ],
)
@pytest.mark.parametrize("method", ["policy", "export"])
def test_a_pod_that_cannot_be_judged_stays_pending_until_that_is_waived(solve, method, doubt, spec):
    items = TWO[0], having(pod("odd", 3, 1), **spec), pod("plain", 3, 1)
    answer = solve(*items, method=method)
    assert (answer["nodes"], answer["placed_percent"]) == ([None, "a"], 50)
    assert f"--ignore={doubt}" in answer["pending"][0]["reason"]
    answer = solve(*items, method=method, ignore=doubt)
    assert (answer["nodes"], answer["ignored"]) == (["a", None], [doubt])


@pytest.mark.parametrize(
    ("reason", "nodes"), [("Deferred", ["a", "b"]), ("Infeasible", ["a", "a"])]
)
def test_a_resize_counts_unless_it_is_infeasible(solve, reason, nodes):
    status = {
        "containerStatuses": [{"name": "main", "resources": {"requests": {"cpu": "1"}}}],
        "conditions": [{"type": "PodResizePending", "reason": reason}],
    }
    resized = having(pod("db", 3, 1), status, nodeName="a")
    assert solve(*TWO, resized, pod("new", 2, 1))["nodes"] == nodes


def test_deleted_and_orphaned_pods_take_no_room_but_one_that_is_ending_does(solve):
    deleted = {"deletionTimestamp": "2026-03-04T10:00:00Z"}
    old = [having(pod(name, 3, 1), None, deleted, nodeName=name) for name in ("", "gone", "a")]
    old[0]["metadata"]["name"] = "waiting"
    answer = solve(*TWO, *old, pod("new", 3, 1))
    assert (answer["pods"], answer["nodes"]) == (["a", "new"], ["a", "b"])


@pytest.mark.parametrize(("operator", "placed"), [("Gt", "a"), ("Lt", None)])
def test_a_toleration_may_compare_numbers(solve, operator, placed):
    tainted = having(TWO[0], taints=[{"key": "sla", "value": "950", "effect": "NoSchedule"}])
    tolerations = [{"key": "sla", "operator": operator, "value": "900"}]
    assert solve(tainted, having(pod("p", 1, 1), tolerations=tolerations))["nodes"] == [placed]


def test_gpus_may_be_sliced_or_labelled_but_not_handed_out_dynamically(solve):
    sliced = node("sliced", 64, 8192, 70, {"nvidia.com/gpu": "true"})
    pods = [
        having(pod(f"p{n}", 0, 0, 35), nodeSelector={"nvidia.com/gpu": "true"}) for n in range(3)
    ]
    answer = solve(sliced, *pods, method="policy")
    assert answer["gpus"] == [list(range(35)), list(range(35, 70)), []]
    with pytest.raises(zoo.UserError, match="at most 32 GPUs or time slices"):
        solve(sliced, *pods, method="export")
    claim = {
        "extendedResourceClaimStatus": {"requestMappings": [{"resourceName": "nvidia.com/gpu"}]}
    }
    with pytest.raises(zoo.UserError, match="--ignore=dra"):
        solve(*TWO, having(pod("held", 1, 1, 1), claim, nodeName="a"), pod("new", 1, 1, 1))


def test_preferences_decide_before_the_model_and_the_export_refuses_them(solve):
    apart = {"podAntiAffinity": {PREFERRED: [{"weight": 1, "podAffinityTerm": term("web")}]}}
    owned = {"ownerReferences": [{"kind": "ReplicaSet", "name": "web"}]}
    for change in ({"affinity": apart}, {"metadata": owned}):
        items = [*TWO, *(having(pod(name, 1, 1, app="web"), **change) for name in "12")]
        assert solve(*items, method="policy")["nodes"] == ["a", "b"]
        with pytest.raises(zoo.UserError, match="cannot honour preferences, as pod '1'"):
            solve(*items, method="export")
        assert solve(*items, ignore="preferences")["nodes"] == ["a", "a"]
    report = zoo.evaluate("packing", input={"kind": "List", "items": items})
    assert {"policy", "export"} & {row["method"] for row in report["rows"]} == {"policy"}


def test_daemons_make_no_difference(solve):
    rng = np.random.default_rng(0)
    sizes = rng.choice([2, 4, 8], 30).tolist()
    jobs = [
        pod(f"job-{n}", 6 * x, 1024, x) for n, x in enumerate(rng.choice([1, 1, 2, 4], 70).tolist())
    ]

    def plan(daemons):
        nodes = [
            node(f"n{n}", 8 * x + 0.1 * daemons, 2**15 + 64 * daemons, x)
            for n, x in enumerate(sizes)
        ]
        pinned = [daemon(number, f"n{n}") for number in range(daemons) for n in range(30)]
        return solve(*nodes, *pinned, *jobs, method="policy")["nodes"][-70:]

    assert plan(6) == plan(0)


def test_yaml_gives_the_same_answer_or_a_message(solve, tmp_path):
    items = [*TWO, pod("p", 3, 1), pod("q", 3, 1)]
    (path := tmp_path / "dump.yaml").write_text(
        yaml.safe_dump_all(items), "utf-8-sig", newline="\r\n"
    )
    assert zoo.load("packing").solve(path, method="first_fit") | {"input": None} == solve(*items)
    for written in ("kind: [List", "kind: !!python/name:os.system"):
        path.write_text(written)
        with pytest.raises(zoo.UserError, match="not valid YAML"):
            zoo.load("packing").solve(path, method="first_fit")


def test_an_empty_node_has_nothing_stranded():
    model, items = zoo.load("packing"), [node("gpu", 16, 8192, 2), TWO[0]]
    items += [pod("small", 1, 1), *(pod(f"job-{n}", 8, 1, 1) for n in range(9))]
    instance = model.read({"kind": "List", "items": items}, model.options({}))
    assert plot._usable(instance, instance.free)[:, 1].tolist() == [0, 4000, 8192]
