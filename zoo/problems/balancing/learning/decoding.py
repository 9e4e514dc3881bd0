"""Running the policy on whole traces, padded to a few lengths so that XLA seldom recompiles."""

from collections.abc import Sequence

import numpy as np
import tensorflow as tf

from zoo.core import loops
from zoo.core.policy import Decision, Policy
from zoo.core.types import Nest, Tensor
from zoo.problems.balancing.instances import Trace
from zoo.problems.balancing.learning.simulator import SIMULATORS, State, Traces
from zoo.problems.balancing.signature import signatures_of

# A trace is played in pieces, between which the user can interrupt.
_SHORTEST, _MOST_PIECES = 1_024, 256


def likeliest_server(decision: Decision, rates: Tensor) -> Tensor:
    """Returns the most likely server. As in the rules, ties go to the fastest, not the first."""
    logits = decision.distribution.logits_parameter()
    is_best = logits >= tf.reduce_max(logits, axis=-1, keepdims=True)
    return tf.argmax(tf.where(is_best, rates, -tf.ones_like(rates)), -1, tf.int32)


class Replayer:
    """Plays whole traces, with the likeliest server for each job.

    Args:
        policy: The network.
        signature: The signature whose inputs it sees. The default is the network's first.
    """

    def __init__(self, policy: Policy, signature: str | None = None):
        self._policy = policy
        self._simulator = SIMULATORS[signature or signatures_of(policy.get_config())[0]]()
        self._piece = tf.function(self._play, jit_compile=True, autograph=False)

    def __call__(self, traces: Sequence[Trace]) -> list[np.ndarray]:
        longest = max(map(len, traces))
        jobs = max(_SHORTEST, 1 << (longest - 1).bit_length())
        whole = self._simulator.stack(traces, jobs, max(len(trace.rates) for trace in traces))
        whole, length = tf.nest.map_structure(tf.constant, whole), max(256, jobs // _MOST_PIECES)
        state, pieces = self._simulator.reset(whole, np.zeros((len(traces), 1), np.uint64)), []
        for _ in range(0, longest, length):
            state, servers = self._piece(whole, state, length)
            pieces.append(servers.numpy()[:, 0])
        return [row[: len(trace)] for row, trace in zip(np.hstack(pieces), traces, strict=True)]

    def _play(self, traces: Traces, state: State, length: int) -> tuple[State, Tensor]:
        def advance(state: State, _: Tensor) -> tuple[State, Nest]:
            decision = self._policy.step(traces, self._simulator.observe(traces, state), ())[0]
            server = likeliest_server(decision, traces.rates[:, None])
            return self._simulator.step(traces, state, server, None)[0], server

        return loops.scan(advance, state, length)
