"""The contract for the half of a problem that needs TensorFlow."""

import abc
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

from zoo.core.methods import Endpoint, Method, Methods
from zoo.core.model import TrainedModel
from zoo.core.types import Json, Nest
from zoo.errors import UserError

if TYPE_CHECKING:
    import keras


class Task(abc.ABC):
    """Says how a trained network answers instances, and what its export looks like.

    `Problem.load_task` returns one when a network is first needed. Importing its module must also
    register the problem's networks and training data with Keras and gin.
    """

    @abc.abstractmethod
    def methods(self, network: "keras.Model") -> Methods:
        """Returns a function for each of `Problem.learned_methods` that builds that method."""

    @abc.abstractmethod
    def endpoints(self, network: "keras.Model") -> Mapping[str, Endpoint]:
        """Returns the export's signatures by name, with `serving_default` first."""

    def portable_endpoint(self, network: "keras.Model") -> Endpoint:
        """Returns the signature for a LiteRT or ONNX file, which can hold no text."""
        raise UserError("Only a control model can be written as a LiteRT or ONNX file.")

    def untrained(self, model: TrainedModel, seed: int) -> "keras.Model":
        """Returns the network as it was before training, which the evaluator compares it with."""
        return model.untrained_network(seed)

    def adapt(
        self, model: TrainedModel, given: Json, instances: Sequence[Any]
    ) -> tuple["keras.Model", Json]:
        """Returns a network that builds in the flags given to `export`, and its new defaults.

        Args:
            model: The trained model, which must stay as it is.
            given: The problem's flags that were given.
            instances: What `--input` named, for fitting anything that depends on the flags.
        """
        raise UserError(
            f"--{next(iter(given), 'input')} does not change an export of {model.record.problem}."
        )

    def network_inputs(self, network: "keras.Model", instance: Any) -> Nest:
        """Returns the tensors that the network's `call` takes for this instance."""
        raise UserError(f"{type(self).__name__} does not define `network_inputs`.")


class LearnedMethods(abc.ABC):
    """Builds the `policy`, `export` and `best` methods from a trained network.

    Each method is compiled before it is returned, so that time limits hold from its first call.
    """

    @abc.abstractmethod
    def policy(self) -> Method:
        """Builds the method that answers with one pass of the network."""

    @abc.abstractmethod
    def export(self) -> Method:
        """Builds the method that answers as a server would."""

    @abc.abstractmethod
    def best(self) -> Method:
        """Builds the method that spends the whole budget on improving the answer."""

    def by_name(self) -> Methods:
        """Returns the three in the form that `Task.methods` needs."""
        return {"policy": self.policy, "export": self.export, "best": self.best}
