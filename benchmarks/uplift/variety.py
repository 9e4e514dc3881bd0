"""The default configuration beside tuned peers, on experiments that other people designed.

    python -m benchmarks.uplift.variety [KIND ...] [--learners=zoo,X,DR,R,ridge_R,forest]

The offer costs its mean effect, so treating everyone and treating nobody both gain nothing. The
score is the share of the oracle's gain that a learner's decisions earn on new rows. Setup C has the
same effect on everyone, so it is scored by the root mean square error of the effects instead.

The results use seeds 100 to 102. Settings may be chosen only on seeds below 100.
"""

import argparse
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd

import zoo
from benchmarks.data import chosen, record
from benchmarks.tables import write_row
from benchmarks.uplift.cases import KINDS, Case, make_case

CONFIGS = {"zoo": []}
PEERS = ("X", "DR", "R", "ridge_R", "forest")
CONSTANT, SEEDS = "setup_C", "100,101,102"
ROWS = {
    "acic_4": "[ACIC 2016](public-data.md), setting 4",
    "acic_5": "Setting 5",
    "acic_6": "Setting 6",
    "acic_7": "Setting 7",
    "ihdp": "IHDP",
    "setup_A": "Nie and Wager's setup A",
    "setup_B": "Setup B",
    "setup_D": "Setup D",
    "many_small": "80 small effects",
    "rare": "A conversion rate of 1%",
    "revenue": "Revenue that is mostly zero",
    "stores": "300 stores",
    "holdout": "A 10% holdout",
    "mean share": "Mean",
    CONSTANT: "Setup C, as the error of the effects",
}
COLUMNS = {
    "zoo": "`zoo`",
    "X": "X-learner",
    "DR": "DR-learner",
    "R": "R-learner",
    "ridge_R": "Ridge R-learner",
    "forest": "Causal forest",
}


def by_export(params: list[str], case: Case) -> tuple[np.ndarray, np.ndarray]:
    """Returns whom the exported model treats, and its estimated effects."""
    with tempfile.TemporaryDirectory() as folder:
        model = zoo.train(
            "uplift/default",
            gin_param=params,
            input=case.table,
            run_dir=Path(folder),
            control=0,
            estimate_propensity=not case.randomised,
            extrapolate=not case.randomised,
            cost={1: case.effects.mean()},
        )
        answer = model.solve(case.new_rows, method="export")
    return (answer["arm"] == "1").to_numpy(), answer["gain_1"].to_numpy()


def by_peer(name: str, case: Case) -> tuple[np.ndarray, np.ndarray]:
    from benchmarks.uplift import peers

    effects = peers.effects(name, case)
    return effects > case.effects.mean(), effects


def score(learner: str, kind: str, seed: int) -> float:
    case = make_case(kind, seed)
    if learner in CONFIGS:
        treats, effects = by_export(CONFIGS[learner], case)
    else:
        treats, effects = by_peer(learner, case)
    if kind == CONSTANT:
        return float(np.sqrt(np.mean((effects - case.effects) ** 2)))
    net = case.effects - case.effects.mean()
    return float(net[treats].sum() / np.maximum(net, 0).sum())


def write_table(table: pd.DataFrame) -> None:
    """`table` has a row for each kind and for the mean share, and a column for each learner."""
    for kind, scores in table.iterrows():
        scale, decimals = {CONSTANT: (1, 2), "mean share": (100, 1)}.get(kind, (100, 0))
        cells = {COLUMNS[name]: f"{scale * x:.{decimals}f}" for name, x in scores.items()}
        write_row("uplift", ROWS[kind], cells)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("kinds", nargs="*")
    parser.add_argument("--learners", default=",".join(["zoo", *PEERS]))
    parser.add_argument("--seeds", default=SEEDS)
    flags = parser.parse_args()
    rows = []
    for seed in map(int, flags.seeds.split(",")):
        for kind in chosen(KINDS, flags.kinds):
            for learner in chosen([*CONFIGS, *PEERS], flags.learners.split(",")):
                rows.append((kind, seed, learner, score(learner, kind, seed)))
                print(*rows[-1], flush=True)
    scores = pd.DataFrame(rows, columns=["kind", "seed", "learner", "score"])
    table = scores.pivot_table("score", "kind", "learner", sort=False)
    table.loc["mean share"] = table.drop(index=CONSTANT, errors="ignore").mean()
    print(table.round(3))
    if not flags.kinds and flags.seeds == SEEDS:
        record("uplift", **(100 * table.loc["mean share"]))
        write_table(table)


if __name__ == "__main__":
    main()
