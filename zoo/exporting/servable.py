"""Running one version of an export as TF Serving does: as a graph in a session, fed by name."""

import weakref
from collections.abc import Iterator, Mapping
from pathlib import Path

import numpy as np
import tensorflow as tf
from tensorflow.core.protobuf import meta_graph_pb2
from tensorflow_serving.apis import predict_pb2, prediction_log_pb2

from zoo.core.problem import Endpoint
from zoo.core.types import Arrays
from zoo.exporting.layout import DEFAULT_SIGNATURE, EXTRA_FOLDER, WARMUP_FILE
from zoo.exporting.statuses import ServingError

TIMEOUT_SECONDS = 30.0
"""TF Serving's default timeout. A request that exceeds it is cancelled."""

# Hide the loader's deprecation warning: its replacement does not run graphs as TF Serving does.
tf.get_logger().addFilter(lambda record: "saved_model.loader_impl" not in record.getMessage())


class Servable:
    """A loaded SavedModel. It is thread-safe, and unloads when its last reference is dropped."""

    def __init__(self, folder: Path):
        self.folder = folder
        graph = tf.Graph()
        self._session = tf.compat.v1.Session(graph=graph)
        weakref.finalize(self, self._session.close)
        with graph.as_default():
            loaded = tf.compat.v1.saved_model.load(self._session, ["serve"], str(folder))
        self.signatures: dict[str, meta_graph_pb2.SignatureDef] = dict(loaded.signature_def)

    def predict(self, name: str, request: Arrays, timeout: float = TIMEOUT_SECONDS) -> Arrays:
        """Runs the signature `name` on a request. String outputs are returned as bytes."""
        signature = self.signatures[name]
        for key, tensor in signature.inputs.items():
            declared = tf.TensorShape(tensor.tensor_shape)
            if not declared.is_compatible_with(np.shape(request[key])):
                found = list(np.shape(request[key]))
                raise ServingError.invalid(f"Input {key} must have shape {declared}, not {found}")
        feed = {tensor.name: request[key] for key, tensor in signature.inputs.items()}
        fetches = {key: tensor.name for key, tensor in signature.outputs.items()}
        options = tf.compat.v1.RunOptions(timeout_in_ms=max(1, round(1000 * timeout)))
        try:
            return dict(self._session.run(fetches, feed, options))
        except tf.errors.OpError as error:
            raise ServingError.from_tensorflow(error.error_code, error.message) from error

    def answer(
        self, request: predict_pb2.PredictRequest, max_values: int, timeout: float = TIMEOUT_SECONDS
    ) -> Arrays:
        """Validates a gRPC request, runs it, and returns the outputs that it asks for."""
        name = request.model_spec.signature_name or DEFAULT_SIGNATURE
        if name not in self.signatures:
            raise ServingError("FAILED_PRECONDITION", f'Serving signature key "{name}" not found.')
        inputs, outputs = self.signatures[name].inputs, self.signatures[name].outputs
        if set(request.inputs) != set(inputs):
            raise ServingError.invalid(
                f"input size does not match signature. Sent extra: "
                f"{{{','.join(sorted(set(request.inputs) - set(inputs)))}}}. Missing but required: "
                f"{{{','.join(sorted(set(inputs) - set(request.inputs)))}}}."
            )
        for key in request.output_filter:
            if key not in outputs:
                raise ServingError.invalid(f"output tensor alias not found in signature: {key}")
        # A TensorProto can fill any shape from one value, so a small message can be huge unpacked.
        if sum(map(_size, request.inputs.values())) > max_values:
            raise ServingError("RESOURCE_EXHAUSTED", "The request's tensors are too large")
        arrays = {key: _to_array(key, request.inputs[key], inputs[key].dtype) for key in inputs}
        reply = self.predict(name, arrays, timeout)
        return {key: reply[key] for key in request.output_filter or reply}

    def warm_up(self) -> int:
        """Replays the warm-up records, and returns their number."""
        requests = list(_warmup_requests(self.folder / EXTRA_FOLDER / WARMUP_FILE))
        for request in requests:
            self.answer(request, max_values=2**31)
        return len(requests)


def write_warmup(endpoints: Mapping[str, Endpoint], path: Path) -> None:
    """Writes TF Serving's warm-up file, with each signature's example request as one record."""
    with tf.io.TFRecordWriter(str(path)) as writer:
        for name, endpoint in endpoints.items():
            log = prediction_log_pb2.PredictionLog()
            log.predict_log.request.model_spec.signature_name = name
            for key, rows in endpoint.example.items():
                tensor = tf.make_tensor_proto(rows, endpoint.inputs[key].dtype)
                log.predict_log.request.inputs[key].CopyFrom(tensor)
            writer.write(log.SerializeToString())


def _warmup_requests(path: Path) -> Iterator[predict_pb2.PredictRequest]:
    for record in tf.data.TFRecordDataset(str(path)) if path.exists() else ():
        log = prediction_log_pb2.PredictionLog.FromString(record.numpy())
        if log.HasField("predict_log"):
            yield log.predict_log.request


def _size(tensor: tf.compat.v1.TensorInfo) -> float:
    """Returns the unpacked size of a tensor: its values, plus the bytes of a repeated string."""
    values = np.prod([float(max(axis.size, 1)) for axis in tensor.tensor_shape.dim])
    filler = len(tensor.string_val[-1]) if tensor.string_val else 0
    return float(values + max(values - len(tensor.string_val), 0) * filler)


def _to_array(key: str, tensor: tf.compat.v1.TensorInfo, dtype: int) -> np.ndarray:
    if tensor.dtype != dtype:
        raise ServingError.invalid(
            f"Input {key} is not of expected type: {tf.as_dtype(dtype).name}"
        )
    try:
        if any(axis.size < 0 for axis in tensor.tensor_shape.dim):
            raise ValueError("an axis is negative")
        array: np.ndarray = tf.make_ndarray(tensor)
    except (ValueError, TypeError, OverflowError) as error:
        raise ServingError.invalid(f"tensor parsing error: {key}: {error}") from None
    return array
