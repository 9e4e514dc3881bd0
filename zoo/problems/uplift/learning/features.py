"""Turning encoded columns into standardised features, inside the graph."""

from collections.abc import Sequence

import numpy as np
import tensorflow as tf

from zoo.core import noise
from zoo.core.types import Tensor
from zoo.problems.uplift.readers.columns import (
    CLIP,
    ONE_HOT_CATEGORIES,
    Column,
    Encoded,
    split_by_kind,
)


class Features:
    """Standardises features to mean 0 and standard deviation 1 on the training rows.

    A missing number or an unseen category becomes the mean. The graded features, which have more
    than two values, come first, and the categories come after all the `dense` ones.
    """

    def __init__(self, columns: Sequence[Column]):
        self._numeric, self._categorical = split_by_kind(columns)
        self._graded_first = np.argsort([not c.graded for c in self._numeric], kind="stable")
        self._gappy = [n for n, column in enumerate(self._numeric) if column.gap_share]
        self.graded = sum(column.graded for column in self._numeric)
        self._shares = [column.shares[:ONE_HOT_CATEGORIES] for column in self._categorical]
        self.dense = len(self._numeric) + len(self._gappy)
        self.size = self.dense + sum(map(len, self._shares))

    def __call__(self, encoded: Encoded) -> Tensor:
        """Returns the features, `[B, size]`."""
        centre, spread, mean, deviation = (
            np.array([getattr(column, name) for column in self._numeric], np.float32)
            for name in ("centre", "spread", "mean", "deviation")
        )
        missing = tf.math.is_nan(encoded.numbers)
        scaled = (tf.asinh((encoded.numbers - centre) / spread) - mean) / deviation
        scaled = tf.clip_by_value(tf.where(missing, 0.0, scaled), -CLIP, CLIP)
        gaps = tf.gather(missing, tf.constant(self._gappy, tf.int32), axis=1)
        parts = [
            tf.gather(scaled, self._graded_first, axis=1),
            _standardize(gaps, [self._numeric[n].gap_share for n in self._gappy]),
        ]
        for index, shares in enumerate(self._shares):
            code = encoded.codes[:, index, None]
            is_each = code == tf.range(len(shares))
            parts.append(tf.where(code < 0, 0.0, _standardize(is_each, shares)))
        return tf.ensure_shape(tf.concat(parts, axis=1), [None, self.size])


def tickets(encoded: Encoded) -> Tensor:
    """Returns each row's lottery ticket: a hash of its features, uniform from 0 to 1."""
    return noise.uniform(hashes(encoded))


def hashes(encoded: Encoded) -> Tensor:
    """Returns a uint64 hash of each row."""
    # Hash sign and magnitude separately, so that -0 equals 0 and all NaNs are equal.
    numbers = tf.where(tf.math.is_nan(encoded.numbers), -np.inf, tf.abs(encoded.numbers))
    signs = tf.cast(encoded.numbers < 0, tf.int32)
    words = tf.concat([tf.bitcast(numbers, tf.int32), signs, encoded.codes], axis=1)
    column_keys = noise.split(tf.constant(0, tf.uint64), tf.shape(words)[1])
    per_cell = tf.bitcast(noise.fold(column_keys, tf.cast(words, tf.int64)), tf.int64)
    return tf.bitcast(tf.reduce_sum(per_cell, axis=1), tf.uint64)


def _standardize(indicators: Tensor, shares: Sequence[float]) -> Tensor:
    share = np.array(shares, np.float32)
    deviation = np.maximum(np.sqrt(share * (1 - share)), 1 / CLIP)
    return (tf.cast(indicators, tf.float32) - share) / deviation
