"""Scoring decisions on an experiment's rows, and saying plainly what the scores show."""

import dataclasses
import logging
from collections.abc import Mapping, Sequence

import numpy as np

from zoo.core.judge import Judge
from zoo.core.model import TrainedModel
from zoo.core.problem import Budget
from zoo.core.types import Json
from zoo.files import tables
from zoo.problems.uplift.instances import TEST, Options, Trial
from zoo.problems.uplift.judge import curves, estimators, overlap, verdict
from zoo.problems.uplift.judge.page import render_page
from zoo.problems.uplift.readers import columns
from zoo.problems.uplift.readers.files import find_arm, read_trial
from zoo.problems.uplift.solvers.allocation import Rule
from zoo.problems.uplift.solvers.boosting import TLearner, with_estimated_propensities

_log = logging.getLogger(__name__)


class UpliftJudge(Judge):
    """A row's score is the doubly robust estimate of its arm's gain, net of the arm's cost.

    Arms, costs and the outcome model are those of the first model.
    """

    unit, exact_scores, reference = "rows", False, "best_arm"
    skipped = ("best", "untrained export")
    columns: Mapping[str, str] = {"treated": "treated", "spend": "spend"}

    def __init__(self, model: TrainedModel, trial: Trial, description: str):
        table = tables.from_python(trial.cells.rows, trial.cells.locale, trial.cells.source)
        super().__init__("net gain", [table], description)
        self._model, self._policy, self._trial = model, model.network, trial
        self.clusters = trial.group
        self._encoded = columns.encode(trial.cells, self._policy.columns)
        predicted = TLearner(model.record.facts["t_learner"]["models"]).outcomes(self._encoded)
        seen = estimators.Observed(trial.arm, trial.outcome, trial.propensity, trial.group)
        self._net = self._policy.net(estimators.doubly_robust_gains(seen, predicted)).numpy()
        worth = self._policy.experiment["outcome_value"] * trial.outcome
        self._seen = seen._replace(outcome=worth - self._policy.costs[trial.arm])
        self._t_learner_gains = predicted - predicted[:, :1]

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
            "spend": float(shares @ self._policy.costs),
            "shares": dict(zip(labels, shares.tolist(), strict=True)),
            "umg": estimators.umg(self._seen, choice),
            "sn_umg": estimators.self_normalized_umg(self._seen, choice),
        }
        if gains is not None:
            ranked = {
                labels[arm]: self._ranking(arm, gains[:, n]) for n, arm in enumerate(number) if arm
            }
            details["ranking"] = ranked
        return estimators.of_choice(self._net, choice), details

    def findings(self, report: Json) -> Json:
        policy, trial = self._policy, self._trial
        decisions = self._model.method("targeted")(self.instances[0], Budget())["decisions"]
        choice, gains = decisions.collect()
        lead, margin = policy.evidence.numpy().tolist()
        found = {
            "arms": list(trial.labels),
            "costs": policy.costs.tolist(),
            "budget_per_row": policy.experiment["budget_per_row"],
            "targets": bool(policy.targets.numpy()),
            "best_single_arm": trial.labels[int(policy.single_arm.numpy())],
            "validation_lead": {"mean": lead, "margin": margin},
            "readings": self._model.record.facts["readings"],
            "warnings": list(dict.fromkeys([*self._model.record.facts["warnings"], *trial.notes])),
            "budget_curves": {
                name: curves.budget_curve(
                    policy.net(each).numpy(), self._net, policy.costs, trial.group
                )
                for name, each in (("targeted", gains), ("t_learner", self._t_learner_gains))
            },
            "qini_curves": {
                label: curves.qini_curve(trial, arm, self._sign * gains[:, arm])
                for arm, label in enumerate(trial.labels)
                if arm
            },
            "profile": curves.profile(policy.columns, self._encoded, choice, trial.labels),
        }
        confirmed = report["rows"][0]["against_best_rule"]["verdict"] == "better"
        found["targeting_wins"] = found["targets"] and confirmed
        if overlap.WARNING in trial.notes:
            return found | {"targeting_wins": False, "notes": [overlap.WARNING]}
        rule = policy.targeting_rule if found["targets"] else policy.single_arm_rule
        by_row_number = bool(Rule(*rule.numpy()).row_share)
        notes = verdict.sentences(report | found, by_row_number, trial.group is not None)
        return found | {"notes": notes}

    @property
    def _sign(self) -> float:
        return float(np.sign(self._policy.experiment["outcome_value"]))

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
) -> tuple[Trial, str]:
    """The tables' rows, less those that a model is known to have trained on; and what they are."""
    network = models[0].network
    trial = read_trial(tables.read_whole(given), options, network.arms)
    if options.estimate_propensity:
        trial = with_estimated_propensities(trial, columns.encode(trial.cells, network.columns))
    trained_on = [model.record.facts["table"] for model in models]
    seen = max((t["rows"] for t in trained_on if t["digest"] == trial.digest(t["rows"])), default=0)
    if seen:
        is_unseen = (trial.folds() == TEST) | (np.arange(len(trial)) >= seen)
        trial, description = trial.take(np.flatnonzero(is_unseen)), "given, less those trained on"
    for model in models:
        hashes = overlap.row_hashes(columns.encode(trial.cells, model.network.columns), trial)
        if overlap.is_likely(model.record.facts["sketch"], hashes):
            trial = dataclasses.replace(trial, notes=[*trial.notes, overlap.WARNING])
            description = f"given, but {model.name} seems to have trained on them"
    for note in dict.fromkeys(trial.notes):
        _log.warning("%s", note)
    return trial, description
