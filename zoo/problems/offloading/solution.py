"""The timing rules in plain Python. Every answer is scored here, whichever method found it.

This shares no code with the TensorFlow simulator or the compiled search, so it also checks them.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

from zoo.core.types import Json
from zoo.errors import ZooError
from zoo.problems.offloading.instances import (
    DEVICE_WATTS,
    DOWNLOAD_WATTS,
    SHARED,
    SIDES,
    UPLOAD_WATTS,
    DataflowInstance,
    Instance,
    TaskId,
)

RESOURCES = ("device", "uplink", "server", "downlink")
WATTS = {"device": DEVICE_WATTS, "uplink": UPLOAD_WATTS, "server": 0.0, "downlink": DOWNLOAD_WATTS}

Spans = dict[str, tuple[float, float]]
"""When a task starts and ends on each resource that it uses."""


class Plan(NamedTuple):
    """The tasks in the order they are scheduled, and whether each of those is offloaded."""

    order: Sequence[int]
    offload: Sequence[bool]
    optimal: bool = False
    """True if no plan is cheaper. Under the papers' rules, that covers plans in rank order."""


class Placement(NamedTuple):
    """What adding one task to a schedule does."""

    spans: Spans
    done: float
    """When the task is over, which includes the download of its result if it has one."""
    joules: float
    transfers: Sequence[Json] = ()
    """Under the dataflow rules, the data that crosses a link, as the answer lists it."""


class Timeline:
    """A schedule built one task at a time. A task is never inserted into earlier idle time."""

    def __init__(self, instance: Instance, roots_hold_uplink: bool = False):
        self._strict = instance.rules == "strict"
        self._roots_hold_uplink = roots_hold_uplink or self._strict
        self._parents = instance.graph.parents
        self._seconds, self._joules = instance.seconds.tolist(), instance.joules.tolist()
        self._free = dict.fromkeys(RESOURCES, 0.0)
        self._sent: dict[int, float] = {}
        self.done: dict[int, float] = {}

    def preview(self, task: int, offload: bool) -> Placement:
        """Returns what would happen if the task were added now, without adding it."""
        local, upload, server, download = self._seconds[task]
        parents, free = self._parents[task], self._free
        if not offload:
            start = max([free["device"], *map(self.done.__getitem__, parents)])
            spans = {"device": (start, start + local)}
            return Placement(spans, start + local, self._joules[task][0])
        start = max([free["uplink"], *map(self._sent.__getitem__, parents)])
        run = max(free["server"], start + upload)
        back = max(free["downlink"], run + server) if self._strict else run + server
        spans = {
            "uplink": (start, start + upload),
            "server": (run, run + server),
            "downlink": (back, back + download),
        }
        return Placement(spans, back + download, self._joules[task][1])

    def add(self, task: int, offload: bool) -> Placement:
        placed = self.preview(task, offload)
        for resource, (_, end) in placed.spans.items():
            if resource != "uplink" or self._parents[task] or self._roots_hold_uplink:
                self._free[resource] = end
        self._sent[task] = placed.spans["uplink" if offload else "device"][1]
        self.done[task] = placed.done
        return placed


class DataflowTimeline(Timeline):
    """A timeline under the dataflow rules, where data crosses only when the far side needs it."""

    def __init__(self, instance: DataflowInstance):
        super().__init__(instance)
        self._instance, graph = instance, instance.graph
        self._per_byte = instance.seconds_per_byte.tolist()
        self._sources = graph.edges[:, 0].tolist()
        self._sizes = instance.carried_bytes.tolist()
        self._is_shared = (graph.edge_bytes == SHARED).tolist()
        self._position: dict[int, int] = {}
        self._offloaded: dict[int, bool] = {}
        self._crossed: set[int] = set()

    def preview(self, task: int, offload: bool) -> Placement:
        instance, ids = self._instance, self._instance.graph.ids
        free, transfers = dict(self._free), list[Json]()

        def send(source: TaskId | None, target: TaskId | None, size: float, ready: float) -> float:
            upward = offload and target is not None
            link = "uplink" if upward else "downlink"
            start = end = ready
            if size > 0:
                start = max(ready, free[link])
                end = free[link] = start + size * self._per_byte[upward]
            times = {"start": start, "end": end, "arrival": end + instance.delay}
            transfers.append({"link": link, "from": source, "to": target, "bytes": size, **times})
            return end + instance.delay

        side = SIDES[offload]
        start, own_input = free[side], float(instance.graph.input_bytes[task])
        if offload and (own_input > 0 or not self._parents[task]):
            start = max(start, send(None, ids[task], own_input, 0.0))
        for edge in self._crossing(task, offload):
            parent = self._sources[edge]
            start = max(start, send(ids[parent], ids[task], self._sizes[edge], self.done[parent]))
        done = end = start + self._seconds[task][2 if offload else 0]
        if offload and instance.is_last[task]:
            done = send(ids[task], None, float(instance.graph.output_bytes[task]), end)
        joules = WATTS[side] * (end - start)
        joules += sum(WATTS[each["link"]] * (each["end"] - each["start"]) for each in transfers)
        return Placement({side: (start, end)}, done, joules, transfers)

    def add(self, task: int, offload: bool) -> Placement:
        placed = self.preview(task, offload)
        crossing = self._crossing(task, offload)
        self._crossed.update(self._sources[edge] for edge in crossing if self._is_shared[edge])
        self._free |= {each["link"]: each["end"] for each in placed.transfers if each["bytes"] > 0}
        self._free[SIDES[offload]] = placed.spans[SIDES[offload]][1]
        self._position[task], self._offloaded[task] = len(self.done), offload
        self.done[task] = placed.done
        return placed

    def _crossing(self, task: int, offload: bool) -> list[int]:
        """Returns the edges whose data must still cross for this task, in their parents' order."""
        sources = self._sources
        edges = [
            edge
            for edge in self._instance.graph.edges_into[task]
            if self._offloaded[sources[edge]] != offload
            and not (self._is_shared[edge] and sources[edge] in self._crossed)
        ]
        return sorted(edges, key=lambda edge: self._position[sources[edge]])


def make_timeline(instance: Instance, roots_hold_uplink: bool = False) -> Timeline:
    if isinstance(instance, DataflowInstance):
        return DataflowTimeline(instance)
    return Timeline(instance, roots_hold_uplink)


def blend(instance: Instance, latency: float, joules: float) -> float:
    """Returns the cost that plans minimise, in seconds."""
    weight = instance.platform.energy_weight
    return (1 - weight) * latency + weight * joules / DEVICE_WATTS


def describe(instance: Instance, plan: Plan) -> Json:
    """Checks a plan and builds its JSON answer, naming tasks by the user's ids."""
    ids, timeline = instance.graph.ids, make_timeline(instance)
    decisions = [(task, bool(bit)) for task, bit in zip(plan.order, plan.offload, strict=True)]
    _check(instance, decisions)
    placements = [timeline.add(task, offload) for task, offload in decisions]
    latency = max(placed.done for placed in placements)
    energy = math.fsum(placed.joules for placed in placements)
    answer = {
        "rules": instance.rules,
        "latency": latency,
        "energy": energy,
        "cost": blend(instance, latency, energy),
        "optimal": plan.optimal,
        "order": [ids[task] for task, _ in decisions],
        "offloaded": [ids[task] for task, offload in decisions if offload],
        "schedule": [
            {"task": ids[task], "offloaded": offload}
            | {resource: list(span) for resource, span in placed.spans.items()}
            for (task, offload), placed in zip(decisions, placements, strict=True)
        ],
    }
    if isinstance(instance, DataflowInstance):
        answer["transfers"] = [each for placed in placements for each in placed.transfers]
    return answer


def read_plan(instance: Instance, answer: Json) -> Plan:
    """Returns the plan that an answer's `order` and `offloaded` describe."""
    number = {name: task for task, name in enumerate(instance.graph.ids)}
    offloaded = set(answer["offloaded"])
    return Plan([number[n] for n in answer["order"]], [n in offloaded for n in answer["order"]])


def _check(instance: Instance, decisions: Sequence[tuple[int, bool]]) -> None:
    graph, placed = instance.graph, set[int]()
    for task, offload in decisions:
        if task in placed or not placed.issuperset(graph.parents[task]):
            raise ZooError(f"The plan takes task '{graph.ids[task]}' twice, or before a parent.")
        if not instance.allowed[task, int(offload)]:
            raise ZooError(f"The plan moves task '{graph.ids[task]}', which is pinned.")
        placed.add(task)
    if len(placed) < len(graph):
        raise ZooError(f"The plan leaves out {len(graph) - len(placed)} of the tasks.")
