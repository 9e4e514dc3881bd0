"""Checks and describes a placement, in plain NumPy that shares no code with any method."""

import dataclasses
from collections import Counter
from typing import Any

import numpy as np

from zoo.core.types import Json
from zoo.problems.placement.instances import Cluster
from zoo.problems.placement.solvers.rates import Rates


def broken_node(cluster: Cluster, counts: np.ndarray, rates: Rates | None) -> str | None:
    """Describes the first broken constraint, or returns None. Checking the floor needs `rates`."""
    apps, used = cluster.apps, counts.sum(axis=1)
    for node in np.flatnonzero(used > cluster.slots).tolist():
        return (
            f"{cluster.label(node)} runs {used[node]} containers, "
            f"{used[node] - cluster.slots[node]} more than its {cluster.slots[node]} slots"
        )
    for node, app in np.argwhere(counts > cluster.limits):
        runs = f"{cluster.label(node)} runs {counts[node, app]} of '{apps[app]}'"
        if not cluster.allowed[node, app]:
            return f"{runs}, but is not among that app's allowed_nodes"
        return f"{runs}, {counts[node, app] - cluster.max_replicas[app]} more than max_replicas"
    if rates is not None:
        rate = rates(counts)
        for node, app in np.argwhere((counts > 0) & (rate < cluster.min_throughput)):
            return (
                f"'{apps[app]}' on {cluster.label(node)} runs at {rate[node, app]:.4g}, "
                f"{cluster.min_throughput - rate[node, app]:.4g} below min_throughput"
            )
    return None


def count_unplaced(cluster: Cluster, counts: np.ndarray) -> np.ndarray:
    """Returns the number of containers of each app that `counts` leaves unplaced."""
    unplaced: np.ndarray = cluster.containers - (counts - cluster.running).sum(axis=0)
    return unplaced


def is_valid(cluster: Cluster, counts: np.ndarray, rates: Rates) -> bool:
    """Returns True if the whole batch is placed, nothing was moved, and all constraints hold."""
    return (
        bool((counts >= cluster.running).all())
        and not count_unplaced(cluster, counts).any()
        and broken_node(cluster, counts, rates) is None
    )


def mean_throughput(cluster: Cluster, counts: np.ndarray, rates: Rates) -> float:
    """Returns the mean throughput of all containers, running and new. Unplaced ones count as 0."""
    containers = cluster.containers.sum() + cluster.running.sum()
    return float((counts * rates(counts)).sum() / max(containers, 1))


def describe(cluster: Cluster, counts: np.ndarray, rates: Rates) -> Json:
    """Builds the JSON answer from the nodes' final mixes, `[N, A]`."""
    rate, present = rates(counts), counts > 0
    worst = rate[present].min() if present.any() else 0.0
    app_means = (counts * rate).sum(axis=0) / counts.sum(axis=0).clip(1)
    as_placed = dataclasses.replace(cluster, containers=(counts - cluster.running).sum(axis=0))
    mean = mean_throughput(as_placed if cluster.partial else cluster, counts, rates)
    return lay_out(cluster, counts, mean, worst, app_means)


def counts_of(cluster: Cluster, answer: Json) -> np.ndarray:
    """Returns the nodes' mixes, `[N, A]`, that an answer describes."""
    return np.array([[node.get(app, 0) for app in cluster.apps] for node in answer["nodes"]], int)


def lay_out(cluster: Cluster, counts: np.ndarray, mean: Any, worst: Any, app_means: Any) -> Json:
    """Builds the same answer as `describe`, from throughputs that are already known."""
    apps, final, placed = cluster.apps, counts, counts - cluster.running
    missing = dict(zip(apps, count_unplaced(cluster, counts).tolist(), strict=True))
    if (others := cluster.unprofiled) and others.apps:
        dealt = _deal(others.waiting, cluster.slots - counts.sum(axis=1))
        missing |= zip(others.apps, (others.waiting - dealt.sum(axis=0)).tolist(), strict=True)
        new = others.reserved + dealt
        apps, final = [*apps, *others.apps], np.hstack([final, others.running + new])
        placed = np.hstack([placed, new])

    def by_app(rows: np.ndarray) -> list[dict[str, int]]:
        return [{a: n for a, n in zip(apps, row, strict=True) if n} for row in rows.tolist()]

    unprofiled = list(apps[len(cluster.apps) :])
    return {
        "throughput": float(mean),
        "worst_throughput": float(worst),
        "app_throughput": {
            app: float(app_means[n]) for n, app in enumerate(cluster.apps) if counts[:, n].any()
        },
        "node_names": list(cluster.names),
        "nodes": by_app(final),
        "placed": by_app(placed),
        "unplaced": dict(Counter(cluster.left_out) + Counter(missing)),
        **({"ignored": unprofiled} if unprofiled else {}),
    }


def _deal(containers: np.ndarray, free: np.ndarray) -> np.ndarray:
    """Deals containers out to the nodes with free slots, one to each in turn; `[N, apps]`."""
    nodes = np.nonzero(free > np.arange(free.max())[:, None])[1]
    dealt = np.zeros((len(free), len(containers)), int)
    apps = np.repeat(np.arange(len(containers)), containers)
    np.add.at(dealt, (nodes[: len(apps)], apps[: len(nodes)]), 1)
    return dealt
