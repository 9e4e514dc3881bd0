"""Decodes plans in the TensorFlow graph: greedily, or by beam search and then local search."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import tensorflow as tf

from zoo.core import beam, loops, rollout
from zoo.core.policy import Policy
from zoo.core.types import Nest, Tensor
from zoo.problems.offloading.learning import flows, local_search
from zoo.problems.offloading.learning.simulator import OffloadingSimulator
from zoo.problems.offloading.learning.state import State
from zoo.problems.offloading.learning.tensors import Graphs, arrange

_SIMULATOR = OffloadingSimulator()

# The beam and the local search shrink as task graphs grow, which bounds the work per graph.
_BEAM_WIDTH, _BEAM_DECISIONS = 128, 6_400
_APP_BEAM_WIDTH, _APP_BEAM_DECISIONS = 32, 1_600
_FLIP_SPAN, _FLIP_WORK, _FLIP_ROUNDS = 8, 2_000_000, 3


class Decoded(NamedTuple):
    """One finished plan for each instance."""

    offloaded: Tensor
    """Whether each task is offloaded, by position in rank order; `[B, N]`."""
    cost: Tensor
    latency: Tensor
    energy: Tensor


def compile_one_pass(policy: Policy) -> Callable[[Any], dict[str, Tensor]]:
    """Returns a function that decodes `Graphs`, or a request, greedily into `Decoded`'s fields."""

    @functools.cache
    def traced(with_flows: bool) -> Any:
        spec = (flows.arrange if with_flows else arrange).get_concrete_function().structured_outputs
        signature = [tf.nest.map_structure(tf.TensorSpec.from_tensor, spec)]
        return tf.function(one_pass, input_signature=signature, autograph=False)

    def one_pass(graphs: Graphs) -> dict[str, Tensor]:
        state, _ = rollout.play_greedily(policy, _SIMULATOR, graphs, _keys(graphs, 1))
        return _cheapest(graphs, state)._asdict()

    def decode(given: Any) -> dict[str, Tensor]:
        graphs = given if isinstance(given, Graphs) else arrange(given)
        return dict(traced(bool(graphs.flows))(graphs))

    return decode


def search_app_in_graph(policy: Policy, graph: Graphs) -> local_search.Plans:
    """Improves the plans of a beam search and of the cuts, for one unpadded app."""
    width = tf.clip_by_value(_APP_BEAM_DECISIONS // _SIMULATOR.horizon(graph), 2, _APP_BEAM_WIDTH)
    beams = beam.beam_search(policy, _SIMULATOR, graph, _keys(graph, width))
    barred = graph.flows.barred
    plain = [tf.transpose(graph.flows.cut[0]), barred[..., 0], ~barred[..., 1]]
    return local_search.improve(graph, tf.concat([beams.offloaded[0], *plain], axis=0))


def search_in_graph(policy: Policy, graph: Graphs) -> Decoded:
    """Returns the best plan from beam search and the EFT rule, improved by local search.

    `graph` must be an unpadded batch of one instance.
    """
    tasks = _SIMULATOR.horizon(graph)
    width = tf.clip_by_value(_BEAM_DECISIONS // tasks, 2, _BEAM_WIDTH)
    beams = beam.beam_search(policy, _SIMULATOR, graph, _keys(graph, width))
    by_rule = _play(graph, 1, lambda state, _: _SIMULATOR.earliest_finish(graph, state))
    both = tf.nest.map_structure(lambda *parts: tf.concat(parts, axis=1), beams, by_rule)
    return _flip_while_better(graph, _cheapest(graph, both))


def _flip_while_better(graph: Graphs, start: Decoded) -> Decoded:
    """Runs steepest descent; a move flips one task's decision, or two close in rank order."""
    tasks = _SIMULATOR.horizon(graph)
    span = tf.minimum(_FLIP_WORK // tasks // tasks // tasks, tf.minimum(_FLIP_SPAN, tasks))
    moves = tf.range(span * tasks)
    first, second = moves % tasks, moves % tasks + moves // tasks

    def descend(choice: Decoded, _: Tensor) -> tuple[Decoded, Tensor]:
        def flipped(_: State, time: Tensor) -> Tensor:
            # Rollout 0 flips nothing, so the plan never gets worse.
            flips = tf.pad((first == time) | (second == time), [[1, 0]])
            return tf.cast(choice.offloaded[:, time, None] != flips, tf.int32)

        found = _cheapest(graph, _play(graph, tf.size(moves) + 1, flipped))
        found = loops.shaped_as(choice, found)
        return found, tf.reduce_any(found.cost < choice.cost)

    best, _ = tf.while_loop(
        lambda _, improved: improved, descend, (start, span > 0), maximum_iterations=_FLIP_ROUNDS
    )
    return best


def _play(graphs: Graphs, rollouts: Tensor, act: Callable[[State, Tensor], Tensor]) -> State:
    def advance(state: State, time: Tensor) -> tuple[State, Nest]:
        return _SIMULATOR.step(graphs, state, act(state, time))[0], ()

    start = _SIMULATOR.reset(graphs, _keys(graphs, rollouts))
    state: State = loops.scan(advance, start, _SIMULATOR.horizon(graphs))[0]
    return state


def _cheapest(graphs: Graphs, state: State) -> Decoded:
    cost = _SIMULATOR.cost(graphs, state)
    choices = Decoded(state.offloaded, cost, state.clocks.bound, state.clocks.energy)
    choice: Decoded = loops.gather_rollouts(choices, tf.argmin(cost, axis=1))
    return choice


def _keys(graphs: Graphs, rollouts: Tensor) -> Tensor:
    """Returns all-zero random keys. Decoding is deterministic, so only their shape is used."""
    return tf.zeros([tf.shape(graphs.real)[0], rollouts], tf.uint64)
