"""Running the policy on whole traces, in fixed-length pieces so that XLA need not recompile."""

from collections.abc import Sequence

import numpy as np
import tensorflow as tf

from zoo.core import loops
from zoo.core.policy import Decision, Policy
from zoo.core.types import Nest, Tensor
from zoo.problems.balancing.instances import Trace
from zoo.problems.balancing.learning.simulator import BalancingSimulator, State, Traces, stack

_PIECE = 500
_SIMULATOR = BalancingSimulator()


def likeliest_server(decision: Decision, rates: Tensor) -> Tensor:
    """Returns the most likely server. As in the rules, ties go to the fastest, not the first."""
    logits = decision.distribution.logits_parameter()
    is_best = logits >= tf.reduce_max(logits, axis=-1, keepdims=True)
    return tf.argmax(tf.where(is_best, rates, -tf.ones_like(rates)), -1, tf.int32)


class Dispatcher:
    """Takes the likeliest server for each job. XLA compiles once for each shape of fleet."""

    def __init__(self, policy: Policy):
        self._policy = policy
        self._piece = tf.function(self._play, jit_compile=True, autograph=False)

    def __call__(self, traces: Sequence[Trace]) -> list[np.ndarray]:
        jobs = -(-max(map(len, traces)) // _PIECE) * _PIECE
        whole = stack(traces, jobs, max(len(trace.rates) for trace in traces))
        state, pieces = _SIMULATOR.reset(whole, np.zeros((len(traces), 1), np.uint64)), []
        for start in range(0, jobs, _PIECE):
            piece = tf.nest.map_structure(tf.constant, whole.part(start, start + _PIECE))
            state, servers = self._piece(piece, state)
            pieces.append(servers.numpy()[:, 0])
        return [row[: len(trace)] for row, trace in zip(np.hstack(pieces), traces, strict=True)]

    def _play(self, piece: Traces, state: State) -> tuple[State, Tensor]:
        def advance(state: State, _: Tensor) -> tuple[State, Nest]:
            decision = self._policy.step(piece, _SIMULATOR.observe(piece, state), ())[0]
            server = likeliest_server(decision, piece.rates[:, None])
            return _SIMULATOR.step(piece, state, server, None)[0], server

        return loops.scan(advance, state._replace(time=0 * state.time), _PIECE)
