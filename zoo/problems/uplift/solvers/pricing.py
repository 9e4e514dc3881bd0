"""Turning a method's gains into arms, under the terms and limits that a command asks for."""

import dataclasses
import functools
import logging
from collections.abc import Callable

import numpy as np

from zoo.core.types import Json
from zoo.errors import require, warn_once
from zoo.files.tables import Table
from zoo.files.tables.cells import Cells
from zoo.problems.uplift.instances import Options, options_of
from zoo.problems.uplift.readers.files import find_arm
from zoo.problems.uplift.solution import Decided, Decisions
from zoo.problems.uplift.solvers import allocation, limits
from zoo.problems.uplift.terms import Terms, asked_terms

_log = logging.getLogger(__name__)

DecideAt = Callable[[Cells, np.ndarray], Decided]
"""Decides rows under the model's own terms, given the price columns of those terms."""


def answer(table: Table, arguments: Json, decide: DecideAt, keeps_terms: bool = True) -> Json:
    """Answers with the arms of `decide` where they hold, and else chooses anew from its gains.

    Args:
        table: The rows, with the flags of the command if it is a `Customers`.
        arguments: The stored arguments of the network.
        decide: The method.
        keeps_terms: False if the method's arms do not follow even the model's own terms.
    """
    pricing = _Pricing(table, arguments, decide)
    if keeps_terms and not pricing.differs:
        return pricing.answer(lambda cells: decide(cells, pricing.terms.read(cells)))
    if pricing.limit_flags or pricing.terms.budget_per_row is not None:
        return pricing.at_once(pricing.within_limits)

    def best(cells: Cells) -> Decided:
        found = pricing.estimate(cells)
        return found._replace(arm=pricing.money(found, pricing.terms.read(cells))[0].argmax(axis=1))

    return pricing.answer(best)


def best_single_arm(table: Table, arguments: Json, decide: DecideAt) -> Json:
    """Gives the arm with the best mean net gain to as many rows as the budget allows, by lot."""
    pricing = _Pricing(table, arguments, decide)

    def by_lot(net: np.ndarray, costs: np.ndarray) -> np.ndarray:
        budget = pricing.terms.budget_per_row
        arm = allocation.best_single_arm(net.mean(axis=0), costs.mean(axis=0), budget)
        order, chosen = np.argsort(allocation.row_tickets(1, len(net))), np.full(len(net), arm)
        if budget is not None:
            chosen[order[np.cumsum(costs[order, arm]) > budget * len(net)]] = 0
        return chosen

    return pricing.at_once(by_lot, shows_gains=False)


class _Pricing:
    def __init__(self, table: Table, arguments: Json, decide: DecideAt):
        self._table, self._arms, self._decide = table, arguments["arms"], decide
        self._own, self._options = Terms.of(arguments["experiment"]), options_of(table) or Options()
        self.terms = asked_terms(arguments, options_of(table))
        self.limit_flags = self._options.limit_flags
        self.differs = self.terms != self._own or bool(self.limit_flags)

    def answer(self, decide: Callable[[Cells], Decided]) -> Json:
        return {"decisions": Decisions(self._table, self._arms, decide)}

    def estimate(self, cells: Cells) -> Decided:
        # The gains do not depend on prices, and the table may lack the model's own price columns.
        return self._decide(cells, np.ones((len(cells), len(self._own.columns))))

    def money(self, found: Decided, prices: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        require(
            found.control is not None or not any(self.terms.conversion_costs),
            "This export does not give the control's outcome, which --conversion_cost needs. "
            "Solve without --server, or export the model again with that flag.",
        )
        return self.terms.apply(found.gains, found.rates(), prices)

    def at_once(
        self, choose: Callable[[np.ndarray, np.ndarray], np.ndarray], shows_gains: bool = True
    ) -> Json:
        """Reads the table once to choose all arms together, and again as the answer is written."""

        @functools.cache
        def everyone() -> tuple[np.ndarray, np.ndarray]:
            parts = []
            for cells in self._table.chunks():
                found = self.estimate(cells)
                parts.append((found.gains, *self.money(found, self.terms.read(cells))))
            gains, net, costs = map(np.concatenate, zip(*parts, strict=True))
            return choose(net, costs) if len(net) else np.zeros(0, int), gains

        def decide(cells: Cells) -> Decided:
            rows = slice(cells.first_row - 1, cells.first_row - 1 + len(cells))
            arm, gains = everyone()
            return Decided(arm[rows], gains[rows] if shows_gains else None)

        return self.answer(decide)

    def within_limits(self, net: np.ndarray, costs: np.ndarray) -> np.ndarray:
        wanted, rows = self._limits(len(net)), np.arange(len(net))
        start = limits.cheapest(costs, wanted)
        least, per_row = costs[rows, start].sum(), self.terms.budget_per_row
        why = (
            ""
            if per_row is None
            else (f" The budget is {per_row:g} a row, which --budget_per_row=inf lifts.")
        )
        require(
            wanted.budget is None or least <= wanted.budget * (1 + 1e-12),
            f"--top={wanted.treated} cannot be met within a budget of {wanted.budget or 0:,.8g}: "
            f"treating that many rows costs at least {least:,.8g}.{why}",
        )
        arm = limits.assign(net, costs, wanted, start)
        if wanted.treated and (losing := np.count_nonzero(net[rows, arm] < 0)):
            _log.warning(
                "%s of the %s rows that --top asks for are expected to cost more than they gain.%s",
                *(f"{losing:,}", f"{wanted.treated:,}", why),
            )
        if wanted.budget is not None and wanted.budget < costs[:, 1:].min():
            warn_once(
                f"Nobody is treated: the budget comes to {wanted.budget:g}, and the cheapest offer "
                f"costs {costs[:, 1:].min():g}."
            )
        return arm

    def _limits(self, rows: int) -> limits.Limits:
        options, per_row = self._options, self.terms.budget_per_row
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
