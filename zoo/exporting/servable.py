"""Running one version of an export as TF Serving does: as a graph in a session, fed by name."""

import weakref
from collections.abc import Iterator, Mapping
from pathlib import Path

import numpy as np
import tensorflow as tf
from tensorflow.core.protobuf import meta_graph_pb2
from tensorflow_serving.apis import predict_pb2, prediction_log_pb2

from zoo.core.methods import Endpoint
from zoo.core.types import Arrays
from zoo.exporting.cancellation import ON_THIS_THREAD, Cancellation, Watchdog
from zoo.exporting.layout import DEFAULT_SIGNATURE, EXTRA_FOLDER, WARMUP_FILE
from zoo.exporting.statuses import ServingError

# Hide the loader's deprecation warning: its replacement does not run graphs as TF Serving does.
tf.get_logger().addFilter(lambda record: "saved_model.loader_impl" not in record.getMessage())


class Servable:
    """A loaded SavedModel. It is thread-safe, and unloads when its last reference is dropped.

    Args:
        folder: One version of an export.
        workers: How many requests it runs at a time. Any others wait.
    """

    def __init__(self, folder: Path, workers: int = 2):
        self.folder = folder
        graph = tf.Graph()
        self._session = tf.compat.v1.Session(graph=graph)
        weakref.finalize(self, self._session.close)
        with graph.as_default():
            loaded = tf.compat.v1.saved_model.load(self._session, ["serve"], str(folder))
            self.signatures: dict[str, meta_graph_pb2.SignatureDef] = dict(loaded.signature_def)
            self._watchdog, self._fetches = Watchdog(self._session, workers), {}
            for name, signature in self.signatures.items():
                outputs = {
                    key: graph.as_graph_element(x.name) for key, x in signature.outputs.items()
                }
                self._fetches[name] = outputs, self._watchdog.watching(list(outputs.values()))
        self._watchdog.warm_up()
        self.dtypes = {
            name: {
                key: np.dtype(tf.as_dtype(x.dtype).as_numpy_dtype) for key, x in each.inputs.items()
            }
            for name, each in self.signatures.items()
        }
        """The type of each input of each signature."""

    def predict(
        self, name: str, request: Arrays, cancellation: Cancellation | None = None
    ) -> Arrays:
        """Runs the signature `name` on a request. String outputs are returned as bytes."""
        signature = self.signatures[name]
        for key, tensor in signature.inputs.items():
            declared = tf.TensorShape(tensor.tensor_shape)
            if not declared.is_compatible_with(np.shape(request[key])):
                found = list(np.shape(request[key]))
                raise ServingError.invalid(f"Input {key} must have shape {declared}, not {found}")
        feed = {tensor.name: request[key] for key, tensor in signature.inputs.items()}
        cancellation = cancellation or Cancellation()
        try:
            with self._watchdog.feed(cancellation) as slot:
                return dict(self._session.run(self._fetches[name], feed | slot, ON_THIS_THREAD)[0])
        except tf.errors.OpError as error:
            cancellation.check()
            raise ServingError.from_tensorflow(error.error_code, error.message) from error

    def answer(
        self,
        request: predict_pb2.PredictRequest,
        max_values: int,
        cancellation: Cancellation | None = None,
    ) -> Arrays:
        """Validates a gRPC request, runs it, and returns all outputs."""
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
        return self.predict(name, arrays, cancellation)

    def warm_up(self) -> int:
        """Replays the warm-up records, and returns their number."""
        requests = list(warmup_requests(self.folder))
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


def warmup_requests(folder: Path) -> Iterator[predict_pb2.PredictRequest]:
    path = folder / EXTRA_FOLDER / WARMUP_FILE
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
