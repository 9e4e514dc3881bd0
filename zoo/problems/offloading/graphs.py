"""The task graph that every input is read into."""

import contextlib
import dataclasses
import functools
import graphlib
import heapq
import itertools
from typing import Any, Self, TypeAlias

import numpy as np

from zoo.errors import UserError

TaskId: TypeAlias = str | int

MAX_TASKS = 2_000
MAX_EDGES = 200_000
MAX_BYTES = 1e21
MAX_SECONDS = 1e12
MIB = 2.0**20
SIDES = ("device", "server")
FREE = -1
"""The value of `TaskGraph.pinned` for a task that may run on either side."""
SHARED = -1.0
"""The value of `TaskGraph.edge_bytes` for an edge that carries its parent's output."""


@dataclasses.dataclass(frozen=True, eq=False)
class TaskGraph:
    """A directed acyclic graph of N tasks, which are numbered by their position in `ids`."""

    ids: tuple[TaskId, ...]
    seconds: np.ndarray
    """Each task's time on the device; `[N]`, like the next four."""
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
    is_sized: bool = False
    """Whether the tasks were given by size, as in the papers. See `of_sizes`."""
    single_cut: bool = False
    """Whether a result may return from the server only to a task that is pinned to the device."""
    ignored: tuple[str, ...] = ()
    """What the input states, but the user has waived with `--ignore`."""
    model: Any = None
    """For the layers of a neural network, the `Source` that its reader keeps."""

    @classmethod
    def of_sizes(
        cls, ids: tuple[TaskId, ...], size: np.ndarray, result_size: np.ndarray, edges: np.ndarray
    ) -> Self:
        """Builds a graph in which a task's size, in bytes, is both its work and its upload.

        Its `seconds` are those of a device that does 1 MiB a second, and its edges carry no data.
        """
        return cls(
            ids=ids,
            seconds=size / MIB,
            server_seconds=np.full(len(ids), np.nan),
            input_bytes=size,
            output_bytes=result_size,
            pinned=np.full(len(ids), FREE),
            edges=edges,
            edge_bytes=np.zeros(len(edges)),
            is_sized=True,
        )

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
