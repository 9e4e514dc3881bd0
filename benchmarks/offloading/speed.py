"""Time and quality on graphs far larger than any that was trained on, once the model is loaded.

python -m benchmarks.offloading.speed
"""

import time

import numpy as np

import zoo
from benchmarks.data import offer_help
from zoo.problems.offloading import generate_graph


def main() -> None:
    model = zoo.load("offloading")
    print("tasks | method | slowest, s | latency against EFT, mean % | worst %")
    for tasks, count in ((500, 10), (2000, 2)):
        cases = [
            (generate_graph(tasks, fat=fat, seed=seed), rules)
            for seed, fat in enumerate(np.linspace(0.2, 0.65, count))
            for rules in ("strict", "published")
        ]
        by_rule = [model.solve(graph, method="eft", rules=r)["latency"] for graph, r in cases]
        for method in ("policy", "export", "exact", "best"):
            model.method(method)
            seconds, latencies = [], []
            for graph, rules in cases:
                started = time.perf_counter()
                latencies.append(model.solve(graph, method=method, rules=rules)["latency"])
                seconds.append(time.perf_counter() - started)
            change = 100 * (np.divide(latencies, by_rule) - 1)
            figures = f"{max(seconds):.2f} | {change.mean():+.2f} | {change.max():+.2f}"
            print(f"{tasks} | {method} | {figures}")


if __name__ == "__main__":
    offer_help()
    main()
