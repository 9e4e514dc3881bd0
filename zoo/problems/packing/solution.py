"""Checks an assignment and describes it, in plain NumPy that shares no code with any method.

It checks resources and allowed nodes. Tests hold the rules between pods to the real kube-scheduler.
"""

import functools
from collections.abc import Callable

import numpy as np

from zoo.core.methods import Method
from zoo.core.types import Json
from zoo.errors import ZooError
from zoo.kubernetes.objects import DOUBTS
from zoo.problems.packing.instances import PENDING, WHOLE_GPU, Assignment, Instance, Nodes

RESOURCES = ("cpu", "memory", "pods", "gpu")
NO_ALLOWED_NODE = "an allowed node"


def as_method(place: Callable[[Instance], Assignment]) -> Method:
    return lambda instance, _: describe(instance, place(instance))


def describe(instance: Instance, found: Assignment) -> Json:
    free, lacked = replay(instance, found)
    capacity, names = instance.capacity, instance.node_names
    totals = {"cpu": (free.cpu, capacity.cpu), "memory": (free.memory, capacity.memory)}
    totals["gpu"] = free.gpus, capacity.gpus
    answer = {
        "placed_percent": instance.placed_percent(found.node, instance.wants_gpus),
        "allocated": {
            name: float(1 - left.clip(0).sum() / whole.sum())
            for name, (left, whole) in totals.items()
            if whole.any()
        },
        "pending": [_pending(instance.pod_names[pod], what) for pod, what in lacked.items()],
        "pods": list(instance.pod_names),
        "nodes": [None if node == PENDING else names[node] for node in found.node.tolist()],
        "gpus": _listed(found.gpus),
    }
    order = [*instance.arrivals[~np.isin(instance.arrivals, found.retried)], *found.retried]
    order = [pod for pod in order if found.node[pod] != PENDING]
    if instance.times is None and order != sorted(order):
        answer["order"] = [instance.pod_names[pod] for pod in order]
    return answer | ({"ignored": list(instance.ignored)} if instance.ignored else {})


def assignment_of(instance: Instance, answer: Json) -> Assignment:
    index = {None: PENDING} | {name: node for node, name in enumerate(instance.node_names)}
    found = Assignment.empty(len(instance.shape), instance.free)
    found.node[:] = [index[name] for name in answer["nodes"]]
    for pod, gpus in enumerate(answer["gpus"]):
        found.gpus[pod, gpus] = True
    pending = instance.arrivals[found.node[instance.arrivals] == PENDING].tolist()
    found.barred = {pod: x["lacked"] for pod, x in zip(pending, answer["pending"], strict=True)}
    return found


def _pending(pod: str, lacked: list[str]) -> Json:
    reasons = [f"{DOUBTS[x]} To place it anyway, pass --ignore={x}." for x in lacked if x in DOUBTS]
    return {"pod": pod, "lacked": lacked} | ({"reason": " ".join(reasons)} if reasons else {})


def _listed(gpus: np.ndarray) -> list[list[int]]:
    listed: list[list[int]] = [[] for _ in gpus]
    for pod, gpu in np.argwhere(gpus).tolist():
        listed[pod].append(gpu)
    return listed


def replay(instance: Instance, found: Assignment) -> tuple[Nodes, dict[int, list[str]]]:
    """Returns what is free at the end, and what each pending pod lacked.

    Raises:
        ZooError: The assignment breaks a rule.
    """
    free, shapes = instance.free.copy(), instance.shapes
    lacked: dict[int, list[str]] = {}
    running, gpus_of = instance.running, _listed(found.gpus)
    is_moved = (found.node != running.node) | (found.gpus != running.gpus).any(axis=1)
    if is_moved[running.node != PENDING].any():
        raise ZooError("The answer moves a running pod.")
    # Until a pod departs, a shape that did not fit still lacks the same.
    lacks = functools.cache(functools.partial(lacking, instance, free))
    for event in instance.events.tolist():
        pod, sign = (event, -1) if event >= 0 else (~event, 1)
        node, shape = found.node[pod], instance.shape[pod]
        if node == PENDING:
            if event >= 0 and not lacked.setdefault(pod, found.barred.get(pod) or lacks(shape)):
                raise ZooError(
                    f"The answer leaves '{instance.pod_names[pod]}' out, though it fits."
                )
            continue
        gpus, each = gpus_of[pod], min(shapes.gpu[shape], WHOLE_GPU)
        free.cpu[node] += sign * shapes.cpu[shape]
        free.memory[node] += sign * shapes.memory[shape]
        free.pods[node] += sign
        for gpu in gpus:
            free.gpus[node, gpu] += sign * each
        if event < 0:
            lacks.cache_clear()
        elif (
            min(free.cpu[node], free.memory[node], free.pods[node], *free.gpus[node, gpus].tolist())
            < 0
            or len(gpus) * each != shapes.gpu[shape]
            or not instance.allowed[shapes.constraint[shape], free.group[node]]
        ):
            raise ZooError(f"The answer puts '{instance.pod_names[pod]}' where it does not fit.")
    return free, lacked


def shortages(instance: Instance, free: Nodes, shape: int) -> tuple[np.ndarray, np.ndarray]:
    """Returns which of `RESOURCES` each node lacks for a shape, `[4, N]`, and if it is allowed."""
    cpu, memory, gpu, constraint = instance.shapes.take(shape)
    large_enough = (free.gpus >= min(gpu, WHOLE_GPU)).sum(axis=1)
    short = free.cpu < cpu, free.memory < memory, free.pods < 1, large_enough * WHOLE_GPU < gpu
    return np.array(short), instance.allowed[constraint, free.group]


def lacking(instance: Instance, free: Nodes, shape: int) -> list[str]:
    """Returns what keeps a shape off the nodes that come closest, or nothing if it fits one."""
    short, is_allowed = shortages(instance, free, shape)
    if not is_allowed.any():
        return [NO_ALLOWED_NODE]
    short = short[:, is_allowed]
    closest = short[:, short.sum(axis=0) == short.sum(axis=0).min()]
    return [name for name, nodes in zip(RESOURCES, closest, strict=True) if nodes.any()]
