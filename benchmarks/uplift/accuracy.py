"""The default configuration and its peers on Offers and on Hillstrom.

    python -m benchmarks.uplift.accuracy [offers] [hillstrom] [--learners=zoo,rlift,S,T,X,forest]

The peers need causalml and econml. They do not need TensorFlow, so they may have an environment
of their own, with pyarrow and rich in it.

The peers are causalml's S, T and X learners and econml's causal forest, untuned and on LightGBM.
Their budgets are fitted on the very rows that they decide.

On Offers, each learner trains on three tables of 20,000 rows, and is scored by its true net gain on
50,000 new rows. Our settings were chosen partly on other draws from that generator, so it favours
them. On Hillstrom, each learner trains on the even rows and decides the odd ones, and then the
reverse. It is compared with sending everyone the men's e-mail.
"""

import argparse
import tempfile
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

import zoo
from benchmarks.data import chosen, public_data
from zoo.evaluation.report import interval
from zoo.evaluation.statistics import estimate
from zoo.problems.uplift import generator
from zoo.problems.uplift.judge import estimators
from zoo.problems.uplift.solvers import allocation

CONFIGS = {
    "zoo": ("uplift/default", []),
    "rlift": ("uplift/rlift", []),
}


class Task(NamedTuple):
    """A training table with `treatment` (0 is the control) and `outcome`, and rows to decide."""

    table: pd.DataFrame
    new_rows: pd.DataFrame
    costs: Sequence[float]
    budget: float | None = None
    trees: tuple[int, int, int] = (200, 15, 50)
    """The peers' trees, leaves and least rows a leaf."""


def by_zoo(name: str, task: Task) -> tuple[np.ndarray, np.ndarray]:
    """The arms and gains that a user gets from `train` and `solve`."""
    gin_file, params = CONFIGS[name]
    with tempfile.TemporaryDirectory() as folder:
        model = zoo.train(
            gin_file,
            gin_param=params,
            input=task.table,
            run_dir=Path(folder),
            control=0,
            cost=dict(enumerate(task.costs)),
            budget_per_row=task.budget,
        )
        answer = model.solve(task.new_rows)
    return answer["arm"].to_numpy(int), answer.filter(like="gain_").to_numpy()


def by_peer(name: str, task: Task) -> tuple[np.ndarray, np.ndarray]:
    """A peer fits on all rows, and its budget's multiplier is found on the rows it decides."""
    from causalml.inference import meta
    from econml.dml import CausalForestDML
    from lightgbm import LGBMRegressor
    from sklearn.dummy import DummyClassifier

    def trees() -> Any:
        count, leaves, least = task.trees
        settings = {"n_estimators": count, "num_leaves": leaves, "min_child_samples": least}
        return LGBMRegressor(learning_rate=0.05, n_jobs=1, verbose=-1, **settings)

    arm, outcome = task.table["treatment"].to_numpy(), task.table["outcome"].to_numpy()
    both = pd.get_dummies(pd.concat([task.table[task.new_rows.columns], task.new_rows]))
    x, new = np.split(both.to_numpy(float), [len(arm)])
    arms = range(1, len(task.costs))
    if name == "forest":
        forest = CausalForestDML(
            model_y=trees(),
            model_t=DummyClassifier(),
            discrete_treatment=True,
            min_samples_leaf=25 if task.trees[2] < 200 else 200,
            n_jobs=1,
            random_state=0,
        )
        effects = forest.fit(outcome, arm, X=x).const_marginal_effect(new)
    else:

        def shares(rows: int) -> dict[str, Any]:
            share = {k: np.mean(arm[np.isin(arm, (0, k))] == k) for k in arms}
            return {"p": {k: np.full(rows, share[k]) for k in arms}} if name == "X" else {}

        learner = getattr(meta, f"Base{name}Regressor")(trees(), control_name=0)
        learner.fit(X=x, treatment=arm, y=outcome, **shares(len(x)))
        effects = learner.predict(new, **shares(len(new)))
    gains, costs = np.pad(effects, [(0, 0), (1, 0)]), np.array(task.costs)
    multipliers = [0.0] if task.budget is None else np.arange(0, 20, 0.005)
    choices = (allocation.choose(gains - costs, costs, each) for each in multipliers)
    return next(c for c in choices if task.budget is None or costs[c].mean() <= task.budget), gains


def timed(name: str, tasks: Sequence[Task]) -> tuple[list[np.ndarray], list[np.ndarray], float]:
    """The choices and gains for each task, and the seconds of the slowest fit."""
    results = []
    for task in tasks:
        started = time.perf_counter()
        choice, gains = (by_zoo if name in CONFIGS else by_peer)(name, task)
        results.append((choice, gains, time.perf_counter() - started))
    choices, all_gains, seconds = zip(*results, strict=True)
    return list(choices), list(all_gains), max(seconds)


def offers(name: str) -> str:
    """True net gain on 50,000 new rows; mean and range over three training tables."""
    new, costs = generator.generate_offers(50_000, 1000), np.array(generator.COSTS)
    new_rows = pd.DataFrame(new.table).filter(like="x")
    tables = [pd.DataFrame(generator.generate_offers(20_000, seed).table) for seed in range(3)]
    cells = []
    for budget in (None, 0.1):
        choices, _, seconds = timed(name, [Task(t, new_rows, costs, budget) for t in tables])
        net = [estimators.of_choice(new.effects - costs, choice).mean() for choice in choices]
        spend = max(costs[choice].mean() for choice in choices)
        cells.append(f"{np.mean(net):.4f} ({min(net):.4f} to {max(net):.4f}), spend <= {spend:.4f}")
    return " | ".join([*cells, f"{seconds:.0f} s"])


def hillstrom(name: str) -> str:
    """Trains on the even rows and decides the odd ones, and the reverse."""
    table = pd.read_csv(public_data() / "uplift" / "hillstrom.csv.gz")
    arm = table["segment"].map({"No E-Mail": 0, "Mens E-Mail": 1, "Womens E-Mail": 2}).to_numpy()
    outcome = table["visit"].to_numpy(float)
    features = table.drop(columns=["history_segment", "segment", "visit", "conversion", "spend"])
    table = features.assign(treatment=arm, outcome=outcome)

    counts = np.bincount(arm)
    seen = estimators.Observed(arm, outcome, (counts / len(arm))[arm])
    means = np.tile(np.bincount(arm, outcome) / counts, (len(arm), 1))
    observed = estimators.doubly_robust_gains(seen, means)
    cells = []
    for cost in (0.0, 0.07):
        costs = np.array([0, cost, cost])
        tasks = [
            Task(table[1 - n :: 2], features[n::2], costs, None, (100, 8, 200)) for n in (0, 1)
        ]
        choices, gains, seconds = timed(name, tasks)
        choice, womens = np.ravel(choices, "F"), np.ravel([g[:, 2] for g in gains], "F")
        net = observed - costs
        lead = estimate(estimators.of_choice(net, choice) - net[:, 1])
        rows = arm != 1
        qini, _ = estimators.qini_and_auuc(
            womens[rows], arm[rows] == 2, outcome[rows], np.ones(rows.sum())
        )
        cells.append(
            f"cost {cost}: {interval(lead, 4, '+')} against men's, women's Qini {qini:.4f}"
        )
    return " | ".join([*cells, f"{seconds:.0f} s"])


def main() -> None:
    benchmarks: dict[str, Callable[[str], str]] = {"offers": offers, "hillstrom": hillstrom}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("benchmarks", nargs="*")
    parser.add_argument("--learners", default="zoo,rlift,S,T,X,forest")
    flags = parser.parse_args()
    for benchmark in chosen(benchmarks, flags.benchmarks):
        for name in flags.learners.split(","):
            print(f"{benchmark} | {name} | {benchmarks[benchmark](name)}", flush=True)


if __name__ == "__main__":
    main()
