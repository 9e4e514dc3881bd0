"""The contract that gives a problem all the commands. Importing it does not import TensorFlow."""

import abc
import dataclasses
import math
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np

from zoo.core.types import Json, Tensor
from zoo.errors import require

if TYPE_CHECKING:
    import keras
    from matplotlib.figure import Figure

LEARNED_METHODS = ("policy", "export", "best")
"""One pass of the network; what a server would answer; all that can be done within a budget."""


def check_seed(seed: object) -> None:
    require(
        isinstance(seed, int) and 0 <= seed < 2**31,
        f"seed must be a whole number from 0 to {2**31 - 1}, not {seed!r}.",
    )


@dataclasses.dataclass(frozen=True)
class Budget:
    """How long a search may take on one instance."""

    time_limit: float = 1.0
    iterations: int | None = None
    """If given, this many rounds replace the time limit, and the answer is repeatable."""
    seed: int = 0

    def __post_init__(self) -> None:
        require(
            0 <= self.time_limit < math.inf,
            f"time_limit must be 0 or more seconds, not {self.time_limit}.",
        )
        require(
            (self.iterations or 0) >= 0, f"iterations must be 0 or more, not {self.iterations}."
        )
        check_seed(self.seed)

    def rounds(self) -> Iterator[object]:
        """Starts the clock, and yields once for each round that there is room for."""
        if self.iterations is not None:
            return iter(range(self.iterations))
        deadline = time.monotonic() + self.time_limit
        return iter(lambda: time.monotonic() < deadline, False)


Method: TypeAlias = Callable[[Any, Budget], Json]
"""Answers one instance, in the user's own ids and units."""


@dataclasses.dataclass(frozen=True)
class Endpoint:
    """One signature of an export. Every input and output has a leading batch axis."""

    function: Callable[[Mapping[str, Tensor]], Mapping[str, Tensor]]
    """A `tf.function` from named inputs to named outputs."""
    inputs: Mapping[str, Any]
    """A named `tf.TensorSpec` per input."""
    example: Mapping[str, np.ndarray]
    """A valid request of several rows, on which the export is verified."""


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
    rules: Sequence[str]
    """Baselines that answer at once."""
    searches: Sequence[str] = ()
    """Baselines that spend the budget, without the network."""

    def register_parts(self) -> None:  # noqa: B027
        """Imports the classes that gin files and stored models name."""

    @abc.abstractmethod
    def read(self, path: Path, options: Any) -> Any:
        """The instance in a file. Raises `UserError`; the caller adds the file's name."""

    @abc.abstractmethod
    def parse(self, content: Any, options: Any) -> Any:
        """The instance that a plain Python object describes."""

    @abc.abstractmethod
    def generate(self, count: int, seed: int, options: Any) -> Sequence[Any]:
        """Test instances, from a random stream that training never uses."""

    @abc.abstractmethod
    def baseline(self, name: str) -> Method:
        """One of `rules` or `searches`."""

    @abc.abstractmethod
    def learned(self, network: "keras.Model") -> Mapping[str, Callable[[], Method]]:
        """For each of `LEARNED_METHODS`, a function that compiles and returns it."""

    @abc.abstractmethod
    def endpoints(self, network: "keras.Model") -> Mapping[str, Endpoint]:
        """The export's signatures, `serving_default` first."""

    @abc.abstractmethod
    def plot(self, instance: Any, answer: Json, figure: "Figure") -> None:
        """Draws an answer."""
