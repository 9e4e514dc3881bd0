"""A small and a tenfold input file for each model, drawn afresh, so nothing was tuned on them."""

import json
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd

import zoo
from benchmarks.interfaces.maps import store
from zoo.core.types import Json
from zoo.problems.uplift.generator import generate_offers

Rng = np.random.Generator
Drawn = tuple[pd.DataFrame | Json, Json]
"""The content of an input file, and the flags that go with it."""


class Case(NamedTuple):
    """One row of the manual's table."""

    label: str
    model: str
    peer: str
    """The classical method that a user would run instead."""
    draw: Callable[[int, Rng], Drawn]
    """Takes the scale, which is 1 or 10."""

    def write(self, scale: int, folder: Path) -> Json:
        """Writes the input, and returns the flags of `solve` for it."""
        content, flags = self.draw(scale, np.random.default_rng([scale, 2027]))
        named = {"input": content, **flags}
        for name, value in named.items():
            path = folder / f"{self.draw.__name__}_{name}_{scale}"
            if isinstance(value, pd.DataFrame):
                named[name] = f"{path}.csv"
                value.to_csv(named[name], index=False)
            elif isinstance(value, dict):
                named[name] = f"{path}.json"
                Path(named[name]).write_text(json.dumps(value))
        return named


def experiment(rows: int, seed: int) -> pd.DataFrame:
    """Offers, with the control and the first offer alone, since the X-learner compares two arms."""
    table = pd.DataFrame(generate_offers(3 * rows, [seed, 2027]).table)
    return table[table["treatment"].astype(int) < 2][:rows].astype({"treatment": int})


def uplift(scale: int, rng: Rng) -> Drawn:
    return experiment(10_000 * scale, int(rng.integers(1000))), {}


def offloading(scale: int, rng: Rng) -> Drawn:
    count = 20 * scale
    tasks = [
        {"seconds": rng.uniform(0.01, 0.2), "output_bytes": int(rng.lognormal(10, 2))}
        for _ in range(count)
    ]
    parents = {(int(rng.integers(max(n - 8, 0), n)), n) for n in [*range(1, count)] * 2}
    return {"tasks": tasks, "edges": sorted(parents)}, {}


def placement(scale: int, rng: Rng) -> Drawn:
    apps = zoo.load("placement").record.arguments["apps"]
    counts = rng.multinomial(100 * scale, [1 / len(apps)] * len(apps)).tolist()
    return {"nodes": 27 * scale, "containers": dict(zip(apps, counts, strict=True))}, {}


def packing(scale: int, rng: Rng) -> Drawn:
    gpus, asked = rng.choice([2, 4, 8], 20 * scale), rng.choice([0, 1, 1, 2], 100 * scale)
    nodes = {"cpu_milli": 16_000 * gpus, "memory_mib": 65_536 * gpus, "gpu": gpus}
    cpu = rng.choice([2_000, 4_000, 12_000], len(asked))
    share = np.where(asked == 1, rng.choice([250, 500, 1000], len(asked)), 1000 * np.sign(asked))
    pods = {"cpu_milli": cpu, "memory_mib": 4 * cpu, "num_gpu": asked, "gpu_milli": share}
    return pd.DataFrame(pods), {"nodes": pd.DataFrame(nodes)}


def routing(scale: int, rng: Rng) -> Drawn:
    return pd.DataFrame(rng.random((50 * scale + 1, 2)), columns=["x", "y"]), {"vehicles": 10}


def pathfinding(scale: int, rng: Rng) -> Drawn:
    free = np.argwhere(store(scale).T == 0)
    starts, goals = (rng.permutation(free)[: 32 * scale].tolist() for _ in range(2))
    return {"grid": store(scale).tolist(), "starts": starts, "goals": goals}, {}


def balancing(scale: int, rng: Rng) -> Drawn:
    size = rng.lognormal(0, 1, 1000 * scale)
    jobs = {"arrival": rng.exponential(0.1, len(size)).cumsum(), "size": size}
    estimate = size * rng.lognormal(0, 0.5, len(size))
    return pd.DataFrame(jobs | {"estimate": estimate}), {"rates": "1,1,1,1,2,2,2,3,3,4"}


def inference(scale: int, rng: Rng) -> Drawn:
    count = 1000 * scale
    lengths = {
        "input_length": rng.integers(100, 8000, count),
        "output_length": rng.integers(10, 500, count),
    }
    arrivals = {"timestamp": rng.exponential(100, count).cumsum().round()}
    return pd.DataFrame(arrivals | lengths), {"replicas": 8, "time_unit": "ms"}


def control(scale: int, rng: Rng) -> Drawn:
    return pd.DataFrame(
        rng.normal(0, 0.1, (1000 * scale, 4)),
    ).add_prefix("obs_"), {}


def trading(scale: int, rng: Rng) -> Drawn:
    days = pd.bdate_range("2021-01-04", periods=1000 * scale)
    close = 100 * np.exp(rng.normal(0, 0.01, len(days)).cumsum())
    return pd.DataFrame({"date": days, "close": close}), {}


STORED = Path(__file__).parents[2] / "testdata" / "runs"
UPLIFT_RUN = Path("runs", "benchmarks", "uplift_20000")
CASES = {
    case.draw.__name__: case
    for case in (
        Case("Uplift, 10,000 rows", str(UPLIFT_RUN), "t_learner", uplift),
        Case("Offloading, 20 tasks", "offloading", "eft", offloading),
        Case("Placement, 100 containers", "placement", "greedy", placement),
        Case("Packing, 100 pods", "packing", "fgd", packing),
        Case("Routing, 50 tasks", "routing", "farthest", routing),
        Case("Path finding, 32 robots", "pathfinding", "pibt", pathfinding),
        Case("Balancing, 1,000 jobs", "balancing", "lor", balancing),
        Case("Inference, 1,000 requests", "inference", "product", inference),
        Case("Control, 1,000 rows", "control/cartpole", "random", control),
        Case("Trading, 1,000 days", str(STORED / "trading"), "moving_average", trading),
    )
}
