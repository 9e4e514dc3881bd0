"""CPU seconds to read and to answer the densest graphs, once the model is loaded.

python -m benchmarks.offloading.time_limits [METHOD ...]
"""

import sys
import time

import numpy as np

import zoo
from benchmarks.data import offer_help
from zoo.core.methods import Budget
from zoo.problems.offloading.graphs import MAX_EDGES


def dense_graph(tasks: int, first_child: int) -> dict[str, object]:
    """As many edges as are allowed, all into the tasks from `first_child` on."""
    rng, pairs = np.random.default_rng(0), np.transpose(np.triu_indices(tasks, 1))
    edges = rng.permutation(pairs[pairs[:, 1] >= first_child])[:MAX_EDGES]
    sizes = rng.uniform(1e4, 1e6, (tasks, 2))
    return {"tasks": [{"size": a, "result_size": b} for a, b in sizes], "edges": edges.tolist()}


def main() -> None:
    model = zoo.load("offloading")
    print("method | tasks | first child | reading, s | answering at a limit of 1 s | latency")
    for method in sys.argv[1:] or ("exact", "best"):
        model.method(method)
        for tasks, first_child in ((2000, 0), (2000, 1900), (700, 0), (400, 0), (220, 0)):
            content, started = dense_graph(tasks, first_child), time.process_time()
            instance = model.read(content, model.options({}))
            read = time.process_time()
            latency = model.answer(instance, method, Budget(1))["latency"]
            seconds = f"{read - started:.2f} | {time.process_time() - read:.2f}"
            print(f"{method} | {tasks} | {first_child} | {seconds} | {latency:.2f}", flush=True)


if __name__ == "__main__":
    offer_help()
    main()
