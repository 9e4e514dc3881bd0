"""The policy's features for what a proxy knows: the jobs in flight, and how past ones turned out.

The backlogs that `features.observe` needs are worked out here, as expected values.
"""

from typing import NamedTuple

import tensorflow as tf

from zoo.core.types import Tensor
from zoo.problems.balancing.instances import OVERDUE, STATE_SIZE
from zoo.problems.balancing.learning import features
from zoo.problems.balancing.learning.calibration import Calibration
from zoo.problems.balancing.learning.features import Doubt, View, single, squash


class InFlight(NamedTuple):
    """Each server's unfinished jobs. The fields are `[..., K]`, in float64."""

    in_flight: Tensor
    """The number of jobs. The oldest is running, and the others wait."""
    running_estimate: Tensor
    running_age: Tensor
    """The time since the running job started."""
    waiting_estimate: Tensor
    """The sum of the waiting jobs' estimates."""


def observe(
    jobs: InFlight, rates: Tensor, estimate: Tensor, finished: Tensor, state: Tensor
) -> tuple[View, Tensor]:
    """Returns the policy's observation, and the state updated with this job.

    Args:
        jobs: The jobs in flight.
        rates: `[..., K]`, with 0 for padding.
        estimate: The new job's, `[...]`.
        finished: The `calibration.sums` of the jobs that have finished since the last arrival.
        state: `[..., IN_FLIGHT_STATE_SIZE]`, with zeros before the first job.
    """
    moments = features.remember(state[..., STATE_SIZE:], finished[..., 1:], finished[..., :1])
    fit = Calibration(moments)
    # Sizes that were expected before anything had finished may be in the wrong unit.
    count = tf.where(fit.is_exact, state[..., :1], tf.minimum(state[..., :1], fit.jobs - 1))
    history = tf.concat([count, state[..., 1:STATE_SIZE]], axis=-1)

    is_busy, waiting = tf.sign(jobs.in_flight), tf.nn.relu(jobs.in_flight - 1)
    size, done = fit.mean_size(estimate[..., None]), is_busy * jobs.running_age * rates
    rest = is_busy * fit.mean_rest(jobs.running_estimate, done)
    work = rest + waiting * fit.mean_size(tf.math.divide_no_nan(jobs.waiting_estimate, waiting))
    backlog = tf.math.divide_no_nan(tf.where(work > 0, work, OVERDUE * size * is_busy), rates)
    view, history = features.observe(backlog, rates, size[..., 0], history)

    typical = features.typical_size(history)
    # What the estimates say if they are only scaled, which keeps the outliers that `fit` doubts.
    scale = tf.exp(fit.bias)
    stated = is_busy * tf.nn.relu(scale * jobs.running_estimate - done)
    stated += tf.sign(waiting) * scale * jobs.waiting_estimate
    fewest = tf.reduce_min(tf.where(rates > 0, jobs.in_flight, tf.float64.max), -1, keepdims=True)
    by_server = [jobs.in_flight, jobs.in_flight - fewest, done / typical, rest / typical]
    by_server += [stated / typical, tf.math.divide_no_nan(done, rest)]
    servers = squash(single(tf.stack(by_server, axis=-1)))
    doubt = Doubt(
        tf.where(view.real[..., None], servers, 0.0),
        _of_the_estimates(fit, scale * estimate[..., None] / typical),
        single(fit.deviation),
    )
    return view._replace(doubt=doubt), tf.concat([history, moments], axis=-1)


def _of_the_estimates(fit: Calibration, stated: Tensor) -> Tensor:
    """Returns features of the estimates' quality and of the true sizes, scaled to about -1 to 1."""
    shared = [
        3 * tf.minimum(single(fit.deviation), 2.0) - 1.3,
        2 * single(fit.slope) + 1,
        2 * tf.minimum(single(fit.size_deviation), 2.0) - 1.3,
        tf.clip_by_value(single(fit.size_skew), -2.0, 2.0),
        3 * tf.math.rsqrt(single(fit.jobs) + 1),
        squash(2 * single(stated)) - 1,
    ]
    return tf.concat(shared, axis=-1)
