"""Checks that a SavedModel will work in TF Serving, which runs it as a bare graph.

Loading it with `tf.saved_model.load` proves nothing: exports that pass that can fail every call
in the server.
"""

import contextlib
import re
import threading
from collections.abc import Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import tensorflow as tf
from google.protobuf.message import DecodeError
from tensorflow.core.protobuf import meta_graph_pb2, saved_model_pb2

from zoo.core.methods import Endpoint
from zoo.core.types import Arrays
from zoo.errors import UserError, ZooError, first_few, require
from zoo.exporting.layout import GRAPH_FILE
from zoo.exporting.servable import Servable
from zoo.exporting.statuses import ServingError

_PYTHON_OPS = {"PyFunc", "PyFuncStateless", "EagerPyFunc"}
_REST_TYPES = re.compile(r"float(32|64)|int(8|16|32|64)|uint(8|32|64)|bool|string")
_OPTIONS_LOCK = threading.Lock()
"""TensorFlow's options belong to the whole process, in which several threads may export."""


def verify(folder: Path, endpoints: Mapping[str, Endpoint]) -> None:
    """Raises `ZooError` unless the export keeps the contract of docs/exporting.md."""
    _check_ops(_meta_graph(folder))
    try:
        with ThreadPoolExecutor(1) as pool:
            loading = pool.submit(_loaded, folder)
            live = {name: _run_once(endpoint) for name, endpoint in endpoints.items()}
        for name, endpoint in endpoints.items():
            _check_signature(loading.result(), name, endpoint, live[name])
    except ServingError as error:
        raise ZooError(f"The export fails in graph mode: {error}") from error


def _loaded(folder: Path) -> Servable:
    servable = Servable(folder)
    servable.warm_up()
    return servable


def _run_once(endpoint: Endpoint) -> Arrays:
    """Runs the live network on the example. Optimising its graph would take longer than the run."""
    with _OPTIONS_LOCK, _without_grappler():
        return {name: rows.numpy() for name, rows in endpoint.function(endpoint.example).items()}


@contextlib.contextmanager
def _without_grappler() -> Iterator[None]:
    before = tf.config.optimizer.get_experimental_options()["disable_meta_optimizer"]
    tf.config.optimizer.set_experimental_options({"disable_meta_optimizer": True})
    try:
        yield
    finally:
        tf.config.optimizer.set_experimental_options({"disable_meta_optimizer": before})


def _check_signature(servable: Servable, name: str, endpoint: Endpoint, expected: Arrays) -> None:
    signature, example = servable.signatures[name], endpoint.example
    for key, tensor in (*signature.inputs.items(), *signature.outputs.items()):
        if not _REST_TYPES.fullmatch(tf.as_dtype(tensor.dtype).name):
            raise ZooError(f"The export's '{key}' of '{name}' has a type that REST cannot carry.")
    reply, rows = servable.predict(name, example), len(next(iter(example.values())))
    for output, live in expected.items():
        if np.shape(reply[output])[:1] != (rows,):
            raise ZooError(f"The export's '{output}' of '{name}' lacks the leading batch axis.")
        if output not in endpoint.random_outputs and not _same(reply[output], live):
            raise ZooError(f"The export's '{output}' of '{name}' differs from the live model's.")
    # Sent alone, the last row has no neighbours and a new position, yet its answer must not change.
    for output, alone in servable.predict(name, _last_row(example)).items():
        unpadded = (slice(-1, None), *map(slice, np.shape(alone)[1:]))
        if output not in endpoint.random_outputs and not _same(alone, reply[output][unpadded]):
            raise ZooError(f"A row's '{output}' of '{name}' depends on the other rows of a batch.")


def check_loads(folder: Path) -> None:
    """Raises `UserError` unless a published version loads and warms up, as a server does it."""
    try:
        _loaded(folder)
    except Exception as error:  # A damaged SavedModel can raise any error.
        cause = (str(error).strip() or repr(error)).splitlines()[0]
        raise UserError(
            f"{folder} does not load ({cause}). Withdraw it with --roll_back."
        ) from None


def check_compatible(published: Path, successor: Path) -> None:
    """Raises `UserError` if the successor's signatures would break the published one's clients."""
    old, new = _describe_signatures(published), _describe_signatures(successor)
    # A new output or signature harms no client. A new input does, because REST requires them all.
    served = {key.split("/")[0] for key in old}
    new_inputs = (key for key in new if key.split("/")[0] in served and "/input/" in key)
    changed = sorted(key for key in {*old, *new_inputs} if old.get(key) != new.get(key))
    require(
        not changed,
        f"The signature differs from that of {published} in {first_few(changed, 5)}, which would "
        "break its clients. Use another --export_dir, or --force.",
    )


def _describe_signatures(folder: Path) -> dict[str, str]:
    """Returns the type and shape of each `signature/input/name` and `signature/output/name`."""
    return {
        f"{name}/{side}/{key}": f"{tf.as_dtype(t.dtype).name}{tf.TensorShape(t.tensor_shape)}"
        for name, signature in _meta_graph(folder).signature_def.items()
        if not name.startswith("__")
        for side, tensors in (("input", signature.inputs), ("output", signature.outputs))
        for key, t in tensors.items()
    }


def _meta_graph(folder: Path) -> meta_graph_pb2.MetaGraphDef:
    try:
        saved = saved_model_pb2.SavedModel.FromString((folder / GRAPH_FILE).read_bytes())
        return saved.meta_graphs[0]
    except (OSError, DecodeError, IndexError):
        raise UserError(
            f"{folder} is not a whole SavedModel. Remove it, or use --force to publish after it."
        ) from None


def _check_ops(meta_graph: meta_graph_pb2.MetaGraphDef) -> None:
    """Rejects Python ops and forced XLA, which run in this process but not in TF Serving."""
    functions = meta_graph.graph_def.library.function
    nodes = [*meta_graph.graph_def.node, *(node for f in functions for node in f.node_def)]
    if any(node.op in _PYTHON_OPS for node in nodes):
        raise ZooError("The export calls Python (tf.py_function), which TF Serving cannot do.")
    for item in (*nodes, *functions):
        if "_XlaMustCompile" in item.attr and item.attr["_XlaMustCompile"].b:
            raise ZooError("The export forces XLA (jit_compile=True), which TF Serving has off.")


def _last_row(request: Arrays) -> Arrays:
    return {key: rows[-1:] for key, rows in request.items()}


def _same(served: np.ndarray, live: np.ndarray) -> bool:
    if served.shape != live.shape:
        return False
    if live.dtype.kind == "f":
        return bool(np.allclose(served, live, rtol=1e-4, atol=1e-6))
    return bool(np.array_equal(served, live))
