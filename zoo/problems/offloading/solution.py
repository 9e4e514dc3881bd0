"""The timing rules in plain Python. Every answer is scored here, whichever method found it.

This shares no code with the TensorFlow simulator or the compiled search, so it also checks them.

Under the dataflow rules, the data that a task needs from the other side joins the link's queue when
the task is taken: first its own input, and then its parents' data in their order. A transfer of 0
bytes skips the queue, but still takes half a round trip. So does the request that starts a task
without parents on the server. A result that no task needs is sent to the device at once.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

from zoo.core.types import Json
from zoo.errors import ZooError
from zoo.problems.offloading.graphs import SHARED, SIDES, TaskId
from zoo.problems.offloading.instances import DEVICE, RESOURCES, WATTS, Instance


class Plan(NamedTuple):
    """The tasks in the order they are scheduled, and whether each of those is offloaded."""

    order: Sequence[int]
    offload: Sequence[bool]
    optimal: bool = False
    """True if no plan that the rules allow is cheaper."""


class Placement(NamedTuple):
    """What adding one task to a schedule does."""

    span: list[float]
    """When the task starts and ends on its side."""
    transfers: list[Json]
    """The data that crosses a link, as the answer lists it."""
    handed_on: float
    """When the task has run on the device, or its own input has been uploaded."""
    done: float
    """When the task is over, which includes the download of its result if it returns one."""
    free: dict[str, float]
    """When each resource is free again."""
    loads: dict[str, float]
    """The time that it takes on each resource."""

    @property
    def joules(self) -> float:
        return sum(watts * self.loads[name] for name, watts in zip(RESOURCES, WATTS, strict=True))


class Timeline:
    """A schedule built one task at a time. A task is never inserted into earlier idle time."""

    def __init__(self, instance: Instance):
        self._instance, graph = instance, instance.graph
        self._seconds = instance.seconds[:, ::2].tolist()
        self._per_byte = instance.seconds_per_byte.tolist()
        self._sources = graph.edges[:, 0].tolist()
        self._sizes = instance.carried_bytes.tolist()
        self._is_shared = (graph.edge_bytes == SHARED).tolist()
        self._free = dict.fromkeys(RESOURCES, 0.0)
        self._position: dict[int, int] = {}
        self._handed_on: dict[int, float] = {}
        self._done: dict[int, float] = {}
        self._offloaded: set[int] = set()
        self._crossed: set[int] = set()

    def allows(self, task: int, offload: bool) -> bool:
        instance = self._instance
        if instance.follows[task] and self._offloaded.intersection(instance.graph.parents[task]):
            return offload
        return bool(instance.allowed[task, int(offload)])

    def preview(self, task: int, offload: bool) -> Placement:
        """Returns what would happen if the task were added now, without adding it."""
        instance, graph, side = self._instance, self._instance.graph, SIDES[offload]
        name, parents = graph.ids[task], graph.parents[task]
        free, loads, transfers = dict(self._free), dict.fromkeys(RESOURCES, 0.0), list[Json]()

        def send(
            source: TaskId | None, target: TaskId | None, size: float, ready: float, queues: bool
        ) -> float:
            upward = offload and target is not None
            link, seconds = "uplink" if upward else "downlink", size * self._per_byte[upward]
            start = max(ready, free[link]) if queues else ready
            end = start + seconds
            if queues:
                free[link] = end
            loads[link] += seconds
            times = {"start": start, "end": end, "arrival": end + instance.delay}
            transfers.append({"link": link, "from": source, "to": target, "bytes": size, **times})
            return end + instance.delay

        start, uploaded = free[side], 0.0
        if not offload:
            start = max([start, *map(self._done.__getitem__, parents)])
        elif instance.uploads[task] or not parents:
            before = parents if instance.round_trips else ()
            ready = max(map(self._handed_on.__getitem__, before), default=0.0)
            size = float(graph.input_bytes[task])
            uploaded = send(None, name, size, ready, instance.uploads[task])
            start = max(start, uploaded)
            if not instance.holds_uplink[task]:
                free["uplink"] = self._free["uplink"]
        for edge in self._crossing(task, offload):
            parent, size = self._sources[edge], self._sizes[edge]
            start = max(start, send(graph.ids[parent], name, size, self._done[parent], size > 0))
        loads[side] = self._seconds[task][offload]
        done = end = free[side] = start + loads[side]
        if offload and instance.returns[task]:
            done = send(name, None, float(graph.output_bytes[task]), end, instance.downloads[task])
        return Placement([start, end], transfers, uploaded if offload else end, done, free, loads)

    def add(self, task: int, offload: bool) -> Placement:
        placed = self.preview(task, offload)
        crossing = self._crossing(task, offload)
        self._crossed.update(self._sources[edge] for edge in crossing if self._is_shared[edge])
        self._free, self._position[task] = placed.free, len(self._done)
        self._handed_on[task], self._done[task] = placed.handed_on, placed.done
        if offload:
            self._offloaded.add(task)
        return placed

    def _crossing(self, task: int, offload: bool) -> list[int]:
        """Returns the edges whose data must still cross for this task, in their parents' order."""
        if self._instance.round_trips:
            return []
        sources = self._sources
        edges = [
            edge
            for edge in self._instance.graph.edges_into[task]
            if (sources[edge] in self._offloaded) != offload
            and not (self._is_shared[edge] and sources[edge] in self._crossed)
        ]
        return sorted(edges, key=lambda edge: self._position[sources[edge]])


def blend(instance: Instance, latency: float, joules: float) -> float:
    """Returns the cost that plans minimise, in seconds."""
    weight = instance.platform.energy_weight
    return (1 - weight) * latency + weight * joules / WATTS[DEVICE]


def describe(instance: Instance, plan: Plan) -> Json:
    """Checks a plan and builds its JSON answer, naming tasks by the user's ids."""
    ids, placements = instance.graph.ids, _place_all(instance, plan)
    latency = max(placed.done for placed in placements)
    energy = math.fsum(placed.joules for placed in placements)
    busiest = max(math.fsum(placed.loads[name] for placed in placements) for name in RESOURCES)
    schedule = [
        {"task": ids[task], "offloaded": bool(offload), SIDES[bool(offload)]: placed.span}
        for task, offload, placed in zip(plan.order, plan.offload, placements, strict=True)
    ]
    answer = {
        "rules": instance.rules,
        "latency": latency,
        "energy": energy,
        "cost": blend(instance, latency, energy),
        "frame_rate": 1 / busiest if busiest > 1e-300 else None,
        "optimal": plan.optimal,
        "order": [entry["task"] for entry in schedule],
        "offloaded": [entry["task"] for entry in schedule if entry["offloaded"]],
        "schedule": schedule,
    }
    if not instance.round_trips:
        return answer | {"transfers": [each for placed in placements for each in placed.transfers]}
    for entry, placed in zip(schedule, placements, strict=True):
        entry |= {each["link"]: [each["start"], each["end"]] for each in placed.transfers}
    return answer


def sustains(instance: Instance, answer: Json) -> bool:
    """Whether an answer reaches the frame rate that was asked for, if any."""
    return answer["frame_rate"] is None or 1 / answer["frame_rate"] <= instance.period


def read_plan(instance: Instance, answer: Json) -> Plan:
    """Returns the plan that an answer's `order` and `offloaded` describe."""
    number = {name: task for task, name in enumerate(instance.graph.ids)}
    offloaded = set(answer["offloaded"])
    return Plan([number[n] for n in answer["order"]], [n in offloaded for n in answer["order"]])


def _place_all(instance: Instance, plan: Plan) -> list[Placement]:
    graph, timeline = instance.graph, Timeline(instance)
    placements: dict[int, Placement] = {}
    for task, offload in zip(plan.order, map(bool, plan.offload), strict=True):
        if task in placements or not all(map(placements.__contains__, graph.parents[task])):
            raise ZooError(f"The plan takes task '{graph.ids[task]}' twice, or before a parent.")
        if not timeline.allows(task, offload):
            raise ZooError(f"The plan puts task '{graph.ids[task]}' on a side where it cannot run.")
        placements[task] = timeline.add(task, offload)
    if len(placements) < len(graph):
        raise ZooError(f"The plan leaves out {len(graph) - len(placements)} of the tasks.")
    return list(placements.values())
