"""Replaying a trace through a router and simulated engines, event by event."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from zoo.core.kernels import kernel
from zoo.errors import require
from zoo.problems.inference.instances import Trace
from zoo.problems.inference.solvers import engine, policies
from zoo.problems.inference.solvers import router as routing
from zoo.problems.inference.solvers.policies import Policy
from zoo.problems.inference.solvers.router import Router

_CLOCK = np.dtype([("now", float), ("due", np.int64), ("unblocked", np.int64)])
_NONE = -1
# Compiled code cannot be interrupted, so it returns after this many requests.
_REQUESTS_PER_CALL = 2000


class Outcome(NamedTuple):
    """What became of each request. Times are in seconds."""

    replica: np.ndarray
    sent: np.ndarray
    ttft: np.ndarray
    latency: np.ndarray
    cached: np.ndarray
    """The prompt tokens that the engine did not have to process."""


class _Simulation(NamedTuple):
    engines: engine.Engines
    router: Router
    clock: np.ndarray
    """The time, the number of requests that have fallen due, and the length of `unblocked`."""
    due: np.ndarray
    previous: np.ndarray
    following: np.ndarray
    """In a closed loop, the requests before and after each one in its conversation."""
    unblocked: np.ndarray
    """Requests that were due earlier, and whose previous reply has just ended."""
    changed: np.ndarray


def play(policy: Policy, trace: Trace) -> Outcome:
    """Routes every request with a rule or the network."""
    simulation = _start(trace)
    for _ in range(0, len(trace) + 1, _REQUESTS_PER_CALL):
        require(_play(simulation, policy), "The model's scores are not numbers. Train it again.")
    return _outcome(simulation)


def play_with(choose: Callable[[Router], int], trace: Trace) -> Outcome:
    """Routes every request with a Python function that stands in for the network."""
    simulation = _start(trace)
    while (request := _next_arrival(simulation)) != _NONE:
        _dispatch(simulation, request, choose(simulation.router))
    return _outcome(simulation)


def _start(trace: Trace) -> _Simulation:
    engines = engine.for_trace(trace)
    stated = trace.engines if trace.stated_engines is None else trace.stated_engines
    router = routing.allocate(len(stated), len(trace), stated["memory"].max(), trace.block_size)
    for replica, settings in enumerate(stated):
        routing.reset(router, replica, settings)
    previous, following = np.full((2, len(trace)), _NONE)
    if trace.conversation is not None:
        order = np.argsort(trace.conversation, kind="stable")
        is_pair = (np.diff(trace.conversation[order]) == 0) & (trace.conversation[order[1:]] >= 0)
        earlier, later = order[:-1][is_pair], order[1:][is_pair]
        previous[later], following[earlier] = earlier, later
    unblocked, changed = np.zeros((2, engines.batches.size), np.int64)
    clock = np.zeros(1, _CLOCK)
    return _Simulation(
        engines, router, clock, trace.arrival, previous, following, unblocked, changed
    )


def _outcome(simulation: _Simulation) -> Outcome:
    requests = simulation.router.requests
    sent, cached = requests["sent"], simulation.engines.jobs["cached"]
    ttft, latency = requests["first_token"] - sent, requests["last_token"] - sent
    return Outcome(requests["replica"], sent, ttft, latency, cached)


@kernel
def _play(simulation: _Simulation, policy: Policy) -> bool:
    for _ in range(_REQUESTS_PER_CALL):
        request = _next_arrival(simulation)
        if request == _NONE:
            break
        replica = policies.choose(policy, simulation.router)
        if replica == policies.FAILED:
            return False
        _dispatch(simulation, request, replica)
    return True


@kernel
def _next_arrival(simulation: _Simulation) -> int:
    """Runs until a request reaches the router, which observes it. Returns it, or -1 at the end."""
    clock, router, request = simulation.clock[0], simulation.router, _NONE
    while request == _NONE:
        replica, event = engine.next_to_advance(simulation.engines)
        due = simulation.due[clock.due] if clock.due < len(simulation.due) else np.inf
        if clock.unblocked:
            clock.unblocked -= 1
            request = simulation.unblocked[clock.unblocked]
        elif event < due:
            clock.now = event
            _advance(simulation, replica)
        elif due == np.inf:
            return _NONE
        else:
            previous = simulation.previous[clock.due]
            if previous == _NONE or router.requests[previous].stage == routing.FINISHED:
                request = clock.due
            clock.now, clock.due = due, clock.due + 1
    router.is_allowed[:] = True
    job = simulation.engines.jobs[request]
    keys = simulation.engines.blocks[job.first_block : job.end_block]
    routing.observe(router, job.prompt, keys, clock.now)
    return request


@kernel
def _advance(simulation: _Simulation, replica: int) -> None:
    """Ends an engine's stretch, and tells the router of first and last tokens."""
    engines, router, clock = simulation.engines, simulation.router, simulation.clock[0]
    for request in simulation.changed[: engine.advance(engines, replica, simulation.changed)]:
        job = engines.jobs[request]
        if router.requests[request].stage == routing.WAITING:
            routing.first_token(router, request, clock.now, True)
        if job.generated == job.reply:
            keys = engines.blocks[job.first_block : job.end_block]
            routing.finish(router, request, keys, job.reply, clock.now)
            if 0 <= simulation.following[request] < clock.due:
                simulation.unblocked[clock.unblocked] = simulation.following[request]
                clock.unblocked += 1


@kernel
def _dispatch(simulation: _Simulation, request: int, replica: int) -> None:
    job, now = simulation.engines.jobs[request], simulation.clock[0].now
    keys = simulation.engines.blocks[job.first_block : job.end_block]
    routing.send(simulation.router, request, replica, keys, now)
    engine.submit(simulation.engines, replica, request, now)
