"""The contracts of training: data -> source -> batch -> objective -> update."""

import abc
import dataclasses
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from zoo.core.types import Json, Metrics, Nest, Tensor
from zoo.errors import UserError

if TYPE_CHECKING:
    import keras

    from zoo.core.model import Model
    from zoo.core.simulator import Simulator


@dataclasses.dataclass(frozen=True)
class Draw:
    """Names the rows of one batch. All chance in training is a function of it."""

    stream: tuple[int, ...]
    """Seed, stage and step, and any inner step."""
    progress: float = 0.0
    """The share of the stage's steps that are done, for schedules and curricula."""
    task: tuple[int, ...] | None = None
    """In meta-learning, the seed of the task that all rows belong to."""
    rows: range = range(0)
    """This replica's rows of the whole batch."""

    def batch_rng(self) -> np.random.Generator:
        """For choices that hold for the whole batch; the same on every replica."""
        return np.random.default_rng([*self.stream, 1])

    def row_rngs(self) -> list[np.random.Generator]:
        """One generator per row, for the host."""
        return [np.random.default_rng([*self.stream, row, 2]) for row in self.rows]

    def row_keys(self) -> np.ndarray:
        """One uint64 key per row, for `zoo.core.noise`."""
        keys = np.random.SeedSequence([*self.stream, 3]).generate_state(self.rows.stop, np.uint64)
        return keys[self.rows]


@dataclasses.dataclass(frozen=True)
class Validation:
    """Scores the present weights on fixed cases that are not trained on."""

    metric: str
    measure: Callable[[], np.ndarray]
    """One score per case."""
    higher_is_better: bool = False
    references: Mapping[str, float] = dataclasses.field(default_factory=dict)
    """Mean scores of baselines, drawn on the learning curve."""


@dataclasses.dataclass(frozen=True)
class Setup:
    """What the user gave to `train`."""

    instances: Sequence[Any] = ()
    options: Json = dataclasses.field(default_factory=dict)
    """The problem's flags that were given."""
    seed: int = 0
    start: "Model | None" = None
    """The model that is being fine-tuned."""


class TrainingData(abc.ABC):
    """What one run learns from and is judged on. Built as `TrainingData(setup)`."""

    test: Sequence[Any] = ()
    """Instances for the final report; if empty, the problem generates them."""
    test_description: str = ""
    model_arguments: Mapping[str, Any] = {}
    """Constructor arguments that only the data can give, such as a vocabulary."""
    facts: Mapping[str, Any] = {}
    """Anything else to store with the model as JSON, such as a fitted baseline."""
    rows: int = 0
    """How many rows there are to draw from; 0 if they are generated afresh."""

    @abc.abstractmethod
    def sample(self, draw: Draw) -> Nest:
        """One instance or table row for each of `draw.rows`, as `[B, ...]` tensors."""

    @abc.abstractmethod
    def validation(self, model: "keras.Model") -> Validation:
        """The measure by which the best weights are chosen."""

    def initialize(self, model: "keras.Model", start: "keras.Model | None") -> None:
        """Sets a new network's first weights: from the one being fine-tuned, or from the data."""
        if start is not None:
            model.set_weights(start.get_weights())

    def calibrate(self, model: "keras.Model") -> None:  # noqa: B027
        """Sets what follows from the weights, a threshold or `facts`, whenever they are stored."""

    def simulator(self) -> "Simulator":
        """The dynamics of what `sample` returns."""
        raise UserError("This problem has no simulator; set Stage.source to one that needs none.")

    def demonstrate(self, draw: Draw) -> tuple[Nest, Nest]:
        """Instances as `sample` gives them, and an expert's actions on them, `[B, T, ...]`."""
        raise UserError("This problem has no expert; set Stage.source to one that needs none.")

    def correct(self, draw: Draw, instance: Nest, state: Nest) -> tuple[Nest, Nest]:
        """As `demonstrate`, but the instances that it returns begin in this state, `[B, ...]`."""
        raise UserError("This problem's expert cannot take over midway; use @Demonstrations.")


class Source(abc.ABC):
    """Makes batches, in a host half and a compiled half. Built as `Source(model, data)`."""

    batch_size: int
    """Rows per step, over all replicas."""

    @abc.abstractmethod
    def fetch(self, draw: Draw) -> Nest:
        """Runs in Python: reads a table, asks an expert, or steps an outside environment."""

    def collect(self, fetched: Nest) -> Nest:
        """Runs in the graph. Every tensor of the batch has one row per `draw.rows`."""
        return fetched

    def get_state(self) -> dict[str, np.ndarray]:
        """What a resumed run needs, if batches depend on more than the draw and the weights.

        Workers' states are merged by name, and each gets all of them back.
        """
        return {}

    def set_state(self, state: Mapping[str, np.ndarray]) -> None:  # noqa: B027
        """Restores what `get_state` returned."""


class Objective(abc.ABC):
    """Turns a batch into a loss. Built as `Objective(model)`.

    Losses and metrics are summed over replicas, so weigh them with `replicas.mean_weights`.
    """

    variables: Sequence[Any] = ()
    """State that checkpoints must hold, such as a running normaliser."""

    @abc.abstractmethod
    def prepare(self, batch: Nest) -> tuple[Nest, Metrics]:
        """Computes targets and weights once per batch: no gradients, and never under XLA."""

    @abc.abstractmethod
    def loss(self, prepared: Nest, progress: Tensor) -> tuple[Tensor, Metrics]:
        """The loss of some rows of the prepared batch, as a weighted sum."""
