"""Getting an experiment ready for training: reading, splitting, screening and checking it."""

import dataclasses
import logging

import numpy as np

from zoo.core.learning import Setup
from zoo.core.model import TrainedModel
from zoo.core.options import make_options
from zoo.core.types import Json
from zoo.errors import require
from zoo.problems.uplift.instances import TEST, Options, Trial
from zoo.problems.uplift.readers import columns
from zoo.problems.uplift.readers.audit import audit
from zoo.problems.uplift.readers.files import find_arm, read_trial
from zoo.problems.uplift.readers.screening import inherit, role_readings, screen
from zoo.problems.uplift.solvers.changes import follow_change
from zoo.problems.uplift.solvers.nuisance import with_nuisance
from zoo.problems.uplift.terms import Terms

_log = logging.getLogger(__name__)

_MOST_VALIDATION_ROWS = 100_000


@dataclasses.dataclass(frozen=True)
class Prepared:
    """An experiment that passed the checks. `training` and `validation` index its rows."""

    trial: Trial
    options: Options
    terms: Terms
    prices: np.ndarray
    features: list[columns.Column]
    encoded: columns.Encoded
    fold: np.ndarray
    training: np.ndarray
    validation: np.ndarray
    readings: dict[str, str]
    """How each column of the table was read."""
    warnings: list[str]
    given: Json
    """The number of `rows` and their `digest`, before any old tables were left out."""


def prepare(setup: Setup, cross_fit: bool, max_categories: int) -> Prepared:
    """Reads the setup's tables, and tells the user how. `UpliftData` explains the split."""
    options, start = make_options(Options, setup.options), setup.start
    options.refuse_answer_flags()
    arms = start.record.arguments["arms"] if start else None
    trial = read_trial(setup.instances, options, arms)
    terms = Terms.free(len(trial.labels)).changed_by(options, trial.labels, trial.is_binary)
    terms.read_trial(trial)

    training = _split(trial, cross_fit)[1]
    screening = (
        inherit(start, options) if start else screen(trial, options, training, max_categories)
    )
    features = screening.features
    encoded = columns.encode(trial.cells, features)
    trial = with_nuisance(trial, encoded, features, options.estimate_propensity)
    trial = trial.with_faults(_on_prices(terms, options, start))
    trial = audit(trial, options, features, screening.deciding).with_faults(screening.faults)
    # A run that began before a check existed must still finish, and its report names the faults.
    if not setup.resumes:
        trial.refuse_faults()
    given: Json = {"rows": len(trial), "digest": trial.digest(len(trial))}
    features = columns.with_ranges(features, encoded.take(training))
    trial = follow_change(trial, features, options)
    encoded = encoded.take(slice(given["rows"] - len(trial), None))
    fold, training, validation = _split(trial, cross_fit)
    readings = role_readings(trial, options) | screening.readings
    warnings = [*trial.notes, *screening.warnings, *trial.faults]
    _tell(trial, readings, warnings)
    return Prepared(
        trial,
        options,
        terms,
        terms.read(trial.cells),
        features,
        encoded,
        fold,
        training,
        validation,
        readings,
        warnings,
        given,
    )


def _split(trial: Trial, cross_fit: bool) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Returns each row's fold, and the indices of the training rows and of the validation rows."""
    fold = trial.folds()
    _require_every_arm(trial, fold)
    training = np.flatnonzero(fold != TEST if cross_fit else fold > 0)
    return fold, training, _cap(training if cross_fit else np.flatnonzero(fold == 0), trial.arm)


def _cap(rows: np.ndarray, arm: np.ndarray) -> np.ndarray:
    """Subsamples to about `_MOST_VALIDATION_ROWS` rows, keeping at least one of every arm."""
    firsts = rows[np.unique(arm[rows], return_index=True)[1]]
    return np.union1d(np.random.default_rng(0).permutation(rows)[:_MOST_VALIDATION_ROWS], firsts)


def _require_every_arm(trial: Trial, fold: np.ndarray) -> None:
    """Checks that the test rows and fold 0 hold every arm. Groups that span arms can break this."""
    for role in (TEST, 0):
        counts = np.bincount(trial.arm[fold == role], minlength=len(trial.labels))
        rarest = trial.labels[int(counts.argmin())]
        require(bool(counts.all()), f"The arm '{rarest}' is in too few groups to hold some out.")


def _on_prices(terms: Terms, options: Options, start: TrainedModel | None) -> list[str]:
    """Returns the faults in the prices that a run is given."""
    faults = []
    if options.require_significance and terms.vary_by_row:
        faults.append(
            "--require_significance can test targeting only at prices that are the same for every "
            "row. Give numbers to --cost and --outcome_value, and no --conversion_cost."
        )
    if start is None:
        return faults
    arms, before = start.record.arguments["arms"], start.network.terms
    for flag, field in (("cost", "costs"), ("conversion_cost", "conversion_costs")):
        named = {find_arm(label, arms, flag) for label in getattr(options, flag)}
        faults += [
            f"'{arms[arm]}' had a --{flag} in {start.name}. With --init, that flag replaces those "
            f"of all arms, so also pass --{flag}={arms[arm]}={cost}, or 0 if it is now free."
            for arm, cost in enumerate(getattr(before, field))
            if cost and arm not in named
        ]
    return faults


def _tell(trial: Trial, readings: dict[str, str], warnings: list[str]) -> None:
    width = min(40, max(map(len, readings)))
    lines = (f"  {name:{width}}  {reading}" for name, reading in readings.items())
    _log.info("Read %s rows of %s:\n%s", f"{len(trial):,}", trial.cells.source, "\n".join(lines))
    for warning in warnings:
        _log.warning("%s", warning)
