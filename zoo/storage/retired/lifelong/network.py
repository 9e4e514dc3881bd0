"""The network that steers robots through a stream of goals."""

from typing import Any

import keras
import numpy as np
import tensorflow as tf

from zoo.core import noise
from zoo.core.network import NamedWeightsLayer
from zoo.core.policy import Decision, PartialRanking
from zoo.core.types import Tensor
from zoo.layers.mlp import MLP
from zoo.layers.rotation import RotationDense
from zoo.storage.retired.lifelong import features
from zoo.storage.retired.lifelong.features import CLOSE_CELLS, View
from zoo.storage.retired.lifelong.fleet import Fleet, of_robots

_EXCHANGES, _MESSAGE_SIZE = 2, 3
_VALUE_SCALE = 4.0
# With no noise at all, robots could repeat a cycle forever.
_TEMPERATURE = 0.2
# After so many steps without progress the noise grows, and then the rule takes over.
_PATIENCE, _DESPAIR = 20, 60


class LifelongNetwork(keras.layers.Layer):
    """Corrects guided PIBT's ranking of each robot's moves, after exchanges with its neighbours.

    Args:
        width: The size of the hidden layers, for each direction.
    """

    def __init__(self, width: int, **kwargs: Any):
        super().__init__(**{"autocast": False, **kwargs})
        self.width = width
        self.view_encoder = RotationDense(features.quarter_turn(), width, name="view_encoder")
        self.exchanges = [_Exchange(width, name=f"exchange_{n}") for n in range(_EXCHANGES)]
        self.move_head = MLP(width, 1, starts_at_zero=True, name="move_head")
        self.wait_head = MLP(width, width, 1, starts_at_zero=True, name="wait_head")
        self.value_head = MLP(width, width, 1, starts_at_zero=True, name="value_head")
        self.built = True

    def decide(self, view: View) -> Decision:
        """Takes any number of axes before that of the robots."""
        shape = tf.shape(view.is_resting)
        near = tf.reshape(view.near[..., :CLOSE_CELLS], [-1, shape[-1], CLOSE_CELLS])
        seen = tf.reshape(view.features, [-1, view.features.shape[-1]])
        hidden = tf.nn.relu(self.view_encoder(seen))
        for exchange in self.exchanges:
            hidden = exchange(hidden, near)
        moves = tf.reshape(self.move_head(tf.reshape(hidden, [-1, self.width])), [-1, 4])
        summary = tf.add_n(tf.split(hidden, 4, axis=-1)) / 4
        learned = tf.concat([self.wait_head(summary), moves], axis=-1)
        # A robot with nowhere to go stays where it is, unless it is pushed.
        learned = tf.where(
            view.is_resting[..., None], 0.0, tf.reshape(learned, tf.shape(view.rule))
        )
        value = _VALUE_SCALE * tf.reshape(self.value_head(summary), shape)
        return Decision(PartialRanking(view.rule + learned, view.legal), value)

    def preferences(self, fleet: Fleet, map_size: Tensor, keys: Tensor) -> Tensor:
        """Returns what the trained network hands to the shield, with little noise."""
        view, stalled = features.observe(fleet, map_size), fleet.robots.stalled[..., None]
        logits = tf.where(stalled > _DESPAIR, view.rule, self.decide(view).distribution.logits)
        return noise.perturbed(logits / tf.where(stalled > _PATIENCE, 1.0, _TEMPERATURE), keys)


class _Exchange(keras.layers.Layer):
    """Each robot sends a short message, and reads those of others by where they stand."""

    def __init__(self, width: int, **kwargs: Any):
        super().__init__(**{"autocast": False, **kwargs})
        own = np.roll(np.arange(4 * width), -width)
        heard = features.turn_by_cell_and_side(CLOSE_CELLS, _MESSAGE_SIZE)
        self.speak = RotationDense(own, _MESSAGE_SIZE, name="speak")
        self.listen = RotationDense(heard, width, name="listen")
        self.think = RotationDense(own, width, name="think")
        self.built = True

    def call(self, hidden: Tensor, near: Tensor) -> Tensor:
        """`hidden` is `[worlds * A, 4 * width]`, and `near` is `[worlds, A, cells]`."""
        said = tf.reshape(self.speak(hidden), [-1, tf.shape(near)[1], 4 * _MESSAGE_SIZE])
        heard = tf.reshape(of_robots(said, near, axes=1), [-1, len(self.listen.turn)])
        return hidden + tf.nn.relu(self.think(hidden) + self.listen(heard))


class FixedMap(NamedWeightsLayer):
    """One map's guidance and goal tables, as weights, so that an export can hold them."""

    headings = 1

    def __init__(self, height: int, width: int, goals: int, **kwargs: Any):
        super().__init__(**kwargs)
        self.height, self.width = height, width

        def table(name: str, *shape: int) -> keras.Variable:
            return self.add_weight(shape, "zeros", "int32", trainable=False, name=name)

        self.costs = table("costs", height * width, 5)
        self.row_of_goal = table("row_of_goal", height * width)
        self.to_go = table("to_go", (goals + 1) * height * width)
        self.built = True
