"""A task graph on a platform: what each task costs there, and how the rules treat it."""

import dataclasses
import functools
import math
from typing import NamedTuple

import numpy as np

from zoo.core.options import StoredText
from zoo.errors import require
from zoo.problems.offloading.graphs import MIB, SHARED, TaskGraph
from zoo.problems.offloading.options import DATAFLOW, RULE_SETS, Platform

RESOURCES = ("device", "uplink", "server", "downlink")
DEVICE, UPLINK, SERVER, DOWNLINK = range(4)
# The device's power while each resource works, from the DRLTO paper. Waiting is free.
WATTS = (6.4, 1.258, 0.0, 1.181)
# A task counts for at least this share of all work when ranked, so that an empty one still
# outranks its children.
LEAST_RANK_SHARE = 1e-12
# Lets a plan meet the very frame rate that was reported for it, whatever the rounding.
PERIOD_SLACK = 1 + 1e-9


@dataclasses.dataclass(frozen=True, eq=False)
class Instance:
    """One graph on one platform. An axis of 2 is a side: the device, and then the server."""

    graph: TaskGraph
    platform: Platform

    def on(self, **flags: object) -> "Instance":
        """Returns the same graph on a platform that differs in these flags."""
        return Instance(self.graph, dataclasses.replace(self.platform, **flags))  # type: ignore[arg-type]

    @property
    def rules(self) -> str:
        return str(self.platform.rules or "strict") if self.graph.is_sized else DATAFLOW

    @property
    def round_trips(self) -> bool:
        """Whether, as in the papers, every offloaded task is uploaded and downloaded.

        An upload then waits until the task's parents have run on the device or been uploaded, and
        tasks are always taken in rank order.
        """
        return self.rules != DATAFLOW

    @property
    def delay(self) -> float:
        """Half a round trip, in seconds."""
        return self.platform.rtt_ms / 2000

    @property
    def period(self) -> float:
        """The most time that any resource may spend on one frame."""
        return PERIOD_SLACK / self.platform.frame_rate if self.platform.frame_rate else math.inf

    @functools.cached_property
    def allowed(self) -> np.ndarray:
        """Whether each task may run on each side; `[N, 2]`."""
        return np.asarray(self.graph.pinned[:, None] != [1, 0])

    @functools.cached_property
    def follows(self) -> np.ndarray:
        """Whether each task must be offloaded if any of its parents is."""
        return np.asarray(self.graph.single_cut & self.allowed[:, 1])

    @functools.cached_property
    def uploads(self) -> np.ndarray:
        """Whether each task's own input, if it is offloaded, joins the uplink's queue."""
        return np.asarray(self.round_trips | (self.graph.input_bytes > 0))

    @functools.cached_property
    def holds_uplink(self) -> np.ndarray:
        """Whether that upload makes later ones wait."""
        has_parents = np.bincount(self.graph.edges[:, 1], minlength=len(self.graph)) > 0
        return np.asarray(has_parents | (self.rules != "published"))

    @functools.cached_property
    def returns(self) -> np.ndarray:
        """Whether each task, if it is offloaded, sends its result to the device at once."""
        is_last = np.bincount(self.graph.edges[:, 0], minlength=len(self.graph)) == 0
        return np.asarray(is_last | self.round_trips)

    @functools.cached_property
    def downloads(self) -> np.ndarray:
        """Whether that result joins the downlink's queue."""
        queues = self.round_trips | (self.returns & (self.graph.output_bytes > 0))
        return np.asarray(queues & (self.rules != "published"))

    @functools.cached_property
    def seconds_per_byte(self) -> np.ndarray:
        """The time to send one byte to each side."""
        return 8 / MIB / np.array([self.platform.downlink_mbps, self.platform.uplink_mbps])

    @functools.cached_property
    def seconds(self) -> np.ndarray:
        """Each task's own time on each of `RESOURCES`, without what its edges carry; `[N, 4]`."""
        graph, platform = self.graph, self.platform
        local = graph.seconds / platform.device_speed if graph.is_sized else graph.seconds
        scaled = local * platform.device_speed / platform.server_speed
        server = np.where(np.isnan(graph.server_seconds), scaled, graph.server_seconds)
        down, up = self.seconds_per_byte
        returned = self.returns * graph.output_bytes
        return np.stack([local, graph.input_bytes * up, server, returned * down], axis=1)

    @functools.cached_property
    def carried_bytes(self) -> np.ndarray:
        """The bytes that each edge's child needs from its parent; `[E]`."""
        graph = self.graph
        shared = graph.output_bytes[graph.edges[:, 0]]
        return np.where(graph.edge_bytes == SHARED, shared, graph.edge_bytes)

    @functools.cached_property
    def edge_seconds(self) -> np.ndarray:
        """The time that each edge's data takes to reach each side; `[E, 2]`."""
        return np.asarray(self.carried_bytes[:, None] * self.seconds_per_byte)

    @functools.cached_property
    def tolls(self) -> np.ndarray:
        """The energy term in the cost, for each second on each of `RESOURCES`.

        cost = (1 - w) * latency + w * energy / the device's watts. That is the all-local latency
        times (1 - QoE), and the plain latency when w is 0.
        """
        return np.array(WATTS) * (self.platform.energy_weight / WATTS[DEVICE])

    @functools.cached_property
    def rank_order(self) -> list[int]:
        """The tasks by the longest path still ahead of them, with ties to the higher number."""
        own, between = self._rank_seconds()
        rank = np.maximum(own, LEAST_RANK_SHARE * (own.sum() + between.sum() or 1.0)).tolist()
        after, graph, lengths = [0.0] * len(own), self.graph, between.tolist()
        for task in reversed(graph.index_order):
            rank[task] += after[task]
            for parent, edge in zip(graph.parents[task], graph.edges_into[task], strict=True):
                if (offer := rank[task] + lengths[edge]) > after[parent]:
                    after[parent] = offer
        return sorted(range(len(rank)), key=lambda task: (rank[task], task), reverse=True)

    def _rank_seconds(self) -> tuple[np.ndarray, np.ndarray]:
        """Returns how long each task and each edge counts for in a path."""
        local, upload, server, download = self.seconds.T
        remote = self.allowed[:, 1]
        source, target = remote[self.graph.edges.T]
        way = np.where(target, self.edge_seconds[:, 1], self.edge_seconds[:, 0]) + self.delay
        own = (
            np.minimum(local, upload + server + download) if self.round_trips else server + download
        )
        return np.where(remote, own, local), way * (source != target)


class Sweep(NamedTuple):
    """One graph at several uplink rates, the slowest first."""

    instances: list[Instance]


def make_instance(graph: TaskGraph, platform: Platform) -> Instance | Sweep:
    """Pairs a graph with a platform, and refuses flags that do not fit that kind of graph."""
    if isinstance(platform.rules, StoredText) and graph.is_sized == (platform.rules == DATAFLOW):
        platform = dataclasses.replace(platform, rules=None)
    if graph.is_sized:
        require(
            platform.rules != DATAFLOW,
            "the dataflow rules need each task's seconds, but these tasks give a size. Give "
            "seconds instead, or pass --rules=strict.",
        )
        require(
            platform.rtt_ms == 0,
            "--rtt_ms counts only under the dataflow rules, which need each task's seconds "
            "instead of its size.",
        )
    else:
        require(
            platform.rules not in RULE_SETS,
            f"the {platform.rules} rules need each task's size, but these tasks give seconds. "
            "Pass --rules=dataflow.",
        )
    instance = Instance(graph, platform)
    if len(platform.uplinks) == 1:
        return instance
    return Sweep([instance.on(uplink_mbps=rate) for rate in sorted(set(platform.uplinks))])
