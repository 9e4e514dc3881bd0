"""Generates synthetic throughput profiles and batches of containers."""

import dataclasses
import math
from collections.abc import Sequence

import gin
import numpy as np

from zoo.core.splits import Streams
from zoo.errors import require, require_counts
from zoo.problems.placement.instances import MAX_APPS, MAX_SLOTS, Cluster, empty_cluster

STREAMS = Streams(validation=7_011, test=7_012)
_RESOURCES = 4


def generate_profile(
    apps: int = 7, slots: int = 8, rows: int = 2_000, seed: int = 0
) -> dict[str, np.ndarray]:
    """Generates a throughput profile of synthetic apps, with 2% measurement noise.

    Apps compete for four resources, and each slows down as others load the resources that it needs.
    One app in five runs faster beside a partner, as a server does beside its cache.

    Args:
        apps: The number of apps, which are named app0, app1, and so on.
        slots: The most containers that a node can hold.
        rows: The number of mixes to measure. A mix is one node's count of containers per app.
        seed: The same arguments and seed give the same profile.

    Returns:
        Two columns per app: `n_APP`, its number of containers, and `t_APP`, the throughput of each
        as a share of its solo rate. The throughput is NaN where the app is absent.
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
    """The distribution of generated clusters, each with a batch of containers to place.

    Attributes:
        nodes: The largest number of nodes. A crowded cluster gets fewer, so episodes stay short.
        containers: The largest number of containers to place.
        fill: The range of the share of slots that are in use once the batch is placed.
        skewed_share: The share of clusters in which some apps are far more common than others.
        occupied_share: The share of clusters that already run some containers.
        constrained_share: The share of clusters that may get replica limits, allowed nodes,
            smaller nodes or a throughput floor.
    """

    nodes: int = 48
    containers: int = 112
    fill: tuple[float, float] = (0.1, 0.9)
    skewed_share: float = 0.3
    occupied_share: float = 0.15
    constrained_share: float = 0.15

    def __post_init__(self) -> None:
        require_counts("BatchMix", nodes=self.nodes, containers=self.containers)
        require(0 < self.fill[0] <= self.fill[1] <= 1, "BatchMix.fill must rise from above 0 to 1.")

    def cluster(self, apps: Sequence[str], slots: int, rng: np.random.Generator) -> Cluster:
        """Generates a cluster and its batch. The constraints may be too tight to be met."""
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
    """Adds a random subset of the four kinds of constraint, which running containers satisfy."""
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
