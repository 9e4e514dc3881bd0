"""What the contracts may know of a trained model. `zoo.models` has the classes that users get."""

import abc
import dataclasses
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any, Protocol

from zoo.core.methods import Method
from zoo.core.options import make_options, mark_stored
from zoo.core.types import Arrays, Json
from zoo.errors import require

if TYPE_CHECKING:
    import keras

MODEL_FOLDER = "model"
"""The folder in which a run directory keeps its best weights."""
RECORD_FILE, WEIGHTS_FILE = "model.json", "model.weights.h5"
CONFIG_FILE, EVALUATION_FILE = "config.gin", "evaluation.json"
DAMAGED_WEIGHTS = OSError, ValueError, KeyError, RuntimeError, TypeError
"""What h5py and Keras raise for a damaged weights file."""


@dataclasses.dataclass(frozen=True)
class Record:
    """The content of `model.json`: how to rebuild a network without gin, and where it came from."""

    problem: str
    network: str
    """The name of the network's class in Keras's registry."""
    arguments: Json
    """The arguments of the network's constructor."""
    imports: list[str]
    """The user's modules that define the network or the problem."""
    options: Json
    """The problem's flags that were given to `train`. They are the model's defaults."""
    recipe: str
    """A digest of the configuration and the data. Models that share it differ only in seed."""
    seed: int
    facts: Json
    """Whatever else training learned from the data, such as a fitted classical model."""


RECORD_KEYS = tuple(field.name for field in dataclasses.fields(Record))


class Predictor(Protocol):
    """A model that answers requests to its export, on this machine or through a server."""

    record: Record

    def predict(self, request: Arrays, signature: str = ...) -> Arrays: ...


class ModelInfo:
    """What is known of any model, whether its weights are on this machine or on a server."""

    name: str
    record: Record
    _options: type[Any]
    """The dataclass of the problem's flags."""

    def options(self, given: Mapping[str, Any]) -> Any:
        """Returns the problem's options: those given, then those stored, then the defaults."""
        stored = make_options(self._options, self.record.options)
        defaults = mark_stored(self._options, self.record.options)
        options = make_options(self._options, {**defaults, **given})
        for field in dataclasses.fields(options):
            require(
                not field.metadata["fixed"]
                or getattr(options, field.name) == getattr(stored, field.name),
                f"--{field.name} is built into {self.name}. To change it, train again with that "
                "flag and a new --run_dir.",
            )
        return options


class TrainedModel(ModelInfo, abc.ABC):
    """A model whose weights are on this machine."""

    @property
    @abc.abstractmethod
    def network(self) -> "keras.Model":
        """The Keras model with its trained weights. The first use imports TensorFlow."""

    @property
    def has_loaded_network(self) -> bool:
        """Whether `network` has been used. It may then differ from the stored weights."""
        return "network" in vars(self)

    @abc.abstractmethod
    def untrained_network(self, seed: int | None = None, **arguments: Any) -> "keras.Model":
        """Builds the same network with fresh weights. `arguments` replace the stored ones."""

    @abc.abstractmethod
    def method(self, name: str, instance: Any = None) -> Method:
        """Returns a learned method or a classical solver, compiled for `instance` or for any."""

    @abc.abstractmethod
    def companion(self, name: str) -> Path | None:
        """Returns the path of one of the model's files, such as `CONFIG_FILE`, if it has it."""
