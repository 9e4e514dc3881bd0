"""Reading the probability with which each row got its arm.

Every row is weighted by its own table's probability, so the weights stay right when the tables come
from different policies and experiments.
"""

import numpy as np

from zoo.errors import require
from zoo.files.tables.cells import Cells

_CLEAR_MISFIT = 10.0
# The share of a table's rows that may have had no chance of another arm, as a faulty row has not.
_MOST_CERTAIN = 0.1


def read_propensity(cells: Cells, name: str, rows: np.ndarray, source: str) -> np.ndarray:
    """Returns the column's values in these rows, which are those of the table `source`."""
    given = cells.strictly(name, cells.numbers(name), "number")[rows]
    if (odd := np.flatnonzero(~((given > 0) & (given <= 1)))).size:
        cause = "A row cannot have got an arm that it had no chance of"
        if given[odd[0]] != 0:
            cause = "Write 0.9 for 90%, and give an experiment without one as an --input of its own"
        raise cells.fault(name, rows[odd[0]], f"is not a probability above 0 and up to 1. {cause}")
    certain = np.count_nonzero(given == 1)
    require(
        certain <= _MOST_CERTAIN * len(given),
        f"{source}: '{name}' is 1 in {certain:,} of {len(given):,} rows. With no exploration, they "
        "cannot show what another arm would have done. Solve or export with --explore=0.1.",
    )
    return given


def is_chance_of_treatment(given: np.ndarray, arm: np.ndarray) -> bool:
    """Returns True if two arms clearly fit that reading better than the chance of the arm given."""
    return _misfit(given, arm) + _CLEAR_MISFIT < _misfit(np.where(arm == 0, 1 - given, given), arm)


def chances_of(
    propensity: np.ndarray, arm: np.ndarray, planned: np.ndarray, arms: int
) -> np.ndarray:
    """Returns each row's probability of every arm, `[N, K]`, or if unknown the arms' shares.

    Exploration gives each arm but the `planned` one the same chance. That is -1 where unknown.
    """
    if arms == 2:
        planned = arm
    other = np.where(arm == planned, (1 - propensity) / (arms - 1), propensity)[:, None]
    chances = np.where(planned[:, None] == np.arange(arms), 1 - (arms - 1) * other, other)
    is_known = (planned >= 0) & (chances > 0).all(axis=1)
    return np.where(is_known[:, None], chances, shares_by_stratum(0 * arm, arm, arms))


def shares_by_stratum(stratum: np.ndarray, arm: np.ndarray, arms: int) -> np.ndarray:
    """Returns each arm's share of the rows in each row's stratum, `[N, K]`."""
    counts = np.zeros((stratum.max() + 1, arms))
    np.add.at(counts, (stratum, arm), 1)
    return np.asarray(np.maximum(counts, 1e-6)[stratum] / counts.sum(axis=1)[stratum, None])


def follows_a_policy(propensity: np.ndarray, arm: np.ndarray) -> bool:
    """Returns True if nearly all rows got their likeliest arm, and that is not always the same."""
    is_likeliest = propensity > 0.5
    return bool(is_likeliest.mean() > 0.75 and len(np.unique(arm[is_likeliest])) > 1)


def _misfit(chance_of_treatment: np.ndarray, arm: np.ndarray) -> float:
    """Returns the chi-square of treated against expected counts, in bands of probability.

    Bands are needed because the totals alone can match by coincidence.
    """
    chance = chance_of_treatment
    band = (20 * chance + 0.25).astype(int)  # The shift keeps round values off band edges.
    surplus, variance = np.bincount(band, arm - chance), np.bincount(band, chance * (1 - chance))
    return float((surplus[variance > 0] ** 2 / variance[variance > 0]).sum())
