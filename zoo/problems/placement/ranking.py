"""Choosing a live cluster's node for one pod, whose app a label names."""

import dataclasses
from collections.abc import Sequence

import numpy as np

from zoo.core.model import Predictor
from zoo.core.options import Waivers
from zoo.errors import require, warn_once
from zoo.files.tables.cells import column_key
from zoo.kubernetes.objects import Template
from zoo.kubernetes.ranker import Ranker
from zoo.kubernetes.relations import Labels
from zoo.kubernetes.scheduler import Cluster
from zoo.problems.placement.instances import Options, empty_cluster
from zoo.problems.placement.readers.unprofiled import near_miss
from zoo.problems.placement.signature import ask
from zoo.problems.placement.solvers import rates, rules


class PlacementRanker(Ranker):
    """Each pod with the label takes a slot, unless it is a daemon. The others are not counted.

    For one pod, no choice beats the greedy one by the learned throughputs. So a local model uses
    that, without TensorFlow. A server has only the policy.
    """

    def __init__(self, model: Predictor, options: Options, label: str):
        has_limits = options.max_replicas or options.min_throughput
        require(
            not has_limits or "enforcement" in Waivers(options.ignore),
            "The extender only ranks nodes, so it cannot enforce --max_replicas or "
            "--min_throughput: if no node meets them, the scheduler still places the pod. To use "
            "them as preferences, pass --ignore=enforcement.",
        )
        self._apps, self._slots = (model.record.arguments[x] for x in ("apps", "slots"))
        self._positions = {column_key(app): n for n, app in enumerate(self._apps)}
        self._predict, self._options, self._label = model.predict, options, label
        self._rates = rates.stored(model)

    def __call__(
        self, pod: Template, candidates: Sequence[str], cluster: Cluster
    ) -> dict[str, float]:
        if (app := self._app_of(pod.labels)) is None or app == len(self._apps):
            return {}
        place = {name: node for node, name in enumerate(candidates)}
        running = np.zeros((len(candidates), len(self._apps) + 1), int)
        for labels, counts in cluster.census.groups.items():
            if (
                labels not in cluster.census.daemons
                and (theirs := self._app_of(labels)) is not None
            ):
                for node in counts.keys() & place.keys():
                    running[place[node], theirs] += counts[node]
        most = min(self._options.max_replicas or self._slots, self._slots)
        nodes = np.flatnonzero((running.sum(axis=1) < self._slots) & (running[:, app] < most))
        if not nodes.size:
            return {}
        batch = dataclasses.replace(
            empty_cluster(
                self._apps, self._slots, len(nodes), np.eye(len(self._apps), dtype=int)[app]
            ),
            slots=self._slots - running[nodes, -1],
            running=running[nodes, :-1],
            min_throughput=self._options.min_throughput,
        )
        final = rules.greedy(batch, self._rates) if self._rates else ask(self._predict, batch)[0]
        return {candidates[node]: 1.0 for node in nodes[(final > batch.running).any(axis=1)]}

    def example(self) -> Template:
        return Template(labels=frozenset({(self._label, self._apps[0])}))

    def _app_of(self, labels: Labels) -> int | None:
        """Returns None without the label, and the number of apps for one that was not profiled."""
        if (name := dict(labels).get(self._label)) is None:
            return None
        if column_key(name) not in self._positions:
            hint = f" Did you mean '{meant}'?" if (meant := near_miss(name, self._apps)) else ""
            warn_once(f"The app '{name}' was not profiled, so the scheduler places it.{hint}")
        return self._positions.get(column_key(name), len(self._apps))
