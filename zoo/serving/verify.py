"""Checks that a SavedModel will work in TF Serving, which runs it as a bare graph.

Loading it with `tf.saved_model.load` proves nothing: exports that pass that can fail every call
in the server.
"""

import contextlib
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path

import numpy as np
import tensorflow as tf
from google.protobuf.message import DecodeError
from tensorflow.core.protobuf import meta_graph_pb2, saved_model_pb2

from zoo.core.problem import Endpoint
from zoo.errors import UserError, ZooError

Arrays = Mapping[str, np.ndarray]

_PYTHON_OPS = {"PyFunc", "PyFuncStateless", "EagerPyFunc"}


def verify(folder: Path, endpoints: Mapping[str, Endpoint]) -> None:
    """Raises `ZooError` unless each signature, in graph mode, answers as the live model does."""
    _check_ops(_meta_graph(folder))
    with graph_mode(folder) as predict:
        served = {
            name: [(request, predict(name, request)) for request in _requests(endpoint.example)]
            for name, endpoint in endpoints.items()
        }
    for name, exchanges in served.items():
        for request, reply in exchanges:
            live = endpoints[name].function(request)
            for output, expected in live.items():
                if not _same(reply[output], expected.numpy()):
                    raise ZooError(
                        f"The export's '{output}' of '{name}' differs from the live model's."
                    )


@contextlib.contextmanager
def graph_mode(folder: Path) -> Iterator[Callable[[str, Arrays], Arrays]]:
    """Loads an export as the server does, and yields `predict(signature, request)`."""
    graph = tf.Graph()
    session = tf.compat.v1.Session(graph=graph)
    with graph.as_default():
        signatures = tf.compat.v1.saved_model.load(session, ["serve"], str(folder)).signature_def

    def predict(name: str, request: Arrays) -> Arrays:
        inputs, outputs = signatures[name].inputs, signatures[name].outputs
        feed = {tensor.name: request[key] for key, tensor in inputs.items()}
        try:
            return dict(session.run({key: tensor.name for key, tensor in outputs.items()}, feed))
        except tf.errors.OpError as error:
            cause = error.message.strip().splitlines()[0]
            raise ZooError(f"The export's '{name}' fails in graph mode: {cause}") from error

    with contextlib.closing(session):
        yield predict


def describe_signatures(folder: Path) -> dict[str, str]:
    """The type and shape of each `signature/input/name` and `signature/output/name`."""
    return {
        f"{name}/{side}/{key}": f"{tf.as_dtype(t.dtype).name}{tf.TensorShape(t.tensor_shape)}"
        for name, signature in _meta_graph(folder).signature_def.items()
        if not name.startswith("__")
        for side, tensors in (("input", signature.inputs), ("output", signature.outputs))
        for key, t in tensors.items()
    }


def _meta_graph(folder: Path) -> meta_graph_pb2.MetaGraphDef:
    try:
        saved = saved_model_pb2.SavedModel.FromString((folder / "saved_model.pb").read_bytes())
        return saved.meta_graphs[0]
    except (OSError, DecodeError, IndexError):
        raise UserError(
            f"{folder} is not a whole SavedModel. Remove it, or use --force to publish after it."
        ) from None


def _check_ops(meta_graph: meta_graph_pb2.MetaGraphDef) -> None:
    """Graph mode here has a Python interpreter and XLA at hand; the server has neither."""
    functions = meta_graph.graph_def.library.function
    nodes = [*meta_graph.graph_def.node, *(node for f in functions for node in f.node_def)]
    if any(node.op in _PYTHON_OPS for node in nodes):
        raise ZooError("The export calls Python (tf.py_function), which TF Serving cannot do.")
    for item in (*nodes, *functions):
        if "_XlaMustCompile" in item.attr and item.attr["_XlaMustCompile"].b:
            raise ZooError("The export forces XLA (jit_compile=True), which TF Serving has off.")


def _requests(example: Arrays) -> list[Arrays]:
    return [example, {key: rows[:1] for key, rows in example.items()}]


def _same(served: np.ndarray, live: np.ndarray) -> bool:
    if served.shape != live.shape:
        return False
    if live.dtype.kind == "f":
        return bool(np.allclose(served, live, rtol=1e-4, atol=1e-6))
    return bool(np.array_equal(served, live))
