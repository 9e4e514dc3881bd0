"""Pods and nodes as either reader lists them, and the instance that they make together."""

import dataclasses
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from zoo.core.options import Waivers
from zoo.errors import UserError, first_few, require, suggest, warn_once
from zoo.kubernetes.constraints import Constraint, NodeTable
from zoo.kubernetes.objects import Template
from zoo.problems.packing import solution
from zoo.problems.packing.instances import (
    MAX_AMOUNT,
    MAX_GPUS,
    MAX_NODES,
    MAX_PODS,
    WHOLE_GPU,
    Assignment,
    Instance,
    Nodes,
    Shapes,
    order_events,
)
from zoo.problems.packing.readers import rules

# The most pairs of a distinct constraint and a node.
_MOST_MATCHES = 200_000_000
_MOST_CHECKED_SHAPES = 20_000


class PodList(NamedTuple):
    names: Sequence[str]
    requests: np.ndarray
    """CPU, memory and GPU, in the units of `Shapes`; `[P, 3]`."""
    templates: Sequence[Template]
    nodes: Sequence[str]
    """The node that each pod already runs on, or ""."""
    times: np.ndarray | None = None
    gpus: Mapping[int, list[int]] = {}
    """The GPUs that running pods are stated to hold."""

    def followed_by(self, running: "PodList") -> "PodList":
        """Appends pods that stay for good, and whose GPUs are not stated."""
        count = len(running.names)
        return PodList(
            [*self.names, *running.names],
            np.r_[self.requests, running.requests],
            [*self.templates, *running.templates],
            [*self.nodes, *running.nodes],
            None if self.times is None else np.r_[self.times, [[self.times.min(), np.inf]] * count],
            self.gpus,
        )


@dataclasses.dataclass(frozen=True, eq=False)
class NodeList:
    table: NodeTable
    resources: np.ndarray
    """CPU, memory, the number of GPUs and the number of pods; `[N, 4]`."""

    def __post_init__(self) -> None:
        require(len(self.names) > 0, "there are no nodes.")
        require(len(self.names) <= MAX_NODES, f"over the limit of {MAX_NODES:,} nodes.")
        name, count = Counter(self.names).most_common(1)[0]
        require(count == 1, f"{count} nodes are named '{name}'. Give each its own name.")
        for node in np.flatnonzero(self.resources[:, 2] > MAX_GPUS).tolist():
            raise UserError(f"node '{self.names[node]}' is over the limit of {MAX_GPUS} GPUs.")
        _require_sane("node", self.names, self.resources)

    @property
    def names(self) -> Sequence[str]:
        return self.table.names

    def capacity(self, group: np.ndarray) -> Nodes:
        cpu, memory, gpus, slots = self.resources.T
        slots = np.minimum(slots, MAX_PODS).astype(np.int32)
        each_gpu = unused_gpus(gpus, max(1, gpus.max()))
        return Nodes(np.floor(cpu.round(6)), _whole_bytes(memory), slots, each_gpu, group)


def unused_gpus(counts: np.ndarray, columns: int) -> np.ndarray:
    """Returns `Nodes.gpus` for nodes with so many whole GPUs."""
    return WHOLE_GPU * (np.arange(columns) < counts[:, None]).astype(np.int32)


def assemble(
    pods: PodList, nodes: NodeList, workload: PodList | None, waivers: Waivers
) -> Instance:
    require(len(pods.names) <= MAX_PODS, f"over the limit of {MAX_PODS:,} pods.")
    lists = [pods, *([workload] if workload else [])]
    for each in lists:
        _require_sane("pod", each.names, each.requests)
    rows: dict[Constraint, int] = {}
    constraint = [
        rows.setdefault(x.constraint, len(rows)) for each in lists for x in each.templates
    ]
    require(
        len(rows) * len(nodes.names) <= _MOST_MATCHES,
        f"the pods have {len(rows):,} different constraints, too many for this many nodes.",
    )
    allowed, group, row = merge_alike(np.array(list(map(nodes.table.allows, rows))))
    requests = np.concatenate([each.requests for each in lists])
    requests[:, 0], requests[:, 1] = np.ceil(requests[:, 0].round(6)), _whole_bytes(requests[:, 1])
    keys, shape = _distinct_rows(np.column_stack([requests, row[constraint]]))
    shapes = Shapes(*keys.T[:2].copy(), *keys.T[2:].astype(np.int32, order="C"))
    shape, typical = np.split(shape.astype(np.int32), [len(pods.names)])

    capacity = nodes.capacity(group)
    free, running = _occupy(capacity, nodes.names, pods, shapes.take(shape), waivers)
    counts = np.bincount(typical, minlength=len(keys)) if workload else None
    waiting = rules.in_queue_order(pods.templates, np.flatnonzero(running.node < 0).tolist())
    events = order_events(np.array(waiting, int), pods.times)
    running.barred = rules.doubts_of(pods.templates, waiting, waivers)
    judged = [pod for pod in waiting if pod not in running.barred]
    found = rules.find_rules(pods.templates, judged, nodes.table, nodes.resources[:, 2], waivers)
    return Instance(
        capacity,
        free,
        shapes,
        allowed,
        shape,
        running,
        events,
        counts,
        pods.times,
        nodes.names,
        pods.names,
        daemons=[pod for pod, template in enumerate(pods.templates) if template.is_daemon],
        rules=found,
        ignored=waivers.used,
    )


def warn_of_misfits(instance: Instance) -> None:
    """Names the nodes that are overfull, and the pods that would not fit even an empty cluster."""
    free, capacity, arrivals = instance.free, instance.capacity, instance.arrivals
    on_gpus = np.bincount(
        instance.running.node + 1, instance.shapes.gpu[instance.shape], len(free.cpu) + 1
    )
    is_overfull = (np.column_stack(free) < 0).any(axis=1) | (
        on_gpus[1:] > capacity.gpus.sum(axis=1)
    )
    if full := np.flatnonzero(is_overfull).tolist():
        names = first_few([f"'{instance.node_names[node]}'" for node in full], 3)
        warn_once(f"The pods that run on {names} request more than is there.")
    distinct = capacity.take(np.unique(np.column_stack(capacity), return_index=True, axis=0)[1])
    shapes = np.unique(instance.shape[arrivals])[:_MOST_CHECKED_SHAPES].tolist()
    lacks = {shape: solution.lacking(instance, distinct, shape) for shape in shapes}
    named = [
        f"'{instance.pod_names[pod]}' (lacks {', '.join(lacks[shape])})"
        for pod, shape in zip(arrivals.tolist(), instance.shape[arrivals].tolist(), strict=True)
        if lacks.get(shape)
    ]
    if named:
        warn_once(
            f"{len(named):,} of the pods would fit no node even if it were empty, and stay "
            f"pending: {first_few(named, 5)}."
        )


def _require_sane(kind: str, names: Sequence[str], amounts: np.ndarray) -> None:
    is_absurd = (amounts[:, :3] > [MAX_AMOUNT, MAX_AMOUNT, 1e9]).any(axis=1)
    for index in np.flatnonzero(is_absurd).tolist():
        raise UserError(f"{kind} '{names[index]}' has an impossibly large amount. Check the units.")


def _whole_bytes(mib: np.ndarray) -> np.ndarray:
    """Such amounts add up without rounding errors."""
    return np.asarray(np.round(mib * 2**20) / 2**20)


def _distinct_rows(rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Returns the distinct rows, and each row's index among them."""
    packed = np.ascontiguousarray(rows).view((np.void, rows.shape[1] * rows.itemsize))[:, 0]
    _, first, inverse = np.unique(packed, return_index=True, return_inverse=True)
    return rows[first], inverse


def merge_alike(matches: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Returns `Instance.allowed`, each node's group and each constraint's row, from `[R, N]`."""
    matches, row = _distinct_rows(matches)
    by_group, group = _distinct_rows(matches.T)
    return by_group.T.copy(), group.astype(np.int32), row


def _occupy(
    capacity: Nodes, names: Sequence[str], pods: PodList, requests: Shapes, waivers: Waivers
) -> tuple[Nodes, Assignment]:
    """Puts the running pods on their nodes, and packs them onto GPUs where none are stated."""
    free, running = capacity.copy(), Assignment.empty(len(pods.names), capacity)
    index = {"": -1} | {name: node for node, name in enumerate(names)}
    for pod, name in enumerate(pods.nodes):
        if name not in index:
            hint = suggest(name, names)
            fix = hint if hint.endswith("?") else "Add that node, or remove the pod."
            raise UserError(f"pod '{pods.names[pod]}' runs on '{name}', which is not a node. {fix}")
        running.node[pod] = index[name]
    bound = np.flatnonzero(running.node >= 0)
    for left, amounts in zip(free, (requests.cpu[bound], requests.memory[bound], 1), strict=False):
        np.subtract.at(left, running.node[bound], amounts)
    on_gpus = bound[requests.gpu[bound] > 0]
    is_unstated = ~np.isin(on_gpus, list(pods.gpus))
    sharing = np.bincount(
        running.node[on_gpus[is_unstated & (requests.gpu[on_gpus] < WHOLE_GPU)]],
        minlength=len(names),
    )
    for node in np.flatnonzero((sharing > 1) & ((capacity.gpus > 0).sum(axis=1) > 1))[:1].tolist():
        doubt = (
            f"several running pods each have a share of a GPU on '{names[node]}', and what is free "
            "there depends on which GPUs they have. Give those in the column gpu_index."
        )
        waivers.require("gpu_index", doubt, "they are packed as tightly as they can be")
    for pod in on_gpus[np.lexsort([-requests.gpu[on_gpus], is_unstated])].tolist():
        node, each = running.node[pod], min(requests.gpu[pod], WHOLE_GPU)
        gpus, count = free.gpus[node], requests.gpu[pod] // each
        tightness = np.where(gpus >= each, gpus, 2 * WHOLE_GPU - gpus)
        chosen = np.argsort(tightness, kind="stable")[:count]
        if pod in pods.gpus:
            chosen = np.array(pods.gpus[pod])
            require(
                len(chosen) == count and chosen.max() < np.count_nonzero(capacity.gpus[node]),
                f"the gpu_index of pod '{pods.names[pod]}' does not fit its request or its node.",
            )
        gpus[chosen] -= each
        running.gpus[pod, chosen] = True
    return free, running
