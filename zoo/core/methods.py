"""What answers an instance: a method within a budget, or a signature of an export."""

import dataclasses
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np

from zoo.core.types import Arrays, Json, Tensor
from zoo.errors import require_number, require_whole, warn_once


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
    random_outputs: Sequence[str] = ()
    """The outputs that are drawn anew in each call, so that two replies cannot be compared."""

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
