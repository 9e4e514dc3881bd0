"""The export's signature, which maps backlogs, rates and one job's size to a server."""

import numpy as np
import tensorflow as tf

from zoo.core.policy import Policy
from zoo.core.problem import Endpoint
from zoo.core.types import Tensor
from zoo.exporting import rows
from zoo.exporting.rows import Tensors
from zoo.problems.balancing.instances import MAX_SERVERS, MAX_VALUE, STATE_SIZE
from zoo.problems.balancing.learning import features
from zoo.problems.balancing.learning.decoding import likeliest_server

_SPEC = rows.specs(
    server_count=((), tf.int32),
    backlog=((None,), tf.float64),
    rates=((None,), tf.float64),
    size=((), tf.float64),
    state=((STATE_SIZE,), tf.float64),
)


def make_endpoint(policy: Policy) -> Endpoint:
    @tf.function(input_signature=[_SPEC], autograph=False)
    def dispatch(request: Tensors) -> Tensors:
        count, size, state = request["server_count"], request["size"], request["state"]
        given = tf.minimum(*(tf.shape(request[name])[1] for name in ("backlog", "rates")))
        width = tf.clip_by_value(given, 1, MAX_SERVERS)
        backlog, rates = (
            tf.pad(request[n], [[0, 0], [0, 1]])[:, :width] for n in ("backlog", "rates")
        )
        real = tf.sequence_mask(count, width)

        def within(values: Tensor, low: float, counted: Tensor = True) -> Tensor:
            fits = (values >= low) & (values <= MAX_VALUE)
            return tf.reduce_all(fits | tf.logical_not(counted), axis=1)

        checks = {
            f"server_count must be from 1 to {MAX_SERVERS}": (count >= 1) & (count <= MAX_SERVERS),
            "backlog or rates has fewer than server_count entries": count <= given,
            "backlog must be 0 or more": within(backlog, 0, real),
            "rates must be above 0": within(rates, 1 / MAX_VALUE, real),
            "size must be 0 or more": within(size[:, None], 0),
            "state must be zeros, or an earlier reply's": within(state, -1e3) & (state[:, 0] >= 0),
        }
        status = rows.statuses(checks)
        is_ok = status == "ok"
        # An invalid row is computed as an empty job on one idle server, and the result is dropped.
        real &= is_ok[:, None]
        zero, lone = tf.zeros([], tf.float64), tf.one_hot(0, width, dtype=tf.float64)
        kept = tf.where(tf.math.is_finite(state), state, zero)
        view, following = features.observe(
            tf.where(real, backlog, zero),
            tf.where(is_ok[:, None], tf.where(real, rates, zero), lone),
            tf.where(is_ok, size, zero),
            tf.where(is_ok[:, None], state, zero),
        )
        server = likeliest_server(policy.step((), view, ())[0], rates)
        return {
            "status": status,
            "server": tf.where(is_ok, server, -1),
            "next_state": tf.where(is_ok[:, None], following, kept),
        }

    example = {
        "server_count": np.array([3, 2], np.int32),
        "backlog": np.array([[40.0, 0.0, 310.0], [5.0, 1.5, 0.0]]),
        "rates": np.array([[1.0, 2.0, 4.5], [3.0, 3.0, 0.0]]),
        "size": np.array([250.0, 12.0]),
        "state": np.zeros((2, STATE_SIZE)),
    }
    return Endpoint(dispatch, _SPEC, example)
