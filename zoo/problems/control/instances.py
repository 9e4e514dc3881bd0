"""What a control model is asked: to play episodes, or to act on a table of observations."""

import dataclasses
import math
import re
from collections.abc import Sequence

import numpy as np

from zoo.core.file_options import TableOptions
from zoo.core.options import option
from zoo.core.types import Json
from zoo.errors import require, require_whole

MAX_ROWS = 1_000_000
SEEDS = 2**31
"""No more, since many environments pass theirs on to `numpy.random.seed`."""


@dataclasses.dataclass(frozen=True)
class Options(TableOptions):
    env: str = option(
        "CartPole-v1", "A Gymnasium id; MODULE:ID imports your module first.", fixed=True
    )
    max_steps: int | None = option(
        None, "The steps after which an episode is cut; the environment's limit, or 1000.", int
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        require(
            bool(re.fullmatch(r"(\w+(\.\w+)*(?<!\.py):)?[^:]+", self.env)),
            f"--env={self.env} must be ID or MODULE:ID, with a module's name and no path or .py.",
        )
        if self.max_steps is not None:
            require_whole("max_steps", self.max_steps)


@dataclasses.dataclass(frozen=True)
class Spaces:
    """An environment's observations and actions, as a model stores them."""

    observation_shape: Sequence[int]
    states: Sequence[int] | None
    """For discrete observations, the first and how many; they have the shape [1]."""
    choices: Sequence[int] | None
    """The same for discrete actions."""
    low: Sequence[float | None] = ()
    """For continuous actions, as is `high`; None where there is no bound."""
    high: Sequence[float | None] = ()

    @classmethod
    def of(cls, arguments: Json) -> "Spaces":
        return cls(**arguments["spaces"])

    @property
    def observation_size(self) -> int:
        return math.prod(self.observation_shape)


@dataclasses.dataclass(frozen=True)
class Episodes:
    """One episode in real Gymnasium per seed."""

    options: Options
    seeds: Sequence[int]

    @classmethod
    def drawn(cls, options: Options, count: int, *stream: int) -> "Episodes":
        return cls(options, np.random.default_rng(stream).integers(SEEDS, size=count).tolist())
