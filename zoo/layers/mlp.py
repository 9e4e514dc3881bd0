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
        normalizes: Scales the values of each hidden layer to a root mean square of 1 before the
            ReLU, which keeps a network steady when it learns from its own predictions.

    Example:
        >>> keras.Sequential([keras.Input((4,)), MLP(4, 64, 64, 2)])
    """

    allows_mixed_precision = True

    def __init__(
        self, *sizes: int, starts_at_zero: bool = False, normalizes: bool = False, **kwargs: Any
    ):
        super().__init__(**{"autocast": False, **kwargs})
        self.sizes, self.starts_at_zero, self.normalizes = sizes, starts_at_zero, normalizes
        # Without a bias, normalising would lose the length of the input.
        hidden = {"bias_initializer": "glorot_uniform"} if normalizes else {"activation": "relu"}
        last = {"kernel_initializer": "zeros" if starts_at_zero else "glorot_uniform"}
        settings = [*[hidden] * (len(sizes) - 2), last]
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
            if self.normalizes and layer is not self.dense[-1]:
                mean_square = keras.ops.mean(x * x, axis=-1, keepdims=True)
                x = keras.ops.relu(x * keras.ops.rsqrt(mean_square + 1e-6))
        return keras.ops.cast(x, given) if "float" in given else x

    def rescale(self) -> None:
        """Gives each normalised layer's weights a mean length of 1, which changes no output.

        Those weights otherwise grow in training, and each step then turns them less and less.
        """
        for layer in self.dense[:-1] if self.normalizes else []:
            squares = sum(keras.ops.sum(keras.ops.square(weight)) for weight in layer.weights)
            factor = keras.ops.rsqrt(squares / layer.units)
            for weight in layer.weights:
                weight.assign(weight * factor)

    def compute_output_shape(self, input_shape: Shape) -> Shape:
        return (*input_shape[:-1], self.sizes[-1])

    def get_config(self) -> Json:
        own = {"sizes": list(self.sizes), "starts_at_zero": self.starts_at_zero}
        return super().get_config() | own | {"normalizes": self.normalizes}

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
