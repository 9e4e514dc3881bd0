"""A multi-layer perceptron."""

from typing import Any

import keras

from zoo.core.types import Json, Shape, Tensor


@keras.saving.register_keras_serializable(package="zoo")
class MLP(keras.layers.Layer):
    """Dense layers in a row, with a ReLU after each but the last.

    It maps `[..., sizes[0]]` to `[..., sizes[-1]]`, and returns the type that it was given.

    Args:
        *sizes: The size of the input, of each hidden layer and of the output.
        starts_at_zero: Makes the output 0 until it is trained, so that it can be added to the score
            of a classical rule.

    Example:
        >>> keras.Sequential([keras.Input((4,)), MLP(4, 64, 64, 2)])
    """

    allows_mixed_precision = True

    def __init__(self, *sizes: int, starts_at_zero: bool = False, **kwargs: Any):
        super().__init__(**{"autocast": False, **kwargs})
        self.sizes, self.starts_at_zero = sizes, starts_at_zero
        last = {"kernel_initializer": "zeros" if starts_at_zero else "glorot_uniform"}
        settings = [*[{"activation": "relu"}] * (len(sizes) - 2), last]
        self.dense = [
            keras.layers.Dense(size, name=f"dense_{index}", **inherited(self), **each)
            for index, (size, each) in enumerate(zip(sizes[1:], settings, strict=True))
        ]
        self.build((None, sizes[0]))

    def build(self, input_shape: Shape) -> None:
        for layer, size in zip(self.dense, self.sizes, strict=False):
            if not layer.built:
                layer.build((None, size))

    def call(self, x: Tensor) -> Tensor:
        given = keras.backend.standardize_dtype(x.dtype)
        for layer in self.dense:
            x = layer(x)
        return keras.ops.cast(x, given) if "float" in given else x

    def compute_output_shape(self, input_shape: Shape) -> Shape:
        return (*input_shape[:-1], self.sizes[-1])

    def get_config(self) -> Json:
        own = {"sizes": list(self.sizes), "starts_at_zero": self.starts_at_zero}
        return super().get_config() | own

    @classmethod
    def from_config(cls, config: Json) -> "MLP":
        others = dict(config)
        return cls(*others.pop("sizes"), **others)


def dense(inputs: int, units: int, *args: Any, **kwargs: Any) -> keras.layers.Dense:
    """Returns a `keras.layers.Dense` layer that is already built for this many inputs."""
    layer = keras.layers.Dense(units, *args, **kwargs)
    layer.build((None, inputs))
    return layer


def inherited(layer: keras.layers.Layer) -> Json:
    """Returns the standard arguments that a layer passes on to the layers inside it."""
    return {"dtype": layer.dtype_policy, "trainable": layer.trainable}
