"""Random task graphs, and the mix of graphs and platforms that training draws from."""

import dataclasses
import functools
import itertools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import gin
import numpy as np

from zoo.core.splits import Streams
from zoo.errors import require, require_choice
from zoo.problems.offloading.graphs import FREE, MAX_TASKS, MIB, SHARED, TaskGraph
from zoo.problems.offloading.options import ALL_RULES, DATAFLOW, RULE_SETS, Platform

STREAMS = Streams(validation=7_001, test=7_002)


def generate_graph(
    tasks: int = 20,
    *,
    fat: float = 0.6,
    density: float = 0.6,
    regular: float = 0.5,
    jump: int = 1,
    ccr: float = 0.4,
    seed: int | np.random.Generator = 0,
) -> TaskGraph:
    """Generates a layered random task graph like daggen's, with results of 5 to 50 MiB.

    Args:
        tasks: The number of tasks. Their ids are 1 to `tasks`.
        fat: From 0 (a chain) to 1 (one level): a level holds about `tasks ** fat` tasks.
        density: From 0 to 1: the largest share of the level above that a task depends on.
        regular: From 0 to 1: how similar the levels are in width.
        jump: The largest number of levels that an edge may span.
        ccr: The communication-to-computation ratio: a task's result size divided by its own size.
        seed: A seed or a NumPy generator. The same arguments and seed give the same graph.

    Returns:
        A `TaskGraph`, which `write_graph` can save to a file.
    """
    require(1 <= tasks <= MAX_TASKS, f"tasks must be from 1 to {MAX_TASKS}, not {tasks}.")
    for name, share in {"fat": fat, "density": density, "regular": regular}.items():
        require(0 <= share <= 1, f"{name} must be from 0 to 1, not {share}.")
    require(jump >= 1 and ccr > 0, "jump must be at least 1, and ccr above 0.")
    rng = np.random.default_rng(seed)

    spread = rng.uniform(regular - 1, 1 - regular, tasks)
    widths = np.maximum(1, int(tasks**fat) * (1 + spread)).astype(int)
    starts = np.cumsum(widths) - widths
    level = np.searchsorted(starts, np.arange(tasks), side="right") - 1

    below_top = np.flatnonzero(level)
    above = widths[level[below_top] - 1]
    counts = np.minimum(above, 1 + (rng.random(len(above)) * density * above).astype(int))
    children = np.repeat(below_top, counts)
    parent_level = np.maximum(0, level[children] - rng.integers(1, jump + 1, len(children)))
    parents = starts[parent_level] + rng.integers(widths[parent_level])
    edges = np.stack(np.divmod(np.unique(parents * tasks + children), tasks), axis=1)

    result_size = 1024 * np.floor(rng.uniform(5 * MIB, 50 * MIB, tasks) / 1024)
    ids = tuple(range(1, tasks + 1))
    return TaskGraph.of_sizes(ids, np.round(result_size / ccr), result_size, edges)


class _Outline(NamedTuple):
    """An app's structure, with its work and data on no particular scale."""

    edges: np.ndarray
    work: np.ndarray
    output: np.ndarray


def _layers(tasks: int, rng: np.random.Generator) -> _Outline:
    """Outlines a neural network: a chain with residual blocks and parallel branches."""
    edges: list[tuple[int, int]] = []
    last, block_share = 0, rng.choice([0, 0.3, 0.8])
    while last < tasks - 1:
        is_block = rng.random() < block_share
        lengths = rng.integers(0, 5, rng.integers(2, 5)) if is_block else np.zeros(1, int)
        join = last + 1 + int(lengths.sum())
        if join >= tasks:
            lengths, join = np.zeros(1, int), last + 1
        for length, stop in zip(lengths, last + 1 + lengths.cumsum(), strict=True):
            edges += itertools.pairwise([last, *range(stop - length, stop), join])
        last = join
    # Activations swell after the input, shrink in steps, and usually end in a small result.
    steps = (rng.random(tasks) < 6 / tasks) * rng.normal(-0.6, 0.9, tasks)
    output = np.exp(rng.uniform(-1, 3) + steps.cumsum() + rng.normal(0, 0.3, tasks))
    output[0], output[-1] = 1, output[-1] * 10 ** rng.uniform(-3, 0)
    work = rng.lognormal(0, rng.uniform(0.3, 1.8), tasks)
    work[0] *= rng.random() < 0.5
    return _Outline(np.unique(np.array(edges, int).reshape(-1, 2), axis=0), work, output)


def _pipeline(tasks: int, rng: np.random.Generator) -> _Outline:
    """Outlines a workflow: stages of similar tasks, joined by fans, lanes or shuffles."""
    stages: list[np.ndarray] = []
    edges, first, lanes = [np.zeros((0, 2), int)], 0, int(_log_uniform(rng, 2, max(2, tasks * 0.7)))
    while first < tasks:
        width = rng.choice([1, lanes, lanes, int(rng.integers(1, lanes + 1))])
        stage = np.arange(first, min(tasks, first + width))
        is_linked = rng.random(len(stages)) < 0.15
        is_linked[-1:] = rng.random() < 0.9
        for above in itertools.compress(stages, is_linked):
            count = max(len(above), len(stage))
            parents = above[np.arange(count) * len(above) // count]
            edges.append(np.stack([parents, stage[np.arange(count) * len(stage) // count]], 1))
            if rng.random() < 0.2:
                edges.append(
                    np.stack([rng.choice(above, 2 * count), rng.choice(stage, 2 * count)], 1)
                )
        stages.append(stage)
        first += len(stage)
    stage_of = np.repeat(np.arange(len(stages)), [len(stage) for stage in stages])
    work, output = (
        rng.lognormal(0, rng.uniform(0.5, most), len(stages))[stage_of]
        * rng.lognormal(0, rng.uniform(0, 0.8), tasks)
        for most in (2.2, 2.8)
    )
    return _Outline(np.unique(np.concatenate(edges), axis=0), work, output)


def _random(tasks: int, rng: np.random.Generator) -> _Outline:
    fat, density, regular = rng.uniform([0.1, 0.2, 0.3], [0.8, 1.0, 0.9])
    jump = int(rng.integers(1, 4))
    graph = generate_graph(tasks, fat=fat, density=density, regular=regular, jump=jump, seed=rng)
    work, output = graph.input_bytes * rng.lognormal(0, rng.choice([0, 0.5, 1.2]), (2, tasks))
    return _Outline(graph.edges, work, output)


_OUTLINES = {"layers": _layers, "pipeline": _pipeline, "random": _random}
# A generated app's data is scaled against its work at this rate, in bytes a second.
_TYPICAL_RATE = 20 * MIB / 8


def generate_app(
    tasks: int = 20, *, shape: str = "pipeline", seed: int | np.random.Generator = 0
) -> TaskGraph:
    """Generates a task graph for the dataflow rules, which takes 0.1 to 2 s on the device.

    Args:
        tasks: The number of tasks. Their ids are 1 to `tasks`.
        shape: "layers" for a neural network, "pipeline" for a workflow of stages, or "random".
        seed: A seed or a NumPy generator. The same arguments and seed give the same graph.

    Returns:
        A graph that `solve` takes, and that `write_graph` can save to a file.
    """
    require(1 <= tasks <= MAX_TASKS, f"tasks must be from 1 to {MAX_TASKS}, not {tasks}.")
    require_choice("shape", shape, list(_OUTLINES))
    rng = np.random.default_rng(seed)
    edges, work, output = _OUTLINES[shape](tasks, rng)
    is_last, is_first = (np.bincount(ends, minlength=tasks) == 0 for ends in edges.T)
    seconds = work * _log_uniform(rng, 0.1, 2) / (work.sum() or 1)

    is_layers = shape == "layers"
    reads = is_first * (not is_layers) | (rng.random(tasks) < rng.choice([0, 0, 0.3]))
    inputs = reads * output * _log_uniform(rng, 0.1, 10) * (rng.random() < 0.85)
    scale = _TYPICAL_RATE * seconds.sum() / (output[0] if is_layers else (output + inputs).sum())
    scale *= _log_uniform(rng, 0.1, 3) if is_layers else _log_uniform(rng, 0.2, 12)
    own_bytes = scale * output[edges[:, 0]] * rng.choice([0, 0.1, 0.5, 1, 1, 1], len(edges))
    is_own = rng.random(len(edges)) < rng.choice([0, 0, 0.3] if is_layers else [0, 0.3, 1])

    pinned = np.where(rng.random(tasks) < rng.choice([0, 0, 0.05, 0.2]), 0, FREE)
    pinned[rng.random(tasks) < rng.choice([0, 0, 0, 0.05])] = 1
    pinned[is_first & (rng.random() < (0.9 if is_layers else 0.15))] = 0
    pinned[is_last & (rng.random() < 0.2)] = 0
    measured = seconds * rng.lognormal(np.log(0.1), 0.8, tasks)
    return TaskGraph(
        ids=tuple(range(1, tasks + 1)),
        seconds=seconds,
        server_seconds=np.where(rng.random() < 0.2, measured, np.nan),
        input_bytes=np.round(scale * inputs),
        output_bytes=np.round(scale * output),
        pinned=pinned,
        edges=edges,
        edge_bytes=np.where(is_own, np.round(own_bytes), SHARED),
    )


def _log_uniform(rng: np.random.Generator, low: float, high: float) -> float:
    return float(low * (high / low) ** rng.random())


class Family(NamedTuple):
    """A distribution of graphs of one shape on one platform. Meta-learning treats it as a task."""

    platform: Platform
    graph: Callable[..., TaskGraph]
    """Draws a graph, as in `graph(tasks, seed=rng)`."""


def app_family(rng: np.random.Generator, energy_weight: float = 0.0) -> Family:
    """Draws a family of apps, under the dataflow rules."""
    uplink = _log_uniform(rng, 2, 200)
    platform = Platform(
        uplink_mbps=uplink,
        downlink_mbps=uplink * _log_uniform(rng, 0.7, 8),
        server_speed=_log_uniform(rng, 2, 50),
        rules=DATAFLOW,
        energy_weight=energy_weight,
        rtt_ms=_log_uniform(rng, 2, 150) * (rng.random() < 0.85),
    )
    shape = str(rng.choice(list(_OUTLINES), p=[0.2, 0.4, 0.4]))
    return Family(platform, functools.partial(generate_app, shape=shape))


def _noisy_graph(
    tasks: int, seed: np.random.Generator, ccrs: tuple[float, ...], scatter: float, **shape: Any
) -> TaskGraph:
    """`scatter` is the sigma of log-normal noise on sizes. Results get weaker, correlated noise."""
    graph = generate_graph(tasks, **shape, ccr=ccrs[seed.integers(len(ccrs))], seed=seed)
    work, result = seed.lognormal(0, scatter, (2, tasks))
    sizes = graph.input_bytes * work, graph.output_bytes * np.sqrt(work * result)
    return TaskGraph.of_sizes(graph.ids, *sizes, graph.edges)


@gin.register(module="zoo.offloading")
@dataclasses.dataclass(frozen=True)
class GraphMix:
    """The distribution of generated training instances.

    Attributes:
        sizes: (fewest, most) ranges of task counts. A batch comes from one range and is padded to
            its upper end, so each range is compiled once. Repeat a range to draw it more often.
        mbps: The range of link rates under the papers' rules, in 2^20 bits a second. Rates are
            drawn log-uniformly.
        rules: The rule sets to draw from, out of "strict", "published" and "dataflow". Repeat one
            to draw it more often.
        energy_share: The share of instances with an energy weight above 0.
        unusual_share: The share of instances outside the published setting, with far wider and
            unequal link rates, other CPU speeds, uneven task sizes, and edges that skip levels.
    """

    sizes: Sequence[tuple[int, int]] = ((6, 14), (15, 24), (15, 24), (25, 48))
    mbps: tuple[float, float] = (3.0, 19.0)
    rules: Sequence[str] = RULE_SETS
    energy_share: float = 0.15
    unusual_share: float = 0.3

    def __post_init__(self) -> None:
        require(
            len(self.sizes) > 0 and all(1 <= low <= high <= MAX_TASKS for low, high in self.sizes),
            f"GraphMix.sizes must list (fewest, most) task counts from 1 to {MAX_TASKS}.",
        )
        for rules in self.rules:
            require_choice("GraphMix.rules", rules, ALL_RULES)

    def family(self, rng: np.random.Generator) -> Family:
        log_uniform = functools.partial(_log_uniform, rng)
        rate, rules = log_uniform(*self.mbps), self.rules[int(rng.integers(len(self.rules)))]
        energy_weight = rng.random() if rng.random() < self.energy_share else 0.0
        if rules == DATAFLOW:
            return app_family(rng, energy_weight)
        platform = Platform(
            uplink_mbps=rate, downlink_mbps=rate, rules=rules, energy_weight=energy_weight
        )
        fat, density, regular = rng.uniform(0.1, 0.9), rng.uniform(0.3, 1.0), rng.uniform(0.3, 0.9)
        graph = functools.partial(_noisy_graph, fat=fat, density=density, regular=regular)
        if rng.random() >= self.unusual_share:
            return Family(platform, functools.partial(graph, ccrs=(0.3, 0.4, 0.5), scatter=0.0))
        # Only the ratios of speeds matter, so the device's speed stays at its default.
        uplink = rate * log_uniform(1 / 6, 12)
        platform = dataclasses.replace(
            platform,
            uplink_mbps=uplink,
            downlink_mbps=uplink * log_uniform(1 / 4, 8),
            server_speed=log_uniform(0.5, 50),
        )
        jump, ccr, scatter = int(rng.integers(1, 4)), log_uniform(0.02, 2), rng.uniform(0, 1.2)
        return Family(platform, functools.partial(graph, jump=jump, ccrs=(ccr,), scatter=scatter))
