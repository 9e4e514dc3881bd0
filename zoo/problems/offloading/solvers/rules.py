"""The classical rules."""

import math
from collections.abc import Sequence

import numpy as np

from zoo.problems.offloading.instances import Instance
from zoo.problems.offloading.solution import Plan, Timeline, blend, describe, sustains
from zoo.problems.offloading.solvers import cut


def all_local(instance: Instance) -> Plan:
    """Keeps every task that is not pinned to the server."""
    return _in_rank_order(instance, ~instance.allowed[:, 0])


def all_remote(instance: Instance) -> Plan:
    """Offloads every task that is not pinned to the device."""
    return _in_rank_order(instance, instance.allowed[:, 1])


def min_cut(instance: Instance) -> Plan:
    """Minimises the sum of all running and transfer times, as if nothing overlapped."""
    plan = _in_rank_order(instance, cut.cheapest_sides(instance))
    if instance.platform.frame_rate and not sustains(instance, describe(instance, plan)):
        sides = cut.sustaining_sides(instance)
        return plan if sides is None else _in_rank_order(instance, sides)
    return plan


def eft(instance: Instance) -> Plan:
    """Applies earliest finish time (EFT): in rank order, each task goes where it ends first."""
    return _earliest_finish(instance, instance.rank_order)


def heft(instance: Instance) -> Plan:
    """Plans like `eft`, but assumes that every upload blocks the uplink, as under `strict`."""
    return _earliest_finish(_with_queueing_uploads(instance), instance.rank_order)


def greedy(instance: Instance) -> Plan:
    """Plans like `heft`, but takes the tasks in index order (parents first), not rank order."""
    return _earliest_finish(_with_queueing_uploads(instance), instance.graph.index_order)


RULES = {rule.__name__: rule for rule in (eft, heft, greedy, min_cut, all_remote, all_local)}


def _in_rank_order(instance: Instance, offloaded: np.ndarray) -> Plan:
    return Plan(instance.rank_order, offloaded[instance.rank_order].tolist())


def _with_queueing_uploads(instance: Instance) -> Instance:
    assumed = instance.on()
    vars(assumed)["holds_uplink"] = np.ones(len(instance.graph), bool)  # It is a cached property.
    return assumed


def _earliest_finish(instance: Instance, order: Sequence[int]) -> Plan:
    timeline, decisions = Timeline(instance), []

    def cost(task: int, offload: bool) -> float:
        if not timeline.allows(task, offload):
            return math.inf
        placed = timeline.preview(task, offload)
        return blend(instance, placed.done, placed.joules)

    for task in order:
        decisions.append(bool(cost(task, True) <= cost(task, False)))
        timeline.add(task, decisions[-1])
    return Plan(order, decisions)
