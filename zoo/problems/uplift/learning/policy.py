"""What all uplift networks share: the columns, the arms, and the step from gains to an arm."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import keras
import numpy as np
import tensorflow as tf

from zoo.core.network import Network, as_rows
from zoo.core.types import Json, Tensor
from zoo.problems.uplift.learning import features
from zoo.problems.uplift.readers.columns import Column, Encoded, split_by_kind
from zoo.problems.uplift.solution import Decided
from zoo.problems.uplift.solvers.allocation import Rule
from zoo.problems.uplift.terms import Terms, has_binary_outcome


class Batch(NamedTuple):
    """Rows of the experiment, `[B, ...]`."""

    encoded: Encoded
    arm: Tensor
    outcome: Tensor
    propensity: Tensor
    fold: Tensor
    residual: Tensor = ()
    contrast: Tensor = ()
    """The two sides of each arm's R-loss, `[B, K - 1]`, for an `EffectNetwork`."""


@dataclasses.dataclass(frozen=True)
class _Given:
    """Holds plain lists and dicts, which Keras would wrap if they were a network's attributes."""

    columns: list[Column]
    arms: list[str]
    experiment: Json


class UpliftPolicy(Network):
    """Chooses each row's arm from estimated gains. A subclass supplies the estimates.

    Args:
        columns: The fields of each `Column`.
        arms: The labels, the control first.
        experiment: `costs` and `shares` per arm, `outcome_value`, `budget_per_row`, and the
            training rows' number (`rows`), `outcome_mean` and `outcome_deviation`. If prices vary
            by row or were changed after training, `terms` holds those by which it decides.
    """

    estimates_control = False
    """Whether its estimate of each row's outcome without treatment is good enough to serve."""

    def __init__(
        self, columns: Sequence[Json], arms: Sequence[str], experiment: Json, **kwargs: Any
    ):
        super().__init__(**kwargs)
        self._given = _Given([Column(**fields) for fields in columns], list(arms), dict(experiment))
        self.features = features.Features(self.columns)

        def stored(name: str, shape: tuple[int, ...], value: float) -> keras.Variable:
            start = keras.initializers.Constant(value)
            return self.add_weight(
                shape, start, "float64", trainable=False, autocast=False, name=name
            )

        # What `calibration.calibrate` finds, once the weights are trained.
        self.targets = stored("targets", (), 1.0)
        self.single_arm = stored("single_arm", (), 0.0)
        self.evidence = stored("evidence", (2,), 0.0)
        self.fallback_offsets = stored("fallback_offsets", (len(arms),), 0.0)
        self.fallback_shrinkage = stored("fallback_shrinkage", (), 1.0)
        self.targeting_rule = stored("targeting_rule", (len(Rule._fields),), 0.0)
        self.single_arm_rule = stored("single_arm_rule", (len(Rule._fields),), 0.0)

    @property
    def columns(self) -> list[Column]:
        return self._given.columns

    @property
    def arms(self) -> list[str]:
        return self._given.arms

    @property
    def experiment(self) -> Json:
        return self._given.experiment

    @property
    def costs(self) -> np.ndarray:
        return np.array(self.experiment["costs"])

    @property
    def terms(self) -> Terms:
        return Terms.of(self.experiment)

    @property
    def has_own_terms(self) -> bool:
        """Whether it decides by other prices than the mean ones that it was calibrated at."""
        return "terms" in self.experiment

    @property
    def falls_back(self) -> bool:
        """Whether it gives the best single arm, because targeting was not proven to gain more."""
        return not self.targets.numpy()

    def call(self, inputs: Mapping[str, Tensor]) -> Tensor:
        """Returns each arm's estimated gain over the control, `[B, arms]`, before any fallback.

        Args:
            inputs: `numbers`, the number and date columns with NaN for gaps, and `codes`, each
                category's place in its column's vocabulary or -1. Both are `[B, columns]`.
        """
        numeric, categorical = split_by_kind(self.columns)
        numbers = as_rows("numbers", inputs["numbers"], len(numeric))
        codes = as_rows("codes", inputs["codes"], len(categorical), tf.int32)
        return self.gains(Encoded(numbers, codes))

    def gains(self, encoded: Encoded) -> Tensor:
        """Returns each arm's gain over the control, in the outcome's unit, as float32 `[B, K]`."""
        raise NotImplementedError

    def estimates(self, encoded: Encoded) -> tuple[Tensor, Tensor]:
        """Returns the outcome without treatment, `[B]`, and the gains."""
        gains = self.gains(encoded)
        return tf.fill(tf.shape(gains)[:1], self.experiment["outcome_mean"]), gains

    def before_refit(self) -> "UpliftPolicy":
        """Returns the policy as far as it was fitted without the test rows."""
        return self

    def for_fine_tuning(self) -> "UpliftPolicy":
        """Returns the network whose weights a run with `--init` starts from."""
        return self

    def path_weights(self) -> dict[str, dict[str, float]]:
        """Returns the weight of each way of estimating each arm's gain, if there are several."""
        return {}

    def held_out(self, encoded: Encoded, fold: Tensor) -> tuple[Tensor, Tensor]:
        """Returns the control's outcome and the gains, from weights that never saw the row."""
        raise NotImplementedError

    def fit_units(self, gains: np.ndarray, observed_gains: np.ndarray) -> bool:
        """Lets a network whose scores have no unit rescale them. Returns whether it did."""
        return False

    def net(self, gains: Tensor) -> Tensor:
        """Returns the gains in the costs' unit, less the costs, as float64."""
        return self.experiment["outcome_value"] * tf.cast(gains, tf.float64) - self.costs

    def decide(
        self, encoded: Encoded, row_tickets: Tensor = None, prices: Tensor = None, rule: Any = None
    ) -> Decided:
        """Returns the policy's arm, with the gains that it shows.

        Args:
            encoded: The features.
            row_tickets: Numbers from 0 to 1 that split equal rows. A server has none.
            prices: The columns that `terms` names, if it names any.
            rule: An `allocation.Rule` that replaces the stored ones, for a smaller budget.
        """
        found = self.shown(encoded, row_tickets, rule)
        if not self.has_own_terms:
            return found
        _, gains, control = found
        exact = tf.cast(gains, tf.float64)
        rates = tf.clip_by_value(tf.cast(control[:, None] + gains, tf.float64), 0, 1)
        net, costs = self.terms.apply(exact, rates, prices)
        arm = self.allocate(net, rule or self.targeting_rule, encoded, row_tickets, costs)
        return Decided(arm, gains, control)

    def shown(self, encoded: Encoded, row_tickets: Tensor = None, rule: Any = None) -> Decided:
        """Returns the decision at the mean prices, after any fallback to the best single arm."""
        targeted, gains, control = self.target(encoded, row_tickets, rule)
        targets = tf.convert_to_tensor(self.targets) > 0
        arm = tf.where(targets, targeted, self.give_single_arm(encoded, row_tickets, rule))
        return Decided(arm, tf.where(targets, gains, self._with_single_arm_best(gains)), control)

    def target(self, encoded: Encoded, row_tickets: Tensor = None, rule: Any = None) -> Decided:
        """Returns the targeted arm at the mean prices, and the gains, without any fallback."""
        control, gains = self.estimates(encoded)
        if has_binary_outcome(self.experiment):
            control = tf.clip_by_value(control, 0, 1)
        arm = self.allocate(self.net(gains), rule or self.targeting_rule, encoded, row_tickets)
        return Decided(arm, gains, control)

    def give_single_arm(
        self, encoded: Encoded, row_tickets: Tensor = None, rule: Any = None
    ) -> Tensor:
        """Gives the best single arm to as many rows as the budget allows."""
        arms = tf.range(len(self.arms), dtype=tf.float64)
        net = tf.where(arms == self.single_arm.value, tf.ones_like(arms), -tf.sign(arms))
        return self.allocate(net[None], rule or self.single_arm_rule, encoded, row_tickets)

    def allocate(
        self, net: Tensor, rule: Tensor, encoded: Encoded, row_tickets: Tensor, costs: Tensor = None
    ) -> Tensor:
        """Applies an `allocation.Rule`. The costs default to each arm's mean cost."""
        costs = self.costs if costs is None else costs
        low, high, cutoff, row_share = tf.unstack(tf.convert_to_tensor(rule, tf.float64))
        won = tf.cast(features.tickets(encoded), tf.float64) < cutoff
        if row_tickets is not None:
            won = tf.where(row_share > 0, row_tickets < row_share, won)
        multiplier = tf.where(won, low, high)[:, None]
        return tf.argmax(net - multiplier * costs, axis=1, output_type=tf.int32)

    def _with_single_arm_best(self, gains: Tensor) -> Tensor:
        """Returns gains that agree with the fallback, so that no arm seems to beat the one given.

        Shrinking toward each arm's mean does that and keeps the order of its rows. The clipping
        after it is for rows more extreme than any that validation had.
        """
        value = self.experiment["outcome_value"]
        net = self.net(gains) * self.fallback_shrinkage + self.fallback_offsets
        step = 1e-5 * (abs(value) * self.experiment["outcome_deviation"] + self.costs.max())
        arms, single = tf.range(len(self.arms)), tf.cast(self.single_arm.value, tf.int32)
        best = tf.maximum(tf.gather(net, single, axis=1), 2 * step)[:, None]
        best = tf.where(single > 0, best, 0.0)
        net = tf.where(arms == single, best, tf.minimum(net, best - step))
        return tf.cast(tf.where(arms > 0, (net + self.costs) / value, 0.0), tf.float32)
