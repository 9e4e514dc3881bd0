"""Calibration after training: finding the best single arm, and fitting the budget's thresholds."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from zoo.core.types import Nest
from zoo.evaluation.statistics import estimate
from zoo.problems.uplift.judge import estimators
from zoo.problems.uplift.learning import features
from zoo.problems.uplift.learning.policy import UpliftPolicy
from zoo.problems.uplift.readers.columns import Encoded
from zoo.problems.uplift.solution import Decided
from zoo.problems.uplift.solvers import allocation
from zoo.problems.uplift.terms import Terms

# Limits memory per pass, since the network's activations are thousands of times wider than a row.
_FEATURES_PER_PASS = 65_536
# Below this, rounding would lose the order of the rows.
_LEAST_SHRINKAGE = 0.01


class HeldOut(NamedTuple):
    """The validation rows, with predictions from weights that were not trained on them."""

    encoded: Encoded
    group: np.ndarray | None
    control: np.ndarray
    gains: np.ndarray
    observed: np.ndarray
    """Doubly robust gains, `[N, K]`."""


def in_passes(function: Callable[..., Nest]) -> Callable[..., Nest]:
    """Compiles a function of `Encoded` and other per-row arrays, and runs it in small batches."""
    traced: Any = None

    def run(encoded: Encoded, *others: np.ndarray) -> Nest:
        nonlocal traced
        if traced is None:
            specs = tf.nest.map_structure(_spec_of_rows, (encoded, *others))
            traced = tf.function(function, input_signature=specs, autograph=False)
        size = max(64, _FEATURES_PER_PASS // sum(part.shape[1] for part in encoded))
        results = []
        for start in range(0, max(1, len(encoded.numbers)), size):
            rows = slice(start, start + size)
            results.append(traced(encoded.take(rows), *(values[rows] for values in others)))
        return tf.nest.map_structure(lambda *parts: np.concatenate(parts), *results)

    return run


def _spec_of_rows(values: np.ndarray) -> tf.TensorSpec:
    return tf.TensorSpec((None, *values.shape[1:]), values.dtype)


def fit_rule(model: UpliftPolicy, net: np.ndarray, encoded: Encoded) -> allocation.Rule:
    budget = model.experiment["budget_per_row"]
    return allocation.fit_rule(net, model.costs, budget, features.tickets(encoded).numpy())


def fit_to_terms(
    terms: Terms, found: Decided, prices: np.ndarray, tickets: np.ndarray
) -> np.ndarray:
    """Returns the `allocation.Rule` that keeps rows with these estimates within the budget."""
    net, costs = terms.apply(found.gains, found.rates(), prices)
    return np.array(allocation.fit_rule(net, costs, terms.budget_per_row, tickets))


def calibrate(
    model: UpliftPolicy, held_out: HeldOut, served_gains: np.ndarray, require_significance: bool
) -> None:
    """Measures targeting against the best single arm, and prepares the fallback to that arm.

    If significance is required, the policy falls back unless the lead's 95% interval is above
    zero. The single arm is chosen on the same rows, which favours it, so the test is conservative.
    """
    encoded, rows = held_out.encoded, len(held_out.gains)
    row_tickets = allocation.row_tickets(1, rows)
    observed = model.net(held_out.observed).numpy()

    def value(net: np.ndarray, rule: allocation.Rule) -> np.ndarray:
        arms = model.allocate(net, np.array(rule), encoded, row_tickets)
        return estimators.of_choice(observed, arms.numpy())

    budget = model.experiment["budget_per_row"]
    arm = allocation.best_single_arm(observed.mean(axis=0), model.costs, budget)
    single = allocation.single_arm_net(arm, len(model.arms), rows)
    single_rule = fit_rule(model, single, encoded)
    net = model.net(held_out.gains).numpy()
    lead = value(net, fit_rule(model, net, encoded)) - value(single, single_rule)
    evidence = estimate(lead, held_out.group)
    margin = evidence["margin"] or 0.0

    is_proven = margin > 0 and evidence["mean"] > margin
    model.targets.assign(float(is_proven or not require_significance))
    model.evidence.assign([evidence["mean"], margin])
    model.single_arm.assign(float(arm))
    model.single_arm_rule.assign(np.array(single_rule))
    # Fit the threshold to the gains that will be served, which vary less than held-out ones.
    served = model.net(served_gains).numpy()
    model.targeting_rule.assign(np.array(fit_rule(model, served, encoded)))
    shrinkage, offsets = _shrink_until_best(served, observed.mean(axis=0), arm)
    model.fallback_shrinkage.assign(shrinkage)
    model.fallback_offsets.assign(offsets)


def _shrink_until_best(net: np.ndarray, means: np.ndarray, arm: int) -> tuple[float, np.ndarray]:
    """Returns a factor s and offsets such that `arm` is best in every row of s * net + offsets."""
    deviation = net - net.mean(axis=0)
    threat = (deviation - deviation[:, arm, None]).max(axis=0)
    lead = np.maximum(means[arm] - means, 0)
    room = np.divide(lead, threat, out=np.ones_like(lead), where=threat > 0)
    shrinkage = float(np.clip(room.min(), _LEAST_SHRINKAGE, 1))
    centres = means[arm] - np.maximum(lead, shrinkage * threat)
    return shrinkage, centres - shrinkage * net.mean(axis=0)
