"""The product of floats with weights of 2, 4 or 8 bits, which stay that small."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from lanewise.cpu.product.direct.tiles import low_bit_tile
from lanewise.cpu.product.low_bit.kernel import (
    LowBitWeights,
    low_bit_row,
    low_bit_rows,
    unpack_panel,
)
from lanewise.graph import Checks, Dim, NDArray, Tensor, View
from lanewise.graph.dims import ceil_div, larger, product, smaller
from lanewise.graph.tensor import F16, F32, F64, U8, U32
from lanewise.kernels.output import Output
from lanewise.ops.lowering import Native, Plan
from lanewise.ops.mapping import as_float32

#: A panel is unpacked anew for this many tiles of rows, which meanwhile stay in the cache.
_BAND_TILES = 32


def unpacked(packed: NDArray, bits: int) -> NDArray:
    """With the numbers in each byte along the last axis, the lowest bits first."""
    fields = packed[..., None] >> np.arange(0, 8, bits, dtype=U8) & (1 << bits) - 1
    return np.asarray(fields).reshape(*packed.shape[:-1], packed.shape[-1] * 8 // bits)


@dataclass(frozen=True)
class NarrowMatMul(Native):
    """`(x, packed, scales, zero_points)`: (…, rows, depth) by (packed − zero_points) · scales.

    `packed` is (columns, groups, bytes), and the other two are (columns, groups).
    """

    bits: int

    takes_epilogue: ClassVar[bool] = True

    @property
    def name(self) -> str:
        return "narrow_matmul"

    def infer(self, check: Checks, x: Tensor, packed: Tensor, *parameters: Tensor) -> Tensor:
        check.that(self.bits in (2, 4, 8), f"weights can't have {self.bits} bits")
        check.that(x.rank >= 2, f"the shape {x.shape} is not that of a matrix")
        check.that((packed.rank, packed.dtype) == (3, U8), "the weights must be bytes of rank 3")
        depth = product(packed.shape[1:]) * (8 // self.bits)
        check.equal(x.shape[-1], depth, "the depths of the input and the weights")
        for parameter in parameters:
            check.same_shape(parameter.shape, packed.shape[:2], "the groups and their parameters")
        return Tensor((*x.shape[:-1], packed.shape[0]), check.same_type(x, kinds="f"))

    def flops(self, inputs: Sequence[Tensor], outputs: Sequence[Tensor]) -> Dim:
        return 2 * outputs[0].size * inputs[0].shape[-1]

    def reference(self, x: NDArray, packed: NDArray, scales: NDArray, zeros: NDArray) -> NDArray:
        real = (unpacked(packed, self.bits) - zeros[..., None].astype(F64)) * scales[..., None]
        return np.asarray(x @ real.reshape(len(real), x.shape[-1]).T)

    def has_kernel(self, inputs: Sequence[Tensor], outputs: Sequence[Tensor]) -> bool:
        x, packed, scales, zeros = inputs
        is_constant = all(part.data is not None for part in inputs[1:]) and packed.size != 0
        has_whole_words = packed.shape[-1] % U32.itemsize == 0
        are_floats = {x.dtype, scales.dtype, *{zeros.dtype} - {U8}} <= {F16, F32}
        return is_constant and has_whole_words and are_floats

    def lower(self, plan: Plan, x: View, *constants: View, out: Output[View]) -> None:
        packed, scales, zeros = (np.asarray(view.data) for view in constants)
        tile, depth = low_bit_tile(plan.target), x.shape[-1]
        width, band = tile.columns(plan.target.lanes), _BAND_TILES * tile.rows
        words = np.ascontiguousarray(packed).view(U32)
        weights = LowBitWeights(self.bits, *(_panels(y, width) for y in (words, scales, zeros)))
        out, (x,) = out.merged_with(plan.dense(as_float32(plan, x), rows_only=True), keep=1)
        floats = View.fresh((depth, width), F32, per_thread=True)
        *outer, rows, columns = out.shape
        unpack = unpack_panel(weights=weights, floats=floats)
        in_bands = low_bit_rows(
            x=x, unpack=unpack, floats=floats, y=out, tile_rows=tile.rows, band=band
        )
        cycles = product((*outer, rows + 2, depth, columns)) // (2 * plan.target.lanes)
        is_one = smaller(larger(2 - rows, 0), 1)
        ways = (is_one, low_bit_row(x=x, weights=weights, y=out)), (1 - is_one, in_bands)
        items = product((*outer, ceil_div(rows, band), ceil_div(columns, width)))
        for times, launch in ways:
            if times != 0:
                with plan.only_if(times):
                    plan.run(launch, items=items, cycles=cycles)


def _panels(values: NDArray, width: int) -> View:
    """(columns, …) as (panel, …, column), filled up with zeros."""
    full = np.pad(values, [(0, -len(values) % width), *[(0, 0)] * (values.ndim - 1)])
    return View.of(np.moveaxis(full.reshape(-1, width, *values.shape[1:]), 1, -1))
