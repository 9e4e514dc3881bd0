"""The pass over all rows that each round of column generation makes."""

import numpy as np

from zoo.core.kernels import kernel


@kernel
def choose(
    net: np.ndarray, costs: np.ndarray, offsets: np.ndarray, price: float, arm: np.ndarray
) -> tuple[float, float]:
    """Fills `arm` with each row's argmax of net - offsets - price * costs.

    Returns the total net gain and the total cost of those arms.
    """
    gained = spent = 0.0
    for row in range(len(net)):
        best, highest = 0, -np.inf
        for each in range(len(offsets)):
            value = net[row, each] - offsets[each] - price * costs[row, each]
            if value > highest:
                best, highest = each, value
        arm[row] = best
        gained += net[row, best]
        spent += costs[row, best]
    return gained, spent
