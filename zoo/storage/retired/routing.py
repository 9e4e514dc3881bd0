"""Routing's network as it was when it could be built without the layers for constraints."""

import gin
import keras
import tensorflow as tf

from zoo.core.types import Tensor
from zoo.problems.routing.learning.features import View
from zoo.problems.routing.learning.network import Encoding, RoutingPolicy


@gin.register(module="zoo.routing")
@keras.saving.register_keras_serializable(package="zoo")
class UnconstrainedPolicy(RoutingPolicy):
    """Sees neither constraints nor costs, and starts from a rule that balances routes less."""

    def _build_context(self, cost_width: int) -> None:
        pass

    def _context(self, encoding: Encoding, view: View) -> Tensor:
        return 0.0

    def _prior(self, view: View, fleet: Tensor) -> Tensor:
        # It has learned nothing about costs, so their rule must outweigh its own scores.
        has_costs = tf.reduce_any(view.objective[..., :2] > 0, axis=-1)
        return tf.where(has_costs, 10 * view.rule, view.candidates[..., 0])
