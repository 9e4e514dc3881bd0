"""A request of one row for each signature whose work depends on the size of the problem."""

from collections.abc import Callable

import numpy as np

import zoo
from zoo.core.types import Arrays
from zoo.problems.offloading import generate_graph
from zoo.problems.offloading import signature as offloading
from zoo.problems.offloading.generator import generate_app
from zoo.problems.offloading.instances import Instance
from zoo.problems.offloading.options import Platform
from zoo.problems.packing import generator as pods
from zoo.problems.packing import signature as packing
from zoo.problems.packing import workload
from zoo.problems.pathfinding import signature as pathfinding
from zoo.problems.pathfinding.fleet import networks, priorities
from zoo.problems.pathfinding.instances import Scenario
from zoo.problems.placement import signature as placement
from zoo.problems.placement.instances import empty_cluster
from zoo.problems.routing import signature as routing
from zoo.problems.routing.generator import depot_mission, with_constraints

Requests = dict[str, tuple[str, Arrays]]
"""By signature, what the row holds and the request."""


def _offloading(scale: int, rng: np.random.Generator) -> Requests:
    tasks, seed = 20 * scale, int(rng.integers(1000))
    graph = Instance(generate_graph(tasks, seed=seed), Platform())
    app = Instance(generate_app(tasks, seed=seed), Platform())
    return {
        name: (f"{tasks} tasks", offloading.make_request([instance], offloading.SIGNATURES[name]))
        for name, instance in (("serving_default", graph), ("dataflow", app), ("constrained", app))
    }


def _placement(scale: int, rng: np.random.Generator) -> Requests:
    apps, nodes = zoo.load("placement").record.arguments["apps"], 27 * scale
    cluster = empty_cluster(
        apps, 8, nodes, rng.multinomial(100 * scale, [1 / len(apps)] * len(apps))
    )
    size = f"{100 * scale} containers, {nodes} nodes"
    return {"serving_default": (size, placement.make_request([cluster]))}


def _packing(scale: int, rng: np.random.Generator) -> Requests:
    count = 100 * scale
    cluster = pods.named(pods.draw_episode(pods.random_population(rng), count, rng))
    known = cluster, cluster.free, workload.of_all_pods(cluster)
    batch = packing.make_request(*known, np.arange(count) % len(cluster.shape))
    return {
        "serving_default": (f"{count} pods, {count} nodes", batch),
        "score": (f"{count} nodes", packing.make_request(*known, np.array(0))),
    }


def _routing(scale: int, rng: np.random.Generator) -> Requests:
    plain = depot_mission(rng.random((50 * scale + 1, 2)), np.ones(5))
    limited, size = with_constraints(plain, rng), f"{50 * scale} tasks, 5 vehicles"
    return {
        name: (f"{size}, {kind}effort 20", routing.make_request(name, [mission], effort=20))
        for name, kind, mission in (
            ("serving_default", "constraints, ", limited),
            ("by_matrix", "", plain),
        )
    }


def _pathfinding(scale: int, rng: np.random.Generator) -> Requests:
    robots, side = 32 * scale, round(32 * scale**0.5)
    free = np.ones((side, side), bool)
    free[2::3, 2::3] = False
    starts, goals = (rng.choice(np.flatnonzero(free), robots, replace=False) for _ in range(2))
    scenario, size = Scenario(free, starts, goals), f"{robots} robots, {side} x {side} cells"
    model = zoo.load("pathfinding")
    state_size = (
        model.problem.load_task().endpoints(model.network)["step"].inputs["state"].shape[-1]
    )
    step = pathfinding.for_first_step([scenario], state_size)
    features = rng.normal(size=(robots, priorities.INPUTS))
    return {
        "serving_default": (size, pathfinding.for_plan([scenario])),
        "step": (size, step),
        "distances": (size, pathfinding.for_distances([scenario])),
        "corrections": (size, networks.CORRECTIONS.request([{"features": features}])),
    }


MAKERS: dict[str, Callable[[int, np.random.Generator], Requests]] = {
    maker.__name__[1:]: maker
    for maker in (_offloading, _placement, _packing, _routing, _pathfinding)
}
"""By model, a function from a scale, which is 1 for a usual size, to its requests."""
