"""An export's signatures: a problem's endpoints behind guards, and the model's record."""

import dataclasses
import json
from collections.abc import Mapping

import numpy as np
import tensorflow as tf

from zoo.core.methods import Endpoint
from zoo.core.problem import ExportableModel
from zoo.core.types import Tensor
from zoo.exporting.layout import RECORD_SIGNATURE
from zoo.exporting.rows import Tensors
from zoo.storage.records import FORMAT_VERSION


def signatures_of(model: ExportableModel) -> dict[str, Endpoint]:
    endpoints = {
        **model.problem.load_task().endpoints(model.network),
        RECORD_SIGNATURE: _describe(model),
    }
    return {name: _guarded(endpoint) for name, endpoint in endpoints.items()}


def _describe(model: ExportableModel) -> Endpoint:
    """No server hands out `assets.extra`, and a client must know the model's apps or columns."""
    public = dataclasses.replace(model.record, imports=[], facts={})
    record = json.dumps({"format_version": FORMAT_VERSION, **dataclasses.asdict(public)})
    # REST cannot call a signature that has no input.
    spec = {"wanted": tf.TensorSpec([None], tf.bool, "wanted")}

    @tf.function(input_signature=[spec], autograph=False)
    def describe(request: Tensors) -> Tensors:
        return {"record": tf.where(request["wanted"], record, "")}

    return Endpoint(describe, spec, {"wanted": np.array([True, False])})


def _guarded(endpoint: Endpoint) -> Endpoint:
    """TF Serving feeds a graph tensors of any shape and size, whatever the signature says."""
    # Saving traces every function again, unless it is concrete already.
    function = tf.function(endpoint.function, autograph=False)
    traced = function.get_concrete_function(dict(endpoint.inputs))

    @tf.function(input_signature=[dict(endpoint.inputs)], autograph=False)
    def guarded(request: Tensors) -> Tensors:
        with tf.control_dependencies([_assert_shapes(request, endpoint)]):
            checked = {name: tf.identity(value) for name, value in request.items()}
        limits = endpoint.limits(checked) if endpoint.limits else {}
        assertions = [
            tf.debugging.Assert(holds, [complaint]) for complaint, holds in limits.items()
        ]
        with tf.control_dependencies(assertions):
            checked = {name: tf.identity(value) for name, value in checked.items()}
        return traced(checked)

    return dataclasses.replace(endpoint, function=guarded)


def _assert_shapes(request: Mapping[str, Tensor], endpoint: Endpoint) -> tf.Operation:
    # Raw ops, because tf.shape and tf.rank would answer from the declared shapes.
    ranks = tf.stack([tf.raw_ops.Rank(input=value) for value in request.values()])
    sizes = tf.concat([tf.raw_ops.Shape(input=value) for value in request.values()], axis=0)
    shapes = [endpoint.inputs[name].shape.as_list() for name in request]
    declared = np.array([-1 if size is None else size for shape in shapes for size in shape])
    is_batch_axis = np.array([axis == 0 for shape in shapes for axis in range(len(shape))])
    sizes = tf.pad(sizes, [[0, len(declared)]])[: len(declared)]
    expected = tf.where(is_batch_axis, sizes[0], tf.where(declared < 0, sizes, declared))
    fits = tf.concat([ranks == [len(shape) for shape in shapes], sizes == expected], axis=0)
    message = (
        "every input must have its shape in the signature, and the same number of rows, "
        f"from 1 to {endpoint.max_rows}"
    )
    has_rows = (sizes[0] >= 1) & (sizes[0] <= endpoint.max_rows)
    return tf.debugging.Assert(tf.reduce_all(fits) & has_rows, [message])
