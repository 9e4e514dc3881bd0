"""TF Serving's REST API: predict, status and metadata."""

import asyncio
import json
import logging
import re
from concurrent.futures import Executor

import numpy as np
import tensorflow as tf
from aiohttp import web
from google.protobuf import json_format
from google.protobuf.message import Message
from tensorflow_serving.apis import model_pb2

from zoo.core.types import Json
from zoo.exporting.layout import DEFAULT_SIGNATURE
from zoo.exporting.statuses import ServingError
from zoo.serving import rest_format
from zoo.serving.catalog import Catalog

_log = logging.getLogger(__name__)

_ROUTE = re.compile(
    r"/v1/models/(?P<name>[^/:]+)(/versions/(?P<version>[0-9]{1,18})|/labels/(?P<label>[^/:]+))?"
    r"(?P<action>:predict|/metadata|)"
)


def make_application(catalog: Catalog, workers: Executor, max_bytes: int) -> web.Application:
    async def handle(request: web.Request) -> web.Response:
        try:
            spec, action = _route(request)
            if action == ":predict":
                if (request.content_length or 0) > max_bytes:
                    raise web.HTTPRequestEntityTooLarge(max_bytes, request.content_length or 0)
                body = await request.read()
                loop = asyncio.get_running_loop()
                return _reply(await loop.run_in_executor(workers, _predict, catalog, spec, body))
            return _reply(json.dumps(_describe(catalog, spec, action)))
        except ServingError as error:
            return _refusal(str(error), error.http_status)
        except web.HTTPRequestEntityTooLarge:
            return _refusal(f"The request is over the limit of {max_bytes >> 20} MiB", 413)
        except (web.RequestPayloadError, ConnectionError):
            return _refusal("Malformed request: the body could not be read", 400)
        except Exception:
            _log.exception("A request failed.")
            return _refusal("Internal error", 500)

    application = web.Application(client_max_size=max_bytes)
    application.router.add_route("*", "/{path:(?s:.*)}", handle)
    return application


def _route(request: web.Request) -> tuple[model_pb2.ModelSpec, str]:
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


def _predict(catalog: Catalog, spec: model_pb2.ModelSpec, body: bytes) -> str:
    content = rest_format.parse_body(body)
    servable = catalog.find(spec).servable
    name = content.get("signature_name") or DEFAULT_SIGNATURE
    if name not in servable.signatures:
        raise ServingError.invalid(f'Serving signature name: "{name}" not found in signature def')
    dtypes = {
        key: np.dtype(tf.as_dtype(tensor.dtype).as_numpy_dtype)
        for key, tensor in servable.signatures[name].inputs.items()
    }
    if not dtypes:
        raise ServingError.invalid(f"Failed to get input map for signature: {name}")
    outputs = servable.predict(name, rest_format.read_inputs(content, dtypes))
    return json.dumps(rest_format.write_outputs(outputs, as_rows="instances" in content))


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


def _refusal(message: str, status: int) -> web.Response:
    return _reply(json.dumps({"error": message}), status)
