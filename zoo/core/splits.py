"""Keeps training, validation and test data apart, whether it is generated or the user's own."""

import itertools
import logging
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

_log = logging.getLogger(__name__)


class Streams(NamedTuple):
    """A problem's two random streams for held-out data. Training draws from a `Draw` instead.

    The numbers are arbitrary, but they fix the cases that published figures were measured on.
    """

    validation: int
    test: int

    def validation_rng(self, *part: int) -> np.random.Generator:
        """Returns a generator that ignores the run's seed, so that runs can be compared."""
        return np.random.default_rng([self.validation, *part])

    def test_rng(self, seed: int, *part: int) -> np.random.Generator:
        """Returns the generator for `Problem.generate`."""
        return np.random.default_rng([seed, self.test, *part])


class Split(NamedTuple):
    train: list[Any]
    validation: list[Any]
    test: list[Any]
    test_description: str


def split_at_random(
    instances: Sequence[Any],
    rng: np.random.Generator,
    fewest: int,
    test_share: float,
    validation_share: float = 0.0,
) -> Split:
    """Holds out shares of independent instances. With under `fewest`, every part gets them all."""
    if len(instances) < fewest:
        _log.warning(
            "With fewer than %d instances none is held out, so the report says nothing about "
            "other instances.",
            fewest,
        )
        whole = list(instances)
        return Split(whole, whole, whole, "the input, which was trained on")
    shuffled = [instances[index] for index in rng.permutation(len(instances))]
    test_end = round(test_share * len(shuffled))
    validation_end = test_end + round(validation_share * len(shuffled))
    test, validation = shuffled[:test_end], shuffled[test_end:validation_end]
    return Split(shuffled[validation_end:], validation, test, "held out from the input")


def split_in_order(count: int, *ends: float) -> list[range]:
    """Cuts a history of `count` events at these fractions, so that no part sees a later one."""
    cuts = [0, *(round(end * count) for end in ends), count]
    return [range(start, stop) for start, stop in itertools.pairwise(cuts)]
