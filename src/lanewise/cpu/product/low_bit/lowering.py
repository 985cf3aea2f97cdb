"""Lowers the low-bit product, on integers if it may round its input, and the look-up of rows."""

from collections.abc import Sequence
from typing import TypeAlias

import numpy as np

from lanewise.base.memory import address_of
from lanewise.base.trees import replace_leaves
from lanewise.cpu.costs import PIPES
from lanewise.cpu.elementwise.maps import as_float32
from lanewise.cpu.lowering import CPU, Plan
from lanewise.cpu.output import Output
from lanewise.cpu.product.low_bit.kernel import (
    low_bit_experts,
    low_bit_few_rows,
    low_bit_gather,
    low_bit_rows,
    unpack_panel,
)
from lanewise.cpu.product.low_bit.packing import block_size, pack
from lanewise.cpu.product.low_bit.panels import BitPlanes, FloatPanels, Panels
from lanewise.cpu.product.low_bit.rounding import Rounded, rounded
from lanewise.graph import DType, View
from lanewise.graph.backend import Tensors
from lanewise.graph.dims import ceil_div, product
from lanewise.graph.tensor import F32, F64, I64, U32
from lanewise.lang import Target
from lanewise.lang.dots import FLOAT32, INT8, Dot, byte_dot
from lanewise.ops.encodings import BlockEncoding, Encoding
from lanewise.ops.low_bit import SMALLEST_BLOCK, ExpertMatMul, LowBitMatMul, LowBitRows

Inputs: TypeAlias = View | Rounded[View]
Weights: TypeAlias = Panels[View] | FloatPanels[View]

#: The vectors of columns in a panel.
_VECTORS = 2
#: For so few rows, reading the weights takes the time, and arithmetic hides behind it.
_FEW_ROWS = 8


def _has_kernel(op: LowBitMatMul | LowBitRows | ExpertMatMul, inputs: Tensors, _: Tensors) -> bool:
    given = inputs[2:] if isinstance(op, ExpertMatMul) else inputs[1:]
    parts = [x.data[:1] for x in given if x.data is not None and x.size != 0]
    if len(parts) < len(given) or F64 in (x.dtype for x in inputs):
        return False
    if not isinstance(op.encoding, BlockEncoding):
        return True
    return block_size(op.encoding.blocks(*parts)) % SMALLEST_BLOCK == 0


def _packed(plan: Plan, kind: Encoding, parts: Sequence[View]) -> Weights:
    """Packed once, however many nodes read them: a tied embedding is also the last product."""
    arrays, width = [np.asarray(part.data) for part in parts], _VECTORS * plan.target.lanes
    signed = byte_dot(plan.target) == INT8
    # Arrays are known by their memory, so they are kept for as long as the key is.
    key = (kind, *((address_of(x), x.shape, x.strides, x.dtype) for x in arrays))
    return plan.shared(key, lambda: (pack(kind, arrays, width, signed_bytes=signed), arrays))[0]


def _inputs(plan: Plan, x: View, weights: Weights, may_round: bool) -> tuple[Inputs, Dot]:
    """`x` as the kernels take it, and their arithmetic."""
    if may_round and isinstance(weights, Panels) and (dot := byte_dot(plan.target)):
        with_sums = weights.has_constant_terms
        return rounded(plan, x, weights.run, weights.zero_point, with_sums=with_sums), dot
    return x, FLOAT32


def tile_rows(dot: Dot, target: Target) -> int:
    """How many rows of a register tile meet a panel."""
    free = target.registers - _VECTORS - target.input_registers - (not dot.is_fused(target))
    if dot == FLOAT32:
        return min(free // _VECTORS, 12)
    # Integer sums need float ones beside them. With few registers, those wait in memory.
    return max(free // (2 * _VECTORS) - 1, 4)


@CPU.lowers(LowBitMatMul, when=_has_kernel, takes_epilogue=True)
def lower_low_bit(op: LowBitMatMul, plan: Plan, x: View, *parts: View, out: Output[View]) -> None:
    target, weights = plan.target, _packed(plan, op.encoding, parts)
    out, (x,) = out.merged_with(plan.dense(as_float32(plan, x), rows_only=True), keep=1)
    (*outer, rows, columns), depth = out.shape, int(x.shape[-1])
    inputs, dot = _inputs(plan, x, weights, op.may_round)
    plain, height = _one_plain_panel(weights, depth, dot), tile_rows(dot, target)
    # A panel is unpacked anew for each band of rows, which meanwhile stays in the L2 cache.
    band = max(target.l2_bytes // 2 // (depth * dot.inputs.itemsize * height), 16) * height
    few = low_bit_few_rows(x=inputs, weights=weights, y=out, dot=dot)
    many = low_bit_rows(
        x=inputs, packed=weights.origin, unpack=unpack_panel(weights=weights, plain=plain),
        plain=plain, y=out, dot=dot, tile_rows=height, band=band,
    )  # fmt: skip
    reading = weights.origin.buffer.size // int(target.costs.far_rate)
    computing = rows * depth * columns // (PIPES * target.lanes * dot.depth)
    items = product((*outer, ceil_div(rows, band), ceil_div(columns, weights.width)))
    for are_few in plan.by_size(rows, _FEW_ROWS):
        plan.run(
            few if are_few else many, items=items, cycles=product(outer) * (reading + computing)
        )


def _one_plain_panel(weights: Weights, depth: int, dot: Dot) -> Weights:
    """A thread's room for an unpacked panel."""

    def room(*shape: int, dtype: DType = F32) -> View:
        return View.fresh((1, *shape, weights.width), dtype, per_thread=True)

    if dot == FLOAT32 or not isinstance(weights, Panels):
        return FloatPanels(room(depth))
    runs = depth // weights.run
    words = BitPlanes(room(runs, 1, weights.levels.quads, dtype=U32), 8, weights.levels.is_signed)
    offsets = room(runs) if weights.has_constant_terms else None
    return Panels(words, weights.bits, weights.zero_point, room(runs), offsets=offsets)


@CPU.lowers(ExpertMatMul, when=_has_kernel, takes_epilogue=True)
def lower_experts(
    op: ExpertMatMul, plan: Plan, x: View, picks: View, *parts: View, out: Output[View]
) -> None:
    (*_, columns), depth, width = out.shape, x.shape[-1], _VECTORS * plan.target.lanes
    if missing := -int(columns) % width:  # Each expert starts a panel.
        ends = np.repeat(np.arange(1, op.experts + 1) * int(columns), missing)
        parts = tuple(View.of(np.insert(np.asarray(y.data), ends, 0, 0)) for y in parts)
    weights = _packed(plan, op.encoding, parts)
    x = plan.dense(as_float32(plan, x), rows_only=True)
    inputs, dot = _inputs(plan, x, weights, op.may_round)
    launch = low_bit_experts(
        x=replace_leaves(inputs, View, lambda y: y.broadcast_to((*picks.shape, y.shape[-1]))),
        picks=picks, weights=weights, experts=op.experts, y=out, dot=dot,
        rows=View.fresh((picks.size, 2), I64, per_thread=True),
    )  # fmt: skip
    cycles = out.array.size * depth // plan.target.lanes
    plan.run(launch, items=ceil_div(columns, width), cycles=cycles, fails="there is no such expert")


@CPU.lowers(LowBitRows, when=_has_kernel)
def lower_rows(op: LowBitRows, plan: Plan, indices: View, *parts: View, out: Output[View]) -> None:
    count, outside = parts[0].shape[0], "wrap" if op.wraps else "fail"
    weights = _packed(plan, op.encoding, parts)
    plan.run(
        low_bit_gather(indices=indices, weights=weights, count=count, outside=outside, y=out.array),
        items=indices.size,
        cycles=2 * out.array.size,
        fails=f"an index is out of range for a table of {count} rows",
    )
