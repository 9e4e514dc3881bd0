"""The contract that gives a problem all the commands. Importing it does not import TensorFlow."""

import abc
import dataclasses
import importlib
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np

from zoo.core.formats import Format, JsonLines
from zoo.core.judge import Judge
from zoo.core.model import ModelInfo, TrainedModel
from zoo.core.types import Arrays, Json, Tensor
from zoo.errors import UserError, require_number, require_whole, warn_once

if TYPE_CHECKING:
    from matplotlib.figure import Figure

    from zoo.core.task import Task
    from zoo.kubernetes.objects import Ranker


def check_seed(seed: object) -> None:
    require_whole("seed", seed, 0, 2**31 - 1)


@dataclasses.dataclass(frozen=True)
class Budget:
    """How long a search may take on one instance."""

    time_limit: float = 1.0
    iterations: int | None = None
    """If given, this many rounds replace the time limit, and the answer is repeatable."""
    seed: int = 0

    def __post_init__(self) -> None:
        require_number("time_limit", self.time_limit)
        if self.iterations is not None:
            require_whole("iterations", self.iterations, low=0)
        check_seed(self.seed)

    def rounds(self) -> Iterator[object]:
        """Starts the clock, and yields once for each round that there is room for."""
        return self.shares()

    def shares(self) -> Iterator[float]:
        """Starts the clock, and yields the share of the budget that is spent before each round."""
        if self.iterations is not None:
            return (done / self.iterations for done in range(self.iterations))
        return _shares_until(time.monotonic() + self.time_limit)

    def warn_if_overrun(self, method: str, seconds: float) -> None:
        """Tells the user if a search took over 20% longer than its time limit allows."""
        if self.iterations is None and seconds > max(1.2 * self.time_limit, self.time_limit + 0.05):
            warn_once(
                f"'{method}' took {seconds:.2g} s, which is over --time_limit={self.time_limit:g}. "
                "A first answer is always finished, and for this input it needs that long."
            )


def _shares_until(deadline: float) -> Iterator[float]:
    first = now = time.monotonic()
    while now < deadline:
        yield (now - first) / (deadline - first)
        now = time.monotonic()


Method: TypeAlias = Callable[[Any, Budget], Json]
"""A function that answers one instance within a budget, in the user's own ids and units."""
Methods: TypeAlias = Mapping[str, Callable[[], Method]]
"""For each method's name, a function that compiles the method and returns it."""
Predict: TypeAlias = Callable[..., Arrays]
"""A function that sends a request to an export, here or on a server, and returns the reply.

Strings are `str` both ways. A second argument names a signature other than `serving_default`.
"""


@dataclasses.dataclass(frozen=True)
class Endpoint:
    """One signature of an export. Every input and output has a leading batch axis."""

    function: Callable[[Mapping[str, Tensor]], Mapping[str, Tensor]]
    """A `tf.function` that maps a dict of inputs to a dict of outputs."""
    inputs: Mapping[str, Any]
    """A named `tf.TensorSpec` per input."""
    example: Arrays
    """A valid request of several rows. The export is verified and warmed up with it."""
    max_rows: int = 1024
    """The most rows in one request. `solve --server` may send 1,024, so allow at least that."""
    limits: Callable[[Mapping[str, Tensor]], Mapping[str, Tensor]] | None = None
    """Returns, by complaint, whether a whole request keeps to each limit. See `rows.work_limit`."""

    def predict(self, request: Arrays) -> Arrays:
        """Runs the live network on a request. This method is a `Predict`."""
        reply = {name: rows.numpy() for name, rows in self.function(request).items()}
        decode = np.frompyfunc(lambda text: text.decode(errors="replace"), 1, 1)
        return {
            name: decode(rows) if rows.dtype == object else rows for name, rows in reply.items()
        }


def predictor(endpoints: Mapping[str, Endpoint]) -> Predict:
    """Returns a `Predict` that runs the live network, for an export with several signatures."""
    default = next(iter(endpoints))
    return lambda request, name=default: endpoints[name].predict(request)


class Problem(abc.ABC):
    """Reads a problem's instances, solves them classically, and draws and scores the answers.

    Everything that needs TensorFlow belongs to the problem's `Task`, so that help, input errors and
    classical solvers stay quick. examples/knapsack.py is a whole problem in one file.
    """

    name: str
    summary: str
    """What the problem decides, in a few words, for `--help`."""
    options: type[Any]
    """A frozen dataclass of `zoo.core.options.option` fields, which become the flags."""
    format: Format = JsonLines()
    """Which files are read from a folder, and how answers are written."""
    metric: str
    """The key of an answer by which methods are compared."""
    higher_is_better: bool = False
    learned_methods: Sequence[str] = ("policy", "export", "best")
    """The names of the methods that use the network, which `Task.methods` builds."""
    searches: Sequence[str] = ()
    """The solvers that spend the time limit. The others are rules, which answer at once."""
    positional: Sequence[str] = ()
    """The network's arguments that say what each position in a request means, such as a list of
    names. An export that changes one is refused, since it would mislead existing clients."""
    generated_instances: int = 100
    """How many instances `evaluate` generates by default."""
    animates: bool = False
    """Whether the problem defines `animate`, so that `--plot` may name a GIF."""

    def load_task(self) -> "Task":
        """Returns the half of the problem that needs TensorFlow, and so imports TensorFlow.

        By default it is `TASK` in the module `learning.task` beside the problem's own.
        """
        package = type(self).__module__.rpartition(".")[0]
        task: Task = importlib.import_module(f"{package}.learning.task").TASK
        return task

    @abc.abstractmethod
    def read(self, path: Path, options: Any) -> Any:
        """Returns the instance in a file. The caller adds the file's name to any `UserError`."""

    @abc.abstractmethod
    def parse(self, content: Any, options: Any) -> Any:
        """Returns the instance that a plain Python object describes."""

    def bind(self, instance: Any, model: ModelInfo) -> Any:
        """Checks an instance against what this model knows, and returns what methods are given."""
        return instance

    @abc.abstractmethod
    def generate(self, count: int, seed: int, options: Any) -> Sequence[Any]:
        """Returns test instances, drawn from a random stream that training never uses."""

    @abc.abstractmethod
    def solvers(self, model: TrainedModel) -> Methods:
        """Returns the classical rules and searches, which the network is compared with."""

    def spends_time_limit(self, method: str, instance: Any) -> bool:
        """Returns whether a method searches on this instance, and so should keep to the limit."""
        return bool(self.searches) and method in ("best", *self.searches)

    def served(self, arguments: Json, predict: Predict) -> Method:
        """Returns a method that answers through the export alone, for `solve --server`.

        Args:
            arguments: The stored arguments of the network's constructor.
            predict: Sends a request to the export.
        """
        raise UserError(f"{self.name} cannot be solved by a server: it does not define `served`.")

    def ranker(self, arguments: Json, predict: Predict, options: Any, label: str) -> "Ranker":
        """Returns what scores a Kubernetes cluster's nodes through the export, for the extender.

        Args:
            arguments: The stored arguments of the network's constructor.
            predict: Sends a request to the export.
            options: The problem's flags.
            label: The key of the label that names a pod's app.
        """
        raise UserError(f"A model for {self.name} cannot schedule pods.")

    def summarize(self, instance: Any, answer: Json) -> str:
        """Returns the gist of an answer in a line, which `solve` shows on a terminal."""
        value = answer.get(self.metric)
        return f"{self.metric} {value:.6g}" if isinstance(value, int | float) else "answered"

    @abc.abstractmethod
    def plot(self, instance: Any, answer: Json, figure: "Figure") -> None:
        """Draws an answer on an empty Matplotlib figure."""

    def animate(self, instance: Any, answer: Json, figure: "Figure") -> Iterator[None]:
        """Draws an answer frame by frame, and yields after each frame."""
        raise NotImplementedError

    def judge(
        self,
        models: Sequence[TrainedModel],
        instances: Sequence[Any],
        description: str,
        options: Any,
    ) -> Judge:
        """Returns the judge that scores these models, and the solvers, on these instances."""
        return Judge(self.metric, instances, description)
