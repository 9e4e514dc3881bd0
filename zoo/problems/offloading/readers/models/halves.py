"""Writes the two halves of a planned model, once they have given the model's own output."""

import os
from collections.abc import Collection
from pathlib import Path
from typing import Any

import numpy as np

from zoo.core.types import Json
from zoo.errors import ZooError, require
from zoo.files import atomic
from zoo.problems.offloading.graphs import SIDES
from zoo.problems.offloading.readers.models.network import Network, Part

_TOLERANCE, _HALF_PRECISION_TOLERANCE = 1e-3, 3e-2


def check_folder(folder: Path) -> None:
    require(
        not os.path.lexists(folder) or (folder.is_dir() and not any(folder.iterdir())),
        f"--split={folder} already exists. Name a new or an empty folder.",
    )
    home = folder if folder.is_dir() else folder.parent
    require(home.is_dir(), f"--split={folder}: the folder {home} does not exist. Create it.")
    require(os.access(home, os.W_OK), f"--split={folder}: no permission to write in {home}.")


def write(network: Network, offloaded: Collection[str], folder: Path) -> Json:
    """Returns each half's path, inputs and outputs, or None for a side that has no layers."""
    check_folder(folder)
    parts = _cut(network, set(offloaded))
    values = {name: network.values[name] for name in network.whole.inputs}
    described: Json = dict.fromkeys(SIDES)
    home = folder if folder.is_dir() else folder.parent
    with atomic.naming_a_full_disk(folder), atomic.scratch_folder(home) as scratch:
        for side, part in parts.items():
            path = network.write(part, side, scratch)
            values |= network.load(path, exact=True)({name: values[name] for name in part.inputs})
            # What crosses is checked too, since a saturated output could hide a fault.
            for name in part.outputs:
                if not _agrees(values[name], network.values[name]):
                    raise ZooError(
                        f"{folder} was not written: '{name}' from the {side}'s half differs from "
                        "the model's own. A layer that draws random numbers would cause that."
                    )
            place = str(folder / path.name)
            described[side] = {"path": place, "inputs": part.inputs, "outputs": part.outputs}
        if home != folder:
            scratch.rename(folder)
        else:  # The user's folder stays, since it may be a mount point or the current folder.
            for path in list(scratch.iterdir()):
                path.rename(folder / path.name)
    return described


def _cut(network: Network, offloaded: set[str]) -> dict[str, Part]:
    """The first half takes the model's inputs, and gives all that the second one takes."""
    whole = network.whole
    local = [layer for layer in whole.layers if layer.name not in offloaded]
    server = network.part([layer for layer in whole.layers if layer.name in offloaded])
    if not (local and server.layers):
        return {"server" if server.layers else "device": whole}
    early = [name for name in whole.outputs if name not in server.outputs]
    outputs = list(dict.fromkeys([*server.inputs, *early]))
    return {"device": Part(local, whole.inputs, outputs), "server": server}


def _agrees(got: Any, own: Any) -> bool:
    if isinstance(own, list):
        return len(got) == len(own) and all(map(_agrees, got, own))
    if "float" not in (own := np.asarray(own)).dtype.name or np.shape(got) != own.shape:
        return np.array_equal(got, own)
    share = _TOLERANCE if own.itemsize > 2 else _HALF_PRECISION_TOLERANCE
    got, own = np.asarray(got, float), own.astype(float)
    scale = np.abs(own[np.isfinite(own)]).max(initial=1e-30)
    return bool(np.allclose(got, own, rtol=0, atol=share * scale, equal_nan=True))
