"""What a deployed policy earned, by its own log, and whether another would have earned more."""

import numpy as np

from zoo.core.types import Json
from zoo.evaluation.statistics import estimate, verdict
from zoo.problems.uplift.instances import Trial
from zoo.problems.uplift.judge import estimators, experiment
from zoo.problems.uplift.solvers import allocation
from zoo.problems.uplift.solvers.exploration import Exploration
from zoo.problems.uplift.terms import Terms


def earnings(log: Trial, terms: Terms) -> Json:
    """Returns the net gain of the arms that were given, with what exploring cost.

    The best single arm is chosen on the same rows, which favours it.
    """
    earned, (net, costs) = _earned(log, terms), experiment.measured_money(log, terms)
    mean_costs = costs.mean(axis=0)
    arm = allocation.best_single_arm(net.mean(axis=0), mean_costs, terms.budget_per_row)
    single = allocation.affordable_shares(mean_costs, terms.budget_per_row)[arm] * net[:, arm]
    return {
        "rows": len(log),
        "explored": exploration_of(log).share,
        "against_nobody": estimate(earned, log.group),
        "best_single_arm": log.labels[arm],
        "against_best_arm": estimate(earned - single, log.group),
    }


def lead_of(choice: np.ndarray, log: Trial, terms: Terms) -> Json:
    """Returns how much more these arms would have earned, had they been explored as much."""
    net, lottery = experiment.measured_money(log, terms).net, exploration_of(log).lottery_share
    own = (1 - lottery) * estimators.of_choice(net, choice) + lottery * net.mean(axis=1)
    lead = estimate(own - _earned(log, terms), log.group)
    return lead | {"verdict": verdict(lead | {"mean": -lead["mean"]})}


def exploration_of(log: Trial) -> Exploration:
    arms = len(log.labels)
    as_planned = log.propensity[log.propensity >= 1 / arms]
    return Exploration(arms, 1 - float(as_planned.mean()) if as_planned.size else 0.0)


def _earned(log: Trial, terms: Terms) -> np.ndarray:
    """Each row's own outcome is known, so only that under the control needs an estimate."""
    outcome = np.tile(log.outcome[:, None], len(log.labels))
    gains = outcome - experiment.outcome_scores(log)[:, :1]
    return estimators.of_choice(terms.apply(gains, outcome, terms.read(log.cells))[0], log.arm)
