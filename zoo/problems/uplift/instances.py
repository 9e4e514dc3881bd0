"""An experiment, and the flags that say which column is which and what the arms cost."""

import csv
import dataclasses
import functools
import hashlib
import math
import re
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from zoo.core.file_options import DatedTableOptions
from zoo.core.options import NumberOrText, option
from zoo.core.splits import Streams
from zoo.errors import UserError, require, require_number, require_whole
from zoo.files.tables import Table
from zoo.files.tables.cells import Cells

FOLDS = 5
TEST = -1
"""The fold number of test rows, which nothing that the report scores was fitted or selected on."""

Price = float | str
"""An amount of money, or the name of the column that holds it for each row."""

STREAMS = Streams(validation=7_003, test=7_004)

_LARGEST_PRICE = 1e30
_TEST_ONE_IN = 5


@dataclasses.dataclass(frozen=True)
class Options(DatedTableOptions):
    treatment: str = option(
        "treatment", "The column that says which offer (arm) each row was given."
    )
    control: str | None = option(None, "The label of the arm that gets nothing.", str, fixed=True)
    outcome: str = option(
        "outcome", "The column of the outcome to improve: 0/1, yes/no or an amount."
    )
    features: Any = option(
        None,
        "The only columns to decide by, as A,B. The default is all other columns.",
        str,
        fixed=True,
    )
    ignore: Any = option(None, "Columns not to decide by, as A,B.", str, fixed=True)
    categorical: Any = option(
        None, "Columns whose numbers are codes rather than quantities, as A,B.", str, fixed=True
    )
    known_before: Any = option(
        None,
        "Columns that were known before the offer, though they seem to give the outcome away, as "
        "A,B.",
        str,
        fixed=True,
    )
    cost: Any = option(
        (), "The cost of giving an arm to one row, as ARM=X, where X is a number or a column.", list
    )
    conversion_cost: Any = option(
        (), "A cost that is due only if the customer converts, as a coupon's is. Write ARM=X.", list
    )
    outcome_value: Price = option(
        1.0,
        "The worth of one unit of outcome in the costs' unit, as a number or a column. It is "
        "negative if less is better.",
        NumberOrText,
    )
    budget_per_row: float | None = option(
        None,
        "The most to spend per row on average, in the costs' unit, or inf for no limit.",
        float,
    )
    total_budget: float | None = option(
        None, "For solve: the most to spend on the whole table.", float, stored=False
    )
    top: int | None = option(None, "For solve: treat exactly this many rows.", int, stored=False)
    capacity: Any = option(
        (), "For solve: the most rows that may get an arm, as ARM=N.", list, stored=False
    )
    explore: float | None = option(
        None,
        "For solve and export: the share of rows that get another arm at random, such as 0.1.",
        float,
        stored=False,
    )
    id: str | None = option(
        None,
        "With --explore: the column that names the customer, whose hash then makes the draw.",
        str,
        stored=False,
    )
    explain: bool = option(
        False, "For solve: add the three main reasons for each row's gain.", stored=False
    )
    since_change: bool = option(
        False, "The inputs come oldest first. Use only those since the effects last changed."
    )
    guardrail: Any = option(
        (), "Other outcomes on which the report gives the policy's effect, as A,B.", list
    )
    segment: Any = option((), "Columns by which the report breaks down the effects, as A,B.", list)
    require_significance: bool = option(
        False, "Target only if that beats the best single arm with 95% confidence.", fixed=True
    )
    propensity: str | None = option(
        None, "The column with the probability that the row had of getting its arm.", str
    )
    estimate_propensity: bool = option(
        False, "Estimate each row's probability of getting its arm from the features."
    )
    strata: str | None = option(
        None,
        "The column within whose values all rows had the same chances, such as the week if the "
        "split was changed.",
        str,
    )
    extrapolate: bool = option(
        False,
        "Accept gains that the experiment cannot support, such as those of unseen categories.",
        stored=False,
    )
    group: str | None = option(
        None,
        "The column of the unit that was randomised, such as a school, if it is not the row.",
        str,
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        for name in ("features", "ignore", "categorical", "known_before"):
            object.__setattr__(self, name, _names(getattr(self, name)))
        for name in ("guardrail", "segment"):
            given = getattr(self, name)
            lists = [given] if isinstance(given, str) else given or ()
            object.__setattr__(self, name, tuple(n for each in lists for n in _names(each)))
        for name in ("cost", "conversion_cost"):
            object.__setattr__(self, name, _costs(name, getattr(self, name)))
        object.__setattr__(self, "capacity", _capacities(self.capacity))
        if self.control is not None:
            object.__setattr__(self, "control", str(self.control))
        require(not (self.features and self.ignore), "Pass --features or --ignore, not both.")
        require(
            sum(map(bool, (self.propensity, self.estimate_propensity, self.strata))) < 2,
            "Pass only one of --propensity, --estimate_propensity and --strata.",
        )
        value = _price(self.outcome_value)
        require(
            value not in (None, 0),
            "outcome_value must be a number other than 0, or a column, "
            f"not {self.outcome_value!r}.",
        )
        object.__setattr__(self, "outcome_value", value)
        if self.budget_per_row == math.inf:
            object.__setattr__(self, "budget_per_row", None)
        for name in ("budget_per_row", "total_budget"):
            if getattr(self, name) is not None:
                require_number(name, getattr(self, name))
        if self.top is not None:
            require_whole("top", self.top, low=0)
        if self.explore is not None:
            require(
                isinstance(self.explore, int | float) and 0 <= self.explore < 0.5,
                f"explore must be a share from 0 to below 0.5, not {self.explore!r}.",
            )

    @property
    def price_columns(self) -> dict[str, str]:
        """Says what each column that a flag names as a price holds."""
        costs = [*self.cost.values(), *self.conversion_cost.values()]
        roles = {**dict.fromkeys(costs, "a cost"), self.outcome_value: "the outcome's value"}
        return {name: role for name, role in roles.items() if isinstance(name, str)}

    @property
    def limit_flags(self) -> list[str]:
        """Those of the flags that limit a whole table which are set."""
        names = "total_budget", "top", "capacity"
        return [f"--{name}" for name in names if getattr(self, name) not in (None, {})]

    def refuse_limits(self, instead: str = "Pass it to solve.") -> None:
        for flag in self.limit_flags:
            raise UserError(f"{flag} is a limit on one table of customers. {instead}")

    def refuse_answer_flags(self, instead: str = "Pass it to solve.") -> None:
        """Refuses the flags that only shape what `solve` answers."""
        self.refuse_limits(instead)
        for name in ("explore", "id", "explain"):
            require(not getattr(self, name), f"--{name} shapes the answer to a table. {instead}")


@dataclasses.dataclass(frozen=True)
class Customers(Table):
    """A table to decide, with what the command asks of the decisions."""

    options: Options | None = None
    before_refit: bool = False
    """True for a model's own test rows, which only its members that left them out may decide."""
    for_report: bool = False
    """True if the decisions are only scored, so that a method may show what it would overspend."""

    @classmethod
    def of(cls, table: Table, options: Options | None, **purpose: bool) -> "Customers":
        return cls(**{**vars(table), "options": options, **purpose})


def options_of(table: Table) -> Options | None:
    return table.options if isinstance(table, Customers) else None


def is_for_report(table: Table) -> bool:
    return isinstance(table, Customers) and table.for_report


class Caution(str):
    """A note on which the results depend, so that the report shows it early."""


class Source(NamedTuple):
    """One of the tables that make up a `Trial`."""

    name: str
    is_log: bool
    """True if a deployed policy chose most of its arms."""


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
    expected: np.ndarray | None = None
    """Each row's outcome under each arm, `[N, K]`, once the nuisance models have predicted it."""
    estimated_chances: np.ndarray | None = None
    stated_chances: np.ndarray | None = None
    """Each row's probability of every arm, `[N, K]`, as far as `--propensity` tells it."""
    sources: Sequence[Source] = ()
    source: np.ndarray | None = None
    """Each row's index in `sources`."""
    partial: Sequence[str] = ()
    """The columns that some of the sources lack, which therefore cannot be features."""
    kept_folds: np.ndarray | None = None
    """The folds that the rows had before earlier tables were left out."""
    faults: Sequence[str] = ()
    """Reasons why these rows would give a wrong answer, each with what settles it."""
    splits_groups: bool = False
    """True if the groups count only for the intervals, and the folds are drawn by row."""

    def __len__(self) -> int:
        return len(self.arm)

    @functools.cached_property
    def shares(self) -> np.ndarray:
        return np.bincount(self.arm, minlength=len(self.labels)) / len(self)

    @property
    def weights(self) -> np.ndarray:
        """Stabilised inverse propensity weights. They are all 1 under simple randomisation."""
        return self.shares[self.arm] / self.propensity

    @property
    def is_plain(self) -> bool:
        """Whether every row had the same chances, so that the arms' means can be compared."""
        return bool(np.allclose(self.weights, 1, rtol=0.01))

    @property
    def is_logged(self) -> np.ndarray:
        """Whether each row comes from the log of a deployed policy."""
        if self.source is None:
            return np.zeros(len(self), bool)
        return np.array([source.is_log for source in self.sources])[self.source]

    @property
    def is_binary(self) -> bool:
        return bool(np.isin(self.outcome, (0, 1)).all())

    def chances(self, rows: np.ndarray) -> np.ndarray:
        """Returns the rows' probability of every arm, `[N, K]`, or if unknown the arms' shares."""
        for known in (self.estimated_chances, self.stated_chances):
            if known is not None:
                return known[rows]
        return np.tile(self.shares, (len(rows), 1))

    def take(self, rows: np.ndarray) -> "Trial":
        """Returns the rows at these indices, which must be increasing."""
        fields = {field.name: getattr(self, field.name) for field in dataclasses.fields(self)}
        per_row = {name: x[rows] for name, x in fields.items() if isinstance(x, np.ndarray)}
        return dataclasses.replace(self, cells=self.cells.take(rows), **per_row)

    def by_source(self) -> dict[int, np.ndarray]:
        """Returns the indices of each source's rows, in order, for the sources that have any."""
        assert self.source is not None
        return {int(n): np.flatnonzero(self.source == n) for n in np.unique(self.source)}

    def one_row_per_group(self) -> np.ndarray:
        """Returns the index of each group's first row, or of every row if there are no groups."""
        if self.group is None:
            return np.arange(len(self))
        return np.sort(np.unique(self.group, return_index=True)[1])

    def with_faults(self, faults: Sequence[str]) -> "Trial":
        return dataclasses.replace(self, faults=[*self.faults, *faults])

    def refuse_faults(self) -> None:
        if self.faults:
            raise UserError(f"{self.cells.source}: {self.faults[0]}")

    def digest(self, rows: int) -> str:
        """Hashes the arms, outcomes and folds of the first rows, whatever the file format."""
        parts = self.arm[:rows], self.outcome[:rows], self.folds()[:rows]
        return hashlib.sha256(np.array(parts, "<f4").tobytes()).hexdigest()[:16]

    def folds(self) -> np.ndarray:
        """Returns each row's fold: `TEST` for a fifth of each arm's units, else 0 to `FOLDS` - 1.

        A unit is a group, or a row if there are no groups. Its fold depends only on the units
        before it, so appending rows to a table does not change the folds of the old ones.
        """
        if self.kept_folds is not None:
            return self.kept_folds
        unit = np.arange(len(self)) if self.group is None or self.splits_groups else self.group
        _, first_rows, unit = np.unique(unit, return_index=True, return_inverse=True)
        unit_arm = self.arm[first_rows]
        fold = np.empty(len(unit_arm), np.int32)
        for arm in range(len(self.labels)):
            members = np.flatnonzero(unit_arm == arm)
            block, place = np.divmod(np.arange(len(members)), _TEST_ONE_IN)
            picks = STREAMS.validation_rng(arm).random(len(members))[block]
            is_test = place == (picks * _TEST_ONE_IN).astype(int)
            fold[members] = np.where(is_test, TEST, np.cumsum(~is_test) % FOLDS)
        return fold[unit]


class HeldOutRows(NamedTuple):
    """An experiment, and those of its rows on which a model can be judged."""

    whole: Trial
    rows: np.ndarray
    before_refit: bool


def _names(given: str | Sequence[str] | None) -> tuple[str, ...]:
    """Parses a list of column names. A name with a comma goes in double quotes, as in CSV."""
    if isinstance(given, str):
        given = next(csv.reader([given], skipinitialspace=True), [])
    return tuple(str(name).strip() for name in given or () if str(name).strip())


def _price(given: object) -> Price | None:
    """Returns a number that is safe to add up, or a column's name, or None if it is neither."""
    try:
        number = float(str(given))
    except ValueError:
        # Something like 0,5 or $2 is a mistyped number.
        return given.strip() if isinstance(given, str) and re.search(r"[^\W\d]", given) else None
    return number if abs(number) <= _LARGEST_PRICE else None


def _by_arm(flag: str, given: str | Sequence[str] | Mapping[Any, Any]) -> dict[str, str]:
    """Parses ARM=X pairs. X is empty where there is no equals sign."""
    if isinstance(given, Mapping):
        return {str(label): str(value) for label, value in given.items()}
    found: dict[str, str] = {}
    for pair in map(str, [given] if isinstance(given, str) else given or ()):
        label, value = pair.rsplit("=", 1) if "=" in pair else (pair, "")
        require(
            label.casefold() not in map(str.casefold, found), f"--{flag} names '{label}' twice."
        )
        found[label] = value
    return found


def _as_typed(flag: str, label: str, text: str) -> str:
    return f"--{flag}={label}={text}" if text else f"--{flag}={label}"


def _costs(flag: str, given: Any) -> dict[str, Price]:
    costs = {}
    for label, text in _by_arm(flag, given).items():
        cost = _price(text)
        if cost is None or (isinstance(cost, float) and cost < 0):
            raise UserError(
                f"{_as_typed(flag, label, text)}: write ARM=X, where X is a column or a "
                f"number from 0 to {_LARGEST_PRICE:g}, as in --{flag}=mail=0.5."
            )
        costs[label] = cost
    return costs


def _capacities(given: Any) -> dict[str, int]:
    capacities = {}
    for label, text in _by_arm("capacity", given).items():
        most = _price(text)
        # 1.000 may mean a thousand.
        if not (isinstance(most, float) and most >= 0 and most.is_integer()) or ".000" in text:
            raise UserError(
                f"{_as_typed('capacity', label, text)}: write ARM=N, where N is a whole "
                "number of 0 or more, as in --capacity=call=500."
            )
        capacities[label] = int(most)
    return capacities
