"""Nodes, and which of them a pod may or would rather run on, by labels, taints and cordons."""

import functools
import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from zoo.errors import require
from zoo.kubernetes.resources import GPU_RESOURCES, Json

MODEL_LABEL, HOST_LABEL = "nvidia.com/gpu.product", "kubernetes.io/hostname"
NAME_FIELD = "metadata.name"
REQUIRED, PREFERRED = (
    f"{x}DuringSchedulingIgnoredDuringExecution" for x in ("required", "preferred")
)

_OPERATORS = ("In", "NotIn", "Exists", "DoesNotExist", "Gt", "Lt")
_SOFT = "PreferNoSchedule"


class Requirement(NamedTuple):
    key: str
    operator: str
    values: tuple[str, ...] = ()

    def holds(self, value: str | None) -> bool:
        """`value` is the label's, or None if there is no such label."""
        if self.operator in ("In", "NotIn"):
            return (value in self.values) == (self.operator == "In")
        if self.operator in ("Exists", "DoesNotExist"):
            return (value is not None) == (self.operator == "Exists")
        difference = _integer(value or "") - _integer("".join(self.values))
        return difference > 0 if self.operator == "Gt" else difference < 0


Requirements = tuple[Requirement, ...]
"""All of these must hold."""


class Taint(NamedTuple):
    key: str
    value: str
    effect: str


class Toleration(NamedTuple):
    """An empty key or effect matches all."""

    key: str
    value: Requirement
    effect: str

    def covers(self, taint: Taint) -> bool:
        is_about_it = self.key in ("", taint.key) and self.effect in ("", taint.effect)
        return is_about_it and self.value.holds(taint.value)


class Node(NamedTuple):
    name: str
    allocatable: Mapping[str, int]
    labels: Mapping[str, str]
    taints: tuple[Taint, ...] = ()
    is_cordoned: bool = False


class Constraint(NamedTuple):
    """What a pod requires of a node, whichever pods run there."""

    selector: Requirements = ()
    alternatives: tuple[Requirements, ...] | None = None
    """The terms of a required node affinity, one of which must hold."""
    tolerations: tuple[Toleration, ...] = ()
    makes: tuple[str, ...] = ()
    """The `GPU_RESOURCES` that it asks for."""

    @property
    def is_pin(self) -> bool:
        """Whether it names a single node."""
        terms = self.alternatives or ()
        requirements = self.selector + (terms[0] if len(terms) == 1 else ())
        return any(
            key in (NAME_FIELD, HOST_LABEL) and operator == "In" and len(values) == 1
            for key, operator, values in requirements
        )

    def tolerates(self, taint: Taint) -> bool:
        return any(toleration.covers(taint) for toleration in self.tolerations)


_CORDON = Taint("node.kubernetes.io/unschedulable", "", "NoSchedule")


class NodeTable:
    """A fixed list of nodes. Each method returns an array with an entry for each of them."""

    def __init__(self, nodes: Sequence[Node]):
        self._nodes, self.names = nodes, [node.name for node in nodes]
        self.index = {name: position for position, name in enumerate(self.names)}
        kinds: dict[tuple[Taint, ...], int] = {}
        self._taint_kind = np.array([kinds.setdefault(x.taints, len(kinds)) for x in nodes], int)
        self._taint_kinds = list(kinds)
        self._is_cordoned = np.array([node.is_cordoned for node in nodes], bool)
        self._label = functools.lru_cache(256)(self._read_label)
        self.allocatable = functools.lru_cache(256)(self._allocatable)
        self.allows = functools.lru_cache(1024)(self._allows)

    def __len__(self) -> int:
        return len(self.names)

    def spread_out(self, by_name: Mapping[str, float]) -> np.ndarray:
        """Turns amounts by node's name into an array. Other nodes' amounts are dropped."""
        found = np.zeros(len(self) + 1)
        found[[self.index.get(name, -1) for name in by_name]] = list(by_name.values())
        return found[:-1]

    def domains(self, key: str) -> np.ndarray:
        """Numbers the values of a label from 1, with 0 for a node that lacks the label."""
        return self._label(key)[0]

    def meets(self, requirements: Requirements) -> np.ndarray:
        found = np.ones(len(self), bool)
        for requirement in requirements:
            domains, values = self._label(requirement.key)
            found &= np.array(list(map(requirement.holds, values)))[domains]
        return found

    def selected_by(self, constraint: Constraint) -> np.ndarray:
        found = self.meets(constraint.selector)
        if constraint.alternatives is not None:
            # An empty term matches no node.
            found &= np.any([self.meets(term) for term in constraint.alternatives if term], axis=0)
        return found

    def untolerated(self, constraint: Constraint, soft: bool) -> np.ndarray:
        """Counts the taints that a pod does not tolerate. `PreferNoSchedule` ones are soft."""
        counts = [
            sum((x.effect == _SOFT) == soft and not constraint.tolerates(x) for x in taints)
            for taints in self._taint_kinds
        ]
        return np.array(counts, int)[self._taint_kind]

    def _allows(self, constraint: Constraint) -> np.ndarray:
        found = self.selected_by(constraint) & (self.untolerated(constraint, soft=False) == 0)
        if not constraint.tolerates(_CORDON):
            found &= ~self._is_cordoned
        has_none = sum(map(self.allocatable, GPU_RESOURCES)) == 0
        for make in constraint.makes:
            found &= (self.allocatable(make) > 0) | has_none
        return np.asarray(found)

    def _allocatable(self, resource: str) -> np.ndarray:
        unstated = math.inf if resource == "pods" else 0
        return np.array([node.allocatable.get(resource, unstated) for node in self._nodes], float)

    def _read_label(self, key: str) -> tuple[np.ndarray, list[str | None]]:
        values = self.names if key == NAME_FIELD else [x.labels.get(key) for x in self._nodes]
        numbers: dict[str | None, int] = {None: 0}
        return np.array([numbers.setdefault(x, len(numbers)) for x in values], int), list(numbers)


def read_constraint(spec: Json, makes: tuple[str, ...]) -> Constraint:
    required = _node_affinity(spec).get(REQUIRED)
    terms = tuple(map(read_requirements, required["nodeSelectorTerms"])) if required else None
    selector = read_requirements({"matchLabels": spec.get("nodeSelector")})
    return Constraint(
        selector, terms, tuple(map(_toleration, spec.get("tolerations") or [])), makes
    )


def read_preferred_nodes(spec: Json) -> tuple[tuple[int, Requirements], ...]:
    """Returns the weight and the requirements of each preferred node affinity."""
    terms = _node_affinity(spec).get(PREFERRED) or []
    weighted = ((int(term["weight"]), read_requirements(term["preference"])) for term in terms)
    return tuple((weight, requirements) for weight, requirements in weighted if requirements)


def read_requirements(selector: Json) -> Requirements:
    """Reads a label selector, or a term of a node affinity."""
    labels = selector.get("matchLabels") or {}
    found = [Requirement(str(key), "In", (label_text(value),)) for key, value in labels.items()]
    for each in [*(selector.get("matchExpressions") or []), *(selector.get("matchFields") or [])]:
        require(each["operator"] in _OPERATORS, f"'{each['operator']}' is no operator.")
        values = tuple(map(label_text, each.get("values") or ()))
        found.append(Requirement(str(each["key"]), each["operator"], values))
    return tuple(found)


def label_text(value: object) -> str:
    """In YAML that was written by hand, a value such as true or 3 may have no quotes."""
    return "" if value is None else str(value).lower() if isinstance(value, bool) else str(value)


def _node_affinity(spec: Json) -> Json:
    return dict((spec.get("affinity") or {}).get("nodeAffinity") or {})


def _toleration(given: Json) -> Toleration:
    operator = given.get("operator") or "Equal"
    require(operator in ("Equal", "Exists", "Gt", "Lt"), f"'{operator}' is no operator.")
    value = Requirement("", operator.replace("Equal", "In"), (label_text(given.get("value")),))
    return Toleration(str(given.get("key") or ""), value, str(given.get("effect") or ""))


def _integer(text: str) -> float:
    return float(text) if text.removeprefix("-").isdecimal() else math.nan
