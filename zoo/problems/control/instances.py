"""The flags and inputs of the control problem: episodes to play, or observations to act on."""

import dataclasses
import re
from collections.abc import Callable, Sequence

import numpy as np

from zoo.core.file_options import TableOptions
from zoo.core.options import option
from zoo.core.splits import Streams
from zoo.errors import require, require_number, require_whole

STREAMS = Streams(validation=7_030, test=7_031)
MAX_ROWS = 1_000_000
SEEDS = 2**31
"""The bound on seeds, since many environments pass theirs on to `numpy.random.seed`."""
USUAL_COPIES, _MAX_COPIES = 8, 256
_LEAST_TOTAL_STEPS = 1_000
_MODULE = r"\w+(\.\w+)*(?<!\.py)"


@dataclasses.dataclass(frozen=True)
class Options(TableOptions):
    env: str = option(
        "CartPole-v1", "A Gymnasium id. For your own environment, write MODULE:ID.", fixed=True
    )
    max_steps: int | None = option(
        None,
        "Cut each episode after this many steps. The default is the environment's own limit, "
        "or else 1000.",
        int,
    )
    total_steps: int | None = option(
        None,
        "For train: how often the environment's step may be called, validation and the final "
        "report included.",
        int,
        stored=False,
    )
    copies: int | None = option(
        None,
        "How many copies of the environment play side by side. If a step takes over 1 ms, each "
        "gets a process of its own.",
        int,
    )
    step_timeout: float = option(
        60.0,
        "The seconds after which a call to the environment counts as hanging.",
        adjustable=True,
    )
    baseline: str | None = option(
        None,
        "Your own controller, as MODULE:FUNCTION, which the report then compares the policy with.",
        str,
    )
    columns: str | None = option(
        None, "The table's columns that make an observation, in its order, as A,B,C.", str
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        require(
            bool(re.fullmatch(f"({_MODULE}:)?[^:]+", self.env)),
            f"--env={self.env} must be ID or MODULE:ID, with a module's name and no path or .py.",
        )
        if self.max_steps is not None:
            require_whole("max_steps", self.max_steps)
        if self.total_steps is not None:
            require_whole("total_steps", self.total_steps, _LEAST_TOTAL_STEPS, 10**12)
        if self.copies is not None:
            require_whole("copies", self.copies, high=_MAX_COPIES)
        require_number("step_timeout", self.step_timeout, 0.1, 10**6)
        require(
            not self.baseline or bool(re.fullmatch(rf"{_MODULE}:\w+", str(self.baseline))),
            f"--baseline={self.baseline} must be MODULE:FUNCTION, with no path or .py.",
        )


@dataclasses.dataclass(frozen=True)
class Episodes:
    """Episodes to play in Gymnasium itself, one per seed."""

    options: Options
    seeds: Sequence[int]
    watch: Callable[[np.ndarray], bool] | None = None
    """Is given each picture of the first episode, and returns whether to play on."""
    is_slow: bool = False
    """Whether to play them in several processes."""
    most_steps: int | None = None
    """If given, only as many are played as fit. `options.max_steps` must then be set."""


def draw_seeds(count: int, *stream: int) -> list[int]:
    return list(np.random.default_rng(stream).integers(SEEDS, size=count).tolist())
