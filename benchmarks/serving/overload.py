"""One model gets far more than it can serve, while a second process times another model.

python -m benchmarks.serving.overload
"""

import asyncio
import collections
import contextlib
import multiprocessing
import tempfile
import time
from collections.abc import Awaitable, Callable
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import aiohttp
import grpc
import numpy as np

from benchmarks.data import offer_help
from benchmarks.serving.clients import PREDICT, Server, as_body, as_message, connect, serving
from zoo.core.types import Arrays

SECONDS, PATIENCE, LARGE_CLIENTS = 15, 2, 200
Send = Callable[[float], Awaitable[str]]
"""Sends one request, gives up after so many seconds, and returns the outcome."""


def probe(port: int, body: bytes, seconds: float) -> list[float]:
    post, times, end = connect(port), [], time.monotonic() + seconds
    while (started := time.monotonic()) < end:
        assert post("balancing", body)[0] == 200
        times.append(time.monotonic() - started)
        time.sleep(0.02)
    return times


def over_rest(session: aiohttp.ClientSession, server: Server, name: str, request: Arrays) -> Send:
    url, body = f"http://127.0.0.1:{server.port}/v1/models/{name}:predict", as_body(request)

    async def send(patience: float) -> str:
        try:
            async with asyncio.timeout(patience), session.post(url, data=body) as response:
                await response.read()
                return str(response.status)
        except TimeoutError:
            return "gave up"
        except aiohttp.ClientError:
            return "cut off"

    return send


def over_grpc(channel: grpc.aio.Channel, name: str, request: Arrays, example: Arrays) -> Send:
    call, message = channel.unary_unary(PREDICT), as_message(name, request, "", example)

    async def send(patience: float) -> str:
        try:
            await call(message, timeout=patience)
        except grpc.aio.AioRpcError as error:
            return error.code().name
        return "OK"

    return send


async def tenfold(send: Send, patience: float) -> Callable[[], Awaitable[list[str]]]:
    """Measures what the model can serve, and returns a flood of ten times as many requests."""
    started = time.monotonic()
    await asyncio.gather(*(send(60) for _ in range(12)))
    rate = 10 * 12 / (time.monotonic() - started)

    async def flood() -> list[str]:
        sent, start = [], time.monotonic()
        for number in range(int(rate * SECONDS)):
            await asyncio.sleep(start + number / rate - time.monotonic())
            sent.append(
                asyncio.create_task(send(min(patience, start + SECONDS + 1 - time.monotonic())))
            )
        return await asyncio.gather(*sent)

    return flood


def crowd(send: Send) -> Callable[[], Awaitable[list[str]]]:
    """Returns a flood of clients, each of which asks again two seconds after a reply."""

    async def client(end: float) -> list[str]:
        outcomes = []
        while (left := end - time.monotonic()) > 0:
            outcomes.append(await send(left))
            await asyncio.sleep(min(2, end - time.monotonic()))
        return outcomes

    async def flood() -> list[str]:
        clients = (client(time.monotonic() + SECONDS) for _ in range(LARGE_CLIENTS))
        return [outcome for each in await asyncio.gather(*clients) for outcome in each]

    return flood


def seconds_until_idle(server: Server) -> float:
    """Idle means under a fifth of a core for a quarter of a second."""
    left = time.monotonic()
    while True:
        since, before = time.monotonic(), server.cpu_seconds()
        time.sleep(0.25)
        if server.cpu_seconds() - before < 0.05:
            return since - left


async def run(server: Server, examples: dict[str, Arrays], graph: Arrays) -> None:
    ten_graphs = {key: np.repeat(rows, 10, axis=0) for key, rows in graph.items()}
    table = {key: np.repeat(rows, 100_000, axis=0) for key, rows in examples["uplift"].items()}
    async with contextlib.AsyncExitStack() as stack:
        connector = aiohttp.TCPConnector(limit=0)
        session = await stack.enter_async_context(aiohttp.ClientSession(connector=connector))
        channel = await stack.enter_async_context(grpc.aio.insecure_channel(server.grpc_address))
        pool = stack.enter_context(ProcessPoolExecutor(1, multiprocessing.get_context("spawn")))
        pool.submit(probe, server.port, b"", 0).result()
        rest = over_rest(session, server, "offloading", ten_graphs)
        rpc = over_grpc(channel, "offloading", ten_graphs, examples["offloading"])
        floods = {
            f"REST, tenfold, leaving after {PATIENCE} s": await tenfold(rest, PATIENCE),
            "REST, tenfold, patient": await tenfold(rest, SECONDS),
            f"gRPC, tenfold, leaving after {PATIENCE} s": await tenfold(rpc, PATIENCE),
            "gRPC, tenfold, patient": await tenfold(rpc, SECONDS),
            f"REST, {LARGE_CLIENTS} clients with {len(as_body(table)) / 1e6:.1f} MB": crowd(
                over_rest(session, server, "uplift", table)
            ),
            f"gRPC, {LARGE_CLIENTS} clients with the same rows": crowd(
                over_grpc(channel, "uplift", table, examples["uplift"])
            ),
        }
        print("load | outcomes | other model's median / 99th percentile, ms | MB | idle after, s")
        for name, flood in floods.items():
            probing = pool.submit(probe, server.port, as_body(examples["balancing"]), SECONDS)
            flooding, memory = asyncio.ensure_future(flood()), []
            while not (await asyncio.wait([flooding], timeout=3))[0]:
                memory.append(await asyncio.to_thread(server.resident_megabytes))
            idle = await asyncio.to_thread(seconds_until_idle, server)
            median, slow = 1000 * np.percentile(probing.result(), [50, 99])
            outcomes = dict(collections.Counter(flooding.result()))
            print(
                f"{name} | {outcomes} | {median:.0f} / {slow:.0f} | {memory} | {idle:.2f}",
                flush=True,
            )


def main() -> None:
    # The process that times the other model imports this module, and needs no TensorFlow.
    from benchmarks.serving import exports
    from benchmarks.serving.typical import MAKERS

    exports.export_missing()
    names = "offloading", "balancing", "uplift"
    examples = {name: exports.examples(name)["serving_default"] for name in names}
    _, graph = MAKERS["offloading"](1, np.random.default_rng(0))["serving_default"]
    with tempfile.TemporaryDirectory() as folder:
        for name in names:
            Path(folder, name).symlink_to(exports.FOLDER / name)
        with serving(Path(folder)) as server:
            asyncio.run(run(server, examples, graph))


if __name__ == "__main__":
    offer_help()
    main()
