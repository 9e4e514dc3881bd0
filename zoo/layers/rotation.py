"""A dense layer that treats the four directions of a grid alike."""

from collections.abc import Sequence
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from zoo.core.types import Json, Shape, Tensor


@keras.saving.register_keras_serializable(package="zoo")
class RotationDense(keras.layers.Layer):
    """Applies one dense layer to the input after 0, 1, 2 and 3 quarter turns.

    It maps `[..., len(turn)]` to `[..., 4 * width]`. The four results lie side by side, so turning
    the input only rotates them: the layer is equivariant to quarter turns. It rearranges the
    weights rather than the far larger batch, which leaves a single matrix product.

    Args:
        turn: For each input, the input that takes its place after one quarter turn.
        width: The size of each of the four results.
    """

    allows_mixed_precision = True

    def __init__(self, turn: Sequence[int] | np.ndarray, width: int, **kwargs: Any):
        super().__init__(**{"autocast": False, **kwargs})
        self.turn, self.width = np.asarray(turn), width
        turns = [np.arange(len(turn))]
        for _ in range(3):
            turns.append(self.turn[turns[-1]])
        self._rows = np.argsort(turns, axis=1).T
        self.kernel = self.add_weight((len(turn), width), "glorot_uniform", name="kernel")
        self.bias = self.add_weight((width,), "zeros", name="bias")
        self.build((None, len(turn)))

    def build(self, input_shape: Shape) -> None:
        """The constructor has created the weights. This only tells `summary` the shape."""

    def call(self, x: Tensor) -> Tensor:
        kernel, bias, inputs = (
            keras.ops.cast(each, self.compute_dtype) for each in (self.kernel, self.bias, x)
        )
        kernel = tf.reshape(tf.gather(kernel, self._rows), [len(self._rows), -1])
        result = tf.matmul(inputs, kernel) + tf.tile(bias, [4])
        return tf.cast(result, x.dtype) if x.dtype.is_floating else result

    def compute_output_shape(self, input_shape: Shape) -> Shape:
        return (*input_shape[:-1], 4 * self.width)

    def get_config(self) -> Json:
        return super().get_config() | {"turn": self.turn.tolist(), "width": self.width}
