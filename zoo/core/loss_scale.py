"""Dynamic loss scaling, for training in float16."""

from collections.abc import Mapping

import numpy as np

_STEPS_TO_DOUBLE = 200


class LossScale:
    """Multiplies the loss so that float16 gradients do not vanish, and adapts the factor.

    Keras's `LossScaleOptimizer` unscales as it applies, which is too late to clip, and it drops a
    batch that overflows. Here that batch is tried again at half the scale.
    """

    def __init__(self, precision: str):
        self._adapts = precision == "float16"
        self.value, self.finite_steps = (2.0**15 if self._adapts else 1.0), 0

    def asks_again(self, is_finite: bool) -> bool:
        """Records whether a gradient was finite, and returns True if it must be computed again."""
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
