"""Jobs that come and go beside services that spread, on a real control plane with mixed nodes.

    python -m benchmarks.packing.churn

It needs etcd, kube-apiserver and kube-scheduler on PATH. Every scheduler gets the same pods.
"""

import contextlib
import tempfile
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from benchmarks.data import offer_help, record
from benchmarks.packing import control_plane
from benchmarks.packing.control_plane import ControlPlane
from zoo.evaluation.report import interval
from zoo.evaluation.statistics import estimate
from zoo.kubernetes.constraints import HOST_LABEL, MODEL_LABEL, PREFERRED

Json = dict[str, Any]

SEEDS, ROUNDS, SERVICES, REPLICAS = range(20), 5, 6, 6
SCHEDULERS = {
    "default": "default-scheduler",
    "MostAllocated": "most-allocated",
    "ours": "zoo",
}

# CPUs, GiB, GPUs and their model.
_NODES = [(96, 768, 8, "A100"), (64, 256, 8, "V100"), (48, 384, 4, "A100"), (32, 128, 2, "T4")]
_JOBS = [(8, 32, 1), (4, 24, 1), (14, 64, 1), (16, 64, 2), (32, 160, 4), (60, 240, 8), (6, 16, 0)]
_JOB_SHARES = [0.3, 0.2, 0.13, 0.1, 0.07, 0.05, 0.15]
_CHOOSY_SHARE, _LEAVING_SHARE = 0.2, 0.3


class Round(NamedTuple):
    leaving: list[str]
    arriving: list[Json]


def make_nodes(copies: int = 15) -> list[Json]:
    """Returns four kinds of GPU node and one without GPUs, in three zones."""
    nodes = []
    for index, (cpus, gib, gpus, model) in enumerate([*_NODES, (16, 64, 0, "none")] * copies):
        labels = {MODEL_LABEL: model, "topology.kubernetes.io/zone": f"zone-{index % 3}"}
        nodes.append(control_plane.node(f"node-{index:02}", cpus, 1024 * gib, gpus, labels))
    return nodes


def gpus_of(item: Json) -> int:
    if item["kind"] == "Node":
        return int(item["status"]["allocatable"].get("nvidia.com/gpu", 0))
    return int(item["spec"]["containers"][0]["resources"]["limits"].get("nvidia.com/gpu", 0))


def make_rounds(nodes: list[Json], seed: int, rounds: int = ROUNDS) -> list[Round]:
    """In each round some jobs end, and new ones come until all together ask for all the GPUs."""
    rng, capacity = np.random.default_rng(seed), sum(map(gpus_of, nodes))
    live: dict[str, int] = {}
    found = []
    for number in range(rounds):
        leaving = [name for name in live if rng.random() < _LEAVING_SHARE]
        live = {name: gpus for name, gpus in live.items() if name not in leaving}
        arriving = []
        while True:
            cpus, gib, gpus = rng.choice(_JOBS, p=_JOB_SHARES).tolist()
            if sum(live.values()) + gpus > capacity:
                break
            job = control_plane.pod(name := f"job-{number}-{len(arriving)}", cpus, 1024 * gib, gpus)
            if gpus and rng.random() < _CHOOSY_SHARE:
                models = [model for _, _, most, model in _NODES if most >= gpus]
                job["spec"]["nodeSelector"] = {MODEL_LABEL: str(rng.choice(models))}
            live[name] = gpus
            arriving.append(job)
        for service in range(number, SERVICES, rounds):
            for replica in range(REPLICAS):
                arriving.insert(rng.integers(len(arriving) + 1), _replica(service, replica))
        found.append(Round(leaving, arriving))
    return found


def _replica(service: int, replica: int) -> Json:
    pod = control_plane.pod(f"service-{service}-{replica}", 2, 4096, app=f"service-{service}")
    term = {"labelSelector": {"matchLabels": pod["metadata"]["labels"]}, "topologyKey": HOST_LABEL}
    if service % 2:
        apart = {PREFERRED: [{"weight": 100, "podAffinityTerm": term}]}
        pod["spec"]["affinity"] = {"podAntiAffinity": apart}
    else:
        spread = term | {"maxSkew": 1, "whenUnsatisfiable": "ScheduleAnyway"}
        pod["spec"]["topologySpreadConstraints"] = [spread]
    return pod


def play(plane: ControlPlane, rounds: list[Round], scheduler: str) -> dict[str, float]:
    """A pod that finds no node gives up. Its GPUs are stranded, since the cluster has them free."""
    gpus, allocated, stranded = {}, [], []
    for leaving, arriving in rounds:
        plane.remove(set(leaving) & set(plane.settled()))
        gpus = {name: count for name, count in gpus.items() if name not in leaving}
        gpus |= {pod["metadata"]["name"]: gpus_of(pod) for pod in arriving}
        plane.add([pod | {"spec": pod["spec"] | {"schedulerName": scheduler}} for pod in arriving])
        nodes = plane.settled()
        plane.remove([name for name, node in nodes.items() if not node])
        allocated.append(sum(count for name, count in gpus.items() if nodes.get(name)))
        stranded.append(sum(gpus.values()) - allocated[-1])
    replicas = [
        (name.rpartition("-")[0], x) for name, x in nodes.items() if "service" in name and x
    ]
    plane.remove_pods()
    return {
        "allocated": float(np.mean(allocated)),
        "stranded": float(np.mean(stranded)),
        "replicas beside another": len(replicas) - len(set(replicas)),
    }


def main() -> None:
    offer_help()
    if not control_plane.is_installed():
        raise SystemExit(f"Put {', '.join(control_plane.PROGRAMS)} on PATH.")
    nodes, results = make_nodes(), {}
    with tempfile.TemporaryDirectory() as folder, ControlPlane(Path(folder)) as plane:
        plane.start()
        plane.add(nodes)
        for label, scheduler in SCHEDULERS.items():
            with plane.extender("--model=packing") if label == "ours" else contextlib.nullcontext():
                runs = [play(plane, make_rounds(nodes, seed), scheduler) for seed in SEEDS]
            results[label] = pd.DataFrame(runs)
            print(f"{label}: {results[label].mean().round(1).to_dict()}", flush=True)
    ours = results.pop("ours")
    for label, other in results.items():
        lead = estimate((ours["allocated"] - other["allocated"]).to_numpy())
        print(f"GPUs of {sum(map(gpus_of, nodes))} more than {label}: {interval(lead, 1, '+')}")
    others = results["MostAllocated"]["stranded"].mean()
    record("packing", stranded=ours["stranded"].mean(), stranded_by_most_allocated=others)


if __name__ == "__main__":
    main()
