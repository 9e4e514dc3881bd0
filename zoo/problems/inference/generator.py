"""Generated traffic and fleets.

One process makes every kind of traffic. A conversation opens with a shared prefix, such as a system
prompt or a document, and a message of its own. Each further turn adds the last reply and a message.
"""

import dataclasses
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from zoo.core.splits import Streams
from zoo.problems.inference.instances import SPEEDS, Options, Trace, block_counts, positions, starts
from zoo.problems.inference.solvers import cache

STREAMS = Streams(validation=7_301, test=7_302)
Range = tuple[float, float]


class Traffic(NamedTuple):
    """Ranges from which each trace draws its own values, uniformly in their logarithms."""

    prefixes: Range
    """The number of shared prefixes."""
    prefix: Range
    """The median length of a shared prefix, in tokens like the next three."""
    opening: Range
    message: Range
    reply: Range
    turns: Range
    """The mean number of requests in a conversation."""
    pause: Range
    """How many other requests each replica gets between two turns."""


KINDS = {
    "chats": Traffic((1, 8), (50, 1500), (800, 12_000), (50, 1000), (120, 600), (1.2, 4), (8, 120)),
    "documents": Traffic(
        (20, 600), (3000, 40_000), (30, 600), (30, 300), (30, 400), (1, 2), (4, 60)
    ),
    "agents": Traffic(
        (1, 30), (2000, 16_000), (3000, 60_000), (300, 2500), (100, 500), (6, 40), (1, 16)
    ),
    "no_reuse": Traffic((1, 1), (1, 1), (300, 16_000), (1, 1), (40, 800), (1, 1), (1, 1)),
}
_LONGEST_PROMPT, _LONGEST_REPLY = 200_000, 8_000
_MIXED_SHARE, _USUAL_SHARE = 0.3, 0.4


def log_uniform(rng: np.random.Generator, limits: Sequence[float]) -> float:
    return float(np.exp(rng.uniform(*np.log(limits))))


def draw_fleet(rng: np.random.Generator, replicas: int) -> np.ndarray:
    """Returns the default engines, or a variation of them. Some fleets mix two kinds of engine."""
    engines, chance = Options().engines(replicas), rng.random()
    if chance > _USUAL_SHARE:
        for name in (*SPEEDS, "memory", "max_running"):
            engines[name] = engines[name] * log_uniform(rng, (0.5, 2))
    if chance > 1 - _MIXED_SHARE:
        older, slowdown = rng.random(replicas) < rng.uniform(0.2, 0.8), rng.uniform(1.3, 3)
        for name in SPEEDS:
            engines[name][older] *= slowdown * log_uniform(rng, (0.8, 1.25))
        engines["memory"][older] //= rng.integers(1, 3)
    return engines


def draw_trace(
    rng: np.random.Generator,
    kind: str,
    engines: np.ndarray,
    requests: int,
    load: float,
    options: Options,
) -> Trace:
    """Returns traffic of one of `KINDS`, at `load` times the fleet's `Trace.capacity`."""
    traffic = KINDS[kind]
    prefixes, prefix, opening, message, reply, turns, pause = (log_uniform(rng, x) for x in traffic)
    pause *= len(engines)

    # Time is counted in requests here. Many conversations are under way when the trace begins.
    lead = min(2 * (turns - 1) * pause, 3 * requests)
    conversations = round(1.3 * (requests + lead) / turns) + 1
    counts = rng.geometric(1 / turns, conversations)
    conversation, total = np.repeat(np.arange(conversations), counts), counts.sum()
    began = rng.uniform(-lead, 1.3 * requests, conversations)
    time = began[conversation] + _sums_before(_lognormal(rng, pause / 1.6, 1, total), counts)

    spread, kinship = rng.uniform(0.5, 1.1), rng.uniform(0, 0.7)
    style = _lognormal(rng, reply, spread * kinship**0.5, conversations)[conversation]
    replies = _lognormal(rng, style, spread * (1 - kinship) ** 0.5, total)
    replies = np.ceil(np.minimum(replies, _LONGEST_REPLY)).astype(np.int64)
    popularity = np.arange(1, round(prefixes) + 1) ** -rng.uniform(0, 1.2)
    topic = rng.choice(len(popularity), conversations, p=popularity / popularity.sum())[
        conversation
    ]
    shared = _lognormal(rng, prefix, 0.6, len(popularity))[topic]
    opened = _lognormal(rng, opening, rng.uniform(0.5, 1.4), conversations)[conversation]
    prompts = shared + opened + _sums_before(replies + _lognormal(rng, message, 1, total), counts)
    longest = min(_LONGEST_PROMPT, engines["memory"].max())
    prompts = np.ceil(np.minimum(prompts, longest)).astype(np.int64)

    order = np.argsort(time)
    first = min(np.count_nonzero(time < 0), max(total - requests, 0))
    kept = order[first : first + requests]
    sizes = block_counts(prompts[kept], options.block_size)
    blocks = _block_ids(
        sizes, options.block_size, prompts[kept], shared[kept], topic[kept], conversation[kept]
    )
    cache.chain(blocks, sizes)
    trace = Trace(
        _arrivals(rng, len(kept)),
        prompts[kept],
        replies[kept],
        starts(sizes),
        blocks,
        engines,
        options.block_size,
        conversation=conversation[kept] if options.closed_loop else None,
    )
    return trace.at_load(load)


def misjudged(rng: np.random.Generator, trace: Trace, error: float) -> Trace:
    """Tells the router speeds that are each off by a factor of up to 1 + `error`."""
    stated = trace.engines.copy()
    for name in SPEEDS:
        stated[name] *= (1 + error) ** rng.uniform(-1, 1)
    return dataclasses.replace(trace, stated_engines=stated)


def _lognormal(
    rng: np.random.Generator, median: float | np.ndarray, spread: float, size: int
) -> np.ndarray:
    return median * rng.lognormal(0, spread, size)


def _sums_before(values: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """Returns for each turn the sum over the earlier turns of its conversation."""
    before = np.cumsum(values) - values
    return before - np.repeat(before[starts(counts)], counts)


def _block_ids(
    sizes: np.ndarray,
    block_size: int,
    prompt: np.ndarray,
    shared: np.ndarray,
    topic: np.ndarray,
    conversation: np.ndarray,
) -> np.ndarray:
    """A block belongs to the topic, else to the conversation, or if part full, to the request."""
    request, end = np.repeat(np.arange(len(sizes)), sizes), (positions(sizes) + 1) * block_size
    owner = np.where(end <= shared[request], 3 * topic[request], 3 * conversation[request] + 1)
    return np.where(end <= prompt[request], owner, 3 * request + 2)


def _arrivals(rng: np.random.Generator, count: int) -> np.ndarray:
    """Returns times that are at least as bursty as a Poisson process, at a rate that drifts."""
    wave = np.sin(np.linspace(0, rng.uniform(2, 20), count) + rng.uniform(0, 2 * np.pi))
    gaps = rng.gamma(rng.uniform(0.5, 1.5), size=count) * np.exp(rng.uniform(0, 0.4) * wave)
    return np.cumsum(gaps) - gaps[0]
