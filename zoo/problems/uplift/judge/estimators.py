"""Off-policy estimators of a policy's gain, from rows whose arms were assigned at random."""

from typing import NamedTuple

import numpy as np

from zoo.core.types import Json
from zoo.evaluation.statistics import estimate
from zoo.problems.uplift.instances import Trial


class Observed(NamedTuple):
    """The logged data of each row. Arm 0 is the control."""

    arm: np.ndarray
    outcome: np.ndarray
    propensity: np.ndarray
    group: np.ndarray | None = None


class Money(NamedTuple):
    """Each row's net gain over the control, and its cost, under each arm; `[N, K]`."""

    net: np.ndarray
    costs: np.ndarray


def observed(trial: Trial) -> Observed:
    return Observed(trial.arm, trial.outcome, trial.propensity, trial.group)


def doubly_robust_outcomes(seen: Observed, predicted: np.ndarray) -> np.ndarray:
    """Returns the doubly robust estimate of each row's outcome under each arm, `[N, K]`.

    G_ik = mu_k(x_i) + 1[a_i = k] (y_i - mu_k(x_i)) / e_i. To keep it unbiased, the outcomes mu,
    `predicted[N, K]`, must not have been fitted on these rows.
    """
    rows, scores = np.arange(len(seen.arm)), np.array(predicted, float)
    scores[rows, seen.arm] += (seen.outcome - scores[rows, seen.arm]) / seen.propensity
    return scores


def doubly_robust_gains(seen: Observed, predicted: np.ndarray) -> np.ndarray:
    """Returns the same for each arm's gain over the control."""
    scores = doubly_robust_outcomes(seen, predicted)
    return scores - scores[:, :1]


def of_choice(per_arm: np.ndarray, choice: np.ndarray) -> np.ndarray:
    """Returns each row's entry of `per_arm[N, K]` for the arm chosen for it."""
    return per_arm[np.arange(len(choice)), choice]


def umg(seen: Observed, choice: np.ndarray) -> Json:
    """Returns the uplift modelling general metric, mean(w y) - mean(v y), with its interval.

    Here w = 1[a = choice] / e and v = 1[a = 0] / e, where e is the propensity.
    """
    chosen, control = _weights(seen, choice)
    terms, counts = (chosen - control) * seen.outcome, np.bincount(seen.arm)
    if np.allclose(seen.propensity, counts[seen.arm] / len(terms), rtol=0.01):
        # The propensities equal the arms' observed shares, so arm sizes add no variance.
        terms = (
            terms - (np.bincount(seen.arm, terms) / np.maximum(counts, 1))[seen.arm] + terms.mean()
        )
    return estimate(terms, seen.group)


def self_normalized_umg(seen: Observed, choice: np.ndarray) -> Json | None:
    """Returns sum(w y) / sum(w) - sum(v y) / sum(v), the UMG that is invariant to shifting y.

    The interval uses the delta method. It returns None if no row got its chosen arm or the control.
    """
    terms = []
    for weights in _weights(seen, choice):
        if not weights.any():
            return None
        mean = np.average(seen.outcome, weights=weights)
        terms.append(mean + weights * (seen.outcome - mean) / weights.mean())
    return estimate(terms[0] - terms[1], seen.group)


def _weights(seen: Observed, choice: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    return (seen.arm == choice) / seen.propensity, (seen.arm == 0) / seen.propensity


class Ranked(NamedTuple):
    """Curves over the top rows by score, with a point at the end of each block of equal scores."""

    rows: np.ndarray
    qini: np.ndarray
    """Y_t - Y_c N_t / N_c."""
    uplift: np.ndarray
    """k (Y_t / N_t - Y_c / N_c)."""


def rank_curves(
    score: np.ndarray, treated: np.ndarray, outcome: np.ndarray, weights: np.ndarray
) -> Ranked:
    """Ranks one arm's rows and the control's together. The mean of an empty group counts as 0."""
    _, block = np.unique(-score, return_inverse=True)

    def running(values: np.ndarray) -> np.ndarray:
        return np.concatenate([[0], np.cumsum(np.bincount(block, values * weights))])

    def mean(members: np.ndarray) -> np.ndarray:
        count = running(members)
        return np.divide(running(members * outcome), count, out=0 * count, where=count > 0)

    rows, difference = running(np.ones(len(score))), mean(treated) - mean(~treated)
    return Ranked(rows, running(treated) * difference, rows * difference)


def qini_and_auuc(
    score: np.ndarray, treated: np.ndarray, outcome: np.ndarray, weights: np.ndarray
) -> tuple[float | None, float | None]:
    """Returns the Qini and AUUC scores as in scikit-uplift: 0 if random, and 1 if ideal.

    The ideal ranking is defined only for 0/1 outcomes, so any other outcome gives None.
    """
    if not np.isin(outcome, (0, 1)).all():
        return None, None

    def area(ranking: np.ndarray, curve: str) -> float:
        ranked = rank_curves(ranking, treated, outcome, weights)
        heights = getattr(ranked, curve)
        return float(np.trapezoid(heights, ranked.rows) - ranked.rows[-1] * heights[-1] / 2)

    def share_of_ideal(ideal: np.ndarray, curve: str) -> float | None:
        best = area(ideal, curve)
        return area(score, curve) / best if best else None

    control_responds_more = (outcome * ~treated).sum() > ((1 - outcome) * treated).sum()
    ideal_uplift = 2.0 * (outcome == treated) + (outcome if control_responds_more else treated)
    return (
        share_of_ideal(outcome * (2.0 * treated - 1), "qini"),
        share_of_ideal(ideal_uplift, "uplift"),
    )
