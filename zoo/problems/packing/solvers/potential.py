"""The network's features on the host, which `learning/features.py` and `network.py` explain.

Training plays hundreds of episodes a second with them. Tests hold the two to the same scores.
"""

import math
from typing import NamedTuple

import numpy as np

from zoo.core import host
from zoo.core.host import HostMLP
from zoo.core.host_kernel import weighted_output
from zoo.core.kernels import inlined_kernel, kernel
from zoo.core.model import Predictor, TrainedModel
from zoo.core.types import Arrays
from zoo.problems.packing.instances import WHOLE_GPU, Nodes, Shapes
from zoo.problems.packing.solvers import levels
from zoo.problems.packing.solvers.levels import TIERS, Level
from zoo.problems.packing.workload import TINY, Workload

INPUTS, TERMS, GAP_FEATURES = 11, 14, 7
SCORE_STEP = 2.0**-12
"""Scores are rounded to this, so that rounding errors seldom decide between nodes."""
WEIGHT_NAMES = (
    "gap_weights",
    *(f"term_weights/dense.{layer}/{part}" for layer in (0, 1) for part in ("kernel", "bias")),
    *levels.WEIGHT_NAMES,
)
"""In the order of the network's trainable variables. One without levels has only the first five."""
PERIOD_RANGE = 8, 256
"""What is scarce is worked out again after a quarter as many events as nodes, within this range."""
# Untrained, the potential is like FGD's fragmentation, with a price on scarce groups of nodes and
# a leaning to best fit.
PRIOR_GAP_WEIGHTS = np.array([1, 0, 0, 0, 0, 0, 0], np.float32)
PRIOR_TERM_WEIGHTS = np.array([1, 1, 0, 0, 0, 0, 0, -0.5, 0.1, 0, 0, 0, 1, 0.3], np.float32)


class Potential(NamedTuple):
    """The weights, the workload, and what is worked out from them as the cluster fills."""

    waste: np.ndarray
    term_weights: HostMLP
    pools: Level
    tiers: Level
    needs: np.ndarray
    accepts: np.ndarray
    shares: np.ndarray
    reach: np.ndarray
    means: np.ndarray
    gpus_per_unit: np.ndarray
    pressure: np.ndarray
    scarcity: np.ndarray
    supply: np.ndarray
    current: np.ndarray
    """Each node's potential as it is."""


def term_weights(weights: Arrays) -> HostMLP:
    """Returns the MLP that weighs the terms, with the prior added to its output."""
    mlp = HostMLP.of(weights, "term_weights")
    (first, last), (bias, last_bias) = mlp
    # `weighted_output` reads the first kernel column by column.
    return HostMLP((np.asfortranarray(first), last), (bias, last_bias + PRIOR_TERM_WEIGHTS))


def make_potential(weights: Arrays, workload: Workload, nodes: int) -> Potential:
    waste = workload.gaps @ (weights["gap_weights"] + PRIOR_GAP_WEIGHTS)
    groups = len(workload.accepts)
    scratch = (np.zeros(size, np.float32) for size in (3, groups, groups, nodes))
    known = map(np.ascontiguousarray, workload[:-1])
    pools, tiers = levels.make_levels(weights, workload.accepts, workload.needs[2])
    return Potential(waste, term_weights(weights), pools, tiers, *known, *scratch)


def weights_of(model: Predictor | TrainedModel) -> Arrays | None:
    """Returns a model's weights, if they have the shapes that the kernels index without a check.

    Otherwise the export must answer, and loading the network says what is wrong with them.
    """
    if not (weights := host.weights_of(model, "zoo>PackingPolicy")):
        return None
    arguments = model.record.arguments
    width, hidden = arguments["width"], arguments["level_width"]
    level = (levels.GROUP_FEATURES, hidden), (hidden,), (levels.POD_FEATURES, hidden), (hidden, 1)
    shapes = [(GAP_FEATURES,), (INPUTS, width), (width,), (width, TERMS), (TERMS,)]
    shapes += level * levels.LEVELS if hidden else ()
    expected = dict(zip(WEIGHT_NAMES, shapes, strict=False))
    return weights if {name: x.shape for name, x in weights.items()} == expected else None


@kernel
def refresh(net: Potential, free: Nodes) -> None:
    """Works out which resources and which groups of nodes are now scarce."""
    totals = free.cpu.sum(), free.memory.sum(), float(free.gpus.sum())
    for resource in range(3):
        net.pressure[resource] = net.means[resource] / (totals[resource] + 1)
    highest = max(net.pressure[0], net.pressure[1], net.pressure[2]) + 1e-30
    for resource in range(3):
        net.pressure[resource] /= highest

    by_gpus = net.means[2] > 0
    demand = net.shares[1 if by_gpus else 2]
    net.supply[:], net.scarcity[:], net.tiers.supply[:] = 0, 0, 0
    has_levels = len(net.pools.supply) > 0
    for node in range(len(free.cpu)):
        own = (
            free.gpus[node].sum() / (totals[2] + 1) if by_gpus else free.cpu[node] / (totals[0] + 1)
        )
        net.supply[free.group[node]] += own
        if has_levels:
            net.tiers.supply[free.group[node] * TIERS + levels.tier_of(free.gpus[node])] += own
    for group in range(len(net.pools.supply)):
        net.pools.supply[group] = net.supply[group]
    levels.describe_groups(net.pools, demand, 1)
    levels.describe_groups(net.tiers, demand, TIERS)
    for k in range(len(demand)):
        reachable = TINY
        for group in range(len(net.supply)):
            reachable += net.accepts[group, k] * net.supply[group]
        for group in range(len(net.supply)):
            net.scarcity[group] += net.accepts[group, k] * demand[k] / reachable
    for group in range(len(net.supply)):
        net.scarcity[group] = (net.scarcity[group] - 1) / (net.scarcity[group] + 1)
    for node in range(len(free.cpu)):
        net.current[node] = after(net, free, node, 0.0, 0.0, 0, -1)


@inlined_kernel
def score(net: Potential, free: Nodes, node: int, shapes: Shapes, shape: int) -> tuple[float, int]:
    """Returns the score of a node that the pod fits, and the GPU to use if it shares one."""
    wanted, chosen, best = shapes.gpu[shape], -1, -np.inf
    for gpu in range(free.gpus.shape[1] if 0 < wanted < WHOLE_GPU else 0):
        left = free.gpus[node, gpu]
        if left >= wanted:
            saved = math.floor((net.waste[left] - net.waste[left - wanted]) / SCORE_STEP + 0.5)
            rank = saved * 2.0 * WHOLE_GPU - left
            if rank > best:
                chosen, best = gpu, rank
    cpu = shapes.cpu[shape]
    found = net.current[node] - after(net, free, node, cpu, shapes.memory[shape], wanted, chosen)
    if len(net.pools.supply):
        gpus, fed, pool = wanted / WHOLE_GPU, cpu * net.gpus_per_unit[0], free.group[node]
        pod = (gpus - 1) / (gpus + 1), (fed - gpus) / (fed + gpus + TINY), (wanted == 0) - 0.5
        size = gpus + 0.1 * cpu / (net.means[0] + cpu + TINY)
        found += size * levels.logit(net.pools, pool, shape, pod)
        found += levels.logit(net.tiers, pool * TIERS + levels.tier_of(free.gpus[node]), shape, pod)
    return math.floor(found / SCORE_STEP + 0.5) * SCORE_STEP, chosen


@inlined_kernel
def after(
    net: Potential, free: Nodes, node: int, cpu: float, memory: float, taken: int, shared: int
) -> float:
    """Returns a node's potential once these resources are gone."""
    real = np.float32
    whole = 0 if shared >= 0 else -(taken // WHOLE_GPU)
    total, largest, partial, waste = -taken, 0, 0, real(0)
    for gpu in range(free.gpus.shape[1]):
        total += max(free.gpus[node, gpu], 0)  # An overfull node has less than none.
        left = free.gpus[node, gpu] - (taken if gpu == shared else 0)
        if left == WHOLE_GPU:
            whole += 1
        elif left > 0:
            largest, partial, waste = max(largest, left), partial + 1, waste + net.waste[left]
    cpu_left, memory_left = real(free.cpu[node] - cpu), real(free.memory[node] - memory)
    level, group = real(max(largest, whole * WHOLE_GPU)), free.group[node]

    by_count = by_demand = by_size = real(0)
    for k in range(net.needs.shape[1]):
        fits = (net.needs[0, k] <= cpu_left) & (net.needs[1, k] <= memory_left)
        counted = net.accepts[group, k] * real(fits & (net.needs[2, k] <= level))
        by_count += counted * net.shares[0, k]
        by_demand += counted * net.shares[1, k]
        by_size += counted * net.shares[2, k]
    by_count /= net.reach[group, 0]
    by_demand /= net.reach[group, 1]
    by_size /= net.reach[group, 2]

    gpus, scarcity = total / WHOLE_GPU, net.scarcity[group]
    fed_cpu, fed_memory = cpu_left * net.gpus_per_unit[0], memory_left * net.gpus_per_unit[1]
    cpus, memories = cpu_left / (net.means[0] + TINY), memory_left / (net.means[1] + TINY)
    cpus, memories = cpus * (net.means[0] > 0), memories * (net.means[1] > 0)
    room, pressure = min(cpus, memories), net.pressure
    inputs = (
        by_count - 0.5,
        by_demand - 0.5,
        by_size - 0.5,
        scarcity * 2.0,
        pressure[0] - 0.5,
        pressure[1] - 0.5,
        pressure[2] - 0.5,
        gpus / (gpus + 2) - 0.5,
        fed_cpu / (fed_cpu + gpus + TINY) - 0.5,
        cpus / (cpus + memories + TINY) - 0.5,
        room / (room + 3) - 0.5,
    )
    terms = (
        waste * by_count * 1.0,
        gpus * (1 - by_count),
        gpus * (1 - by_demand),
        max(gpus - fed_cpu, 0.0),
        max(gpus - fed_memory, 0.0),
        gpus**2 / (gpus + fed_cpu + TINY),
        gpus**2 / (gpus + fed_memory + TINY),
        gpus * scarcity * 2.0,
        math.sqrt(gpus),
        math.sqrt(whole),
        0.3 * partial,
        0.1 * (pressure[0] * (cpus - room) + pressure[1] * (memories - room)),
        0.1 * (pressure[0] * cpus + pressure[1] * memories) * (1 - by_size),
        0.1 * math.sqrt(room),
    )
    return weighted_output(net.term_weights, inputs, terms)
