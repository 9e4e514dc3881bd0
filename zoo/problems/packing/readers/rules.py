"""Finding out which waiting pods Kubernetes' rules concern, and which cannot be placed at all."""

import functools
from collections.abc import Sequence

import numpy as np

from zoo.core.options import Waivers
from zoo.kubernetes import scheduler
from zoo.kubernetes.census import Census
from zoo.kubernetes.constraints import NodeTable
from zoo.kubernetes.objects import Template
from zoo.kubernetes.resources import GPU_RESOURCES, MAIN_RESOURCES
from zoo.problems.packing.instances import Rules


def in_queue_order(pods: Sequence[Template], waiting: list[int]) -> list[int]:
    """The scheduler takes pods by priority. Among equals, those with a claim to one node lead."""

    def place(pod: int) -> tuple[int, bool, bool]:
        return -pods[pod].priority, not pods[pod].nominated, not pods[pod].is_daemon

    return sorted(waiting, key=place)


def doubts_of(
    pods: Sequence[Template], waiting: list[int], waivers: Waivers
) -> dict[int, list[str]]:
    """Returns the waiting pods whose needs cannot be judged, with their unwaived doubts."""
    doubted = (pod for pod in waiting if pods[pod].doubts)
    found = {pod: [x for x in pods[pod].doubts if not waivers.waives(x)] for pod in doubted}
    return {pod: doubts for pod, doubts in found.items() if doubts}


def find_rules(
    pods: Sequence[Template],
    waiting: list[int],
    nodes: NodeTable,
    gpus: np.ndarray,
    waivers: Waivers,
) -> Rules | None:
    """Returns None if resources and allowed nodes are all that the waiting pods must heed."""
    everyone = Census()  # Only what its pods say about others matters, and not where they are.
    for template in (distinct := set(pods)):
        everyone.add(template, "anywhere")
    has_nominees = any(template.nominated in nodes.index for template in distinct)
    # A table gives each node's GPUs as those of either make, and they are counted only once.
    first, second = map(nodes.allocatable, GPU_RESOURCES)
    has_mixed_makes = bool(np.any((first > 0) & (second > 0) & (first + second == gpus)))

    @functools.cache
    def first_rule(pod: Template) -> str | None:
        related, opinions = pod.relations, [x for x, _ in everyone.opinions_of(pod.labels)]
        applies = {
            **{f"the resource {name}": name not in MAIN_RESOURCES for name, _ in pod.requests},
            "two makes of GPU on one node": has_mixed_makes and pod.constraint.makes,
            "host ports": related.ports,
            scheduler.AFFINITY: related.affinity,
            "pod anti-affinity": related.anti_affinity or any(x.weight is None for x in opinions),
            scheduler.SPREAD: related.spreads,
            "nominated nodes": has_nominees,
        }
        prefers = pod.preferred_nodes or related.preferred_terms or related.preferred_spreads
        if (
            prefers
            or any(x.weight for x in opinions)
            or nodes.untolerated(pod.constraint, True).any()
        ):
            applies[scheduler.PREFERENCES] = not waivers.waives(scheduler.PREFERENCES)
        return next((name for name, does in applies.items() if does), None)

    found = {pod: rule for pod in waiting if (rule := first_rule(pods[pod]))}
    return Rules(pods, nodes, found, scheduler.PREFERENCES not in waivers) if found else None
