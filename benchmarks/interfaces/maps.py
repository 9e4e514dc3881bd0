"""The map that the robots of these benchmarks drive on."""

import numpy as np


def store(scale: int) -> np.ndarray:
    """Returns a grid with 1 for each of its pillars."""
    side = round(32 * scale**0.5)
    grid = np.zeros((side, side), int)
    grid[2::3, 2::3] = 1
    return grid
