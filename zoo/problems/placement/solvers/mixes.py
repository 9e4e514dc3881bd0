"""Enumerates the mixes that a node can hold: counts per app that sum to at most its slots."""

import math

import numpy as np

_MOST_LISTED = 200_000


def count_mixes(apps: int, slots: int) -> int:
    """Returns the number of possible mixes, including the empty one."""
    return math.comb(apps + slots, slots)


def can_list(apps: int, slots: int) -> bool:
    return count_mixes(apps, slots) <= _MOST_LISTED


def list_mixes(apps: int, slots: int) -> np.ndarray:
    """Returns all mixes, `[M, A]`, each at the index that `rank` gives it."""
    mixes = np.zeros((1, 0), np.int8)
    for _ in range(apps):
        choices = slots + 1 - mixes.sum(axis=1)
        counts = np.arange(choices.sum()) - np.repeat(choices.cumsum() - choices, choices)
        mixes = np.column_stack([np.repeat(mixes, choices, axis=0), counts.astype(np.int8)])
    return mixes[np.argsort(rank(mixes, slots))]


def rank_terms(apps: int, slots: int) -> np.ndarray:
    """Returns the table `terms`, `[A, slots + 1]`, from which `rank` is computed.

    A mix's rank is the sum over apps a of `terms[a, sum(mix[: a + 1])]`. This is the combinatorial
    number system, applied to the bars of "stars and bars".
    """
    return np.array(
        [[math.comb(total + app, app + 1) for total in range(slots + 1)] for app in range(apps)]
    )


def rank(mixes: np.ndarray, slots: int) -> np.ndarray:
    """Returns a unique index for each mix in `[..., A]`, counting from 0 without gaps."""
    ranks, totals = np.zeros((2, *mixes.shape[:-1]), int)
    for app, terms in enumerate(rank_terms(mixes.shape[-1], slots)):
        totals += mixes[..., app]
        ranks += terms[totals]
    return ranks
