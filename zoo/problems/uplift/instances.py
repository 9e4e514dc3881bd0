"""An experiment, and the flags that say which column is which and what the arms cost."""

import csv
import dataclasses
import hashlib
import math
import numbers
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from zoo.core.file_options import DatedTableOptions
from zoo.core.options import option
from zoo.errors import UserError, require, require_number
from zoo.files.tables.cells import Cells

FOLDS = 5
TEST = -1
"""The fold number of test rows, which are used for neither fitting nor model selection."""

_TEST_ONE_IN = 5
_SPLIT_STREAM = 7_003


@dataclasses.dataclass(frozen=True)
class Options(DatedTableOptions):
    treatment: str = option("treatment", "The column that says which arm each row was given.")
    control: str | None = option(None, "The label of the arm that gets nothing.", str, fixed=True)
    outcome: str = option("outcome", "The column to raise: 0/1, yes/no or an amount.")
    features: Any = option(None, "A,B: the only columns to decide by.", str, fixed=True)
    ignore: Any = option(None, "A,B: columns not to decide by.", str, fixed=True)
    categorical: Any = option(None, "A,B: columns of codes, not of quantities.", str, fixed=True)
    cost: Any = option((), "ARM=X: what giving that arm to one row costs.", list, fixed=True)
    outcome_value: float = option(
        1.0,
        "The worth of one unit of outcome, in the costs' unit; negative if less is better.",
        fixed=True,
    )
    budget_per_row: float | None = option(
        None, "The most to spend per row on average, in the costs' unit.", float, fixed=True
    )
    propensity: str | None = option(
        None, "The column with the probability that the row had of getting its arm.", str
    )
    estimate_propensity: bool = option(False, "Estimate that probability from the features.")
    group: str | None = option(None, "The column of the unit that was randomised.", str)

    def __post_init__(self) -> None:
        super().__post_init__()
        for name in ("features", "ignore", "categorical"):
            object.__setattr__(self, name, _names(getattr(self, name)))
        object.__setattr__(self, "cost", _costs(self.cost))
        if self.control is not None:
            object.__setattr__(self, "control", str(self.control))
        require(not (self.features and self.ignore), "Pass --features or --ignore, not both.")
        require(
            not (self.propensity and self.estimate_propensity),
            "Pass --propensity or --estimate_propensity, not both.",
        )
        require(
            _is_finite(self.outcome_value) and self.outcome_value != 0,
            f"outcome_value must be a number other than 0, not {self.outcome_value!r}.",
        )
        if self.budget_per_row is not None:
            require_number("budget_per_row", self.budget_per_row)


@dataclasses.dataclass(frozen=True)
class Trial:
    """The rows that have both an arm and an outcome. Arm 0 is the control."""

    cells: Cells
    labels: Sequence[str]
    arm: np.ndarray
    outcome: np.ndarray
    propensity: np.ndarray
    """The probability that each row had of getting the arm that it got."""
    group: np.ndarray | None
    notes: Sequence[str] = ()

    def __len__(self) -> int:
        return len(self.arm)

    @property
    def shares(self) -> np.ndarray:
        return np.bincount(self.arm, minlength=len(self.labels)) / len(self)

    @property
    def weights(self) -> np.ndarray:
        """Stabilised inverse propensity weights. They are all 1 under simple randomisation."""
        return self.shares[self.arm] / self.propensity

    def take(self, rows: np.ndarray) -> "Trial":
        """Returns the rows at these indices, which must be increasing."""
        group = None if self.group is None else self.group[rows]
        per_row = self.arm[rows], self.outcome[rows], self.propensity[rows], group
        return Trial(self.cells.take(rows), self.labels, *per_row, self.notes)

    def digest(self, rows: int) -> str:
        """Hashes the arms, outcomes and folds of the first rows, whatever the file format."""
        parts = self.arm[:rows], self.outcome[:rows], self.folds()[:rows]
        return hashlib.sha256(np.array(parts, "<f4").tobytes()).hexdigest()[:16]

    def folds(self) -> np.ndarray:
        """Returns each row's fold: `TEST` for a fifth of each arm's units, else 0 to `FOLDS` - 1.

        A unit is a group, or a row if there are no groups. Its fold depends only on the units
        before it, so appending rows to a table does not change the folds of the old ones.
        """
        unit = np.arange(len(self)) if self.group is None else self.group
        unit_arm = self.arm[np.unique(unit, return_index=True)[1]]
        fold = np.empty(len(unit_arm), np.int32)
        for arm in range(len(self.labels)):
            members = np.flatnonzero(unit_arm == arm)
            block, place = np.divmod(np.arange(len(members)), _TEST_ONE_IN)
            picks = np.random.default_rng([_SPLIT_STREAM, arm]).random(len(members))[block]
            is_test = place == (picks * _TEST_ONE_IN).astype(int)
            fold[members] = np.where(is_test, TEST, np.cumsum(~is_test) % FOLDS)
        return fold[unit]


def _is_finite(value: object) -> bool:
    return isinstance(value, numbers.Real) and math.isfinite(value)


def _names(given: str | Sequence[str] | None) -> tuple[str, ...]:
    """Parses a list of column names. A name with a comma goes in double quotes, as in CSV."""
    if isinstance(given, str):
        given = next(csv.reader([given], skipinitialspace=True), [])
    return tuple(str(name).strip() for name in given or () if str(name).strip())


def _costs(given: str | Sequence[str] | Mapping[Any, float]) -> dict[str, float]:
    if isinstance(given, Mapping):
        given = [f"{label}={amount}" for label, amount in given.items()]
    costs: dict[str, float] = {}
    for pair in [given] if isinstance(given, str) else given:
        label, equals, amount = str(pair).rpartition("=")
        try:
            cost = float(amount)
        except ValueError:
            cost = math.nan
        if not (equals and 0 <= cost < math.inf):
            raise UserError(
                f"--cost={pair}: write ARM=X with X of 0 or more, as in --cost=mail=0.5."
            )
        require(label not in costs, f"--cost names '{label}' twice.")
        costs[label] = cost
    return costs
