"""What the experiment itself measured: each arm's lift, overall and in parts of the table."""

import itertools
from collections.abc import Mapping, Sequence

import numpy as np

from zoo.core.types import Json
from zoo.evaluation.statistics import estimate
from zoo.problems.uplift.instances import Trial
from zoo.problems.uplift.judge import estimators, explanation
from zoo.problems.uplift.readers import columns
from zoo.problems.uplift.readers.files import read_outcome
from zoo.problems.uplift.terms import Terms

_FEWEST_ROWS_PER_ARM = 5
_NUMERIC_SEGMENTS, _CATEGORY_SEGMENTS = 4, 8


def outcome_scores(trial: Trial) -> np.ndarray:
    """Returns a score per row and arm, whose mean estimates the outcome if all got that arm."""
    assert trial.expected is not None
    return estimators.doubly_robust_outcomes(estimators.observed(trial), trial.expected)


def measured_money(trial: Trial, terms: Terms) -> estimators.Money:
    """Returns the same for each arm's net gain over the control, and for its cost."""
    scores = outcome_scores(trial)
    return estimators.Money(*terms.apply(scores - scores[:, :1], scores, terms.read(trial.cells)))


def arm_results(trial: Trial) -> list[Json]:
    """Returns each arm's mean outcome and its lift over the control, with their intervals."""
    counts = np.bincount(trial.arm)
    if trial.is_plain:
        means = np.tile(np.bincount(trial.arm, trial.outcome) / counts, (len(trial), 1))
        scores = estimators.doubly_robust_outcomes(estimators.observed(trial), means)
    else:
        scores = outcome_scores(trial)
    control, results = estimate(scores[:, 0], trial.group), []
    for arm, (label, own) in enumerate(zip(trial.labels, scores.T, strict=True)):
        result = {"arm": label, "rows": int(counts[arm]), "outcome": estimate(own, trial.group)}
        result["lift"] = estimate(own - scores[:, 0], trial.group) if arm else None
        result["relative_lift"] = None
        if arm and control["mean"] > (control["margin"] or 0):
            ratio = own.mean() / control["mean"]  # Its interval is by the delta method.
            terms = ratio - 1 + (own - ratio * scores[:, 0]) / control["mean"]
            result["relative_lift"] = estimate(terms, trial.group)
        results.append(result)
    return results


def by_decile(trial: Trial, gains: np.ndarray, sign: float) -> dict[str, list[Json]]:
    """Returns each arm's predicted and measured gain in tenths of the rows, the best first.

    `sign` is that of the outcome's value.
    """
    scores, found = outcome_scores(trial), {}
    shuffled = np.random.default_rng(0).permutation(len(trial))  # So that ties fall at random.
    for arm, label in list(enumerate(trial.labels))[1:]:
        order = shuffled[np.argsort(-sign * gains[shuffled, arm], kind="stable")]
        found[label] = [
            {
                "rows": len(rows),
                "predicted": float(gains[rows, arm].mean()),
                "measured": _gain(trial, scores, arm, rows),
            }
            for rows in np.array_split(order, min(10, len(order)))
        ]
    return found


def by_segment(trial: Trial, name: str, as_category: bool) -> list[Json]:
    """Returns each arm's measured gain for the main values of a column, or for its quarters."""
    scores, arms = outcome_scores(trial), list(enumerate(trial.labels))[1:]
    return [
        {
            "segment": text,
            "rows": len(rows),
            "gains": {label: _gain(trial, scores, arm, rows) for arm, label in arms},
        }
        for text, members in _segments(trial, name, as_category).items()
        if len(rows := np.flatnonzero(members))
    ]


def guardrail(trial: Trial, name: str, choices: Mapping[str, np.ndarray]) -> Json:
    """Returns the effect of each policy's choices on another outcome, against treating nobody."""
    values = read_outcome(trial.cells, name)
    rows = np.flatnonzero(~np.isnan(values))
    seen = estimators.observed(trial.take(rows))._replace(outcome=values[rows])
    control = (seen.arm == 0) / seen.propensity
    return {
        "rows": len(rows),
        "binary": bool(np.isin(seen.outcome, (0, 1)).all()),
        "control": float(np.average(seen.outcome, weights=control)) if control.any() else None,
        **{key: estimators.self_normalized_umg(seen, arm[rows]) for key, arm in choices.items()},
    }


def _gain(trial: Trial, scores: np.ndarray, arm: int, rows: np.ndarray) -> Json | None:
    """Returns None if these rows hold too few of the arm, or of the control, to measure it."""
    if min(np.count_nonzero(trial.arm[rows] == each) for each in (0, arm)) < _FEWEST_ROWS_PER_ARM:
        return None
    group = None if trial.group is None else trial.group[rows]
    return estimate(scores[rows, arm] - scores[rows, 0], group)


def _segments(trial: Trial, name: str, as_category: bool) -> dict[str, np.ndarray]:
    reading = columns.read_column(trial.cells, name, as_category)
    column, values = columns.fit_column(reading, np.arange(len(trial))), reading.values
    if column.kind == columns.CATEGORY:
        codes = [reading.texts.index(text) for text in column.vocabulary[:_CATEGORY_SEGMENTS]]
        pairs = zip(columns.as_written(column, trial.cells).vocabulary, codes, strict=False)
        named = {text or "(missing)": values == code for text, code in pairs}
        return named | {"(all others)": ~np.isin(values, codes)}
    if len(distinct := np.unique(values[~np.isnan(values)])) <= _NUMERIC_SEGMENTS:
        named = {explanation.in_words(column, value): values == value for value in distinct}
    else:
        edges = explanation.round_edges(column, values, _NUMERIC_SEGMENTS) or [distinct[1]]
        place = np.where(np.isnan(values), -1, np.digitize(values, edges))
        texts = _ranges(
            [explanation.in_words(column, e) for e in edges], column.kind == columns.DATE
        )
        named = {text: place == index for index, text in enumerate(texts)}
    return named | {"(missing)": np.isnan(values)}


def _ranges(edges: Sequence[str], are_dates: bool) -> list[str]:
    below, more = ("before", "later") if are_dates else ("below", "more")
    between = [f"{low} to {below} {high}" for low, high in itertools.pairwise(edges)]
    return [f"{below} {edges[0]}", *between, f"{edges[-1]} or {more}"]
