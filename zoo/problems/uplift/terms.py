"""The money in a decision: what the outcome is worth, what each arm costs, and the budget."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from zoo.core.model import Record
from zoo.core.types import Json, Tensor
from zoo.errors import UserError, require
from zoo.files.tables.cells import Cells
from zoo.problems.uplift.instances import Options, Price, Trial
from zoo.problems.uplift.readers.files import find_arm


@dataclasses.dataclass(frozen=True)
class Terms:
    """Each price is a number, or the name of the column that holds it. Arm 0 is the control."""

    value: Price
    costs: Sequence[Price]
    conversion_costs: Sequence[Price]
    """What each arm costs when the outcome happens."""
    budget_per_row: float | None = None

    @classmethod
    def free(cls, arms: int) -> "Terms":
        return cls(1.0, [0.0] * arms, [0.0] * arms)

    @classmethod
    def of(cls, experiment: Json) -> "Terms":
        """Returns the terms under which a stored network decides."""
        if "terms" in experiment:
            return cls(**experiment["terms"])
        costs, budget = list(experiment["costs"]), experiment.get("budget_per_row")
        return cls(experiment["outcome_value"], costs, [0.0] * len(costs), budget)

    def changed_by(self, options: Options, arms: Sequence[str], is_binary: bool) -> "Terms":
        """Returns the terms that the flags ask for. An arm that they do not name keeps its cost."""
        changed = Terms(
            options.outcome_value,
            _per_arm(self.costs, options.cost, arms, "--cost"),
            _per_arm(self.conversion_costs, options.conversion_cost, arms, "--conversion_cost"),
            options.budget_per_row if options.total_budget is None else None,
        )
        require(
            is_binary or not any(changed.conversion_costs),
            "--conversion_cost needs an outcome of 0/1 or yes/no, and this one is an amount. "
            "Subtract the cost from the amount in the rows where it was paid.",
        )
        require(
            options.total_budget is None or options.budget_per_row in (None, self.budget_per_row),
            "Pass --total_budget or --budget_per_row, not both.",
        )
        require(
            changed.has_costs or (options.budget_per_row, options.total_budget) == (None, None),
            "A budget needs costs. Give each arm one with --cost, or limit the number of rows with "
            "`solve --top` instead. --budget_per_row=inf lifts a budget that the model has.",
        )
        return changed

    def as_options(self, arms: Sequence[str]) -> Json:
        return {
            "outcome_value": self.value,
            "cost": dict(zip(arms, self.costs, strict=True)),
            "conversion_cost": dict(zip(arms, self.conversion_costs, strict=True)),
            "budget_per_row": self.budget_per_row,
        }

    @property
    def has_costs(self) -> bool:
        return any([*self.costs, *self.conversion_costs])

    @property
    def vary_by_row(self) -> bool:
        return bool(self.columns) or any(self.conversion_costs)

    @property
    def columns(self) -> list[str]:
        """The names of the columns that hold prices, in the order of `read`."""
        prices = self.value, *self.costs, *self.conversion_costs
        return list(dict.fromkeys(price for price in prices if isinstance(price, str)))

    def affords_everyone(self, arm: int) -> bool:
        """Returns True if the arm is within the budget whoever the customers are."""
        cost, on_conversion = self.costs[arm], self.conversion_costs[arm]
        if isinstance(cost, str) or isinstance(on_conversion, str):
            return self.budget_per_row is None
        return self.budget_per_row is None or cost + on_conversion <= self.budget_per_row

    def is_cost(self, column: str) -> bool:
        return column in (*self.costs, *self.conversion_costs)

    def read(self, cells: Cells) -> np.ndarray:
        """Returns the price columns, `[N, C]`."""
        prices = np.empty((len(cells), len(self.columns)))
        for index, name in enumerate(self.columns):
            kind = "cost" if self.is_cost(name) else "value"
            try:
                cells.find(name)
            except UserError as error:
                raise UserError(f"{error} It should hold each row's {kind}.") from None
            prices[:, index] = cells.complete(name, cells.numbers(name).values, f"a {kind}")
            if kind == "cost" and (odd := np.flatnonzero(prices[:, index] < 0)).size:
                raise cells.fault(name, odd[0], "is negative, but a cost must be 0 or more")
        return prices

    def read_trial(self, trial: Trial) -> np.ndarray:
        """Reads the prices of an experiment, and refuses any that record what then happened."""
        prices = self.read(trial.cells)
        suspects = {
            "of the control": trial.arm == 0,
            "where the outcome did not happen": trial.outcome == 0,
        }
        for name, values in zip(self.columns, prices.T, strict=True):
            for where, rows in suspects.items():
                require(
                    values[rows].any() or not rows.any() or not values.any(),
                    f"'{name}' is 0 in every row {where}, so it seems to record what happened. A "
                    "cost or a value must be known for every row before the arm is chosen.",
                )
        return prices

    def apply(self, gains: Tensor, outcomes: Tensor, prices: Tensor) -> tuple[Tensor, Tensor]:
        """Returns each arm's net gain and expected cost, `[N, K]`, from arrays or tensors.

        Args:
            gains: Each arm's gain over the control.
            outcomes: The expected outcome under each arm.
            prices: What `read` returns.
        """
        costs = self._look_up(self.costs, prices)
        costs = costs + self._look_up(self.conversion_costs, prices) * outcomes
        return self._look_up([self.value], prices) * gains - costs, costs

    def mean_value(self, prices: np.ndarray) -> float:
        return float(self._look_up([self.value], prices).mean())

    def on_average(self, prices: np.ndarray, rates: np.ndarray) -> Json:
        """Returns the money of an average row, given the mean prices and each arm's outcome."""
        costs = self.apply(0 * rates, rates, prices)[1]
        value = self.mean_value(prices)
        require(value != 0, f"--outcome_value: the mean of '{self.value}' is 0.")
        return {
            "costs": costs.tolist(),
            "outcome_value": value,
            "budget_per_row": self.budget_per_row,
        }

    def _look_up(self, wanted: Sequence[Price], prices: Tensor) -> Tensor:
        fixed = np.array([0.0 if isinstance(price, str) else price for price in wanted])
        picks = np.array([[1.0 * (name == price) for price in wanted] for name in self.columns])
        return fixed + prices @ picks if picks.any() else fixed


def has_binary_outcome(experiment: Json) -> bool:
    """Only an outcome of 0 and 1 has a variance of mean * (1 - mean), short of a coincidence."""
    mean, deviation = experiment["outcome_mean"], experiment["outcome_deviation"]
    return bool(np.isclose(deviation**2, mean * (1 - mean), rtol=1e-6, atol=0))


def asked_terms(arguments: Json, options: Options | None) -> Terms:
    """Returns a stored network's terms, as changed by the flags of a later command."""
    experiment = arguments["experiment"]
    own = Terms.of(experiment)
    if options is None:
        return own
    return own.changed_by(options, arguments["arms"], has_binary_outcome(experiment))


def require_supported_terms(record: Record, options: Options) -> None:
    """Refuses other prices for a network whose gains hold only at those of its training."""
    is_changed = asked_terms(record.arguments, options) != asked_terms(record.arguments, None)
    require(
        options.extrapolate or not (is_changed and record.network.endswith("RLiftNetwork")),
        "RLift learns preferences at the prices and the budget that it was trained with, and its "
        "gains are too rough for others. Train again with them, or pass --extrapolate.",
    )


def _per_arm(
    known: Sequence[Price], given: Mapping[str, Any], arms: Sequence[str], flag: str
) -> list[Price]:
    costs = list(known)
    for label, cost in given.items():
        costs[find_arm(label, arms, flag)] = cost
    require(
        not costs[0], f"{flag}: the control costs nothing. Give the others' costs above its own."
    )
    return costs
