"""The least that a user's own network can be, for each problem that takes any `Policy`."""

import gin
import keras
import tensorflow as tf

from zoo.core.policy import Decision, MaskedCategorical, PlackettLuce, Policy
from zoo.problems.packing.learning.network import PackingPolicy


def registered(kind):
    return gin.register(keras.saving.register_keras_serializable(package="own")(kind))


class OneWeight(Policy):
    def __init__(self, **kwargs):
        super().__init__(**kwargs)
        self.gain = self.add_weight((), "ones", name="gain")
        self.finish_building()

    def step(self, encoding, observation, memory):
        distribution = self.distribution(observation)
        return Decision(distribution, tf.zeros_like(distribution.logits[..., 0])), memory


@registered
class OwnRouter(OneWeight):
    def distribution(self, view):
        shape = tf.concat([tf.shape(view.task), [-1]], axis=0)
        logits, legal = (tf.reshape(x, shape) for x in (-self.gain * view.rule, view.legal))
        return MaskedCategorical(logits, legal)


@registered
class OwnWalker(OneWeight):
    def distribution(self, view):
        return PlackettLuce(self.gain * view.gains, view.legal)


@registered
class OwnBalancer(OneWeight):
    def distribution(self, view):
        return MaskedCategorical(-self.gain * view.servers[..., 0], view.real)


@registered
class OwnOffloader(OneWeight):
    def distribution(self, view):
        logits = tf.stack([0 * view.margin, self.gain * view.margin], axis=-1)
        shape = tf.concat([tf.shape(view.task)[:-1], [-1]], axis=0)
        return MaskedCategorical(tf.reshape(logits, shape), tf.reshape(view.legal, shape))


@registered
class ContraryPacker(PackingPolicy):
    def call(self, inputs):
        return -super().call(inputs)
