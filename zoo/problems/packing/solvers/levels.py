"""The network's two levels on the host. `learning/features.py` explains what they see."""

import math
from typing import NamedTuple

import numpy as np

from zoo.core.kernels import inlined_kernel, vectorised_kernel
from zoo.core.types import Arrays
from zoo.problems.packing.instances import WHOLE_GPU
from zoo.problems.packing.workload import TINY

TIER_GPUS = np.array([0.999, 1, 2, 4, 8, np.inf], np.float32) * WHOLE_GPU
"""A pool's nodes form tiers with 0, 1, 2, 4, 8 and 16 or more unused GPUs. This is the largest
request that every node of a tier is taken to have room for."""
TIERS, LEVELS = len(TIER_GPUS), 2
GROUP_FEATURES, POD_FEATURES, BALANCING_ROUNDS = 5, 3, 6
WEIGHT_NAMES = tuple(
    f"stack/levels.{level}/{part}"
    for level in range(LEVELS)
    for part in ("candidate/kernel", "candidate/bias", "query/kernel", "logit/kernel")
)


class Level(NamedTuple):
    """The weights of a `zoo.layers.hierarchy.Level`, and the groups that it chooses among."""

    candidate: np.ndarray
    bias: np.ndarray
    query: np.ndarray
    logit: np.ndarray
    serves: np.ndarray
    """1 if a group's nodes may run a typical shape, and have the GPUs for it; `[groups, K]`."""
    supply: np.ndarray
    features: np.ndarray
    appeal: np.ndarray
    reachable: np.ndarray
    """These two are scratch space for `describe_groups`."""
    scored_shape: np.ndarray
    scored: np.ndarray
    """Each group's logit for the shape that it was last asked about."""


def make_levels(weights: Arrays, accepts: np.ndarray, gpu: np.ndarray) -> tuple[Level, Level]:
    """Returns the levels of pools and of tiers. If the network has none, they have no groups."""
    tiers = (accepts[:, None] * (gpu <= TIER_GPUS[:, None])).reshape(-1, len(gpu))
    has_levels, real = WEIGHT_NAMES[0] in weights, np.float32

    def level(names: tuple[str, ...], serves: np.ndarray) -> Level:
        unused = (np.zeros((0,) * rank, real) for rank in (2, 1, 2, 2))
        candidate, bias, query, logit = (weights[name] for name in names) if has_levels else unused
        groups = len(serves) if has_levels else 0
        return Level(
            candidate,
            bias,
            query,
            logit,
            np.ascontiguousarray(serves[:groups]),
            supply=np.zeros(groups, real),
            features=np.zeros((groups, GROUP_FEATURES), real),
            appeal=np.zeros(groups, real),
            reachable=np.zeros(len(gpu), real),
            scored_shape=np.zeros(groups, int),
            scored=np.zeros(groups),
        )

    return level(WEIGHT_NAMES[:4], accepts), level(WEIGHT_NAMES[4:], tiers)


@inlined_kernel
def tier_of(gpus: np.ndarray) -> int:
    unused, tier = 0, 0
    for left in gpus:
        unused += left == WHOLE_GPU
    while unused and tier < TIERS - 1:
        unused, tier = unused >> 1, tier + 1
    return tier


@vectorised_kernel
def describe_groups(level: Level, demand: np.ndarray, tiers: int) -> None:
    """Works out the groups' features from their `supply`. A pool has so many groups."""
    serves, appeal, reachable = level.serves, level.appeal, level.reachable
    appeal[:], level.scored_shape[:] = 1, -1
    for done in range(BALANCING_ROUNDS):
        reachable[:] = TINY
        for group in range(len(serves)):
            offered = appeal[group] * level.supply[group]
            for k in range(len(demand)):
                reachable[k] += serves[group, k] * offered
        for k in range(len(demand)):
            reachable[k] = demand[k] / reachable[k]
        for group in range(len(serves)):
            load = np.float32(0)
            for k in range(len(demand)):
                load += serves[group, k] * reachable[k]
            load *= appeal[group]
            level.features[group, min(done, 1)] = (load - 1) / (load + 1)
            appeal[group] /= min(max(load, 0.5), 2.0)
    for group in range(len(serves)):
        served = np.float32(0)
        for k in range(len(demand)):
            served += serves[group, k] * demand[k]
        level.features[group, 2] = (1 - appeal[group]) / (1 + appeal[group])
        level.features[group, 3] = 2 * served - 1
        level.features[group, 4] = (group % tiers - (tiers - 1) / 2) / 2


@inlined_kernel
def logit(level: Level, group: int, shape: int, pod: tuple[float, float, float]) -> float:
    """Returns what the level adds to the score of each of a group's nodes."""
    if level.scored_shape[group] != shape:
        found = 0.0
        for unit in range(len(level.bias)):
            hidden = float(level.bias[unit])
            for index in range(GROUP_FEATURES):
                hidden += level.candidate[index, unit] * level.features[group, index]
            for index in range(POD_FEATURES):
                hidden += level.query[index, unit] * pod[index]
            found += level.logit[unit, 0] * (1 - 2 / (math.exp(2 * hidden) + 1))
        level.scored_shape[group], level.scored[group] = shape, found
    return float(level.scored[group])
