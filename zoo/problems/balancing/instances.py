"""A trace of jobs with the servers that take them, and the published settings."""

import dataclasses
from collections.abc import Sequence
from typing import Any

import numpy as np

from zoo.core.file_options import DatedTableOptions
from zoo.core.options import ignore_option, option, split_numbers
from zoo.errors import require, require_choice, require_number

MAX_SERVERS, MAX_JOBS = 256, 5_000_000
MAX_FINISHED = 1_000
"""The most completions that one request may report."""
MAX_VALUE = 1e30
"""The upper limit on a size, a time or a rate. A rate must also be at least 1 / MAX_VALUE."""
STATE_SIZE = 6
"""The number of running statistics that the policy keeps about earlier jobs."""
IN_FLIGHT_STATE_SIZE = STATE_SIZE + 7
"""Those, and the statistics about how far the estimates of finished jobs were off."""
SERVER_SIZE, SHARED_SIZE, DOUBT_SIZE = 10, 10, 6
"""The numbers of features: of each server, of the fleet, and more of both if estimates are off."""
MEMORY = 500.0
"""The running means span about this many jobs, so that they follow a workload that drifts."""
EXACT_WITHIN = 0.03
"""Estimates that are off by less than this share count as exact, since clocks are not."""
HALF_TRUST = 0.4
"""The actor's score counts half when the log of a size is uncertain by this much."""
NO_ESTIMATES, MAX_NOISE = "none", 5
OVERDUE = 1e-3
"""The backlog shown for a server that is busy beyond its estimates, as a share of the new job."""
ALL_RULES = ("strict", "published")


@dataclasses.dataclass(frozen=True)
class Setting:
    """A published workload. Sizes are uniform from 100 to 1000, or Pareto(1.5) from 100."""

    rates: Sequence[float]
    is_pareto: bool
    mean_gap: float


_TEN = (0.15, 0.25, 0.35, 0.45, 0.55, 0.65, 0.75, 0.85, 0.95, 1.05)
SETTINGS = {
    "ten_uniform": Setting(_TEN, False, 100),
    "ten_pareto": Setting(_TEN, True, 55),
    "two_uniform": Setting((2, 4), False, 100),
    "two_pareto": Setting((3, 3), True, 55),
}


@dataclasses.dataclass(frozen=True)
class Options(DatedTableOptions):
    rates: Any = option(
        None,
        "The servers' speeds, such as 2,2,4.5, in units of job size per unit of time. If "
        "arrivals are timestamps, that unit is a second.",
        str,
    )
    rules: str = option(
        "strict",
        "With strict, durations are exact. With published, they are rounded down, as in the "
        "paper's simulator.",
    )
    setting: str | None = option(
        None, f"Use the servers and jobs of a published setting: {', '.join(SETTINGS)}.", str
    )
    arrival: str = option("arrival", "The column of arrival times: numbers or timestamps.")
    size: str = option("size", "The column of true sizes.")
    estimate: str | None = option(
        None,
        "The column of estimated sizes, by default one named like 'estimate'. Without one, sizes "
        "are known exactly. With 'none', the dispatcher knows nothing about a job's size.",
        str,
    )
    noise: float = option(
        0.0,
        "Adds random errors to the estimates. It is the standard deviation of their logarithm.",
        stored=False,
    )
    ignore: Any = ignore_option()

    def __post_init__(self) -> None:
        super().__post_init__()
        require_choice("rules", self.rules, ALL_RULES)
        if self.setting is not None:
            require_choice("setting", self.setting, list(SETTINGS))
        require_number("noise", self.noise, high=MAX_NOISE)
        require(
            not (self.noise and self.has_no_estimates),
            "--noise adds errors to the estimates, so it does not go with --estimate=none.",
        )
        self.server_rates()

    @property
    def has_no_estimates(self) -> bool:
        return (self.estimate or "").lower() == NO_ESTIMATES

    @property
    def sets_estimates(self) -> bool:
        """Whether the flags say how good the estimates of generated jobs are."""
        return self.has_no_estimates or self.noise > 0

    def server_rates(self) -> np.ndarray | None:
        if self.rates is None:
            return np.array(SETTINGS[self.setting].rates, float) if self.setting else None
        rates = split_numbers("rates", self.rates)
        require(1 <= len(rates) <= MAX_SERVERS, f"rates must list 1 to {MAX_SERVERS} servers.")
        for server, rate in enumerate(rates):
            require(
                1 / MAX_VALUE <= rate <= MAX_VALUE,
                f"server {server} has the rate {rate:g}, and a rate must be above 0. Leave out a "
                "server that is off, and write decimals with a point.",
            )
        return rates


@dataclasses.dataclass(frozen=True, eq=False)
class Trace:
    """Jobs in order of arrival, and the servers. Every array but `rates` has one entry per job."""

    arrival: np.ndarray
    size: np.ndarray
    estimate: np.ndarray
    """The size as policies and rules see it. If they see none, it is 1 for every job."""
    rates: np.ndarray
    floors: bool = False
    """Whether durations are rounded down."""
    rows: np.ndarray | None = None
    """Each job's position in the user's table."""
    setting: Setting | None = None
    has_estimates: bool = True
    left_out: int = 0
    """The number of the table's rows that are not jobs, for lack of a size."""
    noise: float = 0.0
    """The `--noise` that a file's estimates still lack, since drawing it needs the seed."""
    ignored: Sequence[str] = ()
    """The doubts about the table that `--ignore` waived."""

    def __len__(self) -> int:
        return len(self.arrival)

    @property
    def gaps(self) -> np.ndarray:
        return np.diff(self.arrival, prepend=self.arrival[0])

    @property
    def load(self) -> float:
        """The offered load: total work over the servers' capacity, from first to last arrival."""
        capacity = self.rates.sum() * (self.arrival[-1] - self.arrival[0])
        return float(self.size[:-1].sum() / capacity) if capacity else np.inf

    @property
    def typical_duration(self) -> float:
        """The duration of a job of the geometric mean size on a server of the mean rate."""
        logs = np.log(self.size[self.size > 0])
        return float(np.exp(logs.mean()) / self.rates.mean()) if logs.size else 1.0

    def durations(self, sizes: np.ndarray, servers: np.ndarray | int) -> np.ndarray:
        durations: np.ndarray = sizes / self.rates[servers]
        return np.floor(durations) if self.floors else durations

    def part(self, start: int, stop: int) -> "Trace":
        """Returns the jobs from `start` to `stop` as a trace that begins with empty servers."""
        cut = {name: getattr(self, name)[start:stop] for name in ("arrival", "size", "estimate")}
        return dataclasses.replace(self, rows=None, left_out=0, **cut)
