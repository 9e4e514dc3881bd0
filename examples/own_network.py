"""Another network for the knapsack example: one linear layer."""

import gin
import keras

from zoo.core.policy import Decision, MaskedCategorical, Policy


@gin.register
@keras.saving.register_keras_serializable(package="own")
class LinearPacker(Policy):
    def __init__(self, **kwargs):
        super().__init__(**kwargs)
        self.head = keras.layers.Dense(3, name="head")
        self.head.build((None, 4))
        self.finish_building()

    def step(self, encoding, observation, memory):
        features, legal = observation
        outputs = self.head(features)
        return Decision(MaskedCategorical(outputs[..., :2], legal), outputs[..., 2]), memory
