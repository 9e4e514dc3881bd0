"""Runs a `HostMLP` on one row, for Numba kernels that score one candidate at a time."""

import numpy as np

from zoo.core.host import HostMLP
from zoo.core.kernels import inlined_kernel


@inlined_kernel
def weighted_output(mlp: HostMLP, inputs: tuple[float, ...], factors: tuple[float, ...]) -> float:
    """Returns `mlp(inputs) @ factors`, for an MLP with one hidden layer.

    Numba knows the length of a tuple when it compiles, so it unrolls the loops and needs no arrays.
    """
    (kernel, last_kernel), (bias, last_bias) = mlp.kernels, mlp.biases
    found = np.float32(0)
    for output in range(len(factors)):
        found += last_bias[output] * np.float32(factors[output])
    for unit in range(len(bias)):
        hidden = bias[unit]
        for index in range(len(inputs)):
            hidden += kernel[index, unit] * np.float32(inputs[index])
        if hidden > 0:
            for output in range(len(factors)):
                found += hidden * last_kernel[unit, output] * np.float32(factors[output])
    return float(found)
