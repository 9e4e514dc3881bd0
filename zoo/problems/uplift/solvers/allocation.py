"""Assigning arms to rows within a budget, by Lagrangian relaxation.

A row gets the arm with the highest net gain - multiplier * cost. One stored multiplier keeps the
budget on average, so that a server need not see the other rows.
"""

from typing import NamedTuple

import numpy as np

# The multiplier's range is widened by this fraction, so that rounding cannot split equal rows.
_BLUR = 1e-4
# Spending aims this many standard errors under the budget, since new rows differ from the old.
_CAUTION = 2.0
_TOLERATED_SHORTFALL = 0.02


class Rule(NamedTuple):
    """An allocation rule. Rows whose arm differs between its two multipliers enter a lottery."""

    low: float = 0.0
    high: float = 0.0
    cutoff: float = 0.0
    """Such a row wins the costlier arm if its ticket, a hash of its features, is below this."""
    row_share: float = 0.0
    """If above 0, too many rows share a ticket, and this fraction of a file's tied rows wins."""


def choose(net: np.ndarray, costs: np.ndarray, multiplier: float) -> np.ndarray:
    """Returns each row's best arm at this multiplier. Ties go to the first, so the control wins."""
    return np.argmax(net - multiplier * costs, axis=1)


def fit_rule(net: np.ndarray, costs: np.ndarray, budget: float | None, tickets: np.ndarray) -> Rule:
    """Fits the rule with the smallest multiplier that keeps the rows `net[N, K]` within budget.

    The costs are per arm, `[K]`, or per row and arm.
    """
    costs = np.broadcast_to(costs, net.shape)
    if budget is None or _paid(net, costs, 0).mean() <= budget * (1 + 1e-9):
        return Rule()
    rule = _spend(net, costs, budget, tickets)
    won = tickets < rule.row_share if rule.row_share else tickets < rule.cutoff
    spend = np.where(won, _paid(net, costs, rule.low), _paid(net, costs, rule.high))
    caution = min(_CAUTION * spend.std() / np.sqrt(len(spend)), budget / 4)
    return _spend(net, costs, budget - caution, tickets)


def best_single_arm(means: np.ndarray, costs: np.ndarray, budget: float | None) -> int:
    """Returns the arm that gains most when given to as many rows as the budget allows."""
    return int(np.argmax(affordable_shares(costs, budget) * means))


def affordable_shares(costs: np.ndarray, budget: float | None) -> np.ndarray:
    """Returns the share of the rows to which the budget can give each arm."""
    shares = np.ones(len(costs))
    if budget is not None:
        np.divide(budget, costs, out=shares, where=costs > budget)
    return shares


def single_arm_net(arm: int, arms: int, rows: int) -> np.ndarray:
    """Returns net gains under which every row prefers `arm`, with the control as second choice."""
    net = np.full((rows, arms), -1.0)
    net[:, 0], net[:, arm] = 0, 1
    return net


def row_tickets(first_row: int, rows: int) -> np.ndarray:
    return tickets_of(np.arange(first_row, first_row + rows))


def tickets_of(row_numbers: np.ndarray) -> np.ndarray:
    """Returns tickets that the golden ratio sequence spreads evenly over (0, 1)."""
    return row_numbers * 0.6180339887498949 % 1


def _paid(net: np.ndarray, costs: np.ndarray, multiplier: float) -> np.ndarray:
    return costs[np.arange(len(net)), choose(net, costs, multiplier)]


def _spend(net: np.ndarray, costs: np.ndarray, budget: float, tickets: np.ndarray) -> Rule:
    low, high = 0.0, float((net[costs > 0] / costs[costs > 0]).max()) * 2
    while high - low > _BLUR * high / 10 and high > 1e-12:
        middle = (low + high) / 2
        fits = _paid(net, costs, middle).mean() <= budget
        low, high = (low, middle) if fits else (middle, high)
    low, high = low * (1 - _BLUR), high * (1 + _BLUR)
    if not budget:
        prohibitive = float(np.finfo(np.float32).max)
        return Rule(prohibitive, prohibitive)

    sure = _paid(net, costs, high)
    extra, left = _paid(net, costs, low) - sure, budget * len(net) - sure.sum()
    distinct, place = np.unique(tickets, return_inverse=True)
    spent = np.concatenate([[0], np.cumsum(np.bincount(place, extra))])
    winners = int(np.searchsorted(spent, left, side="right")) - 1
    cutoff = float(distinct[winners]) if winners < len(distinct) else 1.0
    too_coarse = left - spent[winners] > _TOLERATED_SHORTFALL * budget * len(net) and extra.any()
    return Rule(low, high, cutoff, min(1.0, left / extra.sum()) if too_coarse else 0.0)
