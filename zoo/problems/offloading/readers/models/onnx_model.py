"""ONNX models, whose halves are two ONNX files. This needs the extra `onnx`, but no TensorFlow."""

import contextlib
import json
import os
import tempfile
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import numpy as np

from zoo.core.types import Arrays
from zoo.errors import UserError, install_extra, require
from zoo.problems.offloading.readers.models import operations
from zoo.problems.offloading.readers.models.network import (
    Layer,
    Network,
    Part,
    Run,
    example,
    unique,
)

try:
    import onnx
    import onnxruntime
    from onnx import helper, inliner
except ImportError:
    raise UserError(f"An ONNX model needs more packages. {install_extra('onnx')}") from None

_ONLY_FATAL_MESSAGES = 4


def read(path: Path) -> "OnnxNetwork":
    """Loads a model with its external data."""
    with _refusing("ONNX cannot load it"):
        model = onnx.load(path, format="protobuf")
    return OnnxNetwork(model)


class OnnxNetwork(Network):
    """Each node is a layer, unless it depends on constants alone and can go to both halves."""

    def __init__(self, model: onnx.ModelProto):
        require(model.graph.output, "this is not an ONNX model, or it has no outputs.")
        with _refusing("ONNX cannot load it, or it is over 2 GB"):
            # Both return a copy, so the user's model stays as it is.
            self._model = onnx.shape_inference.infer_shapes(inliner.inline_local_functions(model))
        graph = self._model.graph
        stored = {
            x.name for x in [*graph.initializer, *(x.values for x in graph.sparse_initializer)]
        }
        given = [x for x in graph.input if x.name not in stored]
        self.values = {x.name: _example(x, seed) for seed, x in enumerate(given)}
        self._declared = {x.name: x for x in [*graph.value_info, *graph.output, *graph.input]}
        inputs, outputs = list(self.values), [x.name for x in graph.output]
        names, varying, layers = set(inputs), set(inputs), []
        for node in self._makers(outputs, inputs):
            # A table would take these first characters for a formula.
            wanted = node.name.strip().lstrip("=@+-") or node.op_type
            node.name = unique(wanted, names, ":")
            if taken := [name for name in dict.fromkeys(_reads(node)) if name in varying]:
                varying.update(made := list(filter(None, node.output)))
                layers.append(Layer(node.name, taken, made, 0.0))
        everything = [*(name for layer in layers for name in layer.outputs), *outputs]
        ops = self._run_once(Part(layers, inputs, list(dict.fromkeys(everything))))
        counted = [layer._replace(operations=operations.count(ops[layer.name])) for layer in layers]
        self.whole = Part(counted, inputs, outputs)

    def write(self, part: Part, side: str, folder: Path) -> Path:
        (path := folder / f"{side}.onnx").write_bytes(self._extract(part).SerializeToString())
        return path

    def load(self, path: Path, exact: bool = False) -> Run:
        session = _session(str(path), exact)
        return lambda request: _answer(session, request)

    def _makers(self, outputs: Iterable[str], inputs: Iterable[str]) -> list[onnx.NodeProto]:
        """Returns the nodes that are needed to get from some tensors to others, in order."""
        given, nodes = set(inputs), []
        needed = set(outputs) - given
        for node in reversed(self._model.graph.node):
            if not needed.isdisjoint(node.output):
                nodes.append(node)
                needed.update(name for name in _reads(node) if name not in given)
        return nodes[::-1]

    def _extract(self, part: Part) -> onnx.ModelProto:
        whole, nodes = self._model, self._makers(part.outputs, part.inputs)
        used = set(part.outputs).union(*map(_reads, nodes))
        graph = helper.make_graph(
            nodes,
            whole.graph.name,
            list(map(self._declaration, part.inputs)),
            list(map(self._declaration, part.outputs)),
            [x for x in whole.graph.initializer if x.name in used],
            sparse_initializer=[x for x in whole.graph.sparse_initializer if x.values.name in used],
        )
        # Before version 4, weights had to be listed as inputs too.
        version = max(whole.ir_version, 4)
        return helper.make_model(graph, ir_version=version, opset_imports=whole.opset_import)

    def _declaration(self, name: str) -> onnx.ValueInfoProto:
        """Returns a tensor's type and shape. Where ONNX cannot infer them, the run gives them."""
        declared = self._declared.get(name, onnx.ValueInfoProto(name=name))
        value = self.values.get(name)
        if declared.type.tensor_type.HasField("shape") or not isinstance(value, np.ndarray):
            return declared
        kind = helper.np_dtype_to_tensor_dtype(value.dtype)
        return helper.make_tensor_value_info(name, kind, [None] * value.ndim)

    def _run_once(self, part: Part) -> dict[str, list[operations.Op]]:
        """Fills `values`, and returns what each node ran, with every turn of its loops."""
        model = self._extract(part)
        numbered = [(top.name, node) for top in model.graph.node for node in _within(top)]
        for number, (_, node) in enumerate(numbered):
            node.name = str(number)
        with tempfile.TemporaryDirectory() as folder, _refusing("ONNX Runtime cannot run it"):
            session = _session(model.SerializeToString(), exact=True, log=Path(folder, "log"))
            self.values |= _answer(session, self.values)
            events = json.loads(Path(session.end_profiling()).read_text("utf-8"))
        ops: dict[str, list[operations.Op]] = {owner: [] for owner, _ in numbered}
        for event in events:
            if (label := event["name"].removesuffix("_kernel_time")).isdecimal():
                owner, node = numbered[int(label)]
                ops[owner].append(_op(node, event["args"]))
        # The runtime replaces a few operators with others, whose events have names of its own.
        for layer in part.layers:
            if not ops[layer.name]:
                ops[layer.name].append(
                    operations.Op("", [], np.shape(self.values[layer.inputs[0]]))
                )
        return ops


def _op(node: onnx.NodeProto, event: dict[str, Any]) -> operations.Op:
    def shapes(key: str) -> list[list[int]]:
        return [shape for typed in event[key] for shape in typed.values()]

    kind = node.op_type if node.domain in ("", "ai.onnx") else f"{node.domain}.{node.op_type}"
    equation = "".join(x.s.decode() for x in node.attribute if x.name == "equation")
    output = next(iter(shapes("output_type_shape")), [])
    return operations.Op(kind, shapes("input_type_shape"), output, equation)


def _example(given: onnx.ValueInfoProto, seed: int) -> np.ndarray:
    tensor = given.type.tensor_type
    require(tensor.HasField("shape"), f"input '{given.name}' has no shape. Save it with one.")
    shape = [axis.dim_value if axis.dim_value > 0 else None for axis in tensor.shape.dim]
    return example(given.name, shape, helper.tensor_dtype_to_np_dtype(tensor.elem_type).name, seed)


def _within(node: onnx.NodeProto) -> Iterator[onnx.NodeProto]:
    """Yields a node, and those in its branches and loop bodies."""
    yield node
    for attribute in node.attribute:
        for inner in attribute.g.node:
            yield from _within(inner)


def _reads(node: onnx.NodeProto) -> Iterator[str]:
    """Yields a node's inputs, and all that its subgraphs name, since they see the outer graph."""
    for each in _within(node):
        yield from filter(None, each.input)
        yield from (x.name for attribute in each.attribute for x in attribute.g.output)


def _session(model: str | bytes, exact: bool, log: Path | None = None) -> Any:
    options = onnxruntime.SessionOptions()
    options.log_severity_level = _ONLY_FATAL_MESSAGES
    if (threads := os.environ.get("OMP_NUM_THREADS", "")).isdecimal():
        options.intra_op_num_threads = int(threads)
    # Otherwise the idle threads of one session would slow the next while it is timed.
    options.add_session_config_entry("session.force_spinning_stop", "1")
    if exact:
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
        # Weights that are packed in advance are missing from the log.
        options.add_session_config_entry("session.disable_prepacking", "1")
    if log:
        options.enable_profiling, options.profile_file_prefix = True, str(log)
    return onnxruntime.InferenceSession(model, options, providers=["CPUExecutionProvider"])


def _answer(session: Any, request: Arrays) -> Arrays:
    names = [output.name for output in session.get_outputs()]
    return dict(zip(names, session.run(names, dict(request)), strict=True))


@contextlib.contextmanager
def _refusing(complaint: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:  # The errors of ONNX, its runtime and protobuf share no base.
        raise UserError(f"{complaint}: {str(error).strip()[:300]}") from None
