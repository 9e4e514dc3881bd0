"""Giving a trained network other prices, another budget or exploration, for its export."""

import dataclasses
from collections.abc import Sequence

import numpy as np

from zoo.core.model import TrainedModel
from zoo.core.types import Json
from zoo.errors import require
from zoo.files import tables
from zoo.problems.uplift.learning import calibration, features
from zoo.problems.uplift.learning.network import EffectNetwork
from zoo.problems.uplift.learning.policy import UpliftPolicy
from zoo.problems.uplift.readers import columns
from zoo.problems.uplift.solution import Decided
from zoo.problems.uplift.solvers.allocation import Rule, fit_rule, single_arm_net
from zoo.problems.uplift.solvers.exploration import Exploration
from zoo.problems.uplift.terms import Terms, asked_terms, require_supported_terms

_FEWEST_CUSTOMERS = 200
_FLAGS = ("cost", "conversion_cost", "outcome_value", "budget_per_row", "explore", "id")
_READING_FLAGS = ("encoding", "decimal", "date_order", "sheet")


def reprice(
    model: TrainedModel, given: Json, customers: Sequence[tables.Table]
) -> tuple[UpliftPolicy, Json]:
    """Returns a copy of the network that decides under the given flags, and its new defaults."""
    options = model.options(given)
    options.refuse_limits(
        "A server decides one row at a time, so pass it to solve, or export with --budget_per_row."
    )
    for name in given:
        require(
            name in (*_FLAGS, *_READING_FLAGS, "extrapolate"),
            f"--{name} does not change an export. These do: --{', --'.join(_FLAGS)}.",
        )
    arguments, trained = model.record.arguments, model.network
    terms, exploration = asked_terms(arguments, options), Exploration.asked(arguments, options)
    is_repriced = terms != trained.terms or bool(customers and not exploration.share)
    if not (is_repriced or customers or {"explore", "id", "extrapolate"} & given.keys()):
        return trained, {}
    require(
        terms.budget_per_row is not None or not customers,
        "--input is used only to fit a budget's threshold. Pass --budget_per_row, or leave it out.",
    )
    require_supported_terms(model.record, options)
    require(
        terms == trained.terms or not options.require_significance,
        "--require_significance tested targeting only at the prices and the budget of training. "
        "Train again with the new ones.",
    )
    experiment, rule = dict(trained.experiment), np.array(Rule())
    if is_repriced:
        experiment["terms"] = dataclasses.asdict(terms)
    if terms.budget_per_row is not None and (is_repriced or exploration.share):
        found, prices, tickets = _estimates(trained, terms, customers)
        rule = calibration.fit_to_terms(terms, found, prices, tickets)
        net, costs = terms.apply(found.gains, found.rates(), prices)
        if trained.falls_back and "terms" not in experiment:
            net = single_arm_net(int(trained.single_arm.numpy()), len(trained.arms), len(net))
        exploration = _within_budget(exploration, terms.budget_per_row, net, costs, tickets)
    changed: Json = {"experiment": experiment | {"exploration": dataclasses.asdict(exploration)}}
    if options.extrapolate:
        unlimited = {"accepted": [-columns.LARGEST, columns.LARGEST]}
        changed["columns"] = [column | unlimited for column in arguments["columns"]]
    network = model.untrained_network(**changed)
    network.set_weights(trained.get_weights())
    if is_repriced:
        network.targeting_rule.assign(rule)
        if isinstance(network, EffectNetwork):
            network.stack.rule_before_refit.assign(rule)
    return network, terms.as_options(network.arms)


def _within_budget(
    exploration: Exploration, budget: float, net: np.ndarray, costs: np.ndarray, tickets: np.ndarray
) -> Exploration:
    """Gives the exploration a rule for the plan, so that the two together keep the budget."""
    if not exploration.share:
        return exploration
    left = exploration.left_for_plan(budget, costs.mean())
    require(
        left >= 0,
        f"The budget of {budget:g} a row cannot pay for --explore={exploration.share:g}, whose "
        f"random offers alone cost {exploration.lottery_share * costs.mean():.4g} a row. Explore "
        "less, or raise the budget.",
    )
    rule = list(map(float, fit_rule(net, costs, left, tickets)))
    return dataclasses.replace(exploration, rule=rule)


def _estimates(
    network: UpliftPolicy, terms: Terms, customers: Sequence[tables.Table]
) -> tuple[Decided, np.ndarray, np.ndarray]:
    """Returns the estimates, prices and tickets of the customers, or of stored training rows."""
    if customers:
        cells = tables.read_whole(customers)
        require(
            len(cells) >= _FEWEST_CUSTOMERS,
            f"{cells.source}: {len(cells)} rows are too few to fit a budget to. Give at least "
            f"{_FEWEST_CUSTOMERS} typical customers; the training table will do.",
        )
        encoded = columns.encode(cells, network.columns)
        tickets = calibration.in_passes(features.tickets)(encoded)
        return calibration.in_passes(network.shown)(encoded), terms.read(cells), tickets
    reason = f"the column '{terms.columns[0]}'" if terms.columns else "its training rows' gains"
    require(
        isinstance(network, EffectNetwork) and not terms.columns,
        f"The budget's threshold must be fitted again, and this model does not hold {reason}. "
        "Pass --input with a table of typical customers; the training table will do.",
    )
    tickets, control, *gains = network.stack.sample.numpy().T
    found = Decided(None, np.column_stack([np.zeros_like(control), *gains]), control)
    return found, np.zeros((len(tickets), 0)), tickets
