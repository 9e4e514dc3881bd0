"""`zoo proxy` beside SGLang's router, on mock engines: latency, and what each adds to a request.

python -m benchmarks.inference.proxy [race] [overhead]

The peer is `sglang-router`. SGLANG_PYTHON may name another Python that has it.
"""

import asyncio
import contextlib
import json
import logging
import os
import secrets
import subprocess
import sys
import time
from collections.abc import AsyncIterator, Mapping
from pathlib import Path

import aiohttp
import numpy as np
from aiohttp import web

import zoo
from benchmarks.data import chosen
from benchmarks.inference import mock_engines
from benchmarks.inference.public import case
from benchmarks.tables import write_row
from zoo.problems.inference import solution
from zoo.problems.inference.instances import Trace
from zoo.problems.inference.solvers import simulation
from zoo.serving.listening import free_port

HOST = "127.0.0.1"
ROUTERS = {
    "zoo": [],
    "zoo, product": ["--method=product"],
    "sglang": [],
    "sglang, threshold 16": ["--balance-abs-threshold=16"],
    "sglang, threshold 4": ["--balance-abs-threshold=4"],
}
BACKENDS, PROMPT_TOKENS, REPEATS, CLIENTS = 32, 10_000, 2000, 64


@contextlib.asynccontextmanager
async def router(name: str, backends: list[str]) -> AsyncIterator[tuple[str, int]]:
    """Runs one of `ROUTERS`, and yields its address and its process's id."""
    if name.startswith("zoo"):
        command = [sys.executable, "-m", "zoo", "proxy", "--model=inference"]
        command += [f"--backend={url}" for url in backends]
    else:
        command = [os.environ.get("SGLANG_PYTHON", sys.executable), "-m"]
        command += ["sglang_router.launch_router", "--policy=cache_aware", "--log-level=warn"]
        command += [f"--prometheus-host={HOST}", f"--prometheus-port={free_port(HOST, 0)}"]
        command += ["--worker-urls", *backends]
    port = free_port(HOST, 0)
    command += [f"--host={HOST}", f"--port={port}", *ROUTERS[name]]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as process:
        try:
            async with aiohttp.ClientSession() as session:
                while not await _is_healthy(session, f"http://{HOST}:{port}"):
                    assert process.poll() is None, command
                    await asyncio.sleep(0.5)
            await asyncio.sleep(10)  # SGLang's router registers its backends after it has started.
            yield f"http://{HOST}:{port}", process.pid
        finally:
            process.kill()


async def _is_healthy(session: aiohttp.ClientSession, url: str) -> bool:
    with contextlib.suppress(aiohttp.ClientError):
        async with session.get(f"{url}/health") as reply:
            return reply.ok
    return False


def peak_megabytes(pid: int) -> float:
    return int(Path(f"/proc/{pid}/status").read_text().partition("VmHWM:")[2].split()[0]) / 1000


def write_table(latency: Mapping[str, np.ndarray], ttft: Mapping[str, np.ndarray]) -> None:
    """Both arguments hold the seconds of every request, for each of `ROUTERS`."""
    peers = [name for name in ROUTERS if name.startswith("sglang")]
    best_peer = min(peers, key=lambda name: latency[name].mean())
    rows = {
        "zoo": "`zoo proxy`",
        best_peer: "SGLang's `cache_aware`, with the best of three thresholds",
    }
    for name, row in rows.items():
        cells = {
            "Mean latency": f"{latency[name].mean():.2f} s",
            "p99 latency": f"{np.percentile(latency[name], 99):.1f} s",
            "p99 TTFT": f"{np.percentile(ttft[name], 99):.2f} s",
        }
        write_row("proxy", row, cells)


async def race(trace: Trace) -> None:
    """The routers run at the same time, each with a fleet of its own."""
    latencies, ttfts = {}, {}

    async def run(name: str, fleet: mock_engines.MockFleet) -> None:
        async with fleet.serving() as backends, router(name, backends) as (url, pid):
            ttft, latency = await mock_engines.replay(trace, url)
            latencies[name], ttfts[name] = latency, ttft
            means = f"latency {latency.mean():.2f} s, TTFT {ttft.mean():.2f} s"
            tails = np.percentile([latency, ttft], 99, axis=1).round(2)
            print(f"{name}: {means}, their p99 {tails}, {peak_megabytes(pid):.0f} MB")

    outcome = simulation.play(solution.stored_policy(zoo.load("inference")), trace)
    print(f"The simulator predicts {outcome.latency.mean():.2f} s for zoo.", flush=True)
    await asyncio.gather(*(run(name, mock_engines.MockFleet(trace)) for name in ROUTERS))
    write_table(latencies, ttfts)


async def overhead() -> None:
    """Backends answer at once. Half of each prompt is shared with other requests."""

    async def answer(request: web.Request) -> web.StreamResponse:
        await request.read()
        response = await mock_engines.stream(request)
        await response.write_eof(mock_engines.EVENT + mock_engines.DONE)
        return response

    prefixes = [secrets.token_hex(PROMPT_TOKENS) for _ in range(50)]

    async def timed(session: aiohttp.ClientSession, url: str, count: int) -> list[float]:
        times = []
        for index in range(count):
            turns = prefixes[index % len(prefixes)], secrets.token_hex(PROMPT_TOKENS)
            body = json.dumps({"model": "mock", "prompt": "".join(turns), "stream": True}).encode()
            started = time.perf_counter()
            async with session.post(f"{url}/v1/completions", data=body) as reply:
                assert (await reply.read()).endswith(mock_engines.DONE)
            times.append(1000 * (time.perf_counter() - started))
        return times

    async with contextlib.AsyncExitStack() as stack:
        enter = stack.enter_async_context
        backends = [await enter(mock_engines.backend(answer)) for _ in range(BACKENDS)]
        session = await enter(aiohttp.ClientSession(headers={"Content-Type": "application/json"}))
        direct = np.median(await timed(session, backends[0], REPEATS))
        for name in ("zoo", "sglang"):
            async with router(name, backends) as (url, pid):
                added = np.percentile(await timed(session, url, REPEATS), [50, 99]) - direct
                started = time.perf_counter()
                await asyncio.gather(*(timed(session, url, 100) for _ in range(CLIENTS)))
                rate = 100 * CLIENTS / (time.perf_counter() - started)
                print(
                    f"{name} adds {added[0]:.2f} ms, p99 {added[1]:.2f} ms; {rate:.0f} requests a "
                    f"second from {CLIENTS} clients; {peak_megabytes(pid):.0f} MB"
                )


if __name__ == "__main__":
    # SGLang's router first tries gRPC on each backend, which the mock engines would log.
    logging.getLogger("aiohttp.server").disabled = True
    parts = chosen(["race", "overhead"])
    if "race" in parts:
        asyncio.run(race(case("chat", 8, "busy")))
    if "overhead" in parts:
        asyncio.run(overhead())
