"""What the network sees of the cluster, of a group of nodes, of one node and of a pod.

`solvers/potential.py` and `solvers/levels.py` compute them in the same way on the host.
"""

from typing import NamedTuple

import tensorflow as tf

from zoo.core.types import Tensor
from zoo.problems.packing.instances import WHOLE_GPU, Nodes, Shapes
from zoo.problems.packing.solvers.levels import BALANCING_ROUNDS, TIER_GPUS, TIERS
from zoo.problems.packing.workload import TINY, Workload


class Scarcity(NamedTuple):
    pressure: Tensor
    """How soon CPU, memory and GPU would run out, with 1 for the first to do so."""
    by_group: Tensor
    """From -1 to 1, and above 0 for groups that more pods depend on than they can serve."""
    pools: Tensor
    tiers: Tensor
    """The features of each level's groups."""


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
    has_gpus = tf.cast(workload.needs[2] <= TIER_GPUS[:, None], tf.float32)
    serves = tf.reshape(workload.accepts[:, None] * has_gpus, [-1, tf.size(demand)])
    by_tier = tf.math.unsorted_segment_sum(own, tier_of(free), TIERS * tf.size(supply))
    return Scarcity(
        pressure / (tf.reduce_max(pressure) + 1e-30),
        (load - 1) / (load + 1),
        _describe_groups(workload.accepts, supply, demand, 1),
        _describe_groups(serves, by_tier, demand, TIERS),
    )


def tier_of(nodes: Nodes) -> Tensor:
    """Numbers the tiers of all pools, and returns each node's."""
    unused = tf.reduce_sum(nodes.gpus // WHOLE_GPU, axis=1, keepdims=True)
    reached = unused >= [1 << tier for tier in range(TIERS - 1)]
    return TIERS * nodes.group + tf.reduce_sum(tf.cast(reached, tf.int32), axis=1)


def _describe_groups(serves: Tensor, supply: Tensor, demand: Tensor, tiers: int) -> Tensor:
    """Says how scarce each group is, once the pods that have a choice keep away from scarce ones.

    Each shape's demand is spread over the groups that serve it, by their supply times their appeal.
    Every round lowers the appeal of the groups that get too much. The features are the first and
    the last load, the loss of appeal, the share of the demand that is served, and the tier.
    """
    appeal, loads = tf.ones_like(supply), []
    for _ in range(BALANCING_ROUNDS):
        reachable = tf.linalg.matvec(serves, appeal * supply, transpose_a=True) + TINY
        loads.append(appeal * tf.linalg.matvec(serves, demand / reachable))
        appeal /= tf.clip_by_value(loads[-1], 0.5, 2.0)
    first, last, shunned = ((x - 1) / (x + 1) for x in (loads[0], loads[-1], 1 / appeal))
    tier = tf.cast(tf.range(tf.size(supply)) % tiers, tf.float32) - (tiers - 1) / 2
    return tf.stack([first, last, shunned, 2 * tf.linalg.matvec(serves, demand) - 1, tier / 2], 1)


def pod_features(workload: Workload, shapes: Shapes) -> tuple[Tensor, Tensor]:
    """Returns what the levels see of each shape, and how much of a pool it takes."""
    cpu, gpus = tf.cast(shapes.cpu, tf.float32), tf.cast(shapes.gpu, tf.float32) / WHOLE_GPU
    fed = cpu * workload.gpus_per_unit[0]
    described = (gpus - 1) / (gpus + 1), (fed - gpus) / (fed + gpus + TINY), 0.5 - tf.sign(gpus)
    return tf.stack(described, 1), gpus + 0.1 * cpu / (workload.means[0] + cpu + TINY)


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
