"""Playing episodes with the network's weights on the host, which is far quicker than the graph."""

import functools

import numpy as np
import tensorflow as tf

from zoo.core import host
from zoo.core.types import Arrays
from zoo.problems.packing import workload
from zoo.problems.packing.instances import Assignment, Instance, Shapes
from zoo.problems.packing.learning import features
from zoo.problems.packing.learning.network import PackingPolicy
from zoo.problems.packing.solvers import potential, simulation
from zoo.problems.packing.solvers.potential import Workload

WEIGHT_NAMES = (
    "gap_weights",
    "term_weights/dense.0/kernel",
    "term_weights/dense.0/bias",
    "term_weights/dense.1/kernel",
    "term_weights/dense.1/bias",
)
"""The weights that `play` takes, in the order of the network's trainable variables."""

_SPECS = [
    Shapes(*(tf.TensorSpec([None], kind) for kind in (tf.float64, tf.float64, tf.int32, tf.int32))),
    tf.TensorSpec([None], tf.float32),
    tf.TensorSpec([None, None], tf.bool),
]
_describe = tf.function(features.describe_workload, input_signature=_SPECS, autograph=False)


def can_play(network: PackingPolicy) -> bool:
    """Returns False for a network of a user's own that computes something else than `play` does."""
    kind, rng = type(network), np.random.default_rng(0)
    if any(getattr(kind, x, None) is not getattr(PackingPolicy, x) for x in ("waste", "scores")):
        return False
    if tuple(host.live_weights(network)) != WEIGHT_NAMES:
        return False
    nodes = {
        "inputs": rng.normal(size=(32, potential.INPUTS)).astype(np.float32),
        "terms": rng.normal(size=(32, potential.TERMS)).astype(np.float32),
    }
    return host.agrees_with_call(network, _call_on_host, nodes)


def _call_on_host(weights: Arrays, nodes: Arrays) -> np.ndarray:
    weighted_terms = potential.term_weights(weights)(nodes["inputs"]) * nodes["terms"]
    return np.asarray(weighted_terms.sum(axis=-1))


def known_workload(instance: Instance, counts: np.ndarray) -> Workload:
    described = _describe(*workload.typical(instance.shapes, counts), instance.allowed)
    return Workload(*(part.numpy() for part in described))


def play(weights: Arrays, instance: Instance, known: Workload | None = None) -> Assignment:
    """Places the pods. `known` saves describing the instance's own workload again."""
    make = functools.partial(potential.make_potential, weights, nodes=len(instance.free.cpu))
    return simulation.play(instance, lambda counts: make(known or known_workload(instance, counts)))
