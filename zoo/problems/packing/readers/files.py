"""Reading an instance from its pods, its nodes and its workload, each in either format."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from zoo.core.inputs import is_path
from zoo.errors import require
from zoo.files import tables, text
from zoo.problems.packing.instances import Instance, Options
from zoo.problems.packing.readers import kubectl, listing, tabular
from zoo.problems.packing.readers.listing import NodeList, PodList

MAX_JSON_BYTES = 2 << 30


def is_table(content: Any) -> bool:
    return not (isinstance(content, Mapping) and "kind" in content)


def read_instance(source: Any, options: Options) -> Instance:
    content = _open(source, options)
    pods = _pods(content, options.times)
    if options.nodes is None:
        has_nodes = isinstance(content, kubectl.Objects) and content.nodes
        require(has_nodes, "these are the pods. Name the nodes with --nodes.")
        nodes = _nodes(content)
    else:
        with text.naming(_name(options.nodes, "--nodes")):
            nodes = _nodes(cluster := _open(options.nodes, options))
        if isinstance(cluster, kubectl.Objects):
            listed = set(pods.names)
            running = (pod for pod in cluster.pods if pod.node and not pod.has_finished)
            if others := [pod for pod in running if pod.name not in listed]:
                pods = pods.followed_by(kubectl.list_pods(others))
    instance = listing.assemble(pods, nodes, read_workload(options))
    listing.warn_of_misfits(instance)
    return instance


def read_workload(options: Options) -> PodList | None:
    if options.workload is None:
        return None
    with text.naming(_name(options.workload, "--workload")):
        return _pods(_open(options.workload, options), None, is_sample=True)


def _name(source: Any, flag: str) -> object:
    return source if is_path(source) else flag


def _open(source: Any, options: Options) -> tables.Table | kubectl.Objects:
    if not is_path(source):
        return options.table_from(source) if is_table(source) else kubectl.parse(source)
    path = Path(source)
    require(path.exists(), "no such file or folder.")
    require(path.suffix.lower() not in (".yaml", ".yml"), "this is YAML. Use kubectl's `-o json`.")
    if path.suffix.lower() != ".json":
        return options.open_table(path)
    return kubectl.parse(text.parse_json(text.read_text(path, MAX_JSON_BYTES, options.encoding)))


def _pods(
    content: tables.Table | kubectl.Objects,
    times: str | None,
    is_sample: bool = False,
) -> PodList:
    if isinstance(content, kubectl.Objects):
        require(times is None, "--times names the columns of a table, and this is kubectl's JSON.")
        chosen = [pod for pod in content.pods if is_sample or not pod.has_finished]
        kubectl.warn_of_ignored([pod for pod in chosen if not (is_sample or pod.node)])
        pods = kubectl.list_pods(chosen)
    else:
        pods = tabular.read_pods(content, times, is_sample)
    require(len(pods.names) > 0, "there are no pods, or only finished ones.")
    return pods


def _nodes(content: tables.Table | kubectl.Objects) -> NodeList:
    if isinstance(content, kubectl.Objects):
        return kubectl.list_nodes(content.nodes)
    return tabular.read_nodes(content)
