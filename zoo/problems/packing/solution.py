"""Checks an assignment and describes it, in plain NumPy that shares no code with any method."""

import functools
from collections.abc import Callable

import numpy as np

from zoo.core.methods import Method
from zoo.core.types import Json
from zoo.errors import ZooError
from zoo.problems.packing.instances import PENDING, WHOLE_GPU, Assignment, Instance, Nodes, gpus_of

RESOURCES = ("cpu", "memory", "pods", "gpu")
NO_ALLOWED_NODE = "an allowed node"


def as_method(place: Callable[[Instance], Assignment]) -> Method:
    return lambda instance, _: describe(instance, place(instance))


def describe(instance: Instance, found: Assignment) -> Json:
    free, lacked = replay(instance, found)
    capacity, names = instance.capacity, instance.node_names
    totals = {"cpu": (free.cpu, capacity.cpu), "memory": (free.memory, capacity.memory)}
    totals["gpu"] = free.gpus, capacity.gpus
    return {
        "placed_percent": instance.placed_percent(found.node, instance.wants_gpus),
        "allocated": {
            name: float(1 - left.clip(0).sum() / whole.sum())
            for name, (left, whole) in totals.items()
            if whole.any()
        },
        "pending": [{"pod": instance.pod_names[p], "lacked": what} for p, what in lacked.items()],
        "pods": list(instance.pod_names),
        "nodes": [None if node == PENDING else names[node] for node in found.node.tolist()],
        "gpus": list(map(gpus_of, found.gpu_mask.tolist())),
    }


def assignment_of(instance: Instance, answer: Json) -> Assignment:
    index = {None: PENDING} | {name: node for node, name in enumerate(instance.node_names)}
    masks = [sum(1 << gpu for gpu in gpus) for gpus in answer["gpus"]]
    return Assignment(
        np.array([index[name] for name in answer["nodes"]], int), np.array(masks, int)
    )


def replay(instance: Instance, found: Assignment) -> tuple[Nodes, dict[int, list[str]]]:
    """Returns what is free at the end, and what each pending pod lacked.

    Raises:
        ZooError: The assignment breaks a rule.
    """
    free, shapes = instance.free.copy(), instance.shapes
    lacked: dict[int, list[str]] = {}
    is_running = instance.running.node != PENDING
    if any(
        (own != given)[is_running].any() for own, given in zip(found, instance.running, strict=True)
    ):
        raise ZooError("The answer moves a running pod.")
    # Until a pod departs, a shape that did not fit still lacks the same.
    lacks = functools.cache(functools.partial(lacking, instance, free))
    for event in instance.events.tolist():
        pod, sign = (event, -1) if event >= 0 else (~event, 1)
        node, shape = found.node[pod], instance.shape[pod]
        if node == PENDING:
            if event >= 0 and not lacked.setdefault(pod, lacks(shape)):
                raise ZooError(
                    f"The answer leaves '{instance.pod_names[pod]}' out, though it fits."
                )
            continue
        gpus, each = gpus_of(int(found.gpu_mask[pod])), min(shapes.gpu[shape], WHOLE_GPU)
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
