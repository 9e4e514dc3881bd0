"""Means and differences with 95% confidence intervals."""

import numpy as np
from scipy import special

from zoo.core.types import Json


def estimate(values: np.ndarray, clusters: np.ndarray | None = None) -> Json:
    """Returns the mean and the half-width of its t interval (None for one value or cluster).

    Given per-case differences between two methods, this is the paired interval.
    """
    error, freedom = standard_error(values, clusters)
    margin = float(special.stdtrit(freedom, 0.975) * error) if freedom else None
    return {"mean": float(values.mean()), "margin": margin}


def standard_error(values: np.ndarray, clusters: np.ndarray | None = None) -> tuple[float, int]:
    """Returns the standard error of the mean, clustered if asked, and its degrees of freedom."""
    deviations = values - values.mean()
    if clusters is not None:
        deviations = np.bincount(clusters, deviations)[np.bincount(clusters) > 0]
    freedom = len(deviations) - 1
    variance = np.square(deviations).sum() * len(deviations) / max(freedom, 1)
    return float(np.sqrt(variance) / len(values)), freedom


def unpaired_difference(first: np.ndarray, second: np.ndarray) -> Json:
    """Returns the difference of two means with Welch's t interval. Each needs at least 2 values."""
    variances = np.array([standard_error(values)[0] ** 2 for values in (first, second)])
    margin, total = 0.0, variances.sum()
    if total:
        freedom = total**2 / (variances**2 / [len(first) - 1, len(second) - 1]).sum()
        margin = float(special.stdtrit(freedom, 0.975) * np.sqrt(total))
    return {"mean": float(first.mean() - second.mean()), "margin": margin}


def verdict(loss: Json) -> str:
    """Returns "better", "worse" or "level" from the `estimate` of a difference in loss."""
    if loss["margin"] is None or abs(loss["mean"]) <= loss["margin"]:
        return "level"
    return "worse" if loss["mean"] > 0 else "better"


def gaps_in_percent(losses: np.ndarray, best: np.ndarray) -> np.ndarray:
    """Returns how far each loss is above the best known on its instance, in percent."""
    scale = np.abs(best)
    return 100 * np.divide(losses - best, scale, out=np.zeros(len(best)), where=scale > 0)
