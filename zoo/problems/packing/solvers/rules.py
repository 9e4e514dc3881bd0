"""The classical rules. Each scores a node for a pod, and the first of the best nodes wins."""

import math
from typing import NamedTuple

import numpy as np

from zoo.core.kernels import kernel, vectorised_kernel
from zoo.problems.packing.instances import RULES, WHOLE_GPU, Instance, Nodes, Shapes

_LEAST_ALLOCATED, _MOST_ALLOCATED, _FIRST_FIT, _BEST_FIT, _FGD = range(len(RULES))

_FGD_COVERAGE, _FGD_MOST_SHAPES = 0.95, 512


class Rule(NamedTuple):
    code: int
    capacity: np.ndarray
    """Each node's CPU, memory and GPU in total, and then the largest of each; `[N + 1, 3]`."""
    typical_cpu: np.ndarray
    typical_gpu: np.ndarray
    shares: np.ndarray
    """The share of each of FGD's typical shapes, or 0 if it cannot use a group's GPUs; `[C, K]`."""


def make_rule(name: str, instance: Instance, counts: np.ndarray) -> Rule:
    capacity, shapes = instance.capacity, instance.shapes
    totals = np.column_stack([capacity.cpu, capacity.memory, capacity.gpus.sum(axis=1)])
    # FGD tells shapes apart by everything but their memory.
    keys = np.column_stack([shapes.cpu, shapes.gpu, shapes.constraint])[counts > 0]
    keys, kind = np.unique(keys, axis=0, return_inverse=True)
    share = np.bincount(kind, counts[counts > 0]) / counts.sum()
    order = np.argsort(-share, kind="stable")[:_FGD_MOST_SHAPES]
    order = order[np.cumsum(share[order]) - share[order] < _FGD_COVERAGE]
    cpu, gpu, constraint = keys[order].T.copy()
    shares = instance.allowed[constraint.astype(int)].T * (gpu > 0) * share[order]
    shares = np.ascontiguousarray(shares / share[order].sum())
    return Rule(RULES.index(name), np.r_[totals, totals.max(0, keepdims=True)], cpu, gpu, shares)


@kernel
def score(rule: Rule, free: Nodes, node: int, shapes: Shapes, shape: int) -> tuple[float, int]:
    """Returns the score of a node that the pod fits, and the GPU to use if it shares one."""
    gpus, wanted = free.gpus[node], shapes.gpu[shape]
    if rule.code == _FGD:
        return _descend(rule, free, node, shapes.cpu[shape], wanted)
    tightest = -1
    for gpu in range(len(gpus)):
        if gpus[gpu] >= wanted and (tightest < 0 or gpus[gpu] < gpus[tightest]):
            tightest = gpu
    if rule.code == _FIRST_FIT:
        return 0.0, tightest
    whole = rule.capacity[-1 if rule.code == _BEST_FIT else node]
    cpu_left = (free.cpu[node] - shapes.cpu[shape]) / max(whole[0], 1)
    memory_left = (free.memory[node] - shapes.memory[shape]) / max(whole[1], 1)
    gpu_left = (gpus.sum() - wanted) / max(whole[2], 1)
    if rule.code == _LEAST_ALLOCATED:
        return cpu_left + memory_left, tightest
    if rule.code == _MOST_ALLOCATED:
        return -(cpu_left + memory_left + gpu_left) / (3 if whole[2] else 2), tightest
    return -(cpu_left + (gpu_left if whole[2] else memory_left)), tightest


@kernel
def _descend(rule: Rule, free: Nodes, node: int, cpu: float, wanted: int) -> tuple[float, int]:
    """Fragmentation gradient descent (Weng et al., "Beware of Fragmentation", ATC 2023)."""
    gpus, shares = free.gpus[node], rule.shares[free.group[node]]
    before = _fragmentation(rule, shares, free.cpu[node], gpus, 0, -1)
    best, chosen, tried = -1.0, -1, -1
    for gpu in range(len(gpus)) if 0 < wanted < WHOLE_GPU else range(-1, 0):
        if gpu < 0 or (gpus[gpu] >= wanted and gpus[gpu] != tried):
            tried = gpus[gpu]
            after = _fragmentation(rule, shares, free.cpu[node] - cpu, gpus, wanted, gpu)
            # Rounding, as published, makes close scores tie, and so fills the first nodes first.
            rounded = math.floor(100 / (1 + math.exp(after - before)) + 1e-9)
            if rounded > best:
                best, chosen = rounded, gpu
    return best, chosen


@vectorised_kernel
def _fragmentation(
    rule: Rule, shares: np.ndarray, cpu: float, gpus: np.ndarray, taken: int, shared: int
) -> float:
    """Returns the free GPUs that a typical pod could not use, once `taken` of them are gone."""
    whole = 0 if shared >= 0 else -(taken // WHOLE_GPU)
    usable = 0.0
    for gpu in range(len(gpus)):
        left = gpus[gpu] - (taken if gpu == shared else 0)
        if left == WHOLE_GPU:
            whole += 1
        elif left > 0:
            usable += left * _share_that_fits(rule, shares, cpu, left)
    usable += whole * WHOLE_GPU * _share_that_fits(rule, shares, cpu, whole * WHOLE_GPU)
    return float(gpus.sum() - taken - usable) / WHOLE_GPU


@vectorised_kernel
def _share_that_fits(rule: Rule, shares: np.ndarray, cpu: float, gpu: int) -> float:
    found = 0.0
    for k in range(len(shares)):
        found += shares[k] * ((rule.typical_cpu[k] <= cpu) & (rule.typical_gpu[k] <= gpu))
    return found
