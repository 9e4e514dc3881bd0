"""Means with 95% intervals."""

import numpy as np
from scipy import special

from zoo.core.types import Json


def estimate(values: np.ndarray) -> Json:
    """The mean, and the half-width of its t interval (None for a single value).

    Given per-instance differences between two methods, this is the paired interval.
    """
    count = len(values)
    margin = None
    if count > 1:
        margin = float(special.stdtrit(count - 1, 0.975) * values.std(ddof=1) / np.sqrt(count))
    return {"mean": float(values.mean()), "margin": margin}


def verdict(loss: Json) -> str:
    """Reads the `estimate` of how much worse one method is than another."""
    if loss["margin"] is None or abs(loss["mean"]) <= loss["margin"]:
        return "level"
    return "worse" if loss["mean"] > 0 else "better"


def gaps_in_percent(losses: np.ndarray, best: np.ndarray) -> np.ndarray:
    """How far each loss is above the best known on its instance."""
    scale = np.abs(best)
    return 100 * np.divide(losses - best, scale, out=np.zeros(len(best)), where=scale > 0)
