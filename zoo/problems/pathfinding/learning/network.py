"""The networks that all robots share."""

from collections.abc import Mapping
from typing import Any

import gin
import keras
import numpy as np
import tensorflow as tf

from zoo.core import loops
from zoo.core.policy import Decision, MaskedScores, PlackettLuce, Policy
from zoo.core.types import Nest, Tensor
from zoo.errors import require, require_counts, require_whole
from zoo.layers.mlp import MLP
from zoo.layers.rotation import RotationDense
from zoo.problems.pathfinding.fleet import priorities
from zoo.problems.pathfinding.learning import features
from zoo.problems.pathfinding.learning.features import View
from zoo.problems.pathfinding.learning.fleet.fixed_map import FixedMap
from zoo.problems.pathfinding.learning.tensors import Scenes


@gin.register(module="zoo.pathfinding")
@keras.saving.register_keras_serializable(package="zoo")
class PathfindingPolicy(Policy):
    """Holds a network for whole plans, and a small one for a fleet that is steered step by step.

    The first ranks a robot's five moves. It reads the robot's view once facing each way, and has a
    GRU. The second, `steering`, corrects what the fleet's planner charges a robot for.

    Args:
        width: The size of the hidden layers, for each direction.
        memory_size: The size of the GRU's state.
        remembers: If False, the GRU starts from zeros at every step.
        rule_prior: The logit of a step towards the goal. Above 0, the untrained policy is PIBT.
        fleet_width: The size of the hidden layer of `steering`, or 0 for a model without it.
        fixed_map: In an export for one map, the arguments of its `FixedMap`.
    """

    def __init__(
        self,
        width: int = 40,
        memory_size: int = 24,
        remembers: bool = True,
        rule_prior: float = 3.0,
        fleet_width: int = 0,
        fixed_map: Mapping[str, Any] | None = None,
        **kwargs: Any,
    ):
        super().__init__(**kwargs)
        require_counts("PathfindingPolicy", width=width, memory_size=memory_size)
        require(rule_prior >= 0, "PathfindingPolicy.rule_prior must be 0 or more.")
        require_whole("PathfindingPolicy.fleet_width", fleet_width, low=0)
        self.width, self.memory_size = width, memory_size
        self.remembers, self.rule_prior = remembers, rule_prior
        self.view_encoder = RotationDense(features.quarter_turn(), width, name="view_encoder")
        self.direction_mixer = RotationDense(
            np.roll(np.arange(4 * width), -width), width, name="direction_mixer"
        )
        self.cell = keras.layers.GRUCell(memory_size, name="cell")
        self.cell.build((None, width))
        self.from_memory = MLP(memory_size, width, name="from_memory")
        self.move_head = MLP(width, width // 2 + 1, 1, starts_at_zero=True, name="move_head")
        self.wait_head = MLP(width + memory_size, width, 1, starts_at_zero=True, name="wait_head")
        self.value_head = MLP(width + memory_size, width, 1, starts_at_zero=True, name="value_head")
        self.validity_head = MLP(width, 1, name="validity_head")
        if fleet_width:
            sizes = priorities.INPUTS, fleet_width, priorities.OUTPUTS
            self.steering = MLP(*sizes, starts_at_zero=True, name="steering")
        if fixed_map:
            self.map_tables = FixedMap(**fixed_map, name="map_tables")
        self.finish_building()

    def call(self, inputs: Mapping[str, Nest]) -> dict[str, Nest]:
        """Ranks the moves, or maps a steered fleet's `features` to their `corrections`."""
        if "features" in inputs:
            return {"corrections": self.steering(inputs["features"])}
        return super().call(inputs)

    def first_memory(self, encoding: Scenes, keys: Tensor) -> Nest:
        return tf.zeros(
            [*tf.unstack(tf.shape(keys)), tf.shape(encoding.goals)[1], self.memory_size]
        )

    def step(self, encoding: Nest, observation: Nest, memory: Nest) -> tuple[Decision, Nest]:
        by_direction, summary = self._perceive(observation)
        memory = self._remember(summary, memory)
        return self._decide(observation, by_direction, summary, memory)[0], memory

    def score(  # type: ignore[override]
        self, encoding: Nest, observations: Nest, actions: Tensor, memory: Nest
    ) -> MaskedScores:
        """Only the GRU goes step by step, and gradients flow back through all of its steps."""
        by_direction, summary = self._perceive(observations)

        def remember(memory: Tensor, time: Tensor) -> tuple[Tensor, Tensor]:
            memory = self._remember(by_time.read(time), memory)
            return memory, memory

        # Reading from an array spares each step's gradient the size of the whole sequence.
        steps = tf.shape(summary)[loops.TIME_AXIS]
        in_order = tf.transpose(summary, [2, 0, 1, 3, 4])
        unwritten = tf.TensorArray(tf.float32, steps, element_shape=in_order.shape[1:])
        by_time = unwritten.unstack(in_order)
        memories = loops.scan(remember, memory, steps)[1]
        decision, logits = self._decide(observations, by_direction, summary, memories)
        validity = self.validity_head(by_direction)[..., 0]
        is_legal_favourite = tf.gather(
            observations.legal, tf.argmax(logits, axis=-1), batch_dims=logits.shape.rank - 1
        )
        return MaskedScores.of(
            decision, actions, validity, observations.legal[..., 1:], is_legal_favourite
        )

    def _perceive(self, view: View) -> tuple[Tensor, Tensor]:
        """Returns the features `[..., 4, width]` of each direction, and their mean."""
        seen = tf.nn.relu(self.view_encoder(view.features))
        both = seen + tf.nn.relu(self.direction_mixer(seen))
        parts = tf.split(both, 4, axis=-1)
        return tf.stack(parts, axis=-2), tf.add_n(parts) / 4

    def _remember(self, summary: Tensor, memory: Tensor) -> Tensor:
        before = tf.reshape(memory * float(self.remembers), [-1, self.memory_size])
        after, _ = self.cell(tf.reshape(summary, [-1, self.width]), [before])
        return tf.ensure_shape(tf.reshape(after, tf.shape(memory)), memory.shape)

    def _decide(
        self, view: View, by_direction: Tensor, summary: Tensor, memory: Tensor
    ) -> tuple[Decision, Tensor]:
        """Returns the decision, and its logits before the mask."""
        whole = tf.concat([summary, memory], axis=-1)
        moves = self.move_head(by_direction + self.from_memory(memory)[..., None, :])[..., 0]
        logits = tf.concat([self.wait_head(whole), moves], axis=-1) + self.rule_prior * view.gains
        # The critic starts late, after imitation, and must not undo what that taught.
        value = self.value_head(tf.stop_gradient(whole))[..., 0]
        return Decision(PlackettLuce(logits, view.legal), value), logits
