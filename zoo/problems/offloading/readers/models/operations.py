"""Counts a layer's arithmetic from the TensorFlow or ONNX operations that it really ran."""

import math
import re
from collections.abc import Sequence
from typing import NamedTuple

_FREE = re.compile("Reshape|Flatten|Squeeze|Unsqueeze|ExpandDims|Identity|Shape|ReadVariableOp")
_READS_A_PART = re.compile(".*(Gather|Slice).*")
_OPAQUE = re.compile(r"__inference.*|.*(PartitionedCall|PyFunc|Cudnn|Attention|DeformConv|\.).*")


class Op(NamedTuple):
    """A primitive operation, with the shapes of its inputs and of its first output."""

    kind: str
    """Its type. An ONNX operator from outside the standard has its domain and a dot in front."""
    inputs: Sequence[Sequence[int]]
    output: Sequence[int]
    equation: str = ""


def count(ops: Sequence[Op]) -> float:
    """Returns the operations of a layer, or NaN if it ran something whose inside is hidden.

    A multiply-add counts as two, and any other operation as one for each element. Only the larger
    of the two sums counts, because runtimes fuse a bias or an activation into the product.
    """
    products = 2 * sum(map(_multiply_adds, ops))
    if not products and any(_OPAQUE.fullmatch(op.kind) for op in ops):
        return math.nan
    return max(products, sum(_elements(op) for op in ops if not _multiply_adds(op)))


def _elements(op: Op) -> int:
    if _FREE.fullmatch(op.kind):
        return 0
    read = () if _READS_A_PART.fullmatch(op.kind) else op.inputs
    return max(map(math.prod, [op.output, *read]))


def _multiply_adds(op: Op) -> float:
    results = math.prod(op.output)
    match op.kind, op.inputs:
        case "MatMul" | "BatchMatMulV2" | "BatchMatMulV3" | "MatMulInteger" | "Gemm", [a, b, *_]:
            # This holds whether or not the factors are transposed.
            is_vector = min(len(a), len(b)) == 1
            return results * (a[-1] if is_vector else a[-2] * a[-1] / max(op.output[-2], 1))
        case "QLinearMatMul", [a, *_]:
            return results * a[-1]
        case "Einsum", _:
            return results * _summed_size(op)
        # TensorFlow's kernels are [..., in, out].
        case "Conv2D" | "Conv3D", [_, kernel]:
            return results * math.prod(kernel[:-1])
        case "DepthwiseConv2dNative", [_, kernel]:
            return results * math.prod(kernel[:2])
        case "Conv2DBackpropInput" | "Conv3DBackpropInputV2", [_, kernel, source]:
            return math.prod(source) * math.prod(kernel[:-1])
        # ONNX's are [out, in, ...].
        case ("Conv" | "ConvInteger", [_, kernel, *_]) | ("QLinearConv", [_, _, _, kernel, *_]):
            return results * math.prod(kernel[1:])
        case "ConvTranspose", [source, kernel, *_]:
            return math.prod(source) * math.prod(kernel[1:])
        case "LSTM" | "GRU" | "RNN", [source, kernel, recurrent, *_]:
            return math.prod(source[:2]) * (math.prod(kernel) + math.prod(recurrent))
    return 0


def _summed_size(op: Op) -> int:
    """Returns how many terms each result of an einsum adds up."""
    operands, arrow, kept = op.equation.replace(" ", "").partition("->")
    sizes: dict[str, int] = {}
    for letters, shape in zip(operands.split(","), op.inputs, strict=True):
        first, _, last = letters.partition("...")
        sizes |= zip(first, shape, strict=False)
        sizes |= zip(reversed(last), reversed(shape), strict=False)
    summed = [x for x in sizes if (x not in kept if arrow else operands.count(x) > 1)]
    return math.prod(sizes[letter] for letter in summed)
