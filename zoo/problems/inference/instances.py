"""A trace of requests with the replicas that serve them, and the flags that describe both."""

import dataclasses
from collections.abc import Sequence
from typing import Any

import numpy as np

from zoo.core.file_options import DatedTableOptions
from zoo.core.options import ignore_option, option, split_numbers
from zoo.errors import require, require_choice, require_number, require_whole

MAX_REPLICAS, MAX_REQUESTS, MAX_BLOCKS = 256, 5_000_000, 500_000_000
MAX_TOKENS = 100_000_000
"""The upper limit on a prompt, a reply and a replica's memory."""
TIME_UNITS = {"s": 1.0, "ms": 1e-3, "us": 1e-6, "ns": 1e-9}

_MOST_CACHE_BLOCKS = 1 << 18
ENGINE_LIMITS = {
    "iteration_ms": (1e-3, 1e6),
    "prefill_ms": (1e-6, 1e6),
    "context_ms": (0, 1e6),
    "batch_tokens": (1, MAX_TOKENS),
    "max_running": (1, 16_384),
    "memory": (1, MAX_TOKENS),
}
ENGINE = np.dtype([(x, float if x.endswith("_ms") else np.int64) for x in ENGINE_LIMITS])
"""The settings of one replica. They are named after their flags."""
SPEEDS = "iteration_ms", "prefill_ms", "context_ms"


@dataclasses.dataclass(frozen=True, kw_only=True)
class FleetOptions:
    """The flags that both a simulation and the proxy take. Those of `ENGINE` may be lists."""

    iteration_ms: Any = option(
        "5.7",
        "The fixed time of an engine's iteration. This flag and the next five take one value, or "
        "one for each replica.",
    )
    prefill_ms: Any = option("0.019", "The time that each prompt token adds to an iteration.")
    context_ms: Any = option("0.045", "The time that 1,000 tokens of context add to an iteration.")
    batch_tokens: Any = option("8192", "The most prompt tokens in an iteration.")
    max_running: Any = option("256", "The most requests that an engine runs at once.")
    memory: Any = option("1048576", "The size of an engine's KV cache, in tokens.")
    block_size: int = option(512, "The prompt tokens in a block of the cache, or in one hash_id.")

    def __post_init__(self) -> None:
        require_whole("block_size", self.block_size, 1, 65_536)

    def engines(self, replicas: int) -> np.ndarray:
        """Returns an `ENGINE` for each replica."""
        engines = np.zeros(replicas, ENGINE)
        for name, (low, high) in ENGINE_LIMITS.items():
            values = split_numbers(name, getattr(self, name))
            require(
                len(values) in (1, replicas),
                f"--{name} has {len(values)} values. Give one, or one for each of the {replicas} "
                "replicas, and write decimals with a point.",
            )
            for value in values.tolist():
                require_number(name, value, low, high)
                require(name.endswith("_ms") or value % 1 == 0, f"{name} must be whole: {value}.")
            engines[name] = values
        require(
            engines["memory"].max() <= _MOST_CACHE_BLOCKS * self.block_size,
            f"--memory is over the limit of {_MOST_CACHE_BLOCKS:,} blocks of --block_size tokens.",
        )
        return engines


@dataclasses.dataclass(frozen=True)
class Options(FleetOptions, DatedTableOptions):
    replicas: int | None = option(None, "The number of replicas.", int)
    speedup: float = option(1.0, "Replays the arrivals this many times as fast.", stored=False)
    closed_loop: bool = option(
        False, "A request waits for the previous reply of its conversation.", stored=False
    )
    time_unit: str | None = option(
        None, "The unit of the arrival times: s, ms, us or ns.", str, stored=False
    )
    spread: bool = option(
        True,
        "Spreads the requests of each tick over that tick, if the trace's clock was coarse.",
        stored=False,
    )
    target_latency: float | None = option(
        None,
        "For evaluate's highest load: the most seconds of mean latency. The default is three "
        "times that of requests that run alone.",
        float,
        adjustable=True,
    )
    target_ttft: float | None = option(
        None,
        "For evaluate's highest load: the most seconds at the 99th percentile of TTFT.",
        float,
        adjustable=True,
    )
    ignore: Any = ignore_option()

    def __post_init__(self) -> None:
        FleetOptions.__post_init__(self)
        DatedTableOptions.__post_init__(self)
        require_number("speedup", self.speedup, 1e-6, 1e6)
        if self.replicas is not None:
            require_whole("replicas", self.replicas, 1, MAX_REPLICAS)
            self.engines(self.replicas)
        if self.time_unit is not None:
            require_choice("time_unit", self.time_unit, list(TIME_UNITS))
        for name in ("target_latency", "target_ttft"):
            if getattr(self, name) is not None:
                require_number(name, getattr(self, name), 1e-3)


@dataclasses.dataclass(frozen=True, eq=False)
class Trace:
    """Requests in their order of arrival, and a fleet. Times are seconds, and lengths tokens."""

    arrival: np.ndarray
    prompt: np.ndarray
    reply: np.ndarray
    first_block: np.ndarray
    """Where each request's blocks begin in `blocks`."""
    blocks: np.ndarray
    """Keys from `cache.chain`. Two are equal if the prompts agree up to and including them."""
    engines: np.ndarray
    block_size: int = 512
    stated_engines: np.ndarray | None = None
    """What the router is told of the engines, if that is not the truth."""
    conversation: np.ndarray | None = None
    """Each request's conversation, or -1 for none. It is given only for a closed loop."""
    rows: np.ndarray | None = None
    """Each request's position in the user's file."""
    tick: float = 0.0
    """The tick of the file's clock, if requests were spread over it."""
    ignored: Sequence[str] = ()
    """The doubts about the file that `--ignore` waived."""

    def __len__(self) -> int:
        return len(self.arrival)

    @property
    def rate(self) -> float:
        return rate_of(self.arrival)

    @property
    def capacity(self) -> float:
        """Estimates the requests a second that the fleet could serve if it never missed a cache."""
        counts, engines = block_counts(self.prompt, self.block_size), self.engines
        own_blocks = self.blocks[np.repeat(self.first_block, counts) + positions(counts)]
        uncached = self.prompt.mean() * len(np.unique(own_blocks)) / len(own_blocks)
        context = np.average(self.prompt + self.reply / 2, weights=self.reply)
        running = np.clip(engines["memory"] / context, 1, engines["max_running"])
        per_token = engines["iteration_ms"] / running + engines["context_ms"] * context / 1000
        milliseconds = engines["prefill_ms"] * uncached + per_token * self.reply.mean()
        return float((1000 / milliseconds).sum())

    @property
    def latency_alone(self) -> float:
        """The mean latency on an idle replica with an empty cache, averaged over the replicas."""
        iteration, prefill, context = (self.engines[name].mean() for name in SPEEDS)
        decoding = self.reply * (iteration + context * self.prompt / 1000)
        return float((prefill * self.prompt + decoding).mean() / 1000)

    def at_rate(self, rate: float) -> "Trace":
        """Returns the trace sped up or slowed down to so many requests a second."""
        return dataclasses.replace(self, arrival=self.arrival * self.rate / rate)

    def at_load(self, load: float) -> "Trace":
        return self.at_rate(load * self.capacity)

    def part(self, start: int, stop: int) -> "Trace":
        """Returns the requests from `start` to `stop`, which find the replicas empty."""
        names = "arrival", "prompt", "reply", "first_block", "conversation"
        cut = {x: getattr(self, x)[start:stop] for x in names if getattr(self, x) is not None}
        return dataclasses.replace(self, rows=None, **cut)


def rate_of(arrival: np.ndarray) -> float:
    """Returns the mean number of requests a second, which is infinite if all come at once."""
    span = np.ptp(arrival)
    return float((len(arrival) - 1) / span) if span else np.inf


def block_counts(prompt: Any, block_size: int) -> Any:
    """Returns how many blocks each prompt has. The last one may be part full."""
    return -(-prompt // block_size)


def starts(counts: np.ndarray) -> np.ndarray:
    """Returns where each of several lists begins, when they are laid end to end."""
    return np.cumsum(counts) - counts


def positions(counts: np.ndarray) -> np.ndarray:
    """Returns each item's position in its own list: 0, 1, 0, 1, 2 for the counts 2 and 3."""
    return np.arange(counts.sum()) - np.repeat(starts(counts), counts)
