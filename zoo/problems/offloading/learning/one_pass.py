"""Runs the network once over a batch of graphs, taking its likeliest action at each step."""

from collections.abc import Callable
from typing import NamedTuple

import tensorflow as tf

from zoo.core import rollout
from zoo.core.policy import Policy
from zoo.core.types import Tensor
from zoo.problems.offloading.learning.simulator import OffloadingSimulator
from zoo.problems.offloading.learning.tensors import Graphs, at, graphs_spec


class Decoded(NamedTuple):
    """One plan for each instance. Padding comes last in `order`."""

    order: Tensor
    """The tasks' indices in the request, `[B, N]`."""
    offloaded: Tensor
    """Whether each of those is offloaded."""
    cost: Tensor


def simulator_for(policy: Policy) -> OffloadingSimulator:
    """A network that needs another view of the state brings a subclass of the simulator."""
    return getattr(policy, "simulator", OffloadingSimulator)()


def compile_one_pass(policy: Policy) -> Callable[[Graphs], Decoded]:
    simulator = simulator_for(policy)

    def one_pass(graphs: Graphs) -> Decoded:
        keys = tf.zeros([tf.shape(graphs.real)[0], 1], tf.uint64)
        state, _ = rollout.play_greedily(policy, simulator, graphs, keys)
        order, cost = tf.argsort(state.positions[:, 0]), simulator.cost(graphs, state)[:, 0]
        return Decoded(at(graphs.order, order), at(state.offloaded[:, 0], order), cost)

    traced: Callable[[Graphs], Decoded] = tf.function(one_pass, [graphs_spec()], autograph=False)
    return traced
