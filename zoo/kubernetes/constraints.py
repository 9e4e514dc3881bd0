"""Which nodes a pod may run on, by labels, taints and cordons."""

import functools
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

MODEL_LABEL = "nvidia.com/gpu.product"
NAME_FIELD = "metadata.name"
OPERATORS = ("In", "NotIn", "Exists", "DoesNotExist", "Gt", "Lt")

Requirement = tuple[str, str, tuple[str, ...]]
"""A label's key, one of `OPERATORS`, and values."""


class Taint(NamedTuple):
    key: str
    value: str
    effect: str


class Toleration(NamedTuple):
    """An empty key or effect matches all, and so does a value of None."""

    key: str
    value: str | None
    effect: str

    def covers(self, taint: Taint) -> bool:
        return (
            self.key in ("", taint.key)
            and self.value in (None, taint.value)
            and self.effect in ("", taint.effect)
        )


class Traits(NamedTuple):
    """What constraints can see of a node. A cordon is a taint here."""

    labels: Mapping[str, str]
    taints: tuple[Taint, ...] = ()


class Constraint(NamedTuple):
    selector: tuple[Requirement, ...] = ()
    """All of these must hold."""
    alternatives: tuple[tuple[Requirement, ...], ...] | None = None
    """The terms of a required node affinity. All requirements of one of them must hold."""
    tolerations: tuple[Toleration, ...] = ()


class Matcher:
    """Applies constraints to a fixed list of nodes, and remembers the results."""

    def __init__(self, names: Sequence[str], traits: Sequence[Traits]):
        self._names, self._traits = names, traits
        kinds: dict[tuple[Taint, ...], int] = {}
        self._taint_kind = np.array([kinds.setdefault(t.taints, len(kinds)) for t in traits], int)
        self._taint_kinds = list(kinds)
        self._label = functools.lru_cache(256)(self._read_label)
        self.allows = functools.lru_cache(4096)(self._allows)

    def _allows(self, constraint: Constraint) -> np.ndarray:
        tolerated = [
            all(any(each.covers(taint) for each in constraint.tolerations) for taint in taints)
            for taints in self._taint_kinds
        ]
        found: np.ndarray = np.array(tolerated)[self._taint_kind] & self._all(constraint.selector)
        if constraint.alternatives is not None:
            # An empty term matches no node.
            found &= np.any([self._all(term) for term in constraint.alternatives if term], axis=0)
        return found

    def _all(self, requirements: Sequence[Requirement]) -> np.ndarray:
        found = np.ones(len(self._names), bool)
        for key, operator, values in requirements:
            has, text = self._label(key)
            if operator in ("In", "NotIn"):
                has = has & np.isin(text, values)
            elif operator in ("Gt", "Lt"):
                difference = np.array(list(map(_integer, text))) - _integer("".join(values))
                has = difference > 0 if operator == "Gt" else difference < 0
            found &= ~has if operator in ("NotIn", "DoesNotExist") else has
        return found

    def _read_label(self, key: str) -> tuple[np.ndarray, np.ndarray]:
        values = self._names if key == NAME_FIELD else [t.labels.get(key) for t in self._traits]
        return np.array([x is not None for x in values]), np.array([x or "" for x in values])


def _integer(text: str) -> float:
    return float(text) if text.removeprefix("-").isdecimal() else np.nan
