"""Turning a method's gains into arms, under the terms and limits that a command asks for."""

import dataclasses
import functools
import logging
from collections import Counter
from collections.abc import Callable

import numpy as np

from zoo.core.methods import Budget, Method
from zoo.core.types import Json
from zoo.errors import require, warn_once
from zoo.files.tables import Table
from zoo.files.tables.cells import Cells
from zoo.problems.uplift.instances import Options, is_for_report, options_of
from zoo.problems.uplift.readers.columns import columns_of, require_familiar
from zoo.problems.uplift.readers.files import find_arm
from zoo.problems.uplift.solution import Decided, Decisions
from zoo.problems.uplift.solvers import allocation, limits
from zoo.problems.uplift.terms import Terms, asked_terms

_log = logging.getLogger(__name__)

DecideAt = Callable[[Cells, np.ndarray], Decided]
"""Decides rows under the model's own terms, given the price columns of those terms."""
# Maps the method's own arms, and each arm's net gain and cost `[N, K]`, to the final arms.
_Choose = Callable[[np.ndarray, np.ndarray, np.ndarray], np.ndarray]


def at_mean_prices(arguments: Json, decide: DecideAt) -> Method:
    """Answers with the arms of `decide` where they hold, and else chooses anew from its gains."""

    def method(table: Table, _: Budget) -> Json:
        pricing = _Pricing(table, arguments, decide)
        return pricing.as_decided() if pricing.asks_mean_prices else pricing.anew()

    return method


def policy(arguments: Json, decide: DecideAt, falls_back: bool, is_served: bool = False) -> Method:
    """Answers with the policy, which follows the model's own terms and may need proof to target.

    Args:
        arguments: The stored arguments of the network.
        decide: The policy.
        falls_back: True if it gives one arm by lot, so that its gains must not rank the rows.
        is_served: True for the export, of which a report shows what a server would really spend.
    """

    def method(table: Table, _: Budget) -> Json:
        pricing = _Pricing(table, arguments, decide)
        needs_proof = pricing.options.require_significance
        if not pricing.asks_own_terms:
            require(
                is_for_report(table) or not needs_proof,
                "--require_significance tested targeting only at the prices and the budget of "
                "training, with no other limit. Train again with the new ones, or pass "
                "--method=best_arm to give one arm, or --method=targeted to target without proof.",
            )
            return pricing.anew()
        if is_served and is_for_report(table):
            return pricing.row_by_row()
        return pricing.as_decided(by_lot=falls_back or needs_proof)

    return method


def best_single_arm(arguments: Json, decide: DecideAt) -> Method:
    """Gives the arm with the best mean net gain to as many rows as the budget allows, by lot."""

    def method(table: Table, _: Budget) -> Json:
        pricing = _Pricing(table, arguments, decide, shows_gains=False)
        return pricing.as_decided(by_lot=True) if pricing.asks_mean_prices else pricing.one_arm()

    return method


def _thinned(arm: np.ndarray, costs: np.ndarray, per_row: float | None) -> np.ndarray:
    """Takes offers away from rows that are drawn by lot, until the rest are within the budget."""
    if per_row is None or limits.Limits(per_row * len(arm)).are_kept(costs, arm):
        return arm
    order, kept = np.argsort(allocation.row_tickets(1, len(arm))), arm.copy()
    paid = costs[order, arm[order]]
    kept[order[(np.cumsum(paid) > per_row * len(arm)) & (paid > 0)]] = 0
    return kept


class _Pricing:
    def __init__(self, table: Table, arguments: Json, decide: DecideAt, shows_gains: bool = True):
        self._table, self._arms, self._decide = table, arguments["arms"], decide
        self._own, self._shows_gains = Terms.of(arguments["experiment"]), shows_gains
        self.options = options_of(table) or Options()
        self.terms = asked_terms(arguments, options_of(table))
        self._columns = columns_of(arguments)
        self.asks_own_terms = self.terms == self._own and not self.options.limit_flags
        self.asks_mean_prices = self.asks_own_terms and "terms" not in arguments["experiment"]

    def row_by_row(self) -> Json:
        """Answers with the method's own arms."""
        return self._answer(lambda cells: self._decide(cells, self.terms.read(cells)))

    def as_decided(self, by_lot: bool = False) -> Json:
        """Keeps the method's own arms, unless these customers take more than the budget.

        Its threshold was fitted on the experiment's customers, who may have gained less.
        """
        if (per_row := self.terms.budget_per_row) is None:
            return self.row_by_row()

        def choose(own: np.ndarray, net: np.ndarray, costs: np.ndarray) -> np.ndarray:
            if by_lot:
                return _thinned(own, costs, per_row)
            fits = self._limits(len(own)).are_kept(costs, own)
            return own if fits else self._within_limits(net, costs)

        return self._at_once(choose)

    def anew(self) -> Json:
        """Chooses the arms from the method's gains."""
        if self.options.limit_flags or self.terms.budget_per_row is not None:
            return self._at_once(lambda _, net, costs: self._within_limits(net, costs))

        def best(cells: Cells) -> Decided:
            found, net, _ = self._priced(cells)
            return found._replace(arm=net.argmax(axis=1))

        return self._answer(best)

    def one_arm(self) -> Json:
        """Chooses the best single arm from the method's gains."""
        budget = self.terms.budget_per_row

        def choose(_: np.ndarray, net: np.ndarray, costs: np.ndarray) -> np.ndarray:
            arm = allocation.best_single_arm(net.mean(axis=0), costs.mean(axis=0), budget)
            return _thinned(np.full(len(net), arm), costs, budget)

        return self._at_once(choose)

    def _at_once(self, choose: _Choose) -> Json:
        """Reads the table once to choose all arms together, and again as the answer is written."""

        @functools.cache
        def everyone() -> tuple[np.ndarray, np.ndarray]:
            priced = map(self._priced, self._table.chunks())
            parts = [(found.arm, found.gains, net, costs) for found, net, costs in priced]
            arm, gains, net, costs = map(np.concatenate, zip(*parts, strict=True))
            return choose(arm, net, costs) if len(arm) else arm, gains

        def decide(cells: Cells) -> Decided:
            rows = slice(cells.first_row - 1, cells.first_row - 1 + len(cells))
            arm, gains = everyone()
            return Decided(arm[rows], gains[rows])

        return self._answer(decide)

    def _answer(self, decide: Callable[[Cells], Decided]) -> Json:
        unseen = Counter[str]()

        def shown(cells: Cells) -> Decided:
            if cells.first_row == 1:
                unseen.clear()
            if not (self.options.extrapolate or is_for_report(self._table)):
                require_familiar(cells, self._columns, unseen)
            found = decide(cells)
            return found if self._shows_gains else Decided(found.arm)

        return {"decisions": Decisions(self._table, self._arms, shown)}

    def _priced(self, cells: Cells) -> tuple[Decided, np.ndarray, np.ndarray]:
        """Returns what the method says, and each arm's net gain and cost under the asked terms."""
        prices = self.terms.read(cells)
        # The gains do not depend on prices, and the table may lack the model's own price columns.
        stand_ins = np.ones((len(cells), len(self._own.columns)))
        found = self._decide(cells, prices if self.terms == self._own else stand_ins)
        require(
            found.control is not None or not any(self.terms.conversion_costs),
            "This export does not give the control's outcome, which --conversion_cost needs. "
            "Solve without --server, or export the model again with that flag.",
        )
        return found, *self.terms.apply(found.gains, found.rates(), prices)

    def _within_limits(self, net: np.ndarray, costs: np.ndarray) -> np.ndarray:
        wanted, per_row = self._limits(len(net)), self.terms.budget_per_row
        start, why = limits.cheapest(costs, wanted), ""
        if per_row is not None:
            why = f" The budget is {per_row:g} a row, which --budget_per_row=inf lifts."
        require(
            wanted.are_kept(costs, start),
            f"--top={wanted.treated} cannot be met within a budget of {wanted.budget or 0:,.8g}: "
            f"treating that many rows costs at least {limits.total(costs, start):,.8g}.{why}",
        )
        arm = limits.assign(net, costs, wanted, start)
        losing = np.count_nonzero(net[np.arange(len(arm)), arm] < 0)
        if wanted.treated and losing:
            warning = (
                f"{losing:,} of the {wanted.treated:,} rows that --top asks for are expected to "
                f"cost more than they gain.{why}"
            )
            _log.warning("%s", warning)
        if wanted.budget is not None and wanted.budget < costs[:, 1:].min():
            warn_once(
                f"Nobody is treated: the budget comes to {wanted.budget:g}, and the cheapest offer "
                f"costs {costs[:, 1:].min():g}."
            )
        return arm

    def _limits(self, rows: int) -> limits.Limits:
        options, per_row = self.options, self.terms.budget_per_row
        capacities = {
            find_arm(label, self._arms, "--capacity"): most
            for label, most in options.capacity.items()
        }
        require(
            0 not in capacities,
            f"--capacity: '{self._arms[0]}' is the control, which takes every row that gets "
            "nothing. To treat a given number of rows, pass --top.",
        )
        wanted = limits.Limits(options.total_budget, options.top, capacities)
        if options.top is not None:
            room = sum(capacities.get(arm, rows) for arm in range(1, len(self._arms)))
            start = f"--top={options.top} cannot be met"
            require(options.top <= rows, f"{start}: {self._table.name} has {rows:,} rows.")
            require(options.top <= room, f"{start}: the capacities add up to {room:,}.")
        return wanted if per_row is None else dataclasses.replace(wanted, budget=per_row * rows)
