"""The parts of an uplift report that go beyond the table of methods."""

import dataclasses
import datetime
import functools
from typing import Any

import numpy as np

from zoo.core.methods import Budget
from zoo.core.model import TrainedModel
from zoo.core.types import Json
from zoo.evaluation.statistics import estimate
from zoo.problems.uplift.instances import Caution, Customers, HeldOutRows, Options
from zoo.problems.uplift.judge import (
    curves,
    deployed,
    drift,
    estimators,
    experiment,
    explanation,
    overlap,
    verdict,
)
from zoo.problems.uplift.judge.estimators import Money
from zoo.problems.uplift.readers import audit, columns
from zoo.problems.uplift.solution import Decided
from zoo.problems.uplift.solvers import policy_tree
from zoo.problems.uplift.solvers.allocation import Rule
from zoo.problems.uplift.solvers.boosting import TLearner
from zoo.problems.uplift.terms import asked_terms

_SHOWN_DRIVERS, _DEFAULT_SEGMENTS, _RULE_FEATURES = 10, 3, 8
_NOTABLE_DRIVER = 0.02
_RULE_ROWS = 10_000


class Findings:
    """Describes one model's policy on the rows of `table`, which are those held out."""

    def __init__(
        self,
        model: TrainedModel,
        held_out: HeldOutRows,
        table: Customers,
        options: Options,
        measured: Money,
    ):
        # Imported here, since it needs TensorFlow.
        from zoo.problems.uplift.learning.calibration import in_passes

        self._model, self._table, self._options, self._measured = model, table, options, measured
        self._whole, self._trial = held_out.whole, held_out.whole.take(held_out.rows)
        self._policy = model.network.before_refit() if held_out.before_refit else model.network
        self._terms = asked_terms(model.record.arguments, options)
        self._prices = self._terms.read(self._trial.cells)
        self._encoded = columns.encode(self._trial.cells, self._policy.columns)
        self._value = self._terms.mean_value(self._prices)
        self._written = [columns.as_written(x, self._whole.cells) for x in self._policy.columns]
        self._predict = in_passes(self._policy.target)
        self._estimates: Decided = self._predict(self._encoded)
        self._shown = self._estimates
        if self._policy.falls_back:
            self._shown = in_passes(self._policy.shown)(self._encoded)

    def of(self, report: Json) -> Json:
        policy, trial, facts = self._policy, self._trial, self._model.record.facts
        choice, single = self._choice("policy"), self._choice("best_arm")
        lead, margin = policy.evidence.numpy().tolist()
        may_target = not policy.falls_back or self._repriced
        cautions = [note for note in trial.notes if isinstance(note, Caution)]
        found = {
            "files": [trial.sources[n].name for n in self._whole.by_source()],
            "date": datetime.date.today().isoformat(),
            "outcome_value": self._terms.value,
            "lower_is_better": self._value < 0,
            "arms": list(trial.labels),
            "costs": self._measured.costs.mean(axis=0).tolist(),
            "budget_per_row": self._terms.budget_per_row,
            "targets": may_target and bool((choice != single).any()),
            "falls_back": not may_target,
            "refitted": policy is not self._model.network,
            "best_single_arm": trial.labels[single.max() if self._repriced else self._stored_arm],
            "validation_lead": {"mean": lead, "margin": margin},
            "readings": facts["readings"],
            "warnings": list(dict.fromkeys([*facts["warnings"], *trial.notes])),
            "cautions": [*trial.faults, *cautions],
            "drift": self._drift(),
            "path_weights": policy.path_weights(),
            "profile": curves.profile(self._written, self._encoded, choice, trial.labels),
            "drivers": dict(list(self._drivers.items())[:_SHOWN_DRIVERS]),
            "rule": self._rule(choice),
            "guardrails": {
                name: experiment.guardrail(trial, name, {"policy": choice, "best_arm": single})
                for name in self._options.guardrail
            },
            "uncovered": audit.uncovered_shares(self._whole),
            **self._effects(),
            **self._curves(),
            **self._deployed(),
        }
        if found["uncovered"]:
            found = _without_intervals(found | {"rows": report["rows"]})
        return found | self._in_words(report | found)

    @property
    def _repriced(self) -> bool:
        """Whether the prices are other than those that the policy was calibrated at."""
        return bool(self._policy.has_own_terms or self._terms != self._policy.terms)

    @property
    def _stored_arm(self) -> int:
        return int(self._policy.single_arm.numpy())

    def _choice(self, method: str, table: Customers | None = None) -> np.ndarray:
        decisions = self._model.method(method)(table or self._table, Budget())["decisions"]
        return np.asarray(decisions.collect()[0])

    def _shares_as_solved(self, method: str) -> dict[str, float]:
        choice = self._choice(method, dataclasses.replace(self._table, before_refit=False))
        return {label: np.mean(choice == arm) for arm, label in enumerate(self._trial.labels)}

    def _money(self, found: Decided) -> Money:
        return Money(*self._terms.apply(found.gains, found.rates(), self._prices))

    def _in_words(self, report: Json) -> Json:
        policy, trial = self._policy, self._trial
        confirmed = report["rows"][0]["against_best_rule"]["verdict"] == "better"
        wins = report["targets"] and confirmed and overlap.WARNING not in trial.notes
        report = report | {"targeting_wins": wins}
        advice = "Judge the model again, on customers that it was not trained on."
        lines = [overlap.WARNING]
        if overlap.WARNING not in trial.notes:
            solved, single = map(self._shares_as_solved, ("policy", "best_arm"))
            advice, *cautions = verdict.recommendation(report, solved, single, not self._repriced)
            rule = policy.single_arm_rule if report["falls_back"] else policy.targeting_rule
            by_row_number = bool(Rule(*rule.numpy()).row_share) and self._terms == policy.terms
            lines = [*cautions, *verdict.sentences(report, by_row_number)]
        remarks = verdict.remarks(report, trial.group is not None)
        news = [*verdict.on_deployed(report), *verdict.on_drift(report)]
        return {
            "targeting_wins": wins,
            "recommendation": advice,
            "verdict": lines,
            "remarks": remarks,
            "notes": [*verdict.experiment_sentences(report), advice, *lines, *news, *remarks],
        }

    def _deployed(self) -> Json:
        """Scores each log's own arms on all its rows, and this policy against the last log's."""
        whole, terms = self._whole, self._terms
        logs = {n: rows for n, rows in whole.by_source().items() if whole.sources[n].is_log}
        found = [
            {"file": whole.sources[n].name} | deployed.earnings(whole.take(rows), terms)
            for n, rows in logs.items()
        ]
        rows = self._trial.by_source().get(max(logs, default=-1))
        if rows is None:
            return {"deployed": found, "against_deployed": None}
        log, table = self._trial.take(rows), self._table
        if terms.budget_per_row is not None:
            mean_cost = self._measured.costs.mean()
            left = deployed.exploration_of(log).left_for_plan(terms.budget_per_row, mean_cost)
            options = dataclasses.replace(self._options, budget_per_row=max(left, 0))
            table = dataclasses.replace(table, options=options)
        choice = self._choice("best_arm" if self._policy.falls_back else "policy", table)
        return {"deployed": found, "against_deployed": deployed.lead_of(choice[rows], log, terms)}

    def _drift(self) -> list[Json]:
        """Compares the last table with the rows that the model was trained on."""
        latest = self._whole.take([*self._whole.by_source().values()][-1])
        encoded = columns.encode(latest.cells, self._policy.columns)
        # Without a stored distribution, the columns' own scales describe the training rows.
        stored = self._model.record.facts.get("distribution", {})
        before, now = (
            [dataclasses.replace(x, **summary.get(x.name, {})) for x in self._written]
            for summary in (stored, drift.summarize(self._policy.columns, encoded))
        )
        rows = self._policy.experiment["rows"], len(latest.one_row_per_group())
        return drift.drifted(before, now, rows)

    def _effects(self) -> Json:
        whole, options = self._whole, self._options
        # Segments that the network chose would flatter it on the rows that it learned from.
        names = options.segment or self._notable_drivers[:_DEFAULT_SEGMENTS]
        trial = whole if options.segment else self._trial
        categorical = [c.name for c in self._policy.columns if c.kind == columns.CATEGORY]
        as_category = set(map(whole.cells.find, categorical))
        return {
            "experiment": {
                "rows": len(whole),
                "outcome": whole.cells.find(options.outcome),
                "binary": whole.is_binary,
                "plain": whole.is_plain,
                "arms": experiment.arm_results(whole),
            },
            "deciles": experiment.by_decile(
                self._trial, self._estimates.gains, np.sign(self._value)
            ),
            "segments": {
                name: experiment.by_segment(trial, name, name in as_category)
                for name in map(whole.cells.find, names)
            },
            "segment_rows": len(trial),
        }

    def _curves(self) -> Json:
        trial, sign = self._trial, np.sign(self._value)
        outcomes = TLearner(self._model.record.facts["t_learner"]["models"]).outcomes(self._encoded)
        t_learner = Decided(None, outcomes - outcomes[:, :1], outcomes[:, 0])
        return {
            "budget_curves": {
                name: curves.budget_curve(self._money(each), self._measured.net, trial.group)
                for name, each in (("targeted", self._estimates), ("t_learner", t_learner))
            },
            "qini_curves": {
                label: curves.qini_curve(trial, arm, sign * self._estimates.gains[:, arm])
                for arm, label in enumerate(trial.labels)
                if arm
            },
        }

    @functools.cached_property
    def _drivers(self) -> dict[str, float]:
        return explanation.drivers(
            lambda rows: self._predict(rows).gains, self._policy.columns, self._encoded
        )

    @property
    def _notable_drivers(self) -> list[str]:
        return [name for name, share in self._drivers.items() if share > _NOTABLE_DRIVER]

    def _rule(self, policy_choice: np.ndarray) -> Json:
        """Fits a small tree to the predicted gains, and measures it as the policy is measured."""
        trial, asked, answers = self._trial, [], []
        named = {column.name: column for column in self._policy.columns}
        written = {column.name: column for column in self._written}
        for name in list(self._drivers)[:_RULE_FEATURES]:
            values = columns.read_values(trial.cells, named[name])
            new = explanation.questions(written[name], values)
            asked += new
            answers += [question.answers(values) for question in new]
        table = np.array(answers, bool).reshape(len(asked), len(trial)).T
        few = slice(None, None, 1 + len(trial) // _RULE_ROWS)
        net, costs = self._money(self._shown)
        tree = policy_tree.fit(table[few], net[few], costs[few], self._terms.budget_per_row)
        choice = policy_tree.choose(tree, table)
        own, policy = (estimators.of_choice(self._measured.net, c) for c in (choice, policy_choice))
        return {
            "leaves": [
                {
                    "conditions": explanation.conditions(leaf, asked),
                    "arm": trial.labels[leaf.arm],
                    "share": float(leaf.holds(table).mean()),
                }
                for leaf in tree
            ],
            "score": estimate(own, trial.group),
            "against_policy": estimate(own - policy, trial.group),
            "treated": float(np.mean(choice > 0)),
            "spend": float(estimators.of_choice(self._measured.costs, choice).mean()),
        }


def _without_intervals(found: Any) -> Any:
    if isinstance(found, list):
        return list(map(_without_intervals, found))
    if not isinstance(found, dict):
        return found
    if {"mean", "margin"} <= found.keys() and isinstance(found["mean"], float):
        return found | {"margin": None} | ({"verdict": "level"} if "verdict" in found else {})
    return {key: _without_intervals(value) for key, value in found.items()}
