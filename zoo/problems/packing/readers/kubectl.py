"""Pods and nodes from the JSON or YAML that `kubectl get` writes."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import yaml

from zoo.core.options import Waivers
from zoo.errors import UserError, require
from zoo.kubernetes import objects, resources
from zoo.kubernetes.constraints import Node, NodeTable
from zoo.kubernetes.objects import Pod
from zoo.problems.packing.instances import MAX_PODS, WHOLE_GPU
from zoo.problems.packing.readers.listing import NodeList, PodList

_EXPECTED = "this is not what `kubectl get nodes,pods -A -o json` or `-o yaml` writes."


class _Loader(yaml.CSafeLoader):
    """Takes a bare `=` as text, as kubectl does."""


_Loader.add_constructor("tag:yaml.org,2002:value", _Loader.construct_yaml_str)


class Objects(NamedTuple):
    pods: list[Pod]
    nodes: list[Node]


def parse(*documents: Any) -> Objects:
    """Reads lists of pods, nodes and namespaces, or single ones."""
    by_kind: dict[str, list[Any]] = {"Pod": [], "Node": [], "Namespace": []}
    for content in documents:
        require(isinstance(content, Mapping) and "kind" in content, _EXPECTED)
        items = content.get("items", [content])
        require(isinstance(items, list) and all(isinstance(x, Mapping) for x in items), _EXPECTED)
        for item in items:
            # The API server, unlike kubectl, names the kind only once for a list.
            kind = str(item.get("kind") or str(content["kind"]).removesuffix("List"))
            require(
                kind in by_kind,
                f"it holds a {kind}, but only pods, nodes and namespaces can be read.",
            )
            by_kind[kind].append(item)
    namespaces = dict(map(objects.parse_namespace, by_kind["Namespace"]))
    pods = [objects.parse_pod(item, namespaces) for item in by_kind["Pod"]]
    return Objects(pods, list(map(objects.parse_node, by_kind["Node"])))


def parse_yaml(written: str) -> Objects:
    try:
        documents = list(yaml.load_all(written, _Loader))
    except (yaml.YAMLError, ValueError) as error:
        raise UserError(f"not valid YAML: {' '.join(str(error).split())}") from None
    return parse(*filter(None, documents))


def list_pods(pods: Sequence[Pod]) -> PodList:
    templates = [pod.template for pod in pods]
    requests = np.array([resources.main_amounts(dict(x.requests)) for x in templates], float)
    names, nodes = [pod.name for pod in pods], [pod.node for pod in pods]
    return PodList(names, requests.reshape(-1, 3) * [1, 1, WHOLE_GPU], templates, nodes)


def list_nodes(nodes: Sequence[Node]) -> NodeList:
    amounts = [
        (*resources.main_amounts(node.allocatable), node.allocatable.get("pods", MAX_PODS))
        for node in nodes
    ]
    return NodeList(NodeTable(nodes), np.array(amounts, float).reshape(-1, 4))


def refuse_dynamic_resources(pods: Sequence[Pod], waivers: Waivers) -> None:
    wanted = {name for pod in pods if not pod.node for name, _ in pod.template.requests}
    for pod in pods:
        for name in wanted.intersection(pod.claimed):
            doubt = (
                f"pod '{pod.name}' got its {name} through dynamic resource allocation (DRA). Nodes "
                "do not list such devices, so they cannot be counted."
            )
            waivers.require(
                "dra", doubt, "waiting pods are to use only the devices that nodes list"
            )
