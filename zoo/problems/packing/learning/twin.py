"""Playing episodes with the network's weights on the host, which is far quicker than the graph."""

import functools
from collections.abc import Sequence

import numpy as np
import tensorflow as tf

from zoo.problems.packing import workload
from zoo.problems.packing.instances import Assignment, Instance, Shapes
from zoo.problems.packing.learning import features
from zoo.problems.packing.learning.network import PackingPolicy
from zoo.problems.packing.solvers import potential, simulation
from zoo.problems.packing.solvers.potential import Workload

_SPECS = [
    Shapes(*(tf.TensorSpec([None], kind) for kind in (tf.float64, tf.float64, tf.int32, tf.int32))),
    tf.TensorSpec([None], tf.float32),
    tf.TensorSpec([None, None], tf.bool),
]
_describe = tf.function(features.describe_workload, input_signature=_SPECS, autograph=False)


def can_play(network: object) -> bool:
    """Returns False for a network of a user's own that computes something else than this does."""
    methods = "call", "waste", "scores"
    return all(getattr(type(network), x, None) is getattr(PackingPolicy, x) for x in methods)


def known_workload(instance: Instance, counts: np.ndarray) -> Workload:
    described = _describe(*workload.typical(instance.shapes, counts), instance.allowed)
    return Workload(*(part.numpy() for part in described))


def play(
    weights: Sequence[np.ndarray], instance: Instance, known: Workload | None = None
) -> Assignment:
    """Places the pods. `known` saves describing the instance's own workload again."""
    make = functools.partial(potential.make_potential, weights, nodes=len(instance.free.cpu))
    return simulation.play(instance, lambda counts: make(known or known_workload(instance, counts)))
