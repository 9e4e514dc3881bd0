"""What a gin file describes: a run, as a list of stages."""

import contextlib
import copy
import dataclasses
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence

import gin
import keras
import numpy as np

from zoo.algorithms.minibatches import MinibatchUpdate
from zoo.algorithms.optimizers import Adam
from zoo.algorithms.schedules import Schedule, value_at
from zoo.core.learner import Learner, Update
from zoo.core.learning import Draw, Objective, Setup, Source, StepBudget, TrainingData, Validation
from zoo.core.network import PRECISIONS, get_values, named_variables, set_values
from zoo.errors import require, require_choice, require_counts, require_number


@gin.register(module="zoo")
@dataclasses.dataclass
class Stage:
    """A part of a run that learns in one way for a number of steps, and ends on its best weights.

    Parts are given as `@Class`, without `()`, and are built in the stage's gin scope. That scope
    is also the stage's name. docs/training.md explains each field.

    A stage is skipped if the attribute that `trains` names has no weights. `max_seconds` counts
    across resumes. `precision` applies to the `MLP` and `RotationDense` layers, with dynamic loss
    scaling for float16, and the weights and exports stay float32.
    """

    source: Callable[[keras.Model, TrainingData], Source]
    objective: Callable[[keras.Model], Objective]
    steps: int
    update: Callable[[Learner, keras.Optimizer], Update] = MinibatchUpdate
    optimizer: Callable[[], keras.Optimizer] = Adam
    learning_rate: Schedule = 1e-3
    max_gradient_norm: float | None = 1.0
    trains: str = ""
    validation: Callable[[keras.Model, TrainingData], Validation] | None = None
    validate_every: int = 100
    patience: int | None = None
    max_seconds: float | None = None
    jit_compile: bool | str = False
    data: Callable[[keras.Model, TrainingData], TrainingData] | None = None
    precision: str = "float32"
    optional: bool = False
    averaging: float = 0.0

    def __post_init__(self) -> None:
        self.scope: list[str] = gin.current_scope()
        self.name = "/".join(self.scope) or "train"
        require_counts("Stage", steps=self.steps, validate_every=self.validate_every)
        if self.patience is not None:
            require_counts("Stage", patience=self.patience)
        require(
            self.jit_compile in (True, False, "collect", "gradients"),
            "Stage.jit_compile must be True, False, 'collect' or 'gradients'.",
        )
        require_choice("Stage.precision", self.precision, list(PRECISIONS))
        require_number("Stage.averaging", self.averaging, 0, 1)
        for name in ("max_gradient_norm", "max_seconds"):
            value = getattr(self, name)
            require(value is None or value > 0, f"Stage.{name} must be above 0, or None.")
        require(
            float(value_at(self.learning_rate, 0.5)) >= 0,
            "Stage.learning_rate must not be negative.",
        )

    def trained_weights(self, model: keras.Model) -> list[keras.Variable]:
        trained = getattr(model, self.trains, None) if self.trains else model
        if trained is None and self.optional:
            return []
        require(
            isinstance(trained, keras.Layer),
            f"Stage.trains must name a layer of the model, which '{self.trains}' is not.",
        )
        assert trained is not None
        return list(trained.trainable_variables)


@gin.register(module="zoo")
@dataclasses.dataclass
class Run:
    """The root of a gin file."""

    problem: str
    model: Callable[..., keras.Model]
    data: Callable[[Setup], TrainingData]
    stages: Sequence[Stage]
    report_instances: int = 100
    """How many instances are generated for the final report, when the data holds none out."""
    report_iterations: int = 10
    """Rounds of search per instance in that report."""

    def __post_init__(self) -> None:
        require(
            len(self.stages) > 0 and all(isinstance(stage, Stage) for stage in self.stages),
            "Run.stages must list stages, as in [@Stage()] or [@first/Stage(), @second/Stage()].",
        )
        require_counts(
            "Run", report_instances=self.report_instances, report_iterations=self.report_iterations
        )


class BuiltStage:
    """A stage's parts, bound to a model and its data."""

    def __init__(self, spec: Stage, model: keras.Model, data: TrainingData):
        self.spec, self._variables = spec, named_variables(model)
        self._average: dict[str, np.ndarray] = {}
        with gin.config_scope(spec.scope):
            data = spec.data(model, data) if spec.data else data
            self._source, self._objective = spec.source(model, data), spec.objective(model)
            require_counts(type(self._source).__name__, batch_size=self._source.batch_size)
            learner = Learner(
                self._source,
                self._objective,
                spec.trained_weights(model),
                spec.max_gradient_norm,
                spec.jit_compile,
                spec.precision,
                model,
            )
            self.learner, self.environment_steps = learner, self._source.environment_steps
            self._optimizer = spec.optimizer()
            self._update = spec.update(learner, self._optimizer)
            self.validation = (
                spec.validation(model, data) if spec.validation else data.validation(model)
            )

    def step(self, stream: tuple[int, ...], step: int) -> dict[str, float]:
        """Takes the step with this 0-based number, and returns its metrics."""
        progress = step / self.spec.steps
        rate = float(value_at(self.spec.learning_rate, progress))
        self._optimizer.learning_rate = rate
        metrics = self._update(Draw((*stream, step), progress))
        if self.spec.averaging:
            weight = 1 / max(min(self.spec.averaging * self.spec.steps, step + 1), 1)
            for name, value in get_values(self._variables).items():
                average = self._average.get(name, value)
                self._average[name] = average + weight * (value - average)
        return {**metrics, "learning_rate": rate}

    @contextlib.contextmanager
    def averaged(self) -> Iterator[None]:
        """Gives the model the moving average of its weights, if `Stage.averaging` keeps one."""
        if not self._average:
            yield
            return
        latest = get_values(self._variables)
        set_values(self._variables, self._average)
        try:
            yield
        finally:
            set_values(self._variables, latest)

    def rehearse(self) -> None:
        """Takes a step and undoes it, so that a faulty stage fails before the run has begun."""
        weights, state = get_values(self._variables), copy.deepcopy(self.get_state())
        with contextlib.closing(self):
            self.step((0, 0), 0)
        set_values(self._variables, weights)
        self.set_state(state)

    def close(self) -> None:
        self._source.close()

    def get_state(self) -> dict[str, dict[str, np.ndarray]]:
        return {
            "optimizer": get_values(self.optimizer_variables()),
            "objective": get_values(self._objective_variables()),
            "source": self._source.get_state(),
            "average": self._average,
            "loss_scale": self.learner.loss_scale.get_state(),
        }

    def set_state(self, state: Mapping[str, Mapping[str, np.ndarray]]) -> None:
        set_values(self.optimizer_variables(), state["optimizer"])
        set_values(self._objective_variables(), state.get("objective", {}))
        self._source.set_state(state.get("source", {}))
        self._average = dict(state.get("average", {}))
        self.learner.loss_scale.set_state(state.get("loss_scale", {}))

    def optimizer_variables(self) -> dict[str, keras.Variable]:
        """Returns the optimiser's variables by name, such as `momentum/actor/dense.0/kernel`."""
        names = {id(x): f"objective/{name}" for name, x in self._objective_variables().items()}
        names |= {id(variable): name for name, variable in self._variables.items()}
        weights = [names[id(weight)] for weight in self.learner.weights]
        # Keras ends a slot's name with its kind, and creates slots in the order of the weights.
        kinds = [variable.name.rpartition("_")[2] for variable in self._optimizer.variables]
        named, counts, seen = {}, Counter(kinds), Counter[str]()
        for kind, variable in zip(kinds, self._optimizer.variables, strict=True):
            owner = weights[seen[kind]] if counts[kind] == len(weights) else seen[kind]
            named[f"{kind}/{owner}"] = variable
            seen[kind] += 1
        return named

    def _objective_variables(self) -> dict[str, keras.Variable]:
        return {str(index): variable for index, variable in enumerate(self._objective.variables)}


def fit_to_budget(stages: Sequence[BuiltStage], budget: StepBudget) -> None:
    """Lengthens or shortens all stages by one factor, so that they spend the budget."""
    rehearsed = sum(stage.environment_steps for stage in stages)
    available = budget.total - budget.spent - budget.reserved - rehearsed
    planned = sum(stage.spec.steps * stage.environment_steps for stage in stages)
    require(planned, "These stages play no environment, so they cannot keep to --total_steps.")
    for stage in stages:
        spec = stage.spec
        spec.steps = spec.steps * available // planned
        spec.validate_every = max(spec.validate_every * available // planned, 1)
        require(
            spec.steps > 0,
            f"--total_steps={budget.total} is too few, since one batch of this recipe takes "
            f"{stage.environment_steps:,} steps.",
        )
