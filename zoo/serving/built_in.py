"""The server that runs where `tensorflow_model_server` is not installed."""

import asyncio
import contextlib
import gc
import logging
import signal
from collections.abc import Callable

from aiohttp import web

from zoo.errors import UserError, require
from zoo.serving.catalog import Catalog
from zoo.serving.grpc_api import GrpcApi
from zoo.serving.listening import Listening
from zoo.serving.monitoring import Monitor
from zoo.serving.rest_api import RestApi
from zoo.serving.roster import Roster
from zoo.serving.service import Service
from zoo.serving.settings import Settings

_log = logging.getLogger(__name__)

_POLL_SECONDS, _BACKLOG = 1.0, 1024


def run(roster: Roster, listening: Listening, settings: Settings) -> None:
    """Serves until SIGINT or SIGTERM, and then finishes the requests that it has begun."""
    catalog, monitor = Catalog(settings.workers), Monitor(settings.access_log)
    catalog.refresh(roster.models() | roster.canaries())
    for name, base in roster.bases.items():
        require(name in catalog.live_names(), f"{base} holds no version that can be loaded.")
    require(roster.models().keys() & catalog.live_names(), "None of the models can be loaded.")

    def refresh() -> None:
        try:
            catalog.refresh(roster.models() | roster.canaries())
        except Exception:  # Whatever happens to the files, the live models go on serving.
            _log.exception("The models could not be refreshed.")

    # Otherwise every full garbage collection would scan TensorFlow's objects and stall requests.
    gc.freeze()
    service = Service(catalog, monitor, settings)
    asyncio.run(_serve(service, listening, refresh))


async def _serve(service: Service, listening: Listening, refresh: Callable[[], None]) -> None:
    stop, grace = asyncio.Event(), service.settings.request_timeout
    for number in (signal.SIGINT, signal.SIGTERM):
        asyncio.get_running_loop().add_signal_handler(number, stop.set)
    api, rpc = RestApi(service), GrpcApi(service)
    rest = web.ServerRunner(
        web.Server(api.handle, access_log=None, handler_cancellation=True), shutdown_timeout=grace
    )
    await rest.setup()
    refreshing: asyncio.Future[None] | None = None
    try:
        try:
            await web.TCPSite(
                rest, listening.host, listening.rest_api_port, backlog=_BACKLOG
            ).start()
            rpc.server.add_insecure_port(listening.address(listening.port))
        except (OSError, RuntimeError) as error:
            raise UserError(f"A port was taken while the models loaded: {error}") from None
        await rpc.report_health()
        await rpc.server.start()
        _log.info(
            "%s", listening.announcement("zoo's built-in server", service.catalog.live_names())
        )
        while not stop.is_set():
            # Loading a version may take many seconds, during which the other duties go on.
            if refreshing is None or refreshing.done():
                refreshing = asyncio.ensure_future(asyncio.to_thread(refresh))
            api.idle.sweep(rest.server.connections if rest.server else ())
            await rpc.report_health()
            with contextlib.suppress(TimeoutError):
                await asyncio.wait_for(stop.wait(), _POLL_SECONDS)
    finally:
        for site in rest.sites:
            await site.stop()
        # Once it is cleaning up, aiohttp reads no more of a request that is still arriving.
        await asyncio.gather(rpc.stop(grace), api.drain(grace))
        await rest.cleanup()
