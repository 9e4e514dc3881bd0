"""A batch of containers as the user describes it, and as arrays indexed by a model's apps."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from zoo.core.file_options import TableOptions
from zoo.core.options import Waivers, ignore_option, option
from zoo.errors import UserError, require, require_number, require_whole, suggest
from zoo.files.tables.cells import column_key

MAX_APPS, MAX_SLOTS = 64, 64
MAX_NODES, MAX_CONTAINERS = 20_000, 100_000

NodeId = str | int


@dataclasses.dataclass(frozen=True)
class Options(TableOptions):
    """Constraints on every batch. Where a batch states its own too, the stricter one holds."""

    max_replicas: int | None = option(None, "The most containers of one app on a node.", int)
    min_throughput: float = option(
        0.0,
        "The least throughput that any container may have, as a share of its throughput when "
        "alone.",
    )
    partial: bool = option(False, "If a batch does not fit, place as much of it as does.")
    ignore: Any = ignore_option()

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.max_replicas is not None:
            require_whole("max_replicas", self.max_replicas)
        require_number("min_throughput", self.min_throughput)


@dataclasses.dataclass(frozen=True)
class Node:
    name: NodeId
    slots: int | None
    running: Mapping[str, int]


@dataclasses.dataclass(frozen=True)
class Batch:
    """A batch as read from a file, before its app names are matched with a model's."""

    nodes: Sequence[Node]
    containers: Mapping[str, int]
    max_replicas_of_any: int
    """The limit on every app. An app's own entry in `max_replicas` can only lower it."""
    max_replicas: Mapping[str, int]
    allowed_nodes: Mapping[str, Sequence[int]]
    """For each restricted app, the nodes that it may run on, as indices into `nodes`."""
    min_throughput: float
    source: str | None = None
    partial: bool = False
    waivers: Waivers = dataclasses.field(default_factory=Waivers)


class Unprofiled(NamedTuple):
    """The containers of U apps that the profile lacks. They take slots, and disturb nobody."""

    apps: Sequence[str]
    running: np.ndarray
    reserved: np.ndarray
    """New containers whose nodes are settled before any method runs; `[N, U]`."""
    waiting: np.ndarray
    """New containers that take whichever slots a method leaves; `[U]`."""


@dataclasses.dataclass(frozen=True, eq=False)
class Cluster:
    """A placement instance as arrays, with N nodes and A apps."""

    apps: Sequence[str]
    names: Sequence[NodeId]
    slots: np.ndarray
    """The number of containers that each node can hold; `[N]`."""
    running: np.ndarray
    """The containers that already run on each node, and are never moved; `[N, A]`."""
    containers: np.ndarray
    """The number of containers of each app to place; `[A]`."""
    max_replicas: np.ndarray
    """The most containers of each app that one node may run; `[A]`."""
    allowed: np.ndarray
    """Whether each node may run each app; `[N, A]`."""
    min_throughput: float = 0.0
    source: str | None = None
    partial: bool = False
    unprofiled: Unprofiled | None = None
    """The slots that these containers hold or have reserved are not in `slots`."""
    left_out: Mapping[str, int] = dataclasses.field(default_factory=dict)
    """The containers of a partial batch for which there is no room. `containers` omits them."""

    @property
    def is_narrowed(self) -> bool:
        """Whether slots were reserved or containers left out beforehand, which voids a proof."""
        return bool(self.left_out or (self.unprofiled and self.unprofiled.reserved.any()))

    @property
    def limits(self) -> np.ndarray:
        """The most containers of each app that each node may end with; `[N, A]`."""
        limits: np.ndarray = self.allowed * self.max_replicas
        return limits

    @property
    def app_order(self) -> np.ndarray:
        """The order of placement: apps with the least room go first, then the profile's order."""
        return np.argsort(self.limits.sum(axis=0), kind="stable")

    def label(self, node: int) -> str:
        return f"node {self.names[node]!r}"


def empty_cluster(apps: Sequence[str], slots: int, nodes: int, containers: np.ndarray) -> Cluster:
    """Builds a cluster of identical empty nodes, with no constraint other than their slots."""
    shape = nodes, len(apps)
    return Cluster(
        apps,
        range(nodes),
        np.full(nodes, slots),
        np.zeros(shape, int),
        np.asarray(containers),
        np.full(len(apps), slots),
        np.ones(shape, bool),
    )


def bind(batch: Batch, apps: Sequence[str], slots: int) -> Cluster:
    """Converts a batch to a `Cluster`, for a model with these `apps` and up to `slots` per node."""
    positions = {column_key(app): position for position, app in enumerate(apps)}

    def position_of(app: str, place: str) -> int:
        if column_key(app) not in positions:
            hint = suggest(app, apps)
            raise UserError(f"{place}: the model's profile has no app '{app}'. {hint}")
        return positions[column_key(app)]

    cluster = empty_cluster(apps, slots, len(batch.nodes), np.zeros(len(apps), int))
    for app, count in batch.containers.items():
        cluster.containers[position_of(app, "containers")] = count
    cluster.max_replicas[:] = most = min(batch.max_replicas_of_any, slots)
    for app, count in batch.max_replicas.items():
        cluster.max_replicas[position_of(app, "max_replicas")] = min(count, most)
    for app, nodes in batch.allowed_nodes.items():
        is_listed = np.isin(np.arange(len(batch.nodes)), nodes)
        cluster.allowed[:, position_of(app, "allowed_nodes")] = is_listed
    for index, node in enumerate(batch.nodes):
        if node.slots is not None:
            require(
                node.slots <= slots,
                f"node {node.name!r} has {node.slots} slots, {node.slots - slots} more than the "
                f"fullest mix in the model's profile. Give it {slots}, or profile fuller nodes.",
            )
            cluster.slots[index] = node.slots
        for app, count in node.running.items():
            cluster.running[index, position_of(app, f"node {node.name!r}")] = count
    return dataclasses.replace(
        cluster,
        names=[node.name for node in batch.nodes],
        min_throughput=batch.min_throughput,
        source=batch.source,
        partial=batch.partial,
    )
