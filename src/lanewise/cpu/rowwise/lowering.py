"""Lowers the operators that reduce rows and then rewrite them."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from lanewise.cpu.elementwise.maps import run_map
from lanewise.cpu.lowering import CPU, Plan, RowItems
from lanewise.cpu.output import Output
from lanewise.cpu.rowwise.normalization import l2_norm_rows, layer_norm_rows, rms_norm_rows
from lanewise.cpu.rowwise.rows import UNROLL, Layout, Rows
from lanewise.cpu.rowwise.softmax import AsByte, log_softmax_rows, softmax_rows
from lanewise.graph import Dim, View
from lanewise.graph.backend import always
from lanewise.graph.dims import ceil_div, larger, product
from lanewise.graph.tensor import F32
from lanewise.lang import Launch, Target
from lanewise.ops.normalization import Norm, Normalize
from lanewise.ops.softmax import QuantizedSoftmax, Softmax

#: Elements in an item of work, if the rows are shorter.
_ITEM = 2048


_KERNELS = {Norm.STANDARD: layer_norm_rows, Norm.RMS: rms_norm_rows, Norm.L2: l2_norm_rows}


@CPU.lowers(Softmax, takes_epilogue=True)
def lower_softmax(op: Softmax, plan: Plan, x: View, *, out: Output[View]) -> None:
    launch = log_softmax_rows if op.log else softmax_rows
    run_rows(plan, launch, x, [op.axis], out, replaces=not op.log)


@CPU.lowers(QuantizedSoftmax, when=always)
def lower_quantized_softmax(
    op: QuantizedSoftmax, plan: Plan, q: View, scale: View, *, out: Output[View]
) -> None:
    as_bytes = Output(out.array, AsByte(out.dtype))
    run_rows(plan, partial(softmax_rows, scale=scale), q, [op.axis], as_bytes, replaces=True)


@CPU.lowers(Normalize, takes_epilogue=True)
def lower_normalize(op: Normalize, plan: Plan, x: View, *, out: Output[View]) -> None:
    epsilon = View.of(np.array(op.epsilon, F32))
    run_rows(plan, partial(_KERNELS[op.norm], epsilon=epsilon), x, op.axes, out)


def run_rows(
    plan: Plan,
    launch: Callable[..., Launch],
    x: View,
    axes: Sequence[int],
    out: Output[View],
    *,
    replaces: bool = False,
) -> None:
    """Runs `launch(rows=…)`, where a row is the elements that differ only along `axes`.

    `replaces` says whether the kernel replaces the elements between two of its passes.
    """
    order = [*(axis for axis in range(x.rank) if axis not in axes), *axes]
    x, out = x.transpose(order), out.each(lambda view: view.transpose(order))
    kept = x.rank - len(axes)
    shape = (*x.shape[:kept], product(x.shape[kept:]))
    source, destination = x.reshape(shape) or plan.dense(x).reshape(shape), out.reshape(shape)
    assert source is not None
    if destination is None:
        dense = View.fresh(x.shape, F32)
        run_rows(plan, launch, x, range(kept, x.rank), Output(dense), replaces=replaces)
        run_map(plan, dense, out)
        return

    rows = _arrange(source, destination, plan.target)
    *outer, count, length = rows.x.shape
    if replaces and (out.dtype != F32 or out.epilogue is not None):
        if rows.layout is Layout.ALONG:
            spare = View.fresh((rows.together, length), F32, per_thread=True)
        else:
            spare = View.fresh((length, rows.together), F32, per_thread=True).transpose((1, 0))
        rows = replace(rows, spare=spare)
    items = product(outer) * ceil_div(count, rows.block)
    makes = RowItems(rows.y.array, rows.block) if rows.layout is Layout.ALONG else None
    plan.run(launch(rows=rows), items=items, cycles=x.size * 8 // plan.target.lanes, makes=makes)


def rows_together(length: Dim, target: Target) -> int:
    """How many rows to take at once, since short ones must hide each other's latency."""
    if not isinstance(length, int):
        return 1
    vectors = ceil_div(length, target.lanes)
    if vectors > UNROLL:
        return 2 if vectors <= 4 * UNROLL else 1
    fitting = 2 * UNROLL // vectors  # More would spill, and lengthen the code for nothing.
    return min(1 << fitting.bit_length() - 1, target.lanes)


def _arrange(x: View, out: Output[View], target: Target) -> Rows[View]:
    """The best layout for rows along the last axis."""
    out, (x,) = out.merged_with(x, keep=1)
    length = x.shape[-1]

    def arranged(x: View, y: Output[View], layout: Layout, together: int) -> Rows[View]:
        return Rows(x, y, layout, together, together * larger(_ITEM // (length * together), 1))

    dense = [axis for axis in range(x.rank - 1) if x.strides[axis] == 1]
    if dense and (not x.has_dense_rows or length == 1):
        moved = out.each(lambda view: view.move_axis(dense[-1], -2))
        return arranged(x.move_axis(dense[-1], -2), moved, Layout.ACROSS, target.lanes)
    is_tiny = isinstance(length, int) and length <= min(target.lanes // 2, UNROLL)
    if is_tiny and x.strides[-2:] == (length, 1):
        flat = out.reshape((*x.shape[:-2], x.shape[-2] * length))
        if flat is not None and flat.array.has_dense_rows:
            return arranged(x, flat, Layout.TRANSPOSED, target.lanes)
    return arranged(x, out, Layout.ALONG, rows_together(length, target))
