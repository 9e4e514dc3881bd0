"""Time, quality and memory on graphs far larger than any that was trained on.

python -m benchmarks.offloading.speed [time] [memory]
"""

import time
from pathlib import Path

import numpy as np

import zoo
from benchmarks.data import chosen
from zoo.problems.offloading import generate_app, generate_graph


def times() -> None:
    model = zoo.load("offloading")
    print("tasks | method | slowest, s | latency against EFT, mean % | worst %")
    for tasks, count in ((500, 5), (2000, 2)):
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


def memory() -> None:
    """Prints how far one answer raises the process's memory, which Linux reports."""

    def megabytes(key: str) -> float:
        return float(Path("/proc/self/status").read_text().split(key)[1].split()[0]) / 1024

    model = zoo.load("offloading")
    for method in ("policy", "export"):
        model.method(method)
        for tasks in (200, 2000):
            app = generate_app(tasks, shape="random", seed=0)
            Path("/proc/self/clear_refs").write_text("5")  # This resets the peak.
            before = megabytes("VmRSS:")
            model.solve(app, method=method)
            rise = megabytes("VmHWM:") - before
            print(f"{method} | {tasks} tasks | {len(app.edges)} edges | {rise:.1f} MB")


if __name__ == "__main__":
    for part in chosen(parts := {"memory": memory, "time": times}):
        parts[part]()
