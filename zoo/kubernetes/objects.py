"""Pods and nodes, read from the JSON of the Kubernetes API. This does not need its client."""

import contextlib
import functools
import sys
from collections.abc import Iterator, Mapping
from typing import NamedTuple

from zoo.errors import UserError, require
from zoo.files import text
from zoo.kubernetes import constraints, relations, resources
from zoo.kubernetes.constraints import Constraint, Node, Requirements, Taint, label_text
from zoo.kubernetes.relations import Labels, Relations
from zoo.kubernetes.resources import GPU_RESOURCES, Json

DOUBTS = {
    "gates": "It has a scheduling gate, so the scheduler does not consider it yet.",
    "volumes": "It has a persistent volume, which may be tied to a zone or a node.",
    "resource_claims": "It has a resource claim, and the nodes' devices are not known.",
    "gangs": "It belongs to a gang, whose pods may start only together.",
    "namespaces": "Its affinity chooses namespaces by their labels, which the input does not list.",
}
"""Why it cannot be told from pods and nodes alone where a pod may run, by each doubt's name."""

_DISKS = {
    *("persistentVolumeClaim", "ephemeral", "awsElasticBlockStore", "azureDisk"),
    *("gcePersistentDisk", "iscsi", "rbd"),
}
_REPLICATING = "ReplicaSet", "StatefulSet", "ReplicationController"


class Template(NamedTuple):
    """All that decides where a pod goes. Replicas share one."""

    requests: tuple[tuple[str, int], ...] = ()
    """Each resource with its amount, as from `resources.amounts`."""
    constraint: Constraint = Constraint()
    preferred_nodes: tuple[tuple[int, Requirements], ...] = ()
    labels: Labels = frozenset({(relations.NAMESPACE, "default")})
    relations: Relations = Relations()
    priority: int = 0
    nominated: str = ""
    """The node on which the scheduler is making room for it."""
    is_daemon: bool = False
    """Whether it is tied to one node, as a DaemonSet's pod is, and so not part of a workload."""
    doubts: tuple[str, ...] = ()
    """Names from `DOUBTS`."""


class Pod(NamedTuple):
    name: str
    """The namespace and the name, as in `default/web-1`."""
    uid: str
    node: str
    """The node that it is bound to, or ""."""
    template: Template
    is_over: bool = False
    """Whether it has finished, or is being deleted before it had a node."""
    claimed: tuple[str, ...] = ()
    """The resources that it got through dynamic resource allocation."""


def parse_pod(item: Json, namespaces: Mapping[str, Mapping[str, str]] | None = None) -> Pod:
    """Reads a pod. `namespaces` has the labels of each namespace, if they are known."""
    with _reading(item, "pod") as name:
        metadata, spec, status = item["metadata"], item["spec"], item.get("status") or {}
        node = sys.intern(str(spec.get("nodeName") or ""))
        has_finished = status.get("phase") in ("Succeeded", "Failed")
        return Pod(
            name,
            str(metadata.get("uid") or name),
            node,
            _shared(_template(metadata, spec, status, namespaces or {})),
            is_over=has_finished or bool(metadata.get("deletionTimestamp") and not node),
            claimed=tuple(resources.claimed_resources(status)),
        )


def parse_node(item: Json) -> Node:
    with _reading(item, "node") as name:
        spec, status = item.get("spec") or {}, item.get("status") or {}
        allocatable = resources.amounts(status.get("allocatable") or status.get("capacity"))
        taints = tuple(
            Taint(str(taint["key"]), label_text(taint.get("value")), str(taint["effect"]))
            for taint in spec.get("taints") or []
        )
        labels = _labels(item["metadata"])
        return Node(name, dict(allocatable), labels, taints, bool(spec.get("unschedulable")))


def parse_namespace(item: Json) -> tuple[str, dict[str, str]]:
    with _reading(item, "namespace") as name:
        return name, _labels(item["metadata"])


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
        except (TypeError, AttributeError, ValueError, OverflowError):
            raise UserError("a field has another type than Kubernetes gives it.") from None


@functools.lru_cache(maxsize=8192)
def _shared(template: Template) -> Template:
    """Returns an equal template that was seen before, so that replicas take no further memory."""
    return template


def _labels(metadata: Json) -> dict[str, str]:
    given = metadata.get("labels") or {}
    return {sys.intern(str(key)): sys.intern(label_text(value)) for key, value in given.items()}


def _template(
    metadata: Json, spec: Json, status: Json, namespaces: Mapping[str, Mapping[str, str]]
) -> Template:
    owners = {owner["kind"]: owner for owner in metadata.get("ownerReferences") or []}
    labels = _labels(metadata) | {relations.NAMESPACE: str(metadata.get("namespace") or "default")}
    for kind in owners.keys() & _REPLICATING:
        labels[relations.REPLICA_OF] = f"{kind}/{owners[kind]['name']}"
    if metadata.get("deletionTimestamp"):
        labels[relations.DELETED] = ""
    requests = resources.pod_requests(spec, status)
    constraint = constraints.read_constraint(spec, tuple(x for x in GPU_RESOURCES if requests[x]))
    is_daemon = "DaemonSet" in owners or "Node" in owners or constraint.is_pin
    reader = relations.RelationsReader(labels, namespaces)
    related = reader.read(spec)
    doubts = {
        "gates": spec.get("schedulingGates"),
        "volumes": any(_DISKS.intersection(volume) for volume in spec.get("volumes") or []),
        "resource_claims": spec.get("resourceClaims"),
        "gangs": spec.get("schedulingGroup") or spec.get("workloadRef"),
        "namespaces": reader.needs_namespaces,
    }
    is_bound = bool(spec.get("nodeName"))
    return Template(
        tuple(requests.items()),
        Constraint() if is_daemon and is_bound else constraint,
        constraints.read_preferred_nodes(spec),
        frozenset(labels.items()),
        related,
        int(spec.get("priority") or 0),
        "" if is_bound else str(status.get("nominatedNodeName") or ""),
        is_daemon,
        tuple(name for name, applies in doubts.items() if applies),
    )
