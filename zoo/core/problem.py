"""The contract that gives a problem all the commands. Importing it does not import TensorFlow."""

import abc
import dataclasses
import importlib
import json
import sys
import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np

from zoo.core.judge import Judge
from zoo.core.types import Arrays, Json, Tensor
from zoo.errors import UserError, require_number, require_whole, warn_once
from zoo.files import atomic, text

if TYPE_CHECKING:
    import keras
    from matplotlib.figure import Figure

    from zoo.core.model import Model

_TABLE_SUFFIXES = (".csv", ".tsv", ".parquet", ".xlsx")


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
        """As `rounds`, but yields how far the search is, from 0 at its first round to below 1."""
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
"""Answers one instance, in the user's own ids and units."""
Methods: TypeAlias = Mapping[str, Callable[[], Method]]
"""By name, functions that compile and return a method."""
Predict: TypeAlias = Callable[..., Arrays]
"""An export, here or on a server: from a request to its reply. Strings are `str` both ways.

A second argument names a signature other than `serving_default`.
"""


class LearnedMethods(abc.ABC):
    """Makes the usual three. Each comes compiled, so that time limits hold from its first call."""

    @abc.abstractmethod
    def policy(self) -> Method: ...

    @abc.abstractmethod
    def export(self) -> Method: ...

    @abc.abstractmethod
    def best(self) -> Method: ...

    def by_name(self) -> Methods:
        """For `Problem.learned`."""
        return {"policy": self.policy, "export": self.export, "best": self.best}


@dataclasses.dataclass(frozen=True)
class Endpoint:
    """One signature of an export. Every input and output has a leading batch axis."""

    function: Callable[[Mapping[str, Tensor]], Mapping[str, Tensor]]
    """A `tf.function` from named inputs to named outputs."""
    inputs: Mapping[str, Any]
    """A named `tf.TensorSpec` per input."""
    example: Arrays
    """A valid request of several rows. The export is verified and warmed up with it."""
    max_rows: int = 1024
    """In one request. `solve --server` sends up to 1,024 rows at once, so allow at least that."""

    def predict(self, request: Arrays) -> Arrays:
        """The live model as a `Predict`."""
        reply = {name: rows.numpy() for name, rows in self.function(request).items()}
        decode = np.frompyfunc(lambda text: text.decode(errors="replace"), 1, 1)
        return {
            name: decode(rows) if rows.dtype == object else rows for name, rows in reply.items()
        }


def predictor(endpoints: Mapping[str, Endpoint]) -> Predict:
    """The live model as a `Predict`, for an export with several signatures."""
    default = next(iter(endpoints))
    return lambda request, name=default: endpoints[name].predict(request)


class Problem(abc.ABC):
    """Files in, answers out.

    Import TensorFlow only inside the methods that need it, so that help, input errors and
    baselines are quick.
    """

    name: str
    summary: str
    options: type[Any]
    """A frozen dataclass of `zoo.core.options.option` fields, which become the flags."""
    suffixes: Sequence[str]
    """The endings of the files to read from a folder."""
    metric: str
    """The key of an answer by which methods are compared."""
    higher_is_better: bool = False
    learned_methods: Sequence[str] = ("policy", "export", "best")
    """One pass of the network; what a server would answer; all that can be done in a budget."""
    searches: Sequence[str] = ()
    """The baselines that spend the budget. The others are rules, which answer at once."""
    positional: Sequence[str] = ()
    """The network's arguments, such as lists of names, that give a request's positions meaning."""
    generated_instances: int = 100
    """How many `evaluate` generates, unless told."""
    parts: Sequence[str] = ()
    """The modules beside the problem's own that `register_parts` imports."""
    animates: bool = False
    """Whether `--plot` may name a GIF."""

    def register_parts(self) -> None:
        """Imports the classes that gin files and stored models name."""
        for part in self.parts:
            importlib.import_module(f"{type(self).__module__.rpartition('.')[0]}.{part}")

    @abc.abstractmethod
    def read(self, path: Path, options: Any) -> Any:
        """The instance in a file. Raises `UserError`; the caller adds the file's name."""

    @abc.abstractmethod
    def parse(self, content: Any, options: Any) -> Any:
        """The instance that a plain Python object describes."""

    def bind(self, instance: Any, model: "Model") -> Any:
        """What methods are given: the instance, checked against what this model knows."""
        return instance

    @abc.abstractmethod
    def generate(self, count: int, seed: int, options: Any) -> Sequence[Any]:
        """Test instances, from a random stream that training never uses."""

    @abc.abstractmethod
    def baselines(self, model: "Model") -> Methods:
        """The ways to answer without the network."""

    @abc.abstractmethod
    def learned(self, network: "keras.Model") -> Methods:
        """The `learned_methods`."""

    def untrained(self, model: "Model", seed: int) -> "keras.Model":
        """The network before it learned to decide, for the comparison."""
        return model.untrained_network(seed)

    @abc.abstractmethod
    def endpoints(self, network: "keras.Model") -> Mapping[str, Endpoint]:
        """The export's signatures, `serving_default` first."""

    def served(self, arguments: Json, predict: Predict) -> Method:
        """Answers by the export alone. `arguments` are the network's, as stored."""
        raise UserError(f"{self.name} cannot be solved by a server: it does not define `served`.")

    @abc.abstractmethod
    def plot(self, instance: Any, answer: Json, figure: "Figure") -> None:
        """Draws an answer."""

    def animate(self, instance: Any, answer: Json, figure: "Figure") -> Iterator[None]:
        """Draws an answer frame by frame, and yields after each."""
        raise NotImplementedError

    def judge(
        self, models: Sequence["Model"], instances: Sequence[Any], description: str, options: Any
    ) -> Judge:
        """How to score the models, and the baselines of the first, on these instances."""
        return Judge(self.metric, instances, description)

    def page(self, report: Json) -> str | None:
        """An evaluation as one HTML page, if the problem has one."""
        return None

    def write_answers(self, answers: Iterable[Json], output: Path | None) -> None:
        """One JSON object a line, to the file or else to standard output."""
        # All are answered first, since a late one may yet be refused.
        lines = [json.dumps(answer, allow_nan=False) + "\n" for answer in answers]
        if output:
            if output.suffix.lower() in _TABLE_SUFFIXES:
                warn_once(
                    f"{output} gets one JSON object a line, since {self.name} writes no table."
                )
            atomic.write_text(output, "".join(lines))
        else:
            sys.stdout.writelines(lines)

    def to_python(self, answer: Json, given: Any) -> Any:
        """What `Model.solve` returns for the path or object that it was given."""
        return answer

    def digest(self, content: Any) -> bytes:
        """Bytes that change when a plain object given to `train` does."""
        return text.to_json(content).encode()
