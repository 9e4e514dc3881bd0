"""Plans one graph for a range of uplink rates, and finds where the best plan changes."""

import dataclasses
import itertools
import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from zoo.core.methods import Budget, Method
from zoo.core.types import Json
from zoo.problems.offloading.instances import Instance, Sweep
from zoo.problems.offloading.solution import Plan, describe, read_plan
from zoo.problems.offloading.solvers import rules, search

_MOST_PROBES = 48
# A change is first found among _GRID rates, and then narrowed _STEPS times to a _PARTS-th.
_GRID, _STEPS, _PARTS = 200, 8, 16
# Costs and rates this close, relatively, differ only by rounding.
_ROUNDING = 1e-11


class _Range(NamedTuple):
    low: float
    high: float
    plan: Plan


def answer(method: Method, sweep: Sweep, budget: Budget, searches: bool) -> Json:
    """Plans at each of the sweep's rates, and then wherever a better plan may hide between them.

    Such a plan is likeliest where two known ones cost the same (Eisner and Severance, 1976).
    """
    first, rates = sweep.instances[0], [each.platform.uplink_mbps for each in sweep.instances]
    # A budget of iterations has no clock, so every probe runs.
    clock = budget.rounds() if budget.iterations is None else itertools.count()
    for_a_rate = dataclasses.replace(budget, time_limit=budget.time_limit / 2 / len(rates))
    for_a_probe = dataclasses.replace(budget, time_limit=budget.time_limit / _MOST_PROBES)
    answers = [method(instance, for_a_rate) for instance in sweep.instances]
    plans, tried = [read_plan(first, found) for found in answers], set(rates)
    ranges = list(_ranges(first, plans, rates))
    for _ in itertools.islice(clock, _MOST_PROBES):
        places = [x.low for x in ranges] + [
            math.sqrt(x.low * x.high) for x in ranges if x.high > x.low
        ]
        if (rate := next((x for x in places if x not in tried), None)) is None:
            break
        tried.add(rate)
        found = read_plan(first, method(first.on(uplink_mbps=rate), for_a_probe))
        new, *known = _costs(first, [found, *plans], [rate])[:, 0]
        if new < min(known) * (1 - 1e3 * _ROUNDING):
            plans.append(found)
            ranges = list(_ranges(first, plans, rates))

    if searches:
        for index, costs in enumerate(_costs(first, plans, rates).T):
            if costs.min() < costs[index] * (1 - _ROUNDING):
                answers[index] = describe(sweep.instances[index], plans[costs.argmin()])
    return {
        "plans": [_with_plain_plans(*pair) for pair in zip(sweep.instances, answers, strict=True)],
        "ranges": [_describe_range(first, each) for each in ranges],
    }


def _costs(instance: Instance, plans: Sequence[Plan], rates: Sequence[float]) -> np.ndarray:
    platform = instance.platform
    return search.costs_on_links(instance, plans, rates, platform.downlink_mbps, platform.rtt_ms)


def _ranges(instance: Instance, plans: Sequence[Plan], given: Sequence[float]) -> Iterator[_Range]:
    """Yields the cheapest of the plans for each range of rates, from the slowest up."""
    grid = np.union1d(
        given, np.geomspace(given[0], given[-1], _GRID).clip(given[0], given[-1])[1:-1]
    )
    on_grid = _costs(instance, plans, grid.tolist())
    is_beaten = on_grid > on_grid.min(axis=0) * (1 + _ROUNDING)
    # Of plans that tie at the start, the one that stays the best for longest is taken.
    low, best = float(grid[0]), int(np.cumprod(~is_beaten, axis=1).sum(axis=1).argmax())
    while (beaten := np.flatnonzero(is_beaten[best] & (grid > low))).size:
        below, above = max(low, grid[beaten[0] - 1]), grid[beaten[0]]
        for _ in range(_STEPS):
            rates = np.linspace(below, above, _PARTS + 1)
            costs = _costs(instance, plans, rates[1:].tolist())
            step = int(np.argmax(costs[best] > costs.min(axis=0) * (1 + _ROUNDING)))
            below, above, winner = rates[step], rates[step + 1], costs[:, step].argmin()
        if above > low * (1 + 1e3 * _ROUNDING):
            yield _Range(low, float(above), plans[best])
        low, best = float(above), int(winner)
    yield _Range(low, float(grid[-1]), plans[best])


def _describe_range(instance: Instance, rates: _Range) -> Json:
    plan = describe(instance, rates.plan)
    ends = {"from_mbps": rates.low, "to_mbps": rates.high}
    return ends | {"order": plan["order"], "offloaded": plan["offloaded"]}


def _with_plain_plans(instance: Instance, plan: Json) -> Json:
    return {
        "uplink_mbps": instance.platform.uplink_mbps,
        "all_local_latency": describe(instance, rules.all_local(instance))["latency"],
        "all_remote_latency": describe(instance, rules.all_remote(instance))["latency"],
        **plan,
    }
