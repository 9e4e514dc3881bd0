"""A task graph, the platform that it runs on, and what each task costs there."""

import contextlib
import dataclasses
import functools
import graphlib
import heapq
import itertools
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from zoo.core.file_options import TextOptions
from zoo.core.options import NumberList, StoredText, option
from zoo.errors import UserError, require, require_choice, require_number

TaskId: TypeAlias = str | int

MAX_TASKS = 2_000
MAX_EDGES = 200_000
MAX_BYTES = 1e21
RATE_RANGE = (1e-6, 1e15)
MAX_SECONDS = 1e12
MAX_RTT_MS = 1e9
MAX_RATES = 100
RULE_SETS = ("strict", "published")
"""The papers' rule sets."""
DATAFLOW = "dataflow"
ALL_RULES = (DATAFLOW, *RULE_SETS)
SIDES = ("device", "server")
FREE = -1
"""The value of `DataflowGraph.pinned` for a task that may run on either side."""
SHARED = -1.0
"""The value of `DataflowGraph.edge_bytes` for an edge that carries its parent's output."""
RATES = ("uplink_mbps", "downlink_mbps", "device_speed", "server_speed")

MIB = 2.0**20
LOCAL, UPLOAD, REMOTE, DOWNLOAD = range(4)
"""The columns of `Instance.seconds`."""
# The DRLTO paper's power figures. Waiting is free.
DEVICE_WATTS, UPLOAD_WATTS, DOWNLOAD_WATTS = 6.4, 1.258, 1.181
# A task counts for at least this share of all work when ranked, so that an empty one still
# outranks its children.
LEAST_RANK_SHARE = 1e-12


@dataclasses.dataclass(frozen=True)
class Platform(TextOptions):
    """The speeds of the device, the server and the links between them, and the objective."""

    uplink_mbps: Any = option(
        7.0,
        "Upload rate, in 2^20 bits a second. With several, as in 5,20,100, solve plans for each.",
        kind=NumberList,
    )
    downlink_mbps: float = option(7.0, "Download rate, in 2^20 bits a second.")
    device_speed: float = option(1.0, "The device's speed, in MiB of task size per second.")
    server_speed: float = option(
        10.0,
        "The server's speed, in MiB of task size per second. If tasks give their seconds "
        "instead of a size, only the ratio to --device_speed counts.",
    )
    rules: str | None = option(
        None,
        "How a plan is timed. Under dataflow, the default if tasks give seconds, data crosses "
        "the link only when it must. Under strict, the default if they give a size, every "
        "offloaded task is uploaded and downloaded. published is strict with the shortcuts of "
        "the MRLCO paper's simulator.",
        kind=str,
        marked=True,
    )
    energy_weight: float = option(
        0.0, "How much energy counts, from 0 (only latency) to 1 (only energy)."
    )
    rtt_ms: float = option(0.0, "The round-trip delay in milliseconds, under the dataflow rules.")
    device_gflops: float | None = option(
        None, "For a Keras model: the device's speed, in 10^9 operations a second.", kind=float
    )
    server_gflops: float | None = option(
        None, "For a Keras model: the server's speed, in 10^9 operations a second.", kind=float
    )
    input_bytes: float | None = option(
        None, "For a Keras model: its input's size as it is sent, such as a JPEG's.", kind=float
    )
    layer_times: str | None = option(
        None,
        "For a Keras model: a table of measured times, with layer, seconds and server_seconds.",
        kind=str,
        stored=False,
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        require(0 < len(self.uplinks) <= MAX_RATES, f"Give from 1 to {MAX_RATES} uplink rates.")
        for rate in self.uplinks:
            require_number("uplink_mbps", rate, *RATE_RANGE)
        if len(self.uplinks) == 1:
            object.__setattr__(self, "uplink_mbps", self.uplinks[0])
        for name in RATES[1:]:
            require_number(name, getattr(self, name), *RATE_RANGE)
        for name in ("device_gflops", "server_gflops"):
            if getattr(self, name) is not None:
                require_number(name, getattr(self, name), *RATE_RANGE)
        if self.input_bytes is not None:
            require_number("input_bytes", self.input_bytes, 0, MAX_BYTES)
        require_number("energy_weight", self.energy_weight, 0, 1)
        require_number("rtt_ms", self.rtt_ms, 0, MAX_RTT_MS)
        if self.rules is not None:
            require_choice("rules", self.rules, ALL_RULES)

    @property
    def uplinks(self) -> list[float]:
        is_list = isinstance(self.uplink_mbps, list | tuple | range | np.ndarray)
        return np.array(self.uplink_mbps, object).tolist() if is_list else [self.uplink_mbps]

    def require_one_uplink(self) -> None:
        require(len(self.uplinks) == 1, "Only solve takes several uplink rates. Give one.")


PLATFORM_FLAGS = (*RATES, "rules", "energy_weight", "rtt_ms")
MODEL_FLAGS = ("device_gflops", "server_gflops", "input_bytes", "layer_times")


class Dag:
    """A directed acyclic graph of tasks, which are numbered by their position in `ids`."""

    ids: tuple[TaskId, ...]
    edges: np.ndarray

    def __len__(self) -> int:
        return len(self.ids)

    @functools.cached_property
    def edges_into(self) -> list[list[int]]:
        """For each task, the numbers of the edges that end at it."""
        by_child = np.argsort(self.edges[:, 1], kind="stable").tolist()
        stops = np.bincount(self.edges[:, 1], minlength=len(self)).cumsum().tolist()
        return [by_child[first:stop] for first, stop in itertools.pairwise([0, *stops])]

    @functools.cached_property
    def parents(self) -> list[list[int]]:
        return [self.edges[into, 0].tolist() for into in self.edges_into]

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
        task, path = min(blocked), []
        while task not in path:
            path.append(task)
            task = next(parent for parent in self.parents[task] if parent in blocked)
        names = [str(self.ids[each]) for each in [task, *reversed(path[path.index(task) :])]]
        cycle = " -> ".join(names if len(names) <= 12 else [*names[:6], "...", *names[-5:]])
        raise UserError(f"the tasks form a cycle, {cycle}. Remove one of these edges.")


@dataclasses.dataclass(frozen=True, eq=False)
class TaskGraph(Dag):
    """A task graph for the papers' rules, in which one size is both a task's work and its upload.

    Attributes:
        ids: The tasks' names. A task's number is its position here.
        size: The bytes that each task processes, and uploads if it is offloaded; float64 `[N]`.
        result_size: The bytes that each task downloads if it is offloaded; float64 `[N]`.
        edges: Distinct (parent, child) pairs of task numbers; `[E, 2]`.
    """

    ids: tuple[TaskId, ...]
    size: np.ndarray
    result_size: np.ndarray
    edges: np.ndarray


@dataclasses.dataclass(frozen=True, eq=False)
class DataflowGraph(Dag):
    """A task graph for the dataflow rules, with times and data given separately."""

    ids: tuple[TaskId, ...]
    seconds: np.ndarray
    server_seconds: np.ndarray
    """NaN where the time follows from the ratio of the two sides' speeds."""
    input_bytes: np.ndarray
    output_bytes: np.ndarray
    pinned: np.ndarray
    """Each task's index in `SIDES`, or `FREE`."""
    edges: np.ndarray
    """Distinct (parent, child) pairs; `[E, 2]`."""
    edge_bytes: np.ndarray
    """The bytes for that child alone, or `SHARED`; `[E]`."""


@dataclasses.dataclass(frozen=True, eq=False)
class Instance:
    """One graph on one platform, under the papers' rules."""

    graph: Any
    platform: Platform

    @property
    def rules(self) -> str:
        return str(self.platform.rules or "strict")

    @functools.cached_property
    def allowed(self) -> np.ndarray:
        """Whether each task may run on the device, and on the server; `[N, 2]`."""
        return np.ones((len(self.graph), 2), bool)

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
        return np.minimum(local, upload + server + download), np.zeros(len(self.graph.edges))


class DataflowInstance(Instance):
    """One graph on one platform, under the dataflow rules.

    The uplink and downlink times in `seconds` are those of a task's own input, and of the result of
    a task without children. What crosses along edges is in `edge_seconds`.
    """

    graph: DataflowGraph

    @property
    def rules(self) -> str:
        return DATAFLOW

    @property
    def delay(self) -> float:
        """Half a round trip, in seconds."""
        return self.platform.rtt_ms / 2000

    @functools.cached_property
    def allowed(self) -> np.ndarray:
        return np.asarray(self.graph.pinned[:, None] != [1, 0])

    @functools.cached_property
    def is_last(self) -> np.ndarray:
        return np.bincount(self.graph.edges[:, 0], minlength=len(self.graph)) == 0

    @functools.cached_property
    def seconds_per_byte(self) -> np.ndarray:
        """The time to send one byte to the device, and to the server."""
        return 8 / MIB / np.array([self.platform.downlink_mbps, self.platform.uplink_mbps])

    @functools.cached_property
    def seconds(self) -> np.ndarray:
        graph, platform = self.graph, self.platform
        scaled = graph.seconds * platform.device_speed / platform.server_speed
        server = np.where(np.isnan(graph.server_seconds), scaled, graph.server_seconds)
        down, up = self.seconds_per_byte
        returned = self.is_last * graph.output_bytes
        return np.stack([graph.seconds, graph.input_bytes * up, server, returned * down], axis=1)

    @functools.cached_property
    def carried_bytes(self) -> np.ndarray:
        """The bytes that each edge's child needs from its parent; `[E]`."""
        graph = self.graph
        shared = graph.output_bytes[graph.edges[:, 0]]
        return np.where(graph.edge_bytes == SHARED, shared, graph.edge_bytes)

    @functools.cached_property
    def edge_seconds(self) -> np.ndarray:
        """The time that each edge's data takes to reach the device, and the server; `[E, 2]`."""
        return np.asarray(self.carried_bytes[:, None] * self.seconds_per_byte)

    @functools.cached_property
    def link_tolls(self) -> np.ndarray:
        """The energy term in the cost for each second of sending to the device, and the server."""
        return np.array([DOWNLOAD_WATTS, UPLOAD_WATTS]) * self.platform.energy_weight / DEVICE_WATTS

    def _rank_seconds(self) -> tuple[np.ndarray, np.ndarray]:
        """Measures paths as if every task were offloaded that may be."""
        local, _, server, download = self.seconds.T
        remote = self.allowed[:, 1]
        source, target = remote[self.graph.edges.T]
        way = np.where(target, self.edge_seconds[:, 1], self.edge_seconds[:, 0]) + self.delay
        return np.where(remote, server + download, local), way * (source != target)


class Sweep(NamedTuple):
    """One graph at several uplink rates, the slowest first."""

    instances: list[Instance]


def make_instance(graph: TaskGraph | DataflowGraph, platform: Platform) -> Instance | Sweep:
    """Pairs a graph with a platform, and refuses flags that do not fit that kind of graph."""
    has_seconds = isinstance(graph, DataflowGraph)
    if isinstance(platform.rules, StoredText) and has_seconds != (platform.rules == DATAFLOW):
        platform = dataclasses.replace(platform, rules=None)
    if has_seconds:
        require(
            platform.rules not in RULE_SETS,
            f"the {platform.rules} rules need each task's size, but these tasks give seconds. "
            "Pass --rules=dataflow.",
        )
    else:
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
    kind = DataflowInstance if has_seconds else Instance
    if len(platform.uplinks) == 1:
        return kind(graph, platform)
    rates = sorted(set(platform.uplinks))
    return Sweep([kind(graph, dataclasses.replace(platform, uplink_mbps=r)) for r in rates])
