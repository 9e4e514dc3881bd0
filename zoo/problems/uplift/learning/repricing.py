"""Giving a trained network other costs, another value or another budget, for its export."""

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
from zoo.problems.uplift.solvers.allocation import Rule
from zoo.problems.uplift.terms import Terms, asked_terms, require_supported_terms

_FEWEST_CUSTOMERS = 200
_MONEY_FLAGS = ("cost", "conversion_cost", "outcome_value", "budget_per_row")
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
            name in (*_MONEY_FLAGS, *_READING_FLAGS, "extrapolate"),
            f"--{name} does not change an export. These do: --{', --'.join(_MONEY_FLAGS)}.",
        )
    terms, trained = asked_terms(model.record.arguments, options), model.network
    if terms == trained.terms and not customers:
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
    network = model.untrained_network(
        experiment=trained.experiment | {"terms": dataclasses.asdict(terms)}
    )
    network.set_weights(trained.get_weights())
    rule = np.array(Rule())
    if terms.budget_per_row is not None:
        rule = calibration.fit_to_terms(terms, *_estimates(trained, terms, customers))
    network.targeting_rule.assign(rule)
    if isinstance(network, EffectNetwork):
        network.stack.rule_before_refit.assign(rule)
    return network, terms.as_options(network.arms)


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
