"""Vowpal Wabbit's contextual bandit on the weeks of `launch`, and the search for its settings.

    python -m benchmarks.uplift.vowpal

It starts from the same experiment, and learns from each week at its end. Its costs are centred by
boosted trees, which takes much of the noise out of them. Each kind of world has its own settings,
chosen on seed 0 by the sum of the gains with and without the shift. It is measured twice: exploring
the same share of the customers as the routine, and exploring as much as suits it, by SquareCB.
"""

import dataclasses
import functools
import re
import tempfile
from pathlib import Path

import lightgbm
import numpy as np

from benchmarks.data import offer_help
from benchmarks.uplift.weeks import EXPLORE, KINDS, SHIFT_WEEK, WEEKS, Week, World

# The namespace x holds the standardised features, and b the eighth in which each lies.
CHOICES = (
    (
        *(f"--power_t 0.5 -l {rate}" for rate in (0.1, 0.03, 0.3, 1)),
        *(f"--power_t 0 -l {rate}" for rate in (0.0001, 0.0003, 0.001, 0.003)),
        "--coin",
    ),
    ("--ignore b", "", "-q xx --ignore b", "-q xx"),
    ("--cb_type mtr", "--cb_type dr", "--cb_type dm"),
)
SQUARECB = tuple(f"--squarecb --gamma_scale {scale} --gamma_exponent 0" for scale in (30, 100, 300))
TUNED = {
    "offers": (
        "--power_t 0.5 -l 0.3 -q xx --ignore b --cb_type dm",
        "--power_t 0.5 -l 0.3 -q xx --ignore b --squarecb --gamma_scale 100 --gamma_exponent 0",
    ),
    "setup_A": (
        "--power_t 0.5 -l 0.1 --ignore b --cb_type mtr",
        "--power_t 0.5 -l 0.1 --ignore b --squarecb --gamma_scale 100 --gamma_exponent 0",
    ),
    "setup_B": (
        "--power_t 0.5 -l 1 --ignore b --cb_type dr",
        "--power_t 0.5 -l 1 --ignore b --squarecb --gamma_scale 300 --gamma_exponent 0",
    ),
    "setup_D": (
        "--power_t 0.5 -l 1 --ignore b --cb_type dr",
        "--power_t 0.5 -l 1 --ignore b --squarecb --gamma_scale 300 --gamma_exponent 0",
    ),
}
"""The learner's settings and those of SquareCB, as this script prints them."""


def measure(stable: World, settings: str) -> dict[str, float]:
    """Returns the gain from the shift's week on, in percent of perfect targeting's."""
    shifted = dataclasses.replace(stable, shifts=True)
    return {"no shift": _gain(stable, settings), "shift": _gain(shifted, settings)}


def _gain(world: World, settings: str) -> float:
    import vowpalwabbit

    count, rng, gains = len(world.costs), np.random.default_rng(world.seed), []
    # Its epsilon is shared among all arms, the best one too.
    epsilon = "" if "--squarecb" in settings else f"--epsilon {EXPLORE * count / (count - 1)}"
    bandit = f"--cb_explore {count} {epsilon} {settings}"
    with tempfile.TemporaryDirectory() as folder:
        data, model, output = (Path(folder, name) for name in ("data", "model", "output"))

        def run(lines: list[str], flags: str) -> None:
            data.write_text("\n".join(lines) + "\n")
            start = f"-i {model}" if model.exists() else bandit
            vowpalwabbit.Workspace(f"--quiet -d {data} {start} {flags}").finish()

        for number, (week, centre, features) in enumerate(_weeks(world)):
            if number:
                run(features, f"-t -p {output}")
                chances = _read_chances(output, count)
                arm = (rng.random((len(chances), 1)) > chances.cumsum(axis=1)[:, :-1]).sum(axis=1)
                chance = chances[np.arange(len(arm)), arm]
            else:
                arm, chance = world.experiment()[1], np.full(len(features), 1 / count)
            cost = centre + world.costs[arm] - week.outcomes(arm)
            labels = zip(arm + 1, cost.tolist(), chance.tolist(), features, strict=True)
            run([f"{a}:{c:.4f}:{p:.4f} {x}" for a, c, p, x in labels], f"-f {model}")
            if number >= SHIFT_WEEK:
                gains.append(100 * week.gain(arm) / week.perfect_gain)
    return float(np.mean(gains))


def _read_chances(output: Path, count: int) -> np.ndarray:
    """Each line has `arm:chance` for all arms, the likeliest first."""
    pairs = np.array(re.split(r"[:,\s]+", output.read_text().strip()), float).reshape(-1, count, 2)
    return np.take_along_axis(pairs[..., 1], pairs[..., 0].argsort(), axis=1)


@functools.lru_cache(maxsize=2)
def _weeks(world: World) -> list[tuple[Week, np.ndarray, list[str]]]:
    """Returns the experiment and the weeks, each with its expected outcomes and its features."""
    first, arm = world.experiment()
    rows = lightgbm.Dataset(first.customers, first.outcomes(arm) - world.costs[arm])
    trees = lightgbm.train({"num_leaves": 8, "num_threads": 1, "verbose": -1}, rows)

    def lines(week: Week) -> list[str]:
        scaled = (week.customers - first.customers.mean()) / first.customers.std()
        eighths = np.ceil(8 * week.customers.rank(pct=True)).astype(int)
        return [
            " ".join(
                [
                    *("|x", *(f"x{n}:{value:.3f}" for n, value in enumerate(values))),
                    *("|b", *(f"x{n}_{place}" for n, place in enumerate(places))),
                ]
            )
            for values, places in zip(scaled.values.tolist(), eighths.values.tolist(), strict=True)
        ]

    weeks = [first, *map(world.week, range(1, WEEKS + 1))]
    return [(week, trees.predict(week.customers, num_threads=1), lines(week)) for week in weeks]


def tune(world: World) -> tuple[str, str]:
    """Improves one choice at a time, and the learning rate again at the end."""

    @functools.cache
    def score(settings: tuple[str, ...]) -> float:
        found = measure(world, " ".join(settings))
        print(world.kind, settings, found, flush=True)
        return sum(found.values())

    best = tuple(choices[0] for choices in CHOICES)
    for place in (0, 1, 2, 0):
        best = max(((*best[:place], x, *best[place + 1 :]) for x in CHOICES[place]), key=score)
    # SquareCB supports only the first of the reductions.
    return " ".join(best), " ".join(max(((*best[:2], x) for x in SQUARECB), key=score))


if __name__ == "__main__":
    offer_help()
    print({kind: tune(World(kind, seed=0, shifts=False)) for kind in KINDS})
