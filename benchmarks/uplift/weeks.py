"""Twelve weeks of customers with known effects, which may shift in the fifth."""

import dataclasses
import functools

import numpy as np
import pandas as pd

from benchmarks.uplift import cases
from zoo.problems.uplift import generator

KINDS = ("offers", "setup_A", "setup_B", "setup_D")
WEEKS, SHIFT_WEEK = 12, 5
EXPERIMENT_ROWS, WEEKLY_ROWS = 10_000, 5_000
EXPLORE = 0.1


@dataclasses.dataclass(frozen=True)
class Week:
    customers: pd.DataFrame
    untreated: np.ndarray
    effects: np.ndarray
    """Each arm's true gain, `[N, K]`."""
    costs: np.ndarray

    def outcomes(self, arm: np.ndarray) -> np.ndarray:
        return self.untreated + self.effects[np.arange(len(arm)), arm]

    def gain(self, arm: np.ndarray) -> float:
        """Returns the true net gain per customer of these arms."""
        return float((self.effects - self.costs)[np.arange(len(arm)), arm].mean())

    @property
    def perfect_gain(self) -> float:
        return self.gain((self.effects - self.costs).argmax(axis=1))


@dataclasses.dataclass(frozen=True)
class World:
    """In a shift, each effect moves on to the features two places further."""

    kind: str
    seed: int
    shifts: bool

    @functools.cached_property
    def costs(self) -> np.ndarray:
        """Nie and Wager's offers cost their mean effect, as in `variety`."""
        if self.kind == "offers":
            return np.array(generator.COSTS)
        x = cases.nie_wager_features(self.kind[-1], 200_000, np.random.default_rng(0))
        return np.array([0, cases.nie_wager_model(self.kind[-1], x)[2].mean()])

    def experiment(self) -> tuple[Week, np.ndarray]:
        """Returns the customers of the first experiment, and arms that are all equally likely."""
        rng = np.random.default_rng([self.seed, 99])
        return self.week(0, rows=EXPERIMENT_ROWS), rng.integers(
            len(self.costs), size=EXPERIMENT_ROWS
        )

    def week(self, number: int, replay: int = 0, rows: int = WEEKLY_ROWS) -> Week:
        rng = np.random.default_rng([self.seed, KINDS.index(self.kind), number, replay])
        places = -2 if self.shifts and number >= SHIFT_WEEK else 0
        if self.kind == "offers":
            table, effects = generator.generate_offers(rows, rng)
            x = np.array([table[f"x{n}"] for n in range(10)])
            untreated = table["outcome"] - effects[np.arange(rows), table["treatment"]]
            effects = generator.true_effects(np.roll(x, places, axis=0))
        else:
            x = cases.nie_wager_features(setup := self.kind[-1], rows, rng)
            base, _, effect = cases.nie_wager_model(setup, x)
            untreated = base - effect / 2 + rng.normal(size=rows)
            effect = cases.nie_wager_model(setup, np.roll(x, places, axis=0))[2]
            effects = np.column_stack([np.zeros(rows), effect])
        return Week(pd.DataFrame(x.T).add_prefix("x"), untreated, effects, self.costs)
