"""What a policy or a rule may know about the pods that are yet to come."""

from collections.abc import Iterator

import numpy as np

from zoo.problems.packing.instances import PENDING, Instance, Shapes

MAX_TYPICAL = 128
"""The most shapes by which the network knows a workload."""

_GROWTH = 1.25


def stretches(instance: Instance) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Yields the events in runs, each with the known number of pods of each shape.

    Without a workload, those are the pods up to the run's first. They are counted again whenever
    a quarter more have come.
    """
    if instance.workload is not None:
        yield instance.events, instance.workload
        return
    shape, events = instance.shape, instance.events
    places, running = np.flatnonzero(events >= 0), shape[instance.running.node != PENDING]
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
    return np.bincount(instance.shape, minlength=len(instance.shapes.cpu))
