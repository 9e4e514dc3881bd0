"""Offers, a synthetic experiment with four arms whose true effects are known."""

from typing import NamedTuple

import numpy as np

from zoo.core.types import Json

COSTS = (0.0, 0.1, 0.3, 0.6)
OPTIONS: Json = {"control": "0", "cost": {str(arm): c for arm, c in enumerate(COSTS) if arm}}


class Offers(NamedTuple):
    table: dict[str, np.ndarray]
    """Features x0 to x9, `treatment` (0 to 3, in shares of 40, 30, 20 and 10%) and `outcome`."""
    effects: np.ndarray
    """The true gain of each arm for each row, before costs; `[N, 4]`."""


def generate_offers(rows: int, seed: int | list[int] | np.random.Generator = 0) -> Offers:
    rng = np.random.default_rng(seed)
    features, draw, noise = (
        rng.uniform(-1, 1, (rows, 10)),
        rng.random(rows),
        rng.standard_normal(rows),
    )
    x, arm = features.T, np.searchsorted([0.4, 0.7, 0.9], draw)
    effects = true_effects(x)
    untreated = 2 + 2 * x[0] + np.sin(np.pi * x[1]) + x[2] * x[3]
    outcome = untreated + effects[np.arange(rows), arm] + 1.5 * noise
    table = {f"x{index}": column for index, column in enumerate(x)}
    return Offers(table | {"treatment": arm, "outcome": outcome}, effects)


def true_effects(x: np.ndarray) -> np.ndarray:
    """Maps the features `[10, N]` to each arm's gain, `[N, 4]`."""
    first = 0.2 + 0.8 * x[0] - 0.6 * x[4]
    second = -0.2 + 1.6 * ((x[1] > 0.2) & (x[5] < 0.3))
    third = 0.6 + 1.5 * np.sin(np.pi * x[2]) * x[6]
    return np.column_stack([np.zeros_like(first), first, second, third])
