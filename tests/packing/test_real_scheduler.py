"""Plans, preferences and the extender, held to a real control plane on 127.0.0.1."""

import contextlib
import copy
import random
import signal
from collections import Counter

import numpy as np
import pytest
from kubernetes import client

import zoo
from benchmarks.packing import churn, control_plane
from zoo.kubernetes import objects, scheduler
from zoo.kubernetes.census import Census
from zoo.kubernetes.constraints import HOST_LABEL, PREFERRED, REQUIRED, NodeTable

pytestmark = pytest.mark.slow

ZONE, APPS, MIG = "topology.kubernetes.io/zone", "abcd", "nvidia.com/mig-1g.5gb"


def random_node(rng, index):
    labels = {ZONE: rng.choice("xyz"), "disk": rng.choice(["ssd", "hdd"])}
    labels = {key: value for key, value in labels.items() if rng.random() < 0.85}
    sizes = rng.choice([4, 8, 16]), 16384, rng.choice([0, 2, 40])
    node = control_plane.node(f"n{index}", *sizes, labels)
    # A resource of its own pins a pod to a node. A selector would change how spreading counts.
    others = {MIG: rng.choice("03"), "hugepages-2Mi": "8Mi", f"example.com/n{index}": "1000"}
    node["status"]["allocatable"].update(others)
    effects = [x for x in ("NoSchedule", "PreferNoSchedule") if rng.random() < 0.2]
    taints = [{"key": "team", "value": "ml", "effect": effect} for effect in effects]
    return node | {"spec": {"taints": taints, "unschedulable": rng.random() < 0.1}}


def random_selector(rng):
    others = {"key": "app", "operator": rng.choice(["In", "NotIn"]), "values": rng.sample(APPS, 2)}
    selector = rng.choice(
        [{"matchLabels": {"app": rng.choice(APPS)}}] * 3 + [{"matchExpressions": [others]}]
    )
    by_version = {"matchLabelKeys": ["version"]} if rng.random() < 0.2 else {}
    return {"labelSelector": selector, "topologyKey": rng.choice([HOST_LABEL, ZONE]), **by_version}


def random_pod(rng, index):
    def sometimes(chance, make):
        return [make() for _ in range(2) if rng.random() < chance / 2]

    def term():
        scopes = [{}] * 4 + [{"namespaces": ["kube-public"]}, {"namespaceSelector": {}}]
        return random_selector(rng) | rng.choice(scopes)

    def weighted():
        return {"weight": rng.randint(1, 100), "podAffinityTerm": term()}

    def spread(key, when):
        found = random_selector(rng) | {"topologyKey": key, "whenUnsatisfiable": when}
        found |= {
            x: rng.choice(["Honor", "Ignore"]) for x in ("nodeAffinityPolicy", "nodeTaintsPolicy")
        }
        domains = {"minDomains": rng.randint(1, 4)} if when == "DoNotSchedule" else {}
        return found | domains | {"maxSkew": rng.randint(1, 2)}

    def port():
        address = rng.choice(["", "10.0.0.1", "10.0.0.2"])
        return {
            "containerPort": 80,
            "hostPort": 80,
            "hostIP": address,
            "protocol": rng.choice(["TCP", "UDP"]),
        }

    labels = {"app": rng.choice(APPS), "version": rng.choice("12")}
    pod = control_plane.pod(
        f"p{index}", rng.choice([0.5, 1, 3]), 512, rng.choice([0, 0, 1]), **labels
    )
    pod["metadata"]["namespace"] = rng.choice(["default"] * 5 + ["kube-public"])
    spec, container = pod["spec"], pod["spec"]["containers"][0]
    container["ports"] = sometimes(0.3, port)[:1]
    container["resources"]["limits"] |= rng.choice(
        [{}] * 5 + [{MIG: "2"}, {"hugepages-2Mi": "6Mi"}]
    )
    on_ssd = {"matchExpressions": [{"key": "disk", "operator": "In", "values": ["ssd"]}]}
    spec["affinity"] = {
        kind: {REQUIRED: sometimes(0.15, term), PREFERRED: sometimes(0.2, weighted)}
        for kind in ("podAffinity", "podAntiAffinity")
    }
    liked = sometimes(0.2, lambda: {"weight": rng.randint(1, 100), "preference": on_ssd})
    spec["affinity"]["nodeAffinity"] = {PREFERRED: liked}
    spec["topologySpreadConstraints"] = [
        spread(key, when)
        for key in (HOST_LABEL, ZONE)
        for when in ("DoNotSchedule", "ScheduleAnyway")
        if rng.random() < 0.15
    ]
    spec["nodeSelector"] = {"disk": "ssd"} if rng.random() < 0.15 else {}
    spec["tolerations"] = sometimes(0.3, lambda: {"key": "team", "operator": "Exists"})
    if labels["app"] == "a" and pod["metadata"]["namespace"] == "default":
        owner = {"apiVersion": "apps/v1", "kind": "ReplicaSet", "name": "a", "uid": "1"}
        pod["metadata"]["ownerReferences"] = [owner | {"controller": True}]
    return pod


@pytest.fixture(scope="module")
def replica_set(plane):
    pod = control_plane.pod("a", 1, 1, app="a")
    template = {key: pod[key] for key in ("metadata", "spec")}
    spec = {"selector": {"matchLabels": {"app": "a"}}, "template": template}
    body = {"metadata": {"name": "a"}, "spec": spec}
    client.AppsV1Api(plane.api.api_client).create_namespaced_replica_set("default", body)


@contextlib.contextmanager
def on_nodes(plane, nodes):
    plane.add(nodes)
    # The scheduler has seen the nodes once it has bound a pod to the last.
    probe = control_plane.pod("probe", 0, 0)
    probe["spec"]["nodeSelector"] = {HOST_LABEL: nodes[-1]["metadata"]["name"]}
    probe["spec"]["tolerations"] = [{"operator": "Exists"}]
    control_plane.wait_for(lambda: plane.schedule(probe), "the nodes")
    plane.remove_pods()
    try:
        yield
    finally:
        plane.remove_pods()
        plane.api.delete_collection_node(_preload_content=False).read()


def random_cluster(seed):
    rng = random.Random(seed)
    nodes = [random_node(rng, index) for index in range(rng.randint(4, 9))]
    return nodes, [random_pod(rng, index) for index in range(45)]


@pytest.mark.parametrize("seed", range(6))
def test_it_accepts_every_pod_of_a_plan_and_has_no_room_for_the_others(plane, seed):
    nodes, pods = random_cluster(seed)
    method = ("policy", "first_fit", "least_allocated")[seed % 3]
    answer = zoo.load("packing").solve({"kind": "List", "items": nodes + pods}, method=method)
    planned, by_name = (dict(zip(answer["pods"], x, strict=True)) for x in (answer["nodes"], pods))
    assert 0 < len(answer["pending"]) < 35
    with on_nodes(plane, nodes):
        for name in answer.get("order") or filter(planned.get, planned):
            pinned = copy.deepcopy(by_name[name])
            pinned["spec"]["containers"][0]["resources"]["limits"][
                f"example.com/{planned[name]}"
            ] = "1"
            assert plane.schedule(pinned) == planned[name], name
        for pending in answer["pending"]:
            assert plane.schedule(by_name[pending["pod"]]) is None, pending


@pytest.mark.parametrize("seed", range(6, 10))
def test_with_our_configuration_it_takes_a_node_that_we_hold_most_preferred(
    plane, replica_set, seed
):
    nodes, pods = random_cluster(seed)
    cluster = scheduler.Cluster(NodeTable(list(map(objects.parse_node, nodes))), Census())
    narrowed = 0
    with on_nodes(plane, nodes):
        for pod in pods:
            template = objects.parse_pod(pod).template
            refused = np.any([where for _, where in scheduler.refusals(template, cluster)], axis=0)
            allowed = cluster.nodes.allows(template.constraint) & ~refused
            best = scheduler.most_preferred(template, cluster, allowed)
            node = plane.schedule(pod)
            assert best[cluster.nodes.index[node]] if node else not allowed.any(), pod
            cluster.census.add(template, node or "")
            narrowed += best.sum() < allowed.sum()
    assert narrowed > 5


def test_the_extender_packs_and_spreads_and_a_frozen_one_stops_nothing(plane):
    nodes = churn.make_nodes(6)
    rounds = churn.make_rounds(nodes, 100, rounds=2)
    with on_nodes(plane, nodes):
        default = churn.play(plane, rounds, "default-scheduler")
        with plane.extender("--model=packing"):
            ours = churn.play(plane, rounds, "zoo")
        assert ours["stranded"] < default["stranded"] / 2
        assert ours["replicas beside another"] == 0
        flags = "--model=placement", "--max_replicas=1", "--ignore=enforcement"
        with plane.extender(*flags) as process:
            plane.add([control_plane.pod(f"redis-{n}", 0.1, 1, app="redis") for n in range(20)])
            assert set(Counter(plane.settled().values()).values()) == {1}
            process.send_signal(signal.SIGSTOP)
            assert plane.schedule(control_plane.pod("late", 1, 1, app="redis"))
