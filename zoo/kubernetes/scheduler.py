"""kube-scheduler's filters and preferences that depend on other pods, for all nodes at once.

They follow its default profile in version 1.34, and tests compare them with the real one.
"""

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from zoo.kubernetes.census import Census
from zoo.kubernetes.constraints import HOST_LABEL, NodeTable
from zoo.kubernetes.objects import Template
from zoo.kubernetes.relations import Spread

AFFINITY, SPREAD = "pod affinity", "topology spread"
"""The rules by which a pod may get a node once another pod has one."""
PREFERENCES = "preferences"
"""The name by which `--ignore` sets all preferences aside."""

_TAINTS_WEIGHT, _OTHERS_WEIGHT, _FULL_SCORE = 3, 2, 100


class Cluster(NamedTuple):
    nodes: NodeTable
    census: Census

    def free(self, resource: str) -> np.ndarray:
        used = self.nodes.spread_out(self.census.used(resource))
        return np.asarray(self.nodes.allocatable(resource) - used)


def refusals(pod: Template, cluster: Cluster) -> Iterator[tuple[str, np.ndarray]]:
    """Yields the name of each resource or rule, and the nodes that it keeps the pod from."""
    (nodes, census), related = cluster, pod.relations
    for resource, amount in pod.requests:
        yield resource, cluster.free(resource) < amount
    for port in related.ports:
        yield f"host port {port.number}", nodes.spread_out(census.blocking(port)) > 0
    shunned = [(term, census.matching([term.selector])) for term in related.anti_affinity]
    shunned += [
        (x.term, holders) for x, holders in census.opinions_of(pod.labels) if x.weight is None
    ]
    for term, pods in shunned:
        yield "pod anti-affinity", _in_domain(nodes, term.topology_key, nodes.spread_out(pods)) > 0
    if related.affinity:
        yield AFFINITY, ~_meets_affinity(pod, cluster)
    for spread in related.spreads:
        yield SPREAD, ~_keeps_spread(pod, spread, cluster)


def most_preferred(pod: Template, cluster: Cluster, candidates: np.ndarray) -> np.ndarray:
    """Returns the candidates that the pod's preferences, and other pods', put first."""
    if not candidates.any():
        return candidates
    nodes = cluster.nodes
    taints = nodes.untolerated(pod.constraint, soft=True)
    liked = np.zeros(len(nodes))
    for weight, requirements in pod.preferred_nodes:
        liked += weight * nodes.meets(requirements)
    company = _company(pod, cluster)[candidates]
    others = _normalised(liked[candidates]) + _normalised(company - company.min())
    others += _spread_scores(pod, cluster, candidates)
    scores = _OTHERS_WEIGHT * others - _TAINTS_WEIGHT * _normalised(taints[candidates])
    best = candidates.copy()
    best[candidates] = scores == scores.max()
    return best


def _normalised(scores: np.ndarray) -> np.ndarray:
    return np.asarray(_FULL_SCORE * scores // (scores.max() or 1))


def _in_domain(nodes: NodeTable, key: str, counts: np.ndarray) -> np.ndarray:
    """Adds up counts over the nodes with the same value of a label. A node that lacks it gets 0."""
    domains = nodes.domains(key)
    return np.asarray(np.bincount(domains, counts)[domains] * (domains > 0))


def _have_keys(nodes: NodeTable, keys: Sequence[str]) -> np.ndarray:
    return np.asarray(np.all([nodes.domains(key) > 0 for key in keys], axis=0))


def _meets_affinity(pod: Template, cluster: Cluster) -> np.ndarray:
    nodes = cluster.nodes
    selectors, keys = zip(*pod.relations.affinity, strict=True)
    wanted = nodes.spread_out(cluster.census.matching(selectors))
    is_near = np.array([_in_domain(nodes, key, wanted) > 0 for key in keys])
    # The first of a group of pods that require each other may go anywhere.
    if not is_near.any() and all(selector.matches(pod.labels) for selector in selectors):
        return _have_keys(nodes, keys)
    return np.asarray(is_near.all(axis=0))


def _counted_nodes(pod: Template, spread: Spread, nodes: NodeTable) -> np.ndarray:
    counted = np.ones(len(nodes), bool)
    if spread.honours_affinity:
        counted &= nodes.selected_by(pod.constraint)
    if spread.honours_taints:
        counted &= nodes.untolerated(pod.constraint, soft=False) == 0
    return counted


def _keeps_spread(pod: Template, spread: Spread, cluster: Cluster) -> np.ndarray:
    nodes, key = cluster.nodes, spread.topology_key
    counted = _counted_nodes(pod, spread, nodes)
    counted &= _have_keys(nodes, [each.topology_key for each in pod.relations.spreads])
    pods = nodes.spread_out(cluster.census.matching([spread.selector]))
    counts, domains = _in_domain(nodes, key, pods * counted), nodes.domains(key)
    least = counts[counted].min() if len(np.unique(domains[counted])) >= spread.min_domains else 0
    skew = counts + spread.selector.matches(pod.labels) - least
    return np.asarray((domains > 0) & (skew <= spread.max_skew))


def _company(pod: Template, cluster: Cluster) -> np.ndarray:
    """Adds up the weights of the preferred pod affinities that hold on each node, both ways."""
    nodes, census = cluster
    wishes = [
        (w, term, census.matching([term.selector])) for w, term in pod.relations.preferred_terms
    ]
    wishes += [(x.weight, x.term, pods) for x, pods in census.opinions_of(pod.labels) if x.weight]
    found = np.zeros(len(nodes))
    for weight, term, pods in wishes:
        found += weight * _in_domain(nodes, term.topology_key, nodes.spread_out(pods))
    return found


def _spread_scores(pod: Template, cluster: Cluster, candidates: np.ndarray) -> np.ndarray:
    nodes, spreads = cluster.nodes, pod.relations.preferred_spreads
    # A node that lacks a key of the pod's own constraints gets no points, and its pods don't count.
    has_keys = _have_keys(nodes, [x.topology_key for x in spreads if not x.is_default])
    if not (scored := candidates & has_keys).any():
        return np.zeros(candidates.sum())
    crowding = np.zeros(len(nodes))
    for spread in spreads:
        key, counts = (
            spread.topology_key,
            nodes.spread_out(cluster.census.matching([spread.selector])),
        )
        domains = scored.sum()
        if key != HOST_LABEL:
            counts = _in_domain(nodes, key, counts * _counted_nodes(pod, spread, nodes) * has_keys)
            domains = len(np.unique(nodes.domains(key)[scored]))
        crowding += (nodes.domains(key) > 0) * (
            counts * math.log(domains + 2) + spread.max_skew - 1
        )
    crowding = np.floor(crowding + 0.5)
    most, least = crowding[scored].max(), crowding[scored].min()
    scores = _FULL_SCORE * (most + least - crowding) // most if most else _FULL_SCORE
    return np.asarray((scores * scored)[candidates])
