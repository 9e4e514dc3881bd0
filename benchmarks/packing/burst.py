"""A burst of pods on a real control plane: without the extender, with it, and with a restart.

    python -m benchmarks.packing.burst

It needs etcd, kube-apiserver and kube-scheduler on PATH.
"""

import tempfile
import time
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from benchmarks.data import offer_help
from benchmarks.packing import control_plane
from benchmarks.packing.control_plane import ControlPlane

Items = list[dict[str, Any]]

# CPUs, GiB and GPUs.
_NODES = [(96, 768, 8), (64, 256, 8), (48, 384, 4), (32, 128, 2)]
_PODS = [(8, 32, 1), (4, 24, 1), (14, 64, 1), (16, 64, 2), (32, 160, 4), (60, 240, 8), (6, 16, 0)]
_POD_SHARES = [0.3, 0.2, 0.13, 0.1, 0.07, 0.05, 0.15]


class Outcome(NamedTuple):
    nodes: dict[str, str | None]
    gpus: int
    seconds: float

    def __str__(self) -> str:
        placed = sum(map(bool, self.nodes.values()))
        return f"{placed} of {len(self.nodes)} pods and {self.gpus} GPUs in {self.seconds:.0f} s"


def make_burst(seed: int = 0) -> tuple[Items, Items]:
    """Returns 80 nodes with 440 GPUs, and pods that ask for all of those, or just under."""
    nodes = [
        control_plane.node(f"node-{n:02}", cpus, 1024 * gib, gpus)
        for n, (cpus, gib, gpus) in enumerate(_NODES * 20)
    ]
    drawn = np.random.default_rng(seed).choice(_PODS, 1000, p=_POD_SHARES)
    drawn = drawn[np.cumsum(drawn[:, 2]) <= 440].tolist()
    pods = [
        control_plane.pod(f"pod-{n:03}", cpus, 1024 * gib, gpus)
        for n, (cpus, gib, gpus) in enumerate(drawn)
    ]
    return nodes, pods


def run_bursts(plane: ControlPlane, pods: Items) -> dict[str, Outcome]:
    def outcome(started: float) -> Outcome:
        nodes, seconds = plane.settled(), time.monotonic() - started
        placed = (pod["spec"]["containers"][0] for pod in pods if nodes[pod["metadata"]["name"]])
        gpus = sum(int(each["resources"]["limits"].get("nvidia.com/gpu", 0)) for each in placed)
        plane.remove_pods()
        return Outcome(nodes, gpus, seconds)

    started = time.monotonic()
    plane.add(pods)
    found, third = {"without": outcome(started)}, len(pods) // 3
    with plane.extender("--model=packing"):
        started = time.monotonic()
        plane.add(pods)
        found["with"], started = outcome(started), time.monotonic()
        plane.add(pods[:third])
        plane.settled()
        plane.add(pods[third : third + 10])
    # It is killed while pods wait, and some more are scheduled before it is back.
    plane.add(pods[third + 10 : third + 20])
    with plane.extender("--model=packing"):
        plane.add(pods[third + 20 :])
        return found | {"restarted": outcome(started)}


def main() -> None:
    offer_help()
    if not control_plane.is_installed():
        raise SystemExit(f"Put {', '.join(control_plane.PROGRAMS)} on PATH.")
    with tempfile.TemporaryDirectory() as folder, ControlPlane(Path(folder)) as plane:
        plane.start()
        plane.add(make_burst()[0])
        for seed in range(3):
            for name, outcome in run_bursts(plane, make_burst(seed)[1]).items():
                print(f"burst {seed}, {name}: {outcome}", flush=True)


if __name__ == "__main__":
    main()
