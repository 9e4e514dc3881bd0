"""What a policy or a rule may know about the pods that are yet to come."""

import itertools
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from zoo.core.types import Tensor
from zoo.problems.packing.instances import PENDING, WHOLE_GPU, Instance, Shapes

MAX_TYPICAL = 128
"""The most shapes by which the network knows a workload."""
TINY = 1e-6

_GROWTH, _CLEAR_DEVIATIONS = 1.25, 6.0


class Workload(NamedTuple):
    """What the network knows about the typical pods, as float32."""

    needs: Tensor
    """The CPU, memory and GPU of each typical shape; `[3, K]`."""
    accepts: Tensor
    """1 if the shape may run in the group; `[C, K]`."""
    shares: Tensor
    """Each shape's share of the GPU pods, of the GPU demand and of all demand; `[3, K]`."""
    reach: Tensor
    """The sums of those shares over the shapes that may run in each group; `[C, 3]`."""
    means: Tensor
    """The mean request of CPU, memory and GPU."""
    gpus_per_unit: Tensor
    """The GPUs that GPU pods request for each unit of CPU, and of memory."""
    gaps: Tensor
    """Features of a GPU with 0 to 1000 thousandths free; `[1001, 7]`."""


def stretches(instance: Instance) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Yields the events in runs, each with the known number of pods of each shape.

    Without a workload, those are the pods that have come so far. With one, they count for half as
    soon as they contradict it.
    """
    stated = instance.workload
    if stated is None:
        yield from _pods_so_far(instance)
        return
    runs, start = _pods_so_far(instance), 0
    for events, seen in runs:
        if _contradicts(seen, stated, instance.shapes):
            yield instance.events[:start], stated
            for later, counts in itertools.chain([(events, seen)], runs):
                yield later, counts / counts.sum() + stated / stated.sum()
            return
        start += len(events)
    yield instance.events, stated


def gpu_size(shapes: Shapes) -> np.ndarray:
    """Returns 0 for a shape without a GPU, 1 for a share of one, 2 for one and 3 for several."""
    return np.asarray(np.searchsorted([1, WHOLE_GPU, WHOLE_GPU + 1], shapes.gpu, "right"))


def _contradicts(seen: np.ndarray, stated: np.ndarray, shapes: Shapes) -> bool:
    if (seen <= stated).all():  # They may be the workload's own pods, in any order.
        return False
    found, expected = (np.bincount(gpu_size(shapes), x) for x in (seen, stated))
    expected = expected * seen.sum() / stated.sum()
    return bool((np.abs(found - expected) > _CLEAR_DEVIATIONS * np.sqrt(expected + 1)).any())


def _pods_so_far(instance: Instance) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Counts the pods up to each run's first. A new run begins when a quarter more have come."""
    shape, events, is_typical = instance.shape, instance.events, _is_typical(instance)
    places = np.flatnonzero((events >= 0) & is_typical[np.maximum(events, 0)])
    running = shape[(instance.running.node != PENDING) & is_typical]
    if not len(places):
        yield events, of_all_pods(instance)
    first, start = 0, 0
    while first < len(places):
        seen = np.r_[running, shape[events[places[: first + 1]]]]
        first = int(np.ceil(len(seen) * _GROWTH)) - len(running) - 1
        stop = places[first] if first < len(places) else len(events)
        yield events[start:stop], np.bincount(seen, minlength=len(instance.shapes.cpu))
        start = stop


def typical(shapes: Shapes, counts: np.ndarray) -> tuple[Shapes, np.ndarray]:
    """Returns up to `MAX_TYPICAL` shapes that stand for the workload, with their numbers.

    If there are more, it takes a systematic sample. That favours large GPU requests, which are rare
    but matter most, and their numbers are corrected for it.
    """
    kept = np.flatnonzero(counts)
    if len(kept) <= MAX_TYPICAL:
        return shapes.take(kept), counts[kept].astype(np.float32)
    kept = kept[np.lexsort([x[kept] for x in (shapes.memory, shapes.cpu, *shapes[2:])])]
    counts, gpu = counts[kept], shapes.gpu[kept]
    chance = counts * (1 + gpu / (np.average(gpu, weights=counts) or 1))
    expected = MAX_TYPICAL * chance / chance.sum()
    hits = np.diff(np.floor(np.cumsum(expected) + 0.5), prepend=0)
    return shapes.take(kept[hits > 0]), (hits * counts / expected)[hits > 0].astype(np.float32)


def of_all_pods(instance: Instance) -> np.ndarray:
    """Returns the given workload, or else the number of the instance's own pods of each shape."""
    if instance.workload is not None:
        return instance.workload
    is_typical = _is_typical(instance)
    shape = instance.shape[is_typical] if is_typical.any() else instance.shape
    return np.bincount(shape, minlength=len(instance.shapes.cpu))


def known(instance: Instance, counts: np.ndarray) -> Workload:
    return describe(*typical(instance.shapes, counts), instance.allowed)


def describe(shapes: Shapes, counts: Tensor, allowed: Tensor, xp: Any = np) -> Workload:
    """Describes the `typical` pods. For the graph, `xp` is `tf.experimental.numpy`."""

    def real(x: Tensor) -> Tensor:
        return xp.asarray(x, np.float32)

    def ratio(x: Tensor, y: Tensor) -> Tensor:
        return x * real(y != 0) / (y + real(y == 0))

    def shares_of(x: Tensor) -> Tensor:
        return ratio(x, xp.sum(x))

    cpu, memory, gpu = map(real, shapes[:3])
    needs, on_gpus = xp.stack([cpu, memory, gpu]), shares_of(counts * real(gpu > 0))
    means, gpu_means = (xp.sum(needs * shares, 1) for shares in (shares_of(counts), on_gpus))
    size = ratio(cpu, means[0]) + ratio(memory, means[1])
    shares = xp.stack([on_gpus, shares_of(counts * gpu), shares_of(counts * size)])
    accepts = xp.transpose(real(xp.take(allowed, shapes.constraint, 0)))
    reach = accepts @ xp.transpose(shares) + TINY

    # How useful each amount of free GPU is to the pods that share one.
    amounts = np.arange(WHOLE_GPU + 1, dtype=np.float32)
    gap, left = amounts / WHOLE_GPU, amounts[:, None] - gpu
    takers = real(left >= 0) * on_gpus
    taken = xp.sum(takers, 1)
    by_count, by_demand = gap * (1 - taken), gap * (1 - xp.sum(real(left >= 0) * shares[1], 1))
    # One pod ahead: what would be left, and how much of that would be useless.
    places = xp.asarray(left * real(left > 0), np.int32)
    then = ratio(xp.sum(takers * xp.take(by_count, places, 0), 1), taken)
    least = xp.min(amounts[:, None] - real(takers > 0) * gpu, 1) / WHOLE_GPU
    gaps = xp.stack([by_count, by_demand, gap * real(taken == 0), then, least, gap, gap**2], 1)
    gaps *= real((amounts > 0) & (amounts < WHOLE_GPU))[:, None]
    gpus_per_unit = ratio(gpu_means[2] / WHOLE_GPU, gpu_means[:2])
    return Workload(needs, accepts, shares, reach, means, gpus_per_unit, gaps)


def _is_typical(instance: Instance) -> np.ndarray:
    found = np.ones(len(instance.shape), bool)
    found[list(instance.daemons)] = False
    return found
