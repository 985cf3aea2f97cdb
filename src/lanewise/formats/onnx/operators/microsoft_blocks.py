"""ONNX Runtime's operators on weights of 2, 4 or 8 bits, with a scale for each block of them."""

import numpy as np

from lanewise.base.errors import ArgumentError
from lanewise.formats.onnx.operators.conversions import wide_type, widened
from lanewise.formats.onnx.operators.quantized import dequantize
from lanewise.formats.onnx.signatures import AnyTensor, NoTranslationError, translates
from lanewise.graph import Builder, NDArray, OpenSizeError, Tensor, constant
from lanewise.graph.dims import ceil_div, fixed, product
from lanewise.graph.tensor import U8
from lanewise.ops.arithmetic import Where, add, clip, equal, multiply, subtract
from lanewise.ops.casts import cast
from lanewise.ops.encodings import Blocks, Packed, encoded, packed, unpacked
from lanewise.ops.indexing import Gather
from lanewise.ops.low_bit import SMALLEST_BLOCK, LowBitMatMul, LowBitRows
from lanewise.ops.matmul import matmul
from lanewise.ops.movement import Pad
from lanewise.ops.shapes import broadcast_to, expand_dims, reshape, resolve_axis, transpose


@translates("com.microsoft.MatMulNBits")
def _matmul_n_bits(
    b: Builder,
    x: Tensor,
    stored: Tensor,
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
    if not 2 <= bits <= 8 or weight_prepacked:
        raise NoTranslationError("weight_prepacked" if weight_prepacked else f"bits={bits}")
    b.check.that(min(k, n, block_size) > 0, "K, N and block_size must be positive")
    b.check.that(block_size * bits % 8 == 0, "a block must be whole bytes")
    b.check.that(x.rank > 0, "the input must not be one number")
    b.check.equal(x.shape[-1], k, "the input's last size and K")
    shape = (*x.shape[:-1], n)
    if stored.size == 0:  # The product is left out.
        return broadcast_to(b, bias or constant(0, x.dtype), shape)
    x = expand_dims(b, x, [0]) if x.rank == 1 else x
    parts = packed_parts(stored, scales, zero_points, n, k, block_size, bits)
    op, in_order = LowBitMatMul(Packed(bits), accuracy_level == 4), np.arange(k) // block_size
    owners = in_order if groups is None else _values(groups).ravel()[:k]
    if not np.array_equal(np.sort(owners), in_order):
        y = _by_owners(b, x, Packed(bits).blocks(*parts), owners)
    else:
        if not np.array_equal(owners, in_order):  # GPTQ's order: each block's inputs lie apart.
            order = np.argsort(owners, kind="stable")
            levels = unpacked(parts[0].reshape(n, -1), bits)
            levels[:, :k] = levels[:, order]
            x = b.apply(Gather(x.rank - 1), x, order)
            parts[0] = packed(levels, bits).reshape(parts[0].shape)
        if missing := -k % block_size:
            x = b.apply(Pad((*[(0, 0)] * (x.rank - 1), (0, missing))), x)
        y = b.apply(op, x, *parts)
    y = reshape(b, y, shape)
    return y if bias is None else b.apply(add, y, bias)


def packed_parts(
    stored: Tensor,
    scales: Tensor,
    zeros: Tensor | None,
    rows: int,
    depth: int,
    size: int,
    bits: int,
) -> list[NDArray]:
    """For `Packed(bits)`, in blocks of `size`. Zero points are packed likewise, or are floats."""
    blocks = ceil_div(depth, size)
    weights = _rows(_values(stored), rows, blocks * size * bits // 8).reshape(rows, blocks, -1)
    parts = [weights, _rows(_values(scales), rows, blocks)]
    if zeros is None:
        return parts
    if zeros.dtype == U8:
        return [*parts, _unpacked(_values(zeros), rows, blocks, bits)]
    return [*parts, _rows(_values(zeros), rows, blocks)]


def _by_owners(b: Builder, x: Tensor, weights: Blocks, owners: NDArray) -> Tensor:
    """For groups of unequal sizes, whose weights become floats."""
    zeros = np.broadcast_to(weights.zero_points, weights.scales.shape).astype(x.dtype)
    scale, zero = (b.apply(Gather(1), y, owners) for y in (weights.scales, zeros))
    steps = b.apply(subtract, weights.levels[:, : int(x.shape[-1])].astype(x.dtype), zero)
    return matmul(b, x, transpose(b, b.apply(multiply, steps, scale), (1, 0)))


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
    """Only what is gathered is dequantised. An index that is out of range gives zeros."""
    axis, blocked = (resolve_axis(x, table.rank) for x in (gather_axis, quantize_axis))
    size, count = block_size or int(table.shape[blocked]), table.shape[axis]
    b.check.that(size > 0, "block_size must not be negative")
    if table.dtype == U8 and bits not in (2, 4, 8):
        raise NoTranslationError(f"bits={bits}")
    inside = b.apply(clip, indices, -count, count - 1)
    y = _packed_rows(b, table, inside, scales, zero_points, size, bits) if blocked > axis else None
    y = y or _gathered(b, table, inside, scales, zero_points, size, bits, axis, blocked)
    is_inside = reshape(
        b, b.apply(equal, inside, indices), (*indices.shape, *[1] * (table.rank - 1 - axis))
    )
    return b.apply(Where(), is_inside, y, 0)


def _packed_rows(
    b: Builder,
    table: Tensor,
    rows: Tensor,
    scales: Tensor,
    zeros: Tensor | None,
    size: int,
    bits: int,
) -> Tensor | None:
    """For a matrix of whole blocks, which stays packed."""
    if table.rank != 2 or table.data is None or table.size == 0 or size % SMALLEST_BLOCK:
        return None
    count, length = fixed(table.shape)
    depth = length * 8 // bits if table.dtype == U8 else length
    if depth % size or wide_type(table.dtype).kind == "f":
        return None
    if table.dtype == U8:
        encoding, parts = Packed(bits), packed_parts(table, scales, zeros, count, depth, size, bits)
    else:
        by_block = _rows(_values(scales), count, depth // size)
        offsets = _values(widened(b, zeros)) if zeros else np.zeros_like(by_block, U8)
        levels = _values(widened(b, table)).reshape(count, -1, size)
        encoding, parts = encoded(levels, by_block, _rows(offsets, *by_block.shape))
    return cast(b, b.apply(LowBitRows(encoding, wraps=True), rows, *parts), scales.dtype)


def _gathered(
    b: Builder,
    table: Tensor,
    indices: Tensor,
    scales: Tensor,
    zero_points: Tensor | None,
    block_size: int,
    bits: int,
    axis: int,
    blocked: int,
) -> Tensor:
    """For any other table, which is held in bytes or floats."""
    if table.dtype == U8:
        table = _as_bytes(table, int(table.shape[-1]) * 8 // bits, bits)
        b.check.equal(scales.rank, table.rank, "the ranks of the scales and the table")
        centres = constant(np.full(fixed(scales.shape), 2 ** (bits - 1), U8))
        zero_points = (
            _as_bytes(zero_points, int(scales.shape[-1]), bits) if zero_points else centres
        )
    table, zero_points = widened(b, table), zero_points and widened(b, zero_points)
    b.check.equal(scales.rank, table.rank, "the ranks of the scales and the table")
    sizes = (*table.shape[:blocked], scales.shape[blocked], *table.shape[blocked + 1 :])
    gather, scales = Gather(axis, wraps=True), broadcast_to(b, scales, sizes)
    if axis == blocked:
        real = dequantize(b, table, scales, zero_points, axis=axis, block_size=block_size)
        return b.apply(gather, real, indices)
    steps, scales = (b.apply(gather, x, indices) for x in (table, scales))
    zeros = zero_points and b.apply(gather, zero_points, indices)
    blocked += (indices.rank - 1) * (blocked > axis)
    return dequantize(b, steps, scales, zeros, axis=blocked, block_size=block_size)


def _as_bytes(stored: Tensor, count: int, bits: int) -> Tensor:
    """With `count` numbers along the last axis."""
    values, outer = _values(stored), fixed(stored.shape[:-1])
    return constant(_unpacked(values, int(product(outer)), count, bits).reshape(*outer, count))


def _values(weights: Tensor) -> NDArray:
    if weights.data is None:
        raise OpenSizeError("packed weights depend on data")
    return weights.data


def _rows(values: NDArray, rows: int, columns: int) -> NDArray:
    if values.size != rows * columns:
        raise ArgumentError(f"a tensor of shape {values.shape} is not {rows} rows of {columns}")
    return values.reshape(rows, columns)


def _unpacked(stored: NDArray, rows: int, count: int, bits: int) -> NDArray:
    """`count` numbers a row."""
    if stored.dtype != U8:
        raise ArgumentError(f"packed weights must be uint8, not {stored.dtype}")
    return unpacked(_rows(stored, rows, ceil_div(count * bits, 8)), bits)[:, :count]
