"""Playing an instance's events on the host, under a rule or the learned potential."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from zoo.core.kernels import kernel
from zoo.problems.packing import workload
from zoo.problems.packing.instances import PENDING, WHOLE_GPU, Assignment, Instance, Nodes, Shapes
from zoo.problems.packing.solvers import potential, rules
from zoo.problems.packing.solvers.potential import Potential
from zoo.problems.packing.solvers.rules import Rule

_CACHED_SHAPES = 256
# Compiled code cannot be interrupted, so it returns after about this many periods.
_PERIODS_PER_CALL = 16


class _Cache(NamedTuple):
    """Scores by shape and node. A placement changes one node, so the others' still hold."""

    shape: np.ndarray
    is_fresh: np.ndarray
    score: np.ndarray
    gpu: np.ndarray


def by_rule(name: str, instance: Instance) -> Assignment:
    return play(instance, lambda counts: rules.make_rule(name, instance, counts))


def play(instance: Instance, scorer: Callable[[np.ndarray], Rule | Potential]) -> Assignment:
    """Places the pods. `scorer` takes the known number of pods of each shape."""
    free, found = instance.free.copy(), instance.running.copy()
    size = min(len(instance.shapes.cpu), _CACHED_SHAPES), len(free.cpu)
    cache = _Cache(np.empty(size[0], int), *(np.empty(size, t) for t in (bool, float, np.int8)))
    pods = instance.shapes, instance.allowed, instance.shape
    period = int(np.clip(len(free.cpu) // 4, *potential.PERIOD_RANGE))
    for events, counts in workload.stretches(instance):
        made, step = scorer(counts), period * _PERIODS_PER_CALL
        rule, net = (made, None) if isinstance(made, Rule) else (None, made)
        for start in range(0, len(events), step):
            _play(free, *pods, events[start : start + step], found, cache, period, rule, net)
    return found


@kernel
def _play(
    free: Nodes,
    shapes: Shapes,
    allowed: np.ndarray,
    shape_of: np.ndarray,
    events: np.ndarray,
    found: Assignment,
    cache: _Cache,
    period: int,
    rule: Rule | None,
    net: Potential | None,
) -> None:
    cache.shape[:] = -1
    for index, event in enumerate(events):
        if net is not None:  # noqa: SIM102 - Numba drops the branch only if this test stands alone
            if index % period == 0:
                potential.refresh(net, free)
                cache.shape[:] = -1
        pod = max(event, ~event)
        shape = shape_of[pod]
        if event >= 0:
            row = shape % len(cache.shape)
            _score_nodes(free, shapes, allowed, shape, cache, row, rule, net)
            best = _first_best(cache.score[row])
            if best != PENDING:
                found.node[pod] = best
                found.gpu_mask[pod] = _mask(
                    free.gpus[best], shapes.gpu[shape], cache.gpu[row, best]
                )
        node = found.node[pod]
        if node != PENDING:
            change(free, node, shapes, shape, found.gpu_mask[pod], -1 if event >= 0 else 1)
            cache.is_fresh[:, node] = False
            if net is not None:
                net.current[node] = potential.after(net, free, node, 0.0, 0.0, 0, -1)


@kernel
def _score_nodes(
    free: Nodes,
    shapes: Shapes,
    allowed: np.ndarray,
    shape: int,
    cache: _Cache,
    row: int,
    rule: Rule | None,
    net: Potential | None,
) -> None:
    if cache.shape[row] != shape:
        cache.shape[row] = shape
        cache.is_fresh[row] = False
    for node in range(len(free.cpu)):
        if cache.is_fresh[row, node]:
            continue
        score, gpu = -np.inf, -1
        if allowed[shapes.constraint[shape], free.group[node]] and _fits(free, node, shapes, shape):
            if rule is not None:
                score, gpu = rules.score(rule, free, node, shapes, shape)
            if net is not None:
                score, gpu = potential.score(net, free, node, shapes, shape)
        cache.score[row, node], cache.gpu[row, node], cache.is_fresh[row, node] = score, gpu, True


@kernel
def _first_best(scores: np.ndarray) -> int:
    best, highest = PENDING, -np.inf
    for node, score in enumerate(scores):
        if score > highest:
            best, highest = node, score
    return best


@kernel
def _fits(free: Nodes, node: int, shapes: Shapes, shape: int) -> bool:
    if free.cpu[node] < shapes.cpu[shape] or free.memory[node] < shapes.memory[shape]:
        return False
    largest, whole = 0, 0
    for left in free.gpus[node]:
        largest, whole = max(largest, left), whole + WHOLE_GPU * (left == WHOLE_GPU)
    return bool(free.pods[node] > 0 and max(largest, whole) >= shapes.gpu[shape])


@kernel
def _mask(gpus: np.ndarray, wanted: int, shared: int) -> int:
    if 0 < wanted < WHOLE_GPU:
        return 1 << shared
    mask = 0
    for gpu, left in enumerate(gpus):
        if wanted and left == WHOLE_GPU:
            mask, wanted = mask | 1 << gpu, wanted - WHOLE_GPU
    return mask


@kernel
def change(free: Nodes, node: int, shapes: Shapes, shape: int, gpu_mask: int, sign: int) -> None:
    """Takes a pod's resources from a node if `sign` is -1, and gives them back if it is 1."""
    free.cpu[node] += sign * shapes.cpu[shape]
    free.memory[node] += sign * shapes.memory[shape]
    free.pods[node] += sign
    for gpu in range(free.gpus.shape[1]):
        if gpu_mask >> gpu & 1:
            free.gpus[node, gpu] += sign * min(shapes.gpu[shape], WHOLE_GPU)
