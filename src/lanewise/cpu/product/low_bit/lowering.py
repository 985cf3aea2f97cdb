"""Lowers the low-bit product, and lays its weights out in panels."""

import numpy as np

from lanewise.cpu.elementwise.maps import as_float32
from lanewise.cpu.lowering import CPU, Plan
from lanewise.cpu.output import Output
from lanewise.cpu.product.direct.tiles import low_bit_tile
from lanewise.cpu.product.low_bit.kernel import (
    LowBitWeights,
    low_bit_row,
    low_bit_rows,
    unpack_panel,
)
from lanewise.graph import NDArray, View
from lanewise.graph.backend import Tensors
from lanewise.graph.dims import ceil_div, product
from lanewise.graph.tensor import F16, F32, F64, U8, U32
from lanewise.ops.encodings import Packed
from lanewise.ops.low_bit import LowBitMatMul

#: A panel is unpacked anew for this many tiles of rows, which meanwhile stay in the cache.
_BAND_TILES = 32


def _has_kernel(op: LowBitMatMul, inputs: Tensors, outputs: Tensors) -> bool:
    if not isinstance(op.encoding, Packed) or len(inputs) != 4:
        return False
    x, packed, scales, zeros = inputs
    is_constant = all(part.data is not None for part in inputs[1:]) and packed.size != 0
    has_whole_words = packed.shape[-1] % U32.itemsize == 0
    are_floats = {x.dtype, scales.dtype, *{zeros.dtype} - {U8}} <= {F16, F32}
    return is_constant and has_whole_words and are_floats


@CPU.lowers(LowBitMatMul, when=_has_kernel, takes_epilogue=True)
def lower_low_bit(
    op: LowBitMatMul, plan: Plan, x: View, *constants: View, out: Output[View]
) -> None:
    assert isinstance(op.encoding, Packed)
    packed, scales, zeros = (np.asarray(view.data) for view in constants)
    tile, depth = low_bit_tile(plan.target), x.shape[-1]
    width, band = tile.columns(plan.target.lanes), _BAND_TILES * tile.rows
    fields = np.ascontiguousarray(packed).view(U32)
    offsets = zeros.astype(F64) * scales
    is_exact = bool((offsets == offsets.astype(F32)).all())
    weights = LowBitWeights(
        op.encoding.bits, is_exact, *(_panels(y, width) for y in (fields, scales, zeros))
    )
    out, (x,) = out.merged_with(plan.dense(as_float32(plan, x), rows_only=True), keep=1)
    floats = View.fresh((depth, width), F32, per_thread=True)
    *outer, rows, columns = out.shape
    unpack = unpack_panel(weights=weights, floats=floats)
    in_bands = low_bit_rows(
        x=x, unpack=unpack, floats=floats, y=out, tile_rows=tile.rows, band=band
    )
    cycles = product((*outer, rows + 2, depth, columns)) // (2 * plan.target.lanes)
    items = product((*outer, ceil_div(rows, band), ceil_div(columns, width)))
    for is_one in plan.by_size(rows, 1):
        launch = low_bit_row(x=x, weights=weights, y=out) if is_one else in_bands
        plan.run(launch, items=items, cycles=cycles)


def _panels(values: NDArray, width: int) -> View:
    """(columns, …) as (panel, …, column), filled up with zeros."""
    full = np.pad(values, [(0, -len(values) % width), *[(0, 0)] * (values.ndim - 1)])
    return View.of(np.moveaxis(full.reshape(-1, width, *values.shape[1:]), 1, -1))
