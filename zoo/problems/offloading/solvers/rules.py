"""The classical rules."""

from collections.abc import Sequence

import numpy as np

from zoo.problems.offloading.instances import DataflowInstance, Instance
from zoo.problems.offloading.solution import Plan, Timeline, blend, make_timeline
from zoo.problems.offloading.solvers import cut


def all_local(instance: Instance) -> Plan:
    """Keeps every task that is not pinned to the server."""
    return _in_rank_order(instance, ~instance.allowed[:, 0])


def all_remote(instance: Instance) -> Plan:
    """Offloads every task that is not pinned to the device."""
    return _in_rank_order(instance, instance.allowed[:, 1])


def min_cut(instance: Instance) -> Plan:
    """Minimises the sum of all running and transfer times, as if nothing overlapped."""
    if isinstance(instance, DataflowInstance):
        return _in_rank_order(instance, cut.cheapest_sides(instance))
    # Under the papers' rules no data crosses an edge, so each task is decided on its own.
    kept, offloaded = cut.task_costs(instance).T
    return _in_rank_order(instance, offloaded < kept)


def eft(instance: Instance) -> Plan:
    """Applies earliest finish time (EFT): in rank order, each task goes where it ends first."""
    return _earliest_finish(instance, instance.rank_order, make_timeline(instance))


def heft(instance: Instance) -> Plan:
    """Plans like `eft`, but assumes that every upload blocks the uplink, as under `strict`."""
    timeline = make_timeline(instance, roots_hold_uplink=True)
    return _earliest_finish(instance, instance.rank_order, timeline)


def greedy(instance: Instance) -> Plan:
    """Plans like `heft`, but takes the tasks in index order (parents first), not rank order."""
    timeline = make_timeline(instance, roots_hold_uplink=True)
    return _earliest_finish(instance, instance.graph.index_order, timeline)


RULES = {rule.__name__: rule for rule in (eft, heft, greedy, min_cut, all_remote, all_local)}


def _in_rank_order(instance: Instance, offloaded: np.ndarray) -> Plan:
    return Plan(instance.rank_order, offloaded[instance.rank_order].tolist())


def _earliest_finish(instance: Instance, order: Sequence[int], timeline: Timeline) -> Plan:
    def cost(task: int, offload: bool) -> float:
        placed = timeline.preview(task, offload)
        return blend(instance, placed.done, placed.joules)

    decisions, allowed = [], instance.allowed.tolist()
    for task in order:
        is_free = all(allowed[task])
        decisions.append(cost(task, True) <= cost(task, False) if is_free else allowed[task][1])
        timeline.add(task, decisions[-1])
    return Plan(order, decisions)
