"""The dispatcher: one small network scores every server, so it serves any fleet."""

from collections.abc import Mapping, Sequence
from typing import Any

import gin
import keras
import tensorflow as tf

from zoo.core.policy import Decision, MaskedCategorical, MemorylessPolicy
from zoo.core.types import Nest, Tensor
from zoo.errors import require, require_counts
from zoo.layers.mlp import MLP
from zoo.problems.balancing.instances import DOUBT_SIZE, HALF_TRUST, SERVER_SIZE, SHARED_SIZE
from zoo.problems.balancing.learning.features import View, observe
from zoo.problems.balancing.signature import BACKLOGS, IN_FLIGHT

_LOGIT_SCALE, _VALUE_SCALE = 6.0, 20.0


class ServerScorer(keras.layers.Layer):
    """Scores each server from its own features and, with `pools`, from the fleet's mean."""

    def __init__(self, width: int, pools: bool, further_features: int = 0, **kwargs: Any):
        super().__init__(**kwargs)
        self.server = MLP(SERVER_SIZE + further_features, width, name="server")
        self.shared = MLP(SHARED_SIZE + further_features, width, name="shared")
        self.mix = MLP(width, width, name="mix")
        self.head = MLP(width, 1, starts_at_zero=True, name="head")
        self.fleet = MLP(width, width, name="fleet") if pools else None
        self.built = True

    def call(self, view: View) -> Tensor:
        hidden = tf.nn.relu(self.server(view.servers) + self.shared(view.shared)[..., None, :])
        mixed = self.mix(hidden)
        if self.fleet is not None:
            mixed += self.fleet(_mean_over_servers(hidden, view.real))[..., None, :]
        return self.head(tf.nn.relu(mixed))[..., 0]


@gin.register(module="zoo.balancing")
@keras.saving.register_keras_serializable(package="zoo")
class BalancingPolicy(MemorylessPolicy):
    """Picks a server for each job. Its actor, corrector and critic share no weights.

    The actor takes sizes and backlogs as given. The corrector also sees the jobs in flight, and
    the worse the estimates have been, the more it takes over.

    Args:
        width: The size of the actor's two hidden layers.
        critic_width: The size of the critic's hidden layers, or 0 for no critic.
        pools: Whether a server's score also sees the mean of all servers' hidden features.
        rule_prior: The weight of least work left. With 1, the untrained policy is that rule.
        signatures: Those that it answers. It is trained and replayed on the first. A stored model
            that was trained on backlogs alone lists only that signature, and has no corrector.
    """

    def __init__(
        self,
        width: int = 32,
        critic_width: int = 16,
        pools: bool = True,
        rule_prior: float = 1.0,
        signatures: Sequence[str] = (IN_FLIGHT, BACKLOGS),
        **kwargs: Any,
    ):
        super().__init__(**kwargs)
        require_counts("BalancingPolicy", width=width)
        require(critic_width >= 0, "BalancingPolicy.critic_width must be 0 or more.")
        self.rule_prior = rule_prior
        self.actor = ServerScorer(width, pools, name="actor")
        self.critic = ServerScorer(critic_width, True, name="critic") if critic_width else None
        self.corrector = None
        if IN_FLIGHT in signatures:
            self.corrector = ServerScorer(width, pools, DOUBT_SIZE, name="corrector")
        self.finish_building()

    def call(self, inputs: Mapping[str, Tensor]) -> dict[str, Tensor]:
        """Scores the servers for one job in each row.

        Args:
            inputs: `backlog` and `rates` `[B, K]`, `size` `[B]` and `state` `[B, 6]`, as the export
                takes them. A server with the rate 0 is padding.

        Returns:
            The `logits` of the servers, `[B, K]`, and the `next_state` to pass with the next job.
        """
        names = "backlog", "rates", "size", "state"
        view, state = observe(*(tf.cast(inputs[name], tf.float64) for name in names))
        return {"logits": self.step((), view, ())[0].distribution.logits, "next_state": state}

    def step(self, encoding: Nest, observation: View, memory: Nest) -> tuple[Decision, Nest]:
        logits = self._learned_scores(observation) - self.rule_prior * observation.excess_backlog
        value = tf.zeros_like(logits[..., 0])
        if self.critic is not None:
            by_server = self.critic(observation)[..., None]
            value = _VALUE_SCALE * _mean_over_servers(by_server, observation.real)[..., 0]
        return Decision(MaskedCategorical(_LOGIT_SCALE * logits, observation.real), value), memory

    def _learned_scores(self, view: View) -> Tensor:
        if self.corrector is None or not view.doubt:
            return self.actor(view)
        servers, shared, deviation = view.doubt
        wider = View(
            tf.concat([view.servers, servers], -1), tf.concat([view.shared, shared], -1), view.real
        )
        ratio = deviation / HALF_TRUST
        return self.actor(view) / (1 + ratio**2) + tf.tanh(2 * ratio) * self.corrector(wider)


def _mean_over_servers(values: Tensor, real: Tensor) -> Tensor:
    weights = tf.cast(real, tf.float32)[..., None]
    return tf.reduce_sum(values * weights, axis=-2) / tf.reduce_sum(weights, axis=-2)
