"""The classical rules."""

from collections.abc import Sequence

from zoo.problems.offloading.instances import Instance
from zoo.problems.offloading.solution import Plan, Timeline, finish


def all_local(instance: Instance) -> Plan:
    return Plan(instance.rank_order, [False] * len(instance.graph))


def all_remote(instance: Instance) -> Plan:
    return Plan(instance.rank_order, [True] * len(instance.graph))


def eft(instance: Instance) -> Plan:
    """Applies earliest finish time (EFT): in rank order, each task goes where it ends first."""
    return _earliest_finish(instance, instance.rank_order, Timeline(instance))


def heft(instance: Instance) -> Plan:
    """Plans like `eft`, but assumes that every upload blocks the uplink, as under `strict`."""
    timeline = Timeline(instance, roots_hold_uplink=True)
    return _earliest_finish(instance, instance.rank_order, timeline)


def greedy(instance: Instance) -> Plan:
    """Plans like `heft`, but takes the tasks in index order (parents first), not rank order."""
    timeline = Timeline(instance, roots_hold_uplink=True)
    return _earliest_finish(instance, instance.graph.index_order, timeline)


RULES = {rule.__name__: rule for rule in (eft, heft, greedy, all_remote, all_local)}


def _earliest_finish(instance: Instance, order: Sequence[int], timeline: Timeline) -> Plan:
    latency_weight = 1 - instance.platform.energy_weight
    decisions = []
    for task in order:
        kept, offloaded = (
            latency_weight * finish(timeline.preview(task, offload)) + toll
            for offload, toll in zip((False, True), instance.tolls[task], strict=True)
        )
        decisions.append(bool(offloaded <= kept))
        timeline.add(task, decisions[-1])
    return Plan(order, decisions)
