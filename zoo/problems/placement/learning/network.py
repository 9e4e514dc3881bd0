"""The placement policy: a network values each node, and a stack of choices finds the best."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import gin
import keras
import tensorflow as tf

from zoo.core import loops
from zoo.core.policy import Decision, Policy, Scores
from zoo.core.types import Json, Nest, Tensor
from zoo.errors import require, require_counts
from zoo.layers.hierarchy import Summary, Tree
from zoo.problems.placement.learning.scheduler import Scheduler, Turns
from zoo.problems.placement.learning.simulator import NodeView, Observation, for_rollouts, view_all
from zoo.problems.placement.learning.tensors import Clusters
from zoo.problems.placement.learning.throughput import FittedThroughput, ListedThroughput


class Encoding(NamedTuple):
    turns: Turns
    nodes: NodeView
    """The nodes before the first step, `[B, N, ...]`."""


@gin.register(module="zoo.placement")
@keras.saving.register_keras_serializable(package="zoo")
class PlacementPolicy(Policy):
    """Places one container at a time, with a throughput model and a scheduler.

    A node's logit is greedy's gain plus what the node network has learned about the containers
    still to come. Each level of the stack takes a group's best logit, plus its own correction.
    The policy's memory is the tree of the nodes' summaries.

    Args:
        apps: The names of the profile's apps.
        slots: The most containers in any mix of the profile.
        folds: The number of cross-validation folds, or 0 if the profile lists every mix.
        throughput_width: The size of the throughput model's two hidden layers.
        branching: The number of candidates at each level below the top.
        depth: The number of levels.
        node_width: The size of the node network's layers, or 0 for no such network.
        level_width: The size of each level's own network, or 0 for none.
        phases: The number of equal runs that each app's containers are cut into.
        rule_prior: The weight of greedy's gain. With 1, the untrained policy is greedy.
    """

    def __init__(
        self,
        apps: Sequence[str],
        slots: int,
        folds: int,
        throughput_width: int = 64,
        branching: int = 8,
        depth: int = 4,
        node_width: int = 128,
        level_width: int = 0,
        phases: int = 16,
        rule_prior: float = 1.0,
        **kwargs: Any,
    ):
        super().__init__(**kwargs)
        require_counts(
            "PlacementPolicy", throughput_width=throughput_width, depth=depth, phases=phases
        )
        require(branching >= 2, "PlacementPolicy.branching must be at least 2.")
        require(
            min(node_width, level_width) >= 0 and node_width + level_width > 0,
            "PlacementPolicy needs a node_width or a level_width above 0.",
        )
        self.apps, self.slots = tuple(apps), slots
        settings: Json = {
            "branching": branching,
            "depth": depth,
            "node_width": node_width,
            "level_width": level_width,
            "phases": phases,
            "rule_prior": rule_prior,
        }
        self.throughput = (
            FittedThroughput(len(apps), slots, folds, throughput_width, name="throughput")
            if folds
            else ListedThroughput(len(apps), slots, name="throughput")
        )
        self.scheduler = Scheduler(len(apps), slots, name="scheduler", **settings)
        self.finish_building()

    @property
    def top_level(self) -> keras.Layer | None:
        """The level that deals containers to the groups below it, for `Stage.trains`."""
        return next(iter(self.scheduler.stack.levels), None)

    def encode(self, instance: Clusters) -> Encoding:
        return Encoding(self.scheduler.plan_turns(instance), view_all(self.throughput, instance))

    def first_memory(self, encoding: Encoding, keys: Tensor) -> Tree:
        tree = self.scheduler.stack.build_tree(
            self.scheduler.summarize(encoding.nodes, encoding.turns)
        )
        tiled: Tree = for_rollouts(tree, keys)
        return tiled

    def step(
        self, encoding: Encoding, observation: Observation, memory: Tree
    ) -> tuple[Decision, Tree]:
        scheduler, turns = self.scheduler, encoding.turns
        changed = scheduler.summarize(observation.view, turns)
        tree = scheduler.stack.update(memory, observation.node, changed)
        time = tf.minimum(observation.time, tf.shape(turns.by_step)[1] - 1)
        turn = tf.gather(turns.by_step, time, batch_dims=1)
        columns = tf.stack([turn, len(self.apps) * scheduler.phases + turn // scheduler.phases], -1)
        walk = scheduler.stack.distribution(
            tree,
            tf.gather(turns.facts, turn, batch_dims=1),
            lambda best: tf.gather(best, columns, axis=3, batch_dims=2),
        )
        return Decision(walk, tf.zeros_like(turn, tf.float32)), tree

    def score(
        self, encoding: Encoding, observations: Observation, actions: Tensor, memory: Nest
    ) -> Scores:
        """Runs the node network once per state that a node was in, and builds a tree per step."""
        scheduler, turns = self.scheduler, encoding.turns
        batch = tf.shape(actions)[0]
        seen = (tf.reshape(x, [batch, -1, x.shape[-1]]) for x in observations.view)
        views = NodeView(*(tf.concat(x, axis=1) for x in zip(encoding.nodes, seen, strict=True)))
        latest = _latest_views(observations.node, tf.shape(encoding.nodes.counts)[1])

        def pick(by_view: Tensor, column: Tensor) -> Tensor:
            """`by_view[b, latest[b, r, t, n], column[b, t]]`."""
            flat = latest * tf.shape(by_view)[-1] + column[:, None, :, None]
            return tf.gather(tf.reshape(by_view, [batch, -1]), flat, batch_dims=1)

        best = [
            pick(scheduler.logits(views, turns), turns.by_step),
            pick(views.gains, turns.by_step // scheduler.phases),
        ]
        totals = tf.gather(scheduler.totals(views), latest, batch_dims=1)
        tree = scheduler.stack.build_tree(Summary(tf.stack(best, axis=-1), totals))
        facts = for_rollouts(tf.gather(turns.facts, turns.by_step, batch_dims=1), actions)
        walk = scheduler.stack.distribution(tree, facts, tf.identity)
        return Scores(walk.log_prob(actions), walk.entropy(actions), tf.zeros_like(facts[..., 0]))


def _latest_views(changed: Tensor, nodes: Tensor) -> Tensor:
    """Returns each node's newest view at each step, `[B, R, T, N]`, from the nodes that `changed`.

    The first N views are those before the first step. One per rollout and step follows.
    """
    _, rollouts, steps = tf.unstack(tf.shape(changed))

    def note(latest: Tensor, time: Tensor) -> tuple[Tensor, Tensor]:
        is_changed = tf.range(nodes) == loops.at_time(changed, time)[..., None]
        latest = tf.where(is_changed, nodes + tf.range(rollouts)[:, None] * steps + time, latest)
        return latest, latest

    return loops.scan(note, tf.zeros_like(changed[:, :, :1]) + tf.range(nodes), steps)[1]
