"""The throughput model: a complete profile as it is, or networks fitted to part of the mixes."""

from typing import Any

import keras
import numpy as np
import tensorflow as tf

from zoo.core.network import NamedWeightsLayer
from zoo.core.types import Tensor
from zoo.problems.placement.readers.profile import Profile
from zoo.problems.placement.solvers import mixes
from zoo.problems.placement.solvers.rates import THRESHOLDS, Rates


def describe_mix(counts: Tensor, slots: int) -> Tensor:
    """Returns each count as a share of the slots, and whether it reaches 1, 2, 3 and 4."""
    reached = tf.clip_by_value(counts[..., None, :] - np.arange(THRESHOLDS)[:, None], 0.0, 1.0)
    return tf.concat([counts * (2 / slots), *tf.unstack(reached, THRESHOLDS, axis=-2)], axis=-1)


def mix_size(apps: int) -> int:
    return apps * (THRESHOLDS + 1)


class Throughput(NamedWeightsLayer):
    """Maps mixes `[..., A]` to the throughput of one container of each app that is present."""

    def __init__(self, apps: int, slots: int, **kwargs: Any):
        super().__init__(**kwargs)
        self.apps, self.slots = apps, slots

    def rates(self, counts: Tensor) -> Tensor:
        raise NotImplementedError

    def on_host(self) -> Rates:
        """Returns the predictions for NumPy code. Call it again after the weights change."""
        spec = tf.TensorSpec([None, self.apps])
        # Concrete, because searches make many small calls, and dispatch would be most of each.
        predict = tf.function(self.rates, autograph=False).get_concrete_function(spec)
        return Rates(lambda counts: predict(tf.constant(counts)).numpy(), self.apps, self.slots)


class ListedThroughput(Throughput):
    def __init__(self, apps: int, slots: int, **kwargs: Any):
        super().__init__(apps, slots, **kwargs)
        shape = mixes.count_mixes(apps, slots), apps
        self.table = self.add_weight(shape, "zeros", trainable=False, name="table")
        self.built = True

    def fill(self, profile: Profile) -> None:
        table = np.zeros(self.table.shape, np.float32)
        table[mixes.rank(profile.mixes, self.slots)] = np.nan_to_num(profile.rates)
        self.table.assign(table)

    def rates(self, counts: Tensor) -> Tensor:
        """Looks the mixes up. For one that overfills a node, the result means nothing."""
        totals = tf.cast(tf.minimum(tf.cumsum(counts, axis=-1), self.slots), tf.int32)
        terms = mixes.rank_terms(self.apps, self.slots).astype(np.int32).ravel()
        starts = np.arange(self.apps, dtype=np.int32) * (self.slots + 1)
        return tf.gather(self.table, tf.reduce_sum(tf.gather(terms, totals + starts), axis=-1))


class FittedThroughput(Throughput):
    """Several networks of the same shape, trained side by side.

    The first learns from the whole profile and is the one in use. Each other is kept from one
    fold, and exists to measure the error on mixes that were never profiled.
    """

    def __init__(self, apps: int, slots: int, folds: int, width: int, **kwargs: Any):
        super().__init__(apps, slots, **kwargs)
        self.folds = folds
        shapes = (mix_size(apps), width), (width, width), (width, apps), (mix_size(apps), apps)
        scales = *(fan_in**-0.5 for fan_in, _ in shapes[:2]), 0.0, 0.0
        self.kernels = [
            self.add_weight((folds + 1, *shape), keras.initializers.RandomNormal(stddev=scale))
            for shape, scale in zip(shapes, scales, strict=True)
        ]
        self.biases = [self.add_weight((folds + 1, 1, size), "zeros") for _, size in shapes[:3]]
        self.built = True

    def rates(self, counts: Tensor) -> Tensor:
        rows = tf.reshape(counts, [-1, self.apps])
        return tf.reshape(self._predict(rows, 0), tf.shape(counts))

    def rates_by_network(self, counts: Tensor) -> Tensor:
        """Maps mixes `[M, A]` to every network's rates, `[folds + 1, M, A]`."""
        return self._predict(counts, slice(None))

    def _predict(self, counts: Tensor, networks: int | slice) -> Tensor:
        """Pairwise effects multiply; a small network adds what they cannot express."""
        first, second, output, pairwise = (kernel[networks] for kernel in self.kernels)
        biases = [bias[networks] for bias in self.biases]
        features = describe_mix(counts, self.slots)
        hidden = tf.nn.relu(tf.nn.relu(features @ first + biases[0]) @ second + biases[1])
        log_rates = features @ pairwise + hidden @ output + biases[2]
        return tf.exp(tf.minimum(log_rates, 4.0)) * tf.minimum(counts, 1.0)
