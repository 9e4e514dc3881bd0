"""The flags and inputs of the control problem: episodes to play, or observations to act on."""

import dataclasses
import re
from collections.abc import Callable, Sequence

import numpy as np

from zoo.core.file_options import TableOptions
from zoo.core.options import option
from zoo.core.splits import Streams
from zoo.errors import require, require_whole

STREAMS = Streams(validation=7_030, test=7_031)
MAX_ROWS = 1_000_000
SEEDS = 2**31
"""The bound on seeds, since many environments pass theirs on to `numpy.random.seed`."""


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
    columns: str | None = option(
        None, "The table's columns that make an observation, in its order, as A,B,C.", str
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
class Episodes:
    """Episodes to play in Gymnasium itself, one per seed."""

    options: Options
    seeds: Sequence[int]
    watch: Callable[[np.ndarray], bool] | None = None
    """Is given each picture of the first episode, and returns whether to play on."""

    @classmethod
    def drawn(cls, options: Options, count: int, *stream: int) -> "Episodes":
        return cls(options, np.random.default_rng(stream).integers(SEEDS, size=count).tolist())
