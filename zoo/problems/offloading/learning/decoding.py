"""Decodes plans in the TensorFlow graph: greedily, or by beam search and then local search."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import tensorflow as tf

from zoo.core import beam, loops, rollout
from zoo.core.policy import Policy
from zoo.core.types import Nest, Tensor
from zoo.problems.offloading.learning import flows, local_search, tensors
from zoo.problems.offloading.learning.simulator import OffloadingSimulator
from zoo.problems.offloading.learning.state import State
from zoo.problems.offloading.learning.tensors import Graphs

_SIMULATOR = OffloadingSimulator()

# The beam and the local search shrink as task graphs grow, which bounds the work per graph.
# A beam is given as its greatest width, and the most decisions that it may make in all.
_BEAM, _APP_BEAM = (128, 6_400), (32, 1_600)
_FLIP_SPAN, _FLIP_WORK, _FLIP_ROUNDS = 8, 2_000_000, 3


class Decoded(NamedTuple):
    """One finished plan for each instance."""

    offloaded: Tensor
    """Whether each task is offloaded, by position in rank order; `[B, N]`."""
    cost: Tensor
    latency: Tensor
    energy: Tensor


def compile_one_pass(policy: Policy) -> Callable[[Graphs], Decoded]:
    """Returns a function that decodes greedily. It is traced once for each kind of batch."""

    def one_pass(graphs: Graphs) -> Decoded:
        state, _ = rollout.play_greedily(policy, _SIMULATOR, graphs, _keys(graphs, 1))
        return _cheapest(graphs, state)

    @functools.cache
    def traced(with_flows: bool) -> Any:
        spec = (flows if with_flows else tensors).arrange.get_concrete_function().structured_outputs
        signature = [tf.nest.map_structure(tf.TensorSpec.from_tensor, spec)]
        return tf.function(one_pass, input_signature=signature, autograph=False)

    return lambda graphs: traced(bool(graphs.flows))(graphs)


def search_in_graph(policy: Policy, graph: Graphs) -> dict[str, Tensor]:
    """Returns the export's outputs for an unpadded batch of one instance.

    A local search starts from the plans of a beam search and of some rules: the cuts and both
    one-sided plans under the dataflow rules, and EFT under the papers' rules.
    """
    widest, decisions = _APP_BEAM if graph.flows else _BEAM
    width = tf.clip_by_value(decisions // _SIMULATOR.horizon(graph), 2, widest)
    beams = beam.beam_search(policy, _SIMULATOR, graph, _keys(graph, width))
    order = graph.order[0]
    if graph.flows:
        barred = graph.flows.barred
        plain = [tf.transpose(graph.flows.cut[0]), barred[..., 0], ~barred[..., 1]]
        starts = tf.concat([beams.offloaded[0], *plain], axis=0)
        positions, offloaded, (_, latency, energy, _) = local_search.improve(graph, starts)
        order = tf.gather(order, tf.argsort(positions[0]))
    else:
        by_rule = _play(graph, 1, lambda state, _: _SIMULATOR.earliest_finish(graph, state))
        both = tf.nest.map_structure(lambda *parts: tf.concat(parts, axis=1), beams, by_rule)
        offloaded, _, latency, energy = _flip_while_better(graph, _cheapest(graph, both))
    by_task = tf.gather(offloaded[0], tf.argsort(graph.order[0]))
    return {"order": order, "offloaded": by_task, "latency": latency[0], "energy": energy[0]}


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
