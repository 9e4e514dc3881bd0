"""The batched simulator: places one container per step, and re-scores only the changed node."""

from typing import NamedTuple

import tensorflow as tf

from zoo.core import loops
from zoo.core.policy import ILLEGAL_LOGIT
from zoo.core.simulator import Simulator, Transition
from zoo.core.types import Nest, Tensor
from zoo.problems.placement.learning.tensors import NO_APP, Clusters
from zoo.problems.placement.learning.throughput import Throughput

UNPLACED_REWARD = -3.0
"""The reward for a container that no node may take: a few times a placed one's, negated."""


class NodeView(NamedTuple):
    """A node's state, and what one more container would do. Fields are `[..., A]` or `[..., 1]`."""

    counts: Tensor
    limits: Tensor
    slots: Tensor
    gains: Tensor
    """The change in the node's total throughput, or `ILLEGAL_LOGIT` if a constraint forbids it."""


class Observation(NamedTuple):
    """The node that the last step changed, so that a decision need not scan the whole cluster."""

    time: Tensor
    node: Tensor
    view: NodeView


class State(NamedTuple):
    counts: Tensor
    """Each node's containers per app; `[B, R, N, A]`, like `gains`."""
    gains: Tensor
    last: Observation


def look_ahead(
    throughput: Throughput, counts: Tensor, limits: Tensor, slots: Tensor, floor: Tensor
) -> NodeView:
    """Returns the gain of adding each app to nodes `[B, K, ...]`, given throughput floors `[B]`."""
    apps = throughput.apps
    options = counts[..., None, :] + tf.eye(apps + 1, apps)
    rates = tf.stop_gradient(throughput.rates(options))
    values = tf.reduce_sum(options * rates, axis=-1)
    starves = tf.reduce_any((rates < floor[:, None, None, None]) & (options > 0), axis=-1)
    has_slot = tf.reduce_sum(counts, axis=-1, keepdims=True) < slots
    legal = has_slot & (counts < limits) & ~starves[..., :apps]
    gains = tf.where(legal, values[..., :apps] - values[..., apps:], ILLEGAL_LOGIT)
    return NodeView(counts, limits, slots, gains)


def view_all(throughput: Throughput, clusters: Clusters) -> NodeView:
    """Returns the view of every node before the first step; `[B, N, ...]`."""
    slots = clusters.slots[..., None]
    return look_ahead(throughput, clusters.running, clusters.limits, slots, clusters.min_throughput)


def for_rollouts(nest: Nest, like: Tensor) -> Nest:
    """Tiles every `[B, ...]` tensor to `[B, R, ...]`, with as many rollouts as `like` has."""
    rollouts = like.shape[1] or tf.shape(like)[1]
    return tf.nest.map_structure(
        lambda x: tf.tile(x[:, None], [1, rollouts, *[1] * (x.shape.rank - 1)]), nest
    )


class PlacementSimulator(Simulator):
    """An action is a node. The reward is the exact change in the cluster's total throughput."""

    def __init__(self, throughput: Throughput):
        self.throughput = throughput

    def horizon(self, instance: Clusters) -> Tensor:
        return tf.shape(instance.sequence)[1]

    def reset(self, instance: Clusters, keys: Tensor) -> State:
        views = for_rollouts(view_all(self.throughput, instance), keys)
        zeros = tf.zeros_like(keys, tf.int32)
        first = Observation(zeros, zeros, NodeView(*(x[:, :, 0] for x in views)))
        return State(views.counts, views.gains, first)

    def observe(self, instance: Clusters, state: State) -> Observation:
        return state.last

    def step(
        self, instance: Clusters, state: State, action: Tensor, keys: Tensor
    ) -> tuple[State, Transition]:
        """Places the next container. An illegal action leaves it unplaced."""
        horizon, time = self.horizon(instance), state.last.time
        app, reference = (
            tf.gather(x, tf.minimum(time, horizon - 1), batch_dims=1)
            for x in (instance.sequence, instance.reference)
        )
        valid = (app != NO_APP) & (time < horizon)
        # When no node is legal, a policy may pick a padding node.
        node = tf.minimum(action, tf.shape(instance.slots)[1] - 1)
        counts, gains = (tf.gather(x, node, batch_dims=2) for x in (state.counts, state.gains))
        gain = tf.gather(gains, tf.maximum(app, 0), batch_dims=2)
        placed = valid & (gain > ILLEGAL_LOGIT)
        view = look_ahead(
            self.throughput,
            counts + tf.one_hot(tf.where(placed, app, NO_APP), self.throughput.apps),
            tf.gather(instance.limits, node, batch_dims=1),
            tf.gather(instance.slots, node, batch_dims=1)[..., None],
            instance.min_throughput,
        )
        changed = loops.replace_at((state.counts, state.gains), node, (view.counts, view.gains))
        following = State(changed[0], changed[1], Observation(time + 1, node, view))
        reward = tf.where(valid, tf.where(placed, gain, UNPLACED_REWARD) - reference, 0.0)
        return following, Transition(node, reward, valid, time + 1 == horizon, tf.zeros_like(valid))
