"""Keeps the weights of matrix products as few bits as they are, where a file has them behind a
dequantisation or a widening."""

import numpy as np

from lanewise.graph import NDArray, Node, Tensor
from lanewise.graph.dims import product
from lanewise.graph.tensor import F32, U16, U32
from lanewise.ops.arithmetic import add
from lanewise.ops.encodings import Floats, narrowest
from lanewise.ops.low_bit import LowBitMatMul, quantised_weights
from lanewise.ops.matmul import MatMul
from lanewise.passes.layers import has_constant_weights, parameters
from lanewise.passes.rewriting import Rewriter, rewriting

#: A smaller matrix stays in a cache as float32.
_LARGE = 1 << 18
#: With more rows, the arithmetic takes the time, and widening the weights would only add to it.
_FEW_ROWS = 32


@rewriting
def keep_weights_packed(b: Rewriter, node: Node) -> Tensor | None:
    """For the integers that no product of integers has taken."""
    if not isinstance(node.op, MatMul) or node.output.dtype != F32:
        return None
    x, weights, *bias = node.inputs
    if x.data is not None or not (found := quantised_weights(b, weights)):
        return None
    encoding, parts = found
    return _with_bias(b, b.apply(LowBitMatMul(encoding), x, *parts), bias)


@rewriting
def keep_halves_narrow(b: Rewriter, node: Node) -> Tensor | None:
    """For float32 weights that 16 bits hold exactly. Sparse ones have a product of their own."""
    if not isinstance(node.op, MatMul) or not has_constant_weights(node):
        return None
    (x, _, *bias), weights = node.inputs, parameters(node)[0]
    rows = product(x.shape[:-1])
    if weights.ndim != 2 or weights.size < _LARGE or (isinstance(rows, int) and rows > _FEW_ROWS):
        return None
    halves = None if _as_halves(weights[0]) is None else _as_halves(weights)
    if halves is None or 2 * np.count_nonzero(halves) < halves.size:
        return None
    return _with_bias(b, b.apply(LowBitMatMul(Floats()), x, halves.T), bias)


def _as_halves(x: NDArray) -> NDArray | None:
    bits = x.view(U32)
    halves = narrowest(x) if bits.astype(U16).any() else (bits >> 16).astype(U16)
    return None if halves.dtype == F32 else halves


def _with_bias(b: Rewriter, y: Tensor, bias: list[Tensor]) -> Tensor:
    return b.apply(add, y, *bias) if bias else y
