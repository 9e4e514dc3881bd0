"""The numbers behind the report's plots and its table of who gets which arm."""

from collections.abc import Sequence

import numpy as np

from zoo.core.types import Json
from zoo.evaluation.statistics import estimate
from zoo.problems.uplift.instances import Trial
from zoo.problems.uplift.judge import estimators
from zoo.problems.uplift.readers.columns import (
    DATE,
    ONE_HOT_CATEGORIES,
    Column,
    Encoded,
    split_by_kind,
)
from zoo.problems.uplift.solvers import allocation

_POINTS = 40
_PROFILED = 6


def budget_curve(
    predicted: estimators.Money, observed: np.ndarray, group: np.ndarray | None
) -> list[Json]:
    """Returns the curve of net gain against spend, as the cost multiplier falls to 0.

    If no arm has a cost, spend is the fraction of rows treated.
    """
    net, costs = predicted
    prices = costs if costs.any() else costs + (np.arange(net.shape[1]) > 0)
    worth = np.divide(net, prices, out=0 * net, where=prices > 0).max(axis=1)
    multipliers = np.quantile(worth, np.linspace(0, 1, _POINTS)) * (1 + 1e-6)
    points = []
    for multiplier in np.unique([0, *multipliers])[::-1]:
        choice = allocation.choose(net, prices, multiplier)
        gain = estimate(estimators.of_choice(observed, choice), group)
        points.append({"spend": float(estimators.of_choice(prices, choice).mean()), **gain})
    return points


def qini_curve(trial: Trial, arm: int, score: np.ndarray) -> Json:
    """Returns the Qini curve: the outcome gained per row if the top share by score gets the arm."""
    rows = np.isin(trial.arm, (0, arm))
    treated, weights = trial.arm[rows] == arm, trial.weights[rows]
    ranked = estimators.rank_curves(score[rows], treated, trial.outcome[rows], weights)
    shares = np.linspace(0, 1, _POINTS + 1)
    gains = np.interp(shares, ranked.rows / ranked.rows[-1], ranked.qini / weights[treated].sum())
    return {"share": shares.tolist(), "gain": gains.tolist()}


def profile(
    columns: Sequence[Column], encoded: Encoded, choice: np.ndarray, labels: Sequence[str]
) -> Json:
    """Returns typical values per chosen arm, for the features that best separate the choices."""
    numeric, categorical = split_by_kind(columns)
    members = {label: choice == arm for arm, label in enumerate(labels) if (choice == arm).any()}
    found = []
    for column, values in zip(numeric, encoded.numbers.T, strict=True):
        own = {label: values[rows & ~np.isnan(values)] for label, rows in members.items()}
        cells = {label: _typical(column, part) for label, part in own.items() if part.size}
        squashed = np.nan_to_num(np.arcsinh((values - column.centre) / column.spread))
        found.append((_explained(squashed, choice), column.name, cells))
    for column, codes in zip(categorical, encoded.codes.T, strict=True):
        for code, text in enumerate(column.vocabulary[:ONE_HOT_CATEGORIES]):
            cells = {
                label: f"{(codes[rows] == code).mean():.0%}" for label, rows in members.items()
            }
            found.append(
                (_explained(codes == code, choice), f"{column.name} = {text or '(missing)'}", cells)
            )
    found.sort(key=lambda entry: -entry[0])
    return {name: cells for share, name, cells in found[:_PROFILED] if share > 0.01}


def _typical(column: Column, values: np.ndarray) -> str:
    if not column.graded:
        return f"mean {values.mean():.3g}"
    ends = np.percentile(values, [10, 90])
    if column.kind == DATE:
        return " to ".join(ends.astype(int).astype("datetime64[D]").astype(str))
    return f"{ends[0]:.4g} to {ends[1]:.4g}"


def _explained(values: np.ndarray, choice: np.ndarray) -> float:
    """Returns the fraction of the values' variance that lies between the chosen arms."""
    means = np.bincount(choice, values) / np.maximum(np.bincount(choice), 1)
    return float(means[choice].var() / values.var()) if values.var() else 0.0
