"""Random clusters and workloads, and episodes drawn from a cluster and its pods."""

import dataclasses
from typing import NamedTuple

import numpy as np

from zoo.core.splits import Streams
from zoo.problems.packing.instances import (
    MAX_PODS,
    WHOLE_GPU,
    Assignment,
    Instance,
    Nodes,
    Shapes,
    order_events,
)

STREAMS = Streams(validation=7_080, test=7_082)
Rng = np.random.Generator

_MOST_PODS_PER_NODE, _CONSTRAINTS = 12, 16
# An episode with departures lasts this many mean lifetimes.
_LIFETIMES = 3


class Mix(NamedTuple):
    """The chances that a generated workload has each trait."""

    gpus: float = 0.85
    constraints: float = 0.6
    shared_gpus: float = 0.6
    departures: float = 0.25
    """Where there are GPUs. Without them, the pods of most workloads depart."""
    large_pods: float = 0.3
    """That pods with several GPUs make up much of the demand."""


_USUAL_MIX = Mix()


class Population(NamedTuple):
    """What episodes are drawn from: nodes, and the pods of a workload."""

    nodes: Nodes
    shapes: Shapes
    allowed: np.ndarray
    counts: np.ndarray
    lifetimes: np.ndarray | None = None
    """The mean lifetime of each shape, in any unit, if pods depart."""


def draw_episode(population: Population, nodes: int, rng: Rng) -> Instance:
    """Draws an empty cluster, and pods that together ask for all of its GPUs.

    Without GPUs, they ask for all of its CPU or memory. If pods depart, they ask for that much on
    average at any time.
    """
    every, shapes, allowed, counts, lifetimes = population
    # A systematic sample keeps the shares of the kinds of node.
    order = np.lexsort([every.memory, every.cpu, every.gpus.sum(axis=1), every.group])
    picks = ((np.arange(nodes) + rng.random()) * len(order) / nodes).astype(int)
    capacity = every.take(rng.permutation(order[picks]))
    shares = counts / counts.sum()
    present = shares if lifetimes is None else shares * lifetimes / (shares @ lifetimes)
    totals = np.array([capacity.cpu.sum(), capacity.memory.sum(), capacity.gpus.sum()])
    rooms = totals / np.maximum([present @ requests for requests in shapes[:3]], 1e-9)
    main = 2 if totals[2] and present @ shapes.gpu else int(rooms[:2].argmin())
    room = int(np.clip(rooms[main], 1, capacity.pods.sum()))

    shape = rng.choice(len(shares), min(room * _LIFETIMES, MAX_PODS), p=shares).astype(np.int32)
    times = None
    if lifetimes is None:
        fitting = np.searchsorted(np.cumsum(shapes[main][shape]), totals[main], "right")
        shape = shape[: max(1, fitting)]
    else:
        stay = room * lifetimes[shape] / (shares @ lifetimes) * rng.exponential(size=len(shape))
        times = np.arange(len(shape))[:, None] + np.column_stack([0 * stay, stay])
    events = order_events(np.arange(len(shape)), times)
    running = Assignment.empty(len(shape), capacity)
    return Instance(capacity, capacity, shapes, allowed, shape, running, events, counts, times)


def named(instance: Instance) -> Instance:
    return dataclasses.replace(
        instance,
        node_names=[f"node-{n}" for n in range(len(instance.free.cpu))],
        pod_names=[f"pod-{n}" for n in range(len(instance.shape))],
    )


def random_population(rng: Rng, mix: Mix = _USUAL_MIX) -> Population:
    """Draws a few kinds of node, and a workload in which a few shapes are far more common."""
    if has_gpus := rng.random() < mix.gpus:
        nodes = _gpu_nodes(rng)
        shapes, allowed, counts = _gpu_pods(nodes, mix, rng)
    else:
        nodes = _plain_nodes(rng)
        shapes, allowed, counts = _plain_pods(nodes, mix, rng)
    departs = rng.random() < (mix.departures if has_gpus else 0.6)
    return Population(
        nodes, shapes, allowed, counts, rng.lognormal(0, 0.5, len(counts)) if departs else None
    )


def _popularity(kinds: int, rng: Rng) -> np.ndarray:
    weights = rng.permutation(np.arange(1, kinds + 1) ** -rng.uniform(0.3, 1.3))
    return np.asarray(weights / weights.sum())


def _fleet(cpus: np.ndarray, gpus: np.ndarray, model: np.ndarray, rng: Rng) -> Nodes:
    kind = rng.choice(len(cpus), 256, p=_popularity(len(cpus), rng))
    memory = 1024.0 * cpus * rng.choice([2, 4, 4, 6, 8], len(cpus))
    each_gpu = WHOLE_GPU * (np.arange(max(1, gpus.max())) < gpus[:, None]).astype(np.int32)
    pods = np.full(len(cpus), 110, np.int32)
    return Nodes(1000.0 * cpus, memory, pods, each_gpu, model.astype(np.int32)).take(kind)


def _gpu_nodes(rng: Rng) -> Nodes:
    kinds = rng.integers(1, 9)
    gpus = rng.choice([1, 2, 4, 8, 16], kinds, p=[0.08, 0.25, 0.2, 0.45, 0.02])
    cpus = np.minimum(gpus * rng.choice([6, 8, 12, 12, 16, 24, 32, 48], kinds), 192)
    model = rng.integers(1, kinds + 1, kinds)
    if kinds > 2 and rng.random() < 0.25:
        gpus[0], cpus[0], model[0] = 0, rng.choice([32, 64, 96]), 0
    return _fleet(cpus, gpus, model, rng)


def _plain_nodes(rng: Rng) -> Nodes:
    cpus = rng.choice([8, 16, 32, 48, 64, 96], rng.integers(1, 6))
    return _fleet(cpus, 0 * cpus, np.arange(len(cpus)), rng)


def _gpu_pods(nodes: Nodes, mix: Mix, rng: Rng) -> tuple[Shapes, np.ndarray, np.ndarray]:
    most = nodes.gpus.sum(axis=1).max() // WHOLE_GPU
    requests = [
        np.zeros(rng.integers(2, 10), int),
        10 * rng.integers(4, 90, rng.integers(3, 30)),
        np.full(rng.integers(3, 20), WHOLE_GPU),
        WHOLE_GPU * np.minimum(rng.choice([2, 2, 4, 8], rng.integers(2, 8)), most),
    ]
    shares = (
        rng.random(4) * [0.4, 1, 1, 0.15] * (rng.random(4) < [0.8, mix.shared_gpus, 0.85, 0.75])
    )
    if not shares[1:3].any():  # Some pods must ask for a share of a GPU, or for a whole one.
        shares[2] = 1
    if mix.large_pods and rng.random() < mix.large_pods:
        shares[3] = rng.uniform(0.1, 0.5) * shares[1:3].sum()
    counts = np.concatenate(
        [x * _popularity(len(sizes), rng) for x, sizes in zip(shares, requests, strict=True)]
    )
    gpu = np.concatenate(requests)
    size = np.where(gpu, gpu, WHOLE_GPU * rng.uniform(0.3, 2)) / WHOLE_GPU
    cpu = size ** rng.uniform(0.6, 1) * rng.lognormal(0, rng.uniform(0.2, 0.7), len(gpu))
    memory = cpu * rng.lognormal(0, 0.5, len(gpu))
    # Scaled so that filling the GPUs takes most, but seldom all, of the CPU and memory.
    pods = nodes.gpus.sum() / (counts @ gpu)
    cpu *= rng.uniform(0.5, 1.0) * nodes.cpu.sum() / (pods * counts @ cpu)
    memory *= rng.uniform(0.3, 0.85) * nodes.memory.sum() / (pods * counts @ memory)
    supply = np.bincount(nodes.group, nodes.gpus.sum(axis=1))
    return _constrain(_that_fit(nodes, cpu, memory, gpu), counts, supply, mix, rng)


def _plain_pods(nodes: Nodes, mix: Mix, rng: Rng) -> tuple[Shapes, np.ndarray, np.ndarray]:
    counts = _popularity(kinds := int(rng.integers(4, 50)), rng)
    cpu = rng.lognormal(0, rng.uniform(0.4, 1.1), kinds)
    memory = cpu * rng.lognormal(0, rng.uniform(0.3, 0.9), kinds)
    per_node = rng.uniform(3, _MOST_PODS_PER_NODE)
    cpu *= nodes.cpu.mean() / (per_node * counts @ cpu)
    memory *= rng.uniform(0.7, 1.3) * nodes.memory.mean() / (per_node * counts @ memory)
    shapes = _that_fit(nodes, cpu, memory, np.zeros(kinds, int))
    return _constrain(shapes, counts, np.bincount(nodes.group, nodes.cpu), mix, rng)


def _constrain(
    shapes: Shapes, counts: np.ndarray, supply: np.ndarray, mix: Mix, rng: Rng
) -> tuple[Shapes, np.ndarray, np.ndarray]:
    """In some workloads, restricts a part of the pods to a few groups, mostly the larger ones."""
    allowed = np.ones((_CONSTRAINTS + 1, len(supply)), bool)
    if rng.random() < 1 - mix.constraints:
        return shapes, allowed[:1], counts
    wishes = supply**0.8 * rng.lognormal(0, 0.4, len(supply))
    for row in allowed[1:]:
        chosen = rng.choice(len(supply), rng.integers(1, 4), p=wishes / wishes.sum())
        row[:] = np.isin(np.arange(len(supply)), chosen)
    share = rng.uniform(0.05, 0.6) * ((shapes.gpu > 0) | (not shapes.gpu.any()))
    # Each shape gets two constrained variants.
    shapes = shapes.take(np.tile(np.arange(len(counts)), 3))
    shapes.constraint[len(counts) :] = rng.integers(1, len(allowed), 2 * len(counts))
    return shapes, allowed, np.ravel([1 - share, share / 2, share / 2] * counts)


def _that_fit(nodes: Nodes, cpu: np.ndarray, memory: np.ndarray, gpu: np.ndarray) -> Shapes:
    """Rounds the requests as people do, and caps them at the largest node's resources."""
    cpu = np.minimum(np.ceil(cpu / 250) * 250, nodes.cpu.max())
    memory = np.minimum(np.ceil(memory / 256) * 256, nodes.memory.max())
    return Shapes(cpu, memory, gpu.astype(np.int32), np.zeros(len(gpu), np.int32))
