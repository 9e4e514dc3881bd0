"""The networks that turn a node's state into its logits, for every turn of a batch at once.

A turn is one app in one phase: each app's containers are cut into a few equal runs. Since a
node's summary covers all turns, it stays valid until that node changes.
"""

from typing import Any, NamedTuple

import keras
import tensorflow as tf

from zoo.core.policy import ILLEGAL_LOGIT
from zoo.core.types import Tensor
from zoo.layers.hierarchy import PolicyStack, Summary
from zoo.layers.mlp import MLP
from zoo.problems.placement.learning.simulator import NodeView
from zoo.problems.placement.learning.tensors import Clusters
from zoo.problems.placement.learning.throughput import describe_mix, mix_size

# Logits per unit of throughput, before training sharpens them.
_SHARPNESS = 7.0
_KEY_SIZE = 32


class Turns(NamedTuple):
    """What is known of a batch before the first step. Q is apps times phases."""

    context: Tensor
    """The batch and the cluster, as the node network sees them; `[B, 1, width]`."""
    facts: Tensor
    """Each turn's app, phase and containers to come; `[B, Q, 2 A + 1]`."""
    queries: Tensor
    """`[B, Q, key size]`."""
    by_step: Tensor
    """`[B, T]`."""


class Scheduler(keras.layers.Layer):
    """Holds all the weights that the policy learns. `PlacementPolicy` explains the arguments."""

    def __init__(
        self,
        apps: int,
        slots: int,
        branching: int,
        depth: int,
        node_width: int,
        level_width: int,
        phases: int,
        rule_prior: float,
        **kwargs: Any,
    ):
        super().__init__(**kwargs)
        self.apps, self.slots, self.phases, self.rule_prior = apps, slots, phases, rule_prior
        self.stack = PolicyStack(
            branching, depth, apps + 2, 2 * apps + 1, level_width, name="stack"
        )
        self.log_sharpness = self.add_weight((), "zeros", name="log_sharpness")
        self.node_width = width = node_width
        if width:
            self.context = MLP(4 * apps + 3, width, width, name="context")
            self.node = MLP(mix_size(apps) + 3 * apps + 2, width, name="node")
            self.key = MLP(width, width, _KEY_SIZE, name="key")
            self.turn = MLP(2 * apps + 1, width, name="turn")
            self.query = MLP(width, width, _KEY_SIZE, starts_at_zero=True, name="query")
        self.built = True

    def plan_turns(self, clusters: Clusters) -> Turns:
        arrivals = tf.one_hot(clusters.sequence, self.apps)
        counts, starts = tf.reduce_sum(arrivals, axis=1), tf.argmax(arrivals, axis=1)
        nodes = tf.maximum(tf.reduce_sum(tf.sign(clusters.slots), axis=1, keepdims=True), 1.0)
        # About 1 for each app when an even batch half fills the cluster.
        scale = 2 * self.apps / self.slots / nodes
        batch = counts * scale
        load = tf.reduce_mean(batch, axis=-1, keepdims=True)
        overview = [
            2 * (batch - 1),
            2 * (tf.math.divide_no_nan(batch, load) - 1),
            4 * (load - 1),
            tf.reduce_sum(clusters.running, axis=1) * scale,
            tf.reduce_sum(clusters.limits, axis=1) / nodes / self.slots - 1,
            tf.reduce_sum(clusters.slots, axis=1, keepdims=True) / nodes / self.slots - 1,
            2 * clusters.min_throughput[:, None],
        ]
        context = tf.concat(overview, axis=-1)[:, None]

        turn = tf.range(self.apps * self.phases)
        app = tf.one_hot(turn // self.phases, self.apps)
        done = (tf.cast(turn % self.phases, tf.float32)[:, None] + 0.5) / self.phases
        comes_later = tf.cast(starts[:, None] > starts[:, :, None], tf.float32)
        to_come = batch[:, None] * (app @ comes_later + app * (1 - done))
        zeros = tf.zeros_like(to_come[..., :1])
        facts = queries = tf.concat([zeros + 2 * app, to_come - 0.5, zeros + 6 * done - 3], axis=-1)
        if self.node_width:
            context = self.context(context)
            queries = self.query(tf.nn.relu(self.turn(facts) + context))

        shares = tf.math.divide_no_nan(tf.cumsum(arrivals, axis=1) - 0.5, counts[:, None])
        phase = tf.cast(tf.reduce_sum(shares * arrivals, axis=-1) * self.phases, tf.int32)
        by_step = tf.maximum(clusters.sequence, 0) * self.phases + phase
        return Turns(context, facts, queries, by_step)

    def logits(self, view: NodeView, turns: Turns) -> Tensor:
        """Of nodes `[B, K, ...]` in every turn; `[B, K, Q]`."""
        gains = tf.gather(view.gains, tf.range(self.apps * self.phases) // self.phases, axis=2)
        legal = gains > ILLEGAL_LOGIT
        scores = self.rule_prior * tf.where(legal, gains, 0.0)
        if self.node_width:
            keys = self.key(tf.nn.relu(self.node(self._describe(view)) + turns.context))
            scores += tf.matmul(keys, turns.queries, transpose_b=True) / 8
        sharpness = _SHARPNESS * tf.exp(2 * self.log_sharpness)
        return tf.where(legal, scores * sharpness, ILLEGAL_LOGIT)

    def totals(self, view: NodeView) -> Tensor:
        """One for the node itself, its free slots and its counts, scaled."""
        free = view.slots - tf.reduce_sum(view.counts, axis=-1, keepdims=True)
        scaled = tf.concat([2 * free, 4 * view.counts], axis=-1) / self.slots
        return tf.concat([tf.sign(view.slots), scaled], axis=-1)

    def summarize(self, view: NodeView, turns: Turns) -> Summary:
        """A group keeps the best logit per turn and the best gain per app, and sums the rest."""
        return Summary(tf.concat([self.logits(view, turns), view.gains], -1), self.totals(view))

    def _describe(self, view: NodeView) -> Tensor:
        legal = view.gains > ILLEGAL_LOGIT
        free = (view.slots - tf.reduce_sum(view.counts, axis=-1, keepdims=True)) / self.slots
        features = [
            describe_mix(view.counts, self.slots),
            tf.where(legal, view.gains - 0.5, 0.0),
            tf.where(legal, 0.0, 1.0),
            tf.nn.relu(free - (view.limits - view.counts) / self.slots),
            2 * free - 1,
            tf.floor(free),
        ]
        return tf.concat(features, axis=-1)
