"""Whether intervals cover the truth, and whether the verdict stays quiet with nothing to find.

python -m benchmarks.uplift.honesty [coverage] [verdicts] [observational]
"""

import itertools
import json
import tempfile
from collections import Counter, defaultdict
from pathlib import Path

import numpy as np

import zoo
from benchmarks.data import chosen
from benchmarks.uplift.cases import make_case
from zoo.core.types import Json
from zoo.evaluation.statistics import estimate
from zoo.problems.uplift.generator import generate_offers
from zoo.problems.uplift.judge import estimators

SHARES = np.array([0.4, 0.3, 0.2, 0.1])
OBSERVATIONAL = ("acic_4", "acic_5", "acic_6", "acic_7", "ihdp")


def fixed_policy(table: dict[str, np.ndarray]) -> np.ndarray:
    return np.select([(table["x1"] > 0.2) & (table["x5"] < 0.3), table["x0"] > 0], [2, 1])


def linear_terms(table: dict[str, np.ndarray]) -> np.ndarray:
    return np.column_stack([np.ones(len(table["x0"])), *(table[f"x{n}"] for n in range(10))])


def intervals(seed: int, rows: int, coefficients: np.ndarray) -> dict[str, Json]:
    """One experiment's estimates of the fixed policy's gain."""
    table, effects = generate_offers(rows, [seed, 2])
    choice, predicted = fixed_policy(table), linear_terms(table) @ coefficients
    untreated = table["outcome"] - estimators.of_choice(effects, table["treatment"])

    def observe(arm: np.ndarray, luck: np.ndarray) -> estimators.Observed:
        outcome = untreated + estimators.of_choice(effects, arm) + luck
        return estimators.Observed(arm, outcome, (np.bincount(arm) / rows)[arm])

    def doubly_robust(seen: estimators.Observed) -> np.ndarray:
        return estimators.of_choice(estimators.doubly_robust_gains(seen, predicted), choice)

    plain = observe(table["treatment"], np.zeros(rows))
    # The same rows, but arms are drawn for groups of 20 that share some luck.
    rng, group = np.random.default_rng([seed, 3]), np.arange(rows) // 20
    grouped = observe(rng.choice(4, rows, p=SHARES)[group], rng.normal(size=rows)[group])
    return {
        "doubly robust": estimate(doubly_robust(plain)),
        "SN-UMG": estimators.self_normalized_umg(plain, choice),
        "UMG": estimators.umg(plain, choice),
        "doubly robust, in groups": estimate(doubly_robust(grouped), group),
        "the same, ignoring the groups": estimate(doubly_robust(grouped)),
    }


def coverage(experiments: int = 1000, rows: int = 4000) -> dict[str, float]:
    """The share of 95% intervals that hold a fixed policy's true gain on Offers."""
    table, effects = generate_offers(2_000_000, [0, 1])
    truth = estimators.of_choice(effects, fixed_policy(table)).mean()
    # The outcome model is linear, so it is wrong, and is fitted on other rows.
    terms, own = (
        linear_terms(table),
        [np.flatnonzero(table["treatment"] == k)[:2000] for k in range(4)],
    )
    coefficients = np.column_stack([np.linalg.lstsq(terms[r], table["outcome"][r])[0] for r in own])
    found = [intervals(seed, rows, coefficients) for seed in range(experiments)]
    return {
        name: float(np.mean([abs(f[name]["mean"] - truth) <= f[name]["margin"] for f in found]))
        for name in found[0]
    }


def verdicts(runs: int = 40, rows: int = 5000) -> dict[str, int]:
    """Trains on tables in which each arm has the same effect on everyone, and two arms tie."""
    wins = 0
    for seed in range(runs):
        offers = generate_offers(rows, [seed, 4])
        arm = offers.table["treatment"]
        outcome = offers.table["outcome"] - estimators.of_choice(offers.effects, arm)
        table = offers.table | {"outcome": outcome + np.array([0, 0.3, 0.3, 0.1])[arm]}
        wins += report_on(table, seed=seed)["targeting_wins"]
    return {"false wins": wins, "runs": runs}


def observational(seeds: int = 3) -> dict[str, Counter[str]]:
    """Counts how often the report's interval holds the true mean effect, where arms were chosen."""
    found = defaultdict(Counter)
    for kind, seed in itertools.product(OBSERVATIONAL, range(100, 100 + seeds)):
        case = make_case(kind, seed)
        report = report_on(case.table, estimate_propensity=True, extrapolate=True)
        lift = report["experiment"]["arms"][1]["lift"]
        error = abs(lift["mean"] - case.table_effects.mean())
        if lift["margin"] is None:
            found[kind]["no interval"] += 1
        else:
            found[kind]["held" if error <= lift["margin"] else "missed"] += 1
        print(kind, seed, lift, f"truth {case.table_effects.mean():.3f}", flush=True)
    return dict(found)


def report_on(table: object, **flags: object) -> Json:
    with tempfile.TemporaryDirectory() as folder:
        zoo.train("uplift/default", input=table, control=0, run_dir=folder, **flags)
        return json.loads(Path(folder, "evaluation.json").read_text())


if __name__ == "__main__":
    figures = {"coverage": coverage, "verdicts": verdicts, "observational": observational}
    for name in chosen(figures):
        print(name, figures[name](), flush=True)
