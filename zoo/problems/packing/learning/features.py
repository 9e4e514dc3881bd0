"""What the network sees of the workload, of the cluster and of one node.

`solvers/potential.py` computes the features of the cluster and of a node in the same way.
"""

from typing import NamedTuple

import numpy as np
import tensorflow as tf

from zoo.core.types import Tensor
from zoo.problems.packing.instances import WHOLE_GPU, Nodes, Shapes
from zoo.problems.packing.solvers.potential import TINY, Workload


class Scarcity(NamedTuple):
    pressure: Tensor
    """How soon CPU, memory and GPU would run out, with 1 for the first to do so."""
    by_group: Tensor
    """From -1 to 1, and above 0 for groups that more pods depend on than they can serve."""


class NodeState(NamedTuple):
    """What is free on nodes. All have the same shape, and are float32 but for the group."""

    cpu: Tensor
    memory: Tensor
    gpus: Tensor
    whole: Tensor
    """The number of unused GPUs."""
    largest: Tensor
    """The thousandths that are free on the emptiest of the partly used GPUs."""
    partial: Tensor
    waste: Tensor
    group: Tensor


def describe_workload(typical: Shapes, counts: Tensor, allowed: Tensor) -> Workload:
    needs = tf.stack([tf.cast(requests, tf.float32) for requests in typical[:3]])
    cpu, memory, gpu = tf.unstack(needs)
    everyone, on_gpus = _shares(counts), _shares(counts * tf.sign(gpu))
    means, gpu_means = (tf.linalg.matvec(needs, shares) for shares in (everyone, on_gpus))
    size = tf.math.divide_no_nan(cpu, means[0]) + tf.math.divide_no_nan(memory, means[1])
    shares = tf.stack([on_gpus, _shares(counts * gpu), _shares(counts * size)])
    accepts = tf.transpose(tf.cast(tf.gather(allowed, typical.constraint), tf.float32))
    gpus_per_unit = tf.math.divide_no_nan(gpu_means[2] / WHOLE_GPU, gpu_means[:2])
    reach = tf.matmul(accepts, shares, transpose_b=True) + TINY
    return Workload(needs, accepts, shares, reach, means, gpus_per_unit, _gap_features(gpu, shares))


def _gap_features(gpu: Tensor, shares: Tensor) -> Tensor:
    """Describes how useful each amount of free GPU is to the pods that share one."""
    amounts = np.arange(WHOLE_GPU + 1, dtype=np.float32)
    gap, left = amounts / WHOLE_GPU, amounts[:, None] - gpu
    fits = tf.cast(left >= 0, tf.float32)
    by_count, by_demand = (1 - tf.linalg.matvec(fits, shares[n]) for n in range(2))
    # One pod ahead: what would be left, and how much of that would be useless.
    takers, places = fits * shares[0], tf.cast(tf.maximum(left, 0), tf.int32)
    then = tf.math.divide_no_nan(
        tf.reduce_sum(takers * tf.gather(gap * by_count, places), axis=1), tf.reduce_sum(takers, 1)
    )
    least = tf.reduce_min(tf.where(takers > 0, left, amounts[:, None]), axis=1) / WHOLE_GPU
    useless = gap * tf.cast(tf.reduce_sum(takers, axis=1) == 0, tf.float32)
    features = tf.stack([gap * by_count, gap * by_demand, useless, then, least, gap, gap**2], 1)
    return features * ((amounts > 0) & (amounts < WHOLE_GPU))[:, None].astype(np.float32)


def find_scarcity(workload: Workload, free: Nodes) -> Scarcity:
    amounts = [tf.cast(x, tf.float32) for x in (free.cpu, free.memory, tf.reduce_sum(free.gpus, 1))]
    totals = tf.reduce_sum(amounts, axis=1) + 1
    pressure = workload.means / totals
    by_gpus = workload.means[2] > 0
    own = tf.where(by_gpus, amounts[2] / totals[2], amounts[0] / totals[0])
    supply = tf.math.unsorted_segment_sum(own, free.group, tf.shape(workload.accepts)[0])
    # Each shape's demand is spread over the groups that it accepts, in proportion to their supply.
    reachable = tf.linalg.matvec(workload.accepts, supply, transpose_a=True) + TINY
    demand = tf.where(by_gpus, workload.shares[1], workload.shares[2])
    load = tf.linalg.matvec(workload.accepts, demand / reachable)
    return Scarcity(pressure / (tf.reduce_max(pressure) + 1e-30), (load - 1) / (load + 1))


def node_features(workload: Workload, scarce: Scarcity, node: NodeState) -> tuple[Tensor, Tensor]:
    """Returns the network's inputs, and the terms of the potential that it weighs."""
    cpu, memory, gpus, whole, largest, partial, waste, group = node
    needs, level = workload.needs, tf.maximum(largest, whole * WHOLE_GPU)
    fits = (needs[0] <= cpu[..., None]) & (needs[1] <= memory[..., None])
    fits = tf.cast(fits & (needs[2] <= level[..., None]), tf.float32)
    fits = tf.matmul(fits * tf.gather(workload.accepts, group), workload.shares, transpose_b=True)
    # Only the pods that may run here count. FGD counts the others as misfits, and so fills the
    # groups that few pods accept first, which leaves those few with nowhere to go.
    by_count, by_demand, by_size = tf.unstack(fits / tf.gather(workload.reach, group), 3, axis=-1)

    same = tf.ones_like(cpu)
    scarcity, pressure = same * tf.gather(scarce.by_group, group), tf.unstack(scarce.pressure, 3)
    # The GPUs that the free CPU and memory could keep busy, and the mean pods that they could hold.
    fed_cpu, fed_memory = cpu * workload.gpus_per_unit[0], memory * workload.gpus_per_unit[1]
    per_pod = tf.sign(workload.means) / (workload.means + TINY)
    cpus, memories = cpu * per_pod[0], memory * per_pod[1]
    room = tf.minimum(cpus, memories)
    inputs = [
        by_count,
        by_demand,
        by_size,
        2 * scarcity + 0.5,
        *(same * each for each in pressure),
        gpus / (gpus + 2),
        fed_cpu / (fed_cpu + gpus + TINY),
        cpus / (cpus + memories + TINY),
        room / (room + 3),
    ]
    terms = [
        # GPU that typical pods cannot use.
        waste * by_count,
        gpus * (1 - by_count),
        gpus * (1 - by_demand),
        # GPU that is stranded, or soon will be, for lack of CPU or memory.
        tf.nn.relu(gpus - fed_cpu),
        tf.nn.relu(gpus - fed_memory),
        gpus**2 / (gpus + fed_cpu + TINY),
        gpus**2 / (gpus + fed_memory + TINY),
        2 * gpus * scarcity,
        # Concave terms, which favour filling one node or GPU before the next.
        tf.sqrt(gpus),
        tf.sqrt(whole),
        0.3 * partial,
        # The same ideas for CPU and memory.
        0.1 * (pressure[0] * (cpus - room) + pressure[1] * (memories - room)),
        0.1 * (pressure[0] * cpus + pressure[1] * memories) * (1 - by_size),
        0.1 * tf.sqrt(room),
    ]
    return tf.stack(inputs, axis=-1) - 0.5, tf.stack(terms, axis=-1)


def _shares(amounts: Tensor) -> Tensor:
    return tf.math.divide_no_nan(amounts, tf.reduce_sum(amounts))
