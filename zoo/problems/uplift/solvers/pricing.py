"""Turning a method's gains into arms, under the terms and limits that a command asks for."""

import functools
import logging
from collections import Counter
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from zoo.core.methods import Budget, Method
from zoo.core.types import Json
from zoo.errors import require, warn_once
from zoo.files.tables import Table
from zoo.files.tables.cells import Cells
from zoo.problems.uplift.instances import Options, is_for_report, options_of
from zoo.problems.uplift.readers import columns, logs
from zoo.problems.uplift.readers.files import find_arm
from zoo.problems.uplift.solution import Answer, Decided, Decisions
from zoo.problems.uplift.solvers import allocation, attribution, limits
from zoo.problems.uplift.solvers.exploration import Exploration
from zoo.problems.uplift.solvers.limits import Limits
from zoo.problems.uplift.terms import Terms, asked_terms

_log = logging.getLogger(__name__)

NEEDS_GAINS = "It needs a --method that estimates gains, such as policy."


class Estimator(NamedTuple):
    """A method as far as it depends on the model alone."""

    arguments: Json
    """The stored arguments of the network."""
    decide: Callable[[Cells, np.ndarray], Decided]
    """Decides rows under the model's own terms, given the price columns of those terms."""
    gains: attribution.Gains | None = None
    """Gives the same gains for any features, if the method can explain them."""


class _Rows(NamedTuple):
    own: np.ndarray
    """The method's own arms."""
    gains: np.ndarray
    net: np.ndarray
    costs: np.ndarray
    fault: np.ndarray
    """The index of a feature that is far outside its range, or -1."""
    settled: np.ndarray
    """The arm that a fault or the lottery gives the row, or -1 if the plan decides."""

    def take(self, rows: np.ndarray | slice) -> "_Rows":
        return _Rows(*(part[rows] for part in self))


_Choose = Callable[[_Rows, Limits], np.ndarray]


def at_mean_prices(estimator: Estimator) -> Method:
    """Answers with the method's arms where they hold, and else chooses anew from its gains."""

    def method(table: Table, budget: Budget) -> Json:
        pricing = _Pricing(table, estimator, budget.seed)
        return pricing.answer(_own_if_kept if pricing.asks_mean_prices else _best)

    return method


def policy(estimator: Estimator, falls_back: bool, is_served: bool = False) -> Method:
    """Answers with the policy, which follows the model's own terms and may need proof to target.

    Args:
        estimator: The policy.
        falls_back: True if it gives one arm by lot, so that its gains must not rank the rows.
        is_served: True for the export, of which a report shows what a server would really spend.
    """

    def method(table: Table, budget: Budget) -> Json:
        pricing = _Pricing(table, estimator, budget.seed)
        needs_proof = pricing.options.require_significance
        if not pricing.asks_own_terms:
            require(
                is_for_report(table) or not needs_proof,
                "--require_significance tested targeting only at the prices and the budget of "
                "training, with no other limit. Train again with the new ones, or pass "
                "--method=best_arm to give one arm, or --method=targeted to target without proof.",
            )
            return pricing.answer(_best)
        if is_served and is_for_report(table):
            return pricing.answer(lambda rows, _: rows.own)
        return pricing.answer(_own_by_lot if falls_back or needs_proof else _own_if_kept)

    return method


def best_single_arm(estimator: Estimator) -> Method:
    """Gives the arm with the best mean net gain to as many rows as the budget allows, by lot."""

    def method(table: Table, budget: Budget) -> Json:
        pricing = _Pricing(table, estimator, budget.seed, shows_gains=False)
        pricing.options.refuse_limits(NEEDS_GAINS)
        if pricing.asks_mean_prices:
            return pricing.answer(_own_by_lot)
        return pricing.answer(_one_arm, needs_all_rows=True)

    return method


def _own_if_kept(rows: _Rows, wanted: Limits) -> np.ndarray:
    """The method's threshold was fitted on other customers, who may have gained less."""
    return rows.own if wanted.are_kept(rows.costs, rows.own) else _best(rows, wanted)


def _own_by_lot(rows: _Rows, wanted: Limits) -> np.ndarray:
    """Takes offers away from rows that are drawn by lot, until the rest are within the budget."""
    if wanted.budget is None or wanted.are_kept(rows.costs, rows.own):
        return rows.own
    order, kept = np.argsort(allocation.row_tickets(1, len(rows.own))), rows.own.copy()
    paid = rows.costs[order, rows.own[order]]
    kept[order[(np.cumsum(paid) > wanted.budget) & (paid > 0)]] = 0
    return kept


def _one_arm(rows: _Rows, wanted: Limits) -> np.ndarray:
    per_row = wanted.times(1 / len(rows.own)).budget
    arm = allocation.best_single_arm(rows.net.mean(axis=0), rows.costs.mean(axis=0), per_row)
    return _own_by_lot(rows._replace(own=np.full(len(rows.own), arm)), wanted)


def _best(rows: _Rows, wanted: Limits) -> np.ndarray:
    if wanted == Limits():
        return np.asarray(rows.net.argmax(axis=1))
    return limits.assign(rows.net, rows.costs, wanted, limits.cheapest(rows.costs, wanted))


class _Pricing:
    def __init__(self, table: Table, estimator: Estimator, seed: int, shows_gains: bool = True):
        arguments = estimator.arguments
        self._table, self._estimator, self._seed = table, estimator, seed
        self._arms, self._columns = arguments["arms"], columns.columns_of(arguments)
        self._own, self._shows_gains = Terms.of(arguments["experiment"]), shows_gains
        self.options = options_of(table) or Options()
        self.terms = asked_terms(arguments, options_of(table))
        self.asks_own_terms = self.terms == self._own and not self.options.limit_flags
        self.asks_mean_prices = self.asks_own_terms and "terms" not in arguments["experiment"]
        self._exploration = Exploration(len(self._arms))
        if not is_for_report(table):
            self._exploration = Exploration.asked(arguments, self.options)
        require(
            estimator.gains or not self.options.explain,
            "--explain needs the network on this machine, and the --method best or targeted.",
        )

    def answer(self, choose: _Choose, needs_all_rows: bool = False) -> Json:
        """Where limits couple the rows, it reads the table once to plan, and again to answer."""
        has_limits = self.options.limit_flags or self.terms.budget_per_row is not None
        unseen = Counter[str]()

        @functools.cache
        def everyone() -> tuple[_Rows, np.ndarray]:
            parts = zip(*self._table.map(self._read), strict=True)
            rows = _Rows(*map(np.concatenate, parts))
            return rows, self._plan(rows, choose)

        def decide(cells: Cells) -> Answer:
            if cells.first_row == 1:
                unseen.clear()
            if not (self.options.extrapolate or is_for_report(self._table)):
                columns.require_familiar(cells, self._columns, unseen)
            if not (has_limits or needs_all_rows):
                rows = self._read(cells)
                return self._describe(cells, rows, self._plan(rows, choose))
            rows, planned = everyone()
            own = slice(cells.first_row - 1, cells.first_row - 1 + len(cells))
            return self._describe(cells, rows.take(own), planned[own])

        names = [logs.STATUS]
        if self._exploration.share:
            names += [logs.PLANNED_ARM, logs.PROPENSITY]
        if self.options.explain:
            names += logs.REASONS
        return {"decisions": Decisions(self._table, self._arms, decide, names)}

    def _read(self, cells: Cells) -> _Rows:
        prices = self.terms.read(cells)
        # The gains do not depend on prices, and the table may lack the model's own price columns.
        stand_ins = np.ones((len(cells), len(self._own.columns)))
        found = self._estimator.decide(cells, prices if self.terms == self._own else stand_ins)
        require(
            found.control is not None or not any(self.terms.conversion_costs),
            "This export does not give the control's outcome, which --conversion_cost needs. "
            "Solve without --server, or export the model again with that flag.",
        )
        fault = columns.out_of_range(cells, [] if self.options.extrapolate else self._columns)
        for name in (self._columns[index].name for index in np.unique(fault[fault >= 0])):
            warn_once(
                f"{cells.source}: some rows have a '{name}' far outside the training range, and "
                f"get '{self._arms[0]}'. Check its unit, or pass --extrapolate to accept a guess."
            )
        settled = np.full(len(cells), -1, np.int8)
        if self._exploration.share:
            drawn = self._exploration.drawn(self._exploration.tickets(cells, self._seed))
            settled = np.where(drawn < len(self._arms), drawn, -1).astype(np.int8)
        settled[fault >= 0] = 0
        net, costs = self.terms.apply(found.gains, found.rates(), prices)
        return _Rows(found.arm, found.gains, net, np.broadcast_to(costs, net.shape), fault, settled)

    def _plan(self, rows: _Rows, choose: _Choose) -> np.ndarray:
        """Returns each row's planned arm. With the settled rows' arms, they keep the limits."""
        planned, is_free = np.zeros(len(rows.own), int), rows.settled < 0
        if not len(planned):
            return planned
        left = self._limits(len(planned)).left_by(rows.costs[~is_free], rows.settled[~is_free])
        free = rows if is_free.all() else rows.take(is_free)
        self._require_feasible(left, free, rows)
        if not is_free.any():
            return np.where(rows.fault < 0, rows.own, 0)
        if (is_sound := rows.fault < 0).sum() > is_free.sum():
            # A row in the lottery is planned what it would have got outside it.
            wider = left.times(is_sound.sum() / is_free.sum())
            planned[is_sound] = choose(rows.take(is_sound), wider)
        planned[is_free] = choose(free, left)
        self._warn_of_waste(left, free, planned[is_free])
        return planned

    def _describe(self, cells: Cells, rows: _Rows, planned: np.ndarray) -> Answer:
        arm, is_faulty = np.where(rows.settled < 0, planned, rows.settled), rows.fault >= 0
        statuses = ["ok", *(columns.range_status(column.name) for column in self._columns)]
        further, share = [pa.array(statuses).take(rows.fault + 1)], self._exploration.share
        if share:
            propensity = np.where(arm == planned, 1 - share, self._exploration.chance)
            propensity[is_faulty] = 1
            further += [pa.array(self._arms).take(planned), pa.array(propensity)]
        if self.options.explain:
            sound = pa.array(np.arange(len(arm)), mask=is_faulty)
            further += [column.take(sound) for column in self._reasons(cells, rows, arm)]
        gains = np.where(is_faulty[:, None], 0, rows.gains) if self._shows_gains else None
        return Answer(arm, gains, further)

    def _reasons(self, cells: Cells, rows: _Rows, arm: np.ndarray) -> list[pa.Array]:
        """Returns the columns `logs.REASONS`. For the control, they explain the best offer."""
        assert self._estimator.gains is not None
        explained = np.where(arm > 0, arm, 1 + rows.net[:, 1:].argmax(axis=1))
        encoded = columns.encode(cells, self._columns)
        names, amounts = attribution.main_reasons(
            self._estimator.gains, self._columns, encoded, explained, most=3
        )
        found = [pa.array(self._arms).take(explained)]
        for name, amount in zip(names.T, amounts.T, strict=True):
            found += [pa.array(name, pa.string()), pa.array(amount, pa.float32())]
        rest = rows.gains[np.arange(len(arm)), explained] - amounts.sum(axis=1)
        return [*found, pa.array(rest, pa.float32())]

    def _limits(self, rows: int) -> Limits:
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
        if options.top is not None:
            room = sum(capacities.get(arm, rows) for arm in range(1, len(self._arms)))
            start = f"--top={options.top} cannot be met"
            require(options.top <= rows, f"{start}: {self._table.name} has {rows:,} rows.")
            require(options.top <= room, f"{start}: the capacities add up to {room:,}.")
        budget = options.total_budget if per_row is None else per_row * rows
        return Limits(budget, options.top, capacities)

    def _require_feasible(self, left: Limits, free: _Rows, rows: _Rows) -> None:
        """Checks that the free rows can keep what the settled ones have left of the limits."""
        wanted, start = self._limits(len(rows.own)), f"--explore={self._exploration.share:g}"
        spent = (wanted.budget or 0) - (left.budget or 0)
        require(
            (left.budget or 0) >= 0,
            f"The budget of {wanted.budget or 0:,.8g} cannot pay for {start}, whose random offers "
            f"alone cost {spent:,.8g}. Explore less, or raise the budget.",
        )
        for arm, most in wanted.capacities.items():
            require(
                left.capacities[arm] >= 0,
                f"{start} gives '{self._arms[arm]}' to {most - left.capacities[arm]:,} rows at "
                f"random, which is over its capacity of {most:,}. Explore less, or raise that.",
            )
        if wanted.treated is None or left.treated is None:
            return
        unmet, drawn = f"--top={wanted.treated} cannot be met", wanted.treated - left.treated
        require(left.treated >= 0, f"{unmet}: {start} alone treats {drawn:,} rows.")
        require(
            left.treated <= len(free.own),
            f"{unmet}: {np.count_nonzero(rows.settled == 0):,} of the {len(rows.own):,} rows get "
            f"'{self._arms[0]}' because they are faulty, or by the draw of --explore.",
        )
        cheapest = limits.cheapest(free.costs, left)
        require(
            left.are_kept(free.costs, cheapest),
            f"{unmet} within a budget of {wanted.budget or 0:,.8g}: treating that many rows costs "
            f"at least {spent + limits.total(free.costs, cheapest):,.8g}.{self._on_budget}",
        )

    def _warn_of_waste(self, left: Limits, free: _Rows, arm: np.ndarray) -> None:
        if left.treated and (losing := np.count_nonzero(free.net[np.arange(len(arm)), arm] < 0)):
            warning = (
                f"{losing:,} of the {self.options.top:,} rows that --top asks for are expected to "
                f"cost more than they gain.{self._on_budget}"
            )
            _log.warning("%s", warning)
        if left.budget is not None and left.budget < free.costs[:, 1:].min():
            warn_once(
                f"No offer is planned: the budget leaves {left.budget:g}, and the cheapest offer "
                f"costs {free.costs[:, 1:].min():g}."
            )

    @property
    def _on_budget(self) -> str:
        if (per_row := self.terms.budget_per_row) is None:
            return ""
        return f" The budget is {per_row:g} a row, which --budget_per_row=inf lifts."
