"""What the simulator knows about the tasks that are placed so far."""

from typing import NamedTuple

from zoo.core.types import Nest, Tensor


class Clocks(NamedTuple):
    """The time at which each resource is next free, and the latency bound and energy so far."""

    device: Tensor
    uplink: Tensor
    server: Tensor
    downlink: Tensor
    bound: Tensor
    """A lower bound on the final latency. After the last task, it equals the latency."""
    energy: Tensor


class Results(NamedTuple):
    finish: Tensor
    """When each placed task ended, on its own side; `[B, R, N]`."""
    crossed: Tensor
    """Whether its shared output has been sent to the other side; `[B, R, N]`."""


class State(NamedTuple):
    position: Tensor
    """The position of the next task to place. It is the same in all rollouts of an instance."""
    clocks: Clocks
    may_run: Tensor
    """The time when each task's placed parents all have results on the device; `[B, R, N]`."""
    may_upload: Tensor
    """The time when each task's placed parents have all been uploaded or run; `[B, R, N]`."""
    offloaded: Tensor
    """The plan so far; `[B, R, N]`."""
    results: Nest = ()
    """Under the dataflow rules, the `Results` of the placed tasks."""
