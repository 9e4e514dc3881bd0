"""Joining rows of different sizes into one input of a request."""

from collections.abc import Sequence

import numpy as np


def padded(rows: Sequence[np.ndarray], dtype: type, least: int = 1) -> np.ndarray:
    """Pads each axis with zeros, to at least `least`, since TF Serving cannot pad nothing."""
    shape = np.max([np.shape(row) for row in rows], axis=0).clip(least)
    joined: np.ndarray = np.zeros((len(rows), *shape), dtype)
    for target, row in zip(joined, rows, strict=True):
        target[tuple(map(slice, np.shape(row)))] = row
    return joined
