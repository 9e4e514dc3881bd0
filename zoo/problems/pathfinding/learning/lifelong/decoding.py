"""The preferences that the trained network hands to the shield, with little noise."""

import tensorflow as tf

from zoo.core import noise
from zoo.core.types import Tensor
from zoo.problems.pathfinding.learning.lifelong import features
from zoo.problems.pathfinding.learning.lifelong.fleet import Fleet
from zoo.problems.pathfinding.learning.lifelong.network import LifelongNetwork

# With no noise at all, robots could repeat a cycle forever.
_TEMPERATURE = 0.2
# After so many steps without progress the noise grows, and then the rule takes over.
_PATIENCE, _DESPAIR = 20, 60


def preferences(network: LifelongNetwork, fleet: Fleet, map_size: Tensor, keys: Tensor) -> Tensor:
    view, stalled = features.observe(fleet, map_size), fleet.robots.stalled[..., None]
    logits = tf.where(stalled > _DESPAIR, view.rule, network.decide(view).distribution.logits)
    return noise.perturbed(logits / tf.where(stalled > _PATIENCE, 1.0, _TEMPERATURE), keys)
