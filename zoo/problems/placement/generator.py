"""Made-up profiles and batches."""

import dataclasses
import math
from collections.abc import Sequence

import gin
import numpy as np

from zoo.errors import require, require_counts
from zoo.problems.placement.instances import MAX_APPS, MAX_SLOTS, Cluster, empty_cluster

_RESOURCES = 4


def generate_profile(
    apps: int = 7, slots: int = 8, rows: int = 2_000, seed: int = 0
) -> dict[str, np.ndarray]:
    """The columns of a profile of imaginary apps, measured with 2% noise.

    Apps compete for four resources, and slow down with the load that others put on those they
    need. One in five runs faster beside a partner, as a server does beside its cache.
    """
    require_counts("generate_profile", apps=apps, slots=slots, rows=rows)
    require(
        apps <= MAX_APPS and slots <= MAX_SLOTS,
        f"A profile may have up to {MAX_APPS} apps and {MAX_SLOTS} slots.",
    )
    rng = np.random.default_rng(seed)
    demand = rng.dirichlet(np.full(_RESOURCES, 0.4), apps) * rng.uniform(0.4, 1.4, (apps, 1))
    need = 0.7 * demand + 0.3 * rng.dirichlet(np.full(_RESOURCES, 0.4), apps)
    helped = rng.choice(apps, math.ceil(apps / 5), replace=False)
    partners = (helped + rng.integers(1, max(apps, 2), len(helped))) % apps
    boosts = rng.uniform(0.4, 1.2, len(helped))

    counts = np.zeros((rows, apps), int)
    for row, mix in enumerate(counts):
        size = slots if row == 0 else rng.integers(1, slots + 1)
        kinds = rng.choice(apps, rng.integers(1, min(size, apps) + 1), replace=False)
        mix[kinds] = 1 + rng.multinomial(size - len(kinds), rng.dirichlet(np.ones(len(kinds))))
    load_of_others = ((counts @ demand)[:, None] - demand).clip(0)
    rates = 1 / (1 + (need * (3 * load_of_others / slots) ** 1.5).sum(axis=-1))
    rates[:, helped] *= 1 + boosts * (counts[:, partners] > (partners == helped))
    rates = np.where(counts > 0, rates * rng.normal(1, 0.02, rates.shape), np.nan).round(4)
    return {
        f"{prefix}_app{app}": values[:, app]
        for prefix, values in (("n", counts), ("t", rates))
        for app in range(apps)
    }


@gin.register(module="zoo.placement")
@dataclasses.dataclass(frozen=True)
class BatchMix:
    """What generated clusters look like. A crowded one has fewer nodes, so episodes stay short."""

    nodes: int = 48
    """At most."""
    containers: int = 112
    """At most, in the batch."""
    fill: tuple[float, float] = (0.1, 0.9)
    """The share of the slots that are in use afterwards."""
    skewed_share: float = 0.3
    """Of clusters, those where some apps are far more common than others."""
    occupied_share: float = 0.15
    constrained_share: float = 0.15

    def __post_init__(self) -> None:
        require_counts("BatchMix", nodes=self.nodes, containers=self.containers)
        require(0 < self.fill[0] <= self.fill[1] <= 1, "BatchMix.fill must rise from above 0 to 1.")

    def cluster(self, apps: Sequence[str], slots: int, rng: np.random.Generator) -> Cluster:
        """Its constraints may be too tight to be met."""
        per_node = rng.uniform(*self.fill) * slots
        running_share = rng.uniform(0.1, 0.7) * (rng.random() < self.occupied_share)
        nodes = min(self.nodes, math.ceil(self.containers / (per_node * (1 - running_share))))
        shares = np.full(len(apps), 1 / len(apps))
        if rng.random() < self.skewed_share:
            shares = rng.dirichlet(np.full(len(apps), rng.choice([0.5, 2.0, 6.0])))
        cluster = empty_cluster(apps, slots, nodes, np.zeros(len(apps), int))
        if running_share:
            sizes = rng.binomial(slots, running_share * per_node / slots, nodes)
            cluster.running[:] = rng.multinomial(sizes, shares)
        size = np.clip(round(per_node * nodes) - cluster.running.sum(), 0, self.containers)
        cluster.containers[:] = rng.multinomial(size, shares)
        return _constrain(cluster, rng) if rng.random() < self.constrained_share else cluster


def _constrain(cluster: Cluster, rng: np.random.Generator) -> Cluster:
    """Adds some of the four kinds of constraint, in a way that the running containers keep."""
    nodes, apps = cluster.running.shape
    totals = cluster.containers + cluster.running.sum(axis=0)
    kinds = rng.random(4) < [0.5, 0.4, 0.3, 0.3]
    if kinds[0]:
        least = np.maximum(totals * 1.1 // nodes + 1, cluster.running.max(axis=0))
        cluster.max_replicas[:] = np.minimum(least + rng.integers(2), cluster.max_replicas)
    if kinds[1]:
        for app in rng.integers(apps, size=2):
            is_open = rng.random(nodes) < rng.uniform(0.4, 0.9)
            cluster.allowed[:, app] = is_open | (cluster.running[:, app] > 0)
    if kinds[2]:
        spare = max(0, cluster.slots.sum() - totals.sum()) // nodes
        smaller = cluster.slots - rng.integers(spare + 1, size=nodes)
        cluster.slots[:] = np.maximum(smaller, cluster.running.sum(axis=1))
    has_floor = kinds[3] and not cluster.running.any()
    return dataclasses.replace(cluster, min_throughput=rng.uniform(0.2, 0.45) * has_floor)
