"""What passes ask about a float32 convolution or matrix product."""

import numpy as np

from lanewise.graph import NDArray, Node
from lanewise.graph.tensor import F32
from lanewise.ops.convolution import Conv, ConvTranspose
from lanewise.ops.matmul import MatMul


def has_constant_weights(node: Node) -> bool:
    is_layer = isinstance(node.op, Conv | ConvTranspose | MatMul) and node.output.dtype == F32
    return is_layer and all(x.data is not None for x in node.inputs[1:])


def parameters(layer: Node) -> tuple[NDArray, NDArray]:
    """The constant weights and bias."""
    weights, *bias = (x.data for x in layer.inputs[1:] if x.data is not None)
    return weights, bias[0] if bias else np.zeros(int(layer.output.shape[-1]), F32)


def is_padded(layer: Node) -> bool:
    windows = layer.op.windows if isinstance(layer.op, Conv) else ()
    return any((window.before, window.after) != (0, 0) for window in windows)
