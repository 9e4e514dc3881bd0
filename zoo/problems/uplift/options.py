"""The flags of uplift: which column is which, and what the arms cost."""

import csv
import dataclasses
import math
import numbers
from collections.abc import Mapping, Sequence
from typing import Any

from zoo.core.options import option
from zoo.errors import UserError, require


@dataclasses.dataclass(frozen=True)
class Options:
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
    decimal: str | None = option(None, "'.' or ',', for a table whose numbers do not show.", str)
    date_order: str | None = option(None, "'dmy' or 'mdy', for dates that do not show.", str)
    sheet: str | None = option(None, "The sheet of a workbook; else the fullest.", str)

    def __post_init__(self) -> None:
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
        budget = self.budget_per_row
        require(
            budget is None or (_is_finite(budget) and budget >= 0),
            f"budget_per_row must be 0 or more, not {budget!r}.",
        )


def _is_finite(value: object) -> bool:
    return isinstance(value, numbers.Real) and math.isfinite(value)


def _names(given: str | Sequence[str] | None) -> tuple[str, ...]:
    """A name with a comma in it goes in double quotes, as in CSV."""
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
