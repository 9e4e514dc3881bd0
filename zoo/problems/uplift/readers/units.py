"""Noticing rows that got their arm together, such as one customer's visits or a school's pupils.

Counted as independent, they make every interval too narrow. They also fall on both sides of the
split, so that a network which merely remembers them seems to target well.
"""

import re
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np
from scipy import special

from zoo.problems.uplift.instances import Trial
from zoo.problems.uplift.readers.columns import CATEGORY, Reading
from zoo.problems.uplift.readers.files import MIN_ARM_GROUPS

ID_NAME = re.compile(r"(?i:(^|[\W_])(id|key|index|no|nr|number)$|^unnamed|^column \d)|I[dD]$")

_CLUSTER_NAME = re.compile(r"(?i)school|class|household|village|cluster|bucket")
# Chance reaches this log-likelihood ratio less than once in a million.
_EVIDENCE = 14.0
# If fewer rows are repeats, the intervals are at most a few percent too narrow.
_HARMLESS_REPEATS = 0.05
_MOST_FEATURES_LEFT_OUT = 20
_OVERDISPERSION, _FALSE_ALARMS = 1.3, 1e-4


class Units(NamedTuple):
    column: str | None
    """The column that names the units, or None if only their equal features show them."""
    codes: np.ndarray

    @property
    def has_a_units_name(self) -> bool:
        return _is_units_name(self.column or "")


def find_units(
    trial: Trial, readings: Mapping[str, Reading], features: Sequence[str], sampled: float
) -> Units | None:
    """Returns the likeliest units whose rows share an arm far more often than chance allows.

    Args:
        trial: The rows, of which one for each known group is tested.
        readings: Every column that has no role.
        features: The names of those that the model decides by.
        sampled: The share of the whole table that these rows are.
    """
    rows = trial.one_row_per_group()
    draws = [(rows, trial.arm[rows], trial.propensity[rows])]
    logged = rows[trial.is_logged[rows]]
    if (is_explored := trial.propensity[logged] < 0.5).any():
        # With `--id`, the same customers are explored in every log, whatever was planned for them.
        share = is_explored.mean()
        draws.append((logged, 1 * is_explored, np.where(is_explored, share, 1 - share)))
    for units in _candidates(readings, features):
        for drawn, arm, chance in draws:
            if _share_arms(units.codes[drawn], arm, chance, _HARMLESS_REPEATS * sampled):
                return units
    return None


def are_arms_lumpy(trial: Trial, features: Sequence[Reading]) -> bool:
    """Returns True if the arms' shares vary too much between sets of rows with equal features.

    That shows repeats even where the features are so coarse that many customers look alike.
    """
    rows = trial.one_row_per_group()
    codes = _numbered(np.sum(_hashes(features), axis=0)[rows])
    treated, sizes = trial.arm[rows] > 0, np.bincount(codes)
    share = treated.mean()
    variances = sizes * share * (1 - share)
    # A chi-square needs a few rows of each kind in a set.
    large = variances >= 2
    if large.sum() < MIN_ARM_GROUPS:
        return False
    statistic = (np.bincount(codes, treated - share)[large] ** 2 / variances[large]).sum()
    is_clear = special.chdtrc(large.sum(), statistic) < _FALSE_ALARMS
    return bool(is_clear and statistic > _OVERDISPERSION * large.sum())


def tells_apart(reading: Reading, codes: np.ndarray) -> bool:
    """Returns True if the column says more about a row's unit than about the row itself."""
    values = _codes(reading)[np.argsort(codes, kind="stable")]
    first, second = values[:-1], values[1:]
    is_pair = np.diff(np.sort(codes)) == 0
    if reading.column.kind == CATEGORY:
        by_chance = 1 - np.sum((np.bincount(values) / len(values)) ** 2)
        return bool(np.mean((first != second)[is_pair]) < 0.5 * by_chance)
    return bool(np.mean((first - second)[is_pair] ** 2) < values.var())


def _candidates(readings: Mapping[str, Reading], features: Sequence[str]) -> Iterator[Units]:
    """Yields ways to tell which rows belong together, beginning with the most telling."""
    ids = [name for name in readings if _is_units_name(name)]
    unused = [name for name in readings if name not in (*ids, *features)]
    yield from (Units(name, _codes(readings[name])) for name in (*ids, *unused))
    hashes = _hashes([readings[name] for name in features])
    whole = np.sum(hashes, axis=0)
    yield Units(None, _numbered(whole))
    # One feature, such as the date, may differ between a customer's rows.
    if 1 < len(features) <= _MOST_FEATURES_LEFT_OUT:
        yield from (Units(None, _numbered(whole - one)) for one in hashes)
    yield from (Units(name, _codes(readings[name])) for name in features if name not in ids)


def _share_arms(
    codes: np.ndarray, arm: np.ndarray, propensity: np.ndarray, harmless_repeats: float
) -> bool:
    _, first, unit, sizes = np.unique_all(codes)
    is_repeated = sizes > 1
    is_pure = is_repeated & (np.bincount(unit, arm != arm[first][unit]) == 0)
    # What the offer itself decides, such as its amount, has few values in all arms but one.
    fewest = 1 if is_pure.sum() >= 0.1 * len(arm) else MIN_ARM_GROUPS
    if np.count_nonzero(np.bincount(arm[first][is_pure]) >= fewest) < 2:
        return False
    seen = is_pure[is_repeated].mean()
    expected = np.mean((propensity[first] ** (sizes - 1))[is_repeated])
    surprise = special.rel_entr([seen, 1 - seen], [expected, 1 - expected]).sum()
    return bool(
        seen - expected > 0.3 * (1 - expected)
        and surprise * is_repeated.sum() > _EVIDENCE
        and (sizes[is_pure] - 1).sum() > harmless_repeats * len(arm)
    )


def _is_units_name(name: str) -> bool:
    return bool(ID_NAME.search(name) or _CLUSTER_NAME.search(name))


def _hashes(readings: Sequence[Reading]) -> list[np.ndarray]:
    """Returns a random number for each cell's value, so that equal rows have equal sums."""
    rng = np.random.default_rng(0)
    return [rng.integers(2**63, size=len(r.values), dtype=np.uint64)[_codes(r)] for r in readings]


def _codes(reading: Reading) -> np.ndarray:
    return _numbered(reading.values)


def _numbered(values: np.ndarray) -> np.ndarray:
    return np.unique(values, return_inverse=True)[1]
