"""Scoring decisions on an experiment's rows."""

import functools
import logging
from collections.abc import Mapping, Sequence

import numpy as np

from zoo.core.judge import Judge
from zoo.core.model import TrainedModel
from zoo.core.types import Json
from zoo.errors import require
from zoo.files import tables
from zoo.problems.uplift.instances import TEST, Customers, HeldOutRows, Options
from zoo.problems.uplift.judge import estimators, experiment, overlap
from zoo.problems.uplift.judge.findings import Findings
from zoo.problems.uplift.judge.page import render_page
from zoo.problems.uplift.readers import columns
from zoo.problems.uplift.readers.audit import audit, uncovered_shares
from zoo.problems.uplift.readers.files import find_arm, read_trial
from zoo.problems.uplift.readers.screening import refuse_guardrail_features
from zoo.problems.uplift.solvers.changes import follow_change
from zoo.problems.uplift.solvers.nuisance import with_nuisance
from zoo.problems.uplift.terms import asked_terms

_log = logging.getLogger(__name__)


class UpliftJudge(Judge):
    """A row's score is the doubly robust estimate of its arm's gain, net of the arm's cost.

    Arms and prices are those of the first model.
    """

    unit, exact_scores, reference = "customers", False, "best_arm"
    skipped = ("best", "untrained export")
    columns: Mapping[str, str] = {"treated": "treated", "spend": "spend"}

    def __init__(
        self, model: TrainedModel, held_out: HeldOutRows, description: str, options: Options
    ):
        trial = self._trial = held_out.whole.take(held_out.rows)
        terms = asked_terms(model.record.arguments, options)
        # Each model keeps its own prices and budget, unless the flags change the first one's.
        asked = options if terms != asked_terms(model.record.arguments, None) else None
        rows = tables.from_python(trial.cells.rows, trial.cells.locale, trial.cells.source)
        table = Customers.of(rows, asked, before_refit=held_out.before_refit, for_report=True)
        super().__init__("net gain", [table], description)
        self.clusters = trial.group
        self._measured, prices = experiment.measured_money(trial, terms), terms.read(trial.cells)
        outcome = np.tile(trial.outcome[:, None], len(trial.labels))
        earned = estimators.of_choice(terms.apply(outcome, outcome, prices)[0], trial.arm)
        self._seen = estimators.observed(trial)._replace(outcome=earned)
        self._findings = functools.partial(
            Findings, model, held_out, table, options, self._measured
        )

    def page(self, report: Json) -> str:
        return render_page(report)

    def assess(self, answers: Sequence[Json]) -> tuple[np.ndarray, Json]:
        decisions, labels = answers[0]["decisions"], self._trial.labels
        own, gains = decisions.collect()
        number = np.array([find_arm(arm, labels, "The models differ") for arm in decisions.arms])
        choice = number[own]
        shares = np.bincount(choice, minlength=len(labels)) / len(choice)
        details = {
            "treated": 1 - float(shares[0]),
            "spend": float(estimators.of_choice(self._measured.costs, choice).mean()),
            "shares": dict(zip(labels, shares.tolist(), strict=True)),
            "umg": estimators.umg(self._seen, choice),
            "sn_umg": estimators.self_normalized_umg(self._seen, choice),
        }
        if gains is not None:
            ranked = {
                labels[arm]: self._ranking(arm, gains[:, n]) for n, arm in enumerate(number) if arm
            }
            details["ranking"] = ranked
        return estimators.of_choice(self._measured.net, choice), details

    def findings(self, report: Json) -> Json:
        return self._findings().of(report)

    def _ranking(self, arm: int, gains: np.ndarray) -> Json:
        """Always of raising the outcome, which is what the scores are defined for."""
        trial = self._trial
        rows = np.isin(trial.arm, (0, arm))
        scores = estimators.qini_and_auuc(
            gains[rows], trial.arm[rows] == arm, trial.outcome[rows], trial.weights[rows]
        )
        return dict(zip(("qini", "auuc"), scores, strict=True))


def unseen_rows(
    models: Sequence[TrainedModel],
    given: Sequence[tables.Table],
    options: Options,
    description: str,
) -> tuple[HeldOutRows, str]:
    """Returns the tables' rows, those that no model is known to have trained on, and their name."""
    network = models[0].network
    refuse_guardrail_features(options, [c.name for m in models for c in m.network.columns])
    trial = read_trial(given, options, network.arms)
    asked_terms(models[0].record.arguments, options).read_trial(trial)
    encoded = columns.encode(trial.cells, network.columns)
    trial = with_nuisance(trial, encoded, network.columns, options.estimate_propensity)
    trial = audit(trial, options, network.columns)
    trial.refuse_faults()
    require(
        len(models) == 1 or not uncovered_shares(trial),
        "The arms overlap too little for these rows to compare two models, even with "
        "--extrapolate. Judge them on a randomised experiment.",
    )
    trained_on = [model.record.facts["table"] for model in models]
    # The rows that a model was trained on may be the first ones of this table.
    prefixes = [t["rows"] for t in trained_on if t["digest"] == trial.digest(t["rows"])]
    seen = max(prefixes, default=0)
    is_unseen = (trial.folds() == TEST) | (np.arange(len(trial)) >= seen)
    trial = follow_change(trial, network.columns, options)
    rows = np.flatnonzero(is_unseen[-len(trial) :])
    unseen = trial.take(rows)
    for model in models:
        hashes = overlap.row_hashes(columns.encode(unseen.cells, model.network.columns), unseen)
        require(
            not overlap.is_likely(model.record.facts["sketch"], hashes),
            f"{trial.cells.source} cannot judge {model.name}. {overlap.WARNING} Give --input the "
            "same files as in training, in the same order, with any new ones last.",
        )
    for note in dict.fromkeys(trial.notes):
        _log.warning("%s", note)
    if seen:
        description = "given, less those trained on"
    return HeldOutRows(trial, rows, before_refit=bool(seen)), description
