"""Means with 95% intervals."""

import numpy as np
from scipy import special

from zoo.core.types import Json


def estimate(values: np.ndarray, clusters: np.ndarray | None = None) -> Json:
    """The mean, and the half-width of its t interval (None for a single value or cluster).

    Given per-case differences between two methods, this is the paired interval.
    """
    error, freedom = standard_error(values, clusters)
    margin = float(special.stdtrit(freedom, 0.975) * error) if freedom else None
    return {"mean": float(values.mean()), "margin": margin}


def standard_error(values: np.ndarray, clusters: np.ndarray | None = None) -> tuple[float, int]:
    """Of the mean, with its degrees of freedom. Cases of one cluster count as one draw."""
    deviations = values - values.mean()
    if clusters is not None:
        deviations = np.bincount(clusters, deviations)[np.bincount(clusters) > 0]
    freedom = len(deviations) - 1
    variance = np.square(deviations).sum() * len(deviations) / max(freedom, 1)
    return float(np.sqrt(variance) / len(values)), freedom


def unpaired_difference(first: np.ndarray, second: np.ndarray) -> Json:
    """As `estimate`, for the difference of two means of at least two values each: Welch's t."""
    variances = np.array([standard_error(values)[0] ** 2 for values in (first, second)])
    margin, total = 0.0, variances.sum()
    if total:
        freedom = total**2 / (variances**2 / [len(first) - 1, len(second) - 1]).sum()
        margin = float(special.stdtrit(freedom, 0.975) * np.sqrt(total))
    return {"mean": float(first.mean() - second.mean()), "margin": margin}


def verdict(loss: Json) -> str:
    """Reads the `estimate` of how much worse one method is than another."""
    if loss["margin"] is None or abs(loss["mean"]) <= loss["margin"]:
        return "level"
    return "worse" if loss["mean"] > 0 else "better"


def gaps_in_percent(losses: np.ndarray, best: np.ndarray) -> np.ndarray:
    """How far each loss is above the best known on its instance."""
    scale = np.abs(best)
    return 100 * np.divide(losses - best, scale, out=np.zeros(len(best)), where=scale > 0)
