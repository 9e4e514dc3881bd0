"""One step for 200 robots in the export's graph, and 1,000 robots on the warehouse map.

python -m benchmarks.pathfinding.speed
"""

import tempfile
import time

import numpy as np

import zoo
from benchmarks.data import offer_help, peak_gigabytes
from benchmarks.pathfinding.public import read
from zoo.core.methods import Budget
from zoo.exporting.servable import Servable
from zoo.problems.pathfinding import signature

WAREHOUSE = "warehouse-10-20-10-2-1"


def time_steps(servable: Servable, map_name: str, has_distances: bool) -> None:
    state_size = servable.signatures["step"].inputs["state"].tensor_shape.dim[-1].size
    request = dict(signature.for_first_step([read(map_name, 1, 200)], state_size))
    if not has_distances:
        request |= {
            "has_distances": np.array([False]),
            "distances": request["distances"][:, :1, :1],
        }
    milliseconds = []
    for _ in range(30):
        started = time.perf_counter()
        reply = servable.predict("step", request)
        milliseconds.append(1000 * (time.perf_counter() - started))
        assert reply["status"][0] == b"ok"
        request |= {"positions": reply["next_positions"], "state": reply["next_state"]}
    print(
        f"step on {map_name}, {'with' if has_distances else 'without'} distances: median "
        f"{np.median(milliseconds):.1f} ms, at most {max(milliseconds[1:]):.1f}"
    )


def main() -> None:
    model = zoo.load("pathfinding")
    with tempfile.TemporaryDirectory() as folder:
        servable = Servable(zoo.export(model, folder))
        servable.warm_up()
        for map_name in ("random-32-32-20", WAREHOUSE):
            for has_distances in (True, False):
                time_steps(servable, map_name, has_distances)
    for name, time_limit in (("best", 1), ("best", 25), ("policy", 1), ("export", 1)):
        method, scenario = model.method(name), read(WAREHOUSE, 1, 1000)
        started = time.perf_counter()
        answer = method(scenario, Budget(time_limit))
        print(
            f"1,000 robots, {name}, limit {time_limit} s: {answer['status']} in "
            f"{time.perf_counter() - started:.1f} s, {answer['robots_at_goal']} home, cost "
            f"ratio {(answer['sum_of_costs'] or np.nan) / answer['lower_bound']:.3f}, start "
            f"{answer.get('start')}, {peak_gigabytes():.2f} GB at most so far"
        )


if __name__ == "__main__":
    offer_help()
    main()
