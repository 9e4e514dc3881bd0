"""A compiled job-by-job queue simulation. It shares no code with the TensorFlow simulator."""

import numpy as np

from zoo.core.kernels import allocating_kernel
from zoo.problems.balancing.instances import OVERDUE

GIVEN, QUEUED_WORK, QUEUED_TIME, JSQ, SED, ECT, LWL, LOR, BLEND = range(9)


@allocating_kernel
def dispatch(
    rule: int,
    arrival: np.ndarray,
    size: np.ndarray,
    estimate: np.ndarray,
    rates: np.ndarray,
    floors: bool,
    servers: np.ndarray,
    seen_work: np.ndarray,
    weight: float = 0.0,
    pairs: np.ndarray | None = None,
) -> np.ndarray:
    """Returns each job's finish time. A job goes to the first server with the rule's least score.

    `servers` is an input if `rule` is `GIVEN`, and an output otherwise. `seen_work` is filled with
    each server's queued work before each job, for as many jobs as it has rows. `weight` is the c
    of `BLEND`. If there are `pairs`, `[jobs, 2]`, each job may go only to one of its two servers.
    """
    jobs, count = len(arrival), len(rates)
    start, finish = np.zeros(jobs), np.zeros(jobs)
    free_at, believed_free_at, last_sent = np.zeros(count), np.zeros(count), np.full(count, -1.0)
    work, unfinished, behind = np.zeros(count), np.zeros(count), np.zeros(count)
    # Each server's jobs form a linked list, with pointers to the first unstarted and unfinished
    # job.
    after, last = np.full(jobs, -1), np.full(count, -1)
    waiting, running = np.full(count, -1), np.full(count, -1)
    for job in range(jobs):
        now, least = arrival[job], np.inf
        for i in range(count):
            # As published, an arrival comes before a completion at the same instant.
            while waiting[i] >= 0 and (
                start[waiting[i]] < now or start[waiting[i]] == now == last_sent[i]
            ):
                work[i] = work[i] - estimate[waiting[i]] if after[waiting[i]] >= 0 else 0.0
                waiting[i] = after[waiting[i]]
            while running[i] >= 0 and finish[running[i]] <= now:
                unfinished[i] -= 1
                running[i] = after[running[i]]
                behind[i] = behind[i] - estimate[running[i]] if unfinished[i] > 1 else 0.0
            if free_at[i] <= now or believed_free_at[i] < now:
                believed_free_at[i] = now
            backlog = believed_free_at[i] - now
            if backlog == 0 and free_at[i] > now:
                backlog = OVERDUE * estimate[job] / rates[i]
            duration, left = _duration(estimate[job], rates[i], floors), behind[i] / rates[i]
            if running[i] >= 0:
                due = start[running[i]] + estimate[running[i]] / rates[i]
                left += max(due - now, OVERDUE * estimate[job] / rates[i])
            scores = (
                0.0,
                work[i],
                work[i] / rates[i],
                unfinished[i],
                (unfinished[i] + 1) / rates[i],
                backlog + duration,
                backlog,
                unfinished[i] / rates[i],
                left + weight * duration,
            )
            if pairs is not None and pairs[job, 0] != i and pairs[job, 1] != i:
                continue
            if rule != GIVEN and scores[rule] < least:
                least, servers[job] = scores[rule], i
        if job < len(seen_work):
            seen_work[job] = work

        i = servers[job]
        start[job] = max(now, free_at[i])
        finish[job] = free_at[i] = start[job] + _duration(size[job], rates[i], floors)
        believed_free_at[i] += _duration(estimate[job], rates[i], floors)
        work[i] += estimate[job]
        behind[i] += estimate[job] if unfinished[i] else 0.0
        unfinished[i] += 1
        if last[i] >= 0:
            after[last[i]] = job
        last[i], last_sent[i] = job, now
        waiting[i] = job if waiting[i] < 0 else waiting[i]
        running[i] = job if running[i] < 0 else running[i]
    return finish


@allocating_kernel
def _duration(size: float, rate: float, floors: bool) -> float:
    return float(np.floor(size / rate)) if floors else size / rate
