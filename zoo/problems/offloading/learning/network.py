"""The sequence-to-sequence policy: a graph encoder, and a decoder that points at ready tasks."""

from typing import Any

import gin
import keras
import tensorflow as tf

from zoo.core.policy import ILLEGAL_LOGIT, Decision, MaskedCategorical, MemorylessPolicy
from zoo.core.types import Tensor
from zoo.errors import require_counts
from zoo.layers.mlp import MLP, dense
from zoo.problems.offloading.learning import observations
from zoo.problems.offloading.learning.observations import Observation
from zoo.problems.offloading.learning.state import CANDIDATES
from zoo.problems.offloading.learning.tensors import Edges, Graphs

_HEADS, _SKETCH = 2, 16
# Lets the logits grow from zero as quickly as the prior needs correcting.
_LOGIT_GAIN = 4.0


class GraphBlock(keras.layers.Layer):
    """Updates each task from the mean message of its parents, and that of its children."""

    def __init__(self, width: int, **kwargs: Any):
        super().__init__(**kwargs)
        self.norm = keras.layers.RMSNormalization(name="norm")
        self.norm.build((None, width))
        self.from_parent = dense(width + observations.EDGE_FEATURES, width // 2, "relu")
        self.from_child = dense(width + observations.EDGE_FEATURES, width // 2, "relu")
        self.update = MLP(width + 2 * (width // 2), width, width, name="update")
        self.built = True

    def call(self, tasks: Tensor, edge_lists: list[list[Tensor]]) -> Tensor:
        normed = self.norm(tasks)
        known = [normed]
        for layer, (task, other, features) in zip(
            (self.from_parent, self.from_child), edge_lists, strict=True
        ):
            messages = layer(tf.concat([tf.gather(normed, other), features], axis=-1))
            known.append(tf.math.unsorted_segment_mean(messages, task, tf.shape(tasks)[0]))
        return tasks + self.update(tf.concat(known, axis=-1))


@gin.register(module="zoo.offloading")
@keras.saving.register_keras_serializable(package="zoo")
class OffloadingPolicy(MemorylessPolicy):
    """At each step, attends to the candidates, and chooses the next task together with its side.

    Args:
        width: The size of a candidate in the decoder.
        encoder_width: The size of a task in the encoder.
        encoder_layers: Rounds of messages along the edges.
        rule_prior: The weight of a rule in the logits. The network's own part starts at zero, so
            with any weight above 0, an untrained policy takes the tasks in rank order and follows
            `Observation.margin`.
    """

    def __init__(
        self,
        width: int = 64,
        encoder_width: int = 64,
        encoder_layers: int = 3,
        rule_prior: float = 1.0,
        **kwargs: Any,
    ):
        super().__init__(**kwargs)
        require_counts("OffloadingPolicy", width=width, encoder_width=encoder_width)
        self.width, self.rule_prior = width, rule_prior
        self.embed = dense(observations.TASK_FEATURES, encoder_width, name="embed")
        self.blocks = [GraphBlock(encoder_width, name=f"block_{n}") for n in range(encoder_layers)]
        self.from_task = dense(encoder_width + observations.TASK_FEATURES, width, name="from_task")
        self.from_effects = dense(observations.CANDIDATE_FEATURES, width, name="from_effects")
        self.from_clocks = dense(observations.CLOCK_FEATURES, 2 * width, name="from_clocks")
        self.from_place = self.add_weight((CANDIDATES, width), "zeros", name="from_place")
        self.attend = dense(width, _HEADS + _SKETCH, name="attend")
        seen = (_HEADS + 1) * width + CANDIDATES * _SKETCH
        self.context = MLP(seen, 2 * width, width + 1, name="context")
        self.hidden = dense(width, width, name="hidden")
        self.head = MLP(width, width // 2, 2, starts_at_zero=True, name="head")
        self.finish_building()

    def encode(self, instance: Graphs) -> Tensor:
        features = tf.reshape(
            observations.task_features(instance), [-1, observations.TASK_FEATURES]
        )
        edge_lists = [_listed(instance, edges) for edges in (instance.incoming, instance.outgoing)]
        tasks = self.embed(features)
        for block in self.blocks:
            tasks = block(tasks, edge_lists)
        tasks = self.from_task(tf.concat([tasks, features], axis=-1))
        return tf.reshape(tasks, [tf.shape(instance.real)[0], -1, self.width])

    def step(
        self, encoding: Tensor, observation: Observation, memory: Tensor
    ) -> tuple[Decision, Tensor]:
        # Dense layers are far quicker on matrices, so all steps and candidates share one axis.
        def by_row(values: Tensor) -> Tensor:
            return tf.reshape(values, [-1, values.shape[-1]])

        def by_step(values: Tensor) -> Tensor:
            return tf.reshape(values, [-1, CANDIDATES, values.shape[-1]])

        shift, clocks = tf.split(self.from_clocks(by_row(observation.clocks)), 2, axis=-1)
        tasks = by_row(tf.gather(encoding, observation.task, batch_dims=1))
        tasks = by_step(tasks + self.from_effects(by_row(observation.candidates)))
        tasks = tf.nn.relu(tasks + self.from_place + shift[:, None])

        # Attention sums up the candidates, and a short sketch of each keeps their order.
        is_there = by_row(observation.is_there)[..., None]
        scores, sketches = tf.split(by_step(self.attend(by_row(tasks))), [_HEADS, _SKETCH], axis=-1)
        weights = tf.nn.softmax(tf.transpose(tf.where(is_there, scores, ILLEGAL_LOGIT), [0, 2, 1]))
        glimpse = tf.reshape(weights @ tasks, [-1, _HEADS * self.width])
        sketches = tf.reshape(sketches * tf.cast(is_there, tf.float32), [-1, CANDIDATES * _SKETCH])
        context = self.context(tf.concat([glimpse, sketches, tf.nn.relu(clocks)], axis=-1))

        hidden = tf.nn.relu(by_step(self.hidden(by_row(tasks))) + context[:, None, :-1])
        logits = _LOGIT_GAIN * tf.reshape(self.head(by_row(hidden)), tf.shape(observation.legal))
        logits += self.rule_prior * _prior(observation)
        steps = tf.shape(observation.task)[:-1]
        shape = [*tf.unstack(steps), 2 * CANDIDATES]
        choice = MaskedCategorical(tf.reshape(logits, shape), tf.reshape(observation.legal, shape))
        return Decision(choice, tf.reshape(context[:, -1], steps)), memory


def _prior(observation: Observation) -> Tensor:
    """Gives the side that the rule prefers the logit -k for candidate k, and the other one less."""
    can_choose = tf.reduce_all(observation.legal, axis=-1)
    margin = tf.where(can_choose, observation.margin, 0.0)
    regret = tf.nn.relu(tf.stack([margin, -margin], axis=-1))
    return -regret - tf.range(CANDIDATES, dtype=tf.float32)[:, None]


def _listed(graphs: Graphs, edges: Edges) -> list[Tensor]:
    """Returns the real edges of all graphs: both ends, numbered across the batch, and features."""
    batch, tasks = tf.unstack(tf.shape(graphs.real))
    first, real = tasks * tf.range(batch)[:, None], tf.where(edges.task < tasks)
    columns = edges.task + first, edges.other + first, observations.edge_features(graphs, edges)
    return [tf.gather_nd(column, real) for column in columns]
