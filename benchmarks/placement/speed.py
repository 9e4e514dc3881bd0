"""Seconds per batch as the cluster grows, once the shipped model is loaded.

python -m benchmarks.placement.speed
"""

import time

import numpy as np

import zoo
from benchmarks.data import offer_help


def main() -> None:
    model, rng = zoo.load("placement"), np.random.default_rng(0)
    apps = model.network.apps

    def some(count: int) -> dict[str, int]:
        return dict(zip(apps, rng.multinomial(count, [1 / len(apps)] * len(apps)), strict=True))

    def batch(nodes: int, containers: int, occupied: bool) -> dict[str, object]:
        listed = [{"running": some(rng.integers(5))} for _ in range(nodes)] if occupied else nodes
        return {"nodes": listed, "containers": some(containers)}

    print("nodes | containers | occupied | method | median s | slowest s | throughput | proved")
    for size in ((729, 3_000, False), (7_290, 30_000, False), (729, 1_500, True)):
        batches = [batch(*size) for _ in range(5)]
        for method in ("greedy", "policy", "export", "best"):
            model.method(method)
            seconds, answers = [], []
            for each in batches:
                started = time.perf_counter()
                answers.append(model.solve(each, method=method))
                seconds.append(time.perf_counter() - started)
            figures = (
                f"{np.median(seconds):.2f} | {max(seconds):.2f}",
                f"{np.mean([answer['throughput'] for answer in answers]):.4f}",
                sum(answer["optimal"] for answer in answers),
            )
            print(*size, method, *figures, sep=" | ", flush=True)


if __name__ == "__main__":
    offer_help()
    main()
