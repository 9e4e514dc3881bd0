"""Runs small networks on the host, where a decision takes microseconds and needs no TensorFlow.

Take the weights with `weights_of` or `live_weights`, run each `MLP` as a `HostMLP`, and check
the whole forward pass with `agrees_with_call`. `host_kernel.py` runs a `HostMLP` inside Numba.
"""

import itertools
import re
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

import h5py
import numpy as np

from zoo.core.model import DAMAGED_WEIGHTS, WEIGHTS_FILE, TrainedModel
from zoo.core.types import Arrays, Nest

if TYPE_CHECKING:
    import keras

# A weights file names the layers in a list by their class, and a dense layer's weights by position.
_IN_LIST = re.compile(r"/(dense|levels)/(?:dense|level)(?:_(\d+))?(?=/)")
_RENAMED = {"/vars/0": "/kernel", "/vars/1": "/bias", "vars/": ""}


class HostMLP(NamedTuple):
    """The float32 weights of a `zoo.layers.MLP`. Calling it maps `[..., in]` to `[..., out]`."""

    kernels: tuple[np.ndarray, ...]
    biases: tuple[np.ndarray, ...]

    @classmethod
    def of(cls, weights: Arrays, name: str) -> "HostMLP":
        """Picks out the MLP with this path of attributes, such as `actor` or `actor/head`."""
        depth = 1
        while f"{name}/dense.{depth}/kernel" in weights:
            depth += 1
        layers = [f"{name}/dense.{index}" for index in range(depth)]
        kernels = (np.asarray(weights[f"{layer}/kernel"], np.float32) for layer in layers)
        biases = (np.asarray(weights[f"{layer}/bias"], np.float32) for layer in layers)
        return cls(tuple(kernels), tuple(biases))

    def has_sizes(self, *sizes: int) -> bool:
        """Checks the shapes. NumPy would broadcast a wrong one, and Numba overrun it."""
        expected = [*itertools.pairwise(sizes), *((size,) for size in sizes[1:])]
        return [each.shape for each in (*self.kernels, *self.biases)] == expected

    def __call__(self, inputs: np.ndarray, normalizes: bool = False) -> np.ndarray:
        x = np.asarray(inputs, np.float32)
        for kernel, bias in zip(self.kernels[:-1], self.biases[:-1], strict=True):
            x = x @ kernel + bias
            if normalizes:
                x /= np.sqrt((x * x).mean(axis=-1, keepdims=True) + 1e-6)
            x = np.maximum(x, 0)
        return np.asarray(x @ self.kernels[-1] + self.biases[-1])


def live_weights(network: "keras.Model") -> Arrays:
    """Returns a copy of the weights by their paths, such as `actor/dense.0/kernel`."""
    from zoo.core.network import get_values, named_variables

    return get_values(named_variables(network))


def stored_weights(path: Path) -> Arrays | None:
    """Reads a network's own weights and those of its MLPs and levels, named as by `live_weights`.

    Returns None for a file that stores weights by position, as the first format did. Only the live
    network can tell which is which.
    """
    found: dict[str, np.ndarray] = {}

    def add(place: str, item: h5py.Dataset | h5py.Group) -> None:
        if isinstance(item, h5py.Dataset):
            name = _IN_LIST.sub(lambda match: f"/{match[1]}.{match[2] or 0}", place)
            for stored, live in _RENAMED.items():
                name = name.replace(stored, live)
            found[name] = item[...]

    with h5py.File(path, "r") as file:
        if "layers" in file or "vars/0" in file:
            return None
        file.visititems(add)
    return found


def weights_of(model: object, network: str) -> Arrays | None:
    """Returns the weights of a model on this machine, if its network has this name.

    Otherwise, or if they are damaged or stored by position, only TensorFlow can run the model.
    """
    if not isinstance(model, TrainedModel) or model.record.network != network:
        return None
    if model.has_loaded_network:
        return live_weights(model.network)
    try:
        path = model.companion(WEIGHTS_FILE)
        return stored_weights(path) if path else None
    except DAMAGED_WEIGHTS:
        return None


def agrees_with_call(
    network: "keras.Model", forward: Callable[[Arrays, Nest], np.ndarray], inputs: Nest
) -> bool:
    """Returns whether `forward(weights, inputs)` computes what `network(inputs)` does.

    Both get randomly changed weights, since a layer that starts at zero would hide a difference.
    The network itself stays as it is.
    """
    import keras
    import tensorflow as tf

    from zoo.core.network import named_variables

    variables, weights = named_variables(network), live_weights(network)
    rng = np.random.default_rng(0)
    for name, variable in variables.items():
        if variable.trainable:
            weights[name] += rng.normal(0, 0.1, variable.shape)
    # A GPU multiplies float32 matrices at a lower precision.
    with tf.device("CPU"), keras.StatelessScope([(variables[x], weights[x]) for x in variables]):
        expected = np.asarray(network(inputs))
    tolerance = 1e-4 if network.dtype_policy.name == "float32" else 0.05
    error = np.abs(forward(weights, inputs) - expected).max()
    return bool(error <= tolerance * np.abs(expected).max())
