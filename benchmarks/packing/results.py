"""The shipped and adapted models beside the rules, and their speed.

    python -m benchmarks.packing.results [shipped] [adapted] [departures] [speed]

Every answer has passed the independent checker. Nothing was trained or selected on these draws.
The rule by which recent pods come to outweigh a stated workload was designed with `multigpu50` in
view. Pods with several GPUs are 9% of the demand in its earlier half, and 68% in the later one.
"""

import functools
import tempfile
import time
from collections.abc import Iterable, Mapping
from pathlib import Path

import numpy as np
import pandas as pd

import zoo
from benchmarks.data import chosen, peak_gigabytes, record
from benchmarks.packing import trace
from benchmarks.tables import bold, write_row
from zoo.core import host
from zoo.core.methods import Budget, Method
from zoo.core.types import Json
from zoo.evaluation.report import interval
from zoo.evaluation.statistics import estimate
from zoo.problems.packing import generator, signature, solution
from zoo.problems.packing.instances import RULES, Instance
from zoo.problems.packing.solvers import levels, simulation

SEEDS = range(10)
COLUMNS = {
    "shipped": "Shipped",
    "without_levels": "Without its levels",
    "untrained": "Untrained",
    "least_allocated": "Least allocated",
    "most_allocated": "Most allocated",
    "first_fit": "First fit",
    "best_fit": "Best fit",
    "fgd": "FGD",
}


def draws(model: zoo.Model, pods: pd.DataFrame, known: pd.DataFrame | None) -> list[Instance]:
    pairs = (trace.draw(pods, seed) for seed in SEEDS)
    return [model.read(p, model.options({"nodes": n, "workload": known})) for p, n in pairs]


def with_rules(model: zoo.Model) -> dict[str, Method]:
    task = model.problem.load_task()
    untrained = task.methods(task.untrained(model, 0))["policy"]()
    weights = host.live_weights(model.network)
    nodes_alone = {name: x for name, x in weights.items() if name not in levels.WEIGHT_NAMES}
    without = solution.as_method(functools.partial(simulation.by_network, nodes_alone))
    own = {"shipped": model.method("policy"), "without_levels": without, "untrained": untrained}
    return own | {rule: model.method(rule) for rule in RULES}


def compare(
    label: str, methods: Mapping[str, Method], instances: Iterable[Instance]
) -> pd.DataFrame:
    """Prints the first method's lead over the best rule, and returns a column for each method."""

    def score(answer: dict) -> float:
        allocated = answer["allocated"]
        return 100 * allocated["gpu"] if "gpu" in allocated else answer["placed_percent"]

    scores = pd.DataFrame(
        {name: score(method(instance, Budget())) for name, method in methods.items()}
        for instance in instances
    )
    best, lead = lead_over_rules(scores)
    print(f"{label}: {scores.columns[0]} leads {best} by {interval(lead, 2, '+')}", flush=True)
    return scores


def lead_over_rules(scores: pd.DataFrame) -> tuple[str, Json]:
    """Returns the best rule, and the first column's paired lead over it."""
    best = scores[list(RULES)].mean().idxmax()
    return best, estimate((scores.iloc[:, 0] - scores[best]).to_numpy())


def write_table(by_list: Mapping[str, pd.DataFrame]) -> None:
    """Takes the scores that `compare` gives for each list of pods. The best of a row is in bold."""

    def cells(means: pd.Series) -> dict[str, str]:
        texts = {COLUMNS[name]: f"{mean:.2f}" for name, mean in means.items()}
        best = COLUMNS[means.idxmax()]
        return texts | {best: bold(texts[best])}

    for name, scores in by_list.items():
        _, lead = lead_over_rules(scores)
        last = {"Lead over the best rule": interval(lead, 2, "+")}
        write_row("packing", f"`{name}`", cells(scores.mean()) | last)
    write_row("packing", "Mean", cells(pd.concat(by_list).mean()))


def show(by_list: Mapping[str, pd.DataFrame]) -> pd.Series:
    table = pd.DataFrame({name: scores.mean() for name, scores in by_list.items()}).T
    table.loc["mean"] = table.mean()
    print(table.round(2).to_string(), flush=True)
    return table.loc["mean"]


def shipped(model: zoo.Model) -> None:
    methods, lists = with_rules(model), {name: trace.read_pods(name) for name in trace.LISTS}
    scores = {
        name: compare(name, methods, draws(model, pods, pods)) for name, pods in lists.items()
    }
    record("packing", **show(scores))
    write_table(scores)
    print("Without --workload:")
    show({name: compare(name, methods, draws(model, pods, None)) for name, pods in lists.items()})


def adapted(model: zoo.Model) -> None:
    """Trains on the earlier half of each list, and places draws from the later half."""
    scores = {}
    for name in trace.LISTS:
        earlier, later = trace.halves(trace.read_pods(name))
        with tempfile.TemporaryDirectory() as folder:
            trace.read_nodes().to_csv(nodes := Path(folder, "nodes.csv"), index=False)
            flags = {"input": earlier, "nodes": str(nodes), "run_dir": Path(folder, "run")}
            started = time.process_time()
            own = zoo.train("packing/adapt", init=model.name, **flags).method("policy")
        print(f"{name}: trained for {time.process_time() - started:.0f} CPU seconds")
        methods = {"adapted": own} | with_rules(model)
        scores[name] = compare(name, methods, draws(model, later, earlier))
    show(scores)


def departures(model: zoo.Model) -> None:
    """Generated clusters of 200 nodes without GPUs, whose pods come and go at full load."""
    rng, instances = np.random.default_rng(7_083), []
    while len(instances) < 50:
        population = generator.random_population(rng, generator.Mix(gpus=0))
        if population.lifetimes is not None:
            instances.append(generator.named(generator.draw_episode(population, 200, rng)))
    print(compare("CPU and memory", with_rules(model), instances).mean().round(2).to_string())


def speed(model: zoo.Model) -> None:
    from zoo.exporting.servable import Servable

    pods, nodes = trace.read_pods("default"), trace.read_nodes()

    def timed(method: str, pods: pd.DataFrame, nodes: pd.DataFrame) -> None:
        model.solve(pods[:9], nodes=nodes, method=method)
        started = time.perf_counter()
        model.solve(pods, nodes=nodes, workload=pods, method=method)
        seconds = time.perf_counter() - started
        print(f"{method}, {len(pods):,} pods on {len(nodes):,} nodes: {seconds:.1f} s", flush=True)

    def more(rows: pd.DataFrame, count: int) -> pd.DataFrame:
        return rows.sample(count, replace=True, random_state=0).drop(columns="sn", errors="ignore")

    timed("policy", pods, nodes)
    timed("export", pods, nodes)
    instance = model.read(pods, model.options({"nodes": more(nodes, 1500), "workload": pods}))
    request = signature.make_request(instance, instance.free, instance.workload, np.array(1))
    with tempfile.TemporaryDirectory() as folder:
        servable, times = Servable(zoo.export(model, folder)), []
        for _ in range(200):
            started = time.perf_counter()
            servable.predict(signature.SCORE, request)
            times.append(1000 * (time.perf_counter() - started))
    print(f"score, 1,500 nodes: median and 99th percentile {np.percentile(times[5:], [50, 99])} ms")
    timed("policy", more(pods, 500_000), more(nodes, 10_000))
    print(f"peak memory: {peak_gigabytes():.1f} GB")


if __name__ == "__main__":
    parts = {part.__name__: part for part in (shipped, adapted, departures, speed)}
    for name in chosen(parts):
        parts[name](zoo.load("packing"))
