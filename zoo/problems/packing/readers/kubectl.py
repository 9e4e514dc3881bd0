"""Pods and nodes from the JSON that `kubectl get -o json` writes."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from zoo.errors import first_few, require, warn_once
from zoo.kubernetes import objects
from zoo.kubernetes.objects import Node, Pod
from zoo.problems.packing.instances import WHOLE_GPU
from zoo.problems.packing.readers.listing import NodeList, PodList


class Objects(NamedTuple):
    pods: list[Pod]
    nodes: list[Node]


def parse(content: Any) -> Objects:
    """Reads a list of pods, of nodes or of both, or a single one."""
    expected = (
        "this is not what `kubectl get pods -A -o json` or `kubectl get nodes -o json` writes."
    )
    require(isinstance(content, Mapping) and "kind" in content, expected)
    items, found = content.get("items", [content]), Objects([], [])
    require(isinstance(items, list) and all(isinstance(item, Mapping) for item in items), expected)
    for item in items:
        # The API server, unlike kubectl, names the kind only once for a list.
        kind = item.get("kind") or str(content["kind"]).removesuffix("List")
        require(kind in ("Pod", "Node"), f"it holds a {kind}, but only pods and nodes can be read.")
        if kind == "Pod":
            found.pods.append(objects.parse_pod(item))
        else:
            found.nodes.append(objects.parse_node(item))
    return found


def list_pods(pods: Sequence[Pod]) -> PodList:
    requests = np.array([(pod.cpu, pod.memory, pod.gpus * WHOLE_GPU) for pod in pods], float)
    names, nodes = [pod.name for pod in pods], [pod.node for pod in pods]
    return PodList(names, requests.reshape(-1, 3), [pod.constraint for pod in pods], nodes)


def list_nodes(nodes: Sequence[Node]) -> NodeList:
    resources = np.array([(node.cpu, node.memory, node.gpus, node.pods) for node in nodes], float)
    return NodeList([node.name for node in nodes], resources, [node.traits for node in nodes])


def warn_of_ignored(pods: Sequence[Pod]) -> None:
    names = defaultdict(list)
    for pod in pods:
        for field in pod.ignored:
            names[field].append(f"'{pod.name}'")
    for field, own in names.items():
        warn_once(f"The answer does not honour {field}, which is set for {first_few(own, 3)}.")
