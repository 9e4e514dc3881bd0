"""Mixed precision: matrix products in 16 bits while training, and all else in float32."""

import contextlib
import contextvars
from collections.abc import Iterator, Mapping

import numpy as np
import tensorflow as tf

from zoo.core.types import Tensor

TYPES = ("float32", "float16", "bfloat16")
_STEPS_TO_DOUBLE = 200

_product_type = contextvars.ContextVar("product_type", default="float32")


@contextlib.contextmanager
def products_in(name: str) -> Iterator[None]:
    """Holds for what is traced inside. Weights, validation and exports stay in float32."""
    token = _product_type.set(name)
    try:
        yield
    finally:
        _product_type.reset(token)


def is_mixed() -> bool:
    return _product_type.get() != "float32"


def matmul(x: Tensor, kernel: Tensor) -> Tensor:
    """`x[..., F] @ kernel[F, G]`, from float32 to float32."""
    kind = _product_type.get()
    return tf.cast(tf.matmul(tf.cast(x, kind), tf.cast(kernel, kind)), tf.float32)


class LossScale:
    """Keeps float16 gradients from vanishing: the loss is multiplied, and they are divided again.

    Keras's `LossScaleOptimizer` unscales as it applies, which is too late to clip, and it drops a
    batch that overflows. Here that batch is tried again at half the scale.
    """

    def __init__(self, product_type: str):
        self._adapts = product_type == "float16"
        self.value, self.finite_steps = (2.0**15 if self._adapts else 1.0), 0

    def asks_again(self, is_finite: bool) -> bool:
        """Takes note of a gradient, and says whether to compute it again."""
        if self._adapts and not is_finite and self.value > 1:
            self.value, self.finite_steps = self.value / 2, 0
            return True
        self.finite_steps += 1
        if self._adapts and self.finite_steps % _STEPS_TO_DOUBLE == 0:
            self.value *= 2
        return False

    def get_state(self) -> dict[str, np.ndarray]:
        return {"scale": np.array([self.value, self.finite_steps])} if self._adapts else {}

    def set_state(self, state: Mapping[str, np.ndarray]) -> None:
        if self._adapts:
            self.value, self.finite_steps = float(state["scale"][0]), int(state["scale"][1])
