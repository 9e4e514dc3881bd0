"""A cluster with the pods that arrive at it, and the flags that describe them."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from zoo.core.file_options import DatedTableOptions
from zoo.core.options import ignore_option, option
from zoo.core.types import Tensor
from zoo.errors import require
from zoo.kubernetes.constraints import NodeTable
from zoo.kubernetes.objects import Template

MAX_NODES, MAX_PODS = 20_000, 1_000_000
MAX_GPUS = 1024
"""The most GPUs of one node. Each time slice of a GPU counts as one."""
MAX_AMOUNT = 1e12
"""The most thousandths of a CPU, or MiB of memory, of a pod or a node."""
WHOLE_GPU = 1000
PENDING = -1
RULES = ("least_allocated", "most_allocated", "first_fit", "best_fit", "fgd")


@dataclasses.dataclass(frozen=True)
class Options(DatedTableOptions):
    nodes: Any = option(
        None, "The nodes: a table, or what `kubectl get nodes -o json` writes.", str, stored=False
    )
    workload: Any = option(
        None,
        "A sample of typical pods. The default is a dump's pods, or a table's earlier ones.",
        str,
        stored=False,
    )
    times: str | None = option(
        None,
        "The two columns that say when each pod arrives and departs, as START,END.",
        str,
        stored=False,
    )
    ignore: Any = ignore_option()

    def __post_init__(self) -> None:
        super().__post_init__()
        require(
            self.times is None or len(str(self.times).split(",")) == 2,
            "--times takes two column names, as in --times=creation_time,deletion_time.",
        )


class Shapes(NamedTuple):
    """What pods request, with one entry for each distinct request."""

    cpu: Tensor
    """Thousandths of a CPU."""
    memory: Tensor
    """MiB."""
    gpu: Tensor
    """Thousandths of a GPU: below 1000 a share of one, and otherwise whole ones."""
    constraint: Tensor
    """The row of `Instance.allowed` that says where the pod may run."""

    def take(self, indices: Any) -> "Shapes":
        return Shapes(*(values[indices] for values in self))


class Nodes(NamedTuple):
    """The resources of nodes, whether in total or still free."""

    cpu: Tensor
    memory: Tensor
    pods: Tensor
    """The number of pods."""
    gpus: Tensor
    """Thousandths of each GPU, `[N, G]`, with 0 for those that a node does not have."""
    group: Tensor
    """Nodes in one group are alike to every constraint, as those with one GPU model are."""

    def take(self, indices: Any) -> "Nodes":
        return Nodes(*(values[indices] for values in self))

    def copy(self) -> "Nodes":
        return Nodes(*(values.copy() for values in self))


@dataclasses.dataclass
class Assignment:
    node: np.ndarray
    """Each pod's node, or `PENDING`."""
    gpus: np.ndarray
    """Whether each pod uses each of its node's GPUs; `[P, G]`."""
    barred: dict[int, list[str]] = dataclasses.field(default_factory=dict)
    """The rules or doubts by which a pod stays pending, though there may be room for it."""
    retried: list[int] = dataclasses.field(default_factory=list)
    """The pods that were placed after all others, because they had to wait for some of those."""

    @classmethod
    def empty(cls, pods: int, nodes: Nodes) -> "Assignment":
        return cls(np.full(pods, PENDING, np.int32), np.zeros((pods, nodes.gpus.shape[1]), bool))

    def copy(self) -> "Assignment":
        return Assignment(self.node.copy(), self.gpus.copy(), dict(self.barred))


class Rules(NamedTuple):
    """What Kubernetes asks of a placement, beyond CPU, memory, GPUs and `Instance.allowed`."""

    pods: Sequence[Template]
    nodes: NodeTable
    first_rule: Mapping[int, str]
    """For each waiting pod to which any such rule applies, the name of one."""
    has_preferences: bool


@dataclasses.dataclass(frozen=True, eq=False)
class Instance:
    """Pods in the user's order, and the nodes that they are to run on."""

    capacity: Nodes
    free: Nodes
    """What the running pods leave of the capacity."""
    shapes: Shapes
    allowed: np.ndarray
    """Whether each constraint allows each group of nodes; `[R, C]`."""
    shape: np.ndarray
    """Each pod's index in `shapes`."""
    running: Assignment
    """Its `barred` has the pods that must not be placed."""
    events: np.ndarray
    """What happens, in order: `pod` for an arrival, and `~pod` for a departure."""
    workload: np.ndarray | None = None
    """The number of typical pods of each shape, if that is known in advance."""
    times: np.ndarray | None = None
    """When each pod starts and ends, `[P, 2]`, if pods depart."""
    node_names: Sequence[str] = ()
    pod_names: Sequence[str] = ()
    daemons: Sequence[int] = ()
    """The pods that are tied to one node, and so say nothing about the pods that are to come."""
    rules: Rules | None = None
    ignored: Sequence[str] = ()
    """What `--ignore` waived."""

    @property
    def arrivals(self) -> np.ndarray:
        return np.asarray(self.events[self.events >= 0])

    @property
    def wants_gpus(self) -> bool:
        return bool(self.shapes.gpu[self.shape[self.arrivals]].any())

    def sizes(self, by_gpus: bool) -> np.ndarray:
        """Returns each pod's share of the cluster's GPUs, or its mean share of CPU and memory."""
        shapes, capacity = self.shapes, self.capacity
        if by_gpus:
            return np.asarray(shapes.gpu[self.shape] / (capacity.gpus.sum() or 1))
        cpu, memory = (shapes[n] / (capacity[n].sum() or 1) for n in range(2))
        return np.asarray((cpu + memory)[self.shape] / 2)

    def placed_percent(self, node: np.ndarray, by_gpus: bool) -> float:
        """Returns how much of what the arriving pods asked for they got."""
        pods = self.arrivals
        sizes = self.sizes(by_gpus)[pods]
        return float(100 * (1 - sizes[node[pods] == PENDING].sum() / (sizes.sum() or 1)))


def order_events(waiting: np.ndarray, times: np.ndarray | None) -> np.ndarray:
    """Returns `Instance.events` for the waiting pods, up to the last arrival.

    At equal times departures come first, but no pod leaves before it has arrived.
    """
    if times is None or not waiting.size:
        return waiting.astype(np.int32)
    start, end = times.T
    waiting = waiting[np.argsort(start[waiting], kind="stable")]
    leaves_before = np.asarray(np.searchsorted(start[waiting], end))
    leaves_before[waiting] = np.maximum(leaves_before[waiting], np.arange(len(waiting)) + 1)
    leaving = np.flatnonzero(leaves_before < len(waiting))
    places = np.r_[2 * np.arange(len(waiting)) + 1, 2 * leaves_before[leaving]]
    return np.r_[waiting, ~leaving][np.argsort(places, kind="stable")].astype(np.int32)
