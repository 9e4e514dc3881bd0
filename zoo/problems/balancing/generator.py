"""Synthetic traces: the published settings, and a wide mix of fleets and workloads."""

import dataclasses
from collections.abc import Sequence

import gin
import numpy as np

from zoo.core.splits import Streams
from zoo.errors import require
from zoo.problems.balancing.instances import MAX_SERVERS, SETTINGS, Options, Setting, Trace

PUBLISHED_JOBS = 1_000
STREAMS = Streams(validation=7_020, test=7_021)
_NOISE_STREAM = 7_022


def draw_setting(setting: Setting, jobs: int, rng: np.random.Generator) -> Trace:
    size = 100 * (1 + rng.pareto(1.5, jobs)) if setting.is_pareto else rng.uniform(100, 1000, jobs)
    size, gaps = np.floor([size, rng.exponential(setting.mean_gap, jobs)])
    return Trace(gaps.cumsum(), size, size, np.array(setting.rates, float), setting=setting)


def with_noise(trace: Trace, noise: float, rng: np.random.Generator) -> Trace:
    """Multiplies size estimates by log-normal noise of mean 1, whose log has deviation `noise`."""
    factors = rng.lognormal(-(noise**2) / 2, noise, len(trace))
    return dataclasses.replace(trace, estimate=trace.estimate * factors)


def with_seeded_noise(trace: Trace, seed: int) -> Trace:
    """Applies the `--noise` of a trace that was read from a table."""
    if not (trace.noise and trace.has_estimates):
        return trace
    noisy = with_noise(trace, trace.noise, np.random.default_rng([_NOISE_STREAM, seed]))
    return dataclasses.replace(noisy, noise=0.0)


def without_estimates(trace: Trace) -> Trace:
    return dataclasses.replace(trace, estimate=np.ones(len(trace)), has_estimates=False)


@gin.register(module="zoo.balancing")
@dataclasses.dataclass(frozen=True)
class EstimateMix:
    """The distribution of size estimates. Traces outside the three shares get log-normal noise."""

    exact_share: float = 0.0
    none_share: float = 0.15
    partial_share: float = 0.2
    """The fraction in which only one part of a job is known, as the prompt of an LLM request is."""
    noise: tuple[float, float] = (0.1, 2.2)
    """The range of the standard deviation of the noise's logarithm."""

    def __post_init__(self) -> None:
        shares = self.exact_share, self.none_share, self.partial_share
        require(
            min(shares) >= 0 and sum(shares) <= 1,
            "The shares of EstimateMix must be 0 or more, and add up to at most 1.",
        )
        require(0 < self.noise[0] <= self.noise[1], "EstimateMix.noise must rise from above 0.")

    def applied(self, trace: Trace, rng: np.random.Generator) -> Trace:
        draw = rng.random()
        if draw < self.exact_share:
            return trace
        if draw < self.exact_share + self.none_share:
            return without_estimates(trace)
        if draw < self.exact_share + self.none_share + self.partial_share:
            hidden = rng.uniform(0.1, 0.8)
            size = (1 - hidden) * trace.size + hidden * rng.permutation(trace.size)
            return dataclasses.replace(trace, size=size, estimate=(1 - hidden) * trace.size)
        return with_noise(trace, float(np.exp(rng.uniform(*np.log(self.noise)))), rng)


@gin.register(module="zoo.balancing")
@dataclasses.dataclass(frozen=True)
class TraceMix:
    """The distribution of generated traces."""

    fleets: Sequence[tuple[int, int]] = ((2, 2), (3, 10), (3, 10), (3, 10), (11, 24))
    """Ranges of server counts. Each batch uses one, and is padded to its upper bound."""
    load: tuple[float, float] = (0.55, 0.97)
    published_share: float = 0.5
    """The fraction of traces from a published setting, if one fits the range of server counts."""
    bursty_share: float = 0.3
    """The fraction of the other traces with bursty arrivals. `noisy_share` is also of those."""
    noisy_share: float = 0.15
    surge_share: float = 0.0
    """The fraction of the other traces with spells in which work arrives faster than it is done."""
    overload_share: float = 0.0
    """The fraction of the other traces that come in bursts, which queue hundreds of jobs."""

    def __post_init__(self) -> None:
        require(
            len(self.fleets) > 0 and all(1 <= a <= b <= MAX_SERVERS for a, b in self.fleets),
            f"TraceMix.fleets must list ranges such as (3, 10), within 1 to {MAX_SERVERS}.",
        )
        require(0 < self.load[0] <= self.load[1], "TraceMix.load must rise from above 0.")

    def trace(
        self, fleet: tuple[int, int], rates: np.ndarray | None, jobs: int, rng: np.random.Generator
    ) -> Trace:
        """Generates a trace with the given rates, or else for a random fleet in that size range."""
        if rates is None:
            fitting = [s for s in SETTINGS.values() if fleet[0] <= len(s.rates) <= fleet[1]]
            if fitting and rng.random() < self.published_share:
                return draw_setting(fitting[rng.integers(len(fitting))], jobs, rng)
            rates = _rates(int(rng.integers(*fleet, endpoint=True)), rng)
        size, mean_size = _sizes(jobs, rng)
        gaps = rng.exponential(mean_size / (rates.sum() * rng.uniform(*self.load)), jobs)
        if rng.random() < self.bursty_share:
            gaps *= np.repeat(rng.uniform(0.65, 1.45, jobs), rng.integers(10, 150))[:jobs]
        if self.surge_share and rng.random() < self.surge_share:
            spells = rng.lognormal(0, rng.uniform(0.3, 0.9), jobs)
            gaps *= np.repeat(spells, rng.integers(10, 150))[:jobs]
        if self.overload_share and rng.random() < self.overload_share:
            gaps = _in_bursts(gaps, rng)
        trace = Trace(gaps.cumsum(), size, size, rates)
        is_noisy = rng.random() < self.noisy_share
        return with_noise(trace, rng.uniform(0.1, 0.7), rng) if is_noisy else trace


def flagged_trace(
    mix: TraceMix, fleet: tuple[int, int], jobs: int, options: Options, rng: np.random.Generator
) -> Trace:
    """Generates a trace from `--setting` or else from the mix, using `--rates` if given."""
    if options.sets_estimates:
        mix = dataclasses.replace(mix, noisy_share=0.0)
    rates = options.server_rates()
    if options.setting and rates is not None:
        trace = draw_setting(SETTINGS[options.setting], jobs, rng)
        trace = dataclasses.replace(trace, rates=rates, floors=options.rules == "published")
    else:
        # The mix's sizes are near 1, so durations are never rounded down: many would become 0.
        trace = mix.trace(fleet, rates, jobs, rng)
    if options.has_no_estimates:
        return without_estimates(trace)
    # A separate stream keeps the jobs the same at every level of noise.
    return with_noise(trace, options.noise, rng.spawn(1)[0]) if options.noise else trace


def _in_bursts(gaps: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Makes jobs arrive 1.5 to 50 times as fast, with a pause after every 50 to 1,500 jobs."""
    speedup, burst = np.exp(rng.uniform(np.log([1.5, 50]), np.log([50, 1_500])))
    pauses = (rng.random(len(gaps)) < 1 / burst) * rng.uniform(0.2, 1.2, len(gaps))
    bursty: np.ndarray = gaps / speedup + pauses * burst * gaps.mean()
    return bursty


def _rates(servers: int, rng: np.random.Generator) -> np.ndarray:
    kinds = (
        np.ones(servers),
        rng.choice([1, rng.uniform(1.5, 5)], servers),
        rng.uniform(0.1, 1.1, servers),
        rng.lognormal(0, 0.6, servers),
    )
    return kinds[rng.integers(len(kinds))]


def _sizes(jobs: int, rng: np.random.Generator) -> tuple[np.ndarray, float]:
    """Draws job sizes from a random distribution, and returns them with its mean."""
    least, shape, spread = rng.uniform(0.02, 0.6), rng.uniform(1.4, 3), rng.uniform(0.3, 1.4)
    kinds = (
        (rng.uniform(least, 1, jobs), (least + 1) / 2),
        (1 + rng.pareto(shape, jobs), shape / (shape - 1)),
        (rng.lognormal(0, spread, jobs), float(np.exp(spread**2 / 2))),
        (rng.gamma(1 / spread**2, 1, jobs), 1 / spread**2),
    )
    return kinds[rng.integers(len(kinds))]
