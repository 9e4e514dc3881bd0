"""The network's decision for one job, in Numba, so that a live dispatcher needs no TensorFlow.

`learning/` defines the features and says what they mean. This is a quick copy of its `in_flight`
signature for one row, and tests/balancing/test_host.py holds the two to the same answers.
"""

import math
from typing import NamedTuple

import numpy as np

from zoo.core.kernels import allocating_kernel, inlined_kernel, vectorised_kernel
from zoo.problems.balancing.instances import (
    DOUBT_SIZE,
    EXACT_WITHIN,
    HALF_TRUST,
    MEMORY,
    OVERDUE,
    SERVER_SIZE,
    SHARED_SIZE,
    STATE_SIZE,
)

Scorer = tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray, np.ndarray]
"""The layers `server`, `shared`, `mix`, `fleet` and `head`, each with its bias as the last row."""
IN_FLIGHT, RUNNING_ESTIMATE, RUNNING_AGE, WAITING_ESTIMATE = range(4)
"""The columns of the table of jobs, which has a row for each server."""


class _Fit(NamedTuple):
    """What `calibration.Calibration` holds."""

    jobs: float
    is_exact: bool
    x: float
    bias: float
    least_estimate: float
    slope: float
    deviation: float
    size_deviation: float
    size_skew: float


@allocating_kernel
def decide(
    actor: Scorer,
    corrector: Scorer,
    rule_prior: float,
    rates: np.ndarray,
    jobs: np.ndarray,
    estimate: float,
    finished: np.ndarray,
    state: np.ndarray,
) -> int:
    """Returns the server for a job, and updates `state`.

    `finished` has a row with the estimate and the size of each job that has ended since last time.
    """
    history, fit = state[:STATE_SIZE], _calibrate(state[STATE_SIZE:], finished)
    if not fit.is_exact:
        history[0] = min(history[0], fit.jobs - 1)
    count, size = len(rates), max(_mean_size(fit, estimate), 1e-100)
    servers = np.zeros((count, SERVER_SIZE + DOUBT_SIZE), np.float32)
    shared = np.zeros(SHARED_SIZE + DOUBT_SIZE, np.float32)
    done, rest, backlog = np.zeros(count), np.zeros(count), np.zeros(count)
    for i in range(count):
        if jobs[i, IN_FLIGHT]:
            done[i], waiting = jobs[i, RUNNING_AGE] * rates[i], jobs[i, IN_FLIGHT] - 1
            work = rest[i] = _mean_rest(fit, jobs[i, RUNNING_ESTIMATE], done[i])
            if waiting:
                work += waiting * _mean_size(fit, jobs[i, WAITING_ESTIMATE] / waiting)
            backlog[i] = (work if work > 0 else OVERDUE * size) / rates[i]
    _observe(backlog, rates, size, history, servers, shared)
    typical = math.exp(history[1])
    _doubt(fit, jobs, done, rest, estimate, typical, servers[:, SERVER_SIZE:], shared[SHARED_SIZE:])

    ratio = fit.deviation / HALF_TRUST
    scores = _scores(actor, servers, shared)
    corrections = _scores(corrector, servers, shared) if ratio else scores
    best, highest = 0, -np.inf
    for i in range(count):
        score = scores[i] / (1 + ratio**2) + math.tanh(2 * ratio) * corrections[i]
        score -= rule_prior * servers[i, 0]
        if score > highest or (score == highest and rates[i] > rates[best]):
            best, highest = i, score
    return best


@allocating_kernel
def _calibrate(moments: np.ndarray, finished: np.ndarray) -> _Fit:
    sums, count = np.zeros(len(moments) - 1), 0.0
    for estimate, size in finished:
        if estimate > 0 and size > 0:
            x, y = math.log(estimate), math.log(size)
            for index, term in enumerate((x, x * x, y - x, (y - x) ** 2, x * (y - x), y**3)):
                sums[index] += term
            count += 1
    _remember(moments, sums, count)
    jobs, x, xx, e, ee, xe, cubed_log_size = moments
    is_exact = ee < EXACT_WITHIN**2
    doubted = 0.0 if is_exact else 1.0
    of_x, of_e, covariance = max(xx - x * x, 0.0), max(ee - e * e, 0.0), xe - x * e
    slope = doubted * _clip((covariance - 1e-6) / (of_x + 1e-6), -1.0, 1.0)
    unexplained = of_e - 2 * slope * covariance + slope**2 * of_x
    mean, variance = x + e, max(of_x + of_e + 2 * covariance, 0.0)
    return _Fit(
        jobs,
        is_exact,
        x,
        doubted * e,
        doubted * math.exp(x - 4 * math.sqrt(of_x)),
        slope,
        doubted * math.sqrt(_clip(unexplained, 0.0, 9.0)),
        math.sqrt(variance),
        (cubed_log_size - 3 * mean * variance - mean**3) / (variance + 0.01) ** 1.5,
    )


@vectorised_kernel
def _remember(state: np.ndarray, sums: np.ndarray, count: float) -> None:
    state[0] = min(state[0] + count, MEMORY)
    for index in range(len(sums)):
        state[1 + index] += (sums[index] - state[1 + index] * count) / max(state[0], count, 1.0)


@vectorised_kernel
def _mean_size(fit: _Fit, estimate: float) -> float:
    estimate = max(estimate, fit.least_estimate)
    error = fit.bias + fit.slope * (_log(estimate) - fit.x)
    return estimate * math.exp(_clip(error + fit.deviation**2 / 2, -150.0, 150.0))


@vectorised_kernel
def _mean_rest(fit: _Fit, estimate: float, done: float) -> float:
    whole = _mean_size(fit, estimate)
    if fit.deviation > 0:
        deviation = max(fit.deviation, 1e-9)
        z = (_log(done) - _log(whole)) / deviation + deviation / 2
        near = min(z, 5.0)
        tails = math.erfc((near - deviation) / math.sqrt(2)) / math.erfc(near / math.sqrt(2))
        whole *= math.exp(deviation * (z - near)) * tails
    return max(whole - done, 0.0)


@allocating_kernel
def _observe(
    backlog: np.ndarray,
    rates: np.ndarray,
    size: float,
    history: np.ndarray,
    servers: np.ndarray,
    shared: np.ndarray,
) -> None:
    """Does what `features.observe` does, into the first columns of `servers` and `shared`."""
    count, capacity, busy, work = len(rates), rates.sum(), 0.0, 0.0
    least_wait = least_finish = np.inf
    for wait, rate in zip(backlog, rates):  # noqa: B905 - Numba's zip has no `strict`
        busy += rate / capacity if wait > 0 else 0.0
        work += wait * rate / count
        least_wait, least_finish = min(least_wait, wait), min(least_finish, wait + size / rate)
    log_size = math.log(size)
    _remember(history, np.array((log_size, log_size**2, size, busy, work)), 1.0)
    _, mean_log, mean_squared_log, mean_size, mean_busy, mean_work = history
    typical = math.exp(mean_log)
    unit = typical * count / capacity
    for i in range(count):
        wait, run, speed = backlog[i], size / rates[i], rates[i] / capacity * count
        times = wait - least_wait, wait, run, wait + run - least_finish, wait * speed
        for index, time in enumerate(times):
            servers[i, index] = _squash(2 * time / unit)
        standing = (
            2 * _squash(speed) - 1.4,
            1.0 if wait <= 0 else 0.0,
            _place(backlog, i, rates) / capacity,
            _place(rates, i, rates) / capacity,
            _squash(8 * wait / unit) - 2,
        )
        _write(servers[i, len(times) :], standing)
    load = least_wait / unit, work / typical, mean_work / typical, size / typical
    for index, ratio in enumerate(load):
        shared[index] = _squash(2 * ratio) - 1
    spread = math.sqrt(max(mean_squared_log - mean_log**2, 0.0) + 1e-4)
    workload = (
        _clip((log_size - mean_log) / spread, -3.0, 5.0),
        2 * min(spread, 2.0) - 1.3,
        3 * _squash(mean_size / typical) - 2.4,
        4 * busy - 3,
        6 * mean_busy - 5,
        4 / count - 1,
    )
    _write(shared[len(load) :], workload)


@vectorised_kernel
def _doubt(
    fit: _Fit,
    jobs: np.ndarray,
    done: np.ndarray,
    rest: np.ndarray,
    estimate: float,
    typical: float,
    servers: np.ndarray,
    shared: np.ndarray,
) -> None:
    """Writes the `Doubt` of `in_flight.observe`."""
    scale, fewest = math.exp(fit.bias), np.inf
    for count in jobs[:, IN_FLIGHT]:
        fewest = min(fewest, count)
    for i, count in enumerate(jobs[:, IN_FLIGHT]):
        stated = max(scale * jobs[i, RUNNING_ESTIMATE] - done[i], 0.0) if count else 0.0
        stated += scale * jobs[i, WAITING_ESTIMATE] if count > 1 else 0.0
        progress = done[i] / rest[i] if rest[i] else 0.0
        in_typical_jobs = done[i] / typical, rest[i] / typical, stated / typical
        for index, ratio in enumerate((count, count - fewest, *in_typical_jobs, progress)):
            servers[i, index] = _squash(ratio)
    quality = (
        3 * min(fit.deviation, 2.0) - 1.3,
        2 * fit.slope + 1,
        2 * min(fit.size_deviation, 2.0) - 1.3,
        _clip(fit.size_skew, -2.0, 2.0),
        3 / math.sqrt(fit.jobs + 1),
        _squash(2 * scale * estimate / typical) - 1,
    )
    _write(shared, quality)


@allocating_kernel
def _scores(scorer: Scorer, servers: np.ndarray, shared: np.ndarray) -> np.ndarray:
    """Does what `ServerScorer` does. The actor reads only the first features."""
    server, of_shared, mix, fleet, head = scorer
    count, width = len(servers), mix.shape[1]
    hidden, scores = np.empty((count, width), np.float32), np.empty(count, np.float32)
    context = np.zeros(width, np.float32)
    mean, mixed = np.zeros_like(context), np.zeros_like(context)
    _dense(of_shared, shared, mean, context)
    for i in range(count):
        _dense(server, servers[i], context, hidden[i])
        for unit in range(width):
            hidden[i, unit] = max(hidden[i, unit], 0)
            mean[unit] += hidden[i, unit] / count
    _dense(fleet, mean, mixed, context)
    for i in range(count):
        _dense(mix, hidden[i], context, mixed)
        scores[i] = head[width, 0]
        for unit in range(width):
            scores[i] += max(mixed[unit], 0) * head[unit, 0]
    return scores


@inlined_kernel
def _dense(layer: np.ndarray, inputs: np.ndarray, added: np.ndarray, outputs: np.ndarray) -> None:
    bias = len(layer) - 1
    for unit in range(len(outputs)):
        outputs[unit] = layer[bias, unit] + added[unit]
    for index in range(bias):
        value = inputs[index]
        if value != 0:
            for unit in range(len(outputs)):
                outputs[unit] += value * layer[index, unit]


@vectorised_kernel
def _place(values: np.ndarray, own: int, rates: np.ndarray) -> float:
    total, value = 0.0, np.float32(values[own])
    for other in range(len(values)):
        total += np.sign(value - np.float32(values[other])) * rates[other]
    return 2 * total


@vectorised_kernel
def _write(row: np.ndarray, values: tuple[float, ...]) -> None:
    for index, value in enumerate(values):
        row[index] = value


@vectorised_kernel
def _squash(ratio: float) -> float:
    return math.log1p(_clip(ratio, 0.0, 1e9))


@vectorised_kernel
def _clip(value: float, low: float, high: float) -> float:
    return min(max(value, low), high)


@vectorised_kernel
def _log(value: float) -> float:
    return math.log(max(value, 1e-60))
