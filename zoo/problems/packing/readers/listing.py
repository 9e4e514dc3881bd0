"""Pods and nodes as either reader lists them, and the instance that they make together."""

import dataclasses
import functools
from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from zoo.errors import UserError, first_few, require, suggest, warn_once
from zoo.kubernetes.constraints import Constraint, Matcher, Traits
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
    gpus_of,
    order_events,
)

# The most pairs of a distinct constraint and a node.
_MOST_MATCHES = 200_000_000
_MOST_CHECKED_SHAPES = 20_000


class PodList(NamedTuple):
    names: Sequence[str]
    requests: np.ndarray
    """CPU, memory and GPU, in the units of `Shapes`; `[P, 3]`."""
    constraints: Sequence[Constraint]
    nodes: Sequence[str]
    """The node that each pod already runs on, or ""."""
    times: np.ndarray | None = None
    gpu_masks: np.ndarray | None = None
    """The GPUs that each running pod is stated to hold, or 0."""

    def followed_by(self, running: "PodList") -> "PodList":
        """Appends pods that stay for good, and whose GPUs are not stated."""
        count = len(running.names)
        return PodList(
            [*self.names, *running.names],
            np.r_[self.requests, running.requests],
            [*self.constraints, *running.constraints],
            [*self.nodes, *running.nodes],
            None if self.times is None else np.r_[self.times, [[self.times.min(), np.inf]] * count],
            None if self.gpu_masks is None else np.pad(self.gpu_masks, (0, count)),
        )


@dataclasses.dataclass(frozen=True, eq=False)
class NodeList:
    names: Sequence[str]
    resources: np.ndarray
    """CPU, memory, the number of GPUs and the number of pods; `[N, 4]`."""
    traits: Sequence[Traits]

    def __post_init__(self) -> None:
        require(len(self.names) > 0, "there are no nodes.")
        require(len(self.names) <= MAX_NODES, f"over the limit of {MAX_NODES:,} nodes.")
        name, count = Counter(self.names).most_common(1)[0]
        require(count == 1, f"{count} nodes are named '{name}'. Give each its own name.")
        for node in np.flatnonzero(self.resources[:, 2] > MAX_GPUS).tolist():
            raise UserError(f"node '{self.names[node]}' is over the limit of {MAX_GPUS} GPUs.")
        _require_sane("node", self.names, self.resources)

    @functools.cached_property
    def matcher(self) -> Matcher:
        return Matcher(self.names, self.traits)


def assemble(pods: PodList, nodes: NodeList, workload: PodList | None) -> Instance:
    require(len(pods.names) <= MAX_PODS, f"over the limit of {MAX_PODS:,} pods.")
    lists = [pods, *([workload] if workload else [])]
    for each in lists:
        _require_sane("pod", each.names, each.requests)
    rows: dict[Constraint, int] = {}
    constraint = [rows.setdefault(c, len(rows)) for each in lists for c in each.constraints]
    require(
        len(rows) * len(nodes.names) <= _MOST_MATCHES,
        f"the pods have {len(rows):,} different constraints, too many for this many nodes.",
    )
    allowed, group, row = _merge_alike(np.array(list(map(nodes.matcher.allows, rows))))
    requests = np.concatenate([each.requests for each in lists])
    requests[:, 0], requests[:, 1] = np.ceil(requests[:, 0].round(6)), _whole_bytes(requests[:, 1])
    keys, shape = _distinct_rows(np.column_stack([requests, row[constraint]]))
    shapes = Shapes(*keys.T[:2].copy(), *keys.T[2:].astype(np.int32, order="C"))
    shape, typical = np.split(shape.astype(np.int32), [len(pods.names)])

    cpu, memory, gpus, slots = nodes.resources.T
    each_gpu = WHOLE_GPU * (np.arange(max(1, gpus.max())) < gpus[:, None]).astype(np.int32)
    slots = np.minimum(slots, MAX_PODS).astype(np.int32)
    capacity = Nodes(np.floor(cpu.round(6)), _whole_bytes(memory), slots, each_gpu, group)
    free, running = _occupy(capacity, nodes.names, pods, shapes.take(shape))
    counts = np.bincount(typical, minlength=len(keys)) if workload else None
    events = order_events(running.node >= 0, pods.times)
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


def _merge_alike(matches: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Returns `Instance.allowed`, each node's group and each constraint's row, from `[R, N]`."""
    matches, row = _distinct_rows(matches)
    by_group, group = _distinct_rows(matches.T)
    return by_group.T.copy(), group.astype(np.int32), row


def _occupy(
    capacity: Nodes, names: Sequence[str], pods: PodList, requests: Shapes
) -> tuple[Nodes, Assignment]:
    """Puts the running pods on their nodes, and packs them onto GPUs where none are stated."""
    free, running = capacity.copy(), Assignment.empty(len(pods.names))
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
    stated = running.gpu_mask if pods.gpu_masks is None else pods.gpu_masks
    on_gpus = bound[requests.gpu[bound] > 0]
    for pod in on_gpus[np.lexsort([-requests.gpu[on_gpus], stated[on_gpus] == 0])].tolist():
        node, each = running.node[pod], min(requests.gpu[pod], WHOLE_GPU)
        gpus, count = free.gpus[node], requests.gpu[pod] // each
        tightness = np.where(gpus >= each, gpus, 2 * WHOLE_GPU - gpus)
        chosen = np.argsort(tightness, kind="stable")[:count]
        if stated[pod]:
            chosen = np.array(gpus_of(int(stated[pod])))
            require(
                len(chosen) == count and chosen.max() < np.count_nonzero(capacity.gpus[node]),
                f"the gpu_index of pod '{pods.names[pod]}' does not fit its request or its node.",
            )
        gpus[chosen] -= each
        running.gpu_mask[pod] = (1 << chosen).sum()
    return free, running
