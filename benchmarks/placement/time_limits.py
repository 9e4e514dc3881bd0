"""How well searches keep their time limit on occupied clusters, and how soon Ctrl-C could act.

python -m benchmarks.placement.time_limits [SECONDS]
"""

import os
import sys

import numpy as np

import zoo
from benchmarks.data import offer_help
from benchmarks.pathfinding.stopwatch import Stopwatch
from zoo.core.methods import Budget

# Nodes, the most containers that one runs already, and the number of batches.
SIZES = [(270, 6, 5), (500, 6, 5), (3_000, 4, 1), (20_000, 6, 1)]


def main(limit: float) -> None:
    model = zoo.load("placement")
    apps = model.network.apps

    def some(count: int) -> dict[str, int]:
        return dict(zip(apps, rng.multinomial(count, [1 / len(apps)] * len(apps)), strict=True))

    print("nodes | method | most CPU seconds | longest deaf spell | throughput | proved")
    for nodes, most, count in SIZES:
        rng = np.random.default_rng(0)
        batches = [
            {
                "nodes": [{"running": some(rng.integers(most + 1))} for _ in range(nodes)],
                "containers": some(3 * nodes),
            }
            for _ in range(count)
        ]
        clusters = [model.read(batch, model.options({})) for batch in batches]
        for name in ("greedy_search", "exact", "best"):
            method, rows = model.method(name), []
            for cluster in clusters:
                before = sum(os.times()[2:4])  # The integer program may run in a child.
                with Stopwatch() as watch:
                    answer = method(cluster, Budget(limit))
                seconds = watch.seconds + sum(os.times()[2:4]) - before
                rows.append((seconds, watch.longest_deaf_spell, answer["throughput"]))
                rows[-1] += (answer["optimal"],)
            seconds, deaf, throughput, proved = np.transpose(rows)
            figures = f"{seconds.max():.2f} | {deaf.max():.2f} | {throughput.mean():.6f}"
            print(nodes, name, figures, f"{proved.sum():.0f} of {count}", sep=" | ", flush=True)


if __name__ == "__main__":
    offer_help()
    main(float(sys.argv[1]) if sys.argv[1:] else 1.0)
