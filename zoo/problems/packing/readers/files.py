"""Reading an instance from its pods, its nodes and its workload, each in either format."""

import dataclasses
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from zoo.core.inputs import is_path
from zoo.core.options import Waivers
from zoo.errors import require
from zoo.files import tables, text
from zoo.problems.packing import workload
from zoo.problems.packing.instances import Instance, Options
from zoo.problems.packing.readers import kubectl, listing, tabular
from zoo.problems.packing.readers.listing import NodeList, PodList

MAX_JSON_BYTES, MAX_YAML_BYTES = 2 << 30, 256 << 20
YAML_SUFFIXES = ".yaml", ".yml"


def is_table(content: Any) -> bool:
    return not (isinstance(content, Mapping) and "kind" in content)


def read_instance(source: Any, options: Options) -> Instance:
    content = cluster = _open(source, options)
    waivers = Waivers(options.ignore)
    if options.nodes is None:
        has_nodes = isinstance(content, kubectl.Objects) and content.nodes
        require(has_nodes, "these are the pods. Name the nodes with --nodes.")
        nodes = _nodes(content, waivers)
    else:
        with text.naming(_name(options.nodes, "--nodes")):
            nodes = _nodes(cluster := _open(options.nodes, options), waivers)
    beside_nodes = []
    if isinstance(cluster, kubectl.Objects):
        beside_nodes = [x for x in cluster.pods if x.node in nodes.table.index and not x.is_over]
    if isinstance(content, kubectl.Objects):
        require(options.times is None, "--times names the columns of a table, and this is not one.")
        own = [pod for pod in content.pods if not pod.is_over]
        if isinstance(cluster, kubectl.Objects):
            # Pods outlive a deleted node for a while, and the scheduler takes no notice of them.
            own = [pod for pod in own if not pod.node or pod.node in nodes.table.index]
        kubectl.refuse_dynamic_resources([*own, *beside_nodes], waivers)
        pods = kubectl.list_pods(own)
    else:
        pods = tabular.read_pods(content, options.times, waivers)
    require(len(pods.names) > 0, "there are no pods, or only finished ones.")
    listed = set(pods.names)
    if others := [pod for pod in beside_nodes if pod.name not in listed]:
        pods = pods.followed_by(kubectl.list_pods(others))
    instance = listing.assemble(pods, nodes, read_workload(options), waivers)
    if isinstance(content, kubectl.Objects):  # A dump shows all its pods at once.
        instance = dataclasses.replace(instance, workload=workload.of_all_pods(instance))
    listing.warn_of_misfits(instance)
    return instance


def read_workload(options: Options) -> PodList | None:
    if options.workload is None:
        return None
    with text.naming(_name(options.workload, "--workload")):
        content = _open(options.workload, options)
        if isinstance(content, kubectl.Objects):
            pods = kubectl.list_pods([pod for pod in content.pods if not pod.template.is_daemon])
        else:
            pods = tabular.read_pods(content, None, None)
        require(len(pods.names) > 0, "there are no pods, or only those of DaemonSets.")
        return pods


def _name(source: Any, flag: str) -> object:
    return source if is_path(source) else flag


def _open(source: Any, options: Options) -> tables.Table | kubectl.Objects:
    if not is_path(source):
        return options.table_from(source) if is_table(source) else kubectl.parse(source)
    path = Path(source)
    require(path.exists(), "no such file or folder.")
    if path.suffix.lower() in YAML_SUFFIXES:
        return kubectl.parse_yaml(text.read_text(path, MAX_YAML_BYTES, options.encoding))
    if path.suffix.lower() != ".json":
        return options.open_table(path)
    return kubectl.parse(text.parse_json(text.read_text(path, MAX_JSON_BYTES, options.encoding)))


def _nodes(content: tables.Table | kubectl.Objects, waivers: Waivers) -> NodeList:
    if isinstance(content, kubectl.Objects):
        return kubectl.list_nodes(content.nodes)
    return tabular.read_nodes(content, waivers)
