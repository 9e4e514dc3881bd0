"""CPU seconds to read and to answer the largest missions, once the model is loaded.

python -m benchmarks.routing.time_limits [METHOD ...]
"""

import sys
import time

import numpy as np

import zoo
from benchmarks.data import offer_help
from zoo.core.methods import Budget


def main() -> None:
    model, rng = zoo.load("routing"), np.random.default_rng(0)
    points = 1e4 * rng.random((5001, 2))
    own_starts = [{"start": start, "end": start} for start in 1e4 * rng.random((200, 2))]
    matrix = rng.uniform(1, 2, (5001, 5001)) * (1 - np.eye(5001))
    from_depot = [{"start": 0, "end": 0}] * 10
    cases = {
        "1 vehicle": (points, {"vehicles": 1}),
        "20 vehicles": (points, {"vehicles": 20}),
        "degrees": (points / 1e3, {"vehicles": 20, "degrees": True}),
        "200 starts, rounded": ({"tasks": points[1:], "vehicles": own_starts}, {"rounded": True}),
        "matrix": ({"matrix": matrix, "tasks": range(1, 5001), "vehicles": from_depot}, {}),
        "340 tasks": (points[:341], {"vehicles": 5}),
    }
    print("method | mission | reading, s | answering at a limit of 1 s | longest")
    for method in sys.argv[1:] or ("search", "best"):
        model.method(method)
        for name, (content, flags) in cases.items():
            started = time.process_time()
            mission = model.read(content, model.options(flags))
            read = time.process_time()
            longest = model.answer(mission, method, Budget(1))["longest"]
            seconds = f"{read - started:.2f} | {time.process_time() - read:.2f}"
            print(f"{method} | {name} | {seconds} | {longest:.1f}", flush=True)


if __name__ == "__main__":
    offer_help()
    main()
