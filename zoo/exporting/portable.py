"""Writing a model as one LiteRT or ONNX file, which runs without TensorFlow."""

import tempfile
import warnings
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf

from zoo.core.methods import Endpoint
from zoo.core.types import Arrays
from zoo.errors import UserError, ZooError, install_extra
from zoo.files import atomic

Run = Callable[[Arrays], Arrays]

_ONNX_OPSET = 17


def write(endpoint: Endpoint, path: Path) -> None:
    """Converts by the path's suffix, and writes the file only if it answers as the model does."""
    content, run = (_to_onnx if path.suffix.lower() == ".onnx" else _to_litert)(endpoint)
    for rows in (slice(None), slice(1)):
        request = {name: values[rows] for name, values in endpoint.example.items()}
        reply = run(request)
        for name, live in endpoint.predict(request).items():
            if not _agrees(reply[name], live):
                raise ZooError(f"{path} was not written: its '{name}' differs from the model's.")
    with atomic.replacing(path) as scratch:
        scratch.write_bytes(content)


def save(function: Any, folder: Path | str, tables: Sequence[Any] = ()) -> None:
    """Writes a SavedModel whose one signature is a `tf.function` with an input signature.

    `tables` are the lookup tables that the function uses.
    """
    concrete, module = function.get_concrete_function(), tf.Module()
    module.weights, module.tables = list(concrete.variables), list(tables)
    tf.saved_model.save(module, str(folder), signatures=concrete)


def to_litert(function: Any, tables: Sequence[Any] = ()) -> bytes:
    # Only by way of a SavedModel do the inputs and outputs keep their names.
    with tempfile.TemporaryDirectory() as folder:
        save(function, folder, tables)
        return tf.lite.TFLiteConverter.from_saved_model(folder).convert()


def load_litert(content: bytes) -> Run:
    # TensorFlow's copy of the interpreter points to LiteRT's package, which would be one more.
    with warnings.catch_warnings(action="ignore", category=UserWarning):
        run = tf.lite.Interpreter(model_content=content).get_signature_runner()
    return lambda request: run(**request)


def _to_litert(endpoint: Endpoint) -> tuple[bytes, Run]:
    content = to_litert(endpoint.function)
    return content, load_litert(content)


def _to_onnx(endpoint: Endpoint) -> tuple[bytes, Run]:
    try:
        import onnxruntime
        from tf2onnx import convert
    except ImportError:
        raise UserError(f"An ONNX file needs more packages. {install_extra('onnx')}") from None
    model, _ = convert.from_function(endpoint.function, [dict(endpoint.inputs)], opset=_ONNX_OPSET)
    content = model.SerializeToString()
    session = onnxruntime.InferenceSession(content, providers=["CPUExecutionProvider"])
    names = [output.name for output in session.get_outputs()]
    return content, lambda request: dict(zip(names, session.run(names, dict(request)), strict=True))


def _agrees(converted: np.ndarray, live: np.ndarray) -> bool:
    if converted.shape != live.shape:
        return False
    return bool(np.allclose(converted, live, rtol=1e-4, atol=1e-4))
