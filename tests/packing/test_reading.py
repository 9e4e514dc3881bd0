"""Tables and kubectl's JSON."""

import copy
import json
import re

import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import zoo
from zoo.kubernetes import objects, resources
from zoo.kubernetes.constraints import NodeTable

from helpers import ROOT

DATA = ROOT / "testdata/packing"
CLUSTER = json.loads((DATA / "cluster.json").read_text())
PODS = {"name": ["a", "b"], "cpu": ["500m", "2"], "memory": ["1.5Gi", "129e6"], "num_gpu": [0, 1]}
NODES = {"name": ["x", "y"], "cpu_milli": [4000, 4000], "memory_mib": [4096, 4096], "gpu": [0, 2]}
REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"


def solve(pods, **flags):
    return zoo.load("packing").solve(pods, method="first_fit", **flags)


def container(cpu, **others):
    return {"resources": {"requests": {"cpu": cpu}}, **others}


def pod(**spec):
    return {"kind": "Pod", "metadata": {"name": "p"}, "spec": {"containers": [{}], **spec}}


@pytest.mark.parametrize(
    ("written", "value"),
    [
        ("500m", 0.5),
        ("1.5Gi", 1.5 * 2**30),
        ("129e6", 129e6),
        ("2E", 2e18),
        ("1E3", 1e3),
        (".5", 0.5),
    ],
)
def test_quantities(written, value):
    assert resources.quantity(written) == value


def test_a_request_is_counted_as_the_scheduler_does():
    sidecar = container("1", restartPolicy="Always")

    def cpus(**spec):
        return resources.pod_requests(pod(**spec)["spec"], {})["cpu"] / 1000

    assert cpus(containers=[container("1"), {"resources": {"limits": {"cpu": 2}}}]) == 3
    assert cpus(containers=[container("1")], initContainers=[container("4"), sidecar]) == 4
    assert cpus(containers=[container("1")], initContainers=[sidecar, container("4")]) == 5
    assert cpus(containers=[container("4")], initContainers=[sidecar], overhead={"cpu": 1}) == 6
    assert cpus(containers=[container("1")], resources={"requests": {"cpu": "3"}}) == 3


def test_a_cluster_from_kubectl_whether_in_one_file_or_two(caplog):
    answer = solve(DATA / "cluster.json")
    assert dict(zip(answer["pods"], answer["nodes"], strict=True)) == {
        "default/db": "web-a",
        "default/infer-1": "gpu-b",
        "default/infer-2": "gpu-a",
        "default/train": None,
        "default/cache": "web-a",
        "default/api-1": "web-b",
        "default/api-2": None,  # The others are tainted or cordoned.
    }
    pods, nodes = (
        {
            "kind": f"{kind}List",
            "items": [x | {"kind": None} for x in CLUSTER["items"] if x["kind"] == kind],
        }
        for kind in ("Pod", "Node")
    )
    assert solve(pods, nodes=nodes) | {"input": answer["input"]} == answer
    assert not caplog.text


def affinity(*terms):
    listed = [
        {
            "matchExpressions": [
                {"key": k, "operator": op, "values": values} for k, op, *values in term
            ]
        }
        for term in terms
    ]
    return {"affinity": {"nodeAffinity": {REQUIRED: {"nodeSelectorTerms": listed}}}}


@pytest.mark.parametrize(
    ("spec", "allowed"),
    [
        ({}, "ab"),
        ({"nodeSelector": {"zone": "1"}}, "a"),
        ({"tolerations": [{"operator": "Exists"}]}, "abcd"),
        ({"tolerations": [{"key": "team", "value": "ml"}]}, "abc"),
        ({"tolerations": [{"key": "team", "value": "web"}]}, "ab"),
        ({"tolerations": [{"key": "team", "operator": "Exists", "effect": "NoSchedule"}]}, "ab"),
        (affinity([("zone", "NotIn", "1")]), "b"),
        (affinity([("zone", "Gt", "0"), ("zone", "Lt", "2")]), "a"),
        (affinity([("zone", "Exists")], [("zone", "DoesNotExist")]), "ab"),
        (affinity([]), ""),
    ],
)
def test_constraints(spec, allowed):
    specs = {
        "a": {"taints": [{"key": "slow", "effect": "PreferNoSchedule"}]},
        "b": {},
        "c": {"taints": [{"key": "team", "value": "ml", "effect": "NoExecute"}]},
        "d": {"unschedulable": True},
    }
    nodes = [
        objects.parse_node(
            {"metadata": {"name": n, "labels": {"zone": "1"} if n == "a" else {}}, "spec": own}
        )
        for n, own in specs.items()
    ]
    found = NodeTable(nodes).allows(objects.parse_pod(pod(**spec)).template.constraint)
    assert (
        "".join(name for name, is_allowed in zip(specs, found, strict=True) if is_allowed)
        == allowed
    )


def test_columns_may_be_named_as_resources_are():
    pods = {"cpu": [1] * 3, "memory": [0] * 3, "nvidia.com/gpu": [1, 0, 0]}
    pods |= {"HugePages-2Mi": ["", "4Mi", "4Mi"], "app.kubernetes.io/version": [2] * 3}
    answer = solve(pods, nodes=NODES | {"hugepages-2Mi": ["0", "6Mi"]})
    assert answer["nodes"] == ["y", "y", None]
    assert answer["pending"][0]["lacked"] == ["hugepages-2Mi"]


def test_a_doubt_about_a_table_is_refused_until_it_is_waived():
    sharing = {"num_gpu": [1, 1], "gpu_milli": [500, 500], "node": ["y", "y"]}
    for name, columns in {"gpu_model": {"GPU model": ["", "T4"]}, "gpu_index": sharing}.items():
        with pytest.raises(zoo.UserError, match=f"--ignore={name}"):
            solve(PODS | columns, nodes=NODES)
        assert solve(PODS | columns, nodes=NODES, ignore=name)["ignored"] == [name]


def test_a_node_takes_only_so_many_pods():
    assert solve(PODS, nodes=NODES | {"pods": [0, 1]})["pending"] == [
        {"pod": "b", "lacked": ["pods"]}
    ]


@pytest.mark.parametrize("method", ["first_fit", "fgd", "policy", "export"])
def test_an_overfull_node_and_unused_columns_are_warned_of(method, caplog):
    pods = {"cpu": [1] * 3, "memory": [0] * 3, "gpu": [3, 0, 1], "node": ["y", "<none>", ""]}
    nodes = NODES | {"cpu_milli": [0, 9000]}
    answer = zoo.load("packing").solve(pods | {"end time": [1] * 3}, nodes=nodes, method=method)
    assert (answer["nodes"], answer["pending"][0]["lacked"]) == (["y", "y", None], ["gpu"])
    assert "run on 'y' request more than is there" in caplog.text
    assert "not used: end time. To let pods depart" in caplog.text


def test_the_formats_mix_and_pods_beside_the_nodes_count_as_running():
    gpu_pod = pod(containers=[{"resources": {"limits": {"nvidia.com/gpu": 1}}}])
    assert solve(gpu_pod, nodes=NODES)["nodes"] == ["y"]
    pods = {"cpu": [5], "memory": ["1Gi"], "s": [0], "e": [1]}
    assert solve(pods, nodes=CLUSTER, times="s,e")["nodes"] == ["web-b", "web-a", "gpu-b"]


def test_a_table_from_another_locale_gives_the_same_answer(tmp_path):
    table = pd.read_csv(DATA / "pods.csv")
    table = table.assign(cpu_milli=table["cpu_milli"] + 500)
    other = table.assign(cpu_milli=table["cpu_milli"] / 1000).rename(columns={"cpu_milli": "cpu"})
    text = other.rename(columns=str.upper).to_csv(index=False, sep=";", decimal=",")
    (path := tmp_path / "pods.csv").write_text(f"Pods\n\n{text}", "utf-8-sig", newline="\r\n")
    plain, saved = (solve(pods, nodes=DATA / "nodes.csv") for pods in (table, path))
    assert saved | {"input": None} == plain


def test_timestamps_order_the_pods():
    times = {
        "start": ["2026-01-02T00:00:00Z", "2026-01-01T23:00:00Z"],
        "end": ["", "2026-01-02 00:00:01"],
    }
    pods = PODS | {"cpu": [4, 4], "num_gpu": [1, 1]} | times
    assert solve(pods, nodes=NODES, times="start,end")["nodes"] == [None, "y"]
    pods["end"][1] = "2026-01-02T00:30:00+01:00"
    assert solve(pods, nodes=NODES, times="start,end")["nodes"] == ["y", "y"]


@pytest.mark.parametrize(
    ("pods", "nodes", "message"),
    [
        ({"memory": ["1Gi", "2 GB"]}, {}, "data row 2, column 'memory': '2 GB' is not a quantity"),
        ({"memory": [16, 16]}, {}, "'16' is under 1Mi"),
        ({"cpu": ["-1", "1"]}, {}, "'-1' is not a quantity"),
        ({"cpu_milli": [1, 1]}, {}, "cpu_milli and cpu mean the same"),
        ({"num_gpu": [0.5, 1]}, {}, "'0.5' is not a whole number"),
        ({"gpu_milli": [0, 1500]}, {}, "'1500' must be 0 without a GPU"),
        ({"node": ["z", ""]}, {}, "pod 'a' runs on 'z', which is not a node"),
        ({"node": ["", "y"], "gpu_index": ["", "2"]}, {}, "gpu_index of pod 'b' does not fit"),
        ({"gpu_index": ["", "first"]}, {}, "'first' is not a list of GPUs"),
        ({}, {"name": ["x", "x"]}, "--nodes: 2 nodes are named 'x'"),
        ({}, {"gpu": [0, 1025]}, "node 'y' is over the limit of 1024 GPUs"),
        ({}, {"cpu_milli": [None, 1]}, "column 'cpu_milli': '' is not a number of 0 or more"),
    ],
)
def test_faults_in_tables_are_named(pods, nodes, message):
    with pytest.raises(zoo.UserError, match=re.escape(message)):
        solve(PODS | pods, nodes=NODES | nodes)


@pytest.mark.parametrize(
    ("content", "flags", "message"),
    [
        (
            pod(containers=[container("1,5")]),
            {"nodes": NODES},
            "pod 'p': cpu is '1,5', not a quantity",
        ),
        (pod(nodeName="gone"), {"nodes": NODES}, "pod 'p' runs on 'gone'"),
        (pod(), {}, "Name the nodes with --nodes"),
        (pod(), {"nodes": pod()}, "there are no nodes"),
        (pod() | {"kind": "Deployment"}, {}, "it holds a Deployment"),
        (
            PODS | {"s": [0, 5], "e": [1, 6], "node": ["x", ""]},
            {"times": "s,e", "nodes": NODES},
            "pod 'a' has a node, but",
        ),
        (CLUSTER, {"times": "a,b"}, "--times names the columns of a table"),
        (
            PODS | {"s": [2, 2], "e": [1, 3]},
            {"times": "s,e", "nodes": NODES},
            "'1' is before the pod's 's'",
        ),
    ],
)
def test_other_faults_are_named(content, flags, message):
    with pytest.raises(zoo.UserError, match=re.escape(message)):
        solve(content, **flags)


@settings(max_examples=300)
@given(st.data(), st.sampled_from([None, 7, -1.5, "", "x", [], [1], {}, {"a": []}, True]))
def test_damaged_json_gets_an_answer_or_a_message(data, junk):
    damaged = inside = copy.deepcopy(CLUSTER)
    for depth in range(data.draw(st.integers(2, 8))):
        if isinstance(inside, dict | list) and inside:
            keys = list(inside) if isinstance(inside, dict) else range(len(inside))
            parent, key = inside, data.draw(st.sampled_from(keys)) if depth else "items"
            inside = parent[key]
    parent[key] = junk
    try:
        answer = solve(damaged)
    except zoo.UserError:
        return
    assert len(json.loads(json.dumps(answer, allow_nan=False))["nodes"]) in (6, 7, 8)
