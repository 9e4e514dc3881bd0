"""A dense layer for inputs that can be turned, as a robot's view can."""

from typing import Any

import keras
import numpy as np
import tensorflow as tf

from zoo.core import precision
from zoo.core.types import Tensor


class RotationDense(keras.layers.Layer):
    """One dense layer, applied to the input as it looks after 0, 1, 2 and 3 quarter turns.

    `turn[i]` is the input that takes the place of input i after one turn. The four results lie side
    by side, so turning the input only rotates them. It is the weights that are rearranged, not the
    far larger batch, which leaves a single matrix product.
    """

    def __init__(self, turn: np.ndarray, width: int, **kwargs: Any):
        super().__init__(**kwargs)
        turns = [np.arange(len(turn))]
        for _ in range(3):
            turns.append(turn[turns[-1]])
        self._rows = np.argsort(turns, axis=1).T
        self.kernel = self.add_weight((len(turn), width), "glorot_uniform")
        self.bias = self.add_weight((width,), "zeros")
        self.built = True

    def call(self, x: Tensor) -> Tensor:
        kernel = tf.reshape(tf.gather(self.kernel, self._rows), [len(self._rows), -1])
        return precision.matmul(x, kernel) + tf.tile(self.bias, [4])
