"""What a pod requires or prefers of other pods: affinity, topology spread and host ports."""

from collections.abc import Iterator, Mapping
from typing import NamedTuple

from zoo.kubernetes.constraints import (
    HOST_LABEL,
    PREFERRED,
    REQUIRED,
    Requirement,
    Requirements,
    read_requirements,
)
from zoo.kubernetes.resources import Json, is_sidecar

Labels = frozenset[tuple[str, str]]
NAMESPACE, REPLICA_OF, DELETED = "/namespace", "/replica-of", "/deleted"
"""Facts about a pod that selectors treat as its labels. No real label's key starts with a slash."""
ANY_ADDRESS = "0.0.0.0"

_NAMESPACE_LABEL = "kubernetes.io/metadata.name"
# By these, kube-scheduler spreads the replicas of a controller unless they state otherwise.
_DEFAULT_SKEWS = {HOST_LABEL: 3, "topology.kubernetes.io/zone": 5}


class Selector(NamedTuple):
    requirements: Requirements
    namespaces: tuple[Requirements, ...]
    """One of these must hold too. Without any, no pod matches."""

    @property
    def anchor(self) -> tuple[str, str] | None:
        """A label that every matching pod has, by which to look them up."""
        exact = (x for x in self.requirements if x.operator == "In" and len(x.values) == 1)
        return next(((x.key, x.values[0]) for x in exact), None)

    def matches(self, labels: Labels) -> bool:
        values = dict(labels)
        return _hold(self.requirements, values) and any(_hold(x, values) for x in self.namespaces)


class Term(NamedTuple):
    """Refers to the nodes that share the label `topology_key` with a matching pod's node."""

    selector: Selector
    topology_key: str


class Spread(NamedTuple):
    selector: Selector
    topology_key: str
    max_skew: int
    min_domains: int = 1
    honours_affinity: bool = True
    honours_taints: bool = False
    is_default: bool = False


class Port(NamedTuple):
    number: int
    protocol: str
    address: str


class Relations(NamedTuple):
    ports: tuple[Port, ...] = ()
    affinity: tuple[Term, ...] = ()
    anti_affinity: tuple[Term, ...] = ()
    spreads: tuple[Spread, ...] = ()
    preferred_terms: tuple[tuple[int, Term], ...] = ()
    """Each has its weight, which is negative for anti-affinity."""
    preferred_spreads: tuple[Spread, ...] = ()


class RelationsReader:
    """Reads one pod's relations.

    Args:
        labels: The pod's labels, with `NAMESPACE` and any `REPLICA_OF`.
        namespaces: The labels of each namespace, if they are known.
    """

    def __init__(self, labels: Mapping[str, str], namespaces: Mapping[str, Mapping[str, str]]):
        self._labels, self._namespaces = labels, namespaces
        self._own_namespace = (Requirement(NAMESPACE, "In", (labels[NAMESPACE],)),)
        self.needs_namespaces = False
        """Whether a required term chooses namespaces by unknown labels, and so applies to all."""

    def read(self, spec: Json) -> Relations:
        near, apart = (
            (spec.get("affinity") or {}).get(key) or {}
            for key in ("podAffinity", "podAntiAffinity")
        )
        preferred = tuple(
            (sign * int(each["weight"]), self._term(each["podAffinityTerm"]))
            for sign, kind in ((1, near), (-1, apart))
            for each in kind.get(PREFERRED) or []
        )
        self.needs_namespaces = False  # A guess about a preference does no harm.
        spreads = spec.get("topologySpreadConstraints") or []
        soft = [x for x in spreads if x["whenUnsatisfiable"] == "ScheduleAnyway"]
        return Relations(
            tuple(_host_ports(spec)),
            tuple(map(self._term, near.get(REQUIRED) or [])),
            tuple(map(self._term, apart.get(REQUIRED) or [])),
            tuple(self._spread(x) for x in spreads if x not in soft),
            preferred,
            tuple(map(self._spread, soft)) if spreads else self._default_spreads(),
        )

    def _term(self, term: Json) -> Term:
        named = tuple(map(str, term.get("namespaces") or ()))
        namespaces: list[Requirements] = [(Requirement(NAMESPACE, "In", named),)] if named else []
        if term.get("namespaceSelector") is not None:
            namespaces.append(self._chosen_namespaces(read_requirements(term["namespaceSelector"])))
        selector = Selector(self._requirements(term), tuple(namespaces or [self._own_namespace]))
        if term.get("labelSelector") is None:
            selector = Selector((), ())
        return Term(selector, str(term["topologyKey"]))

    def _chosen_namespaces(self, wanted: Requirements) -> Requirements:
        if all(requirement.key == _NAMESPACE_LABEL for requirement in wanted):
            return tuple(requirement._replace(key=NAMESPACE) for requirement in wanted)
        if not self._namespaces:
            self.needs_namespaces = True
            return ()
        names = (name for name, labels in self._namespaces.items() if _hold(wanted, labels))
        return (Requirement(NAMESPACE, "In", tuple(names)),)

    def _spread(self, given: Json) -> Spread:
        has_selector = given.get("labelSelector") is not None
        return Spread(
            self._staying(self._requirements(given) if has_selector else ()),
            str(given["topologyKey"]),
            int(given["maxSkew"]),
            int(given.get("minDomains") or 1),
            honours_affinity=given.get("nodeAffinityPolicy") != "Ignore",
            honours_taints=given.get("nodeTaintsPolicy") == "Honor",
        )

    def _default_spreads(self) -> tuple[Spread, ...]:
        if REPLICA_OF not in self._labels:
            return ()
        siblings = self._staying((Requirement(REPLICA_OF, "In", (self._labels[REPLICA_OF],)),))
        return tuple(Spread(siblings, *each, is_default=True) for each in _DEFAULT_SKEWS.items())

    def _staying(self, requirements: Requirements) -> Selector:
        """Spreading counts no pod that is being deleted, and none at all by an empty selector."""
        namespaces = (self._own_namespace,) if requirements else ()
        return Selector((*requirements, Requirement(DELETED, "DoesNotExist")), namespaces)

    def _requirements(self, given: Json) -> Requirements:
        like_its_own = (
            Requirement(key, operator, (self._labels[key],))
            for field, operator in (("matchLabelKeys", "In"), ("mismatchLabelKeys", "NotIn"))
            for key in given.get(field) or []
            if key in self._labels
        )
        return (*read_requirements(given.get("labelSelector") or {}), *like_its_own)


def _hold(requirements: Requirements, labels: Mapping[str, str]) -> bool:
    return all(requirement.holds(labels.get(requirement.key)) for requirement in requirements)


def _host_ports(spec: Json) -> Iterator[Port]:
    for container in [*spec["containers"], *filter(is_sidecar, spec.get("initContainers") or [])]:
        for port in container.get("ports") or []:
            on_host = port.get("containerPort") if spec.get("hostNetwork") else None
            if number := port.get("hostPort") or on_host:
                protocol, address = port.get("protocol") or "TCP", port.get("hostIP") or ANY_ADDRESS
                yield Port(int(number), str(protocol), str(address))
