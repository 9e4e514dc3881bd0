"""Counts of a cluster's pods, kept up to date one pod at a time, so that no question scans them."""

from collections import Counter, defaultdict
from collections.abc import Hashable, Iterator, Sequence
from typing import Any, NamedTuple

from zoo.kubernetes.objects import Template
from zoo.kubernetes.relations import ANY_ADDRESS, Labels, Port, Selector, Term

ByNode = dict[str, int]

# A running pod draws in those that it requires with this weight, which is the scheduler's default.
_REQUIRED_AFFINITY_WEIGHT = 1


class Opinion(NamedTuple):
    """What running pods say about the pods that a term matches."""

    term: Term
    weight: int | None
    """How much they want them near, or None if they forbid it."""


class Census:
    def __init__(self) -> None:
        self.workload: dict[Any, int] = {}
        """The number of pods with each pair of requests and constraint, daemons apart."""
        self.groups: dict[Labels, ByNode] = {}
        """The running pods with each set of labels."""
        self.daemons: dict[Labels, int] = {}
        """The number of daemons with each set of labels."""
        self._used: defaultdict[str, ByNode] = defaultdict(dict)
        self._ports: dict[tuple[int, str], dict[tuple[str, str], int]] = {}
        self._groups_with: dict[tuple[str, str], dict[Labels, int]] = {}
        self._opinions: dict[tuple[str, str] | None, dict[Opinion, ByNode]] = {}

    def add(self, pod: Template, node: str, count: int = 1) -> None:
        """Counts a pod that runs on a node, or that waits if that is "". -1 takes it out again."""
        if pod.is_daemon:
            _add(self.daemons, count, pod.labels)
        else:
            _add(self.workload, count, (pod.requests, pod.constraint))
        if not node:
            return
        for resource, amount in pod.requests:
            _add(self._used[resource], count * amount, node)
        for port in pod.relations.ports:
            _add(self._ports, count, (port.number, port.protocol), (node, port.address))
        _add(self.groups, count, pod.labels, node)
        for label in pod.labels:
            _add(self._groups_with, count, label, pod.labels)
        related = pod.relations
        for opinion in (
            *(Opinion(term, None) for term in related.anti_affinity),
            *(Opinion(term, _REQUIRED_AFFINITY_WEIGHT) for term in related.affinity),
            *(Opinion(term, weight) for weight, term in related.preferred_terms),
        ):
            _add(self._opinions, count, opinion.term.selector.anchor, opinion, node)

    def used(self, resource: str) -> ByNode:
        return self._used.get(resource, {})

    def blocking(self, port: Port) -> ByNode:
        holders = self._ports.get((port.number, port.protocol), {})
        clashes = (ANY_ADDRESS, port.address)
        return {node: 1 for node, at in holders if at in clashes or port.address == ANY_ADDRESS}

    def matching(self, selectors: Sequence[Selector]) -> ByNode:
        """Counts the running pods that match all the selectors."""
        anchor, found = selectors[0].anchor, Counter[str]()
        for labels in self._groups_with.get(anchor, {}) if anchor else self.groups:
            if all(selector.matches(labels) for selector in selectors):
                found.update(self.groups[labels])
        return found

    def opinions_of(self, labels: Labels) -> Iterator[tuple[Opinion, ByNode]]:
        """Yields what running pods say about a pod with these labels, and where they run."""
        for anchor in (None, *labels):
            for opinion, holders in self._opinions.get(anchor, {}).items():
                if opinion.term.selector.matches(labels):
                    yield opinion, holders


def _add(counts: dict[Any, Any], amount: int, key: Hashable, *inner: Hashable) -> None:
    """Adds to `counts[key][inner]...`, and keeps no entry that has become 0 or empty."""
    if inner:
        _add(counts.setdefault(key, {}), amount, *inner)
    else:
        counts[key] = counts.get(key, 0) + amount
    if not counts[key]:
        del counts[key]
