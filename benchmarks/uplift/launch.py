"""The weekly routine over twelve weeks, beside a frozen model and Vowpal Wabbit.

    python -m benchmarks.uplift.launch [routine] [unsure] [vowpal] [--kinds=A,B] [--seed=N]

`routine` retrains every week on the experiment and all logs. It also replays each week with new
customers, and counts how often the report's interval holds what the deployed policy truly earned.
`unsure` asks whether it teaches more to explore where the two best arms are closest. `vowpal` is
explained in `vowpal.py`.

Gains are true net gains over the weeks from the shift on, in percent of perfect targeting's. The
results use seed 200. Settings may be chosen only on lower seeds.
"""

import argparse
import dataclasses
import itertools
import tempfile
from collections import defaultdict
from collections.abc import Iterator
from unittest import mock

import numpy as np
import pandas as pd
from scipy import optimize

import zoo
from benchmarks.data import chosen
from benchmarks.tables import write_row
from benchmarks.uplift.weeks import EXPLORE, KINDS, SHIFT_WEEK, WEEKS, Week, World
from zoo.files import tables
from zoo.problems.uplift.judge import deployed
from zoo.problems.uplift.readers import columns
from zoo.problems.uplift.readers.files import read_trial
from zoo.problems.uplift.solvers.nuisance import with_nuisance

REPLAYS, SEED = 5, 200
LATE_WEEKS = range(SHIFT_WEEK, WEEKS + 1)
ROWS = {
    "shift: frozen": "With the shift: The first model, frozen",
    "shift: retrained": "With the shift: The weekly routine, exploring 10%",
    "shift: 10%": "With the shift: Vowpal Wabbit, exploring 10%",
    "shift: SquareCB": "With the shift: Vowpal Wabbit, with SquareCB",
    "no shift: frozen": "Without a shift: The first model, frozen",
    "no shift: frozen, exploring": "Without a shift: The same, exploring 10%",
    "no shift: retrained": "Without a shift: The weekly routine, exploring 10%",
    "no shift: 10%": "Without a shift: Vowpal Wabbit, exploring 10%",
    "no shift: SquareCB": "Without a shift: Vowpal Wabbit, with SquareCB",
}
COLUMNS = {"offers": "Offers", "setup_A": "Setup A", "setup_B": "Setup B", "setup_D": "Setup D"}


def evenly(model: zoo.Model, week: Week, seed: int) -> pd.DataFrame:
    """Returns the model's log of a week, given a seed for the draws."""
    answer = model.solve(week.customers, explore=EXPLORE, seed=seed)
    return answer.assign(outcome=week.outcomes(arms(answer)))


def where_unsure(model: zoo.Model, week: Week, seed: int) -> pd.DataFrame:
    """Explores as many rows, with chances that fall with the best arm's lead, as in SquareCB."""
    answer, rng, count = model.solve(week.customers), np.random.default_rng(seed), len(week.costs)
    net = np.sort(answer.filter(like="gain_").to_numpy() - week.costs)
    lead = net[:, -1] - net[:, -2]

    def shares(steepness: float) -> np.ndarray:
        return 0.45 / (1 + steepness * lead / lead.mean())

    share = shares(optimize.brentq(lambda x: shares(x).mean() - EXPLORE, 0, 1e6))
    explores, planned = rng.random(len(share)) < share, arms(answer)
    arm = (planned + explores * rng.integers(1, count, len(share))) % count
    propensity = np.where(explores, share / (count - 1), 1 - share)
    return answer.assign(
        arm=arm, planned_arm=planned, propensity=propensity, outcome=week.outcomes(arm)
    )


def arms(answer: pd.DataFrame, column: str = "arm") -> np.ndarray:
    return answer[column].astype(int).to_numpy()


def first_table(world: World) -> pd.DataFrame:
    week, arm = world.experiment()
    return week.customers.assign(treatment=arm, outcome=week.outcomes(arm))


def train(world: World, inputs: list[pd.DataFrame], folder: str) -> zoo.Model:
    """Trains as the weekly routine does. The report and the export would only take time."""
    flags = {"propensity": "propensity", "since_change": True} if inputs[1:] else {}
    with mock.patch("zoo.training.experiment._report_and_export"):
        return zoo.train(
            "uplift/default",
            input=inputs,
            run_dir=tempfile.mkdtemp(dir=folder),
            control=0,
            cost=dict(enumerate(world.costs.tolist())),
            **flags,
        )


def weekly(stable: World, folder: str) -> Iterator[tuple[World, int, zoo.Model, pd.DataFrame]]:
    """Yields each week's model and log, without the shift and then with it."""
    inputs, models = [first_table(stable)], []
    for world, first in ((stable, 1), (dataclasses.replace(stable, shifts=True), SHIFT_WEEK)):
        # The two share all that happened before the shift.
        inputs, models = inputs[:first], models[:first]
        for number in range(first, WEEKS + 1):
            if len(models) < number:
                models.append(train(world, inputs, folder))
            inputs.append(evenly(models[-1], world.week(number), 100 * world.seed + number))
            yield world, number, models[-1], inputs[-1]


def interval_holds(model: zoo.Model, week: Week, log: pd.DataFrame) -> bool:
    """Computes the interval as `evaluate` does, without the rest of the report."""
    network, options = model.network, model.options({"propensity": "propensity"})
    trial = read_trial([tables.from_python(log)], options, network.arms)
    encoded = columns.encode(trial.cells, network.columns)
    trial = with_nuisance(trial, encoded, network.columns, estimate_propensity=False)
    found = deployed.earnings(trial, network.terms)["against_nobody"]
    return abs(found["mean"] - week.gain(arms(log))) <= found["margin"]


def routine(stable: World) -> dict[str, float]:
    gains, held, frozen = defaultdict(list), [], None
    with tempfile.TemporaryDirectory() as folder:
        for world, number, model, log in weekly(stable, folder):
            frozen, week = frozen or model, world.week(number)
            for replay in range(1, REPLAYS + 1):
                again = world.week(number, replay)
                seed = 10_000 * replay + 100 * world.seed + number
                held.append(interval_holds(model, again, evenly(model, again, seed)))
            if number in LATE_WEEKS:
                old = evenly(frozen, week, 100 * world.seed + number)
                choices = {
                    "frozen": arms(old, "planned_arm"),
                    "frozen, exploring": arms(old),
                    "retrained": arms(log),
                    "retrained, as planned": arms(log, "planned_arm"),
                }
                for name, arm in choices.items():
                    key = f"{'shift' if world.shifts else 'no shift'}: {name}"
                    gains[key].append(100 * week.gain(arm) / week.perfect_gain)
    found = {key: float(np.mean(values)) for key, values in gains.items()}
    lost = found["no shift: frozen"] - found["shift: frozen"]
    found["loss recovered"] = 100 * (found["shift: retrained"] - found["shift: frozen"]) / lost
    return found | {"intervals that held": 100 * float(np.mean(held))}


def unsure(stable: World) -> dict[str, float]:
    """Retrains once on two weeks of the first model's logs, and scores the new model's plan."""
    found, first = {}, first_table(stable)
    with tempfile.TemporaryDirectory() as folder:
        model = train(stable, [first], folder)
        for shifts, deploy in itertools.product((False, True), (evenly, where_unsure)):
            world = dataclasses.replace(stable, shifts=shifts)
            logs = [deploy(model, world.week(n), 100 * world.seed + n) for n in LATE_WEEKS[:2]]
            later = world.week(WEEKS, rows=50_000)
            plan = arms(train(world, [first, *logs], folder).solve(later.customers))
            name = f"{'shift' if shifts else 'no shift'}: {deploy.__name__}"
            found[name] = 100 * later.gain(plan) / later.perfect_gain
    return found


def by_vowpal(stable: World) -> dict[str, float]:
    from benchmarks.uplift import vowpal

    return {
        f"{world}: {exploration}": gain
        for exploration, settings in zip(
            ("10%", "SquareCB"), vowpal.TUNED[stable.kind], strict=True
        )
        for world, gain in vowpal.measure(stable, settings).items()
    }


PARTS = {"routine": routine, "unsure": unsure, "vowpal": by_vowpal}


def write_table(table: pd.DataFrame) -> None:
    """`table` has a row for each of a part's figures, and a column for each kind of world."""
    for name, gains in table.iterrows():
        if name in ROWS:
            cells = {column: f"{gains[kind]:.1f}" for kind, column in COLUMNS.items()}
            write_row("uplift-launch", ROWS[name], cells | {"Mean": f"{gains.mean():.1f}"})


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*")
    parser.add_argument("--kinds", default=",".join(KINDS))
    parser.add_argument("--seed", type=int, default=SEED)
    flags = parser.parse_args()
    for part in chosen(PARTS, flags.parts):
        found = {}
        for kind in chosen(KINDS, flags.kinds.split(",")):
            found[kind] = PARTS[part](World(kind, flags.seed, shifts=False))
            print(part, kind, found[kind], flush=True)
        table = pd.DataFrame(found)
        print(part, table.assign(mean=table.mean(axis=1)).round(1), sep="\n", flush=True)
        if flags.seed == SEED and found.keys() == set(KINDS):
            write_table(table)


if __name__ == "__main__":
    main()
