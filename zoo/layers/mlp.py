"""Dense layers in a row."""

from typing import Any

import keras

from zoo.core import precision
from zoo.core.types import Tensor


class MLP(keras.layers.Layer):
    """From the first of `sizes` to the last, with a ReLU after each size between.

    With `starts_at_zero` the output is 0 until it is trained, so it can be added to a rule's score.
    """

    def __init__(self, *sizes: int, starts_at_zero: bool = False, **kwargs: Any):
        super().__init__(**kwargs)
        initializer = "zeros" if starts_at_zero else "glorot_uniform"
        self.dense = [keras.layers.Dense(size, "relu") for size in sizes[1:-1]]
        self.dense.append(keras.layers.Dense(sizes[-1], kernel_initializer=initializer))
        for layer, size in zip(self.dense, sizes[:-1], strict=True):
            layer.build((None, size))
        self.built = True

    def call(self, x: Tensor) -> Tensor:
        for layer in self.dense:
            if precision.is_mixed():
                x = layer.activation(precision.matmul(x, layer.kernel) + layer.bias)
            else:
                x = layer(x)
        return x
