"""The server that runs where `tensorflow_model_server` is not installed."""

import asyncio
import contextlib
import gc
import logging
import signal
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from aiohttp import web

from zoo.errors import UserError, require
from zoo.exporting.servable import TIMEOUT_SECONDS
from zoo.serving import grpc_api, rest_api
from zoo.serving.catalog import Catalog
from zoo.serving.listening import Listening

_log = logging.getLogger(__name__)

_POLL_SECONDS = 1.0
# Many more than there are cores, so that a quick request need not wait behind slow ones.
_WORKERS = 32


def run(bases: Mapping[str, Path], listening: Listening) -> None:
    """Serves until SIGINT or SIGTERM, and then finishes the requests that it has begun."""
    catalog = Catalog(bases)
    catalog.refresh()
    for name, base in bases.items():
        require(catalog.is_live(name), f"{base} holds no version that can be loaded.")
    # Otherwise every full garbage collection would scan TensorFlow's objects and stall requests.
    gc.freeze()
    with ThreadPoolExecutor(_WORKERS) as workers:
        asyncio.run(_serve(catalog, workers, listening))


async def _serve(catalog: Catalog, workers: ThreadPoolExecutor, listening: Listening) -> None:
    stop = asyncio.Event()
    for number in (signal.SIGINT, signal.SIGTERM):
        asyncio.get_running_loop().add_signal_handler(number, stop.set)
    application = rest_api.make_application(catalog, workers, listening.max_bytes)
    rest = web.AppRunner(application, access_log=None, shutdown_timeout=TIMEOUT_SECONDS)
    rpc = grpc_api.make_server(catalog, workers, listening.max_bytes)
    await rest.setup()
    try:
        try:
            await web.TCPSite(rest, listening.host, listening.rest_api_port).start()
            rpc.add_insecure_port(listening.address(listening.port))
        except (OSError, RuntimeError) as error:
            raise UserError(f"A port was taken while the models loaded: {error}") from None
        rpc.start()
        _log.info("%s", listening.announcement("zoo's built-in server", catalog.bases))
        while not stop.is_set():
            await asyncio.to_thread(catalog.refresh)
            with contextlib.suppress(TimeoutError):
                await asyncio.wait_for(stop.wait(), _POLL_SECONDS)
    finally:
        stopped = rpc.stop(TIMEOUT_SECONDS)
        await rest.cleanup()
        stopped.wait()
