"""Another network for the knapsack example: one linear layer."""

import gin
import keras

from zoo.core.policy import Choice, Decision, Policy


@gin.register
@keras.saving.register_keras_serializable(package="own")
class LinearPacker(Policy):
    def __init__(self):
        super().__init__()
        self.head = keras.layers.Dense(3)
        self.head.build((None, 4))
        self.built = True

    def get_config(self):
        return {}

    def step(self, encoding, observation, memory):
        features, legal = observation
        outputs = self.head(features)
        return Decision(Choice(outputs[..., :2], legal), outputs[..., 2]), memory
