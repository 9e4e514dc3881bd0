"""A NumPy interface to the throughput model, for the solvers."""

import contextlib
import functools
from collections.abc import Callable

import numpy as np

from zoo.core import host
from zoo.core.model import Predictor, TrainedModel
from zoo.core.types import Arrays
from zoo.problems.placement.solvers import mixes

THRESHOLDS = 4
"""The throughput model sees whether an app has at least 1, 2, ... of its containers, up to this."""

_CHUNK = 50_000


class Rates:
    """Predicts the throughput of one container of each app in a mix; 0 for an absent app."""

    def __init__(self, predict: Callable[[np.ndarray], np.ndarray], apps: int, slots: int):
        self._predict, self.apps, self.slots = predict, apps, slots
        self.can_list = mixes.can_list(apps, slots)

    def __call__(self, counts: np.ndarray) -> np.ndarray:
        """Maps mixes `[..., A]` to each app's throughput per container, `[..., A]`."""
        if self.can_list:
            return self.listed[1][mixes.rank(counts, self.slots)]
        return self._predicted(counts.reshape(-1, self.apps)).reshape(counts.shape)

    def value(self, counts: np.ndarray, floor: float) -> tuple[np.ndarray, np.ndarray]:
        """Returns each mix's total throughput, and its total shortfall below `floor`."""
        return totals(counts, self(counts), floor)

    @functools.cached_property
    def listed(self) -> tuple[np.ndarray, np.ndarray]:
        """Every possible mix and its rates, both `[M, A]`."""
        listed = mixes.list_mixes(self.apps, self.slots)
        return listed, self._predicted(listed)

    def _predicted(self, counts: np.ndarray) -> np.ndarray:
        chunks = np.split(counts.astype(np.float32), range(_CHUNK, len(counts), _CHUNK))
        rates = np.concatenate([self._predict(chunk) for chunk in chunks])
        # Round away float32 error, so that a measured 0.7 meets a floor of 0.7.
        return rates.astype(float).round(6)


def stored(model: Predictor | TrainedModel) -> Rates | None:
    """Returns a model's predictions without TensorFlow, unless only that can read its weights."""
    arguments = model.record.arguments
    with contextlib.suppress(LookupError, ValueError):
        if weights := host.weights_of(model, "zoo>PlacementPolicy"):
            return from_weights(weights, len(arguments["apps"]), arguments["slots"])
    return None


def from_weights(weights: Arrays, apps: int, slots: int) -> Rates:
    """Computes what the layers of `learning/throughput.py` do, from a network's stored weights.

    Raises `ValueError` if one has the wrong size.
    """
    if (table := weights.get("throughput/table")) is not None:
        table = table.reshape(mixes.count_mixes(apps, slots), apps)
        return Rates(lambda counts: table[mixes.rank(counts.astype(int), slots)], apps, slots)
    first, second, output, pairwise = (weights[f"throughput/kernels.{n}"][0] for n in range(4))
    biases = [weights[f"throughput/biases.{n}"][0] for n in range(3)]
    inputs, width = apps * (1 + THRESHOLDS), len(second)
    first, second = first.reshape(inputs, width), second.reshape(width, width)
    output, pairwise = output.reshape(width, apps), pairwise.reshape(inputs, apps)
    biases = [x.reshape(size) for x, size in zip(biases, (width, width, apps), strict=True)]

    def predict(counts: np.ndarray) -> np.ndarray:
        features = np.hstack([counts * (2 / slots), *(counts > n for n in range(THRESHOLDS))])
        hidden = np.maximum(np.maximum(features @ first + biases[0], 0) @ second + biases[1], 0)
        log_rates = features @ pairwise + hidden @ output + biases[2]
        return np.asarray(np.exp(np.minimum(log_rates, 4.0)) * (counts > 0))

    return Rates(predict, apps, slots)


def totals(counts: np.ndarray, rates: np.ndarray, floor: float) -> tuple[np.ndarray, np.ndarray]:
    """Returns each mix's total throughput, and its containers' total shortfall below `floor`."""
    return (counts * rates).sum(axis=-1), (counts * (floor - rates).clip(0)).sum(axis=-1)
