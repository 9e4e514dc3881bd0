"""What the simulator knows about the tasks that are placed, and about those that may be next."""

from typing import NamedTuple

from zoo.core.types import Nest, Tensor

CANDIDATES = 8
"""K, the number of tasks that the decoder attends to at each step."""


class Outcomes(NamedTuple):
    """What follows if a candidate is placed on a side; `[B, R, K, 2]`."""

    end: Tensor
    link: Tensor
    """When the link to that side is free again."""
    downlink: Tensor
    handed_on: Tensor
    """When the task ends, or with round trips, when it has been uploaded."""
    done: Tensor
    """When it is over, which includes the download of its result if it returns one."""
    bound: Tensor
    joules: Tensor


class Options(NamedTuple):
    """The K candidates for the next step. From `legal` on, the fields are `[B, R, K, 2]`."""

    task: Tensor
    is_there: Tensor
    """False for a place that no task is left to fill."""
    legal: Tensor
    outcomes: Outcomes
    start: Tensor
    upload_start: Tensor
    sent: Tensor
    """When the last of the task's data has been sent."""
    sending: Tensor
    """The time that its parents' data takes on the link."""
    shares: Tensor
    """Its part of that, since other tasks may share the data."""
    estimate: Tensor
    """A lower bound on the latency, by the paths through this task."""


class State(NamedTuple):
    """Every field is `[B, R, ...]`. From `waiting` to `inbox`, the next axis is the tasks."""

    placed: Tensor
    """The number of tasks that are placed."""
    clocks: Tensor
    """When each resource is next free."""
    bound: Tensor
    """A lower bound on the final latency. After the last task, it equals the latency."""
    energy: Tensor
    left: Tensor
    """The sum of `Graphs.work` over the tasks that are not placed."""
    waiting: Tensor
    """The number of parents that are not placed. A placed task has -1, less its position."""
    offloaded: Tensor
    available: Tensor
    """The earliest that a child can start on the device, on the server, and its own upload."""
    owed: Tensor
    """1 if the task's data must still be sent to a side, at `[..., is_shared, side]`."""
    inbox: Tensor
    """For each side, when the placed parents' data would be sent on a free link, and then the sum
    of their edges' shares."""
    options: Nest = ()

    @property
    def positions(self) -> Tensor:
        return -1 - self.waiting
