"""The trading problem's flags, and its instance: a series of daily closing prices."""

import dataclasses
from collections.abc import Sequence

import numpy as np

from zoo.core.file_options import DatedTableOptions
from zoo.core.options import option
from zoo.errors import require_number
from zoo.files.tables.cells import Cells

MAX_DAYS = 100_000
WINDOW = 201
"""The number of recent closes that a decision may look at."""
LAG = 2
"""The position on day t is decided at close t - 2, and traded at close t - 1."""


@dataclasses.dataclass(frozen=True)
class Options(DatedTableOptions):
    date: str = option("date", "The column of dates.")
    close: str = option("close", "The column of closing prices.")
    cost: float = option(0.001, "The cost of each purchase or sale, as a share of the net worth.")

    def __post_init__(self) -> None:
        super().__post_init__()
        require_number("cost", self.cost, 0, 0.1)


@dataclasses.dataclass(frozen=True, eq=False)
class Prices:
    """The daily closing prices of one asset, oldest first."""

    days: np.ndarray
    """The dates, as days since 1970."""
    closes: np.ndarray
    cost: float
    table: Cells
    rows: np.ndarray
    """Each day's row in the table."""
    start: int = LAG
    """The first day on which a position may be held."""

    def __len__(self) -> int:
        return len(self.days)

    @property
    def changes(self) -> np.ndarray:
        """Each day's return, with 0 for the first."""
        changes: np.ndarray = self.closes / np.append(self.closes[0], self.closes[:-1]) - 1
        return changes

    @property
    def windows(self) -> np.ndarray:
        """The closes up to each day, `[days, WINDOW]`. The first stands in for earlier ones."""
        padded = np.pad(self.closes, (WINDOW - 1, 0), "edge")
        return np.lib.stride_tricks.sliding_window_view(padded, WINDOW)

    def from_day(self, day: int) -> "Prices":
        return dataclasses.replace(self, start=max(LAG, int(np.searchsorted(self.days, day))))


def iso(day: float) -> str:
    return str(np.datetime64(int(day), "D"))


def follow(prices: Prices, wanted: Sequence[np.ndarray]) -> np.ndarray:
    """Returns each day's decision, given the `wanted` position when in cash and when holding."""
    decisions, held, first = np.zeros(len(prices), int), 0, prices.start - LAG
    for day, by_held in enumerate(np.transpose(wanted)[first:].tolist(), start=first):
        held = decisions[day] = by_held[held]
    return decisions
