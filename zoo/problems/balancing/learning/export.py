"""The export's signatures, which map what is known of the servers and of one job to a server."""

import functools

import numpy as np
import tensorflow as tf

from zoo.core.methods import Endpoint
from zoo.core.policy import Policy
from zoo.core.types import Tensor
from zoo.exporting import rows
from zoo.exporting.rows import Batch, Checks, Tensors
from zoo.problems.balancing.instances import IN_FLIGHT_STATE_SIZE, STATE_SIZE
from zoo.problems.balancing.learning import calibration, features, in_flight
from zoo.problems.balancing.learning.decoding import likeliest_server
from zoo.problems.balancing.learning.features import View
from zoo.problems.balancing.learning.in_flight import InFlight
from zoo.problems.balancing.signature import BACKLOGS, IN_FLIGHT, SIGNATURES

_BAD_STATE = "state must be zeros, or an earlier reply's"
_EXAMPLES = {
    BACKLOGS: {
        "server_count": [3, 2],
        "backlog": [[40, 0, 310], [5, 1.5, 0]],
        "rates": [[1, 2, 4.5], [3, 3, 0]],
        "size": [250, 12],
        "state": np.zeros((2, STATE_SIZE)),
    },
    IN_FLIGHT: {
        "server_count": [3, 2],
        "rates": [[1, 2, 4.5], [3, 3, 0]],
        "in_flight": [[1, 0, 3], [2, 1, 0]],
        "running_estimate": [[90, 0, 400], [1, 1, 0]],
        "running_age": [[50, 0, 20], [0.5, 6, 0]],
        "waiting_estimate": [[0, 0, 1100], [1, 0, 0]],
        "estimate": [250, 1],
        "finished_count": [2, 1],
        "finished_estimate": [[120, 300], [1, 0]],
        "finished_size": [[150, 210], [9, 0]],
        "state": np.zeros((2, IN_FLIGHT_STATE_SIZE)),
    },
}


def make_endpoint(policy: Policy, name: str) -> Endpoint:
    signature, answer = SIGNATURES[name], functools.partial(_dispatch, policy, name)
    return rows.all_at_once(signature, answer, signature.cast(_EXAMPLES[name]))


def _dispatch(policy: Policy, name: str, batch: Batch) -> Tensors:
    state = batch["state"]
    finite_state = tf.where(tf.math.is_finite(state), state, tf.zeros_like(state))
    view, following = _OBSERVERS[name](batch, finite_state)
    decision = policy.step((), view, ())[0]
    fits = (state >= -1e6) & (state <= 1e100) & tf.math.is_finite(following)
    is_decided = tf.reduce_all(tf.math.is_finite(decision.distribution.logits), axis=1)
    is_sound = tf.reduce_all(fits, axis=1) & (state[:, 0] >= 0) & is_decided
    answer = {"server": likeliest_server(decision, batch["rates"]), "next_state": following}
    return batch.reply(answer, _checks_by_input(name, batch) | {_BAD_STATE: is_sound})


def _checks_by_input(name: str, batch: Batch) -> Checks:
    """Checks one input after another: its length if it is a list, and then its range."""
    checks: Checks = {}
    for key, declared in SIGNATURES[name].inputs.items():
        if declared.counts:
            checks |= batch.long_enough(key)
        if declared.within:
            checks |= batch.in_range(key)
    return checks


def _observe_backlogs(batch: Batch, state: Tensor) -> tuple[View, Tensor]:
    return features.observe(batch["backlog"], batch["rates"], batch["size"], state)


def _observe_jobs(batch: Batch, state: Tensor) -> tuple[View, Tensor]:
    jobs = InFlight(*(tf.cast(batch[name], tf.float64) for name in InFlight._fields))
    sizes = batch["finished_size"]
    finished = calibration.sums(batch["finished_estimate"], sizes, sizes > 0)
    return in_flight.observe(jobs, batch["rates"], batch["estimate"], finished, state)


_OBSERVERS = {BACKLOGS: _observe_backlogs, IN_FLIGHT: _observe_jobs}
