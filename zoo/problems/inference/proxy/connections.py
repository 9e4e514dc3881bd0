"""The proxy's connections to its backends, which are kept open between requests."""

import contextlib
import time
import types
from collections.abc import AsyncIterator
from typing import Any

import aiohttp

CONNECT_SECONDS = 3
# Engines close an idle connection after 5 s.
_KEEPALIVE_SECONDS = 2
# A backend that hangs up any later has probably been working on the request.
_CLOSING_SECONDS = 1


class Connections:
    """Sends requests, and repeats one that met a connection which the backend was closing.

    That is no fault of the backend: llama-server closes a connection after each streamed reply.
    """

    def __init__(self, kept: aiohttp.ClientSession, fresh: aiohttp.ClientSession):
        self._kept, self._fresh = kept, fresh

    async def request(self, method: str, url: str, **further: Any) -> aiohttp.ClientResponse:
        """Returns once the reply's headers have come."""
        further["allow_redirects"] = False
        connection, sent = {"is_reused": False}, time.monotonic()
        try:
            return await self._kept.request(method, url, trace_request_ctx=connection, **further)
        except (aiohttp.ServerDisconnectedError, aiohttp.ClientOSError, ConnectionResetError):
            if connection["is_reused"] and time.monotonic() - sent < _CLOSING_SECONDS:
                # If the backend is gone, the first error stands: this request may have crashed it.
                with contextlib.suppress(aiohttp.ClientConnectorError):
                    return await self._fresh.request(method, url, **further)
            raise


@contextlib.asynccontextmanager
async def opened(read_timeout: float) -> AsyncIterator[Connections]:
    def session(connector: aiohttp.TCPConnector, *traces: aiohttp.TraceConfig) -> Any:
        return aiohttp.ClientSession(
            connector=connector,
            timeout=aiohttp.ClientTimeout(sock_connect=CONNECT_SECONDS, sock_read=read_timeout),
            cookie_jar=aiohttp.DummyCookieJar(),  # One client's cookies must not go to another.
            skip_auto_headers=["Accept-Encoding"],
            auto_decompress=False,
            trace_configs=list(traces),
        )

    trace = aiohttp.TraceConfig()
    trace.on_connection_reuseconn.append(_note_reuse)
    async with (
        session(aiohttp.TCPConnector(limit=0, keepalive_timeout=_KEEPALIVE_SECONDS), trace) as kept,
        session(aiohttp.TCPConnector(limit=0, force_close=True)) as fresh,
    ):
        yield Connections(kept, fresh)


async def _note_reuse(_: object, context: types.SimpleNamespace, __: object) -> None:
    context.trace_request_ctx["is_reused"] = True
