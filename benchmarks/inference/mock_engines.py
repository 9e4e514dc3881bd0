"""OpenAI servers on loopback that follow the simulator in real time, and a client for them."""

import asyncio
import contextlib
import json
import time
from collections.abc import AsyncIterator, Awaitable, Callable

import aiohttp
import numpy as np
from aiohttp import web

from zoo.problems.inference.instances import Trace, block_counts
from zoo.problems.inference.solvers import engine

Handler = Callable[[web.Request], Awaitable[web.StreamResponse]]
EVENT, DONE = b'data: {"choices":[{"index":0,"text":" a"}]}\n\n', b"data: [DONE]\n\n"


@contextlib.asynccontextmanager
async def backend(complete: Handler) -> AsyncIterator[str]:
    """Serves `complete` for every POST, and yields the address."""

    async def handle(request: web.Request) -> web.StreamResponse:
        if request.method == "POST":
            return await complete(request)
        return web.json_response({"object": "list", "data": [{"id": "mock"}], "model_path": "mock"})

    app = web.Application(client_max_size=64 << 20)
    app.router.add_route("*", "/{path:.*}", handle)
    runner = web.AppRunner(app, access_log=None, handler_cancellation=True, shutdown_timeout=0.01)
    await runner.setup()
    try:
        await web.TCPSite(runner, "127.0.0.1", 0).start()
        yield f"http://127.0.0.1:{runner.addresses[0][1]}"
    finally:
        await runner.cleanup()


async def stream(request: web.Request) -> web.StreamResponse:
    """Begins a stream of events."""
    response = web.StreamResponse(headers={"Content-Type": "text/event-stream"})
    await response.prepare(request)
    return response


class MockFleet:
    """Engines that run a trace's requests. A request gives its position in the trace as `user`."""

    def __init__(self, trace: Trace):
        self._trace, self._engines = trace, engine.for_trace(trace)
        self._changed = np.zeros(self._engines.batches.size, np.int64)
        self._started = [asyncio.Event() for _ in range(len(trace))]
        self._finished = [asyncio.Event() for _ in range(len(trace))]
        self._timer: asyncio.TimerHandle | None = None
        # Numba must not compile while the clock runs.
        scratch = engine.for_trace(trace)
        engine.submit(scratch, 0, 0, 0.0)
        engine.advance(scratch, engine.next_to_advance(scratch)[0], self._changed)

    @contextlib.asynccontextmanager
    async def serving(self) -> AsyncIterator[list[str]]:
        async with contextlib.AsyncExitStack() as stack:
            backends = (backend(self._handler(n)) for n in range(len(self._trace.engines)))
            yield [await stack.enter_async_context(each) for each in backends]

    def _handler(self, replica: int) -> Handler:
        async def complete(request: web.Request) -> web.StreamResponse:
            index = int((await request.json())["user"])
            response = await stream(request)
            engine.submit(self._engines, replica, index, self._catch_up())
            self._catch_up()
            await self._started[index].wait()
            await response.write(EVENT)
            await self._finished[index].wait()
            await response.write(EVENT * (int(self._trace.reply[index]) - 1) + DONE)
            return response

        return complete

    def _catch_up(self) -> float:
        """Runs the engines up to the present, and returns it."""
        loop = asyncio.get_running_loop()
        now = loop.time()
        while (due := engine.next_to_advance(self._engines))[1] <= now:
            for index in self._changed[: engine.advance(self._engines, due[0], self._changed)]:
                self._started[index].set()
                if self._engines.jobs["generated"][index] == self._trace.reply[index]:
                    self._finished[index].set()
        if self._timer:
            self._timer.cancel()
        if due[1] < np.inf:
            self._timer = loop.call_at(due[1], self._catch_up)
        return now


def body_of(trace: Trace, index: int) -> bytes:
    """Returns a request with four characters a token, in which equal blocks are equal text."""
    start, tokens = trace.first_block[index], int(trace.prompt[index])
    keys = trace.blocks[start : start + block_counts(tokens, trace.block_size)]
    text = "".join(f"{key:016x}" * (trace.block_size // 4) for key in keys)[: 4 * tokens]
    return json.dumps(
        {"model": "mock", "prompt": text, "stream": True, "user": str(index)}
    ).encode()


async def replay(trace: Trace, url: str) -> np.ndarray:
    """Sends each request at its time. Returns the TTFTs and the latencies, `[2, requests]`."""

    async def send(session: aiohttp.ClientSession, index: int) -> tuple[float, float]:
        await asyncio.sleep(start + trace.arrival[index] - time.monotonic())
        body, sent = body_of(trace, index), time.monotonic()
        async with session.post(f"{url}/v1/completions", data=body) as reply:
            content, first = await reply.content.readany(), time.monotonic()
            content += await reply.content.read()
        assert content.count(b"choices") == trace.reply[index], content[:200]
        return first - sent, time.monotonic() - sent

    start = time.monotonic()
    async with aiohttp.ClientSession(
        connector=aiohttp.TCPConnector(limit=0),
        timeout=aiohttp.ClientTimeout(),
        headers={"Content-Type": "application/json"},
    ) as session:
        return np.transpose(await asyncio.gather(*(send(session, n) for n in range(len(trace)))))
