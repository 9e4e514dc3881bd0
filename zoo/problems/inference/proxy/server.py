"""The proxy's routes, and starting and stopping it."""

import asyncio
import contextlib
import dataclasses
import gc
import logging
import os
import resource
import signal
import socket
import tempfile
import time
from pathlib import Path

import aiohttp
import prometheus_client as prometheus
from aiohttp import web

from zoo.core.types import Json
from zoo.errors import UserError, require, require_choice
from zoo.problems.inference.instances import ENGINE_LIMITS
from zoo.problems.inference.proxy import connections, forwarding
from zoo.problems.inference.proxy.connections import CONNECT_SECONDS, Connections
from zoo.problems.inference.proxy.forwarding import Forwarder, refusal
from zoo.problems.inference.proxy.monitoring import Monitor
from zoo.problems.inference.proxy.options import ProxyOptions
from zoo.problems.inference.proxy.pool import Backend, Pool
from zoo.problems.inference.proxy.tokens import PROMPT_FIELDS, read_prompt
from zoo.problems.inference.solvers.policies import Policy
from zoo.serving.listening import address, free_port

_log = logging.getLogger(__name__)

_RECENT_SECONDS, _BACKLOG = 2, 1024
_PROBE_SECONDS = 1.0
# aiohttp waits this long twice before it gives up on the requests in flight.
_SHUTDOWN_SECONDS = 30


def run(policy: Policy, options: ProxyOptions) -> None:
    """Serves until SIGINT or SIGTERM, and then finishes the requests that it has begun."""
    pool, port = Pool(policy, options), free_port(options.host, options.port)
    # Each request takes two sockets, and the usual limit is 1,024.
    most_files = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    with contextlib.suppress(ValueError):
        resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))
    os.umask(0o077)  # Whoever can add a backend can read the clients' prompts and keys.
    with contextlib.ExitStack() as stack:
        log = stack.enter_context(open(options.trace_log, "ab", 0)) if options.trace_log else None
        folder = stack.enter_context(tempfile.TemporaryDirectory(prefix="zoo-proxy-"))
        admin_socket = options.admin_socket or str(Path(folder, "admin.sock"))
        options = dataclasses.replace(options, port=port, admin_socket=admin_socket)
        asyncio.run(_serve(pool, Monitor(pool, log), options, policy))


async def _serve(pool: Pool, monitor: Monitor, options: ProxyOptions, policy: Policy) -> None:
    _compile_kernels(Pool(policy, options))
    gc.freeze()
    stop = asyncio.Event()
    for number in (signal.SIGINT, signal.SIGTERM):
        asyncio.get_running_loop().add_signal_handler(number, stop.set)
    async with connections.opened(options.timeout) as session, contextlib.AsyncExitStack() as stack:
        app = _public_app(pool, monitor, Forwarder(pool, monitor, session, options))
        public = web.AppRunner(
            app, access_log=None, handler_cancellation=True, shutdown_timeout=_SHUTDOWN_SECONDS
        )
        admin = web.AppRunner(_admin_app(pool, options), access_log=None)
        for runner in (admin, public):
            await runner.setup()
            stack.push_async_callback(runner.cleanup)
        with socket.socket(socket.AF_UNIX) as probe, contextlib.suppress(OSError):
            is_taken = probe.connect_ex(str(options.admin_socket)) == 0
            require(not is_taken, f"{options.admin_socket} is in use. Give another --admin_socket.")
        try:
            await web.UnixSite(admin, str(options.admin_socket)).start()
        except OSError as error:
            raise UserError(f"Cannot listen on {options.admin_socket}: {error}.") from None
        await web.TCPSite(public, options.host, options.port, backlog=_BACKLOG).start()
        _log.info("The admin socket is %s", options.admin_socket)
        _log.info("The proxy listens at http://%s", address(options.host, options.port))
        stack.callback(asyncio.create_task(_probe_quiet_backends(pool, session)).cancel)
        await stop.wait()


async def _probe_quiet_backends(pool: Pool, session: Connections) -> None:
    """A reply that is not streamed is silent for long, so only a probe shows a frozen backend."""

    async def probe(backend: Backend) -> None:
        try:
            url = f"{backend.url}/v1/models"
            async with asyncio.timeout(CONNECT_SECONDS), await session.request("GET", url):
                backend.is_frozen = False
        except TimeoutError:
            backend.is_frozen = True
            backend.take_out(f"it answered no probe within {CONNECT_SECONDS} s")
        except aiohttp.ClientError:  # A request fails at once there, and is retried elsewhere.
            backend.is_frozen = False

    while True:
        await asyncio.sleep(_PROBE_SECONDS)
        recently = time.monotonic() - _PROBE_SECONDS
        owing = (x for x in pool.serving() if x.state["in_flight"] or x.is_frozen)
        await asyncio.gather(*(probe(x) for x in owing if x.is_frozen or x.spoke < recently))


def _compile_kernels(scratch: Pool) -> None:
    """Routes requests through a pool that is then thrown away, so no client waits for Numba."""
    for stream in (b"false", b"true"):
        prompt = read_prompt("/v1/completions", b'{"prompt": "", "stream": %s}' % stream, 1)
        if attempt := scratch.send(prompt, (), is_last=False):
            scratch.begin(attempt)
            scratch.finish(attempt)


def _public_app(pool: Pool, monitor: Monitor, forwarder: Forwarder) -> web.Application:
    async def from_any_backend(request: web.Request, path: str) -> web.Response:
        for backend in sorted(pool.serving(), key=lambda backend: not backend.is_up()):
            with contextlib.suppress(*forwarding.FAILURES):
                async with asyncio.timeout(CONNECT_SECONDS):
                    response = await forwarding.copy_of(await forwarder.ask(backend, request, path))
                if response.status not in forwarding.UNAVAILABLE:
                    return response
        return refusal(503, "No backend is available.").response

    async def pass_on(request: web.Request) -> web.Response:
        return await from_any_backend(request, request.path_qs)

    async def health(request: web.Request) -> web.Response:
        recently = time.monotonic() - _RECENT_SECONDS
        if not any(x.answered > recently and not x.rest for x in pool.serving()):
            response = await from_any_backend(request, "/v1/models")
            if response.status in forwarding.UNAVAILABLE:
                return response
        return web.json_response({"status": "ok"})

    async def metrics(_: web.Request) -> web.Response:
        headers = {"Content-Type": prometheus.CONTENT_TYPE_LATEST}
        return web.Response(body=prometheus.generate_latest(monitor.registry), headers=headers)

    async def unknown(_: web.Request) -> web.Response:
        served = f"POST {', '.join(PROMPT_FIELDS)}, and GET /v1/models, /health and /metrics"
        return refusal(404, f"There is no such route. The proxy serves {served}.").response

    app = web.Application()
    for route in PROMPT_FIELDS:
        # A browser asks with OPTIONS whether it may post.
        app.add_routes([web.post(route, forwarder.forward), web.options(route, pass_on)])
    app.add_routes([web.get("/v1/models", pass_on), web.get("/health", health)])
    app.add_routes([web.get("/metrics", metrics), web.route("*", "/{rest:.*}", unknown)])
    return app


def _admin_app(pool: Pool, options: ProxyOptions) -> web.Application:
    async def change(request: web.Request) -> web.Response:
        try:
            given: Json = {name: str(value) for name, value in (await request.post()).items()}
            url = given.pop("url", "")
            require(url, "Name the backend in a form, as in curl -d url=http://127.0.0.1:8000.")
            for name in given:
                require_choice("A setting", name, list(ENGINE_LIMITS))
            if request.path == "/drain":
                pool.drain(url)
            else:
                pool.add(url, dataclasses.replace(options, **given).engines(1)[0])
        except UserError as error:
            return refusal(400, str(error)).response
        return await backends(request)

    async def backends(_: web.Request) -> web.Response:
        return web.json_response([backend.describe() for backend in pool.backends.values()])

    app = web.Application()
    app.add_routes(
        [web.get("/backends", backends), web.post("/add", change), web.post("/drain", change)]
    )
    return app
