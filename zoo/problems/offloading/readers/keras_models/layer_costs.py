"""Counts the arithmetic of Keras's built-in layers. A multiplication and an addition count as 2."""

import math
import re
from typing import Any

import keras

from zoo.problems.offloading.readers.keras_models.layer_graph import Call

# The operations for each element of a layer's largest tensor, by the name of the layer's class.
_PER_ELEMENT = {
    0: """Reshape Flatten Identity Dropout SpatialDropout1D SpatialDropout2D SpatialDropout3D
        GaussianNoise GaussianDropout AlphaDropout ActivityRegularization ExpandDims Squeeze
        StopGradient""",
    1: """Activation ReLU LeakyReLU PReLU ELU Add Subtract Multiply Average Maximum Minimum
        Concatenate Permute RepeatVector Embedding Masking CenterCrop Cropping1D Cropping2D
        Cropping3D ZeroPadding1D ZeroPadding2D ZeroPadding3D UpSampling1D UpSampling2D UpSampling3D
        GlobalAveragePooling1D GlobalAveragePooling2D GlobalAveragePooling3D GlobalMaxPooling1D
        GlobalMaxPooling2D GlobalMaxPooling3D CategoryEncoding Divide TrueDivide Negative Power
        Square Sqrt Exp Log Abs Absolute Clip Where Equal NotEqual Less Greater LogicalAnd LogicalOr
        LogicalNot Any All Cast GetItem Slice Split Stack Tile Repeat Pad Transpose BroadcastTo
        OnesLike ZerosLike Sum Mean Max Min Argmax Relu Relu6 Sigmoid Silu Gelu Tanh HardSigmoid
        HardSilu""",
    2: "BatchNormalization Normalization Rescaling",
    5: "Softmax LayerNormalization GroupNormalization RMSNormalization UnitNormalization Resizing",
}
_ELEMENTWISE = {name: count for count, names in _PER_ELEMENT.items() for name in names.split()}


def elements(tensor: keras.KerasTensor) -> int:
    """Counts a tensor's elements. A batch of unknown size counts as one example."""
    first, *others = tensor.shape or (1,)
    return int((first or 1) * math.prod(others))


def operations(call: Call) -> float | None:
    """Returns the call's arithmetic, or None for a layer whose arithmetic is unknown."""
    layer, source, result = call.layer, call.inputs[0], call.outputs[0]
    if type(layer) is keras.layers.TimeDistributed:
        layer = layer.layer
    kind = type(layer).__name__
    if not type(layer).__module__.startswith("keras."):  # A subclass may do anything.
        return None
    if kind.startswith("Random") and source.shape == result.shape:
        return 0.0  # Augmentation is switched off outside training.
    if kind in _ELEMENTWISE:
        return _ELEMENTWISE[kind] * max(map(elements, [*call.inputs, *call.outputs]))
    if kind.startswith(("MaxPooling", "AveragePooling")):
        return float(elements(result) * math.prod(layer.pool_size))
    if kind in ("Dense", "EinsumDense"):
        # Each axis of the product belongs to exactly two of the input, the kernel and the result.
        return 2 * math.sqrt(elements(source) * elements(result) * _kernel_size(layer))
    if re.match("(Depthwise|Separable)?Conv[123]D", kind):
        swept = source if kind.endswith("Transpose") else result
        channels = swept.shape[-1 if layer.data_format == "channels_last" else 1]
        return float(2 * elements(swept) / channels * _kernel_size(layer))
    if kind in ("LSTM", "GRU", "SimpleRNN", "Bidirectional"):
        return float(2 * elements(source) / source.shape[-1] * layer.count_params())
    if kind == "MultiHeadAttention":
        return _attention_operations(call)
    if type(layer) is keras.layers.Dot:
        axis = layer.axes if isinstance(layer.axes, int) else layer.axes[0]
        return float(2 * elements(result) * source.shape[axis])
    if kind == "Matmul":
        return float(2 * elements(result) * source.shape[-1])
    return None


def _attention_operations(call: Call) -> float:
    (args, kwargs), layer = call.arguments, call.layer
    given = dict(zip(("query", "value"), args, strict=False)) | kwargs
    queries, values = (elements(given[x]) / given[x].shape[-1] for x in ("query", "value"))
    projections = queries * (_kernel_size(layer.query_dense) + _kernel_size(layer.output_dense))
    projections += values * (_kernel_size(layer.key_dense) + _kernel_size(layer.value_dense))
    pairs = queries * values / (given["query"].shape[0] or 1)
    return float(2 * (projections + pairs * layer.num_heads * (layer.key_dim + layer.value_dim)))


def _kernel_size(layer: Any) -> int:
    kernels = (weight for weight in layer.weights if weight.name.endswith("kernel"))
    return sum(math.prod(kernel.shape) for kernel in kernels)
