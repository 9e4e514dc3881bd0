"""TF Serving's gRPC API: Predict, GetModelMetadata and GetModelStatus."""

import contextlib
from collections.abc import Iterator
from concurrent.futures import Executor
from typing import Any

import grpc
import tensorflow as tf
from tensorflow_serving.apis import model_service_pb2_grpc, predict_pb2, prediction_service_pb2_grpc

from zoo.exporting.layout import DEFAULT_SIGNATURE
from zoo.exporting.servable import TIMEOUT_SECONDS
from zoo.exporting.statuses import ServingError
from zoo.serving.catalog import Catalog


def make_server(catalog: Catalog, workers: Executor, max_bytes: int) -> grpc.Server:
    options = {
        "grpc.max_receive_message_length": max_bytes,
        # Else a second server on the same port would silently share the requests.
        "grpc.so_reuseport": 0,
    }
    server = grpc.server(workers, options=list(options.items()))
    services = _Services(catalog, max_bytes)
    prediction_service_pb2_grpc.add_PredictionServiceServicer_to_server(services, server)
    model_service_pb2_grpc.add_ModelServiceServicer_to_server(services, server)
    return server


class _Services(
    prediction_service_pb2_grpc.PredictionServiceServicer,
    model_service_pb2_grpc.ModelServiceServicer,
):
    def __init__(self, catalog: Catalog, max_bytes: int):
        self._catalog, self._max_bytes = catalog, max_bytes

    def Predict(self, request: Any, context: grpc.ServicerContext) -> Any:
        with _refusing(request, context):
            spec = request.model_spec
            number, servable = self._catalog.find(spec)
            timeout = min(context.time_remaining(), TIMEOUT_SECONDS)
            outputs = servable.answer(request, self._max_bytes, timeout)
            response = predict_pb2.PredictResponse(
                model_spec={
                    "name": spec.name,
                    "version": {"value": number},
                    "signature_name": spec.signature_name or DEFAULT_SIGNATURE,
                }
            )
            for key, array in outputs.items():
                _fill(response.outputs[key], tf.convert_to_tensor(array))
            return response

    def GetModelMetadata(self, request: Any, context: grpc.ServicerContext) -> Any:
        with _refusing(request, context):
            if list(request.metadata_field) != ["signature_def"]:
                raise ServingError.invalid("The only metadata_field is signature_def")
            return self._catalog.metadata(request.model_spec)

    def GetModelStatus(self, request: Any, context: grpc.ServicerContext) -> Any:
        with _refusing(request, context):
            return self._catalog.status(request.model_spec)


_FIELDS = {
    "float32": "float_val",
    "float64": "double_val",
    "int32": "int_val",
    "int64": "int64_val",
    "bool": "bool_val",
    "string": "string_val",
}


def _fill(proto: Any, tensor: tf.Tensor) -> None:
    """Fills the typed fields that clients read, such as `float_val`, as TF Serving does."""
    proto.CopyFrom(tf.make_tensor_proto(tensor.numpy(), tensor.dtype))
    if proto.tensor_content and tensor.dtype.name in _FIELDS:
        proto.ClearField("tensor_content")
        getattr(proto, _FIELDS[tensor.dtype.name]).extend(tensor.numpy().ravel().tolist())


@contextlib.contextmanager
def _refusing(request: Any, context: grpc.ServicerContext) -> Iterator[None]:
    try:
        if not request.HasField("model_spec"):
            raise ServingError.invalid("Missing ModelSpec")
        yield
    except ServingError as error:
        context.abort(grpc.StatusCode[error.code], str(error))
