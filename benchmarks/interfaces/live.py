"""The interfaces that are not `solve`. Each function takes the scale, and returns a time.

Each runs in a process of its own, and imports only what it needs, to show its own memory.
"""

import asyncio
import contextlib
import itertools
import logging
import shutil
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import numpy as np

import zoo
from benchmarks.interfaces.clock import milliseconds, peak_megabytes
from benchmarks.interfaces.maps import store


def _jobs(
    servers: int, arrive: Callable[[int, float, float], object], complete: Callable[..., None]
) -> float:
    """Keeps one job in flight for each server. Times an arrival together with a completion."""
    sizes, numbers = np.random.default_rng(0).lognormal(size=997).tolist(), itertools.count()

    def event() -> None:
        job = next(numbers)
        arrive(job, sizes[job % len(sizes)], job / servers)
        if job >= servers:
            complete(job - servers, job / servers)

    return milliseconds(event)


def dispatcher(scale: int) -> float:
    from zoo.problems.balancing import Dispatcher

    chooser = Dispatcher(zoo.load("balancing"), rates=np.linspace(1, 4, 10 * scale))
    return _jobs(10 * scale, chooser.arrive, chooser.complete)


def least_outstanding(scale: int) -> float:
    rates = np.linspace(1, 4, 10 * scale).tolist()
    counts, server_of = [0] * len(rates), {}

    def arrive(job: int, *_: float) -> None:
        server_of[job] = min(range(len(rates)), key=lambda n: counts[n] / rates[n])
        counts[server_of[job]] += 1

    def complete(job: int, _: float) -> None:
        counts[server_of.pop(job)] -= 1

    return _jobs(len(rates), arrive, complete)


def controller(scale: int, model: zoo.Model | str | None = None) -> float:
    from zoo.problems.pathfinding import Controller

    rng, grid, robots = np.random.default_rng(0), store(scale), 200 * scale
    steering = Controller(model or zoo.load("pathfinding"), grid, robots=robots)
    free = np.argwhere(grid.T == 0)
    positions, goals = (rng.permutation(free)[:robots] for _ in range(2))

    def step() -> None:
        positions[:] = steering.step(positions.tolist(), goals.tolist()).positions
        has_arrived = (positions == goals).all(axis=1)
        goals[has_arrived] = rng.choice(free, has_arrived.sum())

    return milliseconds(step)


def guided(scale: int) -> float:
    return controller(scale, "guided")


def actor(scale: int) -> float:
    model, rows = zoo.load("control/hopper"), np.zeros((scale, 11))
    return milliseconds(lambda: model.solve(rows))


def onnx_runtime(scale: int) -> float:
    import onnxruntime

    session = onnxruntime.InferenceSession(ONNX_FILE)
    request = {"observation": np.zeros((scale, 11), np.float32)}
    return milliseconds(lambda: session.run(None, request))


def training(scale: int) -> float:
    """Leaves its run for the benchmark of `solve`. The clock starts once TensorFlow is imported."""
    import tensorflow  # noqa: F401

    from benchmarks.interfaces import inputs

    logging.getLogger("zoo").setLevel(logging.ERROR)
    table, started = inputs.experiment(20_000 * scale, 0), time.perf_counter()
    with tempfile.TemporaryDirectory() as scratch:
        shutil.rmtree(folder := inputs.UPLIFT_RUN if scale == 1 else scratch, ignore_errors=True)
        zoo.train("uplift/default", input=table, control=0, run_dir=folder)
        return time.perf_counter() - started


def x_learner(scale: int) -> float:
    from benchmarks.interfaces import inputs
    from benchmarks.uplift import cases, peers

    table, started = inputs.experiment(20_000 * scale, 0), time.perf_counter()
    new_rows, unknown = table.drop(columns=["treatment", "outcome"])[:1000], np.zeros(0)
    peers.effects("X", cases.Case(table, new_rows, unknown, unknown, randomised=True))
    return time.perf_counter() - started


async def _through(name: str, scale: int) -> tuple[float, float]:
    """Returns the milliseconds that a router adds to a request, and its megabytes."""
    import aiohttp

    from benchmarks.inference import mock_engines, proxy

    async def answer(request: aiohttp.web.Request) -> aiohttp.web.Response:
        # A stream that ends at once would hold SGLang's router up for 40 ms, which is untypical.
        await request.read()
        return aiohttp.web.json_response({"usage": {"completion_tokens": 1}})

    async def median(url: str) -> float:
        rng, times = np.random.default_rng(0), []
        for _ in range(500):
            body = {"model": "mock", "prompt": rng.bytes(2000 * scale).hex()}
            started = time.perf_counter()
            async with session.post(f"{url}/v1/completions", json=body) as reply:
                assert "usage" in await reply.json()
            times.append(time.perf_counter() - started)
        return 1000 * float(np.median(times))

    logging.getLogger("aiohttp.server").disabled = True
    async with contextlib.AsyncExitStack() as stack:
        enter = stack.enter_async_context
        backends = [await enter(mock_engines.backend(answer)) for _ in range(8)]
        session = await enter(aiohttp.ClientSession())
        url, pid = await enter(proxy.router(name, backends))
        return await median(url) - await median(backends[0]), proxy.peak_megabytes(pid)


def zoo_proxy(scale: int) -> tuple[float, float]:
    return asyncio.run(_through("zoo", scale))


def sglang(scale: int) -> tuple[float, float]:
    return asyncio.run(_through("sglang", scale))


Measure = Callable[[int], float | tuple[float, float]]
"""Returns a time. If it measures another process, it also returns that one's megabytes."""


class Door(NamedTuple):
    label: str
    own: Measure
    peer: Measure


ONNX_FILE = Path("runs", "benchmarks", "hopper.onnx")
DOORS = {
    "training": Door("Training uplift on 20,000 rows, in seconds", training, x_learner),
    "dispatcher": Door("`Dispatcher`, one job on 10 servers", dispatcher, least_outstanding),
    "controller": Door("`Controller`, 200 robots", controller, guided),
    "actor": Door("`control/hopper`, one observation", actor, onnx_runtime),
    "proxy": Door("Added by `zoo proxy`, 1,000 tokens", zoo_proxy, sglang),
}


def measure(name: str, side: str, scale: int) -> tuple[float, float]:
    """Returns the time and the megabytes of a door's `own` function, or of its `peer`."""
    found = getattr(DOORS[name], side)(scale)
    return found if isinstance(found, tuple) else (found, peak_megabytes())
