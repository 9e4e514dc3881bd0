"""A neural network as layers and named tensors, whichever format it came in."""

import abc
import itertools
from collections.abc import Callable, Collection, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from zoo.core.types import Arrays
from zoo.errors import require

Run = Callable[[Arrays], Arrays]


class Layer(NamedTuple):
    """One use of a layer, with the names of the tensors that it takes and makes."""

    name: str
    inputs: list[str]
    outputs: list[str]
    operations: float
    """Its arithmetic for one example, or NaN if that cannot be counted."""


class Part(NamedTuple):
    """Layers that can run as a model of their own."""

    layers: list[Layer]
    inputs: list[str]
    outputs: list[str]


class Network(abc.ABC):
    """A model that has been run on one example."""

    whole: Part
    """The layers in an order in which they can run, and the model's own inputs and outputs."""
    values: dict[str, Any]
    """Every tensor's value in that run."""

    @abc.abstractmethod
    def write(self, part: Part, side: str, folder: Path) -> Path:
        """Saves a part in the format of that side, and returns its path in `folder`."""

    @abc.abstractmethod
    def load(self, path: Path, exact: bool = False) -> Run:
        """Opens what `write` saved. `exact` turns off optimisations that may round differently."""

    def bytes(self, tensors: Collection[str]) -> int:
        values = [self.values[name] for name in tensors]
        sequences = (value if isinstance(value, list) else [value] for value in values)
        return sum(np.asarray(array).nbytes for array in itertools.chain(*sequences))

    def part(self, layers: Sequence[Layer]) -> Part:
        """Finds what these layers need from the rest of the model, and what they owe to it."""
        names = {layer.name for layer in layers}
        others = (layer for layer in self.whole.layers if layer.name not in names)
        wanted = set(self.whole.outputs).union(*(layer.inputs for layer in others))
        made = dict.fromkeys(name for layer in layers for name in layer.outputs)
        taken = dict.fromkeys(name for layer in layers for name in layer.inputs)
        inputs = [name for name in taken if name not in made]
        return Part(list(layers), inputs, [name for name in made if name in wanted])


def example(name: str, shape: Sequence[int | None], dtype: str, seed: int) -> np.ndarray:
    """Makes up a value for one of a model's inputs. A batch of unknown size has one example."""
    require(
        None not in shape[1:],
        f"the shape of input '{name}' is {tuple(shape)}, so its bytes cannot be worked out. Save "
        "the model with a fixed input shape, in which only the batch size is left open.",
    )
    require(
        dtype not in ("string", "object"),
        f"input '{name}' takes strings, so its bytes cannot be worked out. Plan the part of the "
        "model that takes numbers.",
    )
    values = np.asarray(np.random.default_rng(seed).random([size or 1 for size in shape]))
    # Whole numbers may be tokens or masks, for which only 0 and 1 are sure to be valid.
    return np.asarray(values if "float" in dtype else values > 0.25, dtype)


def unique(name: str, taken: set[str], separator: str) -> str:
    """Returns the name, numbered from 2 if it is in use, and adds it to `taken`."""
    numbered = (f"{name}{separator}{number}" for number in itertools.count(2))
    taken.add(free := next(x for x in itertools.chain([name], numbered) if x not in taken))
    return free
