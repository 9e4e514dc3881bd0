"""Measures a model's layers on this machine, in the runtime that a half will use."""

import functools
import itertools
import tempfile
import timeit
from collections.abc import Callable
from pathlib import Path

import numpy as np

from zoo import progress
from zoo.problems.offloading.readers.models.network import Network, Part

_MOST_BLOCKS = 24
_ROUNDS = 20
_LEAST_SECONDS = 1e-7


def measure(network: Network, side: str) -> dict[str, float]:
    """Returns each layer's seconds, which add up to the time of the whole model.

    Runtimes fuse neighbouring layers, and calling a small layer alone can cost more than running
    it. So a large model is timed in blocks, whose layers share the time by their arithmetic.
    """
    blocks = _blocks(network)
    ends = [*network.whole.inputs, *network.whole.outputs]
    smallest = [min(ends, key=lambda name: network.bytes([name]))]
    idle = Part([], smallest, smallest)
    parts = progress.track([network.whole, idle, *blocks], "profile")
    runs = [_prepare(network, part, side) for part in parts]
    # Taking turns spreads any disturbance over all blocks, and the least time is the least upset.
    rounds = [[timeit.timeit(run, number=1) for run in runs] for _ in range(_ROUNDS)]
    whole, overhead, *each = np.min(rounds, axis=0)
    shares = np.maximum(np.array(each) - overhead, _LEAST_SECONDS)
    times: dict[str, float] = {}
    for block, seconds in zip(blocks, whole * shares / shares.sum(), strict=True):
        counts = np.ma.masked_invalid([layer.operations + 1.0 for layer in block.layers])
        weights = counts.filled(counts.filled(1).max())
        names = [layer.name for layer in block.layers]
        times |= zip(names, (seconds * weights / weights.sum()).tolist(), strict=True)
    return times


def _blocks(network: Network) -> list[Part]:
    """Cuts at about even steps, where the least data crosses, because plans cut there too."""
    layers = network.whole.layers
    last_use = {name: index for index, layer in enumerate(layers) for name in layer.inputs}
    crossing = np.zeros(len(layers))  # The bytes that cross a cut just before each layer.
    for index, layer in enumerate(layers):
        for name in layer.outputs:
            crossing[index + 1 : last_use.get(name, index) + 1] += network.bytes([name])
    windows = np.array_split(np.arange(1, len(layers)), _MOST_BLOCKS - 1)
    cuts = [int(window[crossing[window].argmin()]) for window in windows if len(window)]
    return [network.part(layers[a:b]) for a, b in itertools.pairwise([0, *cuts, len(layers)])]


def _prepare(network: Network, part: Part, side: str) -> Callable[[], object]:
    with tempfile.TemporaryDirectory() as folder:
        run = network.load(network.write(part, side, Path(folder)))
    return functools.partial(run, {name: network.values[name] for name in part.inputs})
