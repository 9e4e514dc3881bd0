"""A task graph, the platform that it runs on, and what each task costs there."""

import contextlib
import dataclasses
import functools
import graphlib
import heapq
import itertools
from typing import TypeAlias

import numpy as np

from zoo.core.file_options import TextOptions
from zoo.core.options import option
from zoo.errors import UserError, require_choice, require_number

TaskId: TypeAlias = str | int

MAX_TASKS = 2_000
MAX_EDGES = 200_000
MAX_BYTES = 1e21
RATE_RANGE = (1e-6, 1e15)
RULE_SETS = ("strict", "published")
RATES = ("uplink_mbps", "downlink_mbps", "device_speed", "server_speed")

MIB = 2.0**20
# The DRLTO paper's power figures. Waiting is free.
DEVICE_WATTS, UPLOAD_WATTS, DOWNLOAD_WATTS = 6.4, 1.258, 1.181
# A task counts for at least this share of all work when ranked, so that an empty one still
# outranks its children.
LEAST_RANK_SHARE = 1e-12


@dataclasses.dataclass(frozen=True)
class Platform(TextOptions):
    """The speeds of the device, the server and the links between them, and the objective."""

    uplink_mbps: float = option(7.0, "Upload rate, in 2^20 bits a second.")
    downlink_mbps: float = option(7.0, "Download rate, in 2^20 bits a second.")
    device_speed: float = option(1.0, "The device's CPU, in MiB of task a second.")
    server_speed: float = option(10.0, "The server's CPU, in MiB of task a second.")
    rules: str = option(
        "strict",
        "strict: a link carries one transfer at a time. published: as in the MRLCO paper, root "
        "uploads and all downloads never queue.",
    )
    energy_weight: float = option(0.0, "From 0 (minimise latency) to 1 (minimise energy).")

    def __post_init__(self) -> None:
        super().__post_init__()
        for name in RATES:
            require_number(name, getattr(self, name), *RATE_RANGE)
        require_number("energy_weight", self.energy_weight, 0, 1)
        require_choice("rules", self.rules, RULE_SETS)


PLATFORM_FLAGS = (*RATES, "rules", "energy_weight")


@dataclasses.dataclass(frozen=True, eq=False)
class TaskGraph:
    """A directed acyclic graph of tasks, which are numbered by their position in `ids`."""

    ids: tuple[TaskId, ...]
    size: np.ndarray
    """Bytes to process, which are also the bytes to upload; float64 `[N]`."""
    result_size: np.ndarray
    """Bytes to download; float64 `[N]`."""
    edges: np.ndarray
    """Distinct (parent, child) pairs; `[E, 2]`."""

    def __len__(self) -> int:
        return len(self.ids)

    @functools.cached_property
    def parents(self) -> list[list[int]]:
        return self._grouped(*self.edges.T)

    @functools.cached_property
    def children(self) -> list[list[int]]:
        return self._grouped(*self.edges.T[::-1])

    def _grouped(self, values: np.ndarray, owners: np.ndarray) -> list[list[int]]:
        listed = values[np.argsort(owners, kind="stable")].tolist()
        stops = np.bincount(owners, minlength=len(self)).cumsum().tolist()
        return [listed[first:stop] for first, stop in itertools.pairwise([0, *stops])]

    @functools.cached_property
    def index_order(self) -> list[int]:
        """The topological order that takes the lowest number first. A cycle is a `UserError`."""
        if (self.edges[:, 0] < self.edges[:, 1]).all():
            return list(range(len(self)))
        sorter = graphlib.TopologicalSorter(dict(enumerate(self.parents)))
        with contextlib.suppress(graphlib.CycleError):  # The tasks before a cycle still come out.
            sorter.prepare()
        ready, order = sorted(sorter.get_ready()), []
        while ready:
            order.append(heapq.heappop(ready))
            sorter.done(order[-1])
            for task in sorter.get_ready():
                heapq.heappush(ready, task)
        if blocked := set(range(len(self))).difference(order):
            self._refuse_cycle(blocked)
        return order

    def _refuse_cycle(self, blocked: set[int]) -> None:
        """Names the cycle that is reached by going up from the lowest-numbered blocked task."""
        upward = graphlib.TopologicalSorter[int](dict.fromkeys(sorted(blocked), ()))
        for task in blocked:
            upward.add(next(parent for parent in self.parents[task] if parent in blocked), task)
        try:
            upward.prepare()
        except graphlib.CycleError as error:
            names = [str(self.ids[task]) for task in reversed(error.args[1])]
            cycle = " -> ".join(names if len(names) <= 12 else [*names[:6], "...", *names[-5:]])
            raise UserError(
                f"the tasks form a cycle, {cycle}. Remove one of these edges."
            ) from None


@dataclasses.dataclass(frozen=True, eq=False)
class Instance:
    """One graph on one platform."""

    graph: TaskGraph
    platform: Platform

    @functools.cached_property
    def seconds(self) -> np.ndarray:
        """Each task's time on the device, the uplink, the server and the downlink; `[N, 4]`."""
        graph, platform = self.graph, self.platform
        return np.stack(
            [
                graph.size / (platform.device_speed * MIB),
                graph.size / (platform.uplink_mbps * MIB / 8),
                graph.size / (platform.server_speed * MIB),
                graph.result_size / (platform.downlink_mbps * MIB / 8),
            ],
            axis=1,
        )

    @functools.cached_property
    def joules(self) -> np.ndarray:
        """The device's energy for each task, if kept and if offloaded; `[N, 2]`."""
        local, upload, _, download = self.seconds.T
        offloaded = UPLOAD_WATTS * upload + DOWNLOAD_WATTS * download
        return np.stack([DEVICE_WATTS * local, offloaded], axis=1)

    @functools.cached_property
    def tolls(self) -> np.ndarray:
        """Each task's energy term in the cost, in seconds, if kept and if offloaded; `[N, 2]`.

        cost = (1 - w) * latency + w * energy / DEVICE_WATTS. That is the all-local latency times
        (1 - QoE), and the plain latency when w is 0.
        """
        return self.joules * (self.platform.energy_weight / DEVICE_WATTS)

    @functools.cached_property
    def rank_order(self) -> list[int]:
        """Tasks in decision order: longest remaining path first, with ties to the higher number."""
        local, upload, server, download = self.seconds.T
        own = np.minimum(local, upload + server + download)
        own = np.maximum(own, LEAST_RANK_SHARE * (own.sum() or 1.0))
        rank, children = own.tolist(), self.graph.children
        for task in reversed(self.graph.index_order):
            rank[task] += max(map(rank.__getitem__, children[task]), default=0.0)
        return sorted(range(len(rank)), key=lambda task: (rank[task], task), reverse=True)
