"""Ranking a live cluster's nodes for one pod, on the host or through the export's `score`."""

import functools
from collections import Counter
from collections.abc import Sequence

import numpy as np

from zoo.core.model import Predictor
from zoo.errors import require, warn_once
from zoo.exporting.requests import only_row
from zoo.kubernetes import resources
from zoo.kubernetes.constraints import Constraint, NodeTable, Requirement, Toleration
from zoo.kubernetes.objects import Template
from zoo.kubernetes.ranker import Ranker
from zoo.kubernetes.scheduler import Cluster
from zoo.problems.packing import signature, workload
from zoo.problems.packing.instances import (
    MAX_AMOUNT,
    MAX_GPUS,
    MAX_PODS,
    WHOLE_GPU,
    Nodes,
    Options,
    Shapes,
)
from zoo.problems.packing.readers import files, listing
from zoo.problems.packing.solvers import potential, simulation

Kind = tuple[float, float, float, Constraint]
"""A pod's CPU, memory and GPU in the units of `Shapes`, and its constraint."""

# The export gives -1e9 to a node that the pod does not fit.
_LOWEST_SCORE = -1e8
_ANYWHERE = Constraint(tolerations=(Toleration("", Requirement("", "Exists"), ""),))
# A node with more GPUs than this has time slices, of which no pod wants all.
_LARGE_PODS_EXPECTED, _MOST_WHOLE_GPUS = 3, 16


class PackingRanker(Ranker):
    """Without `--workload`, the typical pods are all that the cluster has, running or waiting."""

    def __init__(self, model: Predictor, options: Options):
        require(
            options.nodes is None and options.times is None,
            "The extender follows the cluster itself, so it takes neither --nodes nor --times.",
        )
        self._predict, self._weights = model.predict, potential.weights_of(model)
        self._stated = Counter[Kind]()
        if sample := files.read_workload(options):
            pairs = zip(sample.requests.tolist(), sample.templates, strict=True)
            self._stated.update((cpu, mib, gpu, pod.constraint) for (cpu, mib, gpu), pod in pairs)

    def __call__(
        self, pod: Template, candidates: Sequence[str], cluster: Cluster
    ) -> dict[str, float]:
        own, kinds = _kind(pod.requests, pod.constraint), self._stated
        if not kinds:
            kinds = Counter([own]) + _large_pods(cluster.nodes)
            for key, count in cluster.census.workload.items():
                kinds[_kind(*key)] += count
        rows: dict[Constraint, int] = {}
        table = np.array([(*x[:3], rows.setdefault(x[3], len(rows))) for x in (own, *kinds)])
        # One odd pod must not stop the advice on all others.
        is_sane = (table[:, :2].max(axis=1) <= MAX_AMOUNT) & (table[:, 2] <= MAX_GPUS * WHOLE_GPU)
        if not is_sane[0]:
            return {}
        shapes = Shapes(*table.T[:2].copy(), *(is_sane * table.T[2:]).astype(np.int32, order="C"))
        typical, weights = workload.typical(shapes, is_sane * np.array([0, *kinds.values()]))
        # Only the constraints of the sample are matched against the nodes.
        used, row = np.unique(np.r_[0, typical.constraint], return_inverse=True)
        constraints = list(rows)
        matches = np.array([cluster.nodes.allows(constraints[index]) for index in used])
        allowed, group, merged = listing.merge_alike(matches)
        row = merged[row].astype(np.int32)
        asked, typical = (
            shapes.take([0])._replace(constraint=row[:1]),
            typical._replace(constraint=row[1:]),
        )
        free = _free(cluster, group, MAX_GPUS if self._weights else signature.MAX_MASKED_GPUS)
        scores = self._scores(free, allowed, typical, weights, asked).tolist()
        pairs = ((name, scores[cluster.nodes.index[name]]) for name in candidates)
        return {name: score for name, score in pairs if score > _LOWEST_SCORE}

    def _scores(
        self, free: Nodes, allowed: np.ndarray, typical: Shapes, weights: np.ndarray, pod: Shapes
    ) -> np.ndarray:
        if self._weights:
            known = workload.describe(typical, weights, allowed)
            return simulation.node_scores(self._weights, known, free, allowed, pod)
        request = signature.request_for(free, allowed, typical, weights, pod.take(0))
        return np.asarray(only_row(self._predict(request, signature.SCORE))["score"])


@functools.lru_cache(maxsize=16_384)
def _kind(requests: tuple[tuple[str, int], ...], constraint: Constraint) -> Kind:
    cpu, memory, gpus = resources.main_amounts(dict(requests))
    return float(cpu), memory, float(gpus * WHOLE_GPU), constraint


def _large_pods(nodes: NodeTable) -> Counter[Kind]:
    """Returns a few pods that want all the GPUs of each size of node, and half of the rest.

    A cluster shows no large pods before the first has come, nor once they find no room any more.
    """
    gpus = np.sum([nodes.allocatable(make) for make in resources.GPU_RESOURCES], axis=0)
    found = Counter[Kind]()
    for size in np.unique(gpus[(gpus > 1) & (gpus <= _MOST_WHOLE_GPUS)]).tolist():
        cpu, memory = (nodes.allocatable(x)[gpus == size].min() / 2 for x in ("cpu", "memory"))
        found[cpu, memory / 2**20, size * WHOLE_GPU, _ANYWHERE] = _LARGE_PODS_EXPECTED
    return found


def _free(cluster: Cluster, group: np.ndarray, most_gpus: int) -> Nodes:
    cpu, memory, pods = cluster.free("cpu"), cluster.free("memory") / 2**20, cluster.free("pods")
    gpus = np.sum([cluster.free(make) for make in resources.GPU_RESOURCES], axis=0)
    is_sane = (gpus <= most_gpus) & (np.maximum(cpu, memory) <= MAX_AMOUNT)
    for node in np.flatnonzero(~is_sane).tolist():
        name = cluster.nodes.names[node]
        warn_once(f"'{name}' is left out: it has over {most_gpus:,} free GPUs, or absurd amounts.")
    cpu, memory, pods, gpus = (x * is_sane for x in (cpu, memory, pods.clip(0, MAX_PODS), gpus))
    return Nodes(
        cpu, memory, pods.astype(np.int32), listing.unused_gpus(gpus, max(1, gpus.max())), group
    )
