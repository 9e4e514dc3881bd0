"""Running one version of an export as TF Serving does: as a graph in a session, fed by name."""

import functools
import math
import weakref
from collections.abc import Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import tensorflow as tf
from tensorflow.core.protobuf import meta_graph_pb2
from tensorflow.python.saved_model.loader_impl import SavedModelLoader
from tensorflow_serving.apis import predict_pb2, prediction_log_pb2

from zoo.core.methods import Endpoint
from zoo.core.types import Arrays
from zoo.exporting.cancellation import Cancellation, Watchdog
from zoo.exporting.layout import DEFAULT_SIGNATURE, EXTRA_FOLDER, WARMUP_FILE
from zoo.exporting.runner import Runner, looping_signatures
from zoo.exporting.statuses import ServingError

# Hide the loader's deprecation warning: its replacement does not run graphs as TF Serving does.
tf.get_logger().addFilter(lambda record: "saved_model.loader_impl" not in record.getMessage())

SMALL_REQUEST = 4096


class Servable:
    """A loaded SavedModel. It is thread-safe, and unloads when its last reference is dropped.

    Signatures may have copies of the variables, so the model must keep no state between calls.

    Args:
        folder: One version of an export.
        workers: How many requests it runs at a time. Any others wait.
    """

    def __init__(self, folder: Path, workers: int = 2):
        self.folder = folder
        graph, loader = tf.Graph(), SavedModelLoader(str(folder))
        saver, _ = loader.load_graph(graph, ["serve"])
        loaded = loader.get_meta_graph_def_from_tags(["serve"])
        self.signatures: dict[str, meta_graph_pb2.SignatureDef] = dict(loaded.signature_def)
        looping = looping_signatures(graph, loaded)

        def new_session() -> tf.compat.v1.Session:
            sessions.append(session := tf.compat.v1.Session(graph=graph))
            weakref.finalize(self, session.close)
            return session

        # A session optimises one signature at a time. Those with loops take seconds, so each has a
        # session of its own, and they are optimised side by side.
        sessions: list[tf.compat.v1.Session] = []
        shared, self._runners = functools.cache(new_session), {}
        with graph.as_default():
            for name, signature in self.signatures.items():
                is_apart = name in looping and name != min(looping)
                session = new_session() if is_apart else shared()
                watchdog = Watchdog(session, workers) if name in looping else None
                self._runners[name] = Runner(session, signature, watchdog)

        def start(session: tf.compat.v1.Session) -> None:
            loader.restore_variables(session, saver)
            loader.run_init_ops(session, ["serve"])

        with ThreadPoolExecutor() as pool:
            list(pool.map(start, sessions))
        self.dtypes = {name: runner.dtypes for name, runner in self._runners.items()}
        """The type of each input of each signature."""

    def predict(
        self, name: str, request: Arrays, cancellation: Cancellation | None = None
    ) -> Arrays:
        """Runs the signature `name` on a request. String outputs are returned as bytes."""
        return self._runners[name](request, cancellation or Cancellation())

    def is_quick(self, name: str, size: float) -> bool:
        """Returns whether a request of this many bytes or values is a matter of milliseconds."""
        runner = self._runners.get(name or DEFAULT_SIGNATURE)
        return runner is not None and runner.is_quick and size <= SMALL_REQUEST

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
        if unpacked_size(request) > max_values:
            raise ServingError("RESOURCE_EXHAUSTED", "The request's tensors are too large")
        arrays = {key: _to_array(key, request.inputs[key], inputs[key].dtype) for key in inputs}
        return self.predict(name, arrays, cancellation)

    def warm_up(self) -> int:
        """Replays the warm-up records, and returns their number."""
        requests = list(warmup_requests(self.folder))
        # A signature's first run optimises its graph, which takes seconds and frees the GIL.
        with ThreadPoolExecutor() as pool:
            list(pool.map(lambda request: self.answer(request, max_values=2**31), requests))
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


def unpacked_size(request: predict_pb2.PredictRequest) -> float:
    """Returns the number of a request's values, plus the bytes of each string that is repeated."""
    size = 0.0
    for tensor in request.inputs.values():
        values = math.prod([float(max(axis.size, 1)) for axis in tensor.tensor_shape.dim])
        size += values
        if texts := tensor.string_val:
            size += max(values - len(texts), 0) * len(texts[-1])
    return size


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
