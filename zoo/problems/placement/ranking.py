"""Choosing a live cluster's node for one pod, whose app a label names."""

import dataclasses
from collections.abc import Sequence

import numpy as np

from zoo.core.methods import Predict
from zoo.core.options import Waivers
from zoo.core.types import Json
from zoo.errors import require, warn_once
from zoo.files.tables.cells import column_key
from zoo.kubernetes.objects import Pod, Ranker, Snapshot
from zoo.problems.placement.instances import Cluster, Options, empty_cluster
from zoo.problems.placement.readers.unprofiled import near_miss
from zoo.problems.placement.signature import ask


class PlacementRanker(Ranker):
    """Each pod with the label takes a slot. The others, such as daemons, are not counted."""

    def __init__(self, arguments: Json, predict: Predict, options: Options, label: str):
        has_limits = options.max_replicas or options.min_throughput
        require(
            not has_limits or "enforcement" in Waivers(options.ignore),
            "The extender only ranks nodes, so it cannot enforce --max_replicas or "
            "--min_throughput: if no node meets them, the scheduler still places the pod. To use "
            "them as preferences, pass --ignore=enforcement.",
        )
        self._apps, self._slots = arguments["apps"], arguments["slots"]
        self._positions = {column_key(app): n for n, app in enumerate(self._apps)}
        self._predict, self._options, self._label = predict, options, label

    def __call__(self, pod: Pod, candidates: Sequence[str], cluster: Snapshot) -> dict[str, float]:
        if (app := self._app_of(pod)) is None or app == len(self._apps):
            return {}
        place = {name: node for node, name in enumerate(candidates)}
        running = np.zeros((len(candidates), len(self._apps) + 1), int)
        for other in cluster.pods:
            if other.node in place and (theirs := self._app_of(other)) is not None:
                running[place[other.node], theirs] += 1
        most = min(self._options.max_replicas or self._slots, self._slots)
        nodes = np.flatnonzero((running.sum(axis=1) < self._slots) & (running[:, app] < most))
        if not nodes.size:
            return {}
        batch = dataclasses.replace(
            self._one_pod(app, len(nodes)),
            slots=self._slots - running[nodes, -1],
            running=running[nodes, :-1],
            min_throughput=self._options.min_throughput,
        )
        placed = ask(self._predict, batch)[0] - batch.running
        return {candidates[node]: 1.0 for node in nodes[placed.any(axis=1)]}

    def warm_up(self) -> None:
        ask(self._predict, self._one_pod(0, 1))

    def _one_pod(self, app: int, nodes: int) -> Cluster:
        return empty_cluster(
            self._apps, self._slots, nodes, np.eye(len(self._apps), dtype=int)[app]
        )

    def _app_of(self, pod: Pod) -> int | None:
        """Returns None without the label, and the number of apps for one that was not profiled."""
        if (name := pod.labels.get(self._label)) is None:
            return None
        if column_key(name) not in self._positions:
            hint = f" Did you mean '{meant}'?" if (meant := near_miss(name, self._apps)) else ""
            warn_once(f"The app '{name}' was not profiled, so the scheduler places it.{hint}")
        return self._positions.get(column_key(name), len(self._apps))
