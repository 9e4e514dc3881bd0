"""Throughput, starvation and speed on streams of goals. The checker has passed every run.

    python -m benchmarks.pathfinding.lifelong [results] [dynamic] [starvation] [adapted] [speed]

Nothing was trained or selected on the scenarios that are reported.
"""

import dataclasses
import json
import tarfile
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np
import pandas as pd

import zoo
from benchmarks.data import chosen, peak_gigabytes, public_data, record
from benchmarks.pathfinding.dynamic_guidance import DynamicTables
from benchmarks.serving.load import serving
from zoo.core.methods import Budget, Method
from zoo.evaluation.report import interval
from zoo.evaluation.statistics import estimate
from zoo.problems.pathfinding import Controller, generator, signature
from zoo.problems.pathfinding.instances import Options, Stream
from zoo.problems.pathfinding.readers.files import read_map, read_scenario
from zoo.problems.pathfinding.solution import describe_run
from zoo.problems.pathfinding.solvers.lifelong import runs
from zoo.problems.pathfinding.solvers.lifelong.pibt import Pibt

# The best guided PIBT and SILLM, from Table IV in the appendix of Jiang et al. (ICRA 2025).
PUBLISHED = pd.DataFrame(
    {"published guided": [9.91, 13.66, 7.44, 8.48], "SILLM": [14.28, 16.52, 8.85, 10.76]},
    ["warehouse", "sortation", "paris", "random20"],
)
CASES = pd.MultiIndex.from_product([PUBLISHED.index, range(4)])


def read(folder: Path, name: str, seed: int) -> Stream:
    return read_scenario(folder / f"{name}_{seed}.json", Options())


def show(scores: pd.DataFrame, *pairs: tuple[str, str]) -> None:
    """Prints each map's mean throughput, and paired gains of one method over another."""
    table = scores.groupby(level=0, sort=False).mean().join(PUBLISHED)
    table.loc["over published"] = table.div(table["published guided"], axis=0).mean()
    print(table.round(2).to_string())
    for one, other in pairs:
        gain = estimate(100 * (scores[one] / scores[other] - 1).to_numpy())
        print(f"{one} over {other}: {interval(gain, 1, '+')}%", flush=True)


def results(model: zoo.Model, folder: Path) -> None:
    """`lns` gets as much time as the policy took."""
    untrained = model.problem.load_task().methods(model.untrained_network(0))["policy"]()
    scores, waits = [], []
    for case in CASES:
        stream = read(folder, *case)
        methods = {name: model.method(name, stream) for name in ("pibt", "guided", "policy", "lns")}
        answers, budget = {}, Budget()
        for name, method in ({"untrained": untrained} | methods).items():
            started = time.perf_counter()
            answers[name] = method(stream, budget) | {"paths": None}
            budget = Budget(time.perf_counter() - started)
        scores.append({name: answer["throughput"] for name, answer in answers.items()})
        waits.append({name: answer["longest_wait"] for name, answer in answers.items()})
    pairs = ("policy", "guided"), ("policy", "untrained"), ("policy", "lns"), ("lns", "guided")
    show(table := pd.DataFrame(scores, CASES), *pairs)
    record("lifelong", **(100 * (table.div(table["guided"], axis=0) - 1)).mean())
    print("Longest wait:", pd.DataFrame(waits, CASES).groupby(level=0).max(), sep="\n")


def dynamic(model: zoo.Model, folder: Path) -> None:
    """Both kinds of guidance, for PIBT and for the network, on the first scenario of each map."""

    def guided(stream: Stream, budget: Budget) -> runs.Planner:
        tables, rng = DynamicTables(stream), np.random.default_rng(0)
        return tables.driving(Pibt(tables, len(stream.starts), rng))

    def policy(stream: Stream, budget: Budget) -> runs.Planner:
        tables = DynamicTables(stream)
        return tables.driving(signature.planner(model.predict, tables, len(stream.starts), 0))

    methods = {name: model.method(name) for name in ("guided", "policy")}
    methods |= {f"dynamic {make.__name__}": runs.as_method(make) for make in (guided, policy)}
    show(throughputs(methods, folder, CASES[::4]))


def throughputs(methods: dict[str, Method], folder: Path, cases: pd.MultiIndex) -> pd.DataFrame:
    streams = (read(folder, *case) for case in cases)
    rows = ({k: run(s, Budget())["throughput"] for k, run in methods.items()} for s in streams)
    return pd.DataFrame(rows, cases)


def starvation(model: zoo.Model, folder: Path) -> None:
    for name in PUBLISHED.index:
        stream = dataclasses.replace(read(folder, name, 0), steps=3_000)
        answer = model.answer(stream, "policy", Budget())
        fewest, mean = min(answer["goals_by_robot"]), np.mean(answer["goals_by_robot"])
        print(
            f"{name}, 3,000 steps: throughput {answer['throughput']:.2f}, longest wait "
            f"{answer['longest_wait']}, goals a robot {mean:.0f}, at least {fewest}",
            flush=True,
        )


def adapted(model: zoo.Model, folder: Path) -> None:
    """Trains on the warehouse's first scenario, and is judged on its other three."""
    started, flags = time.monotonic(), {"input": folder / "warehouse_0.json", "init": model.name}
    own = zoo.train("pathfinding/adapt", run_dir=folder / "run", **flags)
    print(f"Trained for {(time.monotonic() - started) / 60:.0f} minutes.")
    methods = {"shipped": model.method("policy"), "adapted": own.method("policy")}
    show(throughputs(methods, folder, CASES[1:4]), ("adapted", "shipped"))


def time_steps(label: str, stream: Stream, step: Callable[[list, list], list]) -> None:
    """`step` maps lists of positions and goals to the next positions."""
    times = []

    def planner(cells: np.ndarray, goals: np.ndarray) -> np.ndarray:
        given, started = [stream.points(x).tolist() for x in (cells, goals)], time.perf_counter()
        points = step(*given)
        times.append(1000 * (time.perf_counter() - started))
        return np.array(points) @ [1, stream.free.shape[1]]

    answer = describe_run(stream, runs.run(stream, planner)[0])
    median, slow = np.percentile(times[1:], [50, 99])
    print(
        f"{label}, {len(stream.starts):,} robots: first step {times[0]:.0f} ms, then a median of "
        f"{median:.1f} and a 99th percentile of {slow:.1f}; throughput {answer['throughput']:.2f}, "
        f"{peak_gigabytes():.1f} GB so far",
        flush=True,
    )


def time_controller(label: str, model: zoo.Model | zoo.ServedModel, stream: Stream) -> None:
    controller = Controller(model, ~stream.free, robots=len(stream.starts))
    time_steps(label, stream, lambda *given: list(controller.step(*given).positions.values()))


def speed(model: zoo.Model, folder: Path) -> None:
    stream = read(folder, "warehouse", 0)
    time_controller("controller", model, stream)
    zoo.export(model, folder / "fixed", input=folder / "warehouse_0.json")
    with serving(folder / "fixed") as (port, _):
        served, sizes = zoo.load("fixed", server=f"127.0.0.1:{port}"), {}
        send = served.predict

        def predict(request: dict, signature: str) -> dict:
            if len(request["state"][0]) == len(stream.starts) and request["state"].any():
                sizes.setdefault(signature, request)
            return send(request, signature)

        served.predict = predict
        time_controller("controller over REST", served, stream)
        state = np.zeros((len(stream.starts), signature.STATE_SIZE), int)

        def map_step(positions: list, goals: list) -> list:
            row = {"robot_count": len(goals), "positions": positions, "goals": goals, "seed": 0}
            row |= {"state": state, "blocked_count": 0, "blocked": [[0, 0]]}
            reply = predict(signature.map_step().request([row]), signature.ON_FIXED_MAP)
            state[:] = reply["next_state"][0]
            return reply["next_positions"][0]

        time_steps("map_step over REST", stream, map_step)
    for name, request in sizes.items():
        size = len(json.dumps({key: rows.tolist() for key, rows in request.items()}))
        print(f"A request to {name} has {size / 1000:.0f} kB.")
    free, rng = read_map(folder / "maps" / "warehouse_large.map"), np.random.default_rng(0)
    for robots in (100, 1_000, 10_000):
        cells = np.flatnonzero(generator.largest_area(free))
        stream = Stream(free, rng.choice(cells, robots, False), rng.choice(cells, 10 * robots))
        time_controller("large warehouse", model, stream)
        print(f"  guided PIBT: {model.answer(stream, 'guided', Budget())['throughput']:.2f}")


if __name__ == "__main__":
    parts = {part.__name__: part for part in (results, dynamic, starvation, adapted, speed)}
    names = chosen(parts)
    with tempfile.TemporaryDirectory() as unpacked:
        with tarfile.open(public_data() / "lifelong" / "scenarios.tar.gz") as archive:
            archive.extractall(unpacked, filter="data")
        for part in names:
            parts[part](zoo.load("pathfinding"), Path(unpacked, "lifelong"))
