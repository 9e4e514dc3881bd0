"""The trader: one small network per period of a walk forward, trained side by side."""

from collections.abc import Mapping, Sequence
from typing import Any

import gin
import keras
import numpy as np
import tensorflow as tf

from zoo.core.network import NamedWeightsLayer
from zoo.core.policy import Decision, MaskedCategorical, MemorylessPolicy
from zoo.core.types import Nest, Tensor
from zoo.errors import require_counts
from zoo.problems.trading.instances import LAG, Prices, follow
from zoo.problems.trading.learning.simulator import FEATURE_SIZE, Days, describe_closes

# The logit of holding before any training, which makes the untrained trader buy and hold.
_PRIOR = 0.1
# The inputs are the features, the held position and a constant.
_INPUTS = FEATURE_SIZE + 2


class PeriodNetworks(NamedWeightsLayer):
    """One network with a hidden layer for each period. The bias is a constant input."""

    def __init__(self, periods: int, width: int, start: Any = "zeros", **kwargs: Any):
        super().__init__(**kwargs)
        self.hidden = self.add_weight((periods, _INPUTS, width), start, name="hidden")
        self.logit = self.add_weight((periods, width + _INPUTS, 1), "zeros", name="logit")
        self.built = True

    def call(self, period: Tensor) -> list[Tensor]:
        """Returns the two kernels of each row's network."""
        return [tf.gather(kernel, period) for kernel in (self.hidden, self.logit)]


@gin.register(module="zoo.trading")
@keras.saving.register_keras_serializable(package="zoo")
class TradingPolicy(MemorylessPolicy):
    """Decides whether to hold the asset, with one small network for each period.

    The networks share nothing, and each learns only from the days before its period. So each also
    keeps a copy of its own best weights, and decides with that copy.

    Args:
        periods: The first day of each period, counted from 1970. The last follows all known days.
        width: The size of the hidden layer.
    """

    def __init__(self, periods: Sequence[int], width: int = 16, **kwargs: Any):
        super().__init__(**kwargs)
        require_counts("TradingPolicy", width=width)
        self.periods, self.width = tuple(periods), width
        first = np.random.normal(0, 0.25, (_INPUTS, width))
        start = keras.initializers.Constant(np.broadcast_to(first, (len(periods), *first.shape)))
        self.learning = PeriodNetworks(len(periods), width, start, name="learning")
        self.kept = PeriodNetworks(len(periods), width, trainable=False, name="kept")
        lowest = keras.initializers.Constant(-1e9)
        self.kept_score = self.add_weight(
            (len(periods),), lowest, trainable=False, name="kept_score"
        )
        self.finish_building()

    def call(self, inputs: Mapping[str, Tensor]) -> Tensor:
        """Returns the logit of holding the asset next, `[B]`, from the newest period's network.

        Args:
            inputs: The last 201 `closes`, oldest first, `[B, 201]`; and `held`, 0 or 1, `[B]`.
        """
        held, closes = inputs["held"], tf.cast(inputs["closes"], tf.float64)
        newest = self.kept(tf.fill(tf.shape(held), len(self.periods) - 1))
        return _logit(newest, describe_closes(closes), held)

    def encode(self, instance: Days) -> Nest:
        return self.learning(instance.period)

    def step(self, encoding: Nest, observation: Nest, memory: Nest) -> tuple[Decision, Nest]:
        logit = _logit(encoding, *observation)
        choice = MaskedCategorical(tf.stack([0 * logit, logit], axis=-1))
        return Decision(choice, 0 * logit), memory

    def wants(self, windows: Tensor, held: Tensor, period: Tensor, kept: bool = True) -> Tensor:
        """Returns each row's next position. `windows` is `[B, WINDOW]`; the others are `[B]`."""
        weights = (self.kept if kept else self.learning)(period)
        return tf.cast(_logit(weights, describe_closes(windows), held) > 0, tf.int32)

    def decide(self, prices: Prices, period: np.ndarray, kept: bool = True) -> np.ndarray:
        """Returns the decision at each close, by the network that `period` names for that close."""
        held = np.zeros(len(prices), np.int32)
        return follow(prices, [self.wants(prices.windows, held + n, period, kept) for n in (0, 1)])

    def walk_forward(self, prices: Prices) -> np.ndarray:
        """Makes each decision with the newest network that has seen no later close."""
        traded_on = np.append(prices.days[LAG:], [prices.days[-1] + 1] * LAG)
        return self.decide(prices, (np.searchsorted(self.periods, traded_on, "right") - 1).clip(0))

    def keep_better(self, scores: np.ndarray) -> None:
        is_better = scores > self.kept_score.numpy()
        self.kept_score.assign(np.where(is_better, scores, self.kept_score.numpy()))
        for kept, learning in zip(self.kept.weights, self.learning.weights, strict=True):
            kept.assign(np.where(is_better[:, None, None], learning.numpy(), kept.numpy()))


def _logit(weights: Sequence[Tensor], features: Tensor, held: Tensor) -> Tensor:
    """Scores each row `[B, ...]` with its own weights `[B, inputs, outputs]`."""
    side = 2 * tf.cast(held, tf.float32)[..., None] - 1
    inputs = tf.concat([features, side, tf.ones_like(side)], axis=-1)
    flat = tf.reshape(inputs, [tf.shape(inputs)[0], -1, _INPUTS])
    logit = tf.concat([tf.tanh(flat @ weights[0]), flat], axis=-1) @ weights[1]
    return _PRIOR + tf.ensure_shape(tf.reshape(logit, tf.shape(held)), held.shape)
