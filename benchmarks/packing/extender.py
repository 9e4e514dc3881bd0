"""The extender's time and memory on a real API server with 5,000 nodes and nine DaemonSets.

    python -m benchmarks.packing.extender

It needs etcd, kube-apiserver and kube-scheduler on PATH, and takes minutes to create the pods.
"""

import json
import tempfile
import time
import urllib.request
from concurrent import futures
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.data import offer_help
from benchmarks.packing import churn, control_plane
from zoo.kubernetes.constraints import NAME_FIELD, REQUIRED

NODES, DAEMON_SETS, REQUESTS = 5000, 9, 200


def daemon(number: int, node: str) -> dict[str, Any]:
    pod = control_plane.pod(f"daemon-{number}-{node}", 0.1, 64, app=f"daemon-{number}")
    owner = {"apiVersion": "apps/v1", "kind": "DaemonSet", "name": f"daemon-{number}", "uid": "1"}
    pin = {"matchFields": [{"key": NAME_FIELD, "operator": "In", "values": [node]}]}
    pod["metadata"]["ownerReferences"] = [owner]
    pod["spec"]["affinity"] = {"nodeAffinity": {REQUIRED: {"nodeSelectorTerms": [pin]}}}
    pod["spec"]["nodeName"] = node
    return pod


def main() -> None:
    offer_help()
    if not control_plane.is_installed():
        raise SystemExit(f"Put {', '.join(control_plane.PROGRAMS)} on PATH.")
    nodes = churn.make_nodes(NODES // 5)
    names = [node["metadata"]["name"] for node in nodes]
    rounds = churn.make_rounds(nodes[:200], 0)
    pods = [pod for _, arriving in rounds[::-1] for pod in arriving][:REQUESTS]
    direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    with tempfile.TemporaryDirectory() as folder, control_plane.ControlPlane(Path(folder)) as plane:
        plane.start(with_scheduler=False)
        plane.add(nodes)
        with futures.ThreadPoolExecutor(DAEMON_SETS) as threads:
            sets = ([daemon(number, name) for name in names] for number in range(DAEMON_SETS))
            list(threads.map(plane.add, sets))
        for model in ("packing", "placement"):
            with plane.extender(f"--model={model}") as process:
                times = []
                for pod in pods:
                    if model == "placement":
                        pod["metadata"]["labels"]["app"] = "redis"
                    body = json.dumps({"Pod": pod, "NodeNames": names}).encode()
                    started = time.perf_counter()
                    reply = direct.open(f"http://127.0.0.1:{plane.extender_port}/prioritize", body)
                    assert b'"Score": 10' in reply.read()
                    times.append(1000 * (time.perf_counter() - started))
                status = Path(f"/proc/{process.pid}/status").read_text()
                peak = int(status.partition("VmHWM:")[2].split()[0]) / 1000
                median, p99 = np.percentile(times, [50, 99])
                print(f"{model}: {median:.0f} ms, p99 {p99:.0f} ms, {peak:.0f} MB", flush=True)


if __name__ == "__main__":
    main()
