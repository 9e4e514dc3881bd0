"""Synthetic traces: the published settings, and a wide mix of fleets and workloads."""

import dataclasses
from collections.abc import Sequence

import gin
import numpy as np

from zoo.errors import require
from zoo.problems.balancing.instances import MAX_SERVERS, SETTINGS, Options, Setting, Trace

PUBLISHED_JOBS = 1_000


def draw_setting(setting: Setting, jobs: int, rng: np.random.Generator) -> Trace:
    size = 100 * (1 + rng.pareto(1.5, jobs)) if setting.is_pareto else rng.uniform(100, 1000, jobs)
    size, gaps = np.floor([size, rng.exponential(setting.mean_gap, jobs)])
    return Trace(gaps.cumsum(), size, size, np.array(setting.rates, float), setting=setting)


def with_noise(trace: Trace, noise: float, rng: np.random.Generator) -> Trace:
    """Multiplies size estimates by log-normal noise of mean 1, whose log has deviation `noise`."""
    factors = rng.lognormal(-(noise**2) / 2, noise, len(trace))
    return dataclasses.replace(trace, estimate=trace.size * factors)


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
        trace = Trace(gaps.cumsum(), size, size, rates)
        is_noisy = rng.random() < self.noisy_share
        return with_noise(trace, rng.uniform(0.1, 0.7), rng) if is_noisy else trace


def flagged_trace(
    mix: TraceMix, fleet: tuple[int, int], jobs: int, options: Options, rng: np.random.Generator
) -> Trace:
    """Generates a trace from `--setting` or else from the mix, using `--rates` if given."""
    rates = options.server_rates()
    if options.setting and rates is not None:
        trace = draw_setting(SETTINGS[options.setting], jobs, rng)
        return dataclasses.replace(trace, rates=rates, floors=options.rules == "published")
    # The mix's sizes are near 1, so durations are never rounded down: many would become 0.
    return mix.trace(fleet, rates, jobs, rng)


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
