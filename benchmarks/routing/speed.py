"""Time and memory for 1,000 tasks and 20 vehicles, once the model is loaded.

python -m benchmarks.routing.speed
"""

import time

import numpy as np

import zoo
from benchmarks.data import offer_help, peak_gigabytes


def main() -> None:
    model, points = zoo.load("routing"), np.random.default_rng(0).random((1001, 2))
    runs = [("policy", 1), ("farthest", 1), ("best", 0.2), ("best", 1), ("best", 10)]
    for method, time_limit in runs:
        model.method(method)
        started = time.perf_counter()
        answer = model.solve(points, vehicles=20, method=method, time_limit=time_limit)
        print(
            f"{method}, limit {time_limit} s: {time.perf_counter() - started:.2f} s, "
            f"{peak_gigabytes():.2f} GB at most so far, longest {answer['longest']:.3f}, "
            f"bound {answer['lower_bound']:.3f}, start {answer.get('start')}"
        )


if __name__ == "__main__":
    offer_help()
    main()
