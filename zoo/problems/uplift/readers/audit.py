"""Checking that a table is an experiment from which the arms' effects can be told.

A check finds a fault only if chance cannot explain what it sees, and that could change the answer.
Together they aim to refuse under one clean table in 100 (`benchmarks.uplift.screening`).
"""

import dataclasses
import re
from collections.abc import Collection, Iterator, Mapping, Sequence

import numpy as np
from scipy import special

from zoo.errors import UserError, first_few, require
from zoo.evaluation.statistics import estimate
from zoo.files.tables.cells import Cells
from zoo.problems.uplift.instances import Options, Trial
from zoo.problems.uplift.readers import columns, leakage, units
from zoo.problems.uplift.readers.balance import Balance, Imbalance
from zoo.problems.uplift.readers.columns import CATEGORY, DATE, NUMBER, Column, Reading
from zoo.problems.uplift.readers.files import special_columns
from zoo.problems.uplift.solvers import nuisance

_MOST_ROWS, _MOST_MODELLED_ROWS, _MOST_MODELLED_CELLS = 200_000, 20_000, 10_000_000
# The chance of a false alarm from all columns one by one, and from all features together.
_FALSE_ALARMS, _JOINT_FALSE_ALARMS = 0.003, 0.002
# An imbalance matters if it moves a lift by this many standard errors, or if the arms lie this
# many standard deviations apart, so that they hardly overlap.
_HARMFUL_BIAS, _HARMFUL_SIZE = 1.0, 1.0
# Beyond this share of rows without counterparts, intervals on simulated truth begin to miss.
_MOST_UNCOVERED = 0.1
_MOST_GAPS_IN_TIME = 0.05
# Neighbouring rows that are more alike than this were sorted.
_SORTED = 0.8
_PERIOD_NAME = re.compile(
    r"(?i)(^|[\W_])(hour|day|week|month|quarter|year|date|time|timestamp|ts|wave|phase|period|"
    r"batch|cohort|round)([\W_]?(id|no|nr|num|number))?$"
)
# These mark what was measured afterwards, as in last_seen_date, visits_next_week or orders_30_day.
_LATER_NAME = re.compile(
    r"(?i)last|latest|updated|modified|next|after|follow|return|cancel|churn|session_?time|"
    r"spent|watch|dwell|(^|[\W_])(post|per|in|within|\d+)[\W_]+(hour|day|week|month|year)"
)

_NO_OVERLAP = (
    "The log of a policy that always gives such customers the same arm has no overlap, and cannot "
    "show any effect: give some of them an arm by chance."
)
_REPEATS = "add a column that names the customer and pass it as --group, or remove the copies"


def audit(
    trial: Trial, options: Options, features: Sequence[Column], deciding: Collection[str] = ()
) -> Trial:
    """Returns the trial with the `faults` and `notes` that the checks add.

    If a column plainly names the unit that was randomised, the trial also gets those groups.

    Args:
        trial: The experiment, with its estimated propensities if the options ask for them.
        options: The flags.
        features: The columns that the model decides by.
        deciding: Columns that were left out for giving the arm away, and may have decided it.
    """
    sample, cells = _sample_of(trial, _MOST_ROWS), trial.cells
    named = {cells.find(column.name): column for column in features}
    for name in map(cells.find, trial.partial):
        require(name not in named, f"{cells.source}: the feature '{name}' is not in every table.")
    special = set(map(cells.find, special_columns(options)))
    readings = {
        name: _read(sample.cells, name, name in named and named[name].kind == CATEGORY)
        for name in cells.rows.column_names
        if name not in special
    }
    repeats = []
    if found := units.find_units(sample, readings, list(named), len(sample) / len(trial)):
        # Counting each unit once tells an imbalance between customers from one due to repeats.
        sample = dataclasses.replace(sample, group=found.codes)
        if options.group or not _only_widens_intervals(found, [readings[name] for name in named]):
            repeats = [_on_units(found.column)]
        else:
            trial = _grouped_by(trial, str(found.column))
        if found.has_a_units_name:
            del readings[str(found.column)]
    checks = _Checks(sample, options, readings, named)
    faults = [*_overlap_faults(trial, options), *checks.imbalances(deciding), *repeats]
    if not faults and not found and trial.is_plain:
        faults = list(checks.lumps())
    return dataclasses.replace(trial, notes=[*trial.notes, *checks.notes]).with_faults(faults)


def uncovered_shares(trial: Trial) -> dict[str, float]:
    """Returns the arms that a notable share of the rows could hardly have got, with that share.

    Weighted by inverse propensity, an arm's rows should stand for the whole table. What they fall
    short of it is made of rows unlike any in that arm. Their gains rest on the outcome model
    alone, whose error no interval includes.
    """
    return {label: share for label, share in _shortfalls(trial).items() if share > 0}


def _shortfalls(trial: Trial) -> dict[str, float]:
    """Returns the share of the table that each arm's weights miss, if it is clearly not 0."""
    # Propensities that were fitted to these arms miss by less than given ones do by chance.
    margins = 2 if trial.estimated_chances is None else 1
    found = {
        label: estimate(1 - (trial.arm == arm) / trial.propensity, trial.group)
        for arm, label in enumerate(trial.labels)
    }
    return {
        label: share["mean"]
        for label, share in found.items()
        if abs(share["mean"]) > max(_MOST_UNCOVERED, margins * (share["margin"] or 0))
    }


def _overlap_faults(trial: Trial, options: Options) -> Iterator[str]:
    shares = _shortfalls(trial)
    label = max(shares, key=shares.__getitem__, default="")
    if options.propensity and min(shares.values(), default=0) < 0:
        yield (
            f"'{options.propensity}' does not fit how often the arms occur. It must hold the "
            "probability of the arm that each row got. Correct it, or pass --estimate_propensity "
            "instead."
        )
    elif shares and shares[label] > 0 and not options.extrapolate:
        yield (
            f"The arms overlap too little: by their propensities, about {shares[label]:.0%} of the "
            f"rows could hardly have got '{label}', so nothing shows what it does for them. Remove "
            "those rows, or give some of them an arm by chance. --extrapolate accepts a guess, "
            "with no intervals."
        )


class _Checks:
    """Looks for differences between the arms that the trial's propensities do not explain."""

    def __init__(
        self,
        sample: Trial,
        options: Options,
        readings: Mapping[str, Reading],
        features: Mapping[str, Column],
    ):
        self._sample, self._options, self._balance = sample, options, Balance(sample)
        self._readings, self._features = readings, features
        self.notes: list[str] = []

    def imbalances(self, deciding: Collection[str]) -> Iterator[str]:
        """Yields the fault that best explains any harmful imbalance."""
        # Estimated propensities say that the features did decide who got which arm.
        features = {} if self._options.estimate_propensity else self._features
        others = [name for name in self._readings if name not in self._features]
        tested = [name for name in self._readings if name in features or name in deciding]
        tested += [name for name in others if name not in deciding and self._came_first(name)]
        found = {name: self._balance.of_column(self._readings[name]) for name in tested}
        limit = _FALSE_ALARMS / (len(found) + 1)
        clear = [name for name in found if found[name].p_value < limit]
        clear.sort(key=lambda name: -found[name].size)
        if harmful := [name for name in clear if _is_harmful(found[name]) or name in deciding]:
            yield self._on_column(harmful, harmful[0] in deciding)
        elif row := self._row_of_changed_split(limit):
            yield (
                f"The arms' shares change along the table, near data row {row:,}, and so does the "
                "outcome. If the split was changed during the experiment, add a column that names "
                "each row's period and pass it as --strata, or pass --propensity. If the rows were "
                "merely sorted afterwards, shuffle them."
            )
        elif features and self._differ_together():
            likeliest = sorted(features.keys() & found.keys(), key=lambda name: found[name].p_value)
            yield (
                "Taken together, the features differ between the arms far more than chance allows, "
                f"led by {_quoted(likeliest[:3])}. Add any that were measured after the offer to "
                f"--ignore. If they decided who got which arm, {self._adjustment}. {_NO_OVERLAP}"
            )
        self.notes += [
            f"'{name}' differs between the offers, but that moves no lift by a standard error."
            for name in clear
            if name not in harmful
        ]

    def lumps(self) -> Iterator[str]:
        if units.are_arms_lumpy(self._sample, [self._readings[name] for name in self._features]):
            yield (
                "Rows with equal features share an arm far more often than chance allows. If a "
                f"customer has several rows, {_REPEATS}. If the features decided who got which "
                f"arm, {self._adjustment}."
            )

    @property
    def _adjustment(self) -> str:
        if self._options.propensity:
            return "correct the --propensity column, or pass --estimate_propensity instead"
        return "pass --propensity or --estimate_propensity"

    def _on_column(self, names: Sequence[str], gives_arm_away: bool) -> str:
        name, *others = names
        as_do_others = f" (as do {_quoted(others)})" if others else ""
        if gives_arm_away:
            return (
                f"'{name}' tells which arm a row got. If it only records the offer, add it to "
                "--ignore. If it is the unit that was randomised, pass it as --group. "
                f"{_NO_OVERLAP}"
            )
        lines = [f"'{name}' differs between the arms far more than chance allows{as_do_others}."]
        if self._tells_time(name):
            lines.append("If the split changed over time, pass the column of periods as --strata.")
        if name not in self._features:
            lines.append(
                "Leaving it out of the features does not remove the bias. If it was recorded after "
                "the offer, remove it from the table."
            )
            return " ".join(lines)
        lines.append(
            "If it was measured after the offer, train with it in --ignore. If it decided who got "
            f"which arm, {self._adjustment}."
        )
        if any(self.lumps()):
            lines.append("If a customer has several rows, name the customer's column with --group.")
        return " ".join([*lines, _NO_OVERLAP])

    def _came_first(self, name: str) -> bool:
        """Returns True if the offer cannot have changed a column, so that it must be balanced."""
        known_before = map(self._sample.cells.find, self._options.known_before)
        return name in known_before or self._tells_time(name)

    def _tells_time(self, name: str) -> bool:
        """Returns True if the column may say when a row got its arm, as a date or a serial does."""
        column, values, _ = self._readings[name]
        if column.gap_share > _MOST_GAPS_IN_TIME or _LATER_NAME.search(name):
            return False
        if column.kind == DATE or _PERIOD_NAME.search(name):
            return True
        is_serial = column.kind == NUMBER and units.ID_NAME.search(name)
        return bool(is_serial and not self._is_sorted(np.argsort(values, kind="stable")))

    def _is_sorted(self, order: np.ndarray) -> bool:
        """Returns True if rows in this order are sorted by arm or by outcome, which is harmless."""
        order = order[np.isin(order, self._sample.one_row_per_group())]
        arm, rank = self._sample.arm[order], leakage.ranks(self._sample.outcome[order])
        changes_by_chance = 1 - np.sum(self._sample.shares**2)
        return bool(
            np.mean(np.diff(arm) != 0) < (1 - _SORTED) * changes_by_chance
            or np.mean(np.diff(rank) ** 2) < (1 - _SORTED) * 2 * rank.var()
        )

    def _row_of_changed_split(self, limit: float) -> int | None:
        sample, order = self._sample, np.arange(len(self._sample))
        found = self._balance.of_column(Reading(Column("", NUMBER), 1.0 * order))
        if found.p_value > limit or found.bias < _HARMFUL_BIAS or self._is_sorted(order):
            return None
        given = np.eye(len(sample.labels))[sample.arm]
        surplus = np.cumsum((given - sample.shares) * sample.weights[:, None], axis=0)
        return int(np.abs(surplus).max(axis=1).argmax()) + 1

    def _differ_together(self) -> bool:
        """Tests what the features predict: the outcome without treatment, and the arm itself."""
        features, arms = list(self._features.values()), len(self._sample.labels)
        most = min(_MOST_MODELLED_ROWS, _MOST_MODELLED_CELLS // (len(features) * arms))
        sample = _sample_of(self._sample, max(most, 100 * arms))
        encoded, balance = columns.encode(sample.cells, features), Balance(sample)
        outcome, chances = nuisance.rough_predictions(sample, encoded, features)
        by_outcome = balance.of_prediction(outcome)
        if by_outcome.p_value < _JOINT_FALSE_ALARMS and by_outcome.bias > _HARMFUL_BIAS:
            return True
        _, z, size = map(np.diagonal, balance.difference(chances[:, 1:] - chances[:, :1]))
        is_clear = special.ndtr(-z) * arms < _JOINT_FALSE_ALARMS / 10
        return bool((is_clear & (size > _HARMFUL_SIZE)).any())


def _sample_of(trial: Trial, most: int) -> Trial:
    return trial.take(np.sort(np.random.default_rng(0).permutation(len(trial))[:most]))


def _is_harmful(found: Imbalance) -> bool:
    return found.bias > _HARMFUL_BIAS or found.size > _HARMFUL_SIZE


def _read(cells: Cells, name: str, as_category: bool) -> Reading:
    try:
        return columns.read_column(cells, name, as_category)
    except UserError:  # An ambiguous date does no harm in a column that is only compared.
        return columns.read_column(cells, name, as_category=True)


def _only_widens_intervals(found: units.Units, features: Sequence[Reading]) -> bool:
    """Returns True for units that are plainly named, and that the network could not remember."""
    is_visible = any(units.tells_apart(reading, found.codes) for reading in features)
    return found.has_a_units_name and not is_visible


def _grouped_by(trial: Trial, name: str) -> Trial:
    note = f"Customers with the same '{name}' share an offer, so the intervals count them as one."
    group = trial.cells.categories(name).codes.astype(int)
    return dataclasses.replace(trial, group=group, splits_groups=True, notes=[*trial.notes, note])


def _on_units(column: str | None) -> str:
    if column is None:
        return (
            "Rows with the same features share an arm, so they seem to be repeats of one customer, "
            f"who must count only once. If so, {_REPEATS}. {_NO_OVERLAP}"
        )
    return (
        f"Rows with the same '{column}' share an arm, so they must not count as independent. If it "
        f"names the unit that was randomised, pass it as --group. If it describes a customer who "
        f"has several rows, {_REPEATS}. If it only records the offer, remove it from the table. "
        f"{_NO_OVERLAP}"
    )


def _quoted(names: Sequence[str]) -> str:
    return first_few([f"'{name}'" for name in names], 5)
