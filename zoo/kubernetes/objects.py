"""Pods and nodes, read from the JSON of the Kubernetes API. This does not need its client."""

import abc
import contextlib
import decimal
import functools
import math
import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from zoo.errors import UserError, require
from zoo.files import text
from zoo.kubernetes import constraints
from zoo.kubernetes.constraints import Constraint, Requirement, Taint, Toleration, Traits

Json = dict[str, Any]

GPU_RESOURCES = ("nvidia.com/gpu", "amd.com/gpu")

_QUANTITY = re.compile(
    r"\+?([0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE]([-+]?[0-9]{1,2})|([KMGTPE]i|[numkMGTPE]))?"
)
_FACTORS = {
    **{f"{prefix}i": decimal.Decimal(1024) ** n for n, prefix in enumerate("KMGTPE", 1)},
    **{prefix: decimal.Decimal(1000) ** n for n, prefix in enumerate("num kMGTPE", -3)},
}
_COUNTED = "cpu", "memory", *GPU_RESOURCES
_CORDON = Taint("node.kubernetes.io/unschedulable", "", "NoSchedule")
_REQUIRED, _PREFERRED = (
    f"{x}DuringSchedulingIgnoredDuringExecution" for x in ("required", "preferred")
)
_IGNORED_FIELDS = "topologySpreadConstraints", "resourceClaims", "schedulingGates", "priority"


class Pod(NamedTuple):
    name: str
    """The namespace and the name, as in `default/web-1`."""
    uid: str
    node: str
    """The node that it is bound to, or ""."""
    cpu: float
    """Thousandths of a CPU."""
    memory: float
    """MiB."""
    gpus: float
    constraint: Constraint
    labels: Mapping[str, str]
    has_finished: bool
    ignored: tuple[str, ...]
    """The fields that limit where or when it may run, but that are not in `constraint`."""


class Node(NamedTuple):
    name: str
    cpu: float
    memory: float
    gpus: float
    pods: float
    traits: Traits


class Snapshot(NamedTuple):
    nodes: Sequence[Node]
    """This is the same object until a node changes."""
    pods: Sequence[Pod]
    """Those that run on one of the nodes, or wait for one."""


class Ranker(abc.ABC):
    """A model's opinion of the nodes of a live cluster."""

    @abc.abstractmethod
    def __call__(self, pod: Pod, candidates: Sequence[str], cluster: Snapshot) -> dict[str, float]:
        """Scores the candidates that it accepts. Higher is better, and the first wins a tie."""

    @abc.abstractmethod
    def warm_up(self) -> None:
        """Calls the model once, so that no real request waits for it to compile."""


@functools.lru_cache(maxsize=4096)
def quantity(written: str) -> float:
    """Parses a quantity such as `500m`, `1.5Gi` or `129e6`. Returns NaN if it is malformed."""
    if not (match := _QUANTITY.fullmatch(written)):
        return math.nan
    return float(decimal.Decimal(f"{match[1]}e{match[2] or 0}") * _FACTORS[match[3] or " "])


def parse_pod(item: Json) -> Pod:
    with _reading(item, "pod") as name:
        metadata, spec = item["metadata"], item["spec"]
        requests = _requests(spec)
        others = [f"the request for {key}" for key in +requests if key not in _COUNTED]
        return Pod(
            name,
            metadata.get("uid") or name,
            str(spec.get("nodeName") or ""),
            *_amounts(requests),
            _constraint(spec, requests),
            dict(metadata.get("labels") or {}),
            (item.get("status") or {}).get("phase") in ("Succeeded", "Failed"),
            (*_ignored(spec), *others),
        )


def parse_node(item: Json) -> Node:
    with _reading(item, "node") as name:
        spec, status = item.get("spec") or {}, item.get("status") or {}
        resources = _resources(status.get("allocatable") or status.get("capacity"))
        taints = [
            Taint(str(taint["key"]), str(taint.get("value") or ""), str(taint["effect"]))
            for taint in spec.get("taints") or []
            if taint["effect"] != "PreferNoSchedule"
        ]
        if spec.get("unschedulable"):
            taints.append(_CORDON)
        labels = {key: str(value) for key, value in (item["metadata"].get("labels") or {}).items()}
        # So that a pod gets the make of GPU that it asks for.
        labels |= {key: "" for key in GPU_RESOURCES if resources[key]}
        traits = Traits(labels, tuple(taints))
        return Node(name, *_amounts(resources), resources.get("pods", math.inf), traits)


@contextlib.contextmanager
def _reading(item: Json, kind: str) -> Iterator[str]:
    """Yields the object's name, and puts that in any error."""
    metadata = item.get("metadata")
    require(isinstance(metadata, Mapping) and metadata.get("name"), f"a {kind} has no name.")
    name = "/".join(
        str(item["metadata"][key]) for key in ("namespace", "name") if item["metadata"].get(key)
    )
    with text.naming(f"{kind} '{name}'"):
        try:
            yield name
        except UserError:
            raise
        except KeyError as error:
            raise UserError(f"the field {error} is missing.") from None
        except (TypeError, AttributeError, ValueError):
            raise UserError("a field has another type than Kubernetes gives it.") from None


def _resources(given: Mapping[str, Any] | None) -> Counter[str]:
    found: Any = Counter({key: quantity(str(value)) for key, value in (given or {}).items()})
    for key, value in found.items():
        if math.isnan(value):
            raise UserError(
                f"{key} is {(given or {})[key]!r}, not a quantity such as 500m, 2 or 1.5Gi."
            )
    return found


def _amounts(resources: Counter[str]) -> tuple[float, float, float]:
    gpus = sum(resources[key] for key in GPU_RESOURCES)
    require(gpus % 1 == 0, f"Kubernetes has only whole GPUs, and here are {gpus:g}.")
    return 1000 * resources["cpu"], resources["memory"] / 2**20, gpus


def _requests(spec: Json) -> Counter[str]:
    """Returns the most that the pod needs at any time, as the scheduler counts it."""

    def own(container: Json) -> Counter[str]:
        resources = container.get("resources") or {}
        # A limit stands in for a request that is not given.
        return _resources({**(resources.get("limits") or {}), **(resources.get("requests") or {})})

    # Init containers run one at a time, beside the sidecars that have started before them.
    sidecars, starting = Counter[str](), Counter[str]()
    for container in spec.get("initContainers") or []:
        if container.get("restartPolicy") == "Always":
            sidecars += own(container)
        else:
            starting |= sidecars + own(container)
    containers = sum(map(own, spec["containers"]), sidecars) | starting
    of_whole_pod = _resources((spec.get("resources") or {}).get("requests"))
    return Counter({**containers, **of_whole_pod}) + _resources(spec.get("overhead"))


def _constraint(spec: Json, requests: Counter[str]) -> Constraint:
    selector = [
        (key, "In", (str(value),)) for key, value in (spec.get("nodeSelector") or {}).items()
    ]
    makes: list[Requirement] = [(key, "Exists", ()) for key in GPU_RESOURCES if requests[key]]
    required = ((spec.get("affinity") or {}).get("nodeAffinity") or {}).get(_REQUIRED)
    terms = tuple(map(_term, required["nodeSelectorTerms"])) if required else None
    tolerations = (
        Toleration(
            str(each.get("key") or ""),
            None if each.get("operator") == "Exists" else str(each.get("value") or ""),
            str(each.get("effect") or ""),
        )
        for each in spec.get("tolerations") or []
    )
    return Constraint((*selector, *makes), terms, tuple(tolerations))


def _term(term: Json) -> tuple[Requirement, ...]:
    found = []
    for each in [*(term.get("matchExpressions") or []), *(term.get("matchFields") or [])]:
        require(each["operator"] in constraints.OPERATORS, f"'{each['operator']}' is no operator.")
        found.append(
            (str(each["key"]), each["operator"], tuple(map(str, each.get("values") or ())))
        )
    return tuple(found)


def _ignored(spec: Json) -> list[str]:
    affinity = spec.get("affinity") or {}
    ports = (port for container in spec["containers"] for port in container.get("ports") or [])
    stated = {
        **{field: spec.get(field) for field in _IGNORED_FIELDS},
        **{field: affinity.get(field) for field in ("podAffinity", "podAntiAffinity")},
        "a preferred nodeAffinity": (affinity.get("nodeAffinity") or {}).get(_PREFERRED),
        "hostPort": any(port.get("hostPort") for port in ports),
        "the location of a persistent volume": any(
            "persistentVolumeClaim" in volume or "ephemeral" in volume
            for volume in spec.get("volumes") or []
        ),
    }
    return [name for name, value in stated.items() if value]
