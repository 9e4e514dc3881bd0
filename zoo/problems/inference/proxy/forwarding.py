"""Passing a request to a backend and its reply to the client, with retries until it begins."""

import asyncio
import contextlib
import time
from collections.abc import Mapping
from typing import NamedTuple

import aiohttp
from aiohttp import web

from zoo.errors import UserError
from zoo.problems.inference.proxy.connections import Connections
from zoo.problems.inference.proxy.monitoring import Call, Monitor
from zoo.problems.inference.proxy.options import ProxyOptions
from zoo.problems.inference.proxy.pool import Attempt, Backend, Pool
from zoo.problems.inference.proxy.tokens import Prompt, ReplyLength, read_prompt

FAILURES = aiohttp.ClientError, TimeoutError
UNAVAILABLE = 502, 503, 504
# Any other error may be the backend's own, such as a 404 from one that has the wrong model.
_CLIENTS_FAULT = 400, 413, 422
_MOST_DELIVERIES, _UPLOAD_SECONDS = 3, 60
_HOP_BY_HOP = {
    *("connection", "keep-alive", "proxy-authenticate", "proxy-authorization", "proxy-connection"),
    *("te", "trailer", "transfer-encoding", "upgrade"),
}
# The server has decompressed the body, and a compressed reply would hide its length in tokens.
_NOT_FORWARDED = {"host", "content-length", "content-encoding", "accept-encoding", "expect"}


class RefusedError(Exception):
    """Ends a request with this response."""

    def __init__(self, response: web.Response):
        self.response = response


def refusal(status: int, message: str) -> RefusedError:
    """Returns an error of the proxy's own, in the form that OpenAI's clients read."""
    kind = "invalid_request_error" if status < 500 else "server_error"
    error = {"message": message, "type": kind, "param": None, "code": None}
    headers = {"Retry-After": "1"} if status == 503 else {}
    return RefusedError(web.json_response({"error": error}, status=status, headers=headers))


def end_to_end(headers: Mapping[str, str], *dropped: str) -> list[tuple[str, str]]:
    """Returns the headers that are not about one connection, and are not `dropped`."""
    named = headers.get("Connection", "").lower().replace(",", " ").split()
    left_out = {*_HOP_BY_HOP, *named, *dropped}
    return [(name, value) for name, value in headers.items() if name.lower() not in left_out]


async def copy_of(reply: aiohttp.ClientResponse) -> web.Response:
    headers = end_to_end(reply.headers, "content-length")
    return web.Response(body=await reply.read(), status=reply.status, headers=headers)


class _Begun(NamedTuple):
    attempt: Attempt
    reply: aiohttp.ClientResponse
    first_chunk: bytes


class Forwarder:
    def __init__(self, pool: Pool, monitor: Monitor, session: Connections, options: ProxyOptions):
        self._pool, self._monitor, self._session, self._options = pool, monitor, session, options
        self._in_flight = self._queued_bytes = 0

    async def forward(self, request: web.Request) -> web.StreamResponse:
        """aiohttp cancels this if the client leaves, which closes the backend's connection too."""
        call = Call()
        self._in_flight += 1
        try:
            if self._in_flight > self._options.max_requests:
                raise refusal(
                    503, f"{self._options.max_requests:,} requests are in flight already."
                )
            return await self._relay(request, await self._receive_and_begin(request), call)
        except RefusedError as refused:
            call.status = str(refused.response.status)
            return refused.response
        finally:
            self._in_flight -= 1
            self._monitor.record(call)

    async def ask(
        self, backend: Backend, request: web.Request, path: str, body: bytes | None = None
    ) -> aiohttp.ClientResponse:
        """Sends a backend the client's request, and returns once the reply's headers have come."""
        headers = end_to_end(request.headers, *_NOT_FORWARDED)
        return await self._session.request(
            request.method, backend.url + path, data=body, headers=headers
        )

    async def _receive_and_begin(self, request: web.Request) -> _Begun:
        """The body is kept, and counts towards the queue, for as long as it may be sent again."""
        options, chunks, size = self._options, [], 0
        try:
            async with asyncio.timeout(_UPLOAD_SECONDS):
                async for chunk in request.content.iter_any():
                    chunks.append(chunk)
                    size += len(chunk)
                    self._queued_bytes += len(chunk)
                    if max(size, request.content_length or 0) > options.max_request_mib << 20:
                        raise refusal(413, f"The request is over {options.max_request_mib} MiB.")
                    if self._queued_bytes > options.max_queue_mib << 20:
                        raise refusal(503, f"{options.max_queue_mib} MiB of requests are waiting.")
            chunks = [body := b"".join(chunks)]
            prompt = read_prompt(request.path, body, options.block_size)
            return await self._begin(request, body, prompt)
        except (UserError, web.RequestPayloadError) as error:
            raise refusal(400, str(error)) from None
        except TimeoutError:
            raise refusal(408, f"The request took over {_UPLOAD_SECONDS} s to arrive.") from None
        finally:
            self._queued_bytes -= size

    async def _begin(self, request: web.Request, body: bytes, prompt: Prompt) -> _Begun:
        """Tries one backend after another, until a reply begins."""
        last = refusal(503, "No backend is available.")
        tried: list[Backend] = []
        refusers: dict[Backend, int] = {}
        deliveries_left = _MOST_DELIVERIES
        while deliveries_left and (attempt := self._pool.send(prompt, tried, deliveries_left == 1)):
            tried.append(backend := attempt.backend)
            deliveries_left -= 1
            try:
                begun = await self._try(attempt, request, body)
            except FAILURES as error:
                # A request that never reached a backend cannot be what brought it down.
                deliveries_left += isinstance(error, aiohttp.ClientConnectorError)
                last = last if refusers else refusal(502, "No backend answered the request.")
            except RefusedError as refused:
                if refused.response.status in _CLIENTS_FAULT:
                    raise
                last, refusers[backend] = refused, refused.response.status
            else:
                # Only now is it clear that the request itself was sound.
                for refuser, status in refusers.items():
                    refuser.take_out(f"it answered {status} to a request that another accepted")
                return begun
        raise last

    async def _try(self, attempt: Attempt, request: web.Request, body: bytes) -> _Begun:
        backend, status = attempt.backend, "cancelled"
        with contextlib.ExitStack() as unless_begun:
            unless_begun.callback(lambda: self._end(attempt, status))
            try:
                reply = await self.ask(backend, request, request.path_qs, body)
                unless_begun.callback(reply.close)
                if reply.status >= 300:
                    status = str(reply.status)
                    if reply.status in UNAVAILABLE:
                        backend.take_out(f"it answered {status}")
                    raise RefusedError(await copy_of(reply))
                first_chunk = await reply.content.readany()
            except FAILURES as error:
                status = "failed"
                backend.take_out(type(error).__name__)
                raise
            unless_begun.pop_all()
        self._pool.begin(attempt)
        return _Begun(attempt, reply, first_chunk)

    async def _relay(self, request: web.Request, begun: _Begun, call: Call) -> web.StreamResponse:
        (attempt, reply, chunk), length = begun, ReplyLength()
        call.prompt, call.began = attempt.prompt, time.monotonic()
        response = web.StreamResponse(status=reply.status, headers=end_to_end(reply.headers))
        try:
            await response.prepare(request)
            while chunk:
                attempt.backend.spoke = time.monotonic()
                length.add(chunk)
                await response.write(chunk)
                chunk = await reply.content.readany()
        except (*FAILURES, ConnectionError) as error:
            if request.transport and not request.transport.is_closing():
                call.status = "failed"
                attempt.backend.take_out(f"{type(error).__name__} in the middle of a reply")
                # Ending the response properly would pass half a reply off as a whole one.
                request.transport.close()
        finally:
            # Many clients hang up on the last event, before the stream itself has ended.
            if reply.content.at_eof() or length.has_last_event():
                call.status = str(reply.status)
            reply.close()
            call.reply_tokens = length.tokens()
            self._end(attempt, call.status, call.reply_tokens if call.is_whole else 0)
        return response

    def _end(self, attempt: Attempt, status: str, reply_tokens: int = 0) -> None:
        self._pool.finish(attempt, reply_tokens)
        self._monitor.attempts.labels(attempt.backend.url, status).inc()
