"""Choosing the feature columns, and spotting those that would mislead."""

import dataclasses
import re
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np

from zoo.core.model import TrainedModel
from zoo.core.options import make_options
from zoo.errors import first_few, require
from zoo.files.tables.cells import column_key
from zoo.problems.uplift.instances import Options, Trial
from zoo.problems.uplift.readers import columns, leakage
from zoo.problems.uplift.readers.balance import Balance
from zoo.problems.uplift.readers.columns import CATEGORY, NUMBER, Column, Reading
from zoo.problems.uplift.readers.files import find_arm, label_key, special_columns
from zoo.problems.uplift.readers.units import ID_NAME

MAX_FEATURES = 500

_SAMPLE_ROWS = 200_000
_CLEAR_EFFECT = 3.0
_NOTABLE_LOSS = 0.1
_OFFER_NAME = re.compile(
    r"(?i)treat|control|holdout|(^|[\W_])(arm|ab|test|sent)($|[\W_])|variant|variation|bucket|"
    r"experiment|campaign|offer|promo|coupon|voucher|discount|incentive|assign|expos"
)
_TIME_NAME = re.compile(r"(?i)time|date|_at$")

_REVEALS_ARM, _REVEALS_OUTCOME = "gives the treatment away", "gives the outcome away"
_SETTLE_LEAK = (
    "A column that was measured after the offer hides the gains, so leave it out with --ignore or "
    "--features. Name one that was known before the offer in --known_before."
)


class Screening(NamedTuple):
    features: list[Column]
    readings: dict[str, str]
    """How each column of the table was read."""
    warnings: list[str]
    faults: Sequence[str] = ()
    """Features that may have been measured after the offer, each with what settles it."""
    deciding: Sequence[str] = ()
    """The columns that give the arm away, and may have decided it."""


def screen(
    trial: Trial,
    options: Options,
    fitting_rows: np.ndarray,
    most_categories: int = columns.MAX_CATEGORIES,
) -> Screening:
    """Selects the features, without ids and leaks of the arm or outcome that no flag names."""
    cells = trial.cells
    asked = set(map(cells.find, options.features))
    ignored = set(map(cells.find, options.ignore))
    categorical = set(map(cells.find, options.categorical))
    vouched = set(map(cells.find, options.known_before))
    refuse_guardrail_features(options, options.features)
    special = set(map(cells.find, special_columns(options)))
    require(
        not asked & special,
        f"--features names '{min(asked & special, default='')}', which has another role.",
    )
    names = [n for n in cells.rows.column_names if n not in special]
    # As a feature, a price would change the gains when a user only tries another price.
    prices = {cells.find(name): role for name, role in options.price_columns.items()}
    wanted = [n for n in names if n in asked or not (asked or n in ignored or n in prices)]
    require(
        len(wanted) <= MAX_FEATURES,
        f"{cells.source}: {len(wanted)} features are over the limit of {MAX_FEATURES}. "
        "Choose some with --features.",
    )
    features, readings, warnings = [], {n: prices.get(n, "not used") for n in names}, []
    sample, amounts, faults, deciding = _Sample(trial), {}, [], []
    for name in wanted:
        if column_key(name) in map(column_key, trial.partial):
            warnings.append(f"'{name}' is not in every table. It is left out.")
            readings[name] = "not used: not in every table"
            continue
        reading = columns.read_column(cells, name, name in categorical)
        column = columns.fit_column(reading, fitting_rows, most_categories)
        is_constant = np.all((reading.values == reading.values[0]) | np.isnan(reading.values))
        if is_constant and column.gap_share in (0, 1):
            readings[name] = "not used: the same for everyone"
            continue
        flaw = _flaw(reading, sample, name in vouched)
        if flaw and name not in asked:
            warnings.append(f"'{name}' {flaw}. It is left out.")
            readings[name] = f"not used: {flaw}"
            if flaw == _REVEALS_ARM and not sample.records_offer(reading):
                deciding.append(name)
            continue
        may_leak = name not in vouched
        if may_leak and (flaw == _REVEALS_OUTCOME or _is_doubtful(reading, sample, options)):
            faults.append(f"'{name}' follows the outcome unusually closely. {_SETTLE_LEAK}")
        if column.kind == NUMBER and may_leak:
            amounts[f"'{name}'"] = reading.values[sample.rows]
        if column.stray_words:
            words = ", ".join(repr(word[:20]) for word in column.stray_words[:3])
            warnings.append(f"'{name}' is read as {column.kind}s, and cells like {words} as gaps.")
        if column.kind == CATEGORY and (lost := 1 - sum(column.shares)) > _NOTABLE_LOSS:
            warnings.append(
                f"'{name}' has {lost:.0%} of the customers in categories that count as the "
                f"average. Up to {most_categories:,} are kept, if training sees them "
                f"{columns.RAREST_CATEGORY} times or more."
            )
        features.append(column)
        readings[name] = columns.describe(columns.as_written(column, cells))
    reasons = " ".join(warnings)
    if deciding:
        reasons += " If it decided the arm, the arms have no overlap and show no effect."
    require(
        any(column.kind != CATEGORY or column.vocabulary for column in features),
        f"{cells.source}: no column is left to decide by. {reasons}".strip(),
    )
    if summands := sample.outcome.summands(list(amounts.values())):
        listed = first_few([list(amounts)[n] for n in summands], 5)
        faults.append(f"{listed} together give the outcome away. {_SETTLE_LEAK}")
    keys = columns.tensor_names(column.name for column in features)
    named = [dataclasses.replace(c, key=key) for c, key in zip(features, keys, strict=True)]
    return Screening(named, readings, warnings, faults, deciding)


def inherit(start: TrainedModel, options: Options) -> Screening:
    """Returns the columns of the model being fine-tuned, which its weights depend on."""
    stored = make_options(Options, start.record.options)
    changed = [
        name
        for name in ("features", "ignore", "categorical")
        if getattr(options, name) != getattr(stored, name)
    ]
    if options.control and find_arm(options.control, start.record.arguments["arms"], "--control"):
        changed.append("control")
    require(
        not changed,
        f"--init keeps the columns and arms of {start.name}, so --{' and --'.join(changed)} cannot "
        "change. Leave out --init.",
    )
    kept = columns.columns_of(start.record.arguments)
    refuse_guardrail_features(options, [column.name for column in kept])
    readings = {column.name: f"{column.kind}, as in {start.name}" for column in kept}
    about_kept = tuple(f"'{column.name}'" for column in kept)
    return Screening(
        kept, readings, [w for w in start.record.facts["warnings"] if w.startswith(about_kept)]
    )


def refuse_guardrail_features(options: Options, features: Iterable[str]) -> None:
    keys = set(map(column_key, features))
    for name in options.guardrail:
        require(
            column_key(name) not in keys,
            f"'{name}' is both a guardrail and a feature. A guardrail is measured after the offer, "
            "and a feature must be known before it. Train without it as a feature, or name "
            "another --guardrail.",
        )


def role_readings(trial: Trial, options: Options) -> dict[str, str]:
    """Describes how the columns that have a role, such as the treatment, were read."""
    counts = [f"{count:,} customers" for count in np.bincount(trial.arm)]
    counts[0] = f"control, {counts[0]}"
    arms = ", ".join(f"{arm} ({count})" for arm, count in zip(trial.labels, counts, strict=True))
    kind = "0/1" if trial.is_binary else "an amount"
    groups = 0 if trial.group is None else trial.group.max() + 1
    roles = {
        options.treatment: f"the offer: {arms}",
        options.outcome: f"the outcome: {kind}, mean {trial.outcome.mean():.4g}",
        options.propensity: "the propensity",
        options.strata: "the strata",
        options.group: f"the group: {groups:,} of them",
        **dict.fromkeys(options.guardrail, "a guardrail"),
    }
    return {trial.cells.find(name): reading for name, reading in roles.items() if name}


def _flaw(reading: Reading, sample: "_Sample", is_vouched_for: bool) -> str:
    if _is_id(reading, sample):
        return "looks like an id"
    if sample.reveals_arm(reading):
        return _REVEALS_ARM
    if not is_vouched_for and sample.outcome.is_given_away(reading.values[sample.rows]):
        return _REVEALS_OUTCOME
    return ""


def _is_doubtful(reading: Reading, sample: "_Sample", options: Options) -> bool:
    """Returns True if the column follows the outcome so closely that it may be part of it."""
    values, outcome = reading.values[sample.rows], sample.outcome
    if outcome.explained(values) <= leakage.SUSPICIOUS and not outcome.determines(values):
        return False
    # Such a column would carry the offer's effect. If the effect shows beside it, the column is
    # either innocent, or differs so much between the arms that the audit finds it.
    return options.estimate_propensity or not sample.leaves_an_effect(values)


def _is_id(reading: Reading, sample: "_Sample") -> bool:
    if reading.column.kind == CATEGORY:
        return len(reading.texts) > 0.5 * len(reading.values) * (1 - reading.column.gap_share) > 10
    values = reading.values[sample.rows]
    values = values[~np.isnan(values)]
    if reading.column.kind != NUMBER or (values % 1).any() or len(values) < 2:
        return False
    name, low, high = reading.column.name, values.min(), values.max()
    dense = high - low < 2 * len(reading.values)
    # Amounts vary in length; serial and phone numbers do not.
    fixed_length = (
        low >= 1e6 and len(f"{low:.0f}") == len(f"{high:.0f}") and not _TIME_NAME.search(name)
    )
    distinct = len(np.unique(values)) > 0.98 * len(values)
    return bool(distinct and (dense or fixed_length or ID_NAME.search(name)))


class _Sample:
    """The arms and outcomes of up to `_SAMPLE_ROWS` rows, against which columns are tested."""

    def __init__(self, trial: Trial):
        rng = np.random.default_rng(0)
        self.rows = np.sort(rng.permutation(len(trial))[:_SAMPLE_ROWS])
        self._arm, self._arms = trial.arm[self.rows], len(trial.labels)
        self._trial = trial
        unit = self.rows if trial.group is None else trial.group[self.rows]
        self._half = (rng.random(unit.max() + 1) < 0.5)[unit]
        self.outcome = leakage.OutcomeProbe(trial.outcome[self.rows], self._half)

    def reveals_arm(self, reading: Reading) -> bool:
        """Returns True if the column, fitted on half of the rows, identifies an arm in the rest."""
        # The weights undo what a logged policy did on purpose.
        weights, half = self._trial.weights[self.rows], self._half
        for bins in leakage.binnings(reading.values[self.rows]):
            for arm in range(self._arms):
                is_arm = self._arm == arm
                votes = np.bincount(bins, half * weights * (2.0 * is_arm - 1))
                wrong = (weights * ((votes[bins] > 0) != is_arm))[~half].mean()
                if wrong < 0.1 * min(is_arm.mean(), 1 - is_arm.mean()):
                    return True
        return False

    def records_offer(self, reading: Reading) -> bool:
        """Returns True if the column plainly describes the offer, as its name or its price does."""
        column, values = reading.column, reading.values[self.rows]
        if _OFFER_NAME.search(column.name):
            return True
        control = values[self._arm == 0]
        if column.kind == CATEGORY:
            nothing = {"", "none", label_key(self._trial.labels[0])}
            return all(label_key(reading.texts[code]) in nothing for code in np.unique(control))
        # A flag such as `member` may have decided the arm.
        is_flag = np.isin(values, (0, 1)).all()
        return not is_flag and not np.nan_to_num(control).any()

    def leaves_an_effect(self, values: np.ndarray) -> bool:
        """Returns True if an arm clearly changes the outcome among rows with similar values."""
        trial = self._trial.take(self.rows)
        bins = leakage.binnings(values, max(2, min(200, len(values) // 20)))[1]
        rank = leakage.ranks(trial.outcome)
        left = rank - np.bincount(bins, rank)[bins] / np.bincount(bins)[bins]
        return bool(np.abs(Balance(trial).difference(left[:, None]).z).max() > _CLEAR_EFFECT)
