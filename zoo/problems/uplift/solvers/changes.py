"""Finding the table from which on the offers work differently.

A linear model of the gains is cross-fitted on all tables, and again on the later ones alone. The
earlier tables mislead if the second model predicts the later ones better, although it has fewer
rows, and if chance cannot explain how it differs from the first.
"""

import dataclasses
from collections.abc import Sequence

import numpy as np

from zoo.evaluation.statistics import estimate
from zoo.problems.uplift.instances import FOLDS, TEST, Caution, Options, Trial
from zoo.problems.uplift.readers import columns
from zoo.problems.uplift.readers.files import MIN_ARM_ROWS
from zoo.problems.uplift.solvers import nuisance, ridge

_MOST_CELLS = 3_000_000
# In 95% margins. Cross-fitting makes the test vary more than its margin says.
_CLEAR = 1.8


def follow_change(trial: Trial, features: Sequence[columns.Column], options: Options) -> Trial:
    """Notes any change in the effects, and with `--since_change` leaves out the tables before it.

    The test rows play no part in finding it.
    """
    if len(trial.by_source()) < 2 or not (options.since_change or trial.is_logged.any()):
        return trial
    assert trial.source is not None
    encoded, fold = columns.encode(trial.cells, features), trial.folds()
    rows = np.flatnonzero(fold != TEST)
    rows = rows[:: 1 + len(rows) * len(features) // _MOST_CELLS]
    design = nuisance.linear_design(encoded.take(rows), features)
    start = 0
    while later := _next_change(trial, rows, design, fold[rows], start):
        start = later
    if not start:
        return trial
    note = f"The offers have worked differently since {trial.sources[start].name}."
    if not options.since_change:
        advice = "If the inputs come oldest first, --since_change leaves out those before it."
        return dataclasses.replace(trial, notes=[*trial.notes, Caution(f"{note} {advice}")])
    recent = np.flatnonzero(trial.source >= start)
    note += f" The {len(trial) - len(recent):,} customers before it are left out."
    trial = dataclasses.replace(trial, kept_folds=fold, notes=[*trial.notes, Caution(note)])
    return nuisance.with_nuisance(
        trial.take(recent), encoded.take(recent), features, options.estimate_propensity
    )


def _next_change(
    trial: Trial, rows: np.ndarray, design: ridge.Design, fold: np.ndarray, start: int
) -> int | None:
    """Returns the source after `start` from which on it pays most to forget, if that is clear."""
    assert trial.source is not None
    source, (residual, contrast) = trial.source[rows], _evenly_weighted(trial, rows)

    def errors(since: int) -> np.ndarray:
        """Returns the out-of-fold errors of a model of the tables since that one, `[N, K - 1]`."""
        found = residual.copy()
        for arm, slope in enumerate(contrast.T):
            target = np.divide(residual[:, arm], slope, out=0 * slope, where=slope != 0)
            for own in fold == np.arange(FOLDS)[:, None]:
                fitted = ridge.fit(design, target, slope**2 * (source >= since) * ~own)
                found[own, arm] -= slope[own] * design.take(own).predict(fitted)
        return found

    pooled, savings = errors(start), {}
    for since in np.unique(source[source > start]).tolist():
        later = source >= since
        if np.bincount(trial.arm[rows][later], minlength=len(trial.labels)).min() < MIN_ARM_ROWS:
            break
        before, after = pooled[later], errors(since)[later]
        group = None if trial.group is None else trial.group[rows][later]
        # Without a change, the difference between the models is unrelated to the first's errors.
        agreement = estimate((before * (before - after)).sum(axis=1), group)
        saving = np.sum(before**2 - after**2)
        if saving > 0 and agreement["mean"] > _CLEAR * (agreement["margin"] or np.inf):
            savings[since] = saving
    return max(savings, key=savings.__getitem__, default=None)


def _evenly_weighted(trial: Trial, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Returns the terms of the R-loss, scaled so that all customers of a table count alike.

    A curved gain's best line depends on who counts most, so a new policy could pass for a change.
    """
    assert trial.source is not None
    chances, source = trial.chances(rows), trial.source[rows]
    information = 1 / (1 / chances[:, 1:] + 1 / chances[:, :1])
    for own in (source == n for n in np.unique(source)):
        information[own] /= information[own].mean(axis=0)
    residual, contrast = nuisance.r_loss_terms(trial, rows)
    return residual / np.sqrt(information), contrast / np.sqrt(information)
