"""Greedy decoding of a placement, inside the TensorFlow graph."""

from collections.abc import Callable, Mapping

import tensorflow as tf

from zoo.core import loops, rollout
from zoo.core.types import Tensor
from zoo.exporting.rows import input_specs
from zoo.problems.placement.learning.network import PlacementPolicy
from zoo.problems.placement.learning.simulator import PlacementSimulator
from zoo.problems.placement.learning.tensors import arrange
from zoo.problems.placement.signature import declare


def one_pass(policy: PlacementPolicy, request: Mapping[str, Tensor]) -> Tensor:
    """Returns the nodes' final mixes, `[B, N, A]`, taking the likeliest node for each container."""
    clusters = arrange(request, policy.slots)
    keys = tf.zeros_like(clusters.min_throughput, tf.uint64)[:, None]
    simulator = PlacementSimulator(policy.throughput)
    with loops.in_place():
        state, _ = rollout.play_greedily(policy, simulator, clusters, keys)
    return tf.cast(state.counts[:, 0], tf.int32)


def compile_one_pass(
    policy: PlacementPolicy, rows: int
) -> Callable[[Mapping[str, Tensor]], Tensor]:
    """Compiles `one_pass` for a fixed number of `rows`, which saves many ops at each step."""
    compiled: Callable[[Mapping[str, Tensor]], Tensor] = tf.function(
        lambda request: one_pass(policy, request),
        input_signature=[input_specs(declare(policy.apps), rows)],
        autograph=False,
    )
    return compiled
