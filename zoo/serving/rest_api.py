"""TF Serving's REST API: predict, status, metadata and metrics."""

import asyncio
import contextlib
import functools
import json
import re
from collections.abc import Callable
from typing import Any

from aiohttp import hdrs, web
from google.protobuf import json_format
from google.protobuf.message import Message
from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4
from tensorflow_serving.apis import model_pb2

from zoo.core.types import Json
from zoo.exporting.cancellation import Cancellation
from zoo.exporting.deployment import METRICS_PATH
from zoo.exporting.servable import SMALL_REQUEST, Servable
from zoo.exporting.statuses import ServingError
from zoo.serving import rest_format
from zoo.serving.catalog import Catalog
from zoo.serving.connections import IdleConnections
from zoo.serving.helpers import Helpers
from zoo.serving.monitoring import Call
from zoo.serving.service import Service

# Python runs one thread at a time, and JSON of this size takes it about 10 ms.
_LARGE_BODY, _LARGE_REPLY_VALUES = 1 << 18, 1 << 14
_ROUTE = re.compile(
    r"/v1/models/(?P<name>[^/:]+)(/versions/(?P<version>[0-9]{1,18})|/labels/(?P<label>[^/:]+))?"
    r"(?P<action>:predict|/metadata|)"
)


class RestApi:
    def __init__(self, service: Service):
        self._service, self.idle = service, IdleConnections(service.settings.idle_seconds)
        self._is_draining = False
        self._helpers: Callable[[str], Helpers] = functools.cache(
            lambda _: Helpers(service.settings.workers)
        )
        """Each model has its own, so that it never waits for those of another."""

    async def handle(self, request: web.BaseRequest) -> web.Response:
        with self.idle.busy(request.protocol):
            try:
                response = await self._respond(request)
            except ServingError as error:
                response = _reply(json.dumps({"error": str(error)}), error.http_status)
        # After a refusal, the rest of the body may never come.
        if self._is_draining or not request.content.is_eof():
            response.force_close()
        return response

    async def drain(self, seconds: float) -> None:
        """Closes each connection after its next reply, and waits for the requests in progress."""
        self._is_draining = True
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(seconds):
                while self.idle.is_any_busy():
                    await asyncio.sleep(0.05)

    async def _respond(self, request: web.BaseRequest) -> web.Response:
        if (request.method, request.path) == ("GET", METRICS_PATH):
            headers = {"Content-Type": CONTENT_TYPE_PLAIN_0_0_4}
            return web.Response(body=self._service.monitor.metrics(), headers=headers)
        spec, action = _route(request)
        if action == ":predict":
            return _reply(await self._predict(request, spec))
        return _reply(json.dumps(_describe(self._service.catalog, spec, action)))

    async def _predict(self, request: web.BaseRequest, spec: model_pb2.ModelSpec) -> str:
        async with self._service.call("REST", request.remote or "") as call:
            servable, queue = self._service.find(spec, call)
            self._check_size(request.content_length or 0)
            queue.require_room(request.content_length or 0)
            with queue.memory() as hold:
                body = await self._read(request, hold)
                answer = functools.partial(self._answer, servable, self._helpers(spec.name), call)
                if len(body) > SMALL_REQUEST:
                    return await queue.run(functools.partial(answer, body), is_quick=False)
                parsed = rest_format.read_request(body, servable.dtypes)
                is_quick = servable.is_quick(parsed.signature, len(body))
                return await queue.run(functools.partial(answer, parsed), is_quick)

    async def _read(self, request: web.BaseRequest, hold: Callable[[int], None]) -> bytearray:
        body = bytearray()
        try:
            # curl waits a second for this before it sends a large body.
            if request.headers.get(hdrs.EXPECT, "").lower() == "100-continue":
                await request.writer.write(b"HTTP/1.1 100 Continue\r\n\r\n")
            async for chunk in request.content.iter_any():
                self._check_size(len(body) + len(chunk))
                hold(len(chunk))
                body += chunk
        except (web.RequestPayloadError, ConnectionError):
            raise ServingError.invalid("Malformed request: the body could not be read") from None
        return body

    def _check_size(self, size: int) -> None:
        if size > (settings := self._service.settings).max_bytes:
            message = f"The request is over the limit of {settings.max_request_mib} MiB"
            raise ServingError("RESOURCE_EXHAUSTED", message, http_status=413)

    def _answer(
        self,
        servable: Servable,
        helpers: Helpers,
        call: Call,
        request: bytearray | rest_format.Request,
        cancellation: Cancellation,
    ) -> str:
        def convert(is_large: bool, function: Callable[..., Any], *arguments: Any) -> Any:
            cancellation.check()
            return helpers.call(function, *arguments) if is_large else function(*arguments)

        if isinstance(request, bytearray):
            is_large = len(request) > _LARGE_BODY
            request = convert(is_large, rest_format.read_request, request, servable.dtypes)
        name, inputs, as_rows = request
        outputs = servable.predict(name, inputs, cancellation)
        call.count_rows(outputs)
        self._service.check_reply(outputs)
        is_large = sum(array.size for array in outputs.values()) > _LARGE_REPLY_VALUES
        return str(convert(is_large, rest_format.write_reply, outputs, as_rows))


def _route(request: web.BaseRequest) -> tuple[model_pb2.ModelSpec, str]:
    if not request.path.startswith("/v1/"):
        raise ServingError("NOT_FOUND", "Not Found")
    match = _ROUTE.fullmatch(request.path.encode(errors="replace").decode())
    if not match or request.method != ("POST" if match["action"] == ":predict" else "GET"):
        raise ServingError.invalid(f"Malformed request: {request.method} {request.path}")
    spec = model_pb2.ModelSpec(name=match["name"])
    if match["version"]:
        spec.version.value = int(match["version"])
    elif match["label"]:
        spec.version_label = match["label"]
    return spec, match["action"]


def _describe(catalog: Catalog, spec: model_pb2.ModelSpec, action: str) -> Json:
    if action != "/metadata":
        return _as_json(catalog.status(spec))
    metadata = _as_json(catalog.metadata(spec))
    del metadata["metadata"]["signature_def"]["@type"]
    return metadata


def _as_json(message: Message) -> Json:
    return json_format.MessageToDict(
        message, always_print_fields_with_no_presence=True, preserving_proto_field_name=True
    )


def _reply(text: str, status: int = 200) -> web.Response:
    return web.Response(body=f"{text}\n".encode(), status=status, content_type="application/json")
