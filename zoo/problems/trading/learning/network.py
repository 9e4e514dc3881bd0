"""The trader: one small network per period of a walk forward, trained side by side."""

from collections.abc import Sequence

import gin
import keras
import numpy as np
import tensorflow as tf

from zoo.core.policy import Decision, MaskedCategorical, MemorylessPolicy
from zoo.core.types import Json, Nest, Tensor
from zoo.errors import require_counts
from zoo.problems.trading.instances import LAG, Prices, follow
from zoo.problems.trading.learning.simulator import FEATURE_SIZE, Days, describe_closes

# The logit of holding before any training, which makes the untrained trader buy and hold.
_PRIOR = 0.1


@gin.register(module="zoo.trading")
@keras.saving.register_keras_serializable(package="zoo")
class TradingPolicy(MemorylessPolicy):
    """The networks share nothing, and each knows only the days before its period.

    So each also keeps its own best weights, and decides by those.

    Args:
        periods: The first day of each, counted from 1970. The last lies after all known days.
        width: Of the hidden layer.
    """

    def __init__(self, periods: Sequence[int], width: int = 16):
        super().__init__()
        require_counts("TradingPolicy", width=width)
        self.periods, self.width = tuple(periods), width
        # The inputs are the features, the held position and a constant.
        shapes = (
            (len(periods), FEATURE_SIZE + 2, width),
            (len(periods), width + FEATURE_SIZE + 2, 1),
        )
        first = np.random.normal(0, 0.25, shapes[0][1:])
        starts = keras.initializers.Constant(np.broadcast_to(first, shapes[0])), "zeros"
        self.learning = [self.add_weight(*each) for each in zip(shapes, starts, strict=True)]
        self.kept = [self.add_weight(shape, "zeros", trainable=False) for shape in shapes]
        lowest = keras.initializers.Constant(-1e9)
        self.kept_score = self.add_weight((len(periods),), lowest, trainable=False)
        self.built = True

    def get_config(self) -> Json:
        return {"periods": list(self.periods), "width": self.width}

    def encode(self, instance: Days) -> Nest:
        return [tf.gather(weights, instance.period) for weights in self.learning]

    def step(self, encoding: Nest, observation: Nest, memory: Nest) -> tuple[Decision, Nest]:
        logit = _logit(encoding, *observation)
        choice = MaskedCategorical(tf.stack([0 * logit, logit], axis=-1))
        return Decision(choice, 0 * logit), memory

    def wants(self, windows: Tensor, held: Tensor, period: Tensor, kept: bool = True) -> Tensor:
        """The next position of each row: windows are `[B, WINDOW]`, and the others `[B]`."""
        weights = [tf.gather(x, period) for x in (self.kept if kept else self.learning)]
        return tf.cast(_logit(weights, describe_closes(windows), held) > 0, tf.int32)

    def decide(self, prices: Prices, period: np.ndarray, kept: bool = True) -> np.ndarray:
        """The decision at each close, by the network `period` gives for that close."""
        held = np.zeros(len(prices), np.int32)
        return follow(prices, [self.wants(prices.windows, held + n, period, kept) for n in (0, 1)])

    def walk_forward(self, prices: Prices) -> np.ndarray:
        """Each decision by the newest network that knows no later close than the decision does."""
        traded_on = np.append(prices.days[LAG:], [prices.days[-1] + 1] * LAG)
        return self.decide(prices, (np.searchsorted(self.periods, traded_on, "right") - 1).clip(0))

    def keep_better(self, scores: np.ndarray) -> None:
        is_better = scores > self.kept_score.numpy()
        self.kept_score.assign(np.where(is_better, scores, self.kept_score.numpy()))
        for kept, learning in zip(self.kept, self.learning, strict=True):
            kept.assign(np.where(is_better[:, None, None], learning.numpy(), kept.numpy()))


def _logit(weights: Sequence[Tensor], features: Tensor, held: Tensor) -> Tensor:
    """Each row `[B, ...]` under its own weights `[B, inputs, outputs]`."""
    side = 2 * tf.cast(held, tf.float32)[..., None] - 1
    inputs = tf.concat([features, side, tf.ones_like(side)], axis=-1)
    flat = tf.reshape(inputs, [tf.shape(inputs)[0], -1, FEATURE_SIZE + 2])
    logit = tf.concat([tf.tanh(flat @ weights[0]), flat], axis=-1) @ weights[1]
    return _PRIOR + tf.ensure_shape(tf.reshape(logit, tf.shape(held)), held.shape)
