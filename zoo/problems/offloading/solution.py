"""The timing rules in plain Python. Every answer is scored here, whichever method found it.

This shares no code with the TensorFlow simulator or the compiled search, so it also checks them.
"""

from collections.abc import Sequence
from typing import NamedTuple

from zoo.core.types import Json
from zoo.problems.offloading.instances import Instance

RESOURCES = ("device", "uplink", "server", "downlink")

Spans = dict[str, tuple[float, float]]
"""When a task starts and ends on each resource that it uses."""


class Plan(NamedTuple):
    """The tasks in the order they are scheduled, and whether each of those is offloaded."""

    order: Sequence[int]
    offload: Sequence[bool]
    optimal: bool = False
    """True if the plan is proved to have the lowest cost of all plans in rank order."""


class Timeline:
    """A schedule built one task at a time. A task is never inserted into earlier idle time."""

    def __init__(self, instance: Instance, roots_hold_uplink: bool = False):
        self._strict = instance.platform.rules == "strict"
        self._roots_hold_uplink = roots_hold_uplink or self._strict
        self._parents = instance.graph.parents
        self._seconds = instance.seconds.tolist()
        self._free = dict.fromkeys(RESOURCES, 0.0)
        self._sent: dict[int, float] = {}
        self.done: dict[int, float] = {}

    def preview(self, task: int, offload: bool) -> Spans:
        """Returns the spans that the task would get if it were added now, without adding it."""
        local, upload, server, download = self._seconds[task]
        parents, free = self._parents[task], self._free
        if not offload:
            start = max([free["device"], *map(self.done.__getitem__, parents)])
            return {"device": (start, start + local)}
        start = max([free["uplink"], *map(self._sent.__getitem__, parents)])
        run = max(free["server"], start + upload)
        back = max(free["downlink"], run + server) if self._strict else run + server
        return {
            "uplink": (start, start + upload),
            "server": (run, run + server),
            "downlink": (back, back + download),
        }

    def add(self, task: int, offload: bool) -> Spans:
        spans = self.preview(task, offload)
        for resource, (_, end) in spans.items():
            if resource != "uplink" or self._parents[task] or self._roots_hold_uplink:
                self._free[resource] = end
        self._sent[task] = spans["uplink" if offload else "device"][1]
        self.done[task] = finish(spans)
        return spans


def finish(spans: Spans) -> float:
    """Returns the time at which a task's result is on the device."""
    return max(end for _, end in spans.values())


def describe(instance: Instance, plan: Plan) -> Json:
    """Builds the JSON answer for a plan, naming tasks by the user's ids."""
    ids, timeline = instance.graph.ids, Timeline(instance)
    decisions = [(task, bool(bit)) for task, bit in zip(plan.order, plan.offload, strict=True)]
    schedule = []
    for task, offload in decisions:
        spans = {resource: list(span) for resource, span in timeline.add(task, offload).items()}
        schedule.append({"task": ids[task], "offloaded": offload, **spans})
    latency = max(timeline.done.values())
    chosen = list(plan.order), [int(offload) for _, offload in decisions]
    return {
        "rules": instance.platform.rules,
        "latency": latency,
        "energy": float(instance.joules[chosen].sum()),
        "cost": (1 - instance.platform.energy_weight) * latency
        + float(instance.tolls[chosen].sum()),
        "optimal": plan.optimal,
        "order": [ids[task] for task, _ in decisions],
        "offloaded": [ids[task] for task, offload in decisions if offload],
        "schedule": schedule,
    }
