"""Moves constant scales and shifts, such as batch norm, into the weights and bias beside them.

A shift before a layer stays where it is. It may take an offset of any size out of the input, and in
the bias it would cancel only after the products had been rounded to that size.
"""

from typing import NamedTuple

import numpy as np

from lanewise.graph import NDArray, Node, Tensor
from lanewise.graph.tensor import F32, F64, U32
from lanewise.ops.arithmetic import add, divide, multiply, subtract
from lanewise.ops.convolution import Conv
from lanewise.ops.matmul import MatMul
from lanewise.passes.layers import has_constant_weights, parameters
from lanewise.passes.rewriting import Rewriter, rewriting

#: Past this, the products of scaled weights could leave the range of floats.
_WIDEST_SCALE = 2.0**30
#: A larger shift rounds away digits, and a model may rely on that: (x + c) − c rounds x.
_WIDEST_SHIFT = 2.0**8
#: The bits of a float32 after its first eight significant ones.
_LOW_BITS = 0xFFFF


class _Affine(NamedTuple):
    """`x · scale + shift`, where one is None and the other has a value for each channel of `x`."""

    x: Tensor
    scale: NDArray | None
    shift: NDArray | None


@rewriting
def absorb_scales(b: Rewriter, node: Node) -> Tensor | None:
    if isinstance(node.op, Conv) and has_constant_weights(node):
        return _with_scales_before(b, node.op, node)
    affine = _as_affine(node)
    layer = affine and b.has_one_reader(affine.x) and b.producer(affine.x)
    if not affine or not layer or not has_constant_weights(layer):
        return None
    return _with_affine_after(b, layer, affine)


def _as_affine(node: Node | None) -> _Affine | None:
    if node is None or node.op not in (add, subtract, multiply, divide):
        return None
    x, other = node.inputs
    if node.op in (add, multiply) and x.data is not None:
        x, other = other, x
    channels = x.shape[-1] if x.shape else None
    if other.data is None or x.dtype != F32 or not isinstance(channels, int):
        return None
    if x.shape != node.output.shape or any(size != 1 for size in other.shape[:-1]):
        return None
    values = np.broadcast_to(other.data.reshape(-1), channels).astype(F64)
    is_shift = node.op in (add, subtract)
    if not (abs(values) < (_WIDEST_SHIFT if is_shift else _WIDEST_SCALE)).all():
        return None
    if is_shift:
        return _Affine(x, None, values if node.op is add else -values)
    if not (abs(values) > 1 / _WIDEST_SCALE).all():
        return None
    return _Affine(x, values if node.op is multiply else 1 / values, None)


def _scaled(values: NDArray, scale: NDArray) -> NDArray | None:
    """None if a product would overflow, or lose digits to underflow."""
    try:
        with np.errstate(over="raise", under="raise"):
            return np.asarray(values * scale.astype(F32))
    except FloatingPointError:
        return None


def _scaled_weights(weights: NDArray, scale: NDArray) -> NDArray | None:
    """Weights such as 1, −2 and 0.25 count, select or take differences without rounding, and a
    model may rely on that. They stay unless the scale leaves them as short."""

    def are_short(values: NDArray) -> bool:
        return not any((x.view(U32) & _LOW_BITS).any() for x in (values[:1], values))

    scaled = _scaled(weights, scale)
    return None if scaled is None or (are_short(weights) and not are_short(scaled)) else scaled


def _with_affine_after(b: Rewriter, layer: Node, affine: _Affine) -> Tensor | None:
    weights, bias = parameters(layer)
    if affine.scale is None:
        b.absorb(layer)
        return b.apply(layer.op, *layer.inputs[:2], np.asarray(bias + affine.shift, F32))
    trailing = 0 if isinstance(layer.op, MatMul) else weights.ndim - 1
    new_weights = _scaled_weights(weights, affine.scale.reshape(-1, *[1] * trailing))
    new_bias = _scaled(bias, affine.scale)
    if new_weights is None or new_bias is None:
        return None
    b.absorb(layer)
    return b.apply(layer.op, layer.inputs[0], new_weights, *[new_bias] * (len(layer.inputs) > 2))


def _with_scales_before(b: Rewriter, conv: Conv, node: Node) -> Tensor | None:
    x, (weights, _) = node.inputs[0], parameters(node)

    def by_filter(values: NDArray) -> NDArray:
        rows = np.repeat(values.reshape(conv.groups, -1), len(weights) // conv.groups, 0)
        return rows.reshape(len(weights), *[1] * len(conv.windows), weights.shape[-1])

    while weights.size and b.has_one_reader(x) and (earlier := b.producer(x)):
        affine = _as_affine(earlier)
        if affine is None or affine.scale is None:
            break
        if (scaled := _scaled_weights(weights, by_filter(affine.scale))) is None:
            break
        x, weights = affine.x, scaled
        b.absorb(earlier)
    return None if x is node.inputs[0] else b.apply(conv, x, weights, *node.inputs[2:])
