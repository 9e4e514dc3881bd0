"""The export's signature. Its inputs are also all that a policy sees in a simulation."""

import numpy as np

from zoo.exporting.schema import Axes, Input, Output, Signature
from zoo.problems.inference.instances import MAX_REPLICAS

REQUEST_INPUTS = ("prompt_tokens", "mean_reply", "previous_reply")
REPLICA_INPUTS = (
    *("cached_tokens", "in_flight", "waiting", "waiting_tokens", "context_tokens", "occupancy"),
    *("request_rate", "prompt_rate", "prefill_rate", "iteration_ms", "prefill_ms", "context_ms"),
)
_ABOVE_ZERO = (*REQUEST_INPUTS, "iteration_ms", "prefill_ms")


def _number(name: str, shape: Axes = ()) -> Input:
    if name in _ABOVE_ZERO:
        return Input(np.float64, shape, (1e-12, 1e15), rule="above 0")
    return Input(np.float64, shape, (0, 1e15), rule="0 or more")


ROUTE = Signature(
    inputs={
        "replica_count": Input(np.int32, within=(1, MAX_REPLICAS)),
        **{name: _number(name) for name in REQUEST_INPUTS},
        **{name: _number(name, ("replica_count",)) for name in REPLICA_INPUTS},
    },
    outputs={
        "replica": Output(np.int32, blank=-1),
        "scores": Output(np.float32, ("cached_tokens",)),
    },
)
