"""Experiments with known effects, of kinds that the network's own generator does not make.

Each has a control and one offer. A seed draws the rows and the noise, and for the last five kinds
also the coefficients, so that no two seeds pose the same problem.
"""

import functools
import tarfile
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.special import expit

from benchmarks.data import public_data

Rng = np.random.Generator

_NEW_ROWS = 20_000


class Case(NamedTuple):
    table: pd.DataFrame
    """The features, `treatment` (0 or 1) and `outcome`."""
    new_rows: pd.DataFrame
    effects: np.ndarray
    """The offer's true effect on each new row."""
    table_effects: np.ndarray
    randomised: bool


def make_case(kind: str, seed: int) -> Case:
    return KINDS[kind](np.random.default_rng([seed, list(KINDS).index(kind)]))


def _split(
    x: pd.DataFrame | np.ndarray,
    arm: np.ndarray,
    outcome: np.ndarray,
    effects: np.ndarray,
    new_rows: int = _NEW_ROWS,
    randomised: bool = True,
) -> Case:
    features = pd.DataFrame(x).rename(columns=lambda n: n if isinstance(n, str) else f"x{n}")
    table = features.assign(treatment=arm.astype(int), outcome=outcome)[new_rows:]
    return Case(table, features[:new_rows], effects[:new_rows], effects[new_rows:], randomised)


def _read(name: str, **settings: object) -> pd.DataFrame:
    with tarfile.open(public_data() / "uplift" / "known_effects.tar.gz") as archive:
        return pd.read_csv(archive.extractfile(f"known_effects/{name}.csv"), **settings)


def _semi_synthetic(x: pd.DataFrame, arm: np.ndarray, means: np.ndarray, rng: Rng) -> Case:
    """Keeps the published arms and mean outcomes, and draws their unit noise and a split anew."""
    order = rng.permutation(len(x))
    arm, means = arm[order], means[order]
    outcome = means[np.arange(len(x)), arm] + rng.normal(size=len(x))
    x = x.iloc[order].reset_index(drop=True)
    return _split(x, arm, outcome, means[:, 1] - means[:, 0], len(x) // 5, randomised=False)


def acic(setting: int, rng: Rng) -> Case:
    """The 2016 Atlantic Causal Inference Conference's challenge (Dorie et al., 2019)."""
    truth = _read(f"acic_zymu_{setting}")
    return _semi_synthetic(_read("acic_x"), truth["z"].values, truth[["mu0", "mu1"]].values, rng)


def ihdp(rng: Rng) -> Case:
    """The Infant Health and Development Program (Hill, 2011)."""
    rows = _read("ihdp_npci_2", header=None)
    return _semi_synthetic(rows.iloc[:, 5:], rows[0].values, rows[[3, 4]].values, rng)


def nie_wager(setup: str, rng: Rng) -> Case:
    """Nie and Wager, "Quasi-Oracle Estimation of Heterogeneous Treatment Effects", 2021."""
    x = nie_wager_features(setup, 4_000 + _NEW_ROWS, rng)
    base, chance, effects = nie_wager_model(setup, x)
    arm = rng.random(len(base)) < chance
    outcome = base + (arm - 0.5) * effects + rng.normal(size=len(base))
    return _split(x.T, arm, outcome, effects, randomised=setup == "B")


def nie_wager_features(setup: str, rows: int, rng: Rng) -> np.ndarray:
    return rng.random((12, rows)) if setup == "A" else rng.normal(size=(12, rows))


def nie_wager_model(setup: str, x: np.ndarray) -> tuple[np.ndarray, np.ndarray | float, np.ndarray]:
    """Returns each row's mean outcome over both arms, its chance of the offer, and the effect."""
    first, second = np.maximum(x[0] + x[1] + x[2], 0), np.maximum(x[3] + x[4], 0)
    if setup == "A":
        wave = np.sin(np.pi * x[0] * x[1])
        base = wave + 2 * (x[2] - 0.5) ** 2 + x[3] + 0.5 * x[4]
        chance, effects = np.clip(wave, 0.1, 0.9), (x[0] + x[1]) / 2
    elif setup == "B":
        base = np.maximum(np.maximum(x[0] + x[1], x[2]), 0) + second
        chance, effects = 0.5, x[0] + np.logaddexp(0, x[1])
    elif setup == "C":
        base = 2 * np.logaddexp(0, x[0] + x[1] + x[2])
        chance, effects = expit(-x[1] - x[2]), np.ones(x.shape[1])
    else:
        base = (first + second) / 2
        chance, effects = 1 / (1 + np.exp(-x[0]) + np.exp(-x[1])), first - second
    return base, chance, effects


def _direction(x: np.ndarray, rng: Rng, features: int) -> np.ndarray:
    """Returns a random linear function of some of the columns, with mean 0 and variance 1."""
    values = x[:, rng.choice(x.shape[1], features, replace=False)] @ rng.normal(size=features)
    return (values - values.mean()) / values.std()


def _customers(rows: int, features: int, rng: Rng) -> tuple[np.ndarray, np.ndarray]:
    """Returns correlated traits, and the table that shows them as scores, amounts and flags."""
    traits = rng.normal(size=(rows + _NEW_ROWS, features))
    traits = 0.9 * traits + 0.44 * rng.normal(size=(len(traits), 1))
    shown = traits.copy()
    shown[:, 1::3] = np.round(50 * np.exp(traits[:, 1::3]), 2)
    shown[:, 2::3] = traits[:, 2::3] > 0.5
    traits[:, 2::3] = 2 * shown[:, 2::3]
    return traits, shown


def many_small(rng: Rng) -> Case:
    """20,000 rows in which each of 80 features changes the effect a little."""
    x = rng.normal(size=(20_000 + _NEW_ROWS, 80))
    effects, arm = 0.2 + 0.25 * _direction(x, rng, 80), rng.random(len(x)) < 0.5
    base = _direction(x, rng, 80) + np.abs(x[:, 0])
    return _split(x, arm, base + arm * effects + rng.normal(size=len(x)), effects)


def rare(rng: Rng) -> Case:
    """150,000 rows of which 1% convert. The offer changes the odds, for some more than others."""
    traits, shown = _customers(150_000, 12, rng)
    logit = -5.15 + 0.7 * _direction(traits, rng, 6)
    lift = 0.3 + 0.35 * _direction(traits, rng, 3) + 0.3 * (_direction(traits, rng, 1) > 0.3)
    arm = rng.random(len(traits)) < 0.5
    outcome = rng.random(len(traits)) < expit(logit + arm * lift)
    return _split(shown, arm, outcome.astype(int), expit(logit + lift) - expit(logit))


def revenue(rng: Rng) -> Case:
    """50,000 rows of which a tenth buy, for log-normal amounts."""
    traits, shown = _customers(50_000, 15, rng)
    logit, size = -2.5 + 0.6 * _direction(traits, rng, 6), 3.5 + 0.3 * _direction(traits, rng, 4)
    lift = 0.25 + 0.4 * np.tanh(_direction(traits, rng, 3))
    arm = rng.random(len(traits)) < 0.5
    buys = rng.random(len(traits)) < expit(logit + arm * lift)
    effects = (expit(logit + lift) - expit(logit)) * np.exp(size + 0.8**2 / 2)
    return _split(shown, arm, np.round(buys * rng.lognormal(size, 0.8), 2), effects)


def stores(rng: Rng) -> Case:
    """30,000 rows from 300 stores of uneven size, each with its own level and its own effect."""
    traits, shown = _customers(30_000, 6, rng)
    sizes = rng.lognormal(0, 0.7, 300)
    store = rng.choice(300, len(traits), p=sizes / sizes.sum())
    effects = 0.3 + rng.normal(0, 0.5, 300)[store] + 0.15 * _direction(traits, rng, 2)
    base = rng.normal(0, 0.5, 300)[store] + _direction(traits, rng, 4)
    arm = rng.random(len(traits)) < 0.5
    x = pd.DataFrame(shown).assign(store=[f"store {number}" for number in store])
    return _split(x, arm, base + arm * effects + rng.normal(size=len(traits)), effects)


def holdout(rng: Rng) -> Case:
    """30,000 rows of which only a tenth were held out of the campaign."""
    traits, shown = _customers(30_000, 15, rng)
    first, second, third = (_direction(traits, rng, features) for features in (3, 1, 1))
    effects = 0.25 + 0.15 * first + 0.4 * ((second > 0) & (third < 0.5))
    base = _direction(traits, rng, 8) + np.sin(2 * first) + 0.5 * second * third
    arm = rng.random(len(traits)) < 0.9
    return _split(shown, arm, base + arm * effects + 1.5 * rng.normal(size=len(traits)), effects)


KINDS: dict[str, Callable[[Rng], Case]] = {
    **{f"acic_{setting}": functools.partial(acic, setting) for setting in (4, 5, 6, 7)},
    "ihdp": ihdp,
    **{f"setup_{setup}": functools.partial(nie_wager, setup) for setup in "ABCD"},
    **{kind.__name__: kind for kind in (many_small, rare, revenue, stores, holdout)},
}
