"""Turns convolutions and matrix products of dequantised bytes into exact integer sums."""

from dataclasses import replace
from functools import cache
from typing import NamedTuple

import numpy as np

from lanewise.graph import Graph, NDArray, Node, Op, Tensor, constant
from lanewise.graph.backend import Backend
from lanewise.graph.dims import product, symbols_in
from lanewise.graph.tensor import F32, I8, I32, U8
from lanewise.ops.arithmetic import add, multiply
from lanewise.ops.casts import Dequantize, cast
from lanewise.ops.convolution import Conv, ConvTranspose
from lanewise.ops.dynamic_quantization import Quantized
from lanewise.ops.integer_products import IntegerConv, IntegerConvTranspose, IntegerMatMul
from lanewise.ops.matmul import MatMul
from lanewise.ops.movement import Concat, Pad, Reshape, Slice, Transpose
from lanewise.passes.algebra import number
from lanewise.passes.padding import padded_windows
from lanewise.passes.rewriting import Rewriter, rewrite

#: The largest difference of two bytes.
_SPAN = 255
#: Weights are followed back through up to this many nodes that only move them.
_MOST_MOVES = 8


class _Weights(NamedTuple):
    values: NDArray
    scale: NDArray
    zero_point: NDArray


def find_integer_products(graph: Graph, backend: Backend) -> Graph:
    def rule(b: Rewriter, node: Node) -> Tensor | None:
        is_product = isinstance(node.op, Conv | ConvTranspose | MatMul)
        x = _quantized(b, node.inputs[0]) if is_product else None
        return x and _product(b, node, x, backend)

    return rewrite(graph, rule)


def _quantized(b: Rewriter, x: Tensor) -> Quantized | None:
    found = b.made_by(x, Dequantize)
    if not found or x.dtype != F32:
        return None
    parts = Quantized(*found[1].inputs)
    return parts if parts.values.dtype in (I8, U8) and parts.values.shape == x.shape else None


def _weights(b: Rewriter, weights: Tensor) -> _Weights | None:
    """The constants behind `weights`, each broadcast to its shape."""

    @cache
    def behind(x: Tensor, moves: int) -> _Weights | None:
        node = b.producer(x)
        if node and isinstance(node.op, Reshape | Transpose | Slice | Concat):
            if not moves or symbols_in((node.op, x.shape)):
                return None
            inner = [found for y in node.inputs if (found := behind(y, moves - 1))]
            is_whole = len(inner) == len(node.inputs) and len({y.values.dtype for y in inner}) == 1
            return _Weights(*map(node.op.reference, *inner)) if is_whole else None
        arrays = [part.data for part in _quantized(b, x) or () if part.data is not None]
        return _Weights(*np.broadcast_arrays(*arrays)) if len(arrays) == 3 and x.size != 0 else None

    found = behind(weights, _MOST_MOVES)
    behind.cache_clear()  # As a cycle, it would keep its arrays until the next collection.
    return found


def _along(values: NDArray, axis: int) -> NDArray | None:
    """Without the other axes' repeats, unless the values vary along one of those."""
    values = values[tuple(slice(None if stride else 1) for stride in values.strides)]
    kept = values[tuple(slice(None if at == axis else 1) for at in range(values.ndim))]
    return kept if (values == kept).all() else None


def _product(b: Rewriter, node: Node, x: Quantized, backend: Backend) -> Tensor | None:
    weights = _weights(b, node.inputs[1])
    is_batch = isinstance(node.op, MatMul) and product(node.inputs[1].shape[:-2]) != 1
    if weights is None or is_batch:
        return None
    axis = weights.values.ndim - 1 if isinstance(node.op, MatMul) else 0
    scale, zero_point = _along(weights.scale, axis), _along(weights.zero_point, axis)
    # One scale of the input has to serve all the terms of a sum.
    summed = 1 if isinstance(node.op, MatMul) else x.values.rank - 1
    is_shared = all(size == 1 for part in x[1:] for size in part.shape[-summed:])
    if scale is None or zero_point is None or not is_shared or _may_overflow(weights, axis):
        return None

    op: Op = IntegerMatMul()
    if isinstance(node.op, Conv):
        op, x = _with_padding(b, IntegerConv(node.op.windows, node.op.groups), x)
    elif isinstance(node.op, ConvTranspose):
        op = IntegerConvTranspose(node.op.windows, node.op.groups)
    operands = (x.values, constant(weights.values), x.zero_point, constant(zero_point))
    if not backend.has_kernel(Node(op, operands, node.outputs)):
        return None
    y = cast(b, b.apply(op, *operands), F32)
    scale = scale.reshape(-1)
    if x.scale.data is not None and x.scale.size == 1:
        y = b.apply(multiply, y, b.apply(multiply, x.scale, scale))
    else:
        y = b.apply(multiply, b.apply(multiply, y, scale), x.scale)
    return b.apply(add, y, node.inputs[2]) if len(node.inputs) > 2 else y


def _may_overflow(weights: _Weights, axis: int) -> bool:
    terms, most = weights.values.size // weights.values.shape[axis], np.iinfo(I32).max // _SPAN
    if terms * _SPAN <= most:
        return False
    sizes = abs(weights.values.astype(I32) - weights.zero_point)
    return bool(np.moveaxis(sizes, axis, 0).reshape(-1, terms).sum(1, int).max() > most)


def _with_padding(b: Rewriter, conv: IntegerConv, x: Quantized) -> tuple[IntegerConv, Quantized]:
    """Takes over a pad with the zero point."""
    found = b.made_by(x.values, Pad)
    if not found or found[0].mode != "constant":
        return conv, x
    (batch, *spatial, channels), (inner, *value) = found[0].widths, found[1].inputs
    filler = number(value[0]) if value else 0
    if filler is None or filler != number(x.zero_point) or {batch, channels} != {(0, 0)}:
        return conv, x
    b.absorb(found[1])
    return replace(conv, windows=padded_windows(conv.windows, spatial)), x._replace(values=inner)
