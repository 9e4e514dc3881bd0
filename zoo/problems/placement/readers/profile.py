"""A profile: the throughput that was measured for some mixes of containers on one node."""

import dataclasses
import re
from collections.abc import Sequence
from typing import Any

import numpy as np

from zoo.core.options import Waivers
from zoo.errors import require
from zoo.files import tables
from zoo.files.tables.cells import Cells, column_key
from zoo.problems.placement.instances import MAX_APPS, MAX_SLOTS
from zoo.problems.placement.solvers import mixes

FOLDS = 5
MAX_ROWS = 1_000_000
_FEWEST_MIXES = 2 * FOLDS
_MAX_RATE = 50.0
_COLUMN = re.compile(r"([nt])[\s_]+(.+)", re.IGNORECASE)
_LAYOUT = "A profile has the columns n_APP (containers) and t_APP (throughput) for each app."
_RELATIVE = "Give the throughput of one container, divided by its throughput when alone on a node"
_FOLD_STREAM = 7_010


@dataclasses.dataclass(frozen=True)
class Profile:
    """The measured throughputs, with one row for each of M distinct mixes of A apps."""

    apps: Sequence[str]
    mixes: np.ndarray
    """The number of containers of each app in each mix; `[M, A]`."""
    rates: np.ndarray
    """One container's throughput relative to running alone, or NaN if not measured; `[M, A]`."""
    folds: np.ndarray
    """Each mix's cross-validation fold, numbered from 0."""

    @property
    def slots(self) -> int:
        return int(self.mixes.sum(axis=1).max())

    @property
    def is_complete(self) -> bool:
        """Whether it has every rate of every mix, so that nothing needs predicting."""
        has_all_mixes = len(self.mixes) + 1 == mixes.count_mixes(len(self.apps), self.slots)
        return has_all_mixes and not np.isnan(self.rates[self.mixes > 0]).any()


def read_profile(given: Sequence[tables.Table], ignore: Any = None) -> Profile:
    """Joins the tables. Repeated measurements of a mix are averaged."""
    columns = _columns_by_app(given[0])
    cells = tables.read_whole([table.only(_is_read) for table in given], max_rows=MAX_ROWS)
    require(len(cells) > 0, f"{cells.source}: the profile has no rows.")
    counts = np.column_stack([_counts(cells, name) for name, _ in columns.values()])
    rates = np.column_stack([_rates(cells, name) for _, name in columns.values()])
    _check(cells, list(columns), counts, rates)
    waivers = Waivers(ignore)
    if "fullest_mix" not in waivers:
        _refuse_an_outsized_mix(cells, counts.sum(axis=1))
    if "stray_throughputs" not in waivers:
        for (_, name), count, rate in zip(columns.values(), counts.T, rates.T, strict=True):
            _refuse_stray_throughputs(cells, name, count, rate)
    measured = (counts > 0) & ~np.isnan(rates)

    kept = np.flatnonzero(measured.any(axis=1))
    distinct, first, index = np.unique(counts[kept], axis=0, return_index=True, return_inverse=True)
    sums, times = np.zeros((2, *distinct.shape))
    np.add.at(sums, index, np.where(measured, rates, 0)[kept])
    np.add.at(times, index, measured[kept])
    means = np.divide(sums, times, out=np.full_like(sums, np.nan), where=times > 0)
    profile = Profile(list(columns), distinct, means, _folds(cells, kept[first]))
    if (completed := _with_solo_rows(profile)).is_complete:
        return completed
    possible = mixes.count_mixes(len(columns), profile.slots) - 1
    require(
        len(distinct) >= _FEWEST_MIXES,
        f"{cells.source}: {len(distinct)} distinct mixes are too few to learn from. "
        + (
            f"Measure every app in all {possible} mixes of up to {profile.slots} containers."
            if possible <= 2 * _FEWEST_MIXES
            else f"Profile at least {_FEWEST_MIXES}, and some hundreds if you can."
        ),
    )
    return profile


def _is_read(column: str) -> bool:
    return bool(_COLUMN.fullmatch(column)) or column_key(column) == "fold"


def _with_solo_rows(profile: Profile) -> Profile:
    """Adds any missing mix of a single container, whose relative throughput is 1 by definition."""
    has_solo = profile.mixes[profile.mixes.sum(axis=1) == 1].any(axis=0)
    solos = np.eye(len(profile.apps), dtype=int)[~has_solo]
    return Profile(
        profile.apps,
        np.vstack([profile.mixes, solos]),
        np.vstack([profile.rates, np.where(solos, 1.0, np.nan)]),
        np.pad(profile.folds, (0, len(solos))),
    )


def _columns_by_app(table: tables.Table) -> dict[str, tuple[str, str]]:
    """The names of each app's count and throughput columns, in the order of the counts."""
    found: dict[str, dict[str, tuple[str, str]]] = {"n": {}, "t": {}}
    for column in table.columns:
        if match := _COLUMN.fullmatch(column):
            found[match[1].lower()][column_key(match[2])] = match[2], column
    listed = ", ".join(table.columns[:20])
    require(bool(found["n"]), f"{table.name}: {_LAYOUT} Its columns are: {listed}.")
    for kind, other in [("n", "t"), ("t", "n")]:
        for key, (app, column) in found[kind].items():
            require(
                key in found[other],
                f"{table.name}: there is a column '{column}' but no '{other}_{app}'. {_LAYOUT} "
                "If it is not about an app, rename it.",
            )
    require(len(found["n"]) <= MAX_APPS, f"{table.name}: over the limit of {MAX_APPS} apps.")
    return {app: (column, found["t"][key][1]) for key, (app, column) in found["n"].items()}


def _counts(cells: Cells, column: str) -> np.ndarray:
    counts = np.nan_to_num(cells.strictly(column, cells.numbers(column), "number"))
    if (odd := np.flatnonzero((counts < 0) | (counts > MAX_SLOTS) | (counts % 1 != 0))).size:
        raise cells.fault(column, odd[0], f"is not a whole number from 0 to {MAX_SLOTS}")
    return counts.astype(int)


def _rates(cells: Cells, column: str) -> np.ndarray:
    rates = cells.strictly(column, cells.numbers(column), "number")
    if (odd := np.flatnonzero((rates < 0) | (rates > _MAX_RATE))).size:
        raise cells.fault(column, odd[0], f"is not from 0 to {_MAX_RATE:g}. {_RELATIVE}")
    return rates


def _check(cells: Cells, apps: Sequence[str], counts: np.ndarray, rates: np.ndarray) -> None:
    fullest = counts.sum(axis=1)
    require(
        fullest.max() <= MAX_SLOTS,
        f"{cells.source}: data row {fullest.argmax() + 1} has {fullest.max()} containers, over "
        f"the limit of {MAX_SLOTS} on a node.",
    )
    for app, count, rate in zip(apps, counts.T, rates.T, strict=True):
        require(
            not np.isnan(rate[count > 0]).all(),
            f"{cells.source}: no row measures '{app}'. Profile it, or remove its two columns.",
        )
        # The app's emptiest mixes show whether its rates are relative to running alone.
        measured = (count > 0) & ~np.isnan(rate)
        size = fullest[measured].min()
        usual = float(np.median(rate[measured & (fullest == size)]))
        require(
            0.5 <= usual <= 2 if size == 1 else usual <= 5,
            f"{cells.source}: '{app}' runs at {usual:.4g} in its mixes of {size}. {_RELATIVE}.",
        )


def _refuse_an_outsized_mix(cells: Cells, sizes: np.ndarray) -> None:
    """The fullest mix sets every node's slots, so one mistyped count would overfill them all."""
    if len(sizes) < _FEWEST_MIXES:
        return
    next_fullest = np.sort(sizes)[-2]
    require(
        sizes.max() <= 1.5 * next_fullest + 1,
        f"{cells.source}: data row {sizes.argmax() + 1} has {sizes.max()} containers, and no other "
        f"has over {next_fullest}. Every node would get {sizes.max()} slots. Correct the row, or "
        "pass --ignore=fullest_mix if it is right.",
    )


def _refuse_stray_throughputs(
    cells: Cells, column: str, counts: np.ndarray, rates: np.ndarray
) -> None:
    """A throughput without a container suggests a missing count, unless it is just a filler."""
    is_absent = counts == 0
    stray = np.flatnonzero(is_absent & (rates > 0))
    is_filler = (rates[is_absent] == 1).all()
    if stray.size and not is_filler:
        raise cells.fault(
            column,
            stray[0],
            "is the throughput of an app that has no container in that row. Correct the count or "
            "empty the cell, or pass --ignore=stray_throughputs if the counts are right",
        )


def _folds(cells: Cells, rows: np.ndarray) -> np.ndarray:
    """Takes each mix's fold from the `fold` column of its first row, or assigns it at random."""
    if "fold" in map(column_key, cells.rows.column_names):
        labels, codes = cells.categories("fold")
        present, folds = np.unique(np.array(labels)[codes[rows]], return_inverse=True)
        require(
            2 <= len(present) <= 10 and "" not in present,
            f"{cells.source}: the column 'fold' must put every row in one of 2 to 10 folds. "
            "Correct it, or remove it.",
        )
        return folds
    return np.random.default_rng(_FOLD_STREAM).permutation(len(rows)) % FOLDS
