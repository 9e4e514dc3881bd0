"""TF Serving's gRPC API: Predict, GetModelMetadata, GetModelStatus and health checks.

A message must arrive whole before its model is known. So while it is uploaded, only the timeout and
the size limit apply, and not the limits of the model's queue.
"""

import asyncio
import contextlib
import functools
from collections.abc import AsyncIterator
from typing import Any

import grpc
import numpy as np
import tensorflow as tf
from google.protobuf.message import DecodeError
from grpc_health.v1 import health, health_pb2, health_pb2_grpc
from tensorflow.core.framework import types_pb2
from tensorflow_serving.apis import get_model_metadata_pb2, get_model_status_pb2, predict_pb2

from zoo.exporting.cancellation import Cancellation
from zoo.exporting.layout import DEFAULT_SIGNATURE
from zoo.exporting.servable import SMALL_REQUEST, Servable, unpacked_size
from zoo.exporting.statuses import ServingError
from zoo.serving.monitoring import Call
from zoo.serving.service import Service

_Health = health_pb2.HealthCheckResponse
_FIELDS = {
    np.dtype(np.float32): (types_pb2.DT_FLOAT, "float_val"),
    np.dtype(np.float64): (types_pb2.DT_DOUBLE, "double_val"),
    np.dtype(np.int32): (types_pb2.DT_INT32, "int_val"),
    np.dtype(np.int64): (types_pb2.DT_INT64, "int64_val"),
    np.dtype(bool): (types_pb2.DT_BOOL, "bool_val"),
    np.dtype(object): (types_pb2.DT_STRING, "string_val"),
}
_VALUES_AT_ONCE = 1 << 15


class GrpcApi:
    def __init__(self, service: Service):
        self._service, self._health = service, health.aio.HealthServicer()
        self._reported: set[str] = set()
        options = {
            "grpc.max_receive_message_length": service.settings.max_bytes,
            "grpc.max_connection_idle_ms": round(1000 * service.settings.idle_seconds),
            "grpc.server_handshake_timeout_ms": round(1000 * service.settings.idle_seconds),
            # Else a second server on the same port would silently share the requests.
            "grpc.so_reuseport": 0,
        }
        self.server = grpc.aio.server(options=list(options.items()))
        health_pb2_grpc.add_HealthServicer_to_server(self._health, self.server)
        # On the wire, a stream of one request is a plain call. Its handler starts before the
        # request has arrived, so the deadline also ends an upload that stalls.
        predict = grpc.stream_unary_rpc_method_handler(self._predict)
        metadata, status = (
            grpc.unary_unary_rpc_method_handler(method, request.FromString, _serialize)
            for method, request in (
                (self._metadata, get_model_metadata_pb2.GetModelMetadataRequest),
                (self._status, get_model_status_pb2.GetModelStatusRequest),
            )
        )
        services = {
            "tensorflow.serving.PredictionService": {
                "Predict": predict,
                "GetModelMetadata": metadata,
            },
            "tensorflow.serving.ModelService": {"GetModelStatus": status},
        }
        self.server.add_generic_rpc_handlers(
            [grpc.method_handlers_generic_handler(*each) for each in services.items()]
        )

    async def report_health(self) -> None:
        """The empty name stands for the whole server, and each other name for a model."""
        live = {"", *self._service.catalog.live_names()}
        for name in live ^ self._reported:
            await self._health.set(name, _Health.SERVING if name in live else _Health.NOT_SERVING)
        self._reported = live

    async def stop(self, grace: float) -> None:
        await self._health.enter_graceful_shutdown()
        await self.server.stop(grace)

    async def _predict(self, _: object, context: Any) -> bytes:
        async with _refusing(context), self._service.call("gRPC", context.peer()) as call:
            request, size = await _read_request(context)
            servable, queue = self._service.find(_model_spec(request), call)
            with queue.memory() as hold:
                hold(size)
                # Even measuring a large request would hold up the event loop.
                unpacked = unpacked_size(request) if size <= SMALL_REQUEST else 0
                is_quick = servable.is_quick(request.model_spec.signature_name, size + unpacked)
                job = functools.partial(self._answer, servable, request, call)
                return await queue.run(job, is_quick)

    def _answer(
        self, servable: Servable, request: Any, call: Call, cancellation: Cancellation
    ) -> bytes:
        outputs = servable.answer(request, self._service.settings.max_bytes, cancellation)
        call.count_rows(outputs)
        outputs = {key: outputs[key] for key in request.output_filter or outputs}
        self._service.check_reply(outputs)
        response = predict_pb2.PredictResponse(
            model_spec={
                "name": call.model_name,
                "version": {"value": int(call.version)},
                "signature_name": request.model_spec.signature_name or DEFAULT_SIGNATURE,
            }
        )
        for key, array in outputs.items():
            _fill(response.outputs[key], array)
        return _serialize(response)

    async def _metadata(self, request: Any, context: Any) -> Any:
        async with _refusing(context):
            spec = _model_spec(request)
            if list(request.metadata_field) != ["signature_def"]:
                raise ServingError.invalid("The only metadata_field is signature_def")
            return self._service.catalog.metadata(spec)

    async def _status(self, request: Any, context: Any) -> Any:
        async with _refusing(context):
            return self._service.catalog.status(_model_spec(request))


async def _read_request(context: Any) -> tuple[Any, int]:
    if (message := await context.read()) is grpc.aio.EOF:
        # gRPC itself ends a call whose message is too large, and is about to cancel this task.
        await asyncio.sleep(1)
        raise ServingError.invalid("The call has no request")
    try:
        return predict_pb2.PredictRequest.FromString(message), len(message)
    except DecodeError:
        raise ServingError.invalid("The request is not a PredictRequest") from None


def _model_spec(request: Any) -> Any:
    if not request.HasField("model_spec"):
        raise ServingError.invalid("Missing ModelSpec")
    return request.model_spec


def _fill(proto: Any, array: np.ndarray) -> None:
    """Fills the typed fields that clients read, such as `float_val`, as TF Serving does."""
    if array.dtype not in _FIELDS:
        proto.CopyFrom(tf.make_tensor_proto(array))
        return
    proto.dtype, field_name = _FIELDS[array.dtype]
    proto.tensor_shape.SetInParent()
    for size in array.shape:
        proto.tensor_shape.dim.add(size=size)
    # Other threads get their turn between the parts.
    values, field = array.ravel(), getattr(proto, field_name)
    for first in range(0, len(values), _VALUES_AT_ONCE):
        field.extend(values[first : first + _VALUES_AT_ONCE].tolist())


def _serialize(message: Any) -> bytes:
    return bytes(message.SerializeToString())


@contextlib.asynccontextmanager
async def _refusing(context: Any) -> AsyncIterator[None]:
    try:
        yield
    except ServingError as error:
        await context.abort(grpc.StatusCode[error.code], str(error))
