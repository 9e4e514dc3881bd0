"""Wall time of whole commands: help, a small solve, and each quick.gin.

python -m benchmarks.commands [start] [PROBLEM ...]
"""

import subprocess
import sys
import tempfile
import time

from benchmarks.data import chosen
from zoo.core import registry

SMALL_SOLVES = {
    "offloading": "--input=testdata/offloading/app.gv",
    "placement": "--input=testdata/placement/batch.json",
    "packing": "--input=testdata/packing/cluster.json",
    "balancing": "--input=testdata/balancing/trace.csv --rates=1,1,2.5,4",
    "inference": "--input=testdata/inference/trace.jsonl --replicas=4",
    "routing": "--input=testdata/routing/fleet.json",
    "pathfinding": "--input=testdata/pathfinding/store.scen --agents=10",
    "control/cartpole": "--input=testdata/control/observations.csv",
}


def seconds(*arguments: str, repeats: int = 1) -> float:
    """The least of the repeats, so that Numba's cache and the disk's are warm."""
    times = []
    for _ in range(repeats):
        started = time.perf_counter()
        subprocess.run([sys.executable, "-P", *arguments], check=True, capture_output=True)
        times.append(time.perf_counter() - started)
    return min(times)


def start() -> None:
    for command in ("--help", "list"):
        print(f"zoo {command}: {seconds('-m', 'zoo', command, repeats=3):.2f} s")
    tensorflow = seconds("-c", "import tensorflow", repeats=3)
    print(f"import tensorflow: {tensorflow:.1f} s")
    for model, flags in SMALL_SOLVES.items():
        taken = seconds("-m", "zoo", "solve", f"--model={model}", *flags.split(), repeats=2)
        print(f"solve {model}: {taken - tensorflow:+.1f} s", flush=True)


def quick(names: list[str]) -> None:
    for name in names:
        with tempfile.TemporaryDirectory() as run:
            taken = seconds("-m", "zoo", "train", f"--gin_file={name}/quick", f"--run_dir={run}")
        print(f"{name}/quick: {taken:.0f} s", flush=True)


if __name__ == "__main__":
    asked = chosen(["start", *registry.built_in_names()])
    if "start" in asked:
        start()
    quick([name for name in asked if name != "start"])
