"""Random task graphs, and the mix of graphs and platforms that training draws from."""

import dataclasses
from collections.abc import Sequence

import gin
import numpy as np

from zoo.errors import require
from zoo.problems.offloading.instances import MAX_TASKS, MIB, RULE_SETS, Platform, TaskGraph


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
    return TaskGraph(tuple(range(1, tasks + 1)), np.round(result_size / ccr), result_size, edges)


@dataclasses.dataclass(frozen=True)
class Family:
    """A distribution of graphs of one shape on one platform. Meta-learning treats it as a task."""

    platform: Platform
    fat: float
    density: float
    regular: float
    jump: int = 1
    ccrs: tuple[float, ...] = (0.3, 0.4, 0.5)
    scatter: float = 0.0
    """Sigma of the log-normal noise on task sizes. Result sizes get weaker, correlated noise."""

    def graph(self, tasks: int, rng: np.random.Generator) -> TaskGraph:
        graph = generate_graph(
            tasks,
            fat=self.fat,
            density=self.density,
            regular=self.regular,
            jump=self.jump,
            ccr=self.ccrs[rng.integers(len(self.ccrs))],
            seed=rng,
        )
        work, result = rng.lognormal(0, self.scatter, (2, tasks))
        return dataclasses.replace(
            graph, size=graph.size * work, result_size=graph.result_size * np.sqrt(work * result)
        )


@gin.register(module="zoo.offloading")
@dataclasses.dataclass(frozen=True)
class GraphMix:
    """The distribution of generated training instances.

    Attributes:
        sizes: (fewest, most) ranges of task counts. A batch comes from one range and is padded to
            its upper end, so each range is compiled once. Repeat a range to draw it more often.
        mbps: The range of link rates, in 2^20 bits a second. Rates are drawn log-uniformly.
        rules: The timing rule sets to draw from, "strict" and "published".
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

    def family(self, rng: np.random.Generator) -> Family:
        def log_uniform(low: float, high: float) -> float:
            return float(low * (high / low) ** rng.random())

        rate = log_uniform(*self.mbps)
        platform = Platform(
            uplink_mbps=rate,
            downlink_mbps=rate,
            rules=self.rules[int(rng.integers(len(self.rules)))],
            energy_weight=rng.random() if rng.random() < self.energy_share else 0.0,
        )
        shape = rng.uniform(0.1, 0.9), rng.uniform(0.3, 1.0), rng.uniform(0.3, 0.9)
        if rng.random() >= self.unusual_share:
            return Family(platform, *shape)
        # Only the ratios of speeds matter, so the device's speed stays at its default.
        uplink = rate * log_uniform(1 / 6, 12)
        platform = dataclasses.replace(
            platform,
            uplink_mbps=uplink,
            downlink_mbps=uplink * log_uniform(1 / 4, 8),
            server_speed=log_uniform(0.5, 50),
        )
        jump, ccr = int(rng.integers(1, 4)), log_uniform(0.02, 2)
        return Family(platform, *shape, jump=jump, ccrs=(ccr,), scatter=rng.uniform(0, 1.2))
