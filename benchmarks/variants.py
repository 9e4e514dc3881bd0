"""Short runs that change one thing in routing's and path finding's recipes, on the public cases.

python -m benchmarks.variants [NAME ...]
"""

import subprocess
import sys
import time
from pathlib import Path

import zoo
from benchmarks.data import chosen

VARIANTS = {
    "routing": ("routing/quick",),
    "no_attention": ("routing/quick", "RoutingPolicy.attends=False"),
    "rollout_baseline": ("routing/rollout_baseline",),
    "pathfinding": ("pathfinding/quick",),
    "no_memory": ("pathfinding/quick", "PathfindingPolicy.remembers=False"),
    # The shipped run's first stage, and so not short.
    "imitation": ("pathfinding/default", "Run.stages=[@imitate/Stage()]"),
}


def main(names: list[str]) -> None:
    for name in names:
        (gin_file, *bindings), run = VARIANTS[name], Path("runs", "benchmarks", f"variant-{name}")
        started = time.monotonic()
        problem = zoo.train(gin_file, gin_param=bindings, run_dir=run).problem.name
        print(f"{name}, trained and exported in {time.monotonic() - started:.0f} s:", flush=True)
        sets = ["--sets=U50,U100,F50"] * (problem == "routing")
        script = [sys.executable, "-m", f"benchmarks.{problem}.results"]
        subprocess.run([*script, f"--model={run}", *sets, "policy"], check=True)


if __name__ == "__main__":
    main(chosen(VARIANTS))
