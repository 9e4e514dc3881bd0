"""The export's search: plans from the network and from rules, which a local search improves."""

import math

import tensorflow as tf

from zoo.core import loops, noise
from zoo.core.policy import Policy
from zoo.core.types import Nest, Tensor
from zoo.problems.offloading.learning import local_search
from zoo.problems.offloading.learning.one_pass import simulator_for
from zoo.problems.offloading.learning.simulator import look_ahead
from zoo.problems.offloading.learning.state import CANDIDATES, State
from zoo.problems.offloading.learning.tensors import Graphs, blend
from zoo.problems.offloading.signature import TOO_SLOW

# The number of plans shrinks as graphs grow, which bounds the work for each.
_MOST_SAMPLES, _DECISIONS = 48, 1_100
_MOST_CUTS, _CUT_WORK = 256, 1_000_000
_BY_RULE, _GREEDY = 0, 1
_HOTTEST = 5.0


def search_in_graph(policy: Policy, graph: Graphs) -> dict[str, Tensor]:
    """Returns the export's outputs for an unpadded batch of one instance."""
    played, by_rule = _sample(policy, graph), _cuts(graph)
    in_rank_order = tf.range(tf.shape(by_rule)[1]) + tf.zeros_like(by_rule, tf.int32)
    starts = local_search.Plans(
        tf.concat([played.positions[0], in_rank_order], axis=0),
        tf.concat([played.offloaded[0], by_rule], axis=0),
    )
    best, scored = local_search.improve(graph, starts)
    return {
        "status": tf.where(scored.busiest <= graph.period[0], "ok", TOO_SLOW),
        "order": tf.gather(graph.order[0], tf.argsort(best.positions)),
        "offloaded": tf.gather(best.offloaded, tf.argsort(graph.order[0])),
        "latency": scored.latency,
        "energy": scored.energy,
        "frame_rate": tf.math.reciprocal_no_nan(scored.busiest),
    }


def _sample(policy: Policy, graph: Graphs) -> State:
    """Plays the earliest-finish rule once, the likeliest actions once, and samples the rest."""
    simulator, encoding = simulator_for(policy), policy.encode(graph)
    tasks = simulator.horizon(graph)
    rollout = tf.range(tf.clip_by_value(_DECISIONS // tasks, _GREEDY + 1, _MOST_SAMPLES))[None]
    keys = tf.cast(rollout, tf.uint64)

    # Every operation in the loop counts. So the noise is drawn here, and no options are carried.
    gumbel = noise.gumbel(noise.split(noise.split(keys[0], tasks), 2 * CANDIDATES))
    # The network is so sure of itself that plain samples would be alike, so later ones are hotter.
    heat = 1 + (_HOTTEST - 1) * tf.cast(rollout[0] / tf.size(rollout), tf.float32)
    gumbel *= tf.where(rollout[0] > _GREEDY, heat, 0.0)[:, None, None]

    def advance(carry: Nest, time: Tensor) -> tuple[Nest, Nest]:
        state, memory = carry
        state = state._replace(options=look_ahead(graph, state))
        (choice, _), memory = policy.step(encoding, simulator.observe(graph, state), memory)
        logits = choice.logits_parameter()
        logits += gumbel[:, time, : tf.shape(logits)[-1]]
        action = tf.argmax(logits, axis=-1, output_type=tf.int32)
        action = tf.where(rollout == _BY_RULE, _earliest_finish(graph, state), action)
        return (simulator.step(graph, state, action)[0]._replace(options=()), memory), ()

    start = simulator.reset(graph, keys)._replace(options=()), policy.first_memory(encoding, keys)
    state: State = loops.scan(advance, start, tasks)[0][0]
    return state


def _earliest_finish(graph: Graphs, state: State) -> Tensor:
    legal, outcomes = state.options.legal[0, _BY_RULE, 0], state.options.outcomes
    cost = blend(
        graph.energy_weight, outcomes.done[0, _BY_RULE, 0], outcomes.joules[0, _BY_RULE, 0]
    )
    kept, offloaded = tf.unstack(tf.where(legal, cost, math.inf), 2)
    return tf.cast(offloaded <= kept, tf.int32)


def _cuts(graph: Graphs) -> Tensor:
    """Returns the cuts' sides. Under a limit, it adds plans that offload from some position on."""
    tasks, edges = tf.shape(graph.real)[1], tf.shape(graph.incoming.task)[1]
    is_limited = tf.math.is_finite(graph.period[0]) | tf.reduce_any(graph.follows)
    count = tf.where(is_limited, tf.minimum(_CUT_WORK // (tasks + edges), _MOST_CUTS), 0)
    count = tf.minimum(count, tasks)
    from_here = tf.range(tasks) >= tf.range(count)[:, None] * tasks // tf.maximum(count, 1)
    sides = tf.concat([tf.transpose(graph.cut[0]), from_here], axis=0)
    return ~graph.allowed[..., 0] | (sides & graph.allowed[..., 1])
