"""ONNX Runtime's operators on weights of 2, 4 or 8 bits, with a scale for each block of them."""

import numpy as np

from lanewise.base.errors import ArgumentError
from lanewise.formats.onnx.operators.conversions import widened
from lanewise.formats.onnx.operators.quantized import dequantize
from lanewise.formats.onnx.signatures import AnyTensor, NoTranslationError, translates
from lanewise.graph import Builder, NDArray, OpenSizeError, Tensor, constant
from lanewise.graph.dims import ceil_div, fixed, product
from lanewise.graph.tensor import U8
from lanewise.ops.arithmetic import add, multiply, subtract
from lanewise.ops.casts import cast
from lanewise.ops.encodings import Packed, unpacked
from lanewise.ops.indexing import Gather
from lanewise.ops.low_bit import LowBitMatMul
from lanewise.ops.matmul import matmul
from lanewise.ops.movement import Pad
from lanewise.ops.shapes import expand_dims, reshape, resolve_axis, transpose


@translates("com.microsoft.MatMulNBits")
def _matmul_n_bits(
    b: Builder,
    x: Tensor,
    packed: Tensor,
    scales: Tensor,
    zero_points: Tensor | None,
    groups: Tensor | None,
    bias: Tensor | None,
    *,
    k: int,
    n: int,
    block_size: int,
    bits: int = 4,
    accuracy_level: int = 0,
    weight_prepacked: int = 0,
) -> Tensor:
    """`k` and `n` count the inputs and outputs. `groups` names the block of each input."""
    if bits not in (2, 4, 8) or weight_prepacked:
        raise NoTranslationError("weight_prepacked" if weight_prepacked else f"bits={bits}")
    b.check.that(min(k, n, block_size) > 0, "K, N and block_size must be positive")
    b.check.that(block_size * bits % 8 == 0, "a block must be whole bytes")
    b.check.that(x.rank > 0, "the input must not be one number")
    b.check.equal(x.shape[-1], k, "the input's last size and K")
    blocks = ceil_div(k, block_size)
    weights = _rows(_values(packed), n, blocks * block_size * bits // 8).reshape(n, blocks, -1)
    if zero_points is None:
        zeros = np.full((n, blocks), 2 ** (bits - 1), U8)
    else:
        zeros = _values(zero_points)
        zeros = _unpacked(zeros, n, blocks, bits) if zeros.dtype == U8 else _rows(zeros, n, blocks)
    parameters = _rows(_values(scales), n, blocks), zeros
    if groups is None or np.array_equal(_values(groups).ravel()[:k], np.arange(k) // block_size):
        rows = expand_dims(b, x, [0]) if x.rank == 1 else x
        if missing := -k % block_size:
            rows = b.apply(Pad((*[(0, 0)] * (rows.rank - 1), (0, missing))), rows)
        op = LowBitMatMul(Packed(bits))
        y = reshape(b, b.apply(op, rows, weights, *parameters), (*x.shape[:-1], n))
    else:
        steps = _unpacked(weights.reshape(n, -1), n, blocks * block_size, bits)[:, :k]
        scale, zero = (b.apply(Gather(1), y, _values(groups).ravel()[:k]) for y in parameters)
        centred = b.apply(subtract, steps.astype(x.dtype), cast(b, zero, x.dtype))
        y = matmul(b, x, transpose(b, b.apply(multiply, centred, scale), (1, 0)))
    return y if bias is None else b.apply(add, y, bias)


@translates("com.microsoft.GatherBlockQuantized")
def _gather_blocks(
    b: Builder,
    table: AnyTensor,
    indices: Tensor,
    scales: Tensor,
    zero_points: AnyTensor | None,
    *,
    bits: int = 4,
    block_size: int = 128,
    gather_axis: int = 0,
    quantize_axis: int = 1,
) -> Tensor:
    """The table stays in bytes, and only what is gathered is dequantised."""
    axis, blocked = (resolve_axis(x, table.rank) for x in (gather_axis, quantize_axis))
    b.check.that(block_size > 0, "block_size must be positive")
    if table.dtype == U8:
        if bits not in (2, 4, 8):
            raise NoTranslationError(f"bits={bits}")
        table = _as_bytes(table, int(table.shape[-1]) * 8 // bits, bits)
        b.check.equal(scales.rank, table.rank, "the ranks of the scales and the table")
        centres = constant(np.full(fixed(scales.shape), 2 ** (bits - 1), U8))
        zero_points = (
            _as_bytes(zero_points, int(scales.shape[-1]), bits) if zero_points else centres
        )
    table, zero_points = widened(b, table), zero_points and widened(b, zero_points)
    gather = Gather(axis, wraps=True)
    if axis == blocked:
        real = dequantize(b, table, scales, zero_points, axis=axis, block_size=block_size)
        return b.apply(gather, real, indices)
    steps, scales = (b.apply(gather, x, indices) for x in (table, scales))
    zeros = zero_points and b.apply(gather, zero_points, indices)
    blocked += (indices.rank - 1) * (blocked > axis)
    return dequantize(b, steps, scales, zeros, axis=blocked, block_size=block_size)


def _as_bytes(packed: Tensor, count: int, bits: int) -> Tensor:
    """With `count` numbers along the last axis."""
    values, outer = _values(packed), fixed(packed.shape[:-1])
    return constant(_unpacked(values, int(product(outer)), count, bits).reshape(*outer, count))


def _values(weights: Tensor) -> NDArray:
    if weights.data is None:
        raise OpenSizeError("packed weights depend on data")
    return weights.data


def _rows(values: NDArray, rows: int, columns: int) -> NDArray:
    if values.size != rows * columns:
        raise ArgumentError(f"a tensor of shape {values.shape} is not {rows} rows of {columns}")
    return values.reshape(rows, columns)


def _unpacked(packed: NDArray, rows: int, count: int, bits: int) -> NDArray:
    """`count` numbers a row."""
    if packed.dtype != U8:
        raise ArgumentError(f"packed weights must be uint8, not {packed.dtype}")
    return unpacked(_rows(packed, rows, ceil_div(count * bits, 8)), bits)[:, :count]
