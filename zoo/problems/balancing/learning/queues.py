"""The jobs in each server's queue, which the simulator follows in order to show them to a proxy."""

from collections.abc import Callable
from typing import NamedTuple

import tensorflow as tf

from zoo.core import loops
from zoo.core.types import Tensor
from zoo.problems.balancing.learning import calibration
from zoo.problems.balancing.learning.in_flight import InFlight


class Queues(NamedTuple):
    """One linked list of jobs for each server. Unless said otherwise, a field is `[B, R, K]`."""

    jobs: InFlight
    running: Tensor
    """The index of the oldest job, and `last` that of the newest."""
    last: Tensor
    after: Tensor
    """For each job, the next one on its server, `[B, R, T + 1, 1]`. The last entry is a spare."""
    finished: Tensor
    """The `calibration.sums` of the jobs that have finished since the last arrival, `[B, R, 7]`."""

    @classmethod
    def empty(cls, zeros: Tensor, jobs: Tensor) -> "Queues":
        index = tf.zeros_like(zeros, tf.int32)
        after = tf.tile(index[..., :1, None], [1, 1, jobs + 1, 1])
        nothing = calibration.sums(zeros, zeros, zeros > 0)
        return cls(InFlight(zeros, zeros, zeros, zeros), index, index, after, nothing)

    def with_job(self, job: Tensor, estimate: Tensor, chosen: Tensor) -> "Queues":
        """Adds a job, `[B, R]`, to the server for which `chosen` is True."""
        jobs, job, estimate = self.jobs, job[..., None], estimate[..., None]
        starts, waits = chosen & (jobs.in_flight == 0), chosen & (jobs.in_flight > 0)
        ahead = tf.reduce_min(tf.where(waits, self.last, tf.shape(self.after)[2] - 1), axis=-1)
        return self._replace(
            jobs=InFlight(
                jobs.in_flight + tf.cast(chosen, tf.float64),
                tf.where(starts, estimate, jobs.running_estimate),
                jobs.running_age,
                tf.where(waits, jobs.waiting_estimate + estimate, jobs.waiting_estimate),
            ),
            running=tf.where(starts, job, self.running),
            last=tf.where(chosen, job, self.last),
            after=loops.replace_at([self.after], ahead, [job])[0],
        )

    def later(
        self, gap: Tensor, rates: Tensor, of_job: Callable[[Tensor], tuple[Tensor, Tensor]]
    ) -> "Queues":
        """Lets `gap` pass. `of_job` gives the estimate and the duration of one job per server."""

        def finish_one_each(
            jobs: InFlight, running: Tensor, finished: Tensor
        ) -> tuple[Tensor, ...]:
            duration, ends = ending(jobs, running)
            finished += calibration.sums(jobs.running_estimate, duration * rates, ends)
            following = tf.gather(self.after[..., 0], running, batch_dims=2)
            running = tf.where(ends, following, running)
            count, estimate = jobs.in_flight - tf.cast(ends, tf.float64), of_job(running)[0]
            waiting = tf.where(ends, jobs.waiting_estimate - estimate, jobs.waiting_estimate)
            jobs = InFlight(
                count,
                estimate * tf.sign(count),
                tf.where(ends, jobs.running_age - duration, jobs.running_age) * tf.sign(count),
                tf.nn.relu(waiting) * tf.cast(count > 1, tf.float64),
            )
            return tuple(loops.shaped_as(start, (jobs, running, finished)))

        def ending(jobs: InFlight, running: Tensor) -> tuple[Tensor, Tensor]:
            duration = of_job(running)[1]
            return duration, (jobs.in_flight > 0) & (jobs.running_age >= duration)

        age = self.jobs.running_age + gap[..., None] * tf.sign(self.jobs.in_flight)
        start = self.jobs._replace(running_age=age), self.running, tf.zeros_like(self.finished)
        jobs, running, finished = tf.while_loop(
            lambda jobs, running, _: tf.reduce_any(ending(jobs, running)[1]), finish_one_each, start
        )
        return self._replace(jobs=jobs, running=running, finished=finished)
