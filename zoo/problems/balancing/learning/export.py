"""The export's signatures, which map what is known of the servers and of one job to a server."""

from collections.abc import Callable

import numpy as np
import tensorflow as tf

from zoo.core.policy import Policy
from zoo.core.problem import Endpoint
from zoo.core.types import Tensor
from zoo.exporting import rows
from zoo.exporting.rows import Tensors
from zoo.problems.balancing.instances import (
    IN_FLIGHT_STATE_SIZE,
    MAX_FINISHED,
    MAX_SERVERS,
    MAX_VALUE,
    STATE_SIZE,
)
from zoo.problems.balancing.learning import calibration, features, in_flight
from zoo.problems.balancing.learning.decoding import likeliest_server
from zoo.problems.balancing.learning.in_flight import InFlight

_NUMBER, _LIST, _COUNT = ((), tf.float64), ((None,), tf.float64), ((), tf.int32)
_SPEC = rows.specs(
    server_count=_COUNT, backlog=_LIST, rates=_LIST, size=_NUMBER, state=((STATE_SIZE,), tf.float64)
)
_IN_FLIGHT_SPEC = rows.specs(
    server_count=_COUNT,
    rates=_LIST,
    in_flight=((None,), tf.int32),
    running_estimate=_LIST,
    running_age=_LIST,
    waiting_estimate=_LIST,
    estimate=_NUMBER,
    finished_count=_COUNT,
    finished_estimate=_LIST,
    finished_size=_LIST,
    state=((IN_FLIGHT_STATE_SIZE,), tf.float64),
)
# A proxy that sent 0 for "unknown" would make its busy servers look idle.
_POSITIVE = "rates", "estimate"
_BAD_STATE = "state must be zeros, or an earlier reply's"


class _Request:
    """Checks a request's inputs row by row, and replaces what is padding or invalid with 0."""

    def __init__(self, request: Tensors):
        self._request = request
        self.checks: dict[str, Tensor] = {}

    def lists(self, count: str, fewest: int, most: int, *names: str) -> list[Tensor]:
        """Returns the named lists in float64, with zeros beyond the input `count`."""
        number = self._request[count]
        given = tf.reduce_min([tf.shape(self._request[name])[1] for name in names])
        width, listed = tf.clip_by_value(given, 1, most), " or ".join(names)
        self.checks[f"{count} must be from {fewest} to {most}"] = (number >= fewest) & (
            number <= most
        )
        self.checks[f"{listed} has fewer than {count} entries"] = number <= given
        real = tf.sequence_mask(number, width)
        padded = (tf.pad(self._request[name], [[0, 0], [0, 1]])[:, :width] for name in names)
        return [
            self._within(name, tf.cast(values, tf.float64), real)
            for name, values in zip(names, padded, strict=True)
        ]

    def number(self, name: str) -> Tensor:
        return self._within(name, self._request[name][:, None], True)[:, 0]

    def reply(
        self,
        policy: Policy,
        rates: Tensor,
        observe: Callable[[Tensor], tuple[features.View, Tensor]],
    ) -> Tensors:
        """Decides. `observe` maps the state to the policy's observation and the next state."""
        state = self._request["state"]
        kept = tf.where(tf.math.is_finite(state), state, tf.zeros_like(state))
        view, following = observe(kept)
        decision = policy.step((), view, ())[0]
        fits = (state >= -1e6) & (state <= 1e100) & tf.math.is_finite(following)
        is_decided = tf.reduce_all(tf.math.is_finite(decision.distribution.logits), axis=1)
        self.checks[_BAD_STATE] = tf.reduce_all(fits, axis=1) & (state[:, 0] >= 0) & is_decided
        status = rows.statuses(self.checks)
        is_ok = status == "ok"
        return {
            "status": status,
            "server": tf.where(is_ok, likeliest_server(decision, rates), -1),
            "next_state": tf.where(is_ok[:, None], following, kept),
        }

    def _within(self, name: str, values: Tensor, real: Tensor) -> Tensor:
        low, bound = (1 / MAX_VALUE, "above 0") if name in _POSITIVE else (0.0, "0 or more")
        fits = (values >= low) & (values <= MAX_VALUE)
        self.checks[f"{name} must be {bound}"] = tf.reduce_all(fits | tf.logical_not(real), axis=1)
        return tf.where(fits & real, values, tf.zeros_like(values))


def make_endpoint(policy: Policy) -> Endpoint:
    """Builds the signature for a client that knows each job's size and each server's backlog."""

    @tf.function(input_signature=[_SPEC], autograph=False)
    def dispatch(inputs: Tensors) -> Tensors:
        request = _Request(inputs)
        backlog, rates = request.lists("server_count", 1, MAX_SERVERS, "backlog", "rates")
        size = request.number("size")
        return request.reply(policy, rates, lambda s: features.observe(backlog, rates, size, s))

    example = {
        "server_count": np.array([3, 2], np.int32),
        "backlog": np.array([[40.0, 0.0, 310.0], [5.0, 1.5, 0.0]]),
        "rates": np.array([[1.0, 2.0, 4.5], [3.0, 3.0, 0.0]]),
        "size": np.array([250.0, 12.0]),
        "state": np.zeros((2, STATE_SIZE)),
    }
    return Endpoint(dispatch, _SPEC, example)


def make_in_flight_endpoint(policy: Policy) -> Endpoint:
    """Builds the signature for a proxy, which knows only what it has sent and what has finished."""

    @tf.function(input_signature=[_IN_FLIGHT_SPEC], autograph=False)
    def dispatch(inputs: Tensors) -> Tensors:
        request = _Request(inputs)
        rates, *jobs = request.lists("server_count", 1, MAX_SERVERS, "rates", *InFlight._fields)
        estimate = request.number("estimate")
        stated, size = request.lists(
            "finished_count", 0, MAX_FINISHED, "finished_estimate", "finished_size"
        )
        finished = calibration.sums(stated, size, size > 0)
        return request.reply(
            policy,
            rates,
            lambda s: in_flight.observe(InFlight(*jobs), rates, estimate, finished, s),
        )

    example = {
        "server_count": np.array([3, 2], np.int32),
        "rates": np.array([[1.0, 2.0, 4.5], [3.0, 3.0, 0.0]]),
        "in_flight": np.array([[1, 0, 3], [2, 1, 0]], np.int32),
        "running_estimate": np.array([[90.0, 0.0, 400.0], [1.0, 1.0, 0.0]]),
        "running_age": np.array([[50.0, 0.0, 20.0], [0.5, 6.0, 0.0]]),
        "waiting_estimate": np.array([[0.0, 0.0, 1100.0], [1.0, 0.0, 0.0]]),
        "estimate": np.array([250.0, 1.0]),
        "finished_count": np.array([2, 1], np.int32),
        "finished_estimate": np.array([[120.0, 300.0], [1.0, 0.0]]),
        "finished_size": np.array([[150.0, 210.0], [9.0, 0.0]]),
        "state": np.zeros((2, IN_FLIGHT_STATE_SIZE)),
    }
    return Endpoint(dispatch, _IN_FLIGHT_SPEC, example)
