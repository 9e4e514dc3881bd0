"""Applying Kubernetes' rules between pods while they are placed one by one."""

import contextlib
from collections import defaultdict
from collections.abc import Iterator

import numpy as np

from zoo.kubernetes import scheduler
from zoo.kubernetes.census import Census
from zoo.kubernetes.objects import Template
from zoo.kubernetes.scheduler import Cluster
from zoo.problems.packing.instances import PENDING, Assignment, Rules


class Referee:
    """Tells which nodes a pod may choose from. It notes in `found` why a pod had none."""

    def __init__(self, rules: Rules, found: Assignment):
        self._rules, self._found = rules, found
        self._cluster = Cluster(rules.nodes, Census())
        self._nominees: defaultdict[int, list[int]] = defaultdict(list)
        """The pods to which each node is promised."""
        for pod, template in enumerate(rules.pods):
            if template.nominated in rules.nodes.index:
                self._nominees[rules.nodes.index[template.nominated]].append(pod)
        self.note(np.flatnonzero(found.node != PENDING))

    def choices(self, pod: int, has_room: np.ndarray) -> np.ndarray:
        template, allowed, rules = self._rules.pods[pod], has_room.copy(), []
        for rule, refused in self._refusals(pod, has_room):
            if (refused & has_room).any():
                allowed &= ~refused
                rules.append(rule)
        if not allowed.any():
            if rules:
                self._found.barred[pod] = list(dict.fromkeys(rules))
            return allowed
        self._found.barred.pop(pod, None)
        promised = self._rules.nodes.index.get(template.nominated)
        if promised is not None and allowed[promised]:
            return np.asarray(np.arange(len(allowed)) == promised)
        if self._rules.has_preferences:
            return scheduler.most_preferred(template, self._cluster, allowed)
        return allowed

    def note(self, events: np.ndarray) -> None:
        """Takes account of arrivals and departures that have been played."""
        nodes, census = self._cluster
        for event in events.tolist():
            pod, count = (event, 1) if event >= 0 else (~event, -1)
            if (node := self._found.node[pod]) != PENDING:
                census.add(self._rules.pods[pod], nodes.names[node], count)

    def worth_retrying(self) -> list[int]:
        may_change = {scheduler.AFFINITY, scheduler.SPREAD}
        return [pod for pod, rules in self._found.barred.items() if may_change.intersection(rules)]

    def _refusals(self, pod: int, has_room: np.ndarray) -> Iterator[tuple[str, np.ndarray]]:
        """A node must suit the pod both without and with the pods to which it is promised."""
        pods, template = self._rules.pods, self._rules.pods[pod]
        yield from scheduler.refusals(template, self._cluster)
        for node, nominees in self._nominees.items():
            waiting = (pods[x] for x in nominees if x != pod and self._found.node[x] == PENDING)
            ahead = [other for other in waiting if other.priority >= template.priority]
            if ahead and has_room[node]:
                with self._running(ahead):
                    refusals = list(scheduler.refusals(template, self._cluster))
                is_node = np.arange(len(has_room)) == node
                yield from ((rule, refused & is_node) for rule, refused in refusals)

    @contextlib.contextmanager
    def _running(self, nominees: list[Template]) -> Iterator[None]:
        for nominee in nominees:
            self._cluster.census.add(nominee, nominee.nominated)
        yield
        for nominee in nominees:
            self._cluster.census.add(nominee, nominee.nominated, -1)
