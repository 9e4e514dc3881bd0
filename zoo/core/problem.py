"""The contract that gives a problem all the commands. Importing it does not import TensorFlow."""

import abc
import importlib
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from zoo.core.formats import Format, JsonLines
from zoo.core.judge import Judge
from zoo.core.methods import Endpoint, Method, Methods, Predict
from zoo.core.model import ModelInfo, Predictor, Record, TrainedModel
from zoo.core.task import Task
from zoo.core.types import Json
from zoo.errors import UserError

if TYPE_CHECKING:
    from matplotlib.figure import Figure

    from zoo.kubernetes.ranker import Ranker

# Users' problems import `Endpoint` from here.
__all__ = ["Endpoint", "ExportableModel", "Problem", "ProblemModel"]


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
    proxy_options: type[Any] | None = None
    """Like `options`, the flags of `zoo proxy`, for a problem that defines `run_proxy`."""

    def load_task(self) -> Task:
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

    def on_host(self, model: TrainedModel, method: str, kind: type) -> Method | None:
        """Returns a learned method that starts without TensorFlow, if there is one.

        Args:
            model: The model, whose network has not been loaded.
            method: One of `learned_methods`, other than "export".
            kind: The class of the instances that it will be given.
        """
        return None

    def spends_time_limit(self, method: str, instance: Any) -> bool:
        """Returns whether a method searches on this instance, and so should keep to the limit."""
        return bool(self.searches) and method in ("best", *self.searches)

    def complete(self, instance: Any, answer: Json) -> Json:
        """Returns the final answer, after any work that is no part of the search or its time."""
        return answer

    def served(self, arguments: Json, predict: Predict) -> Method:
        """Returns a method that answers through the export alone, for `solve --server`.

        Args:
            arguments: The stored arguments of the network's constructor.
            predict: Sends a request to the export.
        """
        raise UserError(f"{self.name} cannot be solved by a server: it does not define `served`.")

    def ranker(self, model: Predictor, options: Any, label: str) -> "Ranker":
        """Returns what scores a Kubernetes cluster's nodes, for the extender.

        Args:
            model: The model, on this machine or on a server.
            options: The problem's flags.
            label: The key of the label that names a pod's app.
        """
        raise UserError(f"A model for {self.name} cannot schedule pods.")

    def run_proxy(self, model: TrainedModel, options: Any) -> None:
        """Routes live requests with the model, until the process is told to stop."""
        raise NotImplementedError

    def summarize(self, instance: Any, answer: Json) -> str:
        """Returns the gist of an answer in a line, which `solve` shows on standard error."""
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


class ProblemModel(ModelInfo):
    """A model together with its problem."""

    def __init__(self, name: str, record: Record, problem: Problem):
        self.name, self.record, self.problem, self._options = name, record, problem, problem.options


class ExportableModel(ProblemModel, TrainedModel, abc.ABC):
    """A model that has all that the exporter needs."""
