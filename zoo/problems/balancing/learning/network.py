"""The dispatcher: one small network scores every server, so it serves any fleet."""

from typing import Any

import gin
import keras
import tensorflow as tf

from zoo.core.policy import Decision, MaskedCategorical, MemorylessPolicy
from zoo.core.types import Json, Nest, Tensor
from zoo.errors import require, require_counts
from zoo.layers.mlp import MLP
from zoo.problems.balancing.learning.features import SERVER_SIZE, SHARED_SIZE, View

_LOGIT_SCALE, _VALUE_SCALE = 6.0, 20.0


class ServerScorer(keras.layers.Layer):
    """A number per server, from its own features and, if it `pools`, the fleet's mean of them."""

    def __init__(self, width: int, pools: bool, **kwargs: Any):
        super().__init__(**kwargs)
        self.server, self.shared = MLP(SERVER_SIZE, width), MLP(SHARED_SIZE, width)
        self.mix, self.head = MLP(width, width), MLP(width, 1, starts_at_zero=True)
        self.fleet = MLP(width, width) if pools else None
        self.built = True

    def scores(self, view: View) -> Tensor:
        hidden = tf.nn.relu(self.server(view.servers) + self.shared(view.shared)[..., None, :])
        mixed = self.mix(hidden)
        if self.fleet is not None:
            mixed += self.fleet(_mean_over_servers(hidden, view.real))[..., None, :]
        return self.head(tf.nn.relu(mixed))[..., 0]


@gin.register(module="zoo.balancing")
@keras.saving.register_keras_serializable(package="zoo")
class BalancingPolicy(MemorylessPolicy):
    """An actor, and a critic that shares no weights with it.

    Args:
        width: Of the actor's two hidden layers.
        critic_width: Of the critic's; 0 for no critic.
        pools: Whether a server's score also sees the mean of all servers' hidden features.
        rule_prior: The weight of least work left. With 1, the untrained policy is that rule.
    """

    def __init__(
        self, width: int = 32, critic_width: int = 16, pools: bool = True, rule_prior: float = 1.0
    ):
        super().__init__()
        require_counts("BalancingPolicy", width=width)
        require(critic_width >= 0, "BalancingPolicy.critic_width must be 0 or more.")
        self.width, self.critic_width = width, critic_width
        self.pools, self.rule_prior = pools, rule_prior
        self.actor = ServerScorer(width, pools)
        self.critic = ServerScorer(critic_width, True) if critic_width else None
        self.built = True

    def get_config(self) -> Json:
        return {key: getattr(self, key) for key in ("width", "critic_width", "pools", "rule_prior")}

    def step(self, encoding: Nest, observation: View, memory: Nest) -> tuple[Decision, Nest]:
        logits = self.actor.scores(observation) - self.rule_prior * observation.servers[..., 0]
        value = tf.zeros_like(logits[..., 0])
        if self.critic is not None:
            by_server = self.critic.scores(observation)[..., None]
            value = _VALUE_SCALE * _mean_over_servers(by_server, observation.real)[..., 0]
        return Decision(MaskedCategorical(_LOGIT_SCALE * logits, observation.real), value), memory


def _mean_over_servers(values: Tensor, real: Tensor) -> Tensor:
    weights = tf.cast(real, tf.float32)[..., None]
    return tf.reduce_sum(values * weights, axis=-2) / tf.reduce_sum(weights, axis=-2)
