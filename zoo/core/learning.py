"""The interfaces that connect a problem to the training loop.

In each training step, `TrainingData` supplies instances, a `Source` turns them into a batch, an
`Objective` computes a loss on the batch, and an `Update` (in `zoo.core.learner`) changes the
weights. A new problem usually implements only `TrainingData`, and takes the other three from
`zoo.algorithms`. examples/knapsack.py is a complete example.
"""

import abc
import dataclasses
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from zoo.core.types import Json, Metrics, Nest, Tensor
from zoo.errors import UserError

if TYPE_CHECKING:
    import keras

    from zoo.core.model import TrainedModel
    from zoo.core.simulator import Simulator


@dataclasses.dataclass(frozen=True)
class Draw:
    """Identifies one training batch, and provides its random numbers.

    Take all randomness in sampling from the `Draw`. A resumed run then sees the same batches, and a
    row gets the same random numbers however the batch is split between replicas.

    Example:
        def sample(self, draw):
            return np.float32([rng.uniform(size=10) for rng in draw.row_rngs()])
    """

    stream: tuple[int, ...]
    """The batch's seed: the run's seed, the stage and the step, then any inner-loop indices."""
    progress: float = 0.0
    """The fraction of the stage's steps that are done, for schedules and curricula."""
    task: tuple[int, ...] | None = None
    """In meta-learning, the seed of the task that all rows belong to."""
    rows: range = range(0)
    """The indices, within the whole batch, of the rows that this replica must produce."""

    def batch_rng(self) -> np.random.Generator:
        """Returns a generator for batch-wide choices. It is the same on every replica."""
        return np.random.default_rng([*self.stream, 1])

    def row_rngs(self) -> list[np.random.Generator]:
        """Returns one NumPy generator for each of `rows`, for sampling outside the graph."""
        return [np.random.default_rng([*self.stream, row, 2]) for row in self.rows]

    def row_keys(self) -> np.ndarray:
        """Returns one uint64 key for each of `rows`, for sampling with `zoo.core.noise`."""
        keys = np.random.SeedSequence([*self.stream, 3]).generate_state(self.rows.stop, np.uint64)
        return keys[self.rows]


@dataclasses.dataclass(frozen=True)
class Validation:
    """A metric on fixed held-out cases, which the trainer uses to select the best weights."""

    metric: str
    measure: Callable[[], np.ndarray]
    """Evaluates the current weights, and returns one score per case."""
    higher_is_better: bool = False
    references: Mapping[str, float] = dataclasses.field(default_factory=dict)
    """The mean scores of classical solvers by name, drawn as lines on the learning curve."""
    is_fixed: bool = True
    """False if each validation has other cases, or none, such as the episodes just played.

    Luck then moves the score, so the latest weights are kept unless they are clearly worse.
    """


@dataclasses.dataclass(frozen=True)
class StepBudget:
    """How often a run may step its environment."""

    total: int
    spent: int
    """The steps that were taken before training."""
    reserved: int
    """The steps that are kept for the final report."""


@dataclasses.dataclass(frozen=True)
class Setup:
    """The user's inputs to `train`, from which a `TrainingData` is built."""

    instances: Sequence[Any] = ()
    options: Json = dataclasses.field(default_factory=dict)
    """The problem's flags that the user set, by name. Defaults are not filled in."""
    seed: int = 0
    start: "TrainedModel | None" = None
    """The model to fine-tune, or None when training from scratch."""
    resumes: bool = False
    """True if the run has begun. Checks that its release did not have must not stop it then."""


class TrainingData(abc.ABC):
    """The training, validation and test data of one run.

    A subclass is constructed with a `Setup`, and must implement `sample` and `validation`.
    Reinforcement learning also needs `simulator`. Imitation needs `simulator` and `demonstrate`,
    and DAgger needs `correct`. See `RandomItems` in examples/knapsack.py.
    """

    test: Sequence[Any] = ()
    """The instances for the final report. If this is empty, the problem generates them."""
    test_description: str = ""
    model_arguments: Mapping[str, Any] = {}
    """Arguments for the network's constructor that depend on the data, such as a vocabulary."""
    facts: Mapping[str, Any] = {}
    """Other JSON values to store with the model, such as a fitted classical solver."""
    rows: int = 0
    """The number of training rows, or 0 if instances are generated for every batch."""
    budget: StepBudget | None = None
    """If given, it replaces `Stage.steps`. The sources must then set `environment_steps`."""

    @abc.abstractmethod
    def sample(self, draw: Draw) -> Nest:
        """Returns one instance or table row for each of `draw.rows`, as `[B, ...]` tensors."""

    @abc.abstractmethod
    def validation(self, model: "keras.Model") -> Validation:
        """Returns the `Validation` that scores `model`, and so selects its best weights."""

    def initialize(self, model: "keras.Model", start: "keras.Model | None") -> None:
        """Sets the initial weights of a new network.

        The default copies the weights of `start`. Override it to set weights from the data, such as
        the statistics of an input normaliser.

        Args:
            model: The network that will be trained.
            start: The network to fine-tune, or None when training from scratch.
        """
        if start is not None:
            model.set_weights(start.get_weights())

    def calibrate(self, model: "keras.Model") -> None:  # noqa: B027
        """Updates values derived from the trained weights, such as a threshold or `facts`.

        It is called whenever the model is about to be stored. The default does nothing.
        """

    def simulator(self) -> "Simulator":
        """Returns the simulator for the instances that `sample` returns."""
        raise UserError("This problem has no simulator; set Stage.source to one that needs none.")

    def returns(self, draw: Draw, candidates: Sequence[Sequence[list[np.ndarray]]]) -> np.ndarray:
        """Plays instances on the host with several sets of weights each, for evolution strategies.

        Args:
            draw: Identifies the batch.
            candidates: For each of `draw.rows`, some values of the model's trainable variables.

        Returns:
            The return of each candidate on its row's instance, `[B, candidates]`.
        """
        raise UserError("This problem cannot be played on the host; choose another Stage.source.")

    def demonstrate(self, draw: Draw) -> tuple[Nest, Nest]:
        """Samples instances and solves them with an expert, for imitation learning.

        Returns:
            The instances, in the format of `sample`, and the expert's actions, `[B, T, ...]`.
        """
        raise UserError("This problem has no expert; set Stage.source to one that needs none.")

    def correct(self, draw: Draw, instance: Nest, state: Nest) -> tuple[Nest, Nest]:
        """Lets the expert finish episodes that the policy has begun, for DAgger.

        Args:
            draw: Identifies the batch.
            instance: The instances that the policy played, `[B, ...]`.
            state: The simulator states that the policy reached, `[B, ...]`.

        Returns:
            New instances that start in `state`, and the expert's actions on them, `[B, T, ...]`.
        """
        raise UserError("This problem's expert cannot take over midway; use @Demonstrations.")


class Source(abc.ABC):
    """Produces training batches in two phases: `fetch` in Python, then `collect` in the graph.

    A subclass is constructed as `Source(model, data)`, and is selected in gin with `Stage.source`.
    `zoo.algorithms.sources` has the common ones.
    """

    batch_size: int
    """The number of rows in each training step, summed over all replicas."""
    environment_steps: int = 0
    """How many steps a whole batch plays. If it is set, learning curves count these instead."""

    @abc.abstractmethod
    def fetch(self, draw: Draw) -> Nest:
        """Returns the input of `collect` for the rows `draw.rows`, as arrays or tensors.

        This runs in Python, so it can read a table, call an expert or step an external environment.
        """

    def collect(self, fetched: Nest) -> Nest:
        """Turns the result of `fetch` into a batch, for example by rolling out the policy.

        This runs in the graph. Every tensor that it returns must have one row for each of
        `draw.rows`. The default returns its input.
        """
        return fetched

    def get_state(self) -> dict[str, np.ndarray]:
        """Returns the arrays that a checkpoint must hold for this source to resume exactly.

        Override it if batches depend on more than the draw and the weights. The states of all
        workers are merged by name, and every worker gets the merged state back.
        """
        return {}

    def set_state(self, state: Mapping[str, np.ndarray]) -> None:  # noqa: B027
        """Restores what `get_state` returned."""

    def close(self) -> None:  # noqa: B027
        """Frees what `fetch` has opened, such as worker processes."""


class Objective(abc.ABC):
    """Computes the loss on a batch.

    A subclass is constructed as `Objective(model)`, and is selected in gin with `Stage.objective`.
    Losses and metrics are summed over replicas, so compute means with the weights from
    `replicas.mean_weights`. `zoo.algorithms.imitation.Imitation` is a short example.
    """

    variables: Sequence[Any] = ()
    """Extra variables to save in checkpoints, such as those of a running normaliser."""
    weights: Sequence[Any] = ()
    """Those of `variables` that the loss trains along with the model, such as a critic's."""

    @abc.abstractmethod
    def prepare(self, batch: Nest) -> tuple[Nest, Metrics]:
        """Computes what stays fixed during the updates on a batch, such as advantages.

        This runs once per batch, without gradients and never under XLA, so it may sum over
        replicas.

        Args:
            batch: This replica's result of `Source.collect`.

        Returns:
            The input of `loss`, and scalar metrics to log. Every tensor of the former needs a
            leading batch axis, so that it can be split into minibatches.
        """

    @abc.abstractmethod
    def loss(self, prepared: Nest, progress: Tensor) -> tuple[Tensor, Metrics]:
        """Computes the loss on a prepared batch, or on a minibatch of its rows.

        Args:
            prepared: Some or all rows of what `prepare` returned.
            progress: The fraction of the stage's steps that are done, for schedules.

        Returns:
            The scalar loss, as a weighted sum over these rows, and scalar metrics to log.
        """
